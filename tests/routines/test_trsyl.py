import errors
import matrices
import numpy as np
import pytest
import ratios
from numpy.testing import assert_array_equal

import jaxshim


def make_schur_forms(n, dtype, seed):
    """Return Schur forms of order `n`. Real ones have 2 x 2 blocks at every diagonal index."""
    a = matrices.make_random((37, n, n), dtype, seed) / (4 * n**0.5) + 2 * np.eye(n, dtype=dtype)
    return jaxshim.lapack.gees(a).t


@pytest.mark.parametrize("trans_a", [False, True])
@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize(("m", "n"), [(1, 1), (2, 2), (3, 1), (1, 4), (7, 5), (20, 33)])
def test_every_option_combination_is_accurate(lapack, dtype, m, n, trans_a, trans_b, discrete):
    a, b, c = (
        make_schur_forms(m, dtype, 1),
        make_schur_forms(n, dtype, 2),
        matrices.make_random((37, m, n), dtype),
    )
    flags = {"trans_a": trans_a, "trans_b": trans_b, "discrete": discrete}
    below = -1 if a.dtype.kind == "c" else -2
    given = (np.where(np.tri(len(t[0]), k=below), np.nan, t).astype(dtype) for t in (a, b))
    x, info = lapack.trsyl(*given, c, **flags)
    assert_array_equal(info, 0)
    ratios.assert_below(errors.measure_trsyl(a, b, c, x, info, **flags), 1)


@pytest.mark.parametrize("discrete", [False, True])
def test_only_the_singular_equation_gives_nan(lapack, dtype, discrete):
    rotation = np.array([[0, 1], [-1, 0]]) if dtype.startswith("float") else np.diag([1j, -1j])
    a = np.array(
        [np.diag([2, 3]), np.diag([2, 0.5 if discrete else -2]), rotation, [[1, np.inf], [0, 1]]],
        dtype,
    )
    x, info = lapack.trsyl(a, a, np.ones_like(a), discrete=discrete)
    assert info.tolist() == [0, 1, 1, -1]
    assert np.isnan(x).all((1, 2)).tolist() == [False, True, True, True]


def test_overflowing_pivot_gives_nan(lapack, dtype):
    huge = np.full((19, 1, 1), np.finfo(dtype).max, dtype)
    assert np.isnan(lapack.trsyl(huge, huge, huge).x).all()
