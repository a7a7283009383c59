from jaxshim.core.types cimport Status


cdef extern from "<stdarg.h>" nogil:
    ctypedef struct va_list:
        pass
    void va_start(va_list arguments, const char* last)
    void va_end(va_list arguments)

cdef extern from "<stdio.h>" nogil:
    int vsnprintf(char* text, size_t capacity, const char* pattern, va_list arguments)

cdef enum:
    OK = 0
    INVALID_VALUE = 1
    INVALID_TYPE = 2
    OUT_OF_MEMORY = 3
    RUNTIME_FAILURE = 4
    INTERRUPTED = 5  # by a signal handler in Python, whose exception is pending

cdef enum:
    MESSAGE_CAPACITY = 1024

cdef Status fail(Status status, const char* pattern, ...) noexcept nogil
cdef const char* get_status_message(Status status) noexcept nogil
cdef int raise_on_failure(Status status, str name) except -1
