"""The derivatives of `jaxshim.linalg`, against finite differences and exact values."""

import functools
import itertools
import re

import jax
import jax.numpy as jnp
import matrices
import numpy as np
import pytest
import scipy.linalg
from matrices import conjugate_transpose
from numpy.testing import assert_allclose, assert_array_equal

from jaxshim import linalg

pytestmark = [pytest.mark.jax, pytest.mark.usefixtures("device")]


def make_dominant(n, dtype):
    return matrices.make_random((2, n, n), dtype) / (4 * n) + np.diag(np.linspace(1, 2, n))


def differentiate_forward(function):
    return lambda x: jax.jvp(function, (x,), (1.0,))[1]


@pytest.fixture
def assert_derivatives(is_exhaustive):
    """Reverse over reverse is the strictest check, so the quick suite runs only that."""
    return functools.partial(
        check_derivatives, [differentiate_forward] * is_exhaustive + [jax.grad]
    )


def check_derivatives(second_modes, function, *arguments):
    """Check both modes, and each of `second_modes` over each, along random directions."""
    directions = [
        [matrices.make_random(x.shape, x.dtype, seed) for x in arguments] for seed in (1, 2)
    ]

    def project_result(s, t):
        moved = (
            x + s * one + t * other for x, one, other in zip(arguments, *directions, strict=True)
        )
        results = jax.tree.leaves(function(*moved))
        return sum((x * matrices.make_random(x.shape, x.dtype, 3)).real.sum() for x in results)

    @jax.jit
    def compute_derivatives(s, t):
        def compute_slope(mode, t):
            return mode(lambda s: project_result(s, t))(s)

        pairs = itertools.product(second_modes, repeat=2)
        seconds = [outer(functools.partial(compute_slope, inner))(t) for outer, inner in pairs]
        return (
            project_result(s, t),
            [compute_slope(differentiate_forward, t), compute_slope(jax.grad, t)],
            seconds,
        )

    step = 1e-6
    _, firsts, seconds = compute_derivatives(0.0, 0.0)
    assert_allclose(
        firsts,
        (compute_derivatives(step, 0.0)[0] - compute_derivatives(-step, 0.0)[0]) / (2 * step),
        rtol=1e-6,
    )
    slope_change = compute_derivatives(0.0, step)[1][0] - compute_derivatives(0.0, -step)[1][0]
    assert_allclose(seconds, slope_change / (2 * step), rtol=1e-6)


def make_update(lower):
    return functools.partial(linalg.cholesky_update, lower=lower)


def make_downdate(lower):
    return functools.partial(linalg.cholesky_downdate, lower=lower)


