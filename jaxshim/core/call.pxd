# The platform-independent call that every front end passes to a target.

from libc.stdint cimport int64_t

from jaxshim.core.types cimport Context, DType, Status

cdef enum:
    MAX_ATTRIBUTES = 16

cdef struct Array:
    void* data  # contiguous and row-major
    DType dtype
    int64_t rank
    const int64_t* shape

cdef struct StringView:
    const char* start  # not null-terminated
    size_t length

cdef enum AttributeType:
    INTEGER  # booleans included
    STRING
    OTHER

cdef struct Attribute:
    StringView name
    AttributeType type
    int64_t value
    StringView text

ctypedef void (*Task)(void* data) noexcept nogil

# The result of a dry run, in which a driver selects its route but accesses no array.
cdef struct Explanation:
    char[200] kernel
    const char* reason  # a static string
    bint only_launches  # GPU kernels, with no workspace, library call or host fallback

# GPU drivers receive only a `Context`, whose layout is public. In a dry run its `device` is
# NO_DEVICE, and its `allocator` points to the `Explanation`.
cdef enum:
    NO_DEVICE = -2147483647

# The `allocator` of a context on which kernels are loaded, but not launched.
cdef extern from *:
    void* ONLY_LOAD "((void*)-1)"

# The caller's thread pool. `schedule` returns whether `task` was accepted.
cdef struct Pool:
    int64_t size
    bint (*schedule)(void* owner, Task task, void* data) noexcept nogil
    void* owner

# Called periodically on the calling thread during a long batch. An error cancels the batch.
ctypedef Status (*Poll)() noexcept nogil

cdef struct Call:
    int operand_count
    int result_count
    int attribute_count
    const Array* operands
    const Array* results
    Attribute[MAX_ATTRIBUTES] attributes
    const Pool* pool  # CPU only; NULL if the caller has no thread pool
    Poll poll  # CPU only; may be NULL
    bint in_double  # CPU only; whether to compute single-precision arrays in double precision
    const Context* gpu  # GPU only
    Explanation* explanation  # NULL except in a dry run

ctypedef Status (*TargetFunction)(const Call* call) noexcept nogil


cdef inline bint equals_string(StringView text, const char* word) noexcept nogil:
    # Calling strlen and memcmp would take 10% of the time of a call on one tiny matrix.
    cdef size_t i = 0
    while i < text.length and word[i] != 0 and word[i] == text.start[i]:
        i += 1
    return i == text.length and word[i] == 0


cdef inline int64_t count_entries_from(const Array* array, int64_t axis) noexcept nogil:
    """Return the product of the dimensions of `array` from `axis` on."""
    cdef int64_t i, entries = 1
    for i in range(axis, array.rank):
        entries *= array.shape[i]
    return entries


cdef inline bint has_only_program(const Call* call) noexcept nogil:
    return (call.attribute_count == 1 and equals_string(call.attributes[0].name, "program")
            and call.attributes[0].type == STRING)
