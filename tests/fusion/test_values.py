"""Regions compute stock JAX's values: signs of zero, dtypes, and the rounding of long sums."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from regions import (
    TARGET,
    apply_in_loop,
    assert_agree,
    count_xla_loops,
    get_device,
    list_targets,
    lower_function,
    lower_fused_and_stock,
)

import jaxshim

pytestmark = pytest.mark.jax

cholesky = jnp.linalg.cholesky


@pytest.fixture(params=[None, 19], ids=["alone", "batched"])
def run_both(request, backend):
    """Return the fused and the stock result of a function of one item, which must fuse."""

    def run_fused_and_stock(function, *arguments):
        function, arguments = apply_in_loop(function, arguments, batch_size=request.param)
        fused, stock = lower_fused_and_stock(function, *arguments)
        assert list_targets(fused) == [TARGET]
        return fused.compile()(*arguments), stock.compile()(*arguments)

    return run_fused_and_stock


def compute_signed_zeros(identity, negative, positive):
    """Each operand is n x n. `negative` and `positive` hold zeros."""
    n, dtype, factor = len(identity), identity.dtype, cholesky(identity)
    negative, positive, ones = negative * factor, positive * factor, factor * 0 + 1
    mixed = jnp.where(jnp.tri(n, dtype=bool), negative, positive)
    constants = jnp.array([[-0.0, 0.0], [0.0, -0.0]], dtype)
    return {
        "matrix_product": negative @ ones,
        "matrix_vector_product": negative @ ones[0],
        "inner_product": negative[0] @ ones[0],
        "outer_product": negative[:, :1] @ ones[:1],
        "long_product": jnp.tile(negative[0], 33) @ jnp.tile(ones[0], 33),
        "sum": negative.sum(0),
        "sum_of_one": negative[:1].sum(0),
        "sum_of_padded": jnp.pad(negative[:1], 1).sum(0),
        "diagonal_sum": jnp.where(jnp.eye(n, dtype=bool), negative, 0).sum(0),
        "cumsum": jnp.cumsum(negative, 0),
        "plus_identity": negative + jnp.eye(n, dtype=dtype),
        "minus_constants": negative[:2, :2] - constants,
        "plus_constants": negative[:2, :2] + constants,
        "differences": (negative - mixed, mixed - negative, 0 - mixed),
        "maximum": (jnp.maximum(negative, positive), jnp.maximum(positive, negative)),
        "minimum": (jnp.minimum(negative, positive), jnp.minimum(positive, negative)),
        "folded": (jnp.maximum(constants, -constants), jnp.minimum(constants, -constants)),
        "clip": (jnp.clip(-factor, 0, 1), lax.clamp(negative, mixed, positive)),
        "relu": jax.nn.relu(negative),
        "extremes": (mixed.max(0), mixed.min(0), mixed.max(1), mixed.min(1)),
        "running_extremes": (lax.cummax(mixed, 1), lax.cummin(mixed, 0)),
        "product": (mixed.prod(0), mixed * -2, mixed / 3, mixed / -ones, mixed**3),
        "odd_functions": [
            f(mixed)
            for f in (jnp.sqrt, jnp.sign, jnp.tanh, jnp.expm1, jnp.log1p, jnp.sin, jnp.floor, abs)
        ],
        "rounding": [f(-ones / 4) for f in (jnp.ceil, jnp.round, lax.round, jnp.trunc)],
    }


@pytest.mark.parametrize("n", [2, 5])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_signed_zeros_match_stock(run_both, n, dtype):
    zeros = np.zeros((n, n), dtype)
    actual, expected = run_both(compute_signed_zeros, np.eye(n, dtype=dtype), -zeros, zeros)
    for name in expected:
        for x, y in zip(*map(jax.tree.leaves, (actual[name], expected[name])), strict=True):
            assert_array_equal(x, y, err_msg=name)
            assert_array_equal(np.signbit(x), np.signbit(y), err_msg=name)


def test_sign_of_zero_selects_the_branch(run_both):
    def compute_result(a, b):
        factor = cholesky(a @ a.mT)
        m = factor @ a @ b
        return jnp.arctan2(m[1, 0], m[0, 0]), 1 / jnp.clip(-factor, 0, 1)

    a = np.diag(np.float32([1, -1]))
    (angle, reciprocals), _ = run_both(compute_result, a, -a)
    assert_allclose(angle, np.pi, rtol=1e-6)
    assert_array_equal(reciprocals, np.inf)


@pytest.mark.parametrize("row_count", [1, 5])
def test_preferred_element_type_rounds_the_result(run_both, row_count):
    def multiply_by_factor(x, identity):
        return jnp.matmul(x, cholesky(identity) + 1, preferred_element_type="float32")[0, 0]

    actual, _ = run_both(multiply_by_factor, np.tile([0, 1e8 + 1, -1e8], (row_count, 1)), np.eye(3))
    assert actual.dtype == np.float32
    assert_array_equal(actual, 1)


@pytest.mark.parametrize("left", ["float32", "float64"])
@pytest.mark.parametrize("right", ["float32", "float64"])
@pytest.mark.parametrize("result", ["float32", "float64"])
def test_products_of_mixed_dtypes_match_stock(run_both, left, right, result):
    def multiply_by_factor(x, a):
        return lax.dot(x, cholesky(a), preferred_element_type=result)

    x = np.random.default_rng(0).standard_normal((3, 3))
    assert_agree(*run_both(multiply_by_factor, x.astype(left), np.diag([1, 4, 16]).astype(right)))


LONG_SUMS = {
    "inner_product": lambda x, w: x @ w,
    "matrix_vector_product": lambda x, w: (jnp.stack([x, 2 * x]) @ w)[0],
    "matrix_product": lambda x, w: (jnp.stack([x, 2 * x]) @ jnp.stack([w, -w], 1))[0, 0],
    "sum": lambda x, w: (x * w).sum(),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_are_accurate(run_both, name):
    def compute_result(x, w, identity):
        return LONG_SUMS[name](x * cholesky(identity)[0, 0], w)

    x, w = np.full(2000, 0.1, "float32"), np.full(2000, 0.7, "float32")
    actual, _ = run_both(compute_result, x, w, np.eye(2, dtype="float32"))
    assert_allclose(actual, x.astype("float64") @ w, rtol=5e-7)


def test_long_cumulative_sum_is_accurate(run_both):
    x = np.full(128, 0.1, "float32")
    actual, _ = run_both(lambda x, a: jnp.cumsum(x * cholesky(a)[0, 0]), x, np.eye(2, dtype="f"))
    assert_allclose(actual, np.broadcast_to(x.cumsum(dtype="float64"), actual.shape), rtol=5e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gradient_of_a_shared_mean_is_accurate_under_cancellation(backend, dtype):
    """Each series has a large gradient, and their sum is small."""
    step_count = 300 if "host" in backend else 5000
    random = np.random.default_rng(0)
    offsets = 10 * random.standard_normal((64, 1, 2))
    y = offsets - offsets.mean(0) + 0.01 * random.standard_normal((64, step_count, 2))
    y, identity = y.astype(dtype), np.eye(2, dtype=dtype)

    def compute_loss(mean, p, y):
        def run_step(p, y):
            return p, (y - mean) @ jnp.linalg.solve(p + identity, y - mean)

        return jax.vmap(lambda p, y: lax.scan(run_step, p, y)[1].sum())(p, y).sum()

    arguments = np.zeros(2, dtype), np.tile(identity, (64, 1, 1)), y
    with jaxshim.installed(), jax.default_device(get_device()):
        fused = lower_function(jax.grad(compute_loss), *arguments)
    assert (list_targets(fused), count_xla_loops(fused)) == ([TARGET], 0)
    expected = -y.astype(np.longdouble).sum((0, 1))
    tolerance = 1000 * np.finfo(dtype).eps * abs(expected).max()
    assert_allclose(fused.compile()(*arguments), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_comparison_is_relative_to_each_result(dtype, scale):
    expected = np.ones(3, dtype), np.full(3, scale, dtype)
    assert_agree((expected[0], np.nextafter(expected[1], 0)), expected)
    for wrong in (0 * expected[1], expected[1] * (1 + 200 * np.finfo(dtype).eps)):
        with pytest.raises(AssertionError):
            assert_agree((expected[0], wrong), expected)
