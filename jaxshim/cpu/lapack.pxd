# Batched dense linear algebra on the CPU, for `cimport`.
#
# Arrays are contiguous and row-major. A result of the input's shape may be its own buffer
# (`b`'s, in a solve), but no result may overlap it otherwise. Functions allocate their own
# workspace, are re-entrant and start no threads, so they suit `prange`; for a large
# matrix the LAPACK library may use its own.
#
# A `Status` is 0 on success. A matrix that cannot be factored is not an error: see `info`.

from libc.stdint cimport int32_t, int64_t

from jaxshim.core.types cimport Status

# Returns the error message for `status`. Call it on the thread that failed, before that thread's
# next call; otherwise the message gives only the kind of failure.
cdef const char* status_message(Status status) noexcept nogil

# Cholesky factorization: A = L Lᴴ if `lower`, else A = Uᴴ U.
#   a     (batch, n, n)  only the named triangle is read
#   c     (batch, n, n)  the factor, other triangle zero; NaN where info > 0
#   info  (batch)        the first pivot that is not positive, from 1
cdef Status spotrf(bint lower, int64_t batch, int64_t n, const float* a, float* c,
                   int32_t* info) noexcept nogil
cdef Status dpotrf(bint lower, int64_t batch, int64_t n, const double* a, double* c,
                   int32_t* info) noexcept nogil
cdef Status cpotrf(bint lower, int64_t batch, int64_t n, const float complex* a,
                   float complex* c, int32_t* info) noexcept nogil
cdef Status zpotrf(bint lower, int64_t batch, int64_t n, const double complex* a,
                   double complex* c, int32_t* info) noexcept nogil

# LU factorization with partial pivoting: A = P L U.
#   a, lu   (batch, m, n)       L's unit diagonal is not stored
#   pivots  (batch, min(m, n))  row i was exchanged with row pivots[i], from 0
#   info    (batch)             the first zero pivot, from 1; the factors are still valid
cdef Status sgetrf(int64_t batch, int64_t m, int64_t n, const float* a, float* lu,
                   int32_t* pivots, int32_t* info) noexcept nogil
cdef Status dgetrf(int64_t batch, int64_t m, int64_t n, const double* a, double* lu,
                   int32_t* pivots, int32_t* info) noexcept nogil
cdef Status cgetrf(int64_t batch, int64_t m, int64_t n, const float complex* a,
                   float complex* lu, int32_t* pivots, int32_t* info) noexcept nogil
cdef Status zgetrf(int64_t batch, int64_t m, int64_t n, const double complex* a,
                   double complex* lu, int32_t* pivots, int32_t* info) noexcept nogil

# Triangular solve: op(A) X = alpha B if `left_side`, else X op(A) = alpha B.
# op transposes if `trans_a` and conjugates if `conj_a`; `diag` means a unit diagonal.
#   a     (batch, n, n)  only the named triangle is read
#   b, x  (batch, n, k) on the left side, (batch, k, n) on the right
cdef Status strsm(bint left_side, bint lower, bint trans_a, bint conj_a, bint diag,
                  int64_t batch, int64_t n, int64_t k, float alpha, const float* a,
                  const float* b, float* x) noexcept nogil
cdef Status dtrsm(bint left_side, bint lower, bint trans_a, bint conj_a, bint diag,
                  int64_t batch, int64_t n, int64_t k, double alpha, const double* a,
                  const double* b, double* x) noexcept nogil
cdef Status ctrsm(bint left_side, bint lower, bint trans_a, bint conj_a, bint diag,
                  int64_t batch, int64_t n, int64_t k, float complex alpha,
                  const float complex* a, const float complex* b,
                  float complex* x) noexcept nogil
cdef Status ztrsm(bint left_side, bint lower, bint trans_a, bint conj_a, bint diag,
                  int64_t batch, int64_t n, int64_t k, double complex alpha,
                  const double complex* a, const double complex* b,
                  double complex* x) noexcept nogil

# Row exchanges to a permutation. Pivots outside [0, size) are skipped.
#   pivots       (batch, count), with count <= size
#   permutation  (batch, size); it may not share memory with `pivots`
cdef Status lu_pivots_to_permutation(int64_t batch, int64_t count, int64_t size,
                                     const int32_t* pivots,
                                     int32_t* permutation) noexcept nogil

