from jaxshim.core.call cimport Call
from jaxshim.core.types cimport Status


cdef Status run_region(const Call* call) noexcept nogil
