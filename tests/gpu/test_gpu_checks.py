"""Silent errors of the GPU's libraries are detected, and the results recomputed."""

import ctypes
from collections.abc import Callable
from typing import Any

import jax
import matrices
import numpy as np
import paths
import pytest
import ratios
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_script

import jaxshim
from jaxshim import lapack
from jaxshim.gpu.runtime import cupy_runtime

pytestmark = pytest.mark.gpu

Fault = Callable[[Any, Any, float], None]  # of values, vectors in rows, and the error's size
# Enough arguments for any of the routines, which all have these two at the same indices.
Routine = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 22)
MATRIX, VALUES = 6, 9


class FaultInjector:
    """Corrupts the first result of cuSOLVER's next call. It needs its own process."""

    def __init__(self) -> None:
        self.pending_fault: Callable[[tuple[int, ...]], None] | None = None
        self._routines: list[object] = []
        self._find = cupy_runtime.get_symbol_address
        cupy_runtime.get_symbol_address = self._get_symbol_address

    def _get_symbol_address(self, library: str, symbol: str) -> int:
        address = self._find(library, symbol)
        if not symbol.endswith(("Xsyevd", "XsyevBatched", "Xgeev")):
            return address

        def call_and_inject(*arguments: int) -> int:
            status = Routine(address)(*arguments)
            pending_fault, self.pending_fault = self.pending_fault, None
            if pending_fault:
                pending_fault(arguments)
            return int(status)

        self._routines.append(wrapped := Routine(call_and_inject))
        return ctypes.cast(wrapped, ctypes.c_void_p).value or 0

    def schedule_fault(self, fault: Fault, a: np.ndarray, value_dtype: np.dtype) -> None:
        """Schedule `fault`, with an error above LAPACK's bound relative to the largest value."""
        n = a.shape[-1]
        spread = np.linalg.norm(a[0], 1) / abs(np.linalg.eigvals(a[0])).max()
        error = float(2 * ratios.EIGEN_BOUND * n * np.finfo(a.dtype).eps * spread)

        def corrupt_result(arguments: tuple[int, ...]) -> None:
            values = view_device_memory(arguments[VALUES], (n,), value_dtype)
            fault(values, view_device_memory(arguments[MATRIX], (n, n), a.dtype), error)

        self.pending_fault = corrupt_result


