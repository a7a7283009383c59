"""The scalar operations of a `Map`, each declared once for the optimizer and both back ends.

No operation has a side effect or can trap, so each may be computed speculatively.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxshim.fusion.decompose import (
    elementary,
    erf,
    gamma,
    hyperbolic,
    powers,
    threefry,
    trigonometric,
)
from jaxshim.fusion.decompose.expression import Expression, Formula
from jaxshim.fusion.ir.dtypes import DTYPES, FLOATS, INTEGERS, NUMBERS, SIGNED

# Spellings by the kinds of dtype that they apply to, such as "iu" for all integers.
type Spellings[T] = Mapping[str, T]


@dataclass(frozen=True)
class Libm:
    """A function of the C library, which takes one lane at a time.

    If there is a `formula`, the function is only called where `is_outside_domain`, which takes
    the formula's result and then the operands.
    """

    name: str
    formula: Formula | None = None
    is_outside_domain: Formula | None = None


@dataclass(frozen=True)
class Operation:
    """In a spelling, {0} is an operand, {T} its type, {R} the result's and {U} the unsigned one.

    LLVM's spelling is an instruction, the name of an intrinsic, a formula or a `Libm`.
    CUDA's is an expression or a formula.
    """

    arity: int
    dtypes: tuple[str, ...]  # of its operands; the first operand of `select` is a boolean
    llvm: Spellings[str | Formula | Libm]
    cuda: Spellings[str | Formula]
    cost: int = 1  # in machine instructions, roughly
    fold: Callable[..., Any] | None = None  # gives the same bits as the back ends
    is_commutative: bool = False
    identity: float | None = None  # the last operand that leaves the first unchanged
    absorbing: int | None = None  # the operand that is also the result
    reads_float_mode: bool = True  # whether flushing subnormal numbers can change it


@dataclass(frozen=True)
class Reduction:
    """A left fold of `step(*group, total)` over groups of `group_size` operands."""

    step: str
    group_size: int = 1
    starts_from_zero: bool = False  # as XLA's sums do, which decides the sign of a zero


def get_spelling[T](spellings: Spellings[T], dtype: str) -> T:
    return next(spelling for kinds, spelling in spellings.items() if dtype[0] in kinds)


def _declare_arithmetic(symbol: str, name: str, fold: Any, identity: float) -> Operation:
    return Operation(
        2,
        NUMBERS,
        llvm={"f": f"f{name} contract {{T}} {{0}}, {{1}}", "iu": f"{name} {{T}} {{0}}, {{1}}"},
        cuda={"f": f"({{0}} {symbol} {{1}})", "iu": f"{{T}}({{U}}({{0}}) {symbol} {{U}}({{1}}))"},
        fold=fold,
        is_commutative=name != "sub",
        identity=identity,
    )


def _declare_comparison(symbol: str, fold: Any, **predicates: str) -> Operation:
    return Operation(
        2,
        DTYPES if "iub" in predicates else NUMBERS,
        llvm={
            k: f"{'f' if k == 'f' else 'i'}cmp {x} {{T}} {{0}}, {{1}}"
            for k, x in predicates.items()
        },
        cuda={"fiub": f"-int32({{0}} {symbol} {{1}})"},
        fold=fold,
        is_commutative="iub" in predicates,
    )


def _declare_logic(symbol: str, name: str, fold: Any, identity: int) -> Operation:
    return Operation(
        2,
        (*INTEGERS, "bool"),
        llvm={"iub": f"{name} {{T}} {{0}}, {{1}}"},
        cuda={"iub": f"({{0}} {symbol} {{1}})"},
        fold=fold,
        is_commutative=True,
        identity=identity,
        absorbing=None if name == "xor" else ~identity,
    )


def _declare_extremum(name: str, fold: Any) -> Operation:
    """IEEE 754's maximum or minimum, in which NaN propagates and -0 < +0."""
    return Operation(
        2,
        NUMBERS,
        llvm={"f": f"llvm.{name}imum", "i": f"llvm.s{name}", "u": f"llvm.u{name}"},
        cuda={"fiu": f"{name}imum({{0}}, {{1}})"},
        cost=3,
        fold=lambda a, b: np.where(
            a == b, np.where(np.signbit(a) == (name == "max"), b, a), fold(a, b)
        ),
    )


