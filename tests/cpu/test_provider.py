"""JAXSHIM_LAPACK, with Debian's libraries, which .ci/run installs."""

import os
import re
import subprocess

import pytest
from libraries import OPENBLAS, OPENMP, REFERENCE, REFERENCE_BLAS, SUFFIXED, WIDE, make_environment
from processes import TESTS, require_dependency, run_python, run_script


def compile_library(directory, source, *linked):
    library = directory / "library.so"
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", library, "-xc", "-"]
    subprocess.run([*command, "-xnone", *linked], input=source, text=True, check=True)
    return str(library)


def wrap_library(directory, source, library):
    """Return the environment for `library`, with the functions in `source` overriding its own."""
    environment = make_environment(library)
    environment["JAXSHIM_LAPACK"] = compile_library(directory, source, library)
    environment["LD_LIBRARY_PATH"] += os.pathsep + str(library.parent)
    return environment


@pytest.mark.parametrize(
    "library",
    [REFERENCE, OPENBLAS, OPENMP, WIDE, SUFFIXED],
    ids=["reference", "pthreads", "OpenMP", "64-bit", "suffixed"],
)
@pytest.mark.parametrize(
    ("tests", "chosen"),
    [
        (["properties/test_accuracy.py", "routines/test_known_answers.py"], "library"),
        pytest.param(["routines"], "library and not 64 and not 128", marks=pytest.mark.thorough),
    ],
    ids=["briefly", "at length"],
)
def test_each_provider_is_accurate(library, tests, chosen):
    chosen += " and not (test_graded.py or test_structured.py or test_pivots.py)"
    if library in (REFERENCE, WIDE):  # whose own complex division gives Inf there
        chosen += " and not quotient_near_overflow"
    options = ["-q", "-x", "--exhaustive", "-p", "no:cacheprovider", "-k", chosen]
    files = [TESTS / name for name in tests]
    assert (
        " passed"
        in run_python("-m", "pytest", *options, *files, **make_environment(library)).stdout
    )


@pytest.mark.parametrize(
    ("library", "control"),
    [
        (REFERENCE, "no thread control and 32-bit"),
        (OPENBLAS, "a private copy of OpenBLAS and 32-bit"),
        (OPENMP, "OpenMP's thread control and 32-bit"),
        (SUFFIXED, "a private copy of OpenBLAS and 64-bit"),
    ],
)
def test_provider_is_named_and_replaces_scipy(library, control):
    source = "import sys, jaxshim; jaxshim.show_config(); print('scipy.linalg' in sys.modules)"
    report = run_script(source, **make_environment(library)).stdout
    assert f"{library}, with {control}" in report
    assert report.endswith("False\n")


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: [])(0)) < 2, reason="one core")
def test_openmp_is_serial_in_a_split_batch_and_under_load(tmp_path):
    """OpenBLAS is wrapped so that dpotrf's `info` is the number of threads that it may use."""
    spy = """
        int omp_get_max_threads(void), openblas_get_num_threads(void);
        void dpotrf_(char* uplo, int* n, double* a, int* lda, int* info) {
            *info = omp_get_max_threads() + 0 * openblas_get_num_threads();
        }
    """
    source = """
        import load, numpy as np
        from jaxshim import lapack
        from jaxshim.cpu import settings

        settings.set_load_statistics("")  # no load is reported
        for batch, n in [(1, 1000), (64, 300), (1, 1000)]:
            print(*np.unique(lapack.potrf(np.tile(np.eye(n), (batch, 1, 1))).info))
        settings.set_load_statistics("/proc/stat")
        with load.run_busy_processes():
            load.wait_until(lambda: lapack.potrf(np.eye(1000)).info == 1)
    """
    environment = wrap_library(tmp_path, spy, OPENMP)
    environment |= {"OMP_NUM_THREADS": "2", "JAXSHIM_NUM_THREADS": "2"}
    assert run_script(source, **environment).stdout.splitlines() == ["2", "1", "2"]


