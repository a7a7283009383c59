import matrices
import numpy as np
import pytest
import ratios
from numpy.testing import assert_array_equal

both_triangles = pytest.mark.parametrize("lower", [False, True])


@both_triangles
@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 65])
def test_residual_ratio_is_within_bound(lapack_or_control, dtype, n, lower):
    a = matrices.make_hermitian_family(n, dtype)
    c, info = lapack_or_control.potrf(matrices.mask_unread_triangle(a, lower), lower=lower)
    assert (c.dtype, c.shape) == (a.dtype, a.shape)
    assert_array_equal(info, 0)
    assert_array_equal(c, np.tril(c) if lower else np.triu(c))
    assert_array_equal(c.diagonal(0, -2, -1), abs(c.diagonal(0, -2, -1)))
    ratios.assert_below(ratios.measure_cholesky(a, c, lower))


@both_triangles
@pytest.mark.parametrize(
    ("shape", "n"), [((), 40), ((), 130), ((2,), 64), ((16,), 128), ((16,), 129)]
)
def test_few_large_matrices_are_accurate(lapack, dtype, shape, n, lower):
    a = matrices.make_positive_definite((*shape, n, n), dtype)
    c, info = lapack.potrf(matrices.mask_unread_triangle(a, lower), lower=lower)
    assert_array_equal(info, np.zeros(shape, np.int32), strict=True)
    ratios.assert_below(ratios.measure_cholesky(a, c, lower))


@both_triangles
def test_matrix_large_enough_to_be_moved_by_several_threads(lapack, lower):
    a = matrices.make_positive_definite((601, 601), "complex64")
    c, _ = lapack.potrf(matrices.mask_unread_triangle(a, lower), lower=lower)
    assert_array_equal(c, np.tril(c) if lower else np.triu(c))
    ratios.assert_below(ratios.measure_cholesky(a, c, lower))


@both_triangles
@pytest.mark.parametrize("n", [1, 3, 9, 32, 40, 120])
def test_first_bad_pivot_is_reported(lapack, dtype, n, lower):
    good = matrices.make_positive_definite((n, n), dtype)
    batch, expected = [good, np.zeros_like(good)], [0, 1]
    for k in matrices.choose_zero_columns(n):
        for value in (0, -1, np.nan, -np.inf):
            a = good.copy()
            a[-1, -1] = -1  # a later failure must not hide the first
            a[k, :] = a[:, k] = 0
            a[k, k] = value
            batch += [a, good]
            expected += [k + 1, 0]
        for value in (np.nan, np.inf) if k > 0 else ():
            a = good.copy()
            a[k, 0] = a[0, k] = value
            batch.append(a)
            expected.append(k + 1)

    c, info = lapack.potrf(np.array(batch), lower=lower)
    assert_array_equal(info, expected)
    assert np.isnan(c[info > 0].view(c.real.dtype)).all()
    assert (c[info == 0] == c[0]).all()
    for a, code in zip(batch[2:10:2], expected[2:10:2], strict=True):
        alone = lapack.potrf(a, lower=lower)
        assert alone.info == code
        assert np.isnan(alone.c).all()


@pytest.mark.parametrize("value", [np.nan, -np.inf, -1])
@pytest.mark.parametrize("shape", [(1100, 1100), (2, 600, 600)])
def test_large_matrix_with_a_bad_pivot_is_reported(lapack, shape, value):
    a = np.broadcast_to(np.eye(shape[-1]) + 0.001, shape).astype(np.float32)
    a[..., 300, 300] = value
    c, info = lapack.potrf(a)
    assert_array_equal(info, 301)
    assert np.isnan(c).all()
    assert_array_equal(lapack.potrf(np.full_like(a, value)).info, 1)


@pytest.mark.parametrize("n", [3, 40, 120])
def test_imaginary_diagonal_is_not_read(lapack, n):
    a = matrices.make_positive_definite((20, n, n), "complex64")
    dirty = a.copy()
    dirty.imag[:, range(n), range(n)] = np.nan
    assert_array_equal(lapack.potrf(dirty).c, lapack.potrf(a).c)


@pytest.mark.parametrize("n", [3, 40, 120])
def test_subnormal_input_is_accurate(lapack, dtype, n):
    a = matrices.make_positive_definite((20, n, n), dtype) * (np.finfo(dtype).tiny / 64)
    c, info = lapack.potrf(a, lower=True)
    assert_array_equal(info, 0)
    ratios.assert_below(ratios.measure_cholesky(a, c, True))


@pytest.mark.parametrize("shape", [(0, 0), (3, 0, 0), (0, 4, 4), (2, 0, 40, 40)])
def test_empty_input_gives_empty_results(lapack, shape):
    c, info = lapack.potrf(np.zeros(shape, np.float32))
    assert c.shape == shape
    assert_array_equal(info, np.zeros(shape[:-2], np.int32), strict=True)
