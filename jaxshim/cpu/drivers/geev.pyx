"""General eigendecomposition on the CPU.

LAPACK first scales rows and columns to balance the matrix. That often improves the eigenvalues, but
can make the eigenvectors inaccurate (Watkins, "A case where balancing is harmful", 2006). So can an
underflow in its rotations, if the entries have very different magnitudes. In either case the
residual is checked, and if it is too large, the matrix is decomposed again. The result with the
smaller residual is kept, but small eigenvalues are taken from the first, since only balancing
preserves their relative accuracy.
"""

from libc.math cimport INFINITY, NAN, signbit
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from jaxshim.core.problems cimport NOT_FINITE, slice_geev
from jaxshim.core.types cimport (
    DType,
    advance,
    cdouble,
    get_complex_dtype,
    get_item_size,
    get_real_dtype,
    is_complex,
)
from jaxshim.cpu.drivers.residual cimport (
    compute_eigenvalue_error,
    compute_eigenvector_error,
    get_eigenvalue,
)
from jaxshim.cpu.runtime.crossovers cimport NONSYMMETRIC_SIZES, should_use_lanes
from jaxshim.cpu.runtime.elements cimport (
    MODERATE,
    NAN_OR_INF,
    Magnitude,
    classify_magnitude,
    fill_nan,
    flush_results,
    get_component,
    get_ulp,
    interleave_components,
    is_graded,
    normalize_exponent,
    scale_by_power_of_two,
    set_component,
    set_entry,
    zero_negligible,
)
from jaxshim.cpu.runtime.layout cimport TRANSPOSE, copy_matrix
from jaxshim.cpu.runtime.library cimport AnyScalar, Integer, decode_lwork, get_library
from jaxshim.cpu.runtime.plan cimport (
    Planner,
    Resources,
    make_iteration_plan,
    make_lane_iteration_plan,
    plan_for_all_cores,
    run_lanes_with_fallback,
)

cdef enum:
    # Up to this size LAPACK is given the minimum workspace. With more, it would multiply the
    # vectors in blocks, which takes OpenBLAS's lock and is no faster.
    MAX_UNBLOCKED = 32
    MAX_UNCHECKED_SCALE_RATIO = 2  # the largest ratio of scale factors that needs no residual check

# LAPACK's tests allow 20 ulps, part of which covers the rounding errors of this check.
cdef const double MAX_ULPS = 16
cdef const double MATCH_ULPS = 4
# The rounding errors of a banded matrix grow with n, and a retry would only repeat them.
cdef const double TYPICAL_ULPS_PER_ROW = 0.4

# LAPACK's arrays, column-major.
cdef struct Arrays:
    void* a
    void* vl
    void* vr
    void* rwork  # 2 n of them: a real matrix's eigenvalues, or a complex one's workspace
    void* scales
    void* balanced  # the first attempt's eigenvalues, in 2 n reals
    void* work
    Integer low, high  # the rows that were scaled, 1-based


cdef Plan plan_geev(const Geev* p) noexcept nogil:
    return plan_for_all_cores(<Planner>choose_route, p)


cdef Plan choose_route(const Geev* p) noexcept nogil:
    cdef int64_t matrices = 1 + (p.compute_vl != 0) + (p.compute_vr != 0)
    cdef Integer lwork = query_lwork(p)
    cdef int64_t work = max(lwork, p.n * p.n if matrices > 1 else 0)
    cdef Plan plan = make_iteration_plan(run_library, p, p.dtype, p.batch, p.n,
                                         p.n * (matrices * p.n + 5) + work, lwork)
    if not should_use_lanes(&NONSYMMETRIC_SIZES, p.dtype, p.batch, p.n, p.n):
        return plan
    return make_lane_iteration_plan(run_in_lanes, &plan, p.n)


cdef void run_in_lanes(const void* problem, int64_t start, int64_t stop,
                       const Resources* resources) noexcept nogil:
    run_lanes_with_fallback(run_library, problem, start, stop, (<const Geev*>problem).info,
                            resources)


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Geev p
    cdef int64_t i
    for i in range(start, stop):
        p = slice_geev(<const Geev*>problem, i, 1)
        p.info[0] = decompose_one(&p, resources) if p.n > 0 else 0
        if p.info[0] != 0:
            fill_nan(get_complex_dtype(p.dtype), p.w, p.n)
            fill_nan(get_complex_dtype(p.dtype), p.vl, p.n * p.n)
            fill_nan(get_complex_dtype(p.dtype), p.vr, p.n * p.n)


cdef Integer query_lwork(const Geev* p) noexcept nogil:
    cdef AnyScalar query_result, unused
    if p.n <= MAX_UNBLOCKED:
        return 4 * p.n
    cdef Arrays arrays = Arrays(&unused, &unused, &unused, &unused, &unused, NULL, &query_result, 0,
                                0)
    call_library(p, "B", &arrays, -1)
    return decode_lwork(p.dtype, query_result, 4.0 * p.n)


