"""Hermitian eigendecomposition on the CPU."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from jaxshim.core.problems cimport NOT_FINITE, slice_syevd
from jaxshim.core.types cimport advance, get_item_size, get_real_dtype, is_complex
from jaxshim.core.workspace cimport (
    Workspace,
    compute_syevd_workspace,
    compute_syevr_workspace,
    count_total_entries,
)
from jaxshim.cpu.drivers.residual cimport is_probably_orthonormal
from jaxshim.cpu.runtime.crossovers cimport (
    SYEVD_BY_COLUMNS,
    SYEVD_SIZES,
    should_use_columns,
    should_use_lanes,
    should_use_low_memory,
)
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.elements cimport (
    MODERATE,
    NAN_OR_INF,
    Magnitude,
    classify_hermitian_magnitude,
    classify_magnitude,
    fill_nan,
    flush_results,
    make_diagonal_real,
)
from jaxshim.cpu.runtime.layout cimport TRANSPOSE, copy_matrix
from jaxshim.cpu.runtime.library cimport (
    MAX_QR_ITERATION_ORDER,
    AnyScalar,
    Integer,
    align_integers,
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
    make_reflector_plan,
    plan_for_all_cores,
)
from jaxshim.cpu.simd.table cimport StridedVectors

cdef enum:
    MAX_BLOCK_SIZE = 64  # of reflectors, in unmqr; a smaller matrix gains nothing from blocks

# LAPACK's arrays, in the order of the workspace. If heevd scales a matrix and then fails, it scales
# back `info` - 1 eigenvalues, though that `info` encodes a range of rows and can reach n (n + 2).
# So `w` is not the caller's, and is followed by workspace, which is at least that long and no
# longer in use.
cdef struct Arrays:
    void* a  # column-major
    void* w
    void* vectors  # only for syevr, which does not work in place
    void* work
    void* rwork
    void* iwork


cdef Plan plan_syevd(const Syevd* p) noexcept nogil:
    return plan_for_all_cores(<Planner>choose_route, p)


cdef Plan choose_route(const Syevd* p) noexcept nogil:
    cdef double n = p.n
    cdef Work work = Work(p.dtype, p.batch, 2 * n * n, n * n * (64 + n * (6 if p.compute_v else 1)))
    if should_use_lanes(&SYEVD_SIZES, p.dtype, p.batch, p.n, p.n):
        return make_lane_plan(p, work)
    if should_use_columns(&SYEVD_BY_COLUMNS, p.dtype, p.batch, p.n, p.n):
        return make_column_plan(can_flush, p, work)
    cdef Workspace sizes = query_workspace(p)
    cdef int64_t workspace = p.n * (p.n
                                    + 1) + count_vector_workspace(p) + count_total_entries(sizes)
    return make_reflector_plan(run_library, p, work, workspace, p.n * p.n, <Integer>sizes.scalars)


cdef bint can_flush(const void* problem, int64_t index) noexcept nogil:
    cdef Syevd p = slice_syevd(<const Syevd*>problem, index, 1)
    return classify_hermitian_magnitude(p.dtype, p.a, p.n, not p.lower) == MODERATE


cdef void run_library(const void* problem, int64_t start, int64_t stop,
                      const Resources* resources) noexcept nogil:
    cdef Workspace sizes = compute_min_workspace(<const Syevd*>problem)
    sizes.scalars = resources.lwork
    cdef Syevd p
    cdef int64_t i
    for i in range(start, stop):
        p = slice_syevd(<const Syevd*>problem, i, 1)
        p.info[0] = decompose_one(&p, resources, sizes) if p.n > 0 else 0
        if p.info[0] != 0:
            fill_nan(get_real_dtype(p.dtype), p.w, p.n)
            fill_nan(p.dtype, p.v, p.n * p.n)


cdef bint uses_syevr(const Syevd* p) noexcept nogil:
    """Return whether to use syevr, whose relatively robust representations need O(n) workspace."""
    return (p.compute_v
            and should_use_low_memory(compute_syevd_workspace(is_complex(p.dtype), p.n, True)))


cdef int64_t count_vector_workspace(const Syevd* p) noexcept nogil:
    """Return the entries for syevr's eigenvectors and their supports, or 0 for syevd."""
    return p.n * p.n + count_integer_workspace(2 * p.n) if uses_syevr(p) else 0


cdef Workspace compute_min_workspace(const Syevd* p) noexcept nogil:
    if uses_syevr(p):
        return compute_syevr_workspace(is_complex(p.dtype), p.n)
    return compute_syevd_workspace(is_complex(p.dtype), p.n, p.compute_v)


cdef Workspace query_workspace(const Syevd* p) noexcept nogil:
    cdef Workspace sizes = compute_min_workspace(p)
    cdef AnyScalar[3] query_results
    if p.n > 0:
        call_library(p, Arrays(NULL, p.w, NULL, &query_results[0], &query_results[1],
                               &query_results[2]), Workspace(-1, -1, -1))
        sizes.scalars = decode_lwork(p.dtype, query_results[0],
                                     sizes.scalars + count_unmqr_workspace(p))
    return sizes


