"""OpenBLAS gets only as many threads as there are free processors.

Other tests run meanwhile, so an idle machine is simulated. A busy one is real.
"""

import textwrap

import pytest
from processes import run_script

from jaxshim.cpu import settings

pytestmark = pytest.mark.skipif(
    settings.get_thread_limit() < 2 or not settings.count_private_threads(),
    reason="needs two processors and a private copy of OpenBLAS",
)

PRELUDE = """
import os
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

import hashlib, pathlib, sys, threading, load, numpy as np
from jaxshim import lapack
from jaxshim.cpu.settings import count_private_threads, set_load_statistics

def wait_for_thread_count(count):
    load.wait_until(lambda: count_private_threads() == count)

def start_long_call():
    a = np.random.default_rng(0).random((4000, 4000))
    thread = threading.Thread(target=lapack.gesdd, args=[a], daemon=True)
    thread.start()
    return thread

def count_threads_of_call():
    lapack.potrf(np.eye(1000))
    return count_private_threads()

directory = pathlib.Path(sys.argv[1])
"""


@pytest.fixture
def run(tmp_path):
    def run_source(source):
        # os._exit does not wait for a long call.
        body = textwrap.indent(textwrap.dedent(source), "    ")
        ending = (
            "except BaseException as error:\n    sys.excepthook(*sys.exc_info())\n    os._exit(1)"
        )
        run_script(
            f"{PRELUDE}try:{body}\n{ending}\nos._exit(0)", tmp_path, OPENBLAS_NUM_THREADS="2"
        )

    return run_source


def test_thread_count_follows_the_load_during_one_call(run):
    run("""
        statistics = load.IdleStatistics(directory)
        call = start_long_call()
        wait_for_thread_count(2)
        with load.run_busy_processes():
            statistics.is_frozen = True
            wait_for_thread_count(1)
        statistics.is_frozen = False
        wait_for_thread_count(2)
        assert call.is_alive()
    """)


def test_call_on_a_busy_machine_is_serial(run):
    run("""
        set_load_statistics("")  # no load is reported
        assert count_threads_of_call() == 2
        set_load_statistics("/proc/stat")
        with load.run_busy_processes():
            load.wait_until(lambda: count_threads_of_call() == 1)
    """)


def test_busy_threads_of_the_same_process_count_as_load(run):
    run("""
        def keep_hashing():
            while True:
                hashlib.sha256(bytes(2**24))  # without the GIL

        statistics = load.IdleStatistics(directory)
        call = start_long_call()
        wait_for_thread_count(2)
        for _ in range(16):
            threading.Thread(target=keep_hashing, daemon=True).start()
        statistics.is_frozen = True
        wait_for_thread_count(1)
        assert call.is_alive()
    """)


def test_programs_own_limit_is_followed(run):
    run("""
        import threadpoolctl

        set_load_statistics("")
        with threadpoolctl.threadpool_limits(1):
            assert count_threads_of_call() == 1
        assert count_threads_of_call() == 2
    """)


def test_worker_is_identified_again_after_a_fork(run):
    """An unidentified worker would count as load."""
    run("""
        def count_workers():
            assert count_threads_of_call() == 2
            names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
            return names.count("jaxshim-lapack\\n")

        set_load_statistics("")
        assert count_workers() == 1
        if os.fork() == 0:
            os._exit(count_workers() != 1)
        assert (os.wait()[1], count_workers()) == (0, 1)
    """)


def test_result_is_accurate_while_the_thread_count_changes(run):
    run("""
        import matrices, ratios

        def keep_making_serial_calls():
            while True:
                lapack.geev(np.eye(40) + np.eye(40)[::-1])
                threading.Event().wait(0.002)

        set_load_statistics("")
        threading.Thread(target=keep_making_serial_calls, daemon=True).start()
        a = matrices.make_random((600, 600), "float32")
        u, s, vh, _ = lapack.gesdd(a, full_matrices=False)
        ratios.assert_below(ratios.measure_svd(a, u, s, vh), ratios.SINGULAR_BOUND)
    """)
