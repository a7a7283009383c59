"""geqp3, ormqr and pstrf."""

import errors
import jax
import matrices
import numpy as np
import pytest
import ratios
import scipy.linalg
from matrices import conjugate_transpose
from numpy.testing import assert_allclose, assert_array_equal

import jaxshim


@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 3), (12, 6), (6, 12), (33, 33), (90, 70)])
def test_pivoted_qr_at_every_rank_and_scale_is_accurate(lapack, dtype, m, n):
    a = matrices.make_general_family(m, n, dtype)
    factors, order, tau = lapack.geqp3(a)
    ratios.assert_below(errors.measure_geqp3(a, factors, order, tau), 1)
    sizes = abs(factors.diagonal(0, 1, 2))
    slack = np.finfo(dtype).eps ** 0.5 * sizes[:, :-1] + np.finfo(dtype).tiny / np.finfo(dtype).eps
    assert (np.diff(sizes) <= slack).all()


def test_pivoted_qr_is_lapacks(lapack, dtype):
    """Also of columns whose squares would underflow beside the first one's."""
    a = matrices.make_random((19, 7, 5), dtype)
    a[::2] *= np.finfo(dtype).tiny ** np.array([0.6, 0, 0.7, 0.6, 0.3])
    factors, order, _ = lapack.geqp3(a)
    for x, r, columns in zip(a, factors, order, strict=True):
        expected, expected_columns = scipy.linalg.qr(x, mode="r", pivoting=True)
        assert_array_equal(columns, expected_columns)
        assert_allclose(r.diagonal(), expected.diagonal(), rtol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(
    ("m", "n", "k", "r"), [(3, 3, 3, 1), (9, 5, 2, 4), (4, 7, 4, 3), (80, 40, 40, 50), (5, 3, 0, 2)]
)
def test_product_with_q_is_accurate(lapack, dtype, left, transpose, m, n, k, r):
    a, tau = jaxshim.lapack.geqrf(matrices.make_random((19, m, n), dtype))
    c = matrices.make_random((19, m, r) if left else (19, r, m), dtype)
    a = np.where(np.tri(m, n, -1, dtype=bool) & (np.arange(n) < k), a, np.nan).astype(dtype)
    product = lapack.ormqr(a, tau[:, :k], c, left=left, transpose=transpose)
    ratios.assert_below(
        errors.measure_ormqr(np.nan_to_num(a), tau[:, :k], c, product, left, transpose), 1
    )


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("n", [1, 3, 8, 33, 90])
def test_semidefinite_at_every_rank_and_scale_is_accurate(lapack, dtype, n, lower):
    halves = [matrices.make_random((n, rank), dtype) for rank in (0, 1, n // 2, n)]
    low_rank = matrices.add_extreme_scales(
        np.array([x @ conjugate_transpose(x) / n for x in halves]), dtype
    )
    a = np.concatenate([low_rank, matrices.make_hermitian_family(n, dtype)])
    results = lapack.pstrf(matrices.mask_unread_triangle(a, lower), lower=lower)
    assert_array_equal(results.info, 0)
    ratios.assert_below(errors.measure_pstrf(a, *results, lower), 1)
    assert_array_equal(np.count_nonzero(results.c.diagonal(0, 1, 2), -1), results.rank)


@pytest.mark.parametrize("n", [3, 40])
def test_rank_and_indefiniteness_are_reported(lapack, dtype, n):
    a = np.zeros((5, n, n), dtype)
    a[:, :3, :3] = [
        np.diag([1, 0, 4]),
        np.ones((3, 3)),
        np.eye(3)[::-1],
        np.diag([-1, 2, 0]),
        np.eye(3),
    ]
    a[4, 2, 0] = np.inf
    c, order, rank, info = lapack.pstrf(a, lower=True)
    assert (rank.tolist(), info.tolist()) == ([2, 1, 1, 1, 0], [0, 0, 2, 2, -1])
    assert (order[0, :2].tolist(), c[0].diagonal()[:3].tolist()) == ([2, 0], [2, 1, 0])
    assert np.isnan(c[4]).all()


@pytest.mark.jax
@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("shape", [(200, 5, 3), (200, 3, 5), (90, 90), (2, 0, 3)])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_installed_results_are_stocks(dtype, shape, fuse):
    @jax.jit
    def run_program(a):
        packed, tau = jax.numpy.linalg.qr(a, mode="raw")
        product = jax.lax.linalg.ormqr(packed.mT, tau, a.mT, left=False) if a.size else a
        return product, [
            jax.scipy.linalg.qr(a, mode=x, pivoting=True)[: 3 if a.size else 2]
            for x in ("full", "economic")
        ]

    a = jax.device_put(matrices.make_random(shape, dtype), jax.devices("cpu")[0])
    expected = run_program(a)
    with jaxshim.installed(fuse=fuse):
        assert "@lapack_" not in run_program.lower(a).as_text()
        jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-12), run_program(a), expected)
