"""The discrete algebraic Riccati equation, with SciPy's name and arguments."""

import functools
from typing import NamedTuple

import numpy as np

from jaxshim.core.calls import Array
from jaxshim.linalg._balancing import compute_balancing_scales, floor_to_power_of_two
from jaxshim.linalg._dispatch import compute_in_double, dispatch_arrays
from jaxshim.linalg._equations import Sylvester
from jaxshim.linalg._kernels import Kernels, State, adjoint, symmetrize

_EPS = float(np.finfo(np.float64).eps)
# A closed loop that needs more has an eigenvalue within rounding error of the unit circle.
_MAX_DOUBLINGS = 50
_MAX_RESTARTS = 5
# Relative residuals: the one at which restarts stop, and the largest that a solution may have.
_TARGET_RESIDUAL, _MAX_RESIDUAL = 4 * _EPS, _EPS ** (2 / 3)


@dispatch_arrays(accepts_scalars=True, a="n n", b="n m", q="n n", r="m m", e="n n", s="n m")
def solve_discrete_are(
    kernels: Kernels,
    a: Array,
    b: Array,
    q: Array,
    r: Array,
    e: Array = None,
    s: Array = None,
    balanced: bool = True,
) -> Array:
    """Return the stabilizing solution of the discrete algebraic Riccati equation.

    That is ``a.H x a - e.H x e - (a.H x b + s) inv(r + b.H x b) (b.H x a + s.H) + q = 0``. A system
    that no feedback can stabilize has none. It is computed in double precision.

    Args:
        a: The dynamics, ``(..., n, n)``.
        b: The effects of the controls, ``(..., n, m)``.
        q: The cost of the state, ``(..., n, n)``. Its Hermitian part is taken.
        r: That of the controls, ``(..., m, m)``, likewise. It may be singular.
        e: A matrix that is not singular, ``(..., n, n)``; by default the identity.
        s: The cross cost, ``(..., n, m)``; by default zero.
        balanced: SciPy's hint. The problem is always balanced.

    Example:
        >>> linalg.solve_discrete_are([[1.0]], [[1.0]], [[1.0]], [[1.0]])
        array([[1.618]])
    """
    given = {"a": a, "b": b, "q": q, "r": r, "s": s, "e": e}
    arrays = {name: x for name, x in given.items() if x is not None}
    # SciPy computes in double too. In single precision, a slow closed loop leaves no digit.
    constants = {name: kernels.stop_gradient(x) for name, x in arrays.items()}
    x = compute_in_double(_solve_equation, kernels, constants)
    return kernels.borrow_derivative(
        x, functools.partial(_attach_derivative, kernels), x=x, **arrays
    )


def _attach_derivative(kernels: Kernels, x: Array, e: Array = None, **arrays: Array) -> Array:
    """Return the solution `x`, with its implicit derivative."""
    problem, scales = _build_problem(kernels, e=e, **arrays)
    constant = _Riccati(problem.kernels, *map(kernels.stop_gradient, problem[1:]))
    y = kernels.stop_gradient(x if e is None else kernels.matmul(adjoint(e), x, e))
    y = kernels.attach_implicit_derivative(
        problem.compute_residual, kernels.scale(y, scales, scales), constant.linearize
    )
    return _restore_solution(kernels, y, scales, e)


def _solve_equation(kernels: Kernels, **arrays: Array) -> Array:
    with np.errstate(all="ignore"):
        problem, scales = _build_problem(kernels, **arrays)
        y, residual = problem.solve()
    y = kernels.reject(residual > _MAX_RESIDUAL, y, "The equation has no stabilizing solution")
    return _restore_solution(kernels, y, scales, arrays.get("e"))


def _build_problem(
    kernels: Kernels, a: Array, b: Array, q: Array, r: Array, s: Array = None, e: Array = None
) -> tuple["_Riccati", Array]:
    """Return the balanced problem with E = I, and its state scales D. It has Y = D Eᴴ X E D."""
    if s is None:
        s = kernels.xp.zeros_like(b)
    if e is not None:
        a, b = kernels.solve(e, a), kernels.solve(e, b)
    return _Riccati(kernels.lenient, a, b, symmetrize(q), symmetrize(r), s).balance()


def _restore_solution(kernels: Kernels, y: Array, scales: Array, e: Array) -> Array:
    """Return X from the solution `y` of the problem that `_build_problem` returns."""
    x = kernels.scale(y, 1 / scales, 1 / scales)
    return x if e is None else kernels.solve(adjoint(e), adjoint(kernels.solve(adjoint(e), x)))


