"""LU factorization with partial pivoting on the GPU. lu/panel.cuh says why no library is used."""

from jaxshim.core.problems cimport make_lu_pivots_to_permutation_problem
from jaxshim.core.types cimport COMPLEX128, FLOAT32, get_item_size
from jaxshim.gpu.drivers.large_getrf cimport factor_sequentially
from jaxshim.gpu.drivers.pivots cimport enqueue_pivots
from jaxshim.gpu.runtime.crossovers cimport (
    GETRF_BYTES_PER_MATRIX,
    GETRF_TALL_BYTES,
    GETRF_WIDE_ENTRIES,
    MAX_IN_REGISTERS,
)
from jaxshim.gpu.runtime.interface cimport get_panel_row_bytes, pack_arguments
from jaxshim.gpu.runtime.queue cimport (
    FASTEST,
    MAX_WORKSPACE_BYTES,
    SHARED_BYTES,
    TOO_LARGE,
    Grid,
    Queue,
    allocate,
    ceil_divide,
    close_queue,
    explain_route,
    fill_with_zeros,
    get_type_name,
    launch_kernel,
    open_queue,
)
from jaxshim.gpu.runtime.teams cimport choose_teams

cdef enum:
    # These give a team size within about 10% of the fastest, on an H200. Above the maximum rows, a
    # whole warp is fastest: it finds a pivot in one instruction, which outweighs its idle threads.
    BYTES_PER_THREAD = 300
    MAX_TEAM_ROWS = 16
    SMALL_FLOAT32_BYTES_PER_THREAD = 200
    MAX_FLOAT32_TEAM_ROWS = 24
    # Enough blocks to saturate a device, when the panel is in global memory.
    MAX_PANEL_WORKSPACES = 256
    MAX_SMALL_BATCH = 128  # up to this the device is not saturated, so blocks get more threads


cdef Status run_getrf(const Context* gpu, const Getrf* p) noexcept nogil:
    cdef Queue queue
    if not open_queue(&queue, gpu) or p.batch == 0:
        return close_queue(&queue)
    if 0 < min(p.m, p.n) and max(p.m, p.n) <= MAX_IN_REGISTERS:
        run_in_registers(&queue, p)
        return close_queue(&queue)

    if min(p.m, p.n) == 0:
        fill_with_zeros(&queue, p.info, p.batch)
    elif p.batch > estimate_break_even_batch(p):
        run_by_block(&queue, p)
    else:
        explain_route(&queue, TOO_LARGE, "own panel kernel and BLAS, one matrix at a time")
        factor_sequentially(&queue, p)
    if p.permutation:
        enqueue_pivots(&queue, make_lu_pivots_to_permutation_problem(p.dtype, p.batch, p.k, p.m,
                                                                     p.pivots, p.permutation))
    return close_queue(&queue)


cdef double estimate_break_even_batch(const Getrf* p) noexcept nogil:
    """Return how many matrices of `p` the whole device factors while one block factors one."""
    cdef double size = get_item_size(p.dtype), square = min(p.m, p.n)
    return (size * p.m * p.n / <int>GETRF_BYTES_PER_MATRIX
            + size * (p.m - square) / <int>GETRF_TALL_BYTES
            + (p.n - square) / <int>GETRF_WIDE_ENTRIES)


cdef TeamConfig choose_lu_teams(DType dtype, int64_t m, int64_t n) noexcept nogil:
    if m > (MAX_FLOAT32_TEAM_ROWS if dtype == FLOAT32 else MAX_TEAM_ROWS):
        return choose_teams(dtype, m, n, 0)
    if dtype == FLOAT32 and m <= MAX_TEAM_ROWS:
        return choose_teams(dtype, m, n, SMALL_FLOAT32_BYTES_PER_THREAD)
    return choose_teams(dtype, m, n, BYTES_PER_THREAD)


cdef void run_in_registers(Queue* queue, const Getrf* p) noexcept nogil:
    cdef TeamConfig teams = choose_lu_teams(p.dtype, p.m, p.n)
    if teams.size > 2:  # unlike gesv, getrf is not faster in larger blocks
        teams.threads = min(teams.threads, 64)
    explain_route(queue, FASTEST, "own kernel, teams of %d in registers", teams.size)
    launch_kernel(queue,
                  Grid(ceil_divide(p.batch, teams.threads // teams.size), teams.threads, 0, False),
                  pack_arguments(p), "device/small/getrf.cu:getrf_in_registers<%s, %d, %d, %d, %d>",
                  get_type_name(p.dtype), <int>p.m, <int>p.n, teams.size, teams.threads)


cdef void run_by_block(Queue* queue, const Getrf* p) noexcept nogil:
    cdef int width = 8 if p.dtype == COMPLEX128 else 16
    cdef size_t panel_bytes = p.m * get_panel_row_bytes(width, get_item_size(p.dtype))
    cdef bint is_shared = panel_bytes <= SHARED_BYTES
    cdef Grid grid = Grid(min(p.batch, <int64_t>1 << 30), 64, panel_bytes, False)
    cdef void* workspace = NULL
    while grid.threads < min(max(p.m, p.n) * (2 if p.batch <= MAX_SMALL_BATCH else 1), 512):
        grid.threads *= 2
    if not is_shared:
        grid.blocks = max(1, min(p.batch, <int64_t>MAX_PANEL_WORKSPACES,
                                 <int64_t>(MAX_WORKSPACE_BYTES // panel_bytes)))
        grid.shared_bytes = 0
        workspace = allocate(queue, grid.blocks * panel_bytes)
    explain_route(queue, TOO_LARGE, "own blocked kernel, teams of %d", grid.threads)
    launch_kernel(queue, grid, pack_arguments(p, &workspace),
                  "device/lu/by_block.cu:getrf_by_block<%s, %d, %d, %d>",
                  get_type_name(p.dtype), width, grid.threads, is_shared)
