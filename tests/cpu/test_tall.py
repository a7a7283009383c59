"""QR and SVD of matrices so tall that the CPU factors them in blocks."""

import matrices
import numpy as np
import pytest
import ratios
from numpy.testing import assert_allclose, assert_array_equal
from paths import Path, force_cpu_route
from routines import test_gesdd
from routines.test_qr import compute_qr

NUMPY = Path("numpy")
SHAPES = [(512, 32), (625, 39)]  # whole panels, and a narrower last one


@pytest.fixture(autouse=True)
def in_blocks():
    """Most of these shapes are small enough for a vector kernel."""
    with force_cpu_route("blocks"):
        yield


@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_blocked_qr_is_accurate(dtype, m, n):
    a = matrices.make_general_family(m, n, dtype)
    q, r = NUMPY.call(compute_qr, a)
    assert_array_equal(r, np.triu(r))
    ratios.assert_below(ratios.measure_qr(a, q, r))


def test_accuracy_with_intermediate_underflow(dtype):
    a = np.tile(matrices.make_underflowing_family(33, dtype), (17, 1))
    ratios.assert_below(ratios.measure_qr(a, *NUMPY.call(compute_qr, a)))


def test_each_column_is_reproduced_to_its_own_precision():
    a, scales = matrices.make_random((600, 36), "float32"), np.float32([1e8, 1, 1e-25, 1e-30] * 9)
    q, r = compute_qr(a * scales)
    ratios.assert_below(ratios.measure_qr(a, q, r / scales))


@pytest.mark.parametrize(("m", "n"), [(601, 33), (4096, 256)])
def test_signs_are_lapacks(dtype, m, n):
    """The first columns need no reflection."""
    a = matrices.make_random((m, n), dtype)
    a[:, :9] = np.triu(a[:, :9].real) + 9 * np.eye(m, 9)
    for actual, expected in zip(compute_qr(a), np.linalg.qr(a), strict=True):
        assert_allclose(actual, expected, atol=m * np.finfo(dtype).eps)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e37])
def test_extreme_matrix_changes_no_other(value):
    a = matrices.make_random((3, 2100, 32), "float32")
    expected = compute_qr(a)
    a[1, -1, 2] = value
    for actual, clean in zip(compute_qr(a), expected, strict=True):
        assert_array_equal(actual[::2], clean[::2])
        assert np.isfinite(actual[1]).all() == np.isfinite(value)


@pytest.mark.parametrize(("m", "n"), [(528, 33), (33, 528)])
def test_blocked_svd_is_accurate(dtype, m, n):
    """Each shape takes half of the family."""
    a = matrices.make_general_family(m, n, dtype)[m % 2 :: 2]
    test_gesdd.check_gesdd(NUMPY, a, full_matrices=False)
