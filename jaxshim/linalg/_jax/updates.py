"""Cholesky updates and downdates, with a derivative that needs no new factorization."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxshim import lapack
from jaxshim.linalg._jax.common import (
    broadcast_to_batch_of,
    compute_factor_tangent,
    get_diagonal,
    isolate_config,
    matmul,
    solve_lower,
)
from jaxshim.linalg._kernels import adjoint
from jaxshim.xla import compat

# Up to this many rows for each vector, matrix products are faster than a pass for each vector.
_MAX_DENSE_ROWS = 64


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def update(c: Array, v: Array, lower: bool, downdate: bool) -> Array:
    updated: Array = lapack.cholesky_update(c, v, lower=lower, downdate=downdate).c
    return updated


@update.defjvp
@isolate_config
@functools.partial(jax.jit, static_argnums=(0, 1))
def _update_jvp(
    lower: bool, downdate: bool, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    def convert_to_lower(c: Array, v: Array) -> tuple[Array, Array]:
        c = c if lower else adjoint(c)
        return jnp.where(jnp.tri(c.shape[-1], dtype=bool), c, 0), v

    updated, sign = update(*primals, lower, downdate), -1 if downdate else 1
    (c, v), (dc, dv) = convert_to_lower(*primals), convert_to_lower(*tangents)
    n, k = v.shape[-2:]
    if n <= _MAX_DENSE_ROWS * k or k == 0:
        half = matmul(dc, adjoint(c)) + sign * matmul(dv, adjoint(v))
        tangent = compute_factor_tangent(
            updated if lower else adjoint(updated), half + adjoint(half)
        )
    else:
        _, tangent = jax.jvp(functools.partial(_update_sequentially, sign), (c, v), (dc, dv))
    return updated, tangent if lower else adjoint(tangent)


def _update_sequentially(sign: int, c: Array, v: Array) -> Array:
    if v.shape[-1] == 1:
        return _update_in_closed_form(sign, c, v)
    c, v = compat.unify_varying_axes([broadcast_to_batch_of(v, c), v])
    columns = jnp.moveaxis(v, -1, 0)[..., None]
    c, _ = lax.scan(lambda c, x: (_update_in_closed_form(sign, c, x), None), c, columns)
    return c


def _update_in_closed_form(sign: int, c: Array, column: Array) -> Array:
    """Method C2 of Gill, Golub, Murray and Saunders (1974), which JAX can differentiate.

    With c p = v, the result is c times the factor of I ± p pᴴ. Below its diagonal, that factor
    has rank 1, so the product is a running sum.
    """
    p: Array = solve_lower(c, column).mT
    squares = sign * (p * p.conj()).real
    after = 1 + jnp.cumsum(squares, -1)
    before = jnp.concatenate([jnp.ones_like(after[..., :1]), after[..., :-1]], -1)
    terms = c * p
    tails: Array = lax.associative_scan(jnp.add, terms, reverse=True, axis=terms.ndim - 1)
    pivots = get_diagonal(c)[..., None, :]
    scales = pivots.conj() / (abs(pivots) * jnp.sqrt(before) * jnp.sqrt(after))
    return (c * before + sign * p.conj() * tails) * scales
