"""Workspace sizes of LAPACK's divide-and-conquer drivers, and of their low-memory fallbacks.

A 32-bit library sums these in 32 bits, which can overflow to a small positive size. They therefore
limit the matrix size, and above that limit no workspace query is made.
"""


cpdef Workspace compute_syevd_workspace(bint is_complex, int64_t n, bint compute_v) noexcept nogil:
    cdef double order = n, square = order * order
    if not compute_v:
        return Workspace(order + 1, order, 1) if is_complex else Workspace(2 * order + 1, 0, 1)
    if is_complex:
        return Workspace(square + 2 * order, 2 * square + 5 * order + 1, 5 * order + 3)
    return Workspace(2 * square + 6 * order + 1, 0, 5 * order + 3)


cpdef Workspace compute_gesdd_workspace(bint is_complex, int64_t m, int64_t n,
                                        bint compute_uv) noexcept nogil:
    cdef double k = min(m, n), length = max(m, n), square = k * k
    # A very tall or wide matrix is first reduced to a triangle, which is kept in the workspace.
    cdef bint is_oblong = max(m, n) >= 11 * min(m, n) // 6
    cdef double reals = 7 * k, bidiagonal = 7 * k
    if compute_uv:
        bidiagonal = 3 * square + 4 * k
        reals = max(5 * square + 5 * k, (2 * length + 2 * k + 1) * k if length < 2 * k else 0)
    cdef double triangle = square if compute_uv and is_oblong else 0
    if is_complex:
        return Workspace(triangle + 2 * k + length, reals, 8 * k)
    return Workspace(triangle + 3 * k + max(length, bidiagonal), 0, 8 * k)


cpdef Workspace compute_syevr_workspace(bint is_complex, int64_t n) noexcept nogil:
    if is_complex:
        return Workspace(2.0 * n, 24.0 * n, 10.0 * n)
    return Workspace(26.0 * n, 0, 10.0 * n)


cpdef Workspace compute_gesvd_workspace(bint is_complex, int64_t m, int64_t n,
                                        bint compute_uv) noexcept nogil:
    """Return the workspace for an `m` x `n` matrix, including the optional triangle.

    gesvd does not need the triangle, but computes this sum to test whether the workspace holds it.
    """
    cdef double k = min(m, n), length = max(m, n)
    cdef double triangle = k * k if compute_uv and length >= <int64_t>(1.59 * k) else 0
    return Workspace(triangle + max(5 * k, 3 * k + length), 5 * k if is_complex else 0, 0)
