from jaxshim.core.call cimport StringView
from jaxshim.core.types cimport Context, Status

# A pair of library handles, used by one call at a time.
cdef struct Handles:
    void* blas  # created on first use, like `solver`
    void* solver
    void* stream  # the stream of their last use
    void* idle_event  # recorded after that use; NULL if they are pinned to `stream`
    Handles* next

# The other functions require their device to be current.
cdef Status enter_device(int device, int* previous) noexcept nogil
cdef int leave_device(int previous) noexcept nogil
cdef Status find_kernel(const Context* gpu, const char* name, const char** types,
                        void** kernel) noexcept nogil
cdef Status find_region(const Context* gpu, StringView program, size_t header_length,
                        void** kernel) noexcept nogil
cdef Status acquire_handles(const Context* gpu, Handles** handles) noexcept nogil
cdef int release_handles(const Context* gpu, Handles* handles) noexcept nogil
