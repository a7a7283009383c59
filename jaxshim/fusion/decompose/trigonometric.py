"""The trigonometric functions and their inverses, without branches."""

import math
from fractions import Fraction

from jaxshim.fusion.decompose import coefficients
from jaxshim.fusion.decompose.elementary import (
    FORMATS,
    copy_sign,
    evaluate_polynomial,
    evaluate_rational,
    has_sign_bit,
    reduce_argument,
    split_constant,
)
from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.ir.dtypes import get_bit_count

_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")


def is_large_angle(_: Expression, x: Expression) -> Expression:
    return abs(x) > 2.0 ** FORMATS[x.dtype].angle_bits


def _evaluate_series(r: Expression) -> tuple[Expression, Expression]:
    """Return sin r and cos r, where |r| <= π/4, by Taylor's series."""
    z, terms = r * r, range(1, FORMATS[r.dtype].sine_terms + 2)
    sine = evaluate_polynomial(z, [(-1) ** j / math.factorial(2 * j + 1) for j in terms[:-1]])
    cosine = evaluate_polynomial(z, [1, *((-1) ** j / math.factorial(2 * j) for j in terms)])
    return sine.fma(r * z, r), cosine


def _reduce_angle(x: Expression) -> tuple[Expression, Expression, Expression]:
    """Return k, sin r and cos r, where x = k π/2 + r."""
    k, r = reduce_argument(x, _HALF_PI, FORMATS[x.dtype].angle_bits, 4)
    sine, cosine = _evaluate_series(r)
    return k, x.equals(0).select(x, sine), cosine


def _select_quadrant(k: Expression, sine: Expression, cosine: Expression) -> Expression:
    """Return sin(k π/2 + r)."""
    sign = (k & 2) << (get_bit_count(k.dtype) - 2)
    return ((k & 1).equals(0).select(sine, cosine).bitcast(k.dtype) ^ sign).bitcast(sine.dtype)


def compute_sin(x: Expression) -> Expression:
    return _select_quadrant(*_reduce_angle(x))


def compute_cos(x: Expression) -> Expression:
    k, sine, cosine = _reduce_angle(x)
    return _select_quadrant(k + 1, sine, cosine)


def compute_tan(x: Expression) -> Expression:
    k, sine, cosine = _reduce_angle(x)
    is_even = (k & 1).equals(0)
    return is_even.select(sine, -cosine) / is_even.select(cosine, sine)


def _split_half_pi(dtype: str) -> list[float]:
    return split_constant(_HALF_PI, FORMATS[dtype].fraction_bits + 1, 2)


def _compute_shifted_sinpi(x: Expression, quadrants: int) -> Expression:
    """Return sin(π |x| + `quadrants` π/2), with no negative zero. The reduction is exact."""
    size, (high, low) = abs(x), _split_half_pi(x.dtype)
    k, r = reduce_argument(size - (size * 0.5).apply("floor") * 2, Fraction(1, 2), 3, 1)
    result = _select_quadrant(k + quadrants, *_evaluate_series(r.fma(2 * high, r * (2 * low))))
    return result.equals(0).select(0, result)


def compute_sinpi(x: Expression) -> Expression:
    result = _compute_shifted_sinpi(x, 0)
    return has_sign_bit(x).select(-result, result)


def compute_cospi(x: Expression) -> Expression:
    return _compute_shifted_sinpi(x, 1)


def _add_quadrants(angle: Expression, count: Expression) -> Expression:
    """Return `angle` + `count` π/2, where `count` is 0, 1 or 2."""
    high, low = _split_half_pi(angle.dtype)
    return count.fma(high, count.fma(low, angle))


def _compute_small_atan(x: Expression) -> Expression:
    """`x` must be in [0, 1]."""
    z = x * x
    return evaluate_rational(z, coefficients.ATAN[x.dtype]).fma(x * z, x)


def compute_atan(x: Expression) -> Expression:
    size = abs(x)
    is_steep = size > 1
    angle = _compute_small_atan(is_steep.select(1 / size, size))
    return copy_sign(abs(is_steep.select(_add_quadrants(-angle, x.lift(1)), angle)), x)


def compute_atan2(y: Expression, x: Expression) -> Expression:
    """Reduce to the first octant."""
    height, width, is_left = abs(y), abs(x), has_sign_bit(x)
    is_steep = height > width
    ratio = is_steep.select(width, height) / is_steep.select(height, width)
    ratio = height.equals(width).select((width > 0).convert(x.dtype), ratio)  # 0/0 and Inf/Inf
    angle = _compute_small_atan(ratio)
    count = is_steep.select(1, is_left.select(x.lift(2), 0))
    return copy_sign(abs(_add_quadrants((is_steep ^ is_left).select(-angle, angle), count)), y)


def _reduce_asin(x: Expression) -> tuple[Expression, Expression]:
    """Return whether |x| > 1/2, and then acos |x| = 2 asin √((1 - |x|) / 2), or else asin |x|."""
    size = abs(x)
    is_large = size > 0.5
    z = is_large.select(size.fma(-0.5, 0.5), x * x)
    s = is_large.select(z.apply("sqrt") * 2, size)
    return is_large, evaluate_rational(z, coefficients.ASIN[x.dtype]).fma(s * z, s)


def compute_asin(x: Expression) -> Expression:
    is_large, angle = _reduce_asin(x)
    high, low = _split_half_pi(x.dtype)
    return copy_sign(abs(is_large.select((high - angle) + low, angle)), x)


def compute_acos(x: Expression) -> Expression:
    (is_large, angle), is_negative = _reduce_asin(x), x < 0
    count = is_large.select(is_negative.select(x.lift(2), 0), 1)
    return _add_quadrants((is_large ^ is_negative).select(angle, -angle), count)
