"""Factorizations for linear systems, and solves."""

from typing import NamedTuple

from jaxshim.arrays.arguments import run
from jaxshim.core import routines
from jaxshim.core.calls import Array


class PotrfResult(NamedTuple):
    c: Array
    info: Array


class CholeskyUpdateResult(NamedTuple):
    c: Array
    info: Array


class PstrfResult(NamedTuple):
    c: Array
    permutation: Array
    rank: Array
    info: Array


class GetrfResult(NamedTuple):
    lu: Array
    pivots: Array
    info: Array


class GesvResult(NamedTuple):
    x: Array
    info: Array


class SytrfResult(NamedTuple):
    ldl: Array
    pivots: Array
    info: Array


class GtsvResult(NamedTuple):
    x: Array
    info: Array


class GbsvResult(NamedTuple):
    x: Array
    info: Array


class PbtrfResult(NamedTuple):
    c: Array
    info: Array


def potrf(a: Array, *, lower: bool = False) -> PotrfResult:
    """Cholesky factorization: ``a = c @ c.H`` if `lower`, else ``a = c.H @ c``.

    Args:
        a: Hermitian positive definite matrices, ``(..., n, n)``. Only the named
            triangle is read, and only the real part of its diagonal.
        lower: Whether to read and return the lower triangle.

    Returns:
        `c`, with its other triangle zero, and `info`: 0, or the position from 1 of the
        first pivot that is not positive. Such a matrix's `c` is all NaN.

    Example:
        >>> c, info = lapack.potrf([[[4.0, 2], [2, 5]], [[1, 2], [2, 1]]], lower=True)
        >>> c[0]
        array([[2., 0.],
               [1., 2.]])
        >>> info  # the second is not positive definite
        array([0, 2], dtype=int32)
    """
    return PotrfResult(*run(routines.POTRF, a, lower=lower))


def cholesky_update(
    c: Array, v: Array, *, lower: bool, downdate: bool = False
) -> CholeskyUpdateResult:
    """The Cholesky factor of ``a + v @ v.H`` from that of `a`, in O(k n²) operations.

    Args:
        c: Triangular factors, ``(..., n, n)``. The other triangle is not read. The diagonal
            may have any sign, and for an update it may hold zeros.
        v: k vectors as columns, ``(..., n, k)``.
        lower: Whether ``a = c @ c.H``, or else ``a = c.H @ c``. There is no default, because
            JAX's `cholesky` gives lower factors and its `cholesky_update` takes upper ones.
        downdate: Whether to factor ``a - v @ v.H`` instead.

    Returns:
        `c`, with a real diagonal that is not negative, and its other triangle zero. `info`: 0,
        or the position from 1 of the first pivot that is not finite, or in a downdate not
        positive. Such a matrix's `c` is all NaN.

    Example:
        >>> lapack.cholesky_update([[2.0, 0], [1, 2]], [[1.5], [0.75]], lower=True).c
        array([[2.5 , 0.  ],
               [1.25, 2.  ]])
    """
    return CholeskyUpdateResult(
        *run(routines.CHOLESKY_UPDATE, c, v, lower=lower, downdate=downdate)
    )


def pstrf(a: Array, *, lower: bool = False) -> PstrfResult:
    """Cholesky factorization with pivoting, of ``a[permutation][:, permutation]``.

    Args:
        a: Hermitian positive semidefinite matrices, ``(..., n, n)``, read as by `potrf`.
        lower: Whether to read and return the lower triangle.

    Returns:
        `c`, as for `potrf`, with a descending diagonal, and zero past its rank. `permutation`,
        counting from 0. `rank`, the number of pivots above n times the first one's rounding error.
        `info`: 0, or rank + 1 if the matrix is not semidefinite, or -1 for NaN or Inf.

    Example:
        >>> c, permutation, rank, info = lapack.pstrf([[1.0, 2], [2, 4]], lower=True)
        >>> c
        array([[2., 0.],
               [1., 0.]])
        >>> permutation.tolist(), int(rank)
        ([1, 0], 1)
    """
    return PstrfResult(*run(routines.PSTRF, a, lower=lower))


