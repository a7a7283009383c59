import matrices
import numpy as np
import pytest
import ratios
from matrices import conjugate_transpose
from numpy.testing import assert_allclose, assert_array_equal

both_triangles = pytest.mark.parametrize("lower", [False, True])
both_directions = pytest.mark.parametrize("downdate", [False, True])


def format_triangle(factor, lower):
    """Return the lower `factor` as the routine's operand for `lower`."""
    return matrices.mask_unread_triangle(factor if lower else conjugate_transpose(factor), lower)


def compute_factor(a):
    return np.linalg.cholesky(a.astype(np.promote_types(a.dtype, float))).astype(a.dtype)


def make_downdate_vectors(factor, k, closeness=0.9):
    """Return `k` vectors whose downdate of `factor` removes `closeness` of one direction."""
    p = matrices.make_random((*factor.shape[:-1], k), factor.dtype, seed=1)
    p *= closeness**0.5 / np.linalg.norm(p, 2, axis=(-2, -1), keepdims=True)
    return factor @ p


def assert_updates(route, factor, v, lower, downdate):
    c, info = route.cholesky_update(
        format_triangle(factor, lower), v, lower=lower, downdate=downdate
    )
    assert (c.dtype, c.shape) == (factor.dtype, factor.shape)
    assert_array_equal(info, np.zeros(factor.shape[:-2], np.int32), strict=True)
    assert_array_equal(c, np.tril(c) if lower else np.triu(c))
    assert_array_equal(c.diagonal(0, -2, -1), abs(c.diagonal(0, -2, -1)))
    ratios.assert_below(
        ratios.measure_cholesky_update(factor, v, c if lower else conjugate_transpose(c), downdate)
    )


@both_triangles
@both_directions
@pytest.mark.parametrize(("n", "k"), [(1, 1), (3, 5), (12, 1), (17, 2), (32, 1), (33, 3), (65, 1)])
def test_residual_ratio_is_within_bound(route, dtype, n, k, lower, downdate):
    """Factors of every condition, scaled until their squares overflow or underflow."""
    family = matrices.make_hermitian_family(n, dtype)
    factor = compute_factor(family[: len(family) // 3])
    v = (
        make_downdate_vectors(factor, k, 1 - 2**-10)
        if downdate
        else matrices.make_random((len(factor), n, k), dtype)
    )
    scaled = (matrices.add_extreme_scales(x, dtype) for x in (factor, v))
    assert_updates(route, *scaled, lower, downdate)


@both_triangles
@both_directions
@pytest.mark.parametrize(
    ("batch", "n", "k"), [((), 128, 1), ((), 203, 4), ((2, 3), 97, 2), ((2,), 5, 3000)]
)
def test_large_factors_and_many_vectors_are_accurate(route, batch, n, k, lower, downdate):
    for dtype in ("float32", "complex128"):
        factor = compute_factor(matrices.make_positive_definite((*batch, n, n), dtype))
        p = matrices.make_random((*batch, n, k), dtype) / (3 * (n + k) ** 0.5)
        assert_updates(route, factor, factor @ p, lower, downdate)


@both_triangles
@both_directions
@pytest.mark.parametrize("n", [3, 65])
def test_diagonal_may_have_any_sign_or_phase(route, dtype, n, lower, downdate):
    """As it has in the R of a QR factorization."""
    phases = matrices.make_random((20, 1, n), dtype)
    factor = compute_factor(matrices.make_positive_definite((20, n, n), dtype)) * (
        phases / abs(phases)
    )
    v = make_downdate_vectors(factor, 1)
    for vectors in (v, 0 * v, v[..., :0]):
        assert_updates(route, factor, vectors, lower, downdate)


@both_triangles
@pytest.mark.parametrize(("n", "k"), [(3, 5), (17, 2), (65, 1)])
def test_singular_factor_can_be_updated(route, dtype, n, k, lower):
    factor = np.tril(matrices.make_small_integers(40, n, n, dtype))
    factor[0] = 0
    assert_updates(route, factor, matrices.make_small_integers(40, n, k, dtype), lower, False)


@both_triangles
@both_directions
@pytest.mark.parametrize("n", [12, 65])
def test_columns_before_the_first_nonzero_are_unchanged(route, n, lower, downdate):
    factor = compute_factor(matrices.make_positive_definite((20, n, n), "float32"))
    v = factor[..., n - 3 : n - 2] / 2
    c, _ = route.cholesky_update(format_triangle(factor, lower), v, lower=lower, downdate=downdate)
    assert_array_equal((c if lower else c.mT)[..., : n - 3], factor[..., : n - 3])


@both_triangles
@pytest.mark.parametrize("n", [3, 33, 97])
def test_lost_definiteness_is_reported_as_by_potrf(route, dtype, n, lower):
    good = compute_factor(matrices.make_positive_definite((n, n), dtype))
    vectors, expected = [], []
    for j in matrices.choose_zero_columns(n):
        # The first vector fails too, but at the last column.
        vectors += [2 * good[:, [n - 1, j]], good[:, [j, 0]] / 2]
        expected += [j + 1, 0]
    c, info = route.cholesky_update(
        format_triangle(good, lower), np.array(vectors), lower=lower, downdate=True
    )
    assert_array_equal(info, expected)
    assert np.isnan(c[0::2].view(c.real.dtype)).all()
    assert np.isfinite(c[1::2]).all()


def test_downdate_to_or_of_a_singular_factor_fails(route):
    c = np.array([np.eye(2), np.diag([1.0, 0])])
    v = np.array([[[0], [1.0]], [[0.5], [0]]])
    assert_array_equal(route.cholesky_update(c, v, lower=True, downdate=True).info, [2, 2])


@both_triangles
@both_directions
@pytest.mark.parametrize("n", [3, 65])
def test_nan_and_inf_are_reported(route, dtype, n, lower, downdate):
    factor, v = np.tile(np.eye(n, dtype=dtype), (8, 1, 1)), np.zeros((8, n, 1), dtype)
    # This NaN has every bit set.
    for first, value in [(0, np.inf), (3, np.full(16, 255, np.uint8).view(dtype)[0])]:
        factor[first, 1, 1] = factor[first + 1, n - 1, 0] = v[first + 2, 0] = value
    c, info = route.cholesky_update(
        format_triangle(factor, lower), v, lower=lower, downdate=downdate
    )
    assert_array_equal(info, [2, n, 1, 2, n, 1, 0, 0])
    assert np.isnan(c[:6].view(c.real.dtype)).all()
    assert_array_equal(c[6:], factor[6:])


@pytest.mark.parametrize("n", [3, 65])
def test_subnormal_input_is_accurate(route, dtype, n):
    scale = np.finfo(dtype).tiny / 16
    factor, v = np.eye(n, dtype=dtype) * scale * 3, np.eye(n, 1, dtype=dtype) * scale * 4
    c, info = route.cholesky_update(factor, v, lower=True)
    assert info == 0
    assert_allclose(c.real.diagonal() / scale, [5] + [3] * (n - 1), rtol=1e-6)


@pytest.mark.parametrize(("batch", "n"), [((), 0), ((3,), 0), ((0,), 4), ((2, 0), 70)])
def test_empty_input_gives_empty_results(route, batch, n):
    c, info = route.cholesky_update(np.ones((*batch, n, n)), np.ones((n, 2)), lower=True)
    assert c.shape == (*batch, n, n)
    assert_array_equal(info, np.zeros(batch, np.int32), strict=True)
