"""The stacked operands and results of scans.

A stack has a value for each entry of each step. Where it can, a step accesses the call's arrays
directly, and the stack's own instructions are then dead.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.instructions import Body, Instruction, StackRead, StackWrite
from jaxshim.fusion.ir.values import Integers, Values
from jaxshim.fusion.lower.arrays import make_load, make_store


class _Stack(NamedTuple):
    """A result of a scan."""

    block: Values
    step_values: Values
    body: Body
    write: StackWrite


class Stacks:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        # These three are indexed by block.
        self._loaded: dict[int, tuple[int, Integers]] = {}  # an operand, and each value's offset
        self._outermost: dict[int, _Stack] = {}
        # A simpler equivalent of each value of a stack: one that the loop does not change, or an
        # equal entry of the same step, perhaps in an earlier stack.
        self._equivalents: dict[int, Values] = {}

    def _locate_in_block(self, values: Values) -> tuple[int | None, Integers]:
        """Return the block that has all `values`, if any, and their indices in it."""
        table = self._builder.values
        if not table.is_in_one_block(values):
            return None, values
        block = int(table.get_blocks(values.flat[0]))
        return block, values - table.block_starts[block]

    def record_load(self, index: int, values: Values, offsets: Integers) -> None:
        self._loaded[int(self._builder.values.get_blocks(values.flat[0]))] = index, offsets.ravel()

    def read_step(
        self, dtype: str, stacked: Values, known: dict[bytes, int]
    ) -> tuple[Values, list[Instruction]]:
        """Return the values of one step of `stacked`, and what the body must start with.

        `known` has the value for each series of entries that the loop reads already.
        """
        if stacked.size == 0:
            return stacked[0], []
        block, indices = self._locate_in_block(stacked)
        if block in self._equivalents:
            stacked = self._equivalents[block][indices]
        steps = stacked.reshape(len(stacked), -1)
        part, changes, instructions = steps[0].copy(), (steps != steps[0]).any(0), []
        keys = [x.tobytes() for x in steps.T[changes]]
        series = dict(zip(keys, steps.T[changes], strict=True))
        if not known.keys() >= series.keys():
            values, instruction = self._read_series(dtype, np.column_stack([*series.values()]))
            known.update(zip(series, values.tolist(), strict=True))
            instructions.append(instruction)
        part[changes] = [known[x] for x in keys]
        return part.reshape(stacked.shape[1:]), instructions

    def _read_series(self, dtype: str, stacked: Values) -> tuple[Values, Instruction]:
        builder = self._builder
        is_uniform = bool(builder.values.is_uniform(stacked).all())
        part = builder.add_block(stacked.shape[1:], dtype, builder.depth + 1, is_uniform)
        block, indices = self._locate_in_block(stacked)
        if block in self._loaded:
            index, offsets = self._loaded[block]
            if (stride := _find_stride(offsets[indices])) is not None:
                return part, make_load(index, dtype, part, offsets[indices[0]], stride)
        if block is None or (stride := _find_stride(stacked)) is None:
            stacked, stride = builder.copy_to_block(stacked, dtype), part.size
        return part, StackRead(
            dtype=dtype, results=part, operands=stacked[0], stride=stride, step_count=len(stacked)
        )

    def write_steps(self, blocks: Sequence[Values], outputs: Sequence[Values]) -> None:
        """Append to the current loop's body the writes of its `outputs` to their stacks."""
        builder, stacks = self._builder, list[_Stack]()
        for block, values in zip(blocks, outputs, strict=True):
            if values.size == 0:
                continue
            write = StackWrite(
                dtype=builder.values.get_dtype(block.flat[0]),
                results=block[0].ravel(),
                operands=values.ravel(),
                stride=values.size,
                step_count=len(block),
            )
            builder.emit(write, builder.depth)
            stacks.append(_Stack(block, values, builder.body, write))
            number = int(builder.values.get_blocks(block.flat[0]))
            self._equivalents[number] = self._find_equivalents(stacks).ravel()
            if builder.depth == 1:
                self._outermost[number] = stacks[-1]

    def _find_equivalents(self, stacks: Sequence[_Stack]) -> Values:
        """For the last of `stacks`. A gradient stacks a matrix again for each transpose of it."""
        values = stacks[-1].step_values.ravel()
        changes = self._builder.is_local(values)
        needed = set(values[changes].tolist())
        source = next(x for x in stacks if needed.issubset(x.write.operands.tolist()))
        held, firsts = np.unique(source.step_values, return_index=True)
        steps = source.block.reshape(len(source.block), -1)
        equivalents = np.tile(values, (len(steps), 1))
        equivalents[:, changes] = steps[:, firsts[np.searchsorted(held, values[changes])]]
        return equivalents

    def store_by_steps(self, index: int, dtype: str, values: Values, offsets: Integers) -> bool:
        """Let each step store its own part of `values`, and return True, if all steps are alike."""
        block, indices = self._locate_in_block(values)
        if block not in self._outermost or values.size % len(self._outermost[block].block):
            return False
        stack = self._outermost[block]
        order, size = np.argsort(indices, axis=None, kind="stable"), stack.step_values.size
        entries, offsets = (
            x.ravel()[order].reshape(len(stack.block), -1) for x in (indices, offsets)
        )
        stride = _find_stride(offsets)
        if stride is None or entries[0].max() >= size or (np.diff(entries, axis=0) != size).any():
            return False
        store = make_store(index, dtype, stack.step_values.ravel()[entries[0]], offsets[0], stride)
        stack.body.instructions.insert(stack.body.instructions.index(stack.write), store)
        return True


def _find_stride(steps: Integers) -> int | None:
    """Return the distance from each step to the next, if that is the same for all entries."""
    distances = np.diff(steps, axis=0)
    stride = int(distances.flat[0]) if distances.size else 0
    return stride if (distances == stride).all() else None
