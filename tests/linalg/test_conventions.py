"""Each kind of array gets its own library's precision, defaults and promotion."""

import inspect
import tracemalloc

import jax
import jax.numpy as jnp
import matrices
import numpy as np
import paths
import pytest
import scipy.linalg
from kinds import assert_close, map_over_batch
from numpy.testing import assert_allclose, assert_array_equal

from jaxshim import lapack, linalg

FACTORIZATIONS = {
    "cholesky": linalg.cholesky,
    "solve": lambda a: (linalg.solve(a, a[..., :2]), linalg.solve(a[0], a)),
    "inv": linalg.inv,
    "det": lambda a: (linalg.det(a), *linalg.slogdet(a)),
    "qr": lambda a: (*linalg.qr(a[..., 1:], "complete"), linalg.qr(a, "r"), *linalg.qr(a, "raw")),
    "eigh": lambda a: (*linalg.eigh(a), linalg.eigvalsh(a)),
    "svd": lambda a: (*linalg.svd(a[..., 1:]), linalg.svdvals(a)),
    "eig": lambda a: (*linalg.eig(np.triu(a, -1)), linalg.eigvals(a)),
}


@pytest.mark.every_case
@pytest.mark.parametrize("function", FACTORIZATIONS.values(), ids=FACTORIZATIONS)
@pytest.mark.parametrize(("batch", "n"), [(1, 1), (1, 5), (2999, 3), (21, 17), (3, 70)])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("route", [None, "library"])
def test_single_precision_is_double_precision_rounded(function, batch, n, dtype, route):
    a = matrices.make_positive_definite((batch, n, n), dtype)
    with paths.force_cpu_route(route):
        results = [jax.tree.leaves(function(x)) for x in (a, a.astype(np.result_type(a, float)))]
    for single, double in zip(*results, strict=True):
        expected = double.astype("complex64" if np.iscomplexobj(double) else "float32")
        assert_array_equal(single, expected, strict=True)


def test_single_precision_is_as_accurate_as_numpy():
    x, index = np.linspace(0, 1, 100), np.arange(6)
    kernel = np.float32(np.exp(-((x[:, None] - x) ** 2) / 2) + 1e-6 * np.eye(100))
    assert_allclose(linalg.cholesky(kernel), np.linalg.cholesky(kernel), atol=1e-7, strict=True)
    hilbert, ones = np.float32(1 / (1 + index[:, None] + index)), np.ones(6, "float32")
    expected = np.linalg.solve(hilbert, ones)
    assert_allclose(linalg.solve(hilbert, ones), expected, rtol=2e-7, strict=True)
    assert not np.allclose(lapack.gesv(hilbert, ones[:, None]).x[:, 0], expected, rtol=1e-4)


