"""The real drivers and kernels, with the HIP vendor table, on a double of AMD's libraries."""

import functools
import itertools
from pathlib import Path

import amd
import libraries
import matrices
import numpy as np
import paths
import pytest
import ratios
import stand_in
from entries import ENTRIES, TEAMS
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_script
from routines import (
    test_cholesky_update,
    test_gees,
    test_geev,
    test_gesdd,
    test_getrf,
    test_gtsv,
    test_qr,
    test_reductions,
    test_syevd,
    test_trsm,
)

import jaxshim
from jaxshim.gpu.runtime import cupy_runtime

STRUCTURED = [entry for entry in ENTRIES.values() if entry.gpu_shapes is TEAMS]


@pytest.fixture(scope="session")
def loaded(tmp_path_factory):
    double = libraries.Libraries()
    stand_in.install_fake_cupy(double, tmp_path_factory.mktemp("rocm"))
    return double


@pytest.fixture
def hip(loaded):
    """Device 3 is current meanwhile, and the arrays are on device 0."""
    loaded.calls.clear(), loaded.faults.clear(), loaded.statuses.clear()
    loaded.device, loaded.counts_bytes = 3, False
    yield loaded
    assert not loaded.faults, loaded.faults[0]
    assert (loaded.device, loaded.blocks) == (3, {})


@pytest.fixture
def library(hip):
    with paths.select_path("cupy-library") as path:
        yield path


def check_potrf(path, dtype, n):
    for lower, a in enumerate(np.split(matrices.make_hermitian_family(n, dtype)[::4], [1])):
        c, info = path.potrf(matrices.mask_unread_triangle(a, lower), lower=lower)
        assert_array_equal(info, 0)
        ratios.assert_below(ratios.measure_cholesky(a, c, lower))


def check_trsm(path, dtype, n):
    for form in test_trsm.FORMS if n > 32 else test_trsm.FORMS[-1:]:
        for upper in np.split(test_trsm.make_triangles(n, dtype)[3:8], [1]):
            test_trsm.assert_solves(path, upper, 3, form, alpha=2)


def check_getrf(path, dtype, n):
    a = matrices.make_general_family(n, n, dtype)[::5]
    test_getrf.assert_factors(a, *path.getrf(a))


def check_gesv(path, dtype, n):
    a, b = (
        matrices.make_nonsingular_family(n, n, dtype).astype(dtype),
        matrices.make_random((17, n, 2), dtype),
    )
    ratios.assert_below(ratios.measure_solve(a, path.gesv(a, b).x, b))


def check_gtsv(path, dtype, n):
    for k in (1, 3):
        test_gtsv.test_residual_ratio_is_within_bound(path, dtype, n, k)


def check_qr(path, dtype, n):
    a = matrices.make_general_family(n + 2, n, dtype)
    factors, tau = path.geqrf(a)
    ratios.assert_below(
        ratios.measure_qr(a, path.orgqr(test_qr.pad_reflectors(factors), tau), np.triu(factors))
    )


def check_syevd(path, dtype, n):
    a = matrices.make_indefinite_family(n, dtype)[::2]
    w, alone = test_syevd.check_syevd(path, a), path.syevd(a, lower=True, compute_v=False).w
    ratios.assert_below(ratios.measure_value_difference(a, w, alone), ratios.EIGEN_BOUND)


def check_gesdd(path, dtype, n):
    a = matrices.make_general_family(n + 2, n, dtype)[::2]
    s = test_gesdd.check_gesdd(path, a)
    if path.name in ("cupy-library", "cupy-thin"):
        test_gesdd.check_gesdd(path, a.mT.copy(), full_matrices=False)
        alone = path.gesdd(a, compute_uv=False).s
        ratios.assert_below(ratios.measure_value_difference(a, s, alone), ratios.SINGULAR_BOUND)


def check_reductions(path, dtype, n):
    test_reductions.check_gehrd(path, matrices.make_general_family(n, n, dtype))
    test_reductions.check_sytrd(
        path, matrices.make_indefinite_family(n, dtype), lower=dtype[0] == "f"
    )


def check_nonsymmetric(path, dtype, n):
    for check in (test_geev.check_geev, test_gees.check_gees):
        check(path, matrices.make_nonsymmetric_family(n, dtype))


def check_update(path, dtype, n):
    c = test_cholesky_update.compute_factor(matrices.make_positive_definite((5, n, n), dtype))
    v = test_cholesky_update.make_downdate_vectors(c, 2)
    test_cholesky_update.assert_updates(path, c, v, lower=True, downdate=True)


