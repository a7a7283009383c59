"""Cholesky update and downdate on the CPU. LAPACK has neither."""

from libc.stdint cimport int64_t

from jaxshim.cpu.runtime.crossovers cimport UPDATE_SIZES, should_use_lanes
from jaxshim.cpu.runtime.plan cimport Work, make_lane_plan, make_per_matrix_plan


cdef Plan plan_update(const Update* p) noexcept nogil:
    cdef int64_t k = max(p.k, 1) if p.n > 0 else 1
    cdef double n = p.n
    cdef Work work = Work(p.dtype, p.batch, 2 * n * (n + k), 2 * n * (n + 16) * k)
    if (k <= UPDATE_SIZES.max_dimension
            and should_use_lanes(&UPDATE_SIZES, p.dtype, p.batch, p.n, p.n)):
        return make_lane_plan(p, work)
    return make_per_matrix_plan(p, work)
