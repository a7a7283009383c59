"""Behaviour specific to the kernels that process one matrix at a time, along columns or rows."""

import sys

import matrices
import numpy as np
import paths
import pytest
import ratios
import scipy.linalg
from numpy.testing import assert_array_equal
from processes import run_script
from routines import test_gesdd, test_getrf, test_reductions, test_syevd, test_trsm
from routines.test_qr import compute_qr

from jaxshim import lapack

ROUTINES = {
    "qr": compute_qr,
    "full qr": lambda a: compute_qr(a, full_matrices=True),
    "gesdd": lapack.gesdd,
    "getrf": lapack.getrf,
    "syevd": lapack.syevd,
    "gehrd": lapack.gehrd,
    "sytrd": lapack.sytrd,
}


@pytest.fixture(params=paths.COLUMNS)
def columns(request):
    with paths.select_path(request.param) as path:
        yield path


def check_all_routines(path, a):
    for oblong in (a, a[:, :, : 1 + a.shape[-1] // 2], a[:, : 1 + a.shape[-1] // 2]):
        test_gesdd.check_gesdd(path, oblong, full_matrices=False)
        test_getrf.assert_factors(oblong, *path.getrf(oblong))
        ratios.assert_below(ratios.measure_qr(oblong, *path.call(compute_qr, oblong)))
    test_reductions.check_gehrd(path, a)
    for lower in (False, True):
        test_syevd.check_syevd(path, a + matrices.conjugate_transpose(a), lower)
        test_reductions.check_sytrd(path, a + matrices.conjugate_transpose(a), lower)


def test_every_length_of_the_last_vector_is_accurate(columns, dtype):
    for n in range(2, 20):
        check_all_routines(columns, matrices.make_random((2, n, n), dtype))


@pytest.mark.parametrize("n", [15, 16, 17, 32, 47, 83])
def test_every_form_of_substitution_around_a_block_is_accurate(columns, dtype, n):
    upper = test_trsm.make_well_conditioned((2, n, n), dtype)
    for form in test_trsm.FORMS:
        for k, alpha in [(1, 1), (3, -1.5)]:
            test_trsm.assert_solves(columns, upper, k, form, alpha)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("complex128", marks=pytest.mark.slow)])
def test_largest_size_is_accurate(columns, dtype):
    a = matrices.make_general_family(256, 256, dtype)[5::16]
    test_gesdd.check_gesdd(columns, a)
    test_getrf.assert_factors(a, *columns.getrf(a))
    test_syevd.check_syevd(columns, matrices.make_indefinite_family(256, dtype)[5::16])
    ratios.assert_below(ratios.measure_qr(a, *columns.call(compute_qr, a)))


def test_small_terms_are_accumulated_before_subtraction(columns):
    """Subtracted one by one, they would leave errors of over 15 ulps here."""
    ulp = np.finfo("float32").eps
    a = scipy.linalg.toeplitz(1 / np.arange(1, 701)).astype("float32")
    lu = ratios.widen_precision(columns.getrf(a).lu)
    assert abs((np.tril(lu, -1) + np.eye(700)) @ np.triu(lu) - a).max() < 5 * ulp

    upper = np.triu(0.1 + np.eye(512)).astype("float32")
    b = upper.sum(0, keepdims=True)
    assert (
        abs(ratios.widen_precision(columns.trsm(1, upper, b)) @ upper - b).max() < 5 * ulp * b.max()
    )


@pytest.mark.parametrize("routine", ROUTINES)
def test_workspace_carries_no_state_between_matrices(columns, dtype, routine):
    is_square = routine in ("syevd", "gehrd", "sytrd")
    for shape in [(19, 19)] if is_square else [(19, 19), (19, 7), (7, 19)]:
        a = np.tile(matrices.make_random(shape, dtype), (5, 1, 1))
        a[1], a[3] = np.nan, np.inf
        for x in columns.call(ROUTINES[routine], a):
            assert x[0].tobytes() == x[2].tobytes() == x[4].tobytes()


def test_nan_does_not_affect_earlier_columns(columns, dtype):
    a = matrices.make_random((21, 21), dtype)
    expected = columns.geqrf(a).a
    a[-1, 9] = np.nan
    assert_array_equal(columns.geqrf(a).a[:, :9], expected[:, :9])


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_sweep_that_starts_with_squares_near_underflow(columns, dtype):
    """Skipping its first rotation would stall the iteration, and flushing one square corrupt it."""
    generator, a = np.random.default_rng(0), np.zeros((2000, 6, 6), dtype)
    for offset in (0, 1):
        rows, shape = np.arange(1, 6 - offset), (2000, 5 - offset)
        exponents = generator.choice([-41, -62, -62], shape) + generator.uniform(-2, 2, shape)
        a[:, rows, rows + offset] = 2**exponents
    a[:, 0, 0] = 1
    test_gesdd.check_gesdd(columns, a)


@pytest.mark.jax
def test_route_follows_the_machines_cores_and_not_the_threads():
    """Lanes would leave all but one of many cores idle."""
    source = """
        import jax, jaxshim
        from jaxshim.cpu import settings

        settings.simulate_machine({}, {})
        for routine, shape in [("syevd", (16, 64, 64)), ("geev", (16, 64, 64)),
                               ("syevd", (16, 8, 8)), ("syevd", (256, 64, 64))]:
            a = jax.ShapeDtypeStruct(shape, "float32")
            print("matrices at a time" in jaxshim.explain(getattr(jaxshim.lapack, routine), a))
    """

    def detect_lane_routes(cores, threads):
        finished = run_script(source.format(cores, threads), JAX_PLATFORMS="cpu")
        return [word == "True" for word in finished.stdout.split()]

    assert detect_lane_routes(1, 64) == [True] * 4
    assert detect_lane_routes(16, 1) == detect_lane_routes(256, 64) == [False, False, True, True]


@pytest.mark.jax
def test_large_lu_uses_the_library_on_many_cores():
    source = """
        import jax, jaxshim
        from jaxshim.cpu import settings

        for cores, n in [(2, 60), (16, 60), (2, 2000), (16, 500)]:
            settings.simulate_machine(cores, 1)
            a = jax.ShapeDtypeStruct((n, n), "float64")
            print("LAPACK" in jaxshim.explain(jaxshim.lapack.getrf, a))
    """
    assert run_script(source, JAX_PLATFORMS="cpu").stdout.split() == ["False"] * 2 + ["True"] * 2


@pytest.mark.jax
@pytest.mark.skipif(sys.platform != "linux", reason="it sets the affinity")
def test_route_counts_only_the_cores_that_the_process_may_use():
    source = """
        import os
        os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
        import jax, jaxshim
        from jaxshim.cpu import settings

        a = jax.ShapeDtypeStruct((settings.get_lane_count(0), 128, 128), "float32")
        print(jaxshim.explain(jaxshim.lapack.syevd, a))
    """
    assert "matrices at a time" in run_script(source, JAX_PLATFORMS="cpu").stdout
