"""Copies matrices to and from the vendor's decompositions, in chunks of bounded size."""

from jaxshim.core.types cimport get_complex_dtype, get_real_dtype
from jaxshim.gpu.runtime.crossovers cimport MAX_ENTRIES_MEASURED_IN_BLOCK, MAX_LAUNCH_BOUND_ENTRIES
from jaxshim.gpu.runtime.interface cimport (
    CHECK_BYTES_PER_ROW,
    FULL,
    NO_SCALING,
    ROWS_PER_BLOCK,
    ROW_TEAM,
    SCALE,
    SCALE_AND_PERTURB,
    TILE,
    TILE_THREADS,
    WARP,
    pack_arguments,
)
from jaxshim.gpu.runtime.queue cimport (
    Grid,
    allocate,
    ceil_divide,
    fill_with_zeros,
    get_chunk_size,
    get_type_name,
    launch_kernel,
)

cdef enum:
    NARROW_TILE = 4
    THREADS = 256
    PRODUCT_ENTRIES = 1024


cdef Guard open_guard(Queue* queue, DType dtype, int64_t batch, int64_t entries) noexcept nogil:
    """Return a guard for one chunk of `batch`, where each matrix needs `entries` of workspace."""
    cdef int64_t count = get_chunk_size(dtype, batch, entries)
    return Guard(queue, dtype, count,
                 <MaxMagnitudes*>allocate(queue, count * sizeof(MaxMagnitudes)), NULL, NULL, 0)


cdef Guard slice_guard(const Guard* guard, int64_t start, int64_t count) noexcept nogil:
    """Return the guard for `count` matrices from `start`.

    `guard` must have no column scaling, and its values must not be finished yet.
    """
    return Guard(guard.queue, guard.dtype, count, guard.sizes + start, NULL, NULL, guard.band)


cdef void enable_column_scaling(Guard* guard, int64_t columns) noexcept nogil:
    guard.column_sizes = allocate(guard.queue, guard.count * columns * sizeof(int64_t))


cdef void* allocate_per_matrix(const Guard* guard, int64_t entries) noexcept nogil:
    return allocate(guard.queue, guard.count * entries * get_item_size(guard.dtype))


