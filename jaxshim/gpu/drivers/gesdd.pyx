"""Singular value decomposition on the GPU. cuSOLVER has no gesdd, so this uses gesvd or gesvdj."""

from libc.stdint cimport int64_t

from jaxshim.core.problems cimport (
    Qr,
    make_geqrf_problem,
    make_gesdd_problem,
    make_qr_problem,
    slice_gesdd,
)
from jaxshim.core.status cimport OK
from jaxshim.core.types cimport advance, get_item_size, get_real_dtype, is_complex
from jaxshim.gpu.drivers.qr cimport run_qr
from jaxshim.gpu.runtime.crossovers cimport (
    GESDD_BYTES_PER_MATRIX,
    GESDD_MAX_NARROW_VECTORS,
    GESDD_ROWS_PER_MATRIX,
    MAX_GESVDJ,
    MAX_THIN,
    MAX_THIN_VALUES,
)
from jaxshim.gpu.runtime.guards cimport (
    Guard,
    allocate_per_matrix,
    copy_matrices,
    finish_values,
    finish_vectors,
    open_guard,
    right_multiply,
    scale_and_copy,
    set_identity,
    transpose_view,
    view_column_major,
    view_row_major,
)
from jaxshim.gpu.runtime.interface cimport (
    FULL,
    NO_SCALING,
    SCALE,
    UPPER,
    View,
    get_gesdd_layout,
    pack_arguments,
)
from jaxshim.gpu.runtime.library cimport SOLVER, get_job_code, library
from jaxshim.gpu.runtime.queue cimport (
    TOO_LARGE,
    Queue,
    allocate,
    check_status,
    close_queue,
    explain_route,
    fill_with_zeros,
    get_chunk_size,
    get_solver_handle,
    open_queue,
)
from jaxshim.gpu.runtime.team_launch cimport (
    BYTES_PER_THREAD,
    LaunchRequirements,
    fits_in_shared,
    get_matrices_per_launch,
    is_qr_first_forced,
    launch_team_kernel,
    should_use_jacobi,
    should_use_team_kernel,
)

cdef enum:
    REAL_BYTES_PER_THREAD = 1200  # bulge chasing is serial, so small teams are faster

# The intermediate arrays of `reduce_and_decompose`, all row-major.
cdef struct QrWorkspace:
    void* transpose
    void* q
    void* tau
    void* r
    void* triangle
    void* u
    void* vh

# The library's arrays, column-major.
cdef struct LibraryWorkspace:
    int rows
    int columns
    int q_columns
    void* handle
    void* jacobi  # gesvdj's parameters; NULL for gesvd
    void* a
    void* q
    void* p
    void* off_diagonal  # gesvd's workspace for the off-diagonal
    void* work
    int work_size


cdef Status run_gesdd(const Context* gpu, const Gesdd* p) noexcept nogil:
    cdef Queue queue
    cdef int64_t u_columns = p.u_columns, vh_rows = p.vh_rows
    if not open_queue(&queue, gpu) or p.batch == 0:
        return close_queue(&queue)
    if min(p.m, p.n) == 0:
        set_identity(&queue, p.dtype, p.batch, p.m, u_columns, p.u)
        set_identity(&queue, p.dtype, p.batch, vh_rows, p.n, p.vh)
        fill_with_zeros(&queue, p.info, p.batch)
    elif is_team_kernel_preferred(p) and not (is_qr_first_forced() and p.m != p.n):
        run_in_teams(&queue, p, choose_requirements(p))
    elif is_thin(p[0]):
        run_with_qr(&queue, p)
    else:
        run_with_library(&queue, p)
    return close_queue(&queue)


cdef void run_in_teams(Queue* queue, const Gesdd* p,
                       LaunchRequirements requirements) noexcept nogil:
    launch_team_kernel(queue, requirements, pack_arguments(p),
                       "device/small/orthogonal.cu:gesdd_in_teams", "%d, %d, %d, %d, %d", <int>p.m,
                       <int>p.n, <int>p.u_columns, <int>p.vh_rows, requirements.by_jacobi)


