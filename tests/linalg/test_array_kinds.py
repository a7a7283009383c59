"""`jaxshim.linalg` on every kind of array, against NumPy and SciPy."""

import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import matrices
import numpy as np
import paths
import pytest
import ratios
import scipy.linalg
from kinds import assert_close, map_over_batch
from matrices import conjugate_transpose
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_script

from jaxshim import lapack, linalg
from jaxshim.linalg._forwarding import CupyFallbacks


def roll_rows(a):
    """Return `a` with its rows rolled: non-Hermitian, with an odd or an even permutation."""
    return np.roll(a, 1, -2)


# A function of a module, of positive definite matrices and of right-hand sides.
AS_IN_NUMPY = {
    "cholesky": lambda m, a, b: (m.cholesky(a), m.cholesky(a, upper=True)),
    "det": lambda m, a, b: (m.det(b), m.det(b[0]), *m.slogdet(b)),
    "eigvalsh": lambda m, a, b: (
        m.eigvalsh(b),
        m.eigvalsh(b, "U"),
        m.eigh(b, UPLO="U").eigenvalues,
    ),
    "inv": lambda m, a, b: (m.inv(a), m.solve(a, b), m.solve(a[0], b), m.solve(a, b[0, 0])),
    "qr": lambda m, a, b: (*m.qr(b[..., :2]), m.qr(b[..., :2], "complete").R, m.qr(b, mode="r")),
    "raw qr": lambda m, a, b: m.qr(b[..., :2], mode="raw"),
    "svdvals": lambda m, a, b: (m.svdvals(b), m.svd(b[:, :2]).S, m.svd(b, compute_uv=False)),
    "pinv": lambda m, a, b: (m.pinv(a[..., :2]), m.pinv(a[:, :2]), m.pinv(b, rtol=0.4)),
    "hermitian": lambda m, a, b: (m.svd(b, hermitian=True).S, m.pinv(a + b / 8, hermitian=True)),
    "cond": lambda m, a, b: [m.cond(a, p) for p in (None, -2, 1, -1, np.inf, "fro", "nuc")],
    "forwarded": lambda m, a, b: (
        m.matrix_power(a, 3),
        m.multi_dot([a[0], b[0], a[1]]),
        m.trace(a),
        m.outer(a[0, 0], b[0, 0]),
        m.matrix_norm(b),
        m.vector_norm(b, ord=1),
        m.vecdot(a, b),
    ),
}


@pytest.mark.every_case
@pytest.mark.parametrize("case", AS_IN_NUMPY.values(), ids=AS_IN_NUMPY)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_results_are_numpys(kind, case, dtype):
    a = matrices.make_positive_definite((37, 4, 4), dtype)
    b = roll_rows(a) + matrices.make_random(a.shape, dtype) / 8
    actual = kind.call(lambda a, b: case(linalg, a, b), a, b)
    for x, expected in zip(actual, case(np.linalg, a, b), strict=True):
        assert_close(x, np.asarray(expected))


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (1, 1)])
@pytest.mark.parametrize(
    "name",
    [
        "cholesky",
        "det",
        "slogdet",
        "eigh",
        "eigvalsh",
        "eig",
        "eigvals",
        "inv",
        "qr",
        "svd",
        "svdvals",
        "pinv",
        "polar",
        "expm",
    ],
)
def test_empty_and_tiny_shapes_match_numpy(name, shape):
    a = np.full(shape, 4.0)
    reference = {"polar": lambda a: (a / 4, a), "expm": np.exp}.get(name) or getattr(
        np.linalg, name
    )
    for x, y in zip(*map(jax.tree.leaves, (getattr(linalg, name)(a), reference(a))), strict=True):
        assert_allclose(x, y)
        assert x.shape == y.shape


def test_eigenvectors_and_singular_vectors_are_accurate(kind, dtype):
    a, b = matrices.make_positive_definite((5, 4, 4), dtype), matrices.make_random((5, 4, 4), dtype)
    ratios.assert_below(ratios.measure_eigh(a, *kind.call(linalg.eigh, a)), ratios.EIGEN_BOUND)
    ratios.assert_below(ratios.measure_svd(b, *kind.call(linalg.svd, b)), ratios.SINGULAR_BOUND)
    w, v = kind.call(linalg.eig, b)
    ratios.assert_below(ratios.measure_eigenvectors(b, w, v), 20)
    assert_close(np.sort(abs(kind.call(linalg.eigvals, b))), np.sort(abs(w)))


