from libc.stdint cimport int32_t, int64_t

from jaxshim.core.types cimport Context, DType, Status
from jaxshim.gpu.runtime.devices cimport Handles
from jaxshim.gpu.runtime.interface cimport Arguments
from jaxshim.gpu.runtime.library cimport Component

cdef enum:
    MAX_WORKSPACES = 8
    # The shared memory per block on every GPU, minus a reserve for a kernel's small variables.
    SHARED_BYTES = 47 * 1024
    # The maximum batch of one library call, which bounds the size of its pointer arrays.
    LIBRARY_BATCH = 32768
    # A batch is processed in chunks whose working copies fit in this, with at least one matrix
    # each.
    MAX_WORKSPACE_BYTES = 256 * 1024 * 1024

cdef struct Workspace:
    void* memory
    size_t size

cdef struct Queue:
    const Context* gpu
    Status status
    bint is_on_device
    int previous_device
    Handles* handles
    void* parameters  # for the solver's 64-bit interface
    void* host_memory
    int workspace_count
    Workspace[MAX_WORKSPACES] workspaces

cdef struct Grid:
    int64_t blocks
    int threads
    size_t shared_bytes
    bint cooperative  # all blocks are resident at once, so they may wait for one another

# The reason that a driver selected its route.
cdef enum Reason:
    FASTEST
    TOO_LARGE  # the own kernel does not support the size, or is slower
    NO_ALTERNATIVE

cdef bint open_queue(Queue* queue, const Context* gpu) noexcept nogil
cdef Status close_queue(Queue* queue) noexcept nogil
cdef void explain_route(Queue* queue, Reason reason, const char* kernel, ...) noexcept nogil
cdef bint check_status(Queue* queue, Component component, int code,
                       const char* action) noexcept nogil
cdef bint can_use_resources(Queue* queue) noexcept nogil
cdef void* allocate(Queue* queue, size_t size) noexcept nogil
cdef void* allocate_on_host(Queue* queue, size_t size) noexcept nogil
cdef int64_t get_chunk_size(DType dtype, int64_t batch, int64_t entries) noexcept nogil
cdef void* get_blas_handle(Queue* queue) noexcept nogil
cdef void* get_solver_handle(Queue* queue) noexcept nogil
cdef void* get_solver_parameters(Queue* queue) noexcept nogil
cdef void launch_kernel(Queue* queue, Grid grid, Arguments arguments, const char* name,
                        ...) noexcept nogil
cdef int count_multiprocessors(Queue* queue) noexcept nogil
cdef void copy_on_device(Queue* queue, const void* source, void* destination,
                         size_t size) noexcept nogil
cdef void fill_with_zeros(Queue* queue, int32_t* words, int64_t count) noexcept nogil
cdef void fill_pointer_array(Queue* queue, DType dtype, int64_t batch, int64_t size,
                             const void* array, void* pointers) noexcept nogil
cdef const char* get_type_name(DType dtype) noexcept nogil


cdef inline int64_t ceil_divide(int64_t total, int64_t part) noexcept nogil:
    return (total + part - 1) // part
