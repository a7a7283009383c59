from jaxshim.core.problems cimport Trsyl
from jaxshim.cpu.runtime.plan cimport Plan


cdef Plan plan_trsyl(const Trsyl* p) noexcept nogil
