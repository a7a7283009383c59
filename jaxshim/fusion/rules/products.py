"""`dot_general`, in any arrangement."""

import math
from collections.abc import Hashable

import numpy as np
from jax import lax

from jaxshim.fusion.frontend.graph import Node, UnsupportedError
from jaxshim.fusion.frontend.idioms import find_mask_operand
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.dtypes import FLOATS
from jaxshim.fusion.ir.instructions import KernelCall
from jaxshim.fusion.ir.values import Mask, Values
from jaxshim.fusion.rules.elementwise import apply_mask, convert
from jaxshim.fusion.rules.reductions import RUN_LENGTH, reduce_rows
from jaxshim.fusion.rules.rule import EITHER, Item, Labels, rule

# A longer contraction is summed in runs. A product of two small square matrices never is.
_MAX_SEQUENTIAL_TERMS = 48


def find_view(builder: Builder, matrix: Values, read: Mask | None = None) -> Values | None:
    """Return a matrix with even strides that agrees with `matrix` wherever it is `read`, if any.

    What is read includes the first column and the last row.
    """
    down = matrix[-1, 0] - matrix[-2, 0] if matrix.shape[0] > 1 else 0
    across = matrix[-1, 1] - matrix[-1, 0] if matrix.shape[1] > 1 else 0
    i, j = np.ogrid[: matrix.shape[0], : matrix.shape[1]]
    view: Values = matrix[0, 0] + i * down + j * across
    agrees = (view == matrix) if read is None else (view == matrix) | ~read
    return view if agrees.all() and builder.values.is_in_one_block(view) else None


def make_view(builder: Builder, matrix: Values, dtype: str) -> Values:
    view = find_view(builder, matrix)
    return builder.copy_to_block(matrix, dtype, is_matrix=True) if view is None else view


def _label_product(node: Node) -> Labels:
    kinds = [
        "biufc".index(np.dtype(x.dtype).kind.replace("u", "i"))
        for x in node.operands + node.results
    ]
    if kinds[-1] < max(1, *kinds):
        raise UnsupportedError("has a boolean result, or one of a narrower kind than its operands")
    precision = node.params["precision"]
    if isinstance(precision, lax.DotAlgorithm | lax.DotAlgorithmPreset):
        raise UnsupportedError("names an algorithm")
    sides: list[list[Hashable]] = []
    for side, (summed, batch) in enumerate(zip(*node.params["dimension_numbers"], strict=True)):
        named = {axis: ("sum", i) for i, axis in enumerate(summed)}
        named |= {axis: ("batch", i) for i, axis in enumerate(batch)}
        sides.append(
            [named.get(i, ("free", side, i)) for i in range(len(node.operands[side].shape))]
        )
    free = [label for label in sides[0] + sides[1] if label[0] == "free"]  # type: ignore[index]
    return [*sides, [("batch", i) for i in range(len(batch))] + free]


def arrange_operands(item: Item, *operands: Values) -> list[Values]:
    """Return each operand with three axes: its batch, its free and its contracted ones."""
    sides = []
    for summed, batch, x in zip(*item.params["dimension_numbers"], operands, strict=True):
        free = [i for i in range(x.ndim) if i not in (*summed, *batch)]
        shape = [math.prod(x.shape[i] for i in axes) for axes in (batch, free, summed)]
        sides.append(x.transpose((*batch, *free, *summed)).reshape(shape))
    return sides


@rule("dot_general", _label_product, "product", EITHER)
def _lower_product(builder: Builder, item: Item, *operands: Values) -> Values:
    """As in XLA, operands of one dtype keep their precision, and only the result is rounded."""
    left_dtype, right_dtype = (value.dtype for value in item.node.operands)
    dtype = "float64" if left_dtype == right_dtype == "float64" else item.result_dtype
    pairs = zip(operands, item.node.operands, strict=True)
    sides = arrange_operands(item, *(convert(builder, x, y.dtype, dtype) for x, y in pairs))
    if sides[0].shape[-1] == 0:
        return builder.make_constant(np.zeros(item.shapes[0]), item.result_dtype)
    if (side := _find_mask(item.node)) is not None:
        terms = apply_mask(builder, dtype, sides[side], sides[1 - side])
        product = reduce_rows(builder, "sum", dtype, terms.reshape(-1, terms.shape[-1]))
    else:
        product = contract(builder, dtype, *sides)
    return convert(builder, product, dtype, item.result_dtype).reshape(item.shapes[0])


def contract(builder: Builder, dtype: str, a: Values, b: Values) -> Values:
    """Compute `a @ b.mT` by blocked summation, whose rounding error grows as log(k)."""
    (count, m, k), n = a.shape, b.shape[1]
    if k > _MAX_SEQUENTIAL_TERMS:
        whole = k // RUN_LENGTH * RUN_LENGTH
        runs = (
            np.moveaxis(x[..., :whole].reshape(*x.shape[:2], -1, RUN_LENGTH), 2, 0) for x in (a, b)
        )
        partials = contract(builder, dtype, *(x.reshape(-1, *x.shape[2:]) for x in runs))
        if whole < k:
            partials = np.concatenate(
                [partials, contract(builder, dtype, a[..., whole:], b[..., whole:])]
            )
        return reduce_rows(builder, "sum", dtype, partials.reshape(-1, count * m * n).T).reshape(
            count, m, n
        )
    if dtype not in FLOATS:
        terms = builder.apply("mul", dtype, a[:, :, None], b[:, None])
        return reduce_rows(builder, "sum", dtype, terms.reshape(-1, k)).reshape(count, m, n)
    if k == 1:
        return builder.apply("mul", dtype, a, b.mT)
    if min(m, n) == 1 or m * n * k <= builder.options.max_unrolled_multiplications:
        terms = np.stack(np.broadcast_arrays(a[:, :, None], b[:, None]), -1)
        terms.sort(-1)  # so that the two halves of a symmetric product are the same rows
        return builder.apply_to_rows("dot", dtype, terms.reshape(-1, 2 * k)).reshape(count, m, n)
    return np.stack(
        [_call_product_kernel(builder, dtype, x, y) for x, y in zip(a, b.mT, strict=True)]
    )


def _find_mask(node: Node) -> int | None:
    """XLA multiplies entry by entry for an inner product, and where there is nothing to sum."""
    (summed, _), _ = node.params["dimension_numbers"]
    depth = math.prod(node.operands[0].shape[i] for i in summed)
    count = depth * math.prod(node.results[0].shape)
    is_inner = all(math.prod(value.shape) == count for value in node.operands)
    return find_mask_operand(node, count) if is_inner or depth == 1 else None


def _call_product_kernel(builder: Builder, dtype: str, a: Values, b: Values) -> Values:
    def emit_product(depth: int) -> Values:
        (m, k), n = a.shape, b.shape[1]
        left, right = make_view(builder, a, dtype), make_view(builder, b, dtype)
        product = builder.add_kernel_block((m, n), dtype, depth)
        call = KernelCall(
            kernel="matrix_product",
            dtype=dtype,
            parameters=[m, n, k],
            views=[left, right, product],
            inputs=np.append(left, right),
            results=product.ravel(),
        )
        builder.emit(call, depth)
        return product

    return builder.emit_once("matrix_product", [a, b], emit_product)
