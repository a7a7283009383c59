"""Writes the LLVM function that computes one tile: `TileFunction` of cpu/regions/registry.pxd."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxshim.fusion.backends.llvm import indexing
from jaxshim.fusion.backends.llvm.access import WORKSPACE, Frame
from jaxshim.fusion.backends.llvm.function import CONSTANT, Register
from jaxshim.fusion.backends.llvm.loops import FusedLoop, fuse_loops, gains_from_vectors, is_looped
from jaxshim.fusion.backends.llvm.storage import assign_storage
from jaxshim.fusion.backends.llvm.target import Target
from jaxshim.fusion.backends.llvm.tiles import choose_tile
from jaxshim.fusion.backends.llvm.transfers import ITEMS, emit_transfer
from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.dtypes import FLOATS
from jaxshim.fusion.ir.operations import expand_operation, get_operation
from jaxshim.fusion.ir.values import Values, get_strides

ENTRY_POINT = "run_tile"
_MAX_KERNEL_PARAMETERS = 5  # as in cpu/simd/region/calls.h
_MAX_KERNEL_VIEWS = 5
# Values of x86's MXCSR, as in cpu/simd/float_mode.h.
_IEEE_MODE, _FLUSH_MODE, _SUBNORMAL_FLAGS = 0x1F80, 0x9FC0, 0x12
# On x86, these can raise no subnormal flag for a first operand whose flushing changes the result.
_UNFLAGGED_OPERATIONS = ("div", "sqrt", "floor", "ceil")
_POLL_PERIOD = 64  # in iterations of a `While`


class Module(NamedTuple):
    text: str
    lanes: int
    constants: bytes
    workspace_bytes: int  # the kernels' scratch follows
    keeps_subnormals: bool
    calls: list[tuple[str, list[int]]]  # the symbol and the `RegionCall` of each kernel call


def generate_module(program: ir.Program, target: Target) -> Module:
    """This changes `program`, which must have left SSA form."""
    return _Generator(program, target).generate()


def _get_required_mode(x: ir.Instruction) -> bool | None:
    """Return whether `x` must keep subnormal numbers, or None if it does not compute with any."""
    match x:
        case FusedLoop():
            return next(
                (mode for mode in map(_get_required_mode, x.maps) if mode is not None), None
            )
        case ir.Map():
            return (
                x.keeps_subnormals
                if x.dtype in FLOATS and get_operation(x.operation).reads_float_mode
                else None
            )
        case ir.KernelCall():
            return x.keeps_subnormals
        case ir.Scatter() if x.combiner:
            return False
    return False if x.bodies else None


class _Generator:
    def __init__(self, program: ir.Program, target: Target) -> None:
        self._program, self._target = program, target
        lanes, mask_bits = choose_tile(program, target)
        self._lanes = lanes
        fuse_loops(program)
        self._storage = assign_storage(program, lanes, mask_bits)
        self._frame = Frame(program.values, self._storage, lanes, mask_bits)
        self._writer = self._frame.writer
        self._has_modes = target.has_flush_mode and any(
            map(_get_required_mode, ir.walk(program.body.instructions))
        )
        self._keeps_subnormals = False  # at this point of the code
        self._step: str | None = None  # of the innermost `For`
        self._calls: list[tuple[str, list[int]]] = []

    def generate(self) -> Module:
        self._emit_body(self._program.body)
        writer, storage = self._writer, self._storage
        parameters = f"ptr noalias {WORKSPACE}, ptr noalias readonly {ITEMS}, i32 %switches_mode"
        lines = [
            f"define void @{ENTRY_POINT}({parameters}) #0 {{",
            "entry:",
            *writer.entry_lines,
            *writer.lines,
            "ret void",
            "}",
            *writer.globals.values(),
            'attributes #0 = { nounwind "probe-stack"="inline-asm" "tune-cpu"="generic" }',
        ]
        return Module(
            "\n".join(lines),
            self._lanes,
            storage.constants,
            storage.byte_count,
            self._has_modes,
            self._calls,
        )

    def _emit_body(self, body: ir.Body) -> None:
        """A body starts and ends in XLA's floating-point mode."""
        for x in body.instructions:
            self._set_mode(_get_required_mode(x))
            self._emit_instruction(x)
        self._set_mode(False)

    def _set_mode(self, keeps_subnormals: bool | None) -> None:
        """LLVM moves no arithmetic across the basic block that changes the mode."""
        writer = self._writer
        if self._has_modes and keeps_subnormals not in (None, self._keeps_subnormals):
            self._keeps_subnormals = not self._keeps_subnormals
            with writer.emit_if(writer.emit("icmp ne i32 %switches_mode, 0"), is_rare=True):
                mode = writer.add_table([_IEEE_MODE if keeps_subnormals else _FLUSH_MODE])
                writer.lines.append(writer.call("void", "llvm.x86.sse.ldmxcsr", [("ptr", mode)]))

    def _emit_instruction(self, x: ir.Instruction) -> None:
        frame = self._frame
        match x:
            case ir.Map():
                for result, operands in zip(x.results.tolist(), x.operands.tolist(), strict=True):
                    frame.write(result, self._apply_map(x, list(map(frame.read, operands))))
            case FusedLoop():
                self._emit_fused_loop(x)
            case ir.Transfer():
                emit_transfer(frame, self._program, x, self._step, self._target.vector_bytes)
            case ir.StackAccess():
                self._emit_stack_access(x)
            case ir.Gather():
                indexing.emit_gather(frame, x)
            case ir.Scatter():
                indexing.emit_scatter(frame, x)
            case ir.KernelCall():
                self._emit_kernel_call(x)
            case ir.For():
                self._emit_for(x)
            case ir.While():
                self._emit_while(x)
            case ir.If():
                self._emit_if(x)
            case ir.Guard():
                with self._writer.emit_if(self._test_any(x.operands, x.expected)):
                    self._emit_body(x.body)

    def _apply_map(self, x: ir.Map, operands: list[Register]) -> Register:
        writer = self._writer
        zero = Register("zeroinitializer", x.dtype, CONSTANT)
        is_unflagged = x.operation in _UNFLAGGED_OPERATIONS and _get_required_mode(x) is False
        if self._has_modes and is_unflagged and operands[0].width != CONSTANT:
            # Multiplying by 1 raises the flag. LLVM would remove a multiplication by a constant 1.
            one = Register(writer.compute("or i32 %switches_mode, 1"), "int32", 1)
            one = writer.apply(f"to_{x.dtype}", "int32", one)
            operands = [writer.apply("mul", x.dtype, operands[0], one), *operands[1:]]
        return expand_operation(
            x.operation, operands, zero, lambda name, y: writer.apply(name, x.dtype, *y)
        )

    def _get_row_width(self, dtypes: Sequence[str]) -> int:
        """Return how many rows a loop takes at a time."""
        return (
            1
            if self._lanes > 1
            else self._target.vector_bytes // max(map(self._frame.get_item_size, dtypes))
        )

    def _emit_fused_loop(self, loop: FusedLoop) -> None:
        width = self._get_row_width([x.dtype for x in loop.maps])
        if width > 1 and not gains_from_vectors(loop):
            width = 1
        for rows in self._frame.iterate_rows(len(loop.maps[0].results), True, width):
            known: dict[bytes, Register] = {}
            for x, is_temporary in zip(loop.maps, loop.is_temporary, strict=True):
                operands = [
                    known.get(key := y.tobytes()) or known.setdefault(key, rows.read(y))
                    for y in x.operands.T
                ]
                known[x.results.tobytes()] = result = self._apply_map(x, operands)
                if not is_temporary:
                    rows.write(x.results, result)

    def _emit_stack_access(self, x: ir.StackAccess) -> None:
        frame, writer, is_read = self._frame, self._writer, isinstance(x, ir.StackRead)
        first_step = x.operands if is_read else x.results
        (stride,) = get_strides(frame.offsets[x.get_all_steps(first_step[:1])[:2, 0]])
        base = writer.offset_pointer(
            WORKSPACE, writer.compute(f"mul nsw i64 {self._step}, {stride}")
        )
        for rows in frame.iterate_rows(
            len(first_step), is_looped(x), self._get_row_width([x.dtype])
        ):
            if is_read:
                rows.write(x.results, rows.load(base, frame.offsets[first_step], x.dtype))
            else:
                rows.store(base, frame.offsets[first_step], rows.read(x.operands))

    def _emit_kernel_call(self, x: ir.KernelCall) -> None:
        frame, writer = self._frame, self._writer
        entry_bytes = frame.get_item_size(x.dtype) * self._lanes
        words = [
            self._lanes,
            *x.parameters,
            *[0] * (_MAX_KERNEL_PARAMETERS - len(x.parameters)),
            len(x.views),
        ]
        for view in x.views:
            offsets = np.atleast_2d(frame.offsets[view])
            strides = (stride // entry_bytes for stride in get_strides(offsets))
            words += [int(offsets[0, 0]), *offsets.shape, *strides, int(view.flat[0] in x.results)]
        words += [0] * 6 * (_MAX_KERNEL_VIEWS - len(x.views))
        self._calls.append((symbol := f"jaxshim_{x.kernel}_{x.dtype}", words))
        scratch = writer.offset_pointer(WORKSPACE, self._storage.byte_count)
        arguments = [("ptr", pointer) for pointer in (writer.add_table(words), WORKSPACE, scratch)]
        writer.emit(writer.call("i64", symbol, arguments))

    def _test_any(self, condition: Values, expected: bool = True) -> str:
        writer, mask = self._writer, self._frame.read(int(condition[0]))
        return writer.test_any(
            mask
            if expected
            else writer.apply("xor", "bool", mask, writer.make_constant(True, "bool"))
        )

    def _emit_for(self, x: ir.For) -> None:
        outer_step = self._step
        with self._writer.emit_loop(x.step_count) as index:
            self._step = (
                self._writer.emit(f"sub nsw i64 {x.step_count - 1}, {index}")
                if x.is_reversed
                else index
            )
            self._emit_body(x.body)
        self._step = outer_step

    def _emit_while(self, x: ir.While) -> None:
        writer = self._writer
        test, body, end = (writer.make_name() for _ in range(3))
        counter = writer.allocate("i32")
        writer.store(counter, Register("0", "int32", 1))
        writer.jump(test)
        writer.start_block(test)
        self._emit_body(x.test)
        writer.branch(self._test_any(x.test.outputs), body, end)
        writer.start_block(body)
        self._emit_body(x.body)
        if self._has_modes:
            self._emit_subnormal_poll(counter)
        writer.jump(test)
        writer.start_block(end)

    def _emit_subnormal_poll(self, counter: str) -> None:
        """Abandon a tile that the handler will run again, since wrong numbers may loop for ever."""
        writer = self._writer
        count = writer.emit(f"add i32 {writer.load(counter, 'int32', 1).text}, 1")
        writer.store(counter, Register(count, "int32", 1))
        phase = writer.emit(
            f"or i32 {writer.emit(f'urem i32 {count}, {_POLL_PERIOD}')}, %switches_mode"
        )
        with writer.emit_if(writer.emit(f"icmp eq i32 {phase}, 0"), is_rare=True):
            status = writer.allocate("i32")
            writer.lines.append(writer.call("void", "llvm.x86.sse.stmxcsr", [("ptr", status)]))
            flags = writer.emit(
                f"and i32 {writer.load(status, 'int32', 1).text}, {_SUBNORMAL_FLAGS}"
            )
            with writer.emit_if(writer.emit(f"icmp ne i32 {flags}, 0"), is_rare=True):
                writer.lines.append("ret void")
                writer.start_block(writer.make_name())

    def _emit_if(self, x: ir.If) -> None:
        writer = self._writer
        *labels, end = (writer.make_name() for _ in range(3))
        writer.branch(self._test_any(x.operands), labels[0], labels[1])
        for label, body in zip(labels, x.bodies, strict=True):
            writer.start_block(label)
            self._emit_body(body)
            writer.jump(end)
        writer.start_block(end)
