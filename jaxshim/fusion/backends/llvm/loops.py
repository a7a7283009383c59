"""Decides which instructions loop over their rows, and fuses the loops of adjacent maps.

The others are unrolled, so that their values can stay in registers. Unrolled code is faster, up to
about 6x6 matrices, but takes time to compile for each row.
"""

from dataclasses import dataclass, field

import numpy as np

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.operations import estimate_cost
from jaxshim.fusion.ir.values import Integers, Values, concatenate_values

MAX_UNROLLED_ROWS = 36
_MAX_UNROLLED_COST = 200  # in machine instructions
_MAX_UNROLLED_TRANSFER = 16  # entries, each of which is moved for every lane
_MAX_UNROLLED_WINDOWS = 4  # each of which has an address for every lane
_MIN_LOOPED_ROWS = 4


@dataclass(eq=False, kw_only=True)
class FusedLoop(ir.Instruction):
    """One loop over the rows of several maps."""

    maps: list[ir.Map]
    # Whether each map's results are used only in the loop, and so are never stored.
    is_temporary: list[bool] = field(default_factory=list)


def is_looped(x: ir.Instruction) -> bool:
    match x:
        case ir.Map():
            count = len(x.results)
            cost = count * estimate_cost(x.operation, x.operands.shape[1])
            return count > MAX_UNROLLED_ROWS or (
                count >= _MIN_LOOPED_ROWS and cost > _MAX_UNROLLED_COST
            )
        case ir.Transfer():
            return len(x.offsets) > _MAX_UNROLLED_TRANSFER
        case ir.StackAccess():
            return len(x.results) > MAX_UNROLLED_ROWS
        case ir.Gather():
            return len(x.results) > _MAX_UNROLLED_WINDOWS or x.results.size > _MAX_UNROLLED_TRANSFER
        case ir.Scatter():
            return len(x.updates) > _MAX_UNROLLED_WINDOWS or x.updates.size > _MAX_UNROLLED_TRANSFER
    return False


def gains_from_vectors(loop: FusedLoop) -> bool:
    """Return whether vectors along the rows save more than gathering scattered operands costs."""
    steps = np.hstack([np.diff(x.operands[:4], axis=0) for x in loop.maps])
    scattered_count = np.count_nonzero(~((steps == 0).all(0) | (steps == 1).all(0)))
    return bool(
        scattered_count <= sum(estimate_cost(x.operation, x.operands.shape[1]) for x in loop.maps)
    )


def fuse_loops(program: ir.Program) -> None:
    """Replace each looped map by a `FusedLoop`, which it may share with its neighbours."""
    use_counts = ir.count_uses(program)
    definition_counts = np.bincount(ir.collect_definitions(program.body.instructions))
    for body in ir.walk_bodies(program.body):
        items: list[ir.Instruction | _Group] = []
        for x in body.instructions:
            if not (isinstance(x, ir.Map) and is_looped(x)):
                items.append(x)
                continue
            if not (items and isinstance(group := items[-1], _Group) and group.accepts(x)):
                items.append(group := _Group())
            group.add(x)
        body.instructions = [
            x.finish(use_counts, definition_counts) if isinstance(x, _Group) else x for x in items
        ]


class _Group:
    """Invariant: a value that one of its maps writes is accessed only in that value's own row."""

    def __init__(self) -> None:
        self._maps: list[ir.Map] = []
        self._reads: list[Values] = []
        self._written_columns: set[bytes] = set()
        self._written: set[int] = set()
        self._read: set[int] = set()

    def accepts(self, x: ir.Map) -> bool:
        first = self._maps[0]
        if (len(x.results), x.keeps_subnormals) != (len(first.results), first.keeps_subnormals):
            return False
        for column in (x.results, *x.operands.T):
            if column.tobytes() not in self._written_columns and not self._written.isdisjoint(
                column.tolist()
            ):
                return False
        return self._read.isdisjoint(x.results.tolist()) or all(
            np.array_equal(column, x.results) or not np.isin(column, x.results).any()
            for column in self._reads
        )

    def add(self, x: ir.Map) -> None:
        self._maps.append(x)
        self._reads += list(x.operands.T)
        self._read.update(x.operands.ravel().tolist())
        self._written.update(x.results.tolist())
        self._written_columns.add(x.results.tobytes())

    def finish(self, use_counts: Integers, definition_counts: Integers) -> FusedLoop:
        keys, is_temporary, start = [column.tobytes() for column in self._reads], [], 0
        for x in self._maps:
            start += x.operands.shape[1]
            later_reads = keys[start:].count(x.results.tobytes())
            is_temporary.append(
                bool(
                    (
                        (use_counts[x.results] == later_reads) & (definition_counts[x.results] == 1)
                    ).all()
                )
            )
        return FusedLoop(
            maps=self._maps,
            is_temporary=is_temporary,
            results=concatenate_values([x.results for x in self._maps]),
            operands=concatenate_values(self._reads),
        )
