"""Gathers, scatters and dynamic slices within an item. With constant indices they cost nothing."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from jaxshim.fusion.frontend.graph import Node, Shape, UnsupportedError
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.instructions import Gather, Scatter
from jaxshim.fusion.ir.values import Values
from jaxshim.fusion.rules.elementwise import convert, get_operation_name
from jaxshim.fusion.rules.rule import FIRST, Item, Labels, rule

_SCATTERS = {f"scatter-{name}": name for name in ("add", "sub", "mul", "min", "max")}
_MAX_CHOICES = 8  # of a start that is resolved by selects
_UNIFORM_INDEX_ADVANTAGE = 8


class Windows(NamedTuple):
    """Parts of one shape in a flattened array."""

    starts: Values  # int32
    are_inside: Values  # whether each start needed no clamping
    offsets: np.ndarray  # of a window's entries from its start
    choices: np.ndarray  # the numbers that a start can be


def _make_windows(
    builder: Builder, shape: Shape, sizes: Sequence[int], starts: dict[int, tuple[Values, str]]
) -> Windows:
    """`starts` has the indices along some axes, with their dtypes."""
    sizes = list(map(min, sizes, shape))  # an axis of the batch is taken whole
    flat, are_inside = builder.make_constant(0, "int32"), builder.make_constant(True, "bool")
    for axis, (index, dtype) in starts.items():
        clamped = builder.apply("max", dtype, index, builder.make_constant(0, dtype))
        clamped = builder.apply(
            "min", dtype, clamped, builder.make_constant(shape[axis] - sizes[axis], dtype)
        )
        is_inside = builder.apply("eq", dtype, index, clamped)
        are_inside = builder.apply("and", "bool", are_inside, is_inside)
        stride = builder.make_constant(math.prod(shape[axis + 1 :]), "int32")
        part = builder.apply("mul", "int32", convert(builder, clamped, dtype, "int32"), stride)
        flat = builder.apply("add", "int32", flat, part)
    indices = np.arange(math.prod(shape)).reshape(shape)
    ranges = [slice(shape[i] - size + 1 if i in starts else 1) for i, size in enumerate(sizes)]
    offsets = np.asarray(indices[tuple(map(slice, sizes))])
    return Windows(flat, are_inside, offsets, np.ravel(indices[tuple(ranges)]))


def _read_windows(builder: Builder, dtype: str, x: Values, windows: Windows) -> Values:
    """The result has the axes of the starts, then those of a window."""
    starts, offsets, flat = windows.starts, windows.offsets, x.ravel()
    if builder.values.is_constant(starts).all():
        return np.asarray(flat[np.add.outer(builder.values.get_numbers(starts, "int32"), offsets)])
    if (entries := _select_from_sparse_constant(builder, dtype, flat, windows)) is not None:
        return entries
    if _prefers_selects(builder, windows):
        entries = np.broadcast_to(flat[windows.choices[0] + offsets], starts.shape + offsets.shape)
        starts = starts.reshape(starts.shape + (1,) * offsets.ndim)
        for start in windows.choices[1:]:
            is_chosen = builder.apply("eq", "int32", starts, builder.make_constant(start, "int32"))
            entries = builder.apply(
                "select", dtype, is_chosen, np.asarray(flat[start + offsets]), entries
            )
        return entries
    if not (builder.values.is_in_one_block(flat) and (np.diff(flat) == 1).all()):
        flat = builder.copy_to_block(flat, dtype)
    depth = builder.get_depth(flat, starts)
    entries = builder.add_block((starts.size, offsets.size), dtype, depth)
    gather = Gather(
        dtype=dtype, results=entries, operands=starts.ravel(), source=flat, offsets=offsets.ravel()
    )
    builder.emit(gather, depth)
    return entries.reshape(starts.shape + offsets.shape)


def _select_from_sparse_constant(
    builder: Builder, dtype: str, flat: Values, windows: Windows
) -> Values | None:
    """Read with one select, if each entry is zero for all starts but one, as in an identity."""
    are_disjoint = len(windows.choices) * windows.offsets.size <= flat.size
    if not (
        builder.options.max_select_chain and are_disjoint and builder.values.is_constant(flat).all()
    ):
        return None
    is_nonzero = builder.values.get_bits(flat[np.add.outer(windows.choices, windows.offsets)]) != 0
    if (is_nonzero.sum(0) > 1).any():
        return None
    exceptions = np.asarray(windows.choices[is_nonzero.argmax(0)])
    starts = windows.starts.reshape(windows.starts.shape + (1,) * windows.offsets.ndim)
    is_chosen = builder.apply("eq", "int32", starts, builder.make_constant(exceptions, "int32"))
    entries = np.asarray(flat[exceptions + windows.offsets])
    return builder.apply("select", dtype, is_chosen, entries, builder.make_constant(0, dtype))


def _prefers_selects(builder: Builder, windows: Windows) -> bool:
    """Return whether to offer each possible window, which keeps a small array in registers."""
    select_count = len(windows.choices) * windows.starts.size * windows.offsets.size
    if builder.values.is_uniform(windows.starts).all():  # which moves whole vectors, and is cheap
        select_count *= _UNIFORM_INDEX_ADVANTAGE
    return select_count <= builder.options.max_select_chain and len(windows.choices) <= _MAX_CHOICES


def write_windows(
    builder: Builder, dtype: str, x: Values, windows: Windows, updates: Values, combiner: str | None
) -> Values:
    """Windows that are not inside are dropped. `combiner` combines an entry with its update."""
    skipped = builder.make_constant(-1, "int32")
    starts = builder.apply("select", "int32", windows.are_inside, windows.starts, skipped).ravel()
    result, offsets, updates = (
        x.flatten(),
        windows.offsets.ravel(),
        updates.reshape(len(starts), -1),
    )
    combiner = combiner and get_operation_name(combiner, dtype)

    def combine(entries: Values, updates: Values) -> Values:
        return builder.apply(combiner, dtype, entries, updates) if combiner else updates

    if builder.values.is_constant(starts).all():
        firsts = builder.values.get_numbers(starts, "int32")
        indices, updates = (
            np.add.outer(firsts[firsts >= 0], offsets).ravel(),
            updates[firsts >= 0].ravel(),
        )
        while len(indices):  # in rounds, in each of which an index occurs once
            unique, first = np.unique(indices, return_index=True)
            result[unique] = combine(result[unique], updates[first])
            indices, updates = np.delete(indices, first), np.delete(updates, first)
    elif _prefers_selects(builder, windows):
        choices = builder.make_constant(windows.choices, "int32")
        for row, are_chosen in zip(
            updates, builder.apply("eq", "int32", starts[:, None], choices), strict=True
        ):
            for start, is_chosen in zip(windows.choices, are_chosen[:, None], strict=True):
                entries = result[start + offsets]
                result[start + offsets] = builder.apply(
                    "select", dtype, is_chosen, combine(entries, row), entries
                )
    else:
        depth = builder.get_depth(x, starts, updates)
        initial, result = result, builder.add_block([x.size], dtype, depth)
        scatter = Scatter(
            dtype=dtype,
            results=result,
            operands=initial,
            starts=starts,
            offsets=offsets,
            updates=updates,
            combiner=combiner,
        )
        builder.emit(scatter, depth)
    return result.reshape(x.shape)


def _label_slice(node: Node) -> Labels:
    arrays = [value for value in node.operands + node.results if value.shape]
    sizes = zip(*(value.shape for value in arrays), strict=True)
    whole = [i if len(set(each)) == 1 else None for i, each in enumerate(sizes)]
    return [whole if value.shape else [] for value in node.operands + node.results]


def _get_scalar_starts(item: Item, indices: Sequence[Values]) -> dict[int, tuple[Values, str]]:
    values = item.node.operands[len(item.node.operands) - len(indices) :]
    return {i: (index, values[i].dtype) for i, index in enumerate(indices)}


@rule("dynamic_slice", _label_slice, "index", FIRST)
def _lower_dynamic_slice(builder: Builder, item: Item, x: Values, *indices: Values) -> Values:
    windows = _make_windows(builder, x.shape, item.shapes[0], _get_scalar_starts(item, indices))
    return _read_windows(builder, item.dtype, x, windows)


@rule("dynamic_update_slice", _label_slice, "index", [slice(2)])
def _lower_dynamic_update(
    builder: Builder, item: Item, x: Values, update: Values, *indices: Values
) -> Values:
    windows = _make_windows(builder, x.shape, update.shape, _get_scalar_starts(item, indices))
    clamped = windows._replace(are_inside=builder.make_constant(True, "bool"))
    return write_windows(builder, item.dtype, x, clamped, update, None)


class _Layout(NamedTuple):
    """The dimension numbers of a gather or a scatter, which are the same under other names."""

    window_axes: Sequence[int]  # in the gathered array, or the updates
    collapsed: Sequence[int]  # this and the next two in the operand
    indexed: Sequence[int]
    batching: Sequence[int]
    batching_in_indices: Sequence[int]

    @classmethod
    def from_node(cls, node: Node) -> "_Layout":
        return cls(*node.params["dimension_numbers"])

    def list_sliced_axes(self, rank: int) -> list[int]:
        """The operand's axes that a window has."""
        return [i for i in range(rank) if i not in (*self.collapsed, *self.batching)]

    def make_windows(
        self, builder: Builder, item: Item, x: Values, indices: Values, sizes: Shape
    ) -> Windows:
        """For a window's `sizes`, without the axes that it lacks."""
        dtype, grid = item.node.operands[1].dtype, indices.shape[:-1]
        starts = {axis: (indices[..., i], dtype) for i, axis in enumerate(self.indexed)}
        counts = np.indices(grid, sparse=True)
        for axis, own in zip(self.batching, self.batching_in_indices, strict=True):
            starts[axis] = builder.make_constant(counts[own], "int32"), "int32"
        lengths = dict(zip(self.list_sliced_axes(x.ndim), sizes, strict=True))
        flat, inside, offsets, choices = _make_windows(
            builder, x.shape, [lengths.get(i, 1) for i in range(x.ndim)], starts
        )
        if item.params["mode"].name == "CLIP":
            inside = builder.make_constant(True, "bool")
        return Windows(
            np.broadcast_to(flat, grid),
            np.broadcast_to(inside, grid),
            offsets.reshape(sizes),
            choices,
        )


