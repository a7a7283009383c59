"""Runs a call on operands whose batch shapes are broadcastable but not equal.

In `trsm` and `gesv`, a matrix that is broadcast against many right-hand sides is not copied.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxshim.core.calls import MAX_DIMENSION, Array, Call, FrontEnd
from jaxshim.core.routines import GESV, TRSM

# The maximum entry count of the broadcast copies of a triangle, unless `b` is about as large.
MAX_COPIED_ENTRIES = 2**24


def run(front_end: FrontEnd, call: Call, operands: Sequence[Array]) -> list[Array]:
    """Return the results of `call` on `operands`, whose batch shapes are broadcast."""
    runner = {TRSM: _run_trsm, GESV: _run_gesv}.get(call.routine, _run_on_copies)
    return runner(front_end, call, operands)


def _run_on_copies(front_end: FrontEnd, call: Call, operands: Sequence[Array]) -> list[Array]:
    """Broadcast `operands` to their common batch shape, and return the results of `call`."""
    batches = call.get_batch_shapes(operands)
    batch = batches[0] if len(set(batches)) == 1 else front_end.xp.broadcast_shapes(*batches)
    aligned = [
        x
        if rank == 0 or x.shape[:-rank] == batch
        else front_end.xp.broadcast_to(x, batch + x.shape[-rank:])
        for x, rank in zip(operands, call.routine.ranks, strict=True)
    ]
    return front_end.run(call, aligned)


def _run_trsm(front_end: FrontEnd, call: Call, operands: Sequence[Array]) -> list[Array]:
    xp = front_end.xp
    alpha, a, b = operands
    if alpha.ndim > 0:  # under vmap, which gives it the leading batch axis
        alpha = alpha.reshape(-1, *[1] * (b.ndim - 1))
        (x,) = _run_trsm(front_end, call, [xp.ones((), b.dtype), a, alpha * b])
        return [xp.where(alpha == 0, 0, x)]
    options, n = call.options, a.shape[-1]
    k = b.shape[-1 if options["left_side"] else -2]
    if not _can_merge(a, b, k) or _count_broadcast_matrices(a, b) * n * n <= max(
        MAX_COPIED_ENTRIES, 2 * _count_broadcast_matrices(a, b) * k * n
    ):
        return _run_on_copies(front_end, call, operands)

    on_left = options["left_side"]
    if on_left:  # op(a) x = b is xᵀ op(a)ᵀ = bᵀ
        options |= {"left_side": False, "trans_a": not options["trans_a"]}

    def solve_rows(rows: Array) -> list[Array]:
        return _run_on_copies(front_end, Call.from_options(TRSM, **options), [alpha, a, rows])

    (x,) = _solve_merged(front_end, solve_rows, a, b.swapaxes(-1, -2) if on_left else b)
    return [x.swapaxes(-1, -2).copy() if on_left else x]


def _run_gesv(front_end: FrontEnd, call: Call, operands: Sequence[Array]) -> list[Array]:
    """Return `x` and `info`, factoring each matrix of `a` once, or once per device."""
    a, b = operands
    if not _can_merge(a, b, b.shape[-1]):
        return _run_on_copies(front_end, call, operands)

    def solve_rows(rows: Array) -> list[Array]:
        x, info = _run_on_copies(front_end, call, [a, rows.swapaxes(-1, -2)])
        return [
            x.swapaxes(-1, -2),
            front_end.xp.broadcast_to(info[..., None, None], (*rows.shape[:-1], 1)),
        ]

    x, info = _solve_merged(front_end, solve_rows, a, b.swapaxes(-1, -2))
    return [x.swapaxes(-1, -2).copy(), info[..., 0, 0].copy()]


def _count_broadcast_matrices(a: Array, b: Array) -> int:
    """Return the number of matrices in the broadcast batch of `a` and `b`."""
    return math.prod(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]))


def _can_merge(a: Array, b: Array, k: int) -> bool:
    """Return whether a matrix of `a` is broadcast against several of `b`, of `k` columns each."""
    return (
        a.shape[:-2] != b.shape[:-2]
        and all(isinstance(size, int) for size in a.shape + b.shape)
        and _count_broadcast_matrices(a, b) > math.prod(a.shape[:-2])
        and 0 < _count_broadcast_matrices(a, b) * k <= MAX_DIMENSION
    )


def _solve_merged(
    front_end: FrontEnd, solve: Callable[[Array], list[Array]], a: Array, b: Array
) -> list[Array]:
    """Return the results of `solve_rows` on `b`, merged along the batch axes where `a` has size 1.

    Each such axis is split into a major and a minor axis, and only the minor one is merged into the
    rows of `b`. The major one stays a batch axis, long enough for each device to keep its shard.
    """
    xp, batch = front_end.xp, np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    k, n = b.shape[-2:]
    devices = front_end.count_devices(b)
    pairs = zip((1,) * (len(batch) + 2 - a.ndim) + a.shape[:-2], batch, strict=True)
    major = [math.gcd(size, devices) if a_size == 1 else size for a_size, size in pairs]
    minor = [size // major_size for size, major_size in zip(batch, major, strict=True)]
    split = xp.broadcast_to(b, (*batch, k, n))
    for axis in reversed(range(len(batch))):  # one at a time, for JAX to follow the sharding
        split = split.reshape(
            *split.shape[:axis], major[axis], minor[axis], *split.shape[axis + 1 :]
        )
    minor_axes, merged_axes = range(1, 2 * len(batch), 2), range(len(batch), 2 * len(batch))
    merged = xp.moveaxis(split, minor_axes, merged_axes).reshape(*major, math.prod(minor) * k, n)

    def restore_batch_axes(x: Array) -> Array:
        x = xp.moveaxis(x.reshape(*major, *minor, k, x.shape[-1]), merged_axes, minor_axes)
        for axis, size in enumerate(batch):
            x = x.reshape(*x.shape[:axis], size, *x.shape[axis + 2 :])
        return x

    return [restore_batch_axes(x) for x in solve(merged)]
