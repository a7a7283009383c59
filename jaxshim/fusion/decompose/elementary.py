"""Exponentials and logarithms to within 3 ulps, and the parts that other functions share.

They have no branches, so that they run on whole vectors. The C library has no vector form that
every platform ships.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.ir.dtypes import get_bit_count, get_signed_dtype

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    sine_terms: int
    exp_range: tuple[int, int]  # outside which exp is 0, or cosh is Inf
    angle_bits: int  # a larger angle than 2 ** angle_bits needs Payne and Hanek's reduction

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which then stands in the last bits."""
        return math.ldexp(3, self.fraction_bits - 1)


FORMATS = {
    "float32": _Format(23, 127, 7, 4, 4, (-104, 90), 10),
    "float64": _Format(52, 1023, 13, 10, 8, (-746, 711), 20),
}


def evaluate_polynomial(x: Expression, coefficients: Sequence[float]) -> Expression:
    """Apply Horner's rule to `coefficients`, which start with the constant term."""
    total = x.lift(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def evaluate_rational(x: Expression, fit: tuple[Sequence[float], Sequence[float]]) -> Expression:
    numerator = evaluate_polynomial(x, fit[0])
    return numerator / evaluate_polynomial(x, fit[1]) if len(fit[1]) > 1 else numerator


def truncate_significand(x: Expression) -> Expression:
    """Keep half of the bits, so that a product of two such numbers is exact without FMA."""
    mask = -1 << (FORMATS[x.dtype].fraction_bits // 2 + 1)
    return (x.bitcast(get_signed_dtype(x.dtype)) & mask).bitcast(x.dtype)


def has_sign_bit(x: Expression) -> Expression:
    return x.bitcast(get_signed_dtype(x.dtype)) < 0


def make_total_order_key(x: Expression) -> Expression:
    """A float's bits, as an integer, are in order once those of the negative ones are flipped."""
    if not x.dtype.startswith("float"):
        return x
    bits = x.bitcast(get_signed_dtype(x.dtype))
    return (bits < 0).select(bits ^ np.iinfo(bits.dtype).max, bits)


def copy_sign(magnitude: Expression, source: Expression) -> Expression:
    """`magnitude` must have no sign bit."""
    integer = get_signed_dtype(source.dtype)
    sign = source.bitcast(integer) & (-1 << (get_bit_count(integer) - 1))
    return (magnitude.bitcast(integer) | sign).bitcast(source.dtype)


def compute_sign(x: Expression) -> Expression:
    if x.dtype.startswith("uint"):
        return x.apply("min", 1)
    # The product flushes a subnormal number, as XLA does.
    return (x > 0).select(1, (x < 0).select(-1, x.equals(0).select(x * 0, x)))


def split_constant(constant: Fraction, bits: int, count: int) -> list[float]:
    """Return `count` terms of `constant`, of which all but the last have at most `bits` bits."""
    terms = []
    for _ in range(count - 1):
        scale = Fraction(2) ** (bits - math.frexp(constant)[1])
        terms.append(float(round(constant * scale) / scale))
        constant -= Fraction(terms[-1])
    return [*terms, float(constant)]


def reduce_argument(
    x: Expression, period: Fraction | int, quotient_bits: int, term_count: int
) -> tuple[Expression, Expression]:
    """Return the integer k and the remainder x - k `period`, by Cody and Waite's reduction.

    Invariant: k times each term of `period` but the last is exact, even without FMA.
    """
    form = FORMATS[x.dtype]
    shifted, integer = x.fma(float(1 / period), form.rounder), get_signed_dtype(x.dtype)
    k = shifted - form.rounder
    for term in split_constant(
        Fraction(period), form.fraction_bits + 1 - quotient_bits, term_count
    ):
        x = k.fma(-term, x)
    return shifted.bitcast(integer) - get_bits(form.rounder, x.dtype), x


def get_bits(number: float, dtype: str) -> int:
    return int(np.array(number, dtype).view(get_signed_dtype(dtype)))


def reduce_exp(
    x: Expression, correction: Expression | None = None
) -> tuple[Expression, Expression, Expression]:
    """Return r, s and t, such that exp(x + correction) = (1 + r) s t.

    s and t are normal powers of 2, and `correction` must be about an ulp of `x` at most.
    """
    form = FORMATS[x.dtype]
    low, high = form.exp_range
    x = (x < low).select(low, x)
    x = (x > high).select(high, x)
    k, r = reduce_argument(x, LN2, form.bias.bit_length() + 1, 2)
    r = r if correction is None else r + correction
    series = evaluate_polynomial(r, [1 / math.factorial(j) for j in range(2, form.exp_terms + 1)])
    biased = (k + 2 * form.bias).bitcast(f"u{k.dtype}")
    half = biased >> 1
    first, second = ((e << form.fraction_bits).bitcast(x.dtype) for e in (half, biased - half))
    return series.fma(r * r, r), first, second


def compute_exp(x: Expression) -> Expression:
    rest, first, second = reduce_exp(x)
    return rest.fma(first, first) * second


def compute_expm1(x: Expression) -> Expression:
    rest, first, second = reduce_exp(x)
    scale = first * second
    small = x.equals(0).select(x, rest.fma(scale, scale - 1))
    return (x > 40).select(rest.fma(first, first) * second, small)


def reduce_log(x: Expression) -> tuple[Expression, Expression]:
    """Return k and f, such that x = 2ᵏ (1 + f) exactly and √½ <= 1 + f < √2."""
    form, unsigned = FORMATS[x.dtype], f"u{get_signed_dtype(x.dtype)}"
    is_subnormal = x < float(np.finfo(x.dtype).tiny)
    bits = is_subnormal.select(x * 2.0**form.fraction_bits, x).bitcast(unsigned)
    threshold = get_bits(math.sqrt(0.5), x.dtype)
    shifted = bits + (get_bits(1, x.dtype) - threshold)
    f = ((shifted & (2**form.fraction_bits - 1)) + threshold).bitcast(x.dtype) - 1
    biased = ((shifted >> form.fraction_bits) + get_bits(form.rounder, x.dtype)).bitcast(x.dtype)
    bias = x.lift(form.rounder + form.bias)
    return biased - is_subnormal.select(form.rounder + form.bias + form.fraction_bits, bias), f


def compute_log(x: Expression, is_binary: bool = False) -> Expression:
    """With x = 2ᵏ (1 + f) and s = f / (2 + f), log(1 + f) = 2 atanh s, whose series is short."""
    form, (k, f) = FORMATS[x.dtype], reduce_log(x)
    s, half_square = f / (f + 2), f * f * 0.5
    z = s * s
    series = evaluate_polynomial(z, [2 / (2 * j + 1) for j in range(1, form.log_terms + 1)])
    correction = s * series.fma(z, half_square)
    if is_binary:
        result = (f - (half_square - correction)).fma(float(1 / LN2), k)
    else:
        high, low = split_constant(LN2, form.fraction_bits - form.bias.bit_length(), 2)
        result = k.fma(high, f - (half_square - k.fma(low, correction)))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def compute_log2(x: Expression) -> Expression:
    return compute_log(x, is_binary=True)


def compute_log1p(x: Expression) -> Expression:
    """Apply Kahan's correction for the rounding of 1 + x."""
    total = x + 1
    whole = compute_log(total)
    corrected = (abs(whole) < math.inf).select(whole + (x - (total - 1)) / total, whole)
    return total.equals(1).select(x, corrected)


def compute_nextafter(x: Expression, target: Expression) -> Expression:
    """Step through integers that are ordered as the floats are, and in which both zeros are 0."""
    integer = get_signed_dtype(x.dtype)
    start, end = (
        has_sign_bit(y).select(-abs(y).bitcast(integer), y.bitcast(integer)) for y in (x, target)
    )
    moved = start + (start < end).select(start.lift(1), -1)
    result = copy_sign(abs(moved).bitcast(x.dtype), start.equals(0).select(target, x))
    is_ordered = x.equals(x) & target.equals(target)
    return is_ordered.select(start.equals(end).select(target, result), math.nan)
