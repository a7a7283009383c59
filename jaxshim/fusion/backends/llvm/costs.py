"""Rough times for a region, fused and not, so that none is fused at a loss.

They are nanoseconds on one core with vectors of 8 floats, fitted to an AMD Zen 3. They never depend
on the machine, so that a program's regions, and so its rounding, do not either.
"""

import math
from collections.abc import Iterable, Sequence

from jaxshim.fusion.analysis.axes import Batch
from jaxshim.fusion.backends.interface import Times
from jaxshim.fusion.backends.llvm.loops import MAX_UNROLLED_ROWS
from jaxshim.fusion.backends.llvm.tiles import count_interleaved_vectors
from jaxshim.fusion.frontend.graph import LOOPS, Body, Node, Value
from jaxshim.fusion.rules import RULES
from jaxshim.fusion.rules.factorizations import estimate_node_work, get_batch_rank, get_call
from jaxshim.fusion.rules.sorting import get_sorted_length

_LANES = 8
_CUSTOM_CALL = 400  # with the buffers around it
_BUFFER = 50  # for XLA to fill or read one more, and for the handler to check it
_TRANSPOSITION = 1.5  # to move one entry of a tile between an array and the lanes
_OPERATION = 0.25  # on a vector in a register
_THREEFRY_SCALE = 3  # over another function
_STEPS_OF_WHILE = 10
# For one vector, and for the wait on one result, by family.
_THROUGHPUT = {"map": _OPERATION, "function": 5, "library": 12 * _LANES}
_LATENCY = {"shape": 0, "map": 1.2, "function": 14, "library": 20, "index": 3, "product": 5}

_XLA_EQUATION = 8  # its part of the launch of a kernel
# XLA compiles a loop of up to this many equations, on short arrays, to one kernel with no launches.
_XLA_MAX_SINGLE_KERNEL = 60
_XLA_VECTOR = 0.4  # for an elementwise operation
_XLA_ENTRY = 0.35  # for an operation that it cannot vectorize, since an axis is short
_XLA_THREEFRY = 300
_XLA_SCALAR_FUNCTIONS = ("sin", "cos", "tan", "pow", "atan2", "lgamma", "digamma")
_XLA_FREE_SHAPES = ("reshape", "squeeze", "copy", "stop_gradient", "broadcast_in_dim", "iota")
# For each row of a lone matrix, the time of a call's steps that vectors do not speed up.
_SERIAL_IN_ROW = 50
_SERIAL_IN_ROW_OF = {"triangular_solve": 5, "trsm": 5, "lu": 35, "potrf": 75}


def estimate_times(batch: Batch, nodes: Sequence[Node], moved: Iterable[Value]) -> Times:
    fused, unfused = _estimate_nodes(batch, nodes, _XLA_EQUATION)
    transfers = sum(_BUFFER + _estimate_transfer(batch, value) for value in moved)
    return Times(_CUSTOM_CALL + fused + transfers, unfused)


def _count_vectors(count: int, value: Value) -> int:
    return math.ceil(count * max(value.item_size, 4) / (4 * _LANES))


def _count_tiles(batch: Batch, value: Value) -> int:
    return _count_vectors(math.prod(batch.shape), value) if batch.axes else 1


def _count_operations(batch: Batch, value: Value) -> float:
    """Return the vector instructions for all entries. Without a batch, long arrays fill them."""
    entries = batch.count_item_entries(value)
    if not batch.axes and entries > MAX_UNROLLED_ROWS:
        return 2 * _count_vectors(entries, value)
    return _count_tiles(batch, value) * entries


def _estimate_transfer(batch: Batch, value: Value) -> float:
    is_transposed = batch.varies(value) and len(value.shape) - 1 not in batch.locate_axes(value)
    return _count_operations(batch, value) * (_TRANSPOSITION if is_transposed else 2 * _OPERATION)


def _estimate_nodes(batch: Batch, nodes: Iterable[Node], launch: float) -> Times:
    """`launch` is XLA's overhead for each equation."""
    fused = unfused = 0.0
    for node in nodes:
        if node.bodies:
            times = _estimate_control_flow(batch, node)
        elif node.is_constant or 0 in node.results[0].shape:
            continue
        else:
            times = _estimate_primitive(batch, node)
            unfused += launch * (RULES[node.name].family != "shape")
        fused, unfused = fused + times.fused, unfused + times.unfused
    return Times(fused, unfused)


def _estimate_control_flow(batch: Batch, node: Node) -> Times:
    is_one_kernel = (
        not batch.axes and node.name in LOOPS and len(node.nested) <= _XLA_MAX_SINGLE_KERNEL
    )
    inner = (x for body in node.bodies for x in body.nodes)
    fused, unfused = _estimate_nodes(batch, inner, 0 if is_one_kernel else _XLA_EQUATION)
    if node.name not in LOOPS:
        return Times(fused, unfused)
    steps, body = node.params.get("length", _STEPS_OF_WHILE), node.bodies[-1]
    carries = body.outputs[: node.get_scan_counts()[1]] if node.name == "scan" else body.outputs
    if node.name == "while" and node.bodies[0].outputs[0].shape:  # finished items keep their state
        vectors = sum(_count_operations(batch, x) for x in carries)
        fused, unfused = fused + _OPERATION * vectors, unfused + _BUFFER * len(carries) + vectors
    for value in node.get_stacked_values():
        fused += 2 * _OPERATION * _count_operations(batch, value) / steps
        unfused += math.prod(value.shape) / steps * _XLA_ENTRY * batch.varies(value)
    latency = _estimate_latency(node, body, carries)
    tiles = _count_tiles(batch, carries[0]) if carries else 1
    vectors_per_tile = count_interleaved_vectors(fused / tiles / _OPERATION, tiles)
    return Times(
        steps * max(fused, latency * tiles / vectors_per_tile), steps * max(unfused, latency)
    )


