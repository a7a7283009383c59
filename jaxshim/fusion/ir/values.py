"""SSA values. Each is one scalar of one item, and is known by its number.

An array is a NumPy array of value numbers. So transposing, slicing, broadcasting and joining arrays
is indexing at compile time, and costs nothing at run time. Values are allocated in blocks of one
dtype. A back end that stores a block in memory keeps its order, so a kernel can take a view.
"""

import bisect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Values = NDArray[np.int64]
type Integers = NDArray[np.int64]
type Mask = NDArray[np.bool_]

NO_VALUES: Values = np.zeros(0, np.int64)


def concatenate_values(parts: Sequence[Values]) -> Values:
    return np.concatenate([NO_VALUES, *parts], axis=None)


def get_strides(view: Integers) -> list[int]:
    """Return the stride along each axis of evenly spaced numbers."""
    return [int(np.diff(view, axis=i).flat[0]) if n > 1 else 0 for i, n in enumerate(view.shape)]


def grow_array[T: np.generic](array: NDArray[T], length: int) -> NDArray[T]:
    """Return `array`, or a copy padded with zeros to at least `length` entries."""
    return array if length <= len(array) else np.pad(array, (0, length))


class ValueTable:
    """The dtype of each value, the number that it holds if it is constant, and its uniformity.

    A value is uniform if it is known to be the same for all items of a tile.
    """

    def __init__(self) -> None:
        self.block_starts = [0]
        self.block_dtypes: list[str] = []
        self._blocks = np.zeros(1024, np.int32)
        self._is_uniform, self._is_constant = np.zeros(1024, bool), np.zeros(1024, bool)
        self._bits = np.zeros(1024, np.int64)

    def __len__(self) -> int:
        return self.block_starts[-1]

    def add_block(self, shape: Sequence[int], dtype: str, is_uniform: bool = False) -> Values:
        start = len(self)
        end = start + math.prod(shape)
        if end > len(self._blocks):
            self._blocks, self._bits = grow_array(self._blocks, end), grow_array(self._bits, end)
            self._is_uniform = grow_array(self._is_uniform, end)
            self._is_constant = grow_array(self._is_constant, end)
        self._blocks[start:end], self._is_uniform[start:end] = len(self.block_dtypes), is_uniform
        self.block_starts.append(end)
        self.block_dtypes.append(dtype)
        return np.arange(start, end).reshape(shape)

    def add_constants(self, bits: Sequence[int], dtype: str) -> Values:
        values = self.add_block([len(bits)], dtype, is_uniform=True)
        self._is_constant[values], self._bits[values] = True, bits
        return values

    def get_blocks(self, values: ArrayLike) -> NDArray[np.int32]:
        return np.asarray(self._blocks[np.asarray(values)])

    def get_block_values(self, block: int) -> Values:
        return np.arange(*self.block_starts[block : block + 2])

    def get_dtype(self, value: int | np.int64) -> str:
        return self.block_dtypes[self._blocks[value]]

    def is_in_one_block(self, values: Values) -> bool:
        end = bisect.bisect(self.block_starts, values.min())
        return 0 < end < len(self.block_starts) and bool(values.max() < self.block_starts[end])

    def is_uniform(self, values: Values | int) -> Mask:
        return np.asarray(self._is_uniform[values])

    def is_constant(self, values: Values | int) -> Mask:
        return np.asarray(self._is_constant[values])

    def get_bits(self, values: Values | int) -> Integers:
        """Return the bits of constants, sign-extended to 64."""
        return np.asarray(self._bits[values])

    def get_numbers(self, values: Values | int, dtype: str) -> NDArray[Any]:
        """Return the numbers in `values`, which are meaningful only for constants."""
        return self.get_bits(values).astype(f"i{np.dtype(dtype).itemsize}").view(dtype)

    def equals(self, values: Values, dtype: str, number: float) -> Mask:
        return np.asarray(self.is_constant(values) & (self.get_numbers(values, dtype) == number))
