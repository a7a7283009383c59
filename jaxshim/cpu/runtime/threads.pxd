from libc.stdint cimport int64_t
from posix.types cimport clockid_t

from jaxshim.core.call cimport Poll, Pool
from jaxshim.core.types cimport Status

ctypedef Status (*RangeFunction)(
    const void* data, int64_t start, int64_t stop) noexcept nogil

cdef void set_thread_limits(int64_t cap, int64_t usable_processors) noexcept nogil
cdef int64_t count_available_threads(const Pool* pool) noexcept nogil
cdef Status parallel_for(const Pool* pool, int64_t threads, int64_t total, int64_t chunk,
                         RangeFunction function, const void* data, Poll poll) noexcept nogil
# Returns whether the thread has started.
cdef bint start_detached_thread(void* (*main)(void*) noexcept nogil, void* argument) noexcept nogil
# Returns seconds, or 0 for the clock of a thread that has exited.
cdef double read_clock(clockid_t clock) noexcept nogil
