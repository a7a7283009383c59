"""Every routine, declared once.

These declarations generate the checks and result shapes in Python, the handlers' checks, the
drivers' structs, the targets of both platforms, and the s/d/c/z exports. An export takes the flags
and string options, the batch, the sizes, the operands and the results, each in the order given
here.
"""

from dataclasses import replace
from typing import Any

from jaxshim.core.declaration import Array, Option, Routine, Workspace

_SQUARE = Array("a", ("n", "n"))
_RECTANGULAR = Array("a", ("m", "n"))
_INFO = Array("info", kind="index")
_LOWER = Option("lower")
_COMPUTE_V = Option("compute_v", default=True)
_FULL_MATRICES = Option("full_matrices", default=True)

_C = Array("c", ("n", "n"), replaces="a")
POTRF = Routine("potrf", "potrf", (_SQUARE,), (_C, _INFO), (_LOWER,))
# JAX's primitive.
CHOLESKY = Routine("cholesky", "potrf", (_SQUARE,), (_C,), (_LOWER,), is_public=False)
# Leaves `c` and `info` as the GPU library writes them, for XLA to postprocess.
BARE_POTRF = Routine("bare_potrf", "potrf", (_SQUARE,), (_C, _INFO), is_public=False)

CHOLESKY_UPDATE = Routine(
    "cholesky_update",
    "update",
    operands=(Array("c", ("n", "n")), Array("v", ("n", "k"))),
    results=(Array("updated", ("n", "n"), replaces="c"), _INFO),
    options=(Option("lower", default=None), Option("downdate")),
)

_FACTORS = (Array("lu", ("m", "n"), replaces="a"), Array("pivots", ("k",), "index"))
GETRF = Routine("getrf", "getrf", (_RECTANGULAR,), (*_FACTORS, _INFO), sizes={"k": "min(m, n)"})
# JAX's primitive.
LU = Routine(
    "lu",
    "getrf",
    operands=(_RECTANGULAR,),
    results=(*_FACTORS, Array("permutation", ("m",), "index")),
    sizes=GETRF.sizes,
    is_public=False,
)

LU_PIVOTS_TO_PERMUTATION = Routine(
    "lu_pivots_to_permutation",
    "pivots",
    operands=(Array("pivots", ("count",), "index"),),
    results=(Array("permutation", ("size",), "index"),),
    options=(Option("size", int, default=None),),
    requires="size >= count",
)

TRSM = Routine(
    "trsm",
    "trsm",
    operands=(
        Array("alpha", kind="scalar"),
        _SQUARE,
        Array("b", ("n", "k"), transposed="not left_side"),
    ),
    results=(Array("x", ("n", "k"), transposed="not left_side", replaces="b"),),
    options=tuple(map(Option, ["left_side", "lower", "trans_a", "conj_a", "diag"])),
)
# JAX's primitive, which has no `alpha`.
TRIANGULAR_SOLVE = Routine(
    "triangular_solve", "trsm", TRSM.operands[1:], TRSM.results, TRSM.options, is_public=False
)

GESV = Routine(
    "gesv",
    "gesv",
    operands=(_SQUARE, Array("b", ("n", "k"))),
    results=(Array("x", ("n", "k"), replaces="b"), _INFO),
)
# `b` is the identity.
INV = Routine(
    "inv", "gesv", (_SQUARE,), (Array("x", ("n", "k")), _INFO), sizes={"k": "n"}, is_public=False
)

GTSV = Routine(
    "gtsv",
    "gtsv",
    operands=(Array("dl", ("n",)), Array("d", ("n",)), Array("du", ("n",)), Array("b", ("n", "k"))),
    results=GESV.results,
)

