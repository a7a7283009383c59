"""Limits, failed allocations, leaks, and offsets past 32 bits."""

import textwrap

import numpy as np
import pytest
from entries import CALLS
from numpy.testing import assert_allclose
from processes import run_script

from jaxshim import lapack

MEMORY = """
import resource, jax, numpy as np, pytest
from jaxshim import lapack
from entries import CALLS

def read_memory_status(field):
    return 1024 * int(open("/proc/self/status").read().partition(field + ":")[2].split()[0])

def limit_address_space(size):
    resource.setrlimit(resource.RLIMIT_AS, (read_memory_status("VmSize") + size, -1))
"""


def run_with_memory_helpers(source, **options):
    return run_script(MEMORY + textwrap.dedent(source), **options).stdout


@pytest.mark.unsanitized
def test_oversized_input_is_rejected_before_allocation():
    messages = run_with_memory_helpers(
        """
        lapack.potrf([[1]])
        limit_address_space(2**26)
        cases = [(f, 2**31, 2**28) for f in (lapack.getrf, lapack.geqrf, lapack.gesdd)]
        for function, m, n in [*cases, (lapack.gesdd, 100_000, 50_000)]:
            with pytest.raises(ValueError) as error:
                function(np.broadcast_to(np.int8(1), (m, n)))
            print(error.value)
        """,
        timeout=60,
    )
    assert messages.count("limit of 2147483647") == 4


@pytest.mark.unsanitized
@pytest.mark.jax
def test_failed_allocation_is_an_error():
    """The memory limit allows the result, but not a workspace."""
    messages = run_with_memory_helpers(
        """
        a = np.zeros((8192, 8192), "float32")
        on_device, compiled = jax.device_put(a), jax.jit(lapack.getrf).lower(a).compile()
        jax.block_until_ready((on_device, lapack.getrf(jax.numpy.eye(300))))
        limit_address_space(a.nbytes * 3 // 2)
        for function in (lapack.getrf, lapack.syevd, lapack.geqrf):
            with pytest.raises(MemoryError) as error:
                function(a)
            print(error.value)
            del error
        with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED") as error:
            jax.block_until_ready(compiled(on_device))
        print(error.value, lapack.potrf([[4]]).c.item())
        """,
        JAX_PLATFORMS="cpu",
    )
    assert messages.count("could not allocate a workspace") == 4
    assert messages.endswith(" 2.0\n")


def test_huge_batch_of_empty_matrices_returns_immediately():
    source = """
        a = np.empty((2**50, 0, 0))
        results = [*lapack.geqrf(a), *lapack.sytrd(a), *lapack.gehrd(a), lapack.trsm(1, a, a)]
        results += [lapack.orgqr(a, results[1]), lapack.lu_pivots_to_permutation(results[1], 0)]
        update = lapack.cholesky_update(a[0], np.empty((0, 2**31 - 1)), lower=True)
        print({len(x) for x in results}, update.info)
    """
    assert run_with_memory_helpers(source, timeout=60) == f"{{{2**50}}} 0\n"


@pytest.mark.unsanitized
def test_extra_memory_does_not_grow_with_the_batch():
    extra = run_with_memory_helpers(
        """
        for call in CALLS:
            for n, batch in [(8, 2000), (8, 20_000), (130, 8), (130, 80)]:
                a = np.tile(np.eye(n), (batch, 1, 1))
                operands = call.entry.operands(a, a)
                open("/proc/self/clear_refs", "w").write("5")  # resets the peak
                before = read_memory_status("VmRSS")
                size = sum(x.nbytes for x in call.apply_to_operands(lapack, operands))
                if batch % 20_000 == 0 or batch == 80:
                    print((read_memory_status("VmHWM") - before - size) / a.nbytes)
        """,
        JAXSHIM_NUM_THREADS="2",
        MALLOC_MMAP_THRESHOLD_="65536",
    )
    assert max(map(float, extra.split())) < 0.5


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("numpy", marks=pytest.mark.slow),
        pytest.param("cpu", marks=pytest.mark.jax),
        pytest.param("gpu", marks=[pytest.mark.jax, pytest.mark.gpu]),
    ],
)
def test_100_000_calls_leak_nothing(kind):
    """On the GPU, the library's routes are forced, since they are the ones that use handles."""
    growth = run_with_memory_helpers(f"""
        from jaxshim.cpu import settings
        from jaxshim.gpu.runtime import team_launch

        a = np.tile(np.eye({33 if kind == "gpu" else 3}, dtype="float32"), (2, 1, 1))
        if {kind == "numpy"}:
            def run_rounds(rounds):
                for i in range(rounds):
                    settings.force_route("library" if i % 2 else "kernel")
                    [call(lapack, a) for call in CALLS]
        else:
            a = jax.device_put(a, jax.devices({kind!r})[0])
            program = jax.jit(lambda a: [call(lapack, a) for call in CALLS])
            def run_rounds(rounds):
                for i in range(rounds):
                    team_launch.force_route("library" if i % 8 == 0 else None)
                    jax.block_until_ready(program(a))

        def get_memory_usage():
            on_device = a.device.memory_stats()["bytes_in_use"] if {kind == "gpu"} else 0
            return read_memory_status("VmRSS"), on_device

        run_rounds(1000)
        before = get_memory_usage()
        run_rounds(1 + 100_000 // len(CALLS))
        print(*np.subtract(get_memory_usage(), before))
    """)
    on_host, on_device = map(int, growth.split())
    assert on_host < 2**21  # 21 bytes for each call
    assert on_device == 0


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    module = pytest.importorskip(request.param)
    yield module
    if module is not np:
        module.get_default_memory_pool().free_all_blocks()


def copy_to_host(x):
    return x if isinstance(x, np.ndarray) else x.get()


@pytest.mark.huge
@pytest.mark.parametrize("call", [c for c in CALLS if "compute_vl" not in c.options], ids=str)
def test_batch_past_2_to_the_31_entries_is_accurate(xp, call):
    """Two sets of complex vectors would not fit."""
    a = xp.zeros((2**31 // 16**2 + 9, 16, 16), "float32")
    a[-9:] = xp.eye(16) + xp.arange(9)[:, None, None] / 99 * xp.diag(xp.arange(16))
    for actual, expected in zip(call(lapack, a), call(lapack, a[-9:]), strict=True):
        assert_allclose(copy_to_host(actual[-9:]), copy_to_host(expected), atol=1e-5)


@pytest.mark.huge
def test_one_matrix_past_2_to_the_31_entries_is_accurate(xp):
    n = 46_400
    c, v = xp.zeros((n, n), "float32"), xp.zeros((n, 1), "float32")
    xp.fill_diagonal(c, 3)
    v[-1] = 4
    assert copy_to_host(lapack.trsm(3, c, v, left_side=True, lower=True))[-2:, 0].tolist() == [0, 4]
    updated = lapack.cholesky_update(c, v, lower=True).c
    assert copy_to_host(updated[-2:, -2:]).tolist() == [[3, 0], [0, 5]]
