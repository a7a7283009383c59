"""Cholesky factorization on the GPU."""

from libc.stdint cimport int32_t, int64_t, uint8_t

from jaxshim.core.problems cimport BARE_POTRF
from jaxshim.core.status cimport INVALID_VALUE, OK, fail
from jaxshim.core.types cimport advance, get_item_size
from jaxshim.gpu.runtime.crossovers cimport MAX_IN_REGISTERS, MAX_POTRF_IN_SHARED
from jaxshim.gpu.runtime.interface cimport (
    TILE,
    TILE_THREADS,
    WARP,
    make_strided_layout,
    pack_arguments,
)
from jaxshim.gpu.runtime.library cimport SOLVER, library
from jaxshim.gpu.runtime.queue cimport (
    FASTEST,
    LIBRARY_BATCH,
    SHARED_BYTES,
    TOO_LARGE,
    Grid,
    Queue,
    allocate,
    ceil_divide,
    check_status,
    close_queue,
    explain_route,
    fill_pointer_array,
    fill_with_zeros,
    get_solver_handle,
    get_type_name,
    launch_kernel,
    open_queue,
)
from jaxshim.gpu.runtime.teams cimport TeamConfig, choose_teams

cdef enum:
    BYTES_PER_THREAD = 300  # within 15% of the fastest team size at every n on an H200

cdef struct Scratch:
    void* handle
    void* pointers  # NULL for a single matrix
    void* is_infinite  # a flag per pivot, for a single matrix
    void* work
    int work_size


cdef bint has_own_kernel(size_t itemsize, int64_t n) noexcept nogil:
    """Return whether an own kernel supports order `n` at this `itemsize`."""
    return n <= MAX_POTRF_IN_SHARED and get_shared_bytes(itemsize, n) <= SHARED_BYTES


cdef inline size_t get_shared_bytes(size_t itemsize, int64_t n) noexcept nogil:
    return make_strided_layout(0, n, n).end * itemsize


cdef Status run_potrf(const Context* gpu, const Potrf* p) noexcept nogil:
    cdef Queue queue
    if open_queue(&queue, gpu) and p.batch > 0:
        if p.n == 0:
            fill_with_zeros(&queue, p.info, p.batch)
        elif p.n <= MAX_IN_REGISTERS:
            run_in_registers(&queue, p)
        elif has_own_kernel(get_item_size(p.dtype), p.n):
            run_in_shared(&queue, p)
        elif p.info == NULL:
            queue.status = fail(INVALID_VALUE, "info is NULL, but is required at n = %d", <int>p.n)
        else:
            run_with_library(&queue, p)
    return close_queue(&queue)