def getrf(a: Array) -> GetrfResult:
    """LU factorization with partial pivoting: ``a = P @ L @ U``.

    Args:
        a: Matrices, ``(..., m, n)``.

    Returns:
        `lu`, with U and, below the diagonal, the unit triangular L. `pivots`,
        ``(..., min(m, n))``: row i was exchanged with row ``pivots[i]``, counting from 0.
        `info`: 0, or the position from 1 of the first zero on U's diagonal. The factors
        of such a singular matrix are still right.

    Example:
        >>> lu, pivots, info = lapack.getrf([[1.0, 2], [4, 4]])
        >>> lu
        array([[4.  , 4.  ],
               [0.25, 1.  ]])
        >>> pivots
        array([1, 1], dtype=int32)
    """
    return GetrfResult(*run(routines.GETRF, a))


def lu_pivots_to_permutation(pivots: Array, size: int) -> Array:
    """The permutation that `getrf`'s row exchanges add up to: ``a[permutation] = L @ U``.

    Args:
        pivots: Integers, ``(..., k)``. Those outside ``[0, size)`` are skipped.
        size: The number of rows, at least k.

    Returns:
        The permutation, ``(..., size)``, as int32.

    Example:
        >>> lapack.lu_pivots_to_permutation([2, 2], 3)
        array([2, 0, 1], dtype=int32)
    """
    return run(routines.LU_PIVOTS_TO_PERMUTATION, pivots, size=size)[0]


def trsm(
    alpha: complex | Array,
    a: Array,
    b: Array,
    *,
    left_side: bool = False,
    lower: bool = False,
    trans_a: bool = False,
    conj_a: bool = False,
    diag: bool = False,
) -> Array:
    """Triangular solve: ``op(a) @ x = alpha * b`` if `left_side`, else ``x @ op(a) = ...``.

    Args:
        alpha: A scalar. As in BLAS, zero gives zeros whatever `a` and `b` hold.
        a: Triangular matrices, ``(..., n, n)``. The other triangle is not read.
        b: Right-hand sides, ``(..., n, k)`` on the left side and ``(..., k, n)`` on the right.
        left_side: Whether `a` multiplies from the left.
        lower: Whether `a` is lower triangular.
        trans_a: Whether op transposes.
        conj_a: Whether op conjugates.
        diag: Whether to take the diagonal of `a` as ones, without reading it.

    Returns:
        `x`, shaped like `b` with the broadcast batch. A singular `a` gives Inf or NaN.

    Example:
        >>> lapack.trsm(1, [[2.0, 0], [1, 1]], [[4], [5]], left_side=True, lower=True)
        array([[2.],
               [3.]])
    """
    return run(
        routines.TRSM,
        alpha,
        a,
        b,
        left_side=left_side,
        lower=lower,
        trans_a=trans_a,
        conj_a=conj_a,
        diag=diag,
    )[0]


def gesv(a: Array, b: Array) -> GesvResult:
    """Solve ``a @ x = b`` by LU factorization with partial pivoting.

    Args:
        a: Matrices, ``(..., n, n)``. One that is broadcast is factored once.
        b: Right-hand sides, ``(..., n, k)``.

    Returns:
        `x`, shaped like `b` with the broadcast batch. `info`: 0, or the position from 1 of the
        first zero pivot. Such a matrix's `x` is all NaN, as it is if a pivot overflows.

    Example:
        >>> lapack.gesv([[1.0, 2], [3, 4]], [[5], [11]]).x
        array([[1.],
               [2.]])
    """
    return GesvResult(*run(routines.GESV, a, b))


def sytrf(a: Array, *, lower: bool = False, hermitian: bool = True) -> SytrfResult:
    """Bunch and Kaufman's factorization of indefinite matrices, stored as by LAPACK.

    `sytrs` solves with it, and `jaxshim.linalg.ldl` gives the factors written out.

    Args:
        a: Matrices, ``(..., n, n)``. Only the named triangle is read.
        lower: Whether to read and return the lower triangle.
        hermitian: Whether a complex matrix is Hermitian, as for LAPACK's hetrf, or symmetric.

    Returns:
        `ldl`, with its other triangle zero. `pivots`, ``(..., n)``: the row p of an exchange,
        counting from 0, or twice -1 - p for a block of order 2. `info`: 0, or the position from 1
        of a zero pivot. The factors of such a singular matrix are still right.

    Example:
        >>> ldl, pivots, info = lapack.sytrf([[0.0, 1], [1, 0]], lower=True)
        >>> pivots  # one block of order 2
        array([-2, -2], dtype=int32)
    """
    return SytrfResult(*run(routines.SYTRF, a, lower=lower, hermitian=hermitian))


