"""Python's operators over the IR's operations, so that a formula reads like its mathematics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from jaxshim.fusion.ir.dtypes import get_result_dtype

type Operand = Expression | float
type Formula = Callable[..., Expression]


class Emitter(Protocol):
    """The IR's builder, or a back end that expands a formula as it generates code."""

    def apply(self, name: str, dtype: str, *operands: Any) -> Any: ...

    def make_constant(self, numbers: ArrayLike, dtype: str) -> Any: ...


@runtime_checkable
class BranchingEmitter(Protocol):
    """An `Emitter` that can skip `compute` where `is_rare` is false in every lane."""

    def replace_where(
        self, usual: "Expression", is_rare: "Expression", compute: Callable[[], "Expression"]
    ) -> Any: ...


def _make_operator(
    name: str, is_reflected: bool = False
) -> "Callable[[Expression, Operand], Expression]":
    def apply_operator(self: "Expression", other: Operand) -> "Expression":
        return self.lift(other).apply(name, self) if is_reflected else self.apply(name, other)

    return apply_operator


@dataclass(frozen=True, eq=False)
class Expression:
    emitter: Emitter
    handle: Any  # what `emitter` takes as an operand
    dtype: str

    def lift(self, x: "Expression | ArrayLike") -> "Expression":
        """Return `x` itself if it is an expression, or else a constant of this one's dtype."""
        if isinstance(x, Expression):
            return x
        return Expression(self.emitter, self.emitter.make_constant(x, self.dtype), self.dtype)

    def apply(self, name: str, *others: Operand) -> "Expression":
        handles = (self.lift(x).handle for x in (self, *others))
        result = self.emitter.apply(name, self.dtype, *handles)
        return Expression(self.emitter, result, get_result_dtype(name, self.dtype))

    def select(self, if_true: Operand, if_false: Operand) -> "Expression":
        """One of `if_true` and `if_false` must be an expression."""
        typed = if_true if isinstance(if_true, Expression) else if_false
        assert isinstance(typed, Expression)
        handles = (typed.lift(x).handle for x in (self, if_true, if_false))
        result = self.emitter.apply("select", typed.dtype, *handles)
        return Expression(self.emitter, result, typed.dtype)

    def replace_where(
        self, is_rare: "Expression", compute: Callable[[], "Expression"]
    ) -> "Expression":
        """Return `is_rare.select(compute(), self)`, by a branch if the emitter has any."""
        if not isinstance(self.emitter, BranchingEmitter):
            return is_rare.select(compute(), self)
        result = self.emitter.replace_where(self, is_rare, compute)
        return Expression(self.emitter, result, self.dtype)

    def convert(self, dtype: str) -> "Expression":
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return self.differs(0)
        if self.dtype == "bool":
            return self.select(Expression(self.emitter, self.handle, dtype).lift(1), 0)
        return self.apply(f"to_{dtype}")

    def bitcast(self, dtype: str) -> "Expression":
        return self if dtype == self.dtype else self.apply(f"as_{dtype}")

    def fma(self, factor: Operand, term: Operand) -> "Expression":
        return self.apply("fma", factor, term)

    def __getitem__(self, index: Any) -> "Expression":
        """Index an array of the IR's values."""
        return Expression(self.emitter, np.asarray(self.handle[index]), self.dtype)

    def __neg__(self) -> "Expression":
        return self.apply("neg")

    def __abs__(self) -> "Expression":
        return self.apply("abs")

    def __invert__(self) -> "Expression":
        return self.apply("xor", -1)

    __add__, __radd__ = _make_operator("add"), _make_operator("add", is_reflected=True)
    __sub__, __rsub__ = _make_operator("sub"), _make_operator("sub", is_reflected=True)
    __mul__, __rmul__ = _make_operator("mul"), _make_operator("mul", is_reflected=True)
    __truediv__, __rtruediv__ = _make_operator("div"), _make_operator("div", is_reflected=True)
    __lt__, __gt__ = _make_operator("lt"), _make_operator("lt", is_reflected=True)
    __le__, __ge__ = _make_operator("le"), _make_operator("le", is_reflected=True)
    __and__, __or__, __xor__ = _make_operator("and"), _make_operator("or"), _make_operator("xor")
    __lshift__, __rshift__ = _make_operator("shl"), _make_operator("shr")
    equals, differs = _make_operator("eq"), _make_operator("ne")