def test_functions_that_numpy_lacks(kind, dtype):
    a, b = (
        matrices.make_positive_definite((37, 4, 4), dtype),
        matrices.make_random((37, 4, 2), dtype),
    )
    c, x = np.linalg.cholesky(a), np.linalg.solve(a, b)
    assert_close(kind.call(lambda c, b: linalg.cho_solve((c, True), b), c, b), x)
    assert_close(
        kind.call(lambda c, b: linalg.cho_solve((c, False), b), conjugate_transpose(c), b), x
    )
    assert_close(linalg.cho_solve((c, np.ones(len(c), bool)), b), x)
    updated = np.linalg.cholesky(a + b @ conjugate_transpose(b))
    assert_close(kind.call(linalg.cholesky_update, c, b, lower=True), updated)
    assert_close(kind.call(linalg.cholesky_downdate, updated, b, lower=True), c)
    assert_close(kind.call(linalg.funm_hermitian, a, lambda w: 1 / w), np.linalg.inv(a))
    for x, y in zip(
        kind.call(linalg.polar, b), zip(*map(scipy.linalg.polar, b), strict=True), strict=True
    ):
        assert_close(x, np.stack(y))


@pytest.mark.parametrize("trans", [0, "T", 2])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit_diagonal", [False, True])
def test_solve_triangular_matches_scipy(kind, trans, lower, unit_diagonal):
    a, b = (
        matrices.make_invertible(3, 4, "complex128"),
        matrices.make_random((3, 4, 2), "complex128"),
    )
    options = {"trans": trans, "lower": lower, "unit_diagonal": unit_diagonal}
    expected = map_over_batch(scipy.linalg.solve_triangular)(a, b, **options)
    a = matrices.mask_unread_triangle(a, lower, unit_diagonal)
    assert_close(kind.call(linalg.solve_triangular, a, b, **options), expected)
    assert_close(kind.call(linalg.solve_triangular, a, b[0, :, 0], **options)[0], expected[0, :, 0])


@pytest.mark.parametrize(("m", "n", "rank"), [(7, 3, 3), (7, 3, 2), (3, 7, 3), (4, 4, 1)])
def test_least_squares_matches_numpy(kind, dtype, m, n, rank):
    a = matrices.make_random((40, m, rank), dtype) @ np.eye(rank, n, dtype=dtype)[:, ::-1]
    a[..., :rank, -rank:] += 4 * np.eye(rank)
    b = matrices.make_random((40, m, 2), dtype)
    x, squares, ranks, s = kind.call(linalg.lstsq, a, b)
    assert_close(x, map_over_batch(lambda a, b: np.linalg.lstsq(a, b)[0])(a, b))
    assert_allclose(squares, (abs(a @ x - b) ** 2).sum(-2), rtol=1e-4, atol=1e-9)
    assert_array_equal([ranks, kind.call(linalg.matrix_rank, a)], rank)
    assert_close(s, np.linalg.svdvals(a))
    for actual, expected in zip(
        linalg.lstsq(a[0], b[0, :, 0]), np.linalg.lstsq(a[0], b[0, :, 0]), strict=True
    ):
        assert np.shape(actual) == np.shape(expected)


def test_rank_cutoffs_are_applied(kind):
    a = np.array([np.diag([4, 1, 1e-3]), np.diag([1, 1e-20, 0])])
    assert_array_equal(kind.call(linalg.matrix_rank, a), [3, 1])
    assert_array_equal(kind.call(linalg.matrix_rank, a, 2), [1, 0])
    assert_array_equal(
        kind.call(lambda a, r: linalg.matrix_rank(a, rtol=r), a, np.array([0.1, 0])), [2, 2]
    )
    assert_allclose(kind.call(linalg.pinv, a, 0.01)[0], np.diag([0.25, 1, 0]))
    assert kind.call(linalg.matrix_rank, a[1, 2]) == 0
    for rcond in (-1, np.array(-1.0), 0, 1):
        assert_allclose(kind.call(linalg.lstsq, a[1], np.ones(3), rcond)[0], [1, 0, 0])
    with pytest.raises(ValueError, match="pinv: rcond and rtol are both given"):
        kind.call(linalg.pinv, a, 0.1, rtol=0.1)


