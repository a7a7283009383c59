"""The hyperbolic functions and their inverses, in forms that neither cancel nor overflow early."""

import math

from jaxshim.fusion.decompose.elementary import copy_sign, reduce_exp
from jaxshim.fusion.decompose.expression import Expression

_HUGE = 2.0**30  # beyond which 1 is negligible beside a square


def _compute_half_exp(size: Expression) -> tuple[Expression, Expression]:
    """Return exp(size) / 2 and expm1(size)."""
    rest, first, second = reduce_exp(size)
    scale = first * second
    return rest.fma(first, first) * (second * 0.5), rest.fma(scale, scale - 1)


def compute_sinh(x: Expression) -> Expression:
    half, grown = _compute_half_exp(abs(x))
    small = (abs(x) < 0.5).select(
        (grown / (grown + 1)).fma(grown * -0.5, grown), (grown + grown / (grown + 1)) * 0.5
    )
    return copy_sign(abs((abs(x) > 20).select(half, small)), x)


def compute_cosh(x: Expression) -> Expression:
    half, _ = _compute_half_exp(abs(x))
    return half + 0.25 / half


def compute_tanh(x: Expression) -> Expression:
    size = abs(x)
    rest, first, second = reduce_exp((size > 20).select(20, size) * 2)
    scale = first * second
    grown = rest.fma(scale, scale - 1)
    return copy_sign(abs(grown / (grown + 2)), x)


def _compute_logarithmic_form(size: Expression, usual: Expression) -> Expression:
    """Return log1p(`usual`), or log(2 `size`) where `usual` could overflow."""
    is_huge = size > _HUGE
    logarithm = is_huge.select(size - 1, usual).apply("log1p")
    return is_huge.select(logarithm + math.log(2), logarithm)


def compute_asinh(x: Expression) -> Expression:
    size = abs(x)
    usual = size + size * size / (size.fma(size, 1).apply("sqrt") + 1)
    return copy_sign(abs(_compute_logarithmic_form(size, usual)), x)


def compute_acosh(x: Expression) -> Expression:
    t = (x < 1).select(math.nan, x - 1)
    return _compute_logarithmic_form(x, t + t.fma(t, t * 2).apply("sqrt"))


def compute_atanh(x: Expression) -> Expression:
    size = abs(x)
    ratio = size * 2 / (1 - size)
    usual = (size > 1).select(math.nan, (size < 0.5).select(ratio.fma(size, size * 2), ratio))
    return copy_sign(abs(usual.apply("log1p") * 0.5), x)
