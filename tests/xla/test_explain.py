"""`jaxshim.explain` reports the kernels that would run."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from paths import force_cpu_route
from processes import run_script
from programs import DIRECT, INSTALLED, A, B

import jaxshim

pytestmark = pytest.mark.jax


def make_shape_struct(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


def parse_entries(report):
    return re.findall(r"^(.*)\n +kernel: (.*)\n +(?:why|holds): +(.*)", report, re.MULTILINE)


@pytest.fixture
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.usefixtures("installed", "device")
@pytest.mark.parametrize("name", DIRECT | INSTALLED)
def test_every_custom_call_has_an_entry(name):
    function = (DIRECT | INSTALLED)[name]
    found = parse_entries(jaxshim.explain(function, A, B))
    targets = re.findall(r"@jaxshim_(?:internal_)?(\w+)", jax.jit(function).lower(A, B).as_text())
    assert len(found) >= len(set(targets)) > 0
    assert [kernel for _, kernel, _ in found if kernel in ("JAX's own", "none")] == []


@pytest.mark.usefixtures("installed", "on_cpu")
def test_kernel_follows_the_size():
    def factor_both_matrices(small, large):
        return lax.linalg.lu(small), lax.linalg.lu(large)

    large, small = parse_entries(
        jaxshim.explain(
            factor_both_matrices, make_shape_struct(1000, 3, 3), large=make_shape_struct(2000, 2000)
        )
    )
    assert small[0] == "lu of float32[1000, 3, 3]"
    assert small[1].startswith("vector kernel")
    assert large[:2] == ("lu of float32[2000, 2000]", "LAPACK, called from 1 thread")


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize(
    ("route", "kernel"),
    [("kernel", "matrices at a time"), ("columns", "one matrix at a time"), ("library", "LAPACK")],
)
def test_report_follows_the_forced_route(route, kernel):
    with force_cpu_route(route):
        ((_, actual, _),) = parse_entries(
            jaxshim.explain(jaxshim.lapack.syevd, make_shape_struct(9, 9))
        )
    assert kernel in actual


@pytest.mark.usefixtures("on_cpu")
def test_report_before_install_names_the_future_kernel():
    report = jaxshim.explain(jnp.linalg.eigh, np.eye(3))
    ((_, kernel, reason),) = parse_entries(report)
    assert report.startswith("On cpu, with jaxshim not installed:")
    assert kernel == "JAX's own"
    assert reason.startswith("after install(): vector kernel")
    assert repr(report) == report


@pytest.mark.usefixtures("installed", "on_cpu")
@pytest.mark.parametrize(
    ("function", "dtype", "cause"),
    [
        (lambda a: lax.linalg.triangular_solve(a, a), "bfloat16", "jaxshim has no bfloat16"),
        (lambda a: lax.linalg.svd(a, algorithm=lax.linalg.SvdAlgorithm.QR), "float32", "requested"),
        (
            lambda a: lax.linalg.tridiagonal_solve(*a[:3], a, perturb_singular=True),
            "float32",
            "does not perturb",
        ),
    ],
)
def test_reason_for_keeping_jaxs_rule_is_reported(function, dtype, cause):
    ((_, kernel, reason),) = parse_entries(
        jaxshim.explain(function, make_shape_struct(4, 4, dtype=dtype))
    )
    assert kernel == "JAX's own"
    assert cause in reason


@pytest.mark.usefixtures("on_cpu")
def test_loops_static_arguments_and_unused_results():
    def run_program(a, mode, steps):
        jnp.linalg.svd(a)
        for _ in range(steps):
            a = lax.map(lambda x: jnp.linalg.qr(x, mode).Q, a)
        return a

    with jaxshim.installed(fuse=False):
        ((operation, _, _),) = parse_entries(
            jaxshim.explain(run_program, make_shape_struct(7, 4, 4), "complete", 2)
        )
    assert operation == "qr of float32[4, 4], 2 times"


@pytest.mark.usefixtures("installed", "on_cpu")
def test_program_without_linear_algebra_is_reported():
    assert jaxshim.explain(jnp.sin, 1.0).endswith("no loops and no linear-algebra operations")
    assert "nothing to compute" in jaxshim.explain(jaxshim.lapack.getrf, make_shape_struct(0, 3, 3))
    with pytest.raises(TypeError, match="explain: f is 3, expected a function"):
        jaxshim.explain(3)


def run_scan(update_state, x, length=100):
    return lax.scan(lambda state, _: (update_state(state), None), x, length=length)[0]


def halve_if_any_is_large(x):
    return jnp.where((x > 3).any(), x / 2, jnp.sin(x) + 1)


def apply_fft(x):
    return jnp.fft.fft(x - x.mean()).real


@pytest.mark.usefixtures("installed", "on_cpu")
@pytest.mark.every_case
@pytest.mark.parametrize(
    ("update_state", "shape", "reason"),
    [
        (halve_if_any_is_large, (20_000, 3), "holds reduce_or, which works across the batch"),
        (apply_fft, (8,), "holds fft, which has no fusion rule"),
        (apply_fft, (64,), "holds fft, which has no fusion rule"),
    ],
)
def test_unfused_loop_has_its_reason_and_the_line_of_the_cause(update_state, shape, reason):
    _, title, why, line = jaxshim.explain(
        run_scan, update_state, make_shape_struct(*shape)
    ).splitlines()
    assert re.fullmatch(r"scan of 100 steps, not fused, at .*test_explain.py.* \(run_scan\)", title)
    assert why.endswith(reason)
    assert f"test_explain.py:{update_state.__code__.co_firstlineno + 1}:" in line


@pytest.mark.usefixtures("installed", "on_cpu")
def test_loops_are_nested_and_ordered_by_cost():
    def run_program(x):
        x = run_scan(apply_fft, x, 5)
        return run_scan(lambda y: run_scan(apply_fft, y, 50), x, 2)

    report = jaxshim.explain(run_program, make_shape_struct(8))
    loops = re.findall(r"^( *)scan of (\d+) steps, not fused.*\n +why:", report, re.MULTILINE)
    assert loops == [("", "2"), ("    ", "50"), ("", "5")]


@pytest.mark.usefixtures("installed", "on_cpu")
def test_code_that_is_not_lowered_is_not_reported():
    def update_state(x):
        apply_fft(x)
        x = lax.platform_dependent(x, tpu=lambda y: run_scan(apply_fft, y), default=jnp.sin)
        return x * jnp.cos(x)

    def run_program(x):
        x = lax.platform_dependent(x, tpu=lambda y: run_scan(apply_fft, y), default=jnp.sin)
        return run_scan(update_state, x, 1000)

    report = jaxshim.explain(run_program, make_shape_struct(8))
    assert "fused region" in report
    assert "fft" not in report


@pytest.mark.usefixtures("installed", "on_cpu")
def test_chunked_scan_is_reported_without_its_loop_over_chunks():
    def run_filter(matrices):
        def update_state(state, a):
            return jnp.linalg.solve(a, state), None

        return lax.scan(update_state, jnp.ones(4), matrices)[0]

    report = jaxshim.explain(run_filter, make_shape_struct(100_000, 4, 4))
    assert re.search(r"^scan in chunks of .*\n.*\n    fused region", report, re.MULTILINE)
    assert "not fused" not in report


@pytest.mark.usefixtures("installed", "on_cpu")
@pytest.mark.every_case
@pytest.mark.parametrize("shape", [(2, 4), (2, 100, 4), (100, 100, 4)])
def test_regions_of_a_scan_are_those_that_are_lowered(shape):
    def run_program(x):
        return lax.scan(lambda state, y: (jnp.sin(state) * y + 1, state), x[0], x)[1]

    x = make_shape_struct(*shape)
    call_count = jax.jit(run_program).lower(x).as_text().count("@jaxshim_")
    assert jaxshim.explain(run_program, x).count("fused region") == call_count


def test_sharded_batch_is_reported():
    mesh = jax.make_mesh(
        (4,), ("batch",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")
    )
    a = jax.device_put(A, jax.NamedSharding(mesh, jax.P("batch")))
    assert "each device decides by its shard" in jaxshim.explain(jaxshim.lapack.potrf, a)


def test_gpu_dry_run_makes_no_device_calls():
    finished = run_script("""
        import fake_gpu, jax, jax.numpy as jnp, jaxshim, sys

        gpu = fake_gpu.FakeGpu()
        jaxshim.install(), jaxshim.explain
        sys.modules["jaxshim.xla.explain"]._get_platform = lambda device: "cuda"
        for function, shape in [(jnp.linalg.eigh, (10**5, 3, 3)), (jnp.linalg.eigh, (999, 999)),
                                (jax.lax.linalg.schur, (9, 40, 40))]:
            print(jaxshim.explain(function, jax.ShapeDtypeStruct(shape, "float32")))
        assert (gpu.calls, gpu.kernels, gpu.peak_allocated) == ([], [], 0)
    """)
    small, large, schur = (kernel for _, kernel, _ in parse_entries(finished.stdout))
    assert small == "one kernel, with a thread for each item"
    assert large.endswith("syevd")
    assert "copies to the host" in schur
