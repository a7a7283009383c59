"""Live ranges of blocks, and a layout in which blocks whose ranges are disjoint share memory."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.values import Integers, Mask, Values, concatenate_values

UNUSED, FOREVER = -1, np.iinfo(np.int64).max


class LiveRanges(NamedTuple):
    """For each block, the positions of the first and the last instruction that access it."""

    starts: Integers
    ends: Integers


def _list_accessed_values(x: ir.Instruction) -> Values:
    """Return at least one value of each block that `x` accesses, apart from its bodies."""
    if isinstance(x, ir.StackAccess):
        return np.append(x.results, x.operands)
    views = x.views if isinstance(x, ir.KernelCall) else []
    return concatenate_values([x.uses, x.results, *views])


def compute_live_ranges(program: ir.Program) -> LiveRanges:
    """A block that enters a loop is live throughout it, and a constant throughout the program."""
    values = program.values
    starts, ends = np.full((2, len(values.block_dtypes)), UNUSED)
    position = 0

    def record_access(accessed: Values) -> None:
        blocks = values.get_blocks(accessed)
        starts[blocks[starts[blocks] == UNUSED]] = position
        ends[blocks] = position

    def visit_body(body: ir.Body) -> None:
        nonlocal position
        for x in body.instructions:
            position += 1
            record_access(x.operands if x.bodies else _list_accessed_values(x))
            entry = position
            if isinstance(x, ir.For):  # each step writes its own part of a stack
                for write in (y for y in x.body.instructions if isinstance(y, ir.StackWrite)):
                    record_access(write.results[:1])
            for inner in x.bodies:
                visit_body(inner)
                position += 1
                record_access(inner.outputs)
            if isinstance(x, ir.Loop):
                ends[(starts <= entry) & (ends >= entry)] = position

    visit_body(program.body)
    is_constant = values.is_constant(np.array(values.block_starts[:-1], np.int64))
    is_constant &= starts != UNUSED
    starts[is_constant], ends[is_constant] = 0, FOREVER
    return LiveRanges(starts, ends)


def allocate_first_fit(ranges: LiveRanges, sizes: Integers) -> tuple[Integers, int]:
    """Return the offset of each block, and the total size."""
    offsets, total = np.zeros(len(sizes), np.int64), 0
    live: list[tuple[int, int, int]] = []  # each block's offset, end offset and last position
    blocks = np.flatnonzero((ranges.starts != UNUSED) & (sizes > 0))
    for block in blocks[np.argsort(ranges.starts[blocks], kind="stable")].tolist():
        position, size, offset = int(ranges.starts[block]), int(sizes[block]), 0
        live = [x for x in live if x[2] >= position]
        for start, end, _ in live:
            if start - offset >= size:
                break
            offset = end
        bisect.insort(live, (offset, offset + size, int(ranges.ends[block])))
        offsets[block], total = offset, max(total, offset + size)
    return offsets, total


def preserves_strides(
    layout: Integers, views: Sequence[Integers], stacks: Sequence[Integers]
) -> bool:
    """Return whether `views` and the steps of `stacks` stay evenly spaced under `layout`.

    All three count from the start of one block. A vector must also stay contiguous.
    """
    gaps = [np.diff(layout[x], axis=i) for x in views for i in range(x.ndim)]
    gaps += [np.diff(layout[x], axis=0) for x in stacks]
    is_even = all((x == x.flat[0]).all() for x in gaps if x.size)
    return is_even and all((np.diff(layout[x]) == 1).all() for x in views if x.ndim == 1)


def make_compact_layout(is_stored: Mask) -> Integers:
    return np.cumsum(is_stored) - 1
