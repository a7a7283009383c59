"""Elementwise functions in a region, over their whole range."""

import functools

import jax.numpy as jnp
import numpy as np
import paths
import pytest
from accuracy import count_ulps, run_fused_and_stock
from jax import lax
from numpy.testing import assert_array_equal

from jaxshim.cpu import settings

pytestmark = [pytest.mark.jax, pytest.mark.parametrize("dtype", ["float32", "float64"])]


def make_test_values(dtype):
    kind, random = np.finfo(dtype), np.random.default_rng(0)
    special = [0, 0.5, 1, 1.5, 2.5, 8, 2.0**31, 2.0**63, kind.tiny, kind.max, np.inf, np.nan]
    everywhere = 2 ** random.uniform(kind.minexp, kind.maxexp - 1, 3000)
    near = [random.uniform(0, limit, 3000) for limit in (2, 1.1 * np.log(kind.max))]
    near.append(np.arange(1, 700) * np.pi / 2)
    sizes = np.concatenate([special, everywhere, *near]).astype(dtype)
    return np.append(sizes, -sizes)


UNARY = "exp expm1 exp2 log log2 log1p sqrt cbrt sin cos tan arcsin arccos arctan"
UNARY += " sinh cosh tanh arcsinh arccosh arctanh"
BINARY = "power", "arctan2"


def make_test_pairs(dtype):
    x, random = make_test_values(dtype), np.random.default_rng(1)
    special = np.array([0, 0.5, 1, 2, 3, 2.0**60, np.inf, np.nan])
    grid = np.meshgrid(*[np.append(special, -special)] * 2)
    bases, logarithms = random.uniform(0.5, 2, 9000), random.uniform(-40, 40, 9000)
    parts = [grid, (x, random.permutation(x)), (x, random.integers(-9, 9, len(x)))]
    parts.append((bases, logarithms / np.log(bases)))
    return [np.concatenate(side, axis=None).astype(dtype) for side in zip(*parts, strict=True)]


def measure_errors(name, dtype):
    """Return the largest errors of a region and of stock JAX, in ulps."""
    arguments = make_test_pairs(dtype) if name in BINARY else [make_test_values(dtype)]
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(*(x.astype(np.longdouble) for x in arguments))
    return [count_ulps(y, exact).max() for y in run_fused_and_stock(getattr(jnp, name), *arguments)]


@pytest.mark.parametrize("name", [*UNARY.split(), *BINARY])
@pytest.mark.parametrize("instruction_set", settings.list_instruction_sets())
def test_error_is_within_three_ulps(name, instruction_set, dtype):
    with paths.force_cpu_route(None, instruction_set):
        assert measure_errors(name, dtype)[0] < 3


@pytest.mark.parametrize("instruction_set", settings.list_instruction_sets())
def test_representable_powers_and_roots_are_exact(instruction_set, dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    triples = [(x, y, x**y) for x in range(2, 250) for y in range(53) if x**y < limit]
    x, y, power = np.array(triples, dtype).T
    with paths.force_cpu_route(None, instruction_set):
        assert_array_equal(run_fused_and_stock(lax.pow, x, y)[0], power)
        assert_array_equal(run_fused_and_stock(lax.cbrt, power[y == 3])[0], x[y == 3])
        assert_array_equal(run_fused_and_stock(lax.exp2, y)[0], 2**y)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_highest_accuracy_has_small_error(name, dtype):
    x = make_test_values(dtype)
    function = functools.partial(getattr(lax, name), accuracy=lax.AccuracyMode.HIGHEST)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
    error = count_ulps(run_fused_and_stock(function, x)[0], exact).max()
    assert error < (0.501 if dtype == "float32" else 2)


def test_nextafter_equals_numpy(backend, dtype):
    x, target = make_test_pairs(dtype)
    with np.errstate(all="ignore"):
        expected = np.nextafter(x, target)
    assert_array_equal(run_fused_and_stock(lax.nextafter, x, target)[0], expected)


def flush_subnormals(x):
    """On a GPU, XLA's `ldexp` flushes its result, and a region's does not."""
    return jnp.where(abs(x) < jnp.finfo(x.dtype).tiny, 0, x)


EXACT = {
    "rounding": lambda x: lax.floor(x) + lax.ceil(x) / 2 + lax.round(x) / 4 + jnp.round(x) / 8,
    "sign": jnp.sign,
    "signbit": lambda x: jnp.signbit(x).astype("int32") + jnp.copysign(2, -x),
    "signbit_of_abs": lambda x: jnp.signbit(abs(x)).astype("int32"),
    "sqrt": jnp.sqrt,
    "polynomial": lambda x: jnp.polyval(jnp.array([2, -1, 0, 5], x.dtype), x.clip(-9, 9).round()),
    "frexp": lambda x: jnp.frexp(x)[0] + jnp.frexp(x)[1].astype(x.dtype),
    "ldexp": lambda x: flush_subnormals(jnp.ldexp(x, x.astype("int32") % 41 - 20)),
    "max": lambda x: jnp.maximum(x, 1),
    "int32": lambda x: x.astype("int32"),
    "int64": lambda x: x.astype("int64"),
    "uint32": lambda x: (x.astype("uint32") - np.uint32(2)).astype("int64"),
    "division": lambda x: lax.div(x.astype("int32"), x.astype("int32") % 3 - 1),
    "search": lambda x: jnp.searchsorted(jnp.array([-2.5, 0, 1, np.inf], x.dtype), x),
}


@pytest.mark.parametrize("function", EXACT.values(), ids=EXACT)
def test_result_equals_xla(backend, function, dtype):
    assert_array_equal(*run_fused_and_stock(function, make_test_values(dtype)), strict=True)
