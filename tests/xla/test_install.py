"""An unchanged JAX program after `install()`."""

import re

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import matrices
import numpy as np
import paths
import pytest
import ratios
from jax import export, lax
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_script

import jaxshim

pytestmark = pytest.mark.jax


def solve_least_squares(a, b):
    return jnp.linalg.lstsq(a, b)[0]


# Each takes positive definite matrices and right-hand sides.
PROGRAMS = {
    "cholesky": lambda a, b: jnp.linalg.cholesky(a),
    "cholesky_upper": lambda a, b: jsl.cholesky(a),
    "lu": lambda a, b: lax.linalg.lu(a[..., ::-1, :])[0],
    "oblong_lu": lambda a, b: lax.linalg.lu(b)[0],
    "solve": lambda a, b: jnp.linalg.solve(a[..., ::-1, :], b),
    "inv": lambda a, b: jnp.linalg.inv(a),
    "det": lambda a, b: jnp.linalg.det(a[..., ::-1, :] / 2),
    "lu_solve": lambda a, b: jsl.lu_solve(jsl.lu_factor(a[..., ::-1, :]), b),
    "cho_solve": lambda a, b: jsl.cho_solve(jsl.cho_factor(a), b),
    "solve_triangular": lambda a, b: jsl.solve_triangular(a, b, trans="C", lower=True),
    "solve_by_itself": lambda a, b: lax.linalg.triangular_solve(2 * a, 2 * a),
    "qr": lambda a, b: jnp.concatenate(jnp.linalg.qr(b), axis=-2),
    "square_qr": lambda a, b: jnp.concatenate(jnp.linalg.qr(a, mode="complete"), axis=-2),
    "eigvalsh": lambda a, b: jnp.linalg.eigvalsh(a),
    "eigenvectors": lambda a, b: abs(jnp.linalg.eigh(b.conj().mT @ b)[1]) ** 2,
    "singular_values": lambda a, b: jnp.linalg.svd(b, compute_uv=False),
    "pinv": lambda a, b: jnp.linalg.pinv(b.mT),
    "lstsq": lambda a, b: jnp.vectorize(solve_least_squares, signature="(m,n),(m,k)->(n,k)")(b, a),
}


def make_problem(batch, n, dtype):
    return matrices.make_positive_definite((*batch, n, n), dtype), matrices.make_random(
        (*batch, n, 3), dtype
    )


def compile_and_run(function, *arguments):
    compiled = jax.jit(function).lower(*arguments).compile()
    return compiled(*arguments), compiled.as_text()


def find_targets(text):
    """Return the custom call targets in `text`, except XLA's own for matrix products."""
    return set(re.findall(r'custom_call_target="(?!__cublas)([^"]+?)(?:_captured)?"', text))


def add_gradient(program):
    def compute_loss(a, b):
        result = program(a, b)
        return jnp.sum(jnp.abs(result) ** 2), result

    return jax.grad(compute_loss, argnums=(0, 1), has_aux=True)


def assert_matches_stock(function, arguments, tolerance):
    expected, stock_text = compile_and_run(function, *arguments)
    with jaxshim.installed():
        actual, text = compile_and_run(function, *arguments)
    assert "jaxshim_" not in "".join(find_targets(stock_text))
    assert any(target.startswith("jaxshim_") for target in find_targets(text))
    stock_solvers = r"lapack_|cusolver_|cu_lu|triangularSolve"
    assert not [target for target in find_targets(text) if re.search(stock_solvers, target)]
    loops = [line for line in text.splitlines() if " while(" in line]
    loops = [line for line in loops if "force_async_dispatch" not in line]
    assert all("/scatter" in line for line in loops)  # which XLA may expand into one
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert x.dtype == y.dtype
        assert_allclose(x, y, rtol=0, atol=tolerance * np.abs(y).max())


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
@pytest.mark.parametrize(
    ("batch", "n", "dtype"),
    [
        ((19,), 4, "float32"),
        ((2, 3), 7, "complex128"),
        ((), 70, "complex128"),
        ((3,), 80, "float64"),
    ],
)
def test_values_and_gradients_match_stock(device, program, batch, n, dtype):
    tolerance = 2000 * np.finfo(dtype).eps
    assert_matches_stock(add_gradient(program), make_problem(batch, n, dtype), tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize("k", [5, 16200])
@pytest.mark.parametrize("left_side", [False, True])
@pytest.mark.parametrize(("lower", "adjoint"), [(False, False), (False, True), (True, False)])
def test_one_large_triangle_matches_stock(k, left_side, lower, adjoint):
    """It is solved from whichever side is faster."""
    a = matrices.make_positive_definite((130, 130), "complex128")
    b = matrices.make_random((130, k) if left_side else (k, 130), "complex128")
    options = {"left_side": left_side, "lower": lower, "transpose_a": adjoint, "conjugate_a": True}
    assert_matches_stock(lambda a, b: lax.linalg.triangular_solve(a, b, **options), (a, b), 1e-12)


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)])
def test_vmap_scan_and_second_derivative_match_stock(device, in_axes):
    def compute_likelihood(a, b):
        c = jnp.linalg.cholesky(a)
        return jnp.sum(jsl.solve_triangular(c, b, lower=True) ** 2) + jnp.linalg.slogdet(a)[1]

    def compute_curvature(a, b):
        hessian = jax.hessian(lambda t: compute_likelihood(a + t * jnp.eye(5), b))
        return lax.map(hessian, jnp.arange(2.0))

    arguments = make_problem((6,), 5, "float64")
    arguments = [x if axis == 0 else x[0] for x, axis in zip(arguments, in_axes, strict=True)]
    expected = jax.vmap(compute_curvature, in_axes)(*arguments)
    with jaxshim.installed():
        actual, text = compile_and_run(jax.vmap(compute_curvature, in_axes), *arguments)
    assert {target.partition("_")[0] for target in find_targets(text)} == {"jaxshim"}
    assert_allclose(actual, expected, rtol=1e-11)