class _Riccati(NamedTuple):
    kernels: Kernels
    a: Array
    b: Array
    q: Array
    r: Array
    s: Array

    def balance(self) -> tuple["_Riccati", Array]:
        """Return the problem in balanced units, and the state scales D; its solution is D X D.

        Each control gets a cost of about 1. The state scales then balance the magnitudes of the
        symplectic pencil (Benner, 2001). Every array of the result has the batch's shape and
        sharding.
        """
        kernels, xp, n = self.kernels, self.kernels.xp, self.a.shape[-1]
        zeros = sum(xp.zeros_like(kernels.sum_entries(x[..., :0, :0].real)) for x in self[1:])
        a, b, q, r = (abs(kernels.stop_gradient(x)) + zeros for x in self[1:5])
        costs = kernels.get_diagonal(r + kernels.matmul(adjoint(b), q, b))[..., None]
        controls = floor_to_power_of_two(kernels, 1 / xp.sqrt(xp.where(costs > 0, costs, 1)))
        b = b * adjoint(controls)
        halves = [[a, kernels.matmul(b, adjoint(b))], [q, adjoint(a)]]
        pencil = xp.concatenate([xp.concatenate(half, -1) for half in halves], -2)
        states = compute_balancing_scales(kernels, pencil)[..., :n, :] + zeros
        return _Riccati(
            kernels,
            kernels.scale(self.a, 1 / states, states),
            kernels.scale(self.b, 1 / states, controls),
            kernels.scale(self.q, states, states),
            kernels.scale(self.r, controls, controls),
            kernels.scale(self.s, states, controls),
        ), states

    def compute_control_cost(self, x: Array) -> Array:
        return self.r + self.kernels.matmul(adjoint(self.b), x, self.b)

    def close_loop(self, x: Array) -> tuple[Array, Array]:
        """Return the optimal gain K for the cost-to-go `x`, and the closed loop A - B K."""
        matmul = self.kernels.matmul
        sides = matmul(adjoint(self.b), x, self.a) + adjoint(self.s)
        gain = self.kernels.solve(self.compute_control_cost(x), sides)
        return gain, self.a - matmul(self.b, gain)

    def compute_residual(self, x: Array, loop: tuple[Array, Array] | None = None) -> Array:
        """In Joseph's form, in which an error in the gain has no first-order effect."""
        matmul, (gain, closed) = self.kernels.matmul, loop or self.close_loop(x)
        control = matmul(adjoint(gain), matmul(self.r, gain) - 2 * adjoint(self.s))
        return symmetrize(matmul(adjoint(closed), x, closed) + control - x + self.q)

    def measure_residual(self, x: Array) -> Array:
        """Return the root mean square of the residual's entries, each relative to its own terms.

        No change of units affects that. The floor only serves a state whose cost is zero.
        """
        kernels, xp, loop = self.kernels, self.kernels.xp, self.close_loop(x)
        gain, dynamics = abs(loop[0]), abs(self.a) + abs(loop[1])
        terms = kernels.matmul(adjoint(dynamics), abs(x), dynamics) + abs(x) + abs(self.q)
        terms += kernels.matmul(adjoint(gain), abs(self.r), gain)
        floor = _EPS**1.5 * kernels.sum_entries(terms) + np.finfo(np.float64).tiny
        roots = xp.sqrt(kernels.get_diagonal(terms)[..., None] + floor)
        ratios = self.compute_residual(x, loop) / (terms + roots * adjoint(roots))
        return kernels.compute_norm(ratios) / max(x.shape[-1], 1)

    def linearize(self, x: Array) -> Sylvester:
        form = self.kernels.schur(adjoint(self.close_loop(x)[1]))
        return Sylvester(self.kernels, form, form, is_adjoint=True, is_discrete=True)

    def solve(self) -> tuple[Array, Array]:
        """Return the stabilizing solution and its relative residual, which is Inf if there is none.

        Doubling starts from Q, and then restarts from its own result for as long as that reduces
        the residual. From Q it misses an unstable mode that costs nothing, and may meet a singular
        control cost. It then starts from a positive definite matrix, larger at each attempt.
        """
        kernels, xp = self.kernels, self.kernels.xp

        def restart(state: State) -> State:
            _, x, residual, shift, *arrays = state
            problem = _Riccati(kernels, *arrays)
            candidate, is_stable = problem.double_from(x)
            new_residual = problem.measure_residual(candidate)
            is_better = is_stable & (new_residual < residual)
            residual = xp.where(is_better, new_residual, residual)
            is_unsolved = residual == np.inf
            shifted = problem.q + shift * xp.eye(x.shape[-1], dtype=x.dtype)
            x = xp.where(is_better, candidate, xp.where(is_unsolved, shifted, x))
            is_active = is_unsolved | (is_better & (residual > _TARGET_RESIDUAL))
            return is_active, x, residual, shift * _EPS**-0.25, *arrays

        authority = kernels.compute_norm(self.b) ** 2
        shift = _EPS**0.25 * (
            kernels.compute_norm(self.q) + 1 / xp.where(authority > 0, authority, 1)
        )
        state = (xp.ones_like(shift, bool), self.q.copy(), xp.full_like(shift, np.inf), shift)
        _, x, residual, *_ = kernels.iterate(restart, (*state, *self[1:]), _MAX_RESTARTS)
        return x, residual

    def double_from(self, start: Array) -> tuple[Array, Array]:
        """Return the limit of the Riccati recursion from `start`, and whether that is stabilizing.

        This is the structure-preserving doubling of Chu, Fan, Lin and Wang (2004), on X - `start`.
        Invariant: after k steps, `start + h` is step 2^k of the recursion, and `a` is the product
        of its closed loops, which tends to zero only at the stabilizing solution.
        """
        kernels, matmul = self.kernels, self.kernels.matmul

        def double(state: State) -> State:
            _, a, g, h = state
            inverse = kernels.inv(kernels.xp.eye(a.shape[-1], dtype=a.dtype) + matmul(g, h))
            forward = matmul(inverse, a)
            g = g + matmul(a, matmul(inverse, g), adjoint(a))
            a, h = matmul(a, forward), h + matmul(adjoint(a), matmul(h, forward))
            return kernels.compute_norm(a) > _EPS**0.5, a, g, h

        loop = self.close_loop(start)
        g = matmul(self.b, kernels.solve(self.compute_control_cost(start), adjoint(self.b)))
        h = self.compute_residual(start, loop)
        state = (kernels.xp.ones_like(kernels.compute_norm(h), bool), loop[1], g, h)
        _, a, _, h = kernels.iterate(double, state, _MAX_DOUBLINGS)
        return symmetrize(start + h), kernels.compute_norm(a) <= _EPS**0.5
