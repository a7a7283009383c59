"""Each routine's errors, as fractions of their bounds, from its operands, results and options."""

import itertools

import numpy as np
import ratios
from control import Scipy
from matrices import conjugate_transpose


def make_hermitian(a, lower):
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    return (
        half + conjugate_transpose(half) + np.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)
    ).astype(a.dtype)


def make_tridiagonal(dl, d, du):
    a, i = np.zeros((*d.shape, d.shape[-1]), d.dtype), np.arange(d.shape[-1])
    a[:, i[1:], i[:-1]], a[:, i, i], a[:, i[:-1], i[1:]] = dl[:, 1:], d, du[:, :-1]
    return a


def compute_solve_ratio(a, x, b):
    """Return the largest residual ratio of a column of `a` `x` = `b`.

    Products below tiny / eps lose digits in LAPACK too, so ‖A‖ ‖x‖ is clamped to that minimum.
    """
    min_magnitude = float(np.finfo(a.dtype).tiny) / ratios.get_unit_roundoff(a)
    lengths = abs(ratios.widen_precision(x)).sum(-2)
    residuals = abs(ratios.widen_precision(a) @ ratios.widen_precision(x) - b).sum(-2)
    sizes = np.maximum(ratios.compute_norm(ratios.widen_precision(a)), min_magnitude)[..., None]
    lengths = np.maximum(lengths, np.finfo(a.dtype).tiny)
    return (residuals / np.maximum(sizes * lengths, min_magnitude)).max(
        -1
    ) / ratios.get_unit_roundoff(a)


def measure_potrf(a, c, info, lower):
    return ratios.measure_cholesky(make_hermitian(a, lower), c, lower) / ratios.LINEAR_BOUND


def measure_getrf(a, lu, pivots, info):
    return ratios.measure_lu(a, lu, pivots) / ratios.LINEAR_BOUND


def measure_trsm(a, b, x, left_side, lower, trans_a, conj_a, diag):
    """Return the residual of `x`, or 0 if `a` has Inf on its diagonal.

    As in BLAS, that unknown is then zero, which is the limit.
    """
    a = np.tril(a) if lower else np.triu(a)
    a = np.where(np.eye(a.shape[-1], dtype=bool) & diag, 1, a.conj() if conj_a else a)
    a = a.mT if trans_a == left_side else a
    errors = compute_solve_ratio(a, *((x, b) if left_side else (x.mT, b.mT))) / ratios.LINEAR_BOUND
    return np.where(np.isinf(a.diagonal(0, 1, 2)).any(-1), 0, errors)


def measure_gesv(a, b, x, info):
    """Return the residual of `x`, or 0 where Inf in a column of `a` gives a zero unknown.

    Zero is the limit there, and has no finite residual.
    """
    is_limit = np.isinf(a).any(-2)[..., None] & (x == 0)
    return np.where(is_limit.any((-2, -1)), 0, compute_solve_ratio(a, x, b) / ratios.LINEAR_BOUND)


def measure_gtsv(dl, d, du, b, x, info):
    return measure_gesv(make_tridiagonal(dl, d, du), b, x, info)


def measure_cholesky_update(c, v, updated, info, lower, downdate):
    c, updated = (x if lower else conjugate_transpose(x) for x in (c, updated))
    return ratios.measure_cholesky_update(np.tril(c), v, updated, downdate) / ratios.LINEAR_BOUND


def measure_geqrf(a, factors, tau):
    padded = np.pad(factors, [(0, 0), (1, 0), (0, 0)])
    q = ratios.multiply_reflectors(padded, tau)[:, 1:, 1:].astype(a.dtype)
    return ratios.measure_qr(a, q, np.triu(factors)) / ratios.LINEAR_BOUND


def measure_orgqr(a, tau, q):
    """Return the error of `q`, relative to the product of the arbitrary reflectors' magnitudes."""
    padded = np.pad(a, [(0, 0), (1, 0), (0, 0)])
    min_magnitude = float(np.finfo(a.dtype).tiny) / ratios.get_unit_roundoff(
        a
    )  # below which LAPACK loses digits too
    exact, size = (
        ratios.multiply_reflectors(*x)[:, 1:, 1 : 1 + a.shape[-1]]
        for x in [
            (padded, tau),
            (
                abs(ratios.widen_precision(padded)),
                -np.maximum(abs(ratios.widen_precision(tau)), min_magnitude),
            ),
        ]
    )
    error = ratios.compute_norm(q - exact) / (
        a.shape[-2] * ratios.compute_norm(size) * ratios.get_unit_roundoff(a)
    )
    return (
        np.where(np.isfinite(ratios.compute_norm(size).astype(a.real.dtype)), error, 0)
        / ratios.LINEAR_BOUND
    )


