from jaxshim.core.problems cimport Gesdd
from jaxshim.core.types cimport Context, Status

cdef Status run_gesdd(const Context* gpu, const Gesdd* p) noexcept nogil
