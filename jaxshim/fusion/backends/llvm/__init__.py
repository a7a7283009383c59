"""Regions as native code, with an item in each lane of a vector.

`executables` makes a program the attribute of a call, and loads it again for the handler. `codegen`
then writes LLVM IR for one instruction set, and `compiler` hands that to llvmlite.
"""

from jaxshim.fusion.analysis.axes import Batch
from jaxshim.fusion.backends.interface import Backend
from jaxshim.fusion.backends.llvm import costs, executables
from jaxshim.fusion.backends.llvm.loops import MAX_UNROLLED_ROWS
from jaxshim.fusion.ir.builder import LoweringOptions

BATCHED_OPTIONS = LoweringOptions(
    has_float_indices=True,
    pads_rows=True,
    max_scalarized_rows=MAX_UNROLLED_ROWS,
    max_unrolled_multiplications=128,
    max_inlined_order=5,
    max_inlined_work=500,
    max_select_chain=128,
)
# A kernel fills whole vectors, so for one item it would work on copies, in a single lane.
_UNBATCHED_OPTIONS = BATCHED_OPTIONS._replace(max_inlined_order=8, max_inlined_work=1000)


def _choose_options(batch: Batch) -> LoweringOptions:
    return BATCHED_OPTIONS if batch.axes else _UNBATCHED_OPTIONS


BACKEND = Backend(
    _choose_options, executables.get_unsupported_reason, costs.estimate_times, executables.assemble
)