# Householder QR factorization, with LAPACK's reflectors and signs.
#   a, factors  (batch, m, n)       R, and below it the reflectors without their leading 1
#   tau         (batch, min(m, n))  their scalar factors
cdef Status sgeqrf(int64_t batch, int64_t m, int64_t n, const float* a, float* factors,
                   float* tau) noexcept nogil
cdef Status dgeqrf(int64_t batch, int64_t m, int64_t n, const double* a, double* factors,
                   double* tau) noexcept nogil
cdef Status cgeqrf(int64_t batch, int64_t m, int64_t n, const float complex* a,
                   float complex* factors, float complex* tau) noexcept nogil
cdef Status zgeqrf(int64_t batch, int64_t m, int64_t n, const double complex* a,
                   double complex* factors, double complex* tau) noexcept nogil

# The first n columns of the product of k reflectors from geqrf, with m >= n >= k.
#   a, q  (batch, m, n)
#   tau   (batch, k)
cdef Status sorgqr(int64_t batch, int64_t m, int64_t n, int64_t k, const float* a, const float* tau,
                   float* q) noexcept nogil
cdef Status dorgqr(int64_t batch, int64_t m, int64_t n, int64_t k, const double* a,
                   const double* tau, double* q) noexcept nogil
cdef Status cungqr(int64_t batch, int64_t m, int64_t n, int64_t k, const float complex* a,
                   const float complex* tau, float complex* q) noexcept nogil
cdef Status zungqr(int64_t batch, int64_t m, int64_t n, int64_t k, const double complex* a,
                   const double complex* tau, double complex* q) noexcept nogil

# Hermitian eigendecomposition: A = V diag(w) Vᴴ.
#   a     (batch, n, n)  only the named triangle is read
#   w     (batch, n)     ascending
#   v     (batch, n, n)  each column's first largest component, to 1%, is real and positive;
#                        not used, and may be NULL, without `compute_v`
#   info  (batch)        -1 for NaN or Inf, positive if it did not converge; then all is NaN
cdef Status ssyevd(bint lower, bint compute_v, int64_t batch, int64_t n, const float* a, float* w,
                   float* v, int32_t* info) noexcept nogil
cdef Status dsyevd(bint lower, bint compute_v, int64_t batch, int64_t n, const double* a, double* w,
                   double* v, int32_t* info) noexcept nogil
cdef Status cheevd(bint lower, bint compute_v, int64_t batch, int64_t n, const float complex* a,
                   float* w, float complex* v, int32_t* info) noexcept nogil
cdef Status zheevd(bint lower, bint compute_v, int64_t batch, int64_t n, const double complex* a,
                   double* w, double complex* v, int32_t* info) noexcept nogil

# Singular value decomposition: A = U diag(s) Vᴴ, with k = min(m, n).
#   a     (batch, m, n)
#   u     (batch, m, m) if `full_matrices`, else (batch, m, k); signs as for syevd
#   s     (batch, k)     descending
#   vh    (batch, n, n) if `full_matrices`, else (batch, k, n)
#   info  (batch)        as for syevd
# Without `compute_uv`, `u` and `vh` are not used, and may be NULL.
cdef Status sgesdd(bint full_matrices, bint compute_uv, int64_t batch, int64_t m, int64_t n,
                   const float* a, float* u, float* s, float* vh, int32_t* info) noexcept nogil
cdef Status dgesdd(bint full_matrices, bint compute_uv, int64_t batch, int64_t m, int64_t n,
                   const double* a, double* u, double* s, double* vh, int32_t* info) noexcept nogil
cdef Status cgesdd(bint full_matrices, bint compute_uv, int64_t batch, int64_t m, int64_t n,
                   const float complex* a, float complex* u, float* s, float complex* vh,
                   int32_t* info) noexcept nogil
cdef Status zgesdd(bint full_matrices, bint compute_uv, int64_t batch, int64_t m, int64_t n,
                   const double complex* a, double complex* u, double* s, double complex* vh,
                   int32_t* info) noexcept nogil

# Linear system A X = B, by LU factorization with partial pivoting.
#   a     (batch, n, n)
#   b, x  (batch, n, k)  x is NaN where info > 0 or a pivot is not finite
#   info  (batch)        the first zero pivot, from 1
cdef Status sgesv(int64_t batch, int64_t n, int64_t k, const float* a, const float* b, float* x,
                  int32_t* info) noexcept nogil