cdef void scale_and_copy(const Guard* guard, View source, View destination, Part part,
                         Scaling scaling) noexcept nogil:
    cdef int64_t entries = source.rows * source.columns
    if (guard.column_sizes == NULL and entries <= MAX_ENTRIES_MEASURED_IN_BLOCK
            and is_launch_bound(guard, entries)):
        launch_copy(guard, source, destination, part, scaling, True)
        return
    cdef int width = choose_tile_width(source)
    cdef int blocks_per_column = <int>min(ceil_divide(source.rows, 2 * TILE * TILE // width), 1024)
    fill_with_zeros(guard.queue, <int32_t*>guard.sizes, guard.count * sizeof(MaxMagnitudes) // 4)
    fill_with_zeros(guard.queue, <int32_t*>guard.column_sizes, 2 * guard.count * source.columns)
    launch_kernel(guard.queue,
                  Grid(guard.count * blocks_per_column * ceil_divide(source.columns, width),
                       TILE_THREADS, 0, False),
                  pack_arguments(&source, &part, &guard.band, &blocks_per_column, &guard.sizes,
                                 &guard.column_sizes), "device/guards.cu:measure_matrices<%s, %d>",
                  get_type_name(guard.dtype), width)
    copy_matrices(guard, source, destination, part, scaling)


cdef void copy_matrices(const Guard* guard, View source, View destination, Part part,
                        Scaling scaling) noexcept nogil:
    launch_copy(guard, source, destination, part, scaling, False)


cdef void launch_copy(const Guard* guard, View source, View destination, Part part, Scaling scaling,
                      bint measures) noexcept nogil:
    cdef int width = choose_tile_width(destination)
    cdef int64_t tiles = (ceil_divide(destination.rows, TILE * TILE // width)
                          * ceil_divide(destination.columns, width))
    cdef int32_t* info = NULL if scaling in (SCALE, SCALE_AND_PERTURB) else guard.info
    launch_kernel(guard.queue, Grid(guard.count * tiles, TILE_THREADS, 0, False),
                  pack_arguments(&source, &destination, &part, &scaling, &guard.band, &guard.sizes,
                                 &guard.column_sizes, &info),
                  "device/guards.cu:copy_matrices<%s, %d, %d>", get_type_name(guard.dtype), width,
                  measures)


cdef void* allocate_for_checks(const Guard* guard, int64_t n) noexcept nogil:
    return allocate(guard.queue, guard.count * n * CHECK_BYTES_PER_ROW)


cdef void check_eigenpairs(const Guard* guard, View a, const void* values, const void* vectors,
                           void* scratch, int32_t* info) noexcept nogil:
    cdef int n = <int>a.rows
    launch_kernel(guard.queue, make_row_team_grid(guard, n),
                  pack_arguments(&n, &values, &vectors, &scratch),
                  "device/residual_checks.cu:apply_probe<%s>", get_type_name(guard.dtype))
    launch_kernel(guard.queue, make_row_team_grid(guard, n),
                  pack_arguments(&a, &guard.sizes, &values, &vectors, &scratch, &info),
                  "device/residual_checks.cu:check_probe_residuals<%s>", get_type_name(guard.dtype))


cdef void check_eigenvalues(const Guard* guard, View a, bint is_hermitian, const void* values,
                            void* scratch, int32_t* info) noexcept nogil:
    cdef int n = <int>a.rows
    cdef DType real = get_real_dtype(guard.dtype)
    launch_kernel(guard.queue, make_row_team_grid(guard, n),
                  pack_arguments(&a, &guard.sizes, &values, &scratch),
                  "device/residual_checks.cu:compute_trace_residuals<%s, %s, %d>",
                  get_type_name(guard.dtype),
                  get_type_name(real if is_hermitian else get_complex_dtype(real)), is_hermitian)
    launch_kernel(guard.queue, Grid(guard.count, WARP, 0, False),
                  pack_arguments(&n, &scratch, &info),
                  "device/residual_checks.cu:check_trace_residuals<%s>", get_type_name(real))


cdef void finish_eigenvalues(Guard* guard, int n, void* values, void* vectors,
                             int32_t* info) noexcept nogil:
    guard.info = info
    launch_kernel(guard.queue, Grid(guard.count, THREADS, 0, False),
                  pack_arguments(&n, &guard.sizes, &values, &vectors, &info),
                  "device/guards.cu:finish_eigenvalues<%s, %d>", get_type_name(guard.dtype),
                  <int>THREADS)


cdef void finish_values(Guard* guard, int64_t length, void* values, int32_t* info) noexcept nogil:
    guard.info = info
    launch_kernel(guard.queue, Grid(guard.count, choose_thread_count(length), 0, False),
                  pack_arguments(&length, &guard.sizes, &values, &info),
                  "device/guards.cu:finish_values<%s>", get_type_name(get_real_dtype(guard.dtype)))


cdef void finish_vectors(const Guard* guard, View left, View to_left, View right,
                         View to_right) noexcept nogil:
    """Copy `left` and `right` to `to_left` and `to_right`, with normalized phases.

    Writing each column directly to the result saves launches, but the stores are not coalesced.
    """
    cdef int64_t columns = max(left.columns, right.columns), rows = max(left.rows, right.rows)
    cdef bint is_direct = rows <= TILE * TILE and is_launch_bound(guard, rows * columns)
    cdef View left_output = to_left if is_direct else left
    cdef View right_output = to_right if is_direct else right
    launch_kernel(guard.queue, Grid(guard.count * columns, choose_thread_count(rows), 0, False),
                  pack_arguments(&left, &left_output, &right, &right_output, &guard.info),
                  "device/vectors.cu:normalize_phases<%s>", get_type_name(guard.dtype))
    if not is_direct:
        copy_matrices(guard, left, to_left, FULL, NO_SCALING)
        copy_matrices(guard, right, to_right, FULL, NO_SCALING)


cdef void right_multiply(const Guard* guard, View q, View u) noexcept nogil:
    cdef int64_t blocks = guard.count * ceil_divide(q.rows, PRODUCT_ENTRIES // u.rows)
    launch_kernel(guard.queue, Grid(blocks, THREADS, 0, False), pack_arguments(&q, &u),
                  "device/vectors.cu:right_multiply<%s, %d>", get_type_name(guard.dtype),
                  <int>PRODUCT_ENTRIES)


cdef void set_identity(Queue* queue, DType dtype, int64_t batch, int64_t rows, int64_t columns,
                       void* a) noexcept nogil:
    cdef int64_t blocks = min(ceil_divide(batch * rows * columns, THREADS), 65536)
    launch_kernel(queue, Grid(blocks, THREADS, 0, False),
                  pack_arguments(&batch, &rows, &columns, &a), "device/vectors.cu:set_identity<%s>",
                  get_type_name(dtype))


cdef Grid make_row_team_grid(const Guard* guard, int n) noexcept nogil:
    return Grid(guard.count * ceil_divide(n, ROWS_PER_BLOCK), ROWS_PER_BLOCK * ROW_TEAM, 0, False)


cdef bint is_launch_bound(const Guard* guard, int64_t entries) noexcept nogil:
    return guard.count * entries <= MAX_LAUNCH_BOUND_ENTRIES


cdef int choose_tile_width(View a) noexcept nogil:
    """Return the tile width for `a`. Most of a square tile would be outside a thin matrix."""
    return NARROW_TILE if a.columns <= 2 * NARROW_TILE and a.rows > TILE * TILE else TILE


cdef int choose_thread_count(int64_t length) noexcept nogil:
    return <int>min(32 * ceil_divide(length, 256), 1024)
