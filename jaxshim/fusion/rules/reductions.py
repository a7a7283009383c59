"""Reductions and prefix scans within an item."""

import functools
import itertools
import math

import numpy as np

from jaxshim.fusion.frontend.graph import Node, UnsupportedError
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.dtypes import FLOATS
from jaxshim.fusion.ir.operations import REDUCTIONS
from jaxshim.fusion.ir.values import Values
from jaxshim.fusion.rules.elementwise import get_operation_name
from jaxshim.fusion.rules.rule import FIRST, Item, Labels, drop_labels, label_aligned, rule

# Longer sums are taken in runs of this many terms, and then over those, so that errors stay small.
RUN_LENGTH = 16
_MAX_CUMULATIVE_LENGTH = 128
_STEPS = {"sum": "add", "prod": "mul"}  # where a primitive's name differs from its step's
_REDUCTIONS_BY_STEP = {reduction.step: name for name, reduction in REDUCTIONS.items()}


def reduce_rows(builder: Builder, name: str, dtype: str, rows: Values) -> Values:
    """Apply the reduction `name` over the last of two axes."""
    while (length := rows.shape[1]) > 1:
        run = min(length, RUN_LENGTH)
        whole = length // run * run
        totals = builder.apply_to_rows(name, dtype, rows[:, :whole].reshape(-1, run))
        rows = np.hstack([totals.reshape(len(rows), -1), rows[:, whole:]])
    return rows[:, 0]


def _get_step(kind: str, dtype: str) -> str:
    return get_operation_name(_STEPS.get(kind, kind), dtype)


def _add_positive_zero(builder: Builder, x: Values, dtype: str) -> Values:
    """Return x + 0, which is x unless x is -0. `Builder.apply` would drop the addition."""
    if dtype not in FLOATS:
        return x
    if builder.values.is_constant(x).all():
        return builder.make_constant(builder.values.get_numbers(x, dtype) + 0, dtype)
    return builder.apply_to_rows("sum", dtype, x.reshape(-1, 1)).reshape(x.shape)


def _label_reduction(node: Node) -> Labels:
    axes, rank = node.params["axes"], len(node.operands[0].shape)
    labels = [range(rank), [i for i in range(rank) if i not in axes]]
    return labels if node.name == "reduce_sum" else drop_labels(labels, axes)


def _arrange_in_rows(item: Item, x: Values) -> Values:
    axes = sorted(item.params["axes"])
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(item.shapes[0]), -1)


@rule("reduce_sum", _label_reduction, "map", FIRST)
@rule("reduce_prod reduce_max reduce_min reduce_and reduce_or", _label_reduction, "map")
def _lower_reduction(builder: Builder, item: Item, x: Values) -> Values:
    name = _REDUCTIONS_BY_STEP[_get_step(item.node.name.removeprefix("reduce_"), item.dtype)]
    if x.size == 0:
        return builder.make_constant(np.zeros(item.shapes[0]), item.dtype)
    rows = _arrange_in_rows(item, x)
    if name == "sum" and rows.shape[1] > 1:  # a mask that picks a diagonal leaves mostly zeros
        is_zero = builder.values.equals(rows, item.dtype, 0)
        rows = np.take_along_axis(rows, np.argsort(is_zero, kind="stable"), -1)
        rows = rows[:, : max(1, (~is_zero).sum(-1).max())]
        if rows.shape[1] == 1:
            rows = _add_positive_zero(builder, rows, item.dtype)
    return reduce_rows(builder, name, item.dtype, rows).reshape(item.shapes[0])


@rule("argmax argmin", _label_reduction, "map")
def _lower_arg_extremum(builder: Builder, item: Item, x: Values) -> Values:
    """The first index that holds the extremum, which is NaN if any entry is."""
    rows, dtype, index_dtype = _arrange_in_rows(item, x), item.dtype, item.result_dtype
    name = _REDUCTIONS_BY_STEP[_get_step(item.node.name.removeprefix("arg"), dtype)]
    is_equal = builder.apply("eq", dtype, rows, reduce_rows(builder, name, dtype, rows)[:, None])
    is_found = builder.apply("or", "bool", is_equal, builder.apply("ne", dtype, rows, rows))
    indices = builder.make_constant(np.arange(rows.shape[1]), index_dtype)
    found = builder.apply("select", index_dtype, is_found, indices, indices[-1:])
    return reduce_rows(builder, "minimum", index_dtype, found).reshape(item.shapes[0])


def _label_prefix_scan(node: Node) -> Labels:
    if node.operands[0].shape[node.params["axis"]] > _MAX_CUMULATIVE_LENGTH:
        raise UnsupportedError("is too long to take one entry at a time")
    return drop_labels(label_aligned(node), [node.params["axis"]])


@rule("cumsum", _label_prefix_scan, "map", FIRST)
@rule("cumprod cummax cummin", _label_prefix_scan, "map")
def _lower_prefix_scan(builder: Builder, item: Item, x: Values) -> Values:
    """A two-level prefix scan, so that no chain of roundings is much longer than one run."""
    name = _get_step(item.node.name.removeprefix("cum"), item.dtype)
    axis, order = item.params["axis"], -1 if item.params["reverse"] else 1
    step = functools.partial(builder.apply, name, item.dtype)
    terms = np.split(x, x.shape[axis], axis)[::order]
    if name == "add" and len(terms) > 1:
        terms[0] = _add_positive_zero(builder, terms[0], item.dtype)
    totals: list[Values] = []
    for run in itertools.batched(terms, RUN_LENGTH):
        partials = itertools.accumulate(run, step)
        totals += [step(totals[-1], x) for x in partials] if totals else list(partials)
    return np.concatenate(totals[::order], axis)
