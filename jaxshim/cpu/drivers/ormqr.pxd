from jaxshim.core.problems cimport Ormqr
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_ormqr(const Ormqr* p) noexcept nogil
