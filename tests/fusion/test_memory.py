"""The memory that a fused program needs to compile and to run."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from regions import (
    TARGET,
    assert_agree,
    get_device,
    list_targets,
    lower_function,
    lower_fused_and_stock,
    use_backend,
)
from test_regions import make_filter_inputs, make_positive_definite, make_random

import jaxshim
from jaxshim.bench.estimation import compute_kalman_likelihood

pytestmark = pytest.mark.jax

IDENTITY = np.eye(4, dtype="float32")


def make_shape_struct(*shape, sharding=None):
    return jax.ShapeDtypeStruct(shape, "float32", sharding=sharding)


def assert_temporaries_are_bounded(function, *arguments):
    """Assert that the temporaries of `function` are at most twice stock JAX's plus 64 MiB."""
    with jax.default_device(get_device()):
        stock = lower_function(function, *arguments)
        with jaxshim.installed():
            fused = lower_function(function, *arguments)
    actual, expected = (x.compile().memory_analysis().temp_size_in_bytes for x in (fused, stock))
    assert actual <= 2 * expected + (64 << 20)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def platform(request):
    with use_backend(request.param):
        yield request.param


def emit_batch_means(a):
    def run_step(a, _):
        a = jnp.linalg.inv(a) + IDENTITY
        return a, a.mean(0)

    return lax.scan(run_step, a, length=5000)


def accumulate_wide_sum(a, weights):
    def run_step(state, _):
        a = jnp.linalg.inv(state[0]) + IDENTITY
        return (a, state[1] + a[:, 0].T @ (a[:, 1] @ weights)[:, :1] * weights), None

    return lax.scan(run_step, (a, 0 * weights), length=10)[0]


def reduce_wide_result(a, weights):
    return jnp.tanh(jnp.linalg.inv(a)[:, 0, :1] * weights[0]).max(0)


PROGRAMS = {
    "batch_means": (emit_batch_means, make_shape_struct(100_000, 4, 4)),
    "wide_sum": (accumulate_wide_sum, make_shape_struct(100_000, 4, 4), make_shape_struct(4, 500)),
    "wide_result": (
        reduce_wide_result,
        make_shape_struct(100_000, 4, 4),
        make_shape_struct(4, 2000),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.every_case
def test_temporary_memory_is_bounded(platform, name):
    assert_temporaries_are_bounded(*PROGRAMS[name])


def test_temporaries_of_a_series_that_a_sharded_batch_shares_are_bounded():
    def scan_series(a, series):
        return lax.scan(lambda a, y: (jnp.linalg.inv(a) + jnp.diag(y), None), a, series)[0]

    mesh = jax.make_mesh((2,), ("b",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))
    split, replicated = (jax.NamedSharding(mesh, x) for x in (jax.P("b"), jax.P()))
    arguments = (
        make_shape_struct(100_000, 4, 4, sharding=split),
        make_shape_struct(20_000, 4, sharding=replicated),
    )
    assert_temporaries_are_bounded(scan_series, *arguments)


def test_batch_means_of_a_scan_match_stock(backend):
    def scan_means(a):
        def run_step(state, _):
            a = jnp.linalg.inv(state[0]) + IDENTITY
            return (a, state[1] / 2 + a.sum(0)), a.mean(0)

        return lax.scan(run_step, (a, IDENTITY), length=5)

    a = make_positive_definite(19, 4, 4, dtype="float32")
    fused, stock = lower_fused_and_stock(scan_means, a)
    assert_agree(fused.compile()(a), stock.compile()(a))


@pytest.mark.parametrize(
    ("batch", "step_count"),
    [((), 250_000), ((), 25_000_000), ((10_000_000,), 20), ((50,), 250_000)],
)
def test_lowering_memory_is_bounded(backend, batch, step_count):
    shapes = [(4, 4), (2, 4), (4, 4), (2, 2), (step_count, 2)]
    function = jax.grad(compute_kalman_likelihood, range(4))
    function = jax.vmap(function) if batch else function
    traced = jax.jit(function).trace(*(make_shape_struct(*batch, *x) for x in shapes))
    with jaxshim.installed(), jax.default_device(get_device()):
        tracemalloc.start()
        try:
            lowering = traced.lower()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert TARGET in list_targets(lowering)
    assert peak < 64 << 20


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("reverse", [False, True])
def test_long_scan_gives_stock_results(backend, batch, reverse):
    """The length is prime, and the stacked arrays are wide."""

    def scan_rows(a, rows):
        def run_step(a, row):
            a = jnp.linalg.inv(a @ a.T + jnp.eye(2)) + row[:2]
            return a, row * a[0, 1]

        return lax.scan(run_step, a, rows, reverse=reverse)

    arguments = make_random(*batch, 2, 2), make_random(*batch, 1103, 256)
    fused, stock = lower_fused_and_stock(jax.vmap(scan_rows) if batch else scan_rows, *arguments)
    assert set(list_targets(fused)) == {TARGET}
    assert_agree(fused.compile()(*arguments), stock.compile()(*arguments))


def test_long_scan_that_is_as_fast_in_xla_is_not_split():
    def smooth_series(series):
        return lax.scan(lambda mean, x: (0.9 * mean + x,) * 2, series[0], series)[1]

    with jaxshim.installed(fuse=True), jax.default_device(jax.devices("cpu")[0]):
        lowering = lower_function(smooth_series, make_shape_struct(2_000_000))
    assert lowering.as_text().count("stablehlo.while") == 1


def test_gradient_of_a_long_filter_matches_stock(platform):
    arguments = make_filter_inputs(steps=10_007)
    fused, stock = lower_fused_and_stock(
        jax.value_and_grad(compute_kalman_likelihood, range(5)), *arguments
    )
    assert set(list_targets(fused)) == {TARGET}
    assert_agree(fused.compile()(*arguments), stock.compile()(*arguments))