cdef int32_t decompose_one(const Geev* p, const Resources* resources) noexcept nogil:
    """Decompose the single matrix of `p`, and return its `info`."""
    cdef int64_t size = p.n * p.n
    cdef Magnitude magnitude = classify_magnitude(p.dtype, p.a, size)
    if magnitude == NAN_OR_INF:
        return NOT_FINITE
    cdef bint has_vectors = p.compute_vl or p.compute_vr  # eigenvectors allow a stricter check
    cdef bint may_underflow = magnitude != MODERATE or is_graded(p.dtype, p.a, size)
    cdef bint should_flush = (magnitude == MODERATE and not is_complex(p.dtype)
                              and (has_vectors or not may_underflow))
    cdef Arrays arrays
    arrays.a = resources.workspace
    arrays.vl = advance(arrays.a, size, p.dtype)
    arrays.vr = advance(arrays.vl, size if p.compute_vl else 0, p.dtype)
    arrays.rwork = advance(arrays.vr, size if p.compute_vr else 0, p.dtype)
    arrays.scales = advance(arrays.rwork, 2 * p.n, p.dtype)
    arrays.balanced = advance(arrays.scales, p.n, p.dtype)
    arrays.work = advance(arrays.balanced, 2 * p.n, p.dtype)

    cdef int32_t info = decompose_balanced(p, resources, &arrays, should_flush)
    cdef bint is_scaled = info == 0 and has_scaled_rows(p, &arrays)
    cdef double error
    if info == 0 and (may_underflow or is_scaled):
        copy_matrix(resources, TRANSPOSE, p.dtype, p.a, arrays.a, p.n, p.n)
        error = compute_error(p, &arrays)
        if error > max(MAX_ULPS, 0 if is_scaled else TYPICAL_ULPS_PER_ROW * p.n):
            info = retry_unbalanced(p, resources, &arrays, should_flush, error)
    if info != 0:
        return info
    if not is_complex(p.dtype):
        interleave_components(p.dtype, arrays.rwork, p.w, p.n)
    if p.compute_vl:
        store_vectors(p, resources, arrays.vl, p.vl)
    if p.compute_vr:
        store_vectors(p, resources, arrays.vr, p.vr)
    return 0


cdef int32_t decompose_balanced(const Geev* p, const Resources* resources, Arrays* x,
                                bint should_flush) noexcept nogil:
    flush_results(should_flush)
    copy_matrix(resources, TRANSPOSE, p.dtype, p.a, x.a, p.n, p.n)
    return call_library(p, "B", x, resources.lwork)


cdef int32_t retry_unbalanced(const Geev* p, const Resources* resources, Arrays* x,
                              bint should_flush, double first_error) noexcept nogil:
    """Decompose again without scaling or negligible entries, and return `info`.

    Keeps the first result if `first_error` is smaller. Fails only if both errors exceed the
    rounding bound.
    """
    flush_results(False)
    cdef int exponent = load_trimmed(p, resources, x.a)
    memcpy(x.balanced, get_eigenvalues(p, x), p.n * get_item_size(get_complex_dtype(p.dtype)))
    scale_by_power_of_two(get_complex_dtype(p.dtype), x.balanced, p.n, exponent)
    cdef int32_t info = call_library(p, "P", x, resources.lwork)
    merge_balanced_eigenvalues(p, x.balanced, get_eigenvalues(p, x))
    load_trimmed(p, resources, x.a)
    cdef double error = compute_error(p, x) if info == 0 else INFINITY
    if min(error, first_error) > MAX_ULPS * p.n:
        return info or <int32_t>p.n + 1
    if first_error < error:  # too rare to reserve workspace for the first result
        return decompose_balanced(p, resources, x, should_flush)
    scale_by_power_of_two(get_complex_dtype(p.dtype), get_eigenvalues(p, x), p.n, -exponent)
    return 0


cdef void merge_balanced_eigenvalues(const Geev* p, void* balanced, void* values) noexcept nogil:
    """Replace each of `values` by the nearest of `balanced`, if they agree to within rounding.

    The matrix has been scaled so that its largest entry is about 1. If it is real, the eigenvectors
    of its real eigenvalues are real, so a real value is replaced only by a real one, and a complex
    value by a complex one.
    """
    cdef bint in_pairs = not is_complex(p.dtype)
    cdef int64_t i, j, nearest
    cdef cdouble value, other
    cdef double min_value
    for j in range(p.n):
        value = get_eigenvalue(p.dtype, p.n, values, j)
        nearest = -1
        min_value = MATCH_ULPS * get_ulp(p.dtype)
        for i in range(p.n):
            other = get_eigenvalue(p.dtype, p.n, balanced, i)
            if abs(other - value) < min_value and (not in_pairs or (value.imag == 0 == other.imag)
                                                   or (value.imag > 0 < other.imag)):
                nearest, min_value = i, abs(other - value)
        if nearest < 0:
            continue
        value = get_eigenvalue(p.dtype, p.n, balanced, nearest)
        if value.imag == 0:
            value.imag = 0  # since -0 would mark a pair
        set_eigenvalue(p, values, j, value)
        if in_pairs and value.imag > 0:
            set_eigenvalue(p, values, j + 1, value.conjugate())
        set_eigenvalue(p, balanced, nearest, NAN)  # so that it is not matched again


