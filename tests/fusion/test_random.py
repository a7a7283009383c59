"""`jax.random` in a region gives stock JAX's bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from accuracy import lower_in_loop, run_in_one_region
from jax import random
from jax.extend.random import threefry_2x32
from regions import (
    MAX_ULPS,
    assert_agree,
    count_xla_loops,
)

pytestmark = pytest.mark.jax

BATCH_SIZE = 19


def make_keys(impl=None):
    return random.split(random.key(7, impl=impl), BATCH_SIZE)


def get_key_data(x):
    return random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x


def check_one_region(function, *arguments, max_ulps=0):
    results = run_in_one_region(function, *arguments)
    assert_agree(*jax.tree.map(get_key_data, results), max_ulps=max_ulps)


def draw_exact_results(key, seed):
    first, second, third = random.split(key, 3)
    return (
        random.split(first, (2, 3)),
        random.fold_in(second, seed),
        random.fold_in(random.key(3), seed),
        random.key(seed),
        random.key(seed.astype("uint32")),
        random.clone(third),
        [random.bits(first, shape, "uint32") for shape in [(), (2,), (3, 3), (41,)]],
        random.bits(second, (3,)),
        random.uniform(third, (2,)),
        random.randint(third, (2,), -5, 1000),
        random.bernoulli(third),
        threefry_2x32(random.key_data(key), random.bits(second, (3,), "uint32")),
        random.split(first, 3)[seed % 3],
        random.split(first, 3).at[(seed % 5)[None]].get(mode="fill"),
    )


@pytest.mark.parametrize("is_partitionable", [True, False])
@pytest.mark.parametrize(("is_typed", "has_x64"), [(True, True), (True, False), (False, False)])
def test_bits_equal_stock(backend, is_partitionable, is_typed, has_x64, request):
    if "host" in request.node.name and not has_x64:
        pytest.skip("a host callback cannot pass 64-bit keys without x64")
    with jax.threefry_partitionable(is_partitionable), jax.enable_x64(has_x64):
        seeds = np.random.default_rng(0).integers(-(2**62), 2**62, BATCH_SIZE)
        keys = make_keys() if is_typed else random.key_data(make_keys())
        check_one_region(draw_exact_results, keys, seeds if has_x64 else seeds.astype("int32"))


def test_setting_is_read_for_each_equation():
    def draw_both(key):
        with jax.threefry_partitionable(False):
            original = random.bits(key, (3,))
        return original, random.bits(key, (3,))

    check_one_region(draw_both, make_keys())


def test_constant_key_is_fused():
    key = random.key(5)
    check_one_region(lambda x: random.fold_in(key, x), np.arange(1, 1 + BATCH_SIZE))


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg", "philox2x32"])
def test_other_generator_ends_region(impl):
    keys = make_keys(impl)
    fused, results = lower_in_loop(lambda key: random.bits(key, (3,)), keys)
    assert count_xla_loops(fused) > 0
    assert_agree(*results)


SAMPLERS = {
    "normal": lambda key, a: random.normal(key, (3,), a.dtype),
    "truncated_normal": lambda key, a: random.truncated_normal(key, -1, a, (2,), a.dtype),
    "exponential": lambda key, a: random.exponential(key, (), a.dtype),
    "categorical": lambda key, a: random.categorical(key, a * jnp.array([0, 0.1, 0.2], a.dtype)),
    "permutation": lambda key, a: random.permutation(key, 5),
    "choice": lambda key, a: random.choice(key, 4, (2,), p=jnp.arange(4) + a),
    "gamma": lambda key, a: random.gamma(key, a, (2,), a.dtype),
    "gamma_gradient": lambda key, a: jax.grad(lambda a: random.gamma(key, a, (), a.dtype))(a),
    "beta": lambda key, a: random.beta(key, a, 2, (), a.dtype),
    "t": lambda key, a: random.t(key, a + 2, (), a.dtype),
    "poisson": lambda key, a: random.poisson(key, 3 * a, (2,)),
    "binomial": lambda key, a: random.binomial(key, (20 * a).round(), 0.3, (), a.dtype),
}


SLOW = "gamma_gradient", "beta", "t", "binomial", "choice"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=pytest.mark.slow) if x in SLOW else x for x in SAMPLERS]
)
def test_sampler_matches_stock(backend, name, dtype):
    parameters = np.linspace(0.3, 9, BATCH_SIZE, dtype=dtype)
    check_one_region(SAMPLERS[name], make_keys(), parameters, max_ulps=MAX_ULPS)
