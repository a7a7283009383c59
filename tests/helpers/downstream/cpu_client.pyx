"""Solves A x = b through `cimport`, in place and without the GIL."""

from libc.stdint cimport int32_t, int64_t

from jaxshim.cpu cimport lapack
from jaxshim.cpu.lapack cimport Status


def cholesky_solve(double[:, :, ::1] a, double[:, :, ::1] b, double alpha,
                   int32_t[::1] info):
    cdef int64_t batch = a.shape[0], n = a.shape[1], k = b.shape[2]
    cdef double* c = &a[0, 0, 0]
    cdef double* x = &b[0, 0, 0]
    cdef Status status
    with nogil:
        status = (
            lapack.dpotrf(True, batch, n, c, c, &info[0])
            or lapack.dtrsm(True, True, False, False, False, batch, n, k, alpha, c, x, x)
            or lapack.dtrsm(True, True, True, False, False, batch, n, k, 1, c, x, x))
    return status


def factor_and_solve_lower(float complex[:, :, ::1] a, float complex[:, :, ::1] b,
                           float complex alpha, int32_t[:, ::1] pivots,
                           int32_t[:, ::1] permutation, int32_t[::1] info):
    """Factor `a` as P L U, and replace `b` by alpha L⁻¹ b."""
    cdef int64_t batch = a.shape[0], n = a.shape[1], k = b.shape[2]
    cdef float complex* lu = &a[0, 0, 0]
    cdef float complex* x = &b[0, 0, 0]
    return (
        lapack.cgetrf(batch, n, n, lu, lu, &pivots[0, 0], &info[0])
        or lapack.lu_pivots_to_permutation(batch, n, n, &pivots[0, 0], &permutation[0, 0])
        or lapack.ctrsm(True, True, False, False, True, batch, n, k, alpha, lu, x, x))


def update_and_solve(double[:, :, ::1] c, double[:, :, ::1] b, int32_t[::1] info):
    """Update the lower factor `c` by `b`, and replace `b` by c⁻¹ b."""
    cdef int64_t batch = c.shape[0], n = c.shape[1], k = b.shape[2]
    cdef double* factor = &c[0, 0, 0]
    cdef double* x = &b[0, 0, 0]
    return (lapack.dcholesky_update(True, False, batch, n, k, factor, x, factor, &info[0])
            or lapack.dgesv(batch, n, k, factor, x, x, &info[0]))


def orthogonalize_columns(double complex[:, :, ::1] a, double complex[:, ::1] tau):
    cdef int64_t batch = a.shape[0], m = a.shape[1], n = a.shape[2]
    cdef double complex* q = &a[0, 0, 0]
    return (lapack.zgeqrf(batch, m, n, q, q, &tau[0, 0])
            or lapack.zungqr(batch, m, n, n, q, &tau[0, 0], q))


def compute_spectra(float[:, :, ::1] a, float[:, ::1] s, float[:, ::1] w, int32_t[::1] info):
    """Write the singular values to `s`, the eigenvalues to `w` and the eigenvectors to `a`."""
    cdef int64_t batch = a.shape[0], n = a.shape[1]
    cdef float* v = &a[0, 0, 0]
    return (lapack.sgesdd(True, False, batch, n, n, v, NULL, &s[0, 0], NULL, &info[0])
            or lapack.ssyevd(True, True, batch, n, v, &w[0, 0], v, &info[0]))


def reduce_twice(double[:, :, ::1] a, double[:, ::1] d, double[:, ::1] e, double[:, ::1] tau):
    """Apply gehrd to `a` in place, and then sytrd to the lower triangle of the result."""
    cdef int64_t batch = a.shape[0], n = a.shape[1]
    cdef double* x = &a[0, 0, 0]
    return (lapack.dgehrd(batch, n, x, x, &tau[0, 0])
            or lapack.dsytrd(True, batch, n, x, x, &d[0, 0], &e[0, 0], &tau[0, 0]))


def compute_schur_eigenvectors(double complex[:, :, ::1] a, const char* sort,
                               double complex[:, ::1] w, int32_t[::1] sdim, int32_t[::1] info):
    """Overwrite `a` with the eigenvectors of its Schur form, ordered by `sort`."""
    cdef int64_t batch = a.shape[0], n = a.shape[1]
    cdef double complex* x = &a[0, 0, 0]
    return (lapack.zgees(False, sort, batch, n, x, x, NULL, &w[0, 0], &sdim[0], &info[0])
            or lapack.zgeev(False, True, batch, n, x, &w[0, 0], NULL, x, &info[0]))


def get_potrf_status(int64_t batch, int64_t n):
    cdef Status status = lapack.spotrf(True, batch, n, NULL, NULL, NULL)
    return status, lapack.status_message(status).decode()
