from jaxshim.core.problems cimport Qr
from jaxshim.cpu.runtime.plan cimport Plan

cdef Plan plan_qr(const Qr* p) noexcept nogil
