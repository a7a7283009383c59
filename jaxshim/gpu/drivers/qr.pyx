"""Householder QR on the GPU: the reflectors, their product, or both at once.

cuBLAS's batched geqrf is not used: it is slower than a block for each matrix, and it
squares unscaled entries.
"""

from libc.stdint cimport int64_t

from jaxshim.core.problems cimport GEQRF, ORGQR, is_pivoted_qr, slice_qr
from jaxshim.core.status cimport OK
from jaxshim.core.types cimport DType, advance, get_item_size
from jaxshim.gpu.drivers.structured cimport get_separate_r_rows, run_geqp3
from jaxshim.gpu.runtime.crossovers cimport QR_ENTRIES_PER_STEP, QR_MIN_ENTRIES
from jaxshim.gpu.runtime.guards cimport (
    Guard,
    allocate_per_matrix,
    copy_matrices,
    enable_column_scaling,
    open_guard,
    scale_and_copy,
    set_identity,
    view_column_major,
    view_row_major,
)
from jaxshim.gpu.runtime.interface cimport (
    FULL,
    MAX_UNROLLED,
    NO_SCALING,
    SCALE,
    UNSCALE_UPPER,
    UPPER,
    WARP,
    View,
    get_qr_layout,
    pack_arguments,
)
from jaxshim.gpu.runtime.library cimport SOLVER, library
from jaxshim.gpu.runtime.queue cimport (
    TOO_LARGE,
    Queue,
    allocate,
    ceil_divide,
    check_status,
    close_queue,
    explain_route,
    get_solver_handle,
    open_queue,
)
from jaxshim.gpu.runtime.team_launch cimport (
    BYTES_PER_THREAD,
    MAX_TEAM,
    LaunchRequirements,
    get_matrices_per_launch,
    launch_team_kernel,
    should_use_team_kernel,
)

cdef struct Scratch:
    void* handle
    void* columns
    void* tau
    void* work
    int work_size
    int* info  # only reports an invalid argument


cdef Status run_qr(const Context* gpu, const Qr* p) noexcept nogil:
    if is_pivoted_qr(p):
        return run_geqp3(gpu, p)
    cdef Queue queue
    cdef int64_t width = max(p.n, p.q_columns)
    cdef LaunchRequirements requirements = LaunchRequirements(
        p.dtype, p.batch, get_qr_layout(p.m, p.n, p.k, p.q_columns, False).entries,
        choose_bytes_per_thread(p.dtype, max(p.m, width)), width, False)
    if not open_queue(&queue, gpu) or p.batch == 0:
        return close_queue(&queue)
    if p.k == 0:
        set_identity(&queue, p.dtype, p.batch, p.m, p.q_columns, p.q)
    elif should_use_team_kernel(requirements, is_team_kernel_faster(p, requirements)):
        launch_team_kernel(&queue, requirements, pack_arguments(p),
                           "device/small/orthogonal.cu:qr_in_teams", "%d, %d, %d, %d, %d, %d, 0",
                           <int>p.m, <int>p.n, <int>p.k, <int>p.q_columns, get_separate_r_rows(p),
                           p.routine != ORGQR)
    else:
        run_with_library(&queue, p)
    return close_queue(&queue)


