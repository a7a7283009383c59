"""One driver call's operations on a stream, and the resources that it holds.

A queue retains its first error and skips all later operations, so a driver needs to check the
status only before it calls the vendor's library directly. `close_queue` returns that status. In a
dry run the status is DRY_RUN from the start, so nothing is enqueued.
"""

from libc.stdlib cimport free, malloc

from jaxshim.core.call cimport NO_DEVICE, ONLY_LOAD, Explanation
from jaxshim.core.status cimport (
    INVALID_VALUE,
    OK,
    OUT_OF_MEMORY,
    RUNTIME_FAILURE,
    fail,
    va_end,
    va_list,
    va_start,
    vsnprintf,
)
from jaxshim.core.types cimport MAX_DIMENSION, get_item_size
from jaxshim.gpu.runtime.devices cimport (
    acquire_handles,
    enter_device,
    find_kernel,
    leave_device,
    release_handles,
)
from jaxshim.gpu.runtime.interface cimport pack_arguments
from jaxshim.gpu.runtime.library cimport (
    BLAS,
    DRIVER,
    SOLVER,
    library,
    load_library,
    translate_status,
)

cdef enum:
    DRY_RUN = -1  # not OK, so drivers skip their work; never returned to a caller

cdef const char** TYPE_NAMES = ["float32", "float64", "complex64", "complex128"]
cdef const char** REASONS = [
    "it is the fastest at this size and batch",
    "this size and batch exceed the range of the kernel for small matrices",
    "the vendor's library has no suitable routine",
]


cdef const char* get_type_name(DType dtype) noexcept nogil:
    """Return the C++ name of `dtype` in kernel sources."""
    return TYPE_NAMES[<int>dtype]


cdef bint open_queue(Queue* queue, const Context* gpu) noexcept nogil:
    """Initialize `queue` for `gpu`, and return whether to proceed. Always call `close_queue`."""
    queue.gpu, queue.handles, queue.workspace_count = gpu, NULL, 0
    queue.parameters = queue.host_memory = NULL
    if gpu == NULL:
        queue.status = fail(INVALID_VALUE, "gpu is NULL, expected a Context")
    elif gpu.device == NO_DEVICE:
        queue.status = load_library() or DRY_RUN
    else:
        queue.status = load_library() or enter_device(gpu.device, &queue.previous_device)
    queue.is_on_device = queue.status == OK
    return queue.is_on_device or queue.status == DRY_RUN


cdef Status close_queue(Queue* queue) noexcept nogil:
    cdef Workspace workspace
    cdef int i
    free(queue.host_memory)
    if queue.parameters != NULL:
        library.destroy_parameters(queue.parameters)
    if queue.handles != NULL:
        check_status(queue, DRIVER, release_handles(queue.gpu, queue.handles), "recording an event")
    for i in range(queue.workspace_count):
        workspace = queue.workspaces[i]
        queue.gpu.release(queue.gpu.allocator, workspace.memory, workspace.size)
    if queue.is_on_device:
        check_status(queue, DRIVER, leave_device(queue.previous_device), "restoring the device")
    return OK if queue.status == DRY_RUN else queue.status


cdef void explain_route(Queue* queue, Reason reason, const char* kernel, ...) noexcept nogil:
    """In a dry run, record the route and its `reason`. `kernel` is a printf-style format."""
    cdef Explanation* explanation
    cdef va_list values
    if queue.status == DRY_RUN:
        explanation = <Explanation*>queue.gpu.allocator
        va_start(values, kernel)
        vsnprintf(explanation.kernel, sizeof(explanation.kernel), kernel, values)
        va_end(values)
        explanation.reason = REASONS[<int>reason]


cdef bint check_status(Queue* queue, Component component, int code,
                       const char* action) noexcept nogil:
    """Record the vendor's status `code` for `action`, and return whether `queue` has no error."""
    if queue.status == OK:
        queue.status = translate_status(component, code, action)
    return queue.status == OK


cdef bint can_use_resources(Queue* queue) noexcept nogil:
    """Return whether `queue` has no error.

    Call this before any operation other than a launch, so that a dry run records the operation.
    """
    if queue.status == DRY_RUN:
        (<Explanation*>queue.gpu.allocator).only_launches = False
    return queue.status == OK


cdef void* allocate(Queue* queue, size_t size) noexcept nogil:
    """Return `size` bytes from the caller's allocator, valid until `queue` is closed, or NULL."""
    cdef void* memory = NULL
    if size == 0 or not can_use_resources(queue):
        return NULL
    if queue.workspace_count == MAX_WORKSPACES:
        queue.status = fail(RUNTIME_FAILURE, "a call allocated more than %d workspaces",
                            MAX_WORKSPACES)
        return NULL
    if queue.gpu.allocate != NULL:
        memory = queue.gpu.allocate(queue.gpu.allocator, size)
    if memory == NULL:
        queue.status = fail(OUT_OF_MEMORY, "could not allocate a GPU workspace of %zu bytes",
                            size)
        return NULL
    queue.workspaces[queue.workspace_count] = Workspace(memory, size)
    queue.workspace_count += 1
    return memory