def view_device_memory(address: int, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    cupy = cupy_runtime.import_cupy()
    memory = cupy.cuda.UnownedMemory(address, int(np.prod(shape)) * dtype.itemsize, None)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def perturb_value(w: Any, _: Any, error: float) -> None:
    w[1] += error * abs(w).max()


def perturb_value_pair(w: Any, _: Any, error: float) -> None:
    """Move the extreme values of `w` apart by `error`, which preserves the trace."""
    step, least, most = error * abs(w).max(), int(w.real.argmin()), int(w.real.argmax())
    w[least] -= step
    w[most] += step


def perturb_vector(_: Any, v: Any, error: float) -> None:
    v[0] += error * v[1]


def inject_faults_into_eigh(dtype: str) -> None:
    injector = FaultInjector()
    with paths.select_path("cupy-library") as library:
        for batch, n, lower in [(3, 70, True), (2, 300, False), (1, 513, True), (6, 513, False)]:
            a = matrices.make_random((batch, n, n), dtype)
            a = a + matrices.conjugate_transpose(a)
            for fault, compute_v in [
                (perturb_value, True),
                (perturb_vector, True),
                (perturb_value, False),
                (perturb_value_pair, False),
            ]:
                correct = library.syevd(a, lower=lower, compute_v=compute_v)
                injector.schedule_fault(fault, a, correct.w.dtype)
                w, v, info = library.syevd(a, lower=lower, compute_v=compute_v)
                assert injector.pending_fault is None
                assert_array_equal(info, 0)
                assert_array_equal(w[1:], correct.w[1:])
                assert (w[0] != correct.w[0]).any(), "the correct result was redone too"
                ratios.assert_below(
                    ratios.measure_value_difference(a, w, correct.w), ratios.EIGEN_BOUND
                )
                if compute_v:
                    assert_array_equal(v[1:], correct.v[1:])
                    ratios.assert_below(ratios.measure_eigh(a, w, v), ratios.EIGEN_BOUND)


def inject_faults_into_geev(dtype: str) -> None:
    injector, a = FaultInjector(), matrices.make_random((1, 90, 90), dtype)
    on_host = lapack.geev(a, compute_vr=False).w
    with paths.select_path("cupy-library") as library:
        correct = library.geev(a, compute_vr=False).w
        for fault in (perturb_value, perturb_value_pair):
            injector.schedule_fault(fault, a, correct.dtype)
            result = library.geev(a, compute_vr=False)
            assert injector.pending_fault is None
            assert_array_equal(result.info, 0)
            assert_array_equal(result.w, on_host)
    assert (correct != on_host).any(), "the correct result was redone too"


@pytest.mark.parametrize("routine", ["eigh", "geev"])
def test_corrupted_result_is_recomputed(routine: str, dtype: str) -> None:
    if cupy_runtime.import_cupy().cuda.runtime.is_hip:
        pytest.skip("the routines are cuSOLVER's")
    run_script(
        f"from gpu import test_gpu_checks; test_gpu_checks.inject_faults_into_{routine}({dtype!r})"
    )


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(("batch", "n"), [(1, 65), (1, 300), (3, 65), (3, 300)])
def test_infinite_variance_in_the_librarys_potrf_gives_the_limit(
    batch: int, n: int, lower: bool, dtype: str
) -> None:
    """The limit is the factor of the matrix without those rows and columns."""
    a, missing = matrices.make_positive_definite((batch, n, n), dtype), [0, 7, 40, n - 1]
    kept = np.delete(np.arange(n), missing)
    a[0, missing, missing] = np.inf
    with paths.select_path("cupy-library") as library:
        c, info = library.potrf(a, lower=lower)
    assert_array_equal(info, 0)
    factor = c[0] if lower else matrices.conjugate_transpose(c[0])
    assert_array_equal(factor[:, missing], np.diag(np.full(n, np.inf))[:, missing])
    ratios.assert_below(
        ratios.measure_cholesky(a[0][kept][:, kept], factor[kept][:, kept], lower=True)
    )
    covariances = np.tril(factor[:, kept] @ matrices.conjugate_transpose(factor[:, kept]), -1)
    assert_allclose(
        covariances[:, kept], np.tril(a[0], -1)[:, kept], atol=n * ratios.get_unit_roundoff(a)
    )


@pytest.mark.parametrize("batch", [1, 3])
def test_infinite_variance_under_install_gives_the_limit(
    batch: int, dtype: str, installed: None
) -> None:
    a = matrices.make_positive_definite((batch, 130, 130), dtype)
    a[0, [0, 7, 129], [0, 7, 129]] = np.inf
    c = jax.lax.linalg.cholesky(jax.device_put(a, jax.devices("gpu")[0]), symmetrize_input=False)
    expected, _ = lapack.potrf(a, lower=True)
    assert_allclose(
        c, expected, atol=130 * ratios.get_unit_roundoff(a) * abs(expected[:, 1, 1]).max()
    )


def test_infinite_variance_among_huge_ones_is_right_or_fails() -> None:
    a = np.full((70, 70), 1e37, np.float32) + np.eye(70, dtype=np.float32) * np.float32(1e37)
    a[0, 0] = np.inf
    with paths.select_path("cupy-library") as library:
        c, info = library.potrf(a, lower=True)
    if info == 0:
        ratios.assert_below(ratios.measure_cholesky(a[1:, 1:], c[1:, 1:], lower=True))
    else:
        assert np.isnan(c).all()
    with jaxshim.installed():
        c = jax.lax.linalg.cholesky(jax.device_put(a, jax.devices("gpu")[0]))
    assert np.isnan(c[1:, 0]).all()
