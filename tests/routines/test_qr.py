import matrices
import numpy as np
import pytest
import ratios
from numpy.testing import assert_allclose, assert_array_equal
from paths import Scipy

from jaxshim.arrays.arguments import run
from jaxshim.core.routines import PIVOTED_QR, PIVOTED_QR_WITHOUT_Q, QR, QR_WITHOUT_Q

SHAPES = [(1, 1), (2, 2), (3, 3), (9, 9), (32, 32), (12, 6), (6, 12), (5, 1), (1, 5), (70, 33)]


def pad_reflectors(factors):
    """Return `factors` padded to a square, from which `orgqr` forms all of Q."""
    m, n = factors.shape[-2:]
    return np.pad(factors[..., :m], [(0, 0), (0, 0), (0, max(m - n, 0))], constant_values=np.nan)


def compute_qr(a, full_matrices=False):
    """Return Q and R of `a`, from the private target behind `lax.linalg.qr`."""
    return run(QR, a, full_matrices=full_matrices)


@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_residual_ratio_is_within_bound(solver_or_control, dtype, m, n):
    a = matrices.make_general_family(m, n, dtype)
    factors, tau = solver_or_control.geqrf(a)
    assert (factors.dtype, tau.dtype, tau.shape) == (a.dtype, a.dtype, (len(a), min(m, n)))
    assert_array_equal(factors.diagonal(0, -2, -1).imag, 0)
    q = solver_or_control.orgqr(pad_reflectors(factors), tau)
    ratios.assert_below(ratios.measure_qr(a, q, np.triu(factors)))


@pytest.mark.parametrize("k", [0, 1, 3, 6])
def test_orgqr_accepts_a_subset_of_reflectors(solver_or_control, dtype, k):
    a = matrices.make_general_family(12, 6, dtype)
    factors, tau = Scipy().geqrf(a)
    only_reflectors = np.where(np.tri(12, 6, -1) * (np.arange(6) < k), factors, np.nan)
    q = solver_or_control.orgqr(only_reflectors, tau[:, :k])
    assert_allclose(q, Scipy().orgqr(factors, tau[:, :k]), atol=20 * np.finfo(dtype).eps)
    ratios.assert_below(ratios.measure_orthogonality(q))


@pytest.mark.parametrize(("m", "n"), [(3, 3), (12, 6), (6, 12), (70, 33)])
def test_reflectors_are_lapacks(solver, dtype, m, n):
    """A column that is already reduced is not reflected, and the sign of zero matters."""
    dense = matrices.make_random((5, m, n), dtype)
    a = np.concatenate([dense, np.triu(dense), dense, dense])
    a[10:15, 0, 0], a[15:, 0, 0] = 0.0, 0.0 if solver.name == "cupy-library" else -0.0
    for actual, expected in zip(solver.geqrf(a), Scipy().geqrf(a), strict=True):
        assert_allclose(actual, expected, atol=50 * m * np.finfo(dtype).eps)


@pytest.mark.parametrize(("m", "n"), [(150, 130), (130, 150), (3000, 5), (20001, 4)])
def test_large_matrices_are_accurate(solver, m, n):
    a = matrices.make_random((2, m, n), "complex64")
    factors, tau = solver.geqrf(a)
    k = min(m, n)
    q = solver.orgqr(factors[..., :k], tau)
    ratios.assert_below(ratios.measure_qr(a, q, np.triu(factors)[:, :k]))


def test_accuracy_with_intermediate_underflow(solver_or_control, dtype):
    a = matrices.make_underflowing_family(33, dtype)
    factors, tau = solver_or_control.geqrf(a)
    ratios.assert_below(
        ratios.measure_qr(a, solver_or_control.orgqr(factors, tau), np.triu(factors))
    )


@pytest.mark.parametrize(("batch", "m"), [(20, 12), (2, 2501)])
def test_columns_of_very_different_scales_are_accurate(solver, batch, m):
    """Each column is reproduced to its own precision."""
    a = matrices.make_random((batch, m, 6), "float32")
    scales = np.float32([1e25, 1, 1e-25, 1e30, 1e-30, 1e-10])
    factors, tau = solver.geqrf(a * scales)
    ratios.assert_below(
        ratios.measure_qr(a, solver.orgqr(factors, tau), np.triu(factors)[:, :6] / scales)
    )


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("m", "n"), [(12, 6), (150, 130), (2501, 6)])
def test_nan_and_inf_propagate(solver, m, n, value):
    a = matrices.make_random((3, m, n), "float32")
    expected = solver.geqrf(a)
    a[1, -1, 2] = value
    for actual, clean in zip(solver.geqrf(a), expected, strict=True):
        assert_array_equal(actual[::2], clean[::2])
        assert not np.isfinite(actual[1]).all()


def test_triangular_input_is_unchanged(lapack):
    """Even beside a matrix that needs reflections."""
    a = np.array([[[1, np.inf], [0, -0.0]], [[3, 1], [4, 1]]])
    factors, tau = lapack.geqrf(a)
    assert factors[0].tobytes() == a[0].tobytes()
    assert_allclose(tau, [[0, 0], [1.6, 0]])


@pytest.mark.parametrize("n", [32, 70])
def test_repeated_columns_produce_no_subnormals(lapack, n):
    """Some processors would take ten times as long."""
    factors, _ = lapack.geqrf(np.ones((16, n, n), np.float32))
    assert not ((factors != 0) & (abs(factors) < np.finfo(np.float32).tiny)).any()


@pytest.mark.parametrize("full_matrices", [False, True])
@pytest.mark.parametrize(("m", "n"), [(3, 3), (12, 6), (6, 12), (70, 33), (5, 41), (1, 2)])
def test_combined_qr_is_accurate(solver, dtype, m, n, full_matrices):
    a = matrices.make_general_family(m, n, dtype)
    q, r = solver.call(compute_qr, a, full_matrices=full_matrices)
    assert_array_equal(r, np.triu(r))
    ratios.assert_below(ratios.measure_qr(a, q, r))


@pytest.mark.parametrize("full_matrices", [False, True])
@pytest.mark.parametrize(
    ("m", "n"), [(3, 3), (12, 6), (6, 9), (70, 33), (5, 41), (40, 80), (1, 2), (0, 3), (3, 0)]
)
def test_r_is_the_same_without_q(reducer, dtype, m, n, full_matrices):
    a = matrices.make_random((19, m, n), dtype)
    for routines in [(QR, QR_WITHOUT_Q), (PIVOTED_QR, PIVOTED_QR_WITHOUT_Q)]:
        (_, *expected), actual = (
            reducer.call(run, x, a, full_matrices=full_matrices) for x in routines
        )
        # On a GPU the team can depend on the width of Q, and the rounding on the team.
        tolerance = 100 * np.finfo(dtype).eps * ("cupy" in reducer.name or "gpu" in reducer.name)
        for x, y in zip(actual, expected, strict=True):
            assert_allclose(x, y, 0, tolerance * np.abs(y).max(initial=0), strict=True)


@pytest.mark.parametrize("shape", [(0, 0), (3, 4, 0), (3, 0, 4), (0, 4, 4), (2, 0, 70, 40)])
def test_empty_input_gives_empty_results(solver, shape):
    factors, tau = solver.geqrf(np.zeros(shape, np.float32))
    assert (factors.shape, tau.shape) == (shape, (*shape[:-2], min(shape[-2:])))
    if shape[-2] >= shape[-1]:
        assert solver.orgqr(factors, tau).shape == shape
