"""Matrix products on the CPU, for NumPy arrays. NumPy makes one BLAS call per matrix."""

from libc.stdint cimport int64_t

from jaxshim.core.problems cimport slice_gemm
from jaxshim.cpu.runtime.crossovers cimport GEMM_SIZES, should_use_lanes
from jaxshim.cpu.runtime.library cimport Block, add_product
from jaxshim.cpu.runtime.plan cimport Resources, Work, make_lane_plan, make_library_plan


cdef Plan plan_gemm(const Gemm* p) noexcept nogil:
    cdef double m = p.m, n = p.n, k = p.k
    cdef Work work = Work(p.dtype, p.batch if m * n > 0 else 0, m * k + k * n + m * n, m * n * k)
    if p.k > 0 and should_use_lanes(&GEMM_SIZES, p.dtype, p.batch, max(p.m, p.k), max(p.n, p.k)):
        return make_lane_plan(p, work)
    return make_library_plan(run_library, p, work, 0)


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* _resources) noexcept nogil:
    """BLAS is column-major, so it computes Cᵀ = Bᵀ Aᵀ."""
    cdef Gemm p = (<const Gemm*>problem)[0]
    cdef char[2] ops = [b"T" if p.trans_b else b"N", b"T" if p.trans_a else b"N"]
    cdef int64_t i, k = max(p.k, 1)
    for i in range(start, stop):
        p = slice_gemm(<const Gemm*>problem, i, 1)
        add_product(p.dtype, ops, p.n, p.m, p.k, 1, Block(<void*>p.b, k if p.trans_b else p.n),
                    Block(<void*>p.a, p.m if p.trans_a else k), 0, Block(p.c, p.n))
