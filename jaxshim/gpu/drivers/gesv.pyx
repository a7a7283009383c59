"""Linear systems on the GPU: one kernel for small matrices, or else getrf and two trsm."""

from libc.stdint cimport int32_t, int64_t

from jaxshim.core.problems cimport (
    Getrf,
    Trsm,
    make_lu_problem,
    make_triangular_solve_problem,
    slice_gesv,
)
from jaxshim.core.status cimport OK
from jaxshim.core.types cimport advance, get_item_size
from jaxshim.gpu.drivers.getrf cimport choose_lu_teams, run_getrf
from jaxshim.gpu.drivers.trsm cimport run_trsm
from jaxshim.gpu.runtime.crossovers cimport MAX_IN_REGISTERS
from jaxshim.gpu.runtime.guards cimport Guard, copy_matrices, view_column_major, view_row_major
from jaxshim.gpu.runtime.interface cimport FULL, NO_SCALING, pack_arguments
from jaxshim.gpu.runtime.queue cimport (
    FASTEST,
    SHARED_BYTES,
    TOO_LARGE,
    Grid,
    Queue,
    allocate,
    ceil_divide,
    close_queue,
    explain_route,
    fill_with_zeros,
    get_chunk_size,
    get_type_name,
    launch_kernel,
    open_queue,
)
from jaxshim.gpu.runtime.teams cimport TeamConfig

cdef enum:
    BLOCK_BYTES = 24 * 1024


cdef Status run_gesv(const Context* gpu, const Gesv* p) noexcept nogil:
    cdef Queue queue
    if not open_queue(&queue, gpu) or p.batch == 0:
        return close_queue(&queue)
    if p.n == 0:
        fill_with_zeros(&queue, p.info, p.batch)
    elif not (p.n <= MAX_IN_REGISTERS and p.k > 0 and try_run_in_registers(&queue, p)):
        run_getrf_and_trsm(&queue, p)
    return close_queue(&queue)


cdef bint try_run_in_registers(Queue* queue, const Gesv* p) noexcept nogil:
    """Launch the kernel and return True, unless the right-hand sides exceed shared memory."""
    cdef TeamConfig teams = choose_lu_teams(p.dtype, p.n, p.n)
    # The kernel's three arrays, with worst-case padding.
    cdef int64_t size = ((p.n * (p.n + 1 + p.k) + 2 * teams.size + 1) * get_item_size(p.dtype)
                         + (p.n + 2) * sizeof(int32_t))
    while teams.threads > 32 and teams.threads // teams.size * size > BLOCK_BYTES:
        teams.threads //= 2
    cdef int per_block = teams.threads // teams.size
    if per_block * size > SHARED_BYTES:
        return False
    explain_route(queue, FASTEST, "own kernel, teams of %d in registers", teams.size)
    launch_kernel(queue, Grid(ceil_divide(p.batch, per_block), teams.threads, 0, False),
                  pack_arguments(p), "device/small/gesv.cu:gesv_in_registers<%s, %d, %d, %d, %d>",
                  get_type_name(p.dtype), <int>p.n, <int>p.k, teams.size, teams.threads)
    return True


cdef void run_getrf_and_trsm(Queue* queue, const Gesv* p) noexcept nogil:
    cdef int64_t entries = p.n * (p.n + p.k + 2)
    cdef int64_t start = 0, count = get_chunk_size(p.dtype, p.batch, entries)
    cdef void* workspace = allocate(queue, count * entries * get_item_size(p.dtype))
    explain_route(queue, TOO_LARGE, "getrf, then trsm twice")
    while start < p.batch and queue.status == OK:
        solve_chunk(queue, slice_gesv(p, start, min(count, p.batch - start)), workspace)
        start += count


cdef void solve_chunk(Queue* queue, Gesv p, void* lu) noexcept nogil:
    """Solve `p` in the workspace `lu`. B is transposed meanwhile, which is faster in cuBLAS."""
    cdef int64_t entries = p.batch * p.n * p.k
    cdef void* rhs = advance(lu, p.batch * p.n * p.n, p.dtype)
    cdef int32_t* pivots = <int32_t*>advance(rhs, entries, p.dtype)
    cdef int32_t* permutation = pivots + p.batch * p.n
    cdef Getrf getrf = make_lu_problem(p.dtype, p.batch, p.n, p.n, p.a, lu, pivots, permutation)
    cdef Trsm trsm = make_triangular_solve_problem(p.dtype, False, True, True, False, True, p.batch,
                                                   p.n, p.k, lu, rhs, rhs)
    getrf.info = p.info
    queue.status = run_getrf(queue.gpu, &getrf)
    launch_kernel(queue, Grid(min(ceil_divide(entries, 256), 65536), 256, 0, False),
                  pack_arguments(&p.batch, &p.n, &p.k, &p.a, &lu, &permutation, &p.b, &rhs),
                  "device/adapters.cu:permute_rhs<%s>", get_type_name(p.dtype))
    queue.status = queue.status or run_trsm(queue.gpu, &trsm)
    trsm.lower = trsm.diag = False
    queue.status = queue.status or run_trsm(queue.gpu, &trsm)
    cdef Guard guard = Guard(queue, p.dtype, p.batch, NULL, NULL, p.info, 0)
    copy_matrices(&guard, view_column_major(rhs, p.n, p.k), view_row_major(p.x, p.n, p.k), FULL,
                  NO_SCALING)
