"""Triangular Sylvester equations on the CPU.

The kernel takes every size: LAPACK's trsyl is also unblocked, and perturbs a singular equation.
"""

from jaxshim.cpu.runtime.crossovers cimport SUBSTITUTION_SIZES
from jaxshim.cpu.runtime.plan cimport Work, choose_kernel_plan


cdef Plan plan_trsyl(const Trsyl* p) noexcept nogil:
    cdef double m = p.m, n = p.n
    cdef Work work = Work(p.dtype, p.batch, (m + n) * (m + n), m * n * (200 + 2 * (m + n)))
    return choose_kernel_plan(p, work, &SUBSTITUTION_SIZES, max(p.m, p.n) if m * n > 0 else 0,
                              max(p.m, p.n))