def compute_taylor_exponential(a):
    """Return exp(`a`) by Taylor series with scaling and squaring. SciPy is less accurate.

    exp(a) - I is squared, so that adding the identity loses no digits.
    """
    term = rest = a = a / 2**30
    for k in range(2, 12):
        term = term @ a / k
        rest = rest + term
    for _ in range(30):
        rest = rest @ rest + 2 * rest
    return rest + np.eye(a.shape[-1])


def test_exponential_at_every_norm_is_accurate(kind, dtype):
    """Skew matrices keep it bounded, and the triangular one has powers far below its norm's."""
    half, norms = (
        matrices.make_random((40, 4, 4), dtype),
        np.geomspace(1e-9, 100, 40)[:, None, None],
    )
    a = ((half - conjugate_transpose(half) + half / (1 + norms)) * norms).astype(dtype)
    a[0], a[1] = 0, np.diag([1, -1, 0, 0.5]) + 1e6 * np.eye(4, k=3)
    a[2] = np.diag([-1e8, -1, -30, 0.5]) + np.eye(4, k=1)
    expected = compute_taylor_exponential(a.astype(np.promote_types(dtype, np.longdouble)))
    for x, y, norm in zip(kind.call(linalg.expm, a), expected, norms.flat, strict=True):
        assert_close(x, y.astype(dtype), ulps=20 * (1 + norm))


def test_exponential_that_decays_is_accurate(kind, dtype):
    a = matrices.make_random((4, 4), dtype) / 4
    assert_close(
        kind.call(linalg.expm, a - 40 * np.eye(4, dtype=dtype)),
        scipy.linalg.expm(a) * np.exp(-40).item(),
        400,
    )


def test_ill_conditioned_line_fit_in_single_precision_is_accurate():
    """NumPy's cutoffs are those of double precision."""
    a = np.stack([np.arange(1990, 2025), np.ones(35)], -1, dtype="float32")
    b = a @ np.float32([2, -3000])
    assert_allclose(linalg.lstsq(a, b)[0], np.float32([2, -3000]), rtol=1e-6, strict=True)
    assert_close(linalg.pinv(a), np.linalg.pinv(a))


def test_exponential_of_nonfinite_input_is_nan(kind):
    a = np.array([[[np.nan]], [[np.inf]], [[-1e5]], [[0]]])
    assert_array_equal(kind.call(linalg.expm, a).ravel(), [np.nan, np.nan, 0, 1])


@pytest.mark.parametrize("route", ["kernel", "library"])
@pytest.mark.every_case
def test_determinants_and_products_on_each_route_match_numpy(route, dtype):
    with paths.force_cpu_route(route):
        for m, n, k in [(1, 1, 1), (3, 3, 3), (5, 2, 7), (33, 33, 9)]:
            a, b = (
                roll_rows(matrices.make_positive_definite((41, m, m), dtype)),
                matrices.make_random((41, n, k), dtype),
            )
            assert_close(linalg.det(a), np.linalg.det(a))
            for x, y in zip(linalg.slogdet(2 * a), np.linalg.slogdet(2 * a), strict=True):
                assert_close(x, y)
            b[:, range(min(n, k)), range(min(n, k))] += 8
            assert_close(linalg.pinv(b), np.linalg.pinv(b))


@pytest.mark.parametrize("shape", [(5, 5), (2, 3, 1, 1), (70, 33, 33), (0, 3, 3), (2, 0, 0)])
def test_determinants_match_numpys(kind, shape, dtype):
    a = matrices.make_random(shape, dtype) / 4
    actual = kind.call(linalg.det, a), *kind.call(linalg.slogdet, a)
    for x, y in zip(actual, (np.linalg.det(a), *np.linalg.slogdet(a)), strict=True):
        tolerance = np.finfo(dtype).eps ** 0.5 * 10
        assert_allclose(x, y, rtol=tolerance, atol=tolerance / 1000, strict=True)


def test_determinant_near_overflow_and_underflow_is_accurate(kind, dtype):
    huge = np.finfo(dtype).max / 4
    a = np.array(
        [np.diag(x) for x in ([huge, huge, -1 / huge, 2 / huge], [huge, huge, 1, 1], [1, 0, 1, 1])],
        dtype,
    )
    a[0, 2:, 2:] *= 8  # so that XLA does not flush them
    det = kind.call(linalg.det, a)
    assert_allclose(det[::2], [-128, 0], rtol=1e-6)
    assert np.isinf(det[1]) or (dtype.startswith("complex") and np.isnan(det[1]))
    sign, logabsdet = kind.call(linalg.slogdet, a)
    assert_allclose(sign, [-1, 1, 0], rtol=1e-6)
    assert_allclose(logabsdet, [np.log(128), 2 * np.log(huge), -np.inf], rtol=1e-5)


