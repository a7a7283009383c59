"""gbsv, pbtrf and pbtrs."""

import errors
import matrices
import numpy as np
import pytest
import ratios
from numpy.testing import assert_array_equal


@pytest.mark.parametrize(
    ("n", "kl", "ku", "k"),
    [(1, 0, 0, 1), (2, 3, 4, 1), (9, 0, 2, 2), (9, 2, 0, 2), (40, 2, 1, 1), (70, 20, 9, 3)],
)
def test_general_band_at_every_scale_is_accurate(lapack, dtype, n, kl, ku, k):
    """A small diagonal makes it exchange rows."""
    ab = matrices.make_random((6, kl + ku + 1, n), dtype)
    ab[::2, ku] *= 1e-3 if kl and ku else 1
    ab = matrices.add_extreme_scales(ab, dtype)
    a = errors.unpack_band(ab, ku)
    b = (a @ matrices.make_random((n, k), dtype) / 64).astype(dtype)
    x, info = lapack.gbsv(errors.pack_band(a, kl, ku), b, kl=kl)
    assert_array_equal(info, 0)
    ratios.assert_below(errors.measure_gbsv(ab, b, x, info, kl), 1)


@pytest.mark.parametrize("kl", [1, 20])
def test_only_the_singular_band_gives_nan(lapack, dtype, kl):
    a = np.tile(np.eye(30, dtype=dtype), (3, 1, 1))
    a[1, :, 7] = 0
    x, info = lapack.gbsv(errors.pack_band(a, kl, kl), np.ones((3, 30, 1), dtype), kl=kl)
    assert info.tolist() == [0, 8, 0]
    assert_array_equal(x[..., 0], np.tile([[1], [np.nan], [1]], 30))


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(("n", "kd"), [(1, 0), (2, 3), (9, 0), (9, 1), (40, 3), (70, 40)])
def test_definite_band_at_every_scale_is_accurate(lapack, dtype, n, kd, lower):
    half = np.triu(np.tril(matrices.make_random((6, n, n), dtype) / (4 + kd) + np.eye(n)), -kd)
    a = matrices.add_extreme_scales(half @ matrices.conjugate_transpose(half), dtype)
    ab = errors.pack_band(a, *((kd, 0) if lower else (0, kd)))
    c, info = lapack.pbtrf(ab, lower=lower)
    assert_array_equal(info, 0)
    assert_array_equal(c[np.isnan(ab)], 0)
    ratios.assert_below(errors.measure_pbtrf(ab, c, info, lower), 1)
    b = (a @ matrices.make_random((n, 2), dtype) / 64).astype(dtype)
    x = lapack.pbtrs(np.where(np.isnan(ab), ab, c), b, lower=lower)
    ratios.assert_below(errors.compute_solve_ratio(a, x, b))


@pytest.mark.parametrize("kd", [1, 29])
def test_indefinite_band_is_reported(lapack, dtype, kd):
    a = np.tile(np.eye(30, dtype=dtype), (4, 1, 1))
    a[1, 7, 7], a[2, 4, 3] = 0, np.nan
    c, info = lapack.pbtrf(errors.pack_band(a, kd, 0), lower=True)
    assert info.tolist() == [0, 8, 5, 0]
    assert np.isnan(c).all((1, 2)).tolist() == [False, True, True, False]


def test_invalid_diagonal_counts_are_rejected(lapack):
    with pytest.raises(ValueError, match="gbsv: m is 3, kl is 3, expected m > kl"):
        lapack.gbsv(np.ones((3, 4)), np.ones((4, 1)), kl=3)
    with pytest.raises(ValueError, match="pbtrf: m is 0, expected m > 0"):
        lapack.pbtrf(np.ones((0, 4)))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_pivot_whose_reciprocal_is_subnormal(lapack, dtype):
    huge = np.full((19, 1, 1), np.finfo(dtype).max * (1 + 1j), dtype)
    np.testing.assert_allclose(lapack.gbsv(huge, huge / 4, kl=0).x, 0.25, rtol=1e-6)
