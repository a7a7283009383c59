"""Determinants, and their derivative by way of the adjugate.

Powers of two are kept apart from the numbers that they scale, so that nothing overflows on
the way from the LU factors to a result that fits.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxshim import lapack
from jaxshim.linalg._jax.common import get_diagonal, isolate_config, make_diagonal_mask, matmul
from jaxshim.linalg._jax.factorizations import svd
from jaxshim.linalg._jax.solves import invert
from jaxshim.linalg._kernels import adjoint

_MAX_SAFE_FACTORS = 32  # a product of this many numbers from 1 to 3 fits in any dtype


@jax.custom_jvp
@jax.jit
def det(a: Array) -> Array:
    lu, pivots, _ = lapack.getrf(a)
    return compute_permutation_sign(pivots, a) * _multiply_without_overflow(get_diagonal(lu))


@det.defjvp
@isolate_config
def _det_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return det(*primals), (_compute_adjugate(*primals).mT * tangents[0]).sum((-2, -1))


@jax.custom_jvp
def slogdet(a: Array) -> Sequence[Array]:
    lu, pivots, info = lapack.getrf(a)
    entries, rows = get_diagonal(lu), jnp.arange(a.shape[-1], dtype=pivots.dtype)
    sizes = abs(entries)
    signs = jnp.where(pivots == rows, entries, -entries) / sizes
    return jnp.where(info == 0, signs.prod(-1), 0), jnp.log(sizes).sum(-1)


@slogdet.defjvp
@isolate_config
def _slogdet_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Sequence[Array], Sequence[Array]]:
    sign, logabsdet = slogdet(*primals)
    rate = (invert(*primals).mT * tangents[0]).sum((-2, -1))
    turn = sign * (rate - rate.conj()) / 2 if jnp.iscomplexobj(sign) else jnp.zeros_like(sign)
    return (sign, logabsdet), (turn, rate.real)


@jax.custom_jvp
@jax.jit
def _compute_adjugate(a: Array) -> Array:
    """With P A = L U, return adj(A) = det(P) adj(U) L⁻¹ P."""
    n = a.shape[-1]
    lu, pivots, _ = lapack.getrf(a)
    order = lapack.lu_pivots_to_permutation(pivots, n)
    p = (order[..., None] == jnp.arange(n, dtype=order.dtype)) * compute_permutation_sign(
        pivots, a
    )[..., None, None]
    adjugate, exponent = _compute_triangular_adjugate(lu)
    rest = lapack.trsm(1, lu, p, left_side=True, lower=True, diag=True)
    return _scale_by_power_of_two(matmul(adjugate, rest), exponent)


@_compute_adjugate.defjvp
@isolate_config
def _adjugate_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Use the inverse, or the SVD where that formula would cancel, as near a singular matrix."""
    (a,), (da,), n = primals, tangents, primals[0].shape[-1]
    if n < 2:
        return _compute_adjugate(a), jnp.zeros_like(da)
    fixed = lax.stop_gradient(a)
    condition = abs(fixed * invert(fixed).mT).sum(
        (-2, -1), keepdims=True
    )  # which no scaling changes
    is_regular = condition < n * jnp.finfo(a.dtype).eps ** -0.25
    placeholder = jnp.diag(jnp.linspace(1, 2, n).astype(a.dtype))
    adjugate, relative = (
        _compute_adjugate(a),
        matmul(invert(jnp.where(is_regular, a, placeholder)), da),
    )
    regular = get_diagonal(relative).sum(-1)[..., None, None] * adjugate - matmul(
        relative, adjugate
    )
    singular = _compute_adjugate_tangent(jnp.where(is_regular, placeholder, a), da)
    return adjugate, jnp.where(is_regular, regular, singular)


def _compute_adjugate_tangent(a: Array, da: Array) -> Array:
    """adj(A) = det(U Vᴴ) V adj(Σ) Uᴴ, whose change takes products of all but two singular values.

    Those are the product of all but the last two, times two ratios that are at most 1.
    """
    u, s, vh = svd(a, False, True)
    is_zero, rows = s == 0, jnp.arange(s.shape[-1])
    first, second = (
        jnp.where(is_zero, 1, s[..., i, None] / jnp.where(is_zero, 1, s)) for i in (-2, -1)
    )
    is_above = rows[:, None] < rows
    half = jnp.where(
        is_above, jnp.where(rows < rows[-1], first, 0)[..., None] * second[..., None, :], 0
    )
    products = (half + half.mT) * (_multiply_without_overflow(s[..., :-2]) * det(matmul(u, vh)))[
        ..., None, None
    ]
    inside = matmul(adjoint(u), da, adjoint(vh))
    on = matmul(products, get_diagonal(inside)[..., None])
    return matmul(adjoint(vh), jnp.where(make_diagonal_mask(a), on, -products * inside), adjoint(u))


