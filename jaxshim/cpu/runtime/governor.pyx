"""Keeps the thread count of the private copy of OpenBLAS within the number of free processors.

OpenBLAS's threads spin at a barrier in each BLAS call, and a decomposition makes thousands of
those. If a thread shares its processor, each barrier costs a time slice. But every BLAS call reads
the thread count anew, so a monitor thread can adjust it while a decomposition runs.
"""

from posix.unistd cimport usleep

from jaxshim.core.posix cimport pthread_mutex_lock, pthread_mutex_unlock
from jaxshim.cpu.runtime cimport load
from jaxshim.cpu.runtime.threads cimport start_detached_thread
from jaxshim.cpu.simd.float_mode cimport FloatMode, enter_ieee_mode, restore_float_mode

cdef SetThreads set_library_threads
cdef pthread_mutex_t* state_lock
cdef int serial_calls, threaded_calls
cdef int thread_limit  # of the latest threaded call
cdef int thread_count  # the library's current setting
cdef int pool_size  # the largest setting since the library last stopped its workers
cdef bint is_monitor_running


cdef void start_governor(SetThreads set_threads, pthread_mutex_t* lock) noexcept nogil:
    global set_library_threads, state_lock, thread_count, pool_size
    set_library_threads, state_lock = set_threads, lock
    thread_count = pool_size = 1


cdef void begin_call(int limit) noexcept nogil:
    global serial_calls, threaded_calls, thread_limit, is_monitor_running
    if limit == 1:
        serial_calls += 1
    else:
        threaded_calls += 1
        thread_limit = limit
        load.begin_attribution()
        is_monitor_running = is_monitor_running or start_detached_thread(run_monitor, NULL)
    adjust_thread_count()


cdef void end_call(int limit) noexcept nogil:
    global serial_calls, threaded_calls
    if limit == 1:
        serial_calls -= 1
    else:
        threaded_calls -= 1
        load.end_attribution()
    adjust_thread_count()


cdef void* run_monitor(void* _) noexcept nogil:
    """Adjust the thread count once per period, until a period ends with no threaded call."""
    global is_monitor_running
    cdef bint is_needed = True
    while is_needed:
        usleep(load.SAMPLE_MICROSECONDS)
        pthread_mutex_lock(state_lock)
        adjust_thread_count()
        is_needed = is_monitor_running = threaded_calls > 0
        pthread_mutex_unlock(state_lock)
    return NULL


cdef void adjust_thread_count() noexcept nogil:
    if serial_calls > 0:
        set_thread_count(1)
    elif threaded_calls > 0:
        set_thread_count(min(thread_limit, load.count_free_processors()))


cdef void set_thread_count(int count) noexcept nogil:
    global thread_count, pool_size
    cdef FloatMode callers_mode
    if count > pool_size:
        enter_ieee_mode(&callers_mode)  # which new workers inherit
        load.begin_creating_workers()
        set_library_threads(count)
        load.end_creating_workers()
        restore_float_mode(&callers_mode)
        pool_size = count
    elif count != thread_count:
        set_library_threads(count)
    thread_count = count


cdef void prepare_for_fork() noexcept nogil:
    """Set the thread count to 1 before a fork, since any later change restarts the workers."""
    global pool_size
    set_thread_count(1)
    pool_size = 1


cdef void reset_monitor() noexcept nogil:
    global is_monitor_running
    is_monitor_running = False
