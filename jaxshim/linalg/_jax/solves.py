"""Linear systems and inverses, and their derivatives."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxshim import lapack
from jaxshim.core.routines import INV
from jaxshim.linalg._jax.common import (
    get_diagonal,
    isolate_config,
    make_diagonal_mask,
    matmul,
    solve_differentiably,
)
from jaxshim.linalg._kernels import adjoint
from jaxshim.xla.primitive import call_target

# From this many rows for each right-hand side, a derivative keeps the factors. Below, one pass of
# gesv takes less time than the passes of a solve with them.
_MIN_ROWS_TO_KEEP_FACTORS = 32


@jax.jit
def solve_matrices(a: Array, b: Array) -> Array:
    n, k = b.shape[-2:]
    if isinstance(n, int) and isinstance(k, int) and n >= _MIN_ROWS_TO_KEEP_FACTORS * max(k, 1):
        x: Array = _solve_and_keep_factors(a, b)
        return x
    return solve_differentiably(a, b, lambda a, y, trans: lapack.gesv(a.mT if trans else a, y).x)


@jax.custom_jvp
def _solve_and_keep_factors(a: Array, b: Array) -> Array:
    x: Array = lapack.gesv(a, b).x
    return x


@_solve_and_keep_factors.defjvp
@isolate_config
def _solve_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    lu, pivots, info = lapack.getrf(lax.stop_gradient(a))
    order = lapack.lu_pivots_to_permutation(pivots, a.shape[-1])
    p = (order[..., None] == jnp.arange(a.shape[-1], dtype=order.dtype)).astype(a.dtype)
    has_failed = ((info != 0) | ~jnp.isfinite(get_diagonal(lu)).all(-1))[..., None, None]

    def apply_inverse(_: Array, y: Array, trans: bool) -> Array:
        y = y if trans else matmul(p, y)
        for is_l in (not trans, trans):
            y = lapack.trsm(1, lu, y, left_side=True, lower=is_l, diag=is_l, trans_a=trans)
        return jnp.where(has_failed, jnp.nan, matmul(p.mT, y) if trans else y)

    x = solve_differentiably(a, b, apply_inverse)
    return x, solve_differentiably(a, db - matmul(da, x), apply_inverse)


def solve_triangular(a: Array, b: Array, lower: bool, trans: bool, conj: bool, unit: bool) -> Array:
    a, lower = a.mT if trans else a, lower != trans
    is_read = jnp.tri(a.shape[-1], dtype=bool)
    a = jnp.where(is_read if lower else is_read.T, a.conj() if conj else a, 0)
    return solve_differentiably(
        jnp.where(make_diagonal_mask(a), 1, a) if unit else a,
        b,
        lambda a, y, trans: lapack.trsm(1, a, y, left_side=True, lower=lower, trans_a=trans),
    )


@jax.custom_jvp
def invert(a: Array) -> Array:
    inverse: Array = call_target(INV, a)[0]
    return inverse


@invert.defjvp
@isolate_config
def _invert_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    x = invert(*primals)
    return x, -matmul(x, tangents[0], x)


@jax.custom_jvp
def attach_pinv_derivative(a: Array, x: Array) -> Array:
    return x


@attach_pinv_derivative.defjvp
@isolate_config
def _pinv_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Golub and Pereyra's formula, at constant rank. It holds at repeated singular values too."""
    a, x, da = primals[0], attach_pinv_derivative(*primals), tangents[0]
    right, left = matmul(x, adjoint(matmul(da, x))), matmul(adjoint(matmul(x, da)), x)
    outside = right - matmul(right, a, x) + left - matmul(x, matmul(a, left))
    return x, outside - matmul(x, da, x)