def compute_permutation_sign(pivots: Array, a: Array) -> Array:
    """Return the determinant of the row exchanges `pivots`, in the dtype of `a`."""
    exchanges = (pivots != jnp.arange(pivots.shape[-1], dtype=pivots.dtype)).sum(-1)
    return (1 - 2 * (exchanges % 2)).astype(a.dtype)


def _compute_triangular_adjugate(u: Array) -> tuple[Array, Array]:
    """Return adj(U) divided by 2^e, and e. Only the upper triangle is read.

    Diagonal blocks are joined in pairs, by a formula that has no division:
    adj [[A, B], [0, C]] = [[adj(A) det(C), -adj(A) B adj(C)], [0, det(A) adj(C)]].
    Invariant: each block's adjugate and determinant share one exponent.
    """
    n = u.shape[-1]
    padded = 1 << max(n - 1, 0).bit_length()
    u = jnp.pad(u, [(0, 0)] * (u.ndim - 2) + [(0, padded - n)] * 2)
    determinants = (get_diagonal(u) + (jnp.arange(padded) >= n))[..., None, None]
    adjugates, exponents = jnp.ones_like(determinants), jnp.zeros_like(determinants, jnp.int32)
    while (size := adjugates.shape[-1]) < padded:
        sizes = jnp.maximum(_get_magnitude(determinants), _get_magnitude(adjugates))
        shift = _get_stable_exponent(sizes.max((-2, -1), keepdims=True))
        adj_a, adj_c = _split_pairs(_scale_by_power_of_two(adjugates, -shift))
        det_a, det_c = _split_pairs(_scale_by_power_of_two(determinants, -shift))
        corner = -matmul(adj_a, _extract_corners(u, size), adj_c)
        adjugates = jnp.block([[adj_a * det_c, corner], [jnp.zeros_like(corner), det_a * adj_c]])
        determinants, exponents = det_a * det_c, jnp.add(*_split_pairs(exponents + shift))
    return adjugates[..., 0, :n, :n], exponents[..., 0, :, :]


def _split_pairs(blocks: Array) -> tuple[Array, Array]:
    paired = blocks.reshape(*blocks.shape[:-3], blocks.shape[-3] // 2, 2, *blocks.shape[-2:])
    return paired[..., 0, :, :], paired[..., 1, :, :]


def _extract_corners(u: Array, size: int) -> Array:
    """Return the off-diagonal block between each pair of diagonal blocks of order `size`."""
    count = u.shape[-1] // (2 * size)
    bands = u.reshape(*u.shape[:-2], count, 2 * size, u.shape[-1])[..., :size, :]
    grid = bands.reshape(*bands.shape[:-1], count, 2 * size)[..., size:]
    return jnp.where(jnp.eye(count, dtype=bool)[:, None, :, None], grid, 0).sum(-2)


def _multiply_without_overflow(x: Array) -> Array:
    """Return the product along the last axis, accumulating its exponent separately."""
    exponents = _get_exponent(_get_magnitude(x))
    x, total = _scale_by_power_of_two(x, -exponents), exponents.sum(-1, dtype=jnp.int32)
    while (n := x.shape[-1]) > _MAX_SAFE_FACTORS:
        x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -n % _MAX_SAFE_FACTORS)], constant_values=1)
        x = x.reshape(*x.shape[:-1], x.shape[-1] // _MAX_SAFE_FACTORS, _MAX_SAFE_FACTORS).prod(-1)
        exponents = _get_stable_exponent(_get_magnitude(x))
        x, total = _scale_by_power_of_two(x, -exponents), total + exponents.sum(-1, dtype=jnp.int32)
    return _scale_by_power_of_two(x.prod(-1), total)


def _get_magnitude(x: Array) -> Array:
    return jnp.maximum(abs(x.real), abs(x.imag))


def _get_exponent(size: Array) -> Array:
    """Return floor(log2(size)), read from the bits; 0 for 0."""
    finfo = jnp.finfo(size.dtype)
    bits = lax.bitcast_convert_type(size, f"int{finfo.bits}")
    return jnp.where(size > 0, (bits >> finfo.nmant) - (finfo.maxexp - 1), 0).astype(jnp.int32)


def _get_stable_exponent(size: Array) -> Array:
    """Return the exponent of `size`, such that all its consumers see one value.

    XLA may recompute `size` for each consumer, and round it to either side of a power of two.
    """
    exponent: Array = lax.optimization_barrier(_get_exponent(size))
    return exponent


def _scale_by_power_of_two(x: Array, exponent: Array) -> Array:
    """Return x 2^exponent, in three exact steps, which span the whole floating-point range."""
    finfo = jnp.finfo(x.dtype)
    for _ in range(3):
        step = jnp.clip(exponent, finfo.minexp, finfo.maxexp - 1)
        bits = (step.astype(f"int{finfo.bits}") + (finfo.maxexp - 1)) << finfo.nmant
        x, exponent = x * lax.bitcast_convert_type(bits, finfo.dtype), exponent - step
    return x
