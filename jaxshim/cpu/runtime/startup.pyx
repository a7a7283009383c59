"""Initializes the CPU runtime: on import in Python, and in the first call of a C program."""

from libc.stdint cimport int64_t
from libc.stdio cimport snprintf, sscanf
from libc.stdlib cimport getenv
from libc.string cimport strspn
from posix.dlfcn cimport RTLD_NOW, dlerror, dlopen, dlsym

from jaxshim.core.posix cimport atomic_fetch_add, atomic_load
from jaxshim.core.status cimport (
    INVALID_VALUE,
    MESSAGE_CAPACITY,
    OK,
    RUNTIME_FAILURE,
    fail,
    get_status_message,
)
from jaxshim.cpu.runtime.dispatch cimport use_instruction_set
from jaxshim.cpu.runtime.plan cimport set_machine_cores
from jaxshim.cpu.runtime.provider cimport load_provider
from jaxshim.cpu.runtime.threads cimport set_thread_limits


cdef extern from "jaxshim/cpu/runtime/system.h" nogil:
    """
    #include <pthread.h>
    static pthread_once_t first_call = PTHREAD_ONCE_INIT;
    #define jaxshim_once(action) pthread_once(&first_call, action)
    """
    void call_once "jaxshim_once"(void (*action)() noexcept nogil)
    void* RTLD_DEFAULT
    int get_deep_bind_flag()
    int count_usable_processors()

ctypedef char[MESSAGE_CAPACITY] TextBuffer

cdef int64_t initialization_count  # successful initializations
cdef Status first_status
cdef TextBuffer first_message


cdef bint read_setting(const char* name, char* value) noexcept nogil:
    """Copy the environment variable `name`, stripped, to `value`. Return whether it is nonempty."""
    cdef const char* text = getenv(name)
    cdef int length = min(snprintf(value, MESSAGE_CAPACITY, "%s", text + strspn(text, " \t\n")),
                          MESSAGE_CAPACITY - 1) if text != NULL else 0
    while length > 0 and strspn(value + length - 1, " \t\n") > 0:
        length -= 1
    value[length] = 0
    return length > 0


cdef bint has_lapack_setting() noexcept nogil:
    cdef TextBuffer path
    return read_setting("JAXSHIM_LAPACK", path)


cdef Status initialize_runtime(const Source* default_source) noexcept nogil:
    cdef TextBuffer name
    cdef Status status = (use_instruction_set(name if read_setting("JAXSHIM_ISA", name) else NULL)
                          or read_thread_cap() or load_library(default_source))
    set_machine_cores(count_usable_processors())
    if status == OK:
        atomic_fetch_add(&initialization_count, 1)
    return status


cdef Status read_thread_cap() noexcept nogil:
    cdef TextBuffer text
    cdef double cap = 2.0**31
    if read_setting("JAXSHIM_NUM_THREADS", text) and not (
            text[strspn(text, "0123456789")] == 0 and sscanf(text, "%lf", &cap) == 1 and cap > 0):
        return fail(INVALID_VALUE, "JAXSHIM_NUM_THREADS is '%s', expected a positive integer", text)
    set_thread_limits(<int64_t>min(cap, 2.0**31), count_usable_processors())
    return OK


cdef Status load_library(const Source* default_source) noexcept nogil:
    cdef TextBuffer path, cause
    cdef Source source = default_source[0]
    cdef bint is_named = read_setting("JAXSHIM_LAPACK", path)
    # Its inner calls must not reach another library, whose integers may differ.
    cdef bint has_other_lapack = dlsym(RTLD_DEFAULT, "dgemm_") or dlsym(RTLD_DEFAULT, "dgetrf_")
    if is_named:  # every symbol is bound now, so that none fails later
        source = Source(&path[0], dlopen(path, RTLD_NOW | has_other_lapack * get_deep_bind_flag()),
                        NULL)
    if is_named and source.handle == NULL:
        return fail(RUNTIME_FAILURE, "JAXSHIM_LAPACK is '%s', which did not load: %s", path,
                    dlerror())
    cdef Status status = load_provider(&source)
    if status == OK:
        return OK
    snprintf(cause, sizeof(cause), "%s", get_status_message(status))
    if is_named:
        return fail(status, "JAXSHIM_LAPACK is '%s', which %s", path, cause)
    return fail(status, "%s %s, or JAXSHIM_LAPACK to name one", source.name, cause)


cdef void initialize_with_linked_library() noexcept nogil:
    global first_status
    cdef Source linked = Source("the program", RTLD_DEFAULT, NULL)
    first_status = initialize_runtime(&linked)
    snprintf(first_message, sizeof(first_message), "%s", get_status_message(first_status))


cdef Status ensure_initialized() noexcept nogil:
    if atomic_load(&initialization_count) > 0:
        return OK
    call_once(initialize_with_linked_library)
    return OK if first_status == OK else fail(first_status, "%s", first_message)
