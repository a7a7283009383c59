from jaxshim.core.problems cimport Potrf
from jaxshim.core.types cimport Context, Status

cdef Status run_potrf(const Context* gpu, const Potrf* p) noexcept nogil
