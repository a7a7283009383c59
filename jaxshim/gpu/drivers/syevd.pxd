from jaxshim.core.problems cimport Syevd
from jaxshim.core.types cimport Context, Status

cdef Status run_syevd(const Context* gpu, const Syevd* p) noexcept nogil
