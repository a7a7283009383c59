"""Solves with sytrf's factors on the CPU.

The kernel takes every size: LAPACK's sytrs is unblocked, and does not validate the pivots.
"""

from jaxshim.core.problems cimport SYTRS
from jaxshim.cpu.runtime.crossovers cimport SUBSTITUTION_SIZES
from jaxshim.cpu.runtime.plan cimport Work, choose_kernel_plan


cdef Plan plan_sytrs(const Sytrs* p) noexcept nogil:
    cdef double n = p.n, k = p.k if p.routine == SYTRS else p.n
    cdef Work work = Work(p.dtype, p.batch if n * k > 0 else 0, n * (n + 2 * k),
                          n * n * (8 + 2 * p.k))
    return choose_kernel_plan(p, work, &SUBSTITUTION_SIZES, p.n, max(p.n, p.k) if k > 0 else 0)
