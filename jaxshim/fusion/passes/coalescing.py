"""Removes a copy, by letting the row that computes its source write its target."""

import numpy as np

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.values import Integers, Mask, Values

_NONE = -1


def coalesce_copies(program: ir.Program) -> None:
    """The copy must be the source's only use, and nothing between the two may access the target."""
    use_counts = ir.count_uses(program)
    # Instructions are numbered across bodies, so the entries from other bodies are all earlier.
    producers, rows, last_accesses = np.full((3, len(use_counts)), _NONE)
    end = 0
    for body in ir.walk_bodies(program.body):
        start, end = end, end + len(body.instructions)
        for now, x in enumerate(body.instructions, start):
            if isinstance(x, ir.Map) and x.operation == "copy":
                targets, sources = x.results, x.operands[:, 0]
                indices = producers[sources]
                is_free = (use_counts[sources] == 1) & (last_accesses[targets] <= indices)
                is_free &= indices >= start
                for index in set(indices[is_free].tolist()):
                    chosen, producer = (
                        is_free & (indices == index),
                        body.instructions[index - start],
                    )
                    if not _retarget_rows(producer, rows[sources[chosen]], targets[chosen]):
                        is_free &= ~chosen
                x = body.instructions[now - start] = x.select_rows(~is_free)
                producers[targets], last_accesses[targets] = _NONE, now
            for inner in ir.walk([x]):
                last_accesses[inner.uses] = last_accesses[inner.definitions] = now
                producers[inner.definitions] = _NONE
            if isinstance(x, ir.Map | ir.Load | ir.StackRead):
                producers[x.results], rows[x.results] = now, np.arange(len(x.results))
        body.instructions = [
            x for x in body.instructions if not isinstance(x, ir.Map) or x.results.size
        ]


def _retarget_rows(producer: ir.Instruction, rows: Integers, targets: Values) -> bool:
    """Let `rows` write `targets`, and return True, unless some other row reads one of those."""
    if isinstance(producer, ir.Map):
        own_reads: Mask = producer.operands[rows] == targets[:, None]
        if np.count_nonzero(np.isin(producer.operands, targets)) > np.count_nonzero(own_reads):
            return False
    producer.results = producer.results.copy()
    producer.results[rows] = targets
    return True