cdef void run_in_registers(Queue* queue, const Potrf* p) noexcept nogil:
    cdef TeamConfig teams = choose_teams(p.dtype, p.n, p.n, BYTES_PER_THREAD)
    explain_route(queue, FASTEST, "own kernel, teams of %d in registers", teams.size)
    launch_kernel(queue,
                  Grid(ceil_divide(p.batch, teams.threads // teams.size), teams.threads, 0, False),
                  pack_arguments(p), "device/small/potrf.cu:potrf_in_registers<%s, %d, %d, %d, %d>",
                  get_type_name(p.dtype), <int>p.n, p.lower != 0, teams.size, teams.threads)


cdef void run_in_shared(Queue* queue, const Potrf* p) noexcept nogil:
    cdef int threads = <int>(WARP * ceil_divide(p.n, WARP))
    cdef size_t shared_bytes = get_shared_bytes(get_item_size(p.dtype), p.n)
    explain_route(queue, FASTEST, "own kernel, teams of %d in shared memory", threads)
    launch_kernel(queue, Grid(p.batch, threads, shared_bytes, False), pack_arguments(p),
                  "device/small/potrf_shared.cu:potrf_in_shared<%s>", get_type_name(p.dtype))


cdef void run_with_library(Queue* queue, const Potrf* p) noexcept nogil:
    cdef int64_t start = 0, chunk_size = min(p.batch, <int64_t>LIBRARY_BATCH)
    cdef Scratch s = Scratch(
        get_solver_handle(queue), allocate(queue, chunk_size * sizeof(void*) if p.batch > 1 else 0),
        allocate(queue, 0 if p.batch > 1 or p.routine == BARE_POTRF else p.n), NULL, 0)
    cdef Potrf chunk = p[0]
    explain_route(queue, TOO_LARGE, "%s potrfBatched" if p.batch > 1 else "%s potrf",
                  library.solver_name)
    if queue.status == OK:
        check_status(queue, SOLVER, query_workspace(p, <int>chunk_size, &s),
                     "potrf's workspace query")
    s.work = allocate(queue, s.work_size * get_item_size(p.dtype))
    while start < p.batch and queue.status == OK:
        chunk.batch = min(chunk_size, p.batch - start)
        chunk.a = advance(p.a, start * p.n * p.n, p.dtype)
        chunk.c = advance(p.c, start * p.n * p.n, p.dtype)
        chunk.info = p.info + start
        factor_chunk(queue, &chunk, s)
        start += chunk.batch


cdef void factor_chunk(Queue* queue, const Potrf* p, Scratch s) noexcept nogil:
    """Factor `p` as an upper triangle, which is cuSOLVER's lower and up to three times faster.

    cuSOLVER sees the transposed matrix, whose factor is the transposed factor, so a lower triangle
    only needs to be transposed before and after the call.
    """
    cdef bint is_guarded = p.routine != BARE_POTRF
    if is_guarded or p.a != p.c:
        copy_triangle(queue, p, p.a, p.lower, False, NULL)
    if s.pointers != NULL:
        fill_pointer_array(queue, p.dtype, p.batch, p.n * p.n, p.c, s.pointers)
    elif is_guarded:
        launch_kernel(queue, Grid(ceil_divide(p.n, 64), 64, 0, False),
                      pack_arguments(&p.n, &p.c, &s.is_infinite),
                      "device/adapters.cu:clamp_infinite_pivots<%s>", get_type_name(p.dtype))
    if queue.status == OK:
        check_status(queue, SOLVER, call_library(p, s), "batched potrf" if s.pointers else "potrf")
    if is_guarded and s.pointers == NULL:
        launch_kernel(queue, Grid(p.n, 64, 0, False),
                      pack_arguments(&p.n, &p.c, &s.is_infinite, &p.info),
                      "device/adapters.cu:restore_infinite_pivots<%s>", get_type_name(p.dtype))
    if is_guarded:
        launch_kernel(queue, Grid(p.batch, 64 if p.n <= 256 else 1024, 0, False),
                      pack_arguments(&p.n, &p.c, &p.info), "device/adapters.cu:check_cholesky<%s>",
                      get_type_name(p.dtype))
        copy_triangle(queue, p, p.c, False, p.lower, p.info)


cdef int query_workspace(const Potrf* p, int batch, Scratch* s) noexcept nogil:
    cdef int n = <int>p.n, dtype = p.dtype, uplo = library.constants.lower
    if s.pointers == NULL:
        return library.potrf_workspace[dtype](s.handle, uplo, n, p.c, n, &s.work_size)
    if library.potrf_batched[dtype] != NULL:
        return 0
    return library.potrf_batched_workspace[dtype](s.handle, uplo, n, s.pointers, n, &s.work_size,
                                                  batch)


cdef int call_library(const Potrf* p, Scratch s) noexcept nogil:
    cdef int n = <int>p.n, dtype = p.dtype, uplo = library.constants.lower
    cdef int* info = <int*>p.info
    if s.pointers == NULL:
        return library.potrf[dtype](s.handle, uplo, n, p.c, n, s.work, s.work_size, info)
    if library.potrf_batched[dtype] != NULL:
        return library.potrf_batched[dtype](s.handle, uplo, n, s.pointers, n, info, <int>p.batch)
    return library.potrf_batched_with_work[dtype](s.handle, uplo, n, s.pointers, n, s.work,
                                                  s.work_size, info, <int>p.batch)


cdef void copy_triangle(Queue* queue, const Potrf* p, const void* source, bint from_lower,
                        bint to_lower, const int32_t* info) noexcept nogil:
    cdef uint8_t[2] lower_flags = [from_lower != 0, to_lower != 0]
    cdef int64_t tiles_per_row = ceil_divide(p.n, TILE)
    launch_kernel(queue, Grid(p.batch * tiles_per_row * tiles_per_row, TILE_THREADS, 0, False),
                  pack_arguments(&p.n, &lower_flags[0], &lower_flags[1], &source, &p.c, &info),
                  "device/adapters.cu:copy_triangle<%s>", get_type_name(p.dtype))
