"""Structured solves, matrix equations and matrix functions, against SciPy."""

import errors
import matrices
import numpy as np
import pytest
import scipy.linalg
from kinds import assert_close, map_over_batch
from matrices import conjugate_transpose
from numpy.testing import assert_allclose, assert_array_equal

from jaxshim import linalg


def make_shifted(n, dtype, seed=0, batch=(37,)):
    return matrices.make_random((*batch, n, n), dtype, seed) / (4 * n**0.5) + np.eye(n, dtype=dtype)


def wrap_in_double_precision(function):
    """Return SciPy's `function` batched in double precision, with results in the input dtype."""

    def compute_result(*arrays, **options):
        wide = (x.astype(np.promote_types(x.dtype, float)) for x in arrays)
        return map_over_batch(function)(*wide, **options).astype(arrays[0].dtype)

    return compute_result


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(
    "assume_a", ["gen", "sym", "her", "pos", "upper triangular", "lower triangular"]
)
def test_solve_with_a_structure_matches_numpy(kind, dtype, assume_a, lower):
    a, b = make_shifted(4, dtype), matrices.make_random((37, 4, 2), dtype)
    a = a[:, ::-1] if assume_a in ("sym", "her") else a
    whole = {
        "gen": a,
        "sym": errors.make_symmetric(a, lower, hermitian=False),
        "upper triangular": np.triu(a),
        "lower triangular": np.tril(a),
    }.get(assume_a, errors.make_hermitian(a, lower))
    assert_close(kind.call(linalg.solve, a, b, lower, assume_a=assume_a), np.linalg.solve(whole, b))


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("hermitian", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_ldl_matches_scipy(kind, dtype, lower, hermitian):
    a = errors.make_symmetric(matrices.make_random((37, 6, 6), dtype), lower, hermitian)
    expected = zip(*(scipy.linalg.ldl(x, lower, hermitian) for x in a), strict=True)
    for actual, expected_result in zip(
        kind.call(linalg.ldl, a, lower, hermitian), expected, strict=True
    ):
        assert_allclose(actual, expected_result, atol=1e-12)


def test_banded_solves_match_dense_solves(kind, dtype):
    a, b = np.triu(np.tril(make_shifted(7, dtype), 1), -2), matrices.make_random((7,), dtype)
    solve = lambda ab, b: linalg.solve_banded((2, 1), ab, b)  # noqa: E731
    assert_close(kind.call(solve, errors.pack_band(a, 2, 1), b), np.linalg.solve(a, b))
    a = errors.make_hermitian(a, lower=True)
    for lower, counts in [(True, (2, 0)), (False, (0, 2))]:
        x = kind.call(linalg.solveh_banded, errors.pack_band(a, *counts), b, lower=lower)
        assert_close(x, np.linalg.solve(a, b))
    with pytest.raises(ValueError, match=r"l_and_u is \(2, 1\), .* ab has 7 diagonals"):
        kind.call(solve, a, b)


def test_sylvester_and_lyapunov_match_scipy(kind, dtype):
    a, b, q = (
        make_shifted(5, dtype),
        make_shifted(3, dtype),
        matrices.make_random((37, 5, 5), dtype),
    )
    expected = wrap_in_double_precision(scipy.linalg.solve_sylvester)(a, b, q[..., :3])
    assert_close(kind.call(linalg.solve_sylvester, a, b, q[..., :3]), expected)
    assert_close(kind.call(linalg.solve_sylvester, a, b[0], q[0, :, :3])[0], expected[0])
    for name, x in [("solve_continuous_lyapunov", a), ("solve_discrete_lyapunov", a / 3)]:
        assert_close(
            kind.call(getattr(linalg, name), x, q),
            wrap_in_double_precision(getattr(scipy.linalg, name))(x, q),
        )


def make_regulator_problems(dtype):
    """Return A, B, Q and R of `dtype`. Most of the systems are open-loop unstable."""
    a, b = matrices.make_random((37, 4, 4), dtype) / 2, matrices.make_random((37, 4, 2), dtype)
    return a, b, *(matrices.make_positive_definite((37, n, n), dtype) for n in (4, 2))


@pytest.mark.parametrize(
    "case", ["plain", "free state", "free control", "tiny", "cross cost and e"]
)
def test_riccati_matches_scipy(kind, dtype, case):
    a, b, q, r = make_regulator_problems(dtype)
    q, r = {"free state": (0 * q, r), "free control": (q, 0 * r)}.get(case, (q, r))
    scale = 2.0**-30 if case == "tiny" else 1  # of the costs, at which SciPy would lose digits
    a[:, 0, 0] += 3 * (case == "free state")  # so that the solution is not zero
    cross = q @ b[::-1] @ r / 32  # so small that the whole cost is definite
    more = [make_shifted(4, dtype), cross] if case == "cross cost and e" else []
    expected = wrap_in_double_precision(
        lambda *x: scipy.linalg.solve_discrete_are(
            *x[:2], *(errors.make_hermitian(y, True) for y in x[2:4]), *x[4:], balanced=not more
        )
    )(a, b, q, r, *more)
    actual = kind.call(linalg.solve_discrete_are, a, b, scale * q, scale * r, *more)
    for x, y in zip(actual, expected, strict=True):
        assert_close(x, scale * y, ulps=3000)


def test_riccati_of_a_slow_double_integrator_matches_scipy(kind):
    """Its closed loop has eigenvalues within 1e-5 of the unit circle."""
    a, b, q, r = (
        np.array([[1, 1e-3], [0, 1]]),
        np.array([[5e-7], [1e-3]]),
        np.diag([1e-8, 0]),
        np.eye(1),
    )
    assert_allclose(
        kind.call(linalg.solve_discrete_are, a, b, q, r),
        scipy.linalg.solve_discrete_are(a, b, q, r),
        rtol=1e-7,
    )


@pytest.mark.filterwarnings("ignore:logm result may be inaccurate")  # SciPy's, at 5e-13
@pytest.mark.parametrize("name", ["sqrtm", "logm"])
def test_function_at_every_scale_matches_scipy(kind, dtype, name):
    a = (
        make_shifted(5, dtype)
        * np.geomspace(1e-6, 1e6, 37, dtype=np.finfo(dtype).dtype)[:, None, None]
    )
    a[0], a[1] = np.eye(5) + np.eye(5, k=1), np.diag([1e-6, 1e-3, 1, 1, 1e3]) + np.eye(5, k=2) / 1e3
    a[2, :2], a[2, :2, :2] = 0, [[-1, 0.1], [-0.1, -1]]  # almost half a turn
    a[2, 2:, 2:] = np.eye(3)
    expected = wrap_in_double_precision(
        lambda x: np.real_if_close(getattr(scipy.linalg, name)(x), 1e6)
    )(a)
    for x, y in zip(kind.call(getattr(linalg, name), a), expected, strict=True):
        assert_close(x, y)


def test_square_root_of_a_singular_covariance_is_accurate(kind, dtype):
    half = matrices.make_random((37, 5, 2), dtype)
    half[0] = 0
    x = kind.call(linalg.sqrtm, half @ conjugate_transpose(half))
    assert_close(x @ x, half @ conjugate_transpose(half))


@pytest.mark.parametrize("name", ["sqrtm", "logm"])
def test_negative_eigenvalue_of_a_real_matrix(kind, name):
    a = np.array([[[1.0, 2], [2, 1]], [[2, 1], [1, 2]]])
    x, expected = kind.call(getattr(linalg, name), a), [getattr(scipy.linalg, name)(x) for x in a]
    assert_allclose(
        x, expected if kind.error else [np.full((2, 2), np.nan), expected[1]], atol=1e-14
    )


WITHOUT_SOLUTION = {
    "no unique": (lambda a: linalg.solve_continuous_lyapunov(a, a), [[1, 2], [3, -1]]),
    "unique solution": (lambda a: linalg.solve_discrete_lyapunov(a, a), [[0.6, 0.8], [-0.8, 0.6]]),
    "no stabilizing": (
        lambda a: linalg.solve_discrete_are(a, a[..., :1], a * a, a[..., :1, :1]),
        [[0.5, 0], [0, 2]],
    ),
    "no square root": (linalg.sqrtm, [[0, 1], [0, 0]]),
    "no logarithm": (linalg.logm, [[1, 0], [0, 0]]),
    "Singular": (lambda a: linalg.solve(a, a, assume_a="sym"), [[1, 1], [1, 1]]),
    "not positive definite": (lambda a: linalg.solveh_banded(a[..., :1, :], a), [[1, -1], [0, 0]]),
}


@pytest.mark.every_case
@pytest.mark.parametrize("message", WITHOUT_SOLUTION)
def test_unsolvable_matrix_does_not_affect_other_items(kind, message):
    function, bad = WITHOUT_SOLUTION[message]
    a = np.array([[[0.5, 0.1], [0.1, 0.4]]] * 3)
    a[1] = bad
    if kind.error is None:
        assert_array_equal(np.isnan(kind.call(function, a)).mean((1, 2)), [0, 1, 0])
        return
    with pytest.raises(kind.error, match=f"{message}.*, at index 1 of the batch$"):
        kind.call(function, a)


@pytest.mark.parametrize("shape", [(0, 2, 2), (3, 0, 0)])
def test_empty_shapes_are_supported(shape):
    a = np.ones(shape)
    results = [linalg.sqrtm(a), linalg.logm(a), linalg.solve_sylvester(a, a, a), *linalg.ldl(a)[:2]]
    results += [linalg.solve_discrete_are(a, a, a, a), linalg.solve(a, a, assume_a="sym")]
    assert {x.shape for x in results} == {shape}
