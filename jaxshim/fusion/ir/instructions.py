"""The instructions of a program, and the program itself.

Each value is defined once, and is visible to the later instructions of its body and to their
bodies. An instruction that works in place has *tied* results, which start as its `operands`.
The `destruct_ssa` pass turns each tie into a copy, after which a value can be assigned repeatedly.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import numpy as np

from jaxshim.fusion.ir.dtypes import PART_DTYPES
from jaxshim.fusion.ir.values import (
    NO_VALUES,
    Integers,
    Mask,
    Values,
    ValueTable,
    concatenate_values,
)


@dataclass(eq=False)
class Body:
    instructions: list["Instruction"] = field(default_factory=list)
    outputs: Values = field(default_factory=NO_VALUES.copy)


@dataclass(eq=False, kw_only=True)
class Instruction:
    results: Values = field(default_factory=NO_VALUES.copy)
    operands: Values = field(default_factory=NO_VALUES.copy)

    @property
    def bodies(self) -> Sequence[Body]:
        return ()

    @property
    def uses(self) -> Values:
        """The values that it reads, apart from those that instructions in its bodies read."""
        return self.operands.ravel()

    @property
    def definitions(self) -> Values:
        return self.results.ravel()

    @property
    def tied(self) -> Values:
        """The results that start as `operands`."""
        return NO_VALUES

    def rename_values(self, renaming: Values) -> None:
        """Replace each value by its entry of `renaming`, except in the bodies' instructions."""
        for name, content in vars(self).items():
            if isinstance(content, Body):
                content.outputs = renaming[content.outputs]
            elif name == "views":
                setattr(self, name, [np.asarray(renaming[view]) for view in content])
            elif isinstance(content, np.ndarray) and name != "offsets":
                setattr(self, name, renaming[content])


@dataclass(eq=False, kw_only=True)
class RowInstruction(Instruction):
    """Its rows are independent, so any of them can be removed."""

    ROW_FIELDS: ClassVar[tuple[str, ...]] = ("results", "operands")
    dtype: str

    def select_rows(self, rows: Mask) -> Self:
        changes = {name: getattr(self, name)[rows] for name in self.ROW_FIELDS}
        return dataclasses.replace(self, **changes)


@dataclass(eq=False, kw_only=True)
class Map(RowInstruction):
    """`results[i] = operation(*operands[i])`, for an operation of operations.py on `dtype`."""

    operation: str
    # XLA flushes subnormal numbers to zero. A factorization must not, or huge numbers break too.
    keeps_subnormals: bool = False


@dataclass(eq=False, kw_only=True)
class Transfer(RowInstruction):
    """Accesses `offsets + step * stride` from the item's start in one of the program's arrays.

    Here and below, `step` is that of the innermost `For`.
    """

    array: int
    offsets: Integers  # ascending
    stride: int = 0


class Load(Transfer):
    ROW_FIELDS = ("results", "offsets")


class Store(Transfer):
    ROW_FIELDS = ("operands", "offsets")


@dataclass(eq=False, kw_only=True)
class StackAccess(RowInstruction):
    """Accesses a stack, which is a block that has values for each step of a `For`."""

    stride: int
    step_count: int

    def get_all_steps(self, first_step: Values) -> Values:
        return first_step + self.stride * np.arange(self.step_count)[:, None]


class StackRead(StackAccess):
    """`results` are the values numbered `operands + step * stride`."""

    @property
    def uses(self) -> Values:
        return self.get_all_steps(self.operands).ravel()


class StackWrite(StackAccess):
    """The values numbered `results + step * stride` are `operands`, and outlive the loop."""

    @property
    def definitions(self) -> Values:
        return self.get_all_steps(self.results).ravel()


@dataclass(eq=False, kw_only=True)
class Gather(RowInstruction):
    """`results[i, j] = source[operands[i] + offsets[j]]`, which must be in bounds."""

    source: Values  # consecutive
    offsets: Integers

    @property
    def uses(self) -> Values:
        return np.append(self.operands, self.source)


@dataclass(eq=False, kw_only=True)
class Scatter(Instruction):
    """Writes `updates[i, j]` to `results[starts[i] + offsets[j]]`, for each i in order.

    A negative start is skipped, and any other must be in bounds.
    """

    dtype: str
    starts: Values
    offsets: Integers
    updates: Values
    combiner: str | None  # the operation of an entry and its update, or None to replace the entry

    @property
    def uses(self) -> Values:
        return concatenate_values([self.operands, self.starts, self.updates])

    @property
    def tied(self) -> Values:
        return self.results


@dataclass(eq=False, kw_only=True)
class KernelCall(Instruction):
    """Calls a precompiled product or factorization. Each view is evenly spaced in one block."""

    kernel: str
    dtype: str
    parameters: list[int]
    views: list[Values]
    inputs: Values  # the values in `views` that it only reads
    overwritten: Values = field(default_factory=NO_VALUES.copy)  # the tied results

    @property
    def uses(self) -> Values:
        return np.append(self.operands, self.inputs)

    @property
    def tied(self) -> Values:
        return self.overwritten

    @property
    def keeps_subnormals(self) -> bool:
        return self.kernel != "matrix_product"


