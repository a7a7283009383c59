"""Reads a call's arguments in order and validates each one.

The first array with an axis binds its size. The first array binds the batch shape, and the first
floating-point array the dtype. Only the first error is recorded, so a routine reads every argument
and then calls `finish_reading`, whose status says whether the values are valid.
"""

from libc.stdio cimport snprintf

from jaxshim.core.call cimport INTEGER, STRING, Attribute, AttributeType, equals_string
from jaxshim.core.limits cimport check_dimension, find_choice
from jaxshim.core.status cimport INVALID_TYPE, INVALID_VALUE, OK, fail
from jaxshim.core.types cimport INT32, UNSUPPORTED, get_complex_dtype, get_item_size, get_real_dtype

cdef enum:
    SHAPE_TEXT_CAPACITY = 200

cdef extern from * nogil:
    """
    static const char* const DTYPE_NAMES[] = {"float32", "float64", "complex64", "complex128",
                                              "int32", "int64", "bool", "an unsupported dtype"};
    """
    const char** DTYPE_NAMES


cdef void begin_reading(Reader* reader, const Call* call) noexcept nogil:
    cdef int i
    reader.call = call
    reader.status = OK
    reader.dtype = UNSUPPORTED
    reader.batch = 0
    reader.batch_rank = UNBOUND
    reader.operands_read = 0
    reader.results_read = 0
    for i in range(MAX_ATTRIBUTES):
        reader.attribute_read[i] = False


cdef void check_array_counts(Reader* reader, int operands, int results) noexcept nogil:
    """Check that the call has `operands` and `results` arrays. Must precede reading them."""
    cdef const Call* call = reader.call
    if reader.status == OK and (call.operand_count != operands or call.result_count != results):
        reader.status = fail(
            INVALID_VALUE, "expected %d operand(s) and %d result(s), got %d and %d",
            operands, results, call.operand_count, call.result_count)


cdef const Attribute* consume_integer(Reader* reader, const char* name,
                                      bint is_required) noexcept nogil:
    cdef const Attribute* attribute = consume_attribute(reader, name, INTEGER)
    if attribute == NULL and is_required and reader.status == OK:
        reader.status = fail(INVALID_VALUE, "attribute '%s' is missing", name)
    return attribute


cdef bint read_flag(Reader* reader, const char* name, int default_value) noexcept nogil:
    """Return the boolean attribute `name`, or `default_value` if it is absent."""
    cdef const Attribute* attribute = consume_integer(reader, name, default_value == REQUIRED)
    if attribute == NULL:
        return default_value != 0
    if attribute.value != 0 and attribute.value != 1:
        reader.status = fail(INVALID_VALUE, "attribute '%s' is %lld, expected a boolean",
                             name, <long long>attribute.value)
    return attribute.value != 0


cdef int64_t read_dimension(Reader* reader, const char* name) noexcept nogil:
    cdef const Attribute* attribute = consume_integer(reader, name, True)
    if attribute == NULL:
        return 0
    reader.status = check_dimension(name, attribute.value)
    return attribute.value


cdef int read_choice(Reader* reader, const char* name, const char* words) noexcept nogil:
    """Return the 1-based index in `words` of the string attribute `name`, or 0 if it is absent."""
    cdef const Attribute* attribute = consume_attribute(reader, name, STRING)
    cdef int index = 0
    if attribute != NULL:
        reader.status = find_choice(name, attribute.text, words, &index)
    return index


cdef const void* read_operand(Reader* reader, const char* name, Kind kind,
                              Axes axes) noexcept nogil:
    if reader.status != OK:
        return NULL
    cdef const Array* array = &reader.call.operands[reader.operands_read]
    reader.operands_read += 1
    reader.status = check_array(reader, array, "operand", name, kind, axes)
    return array.data


cdef void* read_result(Reader* reader, const char* name, Kind kind, Axes axes,
                       const void* may_replace) noexcept nogil:
    """Return the data of the next result, which may alias the operand `may_replace` of equal size.
    """
    if reader.status != OK:
        return NULL
    cdef const Array* array = &reader.call.results[reader.results_read]
    reader.status = check_array(reader, array, "result", name, kind, axes)
    if reader.status == OK and has_overlap(reader, array, may_replace):
        reader.status = fail(
            INVALID_VALUE, "result '%s' shares memory with an array that it "
            "may not replace", name)
    reader.results_read += 1
    return array.data


cdef Status finish_reading(Reader* reader) noexcept nogil:
    cdef const Attribute* attribute
    cdef int i
    for i in range(reader.call.attribute_count):
        attribute = &reader.call.attributes[i]
        if reader.status == OK and not reader.attribute_read[i]:
            reader.status = fail(INVALID_VALUE, "unexpected attribute '%.*s'",
                                 <int>attribute.name.length, attribute.name.start)
    return reader.status


