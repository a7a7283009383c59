# The vendor's functions and constants, by role. Every function returns a status, and is NULL if the
# vendor lacks it.
#
# An `int` workspace size counts entries. Before ROCm 7 hipSOLVER counted bytes, so allocating that
# many entries is sufficient there too.

from libc.stdint cimport int64_t

from jaxshim.core.types cimport COMPLEX64, FLOAT32, DType, Status
from jaxshim.gpu.runtime.interface cimport Scalar

ctypedef int (*Gemm)(
    void* handle, int trans_a, int trans_b, int m, int n, int k, const void* alpha,
    const void* a, int lda, const void* b, int ldb, const void* beta, void* c,
    int ldc) noexcept nogil
ctypedef int (*TrsmSingle)(
    void* handle, int side, int uplo, int trans, int diag, int m, int n, const void* alpha,
    const void* a, int lda, void* b, int ldb) noexcept nogil
ctypedef int (*TrsmBatched)(
    void* handle, int side, int uplo, int trans, int diag, int m, int n, const void* alpha,
    const void* a, int lda, void* b, int ldb, int batch) noexcept nogil
ctypedef int (*PotrfWorkspace)(
    void* handle, int uplo, int n, void* a, int lda, int* work_size) noexcept nogil
ctypedef int (*PotrfSingle)(
    void* handle, int uplo, int n, void* a, int lda, void* work, int work_size,
    int* info) noexcept nogil
ctypedef int (*PotrfBatched)(
    void* handle, int uplo, int n, void* matrices, int lda, int* info,
    int batch) noexcept nogil
ctypedef int (*PotrfBatchedWorkspace)(
    void* handle, int uplo, int n, void* matrices, int lda, int* work_size,
    int batch) noexcept nogil
ctypedef int (*PotrfBatchedWithWork)(
    void* handle, int uplo, int n, void* matrices, int lda, void* work, int work_size, int* info,
    int batch) noexcept nogil
ctypedef int (*GeqrfWorkspace)(
    void* handle, int m, int n, void* a, int lda, int* work_size) noexcept nogil
ctypedef int (*Geqrf)(
    void* handle, int m, int n, void* a, int lda, void* tau, void* work, int work_size,
    int* info) noexcept nogil
ctypedef int (*OrgqrWorkspace)(
    void* handle, int m, int n, int k, const void* a, int lda, const void* tau,
    int* work_size) noexcept nogil
ctypedef int (*Orgqr)(
    void* handle, int m, int n, int k, void* a, int lda, const void* tau, void* work,
    int work_size, int* info) noexcept nogil
ctypedef int (*GesvdWorkspace)(void* handle, int m, int n, int* work_size) noexcept nogil
ctypedef int (*GesvdWorkspaceForJobs)(
    void* handle, signed char job_u, signed char job_vh, int m, int n,
    int* work_size) noexcept nogil
ctypedef int (*Gesvd)(
    void* handle, signed char job_u, signed char job_vh, int m, int n, void* a, int lda,
    void* s, void* u, int ldu, void* vh, int ldvh, void* work, int work_size, void* couplings,
    int* info) noexcept nogil
ctypedef int (*GesvdjWorkspace)(
    void* handle, int job, int reduced, int m, int n, const void* a, int lda, const void* s,
    const void* u, int ldu, const void* v, int ldv, int* work_size,
    void* parameters) noexcept nogil
ctypedef int (*Gesvdj)(
    void* handle, int job, int reduced, int m, int n, void* a, int lda, void* s, void* u,
    int ldu, void* v, int ldv, void* work, int work_size, int* info,
    void* parameters) noexcept nogil
ctypedef int (*TypedSyevdWorkspace)(
    void* handle, int job, int uplo, int n, void* a, int lda, void* w,
    int* work_size) noexcept nogil
ctypedef int (*TypedSyevd)(
    void* handle, int job, int uplo, int n, void* a, int lda, void* w, void* work, int work_size,
    int* info) noexcept nogil
ctypedef int (*SytrdWorkspace)(
    void* handle, int uplo, int n, const void* a, int lda, const void* d, const void* e,
    const void* tau, int* work_size) noexcept nogil
ctypedef int (*Sytrd)(
    void* handle, int uplo, int n, void* a, int lda, void* d, void* e, void* tau, void* work,
    int work_size, int* info) noexcept nogil
ctypedef int (*Copy)(
    void* destination, const void* source, size_t size, void* stream) noexcept nogil

cdef struct Constants:
    int lower, upper
    int no_transpose, transposed, adjoint
    int left, right
    int non_unit, unit
    int no_vectors, vectors
    int[4] dtypes
    unsigned event_without_timing
    int multiprocessor_count
    int first_to_clear_workspace  # a solver version

