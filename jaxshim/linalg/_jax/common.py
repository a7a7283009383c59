"""Small pieces of matrix algebra for the derivatives."""

import functools
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxshim import lapack
from jaxshim.linalg._kernels import adjoint
from jaxshim.xla import compat
from jaxshim.xla.precision import preserve_precision

# Up to this inner size, a sum of outer products beats XLA's batched matrix product.
_MAX_UNROLLED = 4


def isolate_config[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Return `function`, made independent of the caller's settings for precision and promotion.

    Every derivative rule needs this too, because JAX traces it after the call has returned.
    """

    @functools.wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    return preserve_precision(wrapper)


def matmul(*factors: Array) -> Array:
    """Return the product of `factors` in full precision, which is not JAX's default on a GPU."""
    return functools.reduce(_multiply, factors)


def _multiply(a: Array, b: Array) -> Array:
    if not 0 < a.shape[-1] <= _MAX_UNROLLED:
        return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)
    terms = (a[..., :, k : k + 1] * b[..., k : k + 1, :] for k in range(a.shape[-1]))
    return functools.reduce(operator.add, terms)


def make_diagonal_mask(a: Array) -> Array:
    return jnp.eye(a.shape[-1], dtype=bool)


def get_diagonal(a: Array) -> Array:
    """Unlike `jnp.diagonal`, this is no gather, and so keeps any sharding."""
    return jnp.where(make_diagonal_mask(a), a, 0).sum(-1)


def expand_hermitian(a: Array, lower: bool) -> Array:
    """Return the Hermitian matrix that one triangle of `a` defines."""
    half = jnp.where(jnp.tri(a.shape[-1], dtype=bool), a if lower else adjoint(a), 0)
    half = jnp.where(make_diagonal_mask(a), half / 2, half)
    whole: Array = half + adjoint(half)
    return whole


def broadcast_to_batch_of(a: Array, b: Array) -> Array:
    """Return `b` with the batch shape and the sharding of ``a @ b``."""
    broadcast = b + jnp.zeros_like(a[..., :1, :1].sum((-2, -1), keepdims=True))
    # Even a redundant addition would pull a single call into a region, which is slower.
    return b if jax.typeof(broadcast) == jax.typeof(b) else broadcast


def solve_differentiably(
    a: Array, b: Array, apply_inverse: Callable[[Array, Array, bool], Array]
) -> Array:
    """Return a⁻¹ b with a derivative, from `apply_inverse(a, b, transposed)`, which has none."""
    a, b = compat.unify_varying_axes([a, broadcast_to_batch_of(a, b)])
    fixed = lax.stop_gradient(a)
    x: Array = lax.custom_linear_solve(
        functools.partial(matmul, a),
        b,
        solve=lambda _, y: apply_inverse(fixed, y, False),
        transpose_solve=lambda _, y: apply_inverse(fixed, y, True),
    )
    return x


@jax.jit
def solve_lower(lower: Array, b: Array) -> Array:
    """Return `lower`⁻¹ `b`, where the upper triangle of `lower` is zero."""
    return solve_differentiably(
        lower,
        b,
        lambda a, y, trans: lapack.trsm(1, a, y, left_side=True, lower=True, trans_a=trans),
    )


def compute_factor_tangent(c: Array, da: Array) -> Array:
    """Return the tangent of the lower Cholesky factor `c` for the tangent `da` of its matrix."""
    inside = solve_lower(c, adjoint(solve_lower(c, da)))
    below = jnp.where(jnp.tri(c.shape[-1], dtype=bool), inside, 0)
    return matmul(c, jnp.where(make_diagonal_mask(c), below / 2, below))
