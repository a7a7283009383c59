"""Square roots and logarithms of triangular matrices on the CPU. LAPACK has neither."""

from jaxshim.cpu.runtime.crossovers cimport SUBSTITUTION_SIZES
from jaxshim.cpu.runtime.plan cimport Work, choose_kernel_plan


cdef Plan plan_trfun(const Trfun* p) noexcept nogil:
    cdef double n = p.n, passes = 12 if p.logarithm else 1
    cdef Work work = Work(p.dtype, p.batch, 2 * n * n, passes * n * n * (n / 2 + 16))
    return choose_kernel_plan(p, work, &SUBSTITUTION_SIZES, p.n, p.n)
