"""Schur decomposition on the CPU."""

from libc.math cimport hypot
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from jaxshim.core.problems cimport IUC, LHP, NOT_FINITE, RHP, make_gees_problem, slice_gees
from jaxshim.core.types cimport (
    FLOAT32,
    FLOAT64,
    DType,
    advance,
    get_complex_dtype,
    get_item_size,
    get_real_dtype,
    is_complex,
)
from jaxshim.cpu.drivers.residual cimport has_unit_columns, is_similar
from jaxshim.cpu.runtime.crossovers cimport NONSYMMETRIC_SIZES, should_use_lanes
from jaxshim.cpu.runtime.elements cimport (
    MODERATE,
    NAN_OR_INF,
    Magnitude,
    classify_magnitude,
    fill_nan,
    flush_results,
    get_component,
    interleave_components,
    is_graded,
    set_component,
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
    run_in_workspace,
    run_lanes_with_fallback,
)


# LAPACK passes its selection function only the eigenvalue.
cdef extern from * nogil:
    """
    static __thread int selected_region, selected_dtype;
    """
    int selected_region
    DType selected_dtype


cdef Plan plan_gees(const Gees* p) noexcept nogil:
    return plan_for_all_cores(<Planner>choose_route, p)


cdef size_t run_gees_in_workspace(bint is_double, bint compute_v, int64_t batch, int64_t n, void* t,
                                  void* z, int32_t* info, void* workspace) noexcept nogil:
    """Decompose `batch` real matrices in place in `t` with the lane kernel, for a region.

    Return the bytes of `workspace` required. If `workspace` is NULL, nothing is computed.
    """
    cdef Gees p = make_gees_problem(FLOAT64 if is_double else FLOAT32, compute_v, 0, batch, n, t, t,
                                    z if compute_v else NULL, NULL, NULL, info)
    cdef Plan fallback = plan_for_library(&p)
    cdef Plan plan = make_lane_iteration_plan(run_in_lanes, &fallback, n)
    cdef size_t plan_bytes = (plan.workspace + 63) // 64 * 64
    cdef size_t values = 2 * batch * n * get_item_size(p.dtype)
    if workspace != NULL:
        p.w = <char*>workspace + plan_bytes
        p.sdim = <int32_t*>(<char*>workspace + plan_bytes + values)
        run_in_workspace(workspace, &plan, 0, batch)
    return plan_bytes + values + batch * sizeof(int32_t)


cdef Plan plan_for_library(const Gees* p) noexcept nogil:
    cdef int64_t scratch_size = (3 + (not p.compute_v)) * p.n * p.n
    cdef Integer lwork = query_lwork(p)
    return make_iteration_plan(run_library, p, p.dtype, p.batch, p.n,
                               4 * p.n + lwork + scratch_size, lwork)


cdef Plan choose_route(const Gees* p) noexcept nogil:
    cdef Plan plan = plan_for_library(p)
    if p.sort or not should_use_lanes(&NONSYMMETRIC_SIZES, p.dtype, p.batch, p.n, p.n):
        return plan
    return make_lane_iteration_plan(run_in_lanes, &plan, p.n)


cdef void run_in_lanes(const void* problem, int64_t start, int64_t stop,
                       const Resources* resources) noexcept nogil:
    run_lanes_with_fallback(run_library, problem, start, stop, (<const Gees*>problem).info,
                            resources)


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Gees p
    cdef int64_t i
    for i in range(start, stop):
        p = slice_gees(<const Gees*>problem, i, 1)
        p.sdim[0] = 0
        p.info[0] = decompose_and_check(p, resources) if p.n > 0 else 0
        if p.info[0] != 0:
            p.sdim[0] = 0
            fill_nan(p.dtype, p.t, p.n * p.n)
            fill_nan(p.dtype, p.z, p.n * p.n)
            fill_nan(get_complex_dtype(p.dtype), p.w, p.n)


