"""Relative accuracy: the median error of each value is within ten times SciPy's."""

import functools
import itertools

import matrices
import numpy as np
import paths
import pytest
import ratios
import scipy.special
from numpy.testing import assert_allclose

pytestmark = pytest.mark.every_combination

BATCH = 101
ORDERS = {"rising": slice(None), "falling": slice(None, None, -1)}
either_order = pytest.mark.parametrize("order", ORDERS)
either_triangle = pytest.mark.parametrize("lower", [False, True])


@pytest.fixture
def solver(solver):
    if solver.name == "cupy-library":
        pytest.skip("cuSOLVER is far less accurate than SciPy here, in stock JAX too")
    return solver


def make_scales(n, order, dtype, decades):
    """Return `n` scales that span `decades`, or twice that in double precision."""
    return np.logspace(0, decades * np.finfo(dtype).bits // 32, n)[ORDERS[order]]


def compute_reference_singular_values(a):
    """Return the singular values of `a` by one-sided Jacobi in higher precision.

    Its accuracy is invariant under column scaling.
    """
    columns = list(np.moveaxis(a.astype(np.promote_types(a.dtype, np.longdouble)), -1, 0))
    squares = lambda x: (abs(x) ** 2).sum(-1, keepdims=True)  # noqa: E731
    for _, (p, q) in itertools.product(range(10), itertools.combinations(range(len(columns)), 2)):
        x, y = columns[p], columns[q]
        overlap = (x.conj() * y).sum(-1, keepdims=True)
        y = y * np.where(overlap == 0, 1, np.sign(overlap).conj())
        gap = squares(x) - squares(y)
        angle = np.arctan2(2 * abs(overlap), abs(gap)) / 2 * np.where(gap < 0, -1, 1)
        c, s = np.cos(angle), np.sin(angle)
        columns[p], columns[q] = c * x + s * y, c * y - s * x
    return np.sort(np.sqrt(np.concatenate(list(map(squares, columns)), -1)))[..., ::-1]


def compute_reference_eigenvalues(a):
    """Return the eigenvalues of the positive definite `a`, from its Cholesky factor."""
    rest = a.astype(np.promote_types(a.dtype, np.longdouble))
    factor = np.zeros_like(rest)
    for j in range(a.shape[-1]):
        row = factor[:, j, j:] = rest[:, j, j:] / np.sqrt(rest[:, j, j : j + 1].real)
        rest[:, j:, j:] -= row[:, :, None].conj() * row[:, None]
    return compute_reference_singular_values(factor)[..., ::-1] ** 2


def assert_as_accurate(values, scipy_result, exact):
    """Assert that the median errors of `values` are within ten times those of `scipy_result`.

    Values below one in which SciPy has no correct digit are skipped: their order is arbitrary.
    """
    ours, theirs = (np.median(abs(x - exact) / exact, axis=0) for x in (values, scipy_result))
    sizes = np.median(exact, axis=0)
    counts = sizes > sizes.max(initial=0, where=theirs > 0.5)
    bounds = 10 * np.maximum(theirs, ratios.get_unit_roundoff(values))
    assert counts.any()
    assert (ours <= bounds)[counts].all(), f"{ours} against {theirs}"


@functools.cache
def make_covariances(n, order, dtype):
    x = matrices.make_random((BATCH, 50, n), dtype) * make_scales(n, order, dtype, 4)
    a = (matrices.conjugate_transpose(x) @ x / 50).astype(dtype)
    a = (a + matrices.conjugate_transpose(a)) / 2
    return a, compute_reference_eigenvalues(a)


@either_order
@either_triangle
@pytest.mark.parametrize("n", [2, 3, 5, 12])
def test_graded_covariances_have_relative_accuracy(solver, dtype, n, order, lower):
    if solver.name == "lean":
        pytest.skip("it never takes the small sizes at which SciPy's QR iteration keeps these")
    a, exact = make_covariances(n, order, dtype)
    scipy_result, _, _ = paths.Scipy().syevd(a, lower=lower)
    for compute_v in (False, True):
        assert_as_accurate(solver.syevd(a, lower=lower, compute_v=compute_v).w, scipy_result, exact)
    alone = np.array([solver.syevd(x, lower=lower).w for x in a[:21]])
    assert_as_accurate(alone, scipy_result[:21], exact[:21])


@either_order
@either_triangle
def test_kernels_have_full_relative_accuracy_on_covariances(solver, order, lower):
    """As Jacobi's method does in stock JAX on a GPU, where LAPACK keeps none in one order."""
    a, exact = make_covariances(5, order, "float32")
    errors = np.median(abs(solver.syevd(a, lower=lower).w / exact - 1), axis=0)
    assert solver.name in ("library", "lean") or (errors < 1e-6).all()


@either_triangle
@pytest.mark.parametrize("batch", [(), (20,)])
def test_quadrature_weights_are_accurate(solver, batch, lower):
    """Golub and Welsch's method, where the smallest weight of Laguerre's rule is 1e-37."""

    def compute_weights(diagonal, couplings):
        a = np.diag(diagonal) + np.diag(couplings, 1) + np.diag(couplings, -1)
        return solver.syevd(np.tile(a, (*batch, 1, 1)), lower=lower).v[..., 0, :] ** 2

    k = np.arange(25.0)
    assert_allclose(
        compute_weights(2 * k + 1, k[1:]) / scipy.special.roots_laguerre(25)[1], 1, rtol=1e-10
    )
    k = np.arange(20, dtype=np.float32)
    hermite = scipy.special.roots_hermite(20)[1] / np.sqrt(np.pi)
    assert_allclose(compute_weights(0 * k, np.sqrt(k[1:] / 2)) / hermite, 1, rtol=1e-3)


@functools.cache
def make_graded_columns(m, n, order, dtype):
    a = (matrices.make_random((BATCH, m, n), dtype) * make_scales(n, order, dtype, 6)).astype(dtype)
    return a, compute_reference_singular_values(a)[..., :m]


@either_order
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("shape", [(12, 3), (12, 6), (40, 4), (5, 4), (2, 2), (6, 6), (3, 12)])
def test_graded_rows_or_columns_are_accurate(solver, dtype, shape, order, is_transposed):
    a, exact = make_graded_columns(*shape, order, dtype)
    a = a.mT.copy() if is_transposed else a
    _, scipy_result, _, _ = paths.Scipy().gesdd(a, compute_uv=False)
    assert_as_accurate(solver.gesdd(a, compute_uv=False).s, scipy_result, exact)
    for full_matrices in (False, True):
        u, s, vh, _ = solver.gesdd(a, full_matrices=full_matrices)
        assert_as_accurate(s, scipy_result, exact)
        ratios.assert_below(ratios.measure_svd(a, u, s, vh), ratios.SINGULAR_BOUND)
        ratios.assert_sign_rule(u)


def test_bidiagonal_matrices_are_accurate(solver, dtype):
    sizes = 10 ** np.random.default_rng(0).uniform(-4, 4, (BATCH, 6, 6))
    a = (sizes * (np.eye(6) + np.eye(6, k=1))).astype(dtype)
    _, scipy_result, _, _ = paths.Scipy().gesdd(a, compute_uv=False)
    assert_as_accurate(
        solver.gesdd(a, compute_uv=False).s, scipy_result, compute_reference_singular_values(a)
    )


@either_order
@pytest.mark.parametrize("sides", ["rows", "columns", "both"])
@pytest.mark.parametrize("n", [3, 6])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_nonsymmetric_matrices_are_accurate(route, dtype, n, sides, order):
    def sort_moduli(w):
        return np.sort(abs(w))

    d = make_scales(n, order, dtype, 8 if sides != "both" else 6)
    a = matrices.make_random((BATCH, n, n), dtype) * (d[:, None] if sides != "columns" else 1)
    a = (a * (d if sides != "rows" else 1)).astype(dtype)
    falling = ORDERS["falling" if order == "rising" else "rising"]
    exact = sort_moduli(np.linalg.eigvals(ratios.widen_precision(a)[:, falling, falling]))
    scipy_result = sort_moduli(paths.Scipy().geev(a, compute_vl=False)[0])
    for compute_vr in (False, True):
        w = route.geev(a, compute_vl=False, compute_vr=compute_vr).w
        assert_as_accurate(sort_moduli(w), scipy_result, exact)
    assert_as_accurate(sort_moduli(route.gees(a).w), sort_moduli(paths.Scipy().gees(a)[2]), exact)


@pytest.mark.parametrize("n", [3, 8])
def test_long_columns_of_which_one_is_constant(solver, n):
    a = matrices.make_random((16, 1000, n), "float32")
    a[..., 0] = np.linspace(0.1, 3, 16)[:, None]
    exact = np.linalg.svdvals(ratios.widen_precision(a))
    for part in (slice(None), 5):
        assert_allclose(solver.gesdd(a[part], compute_uv=False).s, exact[part], rtol=3e-6)
        q = ratios.widen_precision(solver.orgqr(*solver.geqrf(a[part])))
        assert abs(q.mT @ q - np.eye(n)).max() < 3e-6