cdef const Attribute* consume_attribute(Reader* reader, const char* name,
                                        AttributeType expected_type) noexcept nogil:
    """Return the attribute `name` and mark it as read, or NULL if it is absent or mistyped."""
    cdef const Attribute* attribute
    cdef const char* expected = "a string" if expected_type == STRING else "a boolean or an integer"
    cdef int i
    if reader.status != OK:
        return NULL
    for i in range(reader.call.attribute_count):
        attribute = &reader.call.attributes[i]
        if equals_string(attribute.name, name):
            reader.attribute_read[i] = True
            if attribute.type == expected_type:
                return attribute
            reader.status = fail(INVALID_TYPE, "attribute '%s' must be %s", name, expected)
    return NULL


cdef Status check_array(Reader* reader, const Array* array, const char* role,
                        const char* name, Kind kind, Axes axes) noexcept nogil:
    if kind != INDEX and reader.dtype == UNSUPPORTED:
        if array.dtype >= INT32:
            return fail(INVALID_TYPE, "%s '%s' has %s, expected float32, float64, "
                        "complex64 or complex128", role, name, DTYPE_NAMES[<int>array.dtype])
        reader.dtype = array.dtype
    cdef DType dtype = INT32 if kind == INDEX else reader.dtype
    if kind == REAL:
        dtype = get_real_dtype(dtype)
    elif kind == COMPLEX:
        dtype = get_complex_dtype(dtype)
    if array.dtype != dtype:
        return fail(INVALID_TYPE, "%s '%s' has %s, expected %s", role, name,
                    DTYPE_NAMES[<int>array.dtype], DTYPE_NAMES[<int>dtype])

    if kind != SCALAR and reader.batch_rank == UNBOUND:
        if array.rank < axes.rank:
            return fail(INVALID_VALUE, "%s '%s' has rank %lld, expected at least %lld",
                        role, name, <long long>array.rank, <long long>axes.rank)
        reader.batch_rank = array.rank - axes.rank
        reader.batch_shape = array.shape
        reader.batch = multiply_sizes(array.shape, reader.batch_rank)
    cdef int64_t batch_rank = 0 if kind == SCALAR else reader.batch_rank
    if bind_shape(reader, array, batch_rank, axes):
        return OK

    cdef char[SHAPE_TEXT_CAPACITY] actual, expected
    format_shape(actual, array.shape, array.rank, NULL)
    format_shape(expected, reader.batch_shape, batch_rank, &axes)
    return fail(INVALID_VALUE, "%s '%s' has shape (%s), expected (%s)",
                role, name, actual, expected)


cdef bint bind_shape(Reader* reader, const Array* array, int64_t batch_rank,
                     Axes axes) noexcept nogil:
    """Return whether `array` matches the bound sizes, and bind the unbound `axes`."""
    cdef int64_t i
    if array.rank != batch_rank + axes.rank:
        return False
    for i in range(batch_rank):
        if array.shape[i] != reader.batch_shape[i]:
            return False
    for i in range(axes.rank):
        if axes.sizes[i][0] == UNBOUND:
            axes.sizes[i][0] = array.shape[batch_rank + i]
        elif axes.sizes[i][0] != array.shape[batch_rank + i]:
            return False
    return True


cdef void format_shape(char* text, const int64_t* leading, int64_t count,
                       const Axes* axes) noexcept nogil:
    """Write `count` sizes of `leading` to `text`, then `make_axes`, by name where they are unbound.
    """
    cdef int64_t i, size, used = 0
    cdef const char* comma
    text[0] = 0
    for i in range(count + (axes.rank if axes else 0)):
        size = leading[i] if i < count else axes.sizes[i - count][0]
        comma = ", " if i > 0 else ""
        if i >= count and size == UNBOUND:
            used += snprintf(text + used, SHAPE_TEXT_CAPACITY - used, "%s%s", comma,
                             axes.names[i - count])
        else:
            used += snprintf(text + used, SHAPE_TEXT_CAPACITY - used, "%s%lld", comma,
                             <long long>size)
        if used >= SHAPE_TEXT_CAPACITY:
            return


cdef bint has_overlap(const Reader* reader, const Array* array,
                      const void* may_replace) noexcept nogil:
    """Return whether `array` overlaps an array already read, other than `may_replace`."""
    cdef const Array* other
    cdef int i
    # Only one operand may be aliased: `a` is still read when `x` replaces `b`.
    cdef bint replaces = array.data == may_replace
    for i in range(reader.operands_read):
        other = &reader.call.operands[i]
        if (replaces and other.data == may_replace
                and get_end_address(other) == get_end_address(array)):
            replaces = False
        elif are_overlapping(array, other):
            return True
    for i in range(reader.results_read):
        if are_overlapping(array, &reader.call.results[i]):
            return True
    return False


cdef bint are_overlapping(const Array* first, const Array* second) noexcept nogil:
    cdef size_t start = max(<size_t>first.data, <size_t>second.data)
    return start < min(get_end_address(first), get_end_address(second))


cdef size_t get_end_address(const Array* array) noexcept nogil:
    return <size_t>array.data + multiply_sizes(array.shape, array.rank) * get_item_size(array.dtype)


cdef int64_t multiply_sizes(const int64_t* sizes, int64_t count) noexcept nogil:
    cdef int64_t i, total = 1
    for i in range(count):
        total *= sizes[i]
    return total
