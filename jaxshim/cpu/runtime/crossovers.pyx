"""Selects a vector kernel or the library. crossovers.h has the measured tables."""

from jaxshim.core.types cimport FLOAT32, get_item_size, is_complex
from jaxshim.core.workspace cimport fits_in_32_bits
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.library cimport has_wide_integers
from jaxshim.cpu.simd.table cimport MAX_SHORTER_SIDE

# A triangular solve with one right-hand side per lane is faster than the library up to
# MAX_RHS_ORDER. It is faster than the lane kernel from MIN_RHS_ORDER, if `b` fills MIN_RHS_VECTORS
# vectors.
cdef enum:
    MAX_RHS_ORDER = 256
    MIN_RHS_ORDER = 8
    MIN_RHS_VECTORS = 64
    # OpenBLAS is slow on the diagonal blocks with AVX-512, so the limit for real dtypes is higher.
    MAX_RHS_ORDER_AVX512 = 512
    # With too few right-hand sides for the lanes, the row kernel is faster up to this order.
    MAX_ROWS_ORDER = 512

# The row LU kernel is faster than the library on two cores up to this many bytes. The library
# scales with the core count, so the limit is divided by it. Above this aspect ratio their speeds
# are equal.
cdef enum:
    MAX_ROWS_LU_BYTES = 4 * 1024 * 1024
    MAX_ROWS_LU_ASPECT = 16

# Between these column counts, and from this aspect ratio, the recursive blocked QR is faster than
# geqrf and orgqr. It is not faster than a multithreaded geqrf alone.
cdef enum:
    MIN_BLOCKS_COLUMNS = 32
    MAX_BLOCKS_COLUMNS = 256
    MIN_BLOCKS_ASPECT = 16

# Bounds a kernel's workspace, which holds one matrix per lane.
cdef enum:
    MAX_KERNEL_ENTRIES = 256 * 256

cdef Route route


cdef bint should_use_lanes(const Crossover* crossover, DType dtype, int64_t batch, int64_t rows,
                           int64_t columns) noexcept nogil:
    if not 0 < rows * columns <= MAX_KERNEL_ENTRIES or max(rows, columns) > crossover.max_dimension:
        return False
    if route != MEASURED:
        return route == KERNEL
    if rows * columns <= crossover.single[<int>dtype] * crossover.single[<int>dtype]:
        return True
    # Unused lanes cost time too, so interpolate the crossover by their fraction.
    cdef int width = get_kernels(dtype).lanes
    cdef int64_t unused_lanes = (width - batch % width) % width
    cdef double unused_fraction = unused_lanes / max(<double>batch + unused_lanes - 1, 1.0)
    cdef double max_order = (unused_fraction * crossover.single[<int>dtype]
                             + (1 - unused_fraction) * crossover.batched[<int>dtype])
    return rows * columns <= max_order * max_order


cdef bint should_use_columns(const ColumnCrossover* crossover, DType dtype, int64_t batch,
                             int64_t rows, int64_t columns) noexcept nogil:
    if not 0 < min(rows, columns) <= MAX_SHORTER_SIDE:
        return False
    if route != MEASURED:
        return route == COLUMNS
    cdef int64_t max_order = (crossover.single[<int>dtype] if batch == 1
                              else crossover.batched[<int>dtype])
    if get_kernels(FLOAT32).lanes * sizeof(float) == 16:
        max_order //= 2
    return (rows * columns <= max_order * max_order and rows <= crossover.max_tall_aspect * columns
            and columns <= crossover.max_wide_aspect * rows)


cdef bint should_use_rhs_lanes(DType dtype, int64_t batch, int64_t n, int64_t k) noexcept nogil:
    cdef int width = get_kernels(dtype).lanes
    if route >= LIBRARY or 2 * k < width:
        return False
    if n > MAX_RHS_ORDER:
        return (n <= MAX_RHS_ORDER_AVX512 and k >= width and not is_complex(dtype)
                and width * get_item_size(dtype) == 64)
    return (n >= MIN_RHS_ORDER and k >= width and n * k >= MIN_RHS_VECTORS * width
            or not should_use_lanes(&TRSM_SIZES, dtype, batch, n, max(n, k)))


cdef bint should_factor_by_rows(DType dtype, int64_t m, int64_t n, int cores) noexcept nogil:
    cdef double size = <double>m * n * get_item_size(dtype)
    if not 0 < size <= MAX_ROWS_LU_BYTES:
        return False
    if route != MEASURED:
        return route == COLUMNS
    if get_kernels(FLOAT32).lanes * sizeof(float) == 16:
        size *= 32  # the limit is far lower with 16-byte vectors
    return (size * max(cores, 2) <= 2 * MAX_ROWS_LU_BYTES
            and max(m, n) <= MAX_ROWS_LU_ASPECT * min(m, n))


cdef bint should_solve_by_rows(DType dtype, int64_t n, int64_t k) noexcept nogil:
    return route < LIBRARY and n <= MAX_ROWS_ORDER and 2 * k < get_kernels(dtype).lanes


cdef bint should_use_blocked_qr(DType dtype, int64_t m, int64_t n) noexcept nogil:
    return (route < LIBRARY and MIN_BLOCKS_COLUMNS <= n <= MAX_BLOCKS_COLUMNS
            and m >= MIN_BLOCKS_ASPECT * n)


cdef bint should_use_scalars(double size, int limit) noexcept nogil:
    return route == COLUMNS or (route < LIBRARY and size <= limit)


cdef bint should_use_low_memory(Workspace divide_and_conquer) noexcept nogil:
    return route == LOW_MEMORY or not (has_wide_integers() or fits_in_32_bits(divide_and_conquer))


cdef void force_route(Route forced) noexcept nogil:
    global route
    route = forced