def _estimate_latency(loop: Node, body: Body, carries: Sequence[Value]) -> float:
    """Return the longest chain of dependent operations from one step's carries to the next's."""
    start = loop.get_scan_counts()[0] if loop.name == "scan" else len(body.inputs) - len(carries)
    times = dict.fromkeys(body.inputs[start : start + len(carries)], 0.0)
    for node in body.nodes:
        if ready := [times[x] for x in node.operands if x in times]:
            latency = 0 if node.bodies else _LATENCY.get(RULES[node.name].family, 0)
            times.update(dict.fromkeys(node.results, max(ready) + latency))
    return max((times.get(x, 0) for x in carries), default=0)


def _estimate_primitive(batch: Batch, node: Node) -> Times:
    family, result = RULES[node.name].family, node.results[0]
    largest = max(node.operands + node.results, key=batch.count_item_entries)
    operations, total = _count_operations(batch, largest), math.prod(largest.shape)
    if family == "shape":
        is_free = node.name in _XLA_FREE_SHAPES or not batch.axes
        return Times(
            0, sum(math.prod(x.shape) for x in node.results) * (0.02 if is_free else _XLA_ENTRY)
        )
    if family in _THROUGHPUT:
        fused, vectors = operations * _THROUGHPUT[family], _count_vectors(total, largest)
        if family == "library" or node.name in _XLA_SCALAR_FUNCTIONS:
            lane_count = _LANES if family == "library" and not batch.axes else 1
            return Times(fused / lane_count, total * (10 if family == "library" else 2.5))
        if family == "function" and node.name.startswith(
            ("random_", "threefry")
        ):  # which XLA computes in a loop
            return Times(fused * _THREEFRY_SCALE, _XLA_THREEFRY + total * 4)
        if family == "function":
            return Times(fused, vectors * _THROUGHPUT[family])
        is_flat = all(x.shape in (largest.shape, ()) for x in node.operands + node.results)
        return Times(
            fused, vectors * _XLA_VECTOR if is_flat or total < _LANES else total * _XLA_ENTRY / 2
        )
    tiles, entries = _count_tiles(batch, largest), batch.count_item_entries(largest)
    if family == "sort":
        length = get_sorted_length(node)
        fused = entries * (length + 3 * len(node.operands))
        return Times(tiles * fused, 100 + total * 3 * math.log2(length))
    if family == "index":
        is_read = node.name in ("gather", "dynamic_slice")
        is_scatter = node.name.startswith("scatter")
        moved = result if is_read else node.operands[2 if is_scatter else 1]
        indices = node.operands[1:2] if is_scatter else node.operands[1 if is_read else 2 :]
        each = (
            0
            if all(x.is_constant for x in indices)
            else 4
            if any(map(batch.varies, indices))
            else 1
        )
        fused = tiles * each * batch.count_item_entries(moved)
        if each and not is_read:  # it may have to copy the array
            fused += operations * _OPERATION
        return Times(fused, math.prod(moved.shape) * (1 if batch.axes else _XLA_ENTRY))
    return (_estimate_product if family == "product" else _estimate_factorization)(batch, node)


def _estimate_product(batch: Batch, node: Node) -> Times:
    (summed, _), (batched, _) = node.params["dimension_numbers"]
    (a, b), (c,) = node.operands, node.results
    depth = math.prod(a.shape[i] for i in summed)
    item_depth = math.prod(batch.get_item_shape(a)[i] for i in summed)
    scale = 2 if c.is_complex else 1  # beyond the size of its entries
    fused = scale * _OPERATION * _count_operations(batch, c) * item_depth
    work = scale * _count_vectors(math.prod(c.shape) * depth, c)
    if batched:
        return Times(fused, 50 + 20 * math.prod(a.shape[i] for i in batched) + 0.4 * work)
    # One large product is efficient, but it must pass over its arrays.
    traffic = sum(_count_vectors(math.prod(x.shape), x) for x in (a, b, c))
    return Times(fused, 0.2 * work + (50 + 2 * traffic if batch.axes else 0.2 * traffic))


def _estimate_factorization(batch: Batch, node: Node) -> Times:
    rank, last = get_batch_rank(node), node.operands[-1]
    order, work = estimate_node_work(node)
    one = 10 + 8 * order + 0.35 * work
    fused = _count_tiles(batch, last) * math.prod(batch.get_item_shape(last)[:rank]) * one
    entries = sum(math.prod(value.shape[rank:]) for value in node.operands + node.results)
    matrices = math.prod(last.shape[:rank])
    serial = order * _SERIAL_IN_ROW_OF.get(get_call(node).routine.name, _SERIAL_IN_ROW)
    alone = min(one, one / 6 + serial)
    in_lanes = _count_vectors(matrices, last) * (one + _TRANSPOSITION * entries)
    return Times(fused, _CUSTOM_CALL + min(matrices * alone, in_lanes))
