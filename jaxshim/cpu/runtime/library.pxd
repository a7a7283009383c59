# Fortran BLAS and LAPACK, which are column-major.
#
# One table supports libraries with 32-bit and with 64-bit integers. An `Integer` has 64 bits, and
# the former read its low half, which comes first. One that the library writes must start as 0. An
# array of integers is sized for 64-bit elements, and is read through `read_integer`.

from libc.stdint cimport int32_t, int64_t, uintptr_t

from jaxshim.core.types cimport DType
from jaxshim.cpu.runtime.governor cimport SetThreads

ctypedef int64_t Integer

ctypedef void (*PotrfFunction)(
    const char* uplo, Integer* n, void* a, Integer* lda, Integer* info) noexcept nogil
ctypedef void (*GetrfFunction)(
    Integer* m, Integer* n, void* a, Integer* lda, void* pivots, Integer* info) noexcept nogil
ctypedef void (*TrsmFunction)(
    const char* side, const char* uplo, const char* trans, const char* diag, Integer* m, Integer* n,
    const void* alpha, const void* a, Integer* lda, void* b, Integer* ldb) noexcept nogil
ctypedef void (*GemmFunction)(
    const char* trans_a, const char* trans_b, Integer* m, Integer* n, Integer* k, const void* alpha,
    const void* a, Integer* lda, const void* b, Integer* ldb, const void* beta, void* c,
    Integer* ldc) noexcept nogil
ctypedef void (*TrsvFunction)(
    const char* uplo, const char* trans, const char* diag, Integer* n, const void* a, Integer* lda,
    void* x, Integer* step) noexcept nogil
ctypedef void (*GeqrfFunction)(
    Integer* m, Integer* n, void* a, Integer* lda, void* tau, void* work, Integer* lwork,
    Integer* info) noexcept nogil
ctypedef void (*OrgqrFunction)(
    Integer* m, Integer* n, Integer* k, void* a, Integer* lda, const void* tau, void* work,
    Integer* lwork, Integer* info) noexcept nogil
ctypedef void (*Geqp3Function)(
    Integer* m, Integer* n, void* a, Integer* lda, void* order, void* tau, void* work,
    Integer* lwork, Integer* info) noexcept nogil
ctypedef void (*ComplexGeqp3Function)(
    Integer* m, Integer* n, void* a, Integer* lda, void* order, void* tau, void* work,
    Integer* lwork, void* rwork, Integer* info) noexcept nogil
ctypedef void (*OrmqrFunction)(
    const char* side, const char* trans, Integer* m, Integer* n, Integer* k, void* a, Integer* lda,
    const void* tau, void* c, Integer* ldc, void* work, Integer* lwork,
    Integer* info) noexcept nogil
ctypedef void (*PstrfFunction)(
    const char* uplo, Integer* n, void* a, Integer* lda, void* order, Integer* rank,
    void* tolerance, void* work, Integer* info) noexcept nogil
ctypedef void (*SytrfFunction)(
    const char* uplo, Integer* n, void* a, Integer* lda, void* pivots, void* work, Integer* lwork,
    Integer* info) noexcept nogil
ctypedef void (*GbsvFunction)(
    Integer* n, Integer* kl, Integer* ku, Integer* k, void* ab, Integer* ldab, void* pivots,
    void* b, Integer* ldb, Integer* info) noexcept nogil
ctypedef void (*PbtrfFunction)(
    const char* uplo, Integer* n, Integer* kd, void* ab, Integer* ldab,
    Integer* info) noexcept nogil
ctypedef void (*SyevdFunction)(
    const char* job, const char* uplo, Integer* n, void* a, Integer* lda, void* w, void* work,
    Integer* lwork, void* iwork, Integer* liwork, Integer* info) noexcept nogil
ctypedef void (*HeevdFunction)(
    const char* job, const char* uplo, Integer* n, void* a, Integer* lda, void* w, void* work,
    Integer* lwork, void* rwork, Integer* lrwork, void* iwork, Integer* liwork,
    Integer* info) noexcept nogil
