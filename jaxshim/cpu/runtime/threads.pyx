"""A deadlock-free parallel loop, on the caller's pool or on temporary threads.

Each thread claims chunks from its own partition of the range, and then steals from the others. So a
thread mostly accesses the same memory in consecutive calls, and prefetches within its partition.

The caller may itself be a pool thread, so it never waits for a task to start. It waits only for
chunks that a running worker has claimed. A worker that starts late finds no work; the job is
reference-counted so that this access is still valid.
"""

from libc.stdio cimport snprintf
from libc.stdlib cimport free, malloc
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from jaxshim.core cimport posix
from jaxshim.core.posix cimport atomic_fetch_add, atomic_load
from jaxshim.core.status cimport MESSAGE_CAPACITY, OK, fail, get_status_message

cdef extern from * nogil:
    """
    #if defined(__x86_64__)
    #define jaxshim_pause_cpu() __builtin_ia32_pause()
    #else
    #define jaxshim_pause_cpu() ((void)0)
    #endif
    """
    void pause_cpu "jaxshim_pause_cpu"()

cdef enum:
    # Workers finish within a chunk of the caller, often sooner than it could be woken.
    SPINS_BEFORE_SLEEP = 4000
    STACK_BYTES = 8388608  # OpenBLAS's getrf can use over 4 MiB

cdef const double POLL_SECONDS = 0.1

cdef struct Partition:
    int64_t next_item  # the first item that no thread has taken
    int64_t stop
    char[48] cache_line_padding

cdef struct Job:
    RangeFunction function
    const void* data
    int64_t total
    int64_t chunk
    Partition* partitions
    int64_t threads
    int64_t started_count
    int64_t finished
    int64_t references
    posix.pthread_mutex_t lock
    posix.pthread_cond_t all_finished
    Status status
    char[MESSAGE_CAPACITY] message


cdef int64_t thread_cap, processors


cdef void set_thread_limits(int64_t cap, int64_t usable_processors) noexcept nogil:
    global thread_cap, processors
    thread_cap, processors = cap, usable_processors


cdef int64_t count_available_threads(const Pool* pool) noexcept nogil:
    """Return how many threads may work on one call with `pool`, including the caller."""
    return max(1, min(thread_cap, processors if pool == NULL else pool.size))


cdef Status parallel_for(const Pool* pool, int64_t threads, int64_t total, int64_t chunk,
                         RangeFunction function, const void* data, Poll poll) noexcept nogil:
    """Call `function` on chunks that cover [0, `total`).

    Return the first error of `function` or `poll`, or OK.
    """
    threads = max(threads, 1)
    cdef Job* job = <Job*>malloc(sizeof(Job) + threads * sizeof(Partition))
    cdef Status status = OK
    cdef int64_t i, _, chunks = (total + chunk - 1) // chunk
    if job == NULL:
        return function(data, 0, total)
    job.function, job.data, job.total, job.chunk = function, data, total, chunk
    job.partitions, job.threads, job.started_count = <Partition*>(job + 1), threads, 1
    job.finished, job.references, job.status = 0, 1, OK
    for i in range(threads):
        job.partitions[i].next_item = chunks * i // threads * chunk
        job.partitions[i].stop = min(chunks * (i + 1) // threads * chunk, total)
    posix.pthread_mutex_init(&job.lock, NULL)
    posix.pthread_cond_init(&job.all_finished, NULL)

    for _ in range(threads - 1):
        if atomic_load(&job.finished) == total:
            break
        atomic_fetch_add(&job.references, 1)
        # Without a pool, a thread lasts for one job, so there is none for a fork to break.
        if not (start_detached_thread(run_worker_thread, job) if pool == NULL
                else pool.schedule(pool.owner, run_worker, job)):
            atomic_fetch_add(&job.references, -1)
            break
    process_chunks(job, 0, poll)
    wait_until_finished(job)
    if job.status != OK:
        status = fail(job.status, "%s", job.message)
    drop_reference(job)
    return status


cdef void process_chunks(Job* job, int64_t first_partition, Poll poll) noexcept nogil:
    cdef int64_t start, count, requested, partitions_done = 0
    cdef double next_poll = 0 if poll == NULL else read_clock(CLOCK_MONOTONIC) + POLL_SECONDS
    cdef Status status = OK
    cdef Partition* partition
    while partitions_done < job.threads:
        partition = &job.partitions[(first_partition + partitions_done) % job.threads]
        requested = job.chunk if status == OK else job.total  # a failure skips all that is left
        start = atomic_fetch_add(&partition.next_item, requested)
        count = min(requested, partition.stop - start)
        if count <= 0:
            partitions_done += 1
            continue
        if status == OK:
            status = job.function(job.data, start, start + count)
            if status == OK and poll != NULL and read_clock(CLOCK_MONOTONIC) > next_poll:
                status, next_poll = poll(), read_clock(CLOCK_MONOTONIC) + POLL_SECONDS
            if status != OK:
                record_failure(job, status)
        if atomic_fetch_add(&job.finished, count) + count == job.total:
            posix.pthread_mutex_lock(&job.lock)
            posix.pthread_cond_signal(&job.all_finished)
            posix.pthread_mutex_unlock(&job.lock)


cdef double read_clock(clockid_t clock) noexcept nogil:
    cdef timespec now
    return now.tv_sec + 1e-9 * now.tv_nsec if clock_gettime(clock, &now) == 0 else 0


cdef void record_failure(Job* job, Status status) noexcept nogil:
    posix.pthread_mutex_lock(&job.lock)
    if job.status == OK:
        job.status = status
        snprintf(job.message, MESSAGE_CAPACITY, "%s", get_status_message(status))
    posix.pthread_mutex_unlock(&job.lock)


cdef void wait_until_finished(Job* job) noexcept nogil:
    cdef int _
    for _ in range(SPINS_BEFORE_SLEEP):
        if atomic_load(&job.finished) == job.total:
            return
        pause_cpu()
    posix.pthread_mutex_lock(&job.lock)
    while atomic_load(&job.finished) < job.total:
        posix.pthread_cond_wait(&job.all_finished, &job.lock)
    posix.pthread_mutex_unlock(&job.lock)


cdef void drop_reference(Job* job) noexcept nogil:
    if atomic_fetch_add(&job.references, -1) == 1:
        posix.pthread_cond_destroy(&job.all_finished)
        posix.pthread_mutex_destroy(&job.lock)
        free(job)


cdef void run_worker(void* job) noexcept nogil:
    process_chunks(<Job*>job, atomic_fetch_add(&(<Job*>job).started_count, 1), NULL)
    drop_reference(<Job*>job)


cdef void* run_worker_thread(void* job) noexcept nogil:
    run_worker(job)
    return NULL


cdef bint start_detached_thread(void* (*main)(void*) noexcept nogil, void* argument) noexcept nogil:
    cdef posix.pthread_t thread
    cdef posix.pthread_attr_t attributes
    posix.pthread_attr_init(&attributes)
    posix.pthread_attr_setdetachstate(&attributes, posix.PTHREAD_CREATE_DETACHED)
    posix.pthread_attr_setstacksize(&attributes, STACK_BYTES)
    cdef int error = posix.pthread_create(&thread, &attributes, main, argument)
    posix.pthread_attr_destroy(&attributes)
    return error == 0
