"""Factorizations."""

from typing import Any, NamedTuple

from jaxshim.core.calls import Array
from jaxshim.linalg._dispatch import dispatch_arrays
from jaxshim.linalg._kernels import Kernels, adjoint, symmetrize
from jaxshim.linalg._measures import read_hermitian


class QRResult(NamedTuple):
    Q: Array
    R: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@dispatch_arrays(a="n n")
def cholesky(kernels: Kernels, a: Array, *, upper: bool = False) -> Array:
    """The lower triangular `c` with ``a = c @ c.H``, or with `upper` the one with ``a = c.H @ c``.

    Args:
        a: Hermitian positive definite matrices, ``(..., n, n)``. Only that triangle is read.

    Example:
        >>> linalg.cholesky([[4.0, 2], [2, 5]])
        array([[2., 0.],
               [1., 2.]])
    """
    return kernels.cholesky(a, not upper)


@dispatch_arrays(c="n n", v="n k?")
def cholesky_update(kernels: Kernels, c: Array, v: Array, *, lower: bool) -> Array:
    """The Cholesky factor of ``a + v @ v.H`` from that of `a`, in O(k n²) operations.

    The derivative needs a result that is not singular, and past n = 64 k also such a `c`.

    Args:
        c: Triangular factors, ``(..., n, n)``. The other triangle is not read.
        v: One vector, ``(n,)``, or else k of them as columns, ``(..., n, k)``.
        lower: Whether ``a = c @ c.H``, or else ``a = c.H @ c``.

    Example:
        >>> linalg.cholesky_update([[2.0, 0], [1, 2]], [1.5, 0.75], lower=True)
        array([[2.5 , 0.  ],
               [1.25, 2.  ]])
    """
    return kernels.update(c, v[:, None] if v.ndim == 1 else v, bool(lower), False)


@dispatch_arrays(c="n n", v="n k?")
def cholesky_downdate(kernels: Kernels, c: Array, v: Array, *, lower: bool) -> Array:
    """As `cholesky_update`, for ``a - v @ v.H``, which must be positive definite.

    Example:
        >>> linalg.cholesky_downdate([[2.5, 0], [1.25, 2]], [1.5, 0.75], lower=True)
        array([[2., 0.],
               [1., 2.]])
    """
    return kernels.update(c, v[:, None] if v.ndim == 1 else v, bool(lower), True)


@dispatch_arrays(a="m n")
def qr(kernels: Kernels, a: Array, mode: str = "reduced") -> Any:
    """The factorization ``a = Q @ R``, with orthonormal columns in `Q`, and `R` upper triangular.

    Args:
        a: Matrices, ``(..., m, n)``.
        mode: "reduced" for min(m, n) columns in `Q`, "complete" for m, "r" for `R` alone, or "raw"
            for LAPACK's reflectors, transposed, and their factors.

    Example:
        >>> linalg.qr([[3.0, 1], [4, 2]]).R
        array([[-5. , -2.2],
               [ 0. ,  0.4]])
    """
    if mode == "raw":
        reflectors, tau = kernels.compute_reflectors(a)
        return reflectors.swapaxes(-1, -2), tau
    if mode == "r":
        return kernels.compute_r_factor(a)
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode is {mode!r}, expected 'reduced', 'complete', 'r' or 'raw'")
    return QRResult(*kernels.qr(a, mode == "complete"))


@dispatch_arrays(a="n n")
def eigh(kernels: Kernels, a: Array, UPLO: str = "L") -> EighResult:
    """The eigenvalues of Hermitian matrices, ascending, and their eigenvectors, as columns.

    Args:
        a: Matrices, ``(..., n, n)``.
        UPLO: The triangle that is read, "L" or "U".

    Example:
        >>> linalg.eigh([[2.0, 1], [1, 2]]).eigenvectors
        array([[ 0.707,  0.707],
               [-0.707,  0.707]])
    """
    return EighResult(*kernels.eigh(a, _is_lower("eigh", UPLO), True))


@dispatch_arrays(a="n n")
def eigvalsh(kernels: Kernels, a: Array, UPLO: str = "L") -> Array:
    """As `eigh`, without the vectors.

    Example:
        >>> linalg.eigvalsh([[[2.0, 1], [1, 2]], [[5, 0], [0, 4]]])
        array([[1., 3.],
               [4., 5.]])
    """
    return kernels.eigh(a, _is_lower("eigvalsh", UPLO), False)[0]