cdef struct Library:
    Constants constants
    const char* blas_name
    const char* solver_name

    int (*init)(unsigned flags) noexcept nogil
    int (*get_error_name)(int status, const char** name) noexcept nogil
    int (*get_error_text)(int status, const char** text) noexcept nogil
    int (*get_device)(int* device, int ordinal) noexcept nogil
    int (*get_attribute)(int* value, int attribute, int device) noexcept nogil
    int (*count_resident_blocks)(int* blocks, void* kernel, int threads,
                                 size_t shared) noexcept nogil
    # A device is made current either through its context, or by its ordinal.
    int (*retain_context)(void** context, int device) noexcept nogil
    int (*push_context)(void* context) noexcept nogil
    int (*pop_context)(void** context) noexcept nogil
    int (*get_current_device)(int* device) noexcept nogil
    int (*select_device)(int device) noexcept nogil
    int (*launch)(void* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                  void* stream, const void** arguments, void** extra) noexcept nogil
    int (*launch_cooperative)(void* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                              unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                              void* stream, const void** arguments) noexcept nogil
    Copy copy, copy_to_host, copy_to_device
    int (*synchronize)(void* stream) noexcept nogil
    int (*fill_words)(void* words, unsigned value, size_t count, void* stream) noexcept nogil
    int (*is_capturing)(void* stream, int* capturing) noexcept nogil
    int (*create_event)(void** event, unsigned flags) noexcept nogil
    int (*record_event)(void* event, void* stream) noexcept nogil
    int (*query_event)(void* event) noexcept nogil

    int (*create_blas)(void** handle) noexcept nogil
    int (*set_blas_stream)(void* handle, void* stream) noexcept nogil
    int (*get_solver_version)(int* version) noexcept nogil
    int (*create_solver)(void** handle) noexcept nogil
    int (*set_solver_stream)(void* handle, void* stream) noexcept nogil
    int (*create_parameters)(void** parameters) noexcept nogil
    int (*destroy_parameters)(void* parameters) noexcept nogil
    int (*create_jacobi)(void** parameters) noexcept nogil
    int (*destroy_jacobi)(void* parameters) noexcept nogil

    # The 64-bit interface. Without it, drivers fall back to `typed_syevd` and the host.
    int (*syevd_workspace)(
        void* handle, void* parameters, int job, int uplo, int64_t n, int a_dtype, const void* a,
        int64_t lda, int w_dtype, const void* w, int dtype, size_t* device_bytes,
        size_t* host_bytes) noexcept nogil
    int (*syevd)(
        void* handle, void* parameters, int job, int uplo, int64_t n, int a_dtype, void* a,
        int64_t lda, int w_dtype, void* w, int dtype, void* on_device, size_t device_bytes,
        void* on_host, size_t host_bytes, int* info) noexcept nogil
    int (*syevd_batched_workspace)(
        void* handle, void* parameters, int job, int uplo, int64_t n, int a_dtype, const void* a,
        int64_t lda, int w_dtype, const void* w, int dtype, size_t* device_bytes,
        size_t* host_bytes, int64_t batch) noexcept nogil
    int (*syevd_batched)(
        void* handle, void* parameters, int job, int uplo, int64_t n, int a_dtype, void* a,
        int64_t lda, int w_dtype, void* w, int dtype, void* on_device, size_t device_bytes,
        void* on_host, size_t host_bytes, int* info, int64_t batch) noexcept nogil
    int (*geev_workspace)(
        void* handle, void* parameters, int job_left, int job_right, int64_t n, int a_dtype,
        const void* a, int64_t lda, int w_dtype, const void* w, int vl_dtype, const void* vl,
        int64_t ldvl, int vr_dtype, const void* vr, int64_t ldvr, int dtype, size_t* device_bytes,
        size_t* host_bytes) noexcept nogil
    int (*geev)(
        void* handle, void* parameters, int job_left, int job_right, int64_t n, int a_dtype,
        void* a, int64_t lda, int w_dtype, void* w, int vl_dtype, void* vl, int64_t ldvl,
        int vr_dtype, void* vr, int64_t ldvr, int dtype, void* on_device, size_t device_bytes,
        void* on_host, size_t host_bytes, int* info) noexcept nogil

    # Indexed by dtype.
    PotrfSingle[4] potrf
    PotrfWorkspace[4] potrf_workspace
    PotrfBatched[4] potrf_batched  # if NULL, the next two are used
    PotrfBatchedWorkspace[4] potrf_batched_workspace
    PotrfBatchedWithWork[4] potrf_batched_with_work
    Gemm[4] gemm
    TrsmSingle[4] trsm
    TrsmBatched[4] trsm_batched
    Geqrf[4] geqrf
    GeqrfWorkspace[4] geqrf_workspace
    Orgqr[4] orgqr
    OrgqrWorkspace[4] orgqr_workspace
    Gesvd[4] gesvd
    GesvdWorkspace[4] gesvd_workspace  # if NULL, the next is used
    GesvdWorkspaceForJobs[4] gesvd_workspace_for_jobs
    Gesvdj[4] gesvdj  # if NULL, gesvd is used at every size
    GesvdjWorkspace[4] gesvdj_workspace
    TypedSyevd[4] typed_syevd
    TypedSyevdWorkspace[4] typed_syevd_workspace
    Sytrd[4] sytrd
    SytrdWorkspace[4] sytrd_workspace

cdef Library library

cdef enum Component:
    DRIVER
    BLAS
    SOLVER

cdef Status load_library() noexcept nogil
cdef Status translate_status(Component component, int code, const char* action) noexcept nogil
cdef Status fail_from_python(str action, error) noexcept


cdef inline Scalar make_real_scalar(DType dtype, double value) noexcept nogil:
    cdef Scalar scalar
    scalar.wide[0] = scalar.wide[1] = 0
    if dtype == FLOAT32 or dtype == COMPLEX64:
        scalar.single[0] = <float>value
    else:
        scalar.wide[0] = value
    return scalar


cdef inline int get_job_code(bint computes_vectors) noexcept nogil:
    return library.constants.vectors if computes_vectors else library.constants.no_vectors
