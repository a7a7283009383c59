"""Matches the arbitrary signs of eigenvectors and singular vectors between two results."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxshim.xla import compat

_PRIMITIVES = ("eig", "eigh", "svd", "schur")
_NORM_TOLERANCE = 1e-3


def computes_vectors(jaxpr: Any) -> bool:
    """Return whether `jaxpr` has an eigenvalue or singular value decomposition, at any depth."""
    return any(
        x.primitive.name in _PRIMITIVES
        or any(map(computes_vectors, compat.list_executed_jaxprs(x)))
        for x in jaxpr.eqns
    )


def align_signs(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[Any]:
    """Return `actual` with the sign or phase of each unit vector matched to that in `expected`.

    The vectors may lie along any axis. If no axis has unit vectors whose phases account for most
    of the difference, `actual` itself is returned.
    """
    with np.errstate(all="ignore"):
        best, best_distance = actual, np.nansum(abs(actual - expected)) / 10
        for axis in range(actual.ndim):
            products = np.sum(actual.conj() * expected, axis, keepdims=True)
            is_unit = abs(np.linalg.norm(expected, axis=axis, keepdims=True) - 1) < _NORM_TOLERANCE
            phases = np.where(is_unit & (abs(products) > 0), products / abs(products), 1)
            if (distance := np.nansum(abs(actual * phases - expected))) < best_distance:
                best, best_distance = actual * phases, distance
    return best
