from jaxshim.core.problems cimport Gesv
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_gesv(const Gesv* p) noexcept nogil
