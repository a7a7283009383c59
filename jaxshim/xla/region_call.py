"""Lowers a fused region to its custom call, with the conversions of its arrays around it."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from numpy.typing import DTypeLike

from jaxshim._capsules import PLATFORMS
from jaxshim.core.regions import get_array_dtype
from jaxshim.cpu.regions import registry
from jaxshim.fusion.frontend.graph import Value
from jaxshim.fusion.lower.arrays import Array
from jaxshim.fusion.partition.schedule import Region
from jaxshim.gpu.runtime import region_programs
from jaxshim.xla import compat
from jaxshim.xla.registration import CAPTURED, CAPTURING_PLATFORM

_TARGET = "jaxshim_internal_region"

region_p = Primitive("jaxshim_region")
region_p.multiple_results = True


def _lower_region(
    platform: str, context: compat.LoweringContext, *operands: Any, region: Region
) -> list[Any]:
    inputs, outputs = (
        [
            jax.core.ShapedArray(tuple(x.spec.shape), np.dtype(get_array_dtype(x.spec.dtype)))
            for x in arrays
        ]
        for arrays in (region.inputs, region.outputs)
    )
    operands = tuple(map(functools.partial(_convert_operand, region), region.inputs, operands))
    if len(operands) < len(inputs):
        operands += (_make_first_item_mask(inputs[-1].shape),)
    results = call_region(
        platform, context.replace(avals_in=inputs, avals_out=outputs), operands, region
    )
    results = [
        compat.get_fusion_api().apply_type_sharding(
            context, _convert_result(region, array, result), aval
        )
        for array, result, aval in zip(region.outputs, results, context.avals_out, strict=True)
    ]
    pairs = zip(results, region.results, strict=True)
    return [_mark_as_mask(x) if value.is_mask else x for x, value in pairs]


def _mark_as_mask(x: Any) -> Any:
    """Convert `x` to booleans and back, which is how XLA recognizes a mask."""
    return stablehlo.convert(x.type, _convert_array(x, bool))


def call_region(
    platform: str, context: compat.LoweringContext, operands: Sequence[Any], region: Region
) -> Sequence[Any]:
    program, outputs, attributes = region.executable, list(context.avals_out), None
    is_captured = platform == CAPTURING_PLATFORM
    if compat.is_partitioned(context.module_context.axis_context):
        types = [ir.RankedTensorType.get(x.shape, mlir.dtype_to_ir_type(x.dtype)) for x in outputs]
        attributes = compat.get_fusion_api().make_batch_attributes(
            len(region.batch.axes), [x.type for x in operands], types
        )
        # Every result must have the batch's axes, so the handler asks for any workspace itself.
        is_captured &= not program.workspace_bytes
    elif program.workspace_bytes:
        outputs.append(jax.core.ShapedArray((program.workspace_bytes,), np.dtype(np.uint8)))
    if platform == "cpu":
        registry.preload(program.attribute)
    else:
        region_programs.start_compiling(program.attribute)
    rule = jax.ffi.ffi_lowering(_TARGET + CAPTURED * is_captured, extra_attributes=attributes)
    results = rule(context.replace(avals_out=outputs), *operands, program=program.attribute)
    return list(results)[: len(region.outputs)]


def _make_tensor_type(x: Any, shape: Sequence[int]) -> Any:
    return ir.RankedTensorType.get(list(shape), x.type.element_type)


def _get_batch_major_layout(region: Region, value: Value) -> tuple[list[int], list[int]]:
    """Return the shape of `value` with the batch axes first, and the new index of each axis."""
    batch_axes = region.batch.locate_axes(value)
    rest = [i for i in range(len(value.shape)) if i not in batch_axes]
    shape = [*region.batch.shape, *(value.shape[i] for i in rest)]
    return shape, [(batch_axes + rest).index(i) for i in range(len(value.shape))]


def _convert_array(x: Any, dtype: DTypeLike) -> Any:
    target = ir.RankedTensorType.get(x.type.shape, mlir.dtype_to_ir_type(np.dtype(dtype)))
    return x if x.type == target else stablehlo.convert(target, x)


def _make_first_item_mask(shape: Sequence[int]) -> Any:
    """XLA computes this, since only it knows which shard of the batch has the first item."""
    integers = ir.RankedTensorType.get(list(shape), ir.IntegerType.get_signless(32))
    indices = (stablehlo.iota(integers, axis) for axis in range(len(shape)))
    return stablehlo.not_(_convert_array(functools.reduce(stablehlo.or_, indices), bool))


def _reinterpret_array(x: Any, shape: Sequence[int], dtype: str) -> Any:
    target = ir.RankedTensorType.get(list(shape), mlir.dtype_to_ir_type(np.dtype(dtype)))
    return x if x.type == target else stablehlo.bitcast_convert(target, x)


def _convert_operand(region: Region, array: Array, x: Any) -> Any:
    assert array.value is not None
    if array.value.narrow_dtype:
        x = _convert_array(x, array.value.dtype)
    x = _reinterpret_array(x, array.value.shape, get_array_dtype(array.spec.dtype))
    if not array.is_batch_major:
        return x
    shape, axes = _get_batch_major_layout(region, array.value)
    whole = stablehlo.broadcast_in_dim(
        _make_tensor_type(x, shape), x, ir.DenseI64ArrayAttr.get(axes)
    )
    return stablehlo.reshape(_make_tensor_type(x, array.spec.shape), whole)


def _convert_result(region: Region, array: Array, x: Any) -> Any:
    assert array.value is not None
    value, x = array.value, _restore_layout(region, array, x) if array.is_batch_major else x
    if value.is_key:
        return _reinterpret_array(x, (*value.shape, 2), "uint32")
    return _convert_array(_reinterpret_array(x, value.shape, value.dtype), value.aval.dtype)


def _restore_layout(region: Region, array: Array, x: Any) -> Any:
    assert array.value is not None
    shape, axes = _get_batch_major_layout(region, array.value)
    if len(axes) < len(shape):
        return _add_partial_sums(x, len(region.batch.axes), array.value)
    x = stablehlo.reshape(_make_tensor_type(x, shape), x)
    return stablehlo.transpose(x, ir.DenseI64ArrayAttr.get(axes))


def _add_partial_sums(pairs: Any, batch_rank: int, value: Value) -> Any:
    """Add up the pairs of fusion/lower/compensated.py over the batch.

    Rounded to half of its bits, each sum has spare bits in which it adds without error.
    """
    pairs = _convert_array(pairs, np.float64)
    sums, errors = (
        stablehlo.slice(pairs, [0] * batch_rank + [i], pairs.type.shape, [1] * batch_rank + [2])
        for i in (0, 1)
    )
    heads = stablehlo.reduce_precision(sums, 11, 25)
    tails = stablehlo.add(stablehlo.subtract(sums, heads), errors)
    total, correction = (_sum_leading_axes(x, batch_rank) for x in (heads, tails))
    # The error of an infinite sum is NaN.
    total = stablehlo.select(
        stablehlo.is_finite(correction), stablehlo.add(total, correction), total
    )
    return _convert_array(
        stablehlo.reshape(_make_tensor_type(total, value.shape), total), value.dtype
    )


def _sum_leading_axes(x: Any, count: int) -> Any:
    zero = stablehlo.constant(ir.DenseElementsAttr.get(np.zeros((), np.float64)))
    axes = ir.DenseI64ArrayAttr.get(list(range(count)))
    total = stablehlo.ReduceOp([_make_tensor_type(x, x.type.shape[count:])], [x], [zero], axes)
    body = total.regions[0].blocks.append(zero.type, zero.type)
    with ir.InsertionPoint(body):
        stablehlo.return_([stablehlo.add(*body.arguments)])
    return total.result


for _platform in PLATFORMS:
    mlir.register_lowering(
        region_p, functools.partial(_lower_region, _platform), platform=_platform
    )
