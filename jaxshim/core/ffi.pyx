"""The XLA front end: decodes a typed-FFI call frame into a `Call`."""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.stdio cimport snprintf
from libc.stdlib cimport free, malloc

cimport jaxshim.core.xla_abi as xla
from jaxshim.core cimport types
from jaxshim.core.call cimport (
    INTEGER,
    MAX_ATTRIBUTES,
    ONLY_LOAD,
    OTHER,
    STRING,
    Array,
    Attribute,
    Call,
    Pool,
    StringView,
    Task,
)
from jaxshim.core.status cimport (
    INVALID_TYPE,
    INVALID_VALUE,
    MESSAGE_CAPACITY,
    OK,
    OUT_OF_MEMORY,
    RUNTIME_FAILURE,
    fail,
    get_status_message,
)
from jaxshim.core.types cimport Context, DType, Status

cdef enum:
    MAX_STACK_ARRAYS = 16


cdef XlaError* handle_call(XlaFrame* frame, const char* name, TargetFunction function,
                           Mode mode) noexcept nogil:
    cdef Call call
    cdef Pool pool
    cdef Context gpu
    cdef Status status = OK
    cdef bint only_loads = mode == CAPTURED and frame.stage == xla.XLA_STAGE_INITIALIZE
    if answer_metadata_query(frame,
                             mode) or not (frame.stage == xla.XLA_STAGE_EXECUTE or only_loads):
        return NULL
    if frame.api.version.major_version != xla.XLA_VERSION_MAJOR:
        return report_error(frame, name,
                            fail(RUNTIME_FAILURE,
                                 "XLA's FFI has version %d.%d, expected %d.x; upgrade jaxshim",
                                 frame.api.version.major_version, frame.api.version.minor_version,
                                 xla.XLA_VERSION_MAJOR))
    call.poll, call.in_double, call.explanation = NULL, False, NULL
    if mode != ON_CPU:
        status = read_context(frame, &gpu)
        call.pool, call.gpu = NULL, &gpu
        if only_loads:
            gpu.allocate, gpu.allocator = NULL, ONLY_LOAD
    else:
        pool = read_pool(frame)
        call.pool, call.gpu = &pool, NULL
    cdef int64_t count = frame.operands.count + frame.results.count
    cdef Array[MAX_STACK_ARRAYS] on_stack
    cdef Array* arrays = &on_stack[0] if count <= MAX_STACK_ARRAYS else <Array*>malloc(
        count * sizeof(Array))
    if arrays == NULL:
        status = fail(OUT_OF_MEMORY, "could not allocate the array descriptors")
    status = status or decode_frame(frame, &call, arrays) or function(&call)
    if count > MAX_STACK_ARRAYS:
        free(arrays)
    return report_error(frame, name, status)


cdef bint answer_metadata_query(XlaFrame* frame, Mode mode) noexcept nogil:
    """Return whether `frame` is a metadata query, and if so fill in the metadata for `mode`."""
    cdef xla.XlaExtension* extension = frame.header.extensions
    cdef xla.XlaMetadata* metadata
    if extension == NULL or extension.type != xla.XLA_EXTENSION_METADATA:
        return False
    metadata = (<xla.XlaMetadataExtension*>extension).metadata
    # Any version outside the range that XLA accepts would stop its whole backend from starting.
    metadata.version = frame.api.version
    metadata.traits = xla.XLA_FITS_COMMAND_BUFFER if mode == CAPTURED else 0
    return True


cdef Status decode_frame(const XlaFrame* frame, Call* call, Array* arrays) noexcept nogil:
    cdef int i
    if frame.attributes.count > MAX_ATTRIBUTES:
        return fail(INVALID_VALUE, "more than %d attributes", MAX_ATTRIBUTES)
    call.operands, call.results = arrays, arrays + frame.operands.count
    call.operand_count = <int>frame.operands.count
    call.result_count = <int>frame.results.count
    call.attribute_count = <int>frame.attributes.count
    for i in range(call.attribute_count):
        call.attributes[i] = decode_attribute(&frame.attributes, i)
    return (decode_arrays(&frame.operands, arrays)
            or decode_arrays(&frame.results, arrays + call.operand_count))


cdef Status decode_arrays(const xla.XlaBuffers* buffers, Array* arrays) noexcept nogil:
    cdef const xla.XlaBuffer* buffer
    cdef int64_t i
    for i in range(buffers.count):
        if buffers.types[i] != xla.XLA_ITEM_BUFFER:
            return fail(INVALID_TYPE, "every operand and result must be an array")
        buffer = <const xla.XlaBuffer*>buffers.items[i]
        arrays[i] = Array(buffer.data, decode_dtype(buffer.dtype), buffer.rank, buffer.dims)
    return OK


cdef DType decode_dtype(int dtype) noexcept nogil:
    if dtype == xla.XLA_F32:
        return types.FLOAT32
    if dtype == xla.XLA_F64:
        return types.FLOAT64
    if dtype == xla.XLA_C64:
        return types.COMPLEX64
    if dtype == xla.XLA_C128:
        return types.COMPLEX128
    if dtype == xla.XLA_S64:
        return types.INT64
    if dtype == xla.XLA_PRED:
        return types.BOOL
    return types.INT32 if dtype == xla.XLA_S32 else types.UNSUPPORTED


