"""Lets a scatter or a loop work in place on a large array that nothing uses afterwards.

Otherwise a loop that fills a buffer would copy all of it in each step.
"""

import numpy as np

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.values import NO_VALUES, Values, ValueTable

_MIN_ENTRIES = 16  # a smaller array is better off in registers


def update_in_place(program: ir.Program) -> None:
    """This leaves SSA form, since a tied result takes the number of its operand."""
    renaming = np.arange(len(program.values))
    _choose_renaming(program.body, NO_VALUES, program.values, renaming)
    if (renaming != np.arange(len(renaming))).any():
        for x in ir.walk(program.body.instructions):
            x.rename_values(renaming)
    program.is_ssa = False


def _choose_renaming(body: ir.Body, carries: Values, values: ValueTable, renaming: Values) -> None:
    """A body may overwrite the `carries` of its loop, and the results of its scatters and loops."""
    owned = set(carries.tolist())
    for i, x in enumerate(body.instructions):
        if isinstance(x, ir.Scatter | ir.Loop):
            for run in ir.split_by_block(x.results, values):
                targets, sources = x.results[run], x.operands[run]
                if (
                    len(targets) >= _MIN_ENTRIES
                    and owned.issuperset(sources.tolist())
                    and _can_share_block(targets, sources, values)
                    and _count_later_uses(body, i, sources) == len(sources)
                ):
                    renaming[targets] = renaming[sources]
            owned.update(x.results.tolist())
        for inner in x.bodies:
            is_step = isinstance(x, ir.Loop) and inner is x.body
            _choose_renaming(inner, x.results if is_step else NO_VALUES, values, renaming)


def _can_share_block(targets: Values, sources: Values, values: ValueTable) -> bool:
    return (
        len(targets) == len(values.get_block_values(int(values.get_blocks(targets[0]))))
        and bool((np.diff(sources) == 1).all())
        and values.is_in_one_block(sources)
        and bool(values.is_uniform(sources[0]) <= values.is_uniform(targets[0]))
    )


def _count_later_uses(body: ir.Body, start: int, sources: Values) -> int:
    uses = np.append(ir.collect_uses(body.instructions[start:]), body.outputs)
    return int(np.count_nonzero((uses >= sources[0]) & (uses <= sources[-1])))
