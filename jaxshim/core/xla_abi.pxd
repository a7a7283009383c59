from libc.stdint cimport int32_t, int64_t, uint32_t


cdef extern from "jaxshim/core/xla_abi.h" nogil:
    enum:
        XLA_VERSION_MAJOR
        XLA_EXTENSION_METADATA, XLA_STAGE_INITIALIZE, XLA_STAGE_EXECUTE, XLA_ITEM_BUFFER
        XLA_FITS_COMMAND_BUFFER
        XLA_ATTRIBUTE_SCALAR, XLA_ATTRIBUTE_STRING
        XLA_INVALID_ARGUMENT, XLA_RESOURCE_EXHAUSTED, XLA_INTERNAL
        XLA_PRED, XLA_S8, XLA_S16, XLA_S32, XLA_S64, XLA_U8, XLA_U16, XLA_U32, XLA_U64
        XLA_F32, XLA_F64, XLA_C64, XLA_C128

    ctypedef struct XlaError

    ctypedef struct XlaExtension:
        int type

    ctypedef struct XlaHeader:
        size_t struct_size
        XlaExtension* extensions

    ctypedef struct XlaVersion:
        XlaHeader header
        int major_version
        int minor_version

    ctypedef struct XlaMetadata:
        XlaVersion version
        uint32_t traits

    ctypedef struct XlaMetadataExtension:
        XlaMetadata* metadata

    ctypedef struct XlaBuffer:
        int dtype
        void* data
        int64_t rank
        int64_t* dims

    ctypedef struct XlaString:
        const char* text
        size_t length

    ctypedef struct XlaScalar:
        int dtype
        void* value

    ctypedef struct XlaBuffers:
        int64_t count
        int* types
        void** items

    ctypedef struct XlaAttributes:
        int64_t count
        int* types
        XlaString** names
        void** items

    ctypedef struct XlaErrorCreate:
        XlaHeader header
        const char* message
        int code

    ctypedef struct XlaErrorDestroy:
        XlaHeader header
        XlaError* error

    ctypedef struct XlaStreamGet:
        XlaHeader header
        void* context
        void* stream

    ctypedef struct XlaDeviceGet:
        XlaHeader header
        void* context
        int32_t device

    ctypedef struct XlaAllocate:
        XlaHeader header
        void* context
        size_t size
        size_t alignment
        void* data

    ctypedef struct XlaFree:
        XlaHeader header
        void* context
        size_t size
        void* data

    ctypedef struct XlaSchedule:
        XlaHeader header
        void* context
        void (*task)(void* data) noexcept nogil
        void* data

    ctypedef struct XlaThreadCount:
        XlaHeader header
        void* context
        int64_t* count

    ctypedef struct XlaApi:
        XlaVersion version
        XlaError* (*create_error)(XlaErrorCreate*) noexcept nogil
        void (*destroy_error)(XlaErrorDestroy*) noexcept nogil
        XlaError* (*get_stream)(XlaStreamGet*) noexcept nogil
        XlaError* (*allocate)(XlaAllocate*) noexcept nogil
        XlaError* (*release)(XlaFree*) noexcept nogil
        XlaError* (*schedule)(XlaSchedule*) noexcept nogil
        XlaError* (*count_threads)(XlaThreadCount*) noexcept nogil
        XlaError* (*get_device)(XlaDeviceGet*) noexcept nogil

    ctypedef struct XlaFrame:
        XlaHeader header
        const XlaApi* api
        void* context
        int stage
        XlaBuffers operands
        XlaBuffers results
        XlaAttributes attributes
