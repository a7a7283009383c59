import gc
import os
import re
from pathlib import Path

import pytest

os.environ.setdefault("JAXSHIM_CACHE_DIR", str(Path(__file__).parents[1] / "build/test-cache"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Tuning matrix products for speed would take most of the GPU tests' time.
os.environ.setdefault("XLA_FLAGS", "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false")
# Otherwise one worker's idle threads spin on another's core.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

import covering
import jax
import paths
import regions
from kinds import kind, torch  # noqa: F401 (fixtures)

import jaxshim
from jaxshim.gpu.runtime.library import get_unavailable_reason

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_enable_compilation_cache", False)  # whose keys take long to make
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_default_matmul_precision", "highest")


# Tests with one of these marks run only with the option of the same name.
OPT_IN = {
    "gpu": "need a GPU",
    "installation": "build and install the package",
    "library": "build the C library",
    "huge": "need 20 GiB of memory",
}


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run every case of every test")
    parser.addoption("--pairs", action="store_true", help="cover every pair of parameter values")
    parser.addoption("--programs", type=int, help="for each test of generated programs")
    parser.addoption("--first-seed", type=int, default=0, help="for those, to get other ones")
    parser.addoption("--oldest-python", help="a Python 3.12, to install the wheel on")
    parser.addoption("--free-threaded-python", help="a free-threaded Python, to build with")
    for name, need in OPT_IN.items():
        parser.addoption(f"--{name}", action="store_true", help=f"run the tests that {need}")


def pytest_configure(config):
    for name, need in OPT_IN.items():
        config.addinivalue_line("markers", f"{name}: tests that {need}")
    if config.getoption("--gpu") and (reason := get_unavailable_reason()):
        raise pytest.UsageError(f"--gpu: {reason}")
    if not (config.getoption("--exhaustive") or config.getoption("--gpu")):
        # Optimizing the code around jaxshim's calls would take most of the JAX tests' time.
        os.environ["XLA_FLAGS"] += " --xla_backend_optimization_level=0"
        os.environ["XLA_FLAGS"] += " --xla_cpu_parallel_codegen_split_count=1"
        os.environ["XLA_FLAGS"] += " --xla_llvm_disable_expensive_passes=true"


# Tests in which MKL, as JAXSHIM_LAPACK, is correct but differs from SciPy's library.
MKL_DIFFERS = {
    "test_reflectors_are_lapacks": "it reflects a column that is already clear",
    "test_triangular_input_is_unchanged": "it reflects a column that is already clear",
    "test_accuracy_near_overflow_and_underflow[lean": (
        "its gesvd has a shortcut for 3x3, which that route never takes"
    ),
    "test_long_columns_of_which_one_is_constant": "its sums round a little more",
    "test_result_is_independent_of_batch_neighbours": "its rounding depends on alignment",
    "test_repeated_matrices_give_identical_results": "its rounding depends on alignment",
    "test_converged_matrix_is_unchanged_by_further_sweeps": "its rounding depends on alignment",
    "test_nan_and_inf_propagate_only_within_their_matrix": "its rounding depends on alignment",
}


def pytest_runtest_setup(item):
    reason = MKL_DIFFERS.get(item.originalname) or MKL_DIFFERS.get(item.name.partition("-")[0])
    is_on_library = re.search(r"\[(library|lean)", item.name)
    if reason and is_on_library and "mkl" in os.environ.get("JAXSHIM_LAPACK", ""):
        pytest.skip(f"not on MKL: {reason}")


@pytest.hookimpl(trylast=True)  # so that it selects among the cases that -k and -m leave
def pytest_collection_modifyitems(config, items):
    excluded = {name for name in OPT_IN if not config.getoption(name)}
    is_quick = not config.getoption("--exhaustive")
    if is_quick:
        excluded |= {"slow", "thorough"}
    kept = [item for item in items if not any(map(item.get_closest_marker, excluded))]
    if is_quick:
        kept = covering.select_items(kept, config.getoption("--pairs"))
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every test
    gc.set_threshold(50_000)  # tracing makes millions of long-lived objects


def make_path_fixture(names):
    @pytest.fixture(params=names)
    def fixture(request):
        """`jaxshim.lapack` on one path to its arithmetic, with NumPy arrays in and out."""
        with paths.select_path(request.param) as path:
            yield path

    return fixture


globals().update({name: make_path_fixture(names) for name, names in paths.FIXTURES.items()})


@pytest.fixture(params=["float32", "float64", "complex64", "complex128"])
def dtype(request):
    return request.param


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """JAX's default device for the test."""
    with jax.default_device(jax.devices(request.param)[0]):
        yield jax.devices(request.param)[0]


@pytest.fixture(params=regions.BACKENDS)
def backend(request):
    """Where the test's fused regions run."""
    with regions.use_backend(request.param):
        yield request.param


@pytest.fixture
def is_exhaustive(pytestconfig):
    return pytestconfig.getoption("--exhaustive")


@pytest.fixture
def installed():
    with jaxshim.installed():
        yield
