"""The short forms of fuzz_values.py and fuzz_frames.py."""

import paths
import pytest
from entries import ENTRIES
from fuzz_values import ROUTINES
from processes import HELPERS, run_python, run_script


def run_fuzzer(name, *arguments):
    """Return the numbers that the script `name` prints. Any other output fails the test."""
    finished = run_python(HELPERS / f"{name}.py", *arguments)
    assert finished.stderr == ""
    return [int(word) for word in finished.stdout.split()]


@pytest.fixture
def case_fraction(is_exhaustive):
    """The fraction of the fuzz cases to run."""
    return 1 if is_exhaustive else 0.3


@pytest.mark.parametrize("options", [[], ["--graded", "--plain"]], ids=["special", "graded"])
def test_fuzzed_values_in_lanes_and_library_are_accurate_or_flagged(options, case_fraction):
    cases = round(2000 * case_fraction)
    on_the_cpu = paths.ALL[: paths.ALL.index("library") + 1]
    assert run_fuzzer("fuzz_values", *on_the_cpu, f"--cases={cases}", *options) == [cases]


@pytest.mark.parametrize("options", [[], ["--graded", "--plain"]], ids=["special", "graded"])
def test_fuzzed_values_in_column_kernels_are_accurate_or_flagged(options, case_fraction):
    cases = round(500 * case_fraction)
    routines = ["--routines", *(name for name, entry in ENTRIES.items() if entry.has_columns)]
    assert run_fuzzer("fuzz_values", *paths.COLUMNS, *routines, f"--cases={cases}", *options) == [
        cases
    ]


def test_subnormal_row_among_ordinary_ones_is_accurate():
    """LAPACK's gesdd never returns on this if results are flushed to zero."""
    run_script(
        """
        import numpy as np, paths, ratios
        from jaxshim import lapack

        a = np.float32([[3.9e-39] * 5, [0, 1, 0, -1, 1], [0, 1, 2, 0, 1]])
        with paths.force_cpu_route("library"):
            ratios.assert_below(ratios.measure_svd(a, *lapack.gesdd(a)[:3]), ratios.SINGULAR_BOUND)
        """
    )


def test_huge_hermitian_matrix_on_which_lapack_does_not_converge():
    """LAPACK's heevd then writes up to n² entries past the eigenvalues."""
    run_script(
        """
        import numpy as np, paths, ratios
        from jaxshim import lapack

        n = 100
        for middle in np.geomspace(1e-2, 1e6, 17):
            a = np.diag([0] * (n - 4) + [1e23, middle, 1e-4], -1).astype(np.complex64)
            a[0, 0] = 3e29
            a += np.tril(a, -1).T
            with paths.force_cpu_route("library"):
                w, v, info = lapack.syevd(a, lower=True)
            if info == 0:
                ratios.assert_below(ratios.measure_eigh(a, w, v), ratios.EIGEN_BOUND)
            else:
                assert info > 0 and np.isnan(w).all() and np.isnan(v).all()
        """
    )


@pytest.mark.jax
def test_fuzzed_values_through_jax_are_accurate_or_flagged(case_fraction):
    cases = round(150 * case_fraction)
    assert run_fuzzer("fuzz_values", "jax", f"--cases={cases}") == [cases]


@pytest.mark.gpu
@pytest.mark.parametrize("routine", ROUTINES)
def test_fuzzed_values_on_the_gpu_are_accurate_or_flagged(routine):
    routes = ["cupy", "cupy-library"] + ["cupy-jacobi"] * (routine in ("syevd", "gesdd"))
    routes += ["cupy-thin"] * (routine == "gesdd")
    assert run_fuzzer("fuzz_values", *routes, "--cases=400", "--routines", routine) == [400]


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_fuzzed_call_frames_are_validated(platform, case_fraction):
    refused, accepted = run_fuzzer(
        "fuzz_frames", platform, f"--calls={round(4000 * case_fraction)}"
    )
    assert min(refused, accepted) > 500 * case_fraction
