"""Loops that run while any item of the batch is active, as Equinox's do under `vmap`.

That `any` crosses the batch. But if a step leaves an inactive item unchanged, each tile may test
its own items alone, and exit early. This proves that of a loop, by lowering its body with a flag of
its state held constant, and comparing value numbers.
"""

from collections.abc import Callable, Sequence

import numpy as np

from jaxshim.fusion.analysis.axes import Batch
from jaxshim.fusion.frontend.graph import Node, Value
from jaxshim.fusion.ir.builder import Builder, LoweringOptions
from jaxshim.fusion.ir.values import Values
from jaxshim.fusion.lower.lowering import Lowering

# Every row is numbered by itself, so that equal scalars are recognized.
_PROOF_OPTIONS = LoweringOptions(False, False, 1 << 30, 27, 0, 0, 0)


def find_batch_any(batch: Batch, loop: Node) -> Node | None:
    """Return the only `any` over the batch in the test of a loop that the whole batch shares."""
    test = loop.bodies[0]
    if loop.name != "while" or test.outputs[0].shape or any(x.bodies for x in test.nodes):
        return None
    found = [
        x
        for x in test.nodes
        if x.name == "reduce_or"
        and (x.results[0].shape, x.results[0].dtype) == ((), "bool")
        and batch.varies(x.operands[0])
        and batch.count_item_entries(x.operands[0]) == 1
    ]
    return found[0] if len(found) == 1 else None


def can_exit_early(
    batch: Batch, loop: Node, batch_any: Node, find_producer: Callable[[Value], Node | None]
) -> bool:
    """`find_producer` gives the node that defines a value, if the proof may lower it."""
    lowering = Lowering(Builder(_PROOF_OPTIONS), batch, None)
    lowering.lower_nodes(_list_producers(loop.operands, find_producer))
    operands = list(map(lowering.read_value, loop.operands))
    proof = _Proof(lowering, loop, batch_any, operands)
    initial = operands[len(operands) - len(loop.results) :]
    state = list(map(lowering.add_unknown, loop.results))
    if not proof.is_false(proof.run_test(state, lowering.builder.make_constant(False, "bool"))[1]):
        return False

    def is_active_mask(flag: int) -> bool:
        """An item asks to continue while `flag` is set, and is unchanged once it is clear."""
        if not proof.continues_if_set(initial, flag):
            return False
        before, after = proof.run_step(state, flag, False)
        live = [i for i, value in enumerate(loop.results) if value.is_used or i == flag]
        is_idle = all(np.array_equal(before[i], after[i]) for i in live)
        return is_idle and proof.continues_if_set(proof.run_step(state, flag, True)[1], flag)

    flags = (i for i, x in enumerate(loop.results) if x.dtype == "bool" and state[i].size == 1)
    return any(map(is_active_mask, flags))


def _list_producers(
    values: Sequence[Value], find_producer: Callable[[Value], Node | None]
) -> list[Node]:
    """Return the nodes that `values` depend on, each after its own producers."""
    ordered: dict[Node, None] = {}
    stack = [(node, False) for node in map(find_producer, values) if node]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            ordered.setdefault(node)
        elif node not in ordered:
            stack += [(node, True), *((x, False) for x in map(find_producer, node.operands) if x)]
    return list(ordered)


class _Proof:
    def __init__(
        self, lowering: Lowering, loop: Node, batch_any: Node, operands: Sequence[Values]
    ) -> None:
        self._lowering, self._loop, self._batch_any = lowering, loop, batch_any
        test_count, first = loop.params["cond_nconsts"], len(operands) - len(loop.results)
        self._test_constants, self._step_constants = (
            operands[:test_count],
            operands[test_count:first],
        )

    def run_test(
        self, state: Sequence[Values], outcome: Values | None = None
    ) -> tuple[Values, Values]:
        """Return the item's predicate and the loop's condition, if the `any` has `outcome`."""
        lowering, test = self._lowering, self._loop.bodies[0]
        lowering.assumptions = {} if outcome is None else {self._batch_any: outcome}
        (condition,) = lowering.lower_body(test, [*self._test_constants, *state], test.outputs)
        lowering.assumptions = {}
        return lowering.read_value(self._batch_any.operands[0]).reshape(()), condition

    def run_step(
        self, state: Sequence[Values], flag: int, is_set: bool
    ) -> tuple[list[Values], list[Values]]:
        """Return the state before and after."""
        before, loop = list(state), self._loop
        before[flag] = self._lowering.builder.make_constant(
            np.full(state[flag].shape, is_set), "bool"
        )
        inputs = [*self._step_constants, *before]
        return before, self._lowering.lower_body(loop.bodies[1], inputs, loop.results)

    def is_false(self, x: Values) -> bool:
        return bool(self._lowering.builder.values.equals(x, "bool", False).all())

    def continues_if_set(self, state: Sequence[Values], flag: int) -> bool:
        predicate, _ = self.run_test(state)
        is_true = self._lowering.builder.values.equals(predicate, "bool", True)
        return bool(is_true or predicate == state[flag].item() or self.is_false(state[flag]))
