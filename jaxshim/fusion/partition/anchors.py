"""A region grows from an anchor: a factorization, a product of small matrices, or a loop."""

import math
from collections.abc import Sequence
from typing import Any

from jaxshim.core.regions import MAX_BATCH_AXES
from jaxshim.fusion.analysis.axes import Axis, AxisUnionFind
from jaxshim.fusion.frontend.graph import LOOPS, Node
from jaxshim.fusion.rules import RULES
from jaxshim.fusion.rules.factorizations import get_batch_rank

MAX_ENTRIES = 48 * 48  # of a small matrix
# A further axis joins the batch unless that is this long already, and the axis this short.
_LONG_BATCH, _SHORT_AXIS = 32, 16


def has_small_matrices(name: str, params: Any, shapes: Sequence[Sequence[Any]]) -> bool:
    """Return whether a primitive with operands of these shapes is an anchor."""
    if name not in RULES or RULES[name].family not in ("product", "factorization"):
        return False
    if not all(isinstance(x, int) and x > 0 for shape in shapes for x in shape):
        return False
    if name != "dot_general":
        matrices = (x for x in shapes if len(x) > 1 and name != "lu_pivots_to_permutation")
        return all(math.prod(x[-2:]) <= MAX_ENTRIES for x in matrices)
    (summed, _), batched = params["dimension_numbers"]
    count, depth = (math.prod(shapes[0][i] for i in axes) for axes in (batched[0], summed))
    sizes = [math.prod(shape) // count for shape in shapes]
    return count > 1 and 1 < depth < max(sizes) <= MAX_ENTRIES


def is_matrix_anchor(node: Node) -> bool:
    return has_small_matrices(node.name, node.params, [x.shape for x in node.operands])


def is_anchor(node: Node) -> bool:
    return node.name in LOOPS or is_matrix_anchor(node)


def list_candidate_axes(classes: AxisUnionFind, anchor: Node, is_sharded: bool) -> list[list[Axis]]:
    """Return the sets of axes that may be the anchor's batch, the most promising first."""
    if anchor.name not in LOOPS:
        is_product, result = anchor.name == "dot_general", anchor.results[0]
        rank = (
            len(anchor.params["dimension_numbers"][1][0]) if is_product else get_batch_rank(anchor)
        )
        return [_choose_axes(classes, [(result, i) for i in range(rank)], is_sharded)]
    if is_sharded:  # any axis of a loop may be sharded, and must not be gathered into one item
        return []
    # `vmap` puts its axis first in a loop's carries, and second in its stacked results.
    carry_count = anchor.get_scan_counts()[1] if anchor.name == "scan" else len(anchor.results)
    leading = (
        [(value, i) for i in range(j >= carry_count, len(value.shape))]
        for j, value in enumerate(anchor.results)
    )
    arrays = sorted(filter(None, leading), key=lambda axes: (-_get_length(axes[0]), -len(axes)))
    if not arrays:
        return [[]]
    return [_choose_axes(classes, arrays[0][:count], is_sharded) for count in (2, 1, 0)]


def _get_length(axis: Axis) -> int:
    value, index = axis
    return value.shape[index]


def _choose_axes(classes: AxisUnionFind, axes: Sequence[Axis], is_sharded: bool) -> list[Axis]:
    """Return the longest of `axes`, since every further one makes fewer nodes fit."""
    chosen: list[Axis] = []
    for axis in sorted(axes, key=_get_length, reverse=True)[:MAX_BATCH_AXES]:
        is_short, length = math.prod(map(_get_length, chosen)) < _LONG_BATCH, _get_length(axis)
        if length > 1 and (is_sharded or is_short or length > _SHORT_AXIS):
            chosen.append(axis)
    return list(dict.fromkeys(classes.find_root(axis) for axis in axes if axis in chosen))