@pytest.mark.parametrize(
    "library", [REFERENCE, OPENBLAS, OPENMP], ids=["reference", "pthreads", "OpenMP"]
)
def test_large_matrix_runs_concurrently_with_a_split_batch(library):
    """Changing OpenBLAS's thread count under a caller frees buffers that it is using."""
    source = """
        from concurrent.futures import ThreadPoolExecutor
        import matrices, numpy as np
        from jaxshim import lapack

        def factor_matrix(shape):
            a = matrices.make_positive_definite(shape, "float64")
            return a, lapack.potrf(a).c

        def measure_max_error(case):
            a, alone = case
            return max(abs(lapack.potrf(a).c - alone).max() for _ in range(40))

        cases = [factor_matrix((700, 700)), factor_matrix((16, 200, 200))]
        print(np.max(list(ThreadPoolExecutor().map(measure_max_error, cases))))
    """
    assert float(run_script(source, **make_environment(library)).stdout) < 1e-12


def test_hosts_own_limit_on_threads_is_not_made_permanent():
    source = """
        import time
        import jax, jaxshim, matrices, threadpoolctl

        def get_thread_counts():
            return [library["num_threads"] for library in threadpoolctl.threadpool_info()]

        jaxshim.install()
        a = jax.numpy.asarray(matrices.make_positive_definite((8, 400, 400), "float32"))
        eigh = jax.jit(jax.numpy.linalg.eigh)
        jax.block_until_ready(eigh(a))
        before, running = get_thread_counts(), eigh(a)
        time.sleep(0.02)
        during = get_thread_counts()
        with threadpoolctl.threadpool_limits(1):
            jax.block_until_ready(running)
        print(before == during == get_thread_counts())
    """
    assert run_script(source, OPENBLAS_NUM_THREADS="2").stdout == "True\n"


@pytest.mark.parametrize(
    "fault",
    ["*info = 1", "vectors[0] = 0.0 / 0.0", "vectors[0] += 0.5"],
    ids=["info", "NaN", "skew"],
)
def test_divide_and_conquer_failure_falls_back(tmp_path, fault):
    spy = f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        typedef void Routine();
        void ilaver_(), *linked = ilaver_;
        void dgesdd_(P a, P b, P c, P d, P e, P f, double* vectors, P g, P h, P i, P j, int* lwork,
                     P k, int* info) {{
            ((Routine*)dlsym(RTLD_NEXT, "dgesdd_"))(a, b, c, d, e, f, vectors, g, h, i, j, lwork, k,
                                                    info, 1L);
            if (*lwork > 0) {fault};
        }}
        void dsyevd_(P a, P b, P c, double* vectors, P d, P e, P f, int* lwork, P g, P h,
                     int* info) {{
            ((Routine*)dlsym(RTLD_NEXT, "dsyevd_"))(a, b, c, vectors, d, e, f, lwork, g, h, info,
                                                    1L, 1L);
            if (*lwork > 0) {fault};
        }}
    """.replace("P ", "void* ")
    source = """
        import matrices, paths, ratios

        with paths.select_path("library") as library:
            for shape in [(40, 40), (30, 50), (200, 30)]:
                a = matrices.make_random((3, *shape), "float64")
                u, s, vh, info = library.gesdd(a, full_matrices=False)
                ratios.assert_below(ratios.measure_svd(a, u, s, vh), ratios.SINGULAR_BOUND)
            a = matrices.make_positive_definite((3, 40, 40), "float64")
            w, v, info = library.syevd(a)
            ratios.assert_below(ratios.measure_eigh(a, w, v), ratios.EIGEN_BOUND)
    """
    run_script(source, **wrap_library(tmp_path, spy, REFERENCE))


def get_import_error(**environment):
    """Return the ImportError's message. The error must recur on retry and leave JAX unchanged."""
    source = """
        import jax, jaxshim, pytest

        for attempt in (lambda: jaxshim.lapack.potrf([[1]]), lambda: jaxshim.install()):
            with pytest.raises(ImportError, match="JAXSHIM_LAPACK is") as error:
                attempt()
        assert jax.numpy.linalg.inv(2 * jax.numpy.eye(2))[0, 0] == 0.5
        print(error.value)
    """
    return run_script(source, **environment).stdout


def test_missing_library_is_reported(tmp_path):
    assert "did not load" in get_import_error(JAXSHIM_LAPACK=str(tmp_path / "absent.so"))


def test_library_without_lapack_is_rejected():
    assert "lacks spotrf" in get_import_error(**make_environment(REFERENCE_BLAS))


