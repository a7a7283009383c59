"""The error ratios of LAPACK's test suite, one for each matrix of a batch.

Residuals are taken in higher precision, after scaling by a power of two. A NaN anywhere
gives a NaN ratio, which is not below any bound.
"""

import numpy as np
from matrices import conjugate_transpose

NONSYMMETRIC_BOUND = 20
LINEAR_BOUND = 30
SINGULAR_BOUND = 50
EIGEN_BOUND = 60


def get_unit_roundoff(a):
    return float(np.finfo(a.dtype).eps) / 2


def widen_precision(a):
    single = np.finfo(a.dtype).bits == 32
    return a.astype(np.promote_types(a.dtype, np.float64 if single else np.longdouble))


def compute_norm(a):
    return np.abs(a).sum(axis=-2).max(axis=-1, initial=0)


def _compute_scale_and_norm(a):
    """Return a power of four near the norm of `a`, and the scaled norm, clamped at tiny / eps."""
    size = np.maximum(
        compute_norm(widen_precision(a)), float(np.finfo(a.dtype).tiny) / get_unit_roundoff(a)
    )
    scale = np.ldexp(np.ones_like(size), np.frexp(size)[1] // 2 * 2)
    return scale[..., None, None], size / scale


def measure_cholesky(a, c, lower):
    scale, size = _compute_scale_and_norm(a)
    factor = widen_precision(c if lower else conjugate_transpose(c)) / np.sqrt(scale)
    return compute_norm(factor @ conjugate_transpose(factor) - widen_precision(a) / scale) / (
        a.shape[-1] * size * get_unit_roundoff(a)
    )


def measure_cholesky_update(before, v, after, downdate):
    """Return the ratio for the lower factors `before` and `after`.

    A downdate's error is relative to the original matrix.
    """
    scale = _compute_scale_and_norm(np.concatenate([before, v], -1))[0]
    old, change, new = (
        widen_precision(x) / scale @ conjugate_transpose(widen_precision(x) / scale)
        for x in (before, v, after)
    )
    min_magnitude = (
        float(np.finfo(before.dtype).tiny) / get_unit_roundoff(before) / scale[..., 0, 0]
    )  # of a factor
    size = np.maximum(compute_norm(old if downdate else old + change), min_magnitude**2)
    residual = compute_norm(new - old + (change if downdate else -change))
    return residual / (max(v.shape[-2:]) * size * get_unit_roundoff(before))


def convert_pivots(pivots, size):
    permutation = np.tile(np.arange(size), (*pivots.shape[:-1], 1))
    for index in np.ndindex(pivots.shape[:-1]):
        row = permutation[index]
        for i, j in enumerate(pivots[index]):
            if 0 <= j < size:
                row[i], row[j] = row[j], row[i]
    return permutation


def measure_lu(a, factors, pivots):
    m, n = a.shape[-2:]
    k = min(m, n)
    scale, size = _compute_scale_and_norm(a)
    lower = np.tril(widen_precision(factors)[..., :k], -1) + np.eye(m, k)
    upper = np.triu(widen_precision(factors)[..., :k, :]) / scale
    permuted = np.take_along_axis(widen_precision(a), convert_pivots(pivots, m)[..., None], axis=-2)
    return compute_norm(lower @ upper - permuted / scale) / (n * size * get_unit_roundoff(a))


def measure_solve(a, x, b):
    """Return the largest ratio of a column of `a` `x` = `b`."""
    scale, size = _compute_scale_and_norm(a)
    residual = np.abs(widen_precision(a) / scale @ widen_precision(x) - b / scale).sum(axis=-2)
    lengths = np.maximum(np.abs(widen_precision(x)).sum(axis=-2), np.finfo(x.dtype).tiny)
    return (residual / lengths).max(axis=-1) / (size * get_unit_roundoff(a))


def measure_orthogonality(q):
    """Return the loss of orthogonality of the columns of `q`, in units of eps."""
    return compute_norm(
        conjugate_transpose(widen_precision(q)) @ widen_precision(q) - np.eye(q.shape[-1])
    ) / (q.shape[-2] * get_unit_roundoff(q))


def multiply_reflectors(factors, tau):
    """Return the product of the reflectors in `factors` that start one row below the diagonal."""
    *batch, m, n = factors.shape
    vectors = np.tril(widen_precision(factors), -2) + np.eye(m, n, k=-1)
    q = np.broadcast_to(np.eye(m), (*batch, m, m))
    for j in range(tau.shape[-1]):
        v = vectors[..., j : j + 1]
        q = q - tau[..., j, None, None] * (q @ v) * conjugate_transpose(v)
    return q


def measure_qr(a, q, r):
    scale, size = _compute_scale_and_norm(a)
    residual = compute_norm(
        widen_precision(r) / scale
        - conjugate_transpose(widen_precision(q)) @ (widen_precision(a) / scale)
    )
    return np.maximum(
        residual / (a.shape[-2] * size * get_unit_roundoff(a)), measure_orthogonality(q)
    )


def _measure_reconstruction(a, left, values, right):
    scale, size = _compute_scale_and_norm(a)
    k = values.shape[-1]
    product = (
        widen_precision(left[..., :k])
        * (widen_precision(values)[..., None, :] / scale)
        @ widen_precision(right[..., :k, :])
    )
    return compute_norm(product - widen_precision(a) / scale) / (
        max(a.shape[-2:]) * size * get_unit_roundoff(a)
    )


def measure_eigh(a, w, v):
    """Return the ratio of the eigenpairs `w` and `v` in ulps, as the next two functions do."""
    return (
        np.maximum(
            _measure_reconstruction(a, v, w, conjugate_transpose(v)),
            measure_orthogonality(conjugate_transpose(v)),
        )
        / 2
    )


def measure_svd(a, u, s, vh):
    return (
        np.max(
            [
                _measure_reconstruction(a, u, s, vh),
                measure_orthogonality(u),
                measure_orthogonality(conjugate_transpose(vh)),
            ],
            0,
        )
        / 2
    )


def measure_value_difference(a, values, others):
    scale, size = _compute_scale_and_norm(a)
    distance = np.abs(widen_precision(values) - others).max(axis=-1) / scale[..., 0, 0]
    return distance / (max(a.shape[-2:]) * size * 2 * get_unit_roundoff(a))


def measure_eigenvectors(a, w, v):
    """Return the larger error of A V = V W and of the norms of `v`, in ulps."""
    scale, size = _compute_scale_and_norm(a)
    residual = compute_norm(
        widen_precision(a) / scale @ widen_precision(v)
        - widen_precision(v) * (widen_precision(w)[..., None, :] / scale)
    )
    stretch = np.abs(np.sqrt((np.abs(widen_precision(v)) ** 2).sum(axis=-2)) - 1).max(axis=-1)
    return np.maximum(residual / (size * compute_norm(v)), stretch) / (2 * get_unit_roundoff(a))


def measure_similarity(a, q, t):
    """Return the ratio of A = Q T Qᴴ with Q unitary, in ulps. `q` may be more precise than `a`."""
    scale, size = _compute_scale_and_norm(a)
    q = q.astype(widen_precision(a).dtype)
    residual = (
        compute_norm(
            q @ (widen_precision(t) / scale) @ conjugate_transpose(q) - widen_precision(a) / scale
        )
        / size
    )
    defect = compute_norm(q @ conjugate_transpose(q) - np.eye(a.shape[-1]))
    return np.maximum(residual, defect) / (a.shape[-1] * 2 * get_unit_roundoff(a))


def assert_sign_rule(vectors, tied_squares=63 / 64):
    """Assert that each column's first component that ties with the largest is real and positive."""
    squares = np.abs(widen_precision(vectors)) ** 2
    fractions = squares / squares.max(axis=-2, keepdims=True) / tied_squares
    may_tie, must_tie = (
        fractions >= 1 - 16 * get_unit_roundoff(vectors),
        fractions >= 1 + 16 * get_unit_roundoff(vectors),
    )
    may_be_first = may_tie & (must_tie.cumsum(axis=-2) == must_tie)
    assert (may_be_first & (vectors.real > 0) & (vectors.imag == 0)).any(axis=-2).all()


def assert_below(ratios, bound=LINEAR_BOUND):
    failures = np.flatnonzero(~(ratios < bound))
    assert failures.size == 0, f"matrices {failures} have ratios {np.ravel(ratios)[failures]}"
