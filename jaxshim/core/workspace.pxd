from libc.stdint cimport int64_t

# LAPACK's minimum array lengths, in entries. They are doubles, so computing them cannot overflow.
cdef struct Workspace:
    double scalars
    double reals
    double integers

cpdef Workspace compute_syevd_workspace(bint is_complex, int64_t n, bint compute_v) noexcept nogil
cpdef Workspace compute_gesdd_workspace(bint is_complex, int64_t m, int64_t n,
                                        bint compute_uv) noexcept nogil
cpdef Workspace compute_syevr_workspace(bint is_complex, int64_t n) noexcept nogil
cpdef Workspace compute_gesvd_workspace(bint is_complex, int64_t m, int64_t n,
                                        bint compute_uv) noexcept nogil


cdef inline double get_max_length(Workspace workspace) noexcept nogil:
    return max(workspace.scalars, workspace.reals, workspace.integers)


cdef inline bint fits_in_32_bits(Workspace workspace) noexcept nogil:
    return get_max_length(workspace) < 2.0**31


cdef inline int64_t count_total_entries(Workspace workspace) noexcept nogil:
    """Return the scalars that hold all three arrays of `workspace`, with aligned 64-bit integers.
    """
    return <int64_t>(workspace.scalars + workspace.reals / 2 + 2 + 2 * workspace.integers)