FAILURES = {
    "Singular matrix": [
        linalg.inv,
        lambda a: linalg.solve(a, a),
        lambda a: linalg.solve_triangular(a, a),
    ],
    "Matrix is not positive definite": [linalg.cholesky],
    "Eigenvalues did not converge: the matrix has NaN": [linalg.eigvalsh, linalg.eigvals],
    "SVD did not converge: the matrix has NaN": [linalg.svdvals, linalg.pinv],
}


@pytest.mark.every_case
@pytest.mark.parametrize("message", FAILURES)
def test_failure_follows_the_array_library_convention(kind, message):
    a = np.tile(np.eye(2), (3, 4, 1, 1))
    a[1, 2] = a[2, 0] = np.nan if "NaN" in message else 0
    for function in FAILURES[message]:
        if kind.error is None:
            is_finite = np.isfinite(kind.call(function, a)).reshape(12, -1).all(-1)
            assert_array_equal(np.flatnonzero(~is_finite), [6, 8])
            continue
        with pytest.raises(kind.error, match=rf": {message}.*index \(1, 2\) .* 1 more"):
            kind.call(function, a)


def test_condition_never_raises(kind):
    a = np.array([np.eye(2), np.ones((2, 2)) * [1, 0], np.zeros((2, 2)), np.full((2, 2), np.nan)])
    for p in (None, 1):
        assert_array_equal(kind.call(linalg.cond, a, p), [1, np.inf, np.inf, np.nan])


def test_one_matrix_gives_numpys_scalars_and_errors():
    assert type(linalg.det([[2]])) is type(linalg.cond([[2]])) is np.float64
    with pytest.raises(linalg.LinAlgError, match=r"^inv: Singular matrix$"):
        linalg.inv([[0]])
    with pytest.raises(np.linalg.LinAlgError, match=r"inv: a has shape \(2, 3\)"):
        linalg.inv(np.ones((2, 3)))


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_numpys_matrix_class_is_kept():
    a = np.array([[2.0, 1], [1, 2]]).view(np.matrix)
    w, v = linalg.eigh(a)
    assert_allclose([linalg.inv(a) * a, v * np.diag(w) * v.T], [np.eye(2), a], atol=1e-15)


def test_any_layout_gives_the_same_result():
    a = matrices.make_positive_definite((40, 3, 3), "float64")
    for function in (linalg.det, linalg.expm, linalg.pinv, lambda x: linalg.solve(x, a)):
        for other in (np.asfortranarray(a), a.astype(">f8"), a[::-1].copy()[::-1], a.tolist()):
            assert_allclose(function(other), function(a), rtol=1e-13, strict=True)


def test_lapack_takes_tensors(torch):
    a = torch.from_numpy(matrices.make_positive_definite((3, 4, 4), "complex64"))
    c, info = lapack.potrf(a.mH, lower=True)  # which is a lazy view
    assert (c.dtype, info.dtype) == (torch.complex64, torch.int32)
    assert torch.allclose(
        lapack.trsm(torch.tensor(2), c, a, left_side=True, lower=True), 2 * c.mH, atol=1e-5
    )
    assert lapack.syevd(a, compute_v=False).v is None


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_unsupported_tensors_are_rejected(torch):
    a = torch.eye(2, requires_grad=True)
    for function in (linalg.inv, lapack.potrf):
        with pytest.raises(TypeError, match="a requires a gradient"):
            function(a)
    with pytest.raises(TypeError, match="the result of f requires a gradient"):
        linalg.funm_hermitian(a.detach(), lambda w: w * a[0, 0])
    with pytest.raises(TypeError, match=r"inv: a (requires a gradient|is not a plain array)"):
        torch.func.jvp(linalg.inv, (a.detach(),), (a.detach(),))
    with torch.no_grad():
        assert torch.equal(linalg.inv(a), a)
    for tensor, cause in [
        (torch.eye(2, dtype=torch.bfloat16), "a is not a plain array"),
        (torch.eye(2).to_sparse(), "a is not a plain array"),
        (torch.eye(2, dtype=torch.half), "a has dtype float16"),
        (torch.eye(2, device="meta"), "a is on meta"),
    ]:
        with pytest.raises(TypeError, match=f"inv: {cause}"):
            linalg.inv(tensor)
    with pytest.raises(TypeError, match=r"b has type .*, expected a tensor"):
        linalg.solve(torch.eye(2), jnp.ones(2))


