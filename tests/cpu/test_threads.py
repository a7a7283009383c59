"""Splitting a batch does not hang, change a result or modify global state."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import matrices
import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_array_equal
from processes import run_script

from jaxshim import lapack


@pytest.mark.jax
@pytest.mark.parametrize("processors", [1, pytest.param(None, marks=pytest.mark.slow)])
def test_independent_solves_in_one_jit_finish(processors):
    """Each handler may be running on the very pool that it splits its batch over."""
    finished = run_script(
        f"""
        import os
        if {processors} and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import jax, jax.numpy as jnp, numpy as np, jaxshim

        jaxshim.install()
        a = np.random.default_rng(0).random((4000, 24, 24), np.float32) + 24 * np.eye(24)
        solve_all = jax.jit(lambda batches: [jnp.linalg.solve(a, a) for a in batches])
        for _ in range(5):
            solutions = solve_all([a * (i + 1) for i in range(8)])
            print(all(np.allclose(x, np.eye(24), atol=1e-5) for x in solutions))
        """,
        JAX_PLATFORMS="cpu",
    )
    assert finished.stdout.split() == ["True"] * 5


@pytest.mark.jax
def test_thread_count_changes_no_bit():
    source = """
        import hashlib, jax.numpy as jnp, matrices, numpy as np
        from jaxshim import lapack

        for xp in (np, jnp):
            digest = hashlib.sha256()
            for shape in [(60_001, 3, 3), (1003, 24, 24)]:
                a = xp.asarray(matrices.make_positive_definite(shape, "float32"))
                routines = [lapack.potrf, lapack.getrf, lapack.geqrf, lapack.syevd, lapack.gesdd]
                for x in [lapack.trsm(2, a, a), *(x for f in routines for x in f(a))]:
                    digest.update(np.asarray(x).tobytes())
            for x in lapack.gesdd(xp.asarray(matrices.make_random((3, 100, 100), "float32"))):
                digest.update(np.asarray(x).tobytes())
            print(digest.hexdigest())
    """
    runs = [run_script(source, JAXSHIM_NUM_THREADS=n, JAX_PLATFORMS="cpu") for n in ("1", "64")]
    digests = [line for run in runs for line in run.stdout.split()]
    assert digests == digests[:1] * 4


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: [])(0)) < 2, reason="one core")
def test_numpy_batch_uses_other_threads_unless_capped():
    source = """
        import time, numpy as np
        from jaxshim import lapack

        a = np.random.default_rng(0).random((20_000, 24, 24))
        lapack.getrf(a[:1])
        process, own = time.process_time(), time.thread_time()
        for _ in range(5):
            lapack.getrf(a)
        print((time.thread_time() - own) / (time.process_time() - process))
    """
    capped, free = (
        float(run_script(source, JAXSHIM_NUM_THREADS=n, OPENBLAS_NUM_THREADS="1").stdout)
        for n in ("1", "")
    )
    assert capped > 0.99 > free  # the calling thread's share of the work


def test_concurrent_callers_preserve_the_library_thread_count():
    batches = [matrices.make_random(shape, "float64") for shape in [(5000, 4, 4), (6, 2400, 30)]]
    expected = [lapack.getrf(a).pivots for a in batches]
    before = threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(48) as pool:
        results = list(pool.map(lambda i: lapack.getrf(batches[i % 2]).pivots, range(192)))
    assert threadpoolctl.threadpool_info() == before
    for i, pivots in enumerate(results):
        assert_array_equal(pivots, expected[i % 2])


@pytest.mark.jax
def test_xlas_floating_point_mode_is_restored():
    """XLA flushes subnormals, which jaxshim must not, and must still flush after the call."""

    def factor_and_square(a):
        c = lapack.potrf(a).c
        return c, c * c

    tiny = np.full((1, 1), 2.0**-140, np.float32)
    with jax.default_device(jax.devices("cpu")[0]):
        root, square = jax.jit(factor_and_square)(tiny)
        assert root[0, 0] == 2.0**-70
        assert_array_equal(square, jax.jit(lambda c: c * c)(root))


def test_forked_child_can_split_a_batch():
    finished = run_script("""
        import os, numpy as np
        from jaxshim import lapack

        a = np.random.default_rng(0).random((50_000, 4, 4))
        expected = lapack.getrf(a).lu
        if os.fork() == 0:
            os._exit(0 if np.array_equal(lapack.getrf(a).lu, expected) else 1)
        print(os.wait()[1])
    """)
    assert finished.stdout.strip() == "0"


def test_scheduler_with_more_threads_than_cores():
    """On internal threads and on an external pool that delays tasks. For ThreadSanitizer."""
    finished = run_script(
        """
        import ctypes, numpy as np, fuzz_frames as xla
        from concurrent.futures import ThreadPoolExecutor
        from jaxshim import lapack
        from jaxshim.cpu import settings

        settings.simulate_machine(cores=8, threads=8)
        Request = xla.define_xla_struct(
            context=ctypes.c_void_p, first=ctypes.c_void_p, second=ctypes.c_void_p
        )
        pool, tasks = ThreadPoolExecutor(3), []

        def schedule_task(address):
            request = Request.from_address(address)
            tasks.append(pool.submit(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(request.first),
                                     request.second))

        def count_threads(address):
            ctypes.c_int64.from_address(Request.from_address(address).first).value = 8

        def call_getrf(shape):
            a = xla.Item(shape, np.dtype("f8"))
            pivots, info = (xla.Item(shape[:rank], np.dtype("i4")) for rank in (2, 1))
            items = [a, xla.Item(shape, a.dtype), pivots, info]
            for x in items:
                x.allocate_memory(x.size)
            caller = xla.Caller("cpu", schedule_task, count_threads)
            assert caller.call_handler("jaxshim_getrf", items[:1], items[1:], {}) is None
            return np.array_equal(items[2].view_array(), lapack.getrf(a.view_array()).pivots)

        with ThreadPoolExecutor(6) as callers:
            shapes = [(9000, 4, 4), (16, 130, 130)] * 30
            print(all(callers.map(call_getrf, shapes)), len(tasks) > 60)
        """,
        OPENBLAS_NUM_THREADS="1",
    )
    assert finished.stdout.split() == ["True", "True"]
