"""Functions of matrices."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxshim.arrays.front_ends import is_jax_array
from jaxshim.core import routines
from jaxshim.core.calls import Array
from jaxshim.linalg._balancing import balance, floor_to_power_of_two
from jaxshim.linalg._dispatch import dispatch_arrays
from jaxshim.linalg._equations import Sylvester
from jaxshim.linalg._kernels import (
    Kernels,
    Map,
    Schur,
    Solver,
    State,
    adjoint,
    check_elementwise,
    symmetrize,
)


class _Pade(NamedTuple):
    degree: int
    max_norm: float  # the norm up to which its backward error is below rounding, from Higham (2005)

    @property
    def coefficients(self) -> list[float]:
        m = self.degree
        return [math.comb(m, j) / math.perm(2 * m, j) for j in range(m + 1)]


_PADE_BY_BITS = {32: _Pade(7, 3.925724783138660), 64: _Pade(13, 5.371920351148152)}


@dispatch_arrays(accepts_scalars=True, A="n n")
def expm(kernels: Kernels, A: Array) -> Array:
    """The exponentials of matrices ``(..., n, n)``, by scaling and squaring a Padé approximant.

    Example:
        >>> linalg.expm([[0.0, -1], [1, 0]])
        array([[ 0.54 , -0.841],
               [ 0.841,  0.54 ]])
    """
    a, scales = balance(kernels, A, min_size=1)  # smaller entries call for no squaring
    with np.errstate(all="ignore"):
        return kernels.scale(_exponentiate(kernels, a), scales, 1 / scales)


def _square(kernels: Kernels, state: State) -> State:
    """Square the matrix ``rest + diag(ones)``, and return it in the same form.

    Invariant: an entry of `ones` stays 1 until that would cancel. Added to `rest` sooner, it would
    round away the change in a slow mode.
    """
    rest, ones = state
    moved = ones * (kernels.get_diagonal(rest).real < -0.5)[..., None]
    rest, ones = rest + moved * kernels.xp.eye(rest.shape[-1], dtype=rest.dtype), ones - moved
    return kernels.matmul(rest, rest) + (ones + ones.swapaxes(-1, -2)) * rest, ones


def _exponentiate(kernels: Kernels, a: Array) -> Array:
    """Return exp(`a`) by Higham's scaling and squaring (2005), with one degree for each dtype."""
    xp, matmul, pade = kernels.xp, kernels.matmul, _PADE_BY_BITS[np.finfo(a.dtype).bits]
    identity, b = xp.eye(a.shape[-1], dtype=a.dtype), pade.coefficients

    constant = kernels.stop_gradient(a)
    norm = kernels.compute_norm(constant)
    norm = kernels.select_lazily(
        norm == np.inf, lambda x: kernels.sum_entries(abs(x)), constant, norm
    )
    is_finite = norm < np.inf
    excess = xp.where(is_finite & (norm > pade.max_norm), norm * (2 / pade.max_norm), 1)
    divisor = floor_to_power_of_two(kernels, excess)
    squaring_counts = xp.floor(xp.log2(divisor) + 0.5)
    a = a / xp.where(is_finite, divisor, np.nan)
    a2 = matmul(a, a)
    a4 = matmul(a2, a2)
    a6 = matmul(a4, a2)

    def evaluate_terms(first: int) -> Array:
        """Return the even (`first` = 0) or odd (1) Padé terms, divided by a ** `first`."""
        c = b[first::2]
        low = c[1] * a2 + c[2] * a4 + c[3] * a6 + c[0] * identity
        return matmul(a6, c[4] * a2 + c[5] * a4 + c[6] * a6) + low if c[4:] else low

    odd = matmul(a, evaluate_terms(1))
    rest = kernels.lenient.solve(evaluate_terms(0) - odd, 2 * odd)
    state = (rest, xp.ones_like(a.real[..., :1]))
    rest, ones = kernels.repeat(functools.partial(_square, kernels), state, squaring_counts)
    return ones * identity + rest


@dispatch_arrays(accepts_scalars=True, A="n n")
def sqrtm(kernels: Kernels, A: Array) -> Array:
    """The principal square roots of matrices ``(..., n, n)``, from their Schur forms.

    A real matrix with a negative eigenvalue has no real one. It then makes the results complex for
    NumPy and PyTorch, as in SciPy, and otherwise gives NaN. A singular matrix has no derivative.

    Example:
        >>> linalg.sqrtm([[4.0, 5], [0, 9]])
        array([[2., 1.],
               [0., 3.]])
    """
    a, scales = balance(kernels, A)
    _, form, x = _apply_to_schur_form(kernels, a, logarithm=False)

    # Rounding splits a defective zero eigenvalue, which has no root, and X is then huge.
    constant, tolerance = kernels.stop_gradient(a), float(np.finfo(a.dtype).eps) ** (1 / 6)

    def has_large_residual(x: Array) -> Array:
        residual = kernels.multiply_in_loop(x, x) - constant
        return kernels.sum_entries(abs(residual) - tolerance * abs(constant)) > 0

    with np.errstate(all="ignore"):
        is_large = (tolerance * kernels.compute_norm(x)) ** 2 > kernels.compute_norm(constant)
        has_failed = kernels.select_lazily(
            is_large, has_large_residual, x, kernels.xp.zeros_like(is_large)
        )
    x = kernels.reject(has_failed, x, "The matrix has no square root")

    equation = _RealSolver(Sylvester(kernels, form, form), x.dtype.kind != "c")
    x = kernels.attach_implicit_derivative(
        lambda x: kernels.matmul(x, x) - a, x, lambda _: equation
    )
    return kernels.scale(x, scales, 1 / scales)