@pytest.mark.parametrize("shape", [(9, 5, 5), (9, 12, 6), (9, 6, 12), (3, 40, 40), (300, 300)])
def test_lu_gives_the_same_pivots_and_permutation(device, shape):
    a = matrices.make_random(shape, "float64")
    expected = lax.linalg.lu(a)
    with jaxshim.installed():
        actual = lax.linalg.lu(a)
    assert_allclose(actual[0], expected[0], atol=1e-9)
    assert_array_equal(actual[1], expected[1], strict=True)
    assert_array_equal(actual[2], expected[2], strict=True)


@pytest.mark.parametrize("mode", ["reduced", "complete", "r", "raw"])
@pytest.mark.parametrize("shape", [(9, 12, 6), (9, 6, 12), (70, 50), (50, 70)])
def test_qr_gives_the_same_factors_in_one_call(device, shape, mode):
    a = matrices.make_random(shape, "complex128")
    expected = jnp.linalg.qr(a, mode)
    with jaxshim.installed():
        actual, text = compile_and_run(lambda a: jnp.linalg.qr(a, mode), a)
    assert text.count('custom_call_target="jaxshim_') == 1
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-12, strict=True), actual, expected)


@pytest.mark.usefixtures("installed", "device")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [3, 300])
def test_cholesky_update_is_one_call(n, dtype):
    a, v = matrices.make_positive_definite((n, n), dtype), matrices.make_random((n,), dtype)
    before = np.linalg.cholesky(a, upper=True)
    after, text = compile_and_run(lax.linalg.cholesky_update, before, v)
    assert find_targets(text) == {"jaxshim_cholesky_update"}
    ratios.assert_below(
        ratios.measure_cholesky_update(before.T, v[:, None], np.asarray(after).T, False)
    )


@pytest.mark.usefixtures("installed", "device")
def test_householder_product_matches_numpy():
    a = matrices.make_random((9, 12, 6), "float64")
    reflectors, tau = jnp.linalg.qr(a, "raw")
    assert uses_jaxshim(lambda a: lax.linalg.householder_product(a, tau), a)
    assert_allclose(lax.linalg.householder_product(reflectors.mT, tau), np.linalg.qr(a).Q, 1e-10)


@pytest.mark.usefixtures("installed", "device")
@pytest.mark.parametrize("lower", [False, True])
def test_eigh_reads_one_triangle_and_follows_the_sign_rule(lower):
    a = matrices.make_positive_definite((9, 5, 5), "complex64")
    half = matrices.mask_unread_triangle(a, lower)
    v, w = map(np.asarray, lax.linalg.eigh(half, lower=lower, symmetrize_input=False))
    ratios.assert_below(ratios.measure_eigh(a, w, v), ratios.EIGEN_BOUND)
    ratios.assert_sign_rule(v)


