"""Reduction to Hessenberg or tridiagonal form on the CPU."""

from libc.stdint cimport int64_t

from jaxshim.core.problems cimport GEHRD, slice_reduction
from jaxshim.cpu.runtime.crossovers cimport (
    REDUCTION_BY_COLUMNS,
    REDUCTION_SIZES,
    should_use_columns,
    should_use_lanes,
)
from jaxshim.cpu.runtime.elements cimport (
    MODERATE,
    classify_hermitian_magnitude,
    classify_magnitude,
    flush_results,
    make_diagonal_real,
)
from jaxshim.cpu.runtime.layout cimport TRANSPOSE, copy_matrix
from jaxshim.cpu.runtime.library cimport AnyScalar, Integer, decode_lwork, get_library
from jaxshim.cpu.runtime.plan cimport (
    Planner,
    Resources,
    Work,
    make_column_plan,
    make_lane_plan,
    make_reflector_plan,
    plan_for_all_cores,
)


cdef Plan plan_reduction(const Reduction* p) noexcept nogil:
    return plan_for_all_cores(<Planner>choose_route, p)


cdef Plan choose_route(const Reduction* p) noexcept nogil:
    cdef double n = p.n
    cdef Work work = Work(p.dtype, p.batch if p.n > 0 else 0, 4 * n * n, 2 * n * n * (n + 16))
    if p.n == 0 or should_use_lanes(&REDUCTION_SIZES, p.dtype, p.batch, p.n, p.n):
        return make_lane_plan(p, work)
    if should_use_columns(&REDUCTION_BY_COLUMNS, p.dtype, p.batch, p.n, p.n):
        return make_column_plan(can_flush, p, work)
    cdef Integer lwork = query_lwork(p)
    return make_reflector_plan(run_library, p, work, lwork, p.n * p.n, lwork)


cdef bint can_flush(const void* problem, int64_t index) noexcept nogil:
    cdef Reduction p = slice_reduction(<const Reduction*>problem, index, 1)
    return is_moderate(&p)


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Reduction p
    cdef int64_t i
    for i in range(start, stop):
        p = slice_reduction(<const Reduction*>problem, i, 1)
        flush_results(is_moderate(&p))
        copy_matrix(resources, TRANSPOSE, p.dtype, p.a, p.factors, p.n, p.n)
        if p.routine != GEHRD:
            make_diagonal_real(p.dtype, p.factors, p.n)
        call_library(&p, resources.workspace, resources.lwork)
        copy_matrix(resources, TRANSPOSE, p.dtype, p.factors, p.factors, p.n, p.n)


cdef bint is_moderate(const Reduction* p) noexcept nogil:
    if p.routine == GEHRD:
        return classify_magnitude(p.dtype, p.a, p.n * p.n) == MODERATE
    return classify_hermitian_magnitude(p.dtype, p.a, p.n, not p.lower) == MODERATE


cdef Integer query_lwork(const Reduction* p) noexcept nogil:
    cdef AnyScalar query_result
    call_library(p, &query_result, -1)
    return decode_lwork(p.dtype, query_result, p.n)


cdef void call_library(const Reduction* p, void* work, Integer lwork) noexcept nogil:
    cdef Integer n = p.n, first = 1, info = 0
    if p.routine == GEHRD:
        get_library().gehrd[<int>p.dtype](&n, &first, &n, p.factors, &n, p.tau, work, &lwork, &info)
    else:
        get_library().sytrd[<int>p.dtype]("L" if p.lower else "U", &n, p.factors, &n, p.d, p.e,
                                          p.tau, work, &lwork, &info)
