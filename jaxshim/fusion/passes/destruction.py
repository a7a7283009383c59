"""Leaves SSA form: ties and the outputs of bodies become copies into the results."""

import numpy as np

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.values import NO_VALUES, Values, ValueTable


def destruct_ssa(program: ir.Program) -> None:
    for body in ir.walk_bodies(program.body):
        instructions = []
        for x in body.instructions:
            if x.tied.size:
                instructions += ir.make_copies(x.tied, x.operands, program.values)
                x.operands = x.tied
            if isinstance(x, ir.Loop):
                x.body.instructions += _copy_in_parallel(x.results, x.body.outputs, program.values)
                x.results = x.operands = x.body.outputs = NO_VALUES
            elif isinstance(x, ir.If):
                for branch in x.bodies:
                    branch.instructions += ir.make_copies(x.results, branch.outputs, program.values)
                    branch.outputs = NO_VALUES
                x.results = NO_VALUES
            instructions.append(x)
        body.instructions = instructions
    program.is_ssa = False


def _copy_in_parallel(targets: Values, sources: Values, values: ValueTable) -> list[ir.Instruction]:
    """An array that reads any target first goes to a temporary block."""
    saves, copies = [], ir.make_copies(targets, sources, values)
    is_overwritten = np.zeros(len(values), bool)
    is_overwritten[targets[targets != sources]] = True
    for copy in copies:
        assert isinstance(copy, ir.Map)
        if is_overwritten[copy.operands].any():
            temporary = values.add_block(copy.results.shape, copy.dtype)
            saves.append(ir.make_copy(temporary, copy.operands, copy.dtype))
            copy.operands = temporary[:, None]
    return [*saves, *copies]
