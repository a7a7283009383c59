"""Scans and elementwise updates of arrays, in any of the four dtypes."""

from libc.math cimport INFINITY, NAN, fabs, frexp, ldexp, sqrt
from libc.string cimport memset

from jaxshim.core.types cimport advance, get_item_size
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.simd.table cimport Extremes


cdef Magnitude classify_magnitude(DType dtype, const void* x, int64_t count) noexcept nogil:
    return classify_extremes(dtype, get_kernels(dtype).find_extremes(x, 1, 0, count, 0))


cdef Magnitude classify_hermitian_magnitude(DType dtype, const void* column_major, int64_t n,
                                            bint lower) noexcept nogil:
    cdef Extremes diagonal = get_kernels(get_real_dtype(dtype)).find_extremes(
        column_major, n, count_components(dtype, n + 1), 1, 0)
    cdef Extremes others = (get_kernels(dtype).find_extremes(advance(column_major, 1, dtype), n - 1,
                                                             n + 1, n - 1, -1) if lower
                            else get_kernels(dtype).find_extremes(column_major, n, n, 0, 1))
    return max(classify_extremes(dtype, diagonal), classify_extremes(dtype, others))


cdef bint has_extreme_diagonal(DType dtype, const void* a, int64_t n) noexcept nogil:
    cdef Extremes diagonal = get_kernels(get_real_dtype(dtype)).find_extremes(
        a, n, count_components(dtype, n + 1), 1, 0)
    return diagonal.largest == INFINITY or diagonal.smallest < get_min_moderate(dtype)


cdef Magnitude classify_extremes(DType dtype, Extremes parts) noexcept nogil:
    if parts.largest > 1 / get_min_moderate(dtype):
        return NAN_OR_INF if parts.largest == INFINITY else HUGE_BUT_FINITE
    if parts.smallest < get_min_normal(dtype):
        return WITH_SUBNORMALS
    if parts.largest >= get_min_moderate(dtype):
        return MODERATE
    return TINY if parts.largest > 0 else ZERO


cdef inline double get_min_moderate(DType dtype) noexcept nogil:
    return 2.0**-63 if get_real_dtype(dtype) == FLOAT32 else 2.0**-511


cdef bint has_tiny_column(DType dtype, const void* a, int64_t rows, int64_t columns,
                          bint is_column_major) noexcept nogil:
    cdef int64_t j, row_stride = 1 if is_column_major else columns
    cdef const void* column
    cdef double diagonal
    for j in range(columns):
        column = advance(a, j * rows if is_column_major else j, dtype)
        # The diagonal entry usually decides without a scan, even in a banded matrix.
        diagonal = get_entry(dtype, column, min(j, rows - 1) * row_stride).real
        if (fabs(diagonal) < get_min_moderate(dtype)
                and classify_extremes(dtype, get_kernels(dtype).find_extremes(
                    column, rows, row_stride, 1, 0)) == TINY):
            return True
    return False


cdef void make_diagonal_real(DType dtype, void* a, int64_t n) noexcept nogil:
    cdef size_t half = get_item_size(dtype) // 2
    cdef int64_t j
    for j in range(n if is_complex(dtype) else 0):
        memset(<char*>advance(a, j * (n + 1), dtype) + half, 0, half)


cdef bint has_unsafe_reciprocal(DType dtype, const void* x, int64_t count,
                                int64_t step) noexcept nogil:
    cdef double size, tiny = get_min_normal(dtype)
    cdef int64_t i
    for i in range(count):
        size = max(fabs(get_entry(dtype, x, i * step).real),
                   fabs(get_entry(dtype, x, i * step).imag))
        if 0 < size < tiny or 0.5 / tiny < size < INFINITY:
            return True
    return False


cdef bint is_graded(DType dtype, const void* x, int64_t count) noexcept nogil:
    """Return whether `zero_negligible` would change any of the `count` entries of `x`."""
    cdef Extremes parts = get_kernels(dtype).find_extremes(x, 1, 0, count, 0)
    return parts.smallest < compute_negligible_bound(dtype, parts.largest, count)


cdef void zero_negligible(DType dtype, void* x, int64_t count) noexcept nogil:
    """Zero the components of the square matrix `x` that together are below an ulp of its norm."""
    cdef double bound = compute_negligible_bound(dtype, find_max_component(dtype, x, count), count)
    cdef int64_t i
    for i in range(count_components(dtype, count)):
        if fabs(get_component(dtype, x, i)) < bound:
            set_component(dtype, x, i, 0)


cdef inline double compute_negligible_bound(DType dtype, double largest,
                                            int64_t count) noexcept nogil:
    return largest * get_ulp(dtype) / (4 * sqrt(count_components(dtype, count)))


cdef double find_max_component(DType dtype, const void* x, int64_t count) noexcept nogil:
    return get_kernels(dtype).find_extremes(x, 1, 0, count, 0).largest


cdef int normalize_exponent(DType dtype, void* x, int64_t count) noexcept nogil:
    """Scale `x` by 2^e so that its largest component is in [1/2, 1), and return e."""
    cdef int exponent = 0
    frexp(find_max_component(dtype, x, count), &exponent)
    scale_by_power_of_two(dtype, x, count, -exponent)
    return -exponent


cdef void scale_by_power_of_two(DType dtype, void* x, int64_t count, int exponent) noexcept nogil:
    cdef int64_t i
    for i in range(count_components(dtype, count)):
        set_component(dtype, x, i, ldexp(get_component(dtype, x, i), exponent))


cdef void interleave_components(DType dtype, const void* parts, void* z,
                                int64_t count) noexcept nogil:
    """Write `count` complex numbers to `z` from `parts`: all real parts, then all imaginary."""
    cdef int64_t i
    for i in range(count):
        set_component(dtype, z, 2 * i, get_component(dtype, parts, i))
        set_component(dtype, z, 2 * i + 1, get_component(dtype, parts, count + i))


cdef void conjugate_entries(DType dtype, void* x, int64_t count) noexcept nogil:
    cdef int64_t i
    for i in range(count if is_complex(dtype) else 0):
        set_component(dtype, x, 2 * i + 1, -get_component(dtype, x, 2 * i + 1))


cdef void fill_nan(DType dtype, void* x, int64_t count) noexcept nogil:
    """Set `count` entries of `x` to NaN. Does nothing if `x` is NULL."""
    cdef int64_t i
    for i in range(count_components(dtype, count) if x != NULL else 0):
        set_component(dtype, x, i, NAN)


cdef void set_identity(DType dtype, void* a, int64_t rows, int64_t columns) noexcept nogil:
    cdef int64_t i
    if rows * columns > 0:
        memset(a, 0, rows * columns * get_item_size(dtype))
    for i in range(min(rows, columns)):
        set_entry(dtype, a, i * (columns + 1), 1)
