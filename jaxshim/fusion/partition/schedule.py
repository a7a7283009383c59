"""The result of partitioning."""

from dataclasses import dataclass, field

from jaxshim.fusion.analysis.axes import Batch
from jaxshim.fusion.analysis.legality import Rejection
from jaxshim.fusion.backends.interface import Executable
from jaxshim.fusion.frontend.graph import Node, Value
from jaxshim.fusion.lower.arrays import Array


@dataclass(eq=False)
class Region:
    nodes: list[Node]
    batch: Batch
    inputs: list[Array]
    outputs: list[Array]
    executable: Executable
    nanoseconds: float  # the estimated run time
    boundary_reasons: list[Rejection]  # why its neighbours stayed outside

    def __repr__(self) -> str:
        return f"<{len(self.nodes)} equations>"

    @property
    def operands(self) -> list[Value]:
        return [array.value for array in self.inputs if array.value]

    @property
    def results(self) -> list[Value]:
        return [array.value for array in self.outputs if array.value]


Step = Node | Region


@dataclass
class Schedule:
    steps: list[Step]  # in an order in which they can run
    outputs: list[Value]
    declined: dict[Node, str] = field(default_factory=dict)  # why anchors are in no region
    chunk_lengths: dict[Node, int] = field(default_factory=dict)  # of scans too long for a region
