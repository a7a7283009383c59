"""Runs a driver's plan: workspace, floating-point mode, guards, and threads."""

from libc.stdint cimport uintptr_t
from libc.stdio cimport snprintf
from libc.stdlib cimport free
from posix.stdlib cimport posix_memalign

from jaxshim.core.call cimport Explanation
from jaxshim.core.problems cimport Problem
from jaxshim.core.status cimport OK, OUT_OF_MEMORY, fail
from jaxshim.core.types cimport get_item_size, is_complex
from jaxshim.cpu.runtime.crossovers cimport should_use_lanes
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.elements cimport flush_results
from jaxshim.cpu.runtime.library cimport (
    ADAPTIVE,
    MAX_CALLERS,
    SERIAL,
    UNMANAGED,
    can_run_serially,
    enter_library,
    leave_library,
)
from jaxshim.cpu.runtime.threads cimport count_available_threads, parallel_for
from jaxshim.cpu.simd.float_mode cimport FloatMode, enter_ieee_mode, restore_float_mode

# Times are in nanoseconds.
cdef enum:
    # The minimum work per thread that amortizes waking a pool thread, or starting a new one.
    MIN_WORK_FOR_POOL = 25_000
    MIN_WORK_FOR_NEW_THREAD = 150_000
    # The minimum work per core for which a kernel leaves lanes unused.
    MIN_WORK_PER_CORE = 100_000
    # A chunk is short enough to balance the load, and long enough to amortize its setup.
    CHUNK_TIME = 20_000
    # OpenBLAS holds a global mutex for about this long in each call, which bounds
    # the number of threads that can usefully call it.
    LIBRARY_LOCK_TIME = 400
    # From this time per matrix, the library's own threads are efficient.
    LIBRARY_THREADED_TIME = 1_000_000
    ITERATION_THREADED_TIME = 1_000_000_000
    # A shorter call starts no library threads.
    LIBRARY_SERIAL_TIME = 20_000
    # A longer batch runs in chunks even on one thread, so that it can be interrupted.
    MAX_UNPOLLED_TIME = 10_000_000

cdef enum:
    # OpenBLAS wakes its threads for each reflector, which on two cores costs up to six times the
    # work, and breaks even at 512 x 512. The speedup grows with the core count, so this limit is
    # divided by it.
    MAX_UNBLOCKED_SERIAL = 2 * 512 * 512
    STACK_WORKSPACE = 8192  # bytes; allocating takes as long as a call on one tiny matrix
    # A process on a larger machine seldom has every core, and would leave lanes unused with no
    # benefit.
    MAX_COUNTED_CORES = 16
    SCALAR_SLOWDOWN = 8  # of arithmetic, against full lanes

# The cores available to the process at startup. A thread limit must not change any bit of a result.
cdef int cores


cdef int get_machine_cores() noexcept nogil:
    return cores


cdef void set_machine_cores(int count) noexcept nogil:
    global cores
    cores = min(count, <int>MAX_COUNTED_CORES)


cdef Plan make_scalar_plan(Body body, const void* problem, Work work,
                           int64_t workspace) noexcept nogil:
    return Plan(body, problem, work.batch, 1, workspace * get_item_size(work.dtype), SCALAR_KERNEL,
                estimate_time(work), 0, False, Resources(NULL, NULL, 1, 0, NULL, NULL), NULL)


cdef Plan make_kernel_plan(const Kernel* kernels, const void* problem, Work work) noexcept nogil:
    cdef Plan plan = make_scalar_plan(run_kernel, problem, work, 0)
    plan.resources.kernel = kernels[(<const Problem*>problem).routine]
    plan.workspace = plan.resources.kernel(problem, 0, 0, NULL)
    return plan


cdef void run_kernel(const void* problem, int64_t start, int64_t stop,
                     const Resources* resources) noexcept nogil:
    resources.kernel(problem, start, stop, resources.workspace)


cdef Plan make_lane_plan(const void* problem, Work work) noexcept nogil:
    cdef Plan plan = make_kernel_plan(get_kernels(work.dtype).run_in_lanes, problem, work)
    plan.engine, plan.lanes = VECTOR_KERNEL, get_kernels(work.dtype).lanes
    return plan


cdef Plan make_per_matrix_plan(const void* problem, Work work) noexcept nogil:
    return make_kernel_plan(get_kernels(work.dtype).run_per_matrix, problem, work)


cdef Plan choose_kernel_plan(const void* problem, Work work, const Crossover* crossover,
                             int64_t rows, int64_t columns) noexcept nogil:
    if should_use_lanes(crossover, work.dtype, work.batch, rows, columns):
        return make_lane_plan(problem, work)
    work.multiplications *= <int>SCALAR_SLOWDOWN
    return make_per_matrix_plan(problem, work)


cdef Plan make_column_plan(FlushPredicate can_flush, const void* problem, Work work) noexcept nogil:
    cdef Plan plan = make_per_matrix_plan(problem, work)
    plan.engine = COLUMN_KERNEL
    if can_flush != NULL:
        plan.body, plan.resources.can_flush = run_kernel_with_flushing, can_flush
    return plan