# There are k reflectors. geqrf leaves them below the diagonal of `r`.
GEQRF = Routine(
    "geqrf",
    "qr",
    operands=(_RECTANGULAR,),
    results=(Array("r", ("r_rows", "n"), replaces="a"), Array("tau", ("k",))),
    sizes={"k": "min(m, n)", "r_rows": "m"},
)
ORGQR = Routine(
    "orgqr",
    "qr",
    operands=(_RECTANGULAR, Array("tau", ("k",))),
    results=(Array("q", ("m", "q_columns"), replaces="a"),),
    sizes={"q_columns": "n"},
    requires="m >= n >= k",
    complex_name="ungqr",
)
# JAX's primitive: geqrf followed by orgqr.
QR = Routine(
    "qr",
    "qr",
    operands=(_RECTANGULAR,),
    results=(Array("q", ("m", "q_columns")), Array("r", ("r_rows", "n"))),
    options=(_FULL_MATRICES,),
    sizes={"k": "min(m, n)", "q_columns": "m if full_matrices else k", "r_rows": "q_columns"},
    is_public=False,
)
_PERMUTATION = Array("permutation", ("n",), "index")
GEQP3 = Routine(
    "geqp3",
    "qr",
    (_RECTANGULAR,),
    (GEQRF.results[0], _PERMUTATION, GEQRF.results[1]),
    sizes=GEQRF.sizes,
)
PIVOTED_QR = replace(QR, name="pivoted_qr", results=(*QR.results, _PERMUTATION))
ORMQR = Routine(
    "ormqr",
    "ormqr",
    operands=(_RECTANGULAR, Array("tau", ("k",)), Array("c", ("m", "r"), transposed="not left")),
    results=(Array("product", ("m", "r"), transposed="not left", replaces="c"),),
    options=(Option("left", default=True), Option("transpose")),
    requires="min(m, n) >= k",
    complex_name="unmqr",
    on_gpu="structured",
)

PSTRF = Routine(
    "pstrf",
    "pstrf",
    (_SQUARE,),
    (_C, _PERMUTATION, Array("rank", kind="index"), _INFO),
    (_LOWER,),
    on_gpu="structured",
)

_LDL, _PIVOTS = Array("ldl", ("n", "n"), replaces="a"), Array("pivots", ("n",), "index")
_SYMMETRY = (_LOWER, Option("hermitian", default=True))
_B, _X = GESV.operands[1], GESV.results[0]
SYTRF = Routine(
    "sytrf", "sytrf", (_SQUARE,), (_LDL, _PIVOTS, _INFO), _SYMMETRY, on_gpu="structured"
)
SYTRS = Routine("sytrs", "sytrs", (_LDL, _PIVOTS, _B), (_X,), _SYMMETRY, on_gpu="structured")
# The factors as SciPy's `ldl` returns them.
UNPACK_LDL = replace(
    SYTRS,
    name="unpack_ldl",
    operands=(_LDL, _PIVOTS),
    results=(Array("l", ("n", "n")), Array("d", ("n", "n")), _PERMUTATION),
    is_public=False,
)

# There are m diagonals, kl of them below the main one.
_BAND = Array("ab", ("m", "n"))
GBSV = Routine(
    "gbsv",
    "gbsv",
    operands=(_BAND, _B),
    results=GESV.results,
    options=(Option("kl", int, default=None),),
    sizes={"ku": "m - kl - 1"},
    requires="m > kl",
    on_gpu="structured",
)
PBTRF = Routine(
    "pbtrf",
    "pbtrf",
    (_BAND,),
    (Array("c", ("m", "n"), replaces="ab"), _INFO),
    (_LOWER,),
    requires="m > 0",
    on_gpu="structured",
)
PBTRS = replace(PBTRF, name="pbtrs", operands=(_BAND, _B), results=(_X,))

TRSYL = Routine(
    "trsyl",
    "trsyl",
    operands=(Array("a", ("m", "m")), Array("b", ("n", "n")), Array("c", ("m", "n"))),
    results=(Array("x", ("m", "n"), replaces="c"), _INFO),
    options=tuple(map(Option, ["trans_a", "trans_b", "discrete"])),
    on_gpu="structured",
)
# The square root or the logarithm of a triangle, which may be the Schur form of a real matrix.
TRFUN = Routine(
    "trfun",
    "trfun",
    operands=(Array("t", ("n", "n")),),
    results=(Array("f", ("n", "n"), replaces="t"), _INFO),
    options=(Option("logarithm"), Option("of_real")),
    is_public=False,
    on_gpu="structured",
)

