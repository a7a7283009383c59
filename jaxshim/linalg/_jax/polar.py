"""The derivative of the polar decomposition."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxshim.linalg._jax.common import isolate_config, make_diagonal_mask, matmul
from jaxshim.linalg._jax.solves import solve_matrices
from jaxshim.linalg._kernels import adjoint, symmetrize


@jax.custom_jvp
def compute_unitary_factor(a: Array, left: Array, s: Array, vh: Array) -> Array:
    """Return the polar factor of a square or tall `a` from its SVD, which is not differentiated."""
    return matmul(left, vh)


@compute_unitary_factor.defjvp
@isolate_config
def _unitary_factor_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """W = uᴴ du is skew, and solves p W + W p = uᴴ da - daᴴ u.

    The SVD only solves that equation. It is never differentiated, so no difference of
    singular values is ever a divisor.
    """
    (a, _, s, vh), da = primals, tangents[0]
    u = compute_unitary_factor(*primals)
    p, inside = symmetrize(matmul(adjoint(u), a)), matmul(adjoint(u), da)

    sums = s[..., :, None] + s[..., None, :]
    # A real skew matrix has no diagonal, so one singular value may be zero.
    weights = 1 / sums if jnp.iscomplexobj(a) else jnp.where(make_diagonal_mask(sums), 0, 1 / sums)

    def solve(_: object, y: Array) -> Array:
        return matmul(adjoint(vh), weights * matmul(vh, y, adjoint(vh)), vh)

    skew = lax.custom_linear_solve(
        lambda w: matmul(p, w) + matmul(w, p),
        inside - adjoint(inside),
        solve,
        transpose_solve=lambda _, y: solve(_, y.conj()).conj(),
    )
    du = matmul(u, skew)
    if a.shape[-2] > a.shape[-1]:
        du += solve_matrices(p.mT, (da - matmul(u, inside)).mT).mT
    return u, du
