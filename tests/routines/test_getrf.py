import matrices
import numpy as np
import paths
import pytest
import ratios
from numpy.testing import assert_array_equal

SQUARE = [(n, n) for n in (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 65)]
OBLONG = [(1, 5), (5, 1), (2, 3), (12, 6), (6, 12), (32, 7), (7, 32), (70, 19), (19, 70), (9, 259)]


def compute_abs1(x):
    return abs(x.real) + abs(x.imag)


def assert_factors(a, lu, pivots, info):
    m, n = a.shape[-2:]
    k = min(m, n)
    assert (lu.dtype, lu.shape) == (a.dtype, a.shape)
    assert ((np.arange(k) <= pivots) & (pivots < m)).all()
    ratios.assert_below(ratios.measure_lu(a, lu, pivots))

    diagonal = ratios.widen_precision(lu).diagonal(0, -2, -1)
    is_zero = diagonal == 0
    assert_array_equal(info, np.where(is_zero.any(-1), is_zero.argmax(-1) + 1, 0))
    # Each pivot was the largest of its column.
    columns = np.tril(lu[..., :k], -1) * diagonal[..., None, :]
    largest = (
        compute_abs1(diagonal) * (1 + 16 * ratios.get_unit_roundoff(a)) + np.finfo(a.dtype).tiny
    )
    assert (compute_abs1(columns) <= largest[..., None, :]).all()


@pytest.mark.parametrize(("m", "n"), SQUARE + OBLONG)
def test_residual_ratio_is_within_bound(eliminator_or_control, dtype, m, n):
    a = matrices.add_extreme_scales(matrices.make_nonsingular_family(m, n, dtype), dtype)
    lu, pivots, info = eliminator_or_control.getrf(a)
    checked = slice(None)
    if eliminator_or_control.name == "scipy":  # OpenBLAS goes wrong on a subnormal pivot
        checked = (abs(lu.diagonal(0, -2, -1)) > 2 * np.finfo(dtype).tiny).all(-1)
    assert_factors(a[checked], lu[checked], pivots[checked], info[checked])


@pytest.mark.parametrize(("m", "n"), SQUARE + OBLONG)
def test_singular_matrices_are_still_factored(eliminator_or_control, dtype, m, n):
    columns = matrices.choose_zero_columns(min(m, n))
    a = matrices.make_random((len(columns) + 1, m, n), dtype)
    a[range(len(columns)), :, columns] = 0
    a[-1] = 0
    a = matrices.add_extreme_scales(a, dtype)
    lu, pivots, info = eliminator_or_control.getrf(a)
    assert_array_equal(info, ([column + 1 for column in columns] + [1]) * 3)
    assert_factors(a, lu, pivots, info)


