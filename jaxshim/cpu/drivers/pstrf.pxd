from jaxshim.core.problems cimport Pstrf
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_pstrf(const Pstrf* p) noexcept nogil
