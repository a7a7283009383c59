"""QR factorizations, eigenvalues and singular values."""

from typing import NamedTuple

from jaxshim.arrays.arguments import run
from jaxshim.core import routines
from jaxshim.core.calls import Array


class GeqrfResult(NamedTuple):
    a: Array
    tau: Array


class Geqp3Result(NamedTuple):
    a: Array
    permutation: Array
    tau: Array


class SyevdResult(NamedTuple):
    w: Array
    v: Array | None
    info: Array


class GesddResult(NamedTuple):
    u: Array | None
    s: Array
    vh: Array | None
    info: Array


class GeevResult(NamedTuple):
    w: Array
    vl: Array | None
    vr: Array | None
    info: Array


class GeesResult(NamedTuple):
    t: Array
    z: Array | None
    w: Array
    sdim: Array
    info: Array


class TrsylResult(NamedTuple):
    x: Array
    info: Array


class GehrdResult(NamedTuple):
    a: Array
    tau: Array


class SytrdResult(NamedTuple):
    a: Array
    d: Array
    e: Array
    tau: Array


def geqrf(a: Array) -> GeqrfResult:
    """Householder QR factorization, with LAPACK's reflectors and signs: ``a = Q @ R``.

    Args:
        a: Matrices, ``(..., m, n)``.

    Returns:
        `a`, with R and, below the diagonal, each reflector v without its leading 1. `tau`,
        ``(..., min(m, n))``: Q is the product of the matrices ``I - tau[i] * v[i] @ v[i].H``.

    Example:
        >>> a, tau = lapack.geqrf([[3.0, 1], [4, 2]])
        >>> np.triu(a)
        array([[-5. , -2.2],
               [ 0. ,  0.4]])
    """
    return GeqrfResult(*run(routines.GEQRF, a))


def geqp3(a: Array) -> Geqp3Result:
    """QR factorization with column pivoting: ``a[:, permutation] = Q @ R``.

    Args:
        a: Matrices, ``(..., m, n)``.

    Returns:
        `a` and `tau`, as for `geqrf`. The magnitudes on R's diagonal descend, and reveal the rank.
        `permutation`, ``(..., n)``, counting from 0.

    Example:
        >>> lapack.geqp3([[1.0, 3], [1, 4]]).permutation
        array([1, 0], dtype=int32)
    """
    return Geqp3Result(*run(routines.GEQP3, a))


def orgqr(a: Array, tau: Array) -> Array:
    """The first n columns of Q, from the reflectors of `geqrf`. LAPACK's ungqr if complex.

    Args:
        a: Reflectors, ``(..., m, n)`` with m >= n, below the diagonal of the first k columns.
            Nothing else is read, so pad with columns for a square Q.
        tau: Their factors, ``(..., k)`` with k <= n.

    Returns:
        `q`, shaped like `a` with the broadcast batch.

    Example:
        >>> lapack.orgqr(*lapack.geqrf([[3.0], [4]]))
        array([[-0.6],
               [-0.8]])
    """
    return run(routines.ORGQR, a, tau)[0]


def ormqr(a: Array, tau: Array, c: Array, *, left: bool = True, transpose: bool = False) -> Array:
    """``Q @ c``, or ``c @ Q``, without forming the m x m matrix Q. LAPACK's unmqr if complex.

    Args:
        a: Reflectors from `geqrf` or `geqp3`, ``(..., m, n)``.
        tau: Their factors, ``(..., k)`` with k <= min(m, n).
        c: Matrices, ``(..., m, r)`` if `left`, or else ``(..., r, m)``.
        left: Whether Q multiplies from the left.
        transpose: Whether to take ``Q.H`` instead.

    Example:
        >>> lapack.ormqr(*lapack.geqrf([[3.0], [4]]), [[1.0], [0]])
        array([[-0.6],
               [-0.8]])
    """
    return run(routines.ORMQR, a, tau, c, left=left, transpose=transpose)[0]


def syevd(a: Array, *, lower: bool = False, compute_v: bool = True) -> SyevdResult:
    """Hermitian eigendecomposition: ``a = v @ diag(w) @ v.H``. LAPACK's heevd if complex.

    Args:
        a: Hermitian matrices, ``(..., n, n)``. Only the named triangle is read, and only
            the real part of its diagonal.
        lower: Whether to read the lower triangle.
        compute_v: Whether to compute the eigenvectors.

    Returns:
        `w`, real and ascending. `v`, or None: each column's first largest component, to 1%, is
        real and positive. `info`: 0, or -1 for a matrix with NaN or Inf, or positive if the
        iteration failed. Such a matrix's results are all NaN.

    Example:
        >>> w, v, info = lapack.syevd([[2.0, 1], [1, 2]])
        >>> w
        array([1., 3.])
        >>> v
        array([[ 0.707,  0.707],
               [-0.707,  0.707]])
    """
    return SyevdResult(*run(routines.SYEVD, a, lower=lower, compute_v=compute_v))


