"""Special functions in a region, against mpmath and against stock JAX."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import paths
import pytest
from accuracy import count_ulps, evaluate_exactly, run_fused_and_stock
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from jaxshim.cpu import settings
from jaxshim.xla import compat

pytestmark = [pytest.mark.jax, pytest.mark.parametrize("dtype", ["float32", "float64"])]


def sample_intervals(dtype, *intervals, count=200):
    """An interval that spans more than three decades is sampled by its logarithm."""
    random = np.random.default_rng(0)
    parts = [
        np.exp(random.uniform(np.log(a), np.log(b), count))
        if 0 < 1000 * a < b
        else random.uniform(a, b, count)
        for a, b in intervals
    ]
    return np.concatenate(parts).astype(dtype)


def compute_trigamma(x):
    return lax.polygamma(jnp.ones_like(x), x)


POSITIVE = (1e-18, 1e30), (0, 1), (0.999, 1.001), (1, 3), (1.999, 2.001), (3, 12), (8, 200)
NEGATIVE = (-1, 0), (-12, -1), (-300, -12)
# The function, mpmath's, the intervals, and the bounds in ulps for float32 and float64.
CASES = {
    "lgamma": (lax.lgamma, lambda x: mpmath.loggamma(x).real, POSITIVE + NEGATIVE, 3, 5),
    "digamma": (lax.digamma, mpmath.digamma, (*POSITIVE, (1.461, 1.462)), 1, 5),
    "trigamma": (compute_trigamma, lambda x: mpmath.psi(1, x), POSITIVE, 5, 5),
    "erf": (lax.erf, mpmath.erf, [(1e-30, 1e3), (-1.5, 1.5), (-7, 7)], 2, 2),
    "erfc": (lax.erfc, mpmath.erfc, [(1e-30, 1e3), (0, 1), (-7, 10), (10, 28)], 4, 4),
    "erf_inv": (lax.erf_inv, mpmath.erfinv, [(1e-30, 1), (-1, 1), (0.99, 0.99999)], 3, 3),
    "erf_inv_tail": (lambda x: lax.erf_inv(x), mpmath.erfinv, None, 3, 3),
}
if hasattr(lax, "sinpi"):
    ANGLES = (1e-30, 1e4), (-2, 2), (-1e4, 1e4)
    CASES |= {
        "sinpi": (lax.sinpi, mpmath.sinpi, ANGLES, 2, 2),
        "cospi": (lax.cospi, mpmath.cospi, ANGLES, 2, 2),
        "tanpi": (lax.tanpi, lambda x: mpmath.sinpi(x) / mpmath.cospi(x), ANGLES[:2], 4, 4),
        "exp2m1": (lax.exp2m1, lambda x: mpmath.powm1(2, x), [(1e-30, 99), (-3, 3)], 3, 3),
        "log2p1": (lax.log2p1, lambda x: mpmath.log1p(x) / mpmath.ln2, [*POSITIVE, (-1, 0)], 3, 3),
        "asinpi": (lax.asinpi, lambda x: mpmath.asin(x) / mpmath.pi, [(-1, 1)], 4, 4),
        "acospi": (lax.acospi, lambda x: mpmath.acos(x) / mpmath.pi, [(-1, 1)], 4, 4),
        "atanpi": (lax.atanpi, lambda x: mpmath.atan(x) / mpmath.pi, ANGLES, 4, 4),
    }


@functools.cache
def make_reference(name, dtype):
    _, exact, intervals, *_ = CASES[name]
    if intervals is None:
        x = 1 - sample_intervals(dtype, (np.finfo(dtype).epsneg, 0.01))
    else:
        x = sample_intervals(dtype, *intervals)
    return x, evaluate_exactly(exact, x)


def measure_errors(name, dtype):
    """Return the largest errors of a region and of stock JAX, in ulps."""
    x, exact = make_reference(name, dtype)
    return [count_ulps(y, exact).max() for y in run_fused_and_stock(CASES[name][0], x)]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("instruction_set", settings.list_instruction_sets())
def test_error_is_within_bound(name, instruction_set, dtype):
    with paths.force_cpu_route(None, instruction_set):
        assert measure_errors(name, dtype)[0] < CASES[name][3 + (dtype == "float64")]


@pytest.mark.parametrize("name", ["digamma", "trigamma", "erf_inv", "erf_inv_tail"])
def test_formula_is_within_bound_on_every_backend(backend, name, dtype):
    assert measure_errors(name, dtype)[0] < CASES[name][3 + (dtype == "float64")]


@pytest.mark.parametrize("name", [x for x in CASES if x != "erf_inv_tail"])
def test_special_values_equal_stock(name, dtype):
    x = np.array([0, 1, 2, 3, 2.0**60, np.inf, np.nan], dtype)
    x = np.append(x, -x)
    actual, expected = run_fused_and_stock(CASES[name][0], x)
    if name == "digamma":  # JAX 0.11 ignores the sign of a zero
        expected = np.where((x == 0) & np.signbit(x), np.inf, expected)
    if name == "trigamma":  # and gives NaN for this limit
        expected = np.where(x == np.inf, 0, expected)
    if name == "lgamma":  # and misses these zeros
        expected = np.where((x == 1) | (x == 2), 0, expected)
    assert_allclose(actual, expected, rtol=1e-5)
    if name != "lgamma":
        assert_array_equal(*(np.signbit(y[expected == 0]) for y in (actual, expected)))


@pytest.mark.parametrize("order", [0, 1])
def test_reflection_has_small_error(backend, order, dtype):
    """Near a negative zero of digamma, the error is small beside the two terms that cancel."""
    x = sample_intervals(dtype, *NEGATIVE[:2], count=100)
    exact = evaluate_exactly(functools.partial(mpmath.psi, order), x)
    actual, _ = run_fused_and_stock([lax.digamma, compute_trigamma][order], x)
    assert count_ulps(actual, exact, floor=np.log(2 - x)).max() < 8


def test_zeta_and_polygamma_are_as_accurate_as_stock(backend, dtype):
    q = sample_intervals(dtype, (0.1, 1e3), (-2, 10), count=60)
    s = np.where(q > 0, sample_intervals(dtype, (1, 2), (2, 10), count=60), 4)
    order = (np.arange(len(q)) % 4 * 2 + 1).astype(dtype)
    for function, exact, first in [(lax.zeta, mpmath.zeta, s), (lax.polygamma, mpmath.psi, order)]:
        expected = evaluate_exactly(exact, first, q)
        fused, stock = (count_ulps(y, expected) for y in run_fused_and_stock(function, first, q))
        assert fused.max() <= max(4, 1.5 * stock.max())


@pytest.mark.parametrize("function", [lax.zeta, lax.polygamma])
def test_poles_of_zeta_equal_stock(function, dtype):
    orders, points = [-1, 0, 0.5, 1, 2, 2.5, 3, np.nan], [0, -1, -0.25, 1, -np.inf, np.nan]
    grid = (x.ravel().astype(dtype) for x in np.meshgrid(orders, points))
    assert_allclose(*run_fused_and_stock(function, *grid), rtol=1e-4)


@pytest.mark.parametrize("function", [lax.zeta, lax.polygamma])
def test_zeta_is_zero_at_infinity(function, dtype):
    orders = np.arange(2, 9, dtype=dtype)
    assert_array_equal(run_fused_and_stock(function, orders, orders * np.inf)[0], 0)


def differentiate(function):
    return lambda *x: jax.grad(lambda y: function(y, *x[1:]).sum())(x[0])


COMPOSITE = {
    "igamma": lax.igamma,
    "igammac": lax.igammac,
    "igamma_grad_a": differentiate(lax.igamma),
    "betainc": lambda a, x: lax.betainc(a, a + 1, x / (1 + x)),
    "bessel_i0e": lambda a, x: lax.bessel_i0e(a - x),
    "bessel_i1e": lambda a, x: lax.bessel_i1e(a - x),
    "log_ndtr": lambda a, x: jax.scipy.special.log_ndtr(-a),
    "ndtri": lambda a, x: jax.scipy.special.ndtri(a / (a + x)),
    "t_logpdf": lambda a, x: jax.scipy.stats.t.logpdf(x, a),
    "gamma": lambda a, x: jax.scipy.special.gamma(a - x),
}


QUICK = "igamma", "bessel_i0e", "bessel_i1e", "log_ndtr", "t_logpdf"


@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in COMPOSITE]
)
def test_composite_function_matches_stock(backend, name, dtype):
    """The tolerance is for exp(a log x - x - lgamma a), whose terms reach 60."""
    if name == "bessel_i1e" and not compat.find_private("lax.special:bessel_i1e_impl"):
        pytest.skip("this version of JAX leaves bessel_i1e to XLA")
    special = np.meshgrid(*[[0, -1, 1, np.inf, np.nan]] * 2)
    samples = sample_intervals(dtype, (1e-3, 20), (0, 20), count=100)
    a, x = (
        np.append(y, z).astype(dtype)
        for y, z in zip(special, (samples, samples[::-1]), strict=True)
    )
    actual, expected = run_fused_and_stock(COMPOSITE[name], a, x)
    tolerance = 256 * np.finfo(dtype).eps
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 16)
