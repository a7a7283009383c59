"""Triangular solve on the GPU."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from jaxshim.core.status cimport OK
from jaxshim.core.types cimport advance, get_item_size, is_complex
from jaxshim.gpu.runtime.crossovers cimport MAX_IN_REGISTERS
from jaxshim.gpu.runtime.interface cimport Alpha, Scalar, pack_arguments
from jaxshim.gpu.runtime.library cimport BLAS, Constants, library, make_real_scalar
from jaxshim.gpu.runtime.queue cimport (
    FASTEST,
    LIBRARY_BATCH,
    TOO_LARGE,
    Grid,
    Queue,
    allocate,
    ceil_divide,
    check_status,
    close_queue,
    explain_route,
    fill_pointer_array,
    get_blas_handle,
    get_type_name,
    launch_kernel,
    open_queue,
)

cdef enum:
    MAX_SMALL_RHS = 128  # each uses one thread of a block
    MAX_SMALL_BYTES = 40 * 1024  # of `a` and `b` together, before padding
    BLOCK_BYTES = 16 * 1024


cdef bint has_own_kernel(size_t itemsize, int64_t n, int64_t k) noexcept nogil:
    """Return whether the own kernel supports order `n` with `k` right-hand sides."""
    return (n <= MAX_IN_REGISTERS and k <= MAX_SMALL_RHS
            and n * (n + k) * itemsize <= MAX_SMALL_BYTES)


cdef Status run_trsm(const Context* gpu, const Trsm* p) noexcept nogil:
    cdef Queue queue
    if open_queue(&queue, gpu) and min(p.batch, p.n, p.k) > 0:
        if has_own_kernel(get_item_size(p.dtype), p.n, p.k):
            run_in_registers(&queue, p)
        else:
            run_with_library(&queue, p)
    return close_queue(&queue)


cdef Alpha make_alpha(const Trsm* p) noexcept nogil:
    cdef Alpha alpha
    alpha.value, alpha.address = make_real_scalar(p.dtype, 1), NULL
    if p.alpha_on_device:
        alpha.address = p.alpha
    elif p.alpha != NULL:
        memcpy(&alpha.value, p.alpha, get_item_size(p.dtype))
    return alpha


cdef void run_in_registers(Queue* queue, const Trsm* p) noexcept nogil:
    cdef Alpha alpha = make_alpha(p)
    cdef int64_t matrix_bytes = p.n * (p.n + p.k) * get_item_size(p.dtype)
    cdef int per_block = <int>max(1, min(MAX_SMALL_RHS // p.k, BLOCK_BYTES // matrix_bytes))
    # Threads without a right-hand side still take part in the copies.
    cdef int threads = <int>max(64, 32 * ceil_divide(per_block * p.k, 32))
    explain_route(queue, FASTEST, "own kernel, a thread for each right-hand side")
    launch_kernel(queue, Grid(ceil_divide(p.batch, per_block), threads, 0, False),
                  pack_arguments(p, &alpha),
                  "device/small/trsm.cu:trsm_in_registers<%s, %d, %d, %d, %d, %d, %d, %d>",
                  get_type_name(p.dtype), <int>p.n, <int>p.k, p.left_side != 0, p.lower != 0,
                  p.trans_a != 0, per_block, threads)


cdef void run_with_library(Queue* queue, const Trsm* p) noexcept nogil:
    """Solve `p` with BLAS, which sees both matrices transposed, so side and triangle swap."""
    # A single right-hand side has the same layout as its transpose, so it can stay on the left,
    # where cuBLAS is up to six times faster.
    cdef bint stays_left = p.left_side and p.k == 1 and p.batch == 1
    cdef bint transposed = (p.trans_a != 0) != stays_left
    cdef bint conjugated = p.conj_a and is_complex(p.dtype)
    # BLAS cannot conjugate without transposing, but conj(A) X = B is A conj(X) = conj(B).
    cdef bint conjugate_rhs = conjugated and not transposed
    explain_route(queue, TOO_LARGE, "%s trsmBatched" if p.batch > 1 else "%s trsm",
                  library.blas_name)
    if p.alpha != NULL or conjugate_rhs or p.x != p.b:
        launch_rhs_kernel(queue, p, "scale_rhs", conjugate_rhs)
    solve_in_place(queue, p, stays_left or not p.left_side, transposed, conjugated)
    if p.alpha != NULL or conjugate_rhs:
        launch_rhs_kernel(queue, p, "finish_solution", conjugate_rhs)


cdef void launch_rhs_kernel(Queue* queue, const Trsm* p, const char* kernel,
                            uint8_t conjugated) noexcept nogil:
    cdef Alpha alpha = make_alpha(p)
    cdef int64_t size = p.batch * p.n * p.k
    launch_kernel(queue, Grid(min(ceil_divide(size, 1024), 4096), 256, 0, False),
                  pack_arguments(&size, &conjugated, &alpha, &p.b, &p.x),
                  "device/adapters.cu:%s<%s>", kernel, get_type_name(p.dtype))


cdef void solve_in_place(Queue* queue, const Trsm* p, bint on_left, bint transposed,
                         bint conjugated) noexcept nogil:
    cdef void* handle = get_blas_handle(queue)
    cdef const Constants* c = &library.constants
    cdef int side = c.left if on_left else c.right
    cdef int uplo = c.upper if p.lower else c.lower
    cdef int trans = c.no_transpose if not transposed else c.adjoint if conjugated else c.transposed
    cdef int diag = c.unit if p.diag else c.non_unit
    cdef int n = <int>p.n, dtype = p.dtype
    cdef int rows = <int>(p.n if on_left else p.k), columns = <int>(p.k if on_left else p.n)
    cdef Scalar alpha = make_real_scalar(p.dtype, 1)
    if queue.status == OK and p.batch == 1:
        check_status(queue, BLAS, library.trsm[dtype](
            handle, side, uplo, trans, diag, rows, columns, &alpha, p.a, n, p.x, rows), "trsm")
        return

    cdef int64_t start = 0, count = min(p.batch, <int64_t>LIBRARY_BATCH)
    cdef void** triangles = <void**>allocate(queue, 2 * count * sizeof(void*))
    cdef void** rhs = triangles + count
    while start < p.batch and queue.status == OK:
        count = min(count, p.batch - start)
        fill_pointer_array(queue, p.dtype, count, p.n * p.n,
                           advance(p.a, start * p.n * p.n, p.dtype), triangles)
        fill_pointer_array(queue, p.dtype, count, p.n * p.k,
                           advance(p.x, start * p.n * p.k, p.dtype), rhs)
        if queue.status == OK:
            check_status(queue, BLAS, library.trsm_batched[dtype](
                handle, side, uplo, trans, diag, rows, columns, &alpha, triangles, n, rhs, rows,
                <int>count), "batched trsm")
        start += count
