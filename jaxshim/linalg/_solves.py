"""Linear systems, inverses and least squares.

As in NumPy, `b` is a vector only if it is one-dimensional. Otherwise it is ``(..., n, k)``.
"""

from typing import Any

import numpy as np

from jaxshim.core.calls import Array
from jaxshim.linalg._dispatch import compute_in_double, dispatch_arrays
from jaxshim.linalg._kernels import Kernels, adjoint
from jaxshim.linalg._measures import count_true, is_above_cutoff, read_hermitian, select_option
from jaxshim.linalg._structured import solve_band

_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}
_STRUCTURES = (
    "general",
    "symmetric",
    "hermitian",
    "positive definite",
    "upper triangular",
    "lower triangular",
    "diagonal",
    "tridiagonal",
    "banded",
)
_ABBREVIATIONS = {name[:3]: name for name in _STRUCTURES[:4]}
_LIBRARY_DEFAULT = "default"


@dispatch_arrays(a="n n", b="n k?")
def solve(
    kernels: Kernels,
    a: Array,
    b: Array,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    """Solve ``a @ x = b``. A matrix is singular if it has a pivot of exactly zero.

    The arguments after `b` are SciPy's, and `overwrite_*` and `check_finite` are ignored.

    Args:
        a: Matrices, ``(..., n, n)``.
        b: One vector, ``(n,)``, or else matrices, ``(..., n, k)``.
        lower: Whether to read the lower triangle of a symmetric or Hermitian matrix, or the upper.
        assume_a: The structure: "general", "symmetric", "hermitian", "positive definite", their
            first three letters, "upper triangular", "lower triangular", "diagonal", "tridiagonal"
            or "banded". Entries outside it are not read.
        transposed: Whether to solve ``a.mT @ x = b`` instead.

    Returns:
        `x`, ``(..., n)`` or ``(..., n, k)``.

    Example:
        >>> linalg.solve([[1.0, 2], [3, 4]], [5, 11])
        array([1., 2.])
        >>> linalg.solve([[4.0, 2], [2, 5]], [8, 12], assume_a="pos")
        array([1., 2.])
    """
    sides = b[:, None] if b.ndim == 1 else b
    structure = "general" if assume_a is None else _ABBREVIATIONS.get(str(assume_a), assume_a)
    a, lower = a.swapaxes(-1, -2) if transposed else a, bool(lower) != bool(transposed)
    match structure:
        case "general" | "banded":
            x = kernels.solve(a, sides)
        case "symmetric" | "hermitian":
            # Bunch and Kaufman's pivoting costs more than it saves, and LU is as stable.
            x = kernels.solve(kernels.expand_triangle(a, lower, structure == "hermitian"), sides)
        case "positive definite":
            x = _solve_with_factor(kernels, kernels.cholesky(a, lower), sides, lower)
        case "upper triangular" | "lower triangular":
            lower = (structure == "lower triangular") != bool(transposed)
            x = kernels.solve_triangular(a, sides, lower, False, False, False)
        case "diagonal" | "tridiagonal":
            width = int(structure == "tridiagonal")
            x = solve_band(kernels, _extract_band(kernels, a, width), sides, width, width)
        case _:
            expected = ", ".join(map(repr, _STRUCTURES))
            raise ValueError(f"solve: assume_a is {assume_a!r}, expected one of {expected}")
    return x[..., 0] if b.ndim == 1 else x


def _extract_band(kernels: Kernels, a: Array, width: int) -> Array:
    """Return the diagonals of `a` within `width` of the main one, in LAPACK's band storage."""
    xp, batch_margins = kernels.xp, [(0, 0)] * (a.ndim - 2)
    diagonals = [
        xp.pad(a.diagonal(offset, -2, -1), [*batch_margins, (max(offset, 0), max(-offset, 0))])
        for offset in range(width, -width - 1, -1)
    ]
    return xp.stack([x[..., : a.shape[-1]] for x in diagonals], -2)


@dispatch_arrays(a="n n")
def inv(kernels: Kernels, a: Array) -> Array:
    """The inverses of matrices ``(..., n, n)``.

    Example:
        >>> linalg.inv([[1.0, 2], [3, 4]])
        array([[-2. ,  1. ],
               [ 1.5, -0.5]])
    """
    return kernels.inv(a)


@dispatch_arrays(a="n n", b="n k?")
def solve_triangular(
    kernels: Kernels,
    a: Array,
    b: Array,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """As `solve`, for triangular matrices. The arguments are SciPy's, and the last two are ignored.

    Args:
        trans: 0 or "N" to solve with `a`, 1 or "T" with its transpose, 2 or "C" with its adjoint.
        lower: Whether `a` is lower triangular. The other triangle is not read.
        unit_diagonal: Whether to take the diagonal as ones, without reading it.

    Example:
        >>> linalg.solve_triangular([[2.0, 0], [1, 1]], [4, 5], lower=True)
        array([2., 3.])
    """
    if (form := _TRANSPOSITIONS.get(trans)) is None:
        raise ValueError(f"solve_triangular: trans is {trans!r}, expected 0, 1, 2, 'N', 'T' or 'C'")
    flags = bool(lower), form != "N", form == "C", bool(unit_diagonal)
    x = kernels.solve_triangular(a, b[:, None] if b.ndim == 1 else b, *flags)
    return x[..., 0] if b.ndim == 1 else x


def cho_solve(
    c_and_lower: tuple[Array, bool], b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """As `solve`, from Cholesky factors. The arguments are SciPy's, and the last two are ignored.

    Args:
        c_and_lower: The factors, and whether they are lower triangular: ``(cholesky(a), True)``.

    Example:
        >>> linalg.cho_solve((linalg.cholesky([[4.0, 2], [2, 5]]), True), [8, 12])
        array([1., 2.])
    """
    if not (isinstance(c_and_lower, tuple | list) and len(c_and_lower) == 2):
        kind = type(c_and_lower).__name__
        raise TypeError(f"cho_solve: c_and_lower is a {kind}, expected a pair (c, lower)")
    c, lower = c_and_lower
    if (
        isinstance(lower, np.ndarray) and len(flags := np.unique(lower)) == 1
    ):  # from SciPy's cho_factor
        (lower,) = flags
    return _cho_solve(c, b, lower)


@dispatch_arrays("cho_solve", c="n n", b="n k?")
def _cho_solve(kernels: Kernels, c: Array, b: Array, lower: bool) -> Array:
    x = _solve_with_factor(kernels, c, b[:, None] if b.ndim == 1 else b, bool(lower))
    return x[..., 0] if b.ndim == 1 else x


def _solve_with_factor(kernels: Kernels, c: Array, x: Array, lower: bool) -> Array:
    for is_adjoint in (not lower, lower):
        x = kernels.solve_triangular(c, x, lower, is_adjoint, is_adjoint, False)
    return x


@dispatch_arrays(a="m n")
def pinv(
    kernels: Kernels,
    a: Array,
    rcond: Any = None,
    hermitian: bool = False,
    *,
    rtol: Any = _LIBRARY_DEFAULT,
) -> Array:
    """The Moore-Penrose pseudo-inverses of matrices ``(..., m, n)``, by the SVD.

    Args:
        rcond: Another name for `rtol`.
        hermitian: Whether `a` is, and only its lower triangle is to be read.
        rtol: Singular values up to this times the largest count as zero. It may be an array with
            the batch's shape. None stands for max(m, n) times the machine epsilon, which is also
            the default for tensors. JAX arrays default to ten times that, and NumPy and CuPy
            arrays to 1e-15, or 5.4e-7 in single precision.

    Example:
        >>> linalg.pinv([[1.0, 1], [1, 1]])
        array([[0.25, 0.25],
               [0.25, 0.25]])
    """
    a = read_hermitian(kernels, "pinv", a) if hermitian else a
    u, s, vh = kernels.svd(kernels.stop_gradient(a), False, True)
    if rtol is _LIBRARY_DEFAULT:
        rtol = kernels.get_pinv_cutoff(a) if rcond is None else None
    is_kept = is_above_cutoff(kernels, a, s, select_option("pinv", rcond=rcond, rtol=rtol))
    scaled = _scale_right_vectors(kernels, s, vh, is_kept)
    return kernels.attach_pinv_derivative(a, kernels.matmul(scaled, adjoint(u)))


@dispatch_arrays(a="m n", b="m k?")
def lstsq(
    kernels: Kernels, a: Array, b: Array, rcond: Any = None
) -> tuple[Array, Array, Array, Array]:
    """The shortest `x` that minimizes the norm of ``b - a @ x``, by the SVD.

    Args:
        a: Matrices, ``(..., m, n)``.
        b: One vector, ``(m,)``, or else matrices, ``(..., m, k)``.
        rcond: Singular values up to this times the largest count as zero. The default is max(m, n)
            times the machine epsilon, and a number outside (0, 1) stands for half that epsilon.

    Returns:
        `x`, the squared norms of the residuals, ``(..., k)``, the ranks, and the singular values.
        For one NumPy matrix, the second is empty unless the rank is n and m > n, as in NumPy.

    Example:
        >>> x, residuals, rank, s = linalg.lstsq([[1.0, 0], [1, 1], [1, 2]], [1, 3, 5])
        >>> x
        array([1., 2.])
    """
    arrays = {"a": a, "sides": b[:, None] if b.ndim == 1 else b}
    if rcond is not None:
        arrays["rcond"] = kernels.xp.asarray(rcond)[..., None, None]
    if kernels.widens_single_precision:
        x, squares, rank, s = compute_in_double(_solve_least_squares, kernels, arrays, (2, 1, 0, 1))
    else:
        x, squares, rank, s = _solve_least_squares(kernels, **arrays)
    return x[..., 0] if b.ndim == 1 else x, squares, rank, s


def _solve_least_squares(
    kernels: Kernels, a: Array, sides: Array, rcond: Array = None
) -> tuple[Array, Array, Array, Array]:
    """Compute `lstsq` for matrices `sides`, and an `rcond` of shape ``(..., 1, 1)``."""
    m, n = a.shape[-2:]
    if rcond is not None:
        rcond = rcond[..., 0, 0]
        rcond = kernels.xp.where((rcond > 0) & (rcond < 1), rcond, np.finfo(a.dtype).eps / 2)
    u, s, vh = kernels.svd(kernels.stop_gradient(a), False, True)
    is_kept = is_above_cutoff(kernels, a, s, rcond)
    scaled, rank = _scale_right_vectors(kernels, s, vh, is_kept), count_true(is_kept)

    def apply_pinv(a: Array, sides: Array, scaled: Array, u: Array) -> Array:
        pinv = kernels.attach_pinv_derivative(a, kernels.matmul(scaled, adjoint(u)))
        return kernels.matmul(pinv, sides)

    # This order leaves the residual as small as rounding allows, which the pseudo-inverse does not.
    x = kernels.matmul(scaled, kernels.matmul(adjoint(u), sides))
    x = kernels.borrow_derivative(x, apply_pinv, a=a, sides=sides, scaled=scaled, u=u)
    if isinstance(x, np.ndarray) and x.ndim == 2 and not m > n == rank:
        squares = np.empty(0, s.dtype)
    else:
        residuals = sides - kernels.matmul(a, x)
        squares = kernels.xp.einsum("...ij->...j", (residuals.conj() * residuals).real)
    s = kernels.borrow_derivative(s, lambda a: kernels.svd(a, False, False)[0], a=a)
    return x, squares, rank, s


def _scale_right_vectors(kernels: Kernels, s: Array, vh: Array, is_kept: Array) -> Array:
    """Return V Σ⁺. It multiplies, because CuPy's complex division by Inf gives NaN."""
    return adjoint(vh * (1 / kernels.xp.where(is_kept, s, np.inf))[..., None])
