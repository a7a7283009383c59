"""Marks the values that XLA's simplifier treats as more than numbers, so that regions can too.

Programs come to rely on it, since it decides whether a result is finite. `mask * x` is zero
wherever the mask is false, even if `x` is NaN there, as a missing observation is.
"""

import math
from collections.abc import Iterable

from jaxshim.fusion.frontend.graph import Node, Value

# XLA sees through some of these. It never does through a broadcast or a slice.
_REARRANGING = {"copy", "stop_gradient", "name", "pvary", "reshape", "squeeze", "transpose"}


def mark_masks(nodes: Iterable[Node]) -> None:
    """Sets `is_mask`."""
    for node in nodes:
        if node.name == "call":
            _propagate_masks(node.get_call_operands(), node.bodies[0].inputs)
        for body in node.bodies:
            mark_masks(body.nodes)
        if node.name == "call":
            _propagate_masks(node.bodies[0].outputs, node.results)
        elif node.name == "convert_element_type":
            (source,), (result,) = node.operands, node.results
            if source.dtype == result.dtype:
                _propagate_masks([source], [result])
            elif source.dtype == "bool":
                result.is_mask = result.dtype.startswith("float")
        elif node.name in _REARRANGING:
            node.results[0].is_mask = node.operands[0].is_mask


def _propagate_masks(sources: Iterable[Value], targets: Iterable[Value]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.is_mask = source.is_mask


def find_mask_operand(product: Node, count: int) -> int | None:
    """Which of its operands is a mask with an entry for each of its `count` multiplications."""
    masks = (i for i, x in enumerate(product.operands) if x.is_mask)
    return next((i for i in masks if math.prod(product.operands[i].shape) == count), None)
