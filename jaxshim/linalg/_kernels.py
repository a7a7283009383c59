"""The primitive operations of `linalg`, on arrays of one kind and dtype.

NumPy, CuPy and JAX each have a subclass of `Kernels`. JAX's adds a derivative to each kernel.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxshim.core import broadcasting, routines
from jaxshim.core.calls import Array, Call, FrontEnd
from jaxshim.core.declaration import Routine

type Map = Callable[[Array], Array]
type State = tuple[Array, ...]
type Step = Callable[[State], State]

_INV, _GESV, _DET, _SLOGDET = map(
    Call.from_options, (routines.INV, routines.GESV, routines.DET, routines.SLOGDET)
)
# NumPy's messages, which programs match.
SINGULAR = "Singular matrix"
INDEFINITE = "Matrix is not positive definite"
_NO_EIGENVALUES = "Eigenvalues did not converge"
_NO_SVD = "SVD did not converge"


class FailedMatrixError(Exception):
    """Converted to the `LinAlgError` of the caller's library."""

    def __init__(self, message: str, problem: str, info: Array) -> None:
        """`problem` and `info` are the arguments of the `check_info` that failed."""
        super().__init__(message)
        self.problem, self.info = problem, info


class Schur(NamedTuple):
    t: Array
    z: Array
    w: Array


class Solver(Protocol):
    """Solves a linear equation, or its transpose, for a right-hand side `y`."""

    def solve(self, y: Array) -> Array: ...
    def solve_transposed(self, y: Array) -> Array: ...


def adjoint(a: Array) -> Array:
    return (a.conj() if a.dtype.kind == "c" else a).swapaxes(-1, -2)


def symmetrize(a: Array) -> Array:
    return a / 2 + adjoint(a) / 2


def get_standard_cutoff(a: Array) -> float:
    """Return the Array API standard's relative cutoff for the singular values of `a`."""
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)  # type: ignore[no-any-return]


