"""Finds the values of a loop that are sums over the batch, which each item holds a part of."""

from collections.abc import Set

from jaxshim.fusion.analysis.axes import Batch
from jaxshim.fusion.frontend.graph import Node, UnsupportedError, Value
from jaxshim.fusion.ir.dtypes import FLOATS
from jaxshim.fusion.rules import RULES


def find_linear_operands(batch: Batch, node: Node, partial_sums: Set[Value]) -> range:
    """Return the group of operands in which `node` is linear, and which has all `partial_sums`."""
    indices = range(len(node.operands))
    found = {i for i in indices if node.operands[i] in partial_sums}
    are_floats = all(value.dtype in FLOATS for value in node.results)
    if are_floats and not any(map(batch.varies, node.operands + node.results)):
        for group in RULES[node.name].linear:
            if found <= set(indices[group]):
                return indices[group]
    raise UnsupportedError("needs a sum over the batch", node)


def propagate_partial_sums(batch: Batch, loop: Node, partial_sums: set[Value]) -> None:
    """Add the values in `loop` that depend on `partial_sums`, up to a fixed point."""
    count = 0
    while count < (count := len(partial_sums)):
        for node in loop.nested:
            if node.bodies:
                partial_sums.update([y for x, y in node.list_ties() if x in partial_sums])
            elif not partial_sums.isdisjoint(node.operands):
                find_linear_operands(batch, node, partial_sums)
                partial_sums.update(node.results)
    for node in (x for x in loop.nested if x.name == "while" and partial_sums):
        if any(not partial_sums.isdisjoint(x.results) for x in node.nested):
            raise UnsupportedError("holds a sum over the batch", node)