cdef void* allocate_on_host(Queue* queue, size_t size) noexcept nogil:
    """Return `size` bytes of host memory, valid until the next call or `close_queue`, or NULL."""
    if queue.status != OK:
        return NULL
    free(queue.host_memory)
    queue.host_memory = malloc(size + 1)
    if queue.host_memory == NULL:
        queue.status = fail(OUT_OF_MEMORY, "could not allocate a workspace of %zu bytes", size)
    return queue.host_memory


cdef int64_t get_chunk_size(DType dtype, int64_t batch, int64_t entries) noexcept nogil:
    """Return the number of matrices per chunk of `batch`, if each needs `entries` of workspace."""
    cdef int64_t max_count = MAX_WORKSPACE_BYTES // get_item_size(dtype) // entries
    return max(1, min(batch, <int64_t>LIBRARY_BATCH, max_count))


cdef bint ensure_handles(Queue* queue) noexcept nogil:
    if can_use_resources(queue) and queue.handles == NULL:
        queue.status = acquire_handles(queue.gpu, &queue.handles)
    return queue.status == OK


cdef void* get_blas_handle(Queue* queue) noexcept nogil:
    """Return a BLAS handle on the caller's stream, or NULL after a failure."""
    if not ensure_handles(queue):
        return NULL
    return prepare_handle(queue, BLAS, &queue.handles.blas, library.create_blas,
                          library.set_blas_stream)


cdef void* get_solver_handle(Queue* queue) noexcept nogil:
    if not ensure_handles(queue):
        return NULL
    return prepare_handle(queue, SOLVER, &queue.handles.solver, library.create_solver,
                          library.set_solver_stream)


cdef void* get_solver_parameters(Queue* queue) noexcept nogil:
    """Return default parameters for the solver's 64-bit interface, or NULL if it has none."""
    if queue.status == OK and queue.parameters == NULL and library.create_parameters != NULL:
        check_status(queue, SOLVER, library.create_parameters(&queue.parameters),
                     "creating parameters")
    return queue.parameters


cdef void* prepare_handle(Queue* queue, Component component, void** handle,
                          int (*create)(void**) noexcept nogil,
                          int (*set_stream)(void*, void*) noexcept nogil) noexcept nogil:
    cdef void* created = NULL
    if handle[0] == NULL:
        if not check_status(queue, component, create(&created), "creating a handle"):
            return NULL
        handle[0] = created
    if check_status(queue, component, set_stream(handle[0], queue.gpu.stream),
                    "setting the stream"):
        return handle[0]
    return NULL


cdef void launch_kernel(Queue* queue, Grid grid, Arguments arguments, const char* name,
                        ...) noexcept nogil:
    """Launch a kernel on `grid`. `name` is a printf-style format for "file:expression"."""
    cdef char[200] text
    cdef void* kernel = NULL
    cdef va_list values
    if queue.status != OK or grid.blocks == 0:
        return
    va_start(values, name)
    vsnprintf(text, sizeof(text), name, values)
    va_end(values)
    if grid.blocks > MAX_DIMENSION:
        queue.status = fail(INVALID_VALUE, "the batch needs %lld blocks of threads, past "
                            "the limit of %d", <long long>grid.blocks, MAX_DIMENSION)
        return
    queue.status = find_kernel(queue.gpu, text, arguments.types, &kernel)
    if queue.status != OK or queue.gpu.allocator == ONLY_LOAD:
        return
    cdef unsigned blocks = <unsigned>grid.blocks, shared = <unsigned>grid.shared_bytes
    cdef int code
    if grid.cooperative:
        code = library.launch_cooperative(kernel, blocks, 1, 1, grid.threads, 1, 1, shared,
                                          queue.gpu.stream, arguments.values)
    else:
        code = library.launch(kernel, blocks, 1, 1, grid.threads, 1, 1, shared,
                              queue.gpu.stream, arguments.values, NULL)
    check_status(queue, DRIVER, code, text)


cdef int count_multiprocessors(Queue* queue) noexcept nogil:
    cdef int device = 0, count = 1
    if queue.status == OK:
        check_status(
            queue, DRIVER, library.get_device(&device, queue.gpu.device)
            or library.get_attribute(&count, library.constants.multiprocessor_count, device),
            "counting multiprocessors")
    return count


cdef void copy_on_device(Queue* queue, const void* source, void* destination,
                         size_t size) noexcept nogil:
    if queue.status == OK and source != destination:
        check_status(queue, DRIVER, library.copy(destination, source, size, queue.gpu.stream),
                     "copying an array")


cdef void fill_with_zeros(Queue* queue, int32_t* words, int64_t count) noexcept nogil:
    """Zero `count` 32-bit `words`, unless `words` is NULL."""
    if queue.status == OK and words != NULL and count > 0:
        check_status(queue, DRIVER, library.fill_words(words, 0, count, queue.gpu.stream),
                     "clearing an array")


cdef void fill_pointer_array(Queue* queue, DType dtype, int64_t batch, int64_t size,
                             const void* array, void* pointers) noexcept nogil:
    """Write the address of each matrix of `array` to `pointers`, for the batched routines."""
    launch_kernel(queue, Grid(ceil_divide(batch, 128), 128, 0, False),
                  pack_arguments(&batch, &size, &array, &pointers),
                  "device/adapters.cu:fill_pointer_array<%s>", get_type_name(dtype))
