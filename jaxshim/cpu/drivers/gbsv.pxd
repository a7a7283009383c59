from jaxshim.core.problems cimport Gbsv
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_gbsv(const Gbsv* p) noexcept nogil
