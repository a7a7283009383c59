from jaxshim.core.problems cimport Det
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_det(const Det* p) noexcept nogil
