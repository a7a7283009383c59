"""Each routine's fused result matches its single call, also on edge-case matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import paths
import pytest
from jax import lax
from regions import (
    MAX_ULPS,
    TARGET,
    assert_agree,
    force_fusion,
    get_device,
    list_targets,
    lower_function,
    use_backend,
)

import jaxshim
from jaxshim import lapack, linalg

pytestmark = pytest.mark.jax

ROUTINES = {
    "cholesky": lambda a: lax.linalg.cholesky_p.bind(a),
    "lu": lambda a: [lax.linalg.lu(x) for x in (a, a[:, :2], a[..., :2])],
    "triangular_solve": lambda a: [
        lax.linalg.triangular_solve(a, a[::1, ::-1], left_side=x, lower=y)
        for x in (False, True)
        for y in (False, True)
    ],
    "qr": lambda a: [
        lax.linalg.qr(x, full_matrices=y) for x in (a[:, :2], a[..., :2]) for y in (False, True)
    ],
    "eigh": lambda a: [lax.linalg.eigh(a, lower=x, symmetrize_input=False) for x in (False, True)],
    "svd": lambda a: [
        lax.linalg.svd(x, full_matrices=y) for x in (a[:, :2], a[..., :2]) for y in (False, True)
    ],
    "schur": lambda a: (
        lax.linalg.schur(a),
        lax.linalg.schur(a, compute_schur_vectors=False),
        [x for x in lapack.gees(a) if not jnp.iscomplexobj(x)],
    ),
    "hessenberg": lax.linalg.hessenberg,
    "tridiagonal": lambda a: [lax.linalg.tridiagonal(a, lower=x) for x in (False, True)],
    "potrf": lambda a: [lapack.potrf(a, lower=x) for x in (False, True)],
    "getrf": lapack.getrf,
    "trsm": lambda a: [lapack.trsm(x, a, a, trans_a=True, diag=x > 0) for x in (0, 0.5)],
    "orgqr": lambda a: lapack.orgqr(*lapack.geqrf(a)),
    "syevd": lambda a: [lapack.syevd(a, compute_v=x) for x in (False, True)],
    "gesdd": lambda a: [lapack.gesdd(a, compute_uv=x) for x in (False, True)],
    "gesv": lambda a: (lapack.gesv(a, a[..., :2]), linalg.inv(a)),
    "gtsv": lambda a: (
        lapack.gtsv(a[:, 0], a[..., 0], a[:, -1], a),
        lax.linalg.tridiagonal_solve(a[:, 0], a[..., -1], a[:, -1], a[..., :1]),
    ),
    "pivoted_qr": lambda a: (lapack.geqp3(a[:, :2]), lax.linalg.qr(a[..., :2], pivoting=True)),
    "ormqr": lambda a: [
        lax.linalg.ormqr(a, a[:, 0, :2] / 8, a, left=x, transpose=y)
        for x, y in [(True, True), (False, True), (False, False)]
    ],
    "pstrf": lambda a: [lapack.pstrf(a, lower=x) for x in (False, True)],
    "sytrf": lambda a: [
        (f := lapack.sytrf(a, lower=x), lapack.sytrs(*f[:2], a, lower=x)) for x in (False, True)
    ],
    "gbsv": lambda a: [lapack.gbsv(a, a[..., :2], kl=x) for x in (0, 1)],
    "pbtrf": lambda a: [
        (lapack.pbtrf(a[:, :2], lower=x), lapack.pbtrs(a[:, :2], a, lower=x)) for x in (False, True)
    ],
    "trsyl": lambda a: [
        lapack.trsyl(a, a[:, :2, :2], a[..., :2], trans_a=x, trans_b=not x, discrete=x)
        for x in (False, True)
    ],
    "cholesky_update": lambda a: [
        lapack.cholesky_update(a, a[..., :2] / 2, lower=x, downdate=y)
        for x in (False, True)
        for y in (False, True)
    ],
}


def make_edge_case_matrices(n, dtype):
    kind, random = np.finfo(dtype), np.random.default_rng(0)
    plain = random.standard_normal((n, n))
    definite = plain @ plain.T + np.eye(n)
    matrices = [plain, definite, -definite, 0 * plain, np.eye(n), np.diag(np.arange(n))]
    matrices += [definite * scale for scale in (kind.max / 100, kind.tiny * 100, kind.tiny / 100)]
    for bad in (np.nan, np.inf, -np.inf):
        for index in ((0, 0), (0, -1), (-1, 0), (-1, -1)):
            matrices.append(definite.copy())
            matrices[-1][index] = bad
    return np.array(matrices, dtype)


@pytest.mark.parametrize("routine", ROUTINES.values(), ids=ROUTINES)
def test_matrices_with_padded_rows(routine):
    with use_backend("cpu"):
        assert_same_as_the_single_call("cpu", routine, 24, "float64")


@pytest.mark.parametrize("routine", ROUTINES.values(), ids=ROUTINES)
@pytest.mark.parametrize(("n", "dtype"), [(3, "float32"), (6, "float64")])
def test_fused_result_matches_the_single_call(backend, routine, n, dtype):
    assert_same_as_the_single_call(backend, routine, n, dtype)


def assert_same_as_the_single_call(backend, routine, n, dtype):
    def run_function(a, keeps):
        return routine(jnp.where(keeps, a, 0))

    # The CPU's single calls are the host backend's reference, and propagate NaN differently.
    arguments = (
        make_edge_case_matrices(n, dtype)[: 6 if "host" in backend else None],
        np.ones((n, n), bool),
    )
    with force_fusion():
        fused = lower_function(run_function, *arguments)
    with jaxshim.installed(fuse=False), jax.default_device(get_device()):
        single = lower_function(run_function, *arguments)
    with paths.force_cpu_route("kernel"), paths.force_gpu_route("kernel"):
        actual, expected = (jax.device_get(x.compile()(*arguments)) for x in (fused, single))
    assert [x for x in list_targets(fused) if "cusparse" not in x] == [
        TARGET
    ]  # faster on few systems
    # A subnormal matrix has fewer significant bits, so its ulp is relatively larger.
    sizes = np.nan_to_num(abs(arguments[0]).max((1, 2)), nan=1)
    coarseness = np.maximum(np.finfo(dtype).tiny / np.where(sizes > 0, sizes, 1), 1)
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        for one, other, factor in zip(x, y, coarseness, strict=True):
            scale = abs(other[np.isfinite(other)]).max(initial=0) or 1
            pair = (np.asarray(z / scale if z.dtype.kind == "f" else z) for z in (one, other))
            assert_agree(*pair, max_ulps=MAX_ULPS * factor)
