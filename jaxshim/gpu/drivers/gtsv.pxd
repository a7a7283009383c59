from jaxshim.core.problems cimport Gtsv
from jaxshim.core.types cimport Context, Status

cdef Status run_gtsv(const Context* gpu, const Gtsv* p) noexcept nogil
