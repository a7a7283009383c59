"""Matrix equations and functions on badly scaled input, against exact values and SciPy."""

import functools
import warnings

import matrices
import numpy as np
import pytest
import scipy.linalg
from kinds import map_over_batch
from matrices import conjugate_transpose
from numpy.testing import assert_allclose

from jaxshim import linalg

BATCH = 40
DYNAMICS = [[0.9, 0.3], [-0.2, 1.1]]
IDENTITY = np.eye(2)


@pytest.fixture(params=["alone", "in a batch"])
def call(request, kind):
    """Calls a function on one problem, or on many copies of it."""

    def call_function(function, dtype, *arguments):
        arrays = [np.array(x, dtype) for x in arguments]
        if request.param == "alone":
            return kind.call(function, *arrays)
        return kind.call(function, *(np.tile(x, (37, 1, 1)) for x in arrays))[20]

    return call_function


def assert_fails(kind, call, message, *arguments):
    if kind.error is None:
        assert np.isnan(call(*arguments)).all()
        return
    with pytest.raises(kind.error, match=message):
        call(*arguments)


@pytest.mark.every_case
@pytest.mark.parametrize(("dtype", "cost"), [("float32", 1e8), ("float64", 1e14)])
def test_riccati_with_a_costly_control_is_accurate(call, dtype, cost):
    x = call(linalg.solve_discrete_are, dtype, DYNAMICS, IDENTITY, IDENTITY, np.diag([1, cost]))
    assert_allclose(x, [[2.31703, -2.99504], [-2.99504, 13.35849]], rtol=1e-5)


@pytest.mark.every_case
def test_riccati_with_a_slow_closed_loop_in_single_precision(call):
    solve = functools.partial(call, linalg.solve_discrete_are, "float32")
    x = solve([[1, 1e-3], [0, 1]], [[5e-7], [1e-3]], IDENTITY, [[1e4]])
    assert_allclose(x, [[14177.9, 1e5], [1e5, 1417745]], rtol=1e-5)
    assert x.dtype == np.float32
    assert_allclose(solve([[1]], [[1]], [[1e-10]], [[1]]), [[1e-5]], rtol=1e-5)


@pytest.mark.every_case
@pytest.mark.parametrize(("dtype", "unit"), [("float32", 1e6), ("float64", 1e10)])
def test_riccati_solution_follows_the_units(call, dtype, unit):
    b, d = np.array([[0.2], [1]]), np.array([[unit], [1]])
    x = call(linalg.solve_discrete_are, dtype, DYNAMICS * d / d.T, b * d, IDENTITY / d**2, [[1]])
    expected = scipy.linalg.solve_discrete_are(DYNAMICS, b, IDENTITY, 1)
    assert_allclose(x * d * d.T, expected, rtol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("a", "b", "q", "r", "expected"),
    [
        (np.diag([0.5, 0.1]), IDENTITY, 0 * IDENTITY, IDENTITY, 0 * IDENTITY),
        (np.diag([0.5, 0.1]), 0 * IDENTITY, np.diag([3, 0]), IDENTITY, np.diag([4, 0])),
        (np.diag([2, 0.5]), np.diag([1e-9, 1]), 0 * IDENTITY, IDENTITY, np.diag([3e18, 0])),
        (np.diag([2, 3]), np.diag([1e-9, 1e9]), 0 * IDENTITY, IDENTITY, np.diag([3e18, 8e-18])),
    ],
    ids=["no cost", "no control", "one free unstable mode", "two free unstable modes"],
)
def test_riccati_with_zero_state_cost_is_accurate(call, a, b, q, r, expected):
    x = call(linalg.solve_discrete_are, "float64", a, b, q, r)
    assert_allclose(x, expected, rtol=1e-12, atol=1e-30)


@pytest.mark.every_case
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_square_root_of_rank_one_is_accurate(call, dtype):
    for v in [(4, 3, 3), (5, 1, 2), (7, 2, 2)]:
        a = np.outer(v, v)
        tolerance = 10 * np.finfo(dtype).eps ** 0.5  # the root of a rounding error
        assert_allclose(call(linalg.sqrtm, dtype, a), a / np.linalg.norm(v), atol=tolerance)


@pytest.mark.parametrize(("n", "rank"), [(3, 1), (4, 1), (4, 2), (7, 1), (7, 3)])
def test_square_root_of_singular_integer_matrices_is_accurate(dtype, n, rank):
    """Their Schur forms often have eigenvalues that are far smaller than a rounding error."""
    half = np.random.default_rng(n).integers(-7, 8, (500, n, rank)).astype(float)
    u, s, _ = np.linalg.svd(half, full_matrices=False)
    a, expected = (half @ half.mT).astype(dtype), u * s[:, None] @ u.mT
    tolerances = 5 * (n * np.finfo(dtype).eps) ** 0.5 * s[:, :1, None]
    for x in (linalg.sqrtm(a), map_over_batch(linalg.sqrtm)(a)):
        assert (abs(x - expected) <= tolerances).all()


def test_square_root_of_a_rotated_jordan_block_fails(kind, call):
    q = np.linalg.qr(matrices.make_random((4, 4), "complex128"))[0]
    a = q @ np.eye(4, k=1) @ conjugate_transpose(q)
    assert_fails(kind, call, "no square root", linalg.sqrtm, "complex128", a)


@pytest.mark.every_case
def test_exponential_in_mixed_units_is_accurate(call):
    x = call(linalg.expm, "float32", [[0, 1e-6], [-1e6, -0.2]])
    assert_allclose(x[0, 0], 0.568972, rtol=2e-6)


