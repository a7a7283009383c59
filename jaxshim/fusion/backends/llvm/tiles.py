"""Chooses how many items a tile holds. That changes no bit of a result."""

import math
from typing import NamedTuple

from jaxshim.fusion.backends.llvm.target import Target
from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.dtypes import FLOATS
from jaxshim.fusion.ir.operations import estimate_cost

# A short loop waits on the latency of its carries. So a tile then takes several vectors, as long as
# the loops have no more machine instructions than this, and the batch has this many tiles.
_MAX_INTERLEAVED_COST, _MIN_TILE_COUNT = 640, 2
_WEIGHT_OF_PROGRAM = 0.3  # the code around the loops grows too, and takes time to compile


class Tile(NamedTuple):
    lanes: int
    mask_bits: int


def choose_tile(program: ir.Program, target: Target) -> Tile:
    """Fill whole vectors with the float dtype that does most of the work."""
    if not program.batch_shape:
        return Tile(1, 32)
    work = dict.fromkeys(FLOATS, 0)
    for x in ir.walk(program.body.instructions):
        if isinstance(x, ir.Map | ir.KernelCall) and x.dtype in FLOATS:
            work[x.dtype] += x.uses.size * (4 if isinstance(x, ir.KernelCall) else 1)
    bits = 64 if work["float64"] > work["float32"] else 32
    lanes = 8 * target.vector_bytes // bits
    tile_count = math.prod(program.batch_shape) // lanes
    return Tile(lanes * count_interleaved_vectors(_estimate_loop_cost(program), tile_count), bits)


def count_interleaved_vectors(loop_cost: float, tile_count: int) -> int:
    counts = (
        x
        for x in (4, 2)
        if 0 < x * loop_cost <= _MAX_INTERLEAVED_COST and x * _MIN_TILE_COUNT <= tile_count
    )
    return next(counts, 1)


def _estimate_loop_cost(program: ir.Program) -> float:
    """Return the machine instructions in the longest loop, or Inf if a kernel fixes the tile."""
    instructions = list(ir.walk(program.body.instructions))
    if any(isinstance(x, ir.KernelCall) for x in instructions):
        return math.inf
    loops = ([x] for x in instructions if isinstance(x, ir.Loop))
    longest = max((sum(map(_estimate_instruction_cost, ir.walk(x))) for x in loops), default=0)
    total = sum(map(_estimate_instruction_cost, instructions))
    return longest and max(longest, _WEIGHT_OF_PROGRAM * total)


def _estimate_instruction_cost(x: ir.Instruction) -> int:
    if isinstance(x, ir.Map):
        return len(x.results) * estimate_cost(x.operation, x.operands.shape[1])
    return x.results.size + x.operands.size
