"""Writes a region's kernel."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxshim.fusion.backends.cuda.formulas import define_formulas, get_c_type
from jaxshim.fusion.backends.cuda.statements import (
    WARP,
    Block,
    Call,
    Column,
    Rows,
    Statement,
    is_looped,
    make_fill,
)
from jaxshim.fusion.backends.cuda.storage import Key, Space, StorageAssignment, make_key
from jaxshim.fusion.ir.instructions import Program
from jaxshim.fusion.ir.values import Integers, Values, get_strides
from jaxshim.gpu.runtime.region_programs import KERNEL

_READ_AHEAD = 8  # rounds whose values are found before any is stored


def count_shared_bytes(storage: StorageAssignment, team: int) -> int:
    spaces = (x for x in storage.spaces if x.kind == "shared")
    return sum(
        WARP // team * _get_item_stride(x, team) * np.dtype(x.dtype).itemsize for x in spaces
    )


def count_global_bytes(spaces: Sequence[Space], team: int) -> int:
    """For one block. Each space starts on a line of the cache."""
    sizes = (
        WARP // team * x.size * np.dtype(x.dtype).itemsize for x in spaces if x.kind == "global"
    )
    return sum(-(-size // 128) * 128 for size in sizes)


def _get_item_stride(space: Space, team: int) -> int:
    """An odd multiple of the team gives the teams of a warp their own banks."""
    return (-(-space.size // team) | 1) * team


class KernelWriter:
    def __init__(self, program: Program, storage: StorageAssignment, team: int) -> None:
        self._program, self._values, self._storage, self._team = (
            program,
            program.values,
            storage,
            team,
        )
        self._lines: list[str] = []
        self._path: tuple[int, ...] = ()  # of the open scopes, each by the line of its declarations
        self._scopes: dict[
            str, Sequence[int]
        ] = {}  # for each declaration, the path to all its uses
        self._registers: dict[Key, str] = {}
        self._patterns: dict[Key, int] = {}  # where each starts in the kernel's table of them
        self._touches_memory = False
        self._is_fetching = False  # whether copies to shared memory may be under way

    def write_kernel(
        self, statements: Sequence[Statement], staged: Mapping[str, int], warps: int
    ) -> str:
        """`warps` should fit on a multiprocessor."""
        spaces, team = self._storage.spaces, self._team
        self._write_block(Block("", None, [*self._make_fills(), *statements]))
        for declaration, path in self._scopes.items():
            self._lines[path[-1]] += declaration
        parameters = ["int64 items", "char* workspace"]
        for i, array in enumerate(self._program.arrays):
            entry = array.part_dtype.replace("bool", "unsigned char")
            parameters.append(
                f"{'const ' * (i < self._program.operand_count)}{entry}* __restrict__ array{i}"
            )
        table = [x for pattern in self._patterns for x in pattern] or [0]
        workspace_bytes = count_global_bytes(spaces, team)
        # With a workspace there are only as many blocks as it has space for.
        tiles = "for (; tile.has_items(); tile.advance())" if workspace_bytes else ""
        lines = [
            '#include "jaxshim/gpu/device/region/region.cuh"',
            "using namespace gpu::region;",
            *define_formulas(self._program),
            f"[[maybe_unused]] __device__ const int patterns[] = {{{', '.join(map(str, table))}}};",
            f"__global__ void JAXSHIM_BOUNDS(kWarp, {warps}) {KERNEL}({', '.join(parameters)}) {{",
            f"Tile<{team}> tile(items);",
            f"[[maybe_unused]] const int thread_rank = threadIdx.x % {team};",
            *(f"__shared__ {x} staged_{x}[kWarp * {length | 1}];" for x, length in staged.items()),
            *(
                self._declare_space(x, count_global_bytes(spaces[:i], team), workspace_bytes)
                for i, x in enumerate(spaces)
                if x.kind != "local"
            ),
            f"{tiles} {{",
            "[[maybe_unused]] const int64 item = tile.get_item();",
            "[[maybe_unused]] const bool exists = tile.has_item();",
            *self._lines,
            "}}",
        ]
        return "\n".join(filter(None, lines)) + "\n"

    def _declare_space(self, space: Space, offset: int, workspace_bytes: int) -> str:
        name, dtype, team = space.name, space.dtype, self._team
        if space.kind == "global":
            start = f"workspace + blockIdx.x * int64({workspace_bytes}) + {offset}"
            return f"const auto {name} = get_global_entries<{dtype}, {team}>({start});"
        stride = _get_item_stride(space, team)
        return (
            f"alignas(16) __shared__ {dtype} all_{name}[{WARP // team * stride}];\n"
            f"{dtype}* const {name} = all_{name} + threadIdx.x / {team} * {stride};"
        )

    def _make_fills(self) -> list[Rows]:
        stored = np.flatnonzero(self._storage.space_numbers >= 0)
        values = stored[self._values.is_constant(stored)]
        spaces = self._storage.space_numbers[values]
        parts = ((values[spaces == i], self._storage.spaces[i].dtype) for i in np.unique(spaces))
        return [make_fill(x, dtype, self._get_bits(x)) for x, dtype in parts]

    def _get_bits(self, constants: Values) -> Integers:
        are_boolean = np.array([self._values.get_dtype(x) == "bool" for x in constants])
        return self._values.get_bits(constants) * np.where(are_boolean, -1, 1)

    def _write_statement(self, statement: Statement) -> None:
        if isinstance(statement, Block):
            self._write_block(statement)
            return
        self._touches_memory = False
        if isinstance(statement, Call):
            self._write_in_order([self._format_call(statement)])
        elif (kinds := self._get_fetched_kinds(statement)) == {"shared"}:
            copies = self._format_rows(
                statement._replace(
                    template="start_copy(&{0}, {value});", value=f"&{statement.value}"
                )
            )
            self._lines += copies if self._is_fetching else ["sync_warp();", *copies]
            self._is_fetching = True
        elif kinds == {"register"} and self._is_fetching:
            self._lines += self._format_rows(statement)
        else:
            self._write_in_order(self._format_rows(statement))

    def _get_fetched_kinds(self, rows: Rows) -> set[str]:
        """Empty, unless a team copies from global memory."""
        is_global = rows.fetches and self._get_kinds(rows.columns[-1]) <= {"global"}
        return self._get_kinds(rows.columns[0]) if is_global and self._team > 1 else set()

    def _get_kinds(self, column: Column) -> set[str]:
        spaces = (
            set(self._storage.space_numbers[column.entries].tolist())
            if not column.is_number
            else set()
        )
        return {self._storage.spaces[i].kind if i >= 0 else "register" for i in spaces}

    def _write_in_order(self, lines: Sequence[str]) -> None:
        """After a barrier, if they use memory that other threads use."""
        if self._touches_memory and self._team > 1:
            self._lines.append("finish_copies();" if self._is_fetching else "sync_warp();")
            self._is_fetching = False
        self._lines += lines

    def _write_block(self, block: Block) -> None:
        """No copy is under way where a scope begins or ends."""
        self._touches_memory = self._is_fetching
        fields = (
            [self._format_entry(block.condition, slice(1), "thread_rank")]
            if block.condition
            else []
        )
        self._write_in_order([block.head.format(*fields) + " {", ""])
        self._path += (len(self._lines) - 1,)
        for statement in block.body:
            self._write_statement(statement)
        self._path, self._touches_memory = self._path[:-1], self._is_fetching
        self._write_in_order(["}"])

    def _format_call(self, call: Call) -> str:
        arguments = []
        for view in call.views:
            space = self._storage.spaces[self._storage.space_numbers[view.flat[0]]]
            indices = self._storage.indices[view]
            spread = WARP // self._team if space.kind == "global" else 1
            address = f"&*({self._format_array(space)} + {indices.flat[0]})"
            strides = ", ".join(str(x * spread) for x in get_strides(indices))
            arguments.append(
                f"Matrix<{space.dtype}>{{{address}, {strides}}}" if view.ndim == 2 else address
            )
        return call.template.format(*arguments)

    def _format_rows(self, rows: Rows) -> list[str]:
        count, team = len(rows.columns[0].entries), self._team
        if is_looped(count, team):
            loop = (
                f"JAXSHIM_UNROLL_BY_FOUR for (int row = thread_rank; row < {count}; row += {team})"
            )
            return [f"{loop} {self._format_statement(rows, slice(None), 'row')}"]
        rounds = [slice(i, i + team) for i in range(0, count - team + 1, team)]
        lines = []
        for i in range(0, len(rounds), _READ_AHEAD):
            lines += self._format_whole_rounds(rows, rounds[i : i + _READ_AHEAD])
        if left := count % team:
            statement = self._format_statement(rows, slice(count - left, count), "thread_rank")
            is_copied = left == 1 and rows.writes and self._is_in_register(rows.columns[0], -1)
            lines.append(statement if is_copied else f"if (thread_rank < {left}) {statement}")
        return lines

    def _format_whole_rounds(self, rows: Rows, rounds: Sequence[slice]) -> list[str]:
        """No compiler moves a load before a store whose address it cannot compare."""
        if self._team == 1 or len(rounds) == 1 or "start_copy" in rows.template:
            return [self._format_statement(rows, x, "thread_rank") for x in rounds]
        fields = [self._format_fields(rows, x, "thread_rank") for x in rounds]
        values = [f"const auto value{i} = {rows.value.format(*x)};" for i, x in enumerate(fields)]
        stores = [rows.template.format(*x, value=f"value{i}") for i, x in enumerate(fields)]
        return ["{", *values, *stores, "}"]

    def _format_statement(self, rows: Rows, part: slice, row: str) -> str:
        fields = self._format_fields(rows, part, row)
        return rows.template.format(*fields, value=rows.value.format(*fields))

    def _format_fields(self, rows: Rows, part: slice, row: str) -> list[str]:
        return [
            self._format_entry(x, part, row, rows.writes and i == 0)
            for i, x in enumerate(rows.columns)
        ]

    def _is_in_register(self, column: Column, row: int) -> bool:
        return bool(self._storage.space_numbers[column.entries[row]] < 0)

    def _format_entry(self, column: Column, part: slice, row: str, is_written: bool = False) -> str:
        """Of some rows of a column, in terms of the variable that counts them."""
        values = column.entries[part]
        if column.is_number:
            return self._format_pattern(values, row)
        key, dtype = make_key(values.tolist()), get_c_type(self._values.get_dtype(values[0]))
        is_displaced = column.shifts is not None or column.start is not None
        if len(key) == 1 and self._values.is_constant(key[0]) and not (is_written or is_displaced):
            return _format_literal(
                self._get_bits(values[:1]).astype(f"int{dtype[-2:]}").view(dtype)[0]
            )
        if self._storage.space_numbers[key[0]] < 0:
            name = self._registers.setdefault(key, f"x{len(self._registers)}")
            self._record_use(f"{dtype} {name} = 0; ")
            return name
        spaces, indices, text = (
            self._storage.space_numbers[values],
            self._storage.indices[values],
            "",
        )
        for number in dict.fromkeys(spaces.tolist()):
            start = self._format_array(self._storage.spaces[number]) + self._format_displacement(
                column, part, row
            )
            entry = f"(*({start} + {self._format_pattern(indices, row)}))"
            text = (
                f"({self._format_pattern(1 * (spaces == number), row)} ? {entry} : {text})"
                if text
                else entry
            )
        return text

    def _format_displacement(self, column: Column, part: slice, row: str) -> str:
        if column.start is not None:
            return f" + {self._format_entry(column.start, part, row)}"
        if column.shifts is None:
            return ""
        (stride,) = get_strides(self._storage.indices[column.entries[0] + column.shifts[:2]])
        return f" + step * {stride}"

    def _format_array(self, space: Space) -> str:
        self._touches_memory = True
        if space.kind == "local":
            self._record_use(f"{space.dtype} {space.name}[{space.size}]; ")
        return space.name

    def _record_use(self, declaration: str) -> None:
        """It goes in the innermost scope that holds all its uses, so no loop carries it in vain."""
        known = self._scopes.setdefault(declaration, self._path)
        if known is not self._path:
            self._scopes[declaration] = [x for x in known if x in self._path]

    def _format_pattern(self, numbers: Integers, row: str) -> str:
        """Each number in terms of its row: by one stride, by two, or from a table.

        The constant comes last. Added to a pointer in that order, it becomes a part of the load.
        """
        first = int(numbers[0])
        if len(numbers) == 1 or not (rises := numbers - first).any():
            return str(first)
        if np.ptp(numbers) >= 2**24:  # such as the bits of floats, where a sum could overflow
            return self._format_table_lookup(numbers, row)
        rows, step = np.arange(len(rises)), int(rises[1])
        if not (rest := rises - step * rows).any():
            return f"{step} * {row} + {first}"
        period = int(np.flatnonzero(rest)[0])
        if (rest == rest[period] * (rows // period)).all():
            return f"({step} * {row} + {rest[period]} * ({row} / {period})) + {first}"
        return f"{self._format_table_lookup(rises, row)} + {first}"

    def _format_table_lookup(self, numbers: Integers, row: str) -> str:
        start = self._patterns.setdefault(tuple(numbers.tolist()), sum(map(len, self._patterns)))
        return f"(patterns + {row})[{start}]"


def _format_literal(number: np.generic) -> str:
    dtype = number.dtype.name
    if dtype.startswith("float") and np.isfinite(float(number.item())):
        return f"({number!s}{'f' * (dtype == 'float32')})"
    if "int" in dtype and abs(int(number.item())) < 2**31:
        return f"{dtype}({number})"
    bits = number.view(f"u{number.itemsize}")
    return f"bit_cast<{dtype}>({bits:#x}u{'ll' * (number.itemsize == 8)})"
