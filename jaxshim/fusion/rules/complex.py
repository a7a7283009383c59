"""Primitives on complex numbers. They keep the axis labels of their real rules."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxshim.fusion.decompose import factorizations
from jaxshim.fusion.decompose.complex import (
    FORMULAS,
    Complex,
    ComplexEmitter,
    join_parts,
    split_parts,
)
from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.frontend.graph import Node, UnsupportedError, Value
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.dtypes import PART_DTYPES
from jaxshim.fusion.ir.values import Values
from jaxshim.fusion.rules.elementwise import convert, raise_to_power
from jaxshim.fusion.rules.factorizations import get_batch_rank, get_call, lower_each_matrix
from jaxshim.fusion.rules.kernels import reduce_to_forward_substitution
from jaxshim.fusion.rules.products import arrange_operands, contract
from jaxshim.fusion.rules.rule import RULES, Item, label_aligned, rule

type _Lower = Callable[..., Any]

# These, and those that only rearrange entries, treat each part alone.
_PARTWISE = "add add_any sub neg select_n reduce_sum cumsum dynamic_slice dynamic_update_slice"
_PARTWISE += " gather scatter scatter-add scatter-sub"
_INLINED_ROUTINES = ("potrf", "lu", "getrf", "triangular_solve")
_MAX_ORDER, _MAX_COLUMNS = 8, 16  # of a complex factorization, which is always unrolled


def has_complex_values(node: Node) -> bool:
    """The unused eigenvalues of a real factorization do not count."""
    is_factorization = RULES[node.name].family == "factorization"
    results = (x for x in node.results if x.is_used or not is_factorization)
    return any(x.is_complex for x in (*node.operands, *results))


def find_complex_rule(node: Node) -> _Lower:
    """Return a function like `Rule.lower`, for a node that `has_complex_values`."""
    family = RULES[node.name].family
    if family == "factorization":
        _check_factorization(node)
        return _lower_factorization
    if node.name in _PARTWISE.split() or (family == "shape" and node.name != "iota"):
        return _lower_each_part
    if node.name in FORMULAS and all(x.dtype == node.operands[0].dtype for x in node.operands):
        return _lower_formula
    if node.name not in _RULES:
        raise UnsupportedError("has no fusion rule for complex numbers")
    return _RULES[node.name]


def _wrap_operands(builder: Builder, item: Item, operands: tuple[Values, ...]) -> list[Expression]:
    pairs = zip(operands, item.node.operands, strict=True)
    return [Expression(ComplexEmitter(builder), x, value.dtype) for x, value in pairs]


def _broadcast_result(item: Item, x: Values) -> Values:
    return np.broadcast_to(x, (*item.shapes[0], *[2] * item.node.results[0].is_complex))


def _lower_formula(builder: Builder, item: Item, *operands: Values) -> Values:
    return _broadcast_result(
        item, ComplexEmitter(builder).apply(item.node.name, item.dtype, *operands)
    )


def _make_part_value(value: Value) -> Value:
    value = copy.copy(value)
    value.dtype = PART_DTYPES.get(value.dtype, value.dtype)
    return value


def _lower_each_part(builder: Builder, item: Item, *operands: Values) -> list[Values]:
    node, parts = item.node, []
    inputs, outputs = (list(map(_make_part_value, x)) for x in (node.operands, node.results))
    for i, get_part in enumerate((np.real, np.imag)):
        equation = node.equation
        if node.params.get("fill_value") is not None:
            equation = equation.replace(
                params={**node.params, "fill_value": get_part(node.params["fill_value"])}
            )
        real_node = dataclasses.replace(node, equation=equation, operands=inputs, results=outputs)
        arguments = (
            x[..., i] if value.is_complex else x
            for x, value in zip(operands, node.operands, strict=True)
        )
        results = RULES[node.name].lower(builder, Item(real_node, item.shapes), *arguments)
        parts.append(results if isinstance(results, list) else [results])
    return [np.stack(pair, -1) for pair in zip(*parts, strict=True)]


def _convert_parts(z: Expression, dtype: str) -> Complex:
    """Return `z`, which may be real, in the complex `dtype`."""
    z = z if z.dtype in PART_DTYPES else z.convert(PART_DTYPES[dtype])
    return Complex(*(part.convert(PART_DTYPES[dtype]) for part in split_parts(z)))


def _lower_conversion(builder: Builder, item: Item, x: Values) -> Any:
    (z,), dtype = _wrap_operands(builder, item, (x,)), item.result_dtype
    if dtype in PART_DTYPES:
        return join_parts(_convert_parts(z, dtype)).handle
    return convert(builder, x[..., 0], PART_DTYPES[z.dtype], dtype)


def _lower_construction(builder: Builder, item: Item, *operands: Values) -> Values:
    return _broadcast_result(
        item, join_parts(Complex(*_wrap_operands(builder, item, operands))).handle
    )


def _lower_integer_power(builder: Builder, item: Item, x: Values) -> Values:
    (z,) = _wrap_operands(builder, item, (x,))
    return _broadcast_result(item, raise_to_power(z, item.params["y"]).handle)


def _lower_product(builder: Builder, item: Item, *operands: Values) -> Values:
    """As one real product: x + iy is the row (x, y), and u + iv is [[u, v], [-v, u]]."""
    dtype = item.result_dtype
    a, b = (
        join_parts(_convert_parts(z, dtype)).handle for z in _wrap_operands(builder, item, operands)
    )
    a, b = (
        np.stack(x, -1)
        for x in zip(*(arrange_operands(item, a[..., i], b[..., i]) for i in (0, 1)), strict=True)
    )
    (count, m, k, _), n, part = a.shape, b.shape[1], PART_DTYPES[dtype]
    if k == 0:
        return builder.make_constant(np.zeros((*item.shapes[0], 2)), part)
    for_real_part = np.stack([b[..., 0], builder.apply("neg", part, b[..., 1])], -1)
    columns = np.stack([for_real_part, b[..., ::-1]], 2).reshape(count, 2 * n, 2 * k)
    return contract(builder, part, a.reshape(count, m, 2 * k), columns).reshape(*item.shapes[0], 2)


def _check_factorization(node: Node) -> None:
    if get_call(node).routine.name not in _INLINED_ROUTINES:
        raise UnsupportedError("has no complex kernel for a region")
    sizes = node.operands[-1].shape[get_batch_rank(node) :]
    if node.operands[0].shape[-2] > _MAX_ORDER or max(sizes) > _MAX_COLUMNS:
        raise UnsupportedError("is too large to unroll in complex numbers")


def _lower_factorization(builder: Builder, item: Item, *operands: Values) -> list[Values]:
    call, emitter = get_call(item.node), ComplexEmitter(builder)

    def wrap(x: Values) -> Expression:
        return Expression(emitter, x, item.dtype)

    def lower_matrix(arrays: list[Values], _: int) -> list[Values]:
        a, options = arrays[0], dict(call.options)
        if call.routine.name == "potrf":
            axes = (1, 0, 2) if options["lower"] else (0, 1, 2)
            upper, info = factorizations.factor_cholesky(wrap(a.transpose(axes)))
            return [upper.handle.transpose(axes), info.handle]
        if call.routine.name == "triangular_solve":
            a = emitter.apply("conj", item.dtype, a) if options["conj_a"] else a
            form = (options[x] for x in ("left_side", "lower", "trans_a"))
            a, b, restore = reduce_to_forward_substitution(a, arrays[1], *form)
            return [
                restore(factorizations.substitute_forward(wrap(a), wrap(b), options["diag"]).handle)
            ]
        lu, pivots, permutation, info = (x.handle for x in factorizations.factor_lu(wrap(a)))
        return [lu, pivots, permutation if call.routine.name == "lu" else info]

    return lower_each_matrix(builder, item, operands, lower_matrix)


_RULES: dict[str, _Lower] = {
    "convert_element_type": _lower_conversion,
    "complex": _lower_construction,
    "integer_pow": _lower_integer_power,
    "dot_general": _lower_product,
}
# These have no real form, and so no other rule.
rule("complex real imag conj", label_aligned, "map")(_lower_formula)