ctypedef void (*SyevrFunction)(
    const char* job, const char* which, const char* uplo, Integer* n, void* a, Integer* lda,
    void* lowest, void* highest, Integer* first, Integer* last, void* tolerance, Integer* found,
    void* w, void* z, Integer* ldz, void* support, void* work, Integer* lwork, void* iwork,
    Integer* liwork, Integer* info) noexcept nogil
ctypedef void (*HeevrFunction)(
    const char* job, const char* which, const char* uplo, Integer* n, void* a, Integer* lda,
    void* lowest, void* highest, Integer* first, Integer* last, void* tolerance, Integer* found,
    void* w, void* z, Integer* ldz, void* support, void* work, Integer* lwork, void* rwork,
    Integer* lrwork, void* iwork, Integer* liwork, Integer* info) noexcept nogil
ctypedef void (*SyevFunction)(
    const char* job, const char* uplo, Integer* n, void* a, Integer* lda, void* w, void* work,
    Integer* lwork, Integer* info) noexcept nogil
ctypedef void (*HeevFunction)(
    const char* job, const char* uplo, Integer* n, void* a, Integer* lda, void* w, void* work,
    Integer* lwork, void* rwork, Integer* info) noexcept nogil
ctypedef void (*GesvdFunction)(
    const char* job_u, const char* job_vh, Integer* m, Integer* n, void* a, Integer* lda, void* s,
    void* u, Integer* ldu, void* vh, Integer* ldvh, void* work, Integer* lwork,
    Integer* info) noexcept nogil
ctypedef void (*ComplexGesvdFunction)(
    const char* job_u, const char* job_vh, Integer* m, Integer* n, void* a, Integer* lda, void* s,
    void* u, Integer* ldu, void* vh, Integer* ldvh, void* work, Integer* lwork, void* rwork,
    Integer* info) noexcept nogil
ctypedef void (*GesddFunction)(
    const char* job, Integer* m, Integer* n, void* a, Integer* lda, void* s, void* u, Integer* ldu,
    void* vh, Integer* ldvh, void* work, Integer* lwork, void* iwork, Integer* info) noexcept nogil
ctypedef void (*ComplexGesddFunction)(
    const char* job, Integer* m, Integer* n, void* a, Integer* lda, void* s, void* u, Integer* ldu,
    void* vh, Integer* ldvh, void* work, Integer* lwork, void* rwork, void* iwork,
    Integer* info) noexcept nogil
ctypedef void (*GeevxFunction)(
    const char* balance, const char* job_left, const char* job_right, const char* sense, Integer* n,
    void* a, Integer* lda, void* wr, void* wi, void* vl, Integer* ldvl, void* vr, Integer* ldvr,
    Integer* low, Integer* high, void* scales, void* norm, void* w_conditions, void* v_conditions,
    void* work, Integer* lwork, void* iwork, Integer* info) noexcept nogil
ctypedef void (*ComplexGeevxFunction)(
    const char* balance, const char* job_left, const char* job_right, const char* sense, Integer* n,
    void* a, Integer* lda, void* w, void* vl, Integer* ldvl, void* vr, Integer* ldvr, Integer* low,
    Integer* high, void* scales, void* norm, void* w_conditions, void* v_conditions, void* work,
    Integer* lwork, void* rwork, Integer* info) noexcept nogil
ctypedef void (*GeesFunction)(
    const char* job, const char* sort, void* select, Integer* n, void* a, Integer* lda,
    Integer* sdim, void* wr, void* wi, void* z, Integer* ldz, void* work, Integer* lwork,
    void* bwork, Integer* info) noexcept nogil
ctypedef void (*ComplexGeesFunction)(
    const char* job, const char* sort, void* select, Integer* n, void* a, Integer* lda,
    Integer* sdim, void* w, void* z, Integer* ldz, void* work, Integer* lwork, void* rwork,
    void* bwork, Integer* info) noexcept nogil
ctypedef void (*GehrdFunction)(
    Integer* n, Integer* low, Integer* high, void* a, Integer* lda, void* tau, void* work,
    Integer* lwork, Integer* info) noexcept nogil
ctypedef void (*SytrdFunction)(
    const char* uplo, Integer* n, void* a, Integer* lda, void* d, void* e, void* tau, void* work,
    Integer* lwork, Integer* info) noexcept nogil

