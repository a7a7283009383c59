"""Restates a program's instructions as templates of C++, which `source` fills in for each row."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxshim.fusion.backends.cuda.formulas import format_operation, get_c_type
from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.operations import expand_operation
from jaxshim.fusion.ir.values import Integers, Values

WARP = 32
# A thread that has an item to itself moves this many adjacent entries or more with its warp's help.
_MIN_STAGED = 5
# A step that loads a stretch of this many entries also asks the cache for the next step's.
_PREFETCHED = range(16, 4096)
# More rounds than this become a loop, for a thread alone and for a team.
_MAX_ROUNDS = 256, 32

# Unrolled for a thread alone, these index their views by constants.
UNROLLED = ("matrix_product", "potrf", "trsm")
# The entries of scratch that a kernel needs, from its parameters. The compiler checks them.
_SCRATCH: dict[str, Callable[..., int]] = {
    "syevd": lambda n, *_: 4 * n,
    "gesdd": lambda m, n, *_: 6 * min(m, n),
    "gees": lambda n, *_: 3 * n * (n | 1) + 3 * n,
    "sytrf": lambda n, *_: 2 * n,
    "sytrs": lambda n, *_: n,
    "gbsv": lambda m, n, *_: 2 * m * n,
    "trsyl": lambda m, *_: 2 * m,
}


class Column(NamedTuple):
    """A value for each row, or a plain number."""

    entries: Values
    is_number: bool = False
    shifts: Integers | None = None  # by which each step of the loop moves it
    start: "Column | None" = None  # which moves it by its value


class Rows(NamedTuple):
    """A statement for each row. Each field is the number of a column, or `value`."""

    columns: Sequence[Column]
    value: str
    template: str = "{0} = {value};"
    writes: bool = True  # its first column
    views: Sequence[Values] = ()  # which it indexes by a `start`
    fetches: bool = False  # a plain copy from an array or a stack


class Call(NamedTuple):
    """A statement that the whole warp reaches. Its arguments are views."""

    template: str
    views: Sequence[Values] = ()
    kernel: str | None = None


class Block(NamedTuple):
    """A loop or a branch, in which all threads of the warp go the same way."""

    head: str  # its field is the condition
    condition: Column | None
    body: Sequence["Statement"]


Statement = Rows | Call | Block


def walk_statements(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Block):
            yield from walk_statements(statement.body)


def is_looped(rows: int, team: int) -> bool:
    return rows > team * _MAX_ROUNDS[team > 1]


def make_fill(values: Values, dtype: str, bits: Integers) -> Rows:
    halves = bits.astype("<i8").view("<i4").reshape(-1, 2).T.astype(np.int64)
    columns = [Column(values), *(Column(x, is_number=True) for x in halves)]
    return Rows(columns, f"from_words<{dtype}>({{1}}, {{2}})")


class Translator:
    def __init__(self, program: ir.Program, team: int) -> None:
        self._program, self._team = program, team
        self._next_steps: list[str] = []  # of the open loops; the last step is its own next
        self.staged: dict[str, int] = {}  # the longest run of each dtype
        self.scratch: dict[str, int] = {}

    def translate_body(self, body: ir.Body) -> list[Statement]:
        return [y for x in body.instructions for y in self._translate_instruction(x)]

    def _translate_instruction(self, x: ir.Instruction) -> Sequence[Statement]:
        match x:
            case ir.Map():
                fields = [f"{{{i + 1}}}" for i in range(x.operands.shape[1])]
                apply = functools.partial(format_operation, x.dtype)
                value = expand_operation(x.operation, fields, f"{get_c_type(x.dtype)}(0)", apply)
                return [Rows(list(map(Column, (x.results, *x.operands.T))), value)]
            case ir.Transfer():
                return self._translate_transfer(x)
            case ir.StackAccess():
                columns, is_read = (
                    [Column(x.results), Column(x.operands)],
                    isinstance(x, ir.StackRead),
                )
                columns[is_read] = columns[is_read]._replace(
                    shifts=np.arange(x.step_count) * x.stride
                )
                return [Rows(columns, "{1}", fetches=is_read)]
            case ir.Gather():
                indexed, entries, starts = _make_window_columns(
                    x.source, x.operands, x.offsets, x.results
                )
                return [Rows([entries, indexed, starts], "{1}", views=[x.source])]
            case ir.Scatter():
                return _translate_scatter(x)
            case ir.KernelCall():
                return [self._translate_call(x)]
            case ir.For():
                return [self._translate_for(x)]
            case ir.While():
                leave = Block("if (!any_in_warp({}))", Column(x.test.outputs), [Call("break;")])
                test, body = map(self.translate_body, x.bodies)
                return [Block("while (true)", None, [*test, leave, *body])]
            case ir.Guard():
                head = f"if (any_in_warp({'' if x.expected else '!'}{{}}))"
                return [Block(head, Column(x.operands), self.translate_body(x.body))]
        if_true, if_false = map(self.translate_body, x.bodies)
        return [
            Block("if (any_in_warp({}))", Column(x.operands), if_true),
            Block("else", None, if_false),
        ]

    def _translate_call(self, x: ir.KernelCall) -> Call:
        fields = ["{}"] * len(x.views)
        if x.kernel in _SCRATCH:
            size, dtype = (
                _SCRATCH[x.kernel](*x.parameters),
                "float64" if x.kernel == "gees" else x.dtype,
            )
            self.scratch[dtype] = max(self.scratch.get(dtype, 0), size)
            fields.insert(0, f"Scratch<{dtype}, {size}>{{{{scratch_{dtype}}}}}")
        parameters = ", ".join(map(str, [self._team, *x.parameters]))
        return Call(f"region::{x.kernel}<{parameters}>({', '.join(fields)});", x.views, x.kernel)

    def _translate_for(self, x: ir.For) -> Block:
        last = x.step_count - 1
        if x.is_reversed:
            head, following = f"step = {last}; step >= 0; --step", "max(step - 1, 0)"
        else:
            head, following = f"step = 0; step < {x.step_count}; ++step", f"min(step + 1, {last})"
        self._next_steps.append(following)
        statements = self.translate_body(x.body)
        self._next_steps.pop()
        return Block(f"JAXSHIM_ROLLED for (int {head})", None, statements)

    def _translate_transfer(self, x: ir.Transfer) -> Sequence[Statement]:
        is_load, is_bool, offsets = isinstance(x, ir.Load), x.dtype == "bool", x.offsets
        values, start = (
            x.results if is_load else x.operands,
            _list_item_offset_terms(self._program, x.array),
        )
        item = " + ".join([f"array{x.array}", *start])
        address = f"{item} + step * int64({x.stride})" if x.stride else item
        may_stage = self._team == 1 and start and not is_bool and not is_looped(len(values), 1)
        length, statements = int(offsets[-1] - offsets[0]) + 1, list[Statement]()
        if is_load and x.stride and length in _PREFETCHED and length <= 2 * len(offsets):
            upcoming = f"{item} + {self._next_steps[-1]} * int64({x.stride}) + {offsets[0]}"
            statements.append(Call(f"prefetch_run<{self._team}, {length}>({upcoming});"))
        for run in _find_runs(offsets, 2 if is_load else 1) if may_stage else [slice(None)]:
            columns, entry = (
                [Column(values[run]), Column(offsets[run], is_number=True)],
                f"*({address} + {{1}})",
            )
            if may_stage and len(offsets[run]) >= _MIN_STAGED:
                statements += self._stage_run(x, values[run], offsets[run], address)
            elif is_load:
                statements.append(
                    Rows(
                        columns, f"-int32({entry} != 0)" if is_bool else entry, fetches=not is_bool
                    )
                )
            else:
                template = f"if (exists) {entry} = {{value}};"
                statements.append(
                    Rows(columns, "{0} != 0" if is_bool else "{0}", template, writes=False)
                )
        return statements

    def _stage_run(
        self, x: ir.Transfer, values: Values, offsets: Integers, address: str
    ) -> list[Statement]:
        """Go through shared memory, so that the warp reads and writes the array in order."""
        length, buffer = int(offsets[-1] - offsets[0]) + 1, f"staged_{x.dtype}"
        self.staged[x.dtype] = max(self.staged.get(x.dtype, 0), length)
        columns = [Column(values), Column(offsets - offsets[0], is_number=True)]
        index = "tile.get_local_index()" if isinstance(x, ir.Load) else "threadIdx.x"
        entry = f"{buffer}[{index} * {length | 1} + {{1}}]"
        arguments = f"{buffer}, tile, [&](int64 item) {{{{ return {address} + {offsets[0]}; }}}}"
        if isinstance(x, ir.Load):
            return [Call(f"load_runs<{length}>({arguments});"), Rows(columns, entry)]
        rows = Rows(columns, "{0}", f"{entry} = {{value}};", writes=False)
        return [Call("sync_warp();"), rows, Call(f"store_runs<{length}>({arguments});")]


def _make_window_columns(
    block: Values, starts: Values, offsets: Integers, entries: Values
) -> list[Column]:
    """Return the indexed entries of `block`, the windows' own entries, and their starts."""
    start = Column(np.repeat(starts, len(offsets)))
    return [
        Column(np.tile(block[offsets], len(starts)), start=start),
        Column(entries.ravel()),
        start,
    ]


