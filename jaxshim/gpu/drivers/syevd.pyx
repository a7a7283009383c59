"""Hermitian eigendecomposition on the GPU."""

from libc.stdint cimport int32_t, int64_t, uint8_t

from jaxshim.core.problems cimport slice_syevd
from jaxshim.core.status cimport OK
from jaxshim.core.types cimport FLOAT32, advance, get_item_size, get_real_dtype, is_complex
from jaxshim.cpu.drivers.syevd cimport plan_syevd
from jaxshim.gpu.runtime.crossovers cimport (
    MAX_SYEVD_ANY_BATCH,
    MAX_SYEVD_AS_BATCH,
    MAX_SYEVD_DEVICE_RECOMPUTE,
    MAX_SYEVD_JACOBI_COMPLEX,
    MAX_SYEVD_JACOBI_FLOAT32,
    MAX_SYEVD_JACOBI_FLOAT64,
    MAX_SYEVD_SEQUENTIAL_BATCH,
    MIN_SYEVD_LARGE_BATCH,
)
from jaxshim.gpu.runtime.guards cimport (
    Guard,
    allocate_for_checks,
    allocate_per_matrix,
    check_eigenpairs,
    check_eigenvalues,
    finish_eigenvalues,
    finish_vectors,
    flip_rows,
    open_guard,
    scale_and_copy,
    slice_guard,
    transpose_view,
    view_column_major,
    view_row_major,
)
from jaxshim.gpu.runtime.host_fallback cimport Planner, has_failed, run_on_host
from jaxshim.gpu.runtime.interface cimport (
    HERMITIAN_LOWER,
    SCALE_AND_PERTURB,
    View,
    get_syevd_layout,
    pack_arguments,
)
from jaxshim.gpu.runtime.library cimport SOLVER, get_job_code, library
from jaxshim.gpu.runtime.queue cimport (
    TOO_LARGE,
    Grid,
    Queue,
    allocate,
    allocate_on_host,
    check_status,
    close_queue,
    explain_route,
    fill_with_zeros,
    get_solver_handle,
    get_solver_parameters,
    get_type_name,
    launch_kernel,
    open_queue,
)
from jaxshim.gpu.runtime.team_launch cimport (
    BYTES_PER_THREAD,
    MAX_TEAM,
    LaunchRequirements,
    fits_in_shared,
    launch_team_kernel,
    should_use_jacobi,
    should_use_team_kernel,
)

cdef enum:
    MAX_ROW_BYTES = 640  # Jacobi's method keeps a row in one thread's registers
    FLOAT64_BYTES_PER_THREAD = 1000  # bulge chasing is serial, so small teams are faster
    FLOAT32_BYTES_PER_THREAD = 650
    RECOMPUTE_THREADS = 512

cdef struct Scratch:
    bint is_batched
    void* handle
    void* parameters
    void* columns
    void* check_scratch
    void* on_device
    size_t device_bytes
    void* on_host
    size_t host_bytes


cdef Status run_syevd(const Context* gpu, const Syevd* p) noexcept nogil:
    cdef Queue queue
    cdef LaunchRequirements requirements = choose_requirements(p)
    if not open_queue(&queue, gpu) or p.batch == 0:
        return close_queue(&queue)
    if p.n == 0:
        fill_with_zeros(&queue, p.info, p.batch)
    elif should_use_team_kernel(requirements, is_team_kernel_faster(requirements, p.n)):
        launch_team_kernel(&queue, requirements, pack_arguments(p),
                           "device/small/orthogonal.cu:syevd_in_teams", "%d, %d", <int>p.n,
                           requirements.by_jacobi)
    else:
        run_with_library(&queue, p)
    return close_queue(&queue)


