from jaxshim.core.problems cimport Pivots
from jaxshim.core.types cimport Context, Status
from jaxshim.gpu.runtime.queue cimport Queue

cdef Status run_pivots(const Context* gpu, const Pivots* p) noexcept nogil
cdef void enqueue_pivots(Queue* queue, Pivots p) noexcept nogil
