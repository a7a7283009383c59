"""Finds the batches of a graph, and partitions it for them in rounds.

One round takes all batches whose nodes are disjoint, so the time is linear in the graph's size,
however many regions it has.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence

from jaxshim.fusion.analysis.axes import Axis, AxisUnionFind, Batch
from jaxshim.fusion.analysis.legality import Legality
from jaxshim.fusion.backends.interface import Backend
from jaxshim.fusion.frontend.graph import LOOPS, Body, Node
from jaxshim.fusion.partition.anchors import is_anchor, list_candidate_axes
from jaxshim.fusion.partition.regions import Candidate, Partitioner
from jaxshim.fusion.partition.schedule import Schedule

_MAX_SMALL_ENTRIES = 256


def partition_graph(graph: Body, backend: Backend, is_sharded: bool) -> Schedule:
    nested = [x for outer in graph.nodes for x in outer.nested]
    for node in nested:
        node.unsupported_reason = node.unsupported_reason or backend.get_unsupported_reason(node)
    _exclude_annotated_producers(nested)
    classes, schedule = AxisUnionFind(graph), Schedule(list(graph.nodes), graph.outputs)
    producers = {value: node for node in nested for value in node.results}
    nodes_by_axis = _index_nodes_by_axis(graph, classes)
    small_nodes = [] if is_sharded else list(filter(_is_small, graph.nodes))
    pending = _list_batches(graph, classes, schedule, is_sharded)
    legalities = {batch: Legality(batch, producers) for batch in pending}
    while pending:
        remaining, claimed, candidates = set(schedule.steps), set[Node](), []
        for batch, holders in list(pending.items()):
            if remaining.isdisjoint(holders):
                del pending[batch]
                continue
            has_anchor = not all(map(legalities[batch].find_rejection, holders))
            neighbours = (
                [x for axis in batch.axes for x in nodes_by_axis[axis]]
                if batch.axes
                else small_nodes
            )
            touched = holders + neighbours * has_anchor
            nodes = [x for x in dict.fromkeys(touched) if x in remaining]
            legal = [x for x in nodes if not legalities[batch].find_rejection(x)]
            if claimed.isdisjoint(legal):
                candidates.append(Candidate(batch, legalities[batch], nodes))
                del pending[batch]
            claimed.update(legal)
        Partitioner(schedule, candidates, backend, is_sharded).form_regions()
    return schedule


def _is_small(node: Node) -> bool:
    """XLA is faster on a long array that belongs to no batch."""
    shapes = (x.shape for y in node.nested for x in y.operands + y.results)
    return not node.unsupported_reason and all(
        isinstance(size := math.prod(x), int) and size <= _MAX_SMALL_ENTRIES for x in shapes
    )


def _exclude_annotated_producers(nodes: Sequence[Node]) -> None:
    """`set_xla_metadata(x)` annotates the operation that produces `x`, which XLA must see."""
    annotated = {x.operands[0] for x in nodes if x.name == "xla_metadata_value"}
    for node in nodes:
        if not annotated.isdisjoint(node.results):
            node.unsupported_reason = "has XLA metadata"


def _index_nodes_by_axis(graph: Body, classes: AxisUnionFind) -> dict[Axis, list[Node]]:
    index = defaultdict(list)
    for node in graph.nodes:
        values = node.operands + node.results
        for root in {classes.find_root((x, i)) for x in values for i in range(len(x.shape))}:
            index[root].append(node)
    return index


def _list_batches(
    graph: Body, classes: AxisUnionFind, schedule: Schedule, is_sharded: bool
) -> dict[Batch, list[Node]]:
    """Return each batch, the most promising first, with the outermost nodes around its anchors."""
    candidates = []
    for outer, anchor in ((y, x) for y in graph.nodes for x in y.nested if is_anchor(x)):
        if anchor.unsupported_reason is not None:
            schedule.declined[anchor] = anchor.unsupported_reason
            continue
        for axes in list_candidate_axes(classes, anchor, is_sharded):
            # A matrix shows its batch more reliably than a loop, and loops gain the most.
            is_guess, size = anchor.name in LOOPS, math.prod(Batch(classes, axes).shape)
            candidates.append(((not axes, is_guess, outer.name not in LOOPS, -size), axes, outer))
    candidates.sort(key=operator.itemgetter(0))
    batches: dict[frozenset[Axis], Batch] = {}
    holders = defaultdict(list)
    for _, axes, outer in candidates:
        holders[batches.setdefault(frozenset(axes), Batch(classes, axes))].append(outer)
    return dict(holders)
