"""Skips the work for one side of a select or a branch, if no item of the tile takes that side.

`vmap` turns a `cond` into selects, so this restores much of what the branch saved.
"""

import itertools
from collections import defaultdict

import numpy as np

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.operations import estimate_cost
from jaxshim.fusion.ir.values import Integers, Values

_MIN_GUARDED_COST = 48  # in machine instructions; below it, the test costs more than it can save
# A predicate is 2 * condition + expected. A value or an instruction may also have these.
_UNUSED, _ALWAYS = -1, -2


def sink_into_guards(program: ir.Program) -> None:
    _Predication(program).sink_in_body(program.body, frozenset())


def _estimate_cost(x: ir.Instruction) -> int:
    if isinstance(x, ir.Map):
        return len(x.results) * estimate_cost(x.operation, x.operands.shape[1])
    return _MIN_GUARDED_COST if isinstance(x, ir.KernelCall | ir.Loop) else x.results.size


def _list_conditional_uses(x: ir.Instruction) -> tuple[Values, dict[int, Values]]:
    """Return what `x` always uses, and what it uses under each predicate."""
    if isinstance(x, ir.Map) and x.operation == "select":
        conditions, if_true, if_false = x.operands.T
        if (conditions == conditions[0]).all():
            predicate = 2 * int(conditions[0])
            return conditions[:1], {predicate + 1: if_true, predicate: if_false}
    if isinstance(x, ir.If):
        if_true, if_false = (
            np.append(ir.collect_uses(y.instructions), y.outputs) for y in x.bodies
        )
        predicate = 2 * int(x.operands[0])
        return x.operands, {predicate + 1: if_true, predicate: if_false}
    return ir.collect_uses([x]) if x.bodies else x.uses, {}


class _Predication:
    def __init__(self, program: ir.Program) -> None:
        self._use_counts = ir.count_uses(program)
        # For each value of the current body, the predicate that all of its later uses share.
        self._predicates: Integers = np.full(len(self._use_counts), _UNUSED)

    def sink_in_body(self, body: ir.Body, known: frozenset[int]) -> None:
        """Each predicate in `known` holds for some item whenever `body` runs."""
        predicates, consumed = self._assign_predicates(body, known)
        instructions: list[ir.Instruction] = []
        pending: dict[int, list[ir.Instruction]] = defaultdict(list)
        for x, predicate in zip(body.instructions, predicates, strict=True):
            if predicate != _ALWAYS:
                pending[predicate].append(x)
                continue
            for predicate in consumed.get(id(x), ()):
                instructions += self._wrap_in_guard(pending.pop(predicate, []), predicate, known)
            self._sink_in_bodies(x, known)
            instructions.append(x)
        body.instructions = instructions

    def _sink_in_bodies(self, x: ir.Instruction, known: frozenset[int]) -> None:
        if isinstance(x, ir.While):
            known |= {2 * int(x.test.outputs[0]) + 1}
        for body in x.bodies:
            self.sink_in_body(body, known)

    def _wrap_in_guard(
        self, instructions: list[ir.Instruction], predicate: int, known: frozenset[int]
    ) -> list[ir.Instruction]:
        costs = itertools.accumulate(map(_estimate_cost, ir.walk(instructions)))
        if all(cost < _MIN_GUARDED_COST for cost in costs):
            return instructions
        body, (condition, expected) = ir.Body(instructions), divmod(predicate, 2)
        self.sink_in_body(body, known | {predicate})
        return [ir.Guard(operands=np.array([condition]), expected=bool(expected), body=body)]

    def _assign_predicates(
        self, body: ir.Body, known: frozenset[int]
    ) -> tuple[list[int], dict[int, list[int]]]:
        """Return each instruction's predicate, and those under which unguarded ones use values."""
        self._predicates[ir.collect_definitions(body.instructions)] = _UNUSED
        self._predicates[ir.find_escaping_values(body, self._use_counts)] = _ALWAYS
        predicates, consumed = [], {}
        for x in reversed(body.instructions):
            predicate = self._get_shared_predicate(x)
            always, conditional = _list_conditional_uses(x)
            self._record_uses(always, predicate)
            for side, values in conditional.items():
                is_new = predicate == _ALWAYS and side not in known
                self._record_uses(values, side if is_new else predicate)
            consumed[id(x)] = list(conditional)
            predicates.append(predicate)
        return predicates[::-1], consumed

    def _get_shared_predicate(self, x: ir.Instruction) -> int:
        if not x.bodies:
            found = set(self._predicates[x.definitions].tolist()) - {_UNUSED}
        elif any(isinstance(y, ir.Store | ir.StackWrite) for y in ir.walk([x])):
            return _ALWAYS
        else:
            found = set(self._predicates[x.results].tolist()) - {_UNUSED}
        return found.pop() if len(found) == 1 else _ALWAYS

    def _record_uses(self, values: Values, predicate: int) -> None:
        earlier = self._predicates[values]
        agrees = (earlier == _UNUSED) | (earlier == predicate)
        self._predicates[values] = np.where(agrees, predicate, _ALWAYS)
