"""Builds a program, with constant folding, value numbering and hoisting of loop invariants."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxshim.fusion.ir.dtypes import FLOATS, get_result_dtype
from jaxshim.fusion.ir.instructions import Body, Instruction, Map, make_copy
from jaxshim.fusion.ir.operations import OPERATIONS
from jaxshim.fusion.ir.values import Mask, Values, ValueTable, concatenate_values

_MAX_UNPADDED_ROWS = 16
_IDEMPOTENT = ("select", "and", "or")  # with equal operands, these give that operand

type _Row = tuple[int, ...]  # of operands
type _Level = tuple[int, bool]  # the depth of a value's scope, and whether it varies between items


class LoweringOptions(NamedTuple):
    """The forms that suit a back end."""

    has_float_indices: bool  # whether its kernels take pivots and `info` in the matrix's dtype
    pads_rows: bool  # so that the entries of a column fall into many sets of the cache
    # A longer `Map` stays whole and regular. Each row of a shorter one is numbered by itself.
    max_scalarized_rows: int
    max_unrolled_multiplications: int  # of a product
    max_inlined_order: int  # of a factorization
    max_inlined_work: int  # its order squared, times its columns
    max_select_chain: int  # the selects that may replace a dynamic index


@dataclass
class _Scope:
    body: Body = field(default_factory=Body)
    # For each kind of `Map`, the result of each row of operands.
    numbering: dict[Hashable, dict[tuple[int, ...], int]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    memo: dict[Hashable, Any] = field(default_factory=dict)


class Builder:
    """Places each instruction in the outermost scope in which its operands are visible."""

    def __init__(self, options: LoweringOptions) -> None:
        self.options, self.values = options, ValueTable()
        self._scopes = [_Scope()]
        # Most arrays are tiny, and for those Python's containers are faster than NumPy's.
        self._levels: list[_Level] = []
        self._constants: dict[tuple[str, int], int] = {}  # by their bits
        self._literals: dict[tuple[str, str], int] = {}  # by their spelling
        self._numbers: dict[int, Any] = {}  # of each constant
        self._negations: dict[int, int] = {}  # for b - a, the value a - b
        self._keeps_subnormals = False

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    @property
    def body(self) -> Body:
        """The body of the innermost scope."""
        return self._scopes[-1].body

    @contextlib.contextmanager
    def open_scope(self) -> Iterator[Body]:
        self._scopes.append(_Scope())
        yield self.body
        self._scopes.pop()

    @contextlib.contextmanager
    def keep_subnormals(self) -> Iterator[None]:
        previous, self._keeps_subnormals = self._keeps_subnormals, True
        yield
        self._keeps_subnormals = previous

    def get_depth(self, *arrays: Values) -> int:
        used = set(concatenate_values(arrays).tolist())
        return max((self._levels[x][0] for x in used), default=0)

    def is_local(self, values: Values) -> Mask:
        """Return whether the innermost scope defines each value."""
        return np.array([self._levels[x][0] == self.depth for x in values.tolist()])

    def export_values(self, values: Values) -> None:
        """Mark the carries of a finished loop as defined in the scope around it."""
        for x in values.tolist():
            self._levels[x] = self.depth, self._levels[x][1]

    def add_block(
        self, shape: Sequence[int], dtype: str, depth: int, is_uniform: bool = False
    ) -> Values:
        values = self.values.add_block(shape, dtype, is_uniform)
        self._levels += [(depth, not is_uniform)] * values.size
        return values

    def add_kernel_block(self, shape: Sequence[int], dtype: str, depth: int) -> Values:
        """Add a block for a kernel's array. Rows may be padded, since a kernel takes any stride."""
        is_long = self.options.pads_rows and len(shape) == 2 and shape[0] > _MAX_UNPADDED_ROWS
        if is_long and shape[1] % 8 == 0:
            return self.add_block((shape[0], shape[1] + 1), dtype, depth)[:, :-1]
        return self.add_block(shape, dtype, depth)

    def emit(self, instruction: Instruction, depth: int) -> None:
        self._scopes[depth].body.instructions.append(instruction)

    def emit_once[Result](
        self, key: Hashable, operands: Sequence[Values], emit: Callable[[int], Result]
    ) -> Result:
        """Return `emit(depth)`, or its earlier result for the same `key` and `operands`."""
        depth = self.get_depth(*operands)
        key = (key, *((values.shape, values.tobytes()) for values in operands))
        memo = self._scopes[depth].memo
        if key not in memo:
            memo[key] = emit(depth)
        result: Result = memo[key]
        return result

    def copy_to_block(self, source: Values, dtype: str, *, is_matrix: bool = False) -> Values:
        """Return a copy of `source` in a block of its own. A matrix may have padded rows."""

        def emit_copy(depth: int) -> Values:
            add_block = self.add_kernel_block if is_matrix else self.add_block
            block = add_block(source.shape, dtype, depth)
            self.emit(make_copy(block, source, dtype), depth)
            return block

        return self.emit_once(("copy", is_matrix), [source], emit_copy)

    def make_constant(self, numbers: ArrayLike, dtype: str) -> Values:
        if isinstance(numbers, int | float):
            return np.array(self._get_constant(numbers, dtype))
        return self._intern_constants(numbers, dtype)

    def _get_constant(self, number: float, dtype: str) -> int:
        if (key := (dtype, repr(number))) not in self._literals or number != number:
            self._literals[key] = int(self._intern_constants(number, dtype))
        return self._literals[key]

    def _intern_constants(self, numbers: ArrayLike, dtype: str) -> Values:
        numbers = np.asarray(numbers).astype(dtype)
        bits = numbers.view(f"i{numbers.itemsize}").ravel().tolist()
        if new := [x for x in dict.fromkeys(bits) if (dtype, x) not in self._constants]:
            values = self.values.add_constants(new, dtype)
            self._levels += [(0, False)] * len(new)
            self._constants.update(zip(((dtype, x) for x in new), values.tolist(), strict=True))
            self._numbers.update(
                zip(values.tolist(), self.values.get_numbers(values, dtype).tolist(), strict=True)
            )
        return np.array([self._constants[dtype, x] for x in bits], np.int64).reshape(numbers.shape)

    def apply(self, name: str, dtype: str, *operands: Values) -> Values:
        """Return the operation `name` of `operands`, which have `dtype` and broadcast."""
        shape = operands[0].shape
        if any(x.shape != shape for x in operands):
            shape = np.broadcast(*operands).shape
        columns = [_list_broadcast_values(x, shape) for x in operands]
        has_constants = not self._numbers.keys().isdisjoint(itertools.chain(*columns))
        if has_constants:
            name = self._reduce_strength(name, dtype, columns)
        elif name == "abs" or (name == "mul" and columns[0] == columns[1]):
            columns = [[self._negations.get(x, x) for x in columns[0]]] * len(columns)
        rows: list[_Row] = list(zip(*columns, strict=True))
        if OPERATIONS[name].is_commutative:
            rows = [(a, b) if a < b else (b, a) for a, b in rows]
        results = (
            self._simplify_rows(name, dtype, rows) if has_constants or name in _IDEMPOTENT else {}
        )
        if pending := [row for row in rows if row not in results]:
            results |= (computed := self._number_rows(name, dtype, pending))
            if name == "sub" and dtype in FLOATS:
                self._record_negations(computed)
        return np.array([results[row] for row in rows], np.int64).reshape(shape)

    def apply_to_rows(self, name: str, dtype: str, table: Values) -> Values:
        """Return the operation or reduction `name` of each row of `table`."""
        rows = list(map(tuple, table.tolist()))
        results = self._number_rows(name, dtype, rows)
        return np.array([results[row] for row in rows], np.int64)

    def _number_rows(self, name: str, dtype: str, rows: list[_Row]) -> dict[_Row, int]:
        """Return the result of each row. Equal rows are computed once.

        A long `Map` stays whole, and so reuses earlier results only if there is one for each row.
        """
        is_long, levels = len(rows) > self.options.max_scalarized_rows, self._levels
        groups: dict[_Level, list[_Row]] = defaultdict(list)
        if is_long:
            groups[_combine_levels(map(levels.__getitem__, set(itertools.chain(*rows))))] = list(
                dict.fromkeys(rows)
            )
        else:
            for row in dict.fromkeys(rows):
                groups[_combine_levels(map(levels.__getitem__, row))].append(row)
        results = {}
        for (depth, varies), group in sorted(groups.items()):
            numbering = self._scopes[depth].numbering[name, dtype, self._keeps_subnormals]
            if new := [row for row in group if row not in numbering]:
                new = group if is_long else new
                block = self.add_block([len(new)], get_result_dtype(name, dtype), depth, not varies)
                instruction = Map(
                    operation=name,
                    dtype=dtype,
                    results=block,
                    operands=np.array(new, np.int64),
                    keeps_subnormals=self._keeps_subnormals,
                )
                self.emit(instruction, depth)
                numbering.update(zip(new, block.tolist(), strict=True))
            results.update({row: numbering[row] for row in group})
        return results

    def _reduce_strength(self, name: str, dtype: str, columns: list[list[int]]) -> str:
        """Change `columns` to those of a cheaper operation, or of one that simplifies away."""
        if name == "add" and dtype in FLOATS:
            for column in columns:  # XLA drops a whole array of +0 too
                if all(self._numbers.get(x) == 0 for x in column):
                    column[:] = [self._get_constant(-0.0, dtype)] * len(column)
        elif name == "div" and dtype in FLOATS:
            divisors = [self._numbers.get(x, 0) for x in columns[1]]
            if all(
                abs(fraction) == 0.5 and abs(exponent) < 64
                for fraction, exponent in map(math.frexp, set(divisors))
            ):
                columns[1] = [self._get_constant(1 / x, dtype) for x in divisors]
                return "mul"
        return name

    def _record_negations(self, differences: dict[_Row, int]) -> None:
        """So that the distances between all pairs of points are computed once for each pair."""
        for (a, b), x in differences.items():
            if a > b and (b, a) in differences:
                self._negations[x] = differences[b, a]

    def _simplify_rows(self, name: str, dtype: str, rows: list[_Row]) -> dict[_Row, int]:
        """Return the results of the rows that need no instruction."""
        numbers, operation = self._numbers, OPERATIONS[name]
        if name == "select":
            return {
                row: row[1 if numbers.get(row[0]) else 2]
                for row in rows
                if row[0] in numbers or row[1] == row[2]
            }
        results = {row: row[0] for row in rows if name in _IDEMPOTENT and row[0] == row[1]}
        if operation.identity is not None:
            identity = self._get_constant(operation.identity, dtype)
            results |= {row: row[0] for row in rows if row[1] == identity}
            results |= {
                row: row[1] for row in rows if row[0] == identity and operation.is_commutative
            }
        if operation.absorbing is not None:
            absorbing = self._get_constant(operation.absorbing, dtype)
            results |= {row: absorbing for row in rows if absorbing in row}
        if operation.fold and (
            foldable := [row for row in dict.fromkeys(rows) if all(x in numbers for x in row)]
        ):
            with np.errstate(all="ignore"):
                folded = operation.fold(*self.values.get_numbers(np.array(foldable), dtype).T)
                if folded is not None:
                    constants = self.make_constant(folded, get_result_dtype(name, dtype))
                    results.update(zip(foldable, constants.tolist(), strict=True))
        return results


def _list_broadcast_values(x: Values, shape: tuple[int, ...]) -> list[int]:
    if x.size == 1:
        return [x.item()] * math.prod(shape)
    values: list[int] = (x if x.shape == shape else np.broadcast_to(x, shape)).ravel().tolist()
    return values


def _combine_levels(levels: Iterable[_Level]) -> _Level:
    depths, variations = zip(*levels, strict=True)
    return max(depths), any(variations)
