from jaxshim.core.problems cimport Update
from jaxshim.core.types cimport Context, Status


cdef Status run_update(const Context* gpu, const Update* p) noexcept nogil
