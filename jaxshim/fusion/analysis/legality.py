"""Decides which nodes a region of a batch may hold. Lowering accepts all that this does."""

from collections.abc import Mapping
from typing import NamedTuple

from jaxshim.fusion.analysis.axes import Batch
from jaxshim.fusion.analysis.early_exit import can_exit_early, find_batch_any
from jaxshim.fusion.analysis.partial_sums import propagate_partial_sums
from jaxshim.fusion.frontend.graph import Node, UnsupportedError, Value
from jaxshim.fusion.ir.dtypes import FLOATS
from jaxshim.fusion.rules import RULES

# An item's entries: in an operand of arithmetic, and in what is only moved or stepped through.
# Lowering takes time and memory for each entry, so these also bound both.
_MAX_COMPUTED_ENTRIES = 1 << 14
MAX_HELD_ENTRIES = 1 << 19
_MAX_STEPS = 2**31 - 1
_MAX_DEPTH = 32  # of loops and branches


class Rejection(NamedTuple):
    node: Node  # the one that was checked, or one inside it
    reason: str  # in words that follow the node's name


class Legality:
    """`producers` has the node that defines each value, at any depth of the graph."""

    def __init__(self, batch: Batch, producers: Mapping[Value, Node]) -> None:
        self._batch, self._producers = batch, producers
        self._rejections: dict[Node, Rejection | None] = {}

    def find_rejection(self, node: Node) -> Rejection | None:
        """Return why an outermost `node` cannot be in a region, if it cannot."""
        if node not in self._rejections:
            self._rejections[node], partial_sums = None, set[Value]()
            try:
                self._check_tree(node, 0, None, partial_sums)
                propagate_partial_sums(self._batch, node, partial_sums)
                self._batch.partial_sums |= partial_sums
            except UnsupportedError as error:
                self._rejections[node] = Rejection(error.node or node, error.reason)
        return self._rejections[node]

    def reject(self, node: Node, reason: str) -> None:
        self._rejections[node] = Rejection(node, reason)

    def _check_tree(self, node: Node, depth: int, scan: Node | None, sums: set[Value]) -> None:
        """`scan` is the innermost one around `node`. The sums that start in `node` join `sums`."""
        try:
            self._check_sizes(node, depth)
            if not node.bodies:
                self._check_labels(node, scan, sums)
                return
            self._check_ties(node)
            batch_any = find_batch_any(self._batch, node)
            self._batch.batch_anys.update([batch_any] if batch_any else [])
            for inner in (x for body in node.bodies for x in body.nodes):
                self._check_tree(inner, depth + 1, node if node.name == "scan" else scan, sums)
            if batch_any and not can_exit_early(self._batch, node, batch_any, self._find_producer):
                raise UnsupportedError("works across the batch", batch_any)
        except UnsupportedError as error:
            raise UnsupportedError(error.reason, error.node or node) from None

    def _find_producer(self, value: Value) -> Node | None:
        """Return the node that defines `value`, if it is legal by itself and has no loop."""
        node = self._producers.get(value)
        if node is None or any(x.bodies and x.name != "call" for x in node.nested):
            return None
        return None if self.find_rejection(node) else node

    def _check_sizes(self, node: Node, depth: int) -> None:
        batch = self._batch
        if node.unsupported_reason is not None:
            raise UnsupportedError(node.unsupported_reason)
        if depth > _MAX_DEPTH:
            raise UnsupportedError("is nested too deeply")
        # A long outermost scan runs in chunks.
        is_too_long = depth > 0 and batch.count_stacked_entries(node) > MAX_HELD_ENTRIES
        if is_too_long or (node.name == "scan" and node.params["length"] > _MAX_STEPS):
            raise UnsupportedError("has too many steps")
        is_held = node.bodies or RULES[node.name].family in ("shape", "index")
        values = node.operands + node.results + [x for y in node.bodies for x in y.outputs]
        sizes = list(
            map(batch.count_item_entries, set(values).difference(node.get_stacked_values()))
        )
        if (sum(sizes) > MAX_HELD_ENTRIES) if is_held else (max(sizes) > _MAX_COMPUTED_ENTRIES):
            raise UnsupportedError("has too many entries for each item")
        for value in values:
            if value.constant is not None and (
                batch.varies(value) or batch.count_item_entries(value) > _MAX_COMPUTED_ENTRIES
            ):
                raise UnsupportedError("takes a large constant")

    def _check_ties(self, node: Node) -> None:
        batch = self._batch
        for value, other in node.list_ties():
            if batch.varies(value) != batch.varies(other) or any(
                len(x.shape) > len(y.shape) and 0 in batch.locate_axes(x)
                for x, y in ((value, other), (other, value))
            ):
                raise UnsupportedError("steps along the batch")

    def _check_labels(self, node: Node, scan: Node | None, sums: set[Value]) -> None:
        batch = self._batch
        if node in batch.batch_anys:
            return
        pairs = list(zip(node.operands + node.results, batch.classes.labels[node], strict=True))
        found = {labels[i] for x, labels in pairs for i in batch.locate_axes(x) if i is not None}
        kept = {label for _, labels in pairs[len(node.operands) :] for label in labels}
        if None in found:
            raise UnsupportedError("works across the batch")
        if found - kept:
            is_float = node.results[0].dtype in FLOATS
            if not (scan and is_float) or len(found - kept) != len(batch.axes) or found & kept:
                raise UnsupportedError("sums over the batch")
            sums.update(node.results)
