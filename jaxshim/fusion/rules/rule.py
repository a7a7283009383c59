"""What a region must know about a primitive."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxshim.fusion.decompose.expression import Expression, Formula
from jaxshim.fusion.frontend.graph import Node, Shape
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.values import Values

# As in einsum, a label for each axis of each operand, and then of each result. The primitive treats
# the indices along a label apart, or sums over them if no result has it. None marks any other axis.
type Labels = Sequence[Sequence[Hashable]]
Family = Literal["shape", "map", "function", "library", "index", "sort", "product", "factorization"]


class Item(NamedTuple):
    """A node for one item. The batch's axes stay in place, with a length of 1."""

    node: Node
    shapes: list[Shape]  # of the results

    @property
    def params(self) -> Mapping[str, Any]:
        return self.node.params

    @property
    def dtype(self) -> str:
        """Of the first operand."""
        return self.node.operands[0].dtype

    @property
    def result_dtype(self) -> str:
        return self.node.results[0].dtype


class Rule(NamedTuple):
    # From a `Builder`, an `Item` and the operands' values: those of the result, or a list of them.
    lower: Callable[..., Any]
    labels: Callable[[Node], Labels]  # raises `UnsupportedError` for a form that `lower` lacks
    family: Family
    linear: Sequence[slice]  # the groups of operands in which it is jointly linear


RULES: dict[str, Rule] = {}
EVERY = (slice(None),)
FIRST = (slice(1),)
EITHER = (slice(1), slice(1, 2))


def rule[Lower: Callable[..., Any]](
    names: str, labels: Callable[[Node], Labels], family: Family, linear: Sequence[slice] = ()
) -> Callable[[Lower], Lower]:
    def register(lower: Lower) -> Lower:
        RULES.update(dict.fromkeys(names.split(), Rule(lower, labels, family, linear)))
        return lower

    return register


def label_aligned(node: Node) -> Labels:
    """For arrays of one rank, or scalars: an axis keeps its label while it keeps its length."""
    shape = node.results[0].shape
    return [
        [i if size == shape[i] else None for i, size in enumerate(value.shape)]
        for value in node.operands + node.results
    ]


def drop_labels(labels: Labels, axes: Sequence[int]) -> Labels:
    return [[None if label in axes else label for label in each] for each in labels]


def formula_rule(
    names: str, family: Family = "map", linear: Sequence[slice] = ()
) -> Callable[[Formula], Formula]:
    """Declare an elementwise primitive by a function of expressions, without its parameters."""

    def register(formula: Formula) -> Formula:
        @rule(names, label_aligned, family, linear)
        def lower(builder: Builder, item: Item, *operands: Values) -> Values:
            pairs = zip(operands, item.node.operands, strict=True)
            result = formula(*(Expression(builder, x, value.dtype) for x, value in pairs))
            return np.broadcast_to(result.handle, item.shapes[0])

        return formula

    return register
