from jaxshim.core.problems cimport Reduction
from jaxshim.core.types cimport Context, Status

cdef Status run_reduction(const Context* gpu, const Reduction* p) noexcept nogil
