"""On CuPy arrays, queued on CuPy's current stream. It builds with no CUDA toolkit."""

from libc.stdint cimport int32_t, int64_t, uintptr_t

from jaxshim.gpu cimport solver
from jaxshim.gpu.solver cimport CupyContext, Status


def whiten(covariances, samples):
    """Return L⁻¹ x for `covariances` (batch, n, n) and `samples` (batch, n, k).

    The result is NaN where a covariance is not positive definite.
    """
    import cupy

    factors = cupy.array(covariances, cupy.float64, order="C")
    whitened = cupy.array(samples, cupy.float64, order="C")
    cdef int64_t batch, n, k
    batch, n, k = whitened.shape
    if factors.shape != (batch, n, n):
        raise ValueError(f"covariances has shape {factors.shape}, expected {(batch, n, n)}")
    codes = cupy.empty(batch, cupy.int32)

    cdef double* c = <double*><uintptr_t>factors.data.ptr
    cdef double* x = <double*><uintptr_t>whitened.data.ptr
    cdef int32_t* info = <int32_t*><uintptr_t>codes.data.ptr
    cdef CupyContext owner = CupyContext()
    cdef Status status
    with nogil:
        status = (
            solver.dpotrf(&owner.context, True, batch, n, c, c, info)
            or solver.dtrsm(&owner.context, True, True, False, False, False, batch, n, k, 1,
                            c, x, x))
    if status != 0:
        raise RuntimeError(solver.status_message(status).decode())
    return whitened
