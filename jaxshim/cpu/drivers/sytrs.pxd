from jaxshim.core.problems cimport Sytrs
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_sytrs(const Sytrs* p) noexcept nogil
