"""Computes a long batch of NumPy matrices in blocks, which bounds the size of the temporaries."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxshim.core.calls import Array, Shape
from jaxshim.linalg._kernels import FailedMatrixError, Kernels

type _Block = tuple[slice, ...]  # one slice for each batch axis

# The kernels split each block over threads. The sizes ignore the thread settings, since a block's
# length selects its kernels, and so its rounding.
_CORE_COUNT = min(os.cpu_count() or 1, 32)
BLOCK_ENTRIES = 2**18 * _CORE_COUNT  # of all arrays together
MIN_MATRIX_COUNT = 8 * _CORE_COUNT
# Each block factors a shared matrix again, so its other arrays must be this many times as large.
_MIN_RATIO_TO_SHARED = 8


def map_blocks(
    kernels: Kernels,
    function: Callable[..., Any],
    arrays: Mapping[str, Array],
    result_ranks: Sequence[int],
) -> Any:
    """Return `function(**arrays)`, as `Kernels.map_blocks` describes it."""
    if sum(x.size for x in arrays.values()) <= BLOCK_ENTRIES:
        return function(**arrays)
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in arrays.values()))
    blocks = [*_split_block(tuple(slice(0, length) for length in batch), [*arrays.values()])]
    if len(blocks) == 1:
        return function(**arrays)
    outputs: list[Array] = []
    problem, info = "", None  # of the first check that fails
    for block in blocks:
        try:
            results = function(**{name: _get_block(x, block) for name, x in arrays.items()})
        except FailedMatrixError as error:
            if info is None:
                problem, info = error.problem, np.zeros(batch, np.int32)
            if error.problem == problem:
                info[block] = error.info
            continue
        pairs = [*zip(results if len(result_ranks) > 1 else [results], result_ranks, strict=True)]
        outputs = outputs or [_allocate_output(x, rank, batch) for x, rank in pairs]
        for output, (x, rank) in zip(outputs, pairs, strict=True):
            _get_block(output, block, rank)[...] = x
    if info is not None:
        kernels.check_info(info, problem)
    return tuple(outputs) if len(result_ranks) > 1 else outputs[0]


def _split_block(block: _Block, arrays: Sequence[Array]) -> Iterator[_Block]:
    """Halve the longest axis of `block` until the arrays' blocks are small.

    Invariant: a block has length 1 only where the batch has, so `_allocate_output` can tell along
    which axes a result is broadcast.
    """
    lengths = [x.stop - x.start for x in block]
    if max(lengths, default=0) < 4 or math.prod(lengths) < 2 * MIN_MATRIX_COUNT:
        yield block
        return
    axis = lengths.index(max(lengths))
    start, stop = block[axis].start, block[axis].stop
    halves = [
        (*block[:axis], half, *block[axis + 1 :])
        for half in (slice(start, (start + stop) // 2), slice((start + stop) // 2, stop))
    ]
    sizes = [(_get_block(x, block).size, _get_block(x, halves[0]).size) for x in arrays]
    shared_size = max((whole for whole, half in sizes if half == whole), default=0)
    if sum(whole for whole, _ in sizes) <= max(BLOCK_ENTRIES, _MIN_RATIO_TO_SHARED * shared_size):
        yield block
        return
    for half in halves:
        yield from _split_block(half, arrays)


def _get_block(x: Array, block: _Block, rank: int = 2) -> Array:
    """Return a view of `x`, whose axes before the last `rank` broadcast to the batch."""
    pairs = zip(block[len(block) + rank - x.ndim :], x.shape, strict=False)
    return x[*(slice(None) if length == 1 else index for index, length in pairs), ...]


def _allocate_output(result: Array, rank: int, batch: Shape) -> Array:
    """Return an array for the whole batch, given the `result` of one block."""
    batch_rank = result.ndim - rank
    pairs = zip(batch[len(batch) - batch_rank :], result.shape, strict=False)
    lengths = [1 if length == 1 else whole for whole, length in pairs]
    return np.empty((*lengths, *result.shape[batch_rank:]), result.dtype)
