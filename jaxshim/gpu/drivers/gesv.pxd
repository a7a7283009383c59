from jaxshim.core.problems cimport Gesv
from jaxshim.core.types cimport Context, Status


cdef Status run_gesv(const Context* gpu, const Gesv* p) noexcept nogil
