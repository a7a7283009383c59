"""`jaxshim.linalg` on JAX arrays: values, shapes and errors."""

import functools

import jax
import jax.numpy as jnp
import matrices
import numpy as np
import pytest
import ratios
import scipy.linalg
from matrices import conjugate_transpose
from numpy.testing import assert_allclose, assert_array_equal

import jaxshim

pytestmark = [pytest.mark.jax, pytest.mark.usefixtures("device")]


class OnJax:
    """Makes the first argument a JAX array."""

    def __getattr__(self, name):
        function = getattr(jaxshim.linalg, name)
        return functools.wraps(function)(lambda a, *x, **y: function(jnp.asarray(a), *x, **y))


linalg = OnJax()


def assert_close(actual, expected, ulps=200):
    assert isinstance(actual, jax.Array)
    tolerance = ulps * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=0)
    assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((3, 3), (3,)),
        ((3, 3, 3), (3,)),
        ((3, 3, 3), (3, 3)),
        ((3, 3), (5, 3, 2)),
        ((2, 1, 3, 3), (4, 3, 1)),
        ((0, 3, 3), (3,)),
        ((2, 0, 0), (0, 2)),
    ],
)
def test_solve_has_the_shapes_of_jnp(a_shape, b_shape):
    a, b = (
        matrices.make_positive_definite(a_shape, "float32"),
        matrices.make_random(b_shape, "complex64"),
    )
    assert_close(linalg.solve(a, b), np.linalg.solve(a, b))


@pytest.mark.parametrize("n", [1, 3, 4, 16, 33])
def test_inverse_is_accurate(dtype, n):
    family = matrices.make_nonsingular_family(n, n, dtype)[:, ::-1].astype(dtype)
    for a in (family, family[7]):
        x = np.asarray(linalg.inv(a))
        ratios.assert_below(ratios.measure_solve(a, x, np.eye(n)))


def test_only_the_singular_matrix_gives_nan():
    a = np.array([[[1.0, 2], [2, 4]], [[2, 0], [0, 4]]])
    assert_array_equal(linalg.inv(a), [np.full((2, 2), np.nan), np.diag([0.5, 0.25])])
    assert_array_equal(linalg.solve(a, [2, 2]), [[np.nan, np.nan], [1, 0.5]])
    assert_array_equal(linalg.det(a), [0, 8])


@pytest.mark.parametrize("n", [0, 1, 3, 5, 70])
def test_determinant_matches_numpy(dtype, n):
    a = matrices.make_positive_definite((6, n, n), dtype)[:, ::-1] / 2
    assert_close(linalg.det(a), np.linalg.det(a))


def test_determinant_has_no_intermediate_overflow():
    graded = np.diag(np.float32([1e30, 1e30, -1e-30, 1e-30]))
    assert_allclose(linalg.det(graded), -1, rtol=1e-6)
    assert_allclose(jax.grad(linalg.det)(graded).diagonal()[2:], [1e30, -1e30], rtol=1e-6)
    halves = np.diag(np.repeat(np.float32([1.75, 1 / 1.75]), 200))
    assert_allclose(linalg.det(halves), 1, rtol=1e-4)
    assert_allclose(jax.grad(linalg.det)(halves).diagonal(), 1 / halves.diagonal(), rtol=1e-4)
    assert_array_equal(linalg.det(np.float32([[[1e30]], [[1e-30]]] * np.eye(2))), [np.inf, 0])