def sytrs(
    ldl: Array, pivots: Array, b: Array, *, lower: bool = False, hermitian: bool = True
) -> Array:
    """Solve ``a @ x = b`` with the results of `sytrf`, and the same flags.

    Args:
        b: Right-hand sides, ``(..., n, k)``.

    Returns:
        `x`, shaped like `b` with the broadcast batch. A zero pivot gives Inf or NaN.

    Example:
        >>> ldl, pivots, info = lapack.sytrf([[0.0, 1], [1, 0]])
        >>> lapack.sytrs(ldl, pivots, [[2.0], [3]])
        array([[3.],
               [2.]])
    """
    return run(routines.SYTRS, ldl, pivots, b, lower=lower, hermitian=hermitian)[0]


def gtsv(dl: Array, d: Array, du: Array, b: Array) -> GtsvResult:
    """Solve tridiagonal systems by elimination with partial pivoting.

    Args:
        dl: Subdiagonals, ``(..., n)``: ``dl[i]`` is ``a[i, i - 1]``, and ``dl[0]`` is not read.
        d: Diagonals, ``(..., n)``.
        du: Superdiagonals, ``(..., n)``: ``du[i]`` is ``a[i, i + 1]``, and ``du[-1]`` is not read.
        b: Right-hand sides, ``(..., n, k)``.

    Returns:
        `x` and `info`, as for `gesv`.

    Example:
        >>> lapack.gtsv([0.0, 1], [2, 2], [1, 0], [[4], [5]]).x
        array([[1.],
               [2.]])
    """
    return GtsvResult(*run(routines.GTSV, dl, d, du, b))


def gbsv(ab: Array, b: Array, *, kl: int) -> GbsvResult:
    """Solve banded systems by elimination with partial pivoting.

    Args:
        ab: The m = kl + ku + 1 diagonals, ``(..., m, n)``, with ``ab[ku + i - j, j] = a[i, j]``.
            The corners are not read, and no extra rows are needed.
        b: Right-hand sides, ``(..., n, k)``.
        kl: The number of diagonals below the main one.

    Returns:
        `x` and `info`, as for `gesv`.

    Example:
        >>> lapack.gbsv([[0.0, 1], [2, 2], [1, 0]], [[4], [5]], kl=1).x
        array([[1.],
               [2.]])
    """
    return GbsvResult(*run(routines.GBSV, ab, b, kl=kl))


def pbtrf(ab: Array, *, lower: bool = False) -> PbtrfResult:
    """Cholesky factorization of Hermitian positive definite bands.

    Args:
        ab: The m diagonals of one triangle, ``(..., m, n)``. ``a[i, j]`` is ``ab[i - j, j]`` if
            `lower`, or else ``ab[m - 1 + i - j, j]``. The corner is not read.
        lower: Whether they are those of the lower triangle.

    Returns:
        `c`, stored likewise, with its corner zero, and `info`, as for `potrf`.

    Example:
        >>> lapack.pbtrf([[4.0, 5, 5], [2, 2, 0]], lower=True).c
        array([[2., 2., 2.],
               [1., 1., 0.]])
    """
    return PbtrfResult(*run(routines.PBTRF, ab, lower=lower))


def pbtrs(c: Array, b: Array, *, lower: bool = False) -> Array:
    """Solve ``a @ x = b`` with the factor from `pbtrf`, for right-hand sides ``(..., n, k)``.

    Example:
        >>> c, info = lapack.pbtrf([[4.0, 5], [2, 0]], lower=True)
        >>> lapack.pbtrs(c, [[8.0], [12]], lower=True)
        array([[1.],
               [2.]])
    """
    return run(routines.PBTRS, c, b, lower=lower)[0]
