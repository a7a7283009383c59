"""Tests of the GPU layer that need no GPU: kernel compilation, and the drivers on a mock."""

import re
import sys
import textwrap

import fake_gpu
import pytest
from processes import run_script

from jaxshim.gpu.runtime import cupy_runtime, kernel_cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVRTC needs Linux")


def run_with_fake_gpu(source):
    prelude = "import fake_gpu, numpy as np, pytest\ngpu = fake_gpu.FakeGpu()\n"
    return run_script(prelude + textwrap.dedent(source)).stdout


def find_defined_kernels():
    sources = "".join(path.read_text() for path in cupy_runtime.SOURCE_ROOT.rglob("*.cu"))
    bounds = r"(?:(?:__launch_bounds__|JAXSHIM_BOUNDS)\(.*?\)\s+)?"
    defined = re.findall(rf"__global__\s+void\s+{bounds}(\w+)", sources)
    assert len(defined) == sources.count("__global__")
    return set(defined)


def list_requested_kernels(dtype):
    """Return the file and expression of each kernel loaded for `dtype`, covering all templates."""
    compiled = run_with_fake_gpu(
        f"""
        from entries import ENTRIES

        dtype = {dtype!r}
        for n in (1, 3, 12, 32, 33, 120):
            gpu.run_potrf(dtype, 5, n, lower=n % 2)
            gpu.run_getrf(dtype, 5, n, n)
            gpu.run_trsm(dtype, 5, n, n, left_side=n > 3, lower=n % 2)
        for m, n in [(32, 1), (1, 32), (9000, 9000), (40000, 9)]:
            gpu.run_getrf(dtype, 1, m, n)
        gpu.run_getrf(dtype, 100, 1000, 40)
        # The shapes that come nearest to the limit on shared memory.
        for n, k in [(32, 1), (32, 48), (32, 128), (17, 128), (2, 128), (1, 1)]:
            gpu.run_trsm(dtype, 5, n, k), gpu.run_gesv(dtype, 5, n, k)
        for n, lower in [(3, True), (32, False), (100, True), (100, False)]:
            gpu.run_update(dtype, 10**5, n, 2, lower=lower, downdate=lower)
        gpu.run_gesv(dtype, 5, 100, 1)
        for batch, size in [(1, 4096), (2**20, 8), (100, 20000)]:
            gpu.run_pivots(batch, size)
        for batch, m, n in [(10**6, 2, 3), (4, 20, 15), (1000, 150, 100), (1, 2000, 2000)]:
            gpu.run_qr(dtype, batch, m, n), gpu.run_syevd(dtype, batch, n)
            gpu.run_gesdd(dtype, batch, m, n)
        gpu.run_gesdd(dtype, 1, 3, 0), gpu.run_gesdd(dtype, 1, 600, 3), gpu.run_syevd(dtype, 2, 100)
        for n in (1, 3, 20):
            gpu.run_gehrd(dtype, 10**5, n), gpu.run_sytrd(dtype, 10**5, n, lower=n % 2)
        gpu.run_sytrd(dtype, 1, 2000), gpu.run_geev(np.finfo(dtype).dtype, 1, 2000)
        gpu.run_eigenvalues(dtype, 1, 2000), gpu.run_potrf(dtype, 1, 120)
        gpu.run_trfun(dtype, 9, 3)
        for entry in ENTRIES.values():
            for batch, n in entry.gpu_shapes:
                gpu.run_entry(entry, dtype, batch, n)
        print(*gpu.kernels, sep="\\n")
        """
    )
    kernels = [line.split(":") for line in compiled.splitlines()]
    assert {name.partition("<")[0] for _, name in kernels} == find_defined_kernels()
    return kernels


def select_one_per_template(kernels):
    """Return one of `kernels` for each template. The others differ only in sizes and flags."""
    return list({name.partition("<")[0]: (file, name) for file, name in kernels[::-1]}.values())


