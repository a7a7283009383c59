"""Converts a program to JSON and back. Equal programs give equal bytes in any process."""

import json
from typing import Any

import numpy as np

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.values import ValueTable

_CLASSES = {
    cls.__name__: cls
    for cls in (
        *(ir.Program, ir.Body, ir.Map, ir.Load, ir.Store, ir.StackRead, ir.StackWrite),
        *(ir.Gather, ir.Scatter, ir.KernelCall, ir.For, ir.While, ir.If, ir.Guard),
    )
}


def serialize_program(program: ir.Program) -> bytes:
    return json.dumps(program, default=_encode_object, separators=(",", ":")).encode()


def deserialize_program(text: bytes) -> ir.Program:
    program: ir.Program = json.loads(text, object_hook=_decode_object)
    program.arrays = [ir.ArraySpec(*array) for array in program.arrays]
    return program


def _encode_object(x: Any) -> Any:
    if isinstance(x, np.generic):  # JAX keeps parameters such as `reverse` as they were given
        return x.item()
    if isinstance(x, np.ndarray):
        return {"array": x.tolist()}
    if not isinstance(x, ValueTable):
        return {type(x).__name__: vars(x)}
    blocks = []
    for start, end, dtype in zip(x.block_starts, x.block_starts[1:], x.block_dtypes, strict=False):
        is_constant = end > start and x.is_constant(start)
        bits = x.get_bits(np.arange(start, end)).tolist() if is_constant else None
        blocks.append((end - start, dtype, bool(end > start and x.is_uniform(start)), bits))
    return {"ValueTable": blocks}


def _decode_object(fields: dict[str, Any]) -> Any:
    if len(fields) > 1:
        return fields
    ((name, content),) = fields.items()
    if name == "array":
        return np.array(content, np.int64)
    if name != "ValueTable":
        return _CLASSES[name](**content)
    values = ValueTable()
    for size, dtype, is_uniform, bits in content:
        if bits is None:
            values.add_block([size], dtype, is_uniform)
        else:
            values.add_constants(bits, dtype)
    return values
