"""Factorizations of matrices so small that they are unrolled into registers.

Each takes real or complex arrays of the IR's values, and gives the same results as a kernel.
"""

import math

import numpy as np

from jaxshim.fusion.decompose.complex import join_parts, split_parts
from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.ir.dtypes import PART_DTYPES


def _copy_array(a: Expression) -> Expression:
    return Expression(a.emitter, a.handle.copy(), a.dtype)


def _make_indices(like: Expression, numbers: np.ndarray | int) -> Expression:
    return Expression(like.emitter, None, "int32").lift(numbers)


def _conjugate(x: Expression) -> Expression:
    return x.apply("conj") if x.dtype in PART_DTYPES else x


def _scale(x: Expression, factor: Expression) -> Expression:
    return join_parts(split_parts(x).scale(factor)) if x.dtype in PART_DTYPES else x * factor


def _compute_magnitude(x: Expression) -> Expression:
    """Return LAPACK's measure of a pivot."""
    re, im = split_parts(x)
    return abs(re) + abs(im) if x.dtype in PART_DTYPES else abs(x)


def _compute_multipliers(column: Expression, pivot: Expression) -> Expression:
    """Complex division can round z / z to a number other than 1, and hide a repeated row."""
    quotients = column / pivot
    return column.equals(pivot).select(1, quotients) if pivot.dtype in PART_DTYPES else quotients


def _subtract_outer_product(a: Expression, column: Expression, row: Expression) -> None:
    a.handle[...] = column[:, None].apply("fnma", row, a).handle


def _exchange_rows(a: Expression, j: int, pivot: Expression, candidates: range) -> None:
    """Exchange row `j` of `a` with row `pivot`, if that is one of `candidates`."""
    top = _copy_array(a[j])
    for i in candidates:
        is_pivot = pivot.equals(i)
        a.handle[j] = is_pivot.select(a[i], a[j]).handle
        a.handle[i] = is_pivot.select(top, a[i]).handle


def factor_cholesky(a: Expression) -> tuple[Expression, Expression]:
    """Return U with A = Uᴴ U, or all NaN, and `info`, by the right-looking algorithm.

    Invariant: rows above `j` hold U, and the others the upper triangle of the Schur complement.
    """
    u, info = _copy_array(a), _make_indices(a, 0)
    is_definite = info.equals(0)
    for j in range(len(u.handle)):
        info = is_definite.select(j + 1, info)
        pivot = split_parts(u[j, j]).re
        is_definite &= pivot > 0
        root = pivot.apply("sqrt")
        u.handle[j, : j + 1] = a.lift(0).handle
        split_parts(u).re.handle[j, j] = root.handle
        row = _scale(u[j, j + 1 :], 1 / root)
        u.handle[j, j + 1 :] = row.handle
        _subtract_outer_product(u[j + 1 :, j + 1 :], _conjugate(row), row)
    nan = a.lift(complex(math.nan, math.nan) if a.dtype in PART_DTYPES else math.nan)
    return is_definite.select(u, nan), is_definite.select(0, info)


def factor_lu(a: Expression) -> tuple[Expression, Expression, Expression, Expression]:
    """Return L and U, the pivots, the permutation and `info`, by Gaussian elimination.

    Invariant: columns left of `j` hold L, rows above it hold U, and the rest the Schur complement.
    As in LAPACK, the pivot is the first largest entry, and the elimination continues past a zero.
    """
    lu, (m, n) = _copy_array(a), a.handle.shape[:2]
    pivots, permutation = _make_indices(a, np.arange(min(m, n))), _make_indices(a, np.arange(m))
    info = _make_indices(a, 0)
    for j in range(min(m, n)):
        sizes, pivot = _compute_magnitude(lu[j:, j]), _make_indices(a, j)
        largest = sizes[0]
        for i in range(j + 1, m):
            is_larger = sizes[i - j] > largest
            pivot, largest = is_larger.select(i, pivot), is_larger.select(sizes[i - j], largest)
        pivots.handle[j] = pivot.handle
        for array in (lu, permutation):
            _exchange_rows(array, j, pivot, range(j + 1, m))
        is_zero = lu[j, j].equals(0)
        info = (is_zero & info.equals(0)).select(j + 1, info)
        lu.handle[j + 1 :, j] = _compute_multipliers(
            lu[j + 1 :, j], is_zero.select(1, lu[j, j])
        ).handle
        _subtract_outer_product(lu[j + 1 :, j + 1 :], lu[j + 1 :, j], lu[j, j + 1 :])
    return lu, pivots, permutation, info


def convert_pivots_to_permutation(pivots: Expression, size: int) -> Expression:
    """Pivots outside the permutation are skipped."""
    permutation = _make_indices(pivots, np.arange(size))
    for j in range(len(pivots.handle)):
        for candidates in (range(j), range(j + 1, size)):
            _exchange_rows(permutation, j, pivots[j], candidates)
    return permutation


def substitute_forward(lower: Expression, b: Expression, is_unit: bool) -> Expression:
    """Return X with L X = B. Invariant: rows above `j` hold X, and the others B's residual."""
    x = _copy_array(b)
    for j in range(len(x.handle)):
        if not is_unit:
            x.handle[j] = (x[j] / lower[j, j]).handle
        _subtract_outer_product(x[j + 1 :], lower[j + 1 :, j], x[j])
    return x
