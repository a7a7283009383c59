"""Estimates how many processors are free for a library call, from the last sampling period.

Free time is the processors' idle time plus this process's CPU time. This detects the end of a load
without probing with more threads. The process's other threads are subtracted only for the duration
of a call, because what a program computes between calls does not compete with them.
"""

from posix.time cimport CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID
from posix.types cimport clockid_t

from jaxshim.cpu.runtime.threads cimport read_clock


cdef extern from "jaxshim/cpu/runtime/system.h" nogil:
    int count_usable_processors()

cdef extern from "jaxshim/cpu/runtime/load.h" nogil:
    const char* WORKER_NAME '"jaxshim-lapack"'
    void record_affinity()
    double read_idle_seconds(const char* path)
    void set_thread_name(const char* name, char* previous)
    int adopt_threads(const char* name, clockid_t* clocks, int capacity)
    clockid_t get_thread_clock()

cdef extern from * nogil:
    """
    static __thread int is_attributing_thread;
    """
    bint is_attributing_thread

cdef enum:
    MAX_WORKERS = 512

# A processor that is free for all but this fraction of a period counts as free. It exceeds the
# rounding of idle time, and is less than the half that a competing thread takes.
cdef const double LOAD_TOLERANCE = 0.3

# Cumulative times, in seconds.
cdef struct Sample:
    double wall
    double idle  # negative if unknown
    double process

cdef const char* statistics_path
cdef int usable_count, free_count
cdef Sample period_start
cdef double competing_seconds  # of this process's other threads, in this period

cdef clockid_t[MAX_WORKERS] worker_clocks
cdef int worker_count
cdef char[16] creator_name

cdef bint is_attributing
cdef clockid_t caller_clock
cdef double attributed_until  # the last value of `read_other_threads_seconds`


cdef void start_sampling(const char* path) noexcept nogil:
    global statistics_path, usable_count, free_count
    statistics_path = path
    usable_count = free_count = count_usable_processors()
    record_affinity()
    restart_period()


cdef void restart_period() noexcept nogil:
    global period_start, competing_seconds
    period_start = Sample(read_clock(CLOCK_MONOTONIC), read_idle_seconds(statistics_path),
                          read_clock(CLOCK_PROCESS_CPUTIME_ID))
    competing_seconds = 0


cdef int count_free_processors() noexcept nogil:
    global free_count
    cdef Sample start = period_start
    if read_clock(CLOCK_MONOTONIC) - start.wall < 1e-6 * <int>SAMPLE_MICROSECONDS:
        return free_count
    attribute_time()
    cdef double free_seconds = -competing_seconds
    restart_period()
    cdef Sample end = period_start
    if start.idle >= 0 and end.idle >= 0:
        free_seconds += end.idle - start.idle + end.process - start.process
        free_count = <int>max(1.0, min(free_seconds / (end.wall - start.wall) + LOAD_TOLERANCE,
                                       <double>usable_count))
    return free_count


cdef void begin_attribution() noexcept nogil:
    """Start counting other threads as load. Of overlapping calls, only the first is excluded."""
    global is_attributing, is_attributing_thread, caller_clock, attributed_until
    if not is_attributing:
        is_attributing = is_attributing_thread = True
        caller_clock = get_thread_clock()
        attributed_until = read_other_threads_seconds()


cdef void end_attribution() noexcept nogil:
    global is_attributing, is_attributing_thread
    if is_attributing_thread:
        attribute_time()
        is_attributing = is_attributing_thread = False


cdef void attribute_time() noexcept nogil:
    global competing_seconds, attributed_until
    cdef double previous = attributed_until
    if is_attributing:
        attributed_until = read_other_threads_seconds()
        competing_seconds += attributed_until - previous


cdef double read_other_threads_seconds() noexcept nogil:
    """Return the CPU time of all threads but the caller and the workers.

    The thread clocks are read first, since that updates the process clock.
    """
    cdef double library_seconds = read_clock(caller_clock)
    cdef int i
    for i in range(worker_count):
        library_seconds += read_clock(worker_clocks[i])
    return read_clock(CLOCK_PROCESS_CPUTIME_ID) - library_seconds


cdef void begin_creating_workers() noexcept nogil:
    set_thread_name(WORKER_NAME, creator_name)


cdef void end_creating_workers() noexcept nogil:
    global worker_count
    set_thread_name(creator_name, NULL)
    worker_count = adopt_threads(WORKER_NAME, worker_clocks, MAX_WORKERS)
