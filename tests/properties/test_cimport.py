"""Another Cython module uses the public `.pxd` files."""

import importlib.util
import re
import shutil

import exports
import matrices
import numpy as np
import pytest
import ratios
from entries import CALLS
from numpy.testing import assert_allclose, assert_array_equal
from processes import HELPERS, PACKAGE_ROOT, TESTS, run_python, run_script

from jaxshim import lapack

SHAPES = [(19, 5), (1, 300), (3, 40)]


def build_client(name, directory):
    source = (HELPERS / "downstream" / f"{name}.pyx").read_text()
    (directory / f"{name}.pyx").write_text(
        source + exports.generate_wrappers(name.partition("_")[0])
    )
    run_python("-m", "Cython.Build.Cythonize", "-3i", f"{name}.pyx", cwd=directory, CFLAGS="-O0")
    (binary,) = directory.glob(f"{name}.*.so")
    specification = importlib.util.spec_from_file_location(name, binary)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def cpu_client(tmp_path_factory):
    return build_client("cpu_client", tmp_path_factory.mktemp("cpu"))


@pytest.fixture(scope="module", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def client(request, tmp_path_factory):
    """The client module, and the functions that copy to and from its device."""
    if request.param == "cpu":
        return request.getfixturevalue("cpu_client"), np.array, np.asarray
    import cupy

    return build_client("gpu_client", tmp_path_factory.mktemp("gpu")), cupy.array, cupy.asnumpy


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_export_matches_the_python_function(client, call):
    module, put, get = client
    for dtype in ("float32", "float64", "complex64", "complex128"):
        a, b = matrices.make_invertible(37, 8, dtype), matrices.make_random((37, 8, 2), dtype)
        operands = [put(x.copy()) if np.ndim(x) else x for x in call.entry.operands(a, b)]
        expected = call.entry.call_routine(lapack, operands, call.options, scalar=2)
        results = [x if x is None else put(np.full(x.shape, 77, x.dtype)) for x in expected]
        assert exports.call_export(module, call, operands, results, scalar=2) == 0
        for actual, expected_result in zip(results, expected, strict=True):
            if expected_result is not None:
                assert_array_equal(get(actual), get(expected_result))


def test_cholesky_solve_in_place_is_accurate(client):
    module, put, get = client
    for batch, n in SHAPES:
        a = matrices.make_positive_definite((batch, n, n), "float64")
        b = matrices.make_random((batch, n, 2), "float64")
        c, x, info = put(a), put(b), put(np.ones(batch, np.int32))
        assert module.cholesky_solve(c, x, 3, info) == 0
        assert_array_equal(get(info), 0)
        assert_allclose(get(c), np.linalg.cholesky(a), atol=1e-13)
        assert_allclose(get(x), 3 * np.linalg.solve(a, b), atol=1e-12)


def test_complex_lu_in_place_is_accurate(client):
    module, put, get = client
    for batch, n in SHAPES:
        a, b = (matrices.make_random((batch, n, k), "complex64") for k in (n, 2))
        indices = [np.ones(shape, np.int32) for shape in [(batch, n), (batch, n), batch]]
        arrays = [put(x) for x in (a, b, *indices)]
        assert module.factor_and_solve_lower(*arrays[:2], 1 + 2j, *arrays[2:]) == 0
        lu, x, pivots, permutation, info = map(get, arrays)
        assert_array_equal(info, 0)
        assert_array_equal(permutation, ratios.convert_pivots(pivots, n))
        ratios.assert_below(ratios.measure_lu(a, lu, pivots))
        lower = np.tril(lu, -1) + np.eye(n, dtype=lu.dtype)
        ratios.assert_below(ratios.measure_solve(lower, x, (1 + 2j) * b))


def test_update_and_solve_in_place_is_accurate(client):
    module, put, get = client
    for batch, n in SHAPES:
        a = matrices.make_positive_definite((batch, n, n), "float64")
        b = matrices.make_random((batch, n, 2), "float64")
        c, x, info = put(np.linalg.cholesky(a)), put(b), put(np.ones(batch, np.int32))
        assert module.update_and_solve(c, x, info) == 0
        assert_array_equal(get(info), 0)
        assert_allclose(get(c), np.linalg.cholesky(a + b @ b.mT), atol=1e-13)
        ratios.assert_below(ratios.measure_solve(get(c), get(x), b))


def test_qr_in_place_is_accurate(client):
    module, put, get = client
    for batch, n in SHAPES:
        a = matrices.make_random((batch, n + 2, n), "complex128")
        q = put(a)
        assert module.orthogonalize_columns(q, put(np.zeros((batch, n), a.dtype))) == 0
        assert_allclose(get(q), np.linalg.qr(a).Q, atol=1e-12)


def test_spectra_in_place(client):
    module, put, get = client
    for batch, n in SHAPES:
        a = matrices.make_positive_definite((batch, n, n), "float32")
        blank = np.zeros((batch, n), a.dtype)
        arrays = [put(x) for x in (a, blank, blank, np.ones(batch, np.int32))]
        assert module.compute_spectra(*arrays) == 0
        v, s, w, info = map(get, arrays)
        assert_array_equal(info, 0)
        ratios.assert_below(ratios.measure_eigh(a, w, v), ratios.EIGEN_BOUND)
        ratios.assert_below(ratios.measure_value_difference(a, w, s[:, ::-1]), ratios.EIGEN_BOUND)


def test_reductions_in_place(client):
    module, put, get = client
    for batch, n in SHAPES:
        a = matrices.make_random((batch, n, n), "float64")
        arrays = [put(a), *(put(np.zeros((batch, size))) for size in (n, n - 1, n - 1))]
        assert module.reduce_twice(*arrays) == 0
        for actual, expected in zip(
            arrays, lapack.sytrd(lapack.gehrd(a).a, lower=True), strict=True
        ):
            assert_allclose(get(actual), expected, atol=1e-6)


def test_schur_form_and_eigenvectors_in_place(client):
    module, put, get = client
    for batch, n in SHAPES:
        a = matrices.make_random((batch, n, n), "complex128")
        x, w, *codes = map(put, [a, a[:, 0], *np.ones((2, batch), np.int32)])
        assert module.compute_schur_eigenvectors(x, b"left", w, *codes) != 0
        assert module.compute_schur_eigenvectors(x, b"lhp", w, *codes) == 0
        t, _, _, sdim, info = lapack.gees(a, sort="lhp")
        assert_array_equal(list(map(get, codes)), [sdim, info])
        assert_allclose(t @ get(x), get(x) * get(w)[:, None], atol=1e-9)


def test_status_has_a_message(cpu_client):
    assert cpu_client.get_potrf_status(0, 3) == (0, "success")
    for batch, n, cause in [(-1, 3, "batch is -1"), (1, 2**31, "the limit of 2147483647")]:
        status, message = cpu_client.get_potrf_status(batch, n)
        assert status != 0
        assert cause in message


def test_gpu_client_builds_without_a_gpu(tmp_path):
    assert callable(build_client("gpu_client", tmp_path).cholesky_solve)


def test_released_signatures_are_kept():
    """Add new ones to the list; never change or remove a line."""
    declared = []
    for module in ("cpu/lapack", "gpu/solver"):
        text = (PACKAGE_ROOT / "jaxshim" / f"{module}.pxd").read_text()
        for signature in re.findall(r"^cdef ([^:#]*?\)) noexcept nogil", text, re.MULTILINE):
            declared.append(f"{module}: {' '.join(signature.split())}")
    assert sorted(declared) == (TESTS / "signatures.txt").read_text().splitlines()


@pytest.fixture(scope="module")
def example_package(tmp_path_factory):
    """The directory that `examples/whiten` was built in."""
    directory = tmp_path_factory.mktemp("example") / "whiten"
    shutil.copytree(TESTS.parent / "examples/whiten", directory)
    run_python("setup.py", "build_ext", "--inplace", "--parallel=2", cwd=directory, CFLAGS="-O0")
    return directory


@pytest.mark.parametrize("module", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_example_package_builds_and_runs(example_package, module):
    source = f"""
        import contextlib, sys, matrices, numpy as np
        from whiten.{module} import whiten

        stream, get = contextlib.nullcontext(), np.asarray
        if {module == "gpu"}:
            import cupy
            stream, get = cupy.cuda.Stream(non_blocking=True), cupy.asnumpy
        for batch, n in [(5001, 3), (3, 200), (0, 2)]:
            a, x = (matrices.make_positive_definite((batch, n, n), float, seed) for seed in (0, 1))
            expected = np.linalg.solve(np.linalg.cholesky(a), x)
            a[1:2], expected[1:2] = -1, np.nan
            with stream:
                np.testing.assert_allclose(get(whiten(a, x)), expected, atol=1e-12)
        print("jax" in sys.modules)
    """
    assert run_script(source, cwd=example_package, OMP_NUM_THREADS="4").stdout == "False\n"
