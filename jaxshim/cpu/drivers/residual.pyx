"""Detects LAPACK's silent failures, with the residual ratios of its test suite."""

from libc.math cimport INFINITY, fabs, hypot, sqrt

from jaxshim.core.types cimport advance
from jaxshim.cpu.runtime.elements cimport (
    HUGE_BUT_FINITE,
    classify_magnitude,
    count_components,
    find_max_component,
    get_min_normal,
    get_ulp,
    set_component,
    set_entry,
)
from jaxshim.cpu.runtime.library cimport Block, add_product

cdef const double MAX_ULPS = 8  # for each row; LAPACK allows 20 in a Schur form, and 60 in syevd
cdef const double NORM_SCALE = 2.3283064365386963e-10  # 2⁻³², which keeps a norm from overflowing


cdef double compute_eigenvector_error(DType dtype, bint are_left, int n, const void* a,
                                      const void* w, const void* v, void* scratch) noexcept nogil:
    multiply_squares(dtype, "CN" if are_left else "NN", n, a, v, 0, scratch)
    subtract_multiples(dtype, are_left, n, w, v, scratch)
    cdef double error = compute_eigenvector_norm(dtype, scratch, n, w)
    if error == 0:
        return 0
    error /= compute_norm(dtype, a, n, are_left)
    error *= NORM_SCALE / compute_eigenvector_norm(dtype, v, n, w)
    return error / get_ulp(dtype) if error == error else INFINITY


cdef void subtract_multiples(DType dtype, bint are_left, int64_t n, const void* w, const void* v,
                             void* residual) noexcept nogil:
    cdef int64_t i, j, conjugate_index
    cdef cdouble value, change
    for j in range(n):
        value = get_eigenvalue(dtype, n, w, j)
        conjugate_index = j + (value.imag > 0) - (value.imag < 0)
        if are_left:
            value = value.conjugate()
        for i in range(j * n, j * n + n):
            if is_complex(dtype):
                change = value * get_entry(dtype, v, i)
            else:
                change = (value.real * get_component(dtype, v, i)
                          - value.imag * get_component(dtype, v, i + (conjugate_index - j) * n))
            set_entry(dtype, residual, i, get_entry(dtype, residual, i) - change)


cdef double compute_eigenvector_norm(DType dtype, const void* v, int64_t n,
                                     const void* w) noexcept nogil:
    """Return `compute_norm` of `v`, in which two real columns are a conjugate pair if `w` has one.
    """
    cdef double largest = 0, total
    cdef int64_t i, j
    if is_complex(dtype):
        return compute_norm(dtype, v, n, False)
    for j in range(n):
        total = 0
        for i in range(j * n, j * n + n):
            if get_component(dtype, w, n + j) > 0:
                total += hypot(get_component(dtype, v, i) * NORM_SCALE,
                               get_component(dtype, v, i + n) * NORM_SCALE)
            else:  # for the second column of a pair, this is at most the first one's sum
                total += fabs(get_component(dtype, v, i)) * NORM_SCALE
        if total > largest or total != total:
            largest = total
    return largest


cdef double compute_eigenvalue_error(DType dtype, int n, const void* a,
                                     const void* w) noexcept nogil:
    """Bound the perturbation, relative to ‖A‖_F, that gives A the traces of W and W²."""
    cdef double largest = find_max_component(dtype, a, <int64_t>n * n), squares = 0
    cdef double scale = 1 / max(largest, get_min_normal(dtype) / get_ulp(dtype))
    cdef cdouble trace = 0, trace_of_square = 0, x
    cdef int64_t i, j
    for j in range(n):
        x = get_eigenvalue(dtype, n, w, j) * scale
        trace += x - get_entry(dtype, a, j * n + j) * scale
        trace_of_square += x * x
        for i in range(n):
            x = get_entry(dtype, a, j * n + i) * scale
            trace_of_square -= x * (get_entry(dtype, a, i * n + j) * scale)
            squares += x.real * x.real + x.imag * x.imag
    squares = max(squares, 1)
    cdef double error = abs(trace) / sqrt(n * squares) + abs(trace_of_square) / (2 * squares)
    return error / get_ulp(dtype) if error == error else INFINITY


cdef bint is_similar(DType dtype, int n, const void* a, const void* t, const void* z,
                     void* scratch) noexcept nogil:
    """BLAS is column-major, so it is given the transposes, for which A = Zᴴ T Z."""
    cdef int64_t i, size = <int64_t>n * n
    cdef double scale = NORM_SCALE if classify_magnitude(dtype, a, size) == HUGE_BUT_FINITE else 1
    cdef void* product = advance(scratch, size, dtype)
    for i in range(count_components(dtype, size)):
        set_component(dtype, scratch, i, get_component(dtype, t, i) * scale)
    multiply_squares(dtype, "NN", n, scratch, z, 0, product)
    for i in range(count_components(dtype, size)):
        set_component(dtype, scratch, i, get_component(dtype, a, i) * scale)
    cdef double bound = MAX_ULPS * n * get_ulp(dtype) * compute_norm(dtype, scratch, n, True)
    multiply_squares(dtype, "CN", n, z, product, -1, scratch)
    return compute_norm(dtype, scratch, n, True) <= bound


cdef void multiply_squares(DType dtype, const char* ops, int n, const void* a, const void* b,
                           float beta, void* c) noexcept nogil:
    add_product(dtype, ops, n, n, n, 1, Block(<void*>a, n), Block(<void*>b, n), beta, Block(c, n))


cdef double compute_norm(DType dtype, const void* x, int64_t n, bint by_rows) noexcept nogil:
    """Return NORM_SCALE times the 1-norm of `x`, or the ∞-norm if `by_rows`. NaN propagates."""
    cdef double largest = 0, total
    cdef cdouble z
    cdef int64_t i, j
    for j in range(n):
        total = 0
        for i in range(n):
            z = get_entry(dtype, x, i * n + j if by_rows else j * n + i)
            total += hypot(z.real * NORM_SCALE,
                           z.imag * NORM_SCALE) if z.imag else fabs(z.real) * NORM_SCALE
        if total > largest or total != total:
            largest = total
    return largest


cdef bint has_unit_columns(DType dtype, int64_t n, const void* z) noexcept nogil:
    cdef double squares
    cdef int64_t i, j, length = count_components(dtype, n)
    for j in range(n):
        squares = 0
        for i in range(length * j, length * (j + 1)):
            squares += get_component(dtype, z, i) * get_component(dtype, z, i)
        if not fabs(squares - 1) <= MAX_ULPS * n * get_ulp(dtype):
            return False
    return True


cdef bint is_probably_orthonormal(DType dtype, int m, int n, const void* z,
                                  void* scratch) noexcept nogil:
    """Freivalds' check. The probe's parts are irregular, so that errors are unlikely to cancel."""
    cdef Block vectors = Block(<void*>z, m), probe = Block(scratch, n)
    cdef Block image = Block(advance(scratch, n, dtype), m)
    cdef int64_t i
    for i in range(count_components(dtype, n)):
        set_component(dtype, scratch, i, (1 + (i * 633 % 1024) / 1024.0) * (1 if i % 3 else -1))
    add_product(dtype, "NN", m, 1, n, 1, vectors, probe, 0, image)
    add_product(dtype, "CN", n, 1, m, 1, vectors, image, -1, probe)
    for i in range(count_components(dtype, n)):
        if not fabs(get_component(dtype, scratch, i)) <= MAX_ULPS * m * get_ulp(dtype):
            return False
    return True
