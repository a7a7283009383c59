"""Banded systems on the CPU."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from jaxshim.core.problems cimport slice_gbsv
from jaxshim.core.types cimport advance, get_item_size
from jaxshim.cpu.runtime.crossovers cimport BAND_SIZES, should_use_lanes, should_use_scalars
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.elements cimport fill_nan, has_unsafe_reciprocal
from jaxshim.cpu.runtime.layout cimport TRANSPOSE, copy_matrix
from jaxshim.cpu.runtime.library cimport (
    Integer,
    align_integers,
    count_integer_workspace,
    get_library,
)
from jaxshim.cpu.runtime.plan cimport (
    Resources,
    Work,
    add_fallback_plan,
    make_lane_plan,
    make_library_plan,
    make_per_matrix_plan,
)

cdef enum:
    MAX_SCALAR_STEP = 200  # multiplications for each row, for one matrix at a time


cdef Plan plan_gbsv(const Gbsv* p) noexcept nogil:
    cdef double n = p.n, step = (1.0 + p.kl) * (p.m + p.k) + <double>p.m * p.k
    cdef Work work = Work(p.dtype, p.batch, n * (3 * p.m + 2 * p.k), n * (4 * step + 32))
    if p.k > 0 and should_use_lanes(&BAND_SIZES, p.dtype, p.batch, p.n, 2 * p.m + p.kl + p.k):
        return make_lane_plan(p, work)
    cdef Plan kernel_plan = make_per_matrix_plan(p, work)
    if p.n * p.k == 0 or should_use_scalars(step, MAX_SCALAR_STEP):
        return kernel_plan
    cdef Plan plan = make_library_plan(run_library, p, work,
                                       p.n * (2 * p.m + p.kl + p.k) + count_integer_workspace(p.n))
    return add_fallback_plan(plan, kernel_plan)


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Gbsv p
    cdef int64_t i
    for i in range(start, stop):
        p = slice_gbsv(<const Gbsv*>problem, i, 1)
        solve_one(&p, resources)


cdef void solve_one(const Gbsv* p, const Resources* resources) noexcept nogil:
    """Solve one system with LAPACK, whose band storage has `kl` extra superdiagonals for U."""
    cdef Integer j, n = p.n, k = p.k, kl = p.kl, ku = p.ku, height = p.m + p.kl, info = 0
    cdef void* band = resources.workspace
    cdef void* x = advance(band, n * height, p.dtype)
    cdef void* columns = advance(x, n * k, p.dtype)
    cdef void* pivots = align_integers(advance(columns, n * p.m, p.dtype))
    copy_matrix(resources, TRANSPOSE, p.dtype, p.ab, columns, p.m, n)
    memset(band, 0, n * height * get_item_size(p.dtype))
    for j in range(n):
        memcpy(advance(band, j * height + kl, p.dtype), advance(columns, j * p.m, p.dtype),
               p.m * get_item_size(p.dtype))
    copy_matrix(resources, TRANSPOSE, p.dtype, p.b, x, n, k)
    get_library().gbsv[<int>p.dtype](&n, &kl, &ku, &k, band, &height, pivots, x, &n, &info)
    cdef void* diagonal = advance(band, kl + ku, p.dtype)
    if (has_unsafe_reciprocal(p.dtype, diagonal, n, height)
            or get_kernels(p.dtype).find_extremes(diagonal, n, height, 1, 0).largest == INFINITY):
        resources.kernel(p, 0, 1, resources.workspace)
        return
    copy_matrix(resources, TRANSPOSE, p.dtype, x, p.x, k, n)
    if info:
        fill_nan(p.dtype, p.x, n * k)
    p.info[0] = <int32_t>info
