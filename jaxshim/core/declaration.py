"""The types with which `routines.py` declares a routine.

An expression is a string over a routine's sizes and options. It is valid both in Python, which
evaluates it, and in Cython, into which the templates of this package insert it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# The call's floating-point dtype, its real or complex counterpart, or int32. A scalar has the
# call's dtype, and no batch.
type Kind = Literal["matrix", "real", "complex", "index", "scalar"]


class Array(NamedTuple):
    """An operand or a result. Its axes come after those of the batch."""

    name: str
    axes: tuple[str, ...] = ()
    kind: Kind = "matrix"
    when: str | None = None  # an expression; the result is omitted if it is false
    transposed: str | None = None  # an expression; the axes are reversed if it is true
    replaces: str | None = None  # the operand that the result may alias, if their sizes are equal


class Option(NamedTuple):
    """A boolean flag, a size, or an optional string from a fixed set."""

    name: str
    values: type[bool] | type[int] | tuple[str, ...] = bool
    default: bool | None = False  # a flag or a size is required if this is None


class Workspace(NamedTuple):
    """The workspace sizes that a library with 32-bit integers must be able to represent.

    Each is an expression that calls a function of workspace.pyx, and may use `is_complex`.
    """

    gpu: str
    cpu: str


@dataclass(frozen=True, eq=False, repr=False)
class Routine:
    """A routine's signature. The operands bind the sizes that they name, as in a gufunc."""

    name: str
    driver: str  # routines that share a driver share its struct, and must agree on its fields
    operands: tuple[Array, ...]
    results: tuple[Array, ...]
    options: tuple[Option, ...] = ()
    sizes: Mapping[str, str] = field(default_factory=dict)  # expressions for the other sizes
    requires: str | None = None  # an expression
    workspace: Workspace | None = None
    complex_name: str | None = None  # LAPACK's name for complex dtypes, if it differs
    is_public: bool = True  # if False, it has no exports, and its target may change
    # Whether the GPU has a driver of that name, has one in structured.pyx, or has no target for it.
    on_gpu: Literal["driver", "structured", "absent"] = "driver"

    def __repr__(self) -> str:
        return self.name

    @property
    def target(self) -> str:
        return f"jaxshim_{self.name}" if self.is_public else f"jaxshim_internal_{self.name}"

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(len(operand.axes) for operand in self.operands)

    @property
    def has_dtype(self) -> bool:
        return any(operand.kind != "index" for operand in self.operands)

    @property
    def given_sizes(self) -> list[str]:
        """The sizes that a caller sets, through operand shapes or integer options."""
        axes = [axis for operand in self.operands for axis in operand.axes]
        return [*dict.fromkeys(axes), *(x.name for x in self.options if x.values is int)]

    @property
    def compares_sizes(self) -> bool:
        return bool(self.sizes or self.requires or self.workspace)

    def find_names(self, expression: str) -> list[str]:
        """Return the sizes and options that occur in `expression`, in order."""
        known = {*self.given_sizes, *self.sizes, *(option.name for option in self.options)}
        return [word for word in dict.fromkeys(re.findall(r"\w+", expression)) if word in known]
