"""Many callers at once, forks and exits. Each runs in its own process, under a time limit."""

import textwrap

import pytest
from entries import ENTRIES
from processes import run_script

# A call of each routine on small and on large matrices, and its result when run serially.
JOBS = """
import functools, threading, jax, matrices, numpy as np, threadpoolctl
from concurrent.futures import ThreadPoolExecutor
from entries import ENTRIES, Call
from jaxshim import lapack

ROUTINES = [functools.partial(Call(entry, entry.forms[0]), lapack) for entry in ENTRIES.values()]
SHAPES = [(999, 4, 4), (2, 130, 130)]
INPUTS = [matrices.make_positive_definite(shape, "float32") for shape in SHAPES]

def sum_results(results):
    return [abs(x).sum() for x in results]

def make_jobs(put):
    jobs = [
        lambda f=f, a=put(a): [*map(float, sum_results(f(a)))] for f in ROUTINES for a in INPUTS
    ]
    return jobs, [job() for job in jobs]

def run_concurrently(jobs, expected, threads):
    start = threading.Barrier(threads)
    def run_job(i):
        start.wait()
        np.testing.assert_allclose(jobs[i % len(jobs)](), expected[i % len(jobs)], rtol=0.01)
    with ThreadPoolExecutor(threads) as pool:
        return len(list(pool.map(run_job, range(threads))))
"""


def run_with_jobs(source, **options):
    finished = run_script(JOBS + textwrap.dedent(source), **options)
    assert finished.stderr == ""
    return finished.stdout.split()


@pytest.mark.jax
@pytest.mark.parametrize("cores", [1, None])
def test_dozens_of_independent_calls_in_one_jit_agree(device, cores):
    """With one core, XLA's pool has one thread."""
    source = f"""
        import os
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])
        jax.config.update("jax_default_device", {device.platform!r})

        def run_program(inputs):
            return [sum_results(f(a)) for f in ROUTINES for a in inputs]

        inputs = [a * scale for a in INPUTS for scale in (1, 2)]
        compiled, expected = jax.jit(run_program), run_program(inputs)
        for _ in range(3):
            for pair in zip(compiled(inputs), expected):
                np.testing.assert_allclose(*pair, rtol=0.01)
        print(len(expected))
    """
    assert run_script(JOBS + textwrap.dedent(source)).stdout == f"{4 * len(ENTRIES)}\n"


@pytest.mark.parametrize(
    "put",
    [
        "np.asarray",
        pytest.param("lambda a: jax.device_put(a, jax.devices('cpu')[0])", marks=pytest.mark.jax),
        pytest.param("jax.numpy.asarray", marks=[pytest.mark.jax, pytest.mark.gpu]),
    ],
)
def test_64_threads_mixing_routines_and_sizes_agree(put):
    source = f"""
        jobs = make_jobs({put})
        before = threadpoolctl.threadpool_info()
        print(run_concurrently(*jobs, 64), threadpoolctl.threadpool_info() == before)
    """
    assert run_script(JOBS + textwrap.dedent(source)).stdout.split() == ["64", "True"]


@pytest.mark.gpu
def test_64_threads_with_a_stream_each_agree():
    source = """
        import cupy

        def run_on_new_stream(job):
            with cupy.cuda.Stream(non_blocking=True):
                return job()

        jobs, expected = make_jobs(cupy.asarray)
        jobs = [functools.partial(run_on_new_stream, job) for job in jobs]
        print(run_concurrently(jobs, expected, 64))
    """
    assert run_with_jobs(source) == ["64"]


def test_256_threads_call_lapack_concurrently():
    """Past 65 at once, OpenBLAS warns on stderr and then corrupts the heap."""
    source = """
        from jaxshim.cpu import settings

        settings.force_route("library")
        a = matrices.make_positive_definite((500, 500), "float64")
        jobs = [lambda: sum_results(lapack.getrf(a)), lambda: sum_results(lapack.potrf(a))]
        print(run_concurrently(jobs, [job() for job in jobs], 256))
    """
    assert run_with_jobs(source, timeout=100) == ["256"]


@pytest.mark.jax
def test_install_while_other_threads_compute():
    source = """
        import jaxshim

        a, done = INPUTS[0], threading.Event()
        def compute_inverses(_):
            calls = 0
            while not done.is_set() or calls == 0:
                np.testing.assert_allclose(jax.numpy.linalg.inv(a), np.linalg.inv(a), atol=1e-5)
                calls += 1
            return calls

        with ThreadPoolExecutor(4) as pool:
            counts = pool.map(compute_inverses, range(4))
            for _ in range(10):
                for change, expected in [(jaxshim.install, True), (jaxshim.uninstall, False)]:
                    change()
                    done.wait(0.03)
                    text = jax.jit(jax.numpy.linalg.inv).lower(a).as_text()
                    print(("@jaxshim_" in text) == expected)
            done.set()
            assert min(counts) > 0
    """
    assert run_with_jobs(source, JAX_PLATFORMS="cpu") == ["True"] * 20


