"""The operands and results of a region's call."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxshim.fusion.analysis.axes import Batch
from jaxshim.fusion.frontend.graph import Value
from jaxshim.fusion.ir.instructions import ArraySpec, Load, Store
from jaxshim.fusion.ir.values import Integers, Values


class Array(NamedTuple):
    value: Value | None  # None for the operand that is true for the first item alone
    spec: ArraySpec
    is_batch_major: bool  # whether it is rearranged to the shape (*batch, entries)

    def compute_offsets(self, item_shape: Sequence[int]) -> Integers:
        """Return the offset of each of an item's entries from the item's start."""
        if self.is_batch_major:
            return np.arange(math.prod(item_shape)).reshape(item_shape)
        offsets = np.zeros((), np.int64)
        for size, indices in zip(
            self.spec.part_shape, np.indices(item_shape, sparse=True), strict=True
        ):
            offsets = offsets * size + indices
        return np.asarray(offsets)


def describe_array(batch: Batch, value: Value, is_sharded: bool, is_partial_sum: bool) -> Array:
    """XLA shards a custom call only along axes that all its arrays have in front."""
    if not (is_sharded or is_partial_sum):
        return Array(value, ArraySpec(value.dtype, value.shape, batch.locate_axes(value)), False)
    entry_count = batch.count_item_entries(value) * (1 + is_partial_sum)  # see compensated.py
    return Array(value, make_batch_major_spec(batch, value.dtype, entry_count), True)


def make_batch_major_spec(batch: Batch, dtype: str, entry_count: int) -> ArraySpec:
    return ArraySpec(dtype, (*batch.shape, entry_count), list(range(len(batch.axes))))


def make_load(index: int, dtype: str, values: Values, offsets: Integers, stride: int = 0) -> Load:
    order = np.argsort(offsets, axis=None)
    return Load(
        array=index,
        dtype=dtype,
        results=values.ravel()[order],
        offsets=offsets.ravel()[order],
        stride=stride,
    )


def make_store(index: int, dtype: str, values: Values, offsets: Integers, stride: int = 0) -> Store:
    order = np.argsort(offsets, axis=None)
    return Store(
        array=index,
        dtype=dtype,
        operands=values.ravel()[order],
        offsets=offsets.ravel()[order],
        stride=stride,
    )