NONSYMMETRIC = {
    "eig": lax.linalg.eig,
    "left_eig": lambda a: lax.linalg.eig(a, compute_right_eigenvectors=False),
    "eigvals_gradient": jax.grad(lambda a: jnp.sum(abs(jnp.linalg.eigvals(a)))),
    # Rounding decides the phases of complex Schur vectors.
    "schur": lambda a: list(map(abs, lax.linalg.schur(a))),
    "schur_form": lambda a: abs(lax.linalg.schur(a, compute_schur_vectors=False)[0]),
    "sqrtm": jnp.vectorize(lambda a: jsl.sqrtm(a + 20 * jnp.eye(len(a))), signature="(n,n)->(n,n)"),
    "hessenberg": lambda a: jsl.hessenberg(a, calc_q=True),
    "tridiagonal": lambda a: lax.linalg.tridiagonal(a + a.conj().mT),
    "upper_tridiagonal": lambda a: lax.linalg.tridiagonal(a + a.conj().mT, lower=False),
}
UNIQUE = {"eigvals_gradient", "sqrtm", "hessenberg", "tridiagonal", "upper_tridiagonal"}


@pytest.mark.parametrize("program", NONSYMMETRIC.values(), ids=NONSYMMETRIC)
@pytest.mark.parametrize(("shape", "dtype"), [((9, 5, 5), "float64"), ((40, 40), "complex128")])
def test_nonsymmetric_routines_match_stock_on_the_cpu(device, program, shape, dtype):
    """Stock JAX lacks most of these on a GPU."""
    a = matrices.make_random(shape, dtype)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(program)(a)
    with jaxshim.installed(), paths.force_cpu_route("library"), paths.force_gpu_route("library"):
        actual, text = jax.block_until_ready(compile_and_run(program, a))
    assert any(target.startswith("jaxshim_") for target in find_targets(text))
    assert not re.search("lapack_|cusolver_|cuhybrid_", "".join(find_targets(text)))
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-9, strict=True), actual, expected)


def compute_absolute_eigenpairs(a):
    w, *vectors = lax.linalg.eig(a)
    order = jnp.argsort(w.real + w.imag / 3)
    sorted_vectors = [abs(jnp.take_along_axis(v, order[:, None], -1)) for v in vectors]
    return jnp.take_along_axis(w, order, -1), sorted_vectors


@pytest.mark.parametrize(
    "program",
    [compute_absolute_eigenpairs, *(p for name, p in NONSYMMETRIC.items() if name in UNIQUE)],
)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_nonsymmetric_kernels_match_stock_in_all_that_is_unique(device, program, dtype):
    a = matrices.make_random((33, 5, 5), dtype)
    with jax.default_device(jax.devices("cpu")[0]):
        expected, _ = compile_and_run(program, a)
    with jaxshim.installed():
        actual, text = compile_and_run(program, a)
    assert any(target.startswith("jaxshim_") for target in find_targets(text))
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-9, strict=True), actual, expected)


def test_nan_and_inf_give_nan_without_hanging(device):
    finished = run_script(
        f"""
        import jax, jax.numpy as jnp, jaxshim

        jaxshim.install()
        jax.config.update("jax_default_device", {device.platform!r})
        for n in (3, 200):
            for value in (jnp.inf, jnp.nan):
                a = jnp.eye(n).at[0, 0].set(value) + 1
                results = [*jnp.linalg.svd(a), jnp.linalg.pinv(a), jnp.linalg.eigvalsh(a)]
                results.append(jnp.linalg.lstsq(a, jnp.ones(n))[0])
                results += [*jnp.linalg.eig(a), *jax.scipy.linalg.schur(a)]
                print(all(jnp.isnan(x).all() for x in results))
        """,
        timeout=120,
    )
    assert finished.stdout.split() == ["True"] * 4


@pytest.mark.usefixtures("installed")
def test_unsupported_options_keep_jaxs_rule():
    linalg, a = lax.linalg, matrices.make_positive_definite((4, 4), "float64")
    with jax.default_device(jax.devices("cpu")[0]):
        assert not uses_jaxshim(lambda a: linalg.svd(a, algorithm=linalg.SvdAlgorithm.QR))
        assert uses_jaxshim(lambda a: linalg.svd(a, algorithm=linalg.SvdAlgorithm.DEFAULT))
        assert uses_jaxshim(lambda a: linalg.eigh(a, subset_by_index=(0, 3)))
        with pytest.raises(NotImplementedError, match="subset_by_index"):
            linalg.eigh(a, subset_by_index=(0, 2))
        with pytest.raises(NotImplementedError, match="Jacobi"):
            linalg.eigh(a, implementation=linalg.EighImplementation.JACOBI)
        with pytest.raises(NotImplementedError, match="sort"):
            linalg.schur(a, sort_eig_vals=True)
        with pytest.raises(ValueError, match="Only the lapack implementation"):
            linalg.eig(a, implementation=linalg.EigImplementation.MAGMA)
        q, r, order = linalg.qr(a, pivoting=True)
    assert_allclose(q @ r, a[:, order], atol=1e-14)


