from libc.stdint cimport int64_t

from jaxshim.core.types cimport DType
from jaxshim.core.workspace cimport Workspace


cdef extern from "jaxshim/cpu/runtime/crossovers.h" nogil:
    ctypedef struct Crossover:
        int[4] single, batched
        int max_dimension

    ctypedef struct ColumnCrossover:
        int[4] single, batched
        int max_tall_aspect, max_wide_aspect

    const Crossover POTRF_SIZES, GETRF_SIZES, TRSM_SIZES, GESV_SIZES, GEMM_SIZES, UPDATE_SIZES
    const Crossover QR_SIZES, SYEVD_SIZES, GESDD_SIZES, REDUCTION_SIZES, NONSYMMETRIC_SIZES
    const Crossover PIVOTED_QR_SIZES, ORMQR_SIZES, PIVOTED_SIZES, SUBSTITUTION_SIZES, BAND_SIZES
    const Crossover FEW_RHS_SIZES
    const ColumnCrossover QR_BY_COLUMNS, SYEVD_BY_COLUMNS, GESDD_BY_COLUMNS, REDUCTION_BY_COLUMNS

cdef enum Route:
    MEASURED
    KERNEL
    COLUMNS
    BLOCKS
    LIBRARY
    LOW_MEMORY  # the library, with drivers that avoid the divide-and-conquer workspace

cdef void force_route(Route forced) noexcept nogil
# Returns whether the lane kernel is fastest for `batch` matrices of `rows` x `columns`.
cdef bint should_use_lanes(const Crossover* crossover, DType dtype, int64_t batch, int64_t rows,
                           int64_t columns) noexcept nogil
cdef bint should_use_columns(const ColumnCrossover* crossover, DType dtype, int64_t batch,
                             int64_t rows, int64_t columns) noexcept nogil
cdef bint should_use_rhs_lanes(DType dtype, int64_t batch, int64_t n, int64_t k) noexcept nogil
cdef bint should_factor_by_rows(DType dtype, int64_t m, int64_t n, int cores) noexcept nogil
cdef bint should_solve_by_rows(DType dtype, int64_t n, int64_t k) noexcept nogil
cdef bint should_use_blocked_qr(DType dtype, int64_t m, int64_t n) noexcept nogil
# Returns whether to use the scalar kernel instead of the library, for `size` up to `limit`.
cdef bint should_use_scalars(double size, int limit) noexcept nogil
# Returns whether the workspace `divide_and_conquer` is too large for the library's integers.
cdef bint should_use_low_memory(Workspace divide_and_conquer) noexcept nogil