def _label_indexing(node: Node) -> Labels:
    layout, (operand, indices, *_), is_gather = (
        _Layout.from_node(node),
        node.operands,
        node.name == "gather",
    )
    windowed = node.results[0] if is_gather else node.operands[2]
    if node.params["mode"].name not in ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS"):
        raise UnsupportedError(f"has the mode {node.params['mode'].name}")
    if node.name == "scatter" and node.params["update_jaxpr"] is not None:
        raise UnsupportedError("applies a function")
    sliced = dict(zip(layout.window_axes, layout.list_sliced_axes(len(operand.shape)), strict=True))
    whole = {axis for i, axis in sliced.items() if windowed.shape[i] == operand.shape[axis]}
    own = [i if i in whole or i in layout.batching else None for i in range(len(operand.shape))]
    pairs = dict(zip(layout.batching_in_indices, layout.batching, strict=True))
    # Any other axis of a scatter's indices sends updates to a common index.
    grid: list[Hashable] = [
        pairs.get(i, ("grid", i) if is_gather else None) for i in range(len(indices.shape) - 1)
    ]
    rest = iter(grid)
    both = [own[sliced[i]] if i in sliced else next(rest) for i in range(len(windowed.shape))]
    return [own, [*grid, None], both] if is_gather else [own, [*grid, None], both, own]