@pytest.mark.parametrize(
    ("check", "n", "symbol"),
    [
        (check_potrf, 65, "potrfBatched"),
        (check_trsm, 33, "trsmBatched"),
        (check_gesv, 33, "trsmBatched"),
        (check_qr, 7, "gqr"),
        (check_syevd, 7, "evd"),
        (check_gesdd, 7, "gesvd"),
        (check_reductions, 7, "trd"),
        (check_nonsymmetric, 5, "hipMemcpyDtoHAsync"),
    ],
)
def test_library_path_meets_the_ratios(hip, library, dtype, check, n, symbol):
    check(library, dtype, n)
    assert any(call.endswith(symbol) for call in hip.calls)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("route", "check", "n"),
    [
        *(
            ("cupy", check, 9)
            for check in (
                check_potrf,
                check_trsm,
                check_getrf,
                check_gesv,
                check_qr,
                check_syevd,
                check_gesdd,
                check_update,
            )
        ),
        *(("cupy", check, 35) for check in (check_potrf, check_getrf)),
        ("cupy", check_reductions, 9),
        ("cupy", check_nonsymmetric, 5),
        ("cupy", check_gtsv, 16),
        ("cupy-library", check_update, 70),
        ("cupy-jacobi", check_syevd, 7),
        ("cupy-jacobi", check_gesdd, 6),
        ("cupy-jacobi", check_gesdd, 5),  # which is padded
        ("cupy-thin", check_gesdd, 6),
    ],
)
def test_own_kernel_on_a_wide_wavefront_is_accurate(hip, route, check, n, dtype):
    with paths.select_path(route) as path:
        check(path, dtype, n)
    assert not [call for call in hip.calls if call.startswith(("hipblas", "hipsolver"))]


@pytest.mark.parametrize(("dtype", "n", "team"), [("float32", 5, 1), ("complex128", 9, 4)])
@pytest.mark.parametrize("entry", STRUCTURED, ids=lambda entry: entry.name)
def test_structured_kernel_matches_the_cpu(hip, entry, dtype, n, team):
    a = matrices.make_random((11, n, n), dtype)
    a = a @ matrices.conjugate_transpose(a) if entry.is_definite else a
    operands = entry.operands(a, a[::-1])
    for values in itertools.product(*entry.varied.values()):
        options = dict(zip(entry.varied, values, strict=True))
        with paths.select_path("cupy") as path, paths.force_gpu_route("kernel", team):
            actual = entry.call_routine(path, operands, options)
        for x, y in zip(actual, entry.call_routine(jaxshim.lapack, operands, options), strict=True):
            assert_allclose(x, y, atol=np.finfo(dtype).eps ** 0.5 * np.nanmax(abs(y), initial=1))
    assert "hipMemcpyDtoHAsync" not in hip.calls


def test_large_lu_and_its_pivots_are_accurate(hip, library):
    a = matrices.make_random((1, 40, 70_000), "float32")
    lu, pivots, info = library.getrf(a)
    test_getrf.assert_factors(a, lu, pivots, info)
    assert "hipblasSgemm" in hip.calls
    assert_array_equal(
        library.lu_pivots_to_permutation(pivots, 40), ratios.convert_pivots(pivots, 40)
    )


def test_thin_matrices_pass_the_guards(library):
    test_qr.test_columns_of_very_different_scales_are_accurate(library, 2, 2501)
    test_gesdd.check_gesdd(
        library, matrices.make_random((2, 5, 1100), "float32"), full_matrices=False
    )


def test_workspace_counted_in_bytes_is_supported(hip, library):
    hip.counts_bytes = True
    for check, n in [
        (check_potrf, 65),
        (check_qr, 7),
        (check_syevd, 7),
        (check_gesdd, 7),
        (check_reductions, 7),
    ]:
        check(library, "float64", n)


def has_same_mantissas(x, y):
    """Return whether `x` and `y` differ only in exponents. The guard scales by a power of two."""
    return np.array_equal(np.frexp(x)[0], np.frexp(y)[0])


@pytest.mark.parametrize("n", [11, 513])  # the second is redone on the host
@pytest.mark.parametrize("fault", [None, "value", "vector", "info"])
@pytest.mark.parametrize(("dtype", "lower"), [("float32", False), ("complex128", True)])
def test_incorrect_eigenpairs_are_recomputed(library, monkeypatch, dtype, lower, fault, n):
    """The null vectors are interchangeable, so only their orthogonality reveals the fault."""
    given, lapack = [], libraries.get_lapack_function
    error = 2 * ratios.EIGEN_BOUND * n * np.finfo(dtype).eps

    def run_faulty_syevd(a, **options):
        w, v, _ = lapack("syevd", a.dtype)(a, **options)
        w[-1] *= 1 + 2 * error * (fault == "value")
        v[:, 0] += v[:, 1] * 2 * error * (fault == "vector")
        given.append(w)
        return w, v, int(fault == "info")

    monkeypatch.setattr(libraries, "get_lapack_function", lambda *_: run_faulty_syevd)
    half = matrices.make_random((1, n, 5), dtype)
    a = half @ matrices.conjugate_transpose(half)
    w = test_syevd.check_syevd(library, a, lower)
    assert has_same_mantissas(w, given) == (fault is None)


