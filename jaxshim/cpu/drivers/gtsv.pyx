"""Tridiagonal systems on the CPU. LAPACK's gtsv is unblocked, so the kernel takes every size."""

from jaxshim.cpu.runtime.crossovers cimport Crossover
from jaxshim.cpu.runtime.plan cimport Work, choose_kernel_plan

cdef enum:
    STEP_MULTIPLICATIONS = 16  # the latency of a row's divisions, in full-lane multiplications


cdef Plan plan_gtsv(const Gtsv* p) noexcept nogil:
    cdef double n = p.n
    cdef Work work = Work(p.dtype, p.batch, n * (3 + 2 * p.k), n * (1 + p.k) * STEP_MULTIPLICATIONS)
    cdef Crossover sizes  # of the diagonals beside b, as a matrix
    sizes.single, sizes.batched, sizes.max_dimension = [4, 4, 4, 4], [256, 256, 256, 256], 256 * 256
    return choose_kernel_plan(p, work, &sizes, p.n, 3 + p.k)
