import matrices
import numpy as np
import paths
import pytest
import ratios
from numpy.testing import assert_allclose, assert_array_equal


def check_geev(solver, a, compute_vl=False):
    w, vl, vr, info = solver.geev(a, compute_vl=compute_vl)
    assert w.dtype == vr.dtype == np.promote_types(a.dtype, "complex64")
    assert (w.shape, vr.shape, vl is not None) == (a.shape[:-1], a.shape, compute_vl)
    assert_array_equal(info, 0)
    sides = [(a, w, vr), (matrices.conjugate_transpose(a), w.conj(), vl)]
    for matrix, values, vectors in sides[: 1 + compute_vl]:
        ratios.assert_below(
            ratios.measure_eigenvectors(matrix, values, vectors), ratios.NONSYMMETRIC_BOUND
        )
        largest_real = np.where(vectors.imag == 0, abs(vectors), 0).max(axis=-2)
        assert_allclose(largest_real, abs(vectors).max(axis=-2), rtol=8 * np.finfo(a.dtype).eps)
    return w, vr


@pytest.mark.parametrize("compute_vl", [False, True])
@pytest.mark.parametrize("n", [1, 2, 3, 5, 10, 16])
def test_residual_ratio_is_within_bound(route_or_control, dtype, n, compute_vl):
    check_geev(route_or_control, matrices.make_nonsymmetric_family(n, dtype), compute_vl)


@pytest.mark.parametrize("n", [32, 33, 140])
def test_larger_matrices_are_accurate(route_or_control, dtype, n):
    check_geev(
        route_or_control,
        matrices.add_extreme_scales(matrices.make_random((1, n, n), dtype) / n, dtype),
    )


def test_balancing_keeps_the_values_of_a_badly_scaled_matrix(lapack, dtype):
    a, scales = matrices.make_random((20, 5, 5), dtype), 2.0 ** np.array([0, 11, -9, 5, -14])
    w = lapack.geev((a * scales / scales[:, None]).astype(dtype), compute_vr=False).w
    distances = abs(
        w[..., None, :] - np.linalg.eigvals(ratios.widen_precision(a).astype(complex))[..., None]
    )
    assert distances.min(-1).max() < 1000 * np.finfo(dtype).eps


def test_vectors_are_accurate_where_balancing_is_unstable(route, dtype):
    a = matrices.make_random((6, 2, 2), dtype)
    a[1::2, :, 0] = np.finfo(dtype).max / 64
    check_geev(route, a)


def test_balanced_matrices_with_intermediate_underflow_are_accurate(lapack):
    """LAPACK alone gives some of these vectors that are 1,000 ulps off."""
    couplings = np.diag([4e-3, 2e-3, 2e-16], 1)
    phases = np.exp(1j * np.angle(matrices.make_random((500, 4, 4), "complex128")))
    check_geev(lapack, ((couplings + couplings.T) * phases).astype("complex64"), compute_vl=True)


def make_nearly_diagonal(n):
    """Return matrices with eigenvalues on the unit circle, so every rounding error counts fully."""
    a = matrices.make_random((200, n, n), "complex128")
    return np.eye(n) * a / abs(a) + a / 1000


def measure_error(solver, a):
    w, _, vr, info = solver.geev(a, compute_vl=False)
    assert_array_equal(info, 0)
    return ratios.measure_eigenvectors(a, w, vr)


def test_error_is_near_lapack_where_lapack_exceeds_its_bound(lapack):
    a = make_nearly_diagonal(24)
    control = measure_error(paths.Scipy(), a)
    assert np.median(control) > ratios.NONSYMMETRIC_BOUND
    ratios.assert_below(measure_error(lapack, a), 1.5 * control.max())


def test_retry_is_kept_only_if_its_residual_is_smaller():
    a = make_nearly_diagonal(16)
    a[:, 5, 5] = 0
    a[:, 5] /= 64  # which balancing changes, and with it the rounding
    with paths.select_path("library") as library:
        errors = measure_error(library, a)
    ratios.assert_below(errors, np.maximum(measure_error(paths.Scipy(), a) + 4, 20))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_conjugate_pairs_are_adjacent_and_exact(route, dtype):
    w, vr = check_geev(route, matrices.make_random((20, 7, 7), dtype))
    batch, first = np.nonzero(w.imag > 0)
    assert len(first) == (w.imag < 0).sum() > 20
    assert_array_equal(w[batch, first + 1], w[batch, first].conj())
    assert_array_equal(vr[batch, :, first + 1], vr[batch, :, first].conj())
    assert not vr.mT[w.imag == 0].imag.any()


def test_pair_whose_imaginary_part_underflows(route):
    """x³ - 6x + 6 has the roots -2.85 and 1.42 ± 0.28i."""
    a = np.float32([[0, 1, 0], [0, 0, 1], [-6, 6, 0]])
    w, _, vr, _ = route.geev(a * np.finfo("float32").smallest_subnormal)
    assert not w.imag.any()
    expected = route.geev(a).vr[:, None]
    distances = abs(np.concatenate([vr, -vr], 1)[..., None] - expected).max(0)
    assert distances.min(0).max() < 1e-5  # in any order, and with either sign


@pytest.mark.parametrize("compute_vl", [False, True])
def test_values_do_not_depend_on_the_vectors(route, dtype, compute_vl):
    a = matrices.make_random((9, 6, 6), dtype)
    w, vl, vr, _ = route.geev(a, compute_vl=compute_vl, compute_vr=False)
    assert (vl is not None, vr) == (compute_vl, None)
    distances = abs(w[..., None] - route.geev(a).w[..., None, :])
    assert max(distances.min(-1).max(), distances.min(-2).max()) < 1000 * np.finfo(dtype).eps


@pytest.mark.parametrize("compute_vl", [False, True])
@pytest.mark.parametrize("n", [1, 3, 40])
def test_nonfinite_input_gives_nan_and_negative_info(route, dtype, n, compute_vl):
    a = matrices.inject_nonfinite(matrices.make_random((n, n), dtype))
    *results, info = route.geev(a, compute_vl=compute_vl)
    assert_array_equal(info, -(np.arange(len(a)) % 2))
    for result in (x for x in results if x is not None):
        assert np.isnan([result[1::2].real, result[1::2].imag]).all()
        assert (result[::2] == result[0]).all()


@pytest.mark.parametrize("shape", [(0, 0), (3, 0, 0), (0, 4, 4)])
def test_empty_input_gives_empty_results(route, shape):
    w, _, vr, info = route.geev(np.zeros(shape, np.float32))
    assert (w.shape, vr.shape) == (shape[:-1], shape)
    assert_array_equal(info, np.zeros(shape[:-2], np.int32), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_real_values_are_not_taken_for_a_pair_that_has_underflowed(lapack, dtype):
    ones = np.random.default_rng(0).random((100, 5, 5)) < 0.95
    a = np.finfo(dtype).smallest_subnormal * ones.astype(dtype)
    _, vl, vr, info = lapack.geev(a, compute_vl=True)
    assert not info.any()
    np.testing.assert_allclose(np.linalg.norm([vl, vr], axis=-2), 1, rtol=1e-5)
