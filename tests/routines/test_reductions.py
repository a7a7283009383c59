"""gehrd and sytrd."""

import matrices
import numpy as np
import paths
import pytest
import ratios
from numpy.testing import assert_allclose, assert_array_equal

from jaxshim.cpu import settings

both_triangles = pytest.mark.parametrize("lower", [False, True])
SIZES = [2, 3, 4, 8, 17, 33]


def check_gehrd(reducer, a):
    factors, tau = reducer.gehrd(a)
    assert (factors.dtype, tau.dtype, tau.shape[-1]) == (a.dtype, a.dtype, a.shape[-1] - 1)
    q = ratios.multiply_reflectors(factors, tau)
    ratios.assert_below(
        ratios.measure_similarity(a, q, np.triu(factors, -1)), ratios.NONSYMMETRIC_BOUND
    )


def check_sytrd(reducer, a, lower):
    factors, d, e, tau = reducer.sytrd(matrices.mask_unread_triangle(a, lower), lower=lower)
    assert (factors.dtype, tau.dtype, d.dtype, e.dtype) == (a.dtype,) * 2 + (a.real.dtype,) * 2
    if not lower:
        a, factors = (np.flip(x, (-2, -1)) for x in (a, factors))
        d, e, tau = (np.flip(x, -1) for x in (d, e, tau))
    assert_array_equal(factors.diagonal(0, -2, -1), d)
    assert_array_equal(factors.diagonal(-1, -2, -1), e)
    band = np.triu(np.tril(factors), -1)
    q, t = ratios.multiply_reflectors(factors, tau), band + np.tril(band, -1).mT
    ratios.assert_below(ratios.measure_similarity(a, q, t), ratios.EIGEN_BOUND)


@pytest.mark.parametrize("n", SIZES)
def test_gehrd_ratio_is_within_bound(reducer_or_control, dtype, n):
    check_gehrd(reducer_or_control, matrices.make_general_family(n, n, dtype))


@both_triangles
@pytest.mark.parametrize("n", SIZES)
def test_sytrd_ratio_is_within_bound(reducer_or_control, dtype, n, lower):
    a = np.concatenate(
        [matrices.make_indefinite_family(n, dtype), matrices.make_underflowing_family(n, dtype)]
    )
    check_sytrd(reducer_or_control, a, lower)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("complex64", marks=pytest.mark.slow)])
def test_large_matrices_are_accurate(reducer, dtype):
    check_gehrd(reducer, matrices.make_general_family(150, 150, dtype)[::8])
    for lower in (False, True):
        check_sytrd(reducer, matrices.make_indefinite_family(150, dtype)[::13], lower)
        check_sytrd(reducer, matrices.make_underflowing_family(150, dtype), lower)


@both_triangles
@pytest.mark.parametrize("n", [2, 8, 33])
def test_packed_result_is_lapacks(reducer, dtype, n, lower):
    """The matrices are not Hermitian, so this shows the other triangle copied too."""
    a, control = matrices.make_random((5, n, n), dtype), paths.Scipy()
    real_diagonal = np.where(np.eye(n, dtype=bool), a.real, a)
    actual = [*reducer.gehrd(a), *reducer.sytrd(a, lower=lower)]
    expected = [*control.gehrd(a), *control.sytrd(real_diagonal, lower=lower)]
    for x, y in zip(actual, expected, strict=True):
        assert_allclose(x, y, rtol=0, atol=np.finfo(dtype).eps ** 0.5 * abs(y).max(), strict=True)
    unread = ~np.tri(n, dtype=bool) if lower else np.tri(n, k=-1, dtype=bool)
    assert_array_equal(actual[2][:, unread], a[:, unread])


@pytest.mark.parametrize("n", [3, 33])
def test_nan_and_inf_propagate_only_within_their_matrix(reducer, dtype, n):
    a = np.tile(matrices.make_random((n, n), dtype), (5, 1, 1))
    a[1, 1, 0], a[3, -1, 0] = np.nan, np.inf
    for factors, *others in (reducer.gehrd(a), reducer.sytrd(a, lower=True)):
        assert np.isfinite(factors).all(axis=(1, 2)).tolist() == [True, False] * 2 + [True]
        assert all((x[::2] == x[0]).all() for x in (factors, *others))


def test_order_one_is_supported(reducer):
    a = np.complex64([[[2 + 1j]], [[-3]]])
    assert_array_equal(reducer.gehrd(a).a, a)
    factors, d, e, tau = reducer.sytrd(a)
    assert (factors.tolist(), d.tolist()) == ([[[2]], [[-3]]], [[2], [-3]])
    assert e.shape == tau.shape == (2, 0)


@pytest.mark.parametrize("shape", [(0, 0), (3, 0, 0), (0, 4, 4)])
def test_empty_input_gives_empty_results(reducer, shape):
    a, shorter = np.zeros(shape, np.float32), (*shape[:-2], max(shape[-1] - 1, 0))
    assert [x.shape for x in reducer.gehrd(a)] == [shape, shorter]
    assert [x.shape for x in reducer.sytrd(a)] == [shape, shape[:-1], shorter, shorter]


@both_triangles
def test_tridiagonal_input_is_unchanged(reducer, lower):
    a = np.triu(np.tril(matrices.make_positive_definite((2, 70, 70), "float32"), 1), -1)
    factors, *_, tau = reducer.sytrd(a, lower=lower)
    assert_array_equal(factors, a)
    assert not tau.any()


def test_small_block_keeps_relative_accuracy(reducer, dtype):
    """Although what is near underflow, and negligible beside its own column, is dropped."""
    small, scale = matrices.make_positive_definite((19, 5, 5), dtype), np.finfo(dtype).tiny * 2**30
    a = np.zeros((19, 6, 6), dtype)
    a[:, 0, 0], a[:, 1:, 1:] = 1, small * scale
    tolerance = 100 * np.finfo(dtype).eps * abs(small).max()
    actual, expected = reducer.gehrd(a)[0][:, 1:, 1:], reducer.gehrd(small)[0]
    assert_allclose(np.triu(actual, -1) * (1 / scale), np.triu(expected, -1), atol=tolerance)
    if reducer.name == "cupy-library":
        pytest.skip("cuSOLVER's sytrd squares such entries, so stock JAX loses them too")
    actual, expected = reducer.sytrd(a, lower=True)[2][:, 1:], reducer.sytrd(small, lower=True)[2]
    assert_allclose(actual / scale, expected, atol=tolerance)


@pytest.mark.parametrize("lanes", settings.list_instruction_sets())
def test_reflections_stop_on_rounding_errors_of_equal_columns(lanes):
    """Each step leaves the errors of the one before, and subnormal ones would be very slow."""
    a = np.ones((64, 32, 32), "float32")
    with paths.select_path(lanes) as lapack:
        assert not lapack.gehrd(a).tau[:, 8:].any()
        assert not lapack.sytrd(a, lower=True).tau[:, 8:].any()