@pytest.mark.usefixtures("installed")
def test_workspace_past_the_limit_is_refused_at_lowering():
    def lower_svd(*shape):
        a = jax.ShapeDtypeStruct(shape, "float32")
        return jax.jit(jnp.linalg.svd).trace(a).lower(lowering_platforms=("cpu",))

    assert "@jaxshim_gesdd" in lower_svd(50_000, 50_000).as_text()
    with pytest.raises(ValueError, match="past the limit of 2147483647"):
        lower_svd(100_000, 50_000)


@pytest.mark.parametrize("n", [3, 70, 120])
def test_failed_cholesky_is_nan_as_in_stock(device, n):
    a = matrices.make_positive_definite((3, n, n), "float32")
    a[1, 2, 2] = -1
    expected = jnp.linalg.cholesky(a)
    with jaxshim.installed():
        actual = jnp.linalg.cholesky(a)
    assert np.isnan(actual[1, 0, 0])
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.usefixtures("installed", "device")
@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (2, 3, 0), (2, 0, 3)])
def test_empty_shapes_are_supported(shape):
    lu, _, permutation = lax.linalg.lu(jnp.zeros(shape))
    assert lu.shape == shape
    assert_array_equal(permutation, np.tile(np.arange(shape[1]), (shape[0], 1)))
    square = jnp.zeros(shape[:2] + shape[1:2])
    assert jnp.linalg.cholesky(square).shape == square.shape
    assert jnp.linalg.solve(square, jnp.zeros(shape)).shape == shape
    assert jnp.linalg.eigh(square)[1].shape == square.shape
    identities = [np.tile(np.eye(size), (shape[0], 1, 1)) for size in shape[1:]]
    assert_array_equal(lax.linalg.qr(jnp.zeros(shape))[0], identities[0])
    u, _, vh = lax.linalg.svd(jnp.zeros(shape))
    assert_array_equal(u, identities[0])
    assert_array_equal(vh, identities[1])


@pytest.mark.usefixtures("installed", "device")
@pytest.mark.parametrize("n", [4, 120])
def test_inputs_are_not_modified(n):
    a, b = map(jnp.asarray, make_problem((), n, "float32"))
    before = np.array(a), np.array(b)
    for program in PROGRAMS.values():
        jax.jit(program)(a, b)
    assert_array_equal(a, before[0])
    assert_array_equal(b, before[1])


def uses_jaxshim(function=jnp.linalg.cholesky, a=None):
    return "@jaxshim_" in jax.jit(function).lower(np.eye(3) if a is None else a).as_text()


def test_install_is_idempotent_and_reaches_compiled_functions(monkeypatch):
    clears, clear = [], jax.clear_caches
    monkeypatch.setattr(jax, "clear_caches", lambda: clears.append(clear()))
    assert not uses_jaxshim()
    jaxshim.install()
    jaxshim.install()
    assert uses_jaxshim()
    jaxshim.uninstall()
    jaxshim.uninstall()
    assert not uses_jaxshim()
    assert len(clears) == 2


def test_installed_restores_the_state_it_found():
    with jaxshim.installed():
        with jaxshim.installed():
            jaxshim.uninstall()
        assert uses_jaxshim()
    with pytest.raises(KeyError), jaxshim.installed():
        raise KeyError
    assert not uses_jaxshim()


@pytest.mark.usefixtures("installed")
def test_other_dtypes_keep_jaxs_rule():
    a = jnp.eye(3, dtype=jnp.bfloat16)
    assert not uses_jaxshim(lambda a: lax.linalg.triangular_solve(a, a), a)


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("shape", ["5, 3, 3", "batch, 3, 3"])
def test_export_keeps_jaxs_rule(shape):
    specification = jax.ShapeDtypeStruct(export.symbolic_shape(shape), np.float32)
    exported = export.export(jax.jit(jnp.linalg.inv))(specification)
    assert "@jaxshim_" not in exported.mlir_module()
    a = matrices.make_positive_definite((5, 3, 3), "float32")
    assert_allclose(exported.call(a), np.linalg.inv(a), atol=1e-5)


def test_gpu_without_cupy_keeps_jaxs_rule_and_warns_once():
    finished = run_script("""
        import sys, warnings
        sys.modules["cupy"] = None
        import jax, jax.numpy as jnp, jaxshim, pytest

        warnings.simplefilter("always", RuntimeWarning)
        jaxshim.install()
        for function in (jnp.linalg.cholesky, jnp.linalg.inv):
            traced = jax.jit(function).trace(jax.ShapeDtypeStruct((4, 4), "float32"))
            assert "@jaxshim_" not in traced.lower(lowering_platforms=("cuda",)).as_text()
        with pytest.raises(NotImplementedError, match="JAX has no schur on cuda"):
            jax.jit(jax.lax.linalg.schur).trace(jnp.eye(2)).lower(lowering_platforms=("cuda",))
    """)
    assert finished.stderr.count("CuPy is not installed") == 1


