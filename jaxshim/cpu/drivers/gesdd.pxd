from jaxshim.core.problems cimport Gesdd
from jaxshim.cpu.runtime.plan cimport Plan

cdef Plan plan_gesdd(const Gesdd* p) noexcept nogil
