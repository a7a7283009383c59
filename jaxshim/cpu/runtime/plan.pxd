from libc.stdint cimport int32_t, int64_t

from jaxshim.core.call cimport Call, Poll, Pool
from jaxshim.core.types cimport DType, Status
from jaxshim.cpu.runtime.crossovers cimport Crossover
from jaxshim.cpu.simd.table cimport Kernel

# Returns whether subnormal results may be flushed to zero for matrix `index` of `problem`.
ctypedef bint (*FlushPredicate)(const void* problem, int64_t index) noexcept nogil

# The resources that a driver may use for one range of a batch.
cdef struct Resources:
    void* workspace
    const Pool* pool
    int64_t threads  # more than 1 only if the batch was not split
    # The `lwork` that the plan allocated. A repeated query to MKL can return more.
    int64_t lwork
    Kernel kernel  # the planned jaxshim kernel, which uses `workspace`
    FlushPredicate can_flush  # only in a column plan

# Computes matrices [start, stop) of a problem.
ctypedef void (*Body)(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil

cdef enum Engine:
    VECTOR_KERNEL
    RHS_KERNEL  # a right-hand side in each lane
    COLUMN_KERNEL  # vectors along the columns of one matrix
    SCALAR_KERNEL  # a scalar kernel, one matrix at a time
    LIBRARY
    # LAPACK's nonsymmetric QR iteration, which spends little of its time in BLAS. So it seldom
    # takes the library's lock, and gains little from the library's threads.
    LIBRARY_ITERATION

# How a driver will compute a batch. It is decided once for the whole batch, so
# that splitting it changes no bit of the result.
cdef struct Plan:
    Body body
    const void* problem
    int64_t batch
    int64_t lanes  # a range should be a multiple of this
    size_t workspace  # bytes for one thread, aligned to 64
    Engine engine
    double nanoseconds  # a rough cost of one matrix
    int64_t unblocked  # entries that the library processes a few columns at a time, or 0
    bint is_serial  # the library must not use its own threads
    Resources resources  # `workspace` is set for each range
    Poll poll

# The size of a batch, and the work that one matrix takes.
cdef struct Work:
    DType dtype
    int64_t batch
    double entries  # read and written
    double multiplications

# These four plan jaxshim's kernels, which report their own workspace size.
cdef Plan make_lane_plan(const void* problem, Work work) noexcept nogil
cdef Plan make_per_matrix_plan(const void* problem, Work work) noexcept nogil
# Returns a lane plan if `crossover` favors it for `rows` x `columns`, or else a per-matrix plan.
cdef Plan choose_kernel_plan(const void* problem, Work work, const Crossover* crossover,
                             int64_t rows, int64_t columns) noexcept nogil
# `can_flush` selects the floating-point mode for each matrix. If it is NULL, nothing is flushed.
cdef Plan make_column_plan(FlushPredicate can_flush, const void* problem, Work work) noexcept nogil

# For a kernel that uses `size` bytes of a driver's workspace: the entries to reserve, and the
# aligned address in them.
cdef int64_t count_kernel_workspace(DType dtype, size_t size) noexcept nogil
cdef void* align_kernel_workspace(void* buffer) noexcept nogil

# In the functions below, `workspace` is the number of entries per thread.
cdef Plan make_scalar_plan(Body body, const void* problem, Work work,
                           int64_t workspace) noexcept nogil
cdef Plan make_library_plan(Body body, const void* problem, Work work,
                            int64_t workspace) noexcept nogil
cdef Plan make_reflector_plan(Body body, const void* problem, Work work, int64_t workspace,
                              int64_t unblocked, int64_t lwork) noexcept nogil
cdef Plan make_iteration_plan(Body body, const void* problem, DType dtype, int64_t batch, int64_t n,
                              int64_t workspace, int64_t lwork) noexcept nogil
# Returns the library `plan`, extended so that its body can call the kernel of `fallback`.
cdef Plan add_fallback_plan(Plan plan, Plan fallback) noexcept nogil
# Returns a plan that runs the lane kernel, and `fallback` for the matrices that it rejects. `body`
# must call `run_lanes_with_fallback`.
cdef Plan make_lane_iteration_plan(Body body, const Plan* fallback, int64_t n) noexcept nogil

# Runs the lane kernel on matrices [start, stop), then `run_library` on each for which it set
# `flags` to nonzero.
cdef void run_lanes_with_fallback(Body run_library, const void* problem, int64_t start,
                                  int64_t stop, const int32_t* flags,
                                  const Resources* resources) noexcept nogil

ctypedef Plan (*Planner)(const void* problem) noexcept nogil

# Returns the plan of `planner`, for a routine whose other routes use every core even on a short
# batch.
cdef Plan plan_for_all_cores(Planner planner, const void* problem) noexcept nogil
cdef int get_machine_cores() noexcept nogil
cdef void set_machine_cores(int count) noexcept nogil
# Computes matrices [start, stop) in the caller's `workspace`.
cdef void run_in_workspace(void* workspace, const Plan* plan, int64_t start,
                           int64_t stop) noexcept nogil
cdef Status run_plan_serially(Plan plan) noexcept nogil
cdef Status run_plan_in_parallel(Plan plan, const Pool* pool) noexcept nogil
# Runs `plan` on the pool of `call`, or in a dry run fills `call.explanation`.
cdef Status run_or_explain_plan(Plan plan, const Call* call) noexcept nogil