cdef int32_t decompose_and_check(Gees p, const Resources* resources) noexcept nogil:
    """Decompose the single matrix of `p`, verify the result if it is graded, and return `info`.

    LAPACK's rotations and phases lose accuracy when an intermediate value underflows. That requires
    entries of very different magnitudes, so the retry zeroes the negligible ones.
    """
    cdef void* trimmed = advance(resources.workspace, 4 * p.n + resources.lwork, p.dtype)
    cdef bint needs_check = is_graded(p.dtype, p.a, p.n * p.n)
    if needs_check:
        memcpy(trimmed, p.a, p.n * p.n * get_item_size(p.dtype))
        zero_negligible(p.dtype, trimmed, p.n * p.n)
    if not p.compute_v and (needs_check or (is_complex(p.dtype) and p.sort)):
        p.compute_v, p.z = True, advance(trimmed, 3 * p.n * p.n, p.dtype)
    cdef int32_t info = decompose_one(&p, resources)
    if info < 0 or not needs_check:
        return info
    if info == 0 and has_unit_columns(p.dtype, p.n, p.z) and is_similar(
            p.dtype, <int>p.n, trimmed, p.t, p.z, advance(trimmed, p.n * p.n, p.dtype)):
        return 0
    p.a = trimmed
    return decompose_one(&p, resources)


cdef Integer query_lwork(const Gees* problem) noexcept nogil:
    cdef AnyScalar query_result, unused
    cdef Gees p = problem[0]
    if p.n == 0:
        return 1
    p.t = p.z = p.w = &unused
    p.sdim = <int32_t*>&unused
    call_library(&p, &unused, &query_result, -1)
    return decode_lwork(p.dtype, query_result, 3.0 * p.n)


cdef int32_t decompose_one(const Gees* p, const Resources* resources) noexcept nogil:
    """Decompose the single matrix of `p`, and return `info`.

    The factors are computed in the result arrays and transposed in place.
    """
    global selected_region, selected_dtype
    cdef Magnitude magnitude = classify_magnitude(p.dtype, p.a, p.n * p.n)
    if magnitude == NAN_OR_INF:
        return NOT_FINITE
    flush_results(magnitude == MODERATE and not is_complex(p.dtype))
    selected_region, selected_dtype = p.sort, p.dtype
    cdef void* vectors = resources.workspace
    cdef void* work = advance(vectors, 4 * p.n, p.dtype)
    copy_matrix(resources, TRANSPOSE, p.dtype, p.a, p.t, p.n, p.n)
    cdef int32_t info = call_library(p, vectors, work, resources.lwork)
    if info != 0:
        return info
    if is_complex(p.dtype) and p.compute_v and not has_unit_columns(p.dtype, p.n, p.z):
        return <int32_t>p.n + 1
    if not is_complex(p.dtype):
        interleave_components(p.dtype, vectors, p.w, p.n)
    copy_matrix(resources, TRANSPOSE, p.dtype, p.t, p.t, p.n, p.n)
    if p.compute_v:
        copy_matrix(resources, TRANSPOSE, p.dtype, p.z, p.z, p.n, p.n)
    return 0


cdef int32_t call_library(const Gees* p, void* vectors, void* work, Integer lwork) noexcept nogil:
    """Call gees and return `info`.

    `vectors` holds 4 n entries: a real matrix's eigenvalues, and n flags.
    """
    cdef const char* job = "V" if p.compute_v else "N"
    cdef const char* sort = "S" if p.sort else "N"
    cdef Integer n = p.n, sdim = 0, info = 0
    cdef void* z = p.z if p.compute_v else work  # not used, but some libraries reject NULL
    cdef void* flags = advance(vectors, 2 * p.n, p.dtype)
    if is_complex(p.dtype):
        get_library().complex_gees[<int>get_real_dtype(p.dtype)](
            job, sort, <void*>select_complex_eigenvalue, &n, p.t, &n, &sdim, p.w, z, &n, work,
            &lwork, vectors, flags, &info)
    else:
        get_library().gees[<int>p.dtype](job, sort, <void*>select_eigenvalue, &n, p.t, &n, &sdim,
                                         vectors, advance(vectors, n, p.dtype), z, &n, work, &lwork,
                                         flags, &info)
    p.sdim[0] = <int32_t>sdim
    return <int32_t>info


cdef Integer select_complex_eigenvalue(const void* z) noexcept nogil:
    return select_eigenvalue(z, advance(z, 1, get_real_dtype(selected_dtype)))


cdef Integer select_eigenvalue(const void* real, const void* imaginary) noexcept nogil:
    """Return whether the eigenvalue `real` + i `imaginary` is in `selected_region`."""
    cdef double x = get_component(selected_dtype, real, 0)
    cdef double y = get_component(selected_dtype, imaginary, 0)
    cdef AnyScalar modulus  # rounded to the caller's precision
    if selected_region == LHP or selected_region == RHP:
        return (x < 0) == (selected_region == LHP)
    set_component(selected_dtype, &modulus, 0, hypot(x, y))
    return (get_component(selected_dtype, &modulus, 0) <= 1) == (selected_region == IUC)