@pytest.mark.parametrize(
    ("dtype", "architecture", "choose"),
    [
        # This comes nearest to the limits.
        pytest.param("complex128", "sm_90", select_one_per_template, marks=pytest.mark.slow),
        pytest.param("complex128", "sm_90", list, marks=pytest.mark.thorough),
        pytest.param("complex64", "sm_90", select_one_per_template, marks=pytest.mark.thorough),
        pytest.param("float64", "sm_90", select_one_per_template, marks=pytest.mark.thorough),
        pytest.param("float32", "sm_90", select_one_per_template, marks=pytest.mark.thorough),
        # This takes the other branches of vendor.cuh.
        pytest.param("float32", "sm_75", select_one_per_template, marks=pytest.mark.thorough),
    ],
)
def test_every_kernel_compiles(dtype, architecture, choose):
    for file, name in choose(list_requested_kernels(dtype)):
        assert fake_gpu.get_kernel_diagnostics(file, name, architecture) == ""


@pytest.mark.parametrize(
    ("file", "call", "wrong"),
    [
        ("device/small/potrf_shared.cu", "potrf_in_shared<float32>(Potrf)", "Getrf"),
        ("device/small/potrf_shared.cu", "potrf_in_shared<float32>(Potrf)", "Potrf, int"),
        *(
            ("device/adapters.cu", "check_cholesky<float32>(int64, Untyped*, int*)", wrong)
            for wrong in ["int, Untyped*, int*", "int64, int*, int*", "int64, Untyped*, const int*"]
        ),
    ],
)
def test_kernel_rejects_mismatched_arguments(file, call, wrong):
    assert fake_gpu.get_kernel_diagnostics(file, call, "sm_90") == ""
    wrong_call = f"{cupy_runtime.get_kernel_name(call)}({wrong})"
    assert "error" in fake_gpu.get_kernel_diagnostics(file, wrong_call, "sm_90")


def test_kernel_rejects_an_undersized_workspace():
    def get_diagnostics(entries):
        context = f"ThreadBlockContext<float32, {entries}, 1, 32, 1>"
        call = f"qr_in_teams<{context}, 3, 3, 3, 0, 0, 1, 0>(Qr, LaunchSlice)"
        return fake_gpu.get_kernel_diagnostics("device/small/orthogonal.cu", call, "sm_90")

    assert get_diagnostics(3 * 3 + 3) == ""
    assert "static assertion failed" in get_diagnostics(3 * 3 + 2)


@pytest.mark.parametrize("step", ["get_symbol_address", "load_kernel"])
def test_interrupted_first_call_does_not_affect_later_calls(step):
    loaded = run_with_fake_gpu(f"""
        import signal
        from unittest import mock
        from jaxshim.gpu.runtime import cupy_runtime

        def raise_interrupt(*_):
            signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        gpu.make_no_op("cuCtxPopCurrent_v2")
        interrupt = mock.patch.object(cupy_runtime, {step!r}, raise_interrupt)
        with interrupt, pytest.raises(KeyboardInterrupt):
            gpu.run_potrf("float32", 5, 3)
        gpu.run_potrf("float32", 5, 3)
        print(len(gpu.kernels), gpu.calls.count("cuLaunchKernel"))
    """)
    assert loaded.split() == ["1", "1"]


@pytest.mark.gpu
def test_ctrl_c_while_cupy_compiles_frees_the_workspace():
    run_script("""
        import cupy, gc, pytest, signal
        from unittest import mock
        from jaxshim import linalg
        from jaxshim.gpu.runtime import cupy_runtime

        def raise_interrupt(*_):
            signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        a, pool = cupy.eye(300), cupy.get_default_memory_pool()
        used = pool.used_bytes()
        interrupt = mock.patch.object(cupy_runtime, "compile_source", raise_interrupt)
        with interrupt, pytest.raises(KeyboardInterrupt):
            linalg.qr(a, "r")
        assert (abs(linalg.qr(a, "r")) == a).all()
        gc.collect()
        assert pool.used_bytes() == used
    """)


def test_a_kernel_is_loaded_once():
    loaded = run_with_fake_gpu("""
        for batch in (1, 100, 10**6):
            gpu.run_potrf("float32", batch, 3)
        print(len(gpu.kernels), gpu.calls.count("cuLaunchKernel"))
    """)
    assert loaded.split() == ["1", "3"]


