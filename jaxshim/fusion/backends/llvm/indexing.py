"""Gathers and scatters at dynamic indices. A uniform index moves all lanes at once."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxshim.fusion.backends.llvm.access import WORKSPACE, Frame, Rows
from jaxshim.fusion.backends.llvm.function import Register
from jaxshim.fusion.backends.llvm.loops import is_looped
from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.values import Integers, Values

_UNROLLED_LENGTHS = (8, 7, 6, 5, 4, 9, 10, 11, 13, 3, 2, 1)  # in order of preference


def _choose_unrolled_length(window_length: int) -> int:
    """Return how many entries of a window share the computation of its addresses."""
    return next(x for x in _UNROLLED_LENGTHS if window_length % x == 0)


def _iterate_entries(
    frame: Frame, x: ir.Gather | ir.Scatter, block: Values, starts: Values, entries: Values
) -> Iterator[tuple[Rows, Values, Sequence[Register], Sequence[str]]]:
    """Yield the rows, a column of `entries`, and the start and the address for each lane."""
    writer, item_size = frame.writer, frame.get_item_size(x.dtype)
    entry_bytes = item_size * frame.lanes
    offsets: Integers = np.broadcast_to(
        frame.offsets[block[0]] + x.offsets * entry_bytes, entries.shape
    )
    length = _choose_unrolled_length(len(x.offsets))
    starts = np.repeat(starts, len(x.offsets) // length)
    entries, offsets = entries.reshape(-1, length), offsets.reshape(-1, length)
    lanes = range(1 if frame.values.is_uniform(starts).all() else frame.lanes)
    for rows in frame.iterate_rows(len(starts), is_looped(x)):
        vector = rows.read(starts)
        indices = [writer.extract_lane(vector, lane) for lane in lanes]
        widened = (writer.compute(f"sext i32 {index.text} to i64") for index in indices)
        bases = [
            writer.offset_pointer(WORKSPACE, writer.compute(f"mul nsw i64 {i}, {entry_bytes}"))
            for i in widened
        ]
        for column, own in zip(entries.T, offsets.T, strict=True):
            yield rows, column, indices, [rows.locate(bases[i], own + i * item_size) for i in lanes]


def _load_lanes(frame: Frame, pointers: Sequence[str], dtype: str) -> Register:
    width = frame.lanes // len(pointers)
    return frame.writer.join_lanes(
        [frame.writer.load(pointer, dtype, width) for pointer in pointers]
    )


def emit_gather(frame: Frame, x: ir.Gather) -> None:
    for rows, column, _, pointers in _iterate_entries(frame, x, x.source, x.operands, x.results):
        rows.write(column, _load_lanes(frame, pointers, x.dtype))


def emit_scatter(frame: Frame, x: ir.Scatter) -> None:
    """A skipped window goes to the start of the workspace, where nothing reads it."""
    writer = frame.writer
    for rows, column, indices, pointers in _iterate_entries(
        frame, x, x.results, x.starts, x.updates
    ):
        are_skipped = (writer.compute(f"icmp slt i32 {index.text}, 0") for index in indices)
        pointers = [
            writer.emit(f"select i1 {is_skipped}, ptr {WORKSPACE}, ptr {pointer}")
            for is_skipped, pointer in zip(are_skipped, pointers, strict=True)
        ]
        update = writer.resize(rows.read(column), frame.lanes)
        if x.combiner:
            update = writer.apply(
                x.combiner, x.dtype, _load_lanes(frame, pointers, x.dtype), update
            )
        for lane, pointer in enumerate(pointers):
            writer.store(
                pointer, update if len(pointers) == 1 else writer.extract_lane(update, lane)
            )
