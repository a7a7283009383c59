"""The functions of cpu_client.pyx, on CuPy arrays."""

from libc.stdint cimport int32_t, int64_t, uintptr_t

from jaxshim.gpu cimport solver
from jaxshim.gpu.solver cimport Context, CupyContext, Status


cdef void* get_address(array):
    return <void*><uintptr_t>array.data.ptr


def cholesky_solve(a, b, double alpha, info):
    cdef CupyContext owner = CupyContext()
    cdef const Context* gpu = &owner.context
    cdef int64_t batch = a.shape[0], n = a.shape[1], k = b.shape[2]
    cdef double* c = <double*>get_address(a)
    cdef double* x = <double*>get_address(b)
    cdef int32_t* codes = <int32_t*>get_address(info)
    cdef Status status
    with nogil:
        status = (
            solver.dpotrf(gpu, True, batch, n, c, c, codes)
            or solver.dtrsm(gpu, True, True, False, False, False, batch, n, k, alpha, c, x, x)
            or solver.dtrsm(gpu, True, True, True, False, False, batch, n, k, 1, c, x, x))
    return status


def factor_and_solve_lower(a, b, float complex alpha, pivots, permutation, info):
    cdef CupyContext owner = CupyContext()
    cdef const Context* gpu = &owner.context
    cdef int64_t batch = a.shape[0], n = a.shape[1], k = b.shape[2]
    cdef float complex* lu = <float complex*>get_address(a)
    cdef float complex* x = <float complex*>get_address(b)
    cdef int32_t* rows = <int32_t*>get_address(pivots)
    return (
        solver.cgetrf(gpu, batch, n, n, lu, lu, rows, <int32_t*>get_address(info))
        or solver.lu_pivots_to_permutation(gpu, batch, n, n, rows,
                                           <int32_t*>get_address(permutation))
        or solver.ctrsm(gpu, True, True, False, False, True, batch, n, k, alpha, lu, x, x))


def update_and_solve(c, b, info):
    cdef CupyContext owner = CupyContext()
    cdef const Context* gpu = &owner.context
    cdef int64_t batch = c.shape[0], n = c.shape[1], k = b.shape[2]
    cdef double* factor = <double*>get_address(c)
    cdef double* x = <double*>get_address(b)
    cdef int32_t* codes = <int32_t*>get_address(info)
    return (solver.dcholesky_update(gpu, True, False, batch, n, k, factor, x, factor, codes)
            or solver.dgesv(gpu, batch, n, k, factor, x, x, codes))


def orthogonalize_columns(a, tau):
    cdef CupyContext owner = CupyContext()
    cdef int64_t batch = a.shape[0], m = a.shape[1], n = a.shape[2]
    cdef double complex* q = <double complex*>get_address(a)
    cdef double complex* factors = <double complex*>get_address(tau)
    return (solver.zgeqrf(&owner.context, batch, m, n, q, q, factors)
            or solver.zungqr(&owner.context, batch, m, n, n, q, factors, q))


def compute_spectra(a, s, w, info):
    cdef CupyContext owner = CupyContext()
    cdef const Context* gpu = &owner.context
    cdef int64_t batch = a.shape[0], n = a.shape[1]
    cdef float* v = <float*>get_address(a)
    cdef int32_t* codes = <int32_t*>get_address(info)
    return (solver.sgesdd(gpu, True, False, batch, n, n, v, NULL, <float*>get_address(s), NULL,
                          codes)
            or solver.ssyevd(gpu, True, True, batch, n, v, <float*>get_address(w), v, codes))


def reduce_twice(a, d, e, tau):
    cdef CupyContext owner = CupyContext()
    cdef int64_t batch = a.shape[0], n = a.shape[1]
    cdef double* x = <double*>get_address(a)
    cdef double* factors = <double*>get_address(tau)
    return (solver.dgehrd(&owner.context, batch, n, x, x, factors)
            or solver.dsytrd(&owner.context, True, batch, n, x, x, <double*>get_address(d),
                             <double*>get_address(e), factors))


def compute_schur_eigenvectors(a, const char* sort, w, sdim, info):
    cdef CupyContext owner = CupyContext()
    cdef const Context* gpu = &owner.context
    cdef int64_t batch = a.shape[0], n = a.shape[1]
    cdef double complex* x = <double complex*>get_address(a)
    cdef double complex* values = <double complex*>get_address(w)
    cdef int32_t* codes = <int32_t*>get_address(info)
    return (solver.zgees(gpu, False, sort, batch, n, x, x, NULL, values,
                         <int32_t*>get_address(sdim), codes)
            or solver.zgeev(gpu, False, True, batch, n, x, values, NULL, x, codes))
