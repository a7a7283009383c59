"""On NumPy arrays, in OpenMP's threads and without the GIL."""

cimport cython
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from jaxshim.cpu cimport lapack
from jaxshim.cpu.lapack cimport Status

import numpy as np

# The vector kernels take several matrices at once, so a thread is given many.
cdef int64_t CHUNK = 256


@cython.boundscheck(False)
def whiten(covariances, samples):
    """Return L⁻¹ x for `covariances` (batch, n, n) and `samples` (batch, n, k).

    The result is NaN where a covariance is not positive definite.
    """
    cdef double[:, :, ::1] c = np.array(covariances, np.float64, order="C")
    cdef double[:, :, ::1] x = np.array(samples, np.float64, order="C")
    cdef int64_t batch = x.shape[0], n = x.shape[1], k = x.shape[2], chunk, first, count
    if (c.shape[0], c.shape[1], c.shape[2]) != (batch, n, n):
        raise ValueError(f"covariances has shape {c.base.shape}, expected {(batch, n, n)}")
    cdef int32_t[::1] info = np.empty(batch, np.int32)
    cdef Status status

    for chunk in prange((batch + CHUNK - 1) // CHUNK, nogil=True):
        first = chunk * CHUNK
        count = min(CHUNK, batch - first)
        status = (
            lapack.dpotrf(True, count, n, &c[first, 0, 0], &c[first, 0, 0], &info[first])
            or lapack.dtrsm(True, True, False, False, False, count, n, k, 1, &c[first, 0, 0],
                            &x[first, 0, 0], &x[first, 0, 0]))
        if status != 0:
            with gil:
                raise RuntimeError(lapack.status_message(status).decode())
    return x.base