SYEVD = Routine(
    "syevd",
    "syevd",
    operands=(_SQUARE,),
    results=(
        Array("w", ("n",), "real"),
        Array("v", ("n", "n"), when="compute_v", replaces="a"),
        _INFO,
    ),
    options=(_LOWER, _COMPUTE_V),
    workspace=Workspace(
        "compute_syevd_workspace(is_complex, n, compute_v)",
        "compute_syevr_workspace(is_complex, n)",
    ),
    complex_name="heevd",
)

GESDD = Routine(
    "gesdd",
    "gesdd",
    operands=(_RECTANGULAR,),
    results=(
        Array("u", ("m", "u_columns"), when="compute_uv", replaces="a"),
        Array("s", ("k",), "real"),
        Array("vh", ("vh_rows", "n"), when="compute_uv", replaces="a"),
        _INFO,
    ),
    options=(_FULL_MATRICES, Option("compute_uv", default=True)),
    sizes={
        "k": "min(m, n)",
        "u_columns": "(m if full_matrices else k) if compute_uv else 0",
        "vh_rows": "(n if full_matrices else k) if compute_uv else 0",
    },
    workspace=Workspace(
        "compute_gesdd_workspace(is_complex, m, n, compute_uv)",
        "compute_gesvd_workspace(is_complex, m, n, compute_uv)",
    ),
)

GEEV = Routine(
    "geev",
    "geev",
    operands=(_SQUARE,),
    results=(
        Array("w", ("n",), "complex"),
        Array("vl", ("n", "n"), "complex", when="compute_vl", replaces="a"),
        Array("vr", ("n", "n"), "complex", when="compute_vr", replaces="a"),
        _INFO,
    ),
    options=(Option("compute_vl"), Option("compute_vr", default=True)),
)

GEES = Routine(
    "gees",
    "gees",
    operands=(_SQUARE,),
    results=(
        Array("t", ("n", "n"), replaces="a"),
        Array("z", ("n", "n"), when="compute_v", replaces="a"),
        Array("w", ("n",), "complex"),
        Array("sdim", kind="index"),
        _INFO,
    ),
    options=(_COMPUTE_V, Option("sort", ("lhp", "rhp", "iuc", "ouc"), default=None)),
)

_REDUCED, _TAU = Array("factors", ("n", "n"), replaces="a"), Array("tau", ("k",))
GEHRD = Routine("gehrd", "reduction", (_SQUARE,), (_REDUCED, _TAU), sizes={"k": "max(n - 1, 0)"})
SYTRD = Routine(
    "sytrd",
    "reduction",
    operands=(_SQUARE,),
    results=(_REDUCED, Array("d", ("n",), "real"), Array("e", ("k",), "real"), _TAU),
    options=(_LOWER,),
    sizes=GEHRD.sizes,
    complex_name="hetrd",
)

# For `jaxshim.linalg` on NumPy arrays. JAX's and CuPy's own implementations are fast enough.
_FOR_NUMPY: dict[str, Any] = {"is_public": False, "on_gpu": "absent"}
DET = Routine("det", "det", (_SQUARE,), (Array("det"),), **_FOR_NUMPY)
SLOGDET = Routine(
    "slogdet", "det", (_SQUARE,), (Array("sign"), Array("logabsdet", kind="real")), **_FOR_NUMPY
)
GEMM = Routine(
    "gemm",
    "gemm",
    operands=(
        Array("a", ("m", "k"), transposed="trans_a"),
        Array("b", ("k", "n"), transposed="trans_b"),
    ),
    results=(Array("c", ("m", "n")),),
    options=(Option("trans_a"), Option("trans_b")),
    **_FOR_NUMPY,
)

# For a QR whose Q is unused. Forming Q takes as long as the factorization.
QR_WITHOUT_Q = replace(
    QR,
    name="qr_without_q",
    results=QR.results[1:],
    sizes={"k": "min(m, n)", "r_rows": "m if full_matrices else k"},
)
PIVOTED_QR_WITHOUT_Q = replace(
    QR_WITHOUT_Q, name="pivoted_qr_without_q", results=PIVOTED_QR.results[1:]
)

ROUTINES = [value for value in list(globals().values()) if isinstance(value, Routine)]
