"""Seeded test matrices, after the families of LAPACK's own test suite."""

import functools

import numpy as np


def make_random(shape, dtype, seed=0):
    generator = np.random.default_rng([seed, *shape])
    values = generator.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * generator.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def conjugate_transpose(a):
    return a.conj().swapaxes(-1, -2)


def make_positive_definite(shape, dtype, seed=0):
    a = make_random(shape, dtype, seed)
    return (a @ conjugate_transpose(a) / max(shape[-1], 1) + np.eye(shape[-1])).astype(dtype)


def make_invertible(batch, n, dtype):
    """Return positive definite matrices of order `n`, scaled so that LU exchanges rows."""
    scales = 1 + 9 * np.random.default_rng(0).random((batch, n, 1))
    return (make_positive_definite((batch, n, n), dtype) * scales * scales.mT).astype(dtype)


def mask_unread_triangle(a, lower, diagonal_too=False):
    """Return `a` with NaN in the entries that a routine must not read, given `lower`."""
    read = np.tri(a.shape[-1], k=-1 if diagonal_too else 0, dtype=bool)
    return np.where(read if lower else read.T, a, np.nan).astype(a.dtype)


def add_extreme_scales(a, dtype):
    """Return `a`, followed by copies scaled so that their squares underflow and overflow."""
    finfo = np.finfo(dtype)
    small = float(finfo.tiny) / float(finfo.eps) / 2
    return np.concatenate([a, a * small, a / small]).astype(dtype)


def generate_spectra(n, dtype):
    ulp = float(np.finfo(dtype).eps)
    position = np.linspace(0, 1, n)
    for condition in (2, (0.1 / ulp) ** 0.5, 0.1 / ulp):
        yield 1 - position * (1 - 1 / condition)  # even
        yield condition**-position  # geometric
        yield np.where(position < 1, 1 - 10 * ulp * position, 1 / condition)  # clustered
        yield np.where(position < 0.5, 1, 1 / condition)  # repeated


def _make_orthonormal(rows, columns, dtype, seed):
    return np.linalg.qr(make_random((rows, columns), np.promote_types(dtype, float), seed))[0]


