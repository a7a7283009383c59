"""Decides where each value lives.

The threads of a team take the rows of a statement in rounds, one row each. So in a round a column
is a tuple of values, its key. A value that always comes in the same key stays with one thread, in a
register. So does one that always comes alone, of which every thread has a copy. Other values are in
shared memory, or else in the workspace, which is in global memory.

A thread alone also has arrays of its own, which the compiler turns into registers. None is indexed
by a variable: NVRTC 13 would keep those on the stack, and can give two live ones the same place.
"""

import collections
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxshim.fusion.backends.cuda.formulas import get_c_type
from jaxshim.fusion.backends.cuda.statements import (
    UNROLLED,
    Block,
    Call,
    Column,
    Rows,
    Statement,
    is_looped,
    walk_statements,
)
from jaxshim.fusion.ir.values import Integers, Values, ValueTable, get_strides
from jaxshim.fusion.passes.liveness import (
    LiveRanges,
    allocate_first_fit,
    make_compact_layout,
    preserves_strides,
)

type Key = tuple[int, ...]

_MAX_SHARED_IN_LOOPS = 64  # entries of a stack, or of a block that a loop over rows covers
_BANKS = 32
_PAIR = 2  # entries that a product reads in one load, if they are aligned
_CROWDED = 4  # threads that wait for one bank


class Space(NamedTuple):
    name: str
    dtype: str
    size: int  # for one item
    kind: str  # "local", "shared" or "global"


class StorageAssignment(NamedTuple):
    spaces: list[Space]
    space_numbers: Integers  # -1 for a register or a literal
    indices: Integers  # in that space


def make_key(values: Sequence[int]) -> Key:
    return (values[0],) if values.count(values[0]) == len(values) else tuple(values)


def assign_storage(
    table: ValueTable, statements: Sequence[Statement], ranges: LiveRanges, team: int
) -> StorageAssignment:
    accesses, starts = _Accesses(table, team), np.array(table.block_starts)
    for statement in walk_statements(statements):
        accesses.record(statement)
    is_stored = accesses.find_stored_values()
    storage = StorageAssignment([], *np.full((2, len(is_stored)), -1))
    blocks_by_space: dict[tuple[str, str, str], dict[int, Values]] = collections.defaultdict(dict)
    for block in np.unique(table.get_blocks(np.flatnonzero(is_stored))).tolist():
        values, dtype = np.arange(*starts[block : block + 2]), get_c_type(table.block_dtypes[block])
        indices = accesses.choose_layout(block, is_stored[values])
        values, indices = values[is_stored[values]], indices[is_stored[values]]
        kind = accesses.choose_kind(block, int(indices[-1]) + 1)
        storage.indices[values] = indices
        blocks_by_space[f"local{block}" if kind == "local" else f"{kind}_{dtype}", dtype, kind][
            block
        ] = values
    for (name, dtype, kind), blocks in blocks_by_space.items():
        sizes = np.zeros(len(starts) - 1, np.int64)
        sizes[list(blocks)] = [storage.indices[values[-1]] + 1 for values in blocks.values()]
        if team > 1 and kind == "shared":
            sizes += -sizes % _PAIR
        firsts, size = allocate_first_fit(ranges, sizes)
        for block, values in blocks.items():
            storage.space_numbers[values] = len(storage.spaces)
            storage.indices[values] += firsts[block]
        storage.spaces.append(Space(name, dtype, size, kind))
    return storage


class _Accesses:
    """How the statements reach each value."""

    def __init__(self, table: ValueTable, team: int) -> None:
        self._table = table
        self._starts, self._team = np.array(table.block_starts), team
        self._is_constant = table.is_constant(np.arange(self._starts[-1]))
        self._is_stored = np.zeros(self._starts[-1], bool)
        self._keys: set[Key] = set()
        self._looped: set[int] = set()  # this and the next two have blocks
        self._indexed: set[int] = set()
        self._multiplied: set[int] = set()
        self._views: dict[int, list[Values]] = collections.defaultdict(list)
        self._steps: dict[int, list[Values]] = collections.defaultdict(
            list
        )  # each with a row a step

    def record(self, statement: Statement) -> None:
        if isinstance(statement, Block):
            self._record_columns([statement.condition] if statement.condition else [])
            return
        kernel = statement.kernel if isinstance(statement, Call) else None
        for view in statement.views:
            self._record_block(self._views, view)
            block = int(self._table.get_blocks(view.flat[0]))
            if kernel not in UNROLLED:
                self._indexed.add(block)
            if kernel == "matrix_product":
                self._multiplied.add(block)
        if isinstance(statement, Rows):
            self._record_columns(statement.columns)

    def _record_block(self, records: dict[int, list[Values]], values: Values) -> None:
        self._is_stored[values] = True
        records[int(self._table.get_blocks(values.flat[0]))].append(values)

    def _record_columns(self, columns: Sequence[Column]) -> None:
        for values, is_number, shifts, start in columns:
            if shifts is not None:
                self._record_block(self._steps, shifts[:, None] + values)
            elif is_number or start is not None:
                continue
            elif is_looped(len(values), self._team) and np.ptp(values) > 0:
                self._is_stored[values] = True
                self._looped.update(np.unique(self._table.get_blocks(values)).tolist())
            elif self._team > 1:
                listed = values.tolist()
                rounds = range(0, len(listed), self._team)
                self._keys.update(make_key(listed[i : i + self._team]) for i in rounds)

    def find_stored_values(self) -> np.ndarray:
        """Those that no register can hold. A constant that comes alone is a literal."""
        counts = collections.Counter(value for key in self._keys for value in key)
        is_stored = self._is_stored.copy()
        for key in map(list, self._keys):
            has_constant = self._is_constant[key].any()
            if has_constant and len(key) == 1:
                continue
            if has_constant or self._is_stored[key].any() or max(map(counts.__getitem__, key)) > 1:
                is_stored[key] = True
        return is_stored

    def choose_kind(self, block: int, size: int) -> str:
        is_in_loop = block in self._looped or bool(self._steps[block])
        is_matrix = any(x.ndim == 2 for x in self._views[block]) and not self._steps[block]
        if is_in_loop and size > _MAX_SHARED_IN_LOOPS and not is_matrix:
            return "global"
        return "shared" if self._team > 1 or is_in_loop or block in self._indexed else "local"

    def choose_layout(self, block: int, is_stored: np.ndarray) -> Values:
        """Return the index of each value of `block`. Its views and steps stay evenly spaced."""
        views, steps = (
            [x - self._starts[block] for x in y[block]] for y in (self._views, self._steps)
        )

        plain, layouts = np.arange(len(is_stored)), [make_compact_layout(is_stored)]
        stride = max((abs(x) for view in views for x in get_strides(view)), default=0)
        stride = stride or _BANKS * (block in self._crowded_blocks)
        if self._team > 1 and stride > 0 and stride % 4 == 0:
            gap = _PAIR if block in self._multiplied else 1  # which spreads a column over banks
            layouts.insert(0, plain + plain // stride * gap)
        return next((x for x in layouts if preserves_strides(x, views, steps)), plain)

    @functools.cached_property
    def _crowded_blocks(self) -> set[int]:
        """Such as one that is read transposed."""
        crowded: list[int] = []
        for key in self._keys:
            ((_, most),) = collections.Counter(x % _BANKS for x in set(key)).most_common(1)
            crowded += key * (most >= _CROWDED)
        return set(self._table.get_blocks(np.array(crowded, np.int64)).tolist())