@pytest.mark.jax
def test_command_buffer_eligibility_is_independent_of_batch_size():
    """A sharded batch shrinks after the choice is made, so the batch must not change it."""
    run_with_fake_gpu("""
        import itertools, jax
        from entries import CALLS
        from jaxshim import lapack

        def is_captured(call, batch, n, dtype):
            a = jax.ShapeDtypeStruct((batch, n, n), dtype)
            traced = jax.jit(lambda a: call(lapack, a)).trace(a)
            return "_captured" in traced.lower(lowering_platforms=("cuda",)).as_text()

        jax.config.update("jax_enable_x64", True)
        for call, dtype in itertools.product(CALLS, ["float32", "complex128"]):
            for n in (3, 32):
                choices = {is_captured(call, batch, n, dtype) for batch in (1, 99, 10**6)}
                assert len(choices) == 1, call
            assert is_captured(call, 9, 3, dtype) == call.is_capturable, call
            assert not is_captured(call, 9, 200, dtype), call
        assert gpu.kernels == []
    """)


def test_an_empty_batch_launches_nothing():
    launches = run_with_fake_gpu("""
        from entries import ENTRIES

        for entry in ENTRIES.values():
            gpu.run_entry(entry, "float32", 0, 3)
        gpu.run_getrf("float32", 0, 50, 50), gpu.run_qr("float32", 0, 3, 3)
        print(gpu.calls.count("cuLaunchKernel"))
    """)
    assert launches.strip() == "0"


def test_every_vendor_status_has_a_name():
    messages = run_with_fake_gpu("""
        from jaxshim.gpu.runtime.vendor import CUDA

        def get_error_message(symbol, status, call, *arguments):
            gpu.statuses = {symbol: status}
            with pytest.raises(RuntimeError) as error:
                call("float64", *arguments)
            assert gpu.allocated == 0
            assert gpu.calls.count("cuCtxPushCurrent_v2") == gpu.calls.count("cuCtxPopCurrent_v2")
            return str(error.value)

        for status, text in CUDA.statuses["solver"].items():
            assert text in get_error_message("cusolverDnDpotrf", status, gpu.run_potrf, 1, 99)
        for status, text in CUDA.statuses["blas"].items():
            assert text in get_error_message("cublasDtrsmBatched", status, gpu.run_trsm, 5, 99, 99)
        print(get_error_message("cusolverDnDpotrfBatched", 2, gpu.run_potrf, 5, 99))
        print(get_error_message("cusolverDnDpotrf", 999, gpu.run_potrf, 1, 99))
        print(get_error_message("cuLaunchKernel", 1, gpu.run_potrf, 1, 3))
        gpu.statuses = {}
        gpu.run_potrf("float64", 1, 99)
    """).splitlines()
    assert messages[0].startswith("potrf: batched potrf failed with CUSOLVER_STATUS_ALLOC_FAILED")
    assert messages[1] == "potrf: potrf failed with the unknown status 999"
    assert re.match(r"potrf: .*potrf_in_registers.* failed with FAKE_DRIVER_ERROR", messages[2])


def test_workspace_is_bounded_and_released():
    sizes = run_with_fake_gpu("""
        for batch in (10**5, 10**6):
            gpu.peak_allocated = 0
            gpu.run_potrf("float32", batch, 200), gpu.run_trsm("float32", batch, 40, 40)
            gpu.run_getrf("float32", batch, 10**6, 2)
            print(gpu.peak_allocated, gpu.allocated)
    """).splitlines()
    assert sizes[0] == sizes[1]
    most, left = map(int, sizes[0].split())
    assert 0 < most <= 2**28
    assert left == 0


def test_working_copies_split_a_large_batch():
    sizes = run_with_fake_gpu("""
        from jaxshim.gpu.runtime import team_launch

        for route in ("kernel", "library"):
            team_launch.force_route(route)
            for batch in (300, 3000):
                gpu.peak_allocated = 0
                gpu.run_qr("float32", batch, 600, 500), gpu.run_gesdd("float32", batch, 600, 500)
                gpu.run_syevd("float32", batch, 600), gpu.run_gesv("float32", batch, 600, 1)
                gpu.run_update("float32", batch, 600, 200, lower=True)
                print(gpu.peak_allocated, gpu.allocated)
    """).splitlines()
    assert (sizes[0], sizes[2]) == (sizes[1], sizes[3])
    for line in sizes:
        most, left = map(int, line.split())
        assert 0 < most < 1.01 * 2**28
        assert left == 0