cdef Status dgesv(int64_t batch, int64_t n, int64_t k, const double* a, const double* b, double* x,
                  int32_t* info) noexcept nogil
cdef Status cgesv(int64_t batch, int64_t n, int64_t k, const float complex* a,
                  const float complex* b, float complex* x, int32_t* info) noexcept nogil
cdef Status zgesv(int64_t batch, int64_t n, int64_t k, const double complex* a,
                  const double complex* b, double complex* x, int32_t* info) noexcept nogil

# Tridiagonal system A X = B, by elimination with partial pivoting.
#   dl, d, du  (batch, n)     entry i of each is in row i; dl[0] and du[n - 1] are ignored
#   b, x       (batch, n, k)  x is NaN where info > 0 or a pivot is not finite
#   info       (batch)        the first zero pivot, from 1
cdef Status sgtsv(int64_t batch, int64_t n, int64_t k, const float* dl, const float* d,
                  const float* du, const float* b, float* x, int32_t* info) noexcept nogil
cdef Status dgtsv(int64_t batch, int64_t n, int64_t k, const double* dl, const double* d,
                  const double* du, const double* b, double* x, int32_t* info) noexcept nogil
cdef Status cgtsv(int64_t batch, int64_t n, int64_t k, const float complex* dl,
                  const float complex* d, const float complex* du, const float complex* b,
                  float complex* x, int32_t* info) noexcept nogil
cdef Status zgtsv(int64_t batch, int64_t n, int64_t k, const double complex* dl,
                  const double complex* d, const double complex* du, const double complex* b,
                  double complex* x, int32_t* info) noexcept nogil

# The Cholesky factor of A + V Vᴴ, or with `downdate` of A - V Vᴴ, from that of A.
#   c        (batch, n, n)  A = L Lᴴ if `lower`, else A = Uᴴ U; the other triangle is not read
#   v        (batch, n, k)
#   updated  (batch, n, n)  diagonal real and not negative, other triangle zero; NaN where info > 0
#   info     (batch)        the first pivot that is not finite, or in a downdate positive, from 1
cdef Status scholesky_update(bint lower, bint downdate, int64_t batch, int64_t n, int64_t k,
                             const float* c, const float* v, float* updated,
                             int32_t* info) noexcept nogil
cdef Status dcholesky_update(bint lower, bint downdate, int64_t batch, int64_t n, int64_t k,
                             const double* c, const double* v, double* updated,
                             int32_t* info) noexcept nogil
cdef Status ccholesky_update(bint lower, bint downdate, int64_t batch, int64_t n, int64_t k,
                             const float complex* c, const float complex* v, float complex* updated,
                             int32_t* info) noexcept nogil
cdef Status zcholesky_update(bint lower, bint downdate, int64_t batch, int64_t n, int64_t k,
                             const double complex* c, const double complex* v,
                             double complex* updated, int32_t* info) noexcept nogil

# General eigendecomposition: A VR = VR diag(w), and VLᴴ A = diag(w) VLᴴ.
#   a       (batch, n, n)
#   w       (batch, n)     complex for real input too, like the vectors
#   vl, vr  (batch, n, n)  unit columns, each with a largest component that is real;
#                          not used, and may be NULL, if not requested
#   info    (batch)        as for syevd
cdef Status sgeev(bint compute_vl, bint compute_vr, int64_t batch, int64_t n, const float* a,
                  float complex* w, float complex* vl, float complex* vr,
                  int32_t* info) noexcept nogil
cdef Status dgeev(bint compute_vl, bint compute_vr, int64_t batch, int64_t n, const double* a,
                  double complex* w, double complex* vl, double complex* vr,
                  int32_t* info) noexcept nogil
cdef Status cgeev(bint compute_vl, bint compute_vr, int64_t batch, int64_t n,
                  const float complex* a, float complex* w, float complex* vl, float complex* vr,
                  int32_t* info) noexcept nogil
cdef Status zgeev(bint compute_vl, bint compute_vr, int64_t batch, int64_t n,
                  const double complex* a, double complex* w, double complex* vl,
                  double complex* vr, int32_t* info) noexcept nogil