def gesdd(a: Array, *, full_matrices: bool = True, compute_uv: bool = True) -> GesddResult:
    """Singular value decomposition: ``a = u[:, :k] @ diag(s) @ vh[:k]``, k = min(m, n).

    Args:
        a: Matrices, ``(..., m, n)``.
        full_matrices: Whether `u` and `vh` are square, or ``(..., m, k)`` and ``(..., k, n)``.
        compute_uv: Whether to compute them at all.

    Returns:
        `u`, or None: signs as in `syevd`. `s`, descending and not negative. `vh`, or None.
        `info`, as for `syevd`.

    Example:
        >>> lapack.gesdd([[3.0, 0], [4, 0], [0, 2]]).s
        array([5., 2.])
    """
    return GesddResult(*run(routines.GESDD, a, full_matrices=full_matrices, compute_uv=compute_uv))


def geev(a: Array, *, compute_vl: bool = False, compute_vr: bool = True) -> GeevResult:
    """General eigendecomposition: ``a @ vr = vr * w``, and ``a.H @ vl = vl * conj(w)``.

    Args:
        a: Matrices, ``(..., n, n)``.
        compute_vl: Whether to compute the left eigenvectors.
        compute_vr: Whether to compute the right ones.

    Returns:
        `w`, complex and not sorted. A real matrix has its conjugate pairs together, the
        positive imaginary part first. `vl` and `vr`, complex, or None: each column has norm 1,
        and a largest component that is real. `info`, as for `syevd`, or past n if underflow
        corrupted the vectors.

    Example:
        >>> lapack.geev([[1.0, -2], [2, 1]]).w
        array([1.+2.j, 1.-2.j])
    """
    return GeevResult(*run(routines.GEEV, a, compute_vl=compute_vl, compute_vr=compute_vr))


def gees(a: Array, *, compute_v: bool = True, sort: str | None = None) -> GeesResult:
    """Schur decomposition: ``a = z @ t @ z.H``.

    Args:
        a: Matrices, ``(..., n, n)``.
        compute_v: Whether to compute the Schur vectors.
        sort: The eigenvalues to put first: "lhp" for ``w.real < 0``, "rhp" for ``w.real >= 0``,
            "iuc" for ``abs(w) <= 1``, or "ouc" for ``abs(w) > 1``.

    Returns:
        `t`, upper triangular, but if real with a 2 x 2 block for each complex pair. `z`,
        unitary, or None. `w`, the eigenvalues in that order, complex. `sdim`, how many were put
        first. `info`, as for `syevd`, or past n if rounding prevented the sorting.

    Example:
        >>> t, z, w, sdim, info = lapack.gees([[2.0, 1], [0, -3]], sort="lhp")
        >>> w.real, int(sdim)
        (array([-3.,  2.]), 1)
    """
    return GeesResult(*run(routines.GEES, a, compute_v=compute_v, sort=sort))


def trsyl(
    a: Array,
    b: Array,
    c: Array,
    *,
    trans_a: bool = False,
    trans_b: bool = False,
    discrete: bool = False,
) -> TrsylResult:
    """Solve the Sylvester equation ``op(a) @ x + x @ op(b) = c``, for Schur forms from `gees`.

    Args:
        a: Schur forms, ``(..., m, m)``. Nothing below their blocks is read.
        b: Likewise, ``(..., n, n)``.
        c: Right-hand sides, ``(..., m, n)``.
        trans_a: Whether to take ``a.H``.
        trans_b: Whether to take ``b.H``.
        discrete: Whether to solve ``op(a) @ x @ op(b) - x = c`` instead.

    Returns:
        `x`, and `info`: 0, or 1 if the equation is singular to working precision, or -1 for NaN or
        Inf in `a` or `b`. Such a matrix's `x` is all NaN.

    Example:
        >>> lapack.trsyl([[1.0, 1], [0, 2]], [[3.0]], [[6.0], [10]]).x
        array([[1.],
               [2.]])
    """
    return TrsylResult(
        *run(routines.TRSYL, a, b, c, trans_a=trans_a, trans_b=trans_b, discrete=discrete)
    )


def gehrd(a: Array) -> GehrdResult:
    """Reduction to Hessenberg form, with LAPACK's reflectors and signs: ``a = Q @ H @ Q.H``.

    Args:
        a: Matrices, ``(..., n, n)``.

    Returns:
        `a`, with H and, below its subdiagonal, the reflectors. `tau`, ``(..., n - 1)``. Without
        its first row and column, which are the identity's, Q is ``orgqr(a[..., 1:, :-1], tau)``.

    Example:
        >>> np.triu(lapack.gehrd([[1.0, 3, 4], [3, 1, 0], [4, 0, 1]]).a, -1)[:, 0]
        array([ 1., -5.,  0.])
    """
    return GehrdResult(*run(routines.GEHRD, a))


def sytrd(a: Array, *, lower: bool = False) -> SytrdResult:
    """Reduction to real tridiagonal form: ``a = Q @ T @ Q.H``. LAPACK's hetrd if complex.

    Args:
        a: Hermitian matrices, ``(..., n, n)``. Only the named triangle is used, and only the
            real part of its diagonal.
        lower: Whether to use the lower triangle.

    Returns:
        `a`, with T and LAPACK's reflectors in that triangle, and the other one copied. `d` and
        `e`, the diagonal and off-diagonal of T. `tau`, ``(..., n - 1)``. With `lower`, Q is as
        for `gehrd`; without, so it is once every axis is reversed.

    Example:
        >>> lapack.sytrd([[1.0, 3, 4], [3, 1, 0], [4, 0, 1]], lower=True).d
        array([1., 1., 1.])
    """
    return SytrdResult(*run(routines.SYTRD, a, lower=lower))
