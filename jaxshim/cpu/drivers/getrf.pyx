"""LU factorization with partial pivoting on the CPU."""

from libc.stdint cimport int64_t

from jaxshim.core.problems cimport slice_getrf
from jaxshim.core.types cimport DType, advance
from jaxshim.cpu.drivers.pivots cimport apply_pivots, exchange_rows
from jaxshim.cpu.drivers.trsm cimport count_substitution_workspace, solve_lu_triangle
from jaxshim.cpu.runtime.crossovers cimport GETRF_SIZES, should_factor_by_rows, should_use_lanes
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.elements cimport fill_nan, get_entry, has_unsafe_reciprocal
from jaxshim.cpu.runtime.layout cimport COPY, TRANSPOSE, copy_matrix, copy_square
from jaxshim.cpu.runtime.library cimport (
    Integer,
    align_integers,
    convert_indices,
    count_integer_workspace,
    get_library,
)
from jaxshim.cpu.runtime.plan cimport (
    COLUMN_KERNEL,
    align_kernel_workspace,
    count_kernel_workspace,
    get_machine_cores,
    make_lane_plan,
    make_library_plan,
    make_scalar_plan,
)
from jaxshim.cpu.simd.table cimport MAX_HASHED_ROWS

cdef enum:
    # The library's threads do not share one panel, and spin while it is transposed back.
    MAX_PANEL_COLUMNS = 64


cdef Plan plan_getrf(const Getrf* p) noexcept nogil:
    cdef double entries = <double>p.m * p.n
    cdef int64_t batch = p.batch if p.m > 0 or p.info else 0
    cdef Work work = Work(p.dtype, batch, 4 * entries, entries * min(p.m, p.n) / 2)
    if should_use_lanes(&GETRF_SIZES, p.dtype, p.batch, p.m, p.n):
        return make_lane_plan(p, work)
    cdef int64_t scratch_size = count_substitution_workspace(p.dtype, p.m, p.n,
                                                             True) if 0 < 4 * p.m <= p.n else 0
    cdef Getrf square = p[0]
    square.n = p.m
    if scratch_size > 0:
        return make_factoring_plan(run_wide, p, work, &square, 2 * p.m * p.m, scratch_size)
    cdef Plan plan = make_factoring_plan(run_per_matrix, p, work, p, p.m * p.n, 0)
    if p.n <= MAX_PANEL_COLUMNS:
        plan.unblocked = p.n * p.n
    return plan


cdef inline bint uses_row_kernel(const Getrf* p) noexcept nogil:
    return should_factor_by_rows(p.dtype, p.m, p.n, get_machine_cores())


cdef Plan make_factoring_plan(Body body, const void* problem, Work work, const Getrf* lu,
                              int64_t workspace, int64_t min_scratch) noexcept nogil:
    if not uses_row_kernel(lu):
        return make_library_plan(body, problem, work,
                                 workspace + max(min_scratch, count_integer_workspace(lu.k)))
    cdef int64_t scratch = count_kernel_workspace(lu.dtype,
                                                  get_kernels(lu.dtype).factor_lu_by_rows(lu, NULL))
    cdef Plan plan = make_scalar_plan(body, problem, work, workspace + max(min_scratch, scratch))
    plan.engine = COLUMN_KERNEL
    return plan


cdef void run_per_matrix(const void* problem, int64_t start, int64_t stop,
                         const Resources* resources) noexcept nogil:
    cdef Getrf p
    cdef LuOutcome outcome
    cdef int64_t i
    for i in range(start, stop):
        p = slice_getrf(<const Getrf*>problem, i, 1)
        outcome = LuOutcome(0, False)
        if p.m * p.n > 0:
            outcome = factor_in_workspace(&p, resources,
                                          advance(resources.workspace, p.m * p.n, p.dtype))
            copy_matrix(resources, TRANSPOSE if outcome.is_column_major else COPY, p.dtype,
                        resources.workspace, p.lu, p.n, p.m)
        store_info_and_permutation(&p, outcome.info)


