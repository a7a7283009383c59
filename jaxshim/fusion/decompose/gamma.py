"""The logarithm of the gamma function, its derivatives, and the Hurwitz zeta function.

`lgamma` and `digamma` of a float32 are computed in float64, with shorter series.
"""

import functools
import math
from fractions import Fraction

from jaxshim.fusion.decompose import coefficients
from jaxshim.fusion.decompose.elementary import (
    evaluate_polynomial,
    evaluate_rational,
    split_constant,
)
from jaxshim.fusion.decompose.expression import Expression

_DIGAMMA_ROOT = Fraction("1.461632144968362341262659542325721328468196204")
_ASYMPTOTIC_TERMS = {"float32": 4, "float64": 8}
_TRIGAMMA_SHIFT = {"float32": 5, "float64": 10}
_ZETA_SHIFT, _ZETA_TERMS = 10, 12


@functools.cache
def _compute_bernoulli(n: int) -> Fraction:
    earlier = (math.comb(n + 1, k) * _compute_bernoulli(k) for k in range(n))
    return -sum(earlier, Fraction(0)) / (n + 1) if n else Fraction(1)


def _list_bernoulli(count: int) -> list[tuple[int, Fraction]]:
    """Return the first `count` even n > 0, each with its Bernoulli number."""
    return [(n, _compute_bernoulli(n)) for n in range(2, 2 * count + 1, 2)]


def _is_integer(x: Expression) -> Expression:
    return x.apply("floor").equals(x)


def is_negative(_: Expression, x: Expression) -> Expression:
    return x < 0


def compute_lgamma(x: Expression) -> Expression:
    """For x >= 0: Stirling's series from 8 on, and below that a fit with the zeros factored out."""
    dtype, x = x.dtype, x.convert("float64")
    logarithm, inverse, is_small = x.apply("log"), 1 / x, x < 1
    t = is_small.select(x, x - 1)
    fitted = t * (t - 1) / (evaluate_rational(t, coefficients.LGAMMA[dtype]) + 1.5)  # of 1 + t
    terms = [float(b / (n * (n - 1))) for n, b in _list_bernoulli(_ASYMPTOTIC_TERMS[dtype])]
    series = evaluate_polynomial(inverse * inverse, terms).fma(
        inverse, math.log(math.tau) / 2 - 0.5
    )
    near = is_small.select(fitted - logarithm, fitted)
    return (x < 8).select(near, (x - 0.5).fma(logarithm - 1, series)).convert(dtype)


def compute_digamma(x: Expression) -> Expression:
    """The asymptotic series from 10 on, a fit with the zero factored out, and reflection."""
    dtype, x = x.dtype, x.convert("float64")
    is_reflected = x < 0
    y = is_reflected.select(1 - x, x)
    inverse, is_small = 1 / y, y < 1
    t, (high, low) = is_small.select(y, y - 1), split_constant(_DIGAMMA_ROOT - 1, 53, 2)
    fitted = (t - high - low) / (evaluate_rational(t, coefficients.DIGAMMA[dtype]) + 0.75)
    terms = [float(b / n) for n, b in _list_bernoulli(_ASYMPTOTIC_TERMS[dtype])]
    series = evaluate_polynomial(inverse * inverse, terms).fma(inverse, 0.5)
    near = is_small.select(fitted - inverse, fitted)
    result = (y < 10).select(near, series.fma(-inverse, y.apply("log")))

    def reflect() -> Expression:
        cotangent = x.apply("cospi") / x.apply("sinpi")
        return _is_integer(x).select(math.nan, cotangent.fma(-math.pi, result))

    return result.replace_where(is_reflected, reflect).convert(dtype)


def compute_trigamma(x: Expression) -> Expression:
    """The asymptotic series at a shifted argument, the recurrence back from it, and reflection."""
    is_reflected, shift = x < 0, _TRIGAMMA_SHIFT[x.dtype]
    y = is_reflected.select(1 - x, x)
    inverse = 1 / (y + shift)
    terms = [float(b) for _, b in _list_bernoulli(_ASYMPTOTIC_TERMS[x.dtype])]
    series = evaluate_polynomial(inverse * inverse, terms).fma(inverse, 0.5)
    total = (series * inverse).fma(inverse, inverse)
    for k in reversed(range(shift)):
        total += 1 / ((y + k) * (y + k))

    def reflect() -> Expression:
        ratio = math.pi / x.apply("sinpi")
        return _is_integer(x).select(math.inf, ratio.fma(ratio, -total))

    return total.replace_where(is_reflected, reflect)


def compute_zeta(s: Expression, q: Expression) -> Expression:
    """Sum the first terms directly, and the others by the Euler-Maclaurin formula."""
    start = q + _ZETA_SHIFT
    inverse, series = 1 / start, q.lift(0)
    for n, b in reversed(_list_bernoulli(_ZETA_TERMS)):
        ratio = (s + (n - 1)) * inverse * ((s + n) * inverse)
        series = series.fma(ratio, float(b / math.factorial(n)))
    power = start.apply("pow", 1 - s)
    total = power * series.fma(s * inverse, 0.5).fma(inverse, 1 / (s - 1))
    total = power.equals(0).select(0, total)  # where the series may overflow
    for k in reversed(range(_ZETA_SHIFT)):
        total += (q + k).apply("pow", -s)
    pole = _is_integer(s * 0.5).select(q.lift(math.inf), math.nan)
    total = ((q <= 0) & _is_integer(q)).select(pole, (s > 1).select(total, math.nan))
    return s.equals(1).select(math.inf, total)


def compute_polygamma(order: Expression, x: Expression) -> Expression:
    """For a constant `order`, only one of the three forms remains after constant folding."""
    factorial = (order + 1).apply("lgamma").apply("exp").apply("round_even")
    general = (order + 1).apply("zeta", x) * _is_integer(order * 0.5).select(-factorial, factorial)
    general = (_is_integer(order) & (order > 0)).select(general, math.nan)
    lowest = order.equals(0).select(x.apply("digamma"), general)
    return order.equals(1).select(x.apply("trigamma"), lowest)
