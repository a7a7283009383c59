"""Error reporting: a status code, and a thread-local message."""

cdef extern from * nogil:
    """
    static __thread int latest_status;
    static __thread char latest_message[1024];
    """
    Status latest_status
    char[MESSAGE_CAPACITY] latest_message


cdef Status fail(Status status, const char* pattern, ...) noexcept nogil:
    """Record a printf-style message for `status`, and return `status`."""
    global latest_status
    cdef va_list arguments
    va_start(arguments, pattern)
    vsnprintf(latest_message, sizeof(latest_message), pattern, arguments)
    va_end(arguments)
    latest_status = status
    return status


cdef const char* get_status_message(Status status) noexcept nogil:
    """Return this thread's latest error message if it is for `status`, or else a generic one."""
    if status == OK:
        return "success"
    if status == latest_status:
        return latest_message
    if status == INVALID_VALUE:
        return "an argument has an invalid shape or value"
    if status == INVALID_TYPE:
        return "an argument has an invalid dtype"
    if status == OUT_OF_MEMORY:
        return "a workspace could not be allocated"
    if status == RUNTIME_FAILURE:
        return "a library or the device reported a failure"
    return "unknown status"


cdef int raise_on_failure(Status status, str name) except -1:
    if status == OK:
        return 0
    error = {
        INVALID_VALUE: ValueError,
        INVALID_TYPE: TypeError,
        OUT_OF_MEMORY: MemoryError,
    }.get(status, RuntimeError)
    raise error(f"{name}: {get_status_message(status).decode(errors='replace')}")
