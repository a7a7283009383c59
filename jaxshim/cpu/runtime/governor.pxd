from jaxshim.core.posix cimport pthread_mutex_t

ctypedef void (*SetThreads)(int count) noexcept nogil

# `set_threads` belongs to the private copy of OpenBLAS, whose thread count must be 1. The functions
# below require `lock` to be held.
cdef void start_governor(SetThreads set_threads, pthread_mutex_t* lock) noexcept nogil
# Registers a call that may use up to `limit` threads. While any call's `limit` is 1, the copy has 1
# thread.
cdef void begin_call(int limit) noexcept nogil
cdef void end_call(int limit) noexcept nogil
# OpenBLAS stops its workers before a fork, in the parent too.
cdef void prepare_for_fork() noexcept nogil
# A fork's child has no monitor thread.
cdef void reset_monitor() noexcept nogil