@pytest.mark.parametrize("shape", [(3, 3), (7, 4), (4, 7), (40, 40)])
def test_polar_factors_are_accurate(dtype, shape):
    a = matrices.make_general_family(*shape, dtype)
    u, p = map(np.asarray, linalg.polar(a[: len(a) // 3]))
    a = a[: len(a) // 3]
    assert_array_equal(p, conjugate_transpose(p))
    ratios.assert_below(
        ratios.measure_orthogonality(u if shape[0] >= shape[1] else conjugate_transpose(u)), 100
    )
    tolerance = 100 * np.finfo(dtype).eps * ratios.compute_norm(a).max()
    assert_allclose(u @ p, a, rtol=0, atol=tolerance)
    assert np.linalg.eigvalsh(p).min() > -tolerance


@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_proper_polar_is_the_nearest_rotation(n):
    a = matrices.make_random((50, n, n), "float64")
    a[0], a[1] = 0, -np.eye(n)
    u, p = map(np.asarray, linalg.polar(a, proper=True))
    assert_allclose(np.linalg.det(u), 1, rtol=1e-13)
    assert_allclose(u @ p, a, atol=1e-13)
    s = np.linalg.svdvals(a)
    most = s[:, :-1].sum(-1) + np.sign(np.linalg.det(a)) * s[:, -1]
    assert_allclose((u * a).sum((-2, -1)), most, atol=1e-13)


@pytest.mark.parametrize(
    ("f", "reference"),
    [
        (jnp.sqrt, scipy.linalg.sqrtm),
        (jnp.log, scipy.linalg.logm),
        (lambda x: jnp.exp(1j * x), lambda a: scipy.linalg.expm(1j * a)),
        (lambda x: x > 0, lambda a: np.eye(5, dtype=a.dtype)),
    ],
)
def test_function_of_a_hermitian_matrix_matches_scipy(dtype, f, reference):
    a, skew = matrices.make_positive_definite((5, 5), dtype), matrices.make_random((5, 5), dtype)
    expected = reference(a.astype(np.promote_types(dtype, float)))
    expected = (
        expected.astype("complex64" if np.iscomplexobj(expected) else "float32")
        if np.finfo(dtype).bits == 32
        else expected
    )
    assert_close(linalg.funm_hermitian(a + skew - conjugate_transpose(skew), f), expected)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("shape", [(4,), (4, 4), (3, 1, 4, 2)])
def test_update_and_downdate_are_accurate(dtype, lower, shape):
    a, v = matrices.make_positive_definite((4, 4, 4), dtype), matrices.make_random(shape, dtype)
    columns = v[:, None] if v.ndim == 1 else v
    before, after = (
        np.linalg.cholesky(x, upper=not lower)
        for x in (a, a + columns @ conjugate_transpose(columns))
    )
    assert_close(linalg.cholesky_update(before, v, lower=lower), after)
    assert_close(
        linalg.cholesky_downdate(after, v, lower=lower), np.broadcast_to(before, after.shape)
    )
    assert np.isnan(linalg.cholesky_downdate(before, 9 * v, lower=lower)).all()


def test_integers_and_lists_promote():
    assert_array_equal(linalg.inv([[2, 0], [0, 4]]), np.diag([0.5, 0.25]), strict=True)
    with jax.enable_x64(False):
        assert linalg.solve([[1]], np.ones(1)).dtype == np.float32


SQUARE, WIDE = np.eye(3), np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m.solve(WIDE, np.ones(2)), ValueError, r"solve: a has shape \(2, 3\)"),
        (
            lambda m: m.solve(SQUARE, np.ones(2)),
            ValueError,
            r"b has shape \(2,\), expected \(3,",
        ),
        (lambda m: m.solve([SQUARE] * 2, WIDE), ValueError, r"expected \(\.\.\., 3, k\)"),
        (lambda m: m.solve(SQUARE, 1.0), ValueError, r"b has shape \(\)"),
        (lambda m: m.solve([SQUARE] * 2, [SQUARE] * 3), ValueError, "do not broadcast"),
        (lambda m: m.inv(np.ones(3)), ValueError, r"inv: a has shape \(3,\)"),
        (lambda m: m.qr(WIDE, "full"), ValueError, "qr: mode is 'full', expected 'reduced'"),
        (lambda m: m.eigh(SQUARE, "X"), ValueError, "eigh: UPLO is 'X'"),
        (lambda m: m.svd(SQUARE, "no"), TypeError, "svd: full_matrices is 'no'"),
        (lambda m: m.cond(WIDE, 1), ValueError, r"cond: x has shape \(2, 3\)"),
        (lambda m: m.cond(SQUARE, 3), ValueError, "cond: p is 3"),
        (lambda m: m.solve_triangular(SQUARE, SQUARE, "H"), ValueError, "trans is 'H'"),
        (lambda m: m.cho_solve(SQUARE, SQUARE), TypeError, "expected a pair"),
        (lambda m: m.det(WIDE), ValueError, "det: a has shape"),
        (lambda m: m.det(SQUARE.astype("float16")), TypeError, "det: a has dtype float16"),
        (lambda m: m.polar(WIDE, proper=True), ValueError, r"expected \(\.\.\., n, n\)"),
        (lambda m: m.polar(1j * SQUARE, proper=True), TypeError, "expected a real one"),
        (lambda m: m.funm_hermitian(SQUARE, "sqrt"), TypeError, "expected a function"),
        (lambda m: m.funm_hermitian(SQUARE, jnp.sum), ValueError, "to be elementwise"),
        (lambda m: m.cholesky_update(SQUARE, np.ones(3)), TypeError, "'lower'"),
        (lambda m: m.cholesky_update(SQUARE, np.ones(3), lower="L"), TypeError, "lower is 'L'"),
        (lambda m: m.cholesky_downdate(SQUARE, WIDE, lower=True), ValueError, "downdate: v has"),
    ],
)
@pytest.mark.parametrize("module", [linalg, jaxshim.linalg], ids=["jax", "numpy"])
def test_invalid_call_reports_its_cause(module, call, error, message):
    with pytest.raises(error, match=message):
        call(module)