def test_install_starts_no_backend():
    finished = run_script("""
        import sys
        import jax, jaxshim

        jaxshim.register()
        jaxshim.install()
        assert "cupy" not in sys.modules
        jax.config.update("jax_num_cpu_devices", 3)  # rejected once a backend has started
        print(len(jax.devices("cpu")), jax.numpy.linalg.inv(2 * jax.numpy.eye(2))[0, 0])
    """)
    assert finished.stdout.split() == ["3", "0.5"]


@pytest.mark.gpu
def test_small_gpu_calls_run_in_a_command_buffer(tmp_path):
    """In a new process, so that no kernel has been loaded."""
    source = """
        import jax, jax.numpy as jnp, jaxshim, numpy as np

        def program(a):
            factor = jnp.linalg.cholesky(jnp.linalg.inv(a))
            return jnp.linalg.svdvals(jnp.linalg.qr(factor).R), jnp.linalg.eigvalsh(a)

        jaxshim.install(fuse=False)
        for scale in (1, 2, 3):
            a = jnp.tile(scale * jnp.array([[2.0, 1], [1, 2]]), (scale % 2 + 99, 1, 1))
            singular_values, eigenvalues = jax.jit(program)(a)
            np.testing.assert_allclose(eigenvalues[-1], [scale, 3 * scale], 1e-5)
            np.testing.assert_allclose(singular_values**-2, eigenvalues, 1e-5)
    """
    run_script(source, XLA_FLAGS=f"--xla_dump_to={tmp_path} --xla_dump_hlo_module_re=jit_program")
    if "cuda" in str(jax.devices("gpu")[0]):
        thunks = next(tmp_path.glob("*thunk_sequence_after_thunk_passes*")).read_text()
        assert "CommandBuffer" in thunks
        assert not re.search(r"^\d+: kCustomCall", thunks, re.MULTILINE)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 90, 60), "float64"), ((9, 3, 5), "complex64")])
@pytest.mark.parametrize(
    "factor",
    [
        lambda a: jnp.linalg.qr(a, mode="r"),
        lambda a: jnp.linalg.qr(a, mode="complete").R,
        lambda a: jsl.qr(a, mode="r", pivoting=True),
    ],
    ids=["reduced", "complete", "pivoted"],
)
def test_qr_outside_a_region_forms_no_unused_q(device, factor, shape, dtype):
    a = jax.device_put(matrices.make_random(shape, dtype), device)
    assert_matches_stock(factor, [a], 200 * np.finfo(dtype).eps)
    with jaxshim.installed():
        assert "qr_without_q" in jax.jit(factor).lower(a).as_text()
        assert "qr_without_q" not in jax.jit(jnp.linalg.qr).lower(a).as_text()


@pytest.mark.parametrize(("shape", "dtype"), [((60, 60), "float64"), ((9, 5, 5), "complex64")])
def test_upper_cholesky_factor_is_not_transposed_twice(device, shape, dtype):
    a = matrices.mask_unread_triangle(matrices.make_positive_definite(shape, dtype), False, False)
    a = jax.device_put(a, device)
    assert_matches_stock(jsl.cholesky, [a], 200 * np.finfo(dtype).eps)
    expected = jsl.cholesky(-a)
    with jaxshim.installed():
        assert_array_equal(np.isnan(jsl.cholesky(-a)), np.isnan(expected))
        for lower in (False, True):
            text = jax.jit(jsl.cholesky, static_argnums=1).lower(a, lower).as_text()
            assert ("lower = true" in text) == lower


@pytest.mark.parametrize(("shape", "dtype"), [((200, 200), "float64"), ((9, 3, 3), "complex64")])
def test_eigvalsh_outside_a_region_computes_no_vectors(installed, shape, dtype):
    a = jax.device_put(matrices.make_positive_definite(shape, dtype), jax.devices("cpu")[0])
    assert "compute_v = false" in jax.jit(jnp.linalg.eigvalsh).lower(a).as_text()
    assert "compute_v = false" not in jax.jit(jnp.linalg.eigh).lower(a).as_text()
    ratios.assert_below(
        ratios.measure_value_difference(
            *map(np.asarray, (a, jnp.linalg.eigvalsh(a), np.linalg.eigvalsh(a)))
        ),
        ratios.EIGEN_BOUND,
    )
