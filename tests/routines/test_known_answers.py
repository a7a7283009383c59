"""Small inputs that other implementations get wrong, alone and inside a batch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

HUGE = np.array([[1e38, 0], [5e37, 1e38]], np.float32)


@pytest.fixture(params=["alone", "in a batch"])
def call(request, solver):
    """Calls a routine on one problem. In a batch, its neighbours are all ones."""

    def embed_in_batch(x):
        batch = np.ones((37, *x.shape), x.dtype)
        batch[20] = x
        return batch

    def call_routine(function, *arguments, **options):
        arguments = [np.array(x) if isinstance(x, list) else x for x in arguments]
        if request.param == "alone":
            return getattr(solver, function)(*arguments, **options)
        arguments = [embed_in_batch(x) if isinstance(x, np.ndarray) else x for x in arguments]
        results = getattr(solver, function)(*arguments, **options)
        return (
            [x if x is None else x[20] for x in results]
            if isinstance(results, tuple)
            else results[20]
        )

    return call_routine


def test_trsm_on_the_right_with_oblong_b_is_accurate(call):
    assert_array_equal(call("trsm", 1, [[1.0, 2], [0, 4]], [[1.0, 6]]), [[1, 1]])


@pytest.mark.parametrize("trans_a", [False, True])
def test_trsm_conjugates(call, trans_a):
    assert_array_equal(call("trsm", 1, [[1j]], [[1]], trans_a=trans_a, conj_a=True), [[1j]])


@pytest.mark.parametrize("left_side", [False, True])
def test_trsm_with_a_subnormal_reciprocal_is_accurate(call, left_side):
    x = call("trsm", 1, HUGE, HUGE, lower=True, left_side=left_side)
    assert_allclose(x, np.eye(2), atol=1e-7)


def test_potrf_returns_the_upper_factor(call):
    c, info = call("potrf", [[4.0, 2], [2, 5]])
    assert_array_equal(c, [[2, 1], [0, 2]])
    assert info == 0


def test_potrf_reports_an_indefinite_matrix(call):
    c, info = call("potrf", [[1.0, 2], [2, 1]])
    assert np.isnan(c).all()
    assert info == 2


def test_getrf_reports_a_singular_matrix(call):
    lu, pivots, info = call("getrf", [[1.0, 2], [2, 4]])
    assert_array_equal(lu, [[2, 4], [0.5, 0]])
    assert_array_equal(pivots, [1, 1])
    assert info == 2


def test_getrf_with_a_subnormal_reciprocal_is_accurate(call):
    assert call("getrf", HUGE)[0][1, 0] == 0.5


def test_fewer_pivots_than_rows_are_accepted(call):
    assert_array_equal(call("lu_pivots_to_permutation", [2, 2], 4), [2, 0, 1, 3])


def test_pivots_out_of_range_are_skipped(call):
    assert_array_equal(call("lu_pivots_to_permutation", [7, -1], 2), [0, 1])


def test_more_pivots_than_rows_are_rejected(call):
    with pytest.raises(ValueError, match="size is 2, count is 3, expected size >= count"):
        call("lu_pivots_to_permutation", [0, 0, 0], 2)


@pytest.mark.parametrize("scale", [1e23, 1e-23])
def test_geqrf_where_squares_overflow_or_underflow_is_accurate(call, scale):
    factors, tau = call("geqrf", np.float32([[3 * scale], [4 * scale]]))
    assert_allclose(factors, [[-5 * scale], [0.5]], rtol=1e-6)
    assert_allclose(tau, [1.6], rtol=1e-6)


def test_singular_value_that_the_normal_equations_lose(call):
    a = np.float32([[1, 1], [1e-4, 0], [0, 1e-4]])
    assert_allclose(call("gesdd", a)[1], [1.4142136, 1e-4], rtol=1e-5)


def test_gesdd_of_inf_is_nan(call):
    *results, info = call("gesdd", [[np.inf, 1, 2], [3, 4, 5], [6, 7, 9]])
    assert all(np.isnan(x).all() for x in results)
    assert info == -1


def test_eigenvalues_of_nan_are_nan(call):
    w, v, info = call("syevd", [[1, 0.5], [0.5, np.nan]], compute_v=False)
    assert np.isnan(w).all()
    assert (v, info) == (None, -1)


@pytest.mark.parametrize(
    ("c", "v", "expected"),
    [
        ([[2.0, 1], [0, 2]], [[1.5], [0.75]], [[2.5, 1.25], [0, 2]]),
        ([[0.0, 0], [0, 0]], [[-3.0], [4]], [[3, -4], [0, 0]]),
    ],
)
def test_update_of_an_upper_factor_is_accurate(call, c, v, expected):
    updated, info = call("cholesky_update", c, v, lower=False)
    assert_allclose(updated, expected, rtol=1e-15)
    assert info == 0


def test_update_applies_to_every_matrix(lapack):
    c, _ = lapack.cholesky_update(np.full((2, 1, 1), 3.0), np.full((2, 1, 1), 4.0), lower=False)
    assert_array_equal(c, [[[5]], [[5]]])


def test_indefinite_downdate_fails(call):
    c, info = call("cholesky_update", [[3.0]], [[4.0]], lower=False, downdate=True)
    assert np.isnan(c).all()
    assert info == 1


def test_geev_of_all_inf_gives_nan(call):
    *results, info = call("geev", np.full((4, 4), np.inf), compute_vl=True)
    assert all(np.isnan(x).all() for x in results)
    assert info == -1


def test_gees_sorts_the_left_half_plane_first(call):
    t, _, w, sdim, info = call("gees", [[1.0, 5, 0], [0, -2, 1], [0, 0, 3]], sort="lhp")
    assert_allclose([t.diagonal(), w], [[-2, 1, 3]] * 2)
    assert (sdim, info) == (1, 0)