# Each routine is indexed by dtype, or if it has two forms, by the real dtype.
cdef struct Library:
    PotrfFunction[4] potrf
    GetrfFunction[4] getrf
    TrsmFunction[4] trsm
    TrsvFunction[4] trsv
    GemmFunction[4] gemm
    GeqrfFunction[4] geqrf
    OrgqrFunction[4] orgqr
    Geqp3Function[2] geqp3
    ComplexGeqp3Function[2] complex_geqp3
    OrmqrFunction[4] ormqr
    PstrfFunction[4] pstrf
    SytrfFunction[4] sytrf, hetrf
    GbsvFunction[4] gbsv
    PbtrfFunction[4] pbtrf
    SyevdFunction[2] syevd
    HeevdFunction[2] heevd
    SyevrFunction[2] syevr
    HeevrFunction[2] heevr
    SyevFunction[2] syev
    HeevFunction[2] heev
    GesvdFunction[2] gesvd
    ComplexGesvdFunction[2] complex_gesvd
    GesddFunction[2] gesdd
    ComplexGesddFunction[2] complex_gesdd
    GeevxFunction[2] geevx
    ComplexGeevxFunction[2] complex_geevx
    GeesFunction[2] gees
    ComplexGeesFunction[2] complex_gees
    GehrdFunction[4] gehrd
    SytrdFunction[4] sytrd

ctypedef int (*GetThreads)() noexcept nogil

# The thread-control functions may be NULL.
cdef struct Provider:
    Library shared, private_copy
    bint has_wide_integers, has_private_copy
    GetThreads count_threads, get_local_threads, get_private_threads
    SetThreads set_private_threads
    # Thread-local. If `get_local_threads` is NULL, it returns the previous count.
    void* set_local_threads

# How many of the library's threads a call may use.
cdef enum Threading:
    UNMANAGED  # the call is too short to start any
    SERIAL
    ADAPTIVE  # one for each free processor, up to the program's setting

# A scalar of any dtype, such as the result of a workspace query.
cdef union AnyScalar:
    float[2] single
    double[2] wide

# A submatrix of a column-major matrix.
cdef struct Block:
    void* data
    Integer stride  # between columns

# More callers than this at once can exhaust OpenBLAS's buffers and corrupt the heap.
cdef enum:
    MAX_CALLERS = 32

# Up to this order syevd and gesdd use the QR iteration instead of divide and conquer.
cdef enum:
    MAX_QR_ITERATION_ORDER = 25

# Must be called once, before any library call.
cdef void use_provider(const Provider* chosen) noexcept nogil
# Returns the table for this thread's call, between `enter_library` and `leave_library`.
cdef const Library* get_library() noexcept nogil
cdef bint has_wide_integers() noexcept nogil
# Returns whether SERIAL can prevent the library from using its own threads.
cdef bint can_run_serially() noexcept nogil
cdef void enter_library(Threading threading) noexcept nogil
cdef void leave_library() noexcept nogil
cdef void close_library() noexcept nogil
# For tests: the private copy's current thread count or 0, and a replacement for /proc/stat.
cdef int count_private_threads() noexcept nogil
cdef void set_load_statistics(const char* path) noexcept nogil
cdef Integer decode_lwork(DType dtype, AnyScalar query_result, double minimum) noexcept nogil
# Converts `count` of LAPACK's 1-based `integers` to 0-based `indices`.
cdef void convert_indices(const void* integers, int32_t* indices, int64_t count) noexcept nogil
# C = alpha op(A) op(B) + beta C, which is m by n. `ops` holds gemm's letter for A, then for B.
cdef void add_product(DType dtype, const char* ops, Integer m, Integer n, Integer k, float alpha,
                      Block a, Block b, float beta, Block c) noexcept nogil


cdef inline int64_t count_integer_workspace(int64_t count) noexcept nogil:
    """Return the entries of any dtype that hold `count` integers after `align_integers`."""
    return 2 * count + 1


cdef inline void* align_integers(void* buffer) noexcept nogil:
    return <void*>((<uintptr_t>buffer + 7) // 8 * 8)


cdef inline Integer read_integer(const void* integers, int64_t i, bint are_wide) noexcept nogil:
    return (<const int64_t*>integers)[i] if are_wide else (<const int32_t*>integers)[i]
