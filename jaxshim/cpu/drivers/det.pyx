"""Determinants on the CPU."""

from libc.stdint cimport int32_t, int64_t

from jaxshim.core.problems cimport Getrf, make_getrf_problem, slice_det
from jaxshim.core.types cimport advance
from jaxshim.cpu.drivers.getrf cimport factor_in_workspace, make_factoring_plan
from jaxshim.cpu.runtime.crossovers cimport GETRF_SIZES, should_use_lanes
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.plan cimport Resources, Work, make_lane_plan


cdef Plan plan_det(const Det* p) noexcept nogil:
    cdef double n = p.n
    cdef Work work = Work(p.dtype, p.batch, 3 * n * n, n * n * n / 2)
    if should_use_lanes(&GETRF_SIZES, p.dtype, p.batch, p.n, p.n):
        return make_lane_plan(p, work)
    cdef Getrf lu = make_getrf_problem(p.dtype, 1, p.n, p.n, NULL, NULL, NULL, NULL)
    return make_factoring_plan(run_per_matrix, p, work, &lu, p.n * (p.n + 1), 0)


cdef void run_per_matrix(const void* problem, int64_t start, int64_t stop,
                         const Resources* resources) noexcept nogil:
    cdef const Det* p = <const Det*>problem
    cdef int32_t* pivots = <int32_t*>advance(resources.workspace, p.n * p.n, p.dtype)
    cdef Getrf one = make_getrf_problem(p.dtype, 1, p.n, p.n, NULL, NULL, pivots, NULL)
    cdef int64_t i
    for i in range(start, stop):
        one.a = slice_det(p, i, 1).a
        if p.n > 0:
            factor_in_workspace(&one, resources, advance(pivots, p.n, p.dtype))
        get_kernels(p.dtype).store_determinant(p, i, resources.workspace, pivots)
