from jaxshim.core.problems cimport Geev
from jaxshim.cpu.runtime.plan cimport Plan

cdef Plan plan_geev(const Geev* p) noexcept nogil
