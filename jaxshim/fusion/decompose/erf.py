"""The error function, its complement and its inverse, by rational approximations."""

import math

from jaxshim.fusion.decompose import coefficients
from jaxshim.fusion.decompose.elementary import (
    copy_sign,
    evaluate_rational,
    reduce_exp,
    truncate_significand,
)
from jaxshim.fusion.decompose.expression import Expression

_ERFC_UNDERFLOW = {"float32": 10.5, "float64": 27.5}


def _compute_small_erf(x: Expression) -> Expression:
    """|x| must be at most 1."""
    return evaluate_rational(x * x, coefficients.ERF[x.dtype]).fma(x, x)


def _compute_large_erfc(x: Expression) -> Expression:
    """Return erfc |x|, for |x| >= 1/2. Invariant: x² is kept in two terms, since exp magnifies."""
    size, limit = abs(x), _ERFC_UNDERFLOW[x.dtype]
    size = (size > limit).select(limit, size)
    high = truncate_significand(size)
    low = (high - size) * (high + size)
    exponent = (-high).fma(high, low)
    rest, first, second = reduce_exp(exponent, high.fma(high, exponent).fma(-1, low))
    divisor = size + size.fma(0.75, evaluate_rational(size - 0.5, coefficients.ERFC[x.dtype]))
    return rest.fma(first, first) / divisor * second


def compute_erf(x: Expression) -> Expression:
    size = abs(x)
    return copy_sign(
        abs((size < 1).select(_compute_small_erf(size), 1 - _compute_large_erfc(x))), x
    )


def compute_erfc(x: Expression) -> Expression:
    tail = _compute_large_erfc(x)
    return (abs(x) < 0.5).select(1 - _compute_small_erf(x), (x < 0).select(2 - tail, tail))


def compute_erf_inv(x: Expression) -> Expression:
    """As Giles proposed, erfinv(x) / x is a smooth function of w = -log(1 - x²), or of √w."""
    w = -((1 - x) * (1 + x)).apply("log")
    central = evaluate_rational(w, coefficients.ERF_INV[x.dtype]).fma(w, math.sqrt(math.pi) / 2 - 1)

    def compute_tail() -> Expression:
        root = w.apply("sqrt")
        ratio = root + evaluate_rational(root - 2.5, coefficients.ERF_INV_TAIL[x.dtype])
        return (w < math.inf).select(ratio, w) * x

    return x.equals(0).select(x, central.fma(x, x)).replace_where(w > 6.25, compute_tail)
