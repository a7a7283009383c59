"""Lowers the nodes of a region to the instructions for one item."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxshim.fusion.analysis.axes import Batch
from jaxshim.fusion.analysis.partial_sums import find_linear_operands
from jaxshim.fusion.decompose.complex import ComplexEmitter
from jaxshim.fusion.frontend.graph import Body, Node, Value, get_constant
from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.builder import Builder, LoweringOptions
from jaxshim.fusion.ir.dtypes import PART_DTYPES
from jaxshim.fusion.ir.values import Values, concatenate_values
from jaxshim.fusion.lower.arrays import Array, make_batch_major_spec, make_load, make_store
from jaxshim.fusion.lower.compensated import apply_linear_rule, make_pairs
from jaxshim.fusion.lower.stacks import Stacks
from jaxshim.fusion.rules import RULES, Item
from jaxshim.fusion.rules.complex import find_complex_rule, has_complex_values
from jaxshim.fusion.rules.narrow_integers import narrow_result
from jaxshim.fusion.rules.reductions import reduce_rows


def lower_region(
    batch: Batch,
    nodes: Sequence[Node],
    inputs: list[Array],
    outputs: Sequence[Array],
    options: LoweringOptions,
    is_sharded: bool,
) -> ir.Program:
    """This may append one array to `inputs`, which marks the first item of the batch."""
    lowering = Lowering(Builder(options), batch, inputs)
    lowering.lower_nodes(nodes)
    for index, array in enumerate(outputs, len(inputs)):
        lowering.store_array(index, array)
    builder, arrays = lowering.builder, [array.spec for array in (*inputs, *outputs)]
    return ir.Program(builder.values, builder.body, arrays, len(inputs), batch.shape, is_sharded)


class Lowering:
    """Without `inputs`, a value that no lowered node defines is an unknown."""

    def __init__(self, builder: Builder, batch: Batch, inputs: list[Array] | None) -> None:
        self.builder, self._batch, self._inputs = builder, batch, inputs
        self._input_indices = {array.value: i for i, array in enumerate(inputs or ())}
        # A sum is complete once it has left its loop's region.
        self._partial_sums = (
            batch.partial_sums.difference(self._input_indices) if inputs is not None else set()
        )
        self._values: dict[Value, Values] = {}
        self._stacks = Stacks(builder)
        self.assumptions: dict[Node, Values] = {}  # the results of some `batch_anys`

    def lower_nodes(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            operands = list(map(self.read_value, node.get_call_operands()))
            if node.bodies:
                results = getattr(self, f"_lower_{node.name}")(node, operands)
            elif node in self._batch.batch_anys:
                results = [self.assumptions.get(node, operands[0].reshape(()))]
            elif all(0 in value.shape for value in node.results):
                continue
            else:
                results = self._apply_rule(node, operands)
            self._values.update(zip(node.results, map(np.asarray, results), strict=True))

    def lower_body(
        self, body: Body, inputs: Sequence[Values], targets: Sequence[Value]
    ) -> list[Values]:
        """Return its outputs, each as a partial sum if its target is one."""
        self._values.update(zip(body.inputs, inputs, strict=True))
        self.lower_nodes(body.nodes)
        pairs = zip(targets, body.outputs, strict=True)
        return [self._convert_for(target, x, self.read_value(x)) for target, x in pairs]

    def store_array(self, index: int, array: Array) -> None:
        assert array.value is not None
        values, dtype = self.read_value(array.value), array.spec.part_dtype
        if values.size:
            offsets = array.compute_offsets(values.shape)
            if not self._stacks.store_by_steps(index, dtype, values, offsets):
                self.builder.emit(make_store(index, dtype, values, offsets), 0)

    def read_value(self, value: Value) -> Values:
        if value not in self._values:
            if 0 in value.shape:
                self._values[value] = np.zeros(self._get_shape(value), np.int64)
            elif value.constant is not None:
                self._values[value] = ComplexEmitter(self.builder).make_constant(
                    get_constant(value), value.dtype
                )
            else:
                self._values[value] = values = self.add_unknown(value, 0)
                if self._inputs is not None:
                    self._load_input(self._input_indices[value], values)
        return self._values[value]

    def _load_input(self, index: int, values: Values) -> None:
        assert self._inputs is not None
        offsets = self._inputs[index].compute_offsets(values.shape)
        self.builder.emit(make_load(index, self._inputs[index].spec.part_dtype, values, offsets), 0)
        self._stacks.record_load(index, values, offsets)

    def _get_shape(self, value: Value) -> tuple[int, ...]:
        return self._batch.get_item_shape(value) + (2,) * (
            value.is_complex or value in self._partial_sums
        )

    def add_unknown(self, value: Value, depth: int | None = None) -> Values:
        """Return a new block for `value`, by default in the current scope."""
        is_sum, builder = value in self._partial_sums, self.builder
        return builder.add_block(
            self._get_shape(value),
            PART_DTYPES.get(value.dtype, value.dtype),
            builder.depth if depth is None else depth,
            is_uniform=not (is_sum or self._batch.varies(value)),
        )

    def _apply_rule(self, node: Node, operands: list[Values]) -> list[Values]:
        item = Item(node, list(map(self._batch.get_item_shape, node.results)))
        if not self._partial_sums.isdisjoint(node.operands):
            linear = find_linear_operands(self._batch, node, self._partial_sums)
            for i in linear:
                operands[i] = self._make_partial_sum(node.operands[i], operands[i])
            return apply_linear_rule(self.builder, item, operands, linear)
        lower = find_complex_rule(node) if has_complex_values(node) else RULES[node.name].lower
        results = lower(self.builder, item, *operands)
        if node.results[0] in self._partial_sums:
            return [make_pairs(self.builder, results, item.result_dtype)]
        first, *others = results if isinstance(results, list) else [results]
        return [narrow_result(self.builder, node, first), *others]

    def _make_partial_sum(self, value: Value, x: Values) -> Values:
        """A value that the batch shares is the first item's part, and the others have zero."""
        if value in self._partial_sums:
            return x
        builder, zero = self.builder, self.builder.make_constant(0, value.dtype)
        if not builder.values.equals(x, value.dtype, 0).all():
            is_first = builder.emit_once(
                "is_first_item", [builder.make_constant(0, "int32")], self._load_first_item_mask
            )
            x = builder.apply("select", value.dtype, is_first, x, zero)
        return make_pairs(builder, x, value.dtype)

    def _load_first_item_mask(self, depth: int) -> Values:
        assert self._inputs is not None
        self._inputs.append(Array(None, make_batch_major_spec(self._batch, "bool", 1), True))
        self._load_input(
            len(self._inputs) - 1, is_first := self.builder.add_block((), "bool", depth)
        )
        return is_first

    def _convert_for(self, target: Value, source: Value, x: Values) -> Values:
        return self._make_partial_sum(source, x) if target in self._partial_sums else x

    def _lower_call(self, node: Node, operands: list[Values]) -> list[Values]:
        return self.lower_body(node.bodies[0], operands, node.results)

    def _lower_cond(self, node: Node, operands: list[Values], first: int = 0) -> list[Values]:
        """Lower the branches from `first` on. An index out of range takes the last one."""
        builder, (index, *inputs) = self.builder, operands
        is_chosen = builder.apply("eq", "int32", index, builder.make_constant(first, "int32"))
        if first == len(node.bodies) - 1 or builder.values.equals(is_chosen, "bool", True):
            return self.lower_body(node.bodies[first], inputs, node.results)
        if builder.values.is_constant(is_chosen):
            return self._lower_cond(node, operands, first + 1)
        results = list(map(self.add_unknown, node.results))
        with builder.open_scope() as if_true:
            if_true.outputs = concatenate_values(
                self.lower_body(node.bodies[first], inputs, node.results)
            )
        with builder.open_scope() as if_false:
            if_false.outputs = concatenate_values(self._lower_cond(node, operands, first + 1))
        branch = ir.If(
            results=concatenate_values(results),
            operands=is_chosen.ravel(),
            if_true=if_true,
            if_false=if_false,
        )
        builder.emit(branch, builder.depth)
        return results

    def _add_carries(
        self, carries: Sequence[Value], operands: Sequence[Value], initial: Sequence[Values]
    ) -> tuple[list[Values], Values]:
        """Return a block for each of `carries`, and all their initial values."""
        triples = zip(carries, operands, initial, strict=True)
        flat = concatenate_values([self._convert_for(*triple) for triple in triples])
        return [self.add_unknown(x, self.builder.depth + 1) for x in carries], flat

    def _emit_loop(self, loop: ir.Loop) -> None:
        self.builder.emit(loop, self.builder.depth)
        self.builder.export_values(loop.results)

    def _lower_while(self, node: Node, operands: list[Values]) -> list[Values]:
        builder, (test, step) = self.builder, node.bodies
        test_count, first = node.params["cond_nconsts"], len(operands) - len(node.results)
        state, initial = self._add_carries(node.results, node.operands[first:], operands[first:])
        with builder.open_scope() as body:
            (conditions,) = self.lower_body(test, operands[:test_count] + state, test.outputs)
            condition = reduce_rows(builder, "any", "bool", conditions.reshape(1, -1))
            test_body, body.instructions = ir.Body(body.instructions, condition), []
            updated = self.lower_body(step, operands[test_count:first] + state, node.results)
            if conditions.ndim > 0:  # a finished item keeps its state
                for i, (value, old) in enumerate(zip(node.results, state, strict=True)):
                    mask = np.expand_dims(conditions, tuple(range(conditions.ndim, old.ndim)))
                    updated[i] = builder.apply(
                        "select", PART_DTYPES.get(value.dtype, value.dtype), mask, updated[i], old
                    )
            body.outputs = concatenate_values(updated)
        self._emit_loop(
            ir.While(results=concatenate_values(state), operands=initial, test=test_body, body=body)
        )
        return state

    def _lower_scan(self, node: Node, operands: list[Values]) -> list[Values]:
        builder, (step,), (constant_count, carry_count) = (
            self.builder,
            node.bodies,
            node.get_scan_counts(),
        )
        carried = slice(constant_count, constant_count + carry_count)
        state, initial = self._add_carries(
            step.inputs[carried], node.operands[carried], operands[carried]
        )
        known: dict[bytes, int] = {}
        reads = [
            self._stacks.read_step(builder.values.get_dtype(x.flat[0]) if x.size else "", x, known)
            for x in operands[carried.stop :]
        ]
        stacks = list(map(self.add_unknown, node.results[carry_count:]))
        with builder.open_scope() as body:
            body.instructions += [x for _, instructions in reads for x in instructions]
            inputs = operands[:constant_count] + state + [values for values, _ in reads]
            outputs = self.lower_body(
                step, inputs, step.inputs[carried] + node.results[carry_count:]
            )
            self._stacks.write_steps(stacks, outputs[carry_count:])
            body.outputs = concatenate_values(outputs[:carry_count])
        loop = ir.For(
            results=concatenate_values(state),
            operands=initial,
            body=body,
            step_count=node.params["length"],
            is_reversed=node.params["reverse"],
        )
        self._emit_loop(loop)
        return state + stacks