def choose_zero_columns(n):
    return sorted({0, n // 2, n - 1})


@functools.cache
def make_hermitian_family(n, dtype):
    """Return positive definite matrices of order `n`, of every condition, spectrum and scale."""
    q = _make_orthonormal(n, n, dtype, 1)
    dense = [(q * spectrum) @ conjugate_transpose(q) for spectrum in generate_spectra(n, dtype)]
    a = np.array([np.eye(n), np.diag(np.linspace(1, 0.01, n)), *dense])
    return add_extreme_scales((a + conjugate_transpose(a)) / 2, dtype)


@functools.cache
def make_nonsingular_family(m, n, dtype):
    """Return full-rank `m` x `n` matrices, structured and of every spectrum, at scale 1."""
    k = min(m, n)
    left, right = _make_orthonormal(m, k, dtype, 1), _make_orthonormal(n, k, dtype, 2)
    dense = [
        (left * spectrum) @ conjugate_transpose(right) for spectrum in generate_spectra(k, dtype)
    ]
    identity = np.eye(m, n)
    dominant = identity + dense[0] / 4
    jordan = identity + np.eye(m, n, k=1)
    structured = [
        identity,
        identity * dominant,
        np.triu(dominant),
        np.tril(dominant),
        jordan,
    ]
    return np.array(structured + dense)


def _make_graded(a, dtype):
    """Return `a` graded downward and upward, over a range far wider than the precision."""
    fall = float(np.finfo(dtype).eps) ** 1.5
    rows, columns = (fall ** np.linspace(0, 1, size) for size in a.shape)
    return [rows[:, None] * a * columns, rows[::-1, None] * a * columns[::-1]]


@functools.cache
def make_general_family(m, n, dtype):
    """Return `m` x `n` matrices of every rank, at every scale."""
    full_rank = make_nonsingular_family(m, n, dtype)
    dense = full_rank[5]
    deficient = [np.zeros((m, n)), np.ones((m, n)), np.eye(m, n, k=1), np.eye(m, n, k=-1)]
    deficient += [dense * (np.arange(n) != j) for j in choose_zero_columns(n)]
    deficient += [dense[:, : n // 2] @ conjugate_transpose(dense)[: n // 2, np.arange(n) % m]]
    hollow = np.eye(m, n) * (np.arange(n) % 3 != 1) + np.eye(m, n, k=1)
    others = [hollow, hollow[::-1, ::-1], *_make_graded(make_random((m, n), dtype), dtype)]
    return add_extreme_scales(np.array([*full_rank, *deficient, *others]), dtype)


@functools.cache
def make_indefinite_family(n, dtype):
    """Return Hermitian matrices of order `n`, of every spectrum, sign, rank and scale."""
    q, signs = _make_orthonormal(n, n, dtype, 1), np.where(np.arange(n) % 3, 1, -1)
    values = [
        signs,
        signs > 0,
        *generate_spectra(n, dtype),
        *(signs * s for s in generate_spectra(n, dtype)),
    ]
    chain = np.eye(n, k=1) + np.eye(n, k=-1)
    wilkinson = chain + np.diag(abs(np.arange(n) - (n - 1) / 2))
    structured = [np.zeros((n, n)), np.eye(n), np.diag(signs * np.linspace(1, 0.01, n))]
    structured += [np.ones((n, n)), np.eye(n)[::-1], chain, wilkinson / n]
    structured += [np.eye(n) + chain * 2 * np.finfo(dtype).eps]
    dense = [(q * spectrum) @ conjugate_transpose(q) for spectrum in values]
    a = np.array([*structured, *dense, *_make_graded(make_random((n, n), dtype), dtype)])
    return add_extreme_scales((a + conjugate_transpose(a)) / 2, dtype)


@functools.cache
def make_nonsymmetric_family(n, dtype):
    """Return the general family, and chosen spectra in non-orthogonal bases, at every scale."""
    general = make_general_family(n, n, dtype)
    q = _make_orthonormal(n, n, dtype, 1)
    skew = (q * np.geomspace(1, 100, n)) @ _make_orthonormal(n, n, dtype, 2)
    turns = np.kron(np.eye(n), [[0.6, -0.8], [0.8, 0.6]])[:n, :n]  # conjugate pairs
    cores = [np.diag(s) @ turn for s in generate_spectra(n, dtype) for turn in (np.eye(n), turns)]
    cycle = np.roll(np.eye(n), 1, axis=0)  # on which unshifted iterations stall
    chosen = [skew @ core @ np.linalg.inv(skew) / 100 for core in cores]
    others = [turns, cycle, q @ np.eye(n, k=1) @ conjugate_transpose(q), *chosen]
    return np.concatenate([general, add_extreme_scales(np.array(others), dtype)])


def inject_nonfinite(good):
    """Return copies of the matrix `good`, of which every second contains NaN or Inf."""
    values = [np.nan, np.inf, -np.inf] + [complex(0, np.inf)] * (good.dtype.kind == "c")
    faults = [(index, value) for index in [(0, 0), (-1, 0), (0, -1), ...] for value in values]
    a = np.tile(good, (2 * len(faults) + 1, 1, 1))
    for matrix, (index, value) in zip(a[1::2], faults, strict=True):
        matrix[index] = value
    return a


def make_small_integers(batch, m, n, dtype):
    """Return `m` x `n` matrices with exact zeros, ties and repeated values at every index."""
    values = np.random.default_rng([m, n]).choice([-1, 0, 0, 1, 2], (2, batch, m, n))
    return (values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0]).astype(dtype)


def make_tied_pivots(batch, m, n, dtype):
    """Return totally unimodular matrices: elimination is exact, and nearly every pivot ties."""
    generator = np.random.default_rng([m, n])
    ends = np.sort(generator.integers(0, m + 1, (2, batch, 1, n)), axis=0)
    rows = generator.permuted(np.tile(np.arange(m), (batch, 1)), axis=1)[..., None]
    units = np.array([1, -1, 1j, -1j] if np.dtype(dtype).kind == "c" else [1, -1])
    signs = generator.choice(units, (batch, m, 1)) * generator.choice(units, (batch, 1, n))
    return (((ends[0] <= rows) & (rows < ends[1])) * signs).astype(dtype)


@functools.cache
def make_underflowing_family(n, dtype):
    """Return Hermitian matrices at scale 1 whose reduction has columns too small to square."""
    generator, index = np.random.default_rng(n), np.arange(n)
    decades = -np.log10(np.finfo(dtype).tiny)
    family = []
    for groups in (1, 2, 3):  # of equal columns
        family += [make_random((groups, groups), dtype)[np.ix_(index % groups, index % groups)]]
    for width in np.geomspace(0.1, n, 5):  # Gaussian kernels
        points = n * generator.random(n)
        family += [np.exp(-((points[:, None] - points) ** 2) * decades / 40 / width)]
    for diagonal in (0, 1, index / n):  # a few couplings, of any size
        sizes = 10 ** (-decades * generator.random((n, n)) / 2)
        family += [np.eye(n) * diagonal + sizes * (generator.random((n, n)) < 1 / n)]
    a = np.array(family)
    return ((a + conjugate_transpose(a)) / 2).astype(dtype)
