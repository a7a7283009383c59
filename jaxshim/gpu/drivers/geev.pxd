from jaxshim.core.problems cimport Geev
from jaxshim.core.types cimport Context, Status

cdef Status run_geev(const Context* gpu, const Geev* p) noexcept nogil