@pytest.mark.every_case
@pytest.mark.parametrize(
    ("other_library", "library", "bits"), [(REFERENCE, WIDE, 64), (WIDE, REFERENCE, 32)]
)
@pytest.mark.unsanitized  # which forbids deep binding
def test_loaded_library_with_another_integer_width(other_library, library, bits):
    """It is in the global scope, as in a program that is linked to it."""
    source = """
        import ctypes, sys, numpy as np

        for path, mode in zip(sys.argv[1:], [ctypes.RTLD_GLOBAL, ctypes.RTLD_LOCAL]):
            ctypes.CDLL(path, mode)
        from jaxshim import linalg
        from jaxshim.cpu import settings

        a = np.random.default_rng(0).standard_normal((300, 300))
        print(settings.PROVIDER, abs(linalg.pinv(a) - linalg.inv(a)).max() < 1e-8)
    """
    assert run_script(source, other_library, **make_environment(library)).stdout.endswith(
        f"{bits}-bit integers True\n"
    )
    if library == WIDE:  # which has by then been bound to `other_library`
        finished = run_script(
            source, other_library, library, check=False, **make_environment(library)
        )
        assert "mixes 32-bit and 64-bit integers" in finished.stderr


def test_scipy_that_was_built_with_wide_integers_is_supported():
    """Its capsules then lead to such a library."""
    require_dependency(WIDE.exists(), WIDE)
    source = """
        import ctypes, sys, jax.ffi, jaxshim, numpy as np
        from scipy.linalg import cython_blas, cython_lapack

        library = ctypes.CDLL(sys.argv[1])
        for capsules in (cython_blas.__pyx_capi__, cython_lapack.__pyx_capi__):
            for name in filter(lambda name: hasattr(library, f"{name}_"), capsules):
                capsules[name] = jax.ffi.pycapsule(library[f"{name}_"])
        jaxshim.show_config()
        jaxshim.cpu.settings.force_route("library")
        print(jaxshim.lapack.getrf(np.eye(200)[::-1]).pivots[:3].tolist())
    """
    report = run_script(source, WIDE).stdout
    assert re.search("SciPy .* and 64-bit integers", report)
    assert report.endswith("[199, 198, 197]\n")


def test_library_with_some_of_the_symbols_is_rejected(tmp_path):
    source = "void spotrf_64_(void) {} void dpotrf_64_(void) {} void cpotrf_(void) {}"
    assert "lacks cpotrf" in get_import_error(JAXSHIM_LAPACK=compile_library(tmp_path, source))


def test_integers_of_another_width_are_not_guessed(tmp_path):
    spy = """
        void dpotrf_(), *linked = dpotrf_;
        void dgetrf_(void* m, void* n, void* a, void* lda, short* pivots) { pivots[0] = 2; }
    """
    assert "neither 32 nor 64 bits" in get_import_error(**wrap_library(tmp_path, spy, REFERENCE))


@pytest.mark.every_case
@pytest.mark.parametrize(("library", "expected"), [(REFERENCE, [2, 1]), (WIDE, [3, 4])])
@pytest.mark.unsanitized
def test_workspace_of_a_size_too_large_to_compute(library, expected):
    """Workspace sizes, in matrices, are parsed from allocation errors. The arrays are unbacked."""
    source = """
        import mmap, re, resource, numpy as np, pytest
        from jaxshim.cpu.lapack import TARGETS

        n, MAP_NORESERVE = 50_000, 0x4000
        memory = mmap.mmap(-1, 24 * n * n, mmap.MAP_PRIVATE | MAP_NORESERVE, mmap.PROT_READ)
        a, u, vh = np.frombuffer(memory).reshape(3, n, n)
        s, info = np.empty(n), np.empty((), "int32")
        resource.setrlimit(resource.RLIMIT_AS, (len(memory) + 2**33, -1))
        for name, results in [("syevd", [s, u, info]), ("gesdd", [u, s, vh, info])]:
            with pytest.raises(MemoryError) as error:
                TARGETS[f"jaxshim_{name}"].run(name, [a], results, {})
            print(int(re.search("([0-9]+) bytes", str(error.value))[1]) / a.nbytes)
    """
    sizes = run_script(source, **make_environment(library)).stdout.split()
    assert list(map(float, sizes)) == pytest.approx(expected, abs=0.01)
