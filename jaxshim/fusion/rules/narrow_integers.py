"""Integers of 8 and 16 bits. A region holds them in 32, and wraps each result to its own range."""

import numpy as np

from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.frontend.graph import Node, UnsupportedError
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.dtypes import FLOATS
from jaxshim.fusion.ir.values import Values
from jaxshim.fusion.rules.rule import RULES

# These depend on the bits above an integer's own.
_UNSUPPORTED = ("bitcast_convert_type", "clz", "random_bits")
_UNSUPPORTED_IF = {
    "int32": ("population_count", "shift_right_logical"),
    "uint32": ("shift_right_arithmetic",),
}


def check_narrow_integers(node: Node) -> None:
    for value in (x for x in node.operands + node.results if x.narrow_dtype):
        if node.name in (*_UNSUPPORTED, *_UNSUPPORTED_IF[value.dtype]):
            raise UnsupportedError(f"works on {value.narrow_dtype}")


def narrow_result(builder: Builder, node: Node, x: Values) -> Values:
    """Return the first result of `node`, of which `x` was computed in 32 bits."""
    result = node.results[0]
    if not result.narrow_dtype or RULES[node.name].family in ("shape", "sort"):
        return x
    wide, info = Expression(builder, x, result.dtype), np.iinfo(result.narrow_dtype)
    if node.name == "convert_element_type" and node.operands[0].dtype in FLOATS:
        narrow = wide.apply("max", info.min).apply("min", info.max)
    else:
        narrow = wide << (32 - info.bits) >> (32 - info.bits)
    return np.asarray(narrow.handle)
