from jaxshim.core.problems cimport Potrf
from jaxshim.cpu.runtime.plan cimport Plan

cdef Plan plan_potrf(const Potrf* p) noexcept nogil
