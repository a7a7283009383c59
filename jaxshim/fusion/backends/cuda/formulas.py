"""Spells operations in C++, and defines a device function for each one that is a formula."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxshim.fusion.decompose.expression import Expression, Formula
from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.dtypes import get_result_dtype, get_signed_dtype
from jaxshim.fusion.ir.operations import OPERATIONS, get_spelling


def get_c_type(dtype: str) -> str:
    """Outside the call's arrays, a boolean is an int32 of all ones or all zeros."""
    return "int32" if dtype == "bool" else dtype


def format_operation(dtype: str, name: str, operands: Sequence[str]) -> str:
    spelling = get_spelling(OPERATIONS[name].cuda, dtype)
    if callable(spelling):
        return f"{name}_{dtype}({', '.join(operands)})"
    unsigned = "" if dtype == "bool" else f"u{get_signed_dtype(dtype)}"
    return spelling.format(*operands, T=get_c_type(dtype), U=unsigned)


def define_formulas(program: ir.Program) -> list[str]:
    """Return the device functions that `program` needs, each after those that it calls."""
    definitions: dict[tuple[str, str], str] = {}
    for body in ir.walk_bodies(program.body):
        for x in body.instructions:
            if isinstance(x, ir.Map) and x.operation in OPERATIONS:
                _define_operation(definitions, x.operation, x.dtype)
    return list(definitions.values())


def _define_operation(definitions: dict[tuple[str, str], str], name: str, dtype: str) -> None:
    spelling = get_spelling(OPERATIONS[name].cuda, dtype)
    if callable(spelling) and (name, dtype) not in definitions:
        definitions[name, dtype] = _DeviceFunction(definitions).write(name, dtype, spelling)


class _DeviceFunction:
    """An `Emitter` whose handles are C++ expressions without effects."""

    def __init__(self, definitions: dict[tuple[str, str], str]) -> None:
        self._definitions = definitions
        self._lines: list[str] = []

    def write(self, name: str, dtype: str, formula: Formula) -> str:
        names = [f"x{i}" for i in range(OPERATIONS[name].arity)]
        result = formula(*(Expression(self, x, dtype) for x in names)).handle
        parameters = ", ".join(f"{dtype} {x}" for x in names)
        header = f"JAXSHIM_INLINE {dtype} {name}_{dtype}({parameters}) {{"
        return "\n".join([header, *self._lines, f"return {result};", "}"])

    def make_constant(self, numbers: ArrayLike, dtype: str) -> str:
        number = np.asarray(numbers).astype(dtype)
        if dtype == "bool":
            return f"int32({-int(number)})"
        bit_count = 8 * number.itemsize
        return f"bit_cast<{dtype}>(uint{bit_count}({int(number.view(f'uint{bit_count}')):#x}u))"

    def apply(self, name: str, dtype: str, *operands: str) -> str:
        _define_operation(self._definitions, name, dtype)
        text = format_operation(dtype, name, operands)
        return self._declare_variable(get_result_dtype(name, dtype), text)

    def replace_where(
        self, usual: Expression, is_rare: Expression, compute: Callable[[], Expression]
    ) -> str:
        variable = self._declare_variable(usual.dtype, usual.handle)
        self._lines.append(f"if ({is_rare.handle}) {{")
        replacement = compute().handle
        self._lines.append(f"{variable} = {replacement}; }}")
        return variable

    def _declare_variable(self, dtype: str, text: str) -> str:
        name = f"v{len(self._lines)}"
        self._lines.append(f"[[maybe_unused]] {get_c_type(dtype)} {name} = {text};")
        return name