BUSY = """
import os, signal, threading, time, warnings, numpy as np
from jaxshim import lapack
from jaxshim.cpu import settings

settings.simulate_machine(16, settings.get_thread_limit())  # where LAPACK gets this LU
large, batch = (np.random.default_rng(0).random(shape) for shape in [(300, 300), (9, 150, 150)])
def call_lapack_forever(a):
    while True:
        lapack.getrf(a), lapack.gesdd(a)
lapack.getrf(large)
for a in (large, large, batch, batch[..., :9, :9].repeat(999, 0)):
    threading.Thread(target=call_lapack_forever, args=[a], daemon=True).start()
time.sleep(0.1)
"""


FORK = """
import os, signal, sys, threading, warnings
warnings.simplefilter("ignore", DeprecationWarning)

def run_in_child(job):
    if os.fork() == 0:
        signal.alarm(20)
        job()
        os._exit(0)
    return os.wait()[1]
"""


@pytest.mark.unsanitized  # whose allocator can be locked in the child
def test_fork_while_other_threads_are_in_lapack():
    source = """
        def run_job():
            assert lapack.getrf(large).info == 0 and not lapack.gesdd(batch[:2]).info.any()

        print(*[run_in_child(run_job) for _ in range(16)], flush=True)
        os._exit(0)
    """
    finished = run_script(BUSY + FORK + textwrap.dedent(source), timeout=120)
    assert finished.stdout.split() == ["0"] * 16


def test_fork_wherever_another_thread_is_in_python():
    """A thread stops in each function that its calls enter, with whatever locks it holds."""
    source = """
        import queue
        stops, resume, seen = queue.SimpleQueue(), queue.SimpleQueue(), set()

        def stop_once(frame, event, _):
            if event == "call" and frame.f_code not in seen:
                seen.add(frame.f_code)
                stops.put(frame.f_code.co_qualname)
                resume.get()

        def run_job():
            for routine in ROUTINES:
                routine(INPUTS[0][:2])

        def stop_everywhere():
            sys.setprofile(stop_once)
            run_job()
            stops.put(None)

        run_job()
        threading.Thread(target=stop_everywhere, daemon=True).start()
        for function in iter(stops.get, None):
            assert run_in_child(run_job) == 0, function
            print(function, flush=True)
            resume.put(None)
    """
    functions = run_with_jobs(FORK + textwrap.dedent(source))
    assert {"potrf", "Arguments.dtype", "NumpyFrontEnd.run"} <= set(functions)


@pytest.mark.parametrize("modules", ["time", "time, logging"])
def test_fork_while_another_threads_first_call_loads_lapack(modules):
    """SciPy imports and uses logging, which has a lock of its own that a fork takes."""
    source = f"""
        from jaxshim import lapack
        import {modules}
        is_loading = threading.Event()

        def delay_import(event, arguments):
            if event == "import" and arguments[0] == "scipy.linalg":
                is_loading.set()
                time.sleep(0.3)

        def run_job():
            assert lapack.potrf([[4.0]]).c == 2

        sys.addaudithook(delay_import)
        threading.Thread(target=run_job).start()
        print(is_loading.wait(60), run_in_child(run_job))
    """
    finished = run_script(FORK + textwrap.dedent(source), timeout=90)
    assert (finished.stdout.split(), finished.stderr) == (["True", "0"], "")


def test_exit_while_other_threads_are_in_lapack():
    for _ in range(5):
        assert run_script(BUSY, timeout=60).stderr == ""


@pytest.mark.every_case
@pytest.mark.parametrize("kind", ["numpy", "jax"])
def test_exit_in_the_middle_of_a_shared_batch_is_clean(kind):
    """The caller's stack and OpenBLAS's buffers must outlive the worker threads."""
    source = """
        import sys, threading, time, jax, numpy as np
        from jaxshim import lapack
        from jaxshim.cpu import settings

        class SlowFinalizer:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)

        settings.simulate_machine(cores=8, threads=8)
        a = np.random.default_rng(0).random((48, 300, 300))
        lapack.gesdd(a[0])
        if sys.argv[1] == "jax":
            pending = jax.jit(lapack.gesdd)(a)
        else:
            threading.Thread(target=lapack.gesdd, args=[a], daemon=True).start()
        time.sleep(0.1)
        sys.last_finalized = SlowFinalizer()
    """
    for _ in range(4 if kind == "numpy" else 1):
        finished = run_script(source, kind, timeout=60)
        assert finished.stdout + finished.stderr == ""


@pytest.mark.jax
def test_exit_with_pending_xla_computations_is_clean(device):
    source = f"""
        jax.config.update("jax_default_device", {device.platform!r})
        functions = [jax.jit(f) for f in (lapack.gesdd, lapack.gees)]
        inputs = [jax.numpy.asarray(a.repeat(4, 0)) for a in INPUTS]
        pending = [f(a) for _ in range(3) for f in functions for a in inputs]
        print(len(pending))
    """
    assert run_script(JOBS + textwrap.dedent(source), timeout=120).stdout == "12\n"
