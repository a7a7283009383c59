"""Elementwise primitives that are a formula over the IR's operations."""

import math

from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.decompose.gamma import compute_polygamma
from jaxshim.fusion.ir.dtypes import FLOATS, SIGNED, get_bit_count, get_signed_dtype
from jaxshim.fusion.rules.elementwise import get_operation_name
from jaxshim.fusion.rules.rule import FIRST, formula_rule

formula_rule("not")(lambda x: ~x)
formula_rule("square")(lambda x: x * x)
formula_rule("one_minus_square")(lambda x: (1 + x) * (1 - x))
formula_rule("rsqrt")(lambda x: 1 / x.apply("sqrt"))
formula_rule("logistic", "function")(lambda x: 1 / (1 + (-x).apply("exp")))
formula_rule("is_finite")(lambda x: abs(x) < math.inf)
formula_rule("fmuladd")(lambda a, b, c: a.fma(b, c))
formula_rule("polygamma", "function")(compute_polygamma)
formula_rule("log2p1", "function")(lambda x: x.apply("log1p") / math.log(2))
formula_rule("tanpi", "function")(lambda x: x.apply("sinpi") / x.apply("cospi"))
formula_rule("asinpi", "function")(lambda x: x.apply("asin") / math.pi)
formula_rule("acospi", "function")(lambda x: x.apply("acos") / math.pi)
formula_rule("atanpi", "function")(lambda x: x.apply("atan") / math.pi)
formula_rule("atan2pi", "function")(lambda y, x: y.apply("atan2", x) / math.pi)


@formula_rule("exp2m1", "function")
def _compute_exp2m1(x: Expression) -> Expression:
    return (abs(x) < 1).select((x * math.log(2)).apply("expm1"), x.apply("exp2") - 1)


@formula_rule("clamp")
def _clamp(low: Expression, x: Expression, high: Expression) -> Expression:
    return x.apply(get_operation_name("max", x.dtype), low).apply(
        get_operation_name("min", x.dtype), high
    )


@formula_rule("polynomial")
def _evaluate_polynomial(x: Expression, *coefficients: Expression) -> Expression:
    """Horner's rule."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _make_safe_divisor(b: Expression) -> Expression:
    """Replace by 1 the divisors on which a processor can trap."""
    return (b.equals(0) | b.equals(-1) if b.dtype in SIGNED else b.equals(0)).select(1, b)


@formula_rule("div", linear=FIRST)
def _divide(a: Expression, b: Expression) -> Expression:
    """As in XLA, an integer divided by zero has every bit set."""
    if a.dtype in FLOATS:
        return a / b
    quotient = b.equals(0).select(-1, a / _make_safe_divisor(b))
    return b.equals(-1).select(-a, quotient) if a.dtype in SIGNED else quotient


@formula_rule("rem", "library")
def _compute_remainder(a: Expression, b: Expression) -> Expression:
    if a.dtype in FLOATS:
        return a.apply("rem", b)
    return b.equals(0).select(a, a.apply("rem", _make_safe_divisor(b)))


def _get_unsigned_bits(x: Expression) -> Expression:
    return x.bitcast(f"u{get_signed_dtype(x.dtype)}")


def _shift_in_zeros(name: str, x: Expression, distance: Expression) -> Expression:
    """A distance of the bit count or more, or a negative one, gives zero."""
    bit_count, distance = get_bit_count(x.dtype), _get_unsigned_bits(distance)
    shifted = _get_unsigned_bits(x).apply(name, distance & (bit_count - 1))
    return (distance < bit_count).select(shifted, 0).bitcast(x.dtype)


formula_rule("shift_left")(lambda x, distance: _shift_in_zeros("shl", x, distance))
formula_rule("shift_right_logical")(lambda x, distance: _shift_in_zeros("shr", x, distance))


@formula_rule("shift_right_arithmetic")
def _shift_in_sign(x: Expression, distance: Expression) -> Expression:
    signed = get_signed_dtype(x.dtype)
    distance = _get_unsigned_bits(distance).apply("min", get_bit_count(signed) - 1)
    return (x.bitcast(signed) >> distance.bitcast(signed)).bitcast(x.dtype)