def test_contiguous_input_is_not_copied(torch):
    import tracemalloc

    a = matrices.make_positive_definite((20_000, 4, 4), "float64")
    for x in (a, torch.from_numpy(a)):
        linalg.det(x)
        tracemalloc.start()
        linalg.det(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert a.nbytes / 16 <= peak < a.nbytes / 8


def test_linalg_works_under_xarray_and_dask():
    import xarray

    a = xarray.DataArray(matrices.make_positive_definite((6, 50, 3, 3), "float32"), dims=[*"tyij"])
    w = xarray.apply_ufunc(
        pickle.loads(pickle.dumps(linalg.eigvalsh)),
        a.transpose("i", "y", "j", "t").chunk(t=2),
        input_core_dims=[["i", "j"]],
        output_core_dims=[["k"]],
        dask="parallelized",
        dask_gufunc_kwargs={"output_sizes": {"k": 3}},
    )
    assert_close(w.transpose("t", "y", "k").to_numpy(), np.linalg.eigvalsh(a))
    assert pickle.loads(pickle.dumps(linalg.norm)) is linalg.norm


def test_numpy_arrays_never_import_jax():
    source = """
        import inspect, sys, numpy as np
        from jaxshim import linalg

        a = np.eye(3)
        others = {"cho_solve": [(a, True), a], "funm_hermitian": [a, np.exp]}
        for name in "cholesky_update cho_solve eig expm funm_hermitian lstsq polar sqrtm".split():
            parameters = inspect.signature(function := getattr(linalg, name)).parameters
            arguments = others.get(name, [a, a / 2][: 1 + bool({"b", "v"} & {*parameters})])
            function(*arguments, **{"lower": True} if "v" in parameters else {})
        print(linalg.norm(a, 1), *(name in sys.modules for name in ("jax", "torch", "cupy")))
    """
    assert run_script(source).stdout.split() == ["1.0", "False", "False", "False"]


def test_call_releases_the_gil():
    a, interval = matrices.make_random((2000, 24, 24), "float64"), sys.getswitchinterval()
    sys.setswitchinterval(100)  # so that only a call that releases the GIL loses it
    try:
        with ThreadPoolExecutor(1) as pool:
            assert not pool.submit(linalg.eigvals, a).done()
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize("n", [24, 300])
def test_signal_interrupts_a_long_batch(threads, n):
    """Only what was computed before the signal has been written."""
    source = f"""
        import signal, numpy as np, pytest
        from jaxshim import linalg
        from jaxshim.cpu.lapack import TARGETS

        a = np.tile(np.random.default_rng(0).standard_normal(({n}, {n})), (2**25 // {n}**2, 1, 1))
        w, info = np.empty(a.shape[:2], complex), np.full(len(a), 77, "int32")
        signal.signal({signal.SIGALRM}, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        with pytest.raises(KeyboardInterrupt):
            TARGETS["jaxshim_geev"].run("geev", [a], [w, info], {{"compute_vr": False}})
        print(info[0], info[len(a) // 4], info[-1], linalg.det([[2]]))
    """
    assert run_script(source, JAXSHIM_NUM_THREADS=threads).stdout.split() == [
        "0",
        "77",
        "77",
        "2.0",
    ]


def test_cupy_fallbacks_match_numpy():
    a = matrices.make_random((4, 3, 3), "complex128")
    for name, arguments, options in [
        ("diagonal", [a], {"offset": 1}),
        ("trace", [a], {"offset": -1}),
        ("multi_dot", [[a[0, 0], a[1], a[2]]], {}),
        ("vecdot", [a, a[0]], {"axis": -2}),
        ("matrix_norm", [a], {"ord": 1, "keepdims": True}),
        ("vector_norm", [a], {"axis": (2, 0), "ord": 3, "keepdims": True}),
        ("vector_norm", [a], {}),
    ]:
        own, numpys = (
            getattr(x, name)(*arguments, **options) for x in (CupyFallbacks(np), np.linalg)
        )
        assert_close(np.asarray(own), np.asarray(numpys))
