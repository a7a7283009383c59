import matrices
import numpy as np
import pytest
import ratios
from numpy.testing import assert_allclose, assert_array_equal

REGIONS = {
    "lhp": lambda w: w.real < 0,
    "rhp": lambda w: w.real >= 0,
    "iuc": lambda w: abs(w) <= 1,
    "ouc": lambda w: abs(w) > 1,
}


def check_gees(solver, a, **options):
    t, z, w, sdim, info = solver.gees(a, **options)
    assert (t.dtype, z.dtype, t.shape, z.shape) == (a.dtype, a.dtype, a.shape, a.shape)
    assert_array_equal(info, 0)
    ratios.assert_below(ratios.measure_similarity(a, z, t), ratios.NONSYMMETRIC_BOUND)
    if a.dtype.kind == "c":
        assert not np.tril(t, -1).any()
        assert_array_equal(w, t.diagonal(0, -2, -1), strict=True)
    else:
        assert_quasi_triangular(t, w)
    return w, sdim


def assert_quasi_triangular(t, w):
    """Each 2 x 2 block is [[x, p], [q, x]] with p q < 0, and has the values x ± sqrt(p q)."""
    below, diagonal, above = (ratios.widen_precision(t.diagonal(k, -2, -1)) for k in (-1, 0, 1))
    is_block, finfo = below != 0, np.finfo(t.dtype)
    assert not np.tril(t, -2).any()
    assert not (is_block[..., 1:] & is_block[..., :-1]).any()
    assert_array_equal(diagonal[..., 1:][is_block], diagonal[..., :-1][is_block])
    assert (below * above <= 0).all()
    roots, padding = np.sqrt(abs(below * above)), [(0, 0)] * (t.ndim - 2)
    imaginary = np.pad(roots, [*padding, (0, 1)]) - np.pad(roots, [*padding, (1, 0)])
    assert_array_equal(w.real, diagonal)
    assert_allclose(w.imag, imaginary, rtol=8 * finfo.eps, atol=finfo.tiny)


@pytest.mark.parametrize("n", [1, 2, 3, 5, 10, 16, 33])
def test_residual_ratio_is_within_bound(lapack_or_control, dtype, n):
    _, sdim = check_gees(lapack_or_control, matrices.make_nonsymmetric_family(n, dtype))
    assert_array_equal(sdim, 0)


@pytest.mark.parametrize("sort", REGIONS)
@pytest.mark.parametrize(("batch", "n"), [(50, 1), (500, 6), (2, 90)])
def test_sorted_values_come_first(lapack, dtype, batch, n, sort):
    a = (matrices.make_random((batch, n, n), dtype) * 1.3 / n**0.5).astype(dtype)
    w, sdim = check_gees(lapack, a, sort=sort)
    assert 0 < sdim.sum() < batch * n
    assert_array_equal(REGIONS[sort](w), np.arange(n) < sdim[:, None])


def test_each_boundary_belongs_to_one_region(lapack, dtype):
    a = np.diag([2, 1, 0, -1, 0.5]).astype(dtype)
    counts = {sort: lapack.gees(a, sort=sort).sdim for sort in REGIONS}
    assert counts == {"lhp": 1, "rhp": 4, "iuc": 4, "ouc": 1}


def test_schur_form_is_the_same_without_vectors(lapack, dtype):
    a = matrices.make_random((9, 6, 6), dtype)
    whole, alone = (lapack.gees(a, compute_v=flag, sort="lhp") for flag in (True, False))
    assert alone.z is None
    assert_array_equal(alone.t, whole.t)
    assert_array_equal(alone.sdim, whole.sdim)


def test_complex_entries_of_very_different_sizes_are_accurate(lapack):
    """LAPACK alone gives vectors whose norms are 400 ulps from 1."""
    huge, small = np.finfo("float64").max, 2.0**-511
    a = np.array([[-1j, -1j, huge + 1j], [1 + 1j, -small, -1 + 1j], [-1 - 1j, 0, 1j]])
    check_gees(lapack, a)
    assert_array_equal(lapack.gees(a, compute_v=False).t, lapack.gees(a).t)


def test_real_entries_of_very_different_sizes_are_accurate(lapack):
    """LAPACK alone reproduces this matrix, but from vectors whose norms are not 1."""
    a = [
        [2.83e-217, -1.21e98, -1.42e-166, -6.02e-12],
        [-5.99e91, 2.35e-250, -1.96e160, 6.88e-69],
        [0, -1.12e-255, -1.39e-187, 2.5e90],
        [0, 0, 5.21e-256, -2.83e29],
    ]
    check_gees(lapack, a * (1 + matrices.make_random((50, 4, 4), "float64") / 100))


def test_sorting_real_entries_of_very_different_sizes_is_accurate(lapack):
    huge, small = np.finfo("float64").max ** 0.5, 2.0**-511
    check_gees(lapack, np.array([[huge, small, -huge], *[[-huge, small, 0]] * 2]), sort="rhp")


@pytest.mark.parametrize("n", [1, 3, 40])
def test_nonfinite_input_gives_nan_and_negative_info(lapack, dtype, n):
    a = matrices.inject_nonfinite(matrices.make_random((n, n), dtype))
    *results, sdim, info = lapack.gees(a, sort="rhp")
    assert_array_equal(info, -(np.arange(len(a)) % 2))
    assert_array_equal(sdim, np.where(info == 0, sdim[0], 0))
    for result in results:
        assert np.isnan(result[1::2].view(a.real.dtype)).all()
        assert (result[::2] == result[0]).all()


@pytest.mark.parametrize("shape", [(0, 0), (3, 0, 0), (0, 4, 4)])
def test_empty_input_gives_empty_results(lapack, shape):
    t, z, w, *codes = lapack.gees(np.zeros(shape, np.float32), sort="lhp")
    assert (t.shape, z.shape, w.shape) == (shape, shape, shape[:-1])
    assert_array_equal(codes, np.zeros((2, *shape[:-2]), np.int32), strict=True)
