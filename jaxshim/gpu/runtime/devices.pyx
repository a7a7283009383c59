"""Per-device state: the context, the kernel cache, and a pool of handles."""

from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, strlen

from jaxshim.core.call cimport StringView
from jaxshim.core.posix cimport (
    atomic_fetch_add,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)
from jaxshim.core.status cimport INVALID_VALUE, OK, OUT_OF_MEMORY, RUNTIME_FAILURE, fail
from jaxshim.gpu.runtime.library cimport DRIVER, fail_from_python, library, translate_status

from jaxshim.gpu.runtime import region_programs, cupy_runtime

cdef enum:
    MAX_DEVICES = 64
    BUCKETS = 256
    PINNED_HANDLES = 2

cdef struct Kernel:
    void* address
    Kernel* next
    size_t length
    char[1] key  # variable length

cdef struct Device:
    void* context
    Kernel* kernels[BUCKETS]
    Handles* free_handles
    int64_t handle_count

cdef Device[MAX_DEVICES] devices
# Never held while waiting for the GIL.
cdef pthread_mutex_t lock
pthread_mutex_init(&lock, NULL)


cdef Status enter_device(int device, int* previous) noexcept nogil:
    cdef void* context = NULL
    cdef int code
    if not 0 <= device < MAX_DEVICES:
        return fail(INVALID_VALUE, "device is %d, expected 0 to the limit of %d",
                    device, MAX_DEVICES - 1)
    if library.push_context == NULL:
        code = library.get_current_device(previous) or library.select_device(device)
    else:
        code = get_primary_context(device, &context) or library.push_context(context)
    return translate_status(DRIVER, code, "selecting the device")


cdef int leave_device(int previous) noexcept nogil:
    """Make the device `previous` current again, and return the driver's status."""
    cdef void* context
    if library.push_context == NULL:
        return library.select_device(previous)
    return library.pop_context(&context)


cdef int get_primary_context(int device, void** context) noexcept nogil:
    """Store in `context` the one that XLA and CuPy use on `device`. Return the driver's status."""
    cdef int code = 0, handle = 0
    pthread_mutex_lock(&lock)
    if devices[device].context == NULL:
        code = (library.init(0) or library.get_device(&handle, device)
                or library.retain_context(&devices[device].context, handle))
    context[0] = devices[device].context
    pthread_mutex_unlock(&lock)
    return code


cdef Status find_kernel(const Context* gpu, const char* name, const char** types,
                        void** kernel) noexcept nogil:
    """Store in `kernel` the address of `name`, which is "file:expression". Return the status.

    On first use the kernel is compiled, for arguments of `types`.
    """
    cdef StringView key = StringView(name, strlen(name))
    if lookup_kernel(gpu, key, kernel):
        return OK
    return (check_not_capturing(gpu, name) or compile_kernel(gpu, name, types, kernel)
            or cache_kernel(gpu, key, kernel))


cdef Status find_region(const Context* gpu, StringView program, size_t header_length,
                        void** kernel) noexcept nogil:
    """Store in `kernel` the address of the kernel for `program`. Return the status.

    The program's header is the cache key. On first use the program is validated and compiled.
    """
    cdef StringView key = StringView(program.start, header_length)
    if lookup_kernel(gpu, key, kernel):
        return OK
    return (check_not_capturing(gpu, "a fused region") or compile_region(gpu, program, kernel)
            or cache_kernel(gpu, key, kernel))


cdef Kernel** get_bucket(const Context* gpu, StringView key) noexcept nogil:
    cdef unsigned value = 0
    cdef size_t i
    for i in range(key.length):
        value = 31 * value + <unsigned char>key.start[i]
    return &devices[gpu.device].kernels[value % BUCKETS]


cdef bint lookup_kernel(const Context* gpu, StringView key, void** kernel) noexcept nogil:
    cdef Kernel** bucket = get_bucket(gpu, key)
    pthread_mutex_lock(&lock)
    cdef Kernel* entry = bucket[0]
    pthread_mutex_unlock(&lock)
    while entry != NULL and (entry.length != key.length
                             or memcmp(entry.key, key.start, key.length) != 0):
        entry = entry.next  # an entry is immutable once inserted
    kernel[0] = entry.address if entry != NULL else NULL
    return entry != NULL


