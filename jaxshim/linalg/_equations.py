"""Linear matrix equations, with SciPy's names and arguments. Their derivatives are implicit."""

from typing import NamedTuple

import numpy as np

from jaxshim.core import routines
from jaxshim.core.calls import Array
from jaxshim.linalg._balancing import balance
from jaxshim.linalg._dispatch import compute_in_double, dispatch_arrays
from jaxshim.linalg._kernels import Kernels, Schur, adjoint

_NOT_UNIQUE = "The equation has no unique solution"
_MAX_RELATIVE_ERROR = 1 / 8  # the estimate is about 1 for a singular equation


class Sylvester(NamedTuple):
    """Solves A X + X op(B) = Y, or A X op(B) - X = Y, by Bartels and Stewart's method."""

    kernels: Kernels
    a: Schur
    b: Schur
    is_adjoint: bool = False  # op
    is_discrete: bool = False

    def solve(self, y: Array, of_adjoints: bool = False) -> Array:
        kernels, a, b = self.kernels, self.a, self.b
        flags = {"trans_a": of_adjoints, "trans_b": self.is_adjoint != of_adjoints}
        c = kernels.matmul(adjoint(a.z), y, b.z)
        x, info = kernels.run(routines.TRSYL, a.t, b.t, c, discrete=self.is_discrete, **flags)
        kernels.check_info(info, _NOT_UNIQUE)
        del c  # so that NumPy reuses its memory
        return kernels.matmul(a.z, x, adjoint(b.z))

    def solve_transposed(self, y: Array) -> Array:
        return self.solve(y.conj(), of_adjoints=True).conj()


@dispatch_arrays(a="m m", b="n n", q="m n")
def solve_sylvester(kernels: Kernels, a: Array, b: Array, q: Array) -> Array:
    """Solve ``a @ x + x @ b = q``. No eigenvalue of `a` may be minus one of `b`.

    Example:
        >>> linalg.solve_sylvester([[1.0, 1], [0, 2]], [[3.0]], [[6.0], [10]])
        array([[1.],
               [2.]])
    """
    return _solve_balanced(kernels, a, b, q, is_discrete=False)


@dispatch_arrays(accepts_scalars=True, a="n n", q="n n")
def solve_continuous_lyapunov(kernels: Kernels, a: Array, q: Array) -> Array:
    """Solve ``a @ x + x @ a.H = q``.

    Example:
        >>> linalg.solve_continuous_lyapunov([[-1.0, 1], [0, -1]], -4 * np.eye(2))
        array([[3., 1.],
               [1., 2.]])
    """
    return _solve_balanced(kernels, a, None, q, is_discrete=False)


@dispatch_arrays(accepts_scalars=True, a="n n", q="n n")
def solve_discrete_lyapunov(
    kernels: Kernels, a: Array, q: Array, method: str | None = None
) -> Array:
    """Solve ``a @ x @ a.H - x + q = 0``. One method serves every size, so `method` is ignored.

    Example:
        >>> linalg.solve_discrete_lyapunov([[0.5]], [[3.0]])
        array([[4.]])
    """
    return compute_in_double(_solve_stein, kernels, {"a": a, "q": q})  # as SciPy does


def _solve_stein(kernels: Kernels, a: Array, q: Array) -> Array:
    return _solve_balanced(kernels, a, None, -q, is_discrete=True)


def _solve_balanced(
    kernels: Kernels, a: Array, b: Array | None, q: Array, is_discrete: bool
) -> Array:
    """Solve A X + X B = Q, or A X B - X = Q if `is_discrete`. B is Aᴴ if `b` is None."""
    xp, matmul = kernels.xp, kernels.matmul
    a, row_scales = balance(kernels, a)
    a_form = kernels.schur(a)
    if b is None:
        b, column_scales = adjoint(a), row_scales
        equation = Sylvester(kernels, a_form, a_form, True, is_discrete)
    else:
        b, b_scales = balance(kernels, b)
        equation = Sylvester(kernels, a_form, kernels.schur(b), False, is_discrete)
        column_scales = 1 / b_scales
    q = kernels.scale(q, 1 / row_scales, 1 / column_scales)

    def multiply(x: Array) -> Array:
        return matmul(a, x, b) - x if is_discrete else matmul(a, x) + matmul(x, b)

    x = kernels.solve_linear(multiply, q, equation.solve, equation.solve_transposed, a, b)

    # The residual is about eps times the terms of the equation. Where that is not far below Q,
    # the equation may be singular, and solving it for the residual estimates the error.
    def is_inaccurate(x: Array) -> Array:
        residual = kernels.stop_gradient(multiply(x) - q)
        error = equation._replace(kernels=kernels.lenient).solve(residual)
        return kernels.sum_entries(abs(error) - _MAX_RELATIVE_ERROR * abs(x)) > 0

    with np.errstate(all="ignore"):
        norm_a, norm_b, norm_q, norm_x = (
            kernels.compute_norm(kernels.stop_gradient(y)) for y in (a, b, q, x)
        )
        terms = norm_x * (norm_a * norm_b + 1 if is_discrete else norm_a + norm_b)
        is_suspect = terms * float(np.finfo(q.dtype).eps) ** 0.5 > norm_q
        has_failed = kernels.select_lazily(is_suspect, is_inaccurate, x, xp.zeros_like(is_suspect))
    x = kernels.reject(has_failed, x, _NOT_UNIQUE)
    return kernels.scale(x, row_scales, column_scales)
