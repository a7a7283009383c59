from jaxshim.core.problems cimport Pbtrf
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_pbtrf(const Pbtrf* p) noexcept nogil
