from jaxshim.core.problems cimport Update
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_update(const Update* p) noexcept nogil