cdef Attribute decode_attribute(const xla.XlaAttributes* attributes, int i) noexcept nogil:
    cdef Attribute attribute
    attribute.name, attribute.type = decode_text(attributes.names[i]), OTHER
    attribute.value, attribute.text = 0, StringView(NULL, 0)
    if attributes.types[i] == xla.XLA_ATTRIBUTE_STRING:
        attribute.type = STRING
        attribute.text = decode_text(<const xla.XlaString*>attributes.items[i])
    elif attributes.types[i] == xla.XLA_ATTRIBUTE_SCALAR and decode_integer(
            <const xla.XlaScalar*>attributes.items[i], &attribute.value):
        attribute.type = INTEGER
    return attribute


cdef inline StringView decode_text(const xla.XlaString* string) noexcept nogil:
    return StringView(string.text, string.length)


cdef bint decode_integer(const xla.XlaScalar* scalar, int64_t* value) noexcept nogil:
    """Store `scalar` in `value`, and return whether it is an integer or a boolean."""
    if scalar.dtype == xla.XLA_PRED or scalar.dtype == xla.XLA_U8:
        value[0] = (<uint8_t*>scalar.value)[0]
    elif scalar.dtype == xla.XLA_S8:
        value[0] = (<int8_t*>scalar.value)[0]
    elif scalar.dtype == xla.XLA_U16:
        value[0] = (<uint16_t*>scalar.value)[0]
    elif scalar.dtype == xla.XLA_S16:
        value[0] = (<int16_t*>scalar.value)[0]
    elif scalar.dtype == xla.XLA_U32:
        value[0] = (<uint32_t*>scalar.value)[0]
    elif scalar.dtype == xla.XLA_S32:
        value[0] = (<int32_t*>scalar.value)[0]
    elif scalar.dtype == xla.XLA_U64 or scalar.dtype == xla.XLA_S64:
        value[0] = (<int64_t*>scalar.value)[0]
    else:
        return False
    return True


cdef XlaError* report_error(XlaFrame* frame, const char* name, Status status) noexcept nogil:
    """Return the XLA error for `status` with the target's `name` as prefix, or NULL for OK."""
    cdef char[MESSAGE_CAPACITY] message
    cdef int code = xla.XLA_INTERNAL
    if status == OK:
        return NULL
    if status == INVALID_VALUE or status == INVALID_TYPE:
        code = xla.XLA_INVALID_ARGUMENT
    elif status == OUT_OF_MEMORY:
        code = xla.XLA_RESOURCE_EXHAUSTED
    snprintf(message, sizeof(message), "%s: %s", name, get_status_message(status))
    cdef xla.XlaErrorCreate request = xla.XlaErrorCreate(make_header(sizeof(request)), &message[0],
                                                         code)
    return frame.api.create_error(&request)


cdef Pool read_pool(XlaFrame* frame) noexcept nogil:
    cdef Pool pool = Pool(1, schedule_task, frame)
    cdef xla.XlaThreadCount request = xla.XlaThreadCount(make_header(sizeof(request)),
                                                         frame.context, &pool.size)
    # This fails, leaving one thread, if the user has turned XLA's pool off.
    check_request(frame, frame.api.count_threads(&request))
    return pool


cdef bint schedule_task(void* owner, Task task, void* data) noexcept nogil:
    cdef XlaFrame* frame = <XlaFrame*>owner
    cdef xla.XlaSchedule request = xla.XlaSchedule(make_header(sizeof(request)), frame.context,
                                                   task, data)
    return check_request(frame, frame.api.schedule(&request))


cdef Status read_context(XlaFrame* frame, Context* gpu) noexcept nogil:
    cdef xla.XlaStreamGet stream = xla.XlaStreamGet(make_header(sizeof(stream)), frame.context,
                                                    NULL)
    cdef xla.XlaDeviceGet device = xla.XlaDeviceGet(make_header(sizeof(device)), frame.context, 0)
    if not (check_request(frame, frame.api.get_stream(&stream))
            and check_request(frame, frame.api.get_device(&device))):
        return fail(RUNTIME_FAILURE, "XLA has no GPU stream for this call; "
                    "was a GPU target registered for the CPU?")
    gpu[0] = Context(device.device, stream.stream, allocate_memory, release_memory, frame)
    return OK


cdef void* allocate_memory(void* allocator, size_t size) noexcept nogil:
    cdef XlaFrame* frame = <XlaFrame*>allocator
    cdef xla.XlaAllocate request = xla.XlaAllocate(make_header(sizeof(request)), frame.context,
                                                   size, 16, NULL)
    return request.data if check_request(frame, frame.api.allocate(&request)) else NULL


cdef void release_memory(void* allocator, void* memory, size_t size) noexcept nogil:
    cdef XlaFrame* frame = <XlaFrame*>allocator
    cdef xla.XlaFree request = xla.XlaFree(make_header(sizeof(request)), frame.context, size,
                                           memory)
    check_request(frame, frame.api.release(&request))


cdef bint check_request(XlaFrame* frame, XlaError* error) noexcept nogil:
    """Return whether `error`, the result of a request to XLA, is NULL. Frees it otherwise."""
    cdef xla.XlaErrorDestroy request = xla.XlaErrorDestroy(make_header(sizeof(request)), error)
    if error != NULL:
        frame.api.destroy_error(&request)
    return error == NULL


cdef inline xla.XlaHeader make_header(size_t struct_size) noexcept nogil:
    return xla.XlaHeader(struct_size, NULL)
