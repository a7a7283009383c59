"""Regions as the source of one GPU kernel.

A block is one warp, and each item has a team of its threads. `teams` chooses their size.
`statements` restates the instructions in C++, `storage` puts each value in a register or in memory,
and `source` writes the kernel. Its helpers are in `gpu/device/region`.
"""

from jaxshim.fusion.backends.cuda import costs, teams
from jaxshim.fusion.backends.interface import Backend
from jaxshim.fusion.ir.builder import LoweringOptions

# A team divides the rows of a map among its threads, so maps stay whole.
_OPTIONS = LoweringOptions(
    has_float_indices=False,
    pads_rows=False,
    max_scalarized_rows=0,
    max_unrolled_multiplications=27,
    max_inlined_order=0,
    max_inlined_work=0,
    max_select_chain=0,
)
BACKEND = Backend(
    lambda _: _OPTIONS, costs.get_unsupported_reason, costs.estimate_times, teams.assemble
)