def _declare_function(
    name: str, llvm: str | Formula | Libm, cost: int, arity: int = 1
) -> Operation:
    cuda = f"{name}({', '.join(f'{{{i}}}' for i in range(arity))})"
    return Operation(arity, FLOATS, {"f": llvm}, {"f": cuda}, cost)


def _declare_trigonometric(name: str, formula: Formula) -> Operation:
    return _declare_function(name, Libm(name, formula, trigonometric.is_large_angle), 40)


def _declare_formula(
    formula: Formula, cost: int, arity: int = 1, dtypes: tuple[str, ...] = FLOATS
) -> Operation:
    return Operation(arity, dtypes, {"fiu": formula}, {"fiu": formula}, cost)


def _saturate(dtype: str, x: Expression) -> Expression:
    """LLVM's own saturating conversion takes one lane at a time."""
    info = np.iinfo(dtype)
    is_too_large = x >= float(info.max + 1)
    clamped = (x > float(info.min)).select(x, (x < 0).select(float(info.min), x.lift(0)))
    return is_too_large.select(info.max, is_too_large.select(0, clamped).apply(f"truncate_{dtype}"))


def _declare_truncation(dtype: str) -> Operation:
    """The operand must fit `dtype`."""
    llvm = f"fpto{'s' if dtype in SIGNED else 'u'}i {{T}} {{0}} to {{R}}"
    return Operation(1, FLOATS, {"f": llvm}, {"f": f"{dtype}({{0}})"})


def _declare_conversion(dtype: str) -> Operation:
    """A float saturates as an integer, and NaN becomes zero. An integer wraps around."""
    if dtype in FLOATS:
        casts = {"f": "fpext" if dtype == "float64" else "fptrunc", "i": "sitofp", "u": "uitofp"}
    else:
        is_wide = dtype.endswith("64")
        casts = {"i": "sext" if is_wide else "trunc", "u": "zext" if is_wide else "trunc"}
    llvm = {kind: f"{cast} {{T}} {{0}} to {{R}}" for kind, cast in casts.items()}
    saturation = {} if dtype in FLOATS else {"f": functools.partial(_saturate, dtype)}
    return Operation(
        1,
        NUMBERS,
        llvm={**llvm, **saturation},
        cuda={"fiu": f"{dtype}({{0}})" if dtype in FLOATS else f"saturate_cast<{dtype}>({{0}})"},
        fold=lambda x: None if x.dtype.kind == "f" and dtype in INTEGERS else x.astype(dtype),
    )


def _declare_bitcast(dtype: str) -> Operation:
    return Operation(
        1,
        tuple(x for x in NUMBERS if x[-2:] == dtype[-2:]),
        llvm={"fiu": "bitcast {T} {0} to {R}"},
        cuda={"fiu": f"bit_cast<{dtype}>({{0}})"},
        fold=lambda x: x.view(dtype),
        reads_float_mode=False,
    )


def _declare_fma(formula: str | Formula, operands: str) -> Operation:
    return Operation(3, FLOATS, {"f": formula}, {"f": f"multiply_add({operands})"})


