"""`pow`, `exp2` and `cbrt`, without branches."""

import math

import numpy as np

from jaxshim.fusion.decompose.elementary import (
    FORMATS,
    LN2,
    copy_sign,
    evaluate_polynomial,
    get_bits,
    reduce_argument,
    reduce_log,
    split_constant,
    truncate_significand,
)
from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.ir.dtypes import get_signed_dtype

# Of |y log x|. In float64, the error of the logarithm grows with it.
_MAX_LOGARITHM = {"float32": 87, "float64": 32}
_LN2_HIGH, _LN2_LOW = split_constant(LN2, 42, 2)


def _evaluate_atanh_tail(s: Expression, term_count: int) -> Expression:
    """Return 2 atanh s - 2 s."""
    z = s * s
    return evaluate_polynomial(z, [2 / (2 * j + 3) for j in range(term_count)]) * (s * z)


def _make_power_of_two(k: Expression) -> Expression:
    return ((k + 1023) << 52).bitcast("float64")


def _compute_single_power(size: Expression, y: Expression) -> tuple[Expression, Expression]:
    """Return the power and its logarithm, by short series in float64."""
    k, f = (x.convert("float64") for x in reduce_log(size))
    s = f / (f + 2)
    product = k.fma(float(LN2), s.fma(2, _evaluate_atanh_tail(s, 5))) * y.convert("float64")
    exponent, r = reduce_argument(product, LN2, 0, 1)
    series = evaluate_polynomial(r, [1 / math.factorial(j) for j in range(9)])
    return (series * _make_power_of_two(exponent)).convert("float32"), product.convert("float32")


def _compute_split_log(x: Expression) -> tuple[Expression, Expression]:
    """Return two terms of log x. Invariant: each product of truncated factors is exact."""
    k, f = reduce_log(x)
    inverse = 1 / (f + 2)
    s_high, f_high = truncate_significand(f * inverse), truncate_significand(f)
    s_low = (-s_high).fma(f - f_high, (-s_high).fma(f_high, s_high.fma(-2, f))) * inverse
    tail = _evaluate_atanh_tail(s_high + s_low, 10) + k.fma(_LN2_LOW, s_low * 2)
    head = truncate_significand(k.fma(_LN2_HIGH, s_high.fma(2, tail)))
    return head, s_high.fma(2, k.fma(_LN2_HIGH, -head)) + tail


def _compute_double_power(size: Expression, y: Expression) -> tuple[Expression, Expression]:
    """Return the power and its logarithm. Sums keep their rounding errors, by Dekker's method."""
    (head, tail), y_high = _compute_split_log(size), truncate_significand(y)
    high, low = y_high * head, y.fma(tail, (y - y_high) * head)
    rounder = FORMATS["float64"].rounder
    shifted = (high + low).fma(float(1 / LN2), rounder)
    k = shifted - rounder
    r_high, r_low = k.fma(-_LN2_HIGH, high), k.fma(-_LN2_LOW, low)
    r = r_high + r_low
    leading = r + 1
    errors = ((r_high - r) + r_low).fma(leading, (1 - leading) + r)
    series = evaluate_polynomial(r, [1 / math.factorial(j) for j in range(2, 14)])
    scale = _make_power_of_two(shifted.bitcast("int64") - get_bits(rounder, "float64"))
    return (leading + series.fma(r * r, errors)) * scale, high + low


def compute_pow(x: Expression, y: Expression) -> Expression:
    """Return exp(y log |x|) with the sign of the power, or NaN where the C library must decide."""
    size = abs(x)
    compute_power = _compute_single_power if x.dtype == "float32" else _compute_double_power
    power, logarithm = compute_power(size, y)
    is_normal = (size >= float(np.finfo(x.dtype).tiny)) & (size < math.inf)
    power = (is_normal & (abs(logarithm) < _MAX_LOGARITHM[x.dtype])).select(power, math.nan)
    power = (x.bitcast(get_signed_dtype(x.dtype)).equals(0) & (y > 0)).select(0, power)

    def apply_sign() -> Expression:
        half = y * 0.5
        signed = half.apply("floor").equals(half).select(power, -power)
        return y.apply("floor").equals(y).select(signed, math.nan)

    return power.replace_where(x < 0, apply_sign)


def is_undecided(power: Expression, *_: Expression) -> Expression:
    return power.differs(power)


def compute_exp2(x: Expression) -> Expression:
    """Split off the nearest integer, so that its power is exact."""
    form = FORMATS[x.dtype]
    limit = 2 * form.bias - 2
    k, r = reduce_argument((abs(x) > limit).select(copy_sign(x.lift(limit), x), x), 1, 0, 1)
    terms = [float(LN2**j / math.factorial(j)) for j in range(form.exp_terms + 1)]
    biased = (k + 2 * form.bias).bitcast(f"u{k.dtype}")
    half = biased >> 1
    first, second = ((e << form.fraction_bits).bitcast(x.dtype) for e in (half, biased - half))
    return evaluate_polynomial(r, terms) * first * second


def compute_cbrt(x: Expression) -> Expression:
    """Take one Newton step from exp(log |x| / 3), truncated so that its square is exact."""
    size = abs(x)
    guess = truncate_significand((size.apply("log") * (1 / 3)).apply("exp"))
    step = (size / (guess * guess) - guess) * (1 / 3)
    root = guess + (step / guess).fma(-step, step)  # with the term of second order
    return ((size > 0) & (size < math.inf)).select(copy_sign(root, x), x.equals(0).select(x * 0, x))
