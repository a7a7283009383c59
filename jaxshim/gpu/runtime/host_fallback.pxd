from libc.stdint cimport int32_t, int64_t

from jaxshim.cpu.runtime.plan cimport Planner
from jaxshim.gpu.runtime.queue cimport Queue, Reason

# Runs the CPU's driver `plan` on `problem`, which is modified.
cdef void run_on_host(Queue* queue, Reason reason, Planner plan, void* problem) noexcept nogil

# Copies `size` bytes after the work enqueued so far, and synchronizes the stream.
cdef void copy_to_host(Queue* queue, void* on_host, const void* on_device,
                       size_t size) noexcept nogil
# Returns whether one matrix's `info` is positive. This also synchronizes the stream.
cdef bint has_failed(Queue* queue, const int32_t* info) noexcept nogil
