from jaxshim.core.problems cimport Reduction
from jaxshim.cpu.runtime.plan cimport Plan

cdef Plan plan_reduction(const Reduction* p) noexcept nogil