cdef Status cache_kernel(const Context* gpu, StringView key, void** kernel) noexcept nogil:
    cdef Kernel** bucket = get_bucket(gpu, key)
    cdef Kernel* entry = <Kernel*>calloc(1, sizeof(Kernel) + key.length)
    if entry == NULL:
        return fail(OUT_OF_MEMORY, "could not allocate an entry of the kernel cache")
    entry.address, entry.length = kernel[0], key.length
    memcpy(entry.key, key.start, key.length)
    pthread_mutex_lock(&lock)
    entry.next = bucket[0]
    bucket[0] = entry
    pthread_mutex_unlock(&lock)
    return OK


cdef Status check_not_capturing(const Context* gpu, const char* name) noexcept nogil:
    cdef int capturing = 0
    if library.is_capturing(gpu.stream, &capturing) == 0 and capturing:
        return fail(RUNTIME_FAILURE, "a kernel cannot be loaded during graph capture; "
                    "make the same call once before capturing (%s)", name)
    return OK


cdef Status compile_kernel(const Context* gpu, const char* name, const char** types,
                           void** kernel) noexcept nogil:
    cdef int count = 0
    while types[count] != NULL:
        count += 1
    with gil:
        file, _, expression = name.decode().partition(":")
        call = f"{expression}({', '.join([types[i].decode() for i in range(count)])})"
        try:
            kernel[0] = <void*><uintptr_t>cupy_runtime.load_kernel(gpu.device, file, call)
        except BaseException as error:
            return fail_from_python(f"compiling {expression}", error)
    return OK


cdef Status compile_region(const Context* gpu, StringView program, void** kernel) noexcept nogil:
    with gil:
        try:
            address = region_programs.load(gpu.device, program.start[:program.length])
        except BaseException as error:
            return fail_from_python("loading the kernel", error)
        kernel[0] = <void*><uintptr_t>address
    return OK


cdef Status acquire_handles(const Context* gpu, Handles** handles) noexcept nogil:
    """Store in `handles` a pair from the pool, or a new one. Return the status.

    A handle owns device memory, so it moves to another stream only once it is idle. The pool
    therefore grows with the number of concurrently busy streams, not with all that ever existed.
    The first PINNED_HANDLES never change stream, which saves the cost of an event.
    """
    pthread_mutex_lock(&lock)
    handles[0] = pop_free_handles(gpu, False)
    if handles[0] == NULL:
        handles[0] = pop_free_handles(gpu, True)
    pthread_mutex_unlock(&lock)
    if handles[0] != NULL:
        return OK

    cdef Handles* created = <Handles*>calloc(1, sizeof(Handles))
    if created == NULL:
        return fail(OUT_OF_MEMORY, "could not allocate a library handle")
    cdef int code = 0
    if atomic_fetch_add(&devices[gpu.device].handle_count, 1) >= PINNED_HANDLES:
        code = library.create_event(&created.idle_event, library.constants.event_without_timing)
    if code == 0:
        handles[0] = created
    else:
        free(created)
    return translate_status(DRIVER, code, "creating an event")


cdef Handles* pop_free_handles(const Context* gpu, bint if_idle) noexcept nogil:
    cdef Handles** link = &devices[gpu.device].free_handles
    cdef Handles* candidate
    while link[0] != NULL:
        candidate = link[0]
        if is_idle(candidate) if if_idle else candidate.stream == gpu.stream:
            link[0] = candidate.next
            return candidate
        link = &candidate.next
    return NULL


cdef bint is_idle(const Handles* handles) noexcept nogil:
    return handles.idle_event != NULL and library.query_event(handles.idle_event) == 0


cdef int release_handles(const Context* gpu, Handles* handles) noexcept nogil:
    """Put `handles` back in the pool, and return the driver's status."""
    cdef int code = library.record_event(handles.idle_event,
                                         gpu.stream) if handles.idle_event else 0
    handles.stream = gpu.stream
    pthread_mutex_lock(&lock)
    handles.next = devices[gpu.device].free_handles
    devices[gpu.device].free_handles = handles
    pthread_mutex_unlock(&lock)
    return code
