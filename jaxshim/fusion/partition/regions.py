"""Forms the regions of some batches in a schedule.

A region takes in every node that keeps the items of its batch apart, as long as no path leaves the
region and comes back.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxshim.fusion.analysis.axes import Batch
from jaxshim.fusion.analysis.legality import MAX_HELD_ENTRIES, Legality, Rejection
from jaxshim.fusion.backends.interface import Backend, Times
from jaxshim.fusion.frontend.graph import LOOPS, Node, Value
from jaxshim.fusion.lower.arrays import describe_array
from jaxshim.fusion.lower.lowering import lower_region
from jaxshim.fusion.partition import heuristics
from jaxshim.fusion.partition.anchors import is_anchor
from jaxshim.fusion.partition.schedule import Region, Schedule, Step
from jaxshim.fusion.passes.pipeline import optimize_program

# A shorter axis of a loop is likely its state vector, so the reason with no batch is reported.
_MIN_REPORTED_BATCH = 32


class Candidate(NamedTuple):
    batch: Batch
    legality: Legality
    nodes: list[Node]  # that have an axis of the batch, or else that are small or hold its anchors


class _Draft(NamedTuple):
    nodes: list[Node]
    operands: list[Value]
    results: list[Value]
    times: Times


class Partitioner:
    """The legal nodes of the `candidates` must be disjoint."""

    def __init__(
        self,
        schedule: Schedule,
        candidates: Sequence[Candidate],
        backend: Backend,
        is_sharded: bool,
    ) -> None:
        self._schedule, self._candidates = schedule, {x.batch: x for x in candidates}
        self._backend, self._is_sharded = backend, is_sharded
        self._outputs = set(schedule.outputs)
        self._positions = {step: i for i, step in enumerate(schedule.steps)}
        self._producers = {value: step for step in schedule.steps for value in step.results}
        self._users: dict[Value, list[Step]] = defaultdict(list)
        for step in schedule.steps:
            for value in step.operands:
                self._users[value].append(step)
        self._isolated: set[Node] = set()  # loops whose results go through memory
        self._parts: dict[Node, Node] = {}  # for a node after a cut, the first one after it
        self._members: dict[Step, Batch] = {}
        self._rematerializable: dict[tuple[Batch, Step], bool] = {}
        for candidate in candidates:
            self._split_long_scans(candidate)

    def form_regions(self) -> None:
        """A group that is trimmed or cut changes the levels, so all groups then form again."""
        outcomes: dict[tuple[Node, ...], Region | str | None] = {}
        while True:
            levels = self._assign_levels()
            groups = [x for x in self._list_groups(levels) if self._list_anchors(x)]
            for group in groups:
                outcomes[group] = outcomes.get(group) or self._compile_group(group)
            if all(outcomes[group] for group in groups):
                break
        regions: dict[Step, Region] = {}
        for group in groups:
            if isinstance(outcome := outcomes[group], Region):
                regions.update(dict.fromkeys(group, outcome))
            elif outcome:
                for anchor in self._list_anchors(group):
                    self._schedule.declined.setdefault(anchor, outcome)
        self._record_rejections()
        if regions:
            order = sorted(self._schedule.steps, key=lambda x: (levels[x], x in self._members))
            self._schedule.steps = self._remove_dead_steps(regions.get(x, x) for x in order)

    def _find_rejection(self, batch: Batch, node: Node) -> Rejection | None:
        return self._candidates[batch].legality.find_rejection(node)

    def _reject(self, batch: Batch, nodes: Iterable[Node], reason: str) -> None:
        for node in nodes:
            self._candidates[batch].legality.reject(node, reason)

    def _is_temporary(self, value: Value) -> bool:
        return value in self._producers and value not in self._outputs

    def _split_long_scans(self, candidate: Candidate) -> None:
        batch = candidate.batch
        for node in candidate.nodes:
            if (
                self._find_rejection(batch, node)
                or batch.count_stacked_entries(node) <= MAX_HELD_ENTRIES
            ):
                continue
            moved = [x for x in node.operands if x.constant is None] + node.results
            times = self._backend.estimate_times(batch, [node], moved)
            if not heuristics.is_profitable(heuristics.list_work([node]), times):
                self._reject(batch, [node], "is as fast in XLA")
                continue
            self._reject(batch, [node], "has too many steps")
            if length := heuristics.choose_chunk_length(batch, node, self._is_temporary):
                self._schedule.chunk_lengths.setdefault(node, length)

    def _record_rejections(self) -> None:
        """The most promising batch is tried first, so the first reason for a node is kept."""
        declined = self._schedule.declined
        for batch, _, nodes in self._candidates.values():
            is_short = bool(batch.axes) and math.prod(batch.shape) < _MIN_REPORTED_BATCH
            for node in filter(is_anchor, nodes):
                rejection = self._find_rejection(batch, node)
                if not rejection or node in declined or (is_short and node.name in LOOPS):
                    continue
                cause, reason = rejection
                declined[node] = f"holds {cause.name}, which {reason}"
                declined[cause] = reason

    def _assign_levels(self) -> dict[Step, int]:
        """Set `_members`. A level counts how often a path has left a region, so each is convex."""
        self._members, self._rematerializable = {}, {}
        for batch, _, nodes in self._candidates.values():
            for node in nodes:
                if not self._find_rejection(batch, node):
                    self._members[node] = batch
        levels: dict[Step, int] = {}
        last_effect = 0
        for step in self._schedule.steps:
            edges = [(self._producers[x], x) for x in step.operands if x in self._producers]
            if isinstance(step, Node) and step not in self._members:
                self._join_producer(step, edges)
            level = max(
                (levels[x] + self._leaves_region(x, value, step) for x, value in edges), default=0
            )
            if isinstance(step, Node) and step.equation.effects:  # which keep their order
                level = last_effect = max(level, last_effect)
            levels[step] = level
        return levels

    def _join_producer(self, node: Node, edges: Sequence[tuple[Step, Value]]) -> None:
        """Let work that the whole batch shares stay in the region that computes its operand."""
        for producer, value in edges:
            batch = self._members.get(producer)
            if (
                batch
                and batch.axes
                and self._is_internal(producer, value, node)
                and not self._find_rejection(batch, node)
            ):
                self._members[node] = batch
                return

    def _is_internal(self, producer: Step, value: Value, user: Step) -> bool:
        """Return whether a region that has the member `producer` may pass `value` to `user`."""
        assert isinstance(producer, Node)
        return (
            isinstance(user, Node)
            and producer not in self._isolated
            and value not in self._members[producer].partial_sums
            and self._parts.get(producer) is self._parts.get(user)
        )

    def _leaves_region(self, producer: Step, value: Value, user: Step) -> bool:
        batch = self._members.get(producer)
        return batch is not None and not (
            self._members.get(user) is batch and self._is_internal(producer, value, user)
        )

    def _list_groups(self, levels: dict[Step, int]) -> list[tuple[Node, ...]]:
        """Return the members of each level that values connect."""
        members = [x for x in self._schedule.steps if isinstance(x, Node) and x in self._members]
        parents: dict[Step | None, Step | None] = {node: node for node in members}

        def find_root(node: Step | None) -> Step | None:
            while parents[node] is not node:
                parents[node] = parents[parents[node]]
                node = parents[node]
            return node

        for node in members:
            for producer in map(self._producers.get, node.operands):
                if (
                    producer is not None
                    and producer in parents
                    and levels[producer] == levels[node]
                ):
                    parents[find_root(producer)] = find_root(node)
        groups = defaultdict(list)
        for node in members:
            groups[find_root(node)].append(node)
        return list(map(tuple, groups.values()))

    def _list_anchors(self, group: Sequence[Node]) -> list[Node]:
        """Return those of the group's own batch."""
        batch = self._members[group[0]]
        anchors = (x for node in group for x in node.nested if is_anchor(x))
        if batch.axes:
            return [x for x in anchors if any(map(batch.varies, x.results))]
        # One item gains too little to pay for its compilation, unless it is in a loop.
        return list(anchors) if any(x.name in LOOPS for y in group for x in y.nested) else []

    def _is_rematerializable(self, batch: Batch, step: Step | None) -> bool:
        """Return whether a region does better to repeat `step` than to read its results."""
        if not isinstance(step, Node):
            return False
        if (batch, step) not in self._rematerializable:
            self._rematerializable[batch, step] = (
                heuristics.is_cheap(step)
                and not self._find_rejection(batch, step)
                and heuristics.saves_loads(batch, step)
                # Any other member's result may never leave its own region.
                and all(
                    self._is_rematerializable(batch, x)
                    for x in map(self._producers.get, step.operands)
                    if x in self._members
                )
            )
        return self._rematerializable[batch, step]

    def _draft_region(self, batch: Batch, group: Sequence[Node]) -> _Draft:
        own, chosen, pending = set(group), set(group), list(group)
        while pending:
            for producer in map(self._producers.get, pending.pop().operands):
                if producer not in chosen and self._is_rematerializable(batch, producer):
                    assert isinstance(producer, Node)
                    chosen.add(producer)
                    pending.append(producer)
        nodes = sorted(chosen, key=self._positions.__getitem__)
        read = (x for node in nodes for x in node.get_call_operands() if x.constant is None)
        operands = [x for x in dict.fromkeys(read) if self._producers.get(x) not in chosen]
        made = (x for node in group for x in node.results)
        results = [x for x in made if x in self._outputs or not own.issuperset(self._users[x])]
        times = self._backend.estimate_times(batch, nodes, operands + results)
        return _Draft(nodes, operands, results, times)

    def _compile_group(self, group: Sequence[Node]) -> Region | str | None:
        """Return the region, or why there is none, or None after trimming or cutting `group`."""
        batch, is_sharded = self._members[group[0]], self._is_sharded
        work = heuristics.list_work(group)
        if heuristics.is_single_call(work, group):
            return "has nothing around it to fuse"
        nodes, operands, results, times = self._draft_region(batch, group)
        outer = heuristics.find_prologue_and_epilogue(batch, group, self._producers)
        if outer := {x for x in outer if not self._is_rematerializable(batch, x)}:
            core = self._draft_region(batch, [x for x in group if x not in outer]).times
            if core.fused - core.unfused < min(times.fused - times.unfused, 0):
                self._reject(batch, outer, "is faster in XLA")
                return None
        if not results or not heuristics.is_profitable(work, times):
            return "is as fast in XLA"
        sums = batch.partial_sums
        if is_sharded and any(None in batch.locate_axes(x) for x in results if x not in sums):
            return "has a result that a sharded batch shares"
        inputs = [describe_array(batch, x, is_sharded, False) for x in operands]
        outputs = [describe_array(batch, x, is_sharded, x in sums) for x in results]
        if value := heuristics.find_oversized_value(nodes, inputs + outputs, self._is_temporary):
            adjacent = (
                x for x in nodes if value in (x.results if value in results else x.operands)
            )
            self._reject(batch, adjacent, "would need too large a buffer")
            return None
        program = lower_region(
            batch, nodes, inputs, outputs, self._backend.choose_options(batch), is_sharded
        )
        optimize_program(program)
        if (executable := self._backend.assemble(program, times.fused)) is None:
            self._cut_group(batch, group)
            return None
        reasons = self._list_boundary_reasons(batch, group)
        return Region(nodes, batch, inputs, outputs, executable, times.fused, reasons)

    def _cut_group(self, batch: Batch, group: Sequence[Node]) -> None:
        """First after its loops, and then in two. A lone node is left for JAX to open."""
        if len(group) == 1:
            self._reject(batch, group, "is too large for one region")
        elif loops := {node for node in group if node.name in LOOPS} - self._isolated:
            self._isolated |= loops
        else:
            second = group[heuristics.find_narrowest_cut(group) :]
            self._parts.update(dict.fromkeys(second, second[0]))

    def _list_boundary_reasons(self, batch: Batch, group: Sequence[Node]) -> list[Rejection]:
        neighbours = {self._producers.get(x) for node in group for x in node.operands}
        neighbours.update(y for node in group for x in node.results for y in self._users[x])
        nodes = sorted(
            (x for x in neighbours if isinstance(x, Node)), key=self._positions.__getitem__
        )
        return [rejection for x in nodes if (rejection := self._find_rejection(batch, x))]

    def _remove_dead_steps(self, order: Iterable[Step]) -> list[Step]:
        """Keep each region once, and drop the steps that only its nodes used."""
        used, steps = set(self._outputs), []
        for step in reversed(dict.fromkeys(order)):
            if not used.isdisjoint(step.results) or (
                isinstance(step, Node) and step.equation.effects
            ):
                used.update(step.operands)
                steps.append(step)
        return steps[::-1]
