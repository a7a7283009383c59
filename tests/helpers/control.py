"""SciPy, behind the interface of a path."""

import numpy as np
import scipy.linalg


class Scipy:
    """The control: LAPACK itself, one matrix at a time."""

    name = "scipy"

    def potrf(self, a, *, lower):
        function = scipy.linalg.get_lapack_funcs("potrf", [a])
        return map(np.array, zip(*(function(x, lower=lower) for x in a), strict=True))

    def getrf(self, a):
        function = scipy.linalg.get_lapack_funcs("getrf", [a])
        return map(np.array, zip(*map(function, a), strict=True))

    def trsm(self, alpha, a, b, *, left_side, lower, trans_a, conj_a, diag):
        function = scipy.linalg.get_blas_funcs("trsm", [a])
        options = {"side": not left_side, "lower": lower, "trans_a": trans_a, "diag": diag}
        pairs = zip(a.conj() if conj_a else a, b, strict=True)
        return np.array([function(alpha, *pair, **options) for pair in pairs])

    def gesv(self, a, b):
        function = scipy.linalg.get_lapack_funcs("gesv", [a])
        return map(np.array, zip(*(function(*p)[2:] for p in zip(a, b, strict=True)), strict=True))

    def gtsv(self, dl, d, du, b):
        function = scipy.linalg.get_lapack_funcs("gtsv", [d])
        systems = zip(dl[:, 1:], d, du[:, :-1], b, strict=True)
        return map(np.array, zip(*(function(*x)[3:] for x in systems), strict=True))

    def geqrf(self, a):
        function = scipy.linalg.get_lapack_funcs("geqrf", [a])
        return map(np.array, zip(*(function(x)[:2] for x in a), strict=True))

    def orgqr(self, a, tau):
        if tau.shape[-1] == 0:  # which SciPy's wrapper rejects
            return np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape)
        function = scipy.linalg.get_lapack_funcs("orgqr", [a])
        return np.array([function(*pair)[0] for pair in zip(a, tau, strict=True)])

    def syevd(self, a, *, lower, compute_v=True):
        function = scipy.linalg.get_lapack_funcs("heevd" if a.dtype.kind == "c" else "syevd", [a])
        results = (function(x, lower=lower, compute_v=compute_v) for x in a)
        return map(np.array, zip(*results, strict=True))

    def gesdd(self, a, **options):
        function = scipy.linalg.get_lapack_funcs("gesdd", [a])
        return map(np.array, zip(*(function(x, **options) for x in a), strict=True))

    def geev(self, a, *, compute_vl):
        """Return the eigendecomposition of `a`, computed after scaling by a power of two.

        SciPy treats a conjugate pair whose imaginary part underflows as two real eigenvalues.
        """
        scales = np.ldexp(np.ones_like(a.real[:, 0, 0]), np.frexp(abs(a).max(axis=(1, 2)))[1])
        results = (
            scipy.linalg.eig(x / scale, left=True) for x, scale in zip(a, scales, strict=True)
        )
        w, vl, vr = map(np.array, zip(*results, strict=True))
        vl, vr = (v.astype(w.dtype) for v in (vl, vr))
        return w * scales[:, None], vl if compute_vl else None, vr, np.zeros(len(a), np.int32)

    def gees(self, a):
        function = scipy.linalg.get_lapack_funcs("gees", [a])
        results = (function(lambda *_: None, x) for x in a)
        t, sdim, *w, z, _, info = map(np.array, zip(*results, strict=True))
        return t, z, w[0] if len(w) == 1 else w[0] + 1j * w[1], sdim, info

    def gehrd(self, a):
        function = scipy.linalg.get_lapack_funcs("gehrd", [a])
        return map(np.array, zip(*(function(x)[:2] for x in a), strict=True))

    def sytrd(self, a, *, lower):
        function = scipy.linalg.get_lapack_funcs("hetrd" if a.dtype.kind == "c" else "sytrd", [a])
        return map(np.array, zip(*(function(x, lower=lower)[:4] for x in a), strict=True))