def _translate_scatter(x: ir.Scatter) -> list[Statement]:
    """Windows may overlap, so each has a statement of its own."""
    value = format_operation(x.dtype, x.combiner, ["{0}", "{value}"]) if x.combiner else "{value}"
    windows = (
        _make_window_columns(x.results, start[None], x.offsets, updates)
        for start, updates in zip(x.starts, x.updates, strict=True)
    )
    return [
        Rows(columns, "{1}", f"if ({{2}} >= 0) {{0}} = {value};", views=[x.results])
        for columns in windows
    ]


def _find_runs(offsets: Integers, widest_gap: int) -> Iterator[slice]:
    """Yield the stretches of ascending `offsets` that span no more than a warp."""
    first, listed = 0, offsets.tolist()
    for i in range(1, len(listed)):
        if listed[i] - listed[first] >= WARP or listed[i] - listed[i - 1] > widest_gap:
            yield slice(first, i)
            first = i
    yield slice(first, None)


def _list_item_offset_terms(program: ir.Program, index: int) -> list[str]:
    """Return the terms of the offset at which `item` starts in an array."""
    array, extents = program.arrays[index], program.batch_shape
    shape, batch_axes = array.part_shape, array.batch_axes
    if (
        batch_axes
        and list(batch_axes) == list(range(len(extents)))
        and (program.is_sharded or tuple(shape[: len(extents)]) == tuple(extents))
    ):
        return [f"item * {math.prod(shape[len(extents) :])}"]
    terms = []
    for axis, position in enumerate(batch_axes):
        inner = math.prod(extents[axis + 1 :])
        count = "item" + f" / {inner}" * (inner > 1) + f" % {extents[axis]}" * (axis > 0)
        terms += [] if position is None else [f"{count} * {math.prod(shape[position + 1 :])}"]
    return terms
