"""Hoists what depends only on carries that a loop never changes. The builder hoists all else."""

import numpy as np

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.values import ValueTable


def hoist_loop_invariants(program: ir.Program) -> None:
    for body in ir.walk_bodies(program.body):
        instructions = []
        for x in body.instructions:
            if isinstance(x, ir.Loop) and (x.results == x.body.outputs).any():
                instructions += _extract_invariants(x, program.values)
            instructions.append(x)
        body.instructions = instructions


def _extract_invariants(loop: ir.Loop, values: ValueTable) -> list[ir.Instruction]:
    """Remove them from `loop`, and return them. Unchanged carries become copies before it."""
    changes = loop.results != loop.body.outputs
    hoisted = ir.make_copies(loop.results[~changes], loop.operands[~changes], values)
    loop.results, loop.operands = loop.results[changes], loop.operands[changes]
    loop.body.outputs = loop.body.outputs[changes]
    varies = np.zeros(len(values), bool)
    varies[ir.collect_definitions([loop])] = True
    for body in loop.bodies:
        kept = []
        for x in body.instructions:
            is_movable = isinstance(x, ir.Map | ir.Gather | ir.Scatter | ir.KernelCall)
            if is_movable and not varies[x.uses].any():
                varies[x.definitions] = False
                hoisted.append(x)
            else:
                kept.append(x)
        body.instructions = kept
    return hoisted
