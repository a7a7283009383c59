"""The entries of an `explain` report, their estimated costs, and their text."""

import collections
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from jaxshim.xla import compat

STOCK_KERNEL = "JAX's own"
# Costs only order entries. Their unit is one arithmetic operation on one array element.
_EQUATION_COST = 100
_ASSUMED_WHILE_STEPS = 10


class Entry(NamedTuple):
    title: str
    details: tuple[tuple[str, str], ...]  # pairs of a heading and its text
    cost: float
    children: tuple["Entry", ...] = ()  # in the body of a loop

    @property
    def is_accelerated(self) -> bool:
        has_kernel = dict(self.details).get("kernel", STOCK_KERNEL) != STOCK_KERNEL
        return has_kernel or any(x.is_accelerated for x in self.children)


def estimate_cost(equation: Any) -> float:
    """Return a rough operation count for `equation`, including all steps of a loop."""
    name = equation.primitive.name
    if jaxprs := compat.list_executed_jaxprs(equation):
        step_count = equation.params["length"] if name == "scan" else 1
        step_count = _ASSUMED_WHILE_STEPS if name == "while" else step_count
        return float(step_count * sum(estimate_cost(x) for jaxpr in jaxprs for x in jaxpr.eqns))
    is_indexing = name.startswith(("dynamic_", "gather", "scatter", "slice"))
    shapes = [getattr(x.aval, "shape", ()) for x in (*equation.invars, *equation.outvars)]
    shape = (min if is_indexing else max)(filter(None, shapes), key=math.prod, default=())
    is_cubic = name == "dot_general" or compat.is_linear_algebra(equation.primitive)
    return float(_EQUATION_COST + math.prod(shape) * (shape[-1] if is_cubic and shape else 1))


def format_entries(entries: Iterable[Entry], indent: str = "") -> Iterator[str]:
    """Yield the lines of `entries`, the largest cost first, with equal entries merged."""
    counts = collections.Counter(entries)
    for entry in sorted(counts, key=lambda x: -x.cost * counts[x]):
        yield indent + entry.title + (f", {counts[entry]} times" if counts[entry] > 1 else "")
        yield from (f"{indent}    {heading + ':':7} {text}" for heading, text in entry.details)
        yield from format_entries(entry.children, indent + "    ")
