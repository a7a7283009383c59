"""Common matrices on which rounding determines a user-visible property of the result."""

import jax
import jax.numpy as jnp
import matrices
import numpy as np
import paths
import pytest
import ratios
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.every_combination


def make_correlations(n, steps, dtype):
    distances = abs(np.arange(n)[:, None] - np.arange(n))
    return (np.linspace(0.1, 0.9, steps)[:, None, None] ** distances).astype(dtype)


def compute_overlaps(vectors, others):
    return (vectors.conj() * others).sum(axis=-2).real


def has_stable_sign(vectors, shift):
    """Return whether each of `vectors` keeps its sign if the tie threshold moves by `shift`.

    Rounding determines the sign of the others.
    """
    squares = vectors**2
    is_tied = squares >= (63 / 64 + shift) * squares.max(axis=-2, keepdims=True)
    return np.take_along_axis(vectors, is_tied.argmax(axis=-2, keepdims=True), -2)[..., 0, :] > 0


def test_signs_hold_along_a_path_of_toeplitz_matrices(solver, dtype):
    a = make_correlations(3, 201 if solver.name == "cupy-library" else 2001, dtype)
    for vectors in (solver.syevd(a).v, solver.gesdd(a).u):
        assert (compute_overlaps(vectors[1:], vectors[:-1]) > 0.99).all()


@pytest.mark.parametrize("n", [5, 24])
def test_signs_do_not_depend_on_the_precision(solver, n):
    single, double = (make_correlations(n, 41, dtype) for dtype in ("float32", "float64"))
    with paths.select_path("library") as library:
        pairs = [(solver.syevd(single).v, library.syevd(double).v)]
        pairs += [(solver.gesdd(single).u, library.gesdd(double).u)]
    for vectors, reference in pairs:
        is_clear = has_stable_sign(reference, -3e-4) & has_stable_sign(reference, 3e-4)
        assert is_clear.mean() > 0.99
        assert (compute_overlaps(vectors, reference)[is_clear] > 0.99).all()


@pytest.mark.parametrize("n", [5, 24])
@pytest.mark.usefixtures("installed", "device")
def test_signs_under_vmap_and_map_agree(n):
    a = jnp.asarray(make_correlations(n, 41, "float32"))
    together, in_turn = jax.vmap(jnp.linalg.eigh)(a), jax.lax.map(jnp.linalg.eigh, a)
    assert (compute_overlaps(together.eigenvectors, in_turn.eigenvectors) > 0.99).all()


@pytest.mark.parametrize("batch", [(), (20,)])
def test_singular_pair_has_an_exact_zero(solver, dtype, batch):
    w = solver.syevd(np.tile(np.array([[1, 2], [2, 4]], dtype), (*batch, 1, 1))).w
    if solver.name in ("cupy-jacobi", "cupy-library"):  # not default routes at this size
        assert_allclose(w - [0, 5], 0, atol=20 * ratios.get_unit_roundoff(w))
    else:
        assert_array_equal(w - [0, 5], 0)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("batch", [(), (20,)])
@pytest.mark.parametrize("n", [3, 9, 40, 120])
def test_infinite_variance_drops_its_observation(lapack, dtype, n, batch, lower):
    a = matrices.make_positive_definite((*batch, n, n), dtype)
    a[..., 1, 1] = np.inf
    c, info = lapack.potrf(a, lower=lower)
    assert_array_equal(info, 0)
    c = c if lower else matrices.conjugate_transpose(c)
    assert (c[..., 1, 1] == np.inf).all()
    assert_array_equal(c[..., 2:, 1], 0)
    a, c = (np.delete(np.delete(x, 1, -1), 1, -2) for x in (a, c))
    ratios.assert_below(ratios.measure_cholesky(a, c, True))


@pytest.mark.parametrize("batch", [(), (20,)])
@pytest.mark.usefixtures("installed", "device")
def test_solve_with_an_infinite_variance_is_accurate(batch):
    a = jnp.tile(jnp.diag(jnp.array([2, jnp.inf, 3], "float32")), (*batch, 1, 1))
    x = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(a), jnp.ones_like(a[..., :1]))
    assert_allclose(x[..., 0] - np.array([1 / 2, 0, 1 / 3]), 0, atol=1e-7)


def make_singular_matrices(kind, n, dtype):
    a = matrices.make_random((1000, n, n), dtype)
    if kind == "column":
        a[..., -1] = a[..., 0]
    elif kind == "row":
        a[..., -1, :] = a[..., 0, :]
    else:
        left, right = np.random.default_rng(n).integers(-4, 5, (2, 1000, n, n - 1))
        a = (left @ right.mT).astype(dtype)
    return a


@pytest.mark.parametrize("kind", ["column", "row", "integers"])
@pytest.mark.parametrize("n", [2, 3, 4, 8])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_info_reports_exactly_the_zero_pivots(lapack, dtype, n, kind):
    a = make_singular_matrices(kind, n, dtype)
    lu, pivots, info = lapack.getrf(a)
    assert_array_equal(info > 0, (lu.diagonal(0, 1, 2) == 0).any(-1))
    assert_array_equal(lapack.gesv(a, a).info, info)
    ratios.assert_below(ratios.measure_lu(a, lu, pivots))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_pivots_are_not_taken_for_zero(lapack, dtype):
    nearly = np.tile(np.array([[1, 1], [1, 1 + np.finfo(dtype).eps]], dtype), (20, 1, 1))
    assert_array_equal(lapack.getrf(nearly).lu[:, 1, 1], np.finfo(dtype).eps)
    points = np.random.default_rng(0).random((500, 12, 1))
    kernels = np.exp(-((points - points.mT) ** 2) / 0.5).astype(dtype)
    *_, scipy_result = paths.Scipy().getrf(kernels)
    assert np.mean(lapack.getrf(kernels).info > 0) <= np.mean(scipy_result > 0) + 0.03
