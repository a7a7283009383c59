from jaxshim.core.problems cimport Syevd
from jaxshim.cpu.runtime.plan cimport Plan

cdef Plan plan_syevd(const Syevd* p) noexcept nogil
