from libc.stdint cimport int64_t

from jaxshim.core.problems cimport Getrf
from jaxshim.core.types cimport Context, DType, Status
from jaxshim.gpu.runtime.teams cimport TeamConfig

cdef Status run_getrf(const Context* gpu, const Getrf* p) noexcept nogil
cdef TeamConfig choose_lu_teams(DType dtype, int64_t m, int64_t n) noexcept nogil
