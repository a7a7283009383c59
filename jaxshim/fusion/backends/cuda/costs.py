"""Rough times for a region, fused and not, so that none is fused at a loss.

They are nanoseconds on an H100. They never depend on the machine, so that a program's regions, and
so its rounding, do not either.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxshim.fusion.analysis.axes import Batch
from jaxshim.fusion.backends.interface import Times
from jaxshim.fusion.frontend.graph import LOOPS, Node, Value
from jaxshim.fusion.partition.anchors import is_matrix_anchor
from jaxshim.fusion.rules import RULES
from jaxshim.fusion.rules.factorizations import (
    ITERATED,
    estimate_node_work,
    get_batch_rank,
    get_call,
)
from jaxshim.fusion.rules.sorting import get_sorted_length

_LAUNCH = 3000
_BYTES = 2500  # that memory moves in a nanosecond
_OPERATIONS = 3000  # that a region does in one, on 32 bits
_PRODUCTS = 20_000  # multiply-adds, in one large product
_ROUND = 4  # for a warp to do one operation on 32 entries
_WAIT = 10  # for the result of the operation before
_STEPS_OF_WHILE = 10
_FUNCTION_ROUNDS = 8
# A loop with no matrix in it does little work on each entry, so it is this much slower once an
# item's arrays leave the registers. Past the second limit they are in global memory.
_MEMORY_SLOWDOWN, _MAX_ENTRIES_IN_REGISTERS, _MAX_ENTRIES_ON_CHIP = 12, 128, 1024
_COMPENSATION = 4  # the further cost of a partial sum
# Past these sizes, single calls have kernels that a warp cannot match.
_MAX_LU, _MAX_LU_COLUMNS, _MAX_ROWS = 32, 64, 128
_MAX_ITERATED, _MAX_ITERATED_IN_LOOP = 8, 16  # where launches cost more than they would gain
# In the whole batch. Once that takes the device several turns, Schur's long code runs up to 3.5
# times slower in a region than as a kernel of its own.
_MAX_SCHUR_ENTRIES = 2**18
_MAX_SORTED = 16  # since the kernel's source grows as the square


class _Cost(NamedTuple):
    operations: float  # for one item, in words of 32 bits
    latency: float  # of one item with a warp to itself
    unfused: float


def get_unsupported_reason(node: Node) -> str | None:
    family = RULES[node.name].family if node.name in RULES else None
    is_static = all(isinstance(x, int) for y in node.operands for x in y.shape)
    if family not in ("factorization", "sort") or not is_static:
        return None
    fits = get_sorted_length(node) <= _MAX_SORTED if family == "sort" else _fits_a_warp(node)
    return None if fits else "is faster by itself at this size"


def _fits_a_warp(node: Node) -> bool:
    name, core = get_call(node).routine.name, node.operands[-1].shape[get_batch_rank(node) :]
    if name == "gees" and math.prod(node.operands[-1].shape) > _MAX_SCHUR_ENTRIES:
        return False
    if name in ITERATED:
        in_loop = any(x.primitive.name in LOOPS for x in node.callers)
        largest = _MAX_ITERATED_IN_LOOP if in_loop else _MAX_ITERATED
        return min(core) <= largest and max(core) <= _MAX_ROWS
    if name in ("lu", "getrf", "gesv", "inv"):
        return core[0] <= _MAX_LU and core[1] <= (_MAX_LU if name == "gesv" else _MAX_LU_COLUMNS)
    return max(core) <= _MAX_ROWS


def estimate_times(batch: Batch, nodes: Sequence[Node], moved: Iterable[Value]) -> Times:
    is_streaming = not any(is_matrix_anchor(x) for node in nodes for x in node.nested)
    values, cost = list(moved), _estimate_nodes(batch, nodes, is_streaming)
    entries = sum(_count_words(x) * batch.count_item_entries(x) for x in values)
    busy = math.prod(batch.shape) * (cost.operations + 2 * entries) / _OPERATIONS
    alone = cost.latency + entries / 32 * _ROUND
    return Times(_LAUNCH + max(busy, alone, _estimate_traffic(values)), cost.unfused)


def _count_words(value: Value) -> int:
    return max(value.item_size // 4, 1)


def _estimate_traffic(values: Iterable[Value]) -> float:
    return sum(4 * _count_words(x) * math.prod(x.shape) for x in values) / _BYTES


def _estimate_nodes(batch: Batch, nodes: Iterable[Node], is_streaming: bool) -> _Cost:
    costs = [_Cost(0, 0, 0), *(_estimate_node(batch, node, is_streaming) for node in nodes)]
    return _Cost(*map(sum, zip(*costs, strict=True)))


def _estimate_node(batch: Batch, node: Node, is_streaming: bool) -> _Cost:
    if node.bodies:
        steps = {"scan": node.params.get("length", 1), "while": _STEPS_OF_WHILE}.get(node.name, 1)
        cost = _estimate_nodes(batch, (x for body in node.bodies for x in body.nodes), is_streaming)
        control = 0 if node.name == "call" else 2 * _LAUNCH
        return _Cost(
            steps * cost.operations, steps * cost.latency, steps * (cost.unfused + control)
        )
    family, values = RULES[node.name].family, node.operands + node.results
    if family == "shape" or 0 in node.results[0].shape:
        return _Cost(0, 0, _estimate_traffic(node.results) / 8)
    largest = max(values, key=batch.count_item_entries)
    operations: float = batch.count_item_entries(largest) * _count_words(largest)
    if family in ("map", "function", "library"):  # XLA fuses a few of these into each kernel
        unfused = _LAUNCH / 10 + _estimate_traffic([largest]) / 2
    elif family == "index":
        unfused = _LAUNCH / 2 + _estimate_traffic(values)
    elif family == "sort":
        operations *= 2 * get_sorted_length(node)
        unfused = _LAUNCH + _estimate_traffic(values)
    elif family == "product":
        ((summed, _), (batched, _)), (a, _, c) = node.params["dimension_numbers"], values
        operations = (
            _count_words(c)
            * batch.count_item_entries(c)
            * math.prod(batch.get_item_shape(a)[i] for i in summed)
            / 2
        )
        work = _count_words(c) * math.prod(c.shape) * math.prod(a.shape[i] for i in summed)
        matrices = math.prod(a.shape[i] for i in batched)
        # cuBLAS takes a nanosecond for any matrix, but XLA does the smallest by itself.
        each = 1 if work >= 256 * matrices else 0.15
        unfused = _LAUNCH + max(_estimate_traffic(values), work / _PRODUCTS, each * matrices)
    else:
        return _estimate_factorization(batch, node)
    rounds = operations / 32
    if is_streaming:
        is_long = batch.count_item_entries(largest) > _MAX_ENTRIES_ON_CHIP
        rounds *= _MEMORY_SLOWDOWN**is_long * _FUNCTION_ROUNDS ** (
            family in ("function", "library")
        )
        is_sum = not batch.partial_sums.isdisjoint(values)
        owned = (x for x in values if batch.varies(x) or x in batch.partial_sums)
        if is_long or any(batch.count_item_entries(x) > _MAX_ENTRIES_IN_REGISTERS for x in owned):
            operations *= _MEMORY_SLOWDOWN * _COMPENSATION**is_sum
    return _Cost(operations, _WAIT + rounds * _ROUND, unfused)


def _estimate_factorization(batch: Batch, node: Node) -> _Cost:
    (order, work), last, rank = estimate_node_work(node), node.operands[-1], get_batch_rank(node)
    operations, count = 2 * work * _count_words(last), math.prod(batch.get_item_shape(last)[:rank])
    latency = 10 * _WAIT * order + operations / 32 * _ROUND
    busy = math.prod(last.shape[:rank]) * operations / _OPERATIONS
    unfused = _LAUNCH + max(_estimate_traffic(node.operands + node.results) + busy, latency)
    return _Cost(count * operations, count * latency, unfused)