cdef int choose_bytes_per_thread(DType dtype, int64_t length) noexcept nogil:
    """Return the workspace bytes per thread for columns of `length` entries.

    A single thread is fastest while it unrolls. A team with columns in registers is fastest with
    two columns per thread.
    """
    cdef int64_t column = length * get_item_size(dtype)
    if length <= MAX_UNROLLED:
        return 640
    return max(300, 9 * column // 4) if length <= WARP else BYTES_PER_THREAD


cdef bint is_team_kernel_faster(const Qr* p, LaunchRequirements requirements) noexcept nogil:
    cdef int64_t per_matrix = max(<int64_t>QR_ENTRIES_PER_STEP, QR_MIN_ENTRIES // p.k)
    return (p.m * ceil_divide(requirements.width, MAX_TEAM) <= per_matrix
            * get_matrices_per_launch(requirements))


cdef void run_with_library(Queue* queue, const Qr* p) noexcept nogil:
    cdef int64_t start = 0, entries = p.m * max(p.n, p.q_columns)
    cdef Guard guard = open_guard(queue, p.dtype, p.batch, entries + 3 * p.n)
    cdef Scratch scratch = Scratch(get_solver_handle(queue), allocate_per_matrix(&guard, entries),
                                   allocate_per_matrix(&guard, p.k), NULL, 0,
                                   <int*>allocate(queue, sizeof(int)))
    explain_route(queue, TOO_LARGE, "%s geqrf" if p.q_columns == 0 else "%s orgqr"
                  if p.routine == ORGQR else "%s geqrf and orgqr", library.solver_name)
    if p.routine != ORGQR:
        enable_column_scaling(&guard, p.n)
    if queue.status == OK:
        scratch.work_size = query_workspace(queue, p, scratch)
    scratch.work = allocate(queue, scratch.work_size * get_item_size(p.dtype))
    while start < p.batch and queue.status == OK:
        guard.count = min(guard.count, p.batch - start)
        decompose_chunk(guard, slice_qr(p, start, guard.count), scratch)
        start += guard.count


cdef int query_workspace(Queue* queue, const Qr* p, Scratch s) noexcept nogil:
    cdef int m = <int>p.m, geqrf_size = 1, orgqr_size = 1
    if p.routine != ORGQR:
        check_status(queue, SOLVER, library.geqrf_workspace[<int>p.dtype](
            s.handle, m, <int>p.n, s.columns, m, &geqrf_size), "geqrf's workspace query")
    if p.q_columns > 0:
        check_status(queue, SOLVER, library.orgqr_workspace[<int>p.dtype](
            s.handle, m, <int>p.q_columns, <int>p.k, s.columns, m, s.tau, &orgqr_size),
            "orgqr's workspace query")
    return max(geqrf_size, orgqr_size)


cdef void decompose_chunk(Guard guard, Qr p, Scratch s) noexcept nogil:
    cdef Queue* queue = guard.queue
    cdef int m = <int>p.m, dtype = p.dtype
    cdef View columns = view_column_major(s.columns, p.m, p.n)
    cdef const void* tau = p.tau if p.routine == ORGQR else s.tau
    cdef int64_t i, stride = p.m * max(p.n, p.q_columns)
    columns.matrix_stride = stride

    if p.routine == ORGQR:  # it only multiplies, so it needs no scaling
        guard.sizes = NULL
        copy_matrices(&guard, view_row_major(p.a, p.m, p.n), columns, FULL, NO_SCALING)
    else:
        scale_and_copy(&guard, view_row_major(p.a, p.m, p.n), columns, FULL, SCALE)
        for i in range(p.batch):
            if queue.status == OK:
                check_status(queue, SOLVER, library.geqrf[dtype](
                    s.handle, m, <int>p.n, advance(s.columns, i * stride, p.dtype), m,
                    advance(tau, i * p.k, p.dtype), s.work, s.work_size, s.info), "geqrf")
    if p.routine == GEQRF:
        copy_matrices(&guard, columns, view_row_major(p.r, p.m, p.n), FULL, UNSCALE_UPPER)
        copy_matrices(&guard, view_row_major(tau, 1, p.k), view_row_major(p.tau, 1, p.k), FULL,
                      NO_SCALING)
    elif p.routine != ORGQR:
        copy_matrices(&guard, columns, view_row_major(p.r, p.r_rows, p.n), UPPER, UNSCALE_UPPER)
    if p.q_columns == 0:
        return

    for i in range(p.batch):
        if queue.status == OK:
            check_status(queue, SOLVER, library.orgqr[dtype](
                s.handle, m, <int>p.q_columns, <int>p.k, advance(s.columns, i * stride, p.dtype), m,
                advance(tau, i * p.k, p.dtype), s.work, s.work_size, s.info), "orgqr")
    copy_matrices(&guard, columns, view_row_major(p.q, p.m, p.q_columns), FULL, NO_SCALING)
