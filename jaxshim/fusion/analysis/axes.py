"""Follows axes through a graph.

Axes that a primitive gives one label are the same axis, whatever their lengths. A batch is a few of
the classes that this makes.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from jaxshim.fusion.frontend.graph import Body, Node, Shape, UnsupportedError, Value
from jaxshim.fusion.ir.dtypes import DTYPES
from jaxshim.fusion.rules import RULES, Labels
from jaxshim.fusion.rules.complex import find_complex_rule, has_complex_values
from jaxshim.fusion.rules.narrow_integers import check_narrow_integers

type Axis = tuple[Value, int]


class AxisUnionFind:
    """The classes of the axes in a graph. It also sets each node's `unsupported_reason`."""

    def __init__(self, graph: Body) -> None:
        self._parents: dict[Axis, Axis] = {}
        self.labels: dict[Node, Labels] = {}
        for node in (x for outer in graph.nodes for x in outer.nested):
            try:
                self._add_node(node)
            except UnsupportedError as error:
                node.unsupported_reason = error.reason
                self._join_equal_shapes(node)

    def find_root(self, axis: Axis) -> Axis:
        root = axis
        while root in self._parents:
            root = self._parents[root]
        while axis != root:
            self._parents[axis], axis = root, self._parents[axis]
        return root

    def _join(self, axis: Axis, other: Axis) -> None:
        if (root := self.find_root(axis)) != (other_root := self.find_root(other)):
            self._parents[other_root] = root

    def _join_equal_shapes(self, node: Node) -> None:
        """Pass axes through an unsupported elementwise node, so one batch spans both its sides."""
        arrays = [value for value in node.operands + node.results if value.shape]
        if not node.bodies and all(value.shape == arrays[0].shape for value in arrays):
            for value in arrays[1:]:
                for i, size in enumerate(value.shape):
                    if isinstance(size, int) and size > 1:
                        self._join((arrays[0], i), (value, i))

    def _add_node(self, node: Node) -> None:
        _check_types(node)
        if node.bodies:
            if node.name == "while":  # which `vmap` gives a condition for each item
                (condition,) = node.bodies[0].outputs
                for result in node.results:
                    for i in range(len(condition.shape)):
                        self._join((condition, i), (result, i))
            for value, other in node.list_ties():
                for i in range(1, 1 + min(len(value.shape), len(other.shape))):
                    self._join((value, len(value.shape) - i), (other, len(other.shape) - i))
            return
        check_narrow_integers(node)
        if has_complex_values(node):
            find_complex_rule(node)
        self.labels[node] = RULES[node.name].labels(node)
        firsts: dict[Hashable, Axis] = {}
        for value, labels in zip(node.operands + node.results, self.labels[node], strict=True):
            for i, label in enumerate(labels):
                if label is not None and value.shape[i] > 1:
                    self._join(firsts.setdefault(label, (value, i)), (value, i))


def _check_types(node: Node) -> None:
    values = node.operands + node.results
    if node.unsupported_reason is not None:
        raise UnsupportedError(node.unsupported_reason)
    if node.equation.effects:
        raise UnsupportedError("has a side effect")
    if not node.bodies and node.name not in RULES:
        raise UnsupportedError("has no fusion rule")
    for value in values + [x for body in node.bodies for x in body.outputs]:
        if value.dtype not in DTYPES and not value.is_complex:
            raise UnsupportedError(f"works on {value.dtype}")
        if not all(isinstance(size, int) for size in value.shape):
            raise UnsupportedError("has a symbolic shape")
    if node.name == "scan" and node.params["length"] == 0:
        raise UnsupportedError("has no steps")
    if node.name == "while" and 0 in node.bodies[0].outputs[0].shape:
        raise UnsupportedError("has an empty condition")
    if any(0 in value.shape for value in values) and not _accepts_empty_arrays(node):
        raise UnsupportedError("works on an empty array")


def _accepts_empty_arrays(node: Node) -> bool:
    if node.bodies:
        return True
    is_idle = all(0 in value.shape for value in node.results)
    return is_idle or node.name in ("dot_general", "reduce_sum", "concatenate", "pad", "split")


@dataclass(eq=False)
class Batch:
    classes: AxisUnionFind
    axes: Sequence[Axis]  # the root of each of its classes
    # Inside a loop a sum over the batch is deferred: each item holds its own partial sum. That
    # lasts through linear operations, and XLA adds up the partial sums after the region.
    partial_sums: set[Value] = field(default_factory=set)
    # The `any` over the batch in a loop's test, which each tile may take alone.
    batch_anys: set[Node] = field(default_factory=set)
    _located: dict[Value, tuple[list[int | None], Shape]] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        return tuple(value.shape[i] for value, i in self.axes)

    def _locate(self, value: Value) -> tuple[list[int | None], Shape]:
        if value not in self._located:
            roots = [self.classes.find_root((value, i)) for i in range(len(value.shape))]
            if any(roots.count(axis) > 1 for axis in self.axes):
                raise UnsupportedError("pairs items of the batch with one another")
            indices = [roots.index(x) if x in roots else None for x in self.axes]
            shape = tuple(1 if i in indices else size for i, size in enumerate(value.shape))
            self._located[value] = indices, shape
        return self._located[value]

    def locate_axes(self, value: Value) -> list[int | None]:
        """Return where `value` has each axis of the batch, if it has."""
        return self._locate(value)[0]

    def varies(self, value: Value) -> bool:
        return any(index is not None for index in self.locate_axes(value))

    def get_item_shape(self, value: Value) -> Shape:
        """The batch's axes stay in place, with a length of 1."""
        return self._locate(value)[1]

    def count_item_entries(self, value: Value) -> int:
        return math.prod(self.get_item_shape(value))

    def count_stacked_entries(self, node: Node) -> int:
        """Return an item's entries in all stacked operands and results of a scan, or else 0."""
        return sum(map(self.count_item_entries, node.get_stacked_values()))
