"""The calls that are timed, with their inputs and a check of their results."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import linalg
from numpy.typing import NDArray

import jaxshim.lapack
import jaxshim.linalg

type Array = NDArray[Any]
type Random = Callable[[int, int], Array]  # a batch of matrices of this shape


@dataclass(frozen=True)
class Operation:
    name: str
    function: Callable[..., Any]
    # Takes a source of random matrices, n, and the other dimension k.
    make_inputs: Callable[[Random, int, int], tuple[Array, ...]]
    # Takes the inputs and then the results, and returns the largest of LAPACK's error ratios.
    # If None, the results must be near the baseline's.
    error_ratio: Callable[..., float] | None
    # The function to compare with; by default `function` in stock JAX. It takes the same inputs.
    baseline: Callable[..., Any] | None = None
    needs: str | None = None  # an optional package
    tolerance_factor: float = 1  # scales the tolerance of a comparison with the baseline


def _conjugate_transpose(a: Array) -> Array:
    return a.conj().swapaxes(-1, -2)


def _widen_precision(a: Array) -> Array:
    return a.astype(np.promote_types(a.dtype, np.float64))


def _compute_norm(a: Array) -> Array:
    norms: Array = np.abs(a).sum(axis=-2).max(axis=-1)
    return norms


def _compute_ratio(residual: Array, size: Array, dtype: np.dtype[Any]) -> float:
    return float(np.max(_compute_norm(residual) / size) / (np.finfo(dtype).eps / 2))


def make_dominant(random: Random, n: int) -> Array:
    """Return Hermitian positive definite matrices of order `n` with well-conditioned triangles."""
    a = random(n, n)
    shifted: Array = (a + _conjugate_transpose(a)) / (16 * n**0.5) + np.eye(n, dtype=a.dtype)
    return shifted


def _compute_cholesky_ratio(a: Array, c: Array) -> float:
    return _compute_ratio(
        _widen_precision(c) @ _conjugate_transpose(c) - a, a.shape[-1] * _compute_norm(a), a.dtype
    )


def _compute_lu_ratio(a: Array, lu: Array, pivots: Array, permutation: Array) -> float:
    (m, n), k = a.shape[-2:], pivots.shape[-1]
    product = (np.tril(_widen_precision(lu)[..., :k], -1) + np.eye(m, k)) @ np.triu(lu[..., :k, :])
    permuted = np.take_along_axis(a, permutation[..., None], axis=-2)
    residual = _compute_ratio(product - permuted, n * _compute_norm(a), a.dtype)
    return residual + _compute_permutation_ratio(pivots, permutation)


def _compute_right_solve_ratio(a: Array, b: Array, x: Array) -> float:
    return _compute_ratio(
        _widen_precision(x) @ np.triu(a) - b, _compute_norm(np.triu(a)) * _compute_norm(x), a.dtype
    )


def _compute_left_solve_ratio(a: Array, b: Array, x: Array) -> float:
    return _compute_ratio(
        np.tril(a) @ _widen_precision(x) - b, _compute_norm(np.tril(a)) * _compute_norm(x), a.dtype
    )


def _compute_solve_ratio(a: Array, b: Array, x: Array) -> float:
    return _compute_ratio(a @ _widen_precision(x) - b, _compute_norm(a) * _compute_norm(x), a.dtype)


def _make_tridiagonal_system(random: Random, n: int, k: int) -> tuple[Array, ...]:
    dl, d, du = random(3, n).swapaxes(0, 1)
    dl[:, 0] = du[:, -1] = 0
    return dl, d, du, random(n, k)


def _compute_tridiagonal_solve_ratio(dl: Array, d: Array, du: Array, b: Array, x: Array) -> float:
    bands = [(dl, 1), (d, 0), (du, -1)]
    product = sum(
        band[..., None] * np.roll(_widen_precision(x), shift, -2) for band, shift in bands
    )
    column_sums = np.sum([np.roll(abs(band), -shift, -1) for band, shift in bands], axis=0)
    return _compute_ratio(product - b, column_sums.max(-1) * _compute_norm(x), d.dtype)


def _make_update_inputs(random: Random, n: int, k: int) -> tuple[Array, Array, Array]:
    """Return an upper factor, `k` vectors, and the updated matrix for the refactoring baseline."""
    a, v = make_dominant(random, n), random(n, k) / n**0.5
    return np.linalg.cholesky(a, upper=True), v, a + v @ _conjugate_transpose(v)


def _update_factor(c: jax.Array, v: jax.Array, _: jax.Array) -> jax.Array:
    updated: jax.Array = jaxshim.linalg.cholesky_update(c, v, lower=False)
    return updated


def _update_by_scan(c: jax.Array, v: jax.Array, _: jax.Array) -> jax.Array:
    """Return the rank-1 update of `c` by `v`, computed by Givens rotations in `lax.scan`."""

    def rotate_row(w: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        row, j = step
        radius = jnp.hypot(row[j], w[j])
        cosine, sine = row[j] / radius, w[j] / radius
        return cosine * w - sine * row, cosine * row + sine * w

    rows = jnp.arange(c.shape[-1])
    return jax.vmap(lambda c, w: jax.lax.scan(rotate_row, w, (c, rows))[1])(c, v[..., 0])


def _make_general(random: Random, n: int, k: int) -> tuple[Array]:
    return (random(n, k),)


def _make_hermitian(random: Random, n: int, _: int) -> tuple[Array]:
    a = random(n, n)
    return (a + _conjugate_transpose(a),)


def compute_product_ratio(a: Array, left: Array, right: Array, *orthonormal: Array) -> float:
    size = max(a.shape[-2:])
    ratios = [_compute_ratio(_widen_precision(left) @ right - a, size * _compute_norm(a), a.dtype)]
    for q in orthonormal:
        defect = _conjugate_transpose(q) @ _widen_precision(q) - np.eye(q.shape[-1])
        ratios.append(_compute_ratio(defect, np.array(size), a.dtype))
    return float(np.max(ratios))


def _compute_qr_ratio(a: Array, q: Array, r: Array) -> float:
    return compute_product_ratio(a, q, r, q) + (np.inf if np.tril(r, -1).any() else 0)


def _compute_eigh_ratio(a: Array, v: Array, w: Array) -> float:
    """Return the error ratio in ulps (twice eps), as the SVD ratios also do."""
    return (
        compute_product_ratio(a, _widen_precision(v) * w[..., None, :], _conjugate_transpose(v), v)
        / 2
    )


def _compute_svd_ratio(a: Array, u: Array, s: Array, vh: Array) -> float:
    k = s.shape[-1]
    left = _widen_precision(u[..., :k]) * s[..., None, :]
    return compute_product_ratio(a, left, vh[..., :k, :], u, _conjugate_transpose(vh)) / 2


def _compute_singular_values_ratio(a: Array, s: Array) -> float:
    errors = (s - np.linalg.svdvals(_widen_precision(a)))[..., None, :]
    return _compute_ratio(errors, max(a.shape[-2:]) * _compute_norm(a), a.dtype) / 2


def _compute_eig_ratio(a: Array, w: Array, v: Array) -> float:
    residual = a @ _widen_precision(v) - _widen_precision(v) * w[..., None, :]
    lengths = np.linalg.norm(_widen_precision(v), axis=-2, keepdims=True)
    return (
        max(
            _compute_ratio(residual, _compute_norm(a) * _compute_norm(v), a.dtype),
            _compute_ratio(lengths - 1, np.array(1), a.dtype),
        )
        / 2
    )


def _compute_schur_ratio(a: Array, t: Array, z: Array) -> float:
    is_full = np.tril(t, -1 if a.dtype.kind == "c" else -2).any()
    return compute_product_ratio(a, _widen_precision(z) @ t, _conjugate_transpose(z), z) / 2 + (
        np.inf if is_full else 0
    )


def _compute_reduction_ratio(a: Array, form: Array, factors: Array, tau: Array) -> float:
    q = np.tile(np.eye(a.shape[-1], dtype=_widen_precision(a).dtype), (len(a), 1, 1))
    q[:, 1:, 1:] = jaxshim.lapack.orgqr(
        _widen_precision(factors)[:, 1:, :-1], _widen_precision(tau)
    )
    return compute_product_ratio(a, q @ form, _conjugate_transpose(q), q) / 2


def _compute_tridiagonal_ratio(a: Array, factors: Array, d: Array, e: Array, tau: Array) -> float:
    n = a.shape[-1]
    below = np.eye(n, n - 1, k=-1) * e[:, None, :] @ np.eye(n - 1, n)
    form = np.eye(n) * d[:, None, :] + below + below.mT
    misplaced = not np.array_equal(np.triu(np.tril(factors), -1), np.tril(form))
    return _compute_reduction_ratio(a, form, factors, tau) + (np.inf if misplaced else 0)


def _make_pivots(random: Random, n: int, _: int) -> tuple[Array]:
    fractions = random(1, n)[:, 0].astype(np.float64) % 1
    rows = np.arange(n)
    return ((rows + fractions * (n - rows)).astype(np.int32),)


def _compute_permutation_ratio(pivots: Array, permutation: Array) -> float:
    batch, size = permutation.shape
    expected, every = np.tile(np.arange(size), (batch, 1)), np.arange(batch)
    for i, others in enumerate(pivots.T):
        expected[every, others], expected[:, i] = (
            expected[:, i].copy(),
            expected[every, others],
        )
    return 0.0 if np.array_equal(expected, permutation) else np.inf


CHOLESKY = Operation(
    "cholesky",
    lambda a: linalg.cholesky(a, symmetrize_input=False),
    lambda random, n, _: (make_dominant(random, n),),
    _compute_cholesky_ratio,
)
UPPER_CHOLESKY = replace(
    CHOLESKY,
    name="cholesky_upper",
    function=jax.scipy.linalg.cholesky,
    error_ratio=lambda a, c: _compute_cholesky_ratio(a, _conjugate_transpose(c)),
)
LU = Operation("lu", linalg.lu, _make_general, _compute_lu_ratio)
TRIANGULAR_SOLVE = Operation(
    "triangular_solve",
    linalg.triangular_solve,
    lambda random, n, k: (make_dominant(random, n), random(k, n)),
    _compute_right_solve_ratio,
)
LEFT_SOLVE = Operation(
    "triangular_solve_left",
    lambda a, b: linalg.triangular_solve(a, b, left_side=True, lower=True),
    lambda random, n, k: (make_dominant(random, n), random(n, k)),
    _compute_left_solve_ratio,
)
PIVOTS = Operation(
    "lu_pivots_to_permutation",
    lambda pivots: linalg.lu_pivots_to_permutation(pivots, pivots.shape[-1]),
    _make_pivots,
    _compute_permutation_ratio,
)
QR = Operation("qr", linalg.qr, _make_general, _compute_qr_ratio)
EIGH = Operation(
    "eigh", lambda a: linalg.eigh(a, symmetrize_input=False), _make_hermitian, _compute_eigh_ratio
)
SVD = Operation("svd", linalg.svd, _make_general, _compute_svd_ratio)
REDUCED_QR = Operation(
    "qr_reduced", lambda a: linalg.qr(a, full_matrices=False), _make_general, _compute_qr_ratio
)
R_OF_QR = Operation(
    "qr_r",
    lambda a: jnp.linalg.qr(a, mode="r"),
    _make_general,
    lambda a, r: compute_product_ratio(
        (_conjugate_transpose(a) @ _widen_precision(a)).astype(a.dtype), _conjugate_transpose(r), r
    ),
)
REDUCED_SVD = Operation(
    "svd_reduced", lambda a: linalg.svd(a, full_matrices=False), _make_general, _compute_svd_ratio
)
SINGULAR_VALUES = Operation(
    "svd_values",
    lambda a: linalg.svd(a, full_matrices=False, compute_uv=False),
    _make_general,
    _compute_singular_values_ratio,
)
EIG = Operation("eig", jnp.linalg.eig, _make_general, _compute_eig_ratio)
SCHUR = Operation("schur", linalg.schur, _make_general, _compute_schur_ratio)
HESSENBERG = Operation(
    "hessenberg",
    linalg.hessenberg,
    _make_general,
    lambda a, factors, tau: _compute_reduction_ratio(a, np.triu(factors, -1), factors, tau),
)
TRIDIAGONAL = Operation(
    "tridiagonal", linalg.tridiagonal, _make_hermitian, _compute_tridiagonal_ratio
)
TRIDIAGONAL_SOLVE = Operation(
    "tridiagonal_solve",
    linalg.tridiagonal_solve,
    _make_tridiagonal_system,
    _compute_tridiagonal_solve_ratio,
)
SOLVE = Operation(
    "solve",
    jaxshim.linalg.solve,
    lambda random, n, k: (random(n, n), random(n, k)),
    _compute_solve_ratio,
    jnp.linalg.solve,
)
INVERSE = Operation(
    "inv",
    jaxshim.linalg.inv,
    _make_general,
    lambda a, x: _compute_solve_ratio(a, np.eye(a.shape[-1]), x),
    jnp.linalg.inv,
)
POTRF = replace(
    CHOLESKY,
    name="lapack.potrf",
    function=lambda a: jaxshim.lapack.potrf(a, lower=True),
    error_ratio=lambda a, c, _: _compute_cholesky_ratio(a, c),
    baseline=CHOLESKY.function,
)
GETRF = replace(
    LU,
    name="lapack.getrf",
    function=jaxshim.lapack.getrf,
    error_ratio=lambda a, lu, pivots, _: _compute_lu_ratio(
        a, lu, pivots, jaxshim.lapack.lu_pivots_to_permutation(pivots, a.shape[-2])
    ),
    baseline=lambda a: linalg.lu(a)[:2],
)
TRSM = replace(
    TRIANGULAR_SOLVE,
    name="lapack.trsm",
    function=lambda a, b: jaxshim.lapack.trsm(1, a, b),
    baseline=linalg.triangular_solve,
)


def wrap_in_scan(operation: Operation) -> Operation:
    """Return `operation` with one `lax.scan` step, and so one call, for each matrix."""

    def map_over_batch(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *batches: jax.lax.map(lambda inputs: function(*inputs), batches)

    return replace(
        operation,
        name=f"{operation.name}_in_scan",
        function=map_over_batch(operation.function),
        baseline=map_over_batch(operation.baseline or operation.function),
    )


def _make_update_operation(name: str, baseline: Callable[..., Any]) -> Operation:
    return Operation(
        f"update_vs_{name}",
        _update_factor,
        _make_update_inputs,
        lambda c, v, a, updated: _compute_cholesky_ratio(a, _conjugate_transpose(updated)),
        baseline,
    )


UPDATE_VS_STOCK = _make_update_operation(
    "stock", lambda c, v, _: linalg.cholesky_update(c[0], v[0, :, 0])
)
UPDATE_VS_REFACTORING = _make_update_operation("refactoring", lambda c, v, a: CHOLESKY.function(a))
UPDATE_VS_SCAN = _make_update_operation("scan", _update_by_scan)
UPDATE_VS_COPY = _make_update_operation("copy", lambda c, v, _: c + 1)
