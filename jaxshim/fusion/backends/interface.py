"""What the partitioner needs from a platform."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jaxshim.fusion.analysis.axes import Batch
from jaxshim.fusion.frontend.graph import Node, Value
from jaxshim.fusion.ir.builder import LoweringOptions
from jaxshim.fusion.ir.instructions import Program


class Times(NamedTuple):
    """In nanoseconds."""

    fused: float
    unfused: float


class Executable(NamedTuple):
    attribute: bytes  # of the custom call
    description: str
    workspace_bytes: int = 0


class Backend(NamedTuple):
    choose_options: Callable[[Batch], LoweringOptions]
    get_unsupported_reason: Callable[[Node], str | None]
    # For a region with these nodes, which reads and writes those values.
    estimate_times: Callable[[Batch, Sequence[Node], Iterable[Value]], Times]
    # From an optimized program and its estimated time. It returns None if that is too large.
    assemble: Callable[[Program, float], Executable | None]
