"""The C library, as `make lib` installs it, from programs outside the checkout: make test-lib."""

import os
import re
import shutil
import subprocess

import matrices
import numpy as np
import pytest
from libraries import OPENBLAS, REFERENCE, REFERENCE_BLAS, WIDE, make_environment
from processes import TESTS, require_dependency, run_script

import jaxshim

pytestmark = [pytest.mark.library, pytest.mark.every_case]

ROOT = TESTS.parent
UNSET = ("PYTHONPATH", "JAXSHIM_LAPACK", "LD_LIBRARY_PATH")


def run_command(*command, check=True, feed=None, **environment):
    require_dependency(shutil.which(command[0]), command[0])
    kept = {name: value for name, value in os.environ.items() if name not in UNSET}
    finished = subprocess.run(
        command, env=kept | environment, input=feed, capture_output=True, text=feed is None
    )
    assert finished.returncode == 0 or not check, finished.stdout + finished.stderr
    return finished


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The installation prefix, which is moved after installation to test relocatability."""
    directory = tmp_path_factory.mktemp("installed")
    run_command("make", "-C", ROOT, "lib", f"PREFIX={directory}/first")
    return (directory / "first").rename(directory / "moved")


def assert_no_python(program, prefix):
    assert (
        "python" not in run_command("ldd", program, LD_LIBRARY_PATH=prefix / "lib").stdout.lower()
    )
    assert not re.search(r"\b_?Py[A-Z_]", run_command("nm", program).stdout)


@pytest.mark.parametrize("name", ["libjaxshim.so", "libjaxshim.a"])
def test_exports_are_the_headers_functions(prefix, name):
    options = ["--dynamic"] if name.endswith(".so") else ["--extern-only"]
    symbols = run_command("nm", *options, prefix / "lib" / name).stdout
    declared = re.findall(r"\b(jaxshim_\w+)\(", (prefix / "include/jaxshim.h").read_text())
    in_cython = re.findall(
        r"^cpu/lapack: .*? (\w+)\(", (TESTS / "signatures.txt").read_text(), re.M
    )
    assert sorted(re.findall(r"^\w+ \w (\S+)", symbols, re.MULTILINE)) == sorted(declared)
    assert set(declared) == {f"jaxshim_{name}" for name in ["targets", *in_cython]}
    assert not re.search(r"\b_?Py[A-Z_]", symbols)


def test_soname_and_version(prefix):
    assert "[libjaxshim.so.0]" in run_command("readelf", "-d", prefix / "lib/libjaxshim.so").stdout
    version = run_command("pkg-config", "--modversion", prefix / "lib/pkgconfig/jaxshim.pc").stdout
    assert version.strip() == jaxshim.__version__


def build_example(prefix, directory, *libraries):
    flags = run_command(
        "pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/jaxshim.pc"
    ).stdout
    source = shutil.copy(ROOT / "examples/c_host/normals.c", directory)
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-Wl,--as-needed"]
    run_command(
        "cc", *strict, source, *flags.split(), *libraries, "-lm", "-o", directory / "normals"
    )
    assert_no_python(directory / "normals", prefix)
    return directory / "normals"


def assert_correct_normals(finished):
    assert (
        float(re.fullmatch(r"10000 normals, each within (\S+) radians\n", finished.stdout)[1])
        < 1e-3
    )


@pytest.mark.parametrize("lapack", [REFERENCE, OPENBLAS, WIDE], ids=lambda x: x.parent.name)
def test_lapack_from_the_link_line_is_used(prefix, tmp_path, lapack):
    require_dependency(lapack.exists(), lapack)
    program = build_example(prefix, tmp_path, lapack)
    assert_correct_normals(run_command(program, LD_LIBRARY_PATH=prefix / "lib"))


def test_lapack_by_name_or_else_an_error(prefix, tmp_path):
    program = build_example(prefix, tmp_path)

    def run_example(**environment):
        return run_command(program, check=False, LD_LIBRARY_PATH=prefix / "lib", **environment)

    assert_correct_normals(run_example(JAXSHIM_LAPACK=make_environment(OPENBLAS)["JAXSHIM_LAPACK"]))
    assert "the program lacks spotrf" in run_example().stderr
    assert "which lacks spotrf" in run_example(JAXSHIM_LAPACK=REFERENCE_BLAS).stderr
    assert "which did not load" in run_example(JAXSHIM_LAPACK=tmp_path / "absent.so").stderr
    assert "JAXSHIM_ISA is 'mmx'" in run_example(JAXSHIM_ISA="mmx").stderr


def build_with_cmake(prefix, source, directory, *options):
    project = shutil.copytree(source, directory / "project")
    run_command("cmake", "-S", project, "-B", directory, f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    run_command("cmake", "--build", directory, "--parallel", "2")


def test_example_with_cmake_builds_and_runs(prefix, tmp_path):
    build_with_cmake(prefix, ROOT / "examples/c_host", tmp_path)
    assert_correct_normals(run_command(tmp_path / "normals"))


def test_cpp_threads_match_the_package_bitwise(prefix, tmp_path):
    """In lanes, and from the library. Its threads are off, since they change its rounding."""
    build_with_cmake(prefix, TESTS / "libjaxshim/host", tmp_path, f"-DLAPACK={OPENBLAS}")
    source = """
        import sys, numpy as np
        from jaxshim import lapack

        a = np.load(sys.argv[1])
        x = lapack.trsm(2 + 1j, lapack.potrf(a, lower=True).c, a, left_side=True, lower=True)
        print((x.tobytes() + lapack.syevd(a, lower=True, compute_v=False).w.tobytes()).hex())
    """
    for batch, n in [(100, 5), (1, 170)]:
        a = matrices.make_positive_definite((batch, n, n), "complex128")
        np.save(tmp_path / "a.npy", a)
        expected = run_script(
            source, tmp_path / "a.npy", OPENBLAS_NUM_THREADS="1", **make_environment(OPENBLAS)
        )
        for program in (tmp_path / "with_jaxshim", tmp_path / "with_static"):
            assert_no_python(program, prefix)
            finished = run_command(
                program, str(batch), str(n), feed=a.tobytes(), OPENBLAS_NUM_THREADS="1"
            )
            assert finished.stderr.split() == [b"success"] * 8
            assert finished.stdout == 8 * bytes.fromhex(expected.stdout)
    assert "libjaxshim" not in run_command("ldd", tmp_path / "with_static").stdout


@pytest.mark.parametrize("lapack", [OPENBLAS, WIDE], ids=lambda x: x.parent.name)
def test_every_function_matches_the_package_bitwise(prefix, lapack):
    source = """
        import sys, exports, matrices, numpy as np
        from entries import CALLS
        from jaxshim import lapack

        client = exports.CtypesClient(sys.argv[1])
        for call in CALLS:
            for dtype in exports.PREFIXES:
                for batch, n in [(37, 8), (1, 40)]:
                    a = matrices.make_invertible(batch, n, dtype)
                    b = matrices.make_random((batch, n, 2), dtype)
                    operands = [x.copy() if np.ndim(x) else x for x in call.entry.operands(a, b)]
                    expected = call.entry.call_routine(lapack, operands, call.options, scalar=2)
                    results = [x if x is None else np.full_like(x, 77) for x in expected]
                    assert exports.call_export(client, call, operands, results, scalar=2) == 0
                    np.testing.assert_equal(tuple(results), tuple(expected), f"{call} {dtype} {n}")
        assert client.dpotrf(True, -1, 3, 0, 0, 0) == 1
    """
    run_script(
        source, prefix / "lib/libjaxshim.so", OPENBLAS_NUM_THREADS="1", **make_environment(lapack)
    )


@pytest.mark.jax
def test_handlers_in_a_real_xla_run(prefix):
    source = """
        import ctypes, sys, jax, numpy as np

        class Target(ctypes.Structure):
            _fields_ = [("name", ctypes.c_char_p), ("handler", ctypes.CFUNCTYPE(None))]

        library = ctypes.CDLL(sys.argv[1])
        library.jaxshim_targets.restype = ctypes.POINTER(Target)
        for target in library.jaxshim_targets():
            if target.name is None:
                break
            jax.ffi.register_ffi_target(target.name.decode(), jax.ffi.pycapsule(target.handler))
            print(target.name.decode())

        a = np.random.default_rng(0).standard_normal((50_000, 4, 4), "float32")
        results = [jax.ShapeDtypeStruct(*x) for x in [(a.shape, "f4"), (a.shape[:1], "i4")]]
        solve = jax.ffi.ffi_call("jaxshim_gesv", results)
        x, info = map(np.asarray, solve(a, a))
        assert np.median(abs(x - np.eye(4))) < 1e-6 and not info.any()
        try:
            jax.block_until_ready(solve(a[:, :3], a))
        except (ValueError, jax.errors.JaxRuntimeError) as error:
            print(error, file=sys.stderr)
        assert not any(name.startswith("jaxshim") for name in sys.modules)
    """
    finished = run_script(
        source, prefix / "lib/libjaxshim.so", JAX_PLATFORMS="cpu", **make_environment(OPENBLAS)
    )
    expected = jaxshim.registrations("cpu").keys() - {"jaxshim_internal_region"}  # needs Python
    assert sorted(finished.stdout.split()) == sorted(expected)
    assert "jaxshim_gesv: operand 'a' has shape (50000, 3, 4)" in finished.stderr
