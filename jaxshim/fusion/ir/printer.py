"""Prints a program for people to read."""

from collections.abc import Iterator

import numpy as np

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.values import Integers, Values, ValueTable

_MAX_LISTED = 16


def format_program(program: ir.Program) -> str:
    lines = [f"program batch={list(program.batch_shape)}"]
    for i, (dtype, shape, _) in enumerate(program.arrays):
        kind = "operand" if i < program.operand_count else "result"
        lines.append(f"  {kind} @{i}: {dtype}{list(shape)}")
    return "\n".join([*lines, *_Printer(program.values).format_body(program.body)])


def _format_numbers(numbers: Integers, prefix: str = "") -> str:
    """Write consecutive numbers as a range, and only the start of a long list."""
    listed = numbers.ravel().tolist()
    if len(listed) > 2 and (np.diff(listed) == 1).all():
        return f"{prefix}{listed[0]}..{listed[-1]}"
    return _format_list([f"{prefix}{x}" for x in listed[:_MAX_LISTED]], len(listed))


def _format_list(words: list[str], count: int) -> str:
    text = " ".join(words + [f"and {count - len(words)} more"] * (count > len(words)))
    return text if count == 1 else f"[{text}]"


class _Printer:
    def __init__(self, values: ValueTable) -> None:
        self._values = values

    def format_body(self, body: ir.Body) -> Iterator[str]:
        for instruction in body.instructions:
            results = instruction.results
            assignment = f"{self._format(results)} = " if results.size else ""
            yield f"  {assignment}{self._format_instruction(instruction)}"
            for i, inner in enumerate(instruction.bodies):
                if i > 0:
                    yield "  else" if isinstance(instruction, ir.If) else "  do"
                yield from (f"  {line}" for line in self.format_body(inner))
        if body.outputs.size:
            yield f"  yield {self._format(body.outputs)}"

    def _format(self, values: Values) -> str:
        if not self._values.is_constant(values).any():
            return _format_numbers(values, "%")
        listed = values.ravel()[: _MAX_LISTED if np.ptp(values) else 1].tolist()
        return _format_list(
            list(map(self._format_value, listed)), values.size if np.ptp(values) else 1
        )

    def _format_value(self, value: int) -> str:
        if self._values.is_constant(value):
            return str(self._values.get_numbers(value, self._values.get_dtype(value)))
        return f"%{value}"

    def _format_instruction(self, x: ir.Instruction) -> str:
        operands = self._format(x.operands)
        initial = f" from {operands}" if x.tied.size else ""
        match x:
            case ir.Map():
                columns = ", ".join(map(self._format, x.operands.T))
                return f"{x.operation}.{x.dtype}{'.ieee' * x.keeps_subnormals} {columns}"
            case ir.Transfer():
                address = f"@{x.array} at {_format_numbers(x.offsets)}"
                address += f" + {x.stride} step" * bool(x.stride)
                if isinstance(x, ir.Load):
                    return f"load.{x.dtype} {address}"
                return f"store.{x.dtype} {operands} to {address}"
            case ir.StackAccess():
                name = "stack_read" if isinstance(x, ir.StackRead) else "stack_write"
                return f"{name}.{x.dtype} {operands} stride={x.stride}"
            case ir.Gather():
                indices = f"{operands} + {_format_numbers(x.offsets)}"
                return f"gather.{x.dtype} {self._format(x.source)} at {indices}"
            case ir.Scatter():
                indices = f"{self._format(x.starts)} + {_format_numbers(x.offsets)}"
                name = f"scatter_{x.combiner}" if x.combiner else "scatter"
                return f"{name}.{x.dtype} {self._format(x.updates)} at {indices}{initial}"
            case ir.KernelCall():
                views = ", ".join(map(self._format, x.views))
                return f"call {x.kernel}.{x.dtype}{x.parameters} {views}{initial}"
            case ir.For():
                return f"for {x.step_count} steps{' reversed' * x.is_reversed}{initial}"
            case ir.While():
                return f"while{initial}"
            case ir.Guard():
                return f"guard {operands} == {x.expected}"
        return f"if {operands}"