cdef int64_t count_unmqr_workspace(const Syevd* p) noexcept nogil:
    """Return the extra entries with which heevd applies its reflectors in blocks.

    That is far faster, but its workspace query returns too little for it.
    """
    if is_complex(p.dtype) and p.compute_v and p.n >= MAX_BLOCK_SIZE:
        return MAX_BLOCK_SIZE * (p.n + MAX_BLOCK_SIZE + 1)
    return 0


cdef int32_t decompose_one(const Syevd* p, const Resources* resources,
                           Workspace sizes) noexcept nogil:
    """Decompose the single matrix of `p`, and return its `info`."""
    cdef Arrays x
    x.a = resources.workspace
    x.w = advance(x.a, p.n * p.n, p.dtype)
    x.vectors = advance(x.w, p.n, p.dtype)
    x.work = advance(x.vectors, count_vector_workspace(p), p.dtype)
    x.rwork = advance(x.work, <size_t>sizes.scalars, p.dtype)
    x.iwork = align_integers(advance(x.rwork, <size_t>sizes.reals, get_real_dtype(p.dtype)))
    load_matrix(p, resources, x.a)
    cdef Magnitude magnitude = classify_hermitian_magnitude(p.dtype, x.a, p.n, p.lower)
    if magnitude == NAN_OR_INF:
        return NOT_FINITE
    flush_results(magnitude == MODERATE)
    cdef int32_t info = call_library(p, x, sizes)
    if uses_syevr(p):
        memcpy(x.a, x.vectors, p.n * p.n * get_item_size(p.dtype))
    if p.compute_v and (p.n > MAX_QR_ITERATION_ORDER
                        or uses_syevr(p)) and (info != 0 or not is_valid_result(p, x)):
        load_matrix(p, resources, x.a)
        info = call_syev(p, x, <Integer>sizes.scalars)
    memcpy(p.w, x.w, p.n * get_item_size(get_real_dtype(p.dtype)))
    if info == 0 and p.compute_v:
        get_kernels(p.dtype).normalize_phases(StridedVectors(x.a, p.n, p.n, p.n, 1),
                                              StridedVectors(NULL, 0, 0, 0, 0))
        copy_matrix(resources, TRANSPOSE, p.dtype, x.a, p.v, p.n, p.n)
    return info


cdef void load_matrix(const Syevd* p, const Resources* resources,
                      void* column_major) noexcept nogil:
    copy_matrix(resources, TRANSPOSE, p.dtype, p.a, column_major, p.n, p.n)
    make_diagonal_real(p.dtype, column_major, p.n)


cdef bint is_valid_result(const Syevd* p, Arrays x) noexcept nogil:
    """Return whether `x` has finite eigenvalues and orthonormal eigenvectors.

    On rare matrices, syevd and syevr return NaN or lose orthogonality with `info` 0.
    """
    return (classify_magnitude(get_real_dtype(p.dtype), x.w, p.n) != NAN_OR_INF
            and is_probably_orthonormal(p.dtype, <int>p.n, <int>p.n, x.a, x.work))


cdef int32_t call_syev(const Syevd* p, Arrays x, Integer lwork) noexcept nogil:
    """Run syev's QR iteration, which is slower but needs less workspace. Return `info`."""
    cdef const char* uplo = "L" if p.lower else "U"
    cdef Integer n = p.n, info = 0
    if is_complex(p.dtype):
        get_library().heev[<int>get_real_dtype(p.dtype)](
            "V", uplo, &n, x.a, &n, x.w, x.work, &lwork, x.rwork, &info)
    else:
        get_library().syev[<int>p.dtype]("V", uplo, &n, x.a, &n, x.w, x.work, &lwork, &info)
    return <int32_t>info


cdef int32_t call_library(const Syevd* p, Arrays x, Workspace sizes) noexcept nogil:
    cdef const char* job = "V" if p.compute_v else "N"
    cdef const char* uplo = "L" if p.lower else "U"
    cdef Integer n = p.n, found = 0, info = 0, lwork = <Integer>sizes.scalars
    cdef Integer lrwork = <Integer>sizes.reals, liwork = <Integer>sizes.integers
    cdef double zero = 0  # in either precision
    cdef void* support = align_integers(advance(x.vectors, n * n, p.dtype))
    if uses_syevr(p) and is_complex(p.dtype):
        get_library().heevr[<int>get_real_dtype(p.dtype)](
            job, "A", uplo, &n, x.a, &n, &zero, &zero, &n, &n, &zero, &found, x.w, x.vectors, &n,
            support, x.work, &lwork, x.rwork, &lrwork, x.iwork, &liwork, &info)
    elif uses_syevr(p):
        get_library().syevr[<int>p.dtype](job, "A", uplo, &n, x.a, &n, &zero, &zero, &n, &n, &zero,
                                          &found, x.w, x.vectors, &n, support, x.work, &lwork,
                                          x.iwork, &liwork, &info)
    elif is_complex(p.dtype):
        get_library().heevd[<int>get_real_dtype(p.dtype)](
            job, uplo, &n, x.a, &n, x.w, x.work, &lwork, x.rwork, &lrwork, x.iwork, &liwork, &info)
    else:
        get_library().syevd[<int>p.dtype](job, uplo, &n, x.a, &n, x.w, x.work, &lwork, x.iwork,
                                          &liwork, &info)
    return <int32_t>info