def test_few_large_matrices_use_unbatched_eigh():
    counts = run_with_fake_gpu("""
        for batch in (5, 6):
            gpu.calls.clear()
            gpu.run_syevd("float32", batch, 300)
            print(gpu.calls.count("cusolverDnXsyevd"), gpu.calls.count("cusolverDnXsyevBatched"))
    """)
    assert counts.splitlines() == ["5 0", "0 1"]


def test_older_cusolver_uses_unbatched_eigh():
    counts = run_with_fake_gpu("""
        gpu.missing = {"cusolverDnXsyevBatched", "cusolverDnXsyevBatched_bufferSize"}
        gpu.run_syevd("float32", 7, 500)
        for name in ("Xsyevd", "CreateParams", "DestroyParams"):
            print(gpu.calls.count("cusolverDn" + name))
    """)
    assert counts.split() == ["7", "1", "1"]


def test_older_cusolver_runs_geev_on_the_host():
    calls = run_with_fake_gpu("""
        gpu.missing = {"cusolverDnXgeev", "cusolverDnXgeev_bufferSize"}
        gpu.run_geev("float32", 1, 1000)
        print(*(call for call in gpu.calls if "Memcpy" in call or "Synchronize" in call))
    """).split()
    there, back, wait = "cuMemcpyDtoHAsync_v2", "cuMemcpyHtoDAsync_v2", "cuStreamSynchronize"
    assert calls == [there, wait, back, back, back, wait]


def test_host_fallback_is_rejected_during_graph_capture():
    calls = run_with_fake_gpu("""
        gpu.is_capturing = True
        with pytest.raises(RuntimeError, match="computes on the host, so it cannot be captured"):
            gpu.run_geev("float32", 9, 40)
        print(gpu.calls)
    """)
    assert "Synchronize" not in calls


def test_batched_eigh_gets_zeros_from_an_older_cusolver():
    counts = run_with_fake_gpu("""
        for gpu.solver_version in (11702, 11703):
            gpu.calls.clear()
            gpu.run_syevd("float32", 7, 500)
            print(gpu.calls.count("cuMemsetD32Async"))
    """)
    assert counts.split() == ["2", "1"]


def test_workspace_past_the_limit_never_reaches_the_library():
    calls = run_with_fake_gpu("""
        with pytest.raises(ValueError, match="32767 x 32767 .* limit of 2147483647"):
            gpu.run_syevd("float32", 1, 32767)
        with pytest.raises(ValueError, match="26754 x 26754 .* limit of 2147483647"):
            gpu.run_gesdd("float32", 1, 26754, 26754)
        print(gpu.calls)
    """)
    assert calls.strip() == "[]"


def test_failed_allocation_and_limit_are_errors():
    messages = run_with_fake_gpu("""
        gpu.memory_limit = 1000
        with pytest.raises(MemoryError) as error:
            gpu.run_getrf("float32", 1, 999, 999)
        print(error.value)
        with pytest.raises(ValueError) as error:
            gpu.run_potrf("float32", 2**31, 40)
        print(error.value)
    """)
    assert "could not allocate a GPU workspace of 18432 bytes" in messages
    assert "blocks of threads, past the limit of 2147483647" in messages


def test_a_handle_changes_stream_only_when_idle():
    counts = run_with_fake_gpu("""
        def print_handle_count(streams):
            for stream in streams:
                gpu.run_potrf("float32", 1, 200, stream=stream)
            print(gpu.calls.count("cusolverDnCreate"))

        gpu.statuses = {"cuEventQuery": 600}  # not ready
        print_handle_count([1, 1, 1])
        print_handle_count([2, 3, 4, 1, 4])
        gpu.statuses = {}
        print_handle_count(range(5, 50))
    """)
    assert counts.split() == ["1", "4", "4"]


def test_disk_cache_rebuilds_a_corrupted_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    binary, builds = kernel_cache.Binary("name", b"\0image\0"), []

    def load_binary(key="key"):
        return kernel_cache.load_or_build((key,), lambda: builds.append(key) or binary)

    assert (load_binary(), load_binary(), builds) == (binary, binary, ["key"])
    (file,) = (tmp_path / "jaxshim").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert (load_binary(), load_binary(), load_binary("other")) == (binary,) * 3
    assert builds == ["key", "key", "other"]
    monkeypatch.setenv("CUPY_CACHE_DIR", str(file))  # no directory can be made here
    assert load_binary() == binary
