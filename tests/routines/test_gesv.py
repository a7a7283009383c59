import matrices
import numpy as np
import paths
import pytest
import ratios
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize(
    ("n", "k"),
    [(1, 1), (2, 3), (3, 1), (4, 4), (5, 2), (9, 1), (16, 16), (32, 1), (33, 2), (65, 3)],
)
def test_residual_ratio_is_within_bound(eliminator_or_control, dtype, n, k):
    family = matrices.make_nonsingular_family(n, n, dtype)
    a = matrices.add_extreme_scales(np.concatenate([family, family[:, ::-1]]), dtype)
    b = a @ matrices.make_random((len(a), n, k), dtype)
    x, info = eliminator_or_control.gesv(a, b)
    assert (x.dtype, x.shape) == (b.dtype, b.shape)
    assert_array_equal(info, 0)
    ratios.assert_below(ratios.measure_solve(a, x, b))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("batch", "n", "k"), [((), 200, 1), ((), 130, 70), ((2, 2), 32, 32), ((3,), 4, 3000)]
)
def test_large_matrices_and_many_sides_are_accurate(eliminator, dtype, batch, n, k):
    a, b = matrices.make_random((*batch, n, n), dtype), matrices.make_random((*batch, n, k), dtype)
    x, info = eliminator.gesv(a, b)
    assert_array_equal(info, np.zeros(batch, np.int32), strict=True)
    ratios.assert_below(ratios.measure_solve(a, x, b))


@pytest.mark.parametrize(("n", "k"), [(1, 1), (3, 1), (16, 16), (27, 2), (65, 3), (3, 0)])
def test_only_the_singular_matrix_gives_nan(eliminator, dtype, n, k):
    columns = matrices.choose_zero_columns(n)
    a = matrices.make_random((2 * len(columns), n, n), dtype)
    b = matrices.make_random((len(a), n, k), dtype)
    for index, j in enumerate(columns):
        a[2 * index, :, [j, -1]] = 0
    x, info = eliminator.gesv(a, b)
    assert_array_equal(info, [code for j in columns for code in (j + 1, 0)])
    assert np.isnan(x[0::2].view(x.real.dtype)).all()
    assert np.isfinite(x[1::2]).all()


@pytest.mark.parametrize("n", [3, 33])
def test_nan_propagates_to_the_solution(eliminator, n):
    a = np.tile(matrices.make_random((n, n), "float32"), (4, 1, 1))
    a[[0, 1, 2, 3], [0, 0, -1, -1], [0, -1, 0, -1]] = np.nan
    assert np.isnan(eliminator.gesv(a, np.ones((4, n, 2), "float32")).x).all()


@pytest.mark.parametrize("k", [1, 3])
def test_pivot_that_overflows_gives_no_finite_solution(eliminator, k):
    a = np.tile(np.eye(20, dtype="float32"), (20, 1, 1))
    a[::2, -2:, -2:] = [[1, 3e38], [-1, 3e38]]
    x = eliminator.gesv(a, np.ones((20, 20, k), "float32")).x
    assert np.isnan(x[::2]).all()
    assert_array_equal(x[1::2], 1)


@pytest.mark.parametrize("n", [2, 33])
def test_pivot_with_a_subnormal_reciprocal_is_accurate(eliminator, n):
    a = np.float32(1e38) * (np.eye(n, dtype="float32") + np.eye(n, k=-1, dtype="float32") / 2)
    assert_allclose(eliminator.gesv(a, a).x, np.eye(n), atol=1e-7)


@pytest.mark.parametrize(
    ("a_batch", "b_batch"), [((), (6,)), ((3, 1), (3, 4)), ((4,), (2, 1)), ((5,), ()), ((), (1,))]
)
def test_batches_broadcast(lapack, a_batch, b_batch):
    a, b = (
        matrices.make_random((*a_batch, 3, 3), "float64"),
        matrices.make_random((*b_batch, 3, 2), "float64"),
    )
    if a_batch:
        a[0] = 0
    x, info = lapack.gesv(a, b)
    batch = np.broadcast_shapes(a_batch, b_batch)
    whole = lapack.gesv(np.broadcast_to(a, (*batch, 3, 3)), np.broadcast_to(b, (*batch, 3, 2)))
    assert_allclose(x, whole.x, rtol=1e-11, strict=True)
    assert_array_equal(info, whole.info, strict=True)


@pytest.mark.parametrize(
    ("batch", "n", "k"), [((), 0, 2), ((3,), 0, 0), ((0,), 4, 1), ((2,), 4, 0)]
)
def test_empty_input_gives_empty_results(eliminator, batch, n, k):
    x, info = eliminator.gesv(np.eye(n), np.ones((*batch, n, k)))
    assert x.shape == (*batch, n, k)
    assert_array_equal(info, np.zeros(batch, np.int32), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_substitutions_in_a_batch_that_is_split_over_threads(dtype):
    a, b = (matrices.make_random((4, 260, 260), dtype, seed=seed) for seed in (0, 1))
    ratios.assert_below(ratios.measure_solve(a, paths.Path("numpy").gesv(a, b).x, b))


@pytest.mark.parametrize(
    ("n", "k"), [(33, 9), (40, 40), (130, 67), (256, 256), (512, 17), (512, 1), (513, 1)]
)
def test_single_matrix_on_the_default_route_is_accurate(dtype, n, k):
    a, b = matrices.make_random((n, n), dtype), matrices.make_random((n, k), dtype, seed=1)
    x, info = paths.Path("numpy").gesv(a, b)
    assert info == 0
    ratios.assert_below(ratios.measure_solve(a, x, b))