class Kernels:
    """Each method takes its flags in the order of the routine's declaration."""

    widens_single_precision = False  # whether this library computes float32 in float64

    def __init__(self, front_end: FrontEnd, raises: bool) -> None:
        self.xp, self._front_end, self._run, self.raises = (
            front_end.xp,
            front_end,
            front_end.run,
            raises,
        )

    @property
    def lenient(self) -> "Kernels":
        """The same kernels, returning NaN instead of raising for a matrix that fails."""
        return type(self)(self._front_end, raises=False)

    def call(
        self, function: Callable[..., Any], arrays: Mapping[str, Array], options: Mapping[str, Any]
    ) -> Any:
        return function(self, **arrays, **options)

    def map_blocks(
        self, function: Callable[..., Any], arrays: Mapping[str, Array], result_ranks: Sequence[int]
    ) -> Any:
        """Return `function(**arrays)`, possibly from one block of the batch at a time.

        `arrays` are matrices whose batch shapes broadcast. `result_ranks` has each result's number
        of axes after those of its batch. Several results form a tuple.
        """
        return function(**arrays)

    def promote(self, arrays: Sequence[Array]) -> np.dtype[Any]:
        """Return the floating-point dtype to which this library converts `arrays`."""
        return self._front_end.promote_dtypes(arrays)

    def enable_double(self) -> AbstractContextManager[Any]:
        """Return a context in which arrays can be converted to double precision."""
        return self._front_end.preserve_dtype(np.dtype(np.float64))

    def get_pinv_cutoff(self, a: Array) -> float:
        """Return this library's default `rtol` for the pseudo-inverse of `a`."""
        return get_standard_cutoff(a)

    def stop_gradient(self, x: Array) -> Array:
        """Return `x` as a constant for differentiation."""
        return x

    def borrow_derivative(self, x: Array, equal: Callable[..., Array], /, **arrays: Array) -> Array:
        """Return `x`, with the derivative of `equal(**arrays)`, which has the same value.

        `equal` is called only during differentiation, so it must close over no array.
        """
        return x

    def matmul(self, *factors: Array) -> Array:
        return functools.reduce(self._multiply, factors)

    def _multiply(self, a: Array, b: Array) -> Array:
        return a @ b

    def multiply_in_loop(self, a: Array, b: Array) -> Array:
        """Return ``a @ b``, for a step of `iterate` or `select_lazily` with no other kernel."""
        return a @ b

    def compute_norm(self, a: Array) -> Array:
        """Return the Frobenius norm of each matrix, ``(..., 1, 1)``."""
        entries = a.reshape(*a.shape[:-2], a.shape[-2] * a.shape[-1])
        return self.xp.sqrt(self._dot(entries.conj(), entries).real)[..., None, None]

    def _dot(self, x: Array, y: Array) -> Array:
        return self.xp.einsum("...i,...i->...", x, y)

    def sum_rows(self, a: Array) -> Array:
        """Return the sum of each row, ``(..., m, 1)``. NumPy's `sum` is slow along a short axis."""
        return self.xp.einsum("...ij->...i", a)[..., None]

    def compute_trace_of_square(self, a: Array) -> Array:
        """Return the trace of ``a @ a``, ``(..., 1, 1)``."""
        return self.xp.einsum("...ij,...ji->...", a, a)[..., None, None]

    def sum_entries(self, a: Array) -> Array:
        """Return the sum of each matrix, ``(..., 1, 1)``."""
        return self.xp.einsum("...ij->...", a)[..., None, None]

    def scale(self, a: Array, row_scales: Array, column_scales: Array) -> Array:
        """Return `a` with its rows and columns multiplied by scales of shape ``(..., n, 1)``."""
        return a * (row_scales * column_scales.swapaxes(-1, -2))

    def is_known_false(self, mask: Array) -> bool:
        """Return whether `mask` has concrete values, and all are false."""
        return not mask.any()

    def iterate(self, step: Step, state: State, max_count: int) -> State:
        """Apply `step` to each matrix until it is inactive, or `max_count` times.

        `state[0]` is the mask of active matrices, ``(..., 1, 1)``, and every other array has the
        same batch shape. Those that `step` changes are overwritten. There is no derivative.
        """
        for _ in range(max_count):
            is_active = state[0][..., 0, 0].copy()
            active_count = int(self.xp.count_nonzero(is_active))
            if active_count == 0:
                break
            if active_count == is_active.size:
                state = step(state)
                continue
            subset = tuple(x[is_active] for x in state)
            for x, old, new in zip(state, subset, step(subset), strict=True):
                if new is not old:
                    x[is_active] = new
        return state

    def repeat(self, step: Step, state: State, counts: Array) -> State:
        """As `iterate`, for `counts` steps, ``(..., 1, 1)``, and with no mask in `state`."""

        def count_down(state: State) -> State:
            return state[1] > 1, state[1] - 1, *step(state[2:])

        return self.iterate(count_down, (counts > 0, counts, *state), 2**31 - 1)[2:]

    def select_lazily(self, mask: Array, function: Map, x: Array, default: Array) -> Array:
        """Return `function(x)` where `mask` is true, and `default` elsewhere, with no derivative.

        Nothing is computed if `mask` is false throughout.
        """
        return self.xp.where(mask, function(x), default) if mask.any() else default

    def solve_linear(
        self, multiply: Map, b: Array, solve: Map, solve_transposed: Map, *matrices: Array
    ) -> Array:
        """Return `solve(b)`, with the implicit derivative of the equation `multiply(x) = b`.

        `matrices` are the equation's coefficients, whose batch shapes broadcast with that of `b`.
        """
        return solve(b)

    def attach_implicit_derivative(
        self, residual: Map, x: Array, linearized: Callable[[Array], "Solver"]
    ) -> Array:
        """Return `x`, with the implicit derivative of the equation `residual(x) = 0`."""
        return x

    def run(self, routine: Routine, *operands: Array, **options: object) -> list[Array]:
        """Return the results of `routine`, with broadcasting and with no derivative."""
        return broadcasting.run(self._front_end, Call.from_options(routine, **options), operands)

    def schur(self, a: Array) -> Schur:
        t, z, w, _, info = self.run(routines.GEES, self.stop_gradient(a))
        self.check_info(info, _NO_EIGENVALUES)
        return Schur(t, z, w)

    def ldl(self, a: Array, lower: bool, hermitian: bool) -> Sequence[Array]:
        factors, pivots, _ = self.run(routines.SYTRF, a, lower=lower, hermitian=hermitian)
        return self.run(routines.UNPACK_LDL, factors, pivots, lower=lower, hermitian=hermitian)

    def expand_triangle(self, a: Array, lower: bool = True, hermitian: bool = True) -> Array:
        """Return the Hermitian or symmetric matrix that one triangle of `a` defines."""
        xp, n = self.xp, a.shape[-1]
        is_read, mirrored = xp.tri(n, dtype=bool), adjoint(a) if hermitian else a.swapaxes(-1, -2)
        whole = xp.where(is_read if lower else is_read.T, a, mirrored)
        return (
            xp.where(xp.eye(n, dtype=bool), whole.real, whole)
            if hermitian and a.dtype.kind == "c"
            else whole
        )

    def cholesky(self, a: Array, lower: bool) -> Array:
        c, info = self._run(Call(routines.POTRF, (lower,)), (a,))
        self.check_info(info, INDEFINITE)
        return c

    def update(self, c: Array, v: Array, lower: bool, downdate: bool) -> Array:
        updated, info = self._run_broadcast(Call(routines.CHOLESKY_UPDATE, (lower, downdate)), c, v)
        self.check_info(info, INDEFINITE)
        return updated

    def qr(self, a: Array, full_matrices: bool) -> Sequence[Array]:
        return self._run(Call(routines.QR, (full_matrices,)), (a,))

    def compute_r_factor(self, a: Array) -> Array:
        return self._run(Call(routines.QR_WITHOUT_Q, (False,)), (a,))[0]

    def compute_reflectors(self, a: Array) -> Sequence[Array]:
        return self._run(Call(routines.GEQRF, ()), (a,))

    def eigh(self, a: Array, lower: bool, compute_v: bool) -> Sequence[Array]:
        results = self._run(Call(routines.SYEVD, (lower, compute_v)), (a,))
        self.check_info(results.pop(), _NO_EIGENVALUES)
        return results

    def svd(self, a: Array, full_matrices: bool, compute_uv: bool) -> Sequence[Array]:
        results = self._run(Call(routines.GESDD, (full_matrices, compute_uv)), (a,))
        self.check_info(results.pop(), _NO_SVD)
        return results

    def eig(self, a: Array, compute_v: bool) -> Sequence[Array]:
        results = self._run(Call(routines.GEEV, (False, compute_v)), (a,))
        self.check_info(results.pop(), _NO_EIGENVALUES)
        return results

    def inv(self, a: Array) -> Array:
        x, info = self._run(_INV, (a,))
        self.check_info(info, SINGULAR)
        return x

    def solve(self, a: Array, b: Array) -> Array:
        x, info = self._run_broadcast(_GESV, a, b)
        self.check_info(info, SINGULAR)
        return x

    def solve_triangular(
        self, a: Array, b: Array, lower: bool, trans: bool, conj: bool, unit: bool
    ) -> Array:
        flags = (True, lower, trans, conj, unit)
        if a.shape[:-2] == b.shape[:-2]:
            (x,) = self._run(Call(routines.TRIANGULAR_SOLVE, flags), (a, b))
        else:
            operands = (self.xp.ones((), a.dtype), a, b)
            (x,) = broadcasting.run(self._front_end, Call(routines.TRSM, flags), operands)
        if self.raises and not unit and not self.xp.isfinite(x).all():  # the faster test
            self.check_info((self.get_diagonal(a) == 0).any(-1), SINGULAR)
        return x

    def det(self, a: Array) -> Array:
        return self._run(_DET, (a,))[0][()]

    def slogdet(self, a: Array) -> Sequence[Array]:
        sign, logabsdet = self._run(_SLOGDET, (a,))
        return sign[()], logabsdet[()]

    def attach_pinv_derivative(self, a: Array, x: Array) -> Array:
        """Return the pseudo-inverse `x` of `a`, with its derivative in `a`."""
        return x

    def compute_unitary_factor(self, a: Array, left: Array, s: Array, vh: Array) -> Array:
        """Return the polar factor of a square or tall `a`, from its SVD `left`, `s`, `vh`."""
        return self._multiply(left, vh)

    def get_diagonal(self, a: Array) -> Array:
        return a.diagonal(0, -2, -1)

    def _run_broadcast(self, call: Call, a: Array, b: Array) -> list[Array]:
        if a.shape[:-2] == b.shape[:-2]:
            return self._run(call, (a, b))
        return broadcasting.run(self._front_end, call, (a, b))

    def reject(self, has_failed: Array, x: Array, problem: str) -> Array:
        """Return `x`, whose matrices raise or become NaN where `has_failed`, ``(..., 1, 1)``."""
        self.check_info(has_failed[..., 0, 0], problem)
        if self.raises:
            return x
        return x * self.xp.where(has_failed, np.nan, 1).astype(x.dtype)  # so a gradient is NaN too

    def check_info(self, info: Array, problem: str) -> None:
        if not (self.raises and (self.xp.count_nonzero(info) if info.ndim else info)):
            return
        indices = self.xp.argwhere(info)
        first = tuple(indices[0].tolist())
        message = problem
        if info[first] < 0:
            message += ": the matrix has NaN or Inf in it"
        if first:
            message += f", at index {first[0] if len(first) == 1 else first} of the batch"
        if len(indices) > 1:
            message += f", and {len(indices) - 1} more failed"
        raise FailedMatrixError(message, problem, info)


class NumpyConventions(Kernels):
    """The promotion and the cutoff of `numpy.linalg`, which `cupy.linalg` shares."""

    def promote(self, arrays: Sequence[Array]) -> np.dtype[Any]:
        """An integer array of any width counts as float64."""
        has_integers = any(x.dtype.kind in "biu" for x in arrays)
        dtype = super().promote(arrays)
        return np.promote_types(dtype, np.float64) if has_integers else dtype

    def get_pinv_cutoff(self, a: Array) -> float:
        """NumPy's 1e-15 would invert the rounding errors in float32 entries.

        Those perturb each singular value by about eps / 2 of the largest at most, however many rows
        `a` has. So float32 takes the same multiple of its own epsilon, which is 5.4e-7.
        """
        return 1e-15 * float(np.finfo(a.dtype).eps) / 2.0**-52


def check_elementwise(w: Any, values: Any) -> None:
    if getattr(values, "shape", None) != w.shape:
        found = getattr(values, "shape", values)
        raise ValueError(
            f"funm_hermitian: f maps shape {w.shape} to {found}, expected it to be elementwise"
        )