@pytest.mark.parametrize("fault", [None, "one", "pair"])
@pytest.mark.parametrize(("dtype", "lower"), [("float32", True), ("complex128", False)])
def test_incorrect_eigenvalues_are_recomputed(library, monkeypatch, dtype, lower, fault):
    """The pair keeps the trace."""
    a, given, lapack = (
        matrices.make_positive_definite((1, 11, 11), dtype),
        [],
        libraries.get_lapack_function,
    )

    def run_faulty_syevd(a, **options):
        w, v, info = lapack("syevd", a.dtype)(a, **options)
        error = 2 * ratios.EIGEN_BOUND * len(a) * np.finfo(dtype).eps * w[-1]
        w[0] -= error * (fault is not None)
        w[-1] += error * (fault == "pair")
        given.append(w)
        return w, v, info

    monkeypatch.setattr(libraries, "get_lapack_function", lambda *_: run_faulty_syevd)
    w, _, info = library.syevd(
        matrices.mask_unread_triangle(a, lower), lower=lower, compute_v=False
    )
    assert_array_equal(info, 0)
    ratios.assert_below(
        ratios.measure_value_difference(a, w, np.linalg.eigvalsh(a)), ratios.EIGEN_BOUND
    )
    assert has_same_mantissas(w, given) == (fault is None)


def test_nonfinite_matrix_is_not_passed_to_the_library(library):
    a = matrices.inject_nonfinite(matrices.make_random((7, 7), "float64"))
    _, s, _, info = library.gesdd(a)
    assert_array_equal(info, -(np.arange(len(a)) % 2))
    assert_array_equal(np.isnan(s).all(-1), info != 0)


@pytest.mark.parametrize(
    ("symbol", "statuses", "routine"),
    [
        ("hipsolverDpotrf", amd.hipsolver.hipsolverStatus_t, "potrf"),
        ("hipsolverDsyevd_bufferSize", amd.hipsolver.hipsolverStatus_t, "syevd"),
        ("hipblasDtrsm", amd.hipblas.hipblasStatus_t, "gesv"),
        ("hipModuleLaunchKernel", list(amd.hip.hipError_t)[:4], "potrf"),
    ],
)
def test_every_status_has_a_message(hip, library, symbol, statuses, routine):
    call = functools.partial(getattr(library, routine), *[np.eye(65)] * (1 + (routine == "gesv")))
    for status in filter(None, statuses):
        hip.statuses[symbol] = status
        with pytest.raises(RuntimeError, match=rf"{routine}: .* failed with {status.name} \(\w"):
            call()
    hip.statuses.clear()
    assert call().info == 0


def test_show_config_gives_the_caveat(hip, capsys):
    jaxshim.show_config()
    report = capsys.readouterr().out
    assert "has not run on AMD hardware" in report
    assert (
        str(Path(cupy_runtime.get_library_paths()["driver"]).with_name("libhipsolver.so.1"))
        in report
    )


def detect_lowered_targets(directory, without=(), **environment):
    """Return whether an installed program calls jaxshim on each platform, and the warnings."""
    finished = run_script(
        f"""
        import jax, jaxshim, libraries, stand_in

        double = libraries.Libraries()
        stand_in.install_fake_cupy(double, {str(directory)!r}, {without!r})
        double.build_library({str(directory / "unusual.so")!r})
        jaxshim.install()
        traced = jax.jit(jax.numpy.linalg.cholesky).trace(jax.ShapeDtypeStruct((4, 4), "float32"))
        for platform in ("rocm", "cuda"):
            print("@jaxshim_" in traced.lower(lowering_platforms=(platform,)).as_text())
        """,
        cwd=Path(__file__).parent,
        **environment,
    )
    return finished.stdout.split(), finished.stderr


def test_install_overrides_only_rocm(tmp_path):
    reached, warnings = detect_lowered_targets(tmp_path)
    assert reached == ["True", "False"]
    assert "CuPy is built for rocm, and JAX for cuda" in warnings


def test_missing_symbol_leaves_jaxs_rule(tmp_path):
    reached, warnings = detect_lowered_targets(tmp_path, ["hipsolverZheevd"])
    assert reached == ["False", "False"]
    assert warnings.count(f"hipsolverZheevd was not found in {tmp_path}/libhipsolver.so.1") == 1


def test_missing_library_leaves_jaxs_rule(tmp_path):
    reached, warnings = detect_lowered_targets(
        tmp_path, JAXSHIM_GPU_BLAS=str(tmp_path / "absent.so")
    )
    assert reached == ["False", "False"]
    assert f"hipBLAS did not load ({tmp_path}/absent.so" in warnings


def test_library_named_by_the_environment_is_used(tmp_path):
    named = {"JAXSHIM_GPU_SOLVER": str(tmp_path / "unusual.so")}
    assert detect_lowered_targets(tmp_path, ["hipsolverZheevd"], **named)[0] == ["True", "False"]