cdef LaunchRequirements choose_requirements(const Syevd* p) noexcept nogil:
    """Return the requirements of the faster method for `p`: Jacobi's, or the QR iteration."""
    cdef LaunchRequirements jacobi = LaunchRequirements(
        p.dtype, p.batch, get_syevd_layout(p.n, is_complex(p.dtype), True).entries,
        BYTES_PER_THREAD, min(p.n * p.n // 8, <int64_t>MAX_TEAM), True)
    cdef int bytes_per_thread = (BYTES_PER_THREAD
                                 if is_complex(p.dtype) else FLOAT32_BYTES_PER_THREAD
                                 if p.dtype == FLOAT32 else FLOAT64_BYTES_PER_THREAD)
    cdef int64_t max_jacobi_size = (MAX_SYEVD_JACOBI_COMPLEX
                                    if is_complex(p.dtype) else MAX_SYEVD_JACOBI_FLOAT32
                                    if p.dtype == FLOAT32 else MAX_SYEVD_JACOBI_FLOAT64)
    if (p.n * get_item_size(p.dtype) <= MAX_ROW_BYTES
            and should_use_jacobi(jacobi, p.n,
                                  is_faster_than_library=p.batch == 1 or p.n <= max_jacobi_size)):
        return jacobi
    return LaunchRequirements(p.dtype, p.batch,
                              get_syevd_layout(p.n, is_complex(p.dtype), False).entries,
                              bytes_per_thread, p.n, False)


cdef bint is_team_kernel_faster(LaunchRequirements requirements, int64_t n) noexcept nogil:
    return fits_in_shared(requirements) and (n <= MAX_SYEVD_ANY_BATCH
                                             or requirements.batch >= MIN_SYEVD_LARGE_BATCH)


cdef void run_with_library(Queue* queue, const Syevd* p) noexcept nogil:
    # Before version 11.7.1, cuSOLVER has no batched routine.
    cdef bint is_batched = (library.syevd_batched != NULL
                            and (p.batch > MAX_SYEVD_SEQUENTIAL_BATCH or p.n <= MAX_SYEVD_AS_BATCH))
    cdef int64_t start = 0
    cdef Guard guard = open_guard(queue, p.dtype, p.batch if is_batched else 1, p.n * (p.n + 16))
    cdef Scratch s = Scratch(is_batched, get_solver_handle(queue), get_solver_parameters(queue),
                             allocate_per_matrix(&guard, p.n * p.n),
                             allocate_for_checks(&guard, p.n), NULL, 0, NULL, 0)
    guard.band = 1
    explain_route(queue, TOO_LARGE, "%s syevBatched" if is_batched else "%s syevd",
                  library.solver_name)
    if queue.status != OK:
        return
    query_workspace(queue, p, guard.count, &s)
    if p.batch % guard.count > 0:
        query_workspace(queue, p, p.batch % guard.count, &s)
    s.on_device, s.on_host = allocate(queue, s.device_bytes), allocate_on_host(queue, s.host_bytes)
    while start < p.batch and queue.status == OK:
        guard.count = min(guard.count, p.batch - start)
        decompose_chunk(&guard, slice_syevd(p, start, guard.count), s)
        start += guard.count


cdef void query_workspace(Queue* queue, const Syevd* p, int64_t count, Scratch* s) noexcept nogil:
    """Increase the workspace sizes in `s` to those that `count` matrices need."""
    cdef int dtype_code = library.constants.dtypes[<int>p.dtype], job = get_job_code(
        p.compute_v), code
    cdef int real = library.constants.dtypes[<int>get_real_dtype(p.dtype)]
    cdef size_t on_device = 0, on_host = 0
    cdef int entries = 0
    if s.is_batched:
        code = library.syevd_batched_workspace(s.handle, s.parameters, job, library.constants.lower,
                                               p.n, dtype_code, s.columns, p.n, real, p.w,
                                               dtype_code, &on_device, &on_host, count)
    elif library.syevd != NULL:
        code = library.syevd_workspace(s.handle, s.parameters, job, library.constants.lower, p.n,
                                       dtype_code, s.columns, p.n, real, p.w, dtype_code,
                                       &on_device, &on_host)
    else:
        code = library.typed_syevd_workspace[<int>p.dtype](
            s.handle, job, library.constants.lower, <int>p.n, s.columns, <int>p.n, p.w, &entries)
        on_device = entries * get_item_size(p.dtype)
    check_status(queue, SOLVER, code, "syevd's workspace query")
    s.device_bytes, s.host_bytes = max(s.device_bytes, on_device), max(s.host_bytes, on_host)


cdef void decompose_chunk(const Guard* guard, Syevd p, Scratch s) noexcept nogil:
    cdef Queue* queue = guard.queue
    cdef View a = view_as_lower(&p)
    cdef int64_t i, start = 0
    if s.is_batched:
        clear_workspace_if_needed(queue, s)
    scale_and_copy(guard, a, view_column_major(s.columns, p.n, p.n), HERMITIAN_LOWER,
                   SCALE_AND_PERTURB)
    if queue.status == OK:
        check_status(queue, SOLVER, call_library(&p, s), "syevd")
    if p.compute_v:
        check_eigenpairs(guard, a, p.w, s.columns, s.check_scratch, p.info)
    else:
        check_eigenvalues(guard, a, True, p.w, s.check_scratch, p.info)

    if p.n <= MAX_SYEVD_DEVICE_RECOMPUTE:
        recompute_on_device(guard, a, &p, s)
    else:
        for i in range(p.batch):
            # `finish_range` must skip it, since `v` may alias `a`.
            if has_failed(queue, p.info + i):
                finish_range(guard, &p, s, start, i)
                queue.status = queue.status or recompute_on_host(queue.gpu, slice_syevd(&p, i, 1))
                start = i + 1
    finish_range(guard, &p, s, start, p.batch)


cdef View view_as_lower(const Syevd* p) noexcept nogil:
    """Return a view of `p.a` whose lower triangle is the one to read, for the library.

    LAPACK reduces an upper triangle from its last column, and the accuracy of a graded matrix's
    small eigenvalues depends on that. So both axes are reversed.
    """
    cdef View a = view_row_major(p.a, p.n, p.n)
    return a if p.lower else transpose_view(
        flip_rows(transpose_view(flip_rows(a, p.dtype)), p.dtype))


cdef void finish_range(const Guard* chunk_guard, const Syevd* problem, Scratch s, int64_t start,
                       int64_t stop) noexcept nogil:
    cdef Guard guard = slice_guard(chunk_guard, start, stop - start)
    cdef Syevd p = slice_syevd(problem, start, stop - start)
    cdef void* columns = advance(s.columns, start * p.n * p.n, p.dtype)
    cdef View vectors = view_column_major(columns, p.n, p.n), none = view_column_major(NULL, 0, 0)
    finish_eigenvalues(&guard, <int>p.n, p.w, columns if p.compute_v else NULL, p.info)
    if p.compute_v:
        finish_vectors(&guard, vectors if p.lower else flip_rows(vectors, p.dtype),
                       view_row_major(p.v, p.n, p.n), none, none)


cdef void recompute_on_device(const Guard* guard, View a, const Syevd* p, Scratch s) noexcept nogil:
    cdef uint8_t compute_v = p.compute_v != 0
    launch_kernel(guard.queue, Grid(p.batch, RECOMPUTE_THREADS, 0, False),
                  pack_arguments(&a, &guard.sizes, &compute_v, &p.w, &s.columns, &s.check_scratch,
                                 &p.info), "device/residual_checks.cu:recompute_eigenpairs<%s, %d>",
                  get_type_name(p.dtype), <int>RECOMPUTE_THREADS)


cdef Status recompute_on_host(const Context* gpu, Syevd p) noexcept nogil:
    """Solve `p` on the host, and return the status.

    This opens its own queue, since a queue has one host workspace and cuSOLVER is using that.
    """
    cdef Queue queue
    if open_queue(&queue, gpu):
        run_on_host(&queue, TOO_LARGE, <Planner>plan_syevd, &p)
    return close_queue(&queue)


cdef int call_library(const Syevd* p, Scratch s) noexcept nogil:
    cdef int dtype_code = library.constants.dtypes[<int>p.dtype], job = get_job_code(p.compute_v)
    cdef int real = library.constants.dtypes[<int>get_real_dtype(p.dtype)]
    if s.is_batched:
        return library.syevd_batched(s.handle, s.parameters, job, library.constants.lower, p.n,
                                     dtype_code, s.columns, p.n, real, p.w, dtype_code, s.on_device,
                                     s.device_bytes, s.on_host, s.host_bytes, <int*>p.info, p.batch)
    if library.syevd != NULL:
        return library.syevd(s.handle, s.parameters, job, library.constants.lower, p.n, dtype_code,
                             s.columns, p.n, real, p.w, dtype_code, s.on_device, s.device_bytes,
                             s.on_host, s.host_bytes, <int*>p.info)
    return library.typed_syevd[<int>p.dtype](
        s.handle, job, library.constants.lower, <int>p.n, s.columns, <int>p.n, p.w, s.on_device,
        <int>(s.device_bytes // get_item_size(p.dtype)), <int*>p.info)


cdef void clear_workspace_if_needed(Queue* queue, Scratch s) noexcept nogil:
    """Zero `s.on_device` for early versions of the batched routine, which require that."""
    cdef int version = 0
    check_status(queue, SOLVER, library.get_solver_version(&version),
                 "querying the solver's version")
    if version < library.constants.first_to_clear_workspace:
        fill_with_zeros(queue, <int32_t*>s.on_device, s.device_bytes // sizeof(int32_t))