@pytest.mark.parametrize(
    ("dtype", "rate"), [("float64", 1e12), ("float64", 1e200), ("float32", 1e30)]
)
def test_exponential_of_a_huge_norm_is_accurate(call, dtype, rate):
    a = scipy.linalg.block_diag(-rate * np.array([[2, 1], [1, 3]]), -1)
    assert_allclose(call(linalg.expm, dtype, a), np.diag([0, 0, np.exp(-1)]), rtol=1e-5)


@pytest.mark.every_case
def test_singular_sylvester_equation_fails(kind, call):
    a = np.array([[-2, 3, -2], [3, -1, 3], [-1, -2, -1]])
    assert_fails(kind, call, "no unique", linalg.solve_sylvester, "float64", a, -a.T, np.eye(3))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_generated_singular_sylvester_equations_fail(dtype):
    for a in np.random.default_rng(0).integers(-3, 4, (300, 3, 3)).astype(dtype):
        with pytest.raises(linalg.LinAlgError, match="no unique solution"):
            linalg.solve_sylvester(a, -a.T, np.eye(3, dtype=dtype))


def test_lyapunov_solution_far_larger_than_its_source_is_accurate(call):
    """The residual is as large as Q here, and yet every digit is right."""
    a = np.float32([[-1e-4, 1, 0], [0, -1e-4, 0], [0, 0, -1]])
    expected = scipy.linalg.solve_continuous_lyapunov(a.astype(float), -np.eye(3))
    x = call(linalg.solve_continuous_lyapunov, "float32", a, -np.eye(3))
    assert_allclose(x, expected, rtol=1e-6)


def generate_units(n, dtype, seed):
    decades = np.finfo(dtype).bits / 10
    return 10 ** np.random.default_rng(seed).uniform(-decades, decades, (BATCH, n, 1))


def generate_dynamics(structure, n, dtype, seed=0):
    """Returns matrices whose eigenvalues lie inside the unit circle."""
    a = matrices.make_random((BATCH, n, n), np.promote_types(dtype, float), seed)
    if structure == "tridiagonal":
        a = np.triu(np.tril(a, 1), -1)
    if structure == "triangular":
        a = np.triu(a)
    if structure == "companion":
        a[:, :-1] = np.eye(n, k=1)[:-1]
    return 0.8 * a / abs(np.linalg.eigvals(a)).max(-1)[:, None, None]


def generate_problem(name, structure, n, dtype):
    """Returns well-scaled arguments, the factors that change their units, and the solution's."""
    a, identity = generate_dynamics(structure, n, dtype), np.eye(n)
    q = matrices.make_positive_definite((BATCH, n, n), a.dtype)
    d, other = generate_units(n, dtype, 1), generate_units(n, dtype, 2)
    similarity, congruence = d / d.mT, d * d.mT
    if name == "solve_sylvester":
        b = generate_dynamics(structure, n, dtype, 1) + identity
        return [a + identity, b, q], [similarity, other.mT / other, d * other.mT], d * other.mT
    if name == "solve_discrete_are":
        b, r = matrices.make_random((BATCH, n, 2), a.dtype), q[:, :2, :2]
        controls, costs = other[:, :2], generate_units(2, dtype, 3)
        factors = [similarity, d * controls.mT, 1 / congruence, controls * controls.mT]
        return [1.5 * a, b, q, r * np.sqrt(costs * costs.mT)], factors, 1 / congruence
    if "lyapunov" in name:
        shift = identity * (name == "solve_continuous_lyapunov")
        return [a - shift, q], [similarity, congruence], congruence
    return [5 * a if name == "expm" else a + identity], [similarity], similarity


def solve_with_scipy(name, *arrays):
    def solve_problem(*problem):
        if name == "solve_discrete_are":  # SciPy requires exact symmetry
            problem = *problem[:2], *((x + conjugate_transpose(x)) / 2 for x in problem[2:])
        try:
            return getattr(scipy.linalg, name)(*problem)
        except ValueError:
            return np.full_like(problem[0], np.nan)

    with warnings.catch_warnings(action="ignore"):
        return map_over_batch(solve_problem)(*arrays)


@pytest.mark.every_combination
@pytest.mark.parametrize(
    "name",
    [
        "solve_sylvester",
        "solve_continuous_lyapunov",
        "solve_discrete_lyapunov",
        "solve_discrete_are",
        "expm",
        "sqrtm",
        "logm",
    ],
)
@pytest.mark.parametrize(
    ("structure", "n", "dtype"),
    [
        ("dense", 2, "float32"),
        ("dense", 6, "float64"),
        ("dense", 4, "complex64"),
        ("tridiagonal", 5, "float32"),
        ("triangular", 4, "float64"),
        ("companion", 4, "float32"),
    ],
)
def test_mixed_units_are_as_accurate_as_in_scipy(kind, name, structure, n, dtype):
    """Errors are measured in the original units, where every entry of a solution counts."""
    originals, factors, solution_factors = generate_problem(name, structure, n, dtype)
    arguments = [(x * factor).astype(dtype) for x, factor in zip(originals, factors, strict=True)]
    exact = solve_with_scipy(name, *(x / f for x, f in zip(arguments, factors, strict=True)))

    def measure_errors(x):
        errors = abs(x / solution_factors - exact) / abs(exact).max((1, 2), keepdims=True)
        return np.nan_to_num(errors, nan=np.inf)

    function, eps = getattr(linalg, name), np.finfo(dtype).eps
    baseline = np.median(measure_errors(solve_with_scipy(name, *arguments)), axis=0)
    alone = map_over_batch(functools.partial(kind.call, function))(*arguments)
    for errors in map(measure_errors, (kind.call(function, *arguments), alone)):
        assert (np.median(errors, axis=0) <= 10 * np.maximum(baseline, eps)).all()
        assert errors.max() < eps**0.5
