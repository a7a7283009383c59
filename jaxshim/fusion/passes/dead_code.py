"""Removes the rows, instructions and loop carries that no store depends on."""

import numpy as np

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.values import Mask


def eliminate_dead_code(program: ir.Program) -> None:
    is_live = np.zeros(len(program.values), bool)
    _mark_body(program.body, is_live)
    for body in ir.walk_bodies(program.body):
        body.instructions = [y for x in body.instructions if (y := _prune(x, is_live))]


def _find_live_part(x: ir.Instruction, is_live: Mask) -> ir.Instruction | None:
    """`x` has no bodies."""
    if isinstance(x, ir.Store):
        return x
    if not isinstance(x, ir.RowInstruction):
        return x if is_live[x.results].any() else None
    if isinstance(x, ir.StackWrite):
        rows = is_live[x.get_all_steps(x.results)].any(0)
    else:
        rows = is_live[x.results].any(1) if isinstance(x, ir.Gather) else is_live[x.results]
    count = np.count_nonzero(rows)
    return x if count == len(rows) else x.select_rows(rows) if count else None


def _mark_body(body: ir.Body, is_live: Mask) -> bool:
    """Mark what the live part of `body` uses, and return whether there is such a part."""
    has_live_part = False
    for x in reversed(body.instructions):
        if x.bodies:
            has_live_part |= _mark_control_flow(x, is_live)
        elif part := _find_live_part(x, is_live):
            is_live[part.uses] = has_live_part = True
    return has_live_part


def _mark_control_flow(x: ir.Instruction, is_live: Mask) -> bool:
    """Iterate to a fixed point, because a live carry can make more of a loop's body live."""
    while True:
        live_results = is_live[x.results]
        is_needed = bool(live_results.any())
        for body in reversed(x.bodies):
            if isinstance(x, ir.While) and body is x.test:
                is_live[body.outputs] |= is_needed
            else:
                is_live[body.outputs[live_results]] = True
            is_needed |= _mark_body(body, is_live)
        if np.array_equal(live_results, is_live[x.results]):
            break
    if is_needed:
        is_live[x.operands[live_results] if isinstance(x, ir.Loop) else x.operands] = True
    return is_needed


def _prune(x: ir.Instruction, is_live: Mask) -> ir.Instruction | None:
    """The bodies of `x` are pruned already."""
    if not x.bodies:
        return _find_live_part(x, is_live)
    live_results = is_live[x.results]
    x.results = x.results[live_results]
    if isinstance(x, ir.Loop):
        x.operands = x.operands[live_results]
    yielding = [x.body] if isinstance(x, ir.Loop) else x.bodies
    for body in yielding:
        body.outputs = body.outputs[live_results]
    return x if x.results.size or any(body.instructions for body in yielding) else None
