"""Linear systems on the CPU.

The library's own gesv is not used, since it lacks the guards of the getrf and trsm drivers.
"""

from libc.stdint cimport int32_t, int64_t

from jaxshim.core.problems cimport INV, Getrf, make_getrf_problem, slice_gesv
from jaxshim.core.types cimport advance
from jaxshim.cpu.drivers.getrf cimport LuOutcome, factor_in_workspace, make_factoring_plan
from jaxshim.cpu.drivers.pivots cimport exchange_rows
from jaxshim.cpu.drivers.trsm cimport count_substitution_workspace, solve_lu_triangle
from jaxshim.cpu.runtime.crossovers cimport GESV_SIZES, should_use_lanes
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.elements cimport fill_nan, set_identity
from jaxshim.cpu.runtime.layout cimport COPY, copy_matrix
from jaxshim.cpu.runtime.plan cimport LIBRARY, Resources, Work, make_lane_plan


cdef Plan plan_gesv(const Gesv* p) noexcept nogil:
    cdef double n = p.n
    cdef Work work = Work(p.dtype, p.batch, n * (3 * n + 3 * p.k), n * n * (n / 2 + p.k))
    if p.k > 0 and should_use_lanes(&GESV_SIZES, p.dtype, p.batch, p.n, max(p.n, p.k)):
        return make_lane_plan(p, work)
    cdef Getrf lu = make_getrf_problem(p.dtype, 1, p.n, p.n, NULL, NULL, NULL, NULL)
    cdef Plan plan = make_factoring_plan(run_per_matrix, p, work, &lu, p.n * (p.n + 1),
                                         count_substitution_workspace(p.dtype, p.n, p.k, False))
    if count_substitution_workspace(p.dtype, p.n, p.k, True) == 0:  # the substitution may call BLAS
        plan.engine = LIBRARY
    return plan


cdef void run_per_matrix(const void* problem, int64_t start, int64_t stop,
                         const Resources* resources) noexcept nogil:
    cdef int64_t i
    for i in range(start, stop):
        solve_one(slice_gesv(<const Gesv*>problem, i, 1), resources)


cdef void solve_one(Gesv p, const Resources* resources) noexcept nogil:
    cdef void* lu = resources.workspace
    cdef int32_t* pivots = <int32_t*>advance(lu, p.n * p.n, p.dtype)
    cdef void* scratch = advance(lu, p.n * (p.n + 1), p.dtype)
    cdef Getrf getrf = make_getrf_problem(p.dtype, 1, p.n, p.n, p.a, NULL, pivots, NULL)
    cdef LuOutcome outcome = LuOutcome(0, False)
    if p.n > 0:
        outcome = factor_in_workspace(&getrf, resources, scratch)
    p.info[0] = outcome.info
    if p.info[0] != 0 or p.n * p.k == 0 or get_kernels(p.dtype).has_invalid_pivot(p.n, p.a, lu):
        fill_nan(p.dtype, p.x, p.n * p.k)
        return

    if p.routine == INV:
        set_identity(p.dtype, p.x, p.n, p.n)
    else:
        copy_matrix(resources, COPY, p.dtype, p.b, p.x, p.n, p.k)
    exchange_rows(p.dtype, p.x, p.n, p.k, pivots)
    cdef bint has_threads = resources.threads > 1
    solve_lu_triangle(p.dtype, True, lu, outcome.is_column_major, p.x, p.n, p.k, has_threads,
                      scratch)
    solve_lu_triangle(p.dtype, False, lu, outcome.is_column_major, p.x, p.n, p.k, has_threads,
                      scratch)
