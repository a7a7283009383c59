"""The table of BLAS and LAPACK functions, and the guards on its use."""

from jaxshim.core.posix cimport (
    pthread_atfork,
    pthread_cond_broadcast,
    pthread_cond_init,
    pthread_cond_signal,
    pthread_cond_t,
    pthread_cond_wait,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)
from jaxshim.core.types cimport FLOAT32, MAX_DIMENSION, get_real_dtype
from jaxshim.cpu.runtime cimport governor, load

cdef extern from * nogil:
    """
    static __thread int thread_limit, previous_local_threads;
    """
    int thread_limit  # of this thread's current call, or 0 if it is unmanaged
    int previous_local_threads

ctypedef int (*ExchangeThreads)(int count) noexcept nogil

cdef Provider provider

cdef pthread_mutex_t state_lock
cdef pthread_cond_t caller_may_enter, no_callers
cdef int caller_count
cdef int closer_count  # forks and exits that are waiting for the callers to leave


cdef const Library* get_library() noexcept nogil:
    cdef bint is_private = thread_limit > 0 and provider.has_private_copy
    return &provider.private_copy if is_private else &provider.shared


cdef bint has_wide_integers() noexcept nogil:
    return provider.has_wide_integers


cdef bint can_run_serially() noexcept nogil:
    return (provider.has_private_copy or provider.set_local_threads != NULL
            or provider.count_threads != NULL and provider.count_threads() == 1)


cdef void enter_library(Threading threading) noexcept nogil:
    """Wait until this thread may call the library, and apply `threading`.

    Admitted callers never block, so the wait is finite.
    """
    global caller_count, thread_limit, previous_local_threads
    pthread_mutex_lock(&state_lock)
    while caller_count >= MAX_CALLERS or closer_count > 0:
        pthread_cond_wait(&caller_may_enter, &state_lock)
    caller_count += 1
    thread_limit = choose_thread_limit(threading)
    if thread_limit > 0 and provider.has_private_copy:
        governor.begin_call(thread_limit)
    pthread_mutex_unlock(&state_lock)
    if thread_limit > 0:
        previous_local_threads = exchange_local_threads(thread_limit)


cdef int choose_thread_limit(Threading threading) noexcept nogil:
    """Return the thread limit for `threading`, or 0 to use the shared library's setting."""
    if threading == SERIAL:
        return 1
    if provider.count_threads == NULL or threading == UNMANAGED and caller_count == 1:
        return 0
    cdef int setting = provider.count_threads()
    # Callers spin while they wait for OpenBLAS's threads, and enough of them starve those.
    if caller_count > 1 and 2 * caller_count > setting:
        return 1
    if threading == UNMANAGED:
        return 0
    if provider.has_private_copy:
        return setting
    # In OpenMP builds of OpenBLAS, any new count but 1 frees buffers that other callers are using.
    return 1 if 2 * load.count_free_processors() <= setting else 0


cdef void leave_library() noexcept nogil:
    global caller_count, thread_limit
    if thread_limit > 0:
        exchange_local_threads(previous_local_threads)
    pthread_mutex_lock(&state_lock)
    if thread_limit > 0 and provider.has_private_copy:
        governor.end_call(thread_limit)
    thread_limit = 0
    caller_count -= 1
    pthread_cond_signal(&caller_may_enter)
    if caller_count == 0 and closer_count > 0:
        pthread_cond_broadcast(&no_callers)
    pthread_mutex_unlock(&state_lock)


cdef int count_private_threads() noexcept nogil:
    return provider.get_private_threads() if provider.has_private_copy else 0


cdef void set_load_statistics(const char* path) noexcept nogil:
    pthread_mutex_lock(&state_lock)
    load.start_sampling(path)
    pthread_mutex_unlock(&state_lock)


cdef int exchange_local_threads(int count) noexcept nogil:
    if provider.set_local_threads == NULL:
        return 0
    if provider.get_local_threads == NULL:
        return (<ExchangeThreads>provider.set_local_threads)(count)
    cdef int previous = provider.get_local_threads()
    (<SetThreads>provider.set_local_threads)(count)
    return previous


cdef Integer decode_lwork(DType dtype, AnyScalar query_result, double minimum) noexcept nogil:
    """Return the `lwork` from a workspace `query_result`, and at least `minimum`.

    The result may have been rounded down or have overflowed.
    """
    cdef double size = query_result.wide[0]
    if get_real_dtype(dtype) == FLOAT32:
        size = query_result.single[0] * (1 + 2.0**-23)
    return <Integer>min(max(size, minimum, 1.0),
                        2.0**62 if provider.has_wide_integers else <double>MAX_DIMENSION)


cdef void convert_indices(const void* integers, int32_t* indices, int64_t count) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        indices[i] = <int32_t>read_integer(integers, i, provider.has_wide_integers) - 1


cdef void add_product(DType dtype, const char* ops, Integer m, Integer n, Integer k, float alpha,
                      Block a, Block b, float beta, Block c) noexcept nogil:
    cdef AnyScalar alpha_scalar = make_scalar(dtype, alpha), beta_scalar = make_scalar(dtype, beta)
    get_library().gemm[<int>dtype](ops, ops + 1, &m, &n, &k, &alpha_scalar, a.data, &a.stride,
                                   b.data, &b.stride, &beta_scalar, c.data, &c.stride)


cdef inline AnyScalar make_scalar(DType dtype, float value) noexcept nogil:
    cdef AnyScalar scalar
    scalar.wide[0] = scalar.wide[1] = 0
    if get_real_dtype(dtype) == FLOAT32:
        scalar.single[0] = value
    else:
        scalar.wide[0] = value
    return scalar


cdef void close_library() noexcept nogil:
    """Wait for the current callers to finish, and block new ones.

    A fork's child would inherit OpenBLAS's locks in the locked state, and an exit frees its
    buffers.
    """
    global closer_count
    pthread_mutex_lock(&state_lock)
    closer_count += 1
    while caller_count > 0:
        pthread_cond_wait(&no_callers, &state_lock)
    governor.prepare_for_fork()


cdef void reopen_library() noexcept nogil:
    global closer_count
    closer_count -= 1
    pthread_cond_broadcast(&caller_may_enter)
    pthread_mutex_unlock(&state_lock)


cdef void reset_locks() noexcept nogil:
    """Initialize the locks. Also runs in a forked child, which has none of the counted threads."""
    global closer_count
    pthread_mutex_init(&state_lock, NULL)
    pthread_cond_init(&caller_may_enter, NULL)
    pthread_cond_init(&no_callers, NULL)
    closer_count = 0
    governor.reset_monitor()
    load.restart_period()


cdef void use_provider(const Provider* chosen) noexcept nogil:
    global provider
    provider = chosen[0]
    governor.start_governor(provider.set_private_threads, &state_lock)
    reset_locks()
    pthread_atfork(close_library, reopen_library, reset_locks)