cdef void run_wide(const void* problem, int64_t start, int64_t stop,
                   const Resources* resources) noexcept nogil:
    """Factor wide matrices [`start`, `stop`).

    L and the pivots depend only on the leading square, and U is L⁻¹ P A.
    """
    cdef Getrf p, square
    cdef LuOutcome outcome
    cdef void* lu = resources.workspace
    cdef int64_t i
    for i in range(start, stop):
        square = p = slice_getrf(<const Getrf*>problem, i, 1)
        square.n, square.a = p.m, advance(lu, p.m * p.m, p.dtype)
        copy_square(p.dtype, p.a, p.n, <void*>square.a, p.m, p.m)
        outcome = factor_in_workspace(&square, resources, advance(lu, 2 * p.m * p.m, p.dtype))
        copy_matrix(resources, TRANSPOSE if outcome.is_column_major else COPY, p.dtype, lu, lu, p.m,
                    p.m)
        copy_matrix(resources, COPY, p.dtype, p.a, p.lu, p.m, p.n)
        exchange_rows(p.dtype, p.lu, p.m, p.n, p.pivots)
        solve_lu_triangle(p.dtype, True, lu, False, p.lu, p.m, p.n, True,
                          advance(lu, 2 * p.m * p.m, p.dtype))
        copy_square(p.dtype, lu, p.m, p.lu, p.n, p.m)
        store_info_and_permutation(&p, outcome.info)


cdef void store_info_and_permutation(const Getrf* p, int32_t info) noexcept nogil:
    if p.info:
        p.info[0] = info
    if p.permutation:
        apply_pivots(p.pivots, p.k, p.permutation, p.m)


cdef LuOutcome factor_in_workspace(const Getrf* p, const Resources* resources,
                                   void* scratch) noexcept nogil:
    cdef Getrf one = p[0]
    # Blocked updates sum their products first, so a repeated row would not cancel exactly.
    if p.m <= min(p.n, MAX_HASHED_ROWS) and get_kernels(p.dtype).has_repeated_row(p.m, p.n, p.a):
        return factor_in_scalars(p, resources)
    if not uses_row_kernel(p):
        return factor_with_library(p, resources, scratch)
    one.lu = resources.workspace
    get_kernels(p.dtype).factor_lu_by_rows(&one, align_kernel_workspace(scratch))
    return LuOutcome(find_zero_pivot(p.dtype, one.lu, p.k, p.n), False)


cdef LuOutcome factor_in_scalars(const Getrf* p, const Resources* resources) noexcept nogil:
    cdef void* lu = resources.workspace
    copy_matrix(resources, COPY, p.dtype, p.a, lu, p.m, p.n)
    return LuOutcome(get_kernels(p.dtype).run_scalar_getrf(p.m, p.n, lu, p.pivots), False)


cdef int32_t find_zero_pivot(DType dtype, void* lu, int64_t k, int64_t stride) noexcept nogil:
    """Return the 1-based index of the first zero on the diagonal of `lu`, or 0 if there is none."""
    cdef int64_t j
    for j in range(k):
        if get_entry(dtype, lu, j * (stride + 1)) == 0:
            return <int32_t>j + 1
    return 0


cdef LuOutcome factor_with_library(const Getrf* p, const Resources* resources,
                                   void* scratch) noexcept nogil:
    cdef void* lu = resources.workspace
    cdef void* pivots = align_integers(scratch)
    cdef int64_t k = p.k
    cdef Integer m = p.m, n = p.n, info = 0
    copy_matrix(resources, TRANSPOSE, p.dtype, p.a, lu, p.m, p.n)
    get_library().getrf[<int>p.dtype](&m, &n, lu, &m, pivots, &info)
    if has_unsafe_reciprocal(p.dtype, lu, k, p.m + 1) or has_lost_pivot(p.dtype, lu, p.m, k):
        return factor_in_scalars(p, resources)
    propagate_nan(p.dtype, lu, p.m, p.n)
    convert_indices(pivots, p.pivots, k)
    return LuOutcome(find_zero_pivot(p.dtype, lu, k, p.m), True)


cdef bint has_lost_pivot(DType dtype, const void* column_major, int64_t m,
                         int64_t k) noexcept nogil:
    """Return whether a zero pivot of `column_major` has a nonzero entry below it.

    OpenBLAS records the row exchange for a subnormal pivot, but leaves a zero on the diagonal.
    """
    cdef int64_t i, j
    for j in range(k):
        for i in range(j + 1, m if get_entry(dtype, column_major, j * m + j) == 0 else 0):
            if get_entry(dtype, column_major, j * m + i) != 0:
                return True
    return False


cdef void propagate_nan(DType dtype, void* column_major, int64_t m, int64_t n) noexcept nogil:
    """Fill the submatrix of `column_major` below the first NaN pivot with NaN.

    OpenBLAS skips the division by a NaN pivot, and returns finite but incorrect factors.
    """
    cdef int64_t column, j
    for j in range(min(m, n)):
        if get_entry(dtype, column_major, j * m + j) != get_entry(dtype, column_major, j * m + j):
            for column in range(j, n):
                fill_nan(dtype, advance(column_major, column * m + j + 1, dtype), m - j - 1)
            return
