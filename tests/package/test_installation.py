"""Each way to install jaxshim, into a clean environment. These take minutes: make test-install."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from processes import TESTS, require_dependency

ROOT = TESTS.parent
SHIPPED = ["*.py", "*.pyi", "*.pxd", "*.h", "*.cu", "*.cuh", "py.typed"]
MAIN_JOB = """
import jax, jax.numpy as jnp, jaxshim
from whiten.cpu import whiten

jaxshim.install()
a = jnp.ones((1000, 3, 3)) + jnp.eye(3)
assert "@jaxshim_" in jax.jit(jnp.linalg.eigh).lower(a).as_text()
assert jnp.allclose(jnp.linalg.eigvalsh(a), jnp.array([1, 1, 4]))
assert whiten([[[4]]], [[[6]]]).item() == 3
print(jaxshim.__path__[0])
"""
THREADED_JOB = """
import sys
from concurrent.futures import ThreadPoolExecutor
import jaxshim, numpy as np

def is_inverted(seed):
    a = np.random.default_rng(seed).random((500, 6, 6)) + 6 * np.eye(6)
    return np.allclose(jaxshim.linalg.inv(a) @ a, np.eye(6))

jaxshim.install()
print(all(ThreadPoolExecutor(8).map(is_inverted, range(200))), sys._is_gil_enabled())
"""


def run_command(*command, cwd):
    excluded = ("PYTHONPATH", "XLA_FLAGS", "MAKEFLAGS")
    environment = {k: v for k, v in os.environ.items() if k not in excluded}
    finished = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def list_shipped_files(package):
    return {path.relative_to(package) for pattern in SHIPPED for path in package.rglob(pattern)}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A clone of the last commit."""
    directory = tmp_path_factory.mktemp("clone")
    run_command("git", "clone", "--quiet", ROOT, ".", cwd=directory)
    return directory


@pytest.fixture(scope="module")
def wheel(clone):
    run_command("make", "wheel", f"PYTHON={sys.executable}", cwd=clone)
    (path,) = (clone / "dist").iterdir()
    return path


def get_interpreter(config, option):
    require_dependency(config.getoption(option), f"{option}=PATH")
    return Path(config.getoption(option)).absolute()


def install_and_run(interpreter, requirement, clone, directory):
    """Run the main job in a new environment outside the checkout, and return its interpreter."""
    run_command(interpreter, "-m", "venv", "clean", cwd=directory)
    python = directory / "clean/bin/python"
    install = [python, "-m", "pip", "install", "--no-compile"]
    run_command(*install, requirement, "Cython>=3.1", "setuptools>=77", cwd=directory)
    example = shutil.copytree(clone / "examples/whiten", directory / "example")
    run_command(*install, "--no-build-isolation", example, cwd=directory)

    package = Path(run_command(python, "-c", MAIN_JOB, cwd=directory).strip())
    assert package.is_relative_to(directory / "clean")
    assert (
        list_shipped_files(clone / "jaxshim")
        <= list_shipped_files(package)
        <= list_shipped_files(ROOT / "jaxshim")
    )
    assert "instruction set:" in run_command(python, "-m", "jaxshim", "config", cwd=directory)
    return python


@pytest.mark.installation
def test_wheel_runs_on_this_python(wheel, clone, tmp_path):
    assert re.fullmatch(r"jaxshim-.+-cp312-abi3-manylinux.+\.whl", wheel.name)
    install_and_run(sys.executable, wheel, clone, tmp_path)


@pytest.mark.installation
def test_wheel_runs_on_the_oldest_python(wheel, clone, tmp_path, pytestconfig):
    interpreter = get_interpreter(pytestconfig, "--oldest-python")
    python = install_and_run(interpreter, wheel, clone, tmp_path)
    assert run_command(python, "--version", cwd=tmp_path).startswith("Python 3.12.")


@pytest.mark.installation
@pytest.mark.slow
def test_free_threaded_build_leaves_the_gil_disabled(clone, tmp_path, pytestconfig):
    interpreter = get_interpreter(pytestconfig, "--free-threaded-python")
    python = install_and_run(interpreter, f"git+file://{clone}", clone, tmp_path)
    assert run_command(python, "-c", THREADED_JOB, cwd=tmp_path) == "True False\n"


@pytest.mark.installation
@pytest.mark.slow
@pytest.mark.parametrize("form", ["sdist", "git"])
def test_install_from_source_builds_and_runs(form, clone, tmp_path):
    requirement = f"git+file://{clone}"
    if form == "sdist":
        run_command(sys.executable, "-m", "build", "--sdist", "--outdir=dist", clone, cwd=tmp_path)
        (requirement,) = tmp_path.glob("dist/*.tar.gz")
    install_and_run(sys.executable, requirement, clone, tmp_path)


@pytest.mark.every_case
@pytest.mark.parametrize(("variable", "language"), [("CC", "C"), ("CXX", "C++17")])
@pytest.mark.parametrize(
    "command",
    [
        ["make", "test", f"PYTHON={sys.executable}"],
        [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-index", "."],
    ],
    ids=["make", "pip"],
)
def test_missing_compiler_is_reported_before_any_work(command, variable, language, tmp_path):
    for name in ("Makefile", "README.md", "pyproject.toml", "setup.py", "toolchain.py"):
        shutil.copy(ROOT / name, tmp_path)
    environment = os.environ | {variable: "absent-compiler", "MAKEFLAGS": ""}
    finished = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert finished.returncode != 0
    assert f"needs a {language} compiler, but {variable}=absent-compiler" in finished.stderr
    assert len(finished.stderr.splitlines()) < 25
    assert not (tmp_path / ".venv").exists()


def compile_for_arm(*options):
    compiler = "aarch64-linux-gnu-g++"
    require_dependency(shutil.which(compiler), compiler)
    setup = runpy.run_path(ROOT / "setup.py")
    command = [compiler, "-Wall", "-Werror", "-I.", *setup["COMMON_FLAGS"], *setup["SIMD_FLAGS"]]
    command += ["-DJAXSHIM_BUILD=baseline", "-DJAXSHIM_TABLES=jaxshim_baseline", *options]
    command += ["-include", "jaxshim/cpu/simd/float_mode.h"]
    sources = setup["VECTOR_CODE"].values()
    return "".join(run_command(*command, source, cwd=ROOT) for source in sources)


@pytest.mark.installation
def test_vector_code_is_valid_on_arm():
    assert compile_for_arm("-fsyntax-only") == ""


@pytest.mark.installation
@pytest.mark.slow
def test_vector_code_builds_for_arm():
    assert re.search(r"fmls\s+v\d+\.4s", compile_for_arm("-S", "-o-"))  # on four lanes at once