OPERATIONS: dict[str, Operation] = {
    "copy": Operation(1, DTYPES, {"fiub": lambda x: x}, {"fiub": "{0}"}, reads_float_mode=False),
    "select": Operation(
        3,
        DTYPES,
        llvm={"fiub": "select {0}, {T} {1}, {T} {2}"},
        cuda={"fiub": "({0} ? {1} : {2})"},
        reads_float_mode=False,
    ),
    "add": _declare_arithmetic("+", "add", np.add, -0.0),
    "sub": _declare_arithmetic("-", "sub", np.subtract, 0),
    "mul": _declare_arithmetic("*", "mul", np.multiply, 1),
    # a b + c, c - a b and a b - c, with one rounding if the processor has such an instruction.
    "fma": _declare_fma("llvm.fmuladd", "{0}, {1}, {2}"),
    "fnma": _declare_fma(lambda a, b, c: (-a).fma(b, c), "-{0}, {1}, {2}"),
    "fms": _declare_fma(lambda a, b, c: a.fma(b, -c), "{0}, {1}, -{2}"),
    # For these two, an integer divisor must not be 0, nor -1 if it is signed.
    "div": Operation(
        2,
        NUMBERS,
        llvm={kind: f"{x}div {{T}} {{0}}, {{1}}" for kind, x in zip("fiu", "fsu", strict=True)},
        cuda={"f": "divide({0}, {1})", "iu": "({0} / {1})"},
        cost=10,
        fold=lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
        identity=1,
    ),
    "rem": Operation(
        2,
        NUMBERS,
        llvm={"f": Libm("fmod"), "i": "srem {T} {0}, {1}", "u": "urem {T} {0}, {1}"},
        cuda={"f": "fmod({0}, {1})", "iu": "({0} % {1})"},
        cost=40,
        fold=np.fmod,
    ),
    "neg": Operation(
        1,
        NUMBERS,
        llvm={"f": "fneg {T} {0}", "iu": "sub {T} zeroinitializer, {0}"},
        cuda={"fiu": "negate({0})"},
        fold=np.negative,
        reads_float_mode=False,
    ),
    "abs": Operation(
        1,
        FLOATS + SIGNED,
        llvm={"f": "llvm.fabs", "i": lambda x: (x < 0).select(-x, x)},
        cuda={"fi": "compute_abs({0})"},
        fold=np.abs,
        reads_float_mode=False,
    ),
    "sign": Operation(
        1, NUMBERS, {"fiu": elementary.compute_sign}, {"fiu": "compute_sign({0})"}, 4
    ),
    "max": _declare_extremum("max", np.maximum),
    "min": _declare_extremum("min", np.minimum),
    "eq": _declare_comparison("==", np.equal, f="oeq", iub="eq"),
    "ne": _declare_comparison("!=", np.not_equal, f="une", iub="ne"),
    "lt": _declare_comparison("<", np.less, f="olt", i="slt", u="ult"),
    "le": _declare_comparison("<=", np.less_equal, f="ole", i="sle", u="ule"),
    "and": _declare_logic("&", "and", np.bitwise_and, -1),
    "or": _declare_logic("|", "or", np.bitwise_or, 0),
    "xor": _declare_logic("^", "xor", np.bitwise_xor, 0),
    # For these two, the distance must be less than the bit count.
    "shl": Operation(
        2,
        INTEGERS,
        llvm={"iu": "shl {T} {0}, {1}"},
        cuda={"iu": "{T}({U}({0}) << {1})"},
        fold=np.left_shift,
        identity=0,
    ),
    "shr": Operation(
        2,
        INTEGERS,
        llvm={"i": "ashr {T} {0}, {1}", "u": "lshr {T} {0}, {1}"},
        cuda={"iu": "({0} >> {1})"},
        fold=np.right_shift,
        identity=0,
    ),
    **{f"to_{dtype}": _declare_conversion(dtype) for dtype in NUMBERS},
    **{f"truncate_{dtype}": _declare_truncation(dtype) for dtype in INTEGERS},
    **{f"as_{dtype}": _declare_bitcast(dtype) for dtype in NUMBERS},
    "threefry": _declare_formula(threefry.compute_threefry, 120, 2, ("uint64",)),
    "sqrt": dataclasses.replace(_declare_function("compute_sqrt", "llvm.sqrt", 10), fold=np.sqrt),
    "floor": dataclasses.replace(_declare_function("floor", "llvm.floor", 1), fold=np.floor),
    "ceil": _declare_function("ceil", "llvm.ceil", 1),
    "round": _declare_function("round", "llvm.round", 1),
    "round_even": _declare_function("rint", "llvm.rint", 1),
    "exp": _declare_function("exp", elementary.compute_exp, 25),
    "expm1": _declare_function("expm1", elementary.compute_expm1, 30),
    "log": _declare_function("log", elementary.compute_log, 35),
    "log2": _declare_function("log2", elementary.compute_log2, 35),
    "log1p": _declare_function("log1p", elementary.compute_log1p, 40),
    "exp2": _declare_function("exp2", powers.compute_exp2, 25),
    "cbrt": _declare_function("cbrt", powers.compute_cbrt, 80),
    "pow": _declare_function("pow", Libm("pow", powers.compute_pow, powers.is_undecided), 100, 2),
    "nextafter": _declare_function("nextafter", elementary.compute_nextafter, 25, 2),
    "sin": _declare_trigonometric("sin", trigonometric.compute_sin),
    "cos": _declare_trigonometric("cos", trigonometric.compute_cos),
    "tan": _declare_trigonometric("tan", trigonometric.compute_tan),
    "sinpi": _declare_formula(trigonometric.compute_sinpi, 40),
    "cospi": _declare_formula(trigonometric.compute_cospi, 40),
    "asin": _declare_function("asin", trigonometric.compute_asin, 40),
    "acos": _declare_function("acos", trigonometric.compute_acos, 40),
    "atan": _declare_function("atan", trigonometric.compute_atan, 40),
    "atan2": _declare_function("atan2", trigonometric.compute_atan2, 45, 2),
    "sinh": _declare_function("sinh", hyperbolic.compute_sinh, 50),
    "cosh": _declare_function("cosh", hyperbolic.compute_cosh, 40),
    "tanh": _declare_function("tanh", hyperbolic.compute_tanh, 40),
    "asinh": _declare_function("asinh", hyperbolic.compute_asinh, 70),
    "acosh": _declare_function("acosh", hyperbolic.compute_acosh, 60),
    "atanh": _declare_function("atanh", hyperbolic.compute_atanh, 60),
    "erf": _declare_function("erf", erf.compute_erf, 70),
    "erfc": _declare_function("erfc", erf.compute_erfc, 70),
    "erf_inv": _declare_formula(erf.compute_erf_inv, 60),
    "lgamma": _declare_function(
        "lgamma", Libm("lgamma", gamma.compute_lgamma, gamma.is_negative), 100
    ),
    "digamma": _declare_formula(gamma.compute_digamma, 100),
    "trigamma": _declare_formula(gamma.compute_trigamma, 100),
    "zeta": _declare_formula(gamma.compute_zeta, 1200, 2),
}

