from jaxshim.core.problems cimport Gtsv
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_gtsv(const Gtsv* p) noexcept nogil
