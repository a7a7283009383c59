"""The declared routines as input for the templates: one C struct per driver."""

import re
from typing import NamedTuple

from jaxshim.core.declaration import Array, Routine
from jaxshim.core.routines import ROUTINES


class Struct(NamedTuple):
    """The problem struct of one driver. Fields that a routine does not use are zero or NULL."""

    driver: str
    routines: list[Routine]

    @property
    def name(self) -> str:
        return self.driver.capitalize()

    @property
    def arrays(self) -> list[Array]:
        return list({x.name: x for r in self.routines for x in r.operands + r.results}.values())

    @property
    def batched(self) -> list[Array]:
        return [array for array in self.arrays if array.kind != "scalar"]

    def is_result(self, array: Array) -> bool:
        return any(x.name == array.name for routine in self.routines for x in routine.results)

    def get_pointer_type(self, array: Array) -> str:
        pointer = "int32_t*" if array.kind == "index" else "void*"
        return pointer if self.is_result(array) else f"const {pointer}"

    def declare_fields(self, flag: str) -> list[str]:
        """Return the C declarations of the fields, with the type `flag` for booleans."""
        options = [x for r in self.routines for x in r.options if x.values is not int]
        fields = [f"{flag if x.values is bool else 'int'} {x.name}" for x in options]
        fields += [f"{flag} {x.name}_on_device" for x in self.arrays if x.kind == "scalar"]
        fields += [f"int64_t {size}" for r in self.routines for size in [*r.given_sizes, *r.sizes]]
        return [
            *dict.fromkeys(fields),
            *(f"{self.get_pointer_type(x)} {x.name}" for x in self.arrays),
        ]


STRUCTS = {
    routine.driver: Struct(routine.driver, [r for r in ROUTINES if r.driver == routine.driver])
    for routine in ROUTINES
}


def qualify_fields(routine: Routine, expression: str) -> str:
    """Return `expression` with each size and option of `routine` read from a struct `p`."""
    for name in routine.find_names(expression):
        expression = re.sub(rf"\b{name}\b", f"p.{name}", expression)
    return expression.replace("is_complex", "is_complex(p.dtype)")


def format_item_bytes(array: Array, p: str) -> str:
    """Return a C or Cython expression for the bytes per item of `array`.

    `p` prefixes each field.
    """
    return " * ".join([f"jaxshim_get_{array.kind}_bytes({p}dtype)", *(p + x for x in array.axes)])


def get_parameters(routine: Routine, types: dict[str, str]) -> dict[str, str]:
    """Return the names and C types of an export's parameters, given `types` for each kind."""
    options = [option for option in routine.options if option.values is not int]
    return {
        **{x.name: "bint" if x.values is bool else types["word"] for x in options},
        **dict.fromkeys(["batch", *routine.given_sizes], "int64_t"),
        **{
            x.name: types["scalar"] if x.kind == "scalar" else f"const {types[x.kind]}*"
            for x in routine.operands
        },
        **{x.name: f"{types[x.kind]}*" for x in routine.results},
    }
