"""Complex arithmetic over real operations.

The IR has no complex values. A complex array is an array of real values with a last axis of two.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxshim.fusion.decompose.elementary import copy_sign
from jaxshim.fusion.decompose.expression import Emitter, Expression
from jaxshim.fusion.ir.dtypes import PART_DTYPES


class Complex(NamedTuple):
    re: Expression
    im: Expression

    def scale(self, factor: Expression | float) -> "Complex":
        return Complex(self.re * factor, self.im * factor)


def split_parts(z: Expression) -> Complex:
    """A real `z` has an imaginary part of zero."""
    if z.dtype not in PART_DTYPES:
        return Complex(z, z.lift(0))
    return Complex(*(Expression(z.emitter, z.handle[..., i], PART_DTYPES[z.dtype]) for i in (0, 1)))


def join_parts(z: Complex) -> Expression:
    handle = np.stack(np.broadcast_arrays(z.re.handle, z.im.handle), -1)
    dtype = next(name for name, part in PART_DTYPES.items() if part == z.re.dtype)
    return Expression(z.re.emitter, handle, dtype)


def select(condition: Expression, a: Complex, b: Complex) -> Complex:
    return Complex(condition.select(a.re, b.re), condition.select(a.im, b.im))


def multiply(a: Complex, b: Complex) -> Complex:
    return Complex(a.im.apply("fnma", b.im, a.re * b.re), a.im.fma(b.re, a.re * b.im))


def subtract_product(a: Complex, b: Complex, c: Complex) -> Complex:
    """Return c - a b, one product at a time, so that it is exactly zero if a = 1 and b = c."""
    re = a.im.fma(b.im, a.re.apply("fnma", b.re, c.re))
    return Complex(re, a.im.apply("fnma", b.re, a.re.apply("fnma", b.im, c.im)))


def divide(a: Complex, b: Complex) -> Complex:
    """Smith's algorithm, as a / b = (a r) / d with d real. Invariant: no entry is squared.

    Scaling r and d by 1/2 keeps both finite whenever the quotient is. Scaling them up keeps the
    precision of a tiny divisor.
    """
    is_mostly_real = abs(b.re) >= abs(b.im)
    larger, smaller = select(is_mostly_real, b, Complex(b.im, b.re))
    tiny_scale = (abs(larger) < 2.0**-65).select(2.0**64, larger.lift(1))
    scale = (abs(larger) >= 0.5).select(0.5, tiny_scale)
    is_exceptional = larger.equals(0) | (
        abs(larger).equals(math.inf) & abs(smaller).equals(math.inf)
    )
    ratio = is_exceptional.select(0, smaller / larger * scale)
    rotation = select(is_mostly_real, Complex(scale, -ratio), Complex(ratio, -scale))
    divisor = is_exceptional.select(larger, smaller.fma(ratio, larger * scale))
    return Complex(*(part / divisor for part in multiply(a, rotation)))


def _factor_magnitude(z: Complex) -> tuple[Expression, Expression]:
    """Return m and q, such that |z|² = m² (1 + q) and 0 <= q <= 1."""
    x, y = abs(z.re), abs(z.im)
    is_infinite = x.equals(math.inf) | y.equals(math.inf)
    larger = is_infinite.select(math.inf, x.apply("max", y))
    ratio = (is_infinite | larger.equals(0)).select(0, x.apply("min", y) / larger)
    return larger, ratio * ratio


def compute_abs(z: Complex) -> Expression:
    larger, q = _factor_magnitude(z)
    return larger * (q + 1).apply("sqrt")


def compute_sign(z: Complex) -> Complex:
    larger, q = _factor_magnitude(z)
    root = (q + 1).apply("sqrt")
    return select(larger.equals(0), z, Complex(*(part / larger / root for part in z)))


def compute_sqrt(z: Complex) -> Complex:
    """Kahan's formula, with t = √((|re| + |z|) / 2), taken as a product of two roots."""
    larger, q = _factor_magnitude(z)
    x = abs(z.re)
    share = (x.equals(larger) | larger.equals(math.inf)).select(1, x / larger)
    t = larger.apply("sqrt") * ((share + (q + 1).apply("sqrt")) * 0.5).apply("sqrt")
    other = abs(z.im).equals(math.inf).select(math.inf, t.equals(0).select(0, abs(z.im) / t * 0.5))
    re, im = select(z.re < 0, Complex(other, t), Complex(t, other))
    return Complex(re, copy_sign(abs(im), z.im))


