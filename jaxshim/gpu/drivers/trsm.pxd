from jaxshim.core.problems cimport Trsm
from jaxshim.core.types cimport Context, Status

cdef Status run_trsm(const Context* gpu, const Trsm* p) noexcept nogil
