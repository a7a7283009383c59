# The caller serializes all of these.

cdef enum:
    # The shortest sampling period. The system counts idle time in ticks of 10 ms.
    SAMPLE_MICROSECONDS = 40_000

# `path` has the format of /proc/stat, and must stay valid. Until a period has passed, or if the
# file reports nothing, every processor counts as free.
cdef void start_sampling(const char* path) noexcept nogil
# Keeps the estimate but discards the current period, since a fork's child has new clocks.
cdef void restart_period() noexcept nogil
# Returns the number of processors that a call can use exclusively, which is at least 1.
cdef int count_free_processors() noexcept nogil

# Between these two, the CPU time of every thread but the caller and the workers counts as load.
cdef void begin_attribution() noexcept nogil
cdef void end_attribution() noexcept nogil
# Between these two, each thread that the caller creates is a worker.
cdef void begin_creating_workers() noexcept nogil
cdef void end_creating_workers() noexcept nogil
