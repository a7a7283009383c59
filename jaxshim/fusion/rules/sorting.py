"""Sorts within an item. Each gradient of a solve has one, which inverts LU's permutation."""

from collections.abc import Sequence

import numpy as np

from jaxshim.fusion.decompose.elementary import make_total_order_key
from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.frontend.graph import Node, UnsupportedError
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.values import Values
from jaxshim.fusion.rules.elementwise import compare, convert
from jaxshim.fusion.rules.indexing import Windows, write_windows
from jaxshim.fusion.rules.reductions import reduce_rows
from jaxshim.fusion.rules.rule import Item, Labels, drop_labels, label_aligned, rule

type _TypedArray = tuple[Values, str]

_MAX_LENGTH = 48


def _get_sorted_axis(node: Node) -> int:
    axis: int = node.params["dimension" if node.name == "sort" else "axis"]
    return axis


def get_sorted_length(node: Node) -> int:
    return node.operands[0].shape[_get_sorted_axis(node)]


def _label_sort(node: Node) -> Labels:
    if get_sorted_length(node) > _MAX_LENGTH:
        raise UnsupportedError("is too long to compare every pair")
    return drop_labels(label_aligned(node), [_get_sorted_axis(node)])


def _is_in_order(builder: Builder, dtype: str, a: Values, b: Values) -> Values:
    """Whether `a` is no greater than `b`, where NaN is greater than any number."""
    is_at_most = compare(builder, "le", dtype, a, b)
    if not dtype.startswith("float"):
        return is_at_most
    return builder.apply("or", "bool", is_at_most, builder.apply("ne", dtype, b, b))


@rule("sort", _label_sort, "sort")
def _lower_sort(builder: Builder, item: Item, *operands: Values) -> list[Values]:
    arrays = [(x, value.dtype) for x, value in zip(operands, item.node.operands, strict=True)]
    return _sort_arrays(
        builder, item.params["dimension"], arrays[: item.params["num_keys"]], arrays
    )


@rule("top_k", _label_sort, "sort")
def _lower_top_k(builder: Builder, item: Item, x: Values) -> list[Values]:
    """As in XLA, floats are in their total order, which tells zeros and NaNs apart by sign."""
    axis, key = item.params["axis"], ~make_total_order_key(Expression(builder, x, item.dtype))
    indices = builder.make_constant(np.indices(x.shape)[axis], "int32")
    arrays = [(x, item.dtype), (indices, "int32")]
    results = _sort_arrays(builder, axis, [(key.handle, key.dtype)], arrays)
    return [y.take(range(item.params["k"]), axis) for y in results]


def _sort_arrays(
    builder: Builder, axis: int, keys: Sequence[_TypedArray], arrays: Sequence[_TypedArray]
) -> list[Values]:
    """Rank sort, which has no branches: an entry's rank is the number of those that go before it.

    Ties keep their order, so the ranks are a permutation.
    """
    keys, arrays = ([(np.moveaxis(x, axis, -1), y) for x, y in each] for each in (keys, arrays))
    n = arrays[0][0].shape[-1]
    (i, j), true = np.triu_indices(n, 1), builder.make_constant(True, "bool")
    stays = true  # for each pair
    for key, dtype in reversed(keys):
        a, b = key[..., i], key[..., j]
        if stays is not true:
            stays = builder.apply("select", "bool", _is_in_order(builder, dtype, b, a), stays, true)
        stays = builder.apply("and", "bool", _is_in_order(builder, dtype, a, b), stays)
    # From the reversed order, each pair that stays moves its first entry forward, its second back.
    indices = np.arange(arrays[0][0].size).reshape(arrays[0][0].shape)
    terms = np.repeat(builder.make_constant(indices[..., ::-1], "int32")[..., None], n, -1)
    moves = convert(builder, stays, "bool", "int32")
    terms[..., i, j], terms[..., j, i] = builder.apply("neg", "int32", moves), moves
    starts = reduce_rows(builder, "sum", "int32", terms.reshape(-1, n))
    windows = Windows(starts, true, offsets=np.zeros((), np.int64), choices=np.arange(indices.size))
    results = (write_windows(builder, dtype, x, windows, x, None) for x, dtype in arrays)
    return [np.moveaxis(x, -1, axis) for x in results]
