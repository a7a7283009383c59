"""Reads and writes values where `storage` has put them: one at a time, or in a loop over rows."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from jaxshim.fusion.backends.llvm.function import FunctionWriter, Register
from jaxshim.fusion.backends.llvm.storage import IN_REGISTER, Storage, get_storage_dtype
from jaxshim.fusion.ir.dtypes import FLOATS
from jaxshim.fusion.ir.values import Integers, Values, ValueTable

WORKSPACE = "%workspace"


class Frame:
    """The values of one tile of `lanes` items."""

    def __init__(self, values: ValueTable, storage: Storage, lanes: int, mask_bits: int) -> None:
        self.values, self.offsets, self.lanes = values, storage.offsets, lanes
        self.writer, self._mask_bits = FunctionWriter(mask_bits), mask_bits
        self._is_variable = storage.is_variable
        self._registers: dict[int, Register] = {}
        self._variables: dict[int, Register] = {}  # with the pointer as its text

    def get_item_size(self, dtype: str) -> int:
        return get_storage_dtype(dtype, self._mask_bits).itemsize

    def _get_variable(self, value: int) -> Register:
        """Only integers and booleans stay scalar, since a float would soon be broadcast."""
        if value not in self._variables:
            dtype = self.values.get_dtype(value)
            width = 1 if dtype not in FLOATS and self.values.is_uniform(value) else self.lanes
            pointer = self.writer.allocate(self.writer.format_type(dtype, width))
            self._variables[value] = Register(pointer, dtype, width)
        return self._variables[value]

    def read(self, value: int) -> Register:
        if register := self._registers.get(value):
            return register
        dtype, offset = self.values.get_dtype(value), self.offsets[value]
        if self.values.is_constant(value):
            constant = self.writer.make_constant(self.values.get_numbers(value, dtype), dtype)
            return self._registers.setdefault(value, constant)
        if offset == IN_REGISTER:
            return self.writer.load(*self._get_variable(value))
        return self.writer.load(self.writer.offset_pointer(WORKSPACE, offset), dtype, self.lanes)

    def write(self, value: int, x: Register) -> None:
        writer, offset = self.writer, self.offsets[value]
        if offset != IN_REGISTER:
            writer.store(writer.offset_pointer(WORKSPACE, offset), writer.resize(x, self.lanes))
        elif self._is_variable[value]:
            pointer, _, width = self._get_variable(value)
            writer.store(pointer, writer.resize(x, width))
        else:
            self._registers[value] = x

    def iterate_rows(self, count: int, is_looped: bool, width: int = 1) -> Iterator["Rows"]:
        """Yield each row, or the rows of a loop whose body the caller then emits.

        For a tile of one item, a loop may take `width` rows at a time, in the lanes of a vector.
        """
        if not is_looped:
            yield from (Rows(self, np.array([[i]]), None) for i in range(count))
            return
        whole = count // width * width
        for selection in (np.arange(whole).reshape(-1, width), np.arange(whole, count)[None]):
            if selection.size:
                is_single = len(selection) == 1
                with (
                    contextlib.nullcontext()
                    if is_single
                    else self.writer.emit_loop(len(selection)) as index
                ):
                    yield Rows(self, selection, index)


class Rows:
    """The rows of an instruction that are current. `selection[index]` has their numbers."""

    def __init__(self, frame: Frame, selection: Integers, index: str | None) -> None:
        self._frame, self._writer = frame, frame.writer
        self._selection, self._index = selection, index

    def locate(self, base: str, offsets: Integers) -> str:
        """Return the address at the current row's entry of `offsets`, in bytes from `base`."""
        return self._locate_selected(base, offsets[self._selection[:, 0]])

    def _locate_selected(self, base: str, offsets: Integers) -> str:
        writer, first = self._writer, int(offsets[0])
        if not (steps := np.diff(offsets)).any():
            return writer.offset_pointer(base, first)
        if (steps == steps[0]).all():
            distance = writer.compute(f"mul nsw i64 {self._index}, {steps[0]}")
        else:
            entry_type = "i32" if np.ptp(offsets) < 2**31 else "i64"
            table = writer.add_table((offsets - first).tolist(), entry_type)
            entry = writer.compute(f"getelementptr {entry_type}, ptr {table}, i64 {self._index}")
            distance = writer.compute(f"load {entry_type}, ptr {entry}")
            if entry_type == "i32":
                distance = writer.compute(f"sext i32 {distance} to i64")
        return writer.offset_pointer(writer.offset_pointer(base, distance), first)

    def read(self, column: Values) -> Register:
        frame, selected = self._frame, column[self._selection]
        first = int(selected[0, 0])
        if selected.size == 1 or (selected == first).all():
            return frame.read(first)
        return self.load(WORKSPACE, frame.offsets[column], frame.values.get_dtype(first))

    def write(self, column: Values, x: Register) -> None:
        if self._selection.size == 1:
            self._frame.write(int(column[self._selection[0, 0]]), x)
        else:
            self.store(WORKSPACE, self._frame.offsets[column], x)

    def _split_into_runs(self, offsets: Integers, dtype: str) -> tuple[Sequence[Integers], int]:
        """Return the offsets of each access for the current rows, and the width of each."""
        selected, lanes = offsets[self._selection], self._frame.lanes
        if (np.diff(selected) == self._frame.get_item_size(dtype) * lanes).all():
            return [selected[:, 0]], selected.shape[1] * lanes
        return list(selected.T), lanes

    def load(self, base: str, offsets: Integers, dtype: str) -> Register:
        runs, width = self._split_into_runs(offsets, dtype)
        if all(np.array_equal(run, runs[0]) for run in runs[1:]):
            runs = runs[:1]
        return self._writer.join_lanes(
            [self._writer.load(self._locate_selected(base, x), dtype, width) for x in runs]
        )

    def store(self, base: str, offsets: Integers, x: Register) -> None:
        writer, (runs, width) = self._writer, self._split_into_runs(offsets, x.dtype)
        for i, run in enumerate(runs):
            part = writer.resize(x, width) if len(runs) == 1 else writer.extract_lane(x, i)
            writer.store(self._locate_selected(base, run), part)
