"""JAX's linear-algebra primitives in terms of jaxshim's targets.

Each function takes the platform, then its primitive's operands and parameters. One named
`check_*` sees only shapes and dtypes, and returns why JAX's own rule is needed, or None.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxshim.core import routines
from jaxshim.core.calls import Array, Call
from jaxshim.xla import compat
from jaxshim.xla.primitive import JaxFrontEnd, call_target, uses_only_own_kernels


def lower_cholesky(platform: str, a: Array, *, was_transposed: bool = False) -> Array:
    if platform != "cpu" and not uses_only_own_kernels(
        platform, Call.from_options(routines.POTRF), a
    ):
        return _lower_cholesky_to_library(a)
    if was_transposed:  # JAX's form of an upper factor; XLA cancels each pair of transposes
        return call_target(routines.CHOLESKY, a.mT, lower=False)[0].mT
    return call_target(routines.CHOLESKY, a, lower=True)[0]


def _lower_cholesky_to_library(a: Array) -> Array:
    """XLA fuses all around cuSOLVER into the primitive's masks, which saves five launches."""
    is_batched = math.prod(a.shape[:-2]) > JaxFrontEnd().count_devices(a)  # however it is sharded
    c, info = _call_bare_potrf(a) if is_batched else _call_bare_potrf_unbatched(a)
    return jnp.where(info[..., None, None] == 0, c, _get_nan(a))


def _call_bare_potrf(a: Array) -> tuple[Array, Array]:
    upper, info = call_target(routines.BARE_POTRF, a.mT, in_place=0)
    return upper.mT, info


def _call_bare_potrf_unbatched(a: Array) -> tuple[Array, Array]:
    """On one matrix, cuSOLVER fails at an infinite pivot.

    It is replaced by the largest finite number. An entry that this visibly changes becomes NaN.
    """
    n, largest, ulp = a.shape[-1], float(jnp.finfo(a.dtype).max), float(jnp.finfo(a.dtype).eps)
    is_diagonal = jnp.broadcast_to(jnp.eye(n, dtype=bool), a.shape)

    def get_diagonal(x: Array) -> Array:  # by a slice, since XLA might not fuse a gather
        return x.reshape(*x.shape[:-2], n * n)[..., :: n + 1].real

    c, info = _call_bare_potrf(jnp.where(is_diagonal & (a.real > largest), largest, a))
    is_infinite = get_diagonal(a) > largest
    is_affected = ~is_infinite[..., None] & (abs(c) > ulp**0.5 * get_diagonal(c.mT)[..., None])
    limit = jnp.where(is_diagonal, np.inf, jnp.where(is_affected, _get_nan(a), 0 * c))
    return jnp.where(is_infinite[..., None, :], limit, c), info


def _get_nan(a: Array) -> complex:
    return complex(np.nan, np.nan) if jnp.iscomplexobj(a) else np.nan


def lower_cholesky_update(platform: str, c: Array, v: Array) -> Array:
    return call_target(routines.CHOLESKY_UPDATE, c, v[..., None], lower=False)[0]


def lower_lu(platform: str, a: Array) -> list[Array]:
    return call_target(routines.LU, a)


def lower_lu_pivots_to_permutation(platform: str, pivots: Array, *, permutation_size: int) -> Array:
    return call_target(routines.LU_PIVOTS_TO_PERMUTATION, pivots, size=permutation_size)[0]