def compute_exp(z: Complex) -> Complex:
    """Where exp(re) overflows, its square root is applied twice, since a part may still fit."""
    is_large = z.re > math.log(np.finfo(z.re.dtype).max)
    size = is_large.select(z.re * 0.5, z.re).apply("exp")
    re, im = (
        Complex(z.im.apply("cos"), z.im.apply("sin")).scale(size).scale(is_large.select(size, 1))
    )
    return Complex(re, z.im.equals(0).select(z.im, im))


def compute_log(z: Complex) -> Complex:
    larger, q = _factor_magnitude(z)
    return Complex(q.apply("log1p").fma(0.5, larger.apply("log")), z.im.apply("atan2", z.re))


def compute_pow(a: Complex, b: Complex) -> Complex:
    """In polar form, so that a real power of a positive number is as exact as the real `pow`."""
    log_size, angle = compute_log(a)
    is_real = b.im.equals(0)
    size = compute_abs(a).apply("pow", b.re) * is_real.select(1, (-b.im * angle).apply("exp"))
    phase = is_real.select(b.re * angle, b.im.fma(log_size, b.re * angle))
    return Complex(
        size * phase.apply("cos"), phase.equals(0).select(phase, size * phase.apply("sin"))
    )


def compute_sinh(z: Complex) -> Complex:
    return _combine_hyperbolic(z, "sinh", "cosh")


def compute_cosh(z: Complex) -> Complex:
    return _combine_hyperbolic(z, "cosh", "sinh")


def _combine_hyperbolic(z: Complex, first: str, second: str) -> Complex:
    im = z.re.apply(second) * z.im.apply("sin")
    return Complex(z.re.apply(first) * z.im.apply("cos"), z.im.equals(0).select(0, im))


def compute_sin(z: Complex) -> Complex:
    re, im = compute_sinh(Complex(-z.im, z.re))
    return Complex(im, -re)


def compute_cos(z: Complex) -> Complex:
    return compute_cosh(Complex(-z.im, z.re))


FORMULAS: dict[str, Callable[..., Complex | Expression]] = {
    "mul": multiply,
    "fnma": subtract_product,
    "div": divide,
    "eq": lambda a, b: a.re.equals(b.re) & a.im.equals(b.im),
    "ne": lambda a, b: a.re.differs(b.re) | a.im.differs(b.im),
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "conj": lambda z: Complex(z.re, -z.im),
    "square": lambda z: Complex((z.re - z.im) * (z.re + z.im), z.re * z.im * 2),
    "abs": compute_abs,
    "sign": compute_sign,
    "sqrt": compute_sqrt,
    "rsqrt": lambda z: divide(split_parts(z.re.lift(1)), compute_sqrt(z)),
    "exp": compute_exp,
    "log": compute_log,
    "pow": compute_pow,
    "sin": compute_sin,
    "cos": compute_cos,
    "sinh": compute_sinh,
    "cosh": compute_cosh,
}


class ComplexEmitter(NamedTuple):
    """Extends the IR's builder to the complex operations in `FORMULAS`, and to `select`."""

    builder: Emitter

    def make_constant(self, numbers: ArrayLike, dtype: str) -> Any:
        if dtype in PART_DTYPES:
            numbers, dtype = np.stack([np.real(numbers), np.imag(numbers)], -1), PART_DTYPES[dtype]
        return self.builder.make_constant(numbers, dtype)

    def apply(self, name: str, dtype: str, *operands: Any) -> Any:
        if dtype not in PART_DTYPES:
            return self.builder.apply(name, dtype, *operands)
        if name == "select":
            return self.builder.apply(
                name, PART_DTYPES[dtype], operands[0][..., None], *operands[1:]
            )
        result = FORMULAS[name](*(split_parts(Expression(self, x, dtype)) for x in operands))
        return (join_parts(result) if isinstance(result, Complex) else result).handle
