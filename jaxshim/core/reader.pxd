from libc.stdint cimport int64_t

from jaxshim.core.call cimport MAX_ATTRIBUTES, Array, Call
from jaxshim.core.types cimport DType, Status

cdef enum Kind:
    MATRIX  # the call's floating-point dtype, with batch dimensions
    REAL  # the real dtype of that precision, with batch dimensions
    COMPLEX  # the complex dtype of that precision, with batch dimensions
    SCALAR  # the call's floating-point dtype, of rank 0
    INDEX  # int32, with batch dimensions

cdef enum:
    UNBOUND = -1  # a size that no array has bound yet
    REQUIRED = -1  # the default of a flag that must be present

# An array's axes after the batch: their names, and pointers to their sizes.
cdef struct Axes:
    int rank
    (const char*)[2] names
    (int64_t*)[2] sizes

cdef struct Reader:
    const Call* call
    Status status
    DType dtype
    int64_t batch
    int64_t batch_rank
    const int64_t* batch_shape
    int operands_read
    int results_read
    bint[MAX_ATTRIBUTES] attribute_read

cdef void begin_reading(Reader* reader, const Call* call) noexcept nogil
cdef bint read_flag(Reader* reader, const char* name, int default_value) noexcept nogil
cdef int64_t read_dimension(Reader* reader, const char* name) noexcept nogil
cdef int read_choice(Reader* reader, const char* name, const char* words) noexcept nogil
cdef void check_array_counts(Reader* reader, int operands, int results) noexcept nogil
cdef const void* read_operand(Reader* reader, const char* name, Kind kind, Axes axes) noexcept nogil
cdef void* read_result(Reader* reader, const char* name, Kind kind, Axes axes,
                       const void* may_replace) noexcept nogil
cdef Status finish_reading(Reader* reader) noexcept nogil


cdef inline Axes make_axes(const char* first, int64_t* rows, const char* second, int64_t* columns,
                           bint is_transposed) noexcept nogil:
    """Return the axes named `first` and `second`. An absent axis has a NULL name."""
    cdef Axes result
    cdef int index = 1 if is_transposed else 0
    result.rank = (first != NULL) + (second != NULL)
    result.names[index], result.sizes[index] = first, rows
    result.names[1 - index], result.sizes[1 - index] = second, columns
    return result