@dataclass(eq=False, kw_only=True)
class Loop(Instruction):
    """Its `results` are carried. They are visible in its bodies, and become `body.outputs`."""

    body: Body

    @property
    def bodies(self) -> Sequence[Body]:
        return (self.body,)

    @property
    def uses(self) -> Values:
        return concatenate_values([self.operands, *(body.outputs for body in self.bodies)])

    @property
    def tied(self) -> Values:
        return self.results


@dataclass(eq=False, kw_only=True)
class For(Loop):
    step_count: int
    is_reversed: bool


@dataclass(eq=False, kw_only=True)
class While(Loop):
    """Repeats while the output of `test` is true for any item of the tile.

    `body` sees the values of `test`, and must leave a finished item unchanged.
    """

    test: Body

    @property
    def bodies(self) -> Sequence[Body]:
        return self.test, self.body


@dataclass(eq=False, kw_only=True)
class If(Instruction):
    """`results` are the outputs of `if_true` if its operand is true for any item of the tile."""

    if_true: Body
    if_false: Body

    @property
    def bodies(self) -> Sequence[Body]:
        return self.if_true, self.if_false

    @property
    def uses(self) -> Values:
        return concatenate_values([self.operands, self.if_true.outputs, self.if_false.outputs])


@dataclass(eq=False, kw_only=True)
class Guard(Instruction):
    """Skips `body` unless its operand equals `expected` for some item of the tile.

    The values of `body` stay visible after it, and are undefined if it was skipped.
    """

    expected: bool
    body: Body

    @property
    def bodies(self) -> Sequence[Body]:
        return (self.body,)


class ArraySpec(NamedTuple):
    """An operand or a result of the region's call."""

    dtype: str
    shape: Sequence[int]
    batch_axes: Sequence[int | None]  # where it has each axis of the batch, if it has

    @property
    def part_dtype(self) -> str:
        """The dtype that a program sees, in which a complex number is two entries."""
        return PART_DTYPES.get(self.dtype, self.dtype)

    @property
    def part_shape(self) -> tuple[int, ...]:
        return (*self.shape, *[2] * (self.dtype in PART_DTYPES))


@dataclass(eq=False)
class Program:
    values: ValueTable
    body: Body
    arrays: list[ArraySpec]  # the operands, and then the results
    operand_count: int
    batch_shape: Sequence[int]
    is_sharded: bool  # if so, each array has the shape (*batch, entries), and any batch size works
    is_ssa: bool = True


def walk(instructions: Sequence[Instruction]) -> Iterator[Instruction]:
    """Yield each instruction, followed by those in its bodies."""
    for instruction in instructions:
        yield instruction
        for body in instruction.bodies:
            yield from walk(body.instructions)


def walk_bodies(body: Body) -> Iterator[Body]:
    """Yield each body after those inside it, so that the caller may replace its instructions."""
    for instruction in body.instructions:
        for inner in instruction.bodies:
            yield from walk_bodies(inner)
    yield body


def collect_uses(instructions: Sequence[Instruction]) -> Values:
    return concatenate_values([x.uses for x in walk(instructions)])


def collect_definitions(instructions: Sequence[Instruction]) -> Values:
    return concatenate_values([x.definitions for x in walk(instructions)])


def count_uses(program: Program) -> Integers:
    return np.bincount(collect_uses(program.body.instructions), minlength=len(program.values))


def make_copy(targets: Values, sources: Values, dtype: str) -> Map:
    return Map(
        operation="copy", dtype=dtype, results=targets.ravel(), operands=sources.reshape(-1, 1)
    )


def make_copies(targets: Values, sources: Values, values: ValueTable) -> list[Instruction]:
    """Return a copy for each run of `targets` in one block, without those of a value to itself."""
    differs = targets != sources
    targets, sources = targets[differs], sources[differs]
    runs = split_by_block(targets, values)
    return [make_copy(targets[x], sources[x], values.get_dtype(targets[x.start])) for x in runs]


def split_by_block(targets: Values, values: ValueTable) -> list[slice]:
    """Return the runs of `targets` that lie in one block."""
    edges = np.flatnonzero(np.diff(values.get_blocks(targets), prepend=-1, append=-1)).tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def find_escaping_values(body: Body, use_counts: Integers) -> Values:
    """Return the values that `body` defines, and that are used outside its instructions."""
    defined, uses = collect_definitions(body.instructions), np.sort(collect_uses(body.instructions))
    inner_counts = np.searchsorted(uses, defined, "right") - np.searchsorted(uses, defined)
    return np.asarray(defined[inner_counts < use_counts[defined]])