# A function of a batch of n x n matrices, and the shapes of its other arguments.
CASES = {
    "solve": (linalg.solve, 5, [(2, 5, 2)]),
    "solve_with_a_shared_vector": (linalg.solve, 3, [(3,)]),
    "solve_with_a_shared_matrix": (lambda a, b: linalg.solve(a[0], b), 3, [(4, 3, 2)]),
    "inv": (linalg.inv, 3, []),
    "det": (lambda a: linalg.det(a[:, ::-1]), 3, []),
    "slogdet": (lambda a: linalg.slogdet(a[:, ::-1]), 3, []),
    "cholesky": (lambda a: (linalg.cholesky(a), linalg.cholesky(a, upper=True)), 3, []),
    "qr": (lambda a: (linalg.qr(a[..., :2]), linalg.qr(a[:, :2], "complete")), 3, []),
    "eigh": (lambda a: (linalg.eigh(a), linalg.eigvalsh(a, "U")), 3, []),
    "eig": (lambda a: (linalg.eig(a), linalg.eigvals(a)), 3, []),
    "tall_svd": (lambda a: (linalg.svd(a[..., :2], False), linalg.cond(a)), 3, []),
    "wide_svd": (lambda a: linalg.svd(a[:, :2], False), 3, []),
    "pinv": (lambda a: (linalg.pinv(a[..., :2]), linalg.pinv(a[..., :1] * a[:, :1], 1e-3)), 3, []),
    "lstsq": (lambda a, b: linalg.lstsq(a[..., :2], b), 3, [(3,)]),
    "solve_triangular": (lambda a, b: linalg.solve_triangular(a, b, "C", False, True), 3, [(3, 2)]),
    "cho_solve": (lambda a, b: linalg.cho_solve((a, True), b), 3, [(3,)]),
    "expm": (lambda a: linalg.expm(-6 * a) * 400, 3, []),
    "solve_that_keeps_its_factors": (lambda a, b: linalg.solve(a[:, ::-1], b), 33, [(33,)]),
    "symmetric_solve": (
        lambda a, b: [linalg.solve(a[:, ::-1], b, x == "her", assume_a=x) for x in ("sym", "her")],
        4,
        [(4, 2)],
    ),
    "ldl": (
        lambda a: (linalg.ldl(a[:, ::-1])[:2], linalg.ldl(a[:, ::-1], False, False)[:2]),
        4,
        [],
    ),
    "solve_banded": (
        lambda a, b: linalg.solve_banded((2, 1), a[:, :4] + np.eye(4, 1, -1), b),
        5,
        [(5,)],
    ),
    "solveh_banded": (
        lambda a, b: [
            linalg.solveh_banded(a[:, :3] + 9 * np.eye(3, 1, 2 * x - 2), b, lower=bool(x))
            for x in (0, 1)
        ],
        5,
        [(5, 2)],
    ),
    "sylvester": (linalg.solve_sylvester, 3, [(2, 2), (3, 2)]),
    "lyapunov": (
        lambda a, q: (
            linalg.solve_continuous_lyapunov(a, q),
            linalg.solve_discrete_lyapunov(a / 3, q),
        ),
        3,
        [(3, 3)],
    ),
    "riccati": (
        lambda a, b, q, r, s: linalg.solve_discrete_are(
            a, 9 * b, q + np.eye(3), r + np.eye(2), s=s
        ),
        3,
        [(3, 2), (3, 3), (2, 2), (3, 2)],
    ),
    "sqrtm": (linalg.sqrtm, 3, []),
    "logm": (linalg.logm, 3, []),
    "polar": (linalg.polar, 3, []),
    "tall_polar": (lambda a: linalg.polar(a[..., :2]), 5, []),
    "wide_polar": (lambda a: linalg.polar(a[..., :2, :]), 3, []),
    "funm": (lambda a: linalg.funm_hermitian(a, jnp.log), 3, []),
    "funm_with_a_parameter": (
        lambda a, t: linalg.funm_hermitian(a, lambda x: jnp.exp(1j * t * x)),
        3,
        [()],
    ),
    "update": (make_update(lower=True), 3, [(2, 3, 2)]),
    "downdate": (make_downdate(lower=False), 5, [(5,)]),
    "long_update": (make_update(lower=False), 65, [(65,)]),
    "long_downdate": pytest.param(
        lambda c, v: make_downdate(lower=True)(-c[0], v), 129, [(2, 129, 2)], marks=pytest.mark.slow
    ),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(("function", "n", "shapes"), CASES.values(), ids=CASES)
def test_derivatives_match_finite_differences(assert_derivatives, function, n, shapes, dtype):
    others = [matrices.make_random(shape, dtype) / (4 * n**0.5) for shape in shapes]
    assert_derivatives(function, make_dominant(n, dtype), *others)


def compute_directional_derivative(function, a, direction):
    """Return the forward derivative along `direction`, after checking reverse mode against it."""
    along = lambda t: function(a + t * direction)  # noqa: E731
    zero = np.zeros((), a.real.dtype)
    forward = jax.jit(jax.jacfwd(along))(zero)
    weights = np.linspace(1, 2, forward.size, dtype=zero.dtype).reshape(forward.shape)
    reverse = jax.jit(jax.grad(lambda t: (along(t).real * weights).sum()))(zero)
    terms = forward.real * weights
    assert_allclose(reverse, terms.sum(), atol=100 * np.finfo(a.dtype).eps * abs(terms).sum())
    return forward


def compute_cofactors(a):
    minors = [
        np.linalg.det(np.delete(np.delete(a, i, -2), j, -1)) * (-1) ** (i + j)
        for i, j in itertools.product(range(a.shape[-1]), repeat=2)
    ]
    return np.stack(minors, -1).reshape(a.shape)


def test_gradient_of_det_at_a_singular_diagonal_is_accurate():
    assert_array_equal(jax.grad(linalg.det)(np.diag([2.0, 0, 3, 5])), np.diag([0, 30, 0, 0]))


@pytest.mark.parametrize("n", [1, 2, 3, 4, 7])
def test_gradient_of_det_at_every_rank_is_accurate(dtype, n):
    general = matrices.make_general_family(n, n, dtype)
    a = np.concatenate(
        [general[: len(general) // 3], matrices.make_small_integers(200, n, n, dtype)]
    )
    gradient = jax.jit(jax.vmap(jax.grad(linalg.det, holomorphic=a.dtype.kind == "c")))(a)
    size = np.maximum(np.linalg.svdvals(a)[:, :1], 1e-3) * np.linalg.svdvals(a)[:, : n - 2].prod(
        -1, keepdims=True
    )
    with np.errstate(all="ignore"):
        error = abs(gradient - compute_cofactors(a.astype("complex128"))).max(-1)
    assert (error <= 30 * n * np.finfo(dtype).eps * np.maximum(size, 1)).all()


@pytest.mark.parametrize("n", [4, 7])
def test_gradient_of_det_where_minors_are_powers_of_two(n):
    """With no optimization, XLA's copies of one complex product round differently."""
    a = matrices.make_small_integers(10_000, n, n, "complex128")
    gradient = jax.jit(jax.grad(linalg.det, holomorphic=True)).lower(a[0])
    compiled = gradient.compile({"xla_backend_optimization_level": 0})
    assert_allclose(np.array([compiled(x) for x in a]), compute_cofactors(a), rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_second_derivative_of_det_at_every_rank_is_accurate(assert_derivatives, dtype):
    u, _, vh = np.linalg.svd(matrices.make_random((4, 4), dtype))
    values = np.array([[3, 2, 1, 1e-9], [3, 2, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]])
    assert_derivatives(
        linalg.det, np.concatenate([u * values[:, None] @ vh, values[:, None] * np.eye(4)])
    )


@pytest.mark.parametrize("function", [linalg.sqrtm, linalg.logm])
def test_function_at_repeated_eigenvalues_to_second_order(assert_derivatives, function):
    assert_derivatives(function, np.array([np.eye(3), 2 * np.eye(3) + np.eye(3, k=1)]))


@pytest.mark.parametrize("proper", [False, True])
def test_polar_at_the_identity_has_accurate_derivatives(proper):
    rotation = compute_directional_derivative(
        lambda a: linalg.polar(a, proper=proper)[0], np.eye(3), np.eye(3, k=1)
    )
    assert_allclose(rotation, (np.eye(3, k=1) - np.eye(3, k=-1)) / 2, atol=1e-15)


@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=pytest.mark.slow)])
def test_polar_at_repeated_values_to_second_order(assert_derivatives, dtype):
    u, _, vh = np.linalg.svd(matrices.make_random((4, 3), dtype), full_matrices=False)
    values = np.array([[1, 1, 1], [2, 1, 1], [1, 1 + 1e-15, 1 + 1e-9]])
    assert_derivatives(linalg.polar, u * values[:, None] @ vh)


def test_rotation_of_flat_and_inverted_matrices_has_accurate_derivatives(assert_derivatives):
    """Points in a plane, as Kabsch's method may get, and an inverted element."""
    a = np.array([np.diag(values) for values in ([1.0, 1, 0], [2, 2, -1], [1, 1, 1])])
    assert_derivatives(functools.partial(linalg.polar, proper=True), a)


def test_square_root_at_a_multiple_of_the_identity_has_accurate_derivatives():
    root = functools.partial(linalg.funm_hermitian, f=jnp.sqrt)
    assert_allclose(
        compute_directional_derivative(root, 2 * np.eye(2), 1 - np.eye(2))[0, 1],
        0.3535534,
        rtol=1e-7,
    )


# Each function, a form of its divided difference that does not cancel, and the test points.
SLOPES = {
    "sqrt": (jnp.sqrt, lambda x, y: 1 / (np.sqrt(x) + np.sqrt(y)), [1e-12, 1, 1e12]),
    "log": (jnp.log, lambda x, y: np.log1p((y - x) / x) / (y - x), [1e-12, 1, 1e12]),
    "exp": (jnp.exp, lambda x, y: np.exp(x) * np.expm1(y - x) / (y - x), [1e-12, -1, 0.05]),
    "log(1 + x)": (
        lambda x: jnp.log(1 + x),
        lambda x, y: np.log1p((y - x) / (1 + x)) / (y - x),
        [1e-12, 1e-4, 1],
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("f", "slope", "points"), SLOPES.values(), ids=SLOPES)
def test_function_at_every_distance_between_eigenvalues_has_accurate_derivatives(
    f, slope, points, dtype
):
    eps = np.finfo(dtype).eps
    x = np.array(points, dtype)[:, None]
    y = (x * (1 + np.geomspace(2 * eps, 100, 60))).astype(dtype)
    a = np.stack(np.broadcast_arrays(x, y), -1)[..., None] * np.eye(2, dtype=dtype)
    actual = compute_directional_derivative(
        lambda a: linalg.funm_hermitian(a, f), a, 1 - np.eye(2, dtype=dtype)
    )
    assert_allclose(actual[..., 0, 1], slope(x.astype(float), y.astype(float)), rtol=2000 * eps)


@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=pytest.mark.slow)])
def test_hermitian_function_at_repeated_eigenvalues_to_second_order(assert_derivatives, dtype):
    """At a power of 1 the function is linear, and its derivative in the power is not."""
    q = np.linalg.qr(matrices.make_random((3, 3), dtype)).Q
    values = np.array([[1, 1, 1], [9, 1, 1], [1, 1 + 1e-15, 1 + 1e-9]])
    assert_derivatives(
        lambda a, power: linalg.funm_hermitian(a, lambda w: w**power),
        np.concatenate([q * values[:, None] @ conjugate_transpose(q), values[:, None] * np.eye(3)]),
        np.repeat([0.5, 1], 3)[:, None],
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_second_derivative_of_a_root_at_every_distance_is_accurate(dtype):
    eps = np.finfo(dtype).eps
    gaps = np.r_[0, np.geomspace(2 * eps, 100, 60)]
    w = np.array([(x, x * (1 + p), x * (1 + q)) for x in (1e-6, 1e6) for p in gaps for q in gaps])
    w, chain = w.astype(dtype), np.eye(3, k=1, dtype=dtype) + np.eye(3, k=-1, dtype=dtype)

    def compute_corner_entry(t):
        a = w[..., None] * np.eye(3, dtype=dtype) + t * chain
        return linalg.funm_hermitian(a, jnp.sqrt)[:, 0, 2]

    roots = np.sqrt(w.astype(float))
    expected = -2 / (roots + np.roll(roots, 1, -1)).prod(-1)
    actual = jax.jit(jax.jacfwd(jax.jacfwd(compute_corner_entry)))(np.zeros((), dtype))
    assert_allclose(actual, expected, rtol=eps**0.6)


@pytest.mark.slow
def test_third_derivative_of_a_function_at_distinct_eigenvalues(assert_derivatives):
    def compute_gradient(a):
        return jax.grad(lambda a: linalg.funm_hermitian(a, jnp.log)[:, 0].sum())(a)

    assert_derivatives(compute_gradient, make_dominant(3, "float64"))


def test_function_that_is_flat_between_far_eigenvalues():
    clipped = functools.partial(linalg.funm_hermitian, f=lambda x: x + jnp.clip(x, 0, 1))
    assert_allclose(
        compute_directional_derivative(clipped, np.diag([-10.0, 30]), 1 - np.eye(2))[0, 1], 1.025
    )


@pytest.mark.parametrize(
    ("f", "x", "y"),
    [
        (jnp.reciprocal, -1, 1),
        (jnp.cbrt, -1, 1),
        (jnp.reciprocal, -1e-7, 1.1e-7),
        (lambda w: jnp.tanh(w / 1e-8), -1e-7, 1e-7),
    ],
)
def test_function_that_is_steep_between_eigenvalues(f, x, y):
    a, direction = np.diag(np.float32([x, y])), 1 - np.eye(2, dtype="float32")
    actual = compute_directional_derivative(lambda a: linalg.funm_hermitian(a, f), a, direction)
    assert_allclose(actual[0, 1], (f(float(y)) - f(float(x))) / (y - x), rtol=1e-5)


def test_only_perturbed_arguments_need_a_derivative():
    a, power = np.diag([-1.0, 0, 2]), jnp.array(2.0)
    actual = compute_directional_derivative(
        lambda a: linalg.funm_hermitian(a, lambda w: w**power), a, np.eye(3)
    )
    assert_allclose(actual, 2 * a)
    by_scale = jax.jacfwd(lambda t: linalg.funm_hermitian(a, lambda w: t * jnp.cbrt(w)))(3.0)
    assert_allclose(by_scale, np.cbrt(a))


def test_exponential_at_repeated_eigenvalues_has_accurate_derivatives(dtype):
    q = np.linalg.qr(matrices.make_random((5, 5), np.promote_types(dtype, float))).Q
    a, direction = (
        q * [1, 1, 1 + 1e-6, 2, 2] @ conjugate_transpose(q),
        matrices.make_positive_definite((5, 5), dtype),
    )
    actual = compute_directional_derivative(
        lambda a: linalg.funm_hermitian(a, jnp.exp), a.astype(dtype), direction
    )
    expected = scipy.linalg.expm_frechet(a, direction.astype(a.dtype), compute_expm=False)
    assert_allclose(actual, expected, atol=100 * np.finfo(dtype).eps * abs(expected).max())


def test_function_may_close_over_mapped_and_integer_values():
    a = matrices.make_positive_definite((3, 3), "float64")

    @jax.jit
    def compute_trace_of_power(a, scale, power):
        return jnp.trace(linalg.funm_hermitian(a, lambda x: (scale * x) ** power))

    mapped = jax.vmap(jax.grad(compute_trace_of_power, (0, 1)), (None, 0, 0))
    by_a, by_scale = mapped(a, np.array([3.0, 1]), np.array([1, 2]))
    assert_allclose(by_a, [3 * np.eye(3), 2 * a], atol=1e-13)
    assert_allclose(by_scale, [np.trace(a), 2 * np.trace(a @ a)])


def test_update_of_a_zero_factor_has_accurate_derivatives(assert_derivatives):
    v = matrices.make_random((3, 4), "float64")
    assert_derivatives(make_update(lower=True), np.zeros((3, 3)), v)


@pytest.mark.parametrize("n", [5, 65])
def test_unread_triangle_has_no_gradient(n):
    c = matrices.mask_unread_triangle(make_dominant(n, "float64"), lower=True)
    gradient = jax.grad(lambda c: linalg.cholesky_update(c, np.ones(n), lower=True).sum())(c)
    assert np.isfinite(gradient).all()
    assert_array_equal(gradient, np.tril(gradient))


def test_derivative_of_an_update_is_quadratic():
    def count_flops(n):
        gradient = jax.grad(lambda c, v: linalg.cholesky_update(c, v, lower=True).sum(), (0, 1))
        traced = jax.jit(gradient).trace(np.eye(n), np.ones(n))
        solves = re.findall(r"@jaxshim_trsm.*-> tensor<(\w+)>", traced.lower().as_text())
        assert set(solves) == {f"{n}x1xf64"}
        return traced.lower(lowering_platforms=("cpu",)).cost_analysis()["flops"]

    with jax.default_device(jax.devices("cpu")[0]):
        assert count_flops(1024) < 4.1 * count_flops(512)