@dispatch_arrays(A="n n")
def logm(kernels: Kernels, A: Array) -> Array:
    """The principal logarithms of nonsingular matrices. Negative eigenvalues are as for `sqrtm`.

    Example:
        >>> linalg.logm(linalg.expm([[1.0, 2], [-2, 1]]))
        array([[ 1.,  2.],
               [-2.,  1.]])
    """
    a, scales = balance(kernels, A)
    form, _, x = _apply_to_schur_form(kernels, a, logarithm=True)
    equation = _RealSolver(_LogarithmTangent(kernels, form), x.dtype.kind != "c")
    x = kernels.attach_implicit_derivative(
        lambda x: _exponentiate(kernels, x) - a, x, lambda _: equation
    )
    return kernels.scale(x, scales, 1 / scales)


def _apply_to_schur_form(kernels: Kernels, a: Array, logarithm: bool) -> tuple[Schur, Schur, Array]:
    """Return the complex Schur forms of `a` and of its root or logarithm, and that matrix."""
    xp, is_real = kernels.xp, a.dtype.kind != "c"
    form = kernels.schur(a.astype(np.promote_types(a.dtype, np.complex64)))
    f, info = kernels.run(routines.TRFUN, form.t, logarithm=logarithm, of_real=is_real)
    kernels.check_info(info > 1, f"The matrix has no {'logarithm' if logarithm else 'square root'}")
    x = kernels.matmul(form.z, f, adjoint(form.z))
    if is_real and not (kernels.raises and info.any()):
        x = xp.where(info[..., None, None] == 0, x.real, np.nan)
    return form, Schur(f, form.z, None), x


class _RealSolver(NamedTuple):
    """Applies a complex `solver` to an equation, and returns the real part if `is_real`."""

    solver: Solver
    is_real: bool

    def solve(self, y: Array) -> Array:
        return self._solve_in_complex(self.solver.solve, y)

    def solve_transposed(self, y: Array) -> Array:
        return self._solve_in_complex(self.solver.solve_transposed, y)

    def _solve_in_complex(self, solve: Map, y: Array) -> Array:
        return solve(y + 0j).real if self.is_real else solve(y)


class _LogarithmTangent(NamedTuple):
    """The logarithm of [[T, E], [0, T]] has its derivative along E in the corner."""

    kernels: Kernels
    form: Schur

    def solve(self, y: Array) -> Array:
        kernels, (t, z, w), n = self.kernels, self.form, y.shape[-1]
        xp, e = kernels.xp, kernels.matmul(adjoint(z), y, z)
        # Scale E down, so that the block matrix needs no more square roots than T.
        size = abs(e).max((-2, -1), keepdims=True, initial=0)
        scale = abs(w).min(-1, initial=1)[..., None, None] / (16 * n)
        e = e / xp.where(size > 0, size, 1) * scale
        t = t + xp.zeros_like(e)
        f, _ = kernels.run(
            routines.TRFUN, xp.block([[t, e], [xp.zeros_like(e), t]]), logarithm=True
        )
        return kernels.matmul(z, f[..., :n, n:] / scale * size, adjoint(z))

    def solve_transposed(self, y: Array) -> Array:
        return self.solve(y.swapaxes(-1, -2)).swapaxes(-1, -2)


@dispatch_arrays(a="n n")
def funm_hermitian(kernels: Kernels, a: Array, f: Callable[[Array], Array]) -> Array:
    """``v @ diag(f(w)) @ v.H``, where `w` and `v` are the eigenvalues and vectors of `a`.

    The first two derivatives are right at repeated and nearly repeated eigenvalues. The second
    evaluates that of `f` at 9 n³ points.

    Args:
        a: Matrices, ``(..., n, n)``, of which the Hermitian part is taken.
        f: An elementwise function of real arrays, such as `np.sqrt`. Its values may be complex. A
            JAX function makes the result JAX's, and may close over what is being differentiated.

    Example:
        >>> linalg.funm_hermitian([[5.0, 4], [4, 5]], np.sqrt)
        array([[2., 1.],
               [1., 2.]])
    """
    if not callable(f):
        raise TypeError(f"funm_hermitian: f is {f!r}, expected a function")
    a = symmetrize(a)
    if not is_jax_array(a):
        w, v = kernels.eigh(a, False, True)
        if not is_jax_array(values := f(w)):
            check_elementwise(w, values)
            scaled = v * values[..., None, :]
            return kernels.matmul(scaled, adjoint(v).astype(scaled.dtype, copy=False))
    from jaxshim.linalg._jax.funm import funm

    return funm(a, f)
