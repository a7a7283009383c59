"""General eigendecomposition on the GPU: by an own kernel, on the host, or by cuSOLVER, by size.

cuSOLVER always balances a matrix as LAPACK does, which can destroy the eigenvectors' accuracy. So
its results are checked, and a matrix that fails is recomputed on the host.
"""

from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.stdint cimport int32_t, int64_t

from jaxshim.core.problems cimport slice_geev
from jaxshim.core.status cimport OK
from jaxshim.core.types cimport FLOAT32, get_complex_dtype, get_real_dtype, is_complex
from jaxshim.cpu.drivers.geev cimport plan_geev
from jaxshim.cpu.runtime.threads cimport count_available_threads
from jaxshim.gpu.drivers.gees cimport fits_own_kernel, get_schur_requirements
from jaxshim.gpu.runtime.crossovers cimport GEEV_LIBRARY_STEP, MIN_GEEV_LIBRARY
from jaxshim.gpu.runtime.guards cimport (
    Guard,
    allocate_for_checks,
    allocate_per_matrix,
    check_eigenvalues,
    copy_matrices,
    finish_values,
    open_guard,
    scale_and_copy,
    view_column_major,
    view_row_major,
)
from jaxshim.gpu.runtime.host_fallback cimport Planner, copy_to_host, has_failed, run_on_host
from jaxshim.gpu.runtime.interface cimport FULL, NO_SCALING, SCALE, pack_arguments
from jaxshim.gpu.runtime.library cimport SOLVER, get_job_code, library
from jaxshim.gpu.runtime.queue cimport (
    FASTEST,
    NO_ALTERNATIVE,
    Grid,
    Queue,
    Reason,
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
    LaunchRequirements,
    launch_team_kernel,
    should_use_library,
)

cdef enum:
    THREADS = 256
    MAX_RESIDUAL_ULPS = 16  # LAPACK's tests allow 20

cdef struct Norms:
    double residual, a, vectors

cdef struct Scratch:
    void* handle
    void* parameters
    void* columns
    void* packed  # the eigenvectors in the library's format
    void* unpacked
    void* check_scratch
    void* on_device
    size_t device_bytes
    void* on_host
    size_t host_bytes


cdef Status run_geev(const Context* gpu, const Geev* p) noexcept nogil:
    cdef Queue queue
    cdef int64_t host_threads = min(p.batch, count_available_threads(NULL))
    cdef bint is_faster = p.n >= MIN_GEEV_LIBRARY + GEEV_LIBRARY_STEP * (host_threads - 1)
    cdef LaunchRequirements requirements = get_schur_requirements(p.dtype, p.batch, p.n, True)
    if not open_queue(&queue, gpu) or p.batch == 0:
        return close_queue(&queue)
    if fits_own_kernel(requirements, p.n):
        launch_team_kernel(&queue, requirements, pack_arguments(p),
                           "device/small/nonsymmetric.cu:geev_in_teams", "%s, %d",
                           get_type_name(p.dtype), <int>p.n)
    elif p.n == 0 or p.compute_vl or library.geev == NULL:
        run_geev_on_host(&queue, NO_ALTERNATIVE, p[0])
    elif should_use_library(is_faster):
        run_with_library(&queue, p)
    else:
        run_geev_on_host(&queue, FASTEST, p[0])
    return close_queue(&queue)


cdef void run_geev_on_host(Queue* queue, Reason reason, Geev p) noexcept nogil:
    run_on_host(queue, reason, <Planner>plan_geev, &p)


cdef void run_with_library(Queue* queue, const Geev* p) noexcept nogil:
    cdef int64_t i, size = p.n * p.n, vectors = size if p.compute_vr else 0
    cdef int dtype_code = library.constants.dtypes[<int>p.dtype]
    cdef Guard guard = open_guard(queue, p.dtype, 1, size)
    cdef Scratch s = Scratch(get_solver_handle(queue), get_solver_parameters(queue),
                             allocate_per_matrix(&guard, size),
                             allocate_per_matrix(&guard, vectors), NULL,
                             allocate_for_checks(&guard, p.n), NULL, 0, NULL, 0)
    s.unpacked = s.packed if is_complex(p.dtype) else allocate_per_matrix(&guard, 2 * vectors)
    explain_route(queue, FASTEST, "%s geev", library.solver_name)
    if queue.status == OK:
        check_status(queue, SOLVER, library.geev_workspace(
            s.handle, s.parameters, get_job_code(False), get_job_code(p.compute_vr), p.n,
            dtype_code, s.columns, p.n, library.constants.dtypes[<int>get_complex_dtype(p.dtype)],
            p.w, dtype_code, NULL, p.n, dtype_code, s.packed, p.n, dtype_code, &s.device_bytes,
            &s.host_bytes), "geev's workspace query")
    s.on_device, s.on_host = allocate(queue, s.device_bytes), allocate_on_host(queue, s.host_bytes)
    for i in range(p.batch):
        if queue.status == OK:
            decompose_matrix(guard, slice_geev(p, i, 1), s)


