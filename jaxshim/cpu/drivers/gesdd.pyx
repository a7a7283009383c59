"""Singular value decomposition on the CPU."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

from jaxshim.core.problems cimport NOT_FINITE, make_gesdd_problem, slice_gesdd
from jaxshim.core.types cimport advance, get_item_size, get_real_dtype, is_complex
from jaxshim.core.workspace cimport (
    Workspace,
    compute_gesdd_workspace,
    compute_gesvd_workspace,
    count_total_entries,
)
from jaxshim.cpu.drivers.residual cimport is_probably_orthonormal
from jaxshim.cpu.drivers.tall cimport (
    TallQr,
    count_blocked_qr_workspace,
    factor_in_blocks,
    multiply_by_q,
)
from jaxshim.cpu.runtime.crossovers cimport (
    GESDD_BY_COLUMNS,
    GESDD_SIZES,
    should_use_columns,
    should_use_lanes,
    should_use_low_memory,
)
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.elements cimport (
    MODERATE,
    NAN_OR_INF,
    Magnitude,
    classify_magnitude,
    fill_nan,
    find_max_component,
    flush_results,
    set_identity,
)
from jaxshim.cpu.runtime.layout cimport COPY, TRANSPOSE, copy_matrix
from jaxshim.cpu.runtime.library cimport (
    MAX_QR_ITERATION_ORDER,
    AnyScalar,
    Block,
    Integer,
    add_product,
    align_integers,
    decode_lwork,
    get_library,
)
from jaxshim.cpu.runtime.plan cimport (
    Planner,
    Resources,
    Work,
    make_column_plan,
    make_lane_plan,
    make_library_plan,
    make_reflector_plan,
    plan_for_all_cores,
)
from jaxshim.cpu.simd.table cimport StridedVectors

# LAPACK's arrays, column-major. It is faster on tall matrices, so it is given the transpose of a
# wide one. A square matrix is not transposed, since the accuracy of small singular values depends
# on which side is graded.
cdef struct Arrays:
    void* a
    void* u
    void* vh
    void* work
    void* rwork
    void* iwork  # NULL if the workspace is too small for divide and conquer

cdef struct Row:
    double size
    int64_t index

cdef enum:
    GRADING_RATIO = 8  # the factor by which a row must exceed one above it
    MAX_BLOCK_SIZE = 64  # of reflectors


cdef Plan plan_gesdd(const Gesdd* p) noexcept nogil:
    return plan_for_all_cores(<Planner>choose_route, p)


cdef Plan choose_route(const Gesdd* p) noexcept nogil:
    cdef int64_t k = min(p.m, p.n), u_columns = p.u_columns, vh_rows = p.vh_rows
    cdef int64_t vectors = p.m * u_columns + vh_rows * p.n
    cdef double entries = <double>p.m * p.n + vectors
    cdef Work work = Work(p.dtype, p.batch, entries + p.m * p.n, k * (128.0 * k + 4 * entries))
    cdef int64_t rows = max(p.m, vh_rows), columns = max(p.n, u_columns)
    if k > 0 and should_use_lanes(&GESDD_SIZES, p.dtype, p.batch, rows, columns):
        return make_lane_plan(p, work)
    if k == 0:
        return make_library_plan(run_empty, p, work, 0)
    if should_use_columns(&GESDD_BY_COLUMNS, p.dtype, p.batch, rows, columns):
        return make_column_plan(can_flush, p, work)
    cdef int copies = 2 if is_input_aliased(p) else 1
    cdef Workspace sizes = query_workspace(p)
    cdef int64_t workspace = (count_row_workspace(p) + copies * p.m * p.n
                              + count_triangle_workspace(p) + count_total_entries(sizes))
    return make_reflector_plan(run_library, p, work, workspace, p.m * p.n, <Integer>sizes.scalars)


cdef int64_t count_row_workspace(const Gesdd* p) noexcept nogil:
    """Return the entries that `sort_graded_rows` needs, rounded up to preserve alignment."""
    return 16 * ((p.m + 3) // 4) if p.m < p.n else 0


cdef int64_t count_triangle_workspace(const Gesdd* p) noexcept nogil:
    """Return the entries that `decompose_triangle` needs, or 0 if it does not apply to `p`."""
    cdef int64_t k = min(p.m, p.n)
    if max(p.m, p.n) < 4 * k or (p.compute_uv and p.full_matrices):
        return 0
    return k * (2 * k + 1) + count_block_workspace(p)


cdef int64_t count_block_workspace(const Gesdd* p) noexcept nogil:
    return count_blocked_qr_workspace(p.dtype, max(p.m, p.n), min(p.m, p.n)) if p.compute_uv else 0


cdef bint is_input_aliased(const Gesdd* p) noexcept nogil:
    """Return whether a result aliases `p.a`, in which case a retry needs a copy."""
    return p.compute_uv and (p.u == p.a or p.vh == p.a)


cdef bint has_rectangular_u(const Gesdd* p) noexcept nogil:
    """Return whether U is not square, so that LAPACK must write it to the workspace.

    A square factor is transposed in place in its result array.
    """
    return 0 < p.u_columns < p.m


cdef bint can_flush(const void* problem, int64_t index) noexcept nogil:
    cdef Gesdd p = slice_gesdd(<const Gesdd*>problem, index, 1)
    return classify_magnitude(p.dtype, p.a, p.m * p.n) == MODERATE


cdef void run_empty(const void* problem, int64_t start, int64_t stop,
                    const Resources* _resources) noexcept nogil:
    cdef Gesdd p
    cdef int64_t i
    for i in range(start, stop):
        p = slice_gesdd(<const Gesdd*>problem, i, 1)
        set_identity(p.dtype, p.u, p.m, p.u_columns)
        set_identity(p.dtype, p.vh, p.vh_rows, p.n)
        p.info[0] = 0


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Workspace sizes = compute_min_workspace(<const Gesdd*>problem)
    sizes.scalars = resources.lwork
    cdef Gesdd p
    cdef int64_t i
    for i in range(start, stop):
        p = slice_gesdd(<const Gesdd*>problem, i, 1)
        p.info[0] = decompose_one(p, resources, sizes)
        if p.info[0] != 0:
            fill_nan(p.dtype, p.u, p.m * p.u_columns)
            fill_nan(get_real_dtype(p.dtype), p.s, min(p.m, p.n))
            fill_nan(p.dtype, p.vh, p.vh_rows * p.n)


cdef Workspace compute_min_workspace(const Gesdd* p) noexcept nogil:
    """Return the minimum workspace for `p`. Only divide and conquer needs integers."""
    cdef Workspace sizes = compute_gesdd_workspace(is_complex(p.dtype), p.m, p.n, p.compute_uv)
    if not should_use_low_memory(sizes):
        return sizes
    # The size without vectors: gesvd omits the triangle if the workspace is too small for it.
    return compute_gesvd_workspace(is_complex(p.dtype), p.m, p.n, False)


cdef Workspace query_workspace(const Gesdd* p) noexcept nogil:
    cdef Workspace sizes = compute_min_workspace(p)
    cdef AnyScalar query_result
    if sizes.integers == 0:  # its query would add a triangle
        query_result.wide[0] = 0
        sizes.scalars += min(<double>MAX_BLOCK_SIZE * (p.m + p.n), <double>p.k * p.k)
    else:
        call_gesdd(p, Arrays(NULL, NULL, NULL, &query_result, NULL, NULL), -1)
    sizes.scalars = decode_lwork(p.dtype, query_result, sizes.scalars)
    return sizes


cdef int32_t decompose_one(Gesdd p, const Resources* resources, Workspace sizes) noexcept nogil:
    """Decompose the single matrix of `p`, and return its `info`."""
    cdef int64_t m = p.m, n = p.n, u_columns = p.u_columns
    cdef Row* rows = <Row*>resources.workspace
    cdef void* scratch = advance(rows, count_row_workspace(&p), p.dtype)
    cdef Arrays arrays = Arrays(scratch, p.vh, p.u, NULL, NULL, NULL)
    cdef Magnitude magnitude = classify_magnitude(p.dtype, p.a, m * n)
    if magnitude == NAN_OR_INF:
        return NOT_FINITE
    flush_results(magnitude == MODERATE)
    cdef void* triangle = advance(arrays.a, m * n, p.dtype)
    if is_input_aliased(&p):
        copy_matrix(resources, COPY, p.dtype, p.a, triangle, m, n)
        p.a, triangle = triangle, advance(triangle, m * n, p.dtype)
    if has_rectangular_u(&p):  # the matrix is no longer needed when U overwrites it
        arrays.a, arrays.u, arrays.vh = p.u, scratch, p.vh
    elif m >= n:
        arrays.u, arrays.vh = p.u, p.vh
    arrays.work = advance(triangle, count_triangle_workspace(&p), p.dtype)
    arrays.rwork = advance(arrays.work, <size_t>sizes.scalars, p.dtype)
    if sizes.integers > 0:
        arrays.iwork = align_integers(advance(arrays.rwork, <size_t>sizes.reals,
                                              get_real_dtype(p.dtype)))

    cdef int32_t info = 0
    if m >= n or not sort_graded_rows(&p, rows):
        rows = NULL
    load_tall(&p, resources, rows, arrays.a)
    if count_triangle_workspace(&p) > 0 and magnitude == MODERATE:
        info = decompose_triangle(p, arrays, triangle, resources.lwork)
    elif not try_divide_and_conquer(&p, arrays, resources.lwork):
        load_tall(&p, resources, rows, arrays.a)
        info = call_gesvd(&p, arrays, resources.lwork)
    if info != 0 or not p.compute_uv:
        return info
    if m >= n:
        get_kernels(p.dtype).normalize_phases(StridedVectors(arrays.u, u_columns, m, m, 1),
                                              StridedVectors(arrays.vh, n, n, 1, n))
        copy_matrix(resources, TRANSPOSE, p.dtype, arrays.u, p.u, u_columns, m)
        copy_matrix(resources, TRANSPOSE, p.dtype, arrays.vh, p.vh, n, n)
    else:
        if rows != NULL:
            restore_rows(&p, rows, scratch)
        get_kernels(p.dtype).normalize_phases(StridedVectors(p.u, m, m, 1, m),
                                              StridedVectors(p.vh, m, n, n, 1))
    return 0


cdef bint sort_graded_rows(const Gesdd* p, Row* rows) noexcept nogil:
    """Return whether a wide matrix has small rows above large ones, and if so sort `rows`.

    `rows` then lists the largest first. Unsorted, the small rows would be lost to rounding errors
    in the decomposition of the transpose.
    """
    cdef double min_size = INFINITY
    cdef bint is_graded = False
    cdef int64_t i
    for i in range(p.m):
        rows[i] = Row(find_max_component(p.dtype, advance(p.a, i * p.n, p.dtype), p.n), i)
        is_graded |= rows[i].size > <int>GRADING_RATIO * min_size
        min_size = min(min_size, rows[i].size)
    if is_graded:
        qsort(rows, p.m, sizeof(Row), compare_rows)
    return is_graded


cdef int compare_rows(const void* first, const void* second) noexcept nogil:
    cdef Row a = (<const Row*>first)[0], b = (<const Row*>second)[0]
    return (a.size < b.size) - (a.size > b.size) or (a.index > b.index) - (a.index < b.index)


cdef void load_tall(const Gesdd* p, const Resources* resources, const Row* rows,
                    void* tall) noexcept nogil:
    cdef int64_t i
    if rows == NULL:
        copy_matrix(resources, TRANSPOSE if p.m >= p.n else COPY, p.dtype, p.a, tall, p.m, p.n)
        return
    for i in range(p.m):
        memcpy(advance(tall, i * p.n, p.dtype), advance(p.a, rows[i].index * p.n, p.dtype),
               p.n * get_item_size(p.dtype))


cdef void restore_rows(const Gesdd* p, const Row* rows, void* scratch) noexcept nogil:
    cdef int64_t i
    memcpy(scratch, p.u, p.m * p.m * get_item_size(p.dtype))
    for i in range(p.m):
        memcpy(advance(p.u, rows[i].index * p.m, p.dtype), advance(scratch, i * p.m, p.dtype),
               p.m * get_item_size(p.dtype))


cdef int32_t decompose_triangle(Gesdd p, Arrays tall, void* triangle,
                                Integer lwork) noexcept nogil:
    """Chan's SVD: if A = Q R and R = U S Vᴴ, then A = (Q U) S Vᴴ.

    gesdd does the same, but only after a scan for the norm that takes half of its time.
    """
    cdef Integer m = max(p.m, p.n), n = min(p.m, p.n), info = 0
    cdef int64_t size = <int64_t>n * n
    cdef Arrays square = tall
    square.a, square.u = triangle, advance(triangle, size, p.dtype)
    cdef void* tau = advance(square.u, size, p.dtype)
    cdef TallQr qr = TallQr(p.dtype, m, n, tall.a, tau, advance(tau, n, p.dtype), tall.work, lwork)
    cdef bint in_blocks = count_block_workspace(&p) > 0
    if in_blocks:
        factor_in_blocks(&qr)
    else:
        get_library().geqrf[<int>p.dtype](&m, &n, tall.a, &m, tau, tall.work, &lwork, &info)
    p = make_gesdd_problem(p.dtype, False, p.compute_uv, 1, n, n, p.a, p.u, p.s, p.vh, p.info)
    copy_triangle(&qr, triangle)
    if not try_divide_and_conquer(&p, square, lwork):
        copy_triangle(&qr, triangle)
        info = call_gesvd(&p, square, lwork)
    if info != 0 or not p.compute_uv:
        return <int32_t>info
    if in_blocks:
        multiply_by_q(&qr, square.u, tall.u, False)
    else:
        get_library().orgqr[<int>p.dtype](&m, &n, &n, tall.a, &m, tau, tall.work, &lwork, &info)
        add_product(p.dtype, "NN", m, n, n, 1, Block(tall.a, m), Block(square.u, n), 0,
                    Block(tall.u, m))
    return 0


cdef void copy_triangle(const TallQr* qr, void* triangle) noexcept nogil:
    cdef int64_t j
    memset(triangle, 0, <size_t>qr.n * qr.n * get_item_size(qr.dtype))
    for j in range(qr.n):
        memcpy(advance(triangle, j * qr.n, qr.dtype), advance(qr.a, j * qr.m, qr.dtype),
               (j + 1) * get_item_size(qr.dtype))


cdef bint try_divide_and_conquer(const Gesdd* p, Arrays x, Integer lwork) noexcept nogil:
    """Run gesdd on `x`, and return whether it succeeded and its vectors are orthonormal.

    Divide and conquer fails on rare matrices with clustered values, sometimes with `info` 0.
    """
    cdef int m = <int>max(p.m, p.n), n = <int>min(p.m, p.n)
    if x.iwork == NULL or call_gesdd(p, x, lwork) != 0:
        return False
    return (not p.compute_uv or n <= MAX_QR_ITERATION_ORDER
            or (classify_magnitude(get_real_dtype(p.dtype), p.s, n) != NAN_OR_INF
                and is_probably_orthonormal(p.dtype, m, n, x.u, x.work)
                and is_probably_orthonormal(p.dtype, n, n, x.vh, x.work)))


cdef int32_t call_gesdd(const Gesdd* p, Arrays x, Integer lwork) noexcept nogil:
    cdef Integer m = max(p.m, p.n), n = min(p.m, p.n), info = 0
    if is_complex(p.dtype):
        get_library().complex_gesdd[<int>get_real_dtype(p.dtype)](
            get_job(p), &m, &n, x.a, &m, p.s, x.u, &m, x.vh, &n, x.work, &lwork, x.rwork, x.iwork,
            &info)
    else:
        get_library().gesdd[<int>p.dtype](get_job(p), &m, &n, x.a, &m, p.s, x.u, &m, x.vh, &n,
                                          x.work, &lwork, x.iwork, &info)
    return <int32_t>info


cdef int32_t call_gesvd(const Gesdd* p, Arrays x, Integer lwork) noexcept nogil:
    """Run gesvd's QR iteration, which is slower but needs less workspace. Return `info`."""
    cdef Integer m = max(p.m, p.n), n = min(p.m, p.n), info = 0
    if is_complex(p.dtype):
        get_library().complex_gesvd[<int>get_real_dtype(p.dtype)](
            get_job(p), get_job(p), &m, &n, x.a, &m, p.s, x.u, &m, x.vh, &n, x.work, &lwork,
            x.rwork, &info)
    else:
        get_library().gesvd[<int>p.dtype](get_job(p), get_job(p), &m, &n, x.a, &m, p.s, x.u, &m,
                                          x.vh, &n, x.work, &lwork, &info)
    return <int32_t>info


cdef inline const char* get_job(const Gesdd* p) noexcept nogil:
    if not p.compute_uv:
        return "N"
    return "A" if p.full_matrices else "S"
