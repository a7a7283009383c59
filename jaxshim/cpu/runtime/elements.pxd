# Access to the entries of arrays of all four dtypes. A component is the real or imaginary part of
# an entry. `get_component` and `set_component` dispatch on the precision.

from libc.stdint cimport int64_t

from jaxshim.core.types cimport FLOAT32, DType, cdouble, get_real_dtype, is_complex


cdef extern from "jaxshim/cpu/simd/float_mode.h" nogil:
    void flush_results(bint is_on)

# Classifies entries by their largest component. The square of a MODERATE one is a normal number.
cdef enum Magnitude:
    ZERO
    TINY
    MODERATE
    WITH_SUBNORMALS  # none is huge, and at least one is subnormal
    HUGE_BUT_FINITE
    NAN_OR_INF

cdef Magnitude classify_magnitude(DType dtype, const void* x, int64_t count) noexcept nogil
# Returns whether a column of `a` is TINY. `a` must have no subnormal numbers.
cdef bint has_tiny_column(DType dtype, const void* a, int64_t rows, int64_t columns,
                          bint is_column_major) noexcept nogil
# Classifies the `lower` or upper triangle, ignoring the imaginary parts of its diagonal.
cdef Magnitude classify_hermitian_magnitude(DType dtype, const void* column_major, int64_t n,
                                            bint lower) noexcept nogil
cdef bint has_extreme_diagonal(DType dtype, const void* a, int64_t n) noexcept nogil
cdef void make_diagonal_real(DType dtype, void* a, int64_t n) noexcept nogil
# Returns whether some nonzero x[i * step] has a reciprocal outside the normal range. OpenBLAS
# multiplies by the reciprocals of pivots, which gives incorrect results for these.
cdef bint has_unsafe_reciprocal(DType dtype, const void* x, int64_t count,
                                int64_t step) noexcept nogil
cdef bint is_graded(DType dtype, const void* x, int64_t count) noexcept nogil
cdef void zero_negligible(DType dtype, void* x, int64_t count) noexcept nogil
cdef double find_max_component(DType dtype, const void* x, int64_t count) noexcept nogil
cdef int normalize_exponent(DType dtype, void* x, int64_t count) noexcept nogil
cdef void scale_by_power_of_two(DType dtype, void* x, int64_t count, int exponent) noexcept nogil
cdef void interleave_components(DType dtype, const void* parts, void* z,
                                int64_t count) noexcept nogil
cdef void conjugate_entries(DType dtype, void* x, int64_t count) noexcept nogil
cdef void fill_nan(DType dtype, void* x, int64_t count) noexcept nogil
cdef void set_identity(DType dtype, void* a, int64_t rows, int64_t columns) noexcept nogil


cdef inline int64_t count_components(DType dtype, int64_t count) noexcept nogil:
    """Return the number of components in `count` entries of `dtype`."""
    return 2 * count if is_complex(dtype) else count


cdef inline double get_ulp(DType dtype) noexcept nogil:
    return 2.0**-23 if get_real_dtype(dtype) == FLOAT32 else 2.0**-52


cdef inline double get_min_normal(DType dtype) noexcept nogil:
    return 2.0**-126 if get_real_dtype(dtype) == FLOAT32 else 2.0**-1022


cdef inline double get_component(DType dtype, const void* x, int64_t i) noexcept nogil:
    """Return component `i` of `x`."""
    return (<const float*>x)[i] if get_real_dtype(dtype) == FLOAT32 else (<const double*>x)[i]


cdef inline void set_component(DType dtype, void* x, int64_t i, double value) noexcept nogil:
    if get_real_dtype(dtype) == FLOAT32:
        (<float*>x)[i] = <float>value
    else:
        (<double*>x)[i] = value


cdef inline cdouble get_entry(DType dtype, const void* x, int64_t i) noexcept nogil:
    cdef cdouble z = get_component(dtype, x, count_components(dtype, i))
    if is_complex(dtype):
        z.imag = get_component(dtype, x, 2 * i + 1)
    return z


cdef inline void set_entry(DType dtype, void* x, int64_t i, cdouble z) noexcept nogil:
    set_component(dtype, x, count_components(dtype, i), z.real)
    if is_complex(dtype):
        set_component(dtype, x, 2 * i + 1, z.imag)