def measure_syevd(a, w, v, info, lower):
    return ratios.measure_eigh(make_hermitian(a, lower), w, v) / ratios.EIGEN_BOUND


def measure_gesdd(a, u, s, vh, info, full_matrices):
    return ratios.measure_svd(a, u, s, vh) / ratios.SINGULAR_BOUND


def compute_eigenvector_errors(a, w, vl, vr, info):
    errors = ratios.measure_eigenvectors(a, w, vr)
    if vl is not None:
        errors = np.maximum(
            errors, ratios.measure_eigenvectors(conjugate_transpose(a), w.conj(), vl)
        )
    return errors / ratios.NONSYMMETRIC_BOUND


def measure_geev(a, w, vl, vr, info, compute_vl):
    """Return the eigenvector residuals, divided by n only where SciPy is near the bound too."""
    errors = compute_eigenvector_errors(a, w, vl, vr, info)
    for i in np.flatnonzero((errors >= 1) & (info == 0) & np.isfinite(errors)):
        control = Scipy().geev(a[i, None], compute_vl=compute_vl)
        if compute_eigenvector_errors(a[i, None], *control)[0] > 0.5:
            errors[i] /= a.shape[-1]
    return errors


def measure_gees(a, t, z, w, sdim, info, sort):
    return ratios.measure_similarity(a, z, t) / ratios.NONSYMMETRIC_BOUND


def measure_gehrd(a, factors, tau):
    q = ratios.multiply_reflectors(factors, tau)
    return ratios.measure_similarity(a, q, np.triu(factors, -1)) / ratios.NONSYMMETRIC_BOUND


def measure_sytrd(a, factors, d, e, tau, lower):
    a = make_hermitian(a, lower)
    if not lower:
        a, factors, tau = np.flip(a, (1, 2)), np.flip(factors, (1, 2)), np.flip(tau, 1)
    t = make_hermitian(np.triu(factors, -1), lower=True)
    return (
        ratios.measure_similarity(a, ratios.multiply_reflectors(factors, tau), t)
        / ratios.EIGEN_BOUND
    )


def measure_geqp3(a, factors, order, tau):
    is_permutation = (np.sort(order) == np.arange(a.shape[-1])).all(-1)
    permuted = np.take_along_axis(a, order[:, None], -1)
    return np.where(is_permutation, measure_geqrf(permuted, factors, tau), np.inf)


def measure_ormqr(a, tau, c, product, left, transpose):
    """Return the error of `product`, normalized as in `measure_orgqr`."""
    padded, min_magnitude = (
        np.pad(a, [(0, 0), (1, 0), (0, 0)]),
        float(np.finfo(a.dtype).tiny) / ratios.get_unit_roundoff(a),
    )
    q, size = (
        ratios.multiply_reflectors(*x)[:, 1:, 1:]
        for x in [
            (padded, tau),
            (
                abs(ratios.widen_precision(padded)),
                -np.maximum(abs(ratios.widen_precision(tau)), min_magnitude),
            ),
        ]
    )
    q, size = (conjugate_transpose(q), size.mT) if transpose else (q, size)
    c, entries = (
        ratios.widen_precision(c),
        np.maximum(abs(ratios.widen_precision(c)), min_magnitude),
    )
    error, bound = (product - q @ c, size @ entries) if left else (product - c @ q, entries @ size)
    bound = ratios.compute_norm(bound)
    error = ratios.compute_norm(error) / (a.shape[-2] * bound * ratios.get_unit_roundoff(a))
    return np.where(np.isfinite(bound.astype(a.real.dtype)), error, 0) / ratios.LINEAR_BOUND


def measure_pstrf(a, c, order, rank, info, lower):
    a = np.take_along_axis(make_hermitian(a, lower), order[:, None], -1)
    return measure_potrf(np.take_along_axis(a, order[..., None], -2), c, info, lower)