cdef void set_eigenvalue(const Geev* p, void* w, int64_t j, cdouble value) noexcept nogil:
    set_entry(p.dtype, w, j, value)
    if not is_complex(p.dtype):
        set_component(p.dtype, w, p.n + j, value.imag)


cdef int load_trimmed(const Geev* p, const Resources* resources, void* a) noexcept nogil:
    """Copy the matrix to `a`, scaled by 2^e and with negligible entries zeroed. Return e."""
    copy_matrix(resources, TRANSPOSE, p.dtype, p.a, a, p.n, p.n)
    cdef int exponent = normalize_exponent(p.dtype, a, p.n * p.n)
    zero_negligible(p.dtype, a, p.n * p.n)
    return exponent


cdef inline void* get_eigenvalues(const Geev* p, const Arrays* x) noexcept nogil:
    return p.w if is_complex(p.dtype) else x.rwork


cdef bint has_scaled_rows(const Geev* p, const Arrays* arrays) noexcept nogil:
    cdef double scale, min_value = 1, max_value = 1
    cdef int64_t i
    for i in range(arrays.low - 1, arrays.high):
        scale = get_component(p.dtype, arrays.scales, i)
        min_value, max_value = min(min_value, scale), max(max_value, scale)
    return max_value > min_value * <int>MAX_UNCHECKED_SCALE_RATIO


cdef double compute_error(const Geev* p, const Arrays* x) noexcept nogil:
    cdef const void* w = get_eigenvalues(p, x)
    cdef int n = <int>p.n
    if not (p.compute_vl or p.compute_vr):
        return compute_eigenvalue_error(p.dtype, n, x.a, w)
    return max(compute_eigenvector_error(p.dtype, True, n, x.a, w, x.vl, x.work) if p.compute_vl
               else 0, compute_eigenvector_error(p.dtype, False, n, x.a, w, x.vr, x.work)
               if p.compute_vr else 0)


cdef void store_vectors(const Geev* p, const Resources* resources, const void* columns,
                        void* vectors) noexcept nogil:
    if is_complex(p.dtype):
        copy_matrix(resources, TRANSPOSE, p.dtype, columns, vectors, p.n, p.n)
    else:
        unpack_pairs(p.dtype, p.n, p.w, columns, vectors)


cdef void unpack_pairs(DType dtype, int64_t n, const void* w, const void* columns,
                       void* vectors) noexcept nogil:
    """Write the complex eigenvectors to `vectors`, from LAPACK's real `columns`.

    LAPACK stores the vectors x ± i y of a conjugate pair as the columns x and y. A pair is detected
    by the sign bit of its second imaginary part in `w`, which underflow preserves.
    """
    cdef int64_t i, j = 0
    cdef cdouble z
    cdef bint is_pair
    while j < n:
        is_pair = j + 1 < n and signbit(get_component(dtype, w, 2 * j + 3))
        for i in range(n):
            z.real = get_component(dtype, columns, j * n + i)
            z.imag = get_component(dtype, columns, j * n + n + i) if is_pair else 0
            set_entry(get_complex_dtype(dtype), vectors, i * n + j, z)
            if is_pair:
                set_entry(get_complex_dtype(dtype), vectors, i * n + j + 1, z.conjugate())
        j += 2 if is_pair else 1


cdef int32_t call_library(const Geev* p, const char* balance, Arrays* x,
                          Integer lwork) noexcept nogil:
    cdef const char* left = "V" if p.compute_vl else "N"
    cdef const char* right = "V" if p.compute_vr else "N"
    cdef Integer n = p.n, info = 0
    cdef AnyScalar unused
    x.low = x.high = 0
    if is_complex(p.dtype):
        get_library().complex_geevx[<int>get_real_dtype(p.dtype)](
            balance, left, right, "N", &n, x.a, &n, p.w, x.vl, &n, x.vr, &n, &x.low, &x.high,
            x.scales, &unused, &unused, &unused, x.work, &lwork, x.rwork, &info)
    else:
        get_library().geevx[<int>p.dtype](balance, left, right, "N", &n, x.a, &n, x.rwork,
                                          advance(x.rwork, n, p.dtype), x.vl, &n, x.vr, &n, &x.low,
                                          &x.high, x.scales, &unused, &unused, &unused, x.work,
                                          &lwork, &unused, &info)
    return <int32_t>info
