# Threads and atomics from C, which need no GIL and throw nothing.

from libc.stdint cimport int64_t


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_attr_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    enum:
        PTHREAD_CREATE_DETACHED

    int pthread_attr_init(pthread_attr_t*)
    int pthread_attr_setdetachstate(pthread_attr_t*, int)
    int pthread_attr_setstacksize(pthread_attr_t*, size_t)
    int pthread_attr_destroy(pthread_attr_t*)
    int pthread_create(pthread_t*, const pthread_attr_t*,
                       void* (*)(void*) noexcept nogil, void*)
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil,
                       void (*)() noexcept nogil)

    int pthread_mutex_init(pthread_mutex_t*, const void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_mutex_destroy(pthread_mutex_t*)

    int pthread_cond_init(pthread_cond_t*, const void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_signal(pthread_cond_t*)
    int pthread_cond_broadcast(pthread_cond_t*)
    int pthread_cond_destroy(pthread_cond_t*)

cdef extern from * nogil:
    """
    #define jaxshim_fetch_add(counter, step) \
        __atomic_fetch_add(counter, step, __ATOMIC_ACQ_REL)
    #define jaxshim_load(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)
    """
    int64_t atomic_fetch_add "jaxshim_fetch_add"(int64_t* counter, int64_t step)
    int64_t atomic_load "jaxshim_load"(int64_t* counter)
