"""The kernels of `linalg` for JAX arrays, each with a derivative to any order in both modes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxshim.core.calls import Array
from jaxshim.linalg._jax import common, det, factorizations, polar, solves, updates
from jaxshim.linalg._jax.common import isolate_config
from jaxshim.linalg._kernels import Kernels, Map, Solver, State, Step
from jaxshim.xla.precision import preserve_dtypes
from jaxshim.xla.primitive import JaxFrontEnd, get_canonical_dtype

_MAX_REPEATS = 32
_STATIC = (bool, int, float, str, np.generic, type(None))


class Differentiable(Kernels):
    def call(
        self, function: Callable[..., Any], arrays: Mapping[str, Array], options: Mapping[str, Any]
    ) -> Any:
        """Compile `function`, unless an option is a callable, which may close over tracers."""
        if not any(map(callable, options.values())):
            static = tuple(name for name, x in options.items() if isinstance(x, _STATIC))
            return _compile(function, static)(**arrays, **options)
        return isolate_config(function)(self, **arrays, **options)

    def promote(self, arrays: Sequence[Array]) -> np.dtype[Any]:
        """As in `jax.numpy.linalg`: weak types yield, and int32 becomes float32."""
        types = [x if isinstance(x, jax.Array) else get_canonical_dtype(x) for x in arrays]
        with preserve_dtypes(getattr(x, "dtype", x) for x in types):
            dtype = jnp.result_type(*types)
        if jnp.issubdtype(dtype, jnp.inexact):
            return dtype
        return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)

    def get_pinv_cutoff(self, a: Array) -> float:
        return 10 * super().get_pinv_cutoff(a)

    def stop_gradient(self, x: Array) -> Array:
        return lax.stop_gradient(x)

    def borrow_derivative(self, x: Array, equal: Callable[..., Array], /, **arrays: Array) -> Array:
        return _borrow_derivative(equal, x, arrays)

    def _multiply(self, a: Array, b: Array) -> Array:
        return common.matmul(a, b)

    def multiply_in_loop(self, a: Array, b: Array) -> Array:
        """It is never unrolled, since a loop joins a region only if it has a `dot_general`.

        Outside a region, a GPU synchronizes with the host at each test of the loop's condition.
        """
        return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)

    def sum_rows(self, a: Array) -> Array:
        """It is a product, so that the loop that balances can join a region."""
        return self.multiply_in_loop(a, jnp.ones_like(a.mT[..., :1]))

    def compute_trace_of_square(self, a: Array) -> Array:
        return self.sum_entries(a * a.mT)

    def is_known_false(self, mask: Array) -> bool:
        return False

    def get_diagonal(self, a: Array) -> Array:
        return common.get_diagonal(a)

    def _dot(self, x: Array, y: Array) -> Array:
        return (x * y).sum(-1)

    def iterate(self, step: Step, state: State, max_count: int) -> State:
        def step_active(carry: tuple[Array, State]) -> tuple[Array, State]:
            count, state = carry
            pairs = zip(step(state), state, strict=True)
            return count + 1, tuple(
                x if x is old else jnp.where(state[0], x, old) for x, old in pairs
            )

        return lax.while_loop(
            lambda carry: (carry[0] < max_count) & carry[1][0].any(),
            step_active,
            (jnp.int32(0), state),
        )[1]

    def repeat(self, step: Step, state: State, counts: Array) -> State:
        result: State = _repeat(step, state, counts)
        return result

    def select_lazily(self, mask: Array, function: Map, x: Array, default: Array) -> Array:
        """A loop of at most one step can be part of a fused region, which `lax.cond` cannot."""

        def step(state: State) -> State:
            # Masking `x` keeps the compilers from hoisting the work out of the loop.
            return jnp.zeros_like(mask), function(jnp.where(state[0], self.stop_gradient(x), 0))

        return self.iterate(step, (mask, default), 1)[1]

    def solve_linear(
        self, multiply: Map, b: Array, solve: Map, solve_transposed: Map, *matrices: Array
    ) -> Array:
        for a in matrices:
            b = common.broadcast_to_batch_of(a, b)
        return lax.custom_linear_solve(
            multiply, b, lambda _, y: solve(y), lambda _, y: solve_transposed(y)
        )

    def attach_implicit_derivative(
        self, residual: Map, x: Array, linearized: Callable[[Array], Solver]
    ) -> Array:
        solver = linearized(x)

        def solve(multiply: Map, y: Array) -> Array:
            return self.solve_linear(multiply, y, solver.solve, solver.solve_transposed)

        return lax.custom_root(residual, x, lambda _, x: x, solve)

    def ldl(self, a: Array, lower: bool, hermitian: bool) -> Sequence[Array]:
        return factorizations.ldl(super().ldl, self.expand_triangle, lower, hermitian, a)

    def compute_r_factor(self, a: Array) -> Array:
        return self.qr(a, False)[1]  # its derivative needs Q

    cholesky = staticmethod(factorizations.cholesky)
    update = staticmethod(updates.update)
    qr = staticmethod(factorizations.qr)
    eigh = staticmethod(factorizations.eigh)
    svd = staticmethod(factorizations.svd)
    eig = staticmethod(factorizations.eig)
    inv = staticmethod(solves.invert)
    solve = staticmethod(solves.solve_matrices)
    solve_triangular = staticmethod(solves.solve_triangular)
    attach_pinv_derivative = staticmethod(solves.attach_pinv_derivative)
    slogdet = staticmethod(det.slogdet)
    det = staticmethod(det.det)
    compute_unitary_factor = staticmethod(polar.compute_unitary_factor)


DIFFERENTIABLE = Differentiable(JaxFrontEnd(), raises=False)


@functools.cache
def _compile(function: Callable[..., Any], static: tuple[str, ...]) -> Callable[..., Any]:
    @functools.wraps(function, assigned=["__name__", "__qualname__"])
    def call(**arguments: Any) -> Any:
        return function(DIFFERENTIABLE, **arguments)

    del call.__wrapped__  # whose signature has the kernels
    return isolate_config(jax.jit(call, static_argnames=static))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _repeat(step: Step, state: State, counts: Array) -> State:
    return Kernels.repeat(DIFFERENTIABLE, step, state, counts)


@_repeat.defjvp
@isolate_config
def _repeat_jvp(step: Step, primals: tuple[State, Array], tangents: tuple[State, Array]) -> Any:
    """Reverse mode needs a loop of fixed length, so tangents are NaN past `_MAX_REPEATS` steps."""
    state, counts = primals

    def step_masked(state: State, done: Array) -> tuple[State, None]:
        is_active = done < counts
        # An overflow in a matrix that is not selected would still make its gradient NaN.
        new = step(tuple(jnp.where(is_active, x, 0) for x in state))
        return tuple(jnp.where(is_active, x, old) for x, old in zip(new, state, strict=True)), None

    def repeat_masked(state: State) -> State:
        state, _ = lax.scan(step_masked, state, jnp.arange(_MAX_REPEATS, dtype=counts.dtype))
        return tuple(DIFFERENTIABLE.reject(counts > _MAX_REPEATS, x, "") for x in state)

    return _repeat(step, state, counts), jax.jvp(repeat_masked, (state,), (tangents[0],))[1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _borrow_derivative(equal: Callable[..., Array], x: Array, arrays: dict[str, Array]) -> Array:
    return x


@functools.partial(_borrow_derivative.defjvp, symbolic_zeros=True)
@isolate_config
def _borrow_derivative_jvp(equal: Callable[..., Array], primals: Any, tangents: Any) -> Any:
    x, arrays = primals
    nonzero = {name: t for name, t in tangents[1].items() if not isinstance(t, SymbolicZero)}
    perturbed = {name: arrays[name] for name in nonzero}
    _, tangent = jax.jvp(lambda values: equal(**arrays | values), (perturbed,), (nonzero,))
    return _borrow_derivative(equal, x, arrays), tangent
