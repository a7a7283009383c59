"""Linear algebra on stacks of matrices, for NumPy, PyTorch, CuPy and JAX arrays.

``from jaxshim import linalg`` replaces ``from numpy import linalg``. Leading dimensions are batch
dimensions, and results have the kind, precision and device of the arguments. JAX arrays stay
differentiable, and need no `install()`; other arrays never import JAX.

A matrix that cannot be factored is a `LinAlgError` for NumPy and PyTorch, and gives NaN for JAX
and CuPy. `jaxshim.lapack` gives a status for each matrix instead.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.linalg import LinAlgError

from jaxshim.linalg._equations import (
    solve_continuous_lyapunov,
    solve_discrete_lyapunov,
    solve_sylvester,
)
from jaxshim.linalg._factorizations import (
    cholesky,
    cholesky_downdate,
    cholesky_update,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    polar,
    qr,
    svd,
    svdvals,
)
from jaxshim.linalg._forwarding import make_forwarder
from jaxshim.linalg._functions import expm, funm_hermitian, logm, sqrtm
from jaxshim.linalg._measures import cond, det, matrix_rank, slogdet
from jaxshim.linalg._riccati import solve_discrete_are
from jaxshim.linalg._solves import cho_solve, inv, lstsq, pinv, solve, solve_triangular
from jaxshim.linalg._structured import ldl, solve_banded, solveh_banded

__all__ = [
    "LinAlgError",
    "cho_solve",
    "cholesky",
    "cholesky_downdate",
    "cholesky_update",
    "cond",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "funm_hermitian",
    "inv",
    "ldl",
    "logm",
    "lstsq",
    "matrix_rank",
    "pinv",
    "polar",
    "qr",
    "slogdet",
    "solve",
    "solve_banded",
    "solve_continuous_lyapunov",
    "solve_discrete_are",
    "solve_discrete_lyapunov",
    "solve_sylvester",
    "solve_triangular",
    "solveh_banded",
    "sqrtm",
    "svd",
    "svdvals",
]
_FORWARDED = {name: make_forwarder(name) for name in np.linalg.__all__ if name not in __all__}
__all__ += _FORWARDED
globals().update(_FORWARDED)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Any]: ...