cdef void decompose_matrix(Guard guard, Geev p, Scratch s) noexcept nogil:
    cdef int dtype_code = library.constants.dtypes[<int>p.dtype]
    scale_and_copy(&guard, view_row_major(p.a, p.n, p.n), view_column_major(s.columns, p.n, p.n),
                   FULL, SCALE)
    if guard.queue.status != OK:
        return
    check_status(guard.queue, SOLVER, library.geev(
        s.handle, s.parameters, get_job_code(False), get_job_code(p.compute_vr), p.n, dtype_code,
        s.columns, p.n, library.constants.dtypes[<int>get_complex_dtype(p.dtype)], p.w, dtype_code,
        NULL, p.n, dtype_code, s.packed, p.n, dtype_code, s.on_device, s.device_bytes, s.on_host,
        s.host_bytes, <int*>p.info), "geev")

    if p.compute_vr and not is_complex(p.dtype):
        launch_kernel(guard.queue, Grid(p.n, THREADS, 0, False),
                      pack_arguments(&p.n, &p.w, &s.packed, &s.unpacked),
                      "device/vectors.cu:unpack_conjugate_pairs<%s>", get_type_name(p.dtype))
    if not (verify_eigenvectors(&guard, p, s) if p.compute_vr
            else verify_eigenvalues(&guard, p, s)):
        guard.queue.status = guard.queue.status or recompute_on_host(guard.queue.gpu, p)
        return
    finish_values(&guard, 2 * p.n, p.w, p.info)
    if p.compute_vr:
        guard.dtype = get_complex_dtype(p.dtype)
        copy_matrices(&guard, view_column_major(s.unpacked, p.n, p.n),
                      view_row_major(p.vr, p.n, p.n), FULL, NO_SCALING)


cdef bint verify_eigenvalues(const Guard* guard, Geev p, Scratch s) noexcept nogil:
    check_eigenvalues(guard, view_row_major(p.a, p.n, p.n), False, p.w, s.check_scratch, p.info)
    return not has_failed(guard.queue, p.info)


cdef bint verify_eigenvectors(const Guard* guard, Geev p, Scratch s) noexcept nogil:
    cdef Norms norms = Norms(0, 0, 0)
    cdef double ulp = FLT_EPSILON if get_real_dtype(p.dtype) == FLOAT32 else DBL_EPSILON
    copy_matrices(guard, view_row_major(p.a, p.n, p.n), view_column_major(s.columns, p.n, p.n),
                  FULL, SCALE)
    fill_with_zeros(guard.queue, <int32_t*>s.check_scratch, sizeof(Norms) // 4)
    launch_kernel(guard.queue, Grid(p.n, THREADS, 0, False),
                  pack_arguments(&p.n, &s.columns, &p.w, &s.unpacked, &s.check_scratch),
                  "device/vectors.cu:measure_eigenvectors<%s, %d>", get_type_name(p.dtype),
                  <int>THREADS)
    copy_to_host(guard.queue, &norms, s.check_scratch, sizeof(Norms))
    return norms.residual <= ulp * <int>MAX_RESIDUAL_ULPS * norms.a * norms.vectors


cdef Status recompute_on_host(const Context* gpu, Geev p) noexcept nogil:
    """Solve `p` on the host, and return the status.

    This opens its own queue, since a queue has one host workspace and cuSOLVER is using that.
    """
    cdef Queue queue
    if open_queue(&queue, gpu):
        run_geev_on_host(&queue, NO_ALTERNATIVE, p)
    return close_queue(&queue)
