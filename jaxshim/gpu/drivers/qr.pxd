from jaxshim.core.problems cimport Qr
from jaxshim.core.types cimport Context, Status

cdef Status run_qr(const Context* gpu, const Qr* p) noexcept nogil
