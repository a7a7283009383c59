"""Computes on the host what the GPU cannot, in the order of the caller's stream."""

from jaxshim.core.problems cimport MAX_ARRAYS, Field, Problem, list_arrays
from jaxshim.core.status cimport OK, RUNTIME_FAILURE, fail
from jaxshim.cpu.runtime.plan cimport run_plan_in_parallel
from jaxshim.gpu.runtime.library cimport DRIVER, Copy, library
from jaxshim.gpu.runtime.queue cimport (
    MAX_WORKSPACE_BYTES,
    allocate_on_host,
    can_use_resources,
    ceil_divide,
    check_status,
    explain_route,
)

cdef enum:
    ALIGNMENT = 64


cdef void run_on_host(Queue* queue, Reason reason, Planner plan, void* problem) noexcept nogil:
    cdef Problem* p = <Problem*>problem
    cdef Field[MAX_ARRAYS] arrays
    cdef char* on_device[MAX_ARRAYS]
    cdef int64_t start = 0, total = p.batch
    cdef int i, is_capturing = 0, count = list_arrays(problem, arrays)
    explain_route(queue, reason, "the CPU's driver, with copies to the host and back")
    if not can_use_resources(queue) or not check_status(queue, DRIVER, library.is_capturing(
            queue.gpu.stream, &is_capturing), "a stream query"):
        return
    if is_capturing:
        queue.status = fail(RUNTIME_FAILURE, "this call computes on the host, so it cannot be "
                            "captured in a graph")
        return

    for i in range(count):
        on_device[i] = <char*>arrays[i].address[0]
    cdef int64_t chunk_size = move_fields_to_host(queue, total, arrays, count)
    while start < total and queue.status == OK:
        p.batch, p.is_split = min(chunk_size, total - start), True
        for i in range(count):
            if not arrays[i].is_result:
                copy_to_host(queue, arrays[i].address[0], on_device[i] + start * arrays[i].size,
                             p.batch * arrays[i].size)
        queue.status = queue.status or run_plan_in_parallel(plan(problem), NULL)
        for i in range(count):
            if arrays[i].is_result:
                copy_async(queue, library.copy_to_device, on_device[i] + start * arrays[i].size,
                           arrays[i].address[0], p.batch * arrays[i].size)
        synchronize_stream(queue)  # before the host arrays are reused or freed
        start += chunk_size


cdef int64_t move_fields_to_host(Queue* queue, int64_t batch, const Field* arrays,
                                 int count) noexcept nogil:
    """Point `arrays` at new host buffers, and return the number of matrices that those hold."""
    cdef size_t bytes_per_matrix = 0
    cdef int i
    for i in range(count):
        bytes_per_matrix += arrays[i].size
    cdef int64_t chunk_size = max(
        1, min(batch, <int64_t>(MAX_WORKSPACE_BYTES // max(bytes_per_matrix, <size_t>1))))
    cdef char* cursor = <char*>allocate_on_host(queue,
                                                chunk_size * bytes_per_matrix + count * ALIGNMENT)
    for i in range(count if cursor != NULL else 0):
        arrays[i].address[0] = cursor
        cursor += ceil_divide(chunk_size * arrays[i].size, ALIGNMENT) * ALIGNMENT
    return chunk_size


cdef void copy_to_host(Queue* queue, void* on_host, const void* on_device,
                       size_t size) noexcept nogil:
    copy_async(queue, library.copy_to_host, on_host, on_device, size)
    synchronize_stream(queue)


cdef bint has_failed(Queue* queue, const int32_t* info) noexcept nogil:
    cdef int32_t code = 0
    copy_to_host(queue, &code, info, sizeof(code))
    return code > 0


cdef void copy_async(Queue* queue, Copy copy, void* destination, const void* source,
                     size_t size) noexcept nogil:
    if queue.status == OK and size > 0:
        check_status(queue, DRIVER, copy(destination, source, size, queue.gpu.stream),
                     "copying an array between the device and the host")


cdef void synchronize_stream(Queue* queue) noexcept nogil:
    """Wait for the stream, even after a failure, since a copy may still be in flight."""
    check_status(queue, DRIVER, library.synchronize(queue.gpu.stream), "waiting for the stream")