cdef LaunchRequirements choose_requirements(const Gesdd* p) noexcept nogil:
    """Return the requirements of the faster method for `p`: Jacobi's, or the QR iteration."""
    if should_use_jacobi(get_jacobi_requirements(p), min(p.m, p.n), is_faster_than_library=True):
        return get_jacobi_requirements(p)
    return get_iteration_requirements(p)


cdef LaunchRequirements get_iteration_requirements(const Gesdd* p) noexcept nogil:
    cdef int bytes_per_thread = BYTES_PER_THREAD if is_complex(p.dtype) else REAL_BYTES_PER_THREAD
    return LaunchRequirements(p.dtype, p.batch, count_workspace_entries(p, False), bytes_per_thread,
                              max(p.m, p.n), False)


cdef LaunchRequirements get_jacobi_requirements(const Gesdd* p) noexcept nogil:
    cdef int64_t pair_count = (p.k + 1) // 2
    return LaunchRequirements(p.dtype, p.batch, count_workspace_entries(p, True), BYTES_PER_THREAD,
                              pair_count * pair_count, True)


cdef int64_t count_workspace_entries(const Gesdd* p, bint by_jacobi) noexcept nogil:
    return get_gesdd_layout(max(p.m, p.n), p.k, max(p.u_columns, p.vh_rows), is_complex(p.dtype),
                            by_jacobi).entries


cdef int64_t count_long_vectors(const Gesdd* p) noexcept nogil:
    """Return how many of the longer vectors the own kernel stores. They overwrite the matrix."""
    return max(min(p.m, p.n), max(p.u_columns, p.vh_rows))


cdef bint is_team_kernel_preferred(const Gesdd* p) noexcept nogil:
    cdef LaunchRequirements requirements = choose_requirements(p)
    cdef int64_t rows = GESDD_ROWS_PER_MATRIX
    if count_long_vectors(p) <= GESDD_MAX_NARROW_VECTORS:
        rows = GESDD_BYTES_PER_MATRIX // <int64_t>get_item_size(p.dtype) // count_long_vectors(p)
    return should_use_team_kernel(
        requirements, requirements.width <= rows * get_matrices_per_launch(requirements))


cdef bint is_thin(Gesdd p) noexcept nogil:
    """Return whether the own kernel should decompose the triangular QR factor of `p.a`."""
    p = make_gesdd_problem(p.dtype, False, p.compute_uv, p.batch, p.k, p.k, p.a, p.u, p.s, p.vh,
                           p.info)
    return p.n <= (MAX_THIN if p.compute_uv else MAX_THIN_VALUES) and is_team_kernel_preferred(&p)


cdef View view_as_tall(const Gesdd* p) noexcept nogil:
    """Return `p.a` or its transpose, whichever is tall. The routes below factor it as Q S Pᵀ."""
    return view_column_major(p.a, p.n, p.m) if p.m < p.n else view_row_major(p.a, p.m, p.n)


cdef void store_vectors(const Guard* guard, const Gesdd* p, View q, View square) noexcept nogil:
    """Write `p.u` and `p.vh` from Q in `q` and P in `square`."""
    cdef View u = square if p.m < p.n else q, conjugate_v = q if p.m < p.n else square
    finish_vectors(guard, u, view_row_major(p.u, p.m, u.columns), conjugate_v,
                   view_column_major(p.vh, p.n, conjugate_v.columns))


