"""Decides where each value lives: in a register, in a variable, or in the workspace.

The workspace holds the values that a loop, a kernel or a dynamic index reaches by address. Each has
one number for each lane. Its first entry takes writes that are to be discarded, and the constants
follow that.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from jaxshim.fusion.backends.llvm.loops import FusedLoop, is_looped
from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.values import Integers, Mask, Values
from jaxshim.fusion.passes.liveness import (
    allocate_first_fit,
    compute_live_ranges,
    make_compact_layout,
    preserves_strides,
)

IN_REGISTER = -1
ALIGNMENT = 64


class Storage(NamedTuple):
    offsets: Integers  # of each value in the workspace, in bytes, or `IN_REGISTER`
    is_variable: Mask  # whether a value's definitions do not dominate its uses
    constants: bytes  # the start of the workspace
    byte_count: int


def get_storage_dtype(dtype: str, mask_bits: int) -> np.dtype[np.generic]:
    return np.dtype(f"int{mask_bits}" if dtype == "bool" else dtype)


def assign_storage(program: ir.Program, lanes: int, mask_bits: int) -> Storage:
    values, accesses = program.values, _Accesses(program)
    offsets, sizes = np.full(len(values), IN_REGISTER), np.zeros(len(values.block_dtypes), np.int64)
    constants, members = bytearray(8 * lanes), {}
    for block in np.unique(values.get_blocks(np.flatnonzero(accesses.is_stored))).tolist():
        every, dtype = (
            values.get_block_values(block),
            get_storage_dtype(values.block_dtypes[block], mask_bits),
        )
        is_stored, entry_bytes = accesses.is_stored[every], dtype.itemsize * lanes
        stored, layout = (
            every[is_stored],
            accesses.choose_layout(block, every[0], is_stored)[is_stored],
        )
        offsets[stored], size = layout * entry_bytes, (layout[-1] + 1) * entry_bytes
        if values.is_constant(every[0]):
            image = np.zeros((layout[-1] + 1, lanes), f"i{dtype.itemsize}")
            image[layout] = values.get_bits(stored)[:, None] * (
                -1 if values.block_dtypes[block] == "bool" else 1
            )
            constants += bytes(-len(constants) % entry_bytes)
            offsets[stored] += len(constants)
            constants += image.tobytes()
        else:
            sizes[block], members[block] = _round_up(size, ALIGNMENT), stored
    starts, total = allocate_first_fit(compute_live_ranges(program), sizes)
    first = _round_up(len(constants), ALIGNMENT)
    for block, stored in members.items():
        offsets[stored] += first + starts[block]
    return Storage(offsets, _find_variables(program), bytes(constants), first + total)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class _Accesses:
    """How the instructions reach each value."""

    def __init__(self, program: ir.Program) -> None:
        self._values = program.values
        self.is_stored = np.zeros(len(program.values), bool)
        self._views: dict[int, list[Values]] = defaultdict(list)  # this and the next by block
        self._stacks: dict[int, list[Values]] = defaultdict(list)
        for x in ir.walk(program.body.instructions):
            self._record_instruction(x)

    def _record_instruction(self, x: ir.Instruction) -> None:
        match x:
            case FusedLoop():
                temporaries = {
                    y.results.tobytes()
                    for y, is_temporary in zip(x.maps, x.is_temporary, strict=True)
                    if is_temporary
                }
                for column in (column for y in x.maps for column in (y.results, *y.operands.T)):
                    if np.ptp(column) and column.tobytes() not in temporaries:
                        self.is_stored[column] = True
            case ir.KernelCall():
                for view in x.views:
                    self._record_block(self._views, view)
            case ir.StackAccess():
                first_step = x.operands if isinstance(x, ir.StackRead) else x.results
                self._record_block(self._stacks, x.get_all_steps(first_step))
            case ir.Gather():
                self._record_block(self._views, x.source)
            case ir.Scatter():
                self._record_block(self._views, x.results)
        if is_looped(x):
            self.is_stored[x.uses] = self.is_stored[x.results] = True

    def _record_block(self, records: dict[int, list[Values]], values: Values) -> None:
        self.is_stored[values] = True
        records[int(self._values.get_blocks(values.flat[0]))].append(values)

    def choose_layout(self, block: int, start: int, is_stored: Mask) -> Integers:
        """Return the index of each value of `block`. Rows keep their padding for a kernel."""
        views, stacks = ([x - start for x in y[block]] for y in (self._views, self._stacks))
        compact = make_compact_layout(is_stored)
        is_matrix = any(x.ndim == 2 for x in views)
        return (
            compact
            if not is_matrix and preserves_strides(compact, views, stacks)
            else np.arange(len(is_stored))
        )


def _find_variables(program: ir.Program) -> Mask:
    instructions, use_counts = program.body.instructions, ir.count_uses(program)
    is_variable = np.bincount(ir.collect_definitions(instructions), minlength=len(use_counts)) > 1
    for guard in (x for x in ir.walk(instructions) if isinstance(x, ir.Guard)):
        is_variable[ir.find_escaping_values(guard.body, use_counts)] = True
    return is_variable
