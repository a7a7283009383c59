"""Determinants, ranks and condition numbers."""

from typing import Any, NamedTuple

import numpy as np

from jaxshim.core.calls import Array
from jaxshim.linalg._dispatch import dispatch_arrays
from jaxshim.linalg._kernels import Kernels, get_standard_cutoff


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


@dispatch_arrays(a="n n")
def det(kernels: Kernels, a: Array) -> Array:
    """The determinants of matrices ``(..., n, n)``, by LU factorization.

    The first and second derivatives are right at singular matrices too.

    Example:
        >>> linalg.det([[[1.0, 2], [3, 4]], [[2, 0], [0, 3]]])
        array([-2.,  6.])
    """
    return kernels.det(a)


@dispatch_arrays(a="n n")
def slogdet(kernels: Kernels, a: Array) -> SlogdetResult:
    """The signs and log-magnitudes of the determinants; 0 and -Inf if singular.

    Example:
        >>> sign, logabsdet = linalg.slogdet([[[1.0, 2], [3, 4]]])
        >>> sign, logabsdet
        (array([-1.]), array([0.693]))
    """
    return SlogdetResult(*kernels.slogdet(a))


@dispatch_arrays(A="")
def matrix_rank(
    kernels: Kernels, A: Array, tol: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> Array:
    """The number of singular values above a cutoff, which may be an array with the batch's shape.

    Args:
        A: Matrices, ``(..., m, n)``. A vector counts as one row.
        tol: The cutoff itself.
        hermitian: Whether `A` is, and only its lower triangle is to be read.
        rtol: The cutoff over the largest value. The default is max(m, n) times the machine epsilon.

    Example:
        >>> linalg.matrix_rank([[[1.0, 2], [3, 4]], [[1, 2], [2, 4]]])
        array([2, 1])
    """
    a = kernels.stop_gradient(kernels.xp.atleast_2d(A) if A.ndim < 2 else A)
    a = read_hermitian(kernels, "matrix_rank", a) if hermitian else a
    (s,), cutoff = kernels.svd(a, False, False), select_option("matrix_rank", tol=tol, rtol=rtol)
    if tol is None:
        return count_true(is_above_cutoff(kernels, a, s, cutoff))
    return count_true(s > kernels.xp.asarray(cutoff)[..., None])


@dispatch_arrays(x="m n")
def cond(kernels: Kernels, x: Array, p: float | str | None = None) -> Array:
    """The condition numbers of matrices ``(..., m, n)``; Inf if singular, and NaN with NaN in them.

    Args:
        p: The norm: 2, 1, inf, their negatives, "fro" or "nuc". Only for 2, the default, and -2
            may the matrices be rectangular.

    Example:
        >>> linalg.cond([[[1.0, 0], [0, 4]], [[1, 0], [0, 0]]])
        array([ 4., inf])
    """
    kernels, (m, n) = kernels.lenient, x.shape[-2:]
    xp, by_svd = kernels.xp, p in (None, 2, -2)
    if not (by_svd or p in (1, -1, np.inf, -np.inf, "fro", "nuc")):
        raise ValueError(f"cond: p is {p!r}, expected 2, 1, inf, their negatives, 'fro' or 'nuc'")
    if m * n == 0 or not (by_svd or m == n):
        expected = "matrices that are not empty" if m * n == 0 else f"(..., n, n) with p = {p!r}"
        raise np.linalg.LinAlgError(f"cond: x has shape {x.shape}, expected {expected}")
    with np.errstate(all="ignore"):
        if by_svd:
            (s,) = kernels.svd(x, False, False)
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        elif p == "nuc":
            (s,) = kernels.svd(x, False, False)
            ratio = s.sum(-1) * (1 / s).sum(-1)
        else:
            ratio = xp.linalg.norm(x, p, (-2, -1)) * xp.linalg.norm(kernels.inv(x), p, (-2, -1))
    is_undefined = ratio != ratio
    if xp is np and not np.count_nonzero(is_undefined):
        return ratio
    return xp.where(is_undefined & ~xp.isnan(x).any((-2, -1)), np.inf, ratio)[()]


def read_hermitian(kernels: Kernels, function: str, a: Array) -> Array:
    if a.shape[-2] != a.shape[-1]:
        raise np.linalg.LinAlgError(
            f"{function}: a has shape {a.shape}, expected (..., n, n) with hermitian"
        )
    return kernels.expand_triangle(a)


def select_option(function: str, **options: Any) -> Any:
    """Return whichever of two `options` is not None, and raise if both are given."""
    first, second = options.values()
    if first is not None and second is not None:
        raise ValueError(f"{function}: {' and '.join(options)} are both given, expected one")
    return second if first is None else first


def is_above_cutoff(kernels: Kernels, a: Array, s: Array, rtol: Any) -> Array:
    rtol = get_standard_cutoff(a) if rtol is None else rtol
    return s > s[..., :1] * (rtol if type(rtol) is float else kernels.xp.asarray(rtol)[..., None])


def count_true(flags: Array) -> Array:
    """Return the number of true `flags` along the last axis."""
    if isinstance(flags, np.ndarray) and flags.ndim > 1:  # whose `sum` is slow along a short axis
        return np.einsum("...i->...", flags, dtype=np.intp)
    return flags.sum(-1)