# Schur decomposition: A = Z T Zᴴ. `sort` is NULL, or "lhp", "rhp", "iuc" or "ouc" to put first
# the eigenvalues with Re w < 0, Re w >= 0, |w| <= 1 or |w| > 1.
#   a, t  (batch, n, n)  T is triangular, but for real input has a 2 x 2 block for each complex pair
#   z     (batch, n, n)  not used, and may be NULL, without `compute_v`
#   w     (batch, n)     the eigenvalues, in T's order
#   sdim  (batch)        how many were put first
#   info  (batch)        as for syevd; n + 1 or n + 2 if they could not be sorted
cdef Status sgees(bint compute_v, const char* sort, int64_t batch, int64_t n, const float* a,
                  float* t, float* z, float complex* w, int32_t* sdim, int32_t* info) noexcept nogil
cdef Status dgees(bint compute_v, const char* sort, int64_t batch, int64_t n, const double* a,
                  double* t, double* z, double complex* w, int32_t* sdim,
                  int32_t* info) noexcept nogil
cdef Status cgees(bint compute_v, const char* sort, int64_t batch, int64_t n,
                  const float complex* a, float complex* t, float complex* z, float complex* w,
                  int32_t* sdim, int32_t* info) noexcept nogil
cdef Status zgees(bint compute_v, const char* sort, int64_t batch, int64_t n,
                  const double complex* a, double complex* t, double complex* z, double complex* w,
                  int32_t* sdim, int32_t* info) noexcept nogil

# Reduction to Hessenberg form, with LAPACK's reflectors and signs: A = Q H Qᴴ.
#   a, factors  (batch, n, n)   H, and below it the reflectors without their leading 1
#   tau         (batch, n - 1)  their scalar factors
cdef Status sgehrd(int64_t batch, int64_t n, const float* a, float* factors,
                   float* tau) noexcept nogil
cdef Status dgehrd(int64_t batch, int64_t n, const double* a, double* factors,
                   double* tau) noexcept nogil
cdef Status cgehrd(int64_t batch, int64_t n, const float complex* a, float complex* factors,
                   float complex* tau) noexcept nogil
cdef Status zgehrd(int64_t batch, int64_t n, const double complex* a, double complex* factors,
                   double complex* tau) noexcept nogil

# Reduction of a Hermitian matrix to real tridiagonal form, likewise: A = Q T Qᴴ.
#   a, factors  (batch, n, n)   the named triangle gets T and the reflectors; the other is copied
#   d           (batch, n)      the diagonal of T
#   e, tau      (batch, n - 1)  its off-diagonal, and the reflectors' scalar factors
cdef Status ssytrd(bint lower, int64_t batch, int64_t n, const float* a, float* factors, float* d,
                   float* e, float* tau) noexcept nogil
cdef Status dsytrd(bint lower, int64_t batch, int64_t n, const double* a, double* factors,
                   double* d, double* e, double* tau) noexcept nogil
cdef Status chetrd(bint lower, int64_t batch, int64_t n, const float complex* a,
                   float complex* factors, float* d, float* e, float complex* tau) noexcept nogil
cdef Status zhetrd(bint lower, int64_t batch, int64_t n, const double complex* a,
                   double complex* factors, double* d, double* e,
                   double complex* tau) noexcept nogil

# QR factorization with column pivoting: A[:, permutation] = Q R, stored as by geqrf.
#   a, r         (batch, m, n)
#   permutation  (batch, n)  from 0
#   tau          (batch, min(m, n))
cdef Status sgeqp3(int64_t batch, int64_t m, int64_t n, const float* a, float* r,
                   int32_t* permutation, float* tau) noexcept nogil
cdef Status dgeqp3(int64_t batch, int64_t m, int64_t n, const double* a, double* r,
                   int32_t* permutation, double* tau) noexcept nogil
cdef Status cgeqp3(int64_t batch, int64_t m, int64_t n, const float complex* a, float complex* r,
                   int32_t* permutation, float complex* tau) noexcept nogil
cdef Status zgeqp3(int64_t batch, int64_t m, int64_t n, const double complex* a, double complex* r,
                   int32_t* permutation, double complex* tau) noexcept nogil

# Q C if `left`, else C Q, where Q is the m x m product of k <= min(m, n) reflectors from geqrf.
# With `transpose`, Qᴴ replaces Q.
#   a           (batch, m, n)
#   tau         (batch, k)
#   c, product  (batch, m, r) if `left`, else (batch, r, m); `product` may be `c`
cdef Status sormqr(bint left, bint transpose, int64_t batch, int64_t m, int64_t n, int64_t k,
                   int64_t r, const float* a, const float* tau, const float* c,
                   float* product) noexcept nogil
