"""Pivoted Cholesky factorization on the CPU."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from jaxshim.core.problems cimport NOT_FINITE, slice_pstrf
from jaxshim.core.types cimport advance, cdouble, get_item_size
from jaxshim.cpu.runtime.crossovers cimport PIVOTED_SIZES, should_use_lanes, should_use_scalars
from jaxshim.cpu.runtime.elements cimport (
    NAN_OR_INF,
    classify_magnitude,
    fill_nan,
    find_max_component,
    get_entry,
    get_ulp,
    make_diagonal_real,
    set_component,
    set_entry,
)
from jaxshim.cpu.runtime.layout cimport (
    COPY,
    COPY_UPPER,
    LOWER_TO_UPPER,
    UPPER_TO_LOWER,
    copy_matrix,
)
from jaxshim.cpu.runtime.library cimport (
    AnyScalar,
    Block,
    Integer,
    add_product,
    align_integers,
    convert_indices,
    count_integer_workspace,
    get_library,
)
from jaxshim.cpu.runtime.plan cimport (
    Resources,
    Work,
    make_lane_plan,
    make_library_plan,
    make_per_matrix_plan,
)
from jaxshim.cpu.simd.table cimport SEMIDEFINITE_SLACK

cdef enum:
    MAX_SCALAR_ORDER = 24  # for one matrix at a time


cdef Plan plan_pstrf(const Pstrf* p) noexcept nogil:
    cdef double n = p.n
    cdef Work work = Work(p.dtype, p.batch, 4 * n * n, n * n * (n / 3 + 16))
    if should_use_lanes(&PIVOTED_SIZES, p.dtype, p.batch, p.n, p.n):
        return make_lane_plan(p, work)
    if p.n == 0 or should_use_scalars(p.n, MAX_SCALAR_ORDER):
        return make_per_matrix_plan(p, work)
    return make_library_plan(run_library, p, work,
                             2 * p.n * (p.n + 1) + count_integer_workspace(p.n))


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Pstrf p
    cdef int64_t i
    for i in range(start, stop):
        p = slice_pstrf(<const Pstrf*>problem, i, 1)
        p.info[0] = factor_one(&p, resources)


cdef int32_t factor_one(const Pstrf* p, const Resources* resources) noexcept nogil:
    """Factor the single matrix of `p`, and return its `info`.

    As in potrf, LAPACK is given its lower triangle, which is the row-major upper one.
    """
    cdef Integer i, n = p.n, rank = 0, info = 0
    cdef void* original = resources.workspace
    cdef void* work = advance(original, 2 * n * n, p.dtype)
    cdef void* pivots = align_integers(advance(work, 2 * n, p.dtype))
    cdef AnyScalar default_tolerance
    copy_matrix(resources, LOWER_TO_UPPER if p.lower else COPY_UPPER, p.dtype, p.a, original, n, n)
    if p.lower:
        copy_matrix(resources, COPY_UPPER, p.dtype, original, original, n, n)
    make_diagonal_real(p.dtype, original, n)
    p.rank[0] = 0
    if classify_magnitude(p.dtype, original, n * n) == NAN_OR_INF:
        for i in range(n):
            p.permutation[i] = <int32_t>i
        fill_nan(p.dtype, p.c, n * n)
        return NOT_FINITE

    copy_matrix(resources, COPY, p.dtype, original, p.c, n, n)
    set_component(p.dtype, &default_tolerance, 0, -1)
    get_library().pstrf[<int>p.dtype]("L", &n, p.c, &n, pivots, &rank, &default_tolerance, work,
                                      &info)
    p.rank[0] = <int32_t>rank
    convert_indices(pivots, p.permutation, n)
    memset(advance(p.c, rank * n, p.dtype), 0, (n - rank) * n * get_item_size(p.dtype))
    info = 0 if rank == n or has_negligible_complement(p, original) else rank + 1
    if p.lower:
        copy_matrix(resources, UPPER_TO_LOWER, p.dtype, p.c, p.c, n, n)
    return <int32_t>info


cdef bint has_negligible_complement(const Pstrf* p, void* original) noexcept nogil:
    """Return whether the Schur complement of `original` is negligible.

    LAPACK checks only its diagonal.
    """
    cdef int64_t i, j, row, column, n = p.n, rank = p.rank[0], rest = n - rank
    cdef void* complement = advance(original, n * n, p.dtype)
    cdef Block below = Block(advance(p.c, rank, p.dtype), n)
    cdef double largest = 0
    cdef cdouble z
    for j in range(n):
        largest = max(largest, abs(get_entry(p.dtype, original, j * n + j).real))
    for j in range(rest):
        for i in range(rest):
            row, column = p.permutation[rank + i], p.permutation[rank + j]
            z = get_entry(p.dtype, original, min(row, column) * n + max(row, column))
            set_entry(p.dtype, complement, j * rest + i, z if row > column else z.conjugate())
    add_product(p.dtype, "NC", rest, rest, rank, -1, below, below, 1, Block(complement, rest))
    return (find_max_component(p.dtype, complement, rest * rest)
            <= largest * (get_ulp(p.dtype) / 2 * n * <int>SEMIDEFINITE_SLACK))
