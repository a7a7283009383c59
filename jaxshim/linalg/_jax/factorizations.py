"""Factorizations and their derivatives.

Eigenvectors and singular vectors have one only where their values are distinct. It keeps the
normalization that the kernels give them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxshim.core import routines
from jaxshim.linalg._jax.common import (
    compute_factor_tangent,
    expand_hermitian,
    get_diagonal,
    isolate_config,
    make_diagonal_mask,
    matmul,
    solve_lower,
)
from jaxshim.linalg._jax.solves import solve_matrices
from jaxshim.linalg._kernels import adjoint
from jaxshim.xla.primitive import call_target

type Arrays = Sequence[Array]
_TIE = 63 / 64  # the fraction of the largest squared component that the sign rule counts as a tie


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def cholesky(a: Array, lower: bool) -> Array:
    c: Array = call_target(routines.POTRF, a, lower=lower)[0]
    return c


@cholesky.defjvp
@isolate_config
def _cholesky_jvp(lower: bool, primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    c = cholesky(primals[0], lower)
    dc = compute_factor_tangent(c if lower else adjoint(c), expand_hermitian(tangents[0], lower))
    return c, dc if lower else adjoint(dc)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def qr(a: Array, full_matrices: bool) -> Arrays:
    return call_target(routines.QR, a, full_matrices=full_matrices)


@qr.defjvp
@isolate_config
def _qr_jvp(full_matrices: bool, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    """Qᴴ dQ is skew and dR R⁻¹ triangular. A wide matrix's Q is its leading square's."""
    (a,), (da,), k = primals, tangents, min(primals[0].shape[-2:])
    if full_matrices and a.shape[-2] > k:
        raise NotImplementedError("qr: the columns that mode='complete' adds have no derivative")
    q, r = qr(a, full_matrices)
    relative = solve_lower(r[..., :k].mT, da[..., :k].mT).mT
    inside = matmul(adjoint(q), relative)
    half = jnp.where(
        jnp.tri(k, dtype=bool), jnp.where(make_diagonal_mask(inside), inside / 2, inside), 0
    )
    skew = half - adjoint(half)
    dr = matmul(adjoint(q), da) - matmul(skew, r)
    return [q, r], [relative + matmul(q, skew - inside), jnp.triu(dr)]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def eigh(a: Array, lower: bool, compute_v: bool) -> Arrays:
    return call_target(routines.SYEVD, a, lower=lower, compute_v=compute_v)[:-1]


@eigh.defjvp
@isolate_config
def _eigh_jvp(
    lower: bool, compute_v: bool, primals: Arrays, tangents: Arrays
) -> tuple[Arrays, Arrays]:
    w, v = eigh(primals[0], lower, True)
    inside = matmul(adjoint(v), expand_hermitian(tangents[0], lower), v)
    if not compute_v:
        return [w], [get_diagonal(inside).real]
    dv = matmul(v, _divide_by_gaps(inside, w))
    return [w, v], [get_diagonal(inside).real, dv - v * _compute_phase_rates(v, dv, _TIE)]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def svd(a: Array, full_matrices: bool, compute_uv: bool) -> Arrays:
    return call_target(routines.GESDD, a, full_matrices=full_matrices, compute_uv=compute_uv)[:-1]


@svd.defjvp
@isolate_config
def _svd_jvp(
    full_matrices: bool, compute_uv: bool, primals: Arrays, tangents: Arrays
) -> tuple[Arrays, Arrays]:
    """With P = Uᴴ dA V, the parts P ± Pᴴ give the difference and the sum of Uᴴ dU and Vᴴ dV."""
    (a,), (da,), (m, n) = primals, tangents, primals[0].shape[-2:]
    if full_matrices and compute_uv and m != n:
        raise NotImplementedError("svd: the vectors that full_matrices adds have no derivative")
    u, s, vh = svd(a, False, True)
    v, values = adjoint(vh), s[..., None, :]
    inside = matmul(adjoint(u), da, v)
    if not compute_uv:
        return [s], [get_diagonal(inside).real]
    shared = _divide_by_gaps(inside + adjoint(inside), s) / 2
    sums = values + values.mT
    opposed = (inside - adjoint(inside)) / (
        2 * jnp.where(make_diagonal_mask(sums) & (sums == 0), 1, sums)
    )
    du, dv = matmul(u, shared + opposed), matmul(v, shared - opposed)
    if m > n:
        du += (matmul(da, v) - matmul(u, inside)) / values
    if m < n:
        dv += (matmul(adjoint(da), u) - matmul(v, adjoint(inside))) / values
    turns = _compute_phase_rates(u, du, _TIE)
    return [u, s, vh], [du - u * turns, get_diagonal(inside).real, adjoint(dv - v * turns)]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def eig(a: Array, compute_v: bool) -> Arrays:
    return call_target(routines.GEEV, a, compute_vr=compute_v)[:-1]


@eig.defjvp
@isolate_config
def _eig_jvp(compute_v: bool, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    w, v = eig(primals[0], True)
    inside = solve_matrices(v, matmul(tangents[0].astype(v.dtype), v))
    if not compute_v:
        return [w], [get_diagonal(inside)]
    dv = matmul(v, _divide_by_gaps(inside, w))
    growth = (v.conj() * dv).real.sum(-2, keepdims=True)
    return [w, v], [get_diagonal(inside), dv - v * (growth + _compute_phase_rates(v, dv, 1))]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2, 3))
def ldl(
    compute: Callable[..., Arrays],
    expand_triangle: Callable[..., Array],
    lower: bool,
    hermitian: bool,
    a: Array,
) -> Arrays:
    return compute(a, lower, hermitian)


@ldl.defjvp
@isolate_config
def _ldl_jvp(
    compute: Callable[..., Arrays],
    expand_triangle: Callable[..., Array],
    lower: bool,
    hermitian: bool,
    primals: Arrays,
    tangents: Arrays,
) -> tuple[Arrays, Sequence[Any]]:
    """With the pivots fixed, L⁻¹ dA L⁻ᴴ is dD in D's blocks, and L⁻¹ dL D on one side of them."""
    lu, d, order = ldl(compute, expand_triangle, lower, hermitian, primals[0])
    half = solve_matrices(lu, expand_triangle(tangents[0], lower, hermitian))
    inside = solve_matrices(lu, adjoint(half) if hermitian else half.mT)
    in_blocks, triangle = make_diagonal_mask(d) | (d != 0), jnp.tri(d.shape[-1], dtype=bool)
    beside = jnp.where((triangle if lower else triangle.T) & ~in_blocks, inside, 0)
    dlu, dd = matmul(lu, solve_matrices(d.mT, beside.mT).mT), jnp.where(in_blocks, inside, 0)
    return [lu, d, order], [dlu, dd, np.zeros(order.shape, jax.dtypes.float0)]


def _divide_by_gaps(x: Array, w: Array) -> Array:
    """Return x[i, j] / (w[j] - w[i]), and zero on the diagonal."""
    gaps = jnp.where(make_diagonal_mask(x), 1, w[..., None, :] - w[..., :, None])
    return jnp.where(make_diagonal_mask(x), 0, 1 / gaps) * x


def _compute_phase_rates(v: Array, dv: Array, tie: float) -> Array | int:
    """Return i times the rate of change in the phase of each column's first largest component."""
    if not jnp.iscomplexobj(v):
        return 0
    squares = (v * v.conj()).real
    is_large = squares >= tie * squares.max(-2, keepdims=True, initial=0)
    is_first = is_large & (is_large.cumsum(-2) == 1)
    rates = (dv * jnp.where(is_first, 1 / jnp.where(is_first, v, 1), 0)).sum(-2, keepdims=True)
    return (rates - rates.conj()) / 2
