"""Reduction to Hessenberg or tridiagonal form on the GPU. cuSOLVER has only the latter."""

from libc.stdint cimport int64_t, uint8_t

from jaxshim.core.problems cimport GEHRD, slice_reduction
from jaxshim.core.status cimport OK
from jaxshim.core.types cimport get_item_size
from jaxshim.cpu.drivers.reduction cimport plan_reduction
from jaxshim.gpu.runtime.crossovers cimport REDUCTION_ROWS_PER_MATRIX
from jaxshim.gpu.runtime.guards cimport (
    Guard,
    allocate_per_matrix,
    open_guard,
    scale_and_copy,
    view_column_major,
    view_row_major,
)
from jaxshim.gpu.runtime.host_fallback cimport Planner, run_on_host
from jaxshim.gpu.runtime.interface cimport (
    HERMITIAN_LOWER,
    HERMITIAN_UPPER,
    SCALE_AND_PERTURB,
    get_reduction_layout,
    pack_arguments,
)
from jaxshim.gpu.runtime.library cimport SOLVER, library
from jaxshim.gpu.runtime.queue cimport (
    TOO_LARGE,
    Grid,
    Queue,
    allocate,
    ceil_divide,
    check_status,
    close_queue,
    explain_route,
    get_solver_handle,
    get_type_name,
    launch_kernel,
    open_queue,
)
from jaxshim.gpu.runtime.team_launch cimport (
    BYTES_PER_THREAD,
    LaunchRequirements,
    get_matrices_per_launch,
    launch_team_kernel,
    should_use_team_kernel,
)

cdef struct Scratch:
    void* handle
    void* columns
    void* work
    int work_size
    int* info  # only reports an invalid argument


cdef Status run_reduction(const Context* gpu, const Reduction* p) noexcept nogil:
    cdef Queue queue
    cdef Reduction host_problem = p[0]
    cdef LaunchRequirements requirements = LaunchRequirements(
        p.dtype, p.batch, get_reduction_layout(p.n).entries, BYTES_PER_THREAD, p.n, False)
    if not open_queue(&queue, gpu) or p.batch == 0 or p.n == 0:
        return close_queue(&queue)
    if p.n == 1 or should_use_team_kernel(
            requirements, p.n <= REDUCTION_ROWS_PER_MATRIX * get_matrices_per_launch(requirements)):
        run_in_teams(&queue, p, requirements)
    elif p.routine == GEHRD:
        run_on_host(&queue, TOO_LARGE, <Planner>plan_reduction, &host_problem)
    else:
        run_with_library(&queue, p)
    return close_queue(&queue)


cdef void run_in_teams(Queue* queue, const Reduction* p,
                       LaunchRequirements requirements) noexcept nogil:
    if p.routine == GEHRD:
        launch_team_kernel(queue, requirements, pack_arguments(p),
                           "device/small/orthogonal.cu:gehrd_in_teams", "%d", <int>p.n)
    else:
        launch_team_kernel(queue, requirements, pack_arguments(p),
                           "device/small/orthogonal.cu:sytrd_in_teams", "%d, %d", <int>p.n, p.lower)


cdef void run_with_library(Queue* queue, const Reduction* p) noexcept nogil:
    cdef int64_t i
    cdef Guard guard = open_guard(queue, p.dtype, 1, p.n * p.n)
    cdef Scratch s = Scratch(get_solver_handle(queue), allocate_per_matrix(&guard, p.n * p.n), NULL,
                             0, <int*>allocate(queue, sizeof(int)))
    guard.band = 1
    explain_route(queue, TOO_LARGE, "%s sytrd", library.solver_name)
    if queue.status == OK:
        check_status(queue, SOLVER, library.sytrd_workspace[<int>p.dtype](
            s.handle, get_uplo(p), <int>p.n, s.columns, <int>p.n, p.d, p.e, p.tau, &s.work_size),
            "sytrd's workspace query")
    s.work = allocate(queue, s.work_size * get_item_size(p.dtype))
    for i in range(p.batch):
        if queue.status == OK:
            tridiagonalize(&guard, slice_reduction(p, i, 1), s)


cdef void tridiagonalize(const Guard* guard, Reduction p, Scratch s) noexcept nogil:
    cdef uint8_t lower = p.lower
    scale_and_copy(guard, view_row_major(p.a, p.n, p.n), view_column_major(s.columns, p.n, p.n),
                   HERMITIAN_LOWER if lower else HERMITIAN_UPPER, SCALE_AND_PERTURB)
    if guard.queue.status == OK:
        check_status(guard.queue, SOLVER, library.sytrd[<int>p.dtype](
            s.handle, get_uplo(&p), <int>p.n, s.columns, <int>p.n, p.d, p.e, p.tau, s.work,
            s.work_size, s.info), "sytrd")
    launch_kernel(guard.queue, Grid(min(ceil_divide(p.n * p.n, 256), 65536), 256, 0, False),
                  pack_arguments(&p.n, &lower, &guard.sizes, &p.a, &s.columns, &p.factors, &p.d,
                                 &p.e, &p.tau), "device/guards.cu:finish_tridiagonal<%s>",
                  get_type_name(p.dtype))


cdef inline int get_uplo(const Reduction* p) noexcept nogil:
    return library.constants.lower if p.lower else library.constants.upper
