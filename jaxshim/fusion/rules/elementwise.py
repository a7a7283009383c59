"""Elementwise primitives that are one operation of the IR, or that have parameters."""

import functools
import itertools
import math
import operator

import numpy as np

from jaxshim.fusion.decompose.elementary import make_total_order_key
from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.frontend.graph import Node, UnsupportedError
from jaxshim.fusion.frontend.idioms import find_mask_operand
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.dtypes import NUMBERS, get_bit_count
from jaxshim.fusion.ir.values import Values
from jaxshim.fusion.rules.rule import EITHER, EVERY, FIRST, Item, Labels, label_aligned, rule

_ON_BOOLEANS = {"max": "or", "min": "and", "add": "or", "mul": "and"}


def convert(builder: Builder, x: Values, source: str, target: str) -> Values:
    result: Values = Expression(builder, x, source).convert(target).handle
    return result


def get_operation_name(name: str, dtype: str) -> str:
    return _ON_BOOLEANS.get(name, name) if dtype == "bool" else name


def compare(builder: Builder, name: str, dtype: str, a: Values, b: Values) -> Values:
    if dtype == "bool" and name in ("lt", "le"):
        dtype, a, b = "int32", *(convert(builder, x, dtype, "int32") for x in (a, b))
    return builder.apply(name, dtype, a, b)


def apply_mask(builder: Builder, dtype: str, mask: Values, x: Values) -> Values:
    zero = builder.make_constant(0, dtype)
    return builder.apply("select", dtype, builder.apply("ne", dtype, mask, zero), x, zero)


@rule("add add_any sub", label_aligned, "map", EVERY)
@rule("neg", label_aligned, "map", FIRST)
@rule("abs sign max min and or xor sqrt floor ceil", label_aligned, "map")
@rule("log2 tanh sin cos tan", label_aligned, "function")
@rule("exp2 cbrt pow nextafter sinpi cospi asin acos atan atan2", label_aligned, "function")
@rule("sinh cosh asinh acosh atanh erf erfc erf_inv lgamma digamma", label_aligned, "function")
@rule("zeta", label_aligned, "library")
def _lower_operation(builder: Builder, item: Item, *operands: Values) -> Values:
    dtype, pairs = item.result_dtype, zip(operands, item.node.operands, strict=True)
    name = get_operation_name(item.node.name.removesuffix("_any"), dtype)
    return builder.apply(name, dtype, *(convert(builder, x, y.dtype, dtype) for x, y in pairs))


@rule("exp expm1 log log1p", label_aligned, "function")
def _lower_with_accuracy(builder: Builder, item: Item, x: Values) -> Values:
    """For the highest accuracy, a float32 is computed in float64."""
    dtype = item.dtype if item.params.get("accuracy") is None else "float64"
    result = builder.apply(item.node.name, dtype, convert(builder, x, item.dtype, dtype))
    return convert(builder, result, dtype, item.dtype)


@rule("mul", label_aligned, "map", EITHER)
def _lower_multiplication(builder: Builder, item: Item, *operands: Values) -> Values:
    side = find_mask_operand(item.node, math.prod(item.node.results[0].shape))
    if side is None:
        return _lower_operation(builder, item, *operands)
    return apply_mask(builder, item.dtype, operands[side], operands[1 - side])


@rule("eq ne lt le gt ge", label_aligned, "map")
def _lower_comparison(builder: Builder, item: Item, a: Values, b: Values) -> Values:
    if item.node.name[0] == "g":
        a, b = b, a
    return compare(builder, item.node.name.replace("g", "l"), item.dtype, a, b)


@rule("eq_to lt_to le_to", label_aligned, "map")
def _lower_total_order_comparison(builder: Builder, item: Item, a: Values, b: Values) -> Values:
    first, second = (make_total_order_key(Expression(builder, x, item.dtype)) for x in (a, b))
    name = item.node.name.removesuffix("_to")
    return compare(builder, name, first.dtype, first.handle, second.handle)


@rule("convert_element_type", label_aligned, "map")
def _lower_conversion(builder: Builder, item: Item, x: Values) -> Values:
    return convert(builder, x, item.dtype, item.result_dtype)


def _label_bitcast(node: Node) -> Labels:
    dtypes = node.operands[0].dtype, node.results[0].dtype
    if not set(dtypes) <= set(NUMBERS) or len(set(map(get_bit_count, dtypes))) > 1:
        raise UnsupportedError("changes the size of an entry")
    return label_aligned(node)


@rule("bitcast_convert_type", _label_bitcast, "map")
def _lower_bitcast(builder: Builder, item: Item, x: Values) -> Values:
    result: Values = Expression(builder, x, item.dtype).bitcast(item.result_dtype).handle
    return result


@rule("select_n", label_aligned, "map", [slice(1, None)])
def _lower_select(builder: Builder, item: Item, which: Values, *cases: Values) -> Values:
    chosen = np.broadcast_to(cases[0], item.shapes[0])
    for i, case in enumerate(cases[1:], 1):
        is_reached = which
        if item.dtype != "bool":
            is_reached = (Expression(builder, which, item.dtype) >= i).handle
        chosen = builder.apply("select", item.result_dtype, is_reached, case, chosen)
    return chosen


def raise_to_power(x: Expression, exponent: int) -> Expression:
    """Exponentiation by squaring."""
    squares = itertools.accumulate(
        range(abs(exponent).bit_length() - 1), lambda y, _: y * y, initial=x
    )
    factors = [y for i, y in enumerate(squares) if abs(exponent) >> i & 1]
    power = functools.reduce(operator.mul, factors) if factors else x.lift(1)
    return 1 / power if exponent < 0 else power


@rule("integer_pow", label_aligned, "map")
def _lower_integer_power(builder: Builder, item: Item, x: Values) -> Values:
    power = raise_to_power(Expression(builder, x, item.dtype), item.params["y"])
    return np.broadcast_to(power.handle, x.shape)


@rule("round", label_aligned, "map")
def _lower_round(builder: Builder, item: Item, x: Values) -> Values:
    is_even = item.params["rounding_method"].name == "TO_NEAREST_EVEN"
    return builder.apply("round_even" if is_even else "round", item.dtype, x)
