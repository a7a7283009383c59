"""Householder QR on the CPU: the reflectors, their product, or both at once."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from jaxshim.core.problems cimport (
    GEQP3,
    GEQRF,
    ORGQR,
    PIVOTED_QR,
    QR,
    QR_WITHOUT_Q,
    is_pivoted_qr,
    slice_qr,
)
from jaxshim.core.types cimport advance, get_real_dtype, is_complex
from jaxshim.cpu.drivers.tall cimport (
    TallQr,
    count_blocked_qr_workspace,
    factor_in_blocks,
    multiply_by_q,
)
from jaxshim.cpu.runtime.crossovers cimport (
    PIVOTED_QR_SIZES,
    QR_BY_COLUMNS,
    QR_SIZES,
    should_use_columns,
    should_use_lanes,
)
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.elements cimport (
    MODERATE,
    NAN_OR_INF,
    classify_magnitude,
    flush_results,
    has_tiny_column,
    set_identity,
)
from jaxshim.cpu.runtime.layout cimport COPY_UPPER, TRANSPOSE, copy_matrix, copy_square
from jaxshim.cpu.runtime.library cimport (
    AnyScalar,
    Block,
    Integer,
    add_product,
    align_integers,
    convert_indices,
    count_integer_workspace,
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

cdef enum:
    MAX_UNFLUSHED_REFLECTORS = 4  # with up to this many, rounding errors do not become subnormal


cdef Plan plan_qr(const Qr* p) noexcept nogil:
    return plan_for_all_cores(<Planner>choose_route, p)


cdef Plan choose_route(const Qr* p) noexcept nogil:
    cdef int64_t width = max(p.n, p.q_columns)
    cdef double entries = <double>p.m * (p.n + p.q_columns)
    cdef Work work = Work(p.dtype, p.batch, 2 * entries, entries * (p.k + 8))
    if entries == 0 and not (is_pivoted_qr(p) and p.n > 0):
        work.batch = 0
    if p.n > 0 and should_use_lanes(&PIVOTED_QR_SIZES if is_pivoted_qr(p) else &QR_SIZES, p.dtype,
                                    p.batch, p.m, width):
        return make_lane_plan(p, work)
    if p.k == 0:
        return make_library_plan(run_empty, p, work, 0)
    if not is_pivoted_qr(p) and should_use_columns(&QR_BY_COLUMNS, p.dtype, p.batch, p.m, width):
        return make_column_plan(can_flush, p, work)
    cdef Integer lwork = query_lwork(p)
    cdef int64_t workspace = (0 if is_q_formed_in_place(p)
                              else p.m * width) + p.k + lwork + count_block_workspace(p)
    if is_pivoted_qr(p):
        workspace += 2 * p.n + count_integer_workspace(p.n)
    return make_reflector_plan(run_library, p, work, workspace, p.m * p.n, lwork)


cdef inline bint forms_q(const Qr* p) noexcept nogil:
    return p.routine in (ORGQR, QR, PIVOTED_QR)


cdef inline bint is_wide(const Qr* p) noexcept nogil:
    return p.routine in (QR, QR_WITHOUT_Q) and p.n >= 2 * p.m


cdef int64_t count_block_workspace(const Qr* p) noexcept nogil:
    cdef bint is_reduced = p.routine == QR and p.q_columns == p.n
    return count_blocked_qr_workspace(p.dtype, p.m, p.n) if is_reduced else 0


cdef bint is_q_formed_in_place(const Qr* p) noexcept nogil:
    """Return whether Q is square, so that it is formed in `p.q` and transposed in place."""
    return p.n <= p.m == p.q_columns and p.q != p.a


cdef bint can_flush(const void* problem, int64_t index) noexcept nogil:
    cdef Qr p = slice_qr(<const Qr*>problem, index, 1)
    return (p.routine != ORGQR and is_moderate(&p, p.a)
            and not has_tiny_column(p.dtype, p.a, p.m, p.n, False))


cdef void run_empty(const void* problem, int64_t start, int64_t stop,
                    const Resources* _resources) noexcept nogil:
    cdef Qr p
    cdef int64_t i, j
    for i in range(start, stop):
        p = slice_qr(<const Qr*>problem, i, 1)
        set_identity(p.dtype, p.q, p.m, p.q_columns)
        for j in range(p.n if is_pivoted_qr(&p) else 0):
            p.permutation[j] = <int32_t>j


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Qr p
    cdef int64_t i
    for i in range(start, stop):
        p = slice_qr(<const Qr*>problem, i, 1)
        if is_wide(&p):
            decompose_wide(p, resources)
        else:
            decompose_one(p, resources)


cdef bint is_moderate(const Qr* p, const void* a) noexcept nogil:
    return p.k > MAX_UNFLUSHED_REFLECTORS and classify_magnitude(p.dtype, a, p.m * p.n) == MODERATE


cdef Integer query_lwork(const Qr* p) noexcept nogil:
    cdef Integer m = p.m, n = p.n, k = p.k, columns = p.q_columns
    cdef Integer query_flag = -1, info = 0, size = 1
    cdef AnyScalar query_result
    if is_pivoted_qr(p):
        call_geqp3(p, &query_result, &query_result, &query_result, &query_result, -1, &query_result)
        size = decode_lwork(p.dtype, query_result, 3.0 * n + 1)
    elif p.routine != ORGQR:
        get_library().geqrf[<int>p.dtype](&m, &n, &query_result, &m, &query_result, &query_result,
                                          &query_flag, &info)
        size = decode_lwork(p.dtype, query_result, n)
    if forms_q(p) or is_wide(p):
        columns = max(columns, k)
        get_library().orgqr[<int>p.dtype](&m, &columns, &k, &query_result, &m, &query_result,
                                          &query_result, &query_flag, &info)
        size = max(size, decode_lwork(p.dtype, query_result, columns))
    return size


cdef void decompose_one(Qr p, const Resources* resources) noexcept nogil:
    cdef Integer m = p.m, n = p.n, k = p.k, columns = p.q_columns, lwork = resources.lwork, info = 0
    cdef void* column_major = p.q
    cdef void* scratch_tau = resources.workspace
    if not is_q_formed_in_place(&p):
        column_major = resources.workspace
        scratch_tau = advance(column_major, p.m * max(p.n, p.q_columns), p.dtype)
    cdef void* work = advance(scratch_tau, k, p.dtype)
    cdef void* tau = p.tau if p.tau != NULL else scratch_tau
    cdef bint moderate

    copy_matrix(resources, TRANSPOSE, p.dtype, p.a, column_major, m, n)
    if is_pivoted_qr(&p):
        factor_with_pivoting(&p, column_major, tau, work, lwork)
    elif p.routine != ORGQR:
        moderate = is_moderate(&p, column_major)
        flush_results(moderate and not has_tiny_column(p.dtype, column_major, m, n, True))
        if moderate and count_block_workspace(&p) > 0:
            decompose_tall(&p, resources, TallQr(p.dtype, m, n, column_major, tau,
                                                 advance(work, lwork, p.dtype), work, lwork))
            return
        get_library().geqrf[<int>p.dtype](&m, &n, column_major, &m, tau, work, &lwork, &info)
        if not moderate and has_spurious_nan(&p, column_major, tau):
            copy_matrix(resources, TRANSPOSE, p.dtype, p.a, column_major, m, n)
            get_kernels(p.dtype).run_scalar_geqrf(m, n, column_major, tau)
    if p.routine in (GEQRF, GEQP3):
        copy_matrix(resources, TRANSPOSE, p.dtype, column_major, p.r, n, m)
    elif p.routine != ORGQR:
        extract_r(&p, resources, column_major)
    if forms_q(&p):
        get_library().orgqr[<int>p.dtype](&m, &columns, &k, column_major, &m, tau, work, &lwork,
                                          &info)
        copy_matrix(resources, TRANSPOSE, p.dtype, column_major, p.q, columns, m)


cdef void factor_with_pivoting(const Qr* p, void* a, void* tau, void* work,
                               Integer lwork) noexcept nogil:
    cdef void* rwork = advance(work, lwork, p.dtype)
    cdef void* order = align_integers(advance(rwork, 2 * p.n, get_real_dtype(p.dtype)))
    memset(order, 0, p.n * sizeof(Integer))  # which leaves every column free to move
    call_geqp3(p, a, order, tau, work, lwork, rwork)
    convert_indices(order, p.permutation, p.n)


cdef void call_geqp3(const Qr* p, void* a, void* order, void* tau, void* work, Integer lwork,
                     void* rwork) noexcept nogil:
    cdef Integer m = p.m, n = p.n, info = 0
    if is_complex(p.dtype):
        get_library().complex_geqp3[<int>get_real_dtype(p.dtype)](
            &m, &n, a, &m, order, tau, work, &lwork, rwork, &info)
    else:
        get_library().geqp3[<int>p.dtype](&m, &n, a, &m, order, tau, work, &lwork, &info)


cdef bint has_spurious_nan(const Qr* p, const void* factors, const void* tau) noexcept nogil:
    """Return whether `factors` or `tau` is not finite although `p.a` is.

    MKL's complex reflectors can be NaN near the underflow and overflow thresholds.
    """
    cdef int64_t size = p.m * p.n
    return (is_complex(p.dtype) and max(classify_magnitude(p.dtype, factors, size),
                                        classify_magnitude(p.dtype, tau, p.k)) == NAN_OR_INF
            != classify_magnitude(p.dtype, p.a, size))


cdef void decompose_tall(const Qr* p, const Resources* resources, TallQr tall) noexcept nogil:
    factor_in_blocks(&tall)
    extract_r(p, resources, tall.a)
    multiply_by_q(&tall, NULL, p.q, True)


cdef void decompose_wide(Qr p, const Resources* resources) noexcept nogil:
    """Factor the wide matrix of `p`.

    Q depends only on the leading square, and the rest of R is one product, Qᴴ A.
    """
    cdef Integer m = p.m, n = p.n, rest = n - m
    cdef Qr square = p
    square.routine, square.n, square.q_columns = QR, m, m
    square.a = square.r = advance(resources.workspace, p.k + resources.lwork, p.dtype)
    if p.routine == QR_WITHOUT_Q:
        square.q = advance(square.r, p.m * p.m, p.dtype)
    copy_square(p.dtype, p.a, n, square.r, m, m)
    decompose_one(square, resources)
    copy_square(p.dtype, square.r, m, p.r, n, m)
    flush_results(False)  # the rest may be far smaller than the square
    add_product(p.dtype, "NC", rest, m, m, 1, Block(advance(p.a, m, p.dtype), n),
                Block(square.q, m), 0, Block(advance(p.r, m, p.dtype), n))


cdef void extract_r(const Qr* p, const Resources* resources, void* factors) noexcept nogil:
    if p.r_rows < p.m:
        get_kernels(p.dtype).transpose(factors, p.m, p.r, p.n, p.n, p.r_rows)
    else:
        copy_matrix(resources, TRANSPOSE, p.dtype, factors, p.r, p.n, p.m)
    copy_matrix(resources, COPY_UPPER, p.dtype, p.r, p.r, p.r_rows, p.n)
