from jaxshim.core.problems cimport Sytrf
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_sytrf(const Sytrf* p) noexcept nogil