cdef Status dormqr(bint left, bint transpose, int64_t batch, int64_t m, int64_t n, int64_t k,
                   int64_t r, const double* a, const double* tau, const double* c,
                   double* product) noexcept nogil
cdef Status cunmqr(bint left, bint transpose, int64_t batch, int64_t m, int64_t n, int64_t k,
                   int64_t r, const float complex* a, const float complex* tau,
                   const float complex* c, float complex* product) noexcept nogil
cdef Status zunmqr(bint left, bint transpose, int64_t batch, int64_t m, int64_t n, int64_t k,
                   int64_t r, const double complex* a, const double complex* tau,
                   const double complex* c, double complex* product) noexcept nogil

# Cholesky factorization of a semidefinite matrix, with pivoting: A[p][:, p] = L Lᴴ or Uᴴ U.
#   a, c         (batch, n, n)  as for potrf; the factor is zero past its rank
#   permutation  (batch, n)     p, from 0
#   rank         (batch)        the number of pivots above n eps times the first
#   info         (batch)        rank + 1 if A is not semidefinite; -1, with NaN, for NaN or Inf
cdef Status spstrf(bint lower, int64_t batch, int64_t n, const float* a, float* c,
                   int32_t* permutation, int32_t* rank, int32_t* info) noexcept nogil
cdef Status dpstrf(bint lower, int64_t batch, int64_t n, const double* a, double* c,
                   int32_t* permutation, int32_t* rank, int32_t* info) noexcept nogil
cdef Status cpstrf(bint lower, int64_t batch, int64_t n, const float complex* a, float complex* c,
                   int32_t* permutation, int32_t* rank, int32_t* info) noexcept nogil
cdef Status zpstrf(bint lower, int64_t batch, int64_t n, const double complex* a, double complex* c,
                   int32_t* permutation, int32_t* rank, int32_t* info) noexcept nogil

# Bunch and Kaufman's factorization, stored as by LAPACK: A = L D Lᴴ if `lower`, else U D Uᴴ.
# Without `hermitian`, a complex matrix is symmetric, and the adjoints are transposes.
#   a, ldl  (batch, n, n)  only the named triangle is read; the other becomes zero
#   pivots  (batch, n)     the row p of an exchange, from 0, or twice -1 - p for a 2 x 2 block
#   info    (batch)        the index of a zero pivot, from 1; the factors are still valid
cdef Status ssytrf(bint lower, bint hermitian, int64_t batch, int64_t n, const float* a, float* ldl,
                   int32_t* pivots, int32_t* info) noexcept nogil
cdef Status dsytrf(bint lower, bint hermitian, int64_t batch, int64_t n, const double* a,
                   double* ldl, int32_t* pivots, int32_t* info) noexcept nogil
cdef Status csytrf(bint lower, bint hermitian, int64_t batch, int64_t n, const float complex* a,
                   float complex* ldl, int32_t* pivots, int32_t* info) noexcept nogil
cdef Status zsytrf(bint lower, bint hermitian, int64_t batch, int64_t n, const double complex* a,
                   double complex* ldl, int32_t* pivots, int32_t* info) noexcept nogil

# Solves A X = B with the results of sytrf, and its flags. A zero pivot gives Inf or NaN.
#   b, x  (batch, n, k)
cdef Status ssytrs(bint lower, bint hermitian, int64_t batch, int64_t n, int64_t k,
                   const float* ldl, const int32_t* pivots, const float* b, float* x) noexcept nogil
cdef Status dsytrs(bint lower, bint hermitian, int64_t batch, int64_t n, int64_t k,
                   const double* ldl, const int32_t* pivots, const double* b,
                   double* x) noexcept nogil
cdef Status csytrs(bint lower, bint hermitian, int64_t batch, int64_t n, int64_t k,
                   const float complex* ldl, const int32_t* pivots, const float complex* b,
                   float complex* x) noexcept nogil
cdef Status zsytrs(bint lower, bint hermitian, int64_t batch, int64_t n, int64_t k,
                   const double complex* ldl, const int32_t* pivots, const double complex* b,
                   double complex* x) noexcept nogil