@rule("gather", _label_indexing, "index")
def _lower_gather(builder: Builder, item: Item, x: Values, indices: Values) -> Values:
    layout = _Layout.from_node(item.node)
    sizes = tuple(item.shapes[0][i] for i in layout.window_axes)
    windows = layout.make_windows(builder, item, x, indices, sizes)
    entries = _read_windows(builder, item.dtype, x, windows)
    if item.params["mode"].name == "FILL_OR_DROP":
        inside = np.expand_dims(windows.are_inside, tuple(range(-len(sizes), 0)))
        number = item.params["fill_value"]
        if item.node.results[0].is_key:  # whose two words are both filled
            number = int(number) * (2**32 + 1)
        filler = builder.make_constant(number, item.dtype)
        entries = builder.apply("select", item.dtype, inside, entries, filler)
    return np.moveaxis(entries, range(-len(sizes), 0), layout.window_axes)


@rule(" ".join(["scatter", *_SCATTERS]), _label_indexing, "index")
def _lower_scatter(
    builder: Builder, item: Item, x: Values, indices: Values, updates: Values
) -> Values:
    layout, combiner = _Layout.from_node(item.node), _SCATTERS.get(item.node.name)
    sizes = tuple(updates.shape[i] for i in layout.window_axes)
    updates = np.moveaxis(updates, layout.window_axes, range(-len(sizes), 0))
    return write_windows(
        builder,
        item.dtype,
        x,
        layout.make_windows(builder, item, x, indices, sizes),
        updates,
        combiner,
    )