REDUCTIONS = {
    "sum": Reduction("add", starts_from_zero=True),
    "dot": Reduction("fma", group_size=2, starts_from_zero=True),
    "product": Reduction("mul"),
    "maximum": Reduction("max"),
    "minimum": Reduction("min"),
    "all": Reduction("and"),
    "any": Reduction("or"),
}


def get_operation(name: str) -> Operation:
    """Return the operation `name`, or the step of the reduction `name`."""
    return OPERATIONS[REDUCTIONS[name].step if name in REDUCTIONS else name]


def get_operand_dtypes(name: str, dtype: str, count: int) -> list[str]:
    return ["bool", dtype, dtype] if name == "select" else [dtype] * count


def estimate_cost(name: str, operand_count: int) -> int:
    """Return the machine instructions for one row, roughly."""
    step_count = operand_count // REDUCTIONS[name].group_size if name in REDUCTIONS else 1
    return step_count * get_operation(name).cost


def expand_operation[T](
    name: str, operands: list[T], zero: T, apply: Callable[[str, list[T]], T]
) -> T:
    """Return `apply(name, operands)`, or the chain of such calls for a reduction."""
    if name not in REDUCTIONS:
        return apply(name, operands)
    reduction = REDUCTIONS[name]
    total, *rest = [zero, *operands] if reduction.starts_from_zero else operands
    for i in range(0, len(rest), reduction.group_size):
        total = apply(reduction.step, [*rest[i : i + reduction.group_size], total])
    return total
