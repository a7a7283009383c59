"""Triangular solve on the CPU."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from jaxshim.core.problems cimport make_triangular_solve_problem, slice_trsm
from jaxshim.core.types cimport FLOAT32, advance, get_item_size, get_real_dtype, is_complex
from jaxshim.cpu.runtime.crossovers cimport (
    FEW_RHS_SIZES,
    TRSM_SIZES,
    should_solve_by_rows,
    should_use_lanes,
    should_use_rhs_lanes,
)
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.elements cimport (
    conjugate_entries,
    get_entry,
    has_unsafe_reciprocal,
    set_entry,
)
from jaxshim.cpu.runtime.layout cimport COPY, copy_matrix
from jaxshim.cpu.runtime.library cimport AnyScalar, Integer, get_library
from jaxshim.cpu.runtime.plan cimport (
    RHS_KERNEL,
    Resources,
    Work,
    align_kernel_workspace,
    count_kernel_workspace,
    make_column_plan,
    make_lane_plan,
    make_library_plan,
    make_scalar_plan,
)

cdef enum:
    PANEL_VECTORS = 4  # as wide as a register tile
    # A longer substitution is faster on the library's threads.
    MAX_SERIAL_PRODUCTS = 256 * 256 * 256


cdef Plan plan_trsm(const Trsm* p) noexcept nogil:
    cdef double n = p.n
    cdef Work work = Work(p.dtype, p.batch if p.n * p.k > 0 else 0, n * (n + 2 * p.k),
                          n * n * p.k / 2)
    if p.n == 0 or p.k == 0 or is_alpha_zero(p):
        return make_scalar_plan(write_zeros, p, work, 0)
    if should_use_rhs_lanes(p.dtype, p.batch, p.n, p.k):
        return plan_rhs_panels(p)
    cdef bint by_rows = should_solve_by_rows(p.dtype, p.n, p.k)
    if should_use_lanes(&FEW_RHS_SIZES if by_rows else &TRSM_SIZES, p.dtype, p.batch, p.n,
                        max(p.n, p.k)):
        return make_lane_plan(p, work)
    if by_rows:
        return make_column_plan(NULL, p, work)
    return make_library_plan(run_library, p, work, 0)


cdef Plan plan_rhs_panels(const Trsm* p) noexcept nogil:
    """Return a plan whose items are panels of right-hand sides, so threads can share a matrix."""
    cdef double n = p.n, width = get_panel_width(p)
    cdef Work work = Work(p.dtype, p.batch * count_panels(p), 2 * n * width, n * n * width / 2)
    cdef Plan plan = make_scalar_plan(run_rhs_panels, p, work, 0)
    plan.engine, plan.workspace = RHS_KERNEL, count_panel_bytes(p)
    return plan


cdef size_t count_panel_bytes(const Trsm* p) noexcept nogil:
    return get_kernels(p.dtype).solve_rhs_panel(p, 0, get_panel_width(p), NULL)


cdef int64_t count_substitution_workspace(DType dtype, int64_t n, int64_t k,
                                          bint has_threads) noexcept nogil:
    cdef bint is_too_long = has_threads and n * n * k > MAX_SERIAL_PRODUCTS
    cdef Trsm p = make_triangular_solve_problem(dtype, True, True, False, False, False, 1, n, k,
                                                NULL, NULL, NULL)
    if should_solve_by_rows(dtype, n, k):
        return count_kernel_workspace(dtype,
                                      get_kernels(dtype).run_per_matrix[p.routine](&p, 0, 0, NULL))
    if is_too_long or not should_use_rhs_lanes(dtype, 1, n, k):
        return 0
    return count_kernel_workspace(dtype, count_panel_bytes(&p))


cdef void solve_lu_triangle(DType dtype, bint with_l, const void* lu, bint is_column_major, void* x,
                            int64_t n, int64_t k, bint has_threads, void* scratch) noexcept nogil:
    cdef Trsm p = make_triangular_solve_problem(dtype, True, with_l != is_column_major,
                                                is_column_major, False, with_l, 1, n, k, lu, x, x)
    cdef Resources resources = Resources(align_kernel_workspace(scratch), NULL, 1, 0, NULL, NULL)
    if should_solve_by_rows(dtype, n, k):
        get_kernels(dtype).run_per_matrix[p.routine](&p, 0, 1, resources.workspace)
    elif count_substitution_workspace(dtype, n, k, has_threads) > 0:
        run_rhs_panels(&p, 0, count_panels(&p), &resources)
    else:
        run_library(&p, 0, 1, &resources)


cdef inline int64_t get_panel_width(const Trsm* p) noexcept nogil:
    return min(p.k, <int64_t>PANEL_VECTORS * get_kernels(p.dtype).lanes)


cdef inline int64_t count_panels(const Trsm* p) noexcept nogil:
    return (p.k + get_panel_width(p) - 1) // get_panel_width(p)


cdef bint is_alpha_zero(const Trsm* p) noexcept nogil:
    """Return whether `p.alpha` is zero, by its bits: the caller may treat subnormals as zero."""
    cdef const unsigned int* single = <const unsigned int*>p.alpha
    cdef const unsigned long long* wide = <const unsigned long long*>p.alpha
    cdef int last = 1 if is_complex(p.dtype) else 0
    if p.alpha == NULL:
        return False
    if get_real_dtype(p.dtype) == FLOAT32:
        return (single[0] | single[last]) << 1 == 0
    return (wide[0] | wide[last]) << 1 == 0


cdef void write_zeros(const void* problem, int64_t start, int64_t stop,
                      const Resources* _resources) noexcept nogil:
    """As in BLAS, a zero `alpha` gives zeros whatever `a` and `b` hold."""
    cdef const Trsm* p = <const Trsm*>problem
    cdef int64_t size = p.n * p.k
    if size > 0:
        memset(advance(p.x, start * size, p.dtype), 0,
               (stop - start) * size * get_item_size(p.dtype))


cdef void run_rhs_panels(const void* problem, int64_t start, int64_t stop,
                         const Resources* resources) noexcept nogil:
    cdef const Trsm* p = <const Trsm*>problem
    cdef Trsm one
    cdef int64_t panel, first, width = get_panel_width(p), panels = count_panels(p)
    for panel in range(start, stop):
        one, first = slice_trsm(p, panel // panels, 1), panel % panels * width
        get_kernels(p.dtype).solve_rhs_panel(&one, first, min(width, p.k - first),
                                             resources.workspace)


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Trsm p
    cdef int64_t i
    for i in range(start, stop):
        p = slice_trsm(<const Trsm*>problem, i, 1)
        if p.alpha != NULL and get_entry(p.dtype, p.alpha, 0) != 1:
            get_kernels(p.dtype).scale_rhs(&p)
        else:
            copy_matrix(resources, COPY, p.dtype, p.b, p.x, p.n, p.k)
        if not p.diag and has_unsafe_reciprocal(p.dtype, p.a, p.n, p.n + 1):
            get_kernels(p.dtype).run_scalar_trsm(&p)
        else:
            solve_with_blas(&p, p.a, p.x)


cdef void solve_with_blas(const Trsm* p, const void* a, void* x) noexcept nogil:
    """BLAS is column-major, so both matrices are transposed, which swaps the side and the triangle.
    """
    cdef Integer n = p.n, step = 1
    cdef Integer rows = p.k if p.left_side else p.n, columns = p.n if p.left_side else p.k
    cdef AnyScalar one
    set_entry(p.dtype, &one, 0, 1)
    # A single right-hand side has the same layout in both orders, so it stays on the left.
    cdef bint is_vector = p.k == 1
    cdef bint transposed = p.trans_a != (is_vector and p.left_side)
    cdef bint conjugated = p.conj_a and is_complex(p.dtype)
    cdef const char* uplo = "U" if p.lower else "L"
    cdef const char* trans = "N" if not transposed else "C" if conjugated else "T"
    cdef const char* diag = "U" if p.diag else "N"

    # BLAS cannot conjugate without transposing, but conj(A) X = B is A conj(X) = conj(B).
    if conjugated and not transposed:
        conjugate_entries(p.dtype, x, p.n * p.k)
    if is_vector:
        get_library().trsv[<int>p.dtype](uplo, trans, diag, &n, a, &n, x, &step)
    else:
        get_library().trsm[<int>p.dtype]("R" if p.left_side else "L", uplo, trans, diag, &rows,
                                         &columns, &one, a, &n, x, &rows)
    if conjugated and not transposed:
        conjugate_entries(p.dtype, x, p.n * p.k)
