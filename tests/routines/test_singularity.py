"""A pivot is zero only if the arithmetic makes it so, as it does for a repeated row."""

import jax
import jax.numpy as jnp
import matrices
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxshim
from jaxshim import linalg

SHIFT = 3 - 5**0.5
AT_AN_EIGENVALUE = np.float32([[1 - SHIFT, 1], [1, 5 - SHIFT]])
SCALED_ROWS = np.float32([[2, 0, 0, 2], [4, 9, -7, 3], [-6, -9, 7, 5], [-5, 1, 9, 1]])
SCALED_ROWS[:3] *= 1e9


def skip_without_fma(path):
    if path.name.startswith("baseline") or path.name == "library":
        pytest.skip("separate roundings can give an exact zero, as in any LAPACK")


@pytest.mark.parametrize("batch", [1, 37])
def test_inverse_iteration_at_an_eigenvalue_is_accurate(eliminator, batch):
    skip_without_fma(eliminator)
    x, info = eliminator.gesv(np.tile(AT_AN_EIGENVALUE, (batch, 1, 1)), np.float32([[1], [0]]))
    assert_array_equal(info, 0)
    assert_allclose(x[:, 1] / x[:, 0], -0.23607, rtol=1e-4)


@pytest.mark.parametrize("n", [2, 3, 5, 8, 9, 17, 32, 33, 70, 200])
def test_repeated_row_is_reported(eliminator, dtype, n):
    generator, batch = np.random.default_rng(n), 37 if n < 100 else 2
    a = matrices.make_random((batch, n, n), dtype)
    a *= 10 ** generator.uniform(-3, 3, (batch, 1, n)) * 10 ** generator.uniform(
        -3, 3, (batch, n, 1)
    )
    for matrix in a:
        first, second = generator.choice(n, 2, replace=False)
        matrix[first] = matrix[second]
        matrix[[first, second], -1] = (0.0, -0.0) if n > 2 else matrix[first, -1]
    assert (eliminator.getrf(a).info > 0).all()
    assert eliminator.getrf(a[0]).info > 0
    assert np.isnan(eliminator.gesv(a, a[..., :1]).x).all()


@pytest.mark.parametrize("n", [2, 9, 70])
def test_zero_row_is_reported(eliminator, dtype, n):
    a = matrices.make_random((n, n, n), dtype)
    a[range(n), range(n)] = 0
    assert_array_equal(eliminator.getrf(a).info, n)


@pytest.mark.parametrize(("batch", "n"), [(1, 3), (37, 3), (37, 20), (2, 70)])
def test_inf_in_a_column_makes_its_unknown_zero(eliminator, dtype, batch, n):
    a, b = (
        matrices.make_positive_definite((batch, n, n), dtype),
        matrices.make_random((batch, n, 1), dtype),
    )
    a += n * np.eye(n, dtype=dtype)  # so that the row with Inf is no earlier pivot row
    finite = np.arange(n) != 1
    expected = np.insert(np.linalg.solve(a[:, finite][..., finite], b[:, finite]), 1, 0, axis=1)
    a[:, 1, 1] = np.inf
    for order in (slice(None), slice(None, None, -1)):
        x, info = eliminator.gesv(a[:, order], b[:, order])
        assert_array_equal(info, 0)
        assert_allclose(x, expected, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("batch", [1, 37])
def test_inf_on_the_diagonal_of_a_band_gives_the_limit(lapack, dtype, batch):
    d, ones = np.tile([2, np.inf, 4], (batch, 1)).astype(dtype), np.ones((batch, 3), dtype)
    expected = np.tile([[0.5], [0], [0.25]], (batch, 1, 1))
    assert_allclose(lapack.gtsv(ones, d, ones, ones[..., None]).x, expected)
    assert_allclose(lapack.gbsv(np.stack([ones, d, ones], 1), ones[..., None], kl=1).x, expected)


def generate_ridge_fits():
    generator = np.random.default_rng(0)
    x, y = (generator.standard_normal((2000, 100, k), "float32") for k in (5, 1))
    x[..., 4] = x[..., 0] + x[..., 1]
    return x.mT @ x + np.float32(1e-6) * np.eye(5, dtype="float32"), x.mT @ y


def generate_inverse_iterations():
    half = matrices.make_random((2000, 8, 8), "float32")
    shifts = np.linalg.eigvalsh(half + half.mT)[:, -1:, None]
    return half + half.mT - shifts * np.eye(8, dtype="float32"), half[..., :1]


@pytest.fixture(params=[False, True], ids=["single calls", "fused"])
def run_installed(request, device):
    def run_jitted(function, *arguments):
        with jaxshim.installed(fuse=request.param):
            return np.asarray(jax.jit(function)(*arguments))

    return run_jitted


@pytest.mark.jax
@pytest.mark.every_case
@pytest.mark.parametrize("generate", [generate_ridge_fits, generate_inverse_iterations])
def test_nearly_singular_systems_fail_no_more_often_than_in_stock_jax(run_installed, generate):
    a, b = generate()
    ours, stock = (
        np.count_nonzero(~np.isfinite(x).all((1, 2)))
        for x in (run_installed(jnp.linalg.solve, a, b), np.asarray(jnp.linalg.solve(a, b)))
    )
    assert ours <= 1.5 * stock


@pytest.mark.jax
@pytest.mark.every_case
@pytest.mark.parametrize("batch", [(), (1000,)])
def test_known_answers_in_jax(run_installed, batch):
    def repeat_matrix(a):
        return np.tile(a, (*batch, 1, 1))

    x = run_installed(jnp.linalg.solve, repeat_matrix(AT_AN_EIGENVALUE), np.float32([1, 0]))
    assert_allclose(x[..., 1] / x[..., 0], -0.23607, rtol=1e-4)
    logarithm = run_installed(lambda a: jnp.linalg.slogdet(a)[1], repeat_matrix(SCALED_ROWS))
    assert_allclose(logarithm, 69.64287, rtol=1e-6)
    with_inf = repeat_matrix([[2, 0.5, 0.5], [0.5, np.inf, 0.5], [0.5, 0.5, 2]])
    x = run_installed(lambda a: linalg.solve(2 * a, jnp.ones(3)) * 2, with_inf)
    assert_allclose(x, np.tile([0.4, 0, 0.4], (*batch, 1)))


@pytest.mark.parametrize("batch", [(), (37,)])
def test_pivot_that_numpy_keeps_is_not_absorbed(batch):
    a = np.tile([[1, 0, 1], [0, 1, -1], [1, 1, 1e-20]], (*batch, 1, 1))
    assert_allclose(linalg.det(a), np.full(batch, 1e-20), strict=True)
    assert_allclose(linalg.slogdet(a), np.linalg.slogdet(a), strict=True)
    assert_allclose(linalg.inv(a)[..., 2, 2], 1e20)
    assert_allclose(linalg.solve(a, [0, 0, 1])[..., 2], 1e20)

    a[..., 1, :] = a[..., 2, :]
    assert_array_equal(linalg.det(a), 0)
    with pytest.raises(linalg.LinAlgError, match="inv: Singular matrix"):
        linalg.inv(a)
