"""Checks the invariants of a program. Generated code relies on them for its memory accesses."""

import math

import numpy as np

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.dtypes import DTYPES, get_result_dtype
from jaxshim.fusion.ir.operations import OPERATIONS, REDUCTIONS, get_operand_dtypes, get_operation
from jaxshim.fusion.ir.values import Values, get_strides


class InvalidProgramError(Exception):
    """The message names the invariant that does not hold."""


def verify_program(program: ir.Program) -> None:
    _Verifier(program).verify_body(program.body, step_count=None)


def _require(holds: bool | np.bool_, message: str) -> None:
    if not holds:
        raise InvalidProgramError(message)


def _reject_values(values: Values, problem: str) -> None:
    if values.size:
        raise InvalidProgramError(f"%{values[0]} {problem}")


class _Verifier:
    def __init__(self, program: ir.Program) -> None:
        self._program, self._values = program, program.values
        every = np.arange(len(self._values))
        self._is_visible = self._values.is_constant(every)
        self._is_defined = self._is_visible.copy()
        codes = np.array(list(map(DTYPES.index, self._values.block_dtypes)), np.int8)
        self._dtype_codes = codes[self._values.get_blocks(every)]

    def verify_body(self, body: ir.Body, step_count: int | None) -> None:
        for x in body.instructions:
            if x.bodies:
                self._use(x.operands)
                self._verify_control_flow(x, step_count)
            else:
                self._use(x.uses)
                self._verify_types(x)
                self._verify_bounds(x, step_count)
                self._define(x.definitions)
        self._use(body.outputs)

    def _use(self, values: Values) -> None:
        _reject_values(values[(values < 0) | (values >= len(self._values))], "does not exist")
        _reject_values(values[~self._is_visible[values]], "is used where it is not defined")

    def _define(self, values: Values) -> None:
        if self._program.is_ssa:
            _reject_values(values[self._is_defined[values]], "is defined twice")
            ordered = np.sort(values)
            _reject_values(ordered[1:][ordered[1:] == ordered[:-1]], "is defined twice")
        _require(not self._values.is_constant(values).any(), "a constant is assigned")
        self._is_visible[values] = self._is_defined[values] = True

    def _require_dtype(self, values: Values, dtype: str) -> None:
        others = values[self._dtype_codes[values] != DTYPES.index(dtype)]
        _reject_values(others, f"does not have the dtype {dtype}")

    def _require_same_dtypes(self, targets: Values, sources: Values) -> None:
        are_equal = np.array_equal(self._dtype_codes[targets], self._dtype_codes[sources])
        _require(are_equal, "tied values differ in number or dtype")

    def _require_condition(self, values: Values) -> None:
        _require(values.size == 1, f"expected 1 condition, got {values.size}")
        self._require_dtype(values, "bool")

    def _verify_control_flow(self, x: ir.Instruction, step_count: int | None) -> None:
        if isinstance(x, ir.Loop):
            self._require_same_dtypes(x.results, x.operands)
            self._require_same_dtypes(x.results, x.body.outputs)
            self._define(x.results)
        else:
            self._require_condition(x.operands)
        if isinstance(x, ir.While):
            self._require_condition(x.test.outputs)
        elif isinstance(x, ir.For):
            _require(x.step_count > 0, f"step_count is {x.step_count}, expected at least 1")
        for body in x.bodies:
            self.verify_body(body, x.step_count if isinstance(x, ir.For) else step_count)
            if isinstance(x, ir.If):
                self._require_same_dtypes(x.results, body.outputs)
                self._close_scope(body)
        if isinstance(x, ir.If):
            self._define(x.results)
        elif isinstance(x, ir.Loop):
            for body in x.bodies:
                self._close_scope(body)

    def _close_scope(self, body: ir.Body) -> None:
        if self._program.is_ssa:
            local = [x for x in body.instructions if not isinstance(x, ir.StackWrite)]
            self._is_visible[ir.collect_definitions(local)] = False

    def _verify_types(self, x: ir.Instruction) -> None:
        if isinstance(x, ir.RowInstruction):
            lengths = {len(getattr(x, name)) for name in x.ROW_FIELDS}
            _require(len(lengths) == 1, "the rows of an instruction's fields differ in length")
        if isinstance(x, ir.Map):
            is_known = x.operation in OPERATIONS or x.operation in REDUCTIONS
            _require(is_known, f"{x.operation} is not an operation")
            operation, count = get_operation(x.operation), x.operands.shape[1]
            _require(x.dtype in operation.dtypes, f"{x.operation} does not take {x.dtype}")
            has_arity = x.operation in REDUCTIONS or count == operation.arity
            _require(has_arity, f"{x.operation} takes {operation.arity} operands, got {count}")
            self._require_dtype(x.operands[:, 0], get_operand_dtypes(x.operation, x.dtype, 1)[0])
            self._require_dtype(x.operands[:, 1:], x.dtype)
            self._require_dtype(x.results, get_result_dtype(x.operation, x.dtype))
        elif isinstance(x, ir.Gather):
            self._require_dtype(x.operands, "int32")
            self._require_dtype(np.append(x.results, x.source), x.dtype)
        elif isinstance(x, ir.RowInstruction):
            self._require_dtype(np.append(x.results, x.operands), x.dtype)
        else:
            self._require_same_dtypes(x.tied, x.operands)
        if isinstance(x, ir.Scatter):
            self._require_dtype(x.starts, "int32")
            self._require_dtype(np.append(x.results, x.updates), x.dtype)

    def _verify_bounds(self, x: ir.Instruction, step_count: int | None) -> None:
        match x:
            case ir.Transfer():
                _require(0 <= x.array < len(self._program.arrays), f"@{x.array} does not exist")
                _require((np.diff(x.offsets) > 0).all(), f"offsets in @{x.array} are not ascending")
                is_operand = x.array < self._program.operand_count
                _require(is_operand == isinstance(x, ir.Load), f"@{x.array} is accessed wrongly")
                _require(step_count is not None or not x.stride, "a stride is outside any loop")
                array = self._program.arrays[x.array]
                dtype, shape, batch_axes = array.part_dtype, array.part_shape, array.batch_axes
                _require(dtype == x.dtype, f"@{x.array} does not have the dtype {x.dtype}")
                last = [0 if i in batch_axes else size - 1 for i, size in enumerate(shape)]
                end = sum(index * math.prod(shape[i + 1 :]) for i, index in enumerate(last))
                reached = np.append(x.offsets, x.offsets + x.stride * ((step_count or 1) - 1))
                is_inside = reached.min() >= 0 and reached.max() <= end
                _require(is_inside, f"an offset is outside @{x.array}")
            case ir.StackAccess():
                _require(x.step_count == step_count, "a stack differs in length from its loop")
                stack = x.uses if isinstance(x, ir.StackRead) else x.definitions
                _require(self._values.is_in_one_block(stack), "a stack spans several blocks")
            case ir.Gather() | ir.Scatter():
                block = x.source if isinstance(x, ir.Gather) else x.results
                self._verify_view(block)
                is_inside = x.offsets.min() >= 0 and x.offsets.max() < block.size
                _require(is_inside, "a window is outside its array")
            case ir.KernelCall():
                for view in x.views:
                    self._verify_view(view)

    def _verify_view(self, view: Values) -> None:
        strides = get_strides(view) if view.ndim == 2 else [1] * view.ndim
        is_even = all((np.diff(view, axis=i) == x).all() for i, x in enumerate(strides))
        _require(is_even and self._values.is_in_one_block(view), "a view is not evenly spaced")
