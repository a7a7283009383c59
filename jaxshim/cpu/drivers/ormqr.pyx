"""Products with the Q of a QR factorization on the CPU."""

from libc.stdint cimport int64_t

from jaxshim.core.problems cimport slice_ormqr
from jaxshim.core.types cimport advance, is_complex
from jaxshim.cpu.runtime.crossovers cimport ORMQR_SIZES, should_use_lanes, should_use_scalars
from jaxshim.cpu.runtime.layout cimport TRANSPOSE, copy_matrix
from jaxshim.cpu.runtime.library cimport AnyScalar, Integer, decode_lwork, get_library
from jaxshim.cpu.runtime.plan cimport (
    Resources,
    Work,
    make_lane_plan,
    make_per_matrix_plan,
    make_reflector_plan,
)

cdef enum:
    MAX_SCALAR_ENTRIES = 16 * 16  # of c, for one matrix at a time


cdef Plan plan_ormqr(const Ormqr* p) noexcept nogil:
    cdef double entries = <double>p.m * p.r
    cdef Work work = Work(p.dtype, p.batch if entries > 0 else 0, 2 * entries + p.m * p.n,
                          2 * entries * (p.k + 1))
    if p.k * p.r > 0 and should_use_lanes(&ORMQR_SIZES, p.dtype, p.batch, p.m, max(p.n, p.r)):
        return make_lane_plan(p, work)
    if p.k * p.r == 0 or should_use_scalars(p.m * p.r, MAX_SCALAR_ENTRIES):
        return make_per_matrix_plan(p, work)
    cdef AnyScalar query_result
    call_library(p, &query_result, &query_result, &query_result, -1)
    cdef Integer lwork = decode_lwork(p.dtype, query_result, p.r)
    return make_reflector_plan(run_library, p, work, p.m * (p.n + p.r) + lwork, p.m * p.r, lwork)


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Ormqr p = (<const Ormqr*>problem)[0]
    cdef int64_t i, rows = p.m if p.left else p.r, columns = p.r if p.left else p.m
    cdef void* c = advance(resources.workspace, p.m * p.n, p.dtype)
    for i in range(start, stop):
        p = slice_ormqr(<const Ormqr*>problem, i, 1)
        copy_matrix(resources, TRANSPOSE, p.dtype, p.a, resources.workspace, p.m, p.n)
        copy_matrix(resources, TRANSPOSE, p.dtype, p.c, c, rows, columns)
        call_library(&p, resources.workspace, c, advance(c, p.m * p.r, p.dtype), resources.lwork)
        copy_matrix(resources, TRANSPOSE, p.dtype, c, p.product, columns, rows)


cdef void call_library(const Ormqr* p, void* a, void* c, void* work, Integer lwork) noexcept nogil:
    cdef Integer rows = p.m if p.left else p.r, columns = p.r if p.left else p.m
    cdef Integer m = p.m, k = p.k, info = 0
    cdef const char* trans = "N" if not p.transpose else "C" if is_complex(p.dtype) else "T"
    get_library().ormqr[<int>p.dtype]("L" if p.left else "R", trans, &rows, &columns, &k, a, &m,
                                      p.tau, c, &rows, work, &lwork, &info)
