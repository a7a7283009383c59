"""Arithmetic on the partial sums of a sum over the batch.

An item's partial sum can be far larger than the whole sum. So that the cancellation loses no digit,
each number is a pair, along a last axis of two: a rounded sum, and the error of its roundings.
"""

from collections.abc import Sequence

import numpy as np

from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.values import Values
from jaxshim.fusion.rules import RULES, Item


def make_pairs(builder: Builder, x: Values, dtype: str) -> Values:
    return np.stack(np.broadcast_arrays(x, builder.make_constant(0, dtype)), -1)


def apply_linear_rule(
    builder: Builder, item: Item, operands: Sequence[Values], linear: range
) -> list[Values]:
    """The operands with the `linear` indices are pairs, and so are the results."""
    parts = []
    for part in (0, 1):
        arguments = (x[..., part] if i in linear else x for i, x in enumerate(operands))
        results = RULES[item.node.name].lower(builder, item, *arguments)
        parts.append(results if isinstance(results, list) else [results])
    if item.node.name in ("add", "add_any", "sub"):
        arrays = (*(x[..., 0] for x in operands), *parts[0], *parts[1])
        a, b, total, error = (Expression(builder, x, item.dtype) for x in arrays)
        parts[1] = [
            (error + _compute_rounding_error(a, -b if item.node.name == "sub" else b, total)).handle
        ]
    return [np.stack(pair, -1) for pair in zip(*parts, strict=True)]


def _compute_rounding_error(a: Expression, b: Expression, total: Expression) -> Expression:
    """Knuth's TwoSum. Invariant: a + b = total + the result, exactly, if `total` is finite."""
    b_part = total - a
    return (a - (total - b_part)) + (b - b_part)