cdef void run_with_qr(Queue* queue, const Gesdd* p) noexcept nogil:
    cdef int64_t start = 0, k = min(p.m, p.n), length = max(p.m, p.n), size = length * k
    cdef int64_t q_entries = length * max(p.u_columns, p.vh_rows)
    # This includes the QR driver's workspace.
    cdef int64_t count = get_chunk_size(p.dtype, p.batch, 8 * size + 2 * q_entries)
    cdef Guard guard = Guard(queue, p.dtype, count, NULL, NULL, NULL, 0)
    cdef QrWorkspace workspace = QrWorkspace(
        allocate_per_matrix(&guard, size if p.m < p.n else 0),
        allocate_per_matrix(&guard, q_entries), allocate_per_matrix(&guard, k),
        allocate_per_matrix(&guard, size), allocate_per_matrix(&guard, k * k),
        allocate_per_matrix(&guard, k * k), allocate_per_matrix(&guard, k * k))
    explain_route(queue, TOO_LARGE, "geqrf, then the own kernel on its triangle")
    while start < p.batch and queue.status == OK:
        guard.count = min(count, p.batch - start)
        reduce_and_decompose(guard, slice_gesdd(p, start, guard.count), workspace)
        start += count


cdef void reduce_and_decompose(Guard guard, Gesdd p, QrWorkspace t) noexcept nogil:
    """Chan's method. Both factorizations have guards, and NaN or Inf always propagates to R."""
    cdef Queue* queue = guard.queue
    cdef int64_t k = min(p.m, p.n), length = max(p.m, p.n), q_columns = max(p.u_columns, p.vh_rows)
    cdef Qr qr = (make_qr_problem(p.dtype, p.full_matrices, p.batch, length, k, p.a, t.q, t.r)
                  if p.compute_uv
                  else make_geqrf_problem(p.dtype, p.batch, length, k, p.a, t.r, t.tau))
    cdef Gesdd square = make_gesdd_problem(p.dtype, False, p.compute_uv, p.batch, k, k, t.triangle,
                                           t.u, p.s, t.vh, p.info)
    # R = left S rightᵀ
    cdef View r = view_row_major(t.triangle, k, k), left = view_row_major(t.u, k, k)
    cdef View right = view_column_major(t.vh, k, k)
    if p.m < p.n:
        copy_matrices(&guard, view_as_tall(&p), view_row_major(t.transpose, length, k), FULL,
                      NO_SCALING)
        qr.a = t.transpose
        # Rᵀ is decomposed, as in LAPACK, to keep small singular values accurate for graded rows.
        r, left, right = transpose_view(r), right, left
    queue.status = queue.status or run_qr(queue.gpu, &qr)
    copy_matrices(&guard, view_row_major(t.r, q_columns or length, k), r, UPPER, NO_SCALING)
    # Jacobi's method keeps small values accurate for any grading, and adds little to the QR's time.
    if fits_in_shared(get_jacobi_requirements(&square)):
        run_in_teams(queue, &square, get_jacobi_requirements(&square))
    else:
        queue.status = queue.status or run_gesdd(queue.gpu, &square)
    if p.compute_uv:
        guard.info = p.info
        right_multiply(&guard, view_row_major(t.q, length, q_columns), left)
        store_vectors(&guard, &p, view_row_major(t.q, length, q_columns), right)


