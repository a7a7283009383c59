"""Symmetric indefinite factorization on the CPU."""

from libc.stdint cimport int32_t, int64_t

from jaxshim.core.problems cimport slice_sytrf
from jaxshim.core.types cimport advance
from jaxshim.cpu.runtime.crossovers cimport PIVOTED_SIZES, should_use_lanes, should_use_scalars
from jaxshim.cpu.runtime.elements cimport (
    NAN_OR_INF,
    classify_hermitian_magnitude,
    has_unsafe_reciprocal,
    make_diagonal_real,
)
from jaxshim.cpu.runtime.layout cimport COPY_UPPER, LOWER_TO_UPPER, UPPER_TO_LOWER, copy_matrix
from jaxshim.cpu.runtime.library cimport (
    AnyScalar,
    Integer,
    SytrfFunction,
    align_integers,
    count_integer_workspace,
    decode_lwork,
    get_library,
    has_wide_integers,
    read_integer,
)
from jaxshim.cpu.runtime.plan cimport (
    Resources,
    Work,
    add_fallback_plan,
    make_lane_plan,
    make_per_matrix_plan,
    make_reflector_plan,
)

cdef enum:
    MAX_SCALAR_ORDER = 16  # for one matrix at a time


cdef Plan plan_sytrf(const Sytrf* p) noexcept nogil:
    cdef double n = p.n
    cdef Work work = Work(p.dtype, p.batch, 4 * n * n, n * n * (n + 32))
    if should_use_lanes(&PIVOTED_SIZES, p.dtype, p.batch, p.n, p.n):
        return make_lane_plan(p, work)
    cdef Plan kernel_plan = make_per_matrix_plan(p, work)
    if p.n == 0 or should_use_scalars(p.n, MAX_SCALAR_ORDER):
        return kernel_plan
    cdef AnyScalar query_result
    call_library(p, &query_result, &query_result, &query_result, -1)
    cdef Integer lwork = decode_lwork(p.dtype, query_result, 1)
    cdef Plan plan = make_reflector_plan(run_library, p, work, lwork + count_integer_workspace(p.n),
                                         p.n * p.n, lwork)
    return add_fallback_plan(plan, kernel_plan)


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Sytrf p
    cdef void* pivots
    cdef int64_t i, j, pivot
    cdef bint was_finite
    for i in range(start, stop):
        p = slice_sytrf(<const Sytrf*>problem, i, 1)
        pivots = align_integers(advance(resources.workspace, resources.lwork, p.dtype))
        copy_matrix(resources, LOWER_TO_UPPER if p.lower else UPPER_TO_LOWER, p.dtype, p.a, p.ldl,
                    p.n, p.n)
        if p.hermitian:
            make_diagonal_real(p.dtype, p.ldl, p.n)
        was_finite = is_finite(&p)
        p.info[0] = call_library(&p, p.ldl, pivots, resources.workspace, resources.lwork)
        # LAPACK takes the reciprocals of tiny pivots, and its blocked code leaves stale entries in
        # the column of a zero one. It can also lose an infinite entry.
        if is_finite(&p) != was_finite or was_finite and (p.info[0] > 0 or has_unsafe_pivot(&p)):
            resources.kernel(problem, i, i + 1, resources.workspace)
            continue
        if p.lower:
            copy_matrix(resources, UPPER_TO_LOWER, p.dtype, p.ldl, p.ldl, p.n, p.n)
        else:
            copy_matrix(resources, LOWER_TO_UPPER, p.dtype, p.ldl, p.ldl, p.n, p.n)
            copy_matrix(resources, COPY_UPPER, p.dtype, p.ldl, p.ldl, p.n, p.n)
        for j in range(p.n):
            pivot = read_integer(pivots, j, has_wide_integers())
            p.pivots[j] = <int32_t>(pivot - (pivot > 0))


cdef inline bint is_finite(const Sytrf* p) noexcept nogil:
    return classify_hermitian_magnitude(p.dtype, p.ldl, p.n, p.lower) != NAN_OR_INF


cdef inline bint has_unsafe_pivot(const Sytrf* p) noexcept nogil:
    """Return whether a pivot, or the off-diagonal of a 2 x 2 one, has an unsafe reciprocal."""
    cdef void* off_diagonal = advance(p.ldl, 1 if p.lower else p.n, p.dtype)
    return (has_unsafe_reciprocal(p.dtype, p.ldl, p.n, p.n + 1)
            or has_unsafe_reciprocal(p.dtype, off_diagonal, p.n - 1, p.n + 1))


cdef int32_t call_library(const Sytrf* p, void* a, void* pivots, void* work,
                          Integer lwork) noexcept nogil:
    cdef Integer n = p.n, info = 0
    cdef SytrfFunction factor = (get_library().hetrf[<int>p.dtype] if p.hermitian
                                 else get_library().sytrf[<int>p.dtype])
    factor("L" if p.lower else "U", &n, a, &n, pivots, work, &lwork, &info)
    return <int32_t>info
