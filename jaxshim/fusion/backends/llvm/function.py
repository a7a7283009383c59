"""Writes one LLVM function as text, which is several times faster than building it from objects."""

import contextlib
import functools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxshim.fusion.decompose.expression import Expression, Formula
from jaxshim.fusion.ir.dtypes import COMPARISONS, FLOATS, get_result_dtype
from jaxshim.fusion.ir.operations import OPERATIONS, Libm, get_spelling

_TYPES = {"float32": "float", "float64": "double"}
_SUFFIXES = {"float": "f32", "double": "f64"}  # in the names of intrinsics
_MIN_OUTLINED_COST = 50  # a formula this long is compiled once, and called
CONSTANT = 0  # the width of a constant, which takes that of the other operands


class Register(NamedTuple):
    text: str
    dtype: str
    width: int  # 1 for a scalar


class FunctionWriter:
    """A boolean is a mask of `mask_bits` equal bits, since vectors of i1 are slow to keep."""

    def __init__(self, mask_bits: int) -> None:
        self._mask_type = f"i{mask_bits}"
        self.entry_lines: list[str] = []
        self.lines: list[str] = []
        self.globals: dict[str, str] = {}  # the declarations and definitions outside the function
        self._label, self._count = "entry", 0
        self._memo: dict[str, str] = {}  # of computations that dominate the current block
        self._predicates: dict[str, str] = {}  # for a mask, its i1 form in the current block

    def make_name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def emit(self, instruction: str) -> str:
        self.lines.append(f"{(name := self.make_name())} = {instruction}")
        return name

    def compute(self, instruction: str) -> str:
        """Emit an `instruction` without effects, unless it was just computed."""
        return self._memo.get(instruction) or self._memo.setdefault(
            instruction, self.emit(instruction)
        )

    def format_type(self, dtype: str, width: int) -> str:
        scalar = self._mask_type if dtype == "bool" else _TYPES.get(dtype) or f"i{dtype[-2:]}"
        return f"<{width} x {scalar}>" if width > 1 else scalar

    def format_typed(self, x: Register) -> str:
        return f"{self.format_type(x.dtype, x.width)} {x.text}"

    def make_constant(self, numbers: ArrayLike, dtype: str) -> Register:
        number = np.asarray(numbers).astype(dtype)
        if dtype in FLOATS:
            return Register(f"0x{struct.pack('>d', number).hex()}", dtype, CONSTANT)
        integer = -int(number) if dtype == "bool" else number.view(f"i{number.itemsize}")
        return Register(str(integer), dtype, CONSTANT)

    def add_table(self, numbers: Iterable[int], entry_type: str = "i32") -> str:
        entries = [f"{entry_type} {x}" for x in numbers]
        definition = f"private constant [{len(entries)} x {entry_type}] [{', '.join(entries)}]"
        name = f"@table{len(self.globals)}"
        return self.globals.setdefault(definition, f"{name} = {definition}").partition(" ")[0]

    def call(self, result_type: str, name: str, arguments: Sequence[tuple[str, str]]) -> str:
        """Declare the function, and return an instruction that calls it with typed `arguments`."""
        types = ", ".join(x for x, _ in arguments)
        self.globals.setdefault(name, f"declare {result_type} @{name}({types}) nounwind")
        return f"call {result_type} @{name}({', '.join(map(' '.join, arguments))})"

    # Vectors

    def resize(self, x: Register, width: int) -> Register:
        """Broadcast a scalar, or take the first lane of a uniform vector."""
        if x.width == width:
            return x
        if x.width > 1:
            return self.extract_lane(x, 0)
        if width == 1:
            return Register(x.text, x.dtype, 1)
        scalar = f"{self.format_type(x.dtype, 1)} {x.text}"
        if x.width == CONSTANT:
            return Register(f"splat ({scalar})", x.dtype, width)
        first = self.compute(
            f"insertelement {self.format_type(x.dtype, width)} poison, {scalar}, i32 0"
        )
        return self.shuffle(Register(first, x.dtype, width), None, [0] * width)

    def extract_lane(self, x: Register, lane: int) -> Register:
        if x.width <= 1:
            return Register(x.text, x.dtype, 1)
        return Register(
            self.compute(f"extractelement {self.format_typed(x)}, i32 {lane}"), x.dtype, 1
        )

    def join_lanes(self, scalars: Sequence[Register]) -> Register:
        if len(scalars) == 1:
            return scalars[0]
        vector = Register("poison", scalars[0].dtype, len(scalars))
        for lane, x in enumerate(scalars):
            text = self.emit(
                f"insertelement {self.format_typed(vector)}, {self.format_typed(x)}, i32 {lane}"
            )
            vector = vector._replace(text=text)
        return vector

    def shuffle(self, a: Register, b: Register | None, lanes: Sequence[int]) -> Register:
        operands = f"{self.format_typed(a)}, {self.format_typed(b or a._replace(text='poison'))}"
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return Register(self.compute(f"shufflevector {operands}, {mask}"), a.dtype, len(lanes))

    def test_any(self, mask: Register) -> str:
        """Return an i1 that is true if `mask` is in any lane."""
        predicate = self.get_predicate(self.resize(mask, max(mask.width, 1)))
        if mask.width <= 1:
            return predicate.removeprefix("i1 ")
        bits = self.emit(f"bitcast {predicate} to i{mask.width}")
        return self.emit(f"icmp ne i{mask.width} {bits}, 0")

    def get_predicate(self, mask: Register) -> str:
        """Return `mask` as a typed operand of i1."""
        if mask.text not in self._predicates:
            self._predicates[mask.text] = self.emit(
                f"icmp slt {self.format_typed(mask)}, zeroinitializer"
            )
        return f"{_format_predicate_type(mask.width)} {self._predicates[mask.text]}"

    # Memory

    def offset_pointer(self, pointer: str, offset: int | str) -> str:
        return self.compute(f"getelementptr i8, ptr {pointer}, i64 {offset}") if offset else pointer

    def load(self, pointer: str, dtype: str, width: int) -> Register:
        return Register(
            self.emit(f"load {self.format_type(dtype, width)}, ptr {pointer}, align 4"),
            dtype,
            width,
        )

    def store(self, pointer: str, x: Register) -> None:
        self.lines.append(f"store {self.format_typed(x)}, ptr {pointer}, align 4")

    def allocate(self, llvm_type: str) -> str:
        self.entry_lines.append(f"{(name := self.make_name())} = alloca {llvm_type}")
        return name

    # Control flow

    def start_block(self, label: str) -> None:
        self.lines.append(f"{label[1:]}:")
        self._label, self._memo, self._predicates = label[1:], {}, {}

    def jump(self, label: str) -> None:
        self.lines.append(f"br label {label}")

    def branch(self, predicate: str, if_true: str, if_false: str, is_rare: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' * is_rare
        self.lines.append(f"br i1 {predicate}, label {if_true}, label {if_false}{weights}")

    @contextlib.contextmanager
    def emit_if(self, predicate: str, is_rare: bool = False) -> Iterator[None]:
        body, end = self.make_name(), self.make_name()
        self.branch(predicate, body, end, is_rare)
        self.start_block(body)
        yield
        self.jump(end)
        self.start_block(end)

    @contextlib.contextmanager
    def emit_loop(self, count: int) -> Iterator[str]:
        """Yield the i64 index of a loop of `count` iterations, which must be at least 1."""
        body, end, index, following = (self.make_name() for _ in range(4))
        before = self._label
        self.jump(body)
        self.start_block(body)
        phi = len(self.lines)
        self.lines.append("")
        yield index
        self.lines[phi] = f"{index} = phi i64 [0, %{before}], [{following}, %{self._label}]"
        self.lines.append(f"{following} = add nuw nsw i64 {index}, 1")
        self.branch(self.emit(f"icmp ne i64 {following}, {count}"), body, end)
        self.start_block(end)

    # Operations

    def apply(self, name: str, dtype: str, *operands: Register) -> Register:
        """Apply an operation of the IR. It is a scalar one if no operand is a vector."""
        spelling = get_spelling(OPERATIONS[name].llvm, dtype)
        if not isinstance(spelling, str):
            if OPERATIONS[name].cost < _MIN_OUTLINED_COST:
                return self._expand_spelling(operands, spelling)
            expand = functools.partial(FunctionWriter._expand_spelling, spelling=spelling)
            return self._call_outlined(f"{name}.{dtype}", operands, expand)
        width, result_dtype = max(1, *(x.width for x in operands)), get_result_dtype(name, dtype)
        texts = [self.resize(x, width).text for x in operands]
        operand_type, result_type = (
            self.format_type(dtype, width),
            self.format_type(result_dtype, width),
        )
        if name == "select":
            texts[0] = self.get_predicate(self.resize(operands[0], width))
        elif name.startswith(("to_", "as_")) and operand_type == result_type:
            return Register(texts[0], result_dtype, width)
        if spelling.startswith("llvm."):
            suffixes = (self._format_suffix(x, width) for x in dict.fromkeys((result_dtype, dtype)))
            spelling = self.call(
                result_type, ".".join([spelling, *suffixes]), [(operand_type, x) for x in texts]
            )
        else:
            spelling = spelling.format(*texts, T=operand_type, R=result_type)
        if name not in COMPARISONS:
            return Register(self.compute(spelling), result_dtype, width)
        predicate = self.emit(spelling)
        mask = self.emit(f"sext {_format_predicate_type(width)} {predicate} to {result_type}")
        self._predicates[mask] = predicate
        return Register(mask, "bool", width)

    def _format_suffix(self, dtype: str, width: int) -> str:
        scalar = self.format_type(dtype, 1)
        return f"v{width}" * (width > 1) + _SUFFIXES.get(scalar, scalar)

    def _expand_spelling(self, operands: Sequence[Register], spelling: Formula | Libm) -> Register:
        if not isinstance(spelling, Libm):
            result: Register = spelling(*(Expression(self, x, x.dtype) for x in operands)).handle
            return result
        if spelling.formula is None or spelling.is_outside_domain is None:
            return self._call_libm(spelling.name, operands)
        arguments = [Expression(self, x, x.dtype) for x in operands]
        usual = spelling.formula(*arguments)
        return self.replace_where(
            usual,
            spelling.is_outside_domain(usual, *arguments),
            lambda: Expression(self, self._call_libm(spelling.name, operands), usual.dtype),
        )

    def replace_where(
        self, usual: Expression, is_rare: Expression, compute: Callable[[], Expression]
    ) -> Register:
        old = self.resize(usual.handle, max(1, usual.handle.width, is_rare.handle.width))
        predicate, before, memo = self.test_any(is_rare.handle), self._label, self._memo
        with self.emit_if(predicate, is_rare=True):
            merged = self.apply("select", old.dtype, is_rare.handle, compute().handle, old)
            inside = self._label
        self._memo = memo  # so that a sine and a cosine share their reduction
        sources = f"[{old.text}, %{before}], [{merged.text}, %{inside}]"
        return old._replace(
            text=self.emit(f"phi {self.format_type(old.dtype, old.width)} {sources}")
        )

    def _call_libm(self, name: str, operands: Sequence[Register]) -> Register:
        """Call a function of the C library for each lane."""
        dtype = operands[0].dtype
        name, scalar = name + "f" * (dtype == "float32"), self.format_type(dtype, 1)

        def call_for_each_lane(inner: FunctionWriter, parameters: Sequence[Register]) -> Register:
            lanes = [
                [(scalar, inner.extract_lane(x, i).text) for x in parameters]
                for i in range(parameters[0].width)
            ]
            return inner.join_lanes(
                [Register(inner.emit(inner.call(scalar, name, x)), dtype, 1) for x in lanes]
            )

        return self._call_outlined(name, operands, call_for_each_lane)

    def _call_outlined(
        self,
        name: str,
        operands: Sequence[Register],
        write_body: Callable[["FunctionWriter", Sequence[Register]], Register],
    ) -> Register:
        """Call a function that is defined once for each width, and returns its operands' dtype."""
        dtype, width = operands[0].dtype, max(1, *(x.width for x in operands))
        name, vector = f"{name}.v{width}", self.format_type(dtype, width)
        if name not in self.globals:
            inner = FunctionWriter(int(self._mask_type[1:]))
            inner.globals = self.globals
            parameters = [Register(f"%x{i}", dtype, width) for i in range(len(operands))]
            result = write_body(inner, parameters)
            signature = ", ".join(map(inner.format_typed, parameters))
            header = f"define private {vector} @{name}({signature}) #0 {{"
            self.globals[name] = "\n".join(
                [header, "entry:", *inner.lines, f"ret {vector} {result.text}", "}"]
            )
        arguments = ", ".join(self.format_typed(self.resize(x, width)) for x in operands)
        return Register(self.compute(f"call {vector} @{name}({arguments})"), dtype, width)


def _format_predicate_type(width: int) -> str:
    return f"<{width} x i1>" if width > 1 else "i1"