@pytest.mark.parametrize(("m", "n"), SQUARE + OBLONG)
def test_pivot_ties_select_the_first_row(eliminator, dtype, m, n):
    a = matrices.make_tied_pivots(40, m, n, dtype)
    for actual, expected in zip(eliminator.getrf(a), paths.Scipy().getrf(a), strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize(("m", "n"), [(1300, 130), (130, 1300), (128, 1300), (50, 1300)])
def test_ties_in_a_large_matrix_match_scipy(eliminator, dtype, m, n):
    a = matrices.make_tied_pivots(1, m, n, dtype)
    for actual, expected in zip(eliminator.getrf(a), paths.Scipy().getrf(a), strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n"), [(3700, 3700), (1100, 10000), (10000, 1100)])
def test_matrix_larger_than_the_gpus_cache_is_accurate(dtype, m, n):
    """Checked on random vectors, since the whole product would take minutes."""
    a, x = matrices.make_random((m, n), dtype), matrices.make_random((n, 3), "float64")
    with paths.select_path("cupy") as lapack:
        lu, pivots, info = lapack.getrf(a)
    k = min(m, n)
    lower, upper = np.tril(lu[:, :k], -1) + np.eye(m, k, dtype=dtype), np.triu(lu[:k])
    residual = lower @ (upper @ x) - (a @ x)[ratios.convert_pivots(pivots, m)]
    assert info == 0
    assert abs(lower).max() < 1.42
    ratios.assert_below(
        ratios.compute_norm(residual)
        / (ratios.compute_norm(a) * ratios.compute_norm(x) * ratios.get_unit_roundoff(a))
    )


@pytest.mark.parametrize("n", [200, 700])
def test_overflow_during_elimination_returns(eliminator, n):
    """Wilkinson's matrix doubles its last columns at each step."""
    a = np.eye(n, dtype=np.float32) - np.tri(n, k=-1, dtype=np.float32)
    a[:, -50:] = 1
    assert not np.isfinite(eliminator.getrf(a).lu).all()


@pytest.mark.parametrize("n", [2, 40, 300])
def test_complex_pivots_are_selected_by_abs1(eliminator, n):
    a = np.eye(n, dtype=np.complex64)
    a[:2, 0] = 5, 3 + 3j
    assert eliminator.getrf(a).pivots[0] == 1


# On the GPU these take the whole device or a block, with the panel in either memory.
@pytest.mark.parametrize(
    "shape",
    [
        (300, 260),
        (2, 130, 1100),
        (9000, 70),
        (33000, 20),
        (3, 700, 40),
        (16, 128, 128),
        (16, 129, 129),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_few_large_matrices_are_accurate(lapack, dtype, shape):
    a = matrices.make_random(shape, dtype)
    a[..., 15] = 0
    assert_factors(a, *lapack.getrf(a))


@pytest.mark.parametrize("shape", [(1700, 40), (33000, 20), (3, 400, 20)])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_few_large_matrices_in_double_are_accurate(lapack, dtype, shape):
    a = matrices.make_random(shape, dtype)
    assert_factors(a, *lapack.getrf(a))


@pytest.mark.parametrize("shape", [(20, 3, 3), (20, 17, 17), (3, 40, 40), (6000, 20), (9, 259)])
@pytest.mark.parametrize("where", ["first column", "everywhere"])
def test_subnormal_pivots_are_accurate(eliminator, dtype, shape, where):
    a = matrices.make_random(shape, dtype)
    a[..., : 1 if where == "first column" else None] *= np.finfo(dtype).tiny / 64
    assert_factors(a, *eliminator.getrf(a))


@pytest.mark.parametrize("n", [2, 40])
def test_pivots_near_overflow_are_accurate(eliminator, dtype, n):
    huge = np.finfo(dtype).max / 4 * (3 + 0.9j if "complex" in dtype else 3)
    a = np.eye(n, dtype=dtype)
    a[:2, 0] = huge, huge / 2
    assert eliminator.getrf(a).lu[1, 0] == pytest.approx(0.5, rel=4 * ratios.get_unit_roundoff(a))


@pytest.mark.parametrize("shape", [(4, 4), (17, 17), (40, 40), (6000, 20), (9, 259)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nonfinite_input_propagates_and_keeps_pivots_in_range(eliminator, dtype, shape, value):
    a = matrices.make_random(shape, dtype)
    a[2, 1] = value
    first = np.eye(*shape, dtype=dtype)
    first[0, 0] = value
    for corrupted in (a, first, np.full_like(a, value)):
        lu, pivots, _ = eliminator.getrf(corrupted)
        assert not np.isfinite(lu).all()
        if np.isnan(value) and shape[0] <= shape[1]:
            assert np.isnan(lu[-1, -1])
        assert ((np.arange(min(shape)) <= pivots) & (pivots < shape[0])).all()


@pytest.mark.parametrize("shape", [(0, 0), (3, 0, 5), (3, 5, 0), (0, 4, 4), (0, 40, 40)])
def test_empty_input_gives_empty_results(eliminator, shape):
    lu, pivots, info = eliminator.getrf(np.zeros(shape, np.float32))
    assert (lu.shape, pivots.shape) == (shape, (*shape[:-2], min(shape[-2:])))
    assert_array_equal(info, np.zeros(shape[:-2], np.int32), strict=True)
