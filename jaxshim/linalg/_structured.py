"""Banded and symmetric indefinite matrices. The arguments are SciPy's.

Those named `overwrite_*` and `check_finite` are ignored. `b` is a vector only if it has one axis.
"""

import operator
from collections.abc import Iterable

from jaxshim.core import routines
from jaxshim.core.calls import Array
from jaxshim.linalg._dispatch import dispatch_arrays
from jaxshim.linalg._kernels import INDEFINITE, SINGULAR, Kernels


@dispatch_arrays(accepts_scalars=True, A="n n")
def ldl(
    kernels: Kernels,
    A: Array,
    lower: bool = True,
    hermitian: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
) -> tuple[Array, Array, Array]:
    """Bunch and Kaufman's factorization ``A = lu @ d @ lu.H`` of Hermitian matrices.

    Args:
        A: Matrices, ``(..., n, n)``. They may be indefinite or singular.
        lower: Whether to read the lower triangle, and give a lower factor.
        hermitian: If not, a complex matrix is symmetric, and ``A = lu @ d @ lu.T``.

    Returns:
        `lu`. `d`, with blocks of order 1 and 2 on its diagonal. `perm`, for which ``lu[perm]`` is
        triangular.

    Example:
        >>> lu, d, perm = linalg.ldl([[4.0, 2], [2, -1]])
        >>> d
        array([[ 4.,  0.],
               [ 0., -2.]])
    """
    lu, d, perm = kernels.ldl(A, bool(lower), bool(hermitian))
    return lu, d, perm


def solve_banded(
    l_and_u: tuple[int, int],
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve ``a @ x = b`` for banded matrices, by elimination with partial pivoting.

    Args:
        l_and_u: The numbers of diagonals below and above the main one.
        ab: The bands, ``(..., l + u + 1, n)``, with ``ab[u + i - j, j] = a[i, j]``.
        b: One vector, ``(n,)``, or else matrices, ``(..., n, k)``.

    Example:
        >>> linalg.solve_banded((1, 1), [[0.0, 1], [2, 2], [1, 0]], [4, 5])
        array([1., 2.])
    """
    try:
        below, above = map(operator.index, l_and_u)
    except (TypeError, ValueError):
        raise TypeError(f"solve_banded: l_and_u is {l_and_u!r}, expected two integers") from None
    return _solve_banded(ab, b, below, above)


@dispatch_arrays("solve_banded", ab="m n", b="n k?")
def _solve_banded(kernels: Kernels, ab: Array, b: Array, below: int, above: int) -> Array:
    m = ab.shape[-2]
    if min(below, above) < 0 or below + above + 1 != m:
        raise ValueError(
            f"solve_banded: l_and_u is {below, above}, expected two counts that add up to {m - 1}, "
            f"since ab has {m} diagonals"
        )
    x = solve_band(kernels, ab, b[:, None] if b.ndim == 1 else b, below, above)
    return x[..., 0] if b.ndim == 1 else x


def solve_band(kernels: Kernels, ab: Array, b: Array, below: int, above: int) -> Array:
    """As `solve_banded`, for matrices `b` and counts of diagonals that match `ab`."""
    m = ab.shape[-2]

    def solve(band: Array, kl: int, y: Array) -> Array:
        x, info = kernels.run(routines.GBSV, kernels.stop_gradient(band), y, kl=kl)
        kernels.check_info(info, SINGULAR)
        return x

    def split_diagonals() -> dict[int, Array]:
        return {above - d: _shift_rows(kernels, ab[..., d, :, None], above - d) for d in range(m)}

    def transpose_band() -> Array:
        return kernels.xp.stack([x[..., 0] for x in reversed(split_diagonals().values())], -2)

    return kernels.solve_linear(
        lambda x: _multiply_band(kernels, split_diagonals().items(), x),
        b,
        lambda y: solve(ab, below, y),
        lambda y: solve(transpose_band(), above, y),
        ab,
    )


@dispatch_arrays(ab="m n", b="n k?")
def solveh_banded(
    kernels: Kernels,
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve ``a @ x = b`` for Hermitian positive definite bands, by Cholesky factorization.

    Args:
        ab: The m diagonals of one triangle, ``(..., m, n)``. ``a[i, j]`` is ``ab[i - j, j]`` if
            `lower`, or else ``ab[m - 1 + i - j, j]``.
        b: One vector, ``(n,)``, or else matrices, ``(..., n, k)``.

    Example:
        >>> linalg.solveh_banded([[4.0, 5], [2, 0]], [8, 12], lower=True)
        array([1., 2.])
    """
    m = ab.shape[-2]
    c, info = kernels.run(routines.PBTRF, kernels.stop_gradient(ab), lower=lower)
    kernels.check_info(info, INDEFINITE)

    def split_diagonals() -> Iterable[tuple[int, Array]]:
        for d in range(m):
            offset, stored = -d if lower else m - 1 - d, ab[..., d, :, None]
            given = _shift_rows(kernels, stored, offset)
            if offset == 0:
                yield 0, given.real
            else:
                yield from [(offset, given), (-offset, _shift_rows(kernels, given, -offset).conj())]

    def solve(y: Array) -> Array:
        return kernels.run(routines.PBTRS, c, y, lower=lower)[0]

    x = kernels.solve_linear(
        lambda x: _multiply_band(kernels, split_diagonals(), x),
        b[:, None] if b.ndim == 1 else b,
        solve,
        lambda y: solve(y.conj()).conj(),
        ab,
    )
    return x[..., 0] if b.ndim == 1 else x


def _multiply_band(kernels: Kernels, diagonals: Iterable[tuple[int, Array]], x: Array) -> Array:
    """Return A `x`, where `diagonals` are pairs of an offset and a column indexed by A's rows."""
    return sum(diagonal * _shift_rows(kernels, x, offset) for offset, diagonal in diagonals)


def _shift_rows(kernels: Kernels, x: Array, offset: int) -> Array:
    """Return the matrix whose row i is row i + `offset` of `x`, or zero if out of range."""
    margins = [(0, 0)] * (x.ndim - 2) + [(max(-offset, 0), max(offset, 0)), (0, 0)]
    return kernels.xp.pad(x, margins)[..., max(offset, 0) :, :][..., : x.shape[-2], :]