def _is_lower(function: str, triangle: str) -> bool:
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError(f"{function}: UPLO is {triangle!r}, expected 'L' or 'U'")
    return triangle in "Ll"


@dispatch_arrays(a="n n")
def eig(kernels: Kernels, a: Array) -> EigResult:
    """The eigenvalues of matrices ``(..., n, n)``, in no order, and their unit eigenvectors.

    Both are complex, even where their imaginary parts are all zero.

    Example:
        >>> linalg.eig([[1.0, -2], [2, 1]]).eigenvalues
        array([1.+2.j, 1.-2.j])
    """
    return EigResult(*kernels.eig(a, True))


@dispatch_arrays(a="n n")
def eigvals(kernels: Kernels, a: Array) -> Array:
    """As `eig`, without the vectors.

    Example:
        >>> linalg.eigvals([[1.0, -2], [2, 1]])
        array([1.+2.j, 1.-2.j])
    """
    return kernels.eig(a, False)[0]


@dispatch_arrays(a="m n")
def svd(
    kernels: Kernels,
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> Any:
    """The singular value decomposition ``a = U[:, :k] @ diag(S) @ Vh[:k]``, with k = min(m, n).

    Args:
        a: Matrices, ``(..., m, n)``.
        full_matrices: Whether `U` and `Vh` are square, or ``(..., m, k)`` and ``(..., k, n)``.
        compute_uv: Whether to compute them at all. Without, the result is `S` alone.
        hermitian: Whether `a` is, and only its lower triangle is to be read.

    Example:
        >>> U, S, Vh = linalg.svd([[3.0], [4]], full_matrices=False)
        >>> U * S @ Vh
        array([[3.],
               [4.]])
    """
    a = read_hermitian(kernels, "svd", a) if hermitian else a
    results = kernels.svd(a, bool(full_matrices), bool(compute_uv))
    return SVDResult(*results) if compute_uv else results[0]


@dispatch_arrays(x="m n")
def svdvals(kernels: Kernels, x: Array) -> Array:
    """The singular values of matrices ``(..., m, n)``, descending.

    Example:
        >>> linalg.svdvals([[3.0, 0], [4, 0], [0, 2]])
        array([5., 2.])
    """
    return kernels.svd(x, False, False)[0]


@dispatch_arrays(a="m n")
def polar(kernels: Kernels, a: Array, *, proper: bool = False) -> tuple[Array, Array]:
    """The polar decomposition ``a = u @ p``.

    Derivatives of every order are right at repeated singular values. They exist where `a` has
    full rank, and with `proper` wherever the nearest rotation is unique.

    Args:
        a: Matrices, ``(..., m, n)``.
        proper: Whether `u` must be a rotation, with determinant 1. `a` must then be real and
            square, and `p` has one negative eigenvalue if `a` reverses orientation.

    Returns:
        `u`, ``(..., m, n)``, the matrix nearest to `a` with orthonormal columns, or rows if it
        is wide. `p`, ``(..., n, n)``, Hermitian and otherwise positive semidefinite.

    Example:
        >>> rotation, stretch = linalg.polar([[6.0, -8], [8, 6]], proper=True)
        >>> rotation
        array([[ 0.6, -0.8],
               [ 0.8,  0.6]])
    """
    m, n = a.shape[-2:]
    if proper and m != n:
        raise ValueError(f"polar: a has shape {a.shape}, expected (..., n, n) with proper")
    if proper and a.dtype.kind == "c":
        raise TypeError(f"polar: a has dtype {a.dtype}, expected a real one with proper")
    xp, tall = kernels.xp, adjoint(a) if m < n else a
    left, s, vh = kernels.svd(kernels.stop_gradient(tall), False, True)
    if proper:  # negate the last left vector if U Vᴴ is a reflection
        is_flipped = (xp.arange(n) == n - 1) & (kernels.det(kernels.matmul(left, vh)) < 0)[
            ..., None
        ]
        signs = xp.where(is_flipped, -1, 1).astype(s.dtype)
        left, s = left * signs[..., None, :], s * signs
    u = kernels.compute_unitary_factor(tall, left, s, vh)
    u = adjoint(u) if m < n else u
    return u, symmetrize(kernels.matmul(adjoint(u), a))
