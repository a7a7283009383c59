"""Moves entries between the call's arrays, which hold one item after another, and the lanes."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from jaxshim.fusion.backends.llvm.access import WORKSPACE, Frame, Rows
from jaxshim.fusion.backends.llvm.function import FunctionWriter, Register
from jaxshim.fusion.backends.llvm.loops import is_looped
from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.dtypes import FLOATS
from jaxshim.fusion.ir.values import Integers

ITEMS = "%items"
_CHUNK_BYTES = 16  # shuffles are cheap within this many bytes
_ABSENT = -1


def count_located_lanes(program: ir.Program, lanes: int) -> int:
    """If a batch with one axis fills a tile, its items are consecutive and share an address."""
    is_consecutive = not program.is_sharded and len(program.batch_shape) == 1
    return 1 if is_consecutive and program.batch_shape[0] >= lanes else lanes


def emit_transfer(
    frame: Frame, program: ir.Program, x: ir.Transfer, step: str | None, vector_bytes: int
) -> None:
    """`step` is that of the innermost `For`."""
    writer, item_size, lanes = frame.writer, np.dtype(x.dtype).itemsize, frame.lanes
    shape, batch_axes = program.arrays[x.array].part_shape, program.arrays[x.array].batch_axes
    is_shared = all(axis is None for axis in batch_axes)
    located_lanes = count_located_lanes(program, lanes)
    distance = writer.compute(f"mul nsw i64 {step}, {x.stride * item_size}") if x.stride else 0
    starts = []
    for lane in range(1 if is_shared else located_lanes):
        entry = writer.offset_pointer(ITEMS, 8 * (x.array * located_lanes + lane))
        starts.append(writer.offset_pointer(writer.compute(f"load ptr, ptr {entry}"), distance))
    is_batch_minor = False
    if not is_shared and located_lanes < lanes:
        stride = math.prod(shape[batch_axes[0] :]) // program.batch_shape[0] * item_size
        is_batch_minor = stride == item_size and x.dtype != "bool"
        starts = [
            writer.offset_pointer(starts[0], lane * stride)
            for lane in range(1 if is_batch_minor else lanes)
        ]
    transfer = _Transfer(frame, x, starts)
    if is_batch_minor:
        transfer.move_vectors(1)
    elif x.dtype != "bool" and lanes == 1 and is_looped(x):
        transfer.move_vectors(vector_bytes // item_size)
    elif x.dtype != "bool" and len(starts) * item_size >= _CHUNK_BYTES:
        transfer.move_entries(transfer.move_chunks(_CHUNK_BYTES // item_size))
    else:
        transfer.move_entries(np.arange(len(x.offsets)))


def _find_chunks(
    offsets: Integers, length: int, allows_gaps: bool
) -> tuple[Integers, Integers, Integers]:
    """Cover ascending `offsets` with chunks of `length` adjacent entries, which may overlap.

    Return each chunk's offset, the row of each of its entries or `_ABSENT`, and the rows left over.
    """
    listed = offsets.tolist()
    rows_by_offset = {offset: row for row, offset in enumerate(listed)}
    firsts, chunks, singles, covered = [], [], [], set[int]()
    for row, offset in enumerate(listed):
        if row in covered:
            continue
        for first in range(offset, max(offset - length, listed[0] - 1), -1):
            chunk = [rows_by_offset.get(first + i, _ABSENT) for i in range(length)]
            new = set(chunk) - covered - {_ABSENT}
            fits = first + length - 1 <= listed[-1] and (allows_gaps or _ABSENT not in chunk)
            if fits and row in new and len(new) > 1:
                firsts.append(first)
                chunks.append(chunk)
                covered |= new
                break
        else:
            singles.append(row)
    return np.array(firsts, np.int64), np.array(chunks, np.int64), np.array(singles, np.int64)


def _transpose_chunks(writer: FunctionWriter, vectors: Sequence[Register]) -> Sequence[Register]:
    """Transpose the square matrix in each 16 bytes of `vectors`, by perfect shuffles."""
    length, width = len(vectors), vectors[0].width
    half = length // 2
    masks = [
        [
            start + part + i // 2 + i % 2 * width
            for start in range(0, width, length)
            for i in range(length)
        ]
        for part in (0, half)
    ]
    for _ in range(half.bit_length()):
        vectors = [
            writer.shuffle(vectors[i], vectors[i + half], mask)
            for i in range(half)
            for mask in masks
        ]
    return vectors


class _Transfer:
    """`starts` has the address of each lane's item, or only one if all lanes share the array."""

    def __init__(self, frame: Frame, x: ir.Transfer, starts: Sequence[str]) -> None:
        self._frame, self._writer, self._starts = frame, frame.writer, starts
        self._is_load, self._is_looped = isinstance(x, ir.Load), is_looped(x)
        self._values, self._dtype = x.results if self._is_load else x.operands, x.dtype
        self._offsets, self._item_size = x.offsets, np.dtype(x.dtype).itemsize

    def move_vectors(self, width: int) -> None:
        """Move `width` entries at a time, if the lanes of each entry are adjacent in the array."""
        offsets = self._offsets * self._item_size
        for rows in self._frame.iterate_rows(len(offsets), self._is_looped, width):
            if self._is_load:
                rows.write(self._values, rows.load(self._starts[0], offsets, self._dtype))
            else:
                rows.store(self._starts[0], offsets, rows.read(self._values))

    def move_entries(self, selected: Integers) -> None:
        writer, values, offsets = (
            self._writer,
            self._values[selected],
            self._offsets[selected] * self._item_size,
        )
        for rows in self._frame.iterate_rows(len(selected), self._is_looped):
            pointers = [rows.locate(start, offsets) for start in self._starts]
            if self._is_load:
                x = writer.join_lanes(list(map(self._load_entry, pointers)))
                rows.write(values, writer.resize(x, self._frame.lanes) if x.dtype in FLOATS else x)
            else:
                x = rows.read(values)
                for lane, pointer in enumerate(pointers):
                    self._store_entry(pointer, writer.extract_lane(x, lane))

    def _load_entry(self, pointer: str) -> Register:
        writer = self._writer
        if self._dtype != "bool":
            return writer.load(pointer, self._dtype, 1)
        byte = Register(
            writer.emit(f"zext i8 {writer.emit(f'load i8, ptr {pointer}')} to i32"), "int32", 1
        )
        return writer.apply("ne", "int32", byte, writer.make_constant(0, "int32"))

    def _store_entry(self, pointer: str, x: Register) -> None:
        writer = self._writer
        if self._dtype != "bool":
            writer.store(pointer, x)
        else:
            writer.lines.append(
                f"store i8 {writer.emit(f'zext {writer.get_predicate(x)} to i8')}, ptr {pointer}"
            )

    def move_chunks(self, length: int) -> Integers:
        """Move `length` adjacent entries at a time, and return the rows that remain."""
        firsts, chunks, singles = _find_chunks(self._offsets, length, allows_gaps=self._is_load)
        for i, rows in enumerate(self._frame.iterate_rows(len(firsts), self._is_looped)):
            pointers = [rows.locate(start, firsts * self._item_size) for start in self._starts]
            if self._is_load:
                self._write_chunk(rows, chunks, i, self._load_chunk(pointers, length))
            else:
                self._store_chunk(pointers, [rows.read(self._values[x]) for x in chunks.T])
        return singles

    def _load_chunk(self, pointers: Sequence[str], length: int) -> Sequence[Register]:
        writer, vectors = self._writer, []
        for i in range(length):
            parts = [writer.load(pointer, self._dtype, length) for pointer in pointers[i::length]]
            while len(parts) > 1:
                parts = [
                    writer.shuffle(a, b, range(2 * a.width)) for a, b in itertools.batched(parts, 2)
                ]
            vectors += parts
        return _transpose_chunks(writer, vectors)

    def _write_chunk(
        self, rows: Rows, chunks: Integers, index: int, entries: Sequence[Register]
    ) -> None:
        for column, x in zip(chunks.T, entries, strict=True):
            if self._is_looped:  # an absent entry is discarded at the start of the workspace
                offsets = self._frame.offsets[self._values[column]]
                rows.store(WORKSPACE, np.where(column == _ABSENT, 0, offsets), x)
            elif column[index] != _ABSENT:
                rows.write(self._values[column], x)

    def _store_chunk(self, pointers: Sequence[str], entries: Sequence[Register]) -> None:
        writer, length = self._writer, len(entries)
        vectors = _transpose_chunks(writer, [writer.resize(x, len(pointers)) for x in entries])
        for lane, pointer in enumerate(pointers):
            start = lane // length * length
            writer.store(
                pointer, writer.shuffle(vectors[lane % length], None, range(start, start + length))
            )
