from jaxshim.core.problems cimport Trfun
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_trfun(const Trfun* p) noexcept nogil
