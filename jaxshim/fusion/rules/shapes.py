"""Primitives that only rearrange entries, and so become NumPy's indexing of value numbers."""

import itertools
import operator

import numpy as np

from jaxshim.fusion.frontend.graph import Node, Shape, UnsupportedError, find_branch
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.values import Values
from jaxshim.fusion.rules.rule import EVERY, Item, Labels, drop_labels, label_aligned, rule


def _list_axes(node: Node) -> tuple[range, range]:
    """The axes of the first operand, and of the first result."""
    return range(len(node.operands[0].shape)), range(len(node.results[0].shape))


@rule("copy stage stop_gradient name pvary reshard", label_aligned, "shape", EVERY)
def _lower_identity(builder: Builder, item: Item, x: Values) -> Values:
    return x


def _label_reduce_precision(node: Node) -> Labels:
    kind = np.finfo(node.results[0].aval.dtype) if node.results[0].dtype[0] == "f" else None
    if (
        not kind
        or node.params["exponent_bits"] < kind.nexp
        or node.params["mantissa_bits"] < kind.nmant
    ):
        raise UnsupportedError("rounds to another format")
    return label_aligned(node)


# `jax.checkpoint` rounds what it saves to the format that it has already.
rule("reduce_precision", _label_reduce_precision, "shape", EVERY)(_lower_identity)


@rule("empty empty2", label_aligned, "shape")
def _lower_empty(builder: Builder, item: Item) -> Values:
    return np.broadcast_to(builder.make_constant(0, item.result_dtype), item.shapes[0])


def _get_branch_index(node: Node) -> int:
    if (index := find_branch(node.platform, node.params["platforms"])) is None:
        raise UnsupportedError(f"has no branch for the platform {node.platform}")
    return index


def _label_platform_index(node: Node) -> Labels:
    _get_branch_index(node)
    return label_aligned(node)


@rule("platform_index", _label_platform_index, "shape")
def _lower_platform_index(builder: Builder, item: Item) -> Values:
    return builder.make_constant(_get_branch_index(item.node), item.result_dtype)


def _label_iota(node: Node) -> Labels:
    return drop_labels(label_aligned(node), [node.params["dimension"]])


@rule("iota", _label_iota, "shape")
def _lower_iota(builder: Builder, item: Item) -> Values:
    counts = np.indices(item.shapes[0], sparse=True)[item.params["dimension"]]
    return np.broadcast_to(builder.make_constant(counts, item.result_dtype), item.shapes[0])


def _label_broadcast(node: Node) -> Labels:
    pairs = zip(node.params["broadcast_dimensions"], node.operands[0].shape, strict=True)
    return [
        [i if node.results[0].shape[i] == size else None for i, size in pairs],
        _list_axes(node)[1],
    ]


@rule("broadcast_in_dim", _label_broadcast, "shape", EVERY)
def _lower_broadcast(builder: Builder, item: Item, x: Values) -> Values:
    (shape,), kept = item.shapes, item.params["broadcast_dimensions"]
    new = [i for i in range(len(shape)) if i not in kept]
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(kept)), new), shape)


@rule("transpose", lambda node: [_list_axes(node)[0], node.params["permutation"]], "shape", EVERY)
def _lower_transpose(builder: Builder, item: Item, x: Values) -> Values:
    return x.transpose(item.params["permutation"])


def _list_spans(shape: Shape) -> list[tuple[int, int]]:
    """An axis outlives a reshape if as many entries come before it and after it."""
    return list(itertools.pairwise(itertools.accumulate(shape, operator.mul, initial=1)))


def _get_axis_order(node: Node) -> list[int]:
    order = node.params["dimensions"] if node.name == "reshape" else None
    return list(order or _list_axes(node)[0])


def _label_reshape(node: Node) -> Labels:
    order = _get_axis_order(node)
    old = _list_spans(tuple(node.operands[0].shape[i] for i in order))
    new = _list_spans(node.results[0].shape)
    common = {span for span in old if span in new and span[0] != span[1]}
    return [
        [span if span in common else None for span in spans]
        for spans in ([old[i] for i in np.argsort(order)], new)
    ]


@rule("reshape squeeze", _label_reshape, "shape", EVERY)
def _lower_reshape(builder: Builder, item: Item, x: Values) -> Values:
    return x.transpose(_get_axis_order(item.node)).reshape(item.shapes[0])


@rule(
    "rev", lambda node: drop_labels(label_aligned(node), node.params["dimensions"]), "shape", EVERY
)
def _lower_reverse(builder: Builder, item: Item, x: Values) -> Values:
    return np.flip(x, item.params["dimensions"])


def _label_whole_axes(node: Node) -> Labels:
    """For arrays of one rank: the axes that have the same length in all of them."""
    shapes = [value.shape for value in node.operands + node.results]
    whole = [
        i if len(set(sizes)) == 1 else None for i, sizes in enumerate(zip(*shapes, strict=True))
    ]
    return [whole] * len(shapes)


@rule("slice", _label_whole_axes, "shape", EVERY)
def _lower_slice(builder: Builder, item: Item, x: Values) -> Values:
    starts, limits, strides = (
        item.params[x] for x in ("start_indices", "limit_indices", "strides")
    )
    return np.asarray(x[tuple(map(slice, starts, limits, strides or [1] * x.ndim))])


@rule("concatenate", _label_whole_axes, "shape", EVERY)
def _lower_concatenate(builder: Builder, item: Item, *parts: Values) -> Values:
    return np.concatenate(parts, item.params["dimension"])


@rule("split", _label_whole_axes, "shape", EVERY)
def _lower_split(builder: Builder, item: Item, x: Values) -> list[Values]:
    return np.split(x, np.cumsum(item.params["sizes"])[:-1], item.params["axis"])


@rule("tile", _label_whole_axes, "shape", EVERY)
def _lower_tile(builder: Builder, item: Item, x: Values) -> Values:
    return np.tile(x, item.params["reps"])


def _label_stack(node: Node) -> Labels:
    values, axis = node.operands + node.results, node.params["axis"]
    parts = list(range(min(len(value.shape) for value in values)))
    whole = [*parts[:axis], None, *parts[axis:]]
    return [parts if len(value.shape) == len(parts) else whole for value in values]


@rule("stack", _label_stack, "shape", EVERY)
def _lower_stack(builder: Builder, item: Item, *parts: Values) -> Values:
    return np.stack(parts, item.params["axis"])


@rule("unstack", _label_stack, "shape", EVERY)
def _lower_unstack(builder: Builder, item: Item, x: Values) -> list[Values]:
    return list(map(np.asarray, np.moveaxis(x, item.params["axis"], 0)))


def _label_pad(node: Node) -> Labels:
    whole = [None if any(x) else i for i, x in enumerate(node.params["padding_config"])]
    return [whole, [], whole]


@rule("pad", _label_pad, "shape", EVERY)
def _lower_pad(builder: Builder, item: Item, x: Values, filler: Values) -> Values:
    for axis, (low, _, between) in enumerate(item.params["padding_config"]):
        length = item.shapes[0][axis]
        indices = low + np.arange(x.shape[axis]) * (between + 1)
        is_inside = (indices >= 0) & (indices < length)
        padded = np.full((length, *np.delete(x.shape, axis)), filler)
        padded[indices[is_inside]] = np.moveaxis(x, axis, 0)[is_inside]
        x = np.moveaxis(padded, 0, axis)
    return x