cdef void run_with_library(Queue* queue, const Gesdd* p) noexcept nogil:
    cdef int64_t start = 0, k = min(p.m, p.n), length = max(p.m, p.n)
    cdef bint uses_jacobi = length <= MAX_GESVDJ and library.create_jacobi != NULL
    # gesvdj requires arrays for the vectors even if it does not compute them.
    cdef int64_t q_columns = max(max(p.u_columns, p.vh_rows), k if uses_jacobi else 0)
    cdef int64_t p_entries = k * min(k, q_columns)
    cdef Guard guard = open_guard(queue, p.dtype, p.batch, length * (k + q_columns) + p_entries)
    cdef LibraryWorkspace workspace = LibraryWorkspace(
        <int>length, <int>k, <int>q_columns, get_solver_handle(queue), NULL,
        allocate_per_matrix(&guard, length * k), allocate_per_matrix(&guard, length * q_columns),
        allocate_per_matrix(&guard, p_entries),
        allocate(queue, 0 if uses_jacobi else k * sizeof(double)), NULL, 0)
    explain_route(queue, TOO_LARGE, "%s gesvdj" if uses_jacobi else "%s gesvd", library.solver_name)
    if queue.status == OK and uses_jacobi:
        check_status(queue, SOLVER, library.create_jacobi(&workspace.jacobi),
                     "creating gesvdj's parameters")
    if queue.status == OK:
        check_status(queue, SOLVER, query_workspace(p, &workspace), "the SVD's workspace query")
    workspace.work = allocate(queue, workspace.work_size * get_item_size(p.dtype))
    while start < p.batch and queue.status == OK:
        guard.count = min(guard.count, p.batch - start)
        decompose_chunk(&guard, slice_gesdd(p, start, guard.count), workspace)
        start += guard.count
    if workspace.jacobi != NULL:
        library.destroy_jacobi(workspace.jacobi)


cdef int query_workspace(const Gesdd* p, LibraryWorkspace* t) noexcept nogil:
    cdef int dtype = p.dtype
    if t.jacobi != NULL:
        return library.gesvdj_workspace[dtype](
            t.handle, get_job_code(p.compute_uv), t.q_columns < t.rows, t.rows, t.columns, t.a,
            t.rows, p.s, t.q, t.rows, t.p, t.columns, &t.work_size, t.jacobi)
    if library.gesvd_workspace[dtype] != NULL:
        return library.gesvd_workspace[dtype](t.handle, t.rows, t.columns, &t.work_size)
    return library.gesvd_workspace_for_jobs[dtype](t.handle, get_gesvd_job(p), get_gesvd_job(p),
                                                   t.rows, t.columns, &t.work_size)


cdef signed char get_gesvd_job(const Gesdd* p) noexcept nogil:
    return c'N' if not p.compute_uv else c'A' if p.full_matrices else c'S'


cdef void decompose_chunk(Guard* guard, Gesdd p, LibraryWorkspace t) noexcept nogil:
    # gesvd gives Vᴴ, which is Pᵀ. gesvdj gives V.
    cdef View square = view_row_major(t.p, t.columns, t.columns)
    cdef int64_t i
    if t.jacobi != NULL:
        square = transpose_view(square)
        square.is_conjugated = True

    scale_and_copy(guard, view_as_tall(&p), view_column_major(t.a, t.rows, t.columns), FULL, SCALE)
    for i in range(p.batch):
        if guard.queue.status == OK:
            check_status(guard.queue, SOLVER, call_library(&p, t, i),
                         "gesvdj" if t.jacobi else "gesvd")
    finish_values(guard, t.columns, p.s, p.info)
    if p.compute_uv:
        store_vectors(guard, &p, view_column_major(t.q, t.rows, t.q_columns), square)


cdef int call_library(const Gesdd* p, LibraryWorkspace t, int64_t index) noexcept nogil:
    cdef void* a = advance(t.a, index * t.rows * t.columns, p.dtype)
    cdef void* s = advance(p.s, index * t.columns, get_real_dtype(p.dtype))
    cdef void* u = advance(t.q, index * t.rows * t.q_columns, p.dtype)
    cdef void* v = advance(t.p, index * t.columns * t.columns, p.dtype)
    cdef int* info = <int*>p.info + index
    if t.jacobi != NULL:
        return library.gesvdj[<int>p.dtype](
            t.handle, get_job_code(p.compute_uv), t.q_columns < t.rows, t.rows, t.columns, a,
            t.rows, s, u, t.rows, v, t.columns, t.work, t.work_size, info, t.jacobi)
    return library.gesvd[<int>p.dtype](t.handle, get_gesvd_job(p), get_gesvd_job(p), t.rows,
                                       t.columns, a, t.rows, s, u, t.rows, v, t.columns, t.work,
                                       t.work_size, t.off_diagonal, info)