# Banded system A X = B, by elimination with partial pivoting. A has m diagonals, kl < m of them
# below the main one, and ku = m - kl - 1 above.
#   ab    (batch, m, n)  ab[ku + i - j][j] is A[i][j]; the corners are not read
#   b, x  (batch, n, k)  x is NaN where info > 0 or a pivot is not finite
#   info  (batch)        the first zero pivot, from 1
cdef Status sgbsv(int64_t batch, int64_t m, int64_t n, int64_t k, int64_t kl, const float* ab,
                  const float* b, float* x, int32_t* info) noexcept nogil
cdef Status dgbsv(int64_t batch, int64_t m, int64_t n, int64_t k, int64_t kl, const double* ab,
                  const double* b, double* x, int32_t* info) noexcept nogil
cdef Status cgbsv(int64_t batch, int64_t m, int64_t n, int64_t k, int64_t kl,
                  const float complex* ab, const float complex* b, float complex* x,
                  int32_t* info) noexcept nogil
cdef Status zgbsv(int64_t batch, int64_t m, int64_t n, int64_t k, int64_t kl,
                  const double complex* ab, const double complex* b, double complex* x,
                  int32_t* info) noexcept nogil

# Cholesky factorization of a band, given by the m > 0 diagonals of one triangle.
#   ab, c  (batch, m, n)  A[i][j] is ab[i - j][j] if `lower`, else ab[m - 1 + i - j][j]; the
#                         corner is not read, and becomes zero; NaN where info > 0
#   info   (batch)        the first pivot that is not positive, from 1
cdef Status spbtrf(bint lower, int64_t batch, int64_t m, int64_t n, const float* ab, float* c,
                   int32_t* info) noexcept nogil
cdef Status dpbtrf(bint lower, int64_t batch, int64_t m, int64_t n, const double* ab, double* c,
                   int32_t* info) noexcept nogil
cdef Status cpbtrf(bint lower, int64_t batch, int64_t m, int64_t n, const float complex* ab,
                   float complex* c, int32_t* info) noexcept nogil
cdef Status zpbtrf(bint lower, int64_t batch, int64_t m, int64_t n, const double complex* ab,
                   double complex* c, int32_t* info) noexcept nogil

# Solves A X = B with the factor from pbtrf in `ab`.
#   b, x  (batch, n, k)
cdef Status spbtrs(bint lower, int64_t batch, int64_t m, int64_t n, int64_t k, const float* ab,
                   const float* b, float* x) noexcept nogil
cdef Status dpbtrs(bint lower, int64_t batch, int64_t m, int64_t n, int64_t k, const double* ab,
                   const double* b, double* x) noexcept nogil
cdef Status cpbtrs(bint lower, int64_t batch, int64_t m, int64_t n, int64_t k,
                   const float complex* ab, const float complex* b, float complex* x) noexcept nogil
cdef Status zpbtrs(bint lower, int64_t batch, int64_t m, int64_t n, int64_t k,
                   const double complex* ab, const double complex* b,
                   double complex* x) noexcept nogil

# Sylvester equation op(A) X + X op(B) = C, or op(A) X op(B) - X = C if `discrete`, for Schur
# forms as gees gives them. With `trans_a` or `trans_b`, that op takes the adjoint.
#   a     (batch, m, m)
#   b     (batch, n, n)
#   c, x  (batch, m, n)  x may be c, and is NaN where info is not 0
#   info  (batch)        1 if it is singular to working precision, -1 for NaN or Inf in A or B
cdef Status strsyl(bint trans_a, bint trans_b, bint discrete, int64_t batch, int64_t m, int64_t n,
                   const float* a, const float* b, const float* c, float* x,
                   int32_t* info) noexcept nogil
cdef Status dtrsyl(bint trans_a, bint trans_b, bint discrete, int64_t batch, int64_t m, int64_t n,
                   const double* a, const double* b, const double* c, double* x,
                   int32_t* info) noexcept nogil
cdef Status ctrsyl(bint trans_a, bint trans_b, bint discrete, int64_t batch, int64_t m, int64_t n,
                   const float complex* a, const float complex* b, const float complex* c,
                   float complex* x, int32_t* info) noexcept nogil
cdef Status ztrsyl(bint trans_a, bint trans_b, bint discrete, int64_t batch, int64_t m, int64_t n,
                   const double complex* a, const double complex* b, const double complex* c,
                   double complex* x, int32_t* info) noexcept nogil
