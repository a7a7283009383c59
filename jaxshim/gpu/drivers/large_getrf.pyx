"""Blocked LU factorization of one matrix at a time, with the whole device.

Own kernels factor each narrow panel, and BLAS updates the trailing matrix. While that exceeds the
cache, panels are grouped into a wide stage, and the update of the columns past the stage is
deferred to its end.
"""

from libc.stdint cimport int32_t, int64_t

from jaxshim.core.status cimport OK
from jaxshim.core.types cimport COMPLEX128, FLOAT32, advance, get_item_size
from jaxshim.gpu.runtime.interface cimport (
    MAX_BLOCKS,
    POLLING_THREAD_COUNT,
    Scalar,
    get_mailbox_bytes,
    get_panel_row_bytes,
    get_row_moves_bytes,
    pack_arguments,
)
from jaxshim.gpu.runtime.library cimport BLAS, Constants, library, make_real_scalar
from jaxshim.gpu.runtime.queue cimport (
    Grid,
    allocate,
    ceil_divide,
    check_status,
    copy_on_device,
    count_multiprocessors,
    fill_with_zeros,
    get_blas_handle,
    get_type_name,
    launch_kernel,
)

cdef enum:
    # Communication between blocks takes almost 1 us, about the cost of 256 more rows in one block.
    ONE_BLOCK_ROWS = 320
    MIN_BLOCK_ROWS = 128
    SHORT_ROWS = 128  # up to this, launch overhead dominates, so panels are wide
    SHARED_PANEL_BYTES = 37 * 1024  # the other blocks' candidate rows use the rest
    TALL_WIDTH = 8
    TALL_THREADS = 1024
    COLUMN_THREADS = 64
    PRODUCT_DEPTH = 8
    # Up to this many entries, gemm's host overhead exceeds the device time.
    SMALL_PRODUCT = 1 << 19
    STAGE_WIDTH = 512
    CACHED_BYTES = 40 * 1024 * 1024

# One matrix, and the state that its panels share.
cdef struct Factorization:
    Queue* queue
    const Getrf* p
    void* handle
    void* lu
    int32_t* pivots
    int32_t* info
    void* moves
    int width
    size_t row_bytes  # the size of a PanelRow
    int max_blocks
    int max_threads  # per block, with one row per thread in registers
    void* mailbox
    void* tall_panel  # NULL if there is a thread for every row