def make_symmetric(a, lower, hermitian):
    is_read = np.tri(a.shape[-1], dtype=bool)
    whole = np.where(
        is_read if lower else is_read.T, a, conjugate_transpose(a) if hermitian else a.mT
    )
    return np.where(np.eye(a.shape[-1], dtype=bool) & hermitian, whole.real, whole)


def measure_sytrf(a, ldl, pivots, info, lower, hermitian):
    """Return the residual of `ldl`, whose blocks are multiplied out from last to first."""
    n, residuals = a.shape[-1], []
    a = make_symmetric(a, lower, hermitian)
    if not lower:
        a, ldl, pivots = np.flip(a, (1, 2)), np.flip(ldl, (1, 2)), np.flip(pivots, 1)
        pivots = np.where(pivots < 0, -n - 1, n - 1) - pivots
    for factors, codes in zip(ratios.widen_precision(ldl), pivots, strict=True):
        starts, x = [0], np.zeros_like(factors)
        while starts[-1] < n:
            starts.append(starts[-1] + 1 + (codes[starts[-1]] < 0))
        for k, end in reversed(list(itertools.pairwise(starts))):
            block, columns = slice(k, end), np.vstack([np.eye(end - k), factors[end:, k:end]])
            d = make_symmetric(factors[block, block], True, hermitian)
            x[k:, k:] += columns @ d @ (conjugate_transpose(columns) if hermitian else columns.T)
            pair = [end - 1, max(codes[k], -1 - codes[k])]
            x[pair] = x[pair[::-1]]
            x[:, pair] = x[:, pair[::-1]]
        residuals.append(x)
    size = np.maximum(
        ratios.compute_norm(ratios.widen_precision(a)),
        float(np.finfo(a.dtype).tiny) / ratios.get_unit_roundoff(a),
    )
    return (
        ratios.compute_norm(np.array(residuals) - a)
        / (n * size * ratios.get_unit_roundoff(a))
        / ratios.LINEAR_BOUND
    )


def unpack_band(ab, ku):
    i, j = np.indices((ab.shape[-1],) * 2)
    rows = ku + i - j
    return np.where((rows >= 0) & (rows < ab.shape[-2]), ab[:, rows % ab.shape[-2], j], 0)


def pack_band(a, kl, ku):
    """Return `a` in band storage for `kl` and `ku`, with NaN in the unused corners."""
    rows, j = np.indices((kl + ku + 1, a.shape[-1]))
    i = rows - ku + j
    return np.where((i >= 0) & (i < a.shape[-1]), a[:, i % a.shape[-1], j], np.nan).astype(a.dtype)


def measure_gbsv(ab, b, x, info, kl):
    return measure_gesv(unpack_band(ab, ab.shape[-2] - kl - 1), b, x, info)


def measure_pbtrf(ab, c, info, lower):
    ku = 0 if lower else ab.shape[-2] - 1
    return measure_potrf(unpack_band(ab, ku), unpack_band(c, ku), info, lower)


def extract_quasi_triangle(t, from_top):
    """Return the part of `t` that trsyl reads. Rows pair up in the order given by `from_top`."""
    part, is_joined = np.triu(t), np.zeros(len(t), bool)
    for i in range(1, t.shape[-1] if t.dtype.kind == "f" else 0)[:: 1 if from_top else -1]:
        is_joined = (t[:, i, i - 1] != 0) & ~is_joined
        part[:, i, i - 1] = np.where(is_joined, t[:, i, i - 1], 0)
    return ratios.widen_precision(part)


def measure_trsyl(a, b, c, x, info, trans_a, trans_b, discrete):
    min_magnitude = float(np.finfo(c.dtype).tiny) / ratios.get_unit_roundoff(c)
    a, b, wide = (
        extract_quasi_triangle(a, trans_a),
        extract_quasi_triangle(b, not trans_b),
        ratios.widen_precision(x),
    )
    a, b = conjugate_transpose(a) if trans_a else a, conjugate_transpose(b) if trans_b else b
    in_a, in_b, in_x = (np.maximum(ratios.compute_norm(y), min_magnitude) for y in (a, b, wide))
    residual = a @ wide @ b - wide - c if discrete else a @ wide + wide @ b - c
    size = (
        in_a * np.maximum(in_b * in_x, min_magnitude) + in_x if discrete else (in_a + in_b) * in_x
    )
    return (
        ratios.compute_norm(residual)
        / (np.maximum(size, min_magnitude) * ratios.get_unit_roundoff(c))
        / ratios.LINEAR_BOUND
    )