def test_single_precision_is_not_copied():
    a = matrices.make_positive_definite((20_000, 4, 4), "float32")
    linalg.det(a)
    tracemalloc.start()
    linalg.det(a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 8


def test_tensors_keep_their_precision(torch):
    a = matrices.make_positive_definite((37, 6, 6), "float32")
    assert_array_equal(linalg.cholesky(torch.from_numpy(a)), lapack.potrf(a, lower=True).c)


def test_polynomial_fit_over_many_rows_is_accurate():
    t = np.linspace(1990, 2025, 100_000)
    basis, y = np.vander(t, 3), ((t - 2000) / 10) ** 2
    assert_allclose(basis @ (linalg.pinv(basis) @ y), y, rtol=0, atol=1e-8)


@pytest.mark.parametrize("row_count", [5, 100_000])
def test_single_precision_cutoff_drops_only_rounding_errors(row_count):
    left = np.linalg.qr(matrices.make_random((row_count, 3), "float64"))[0]
    right = np.linalg.qr(matrices.make_random((3, 3), "float64"))[0]
    inverse = linalg.pinv(np.float32(left * [1, 1e-5, 0] @ right))
    assert_allclose(np.linalg.svdvals(inverse.astype(float)), [1e5, 1, 0], rtol=0.01, atol=0.1)


def get_library(x):
    if isinstance(x, jax.Array):
        return jnp
    return __import__(type(x).__module__.partition(".")[0])


@pytest.mark.every_case
def test_default_cutoff_is_the_librarys(kind):
    """The small singular values lie on both sides of each library's cutoff."""
    a = np.eye(50, 5) * [1, 1e-12, 3e-14, 3e-15, 3e-16]
    expected = kind.call(lambda a: get_library(a).linalg.pinv(a), a)
    assert_allclose(kind.call(linalg.pinv, a), expected, rtol=1e-12)
    assert_allclose(kind.call(linalg.pinv, a, rtol=None), np.linalg.pinv(a, rtol=None), rtol=1e-12)


@pytest.mark.parametrize("matrix_dtype", ["bool", "int16", "int32", "int64", "float32"])
@pytest.mark.parametrize("vector_dtype", ["int16", "float32", "complex64"])
@pytest.mark.parametrize("library", [np, pytest.param(jnp, marks=pytest.mark.jax)])
@pytest.mark.every_case
def test_promotion_is_the_librarys(library, matrix_dtype, vector_dtype):
    a, b = library.eye(2, dtype=matrix_dtype), library.ones(2, vector_dtype)
    assert linalg.solve(a, b).dtype == library.linalg.solve(a, b).dtype
    assert linalg.lstsq(a, b)[0].dtype == library.linalg.lstsq(a, b)[0].dtype


@pytest.mark.jax
def test_weakly_typed_array_does_not_promote():
    assert linalg.solve(jnp.eye(2, dtype="float32"), jnp.full(2, 1.0)).dtype == np.float32


def test_integer_tensors_promote_as_in_pytorch(torch):
    a = torch.eye(2, dtype=torch.int64)
    assert linalg.inv(a).dtype == linalg.solve(a, torch.ones(2)).dtype == torch.float32
    assert linalg.solve(a, torch.ones(2, dtype=torch.float64)).dtype == torch.float64


def test_nan_in_cholesky_raises_no_error_for_numpy_arrays():
    a = np.array([[[4, np.nan], [2, 5]], [[4, 2], [np.nan, 5]]])
    assert_array_equal(linalg.cholesky(a), [[[2, 0], [1, 2]], np.full((2, 2), np.nan)])
    with pytest.raises(
        linalg.LinAlgError, match=r"not positive definite, at index 0 of the batch$"
    ):
        linalg.cholesky(-a)


@pytest.mark.every_case
def test_inf_on_the_diagonal_gives_the_limit(kind):
    a = np.array([[2, 0.5, 0.5], [0.5, np.inf, 0.5], [0.5, 0.5, 2]])
    assert_allclose(kind.call(linalg.solve, a, np.ones(3)), [0.4, 0, 0.4])
    assert_allclose(kind.call(linalg.inv, a), np.linalg.inv(a))


SCIPY_NAMES = {*linalg.__all__} & {*scipy.linalg.__all__} - {*np.linalg.__all__, "polar"}


@pytest.mark.every_case
@pytest.mark.parametrize("name", ["solve", *sorted(SCIPY_NAMES)])
def test_parameters_are_scipys(name):
    ours, expected = (
        [(x.name, x.default) for x in inspect.signature(getattr(module, name)).parameters.values()]
        for module in (linalg, scipy.linalg)
    )
    assert ours == expected


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("n", [1, 5])
@pytest.mark.parametrize(
    "assume_a", [None, "sym", "pos", "diagonal", "tridiagonal", "banded", "lower triangular"]
)
@pytest.mark.every_combination
def test_structures_of_solve_match_scipy(kind, assume_a, n, transposed):
    a, b = (
        matrices.make_random((3, n, n), "float64") + 6 * np.eye(n),
        matrices.make_random((3, n, 2), float),
    )
    options = {"assume_a": assume_a, "transposed": transposed, "check_finite": False}
    if assume_a in ("sym", "pos"):  # SciPy's choice of triangle does not depend on `transposed`
        expected = map_over_batch(scipy.linalg.solve)(a, b, assume_a=assume_a)
    else:
        expected = map_over_batch(scipy.linalg.solve)(a, b, **options)
    assert_close(kind.call(linalg.solve, a, b, overwrite_a=True, **options), expected)


def test_scalars_count_as_matrices_where_they_do_in_scipy(kind):
    a, b, q = np.float32([[0.9, 0.3], [-0.2, 1.1]]), np.float32([[0.2], [1]]), np.eye(2, dtype="f")
    expected = scipy.linalg.solve_discrete_are(a, b, q, 2).astype("float32")
    for r in (2, 2.0, np.float32([2])):
        assert_close(kind.call(linalg.solve_discrete_are, a, b, q, r), expected)
    assert_allclose(linalg.expm(A=1), [[np.e]], strict=True)


UNARY_NAMES = "det slogdet expm logm sqrtm pinv polar svd eigh eig qr cholesky inv cond"
STRICT_CASES = {
    **{name: getattr(linalg, name) for name in UNARY_NAMES.split()},
    "ldl": lambda a: linalg.ldl(a)[:2],
    "lstsq": lambda a: linalg.lstsq(a, a)[0],
    "funm_hermitian": lambda a: linalg.funm_hermitian(a, jnp.log),
    "cholesky_update": lambda a: linalg.cholesky_update(a, a, lower=True),
    "solve_sylvester": lambda a: linalg.solve_sylvester(a, a, a),
    "solve_discrete_are": lambda a: linalg.solve_discrete_are(a, a, a, a),
    "solve_discrete_lyapunov": lambda a: linalg.solve_discrete_lyapunov(a, a),
    "solve_banded": lambda a: linalg.solve_banded((1, 1), a, a),
}


@pytest.mark.jax
@pytest.mark.every_case
@pytest.mark.parametrize("function", STRICT_CASES.values(), ids=STRICT_CASES)
@pytest.mark.parametrize("dtype", ["float32", pytest.param("complex64", marks=pytest.mark.slow)])
def test_strict_promotion_modes(function, dtype):
    """The modes act while tracing, so nothing needs to be compiled."""

    def compute_loss(a):
        return sum(abs(x).sum() for x in jax.tree.leaves(function(a)))

    a = jax.ShapeDtypeStruct((2, 3, 3), dtype)
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.enable_x64(False),
    ):
        value, gradient = jax.jit(jax.value_and_grad(compute_loss)).lower(a).out_info
    assert (value.dtype, gradient.dtype, gradient.shape) == (np.float32, a.dtype, a.shape)


@pytest.mark.jax
@pytest.mark.every_case
@pytest.mark.parametrize(
    "solve",
    [
        lambda a: linalg.solve_discrete_lyapunov(a, a),
        lambda a: linalg.solve_discrete_are(a, a, np.eye(2, dtype="f"), a + 2, e=a.T + a + 1),
    ],
    ids=["lyapunov", "riccati"],
)
def test_complex64_gradient_without_x64_matches_finite_differences(solve):
    a, direction = np.array([[0.5, 0.1j], [0.2, 0.3]]), np.array([[1, 2], [0, -1]])

    def compute_loss(a):
        return abs(solve(a)).sum()

    expected = (compute_loss(a + 1e-6 * direction) - compute_loss(a - 1e-6 * direction)) / 2e-6
    with jax.enable_x64(False):
        gradient = np.asarray(jax.grad(compute_loss)(jnp.asarray(a, "complex64")))
    assert_allclose((gradient.real * direction).sum(), expected, rtol=1e-3)
