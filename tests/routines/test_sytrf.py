"""sytrf and sytrs."""

import errors
import matrices
import numpy as np
import paths
import pytest
import ratios
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

either_triangle = pytest.mark.parametrize("lower", [False, True])
either_symmetry = pytest.mark.parametrize("hermitian", [False, True])


def make_symmetric(shape, dtype, hermitian):
    """Return symmetric or `hermitian` matrices, of which every second has a zero diagonal."""
    a = matrices.make_random(shape, dtype)
    a[::2] *= 1 - np.eye(shape[-1], dtype=dtype)
    return a + (matrices.conjugate_transpose(a) if hermitian else a.mT)


@either_triangle
@either_symmetry
@pytest.mark.parametrize("n", [1, 2, 3, 8, 33, 90])
def test_every_spectrum_rank_and_scale_is_accurate(lapack, dtype, n, lower, hermitian):
    a = matrices.make_indefinite_family(n, dtype)
    results = lapack.sytrf(
        matrices.mask_unread_triangle(a, lower), lower=lower, hermitian=hermitian
    )
    ratios.assert_below(errors.measure_sytrf(a, *results, lower, hermitian), 1)


@either_triangle
@pytest.mark.every_case
def test_library_route_is_accurate_with_subnormal_pivots(lower):
    a = matrices.make_indefinite_family(33, "complex128")
    with paths.select_path("library") as lapack:
        ratios.assert_below(errors.measure_sytrf(a, *lapack.sytrf(a, lower=lower), lower, True), 1)


@either_triangle
@either_symmetry
@pytest.mark.parametrize("n", [2, 5, 12])
def test_factors_are_lapacks(lapack, dtype, n, lower, hermitian):
    a = make_symmetric((19, n, n), dtype, hermitian)
    name = "hetrf" if hermitian and a.dtype.kind == "c" else "sytrf"
    function = scipy.linalg.get_lapack_funcs(name, [a])
    factors, pivots, info = map(np.array, zip(*(function(x, lower=lower) for x in a), strict=True))
    actual = lapack.sytrf(a, lower=lower, hermitian=hermitian)
    assert_array_equal(actual.pivots, pivots - (pivots > 0))
    assert_array_equal(actual.info, info)
    expected = np.tril(factors) if lower else np.triu(factors)
    assert_allclose(actual.ldl, expected, atol=3000 * np.finfo(dtype).eps)


@either_triangle
@either_symmetry
@pytest.mark.parametrize(("n", "k"), [(2, 1), (3, 2), (8, 1), (33, 5), (170, 2)])
def test_sytrs_is_accurate(lapack, dtype, n, k, lower, hermitian):
    a, b = make_symmetric((19, n, n), dtype, hermitian), matrices.make_random((19, n, k), dtype)
    flags = {"lower": lower, "hermitian": hermitian}
    ldl, pivots, _ = lapack.sytrf(a, **flags)
    ratios.assert_below(ratios.measure_solve(a, lapack.sytrs(ldl, pivots, b, **flags), b))


@either_triangle
def test_zero_pivot_is_reported(lapack, dtype, lower):
    a = np.array([np.diag([1, 0, 2]), [[0, 1, 0], [1, 0, 0], [0, 0, 0]], np.eye(3)[::-1]], dtype)
    ldl, pivots, info = lapack.sytrf(a, lower=lower)
    assert info.tolist() == [2, 3, 0]
    x = lapack.sytrs(ldl, pivots, np.ones((3, 3, 1), dtype), lower=lower)
    assert np.isfinite(x).all((1, 2)).tolist() == [False, False, True]


@either_triangle
def test_pivots_out_of_range_are_skipped(lapack, lower):
    pivots = np.int32([[7, -(2**31), 2**31 - 1], [2**31 - 1, 99, -1]])
    ldl = np.array([2 - np.eye(3)] * 2)
    x = lapack.sytrs(ldl, pivots, np.ones((2, 3, 1)), lower=lower)
    assert np.isfinite(x).all()