cdef void factor_sequentially(Queue* queue, const Getrf* p) noexcept nogil:
    cdef Factorization f
    cdef int64_t i, size = p.m * p.n
    f.queue, f.p, f.handle = queue, p, get_blas_handle(queue)
    f.max_blocks = min(MAX_BLOCKS, count_multiprocessors(queue))
    f.width = 32 if p.dtype == FLOAT32 or p.dtype != COMPLEX128 and p.m <= SHORT_ROWS else 16
    f.max_threads = 512 if f.width * get_item_size(p.dtype) > 128 else 1024
    cdef bint is_tall = p.m > f.max_blocks * f.max_threads
    if is_tall:
        f.width = TALL_WIDTH
    f.row_bytes = get_panel_row_bytes(f.width, get_item_size(p.dtype))
    f.mailbox = allocate(queue, get_mailbox_bytes(f.row_bytes))
    f.moves = allocate(queue, get_row_moves_bytes(f.width))
    f.tall_panel = allocate(queue, p.m * f.row_bytes if is_tall else 0)

    copy_on_device(queue, p.a, p.lu, p.batch * size * get_item_size(p.dtype))
    for i in range(p.batch):
        f.lu = advance(p.lu, i * size, p.dtype)
        f.pivots = p.pivots + i * min(p.m, p.n)
        f.info = p.info + i if p.info else NULL
        if p.m > ONE_BLOCK_ROWS:
            fill_with_zeros(queue, <int32_t*>f.mailbox, get_mailbox_bytes(f.row_bytes) // 4)
        factor_matrix(&f)


cdef void factor_matrix(const Factorization* f) noexcept nogil:
    cdef int m = <int>f.p.m, n = <int>f.p.n, steps = min(m, n)
    cdef int start = 0, stage_start, stage_end, width
    cdef bint is_cached
    while start < steps and f.queue.status == OK:
        is_cached = <int64_t>(m - start) * (n - start) * get_item_size(f.p.dtype) <= CACHED_BYTES
        stage_start = start
        stage_end = n if is_cached or steps - start <= STAGE_WIDTH else start + STAGE_WIDTH
        while start < min(stage_end, steps):
            width = min(f.width, steps - start)
            factor_panel(f, start, width)
            exchange_rows(f, start, width, stage_end)
            subtract_product(f, start, start + width, stage_end)
            start += width
        if stage_end < n:
            solve_for_rows(f, stage_start, stage_end)
            subtract_product(f, stage_start, stage_end, n)


cdef void factor_panel(const Factorization* f, int start, int width) noexcept nogil:
    cdef int m = <int>f.p.m, n = <int>f.p.n, height = m - start
    cdef int rows_per_block = <int>(32 * ceil_divide(height, 32))
    if height > ONE_BLOCK_ROWS:
        rows_per_block = <int>max(<int64_t>MIN_BLOCK_ROWS,
                                  32 * ceil_divide(height, 32 * f.max_blocks))
    cdef bint is_shared = (height > rows_per_block
                           and rows_per_block * f.row_bytes <= SHARED_PANEL_BYTES)
    cdef bint is_tall = height > f.max_blocks * f.max_threads
    if not is_shared and height > rows_per_block:
        rows_per_block = max(rows_per_block, POLLING_THREAD_COUNT)
    cdef Grid grid = Grid(ceil_divide(height, rows_per_block), rows_per_block, 0,
                          height > rows_per_block)
    if not (is_shared or is_tall):
        launch_kernel(f.queue, grid, pack_arguments(&m, &n, &start, &width, &f.lu, &f.pivots,
                                                    &f.info, &f.moves, &f.mailbox),
                      "device/lu/by_grid.cu:factor_panel_in_registers<%s, %d, %d>",
                      get_type_name(f.p.dtype), f.width, f.max_threads)
        return
    grid.threads = POLLING_THREAD_COUNT if is_shared else TALL_THREADS
    grid.shared_bytes = rows_per_block * f.row_bytes if is_shared else 0
    launch_kernel(f.queue, grid,
                  pack_arguments(&m, &n, &start, &width, &f.lu, &f.pivots, &f.info, &f.moves,
                                 &f.mailbox, &rows_per_block, &f.tall_panel),
                  "device/lu/by_grid.cu:factor_panel_in_memory<%s, %d, %d, %d>",
                  get_type_name(f.p.dtype), f.width, grid.threads, is_shared)


cdef void exchange_rows(const Factorization* f, int start, int width,
                        int solved_end) noexcept nogil:
    cdef int n = <int>f.p.n
    launch_kernel(f.queue, Grid(ceil_divide(n - width, COLUMN_THREADS), COLUMN_THREADS, 0, False),
                  pack_arguments(&n, &start, &width, &solved_end, &f.lu, &f.moves),
                  "device/lu/by_grid.cu:exchange_rows<%s, %d, %d>", get_type_name(f.p.dtype),
                  f.width, COLUMN_THREADS)


cdef inline void* get_entry_address(const Factorization* f, int64_t row,
                                    int64_t column) noexcept nogil:
    return advance(f.lu, row * f.p.n + column, f.p.dtype)


cdef void subtract_product(const Factorization* f, int start, int end,
                           int last) noexcept nogil:
    """A[end:, end:last] -= L[end:, start:end] U[start:end, end:last]; gemm sees it transposed."""
    cdef int m = <int>f.p.m, n = <int>f.p.n, no_transpose = library.constants.no_transpose
    cdef Scalar one = make_real_scalar(f.p.dtype, 1), minus_one = make_real_scalar(f.p.dtype, -1)
    if f.queue.status != OK or end >= min(m, last):
        return
    if end - start == f.width and <int64_t>(m - end) * (last - end) <= SMALL_PRODUCT:
        launch_kernel(
            f.queue,
            Grid(ceil_divide(m - end, PRODUCT_DEPTH) * ceil_divide(last - end, COLUMN_THREADS),
                 COLUMN_THREADS, 0, False), pack_arguments(&m, &n, &end, &last, &f.lu),
            "device/lu/by_grid.cu:subtract_panel_product<%s, %d, %d, %d>", get_type_name(f.p.dtype),
            f.width, COLUMN_THREADS, PRODUCT_DEPTH)
    else:
        check_status(f.queue, BLAS, library.gemm[<int>f.p.dtype](
            f.handle, no_transpose, no_transpose, last - end, m - end, end - start, &minus_one,
            get_entry_address(f, start, end), n, get_entry_address(f, end, start), n, &one,
            get_entry_address(f, end, end), n), "gemm")


cdef void solve_for_rows(const Factorization* f, int start, int end) noexcept nogil:
    """U[start:end, end:] = L[start:end, start:end]⁻¹ A[start:end, end:], all transposed."""
    cdef const Constants* c = &library.constants
    cdef int n = <int>f.p.n
    cdef Scalar one = make_real_scalar(f.p.dtype, 1)
    if f.queue.status == OK:
        check_status(f.queue, BLAS, library.trsm[<int>f.p.dtype](
            f.handle, c.right, c.upper, c.no_transpose, c.unit, n - end, end - start, &one,
            get_entry_address(f, start, start), n, get_entry_address(f, start, end), n), "trsm")