def lower_triangular_solve(
    platform: str,
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Array:
    def make_options(transposed: bool) -> dict[str, Any]:
        flags = {"left_side": bool(left_side) != transposed, "lower": bool(lower) != transposed}
        others = {"trans_a": transpose_a, "conj_a": conjugate_a, "diag": unit_diagonal}
        return flags | {name: bool(value) for name, value in others.items()}

    routine, n, k = routines.TRIANGULAR_SOLVE, a.shape[-1], b.shape[-1 if left_side else -2]
    if platform == "cpu" or uses_only_own_kernels(
        platform, Call.from_options(routine, **make_options(False)), a, b
    ):
        return call_target(routine, a, b, **make_options(False))[0]
    if a.size == n * n and _is_faster_transposed(bool(left_side), n, k):
        return call_target(routine, a.mT, b.mT, in_place=1, **make_options(True))[0].mT
    return call_target(routine, a, b, in_place=1, **make_options(False))[0]


def _is_faster_transposed(left_side: bool, n: int, k: int) -> bool:
    """Return whether cuBLAS solves one transposed system faster. Row-major left is its right.

    As measured on an H200, it is faster from its left until the right-hand sides are this many and
    this large, and from its right from twice as many on. In between it is transposed, as in XLA.
    """
    sides = k // 2 if left_side else k
    is_wide = n > 32 and sides >= 4096 and n * sides >= 2**20
    return k > 1 and is_wide != left_side


def lower_geqrf(platform: str, a: Array) -> list[Array]:
    return call_target(routines.GEQRF, a)


def lower_householder_product(platform: str, a: Array, tau: Array) -> Array:
    return call_target(routines.ORGQR, a, tau)[0]


def lower_ormqr(
    platform: str, a: Array, tau: Array, c: Array, *, left: Any, transpose: Any
) -> Array:
    return call_target(routines.ORMQR, a, tau, c, left=bool(left), transpose=bool(transpose))[0]


def check_ormqr_support(
    platform: str, a: Array, tau: Array, c: Array, *, left: Any, **_: Any
) -> str | None:
    if tau.shape[-1] > min(a.shape[-2:]):
        return "there are more factors than reflectors"
    return _check_on_device(platform, Call.from_options(routines.ORMQR, left=bool(left)), a, tau, c)


def lower_qr(
    platform: str, a: Array, *, pivoting: Any, full_matrices: bool, r_only: bool = False, **_: Any
) -> list[Array]:
    if r_only:
        routine = routines.PIVOTED_QR_WITHOUT_Q if pivoting else routines.QR_WITHOUT_Q
        r, *order = call_target(routine, a, full_matrices=bool(full_matrices))
        return [jnp.zeros_like(a, shape=(*a.shape[:-1], r.shape[-2])), r, *order]
    routine = routines.PIVOTED_QR if pivoting else routines.QR
    return call_target(routine, a, full_matrices=bool(full_matrices))


def check_qr_support(
    platform: str, a: Array, *, pivoting: Any, full_matrices: Any, **_: Any
) -> str | None:
    call = Call.from_options(routines.PIVOTED_QR, full_matrices=bool(full_matrices))
    return _check_on_device(platform, call, a) if pivoting else None


def lower_eigh(
    platform: str, a: Array, *, lower: bool, values_only: bool = False, **_: Any
) -> list[Array]:
    w, *v, _info = call_target(routines.SYEVD, a, lower=bool(lower), compute_v=not values_only)
    return [a if values_only else v[0], w]


def check_eigh_support(
    platform: str, a: Array, *, subset_by_index: Any, algorithm: Any, **_: Any
) -> str | None:
    return (
        _check_subset(subset_by_index, a.shape[-1])
        or _check_algorithm(algorithm, "QR")
        or _check_size_limit(platform, Call.from_options(routines.SYEVD), a)
    )


def lower_svd(
    platform: str, a: Array, *, full_matrices: Any, compute_uv: Any, **_: Any
) -> list[Array]:
    options: dict[str, Any] = {"full_matrices": bool(full_matrices), "compute_uv": bool(compute_uv)}
    *results, _info = call_target(routines.GESDD, a, **options)
    return [results[1], results[0], results[2]] if compute_uv else results


def check_svd_support(
    platform: str, a: Array, *, compute_uv: Any, subset_by_index: Any, algorithm: Any, **_: Any
) -> str | None:
    on_cpu = ["DIVIDE_AND_CONQUER"] if platform == "cpu" else []
    return (
        _check_subset(subset_by_index, min(a.shape[-2:]))
        or _check_algorithm(algorithm, "DEFAULT", *on_cpu)
        or _check_size_limit(
            platform, Call.from_options(routines.GESDD, compute_uv=bool(compute_uv)), a
        )
    )


def lower_eig(
    platform: str,
    a: Array,
    *,
    compute_left_eigenvectors: Any,
    compute_right_eigenvectors: Any,
    **_: Any,
) -> list[Array]:
    left, right = bool(compute_left_eigenvectors), bool(compute_right_eigenvectors)
    return call_target(routines.GEEV, a, compute_vl=left, compute_vr=right)[:-1]


def check_eig_support(platform: str, a: Array, *, implementation: Any, **_: Any) -> str | None:
    return _check_algorithm(implementation, *["LAPACK"] if platform == "cpu" else [])


def lower_schur(platform: str, a: Array, *, compute_schur_vectors: Any, **_: Any) -> list[Array]:
    *factors, _w, _sdim, _info = call_target(
        routines.GEES, a, compute_v=bool(compute_schur_vectors)
    )
    return factors


def check_schur_support(platform: str, a: Array, *, sort_eig_vals: Any, **_: Any) -> str | None:
    return "jaxshim sorts only in jaxshim.lapack.gees" if sort_eig_vals else None


def lower_hessenberg(platform: str, a: Array) -> list[Array]:
    return call_target(routines.GEHRD, a)


def lower_tridiagonal(platform: str, a: Array, *, lower: Any) -> list[Array]:
    return call_target(routines.SYTRD, a, lower=bool(lower))


def lower_tridiagonal_solve(platform: str, *operands: Array, **_: Any) -> Array:
    return call_target(routines.GTSV, *operands)[0]


def check_tridiagonal_solve_support(
    platform: str, *operands: Array, perturb_singular: bool = False
) -> str | None:
    if perturb_singular:
        return "jaxshim does not perturb singular matrices"
    if platform == "cpu":
        return None
    *batch, n, k = operands[-1].shape
    if not _is_faster_than_cusparse(math.prod(batch), n, k, operands[-1].dtype.kind == "c"):
        return "the vendor's library is faster at this size and batch"
    return _check_on_device(platform, Call.from_options(routines.GTSV), *operands)


def _is_faster_than_cusparse(batch: int, n: int, k: int, is_complex: bool) -> bool:
    """Return whether the own kernel is faster, as measured on an H100.

    cuSPARSE processes all rows in parallel, where a team is sequential. But JAX passes it
    a whole batch in one call only if there is one right-hand side.
    """
    if k == 1 and batch > 1:
        return n <= (16 if is_complex else 64) and batch * n >= 2**20
    return n <= (64 if is_complex else 128) * batch


def _check_subset(subset: Any, count: int) -> str | None:
    return None if subset in (None, (0, count)) else "jaxshim computes no subset of the values"


def _check_algorithm(algorithm: Any, *supported: str) -> str | None:
    if algorithm is None or algorithm.name in supported:
        return None
    return f"the caller requested the algorithm {algorithm.name}"


def _check_on_device(platform: str, call: Call, *operands: Array) -> str | None:
    is_on_device = platform == "cpu" or uses_only_own_kernels(platform, call, *operands)
    return None if is_on_device else "at this size jaxshim would compute on the host"


def _check_size_limit(platform: str, call: Call, a: Array) -> str | None:
    """Past the size limit, the CPU's rule raises, but JAX's own may still work on a GPU."""
    return None if platform == "cpu" else call.get_size_error(platform, a.shape, a.dtype)


class Rule(NamedTuple):
    function: Callable[..., Any]
    # The parameters that `function` implements or can ignore. Any other could change the result.
    parameters: str = ""
    check_support: Callable[..., str | None] = lambda *_, **__: None


_RULES_BY_NAME = {
    "cholesky": Rule(lower_cholesky, "was_transposed"),
    "cholesky_update": Rule(lower_cholesky_update),
    "eig": Rule(
        lower_eig,
        "compute_left_eigenvectors compute_right_eigenvectors enable_eigvec_derivs implementation",
        check_eig_support,
    ),
    "eigh": Rule(
        lower_eigh,
        "lower sort_eigenvalues subset_by_index algorithm values_only",
        check_eigh_support,
    ),
    "geqrf": Rule(lower_geqrf),
    "hessenberg": Rule(lower_hessenberg),
    "householder_product": Rule(lower_householder_product),
    "lu": Rule(lower_lu),
    "lu_pivots_to_permutation": Rule(lower_lu_pivots_to_permutation, "permutation_size"),
    "ormqr": Rule(lower_ormqr, "left transpose", check_ormqr_support),
    "qr": Rule(lower_qr, "pivoting full_matrices use_magma r_only", check_qr_support),
    "schur": Rule(
        lower_schur, "compute_schur_vectors sort_eig_vals select_callable", check_schur_support
    ),
    "svd": Rule(lower_svd, "full_matrices compute_uv subset_by_index algorithm", check_svd_support),
    "triangular_solve": Rule(
        lower_triangular_solve, "left_side lower transpose_a conjugate_a unit_diagonal"
    ),
    "tridiagonal": Rule(lower_tridiagonal, "lower"),
    "tridiagonal_solve": Rule(
        lower_tridiagonal_solve, "perturb_singular", check_tridiagonal_solve_support
    ),
}
RULES = {compat.get_linalg_primitive(name): rule for name, rule in _RULES_BY_NAME.items()}
