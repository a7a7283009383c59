from jaxshim.core.problems cimport Getrf
from jaxshim.gpu.runtime.queue cimport Queue

cdef void factor_sequentially(Queue* queue, const Getrf* p) noexcept nogil
