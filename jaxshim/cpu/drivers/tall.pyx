"""QR of a tall matrix by matrix products, where LAPACK applies one reflector at a time.

This is Elmroth and Gustavson's recursive QR. Invariant: the reflectors of a factored range of
columns have the compact WY form I - V T Vᴴ, where V is those columns with explicit zeros and ones,
and T is the range's upper triangle in `scratch`. R is stored in `scratch` until the end.
"""

from libc.string cimport memcpy, memset

from jaxshim.core.types cimport advance, get_item_size
from jaxshim.cpu.runtime.crossovers cimport should_use_blocked_qr
from jaxshim.cpu.runtime.elements cimport set_identity
from jaxshim.cpu.runtime.library cimport Block, Integer, add_product, get_library

cdef enum:
    PANEL_COLUMNS = 8  # columns that are left to geqrf

# The n by n matrices in `scratch`.
cdef enum Square:
    T
    R
    TEMPORARY
    SQUARE_COUNT


cdef int64_t count_blocked_qr_workspace(DType dtype, int64_t m, int64_t n) noexcept nogil:
    return <int>SQUARE_COUNT * n * n if should_use_blocked_qr(dtype, m, n) else 0


cdef void factor_in_blocks(const TallQr* p) noexcept nogil:
    cdef int j
    memset(slice_scratch(p, T, 0, 0).data, 0, <size_t>p.n * p.n * get_item_size(p.dtype))
    factor_columns(p, 0, p.n)
    for j in range(p.n):
        memcpy(slice_reflectors(p, 0, j).data, slice_scratch(p, R, 0, j).data,
               (j + 1) * get_item_size(p.dtype))


cdef void multiply_by_q(const TallQr* p, const void* b, void* product,
                        bint is_row_major) noexcept nogil:
    """With V₁ for the top square of V, Q B = [B; 0] - V (T V₁ᴴ B)."""
    cdef int m = p.m, n = p.n
    cdef Block t = slice_scratch(p, T, 0, 0), temporary = slice_scratch(p, TEMPORARY, 0, 0)
    make_reflectors_explicit(p, 0, n)
    add_product(p.dtype, "NC", n, n, n, 1, t, slice_reflectors(p, 0, 0), 0, temporary)

    cdef Block identity = t, factor = slice_scratch(p, R, 0, 0)  # both are no longer needed
    cdef Block right = identity if b == NULL else Block(<void*>b, n)
    set_identity(p.dtype, identity.data, n, n)
    add_product(p.dtype, "NN", n, n, n, 1, temporary, right, 0, factor)
    if is_row_major:
        add_product(p.dtype, "TT", n, m, n, -1, factor, slice_reflectors(p, 0, 0), 0,
                    Block(product, n))
        add_product(p.dtype, "TN", n, n, n, 1, right, identity, 1, Block(product, n))
    else:
        add_product(p.dtype, "NN", m, n, n, -1, slice_reflectors(p, 0, 0), factor, 0,
                    Block(product, m))
        add_product(p.dtype, "NN", n, n, n, 1, right, identity, 1, Block(product, m))


cdef void factor_columns(const TallQr* p, int first, int width) noexcept nogil:
    if width <= PANEL_COLUMNS:
        factor_panel(p, first, width)
        return
    cdef int left = (width + PANEL_COLUMNS) // (2 * PANEL_COLUMNS) * PANEL_COLUMNS
    cdef int right = width - left
    cdef int middle = first + left, rows = p.m - first
    cdef Block reflectors = slice_reflectors(p, first, first)
    cdef Block rest = slice_reflectors(p, first, middle)
    cdef Block corner = slice_scratch(p, T, first, middle)
    cdef Block temporary = slice_scratch(p, TEMPORARY, 0, 0)
    factor_columns(p, first, left)
    add_product(p.dtype, "CN", left, right, rows, 1, reflectors, rest, 0, corner)
    add_product(p.dtype, "CN", left, right, left, 1, slice_scratch(p, T, first, first), corner, 0,
                temporary)
    add_product(p.dtype, "NN", rows, right, left, -1, reflectors, temporary, 1, rest)
    factor_columns(p, middle, right)
    add_product(p.dtype, "CN", left, right, rows, 1, reflectors, rest, 0, corner)
    merge_triangles(p, first, left, right)


cdef void factor_panel(const TallQr* p, int first, int width) noexcept nogil:
    cdef int j
    cdef Integer m = p.m, rows = p.m - first, columns = width, lwork = p.lwork, info = 0
    cdef size_t size = get_item_size(p.dtype)
    cdef Block panel = slice_reflectors(p, first, first)
    get_library().geqrf[<int>p.dtype](&rows, &columns, panel.data, &m,
                                      advance(p.tau, first, p.dtype), p.work, &lwork, &info)
    for j in range(first, first + width):
        memcpy(slice_scratch(p, R, 0, j).data, slice_reflectors(p, 0, j).data, (j + 1) * size)
    make_reflectors_explicit(p, first, first + width)
    add_product(p.dtype, "CN", width, width, rows, 1, panel, panel, 0,
                slice_scratch(p, T, first, first))
    for j in range(first, first + width):
        memset(slice_scratch(p, T, j, j).data, 0, (first + width - j) * size)
        memcpy(slice_scratch(p, T, j, j).data, advance(p.tau, j, p.dtype), size)
        merge_triangles(p, first, j - first, 1)


cdef void merge_triangles(const TallQr* p, int first, int left, int right) noexcept nogil:
    """Replace V₁ᴴ V₂, the off-diagonal block of T between two ranges, by -T₁ V₁ᴴ V₂ T₂."""
    cdef int middle = first + left
    cdef Block corner = slice_scratch(p, T, first, middle)
    cdef Block temporary = slice_scratch(p, TEMPORARY, 0, 0)
    cdef Block t1 = slice_scratch(p, T, first, first), t2 = slice_scratch(p, T, middle, middle)
    add_product(p.dtype, "NN", left, right, right, 1, corner, t2, 0, temporary)
    add_product(p.dtype, "NN", left, right, left, -1, t1, temporary, 0, corner)


cdef void make_reflectors_explicit(const TallQr* p, int first, int stop) noexcept nogil:
    cdef int j
    for j in range(first, stop):
        memset(slice_reflectors(p, 0, j).data, 0, j * get_item_size(p.dtype))
        set_identity(p.dtype, slice_reflectors(p, j, j).data, 1, 1)


cdef inline Block slice_reflectors(const TallQr* p, int64_t row, int64_t column) noexcept nogil:
    return Block(advance(p.a, column * p.m + row, p.dtype), p.m)


cdef inline Block slice_scratch(const TallQr* p, Square which, int64_t row,
                                int64_t column) noexcept nogil:
    return Block(advance(p.scratch, (<int64_t>which * p.n + column) * p.n + row, p.dtype), p.n)
