"""Exact diagonal scalings, which remove the effect of badly chosen units."""

import numpy as np

from jaxshim.core.calls import Array
from jaxshim.linalg._kernels import Kernels, State

_MAX_SWEEPS = 64
_MIN_NORM_RATIO = 3  # a matrix whose norm could shrink by less stays as it is
_MAX_IMBALANCE = 0.1  # of `factors - 1 / factors`: rows and columns then agree to about 20%


def floor_to_power_of_two(kernels: Kernels, x: Array) -> Array:
    """Return the power of two at or below each entry of `x`, which is far above underflow."""
    return (kernels.xp.nextafter(x, np.inf) - x) / float(np.finfo(x.dtype).eps)


def compute_balancing_scales(kernels: Kernels, a: Array, min_size: float = 0) -> Array:
    """Return powers of two `d`, ``(..., n, 1)``, such that ``a * d.mT / d`` has a small norm.

    If no matrix needs scaling, `d` may have no batch axes.

    This is Osborne's iteration in the 1-norm, with half a step on every index at once. Invariant:
    the sum of the scaled magnitudes never grows, because it is convex in log d.

    No scaling changes the products a[i, j] a[j, i], so the root of their sum bounds the norm from
    below. Entries that are small beside that bound, or beside `min_size`, count as balanced:
    shrinking them would not reduce the norm, and would amplify the rounding errors in them.
    """
    xp, a = kernels.xp, kernels.stop_gradient(a)

    def sweep(state: State) -> State:
        _, scales, sizes, floor = state
        scaled = kernels.scale(sizes, 1 / scales, scales)
        rows, columns = (kernels.sum_rows(x) + floor for x in (scaled, scaled.swapaxes(-1, -2)))
        factors = xp.sqrt(xp.sqrt(rows) / xp.sqrt(columns))
        factors = xp.where((factors > 0) & (factors < np.inf), factors, 1)
        is_active = kernels.compute_norm(factors - 1 / factors) > _MAX_IMBALANCE
        return is_active, scales * factors, sizes, floor

    with np.errstate(all="ignore"):
        norm, diagonal = kernels.compute_norm(a), kernels.get_diagonal(a)[..., None]
        # The diagonal's terms of `min_norm` are cheaper, and often suffice.
        if kernels.is_known_false(
            norm > _MIN_NORM_RATIO * (kernels.compute_norm(diagonal) + min_size)
        ):
            return xp.ones((a.shape[-1], 1), norm.dtype)
        sizes = abs(a)
        min_norm = xp.sqrt(kernels.compute_trace_of_square(sizes)) + min_size
        is_unbalanced = norm > _MIN_NORM_RATIO * min_norm
        floor = min_norm / max(a.shape[-1], 1) ** 0.5
        state = (is_unbalanced.copy(), xp.ones_like(sizes[..., :1]), sizes, floor)
        scales = kernels.iterate(sweep, state, _MAX_SWEEPS)[1]
    limit = 2.0 ** (np.finfo(a.dtype).maxexp // 2 - 4)  # so that a product of two is finite

    def round_scales(scales: Array) -> Array:
        return floor_to_power_of_two(kernels, xp.clip(scales * 2**0.5, 1 / limit, limit))

    return kernels.select_lazily(is_unbalanced, round_scales, scales, scales)


def balance(kernels: Kernels, a: Array, min_size: float = 0) -> tuple[Array, Array]:
    """Return D⁻¹ `a` D and the diagonal of D, as `compute_balancing_scales` finds it."""
    scales = compute_balancing_scales(kernels, a, min_size)
    return kernels.scale(a, 1 / scales, scales), scales