cdef void run_kernel_with_flushing(const void* problem, int64_t start, int64_t stop,
                                   const Resources* resources) noexcept nogil:
    cdef int64_t i
    for i in range(start, stop):
        flush_results(resources.can_flush(problem, i))
        resources.kernel(problem, i, i + 1, resources.workspace)


cdef int64_t count_kernel_workspace(DType dtype, size_t size) noexcept nogil:
    return (size + 64) // get_item_size(dtype)


cdef void* align_kernel_workspace(void* buffer) noexcept nogil:
    return <void*>((<uintptr_t>buffer + 63) // 64 * 64)


cdef Plan make_library_plan(Body body, const void* problem, Work work,
                            int64_t workspace) noexcept nogil:
    cdef Plan plan = make_scalar_plan(body, problem, work, workspace)
    plan.engine = LIBRARY
    plan.nanoseconds += <int>LIBRARY_LOCK_TIME
    return plan


cdef Plan make_reflector_plan(Body body, const void* problem, Work work, int64_t workspace,
                              int64_t unblocked, int64_t lwork) noexcept nogil:
    cdef Plan plan = make_library_plan(body, problem, work, workspace)
    plan.unblocked, plan.resources.lwork = unblocked, lwork
    return plan


cdef Plan add_fallback_plan(Plan plan, Plan fallback) noexcept nogil:
    plan.resources.kernel = fallback.resources.kernel
    plan.workspace = max(plan.workspace, fallback.workspace)
    return plan


cdef Plan make_iteration_plan(Body body, const void* problem, DType dtype, int64_t batch, int64_t n,
                              int64_t workspace, int64_t lwork) noexcept nogil:
    cdef Plan plan = make_reflector_plan(body, problem, Work(dtype, batch, 0, 0), workspace, n * n,
                                         lwork)
    plan.engine = LIBRARY_ITERATION
    plan.nanoseconds = 1000 + (2.0 if is_complex(dtype) else 1.0) * n * n * (150 + 2 * n)
    return plan


cdef Plan make_lane_iteration_plan(Body body, const Plan* fallback, int64_t n) noexcept nogil:
    cdef DType dtype = (<const Problem*>fallback.problem).dtype
    cdef Work work = Work(dtype, fallback.batch, 4 * n * n, n * n * (6 * n + 150))
    cdef Plan plan = make_lane_plan(fallback.problem, work)
    plan.body, plan.workspace = body, max(plan.workspace, fallback.workspace)
    plan.resources.lwork = fallback.resources.lwork
    return plan


cdef void run_lanes_with_fallback(Body run_library, const void* problem, int64_t start,
                                  int64_t stop, const int32_t* flags,
                                  const Resources* resources) noexcept nogil:
    cdef int64_t end
    resources.kernel(problem, start, stop, resources.workspace)
    while start < stop:
        end = start
        while end < stop and flags[end] != 0:
            end += 1
        if end > start:
            enter_library(SERIAL)
            run_library(problem, start, end, resources)
            leave_library()
        start = end + 1


cdef inline bint uses_library(const Plan* plan) noexcept nogil:
    return plan.engine == LIBRARY or plan.engine == LIBRARY_ITERATION


cdef double estimate_time(Work work) noexcept nogil:
    """Return the nanoseconds for one matrix of `work`.

    One core copies about 16 bytes, and multiplies about 64, per nanosecond.
    """
    cdef double products = work.multiplications * (2 if is_complex(work.dtype) else 1)
    return 1 + get_item_size(work.dtype) * (work.entries / 16 + products / 64)


cdef Plan plan_for_all_cores(Planner planner, const void* problem) noexcept nogil:
    """The alternative to lanes uses every core, so plan for one core's part of the batch."""
    cdef Problem* p = <Problem*>problem  # its batch is restored below
    cdef int64_t batch = p.batch
    if batch <= 2 or not p.is_split:
        return planner(problem)
    p.batch = 1
    cdef double work = batch * planner(problem).nanoseconds
    cdef int64_t core_count = <int64_t>max(1.0, min(<double>cores, work / MIN_WORK_PER_CORE))
    # A batch of 1 would be planned as a single matrix.
    p.batch = max(2, 1 + (batch - 1) // core_count)
    cdef Plan plan = planner(problem)
    p.batch = batch
    if plan.batch > 0:
        plan.batch = batch
    return plan


cdef Status run_plan_serially(Plan plan) noexcept nogil:
    plan.is_serial = is_slower_with_threads(&plan, plan.resources.pool)
    return run_range(&plan, 0, plan.batch) if plan.batch > 0 else OK


cdef Status run_plan_in_parallel(Plan plan, const Pool* pool) noexcept nogil:
    cdef int64_t threads = choose_thread_count(&plan, pool)
    plan.is_serial = threads > 1 or is_slower_with_threads(&plan, pool)
    if threads <= 1:
        plan.resources.pool, plan.resources.threads = pool, count_available_threads(pool)
        if plan.poll == NULL or plan.batch * plan.nanoseconds < MAX_UNPOLLED_TIME:
            return run_plan_serially(plan)
    cdef int64_t groups = 1 + <int64_t>(CHUNK_TIME / (plan.nanoseconds * plan.lanes))
    return parallel_for(pool, threads, plan.batch, groups * plan.lanes, run_range, &plan, plan.poll)


cdef bint is_slower_with_threads(const Plan* plan, const Pool* pool) noexcept nogil:
    return (plan.nanoseconds > LIBRARY_SERIAL_TIME and 0 < plan.unblocked
            <= <int64_t>MAX_UNBLOCKED_SERIAL // count_available_threads(pool))


cdef Status run_or_explain_plan(Plan plan, const Call* call) noexcept nogil:
    if call.explanation == NULL:
        return run_plan_in_parallel(plan, call.pool)
    explain_plan(&plan, <int>max(choose_thread_count(&plan, call.pool), 1), call.explanation)
    return OK


cdef void explain_plan(const Plan* plan, int threads, Explanation* explanation) noexcept nogil:
    """Write the route that `plan` takes on `threads` threads to `explanation`."""
    cdef char[64] lane_route
    cdef const char* route = "LAPACK, called from"
    cdef const char* plural = "s" if threads > 1 else ""
    explanation.reason = "it is the fastest at this size and batch"
    if plan.engine == VECTOR_KERNEL:
        snprintf(lane_route, sizeof(lane_route), "vector kernel, %d matrices at a time,",
                 <int>plan.lanes)
        route = lane_route
    elif plan.engine == RHS_KERNEL:
        route = "vector kernel, across right-hand sides,"
    elif plan.engine == COLUMN_KERNEL:
        route = "vector kernel, one matrix at a time,"
    elif plan.engine == SCALAR_KERNEL:
        route = "own kernel, one matrix at a time,"
        explanation.reason = "LAPACK has no such routine, or is slower at this size"
    elif plan.engine == LIBRARY:
        explanation.reason = "the vector kernel is slower at this size and batch"
    else:
        explanation.reason = ("the vector kernel is slower at this size and batch, "
                              "or does not support an option")
    snprintf(explanation.kernel, sizeof(explanation.kernel), "%s %d thread%s", route, threads,
             plural)


cdef int64_t choose_thread_count(const Plan* plan, const Pool* pool) noexcept nogil:
    if plan.batch <= plan.lanes:
        return 1
    cdef int64_t available = count_available_threads(pool)
    cdef double min_work = MIN_WORK_FOR_NEW_THREAD if pool == NULL else MIN_WORK_FOR_POOL
    cdef double threads = min(<double>available, plan.batch * plan.nanoseconds / min_work,
                              <double>((plan.batch + plan.lanes - 1) // plan.lanes))
    if not uses_library(plan):
        return <int64_t>threads
    if plan.nanoseconds > LIBRARY_THREADED_TIME and not can_run_serially():
        return 1
    if plan.engine == LIBRARY:
        if (plan.nanoseconds > LIBRARY_THREADED_TIME and plan.batch < available
                and not is_slower_with_threads(plan, pool)):
            return 1
        threads = min(threads, plan.nanoseconds / LIBRARY_LOCK_TIME)
    elif plan.nanoseconds > ITERATION_THREADED_TIME and plan.batch < min(available, 4):
        return 1
    return <int64_t>min(threads, <double>MAX_CALLERS)


cdef Status run_range(const void* data, int64_t start, int64_t stop) noexcept nogil:
    cdef const Plan* plan = <const Plan*>data
    cdef char on_stack[STACK_WORKSPACE + 64]
    cdef void* workspace = NULL
    cdef bint is_allocated = plan.workspace > STACK_WORKSPACE
    if not is_allocated:  # at the end, where a sanitizer sees an overrun
        workspace = <void*>((<uintptr_t>on_stack + sizeof(on_stack) - plan.workspace) // 64 * 64)
    elif posix_memalign(&workspace, 64, plan.workspace) != 0:
        return fail(OUT_OF_MEMORY, "could not allocate a workspace of %zu bytes",
                    plan.workspace)
    run_in_workspace(workspace, plan, start, stop)
    if is_allocated:
        free(workspace)
    return OK


cdef void run_in_workspace(void* workspace, const Plan* plan, int64_t start,
                           int64_t stop) noexcept nogil:
    cdef Resources resources = plan.resources
    cdef FloatMode callers_mode
    resources.workspace = workspace
    if uses_library(plan):
        enter_library(SERIAL if plan.is_serial else ADAPTIVE
                      if plan.nanoseconds > LIBRARY_SERIAL_TIME else UNMANAGED)
    enter_ieee_mode(&callers_mode)
    plan.body(plan.problem, start, stop, &resources)
    restore_float_mode(&callers_mode)
    if uses_library(plan):
        leave_library()
