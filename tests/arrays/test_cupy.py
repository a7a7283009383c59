"""Behaviour specific to CuPy arrays. Their accuracy is tested with the other paths."""

import re
from concurrent.futures import ThreadPoolExecutor

import matrices
import numpy as np
import paths
import pytest
import ratios
from numpy.testing import assert_allclose, assert_array_equal

import jaxshim
from jaxshim import lapack

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    import cupy

    return cupy


def upload_after_delay(cupy, a):
    """Return a device array that the current stream fills with `a` after a long delay."""
    wait = cupy.RawKernel(
        'extern "C" __global__ void wait() {'
        "  for (long long start = clock64(); clock64() - start < 50000000;) {} }",
        "wait",
    )
    source, late = cupy.asarray(a), cupy.zeros(a.shape, a.dtype)
    wait((1,), (1,), ())
    late[...] = source
    return late


@pytest.mark.parametrize("shape", [(1000, 8, 8), (50, 120, 120), (400, 400)])
def test_work_is_ordered_on_the_current_stream(cupy, shape):
    a = matrices.make_positive_definite(shape, "float32")

    def run_on_new_stream(_):
        with cupy.cuda.Stream(non_blocking=True):
            late = upload_after_delay(cupy, a)
            c, (lu, pivots, _) = lapack.potrf(late).c, lapack.getrf(late)
            return c.get(), lu.get(), pivots.get(), lapack.trsm(1, c, c).get()

    run_on_new_stream(None)  # loading a kernel may synchronize the device
    with ThreadPoolExecutor(4) as pool:
        for c, lu, pivots, identity in pool.map(run_on_new_stream, range(8)):
            ratios.assert_below(ratios.measure_cholesky(a, c, lower=False))
            ratios.assert_below(ratios.measure_lu(a, lu, pivots))
            assert_allclose(identity, np.broadcast_to(np.eye(shape[-1]), shape), atol=1e-5)


def test_host_fallback_is_ordered_on_the_current_stream(cupy):
    a = matrices.make_random((500, 6, 6), "float32")
    for _ in range(2):  # the first loads kernels
        with cupy.cuda.Stream(non_blocking=True):
            t = (lapack.gees(upload_after_delay(cupy, a), sort="lhp").t * 2).get()
    assert_array_equal(t, 2 * lapack.gees(a, sort="lhp").t)


def test_host_fallback_splits_a_large_batch(cupy):
    a = np.triu(matrices.make_random((7, 64, 64), "complex128"))
    index = np.arange(2**28 // (3 * a[0].nbytes) + 9) % 7
    t, _, w, _, info = lapack.gees(cupy.asarray(a)[index])
    assert not info.any()
    assert_array_equal(t[-9:].get(), a[index[-9:]])
    assert_array_equal(w.get(), a.diagonal(0, 1, 2)[index])


def test_results_are_cupy_arrays_and_workspace_is_returned(cupy):
    a = cupy.asarray(matrices.make_random((400, 400), "float32"))
    before = cupy.get_default_memory_pool().used_bytes()
    assert all(isinstance(x, cupy.ndarray) for x in lapack.getrf(a))
    assert cupy.get_default_memory_pool().used_bytes() == before


def test_strided_view_and_alpha_on_the_device_are_accepted(cupy):
    a = np.triu(matrices.make_positive_definite((6, 4, 4), "float64"))
    x = lapack.trsm(cupy.asarray(2.0), cupy.asarray(a)[::2], cupy.eye(4, dtype="int32"))
    assert_allclose(x.get(), 2 * np.linalg.inv(a[::2]), atol=1e-14)


def test_batch_longer_than_one_library_call_is_accurate(cupy):
    a = matrices.make_positive_definite((7, 65, 65), "float32")
    index = np.arange(32768 + 100) % 7
    long = cupy.asarray(a)[cupy.asarray(index)]
    long[-2, 5, 5] = -1
    c, info = lapack.potrf(long, lower=True)
    assert cupy.flatnonzero(info).tolist() == [len(index) - 2]
    ratios.assert_below(ratios.measure_cholesky(a[index[-1]], c[-1].get(), lower=True))
    assert_allclose(lapack.trsm(1, c, c, lower=True)[-1].get(), np.eye(65), atol=1e-5)


def assert_orthogonal_routines_work(cupy, a, index=slice(None), checked=slice(None)):
    """Run QR, eigh and SVD on `a[index]`, and assert the accuracy of the `checked` results."""
    n = a.shape[-1]
    on_gpu = cupy.asarray(a)[index]
    hermitian = on_gpu[:, :n] / 2 + on_gpu[:, :n].conj().swapaxes(-1, -2) / 2
    factors, tau = lapack.geqrf(on_gpu)
    results = [on_gpu, factors, lapack.orgqr(factors, tau), *lapack.gesdd(on_gpu)[:3]]
    results += [hermitian, *lapack.syevd(hermitian)[:2]]
    a, factors, q, u, s, vh, hermitian, w, v = (cupy.asnumpy(x[checked]) for x in results)
    ratios.assert_below(ratios.measure_qr(a, q, np.triu(factors)[:, :n]))
    ratios.assert_below(ratios.measure_svd(a, u, s, vh), ratios.SINGULAR_BOUND)
    ratios.assert_below(ratios.measure_eigh(hermitian, w, v), ratios.EIGEN_BOUND)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(("team", "m", "n"), [(1, 4, 3), (2, 9, 7), (8, 21, 19), (64, 21, 19)])
def test_every_team_size_is_accurate(cupy, team, m, n, dtype):
    with paths.force_gpu_route("kernel", team):
        assert_orthogonal_routines_work(cupy, matrices.make_general_family(m, n, dtype)[1:])


@pytest.mark.parametrize("route", ["kernel", "library"])
def test_batch_longer_than_the_workspace_is_accurate(cupy, route):
    a = matrices.make_random((3, 512, 512) if route == "library" else (7, 128, 128), "complex128")
    batch = 2**28 // a[0].nbytes + 2
    with paths.force_gpu_route(route):
        index = np.arange(batch) % len(a)
        assert_orthogonal_routines_work(cupy, a, index, slice(-1, None))


def test_host_and_device_arrays_do_not_mix(cupy):
    with pytest.raises(TypeError, match="trsm: b has type ndarray but a is a CuPy array"):
        lapack.trsm(1, cupy.eye(2), np.eye(2))


def test_graph_capture_replays_loaded_kernels(cupy):
    if cupy.cuda.runtime.is_hip:
        pytest.skip("CuPy has no stream capture on ROCm")
    a = cupy.asarray(matrices.make_positive_definite((10, 6, 6), "float32"))
    unseen = cupy.ones((29, 30), "float32")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        expected = lapack.potrf(a).c.get()
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="cannot be loaded during graph capture"):
            lapack.getrf(unseen)
        with pytest.raises(RuntimeError, match="computes on the host"):
            lapack.gees(a, sort="lhp")
        c = lapack.potrf(a).c
        graph = stream.end_capture()
        a *= 4
        graph.launch()
        assert_allclose(c.get(), 2 * expected)


def test_show_config_names_the_libraries(capsys):
    jaxshim.show_config()
    assert re.search("lib(cu|hip)solver", capsys.readouterr().out)
