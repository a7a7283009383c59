"""A region's GPU kernel: storage assignment, limits, compilation and the FFI handler."""

import re
import sys
import threading
import time
from unittest import mock

import fake_gpu
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fusion.test_regions import make_filter_inputs, make_positive_definite, make_random
from gpu.test_gpu_drivers import run_with_fake_gpu
from jax import lax
from numpy.testing import assert_array_equal
from processes import run_script
from regions import (
    TARGET,
    assert_agree,
    check_fusion,
    force_fusion,
    get_region_programs,
    list_targets,
    lower_function,
    lower_fused_and_stock,
    use_backend,
    use_every_instruction,
)

import jaxshim
from jaxshim.bench.estimation import compute_kalman_likelihood
from jaxshim.fusion.backends.cuda import teams
from jaxshim.gpu.runtime import region_programs

pytestmark = pytest.mark.jax
on_kernels = pytest.mark.parametrize(
    "backend",
    ["host-1", "host-16", *(pytest.param(f"gpu-{x}", marks=pytest.mark.gpu) for x in (1, 16))],
    indirect=True,
)
GRADIENT = jax.vmap(jax.value_and_grad(compute_kalman_likelihood, range(5)))


@on_kernels
def test_workspace_is_bounded_and_reused_across_tiles(backend):
    arguments = make_filter_inputs(101, steps=30)
    (whole,) = get_region_programs(GRADIENT, *arguments)
    with mock.patch.object(teams, "_MAX_WORKSPACE", whole.workspace_bytes // 2):
        (half,) = get_region_programs(GRADIENT, *arguments)
        check_fusion(GRADIENT, *arguments)
    assert 0 < half.workspace_bytes <= whole.workspace_bytes // 2


def test_a_stack_and_its_transpose_share_their_workspace():
    def get_workspace_size(copy):
        def run_item(a):
            def run_forward_step(x, _):
                x = jnp.linalg.inv(x + a)
                return x, (x, copy(x))

            stacks = lax.scan(run_forward_step, a, length=40)[1]
            return lax.scan(lambda x, y: (x @ y[0] + y[1], None), a, stacks, reverse=True)[0]

        with use_backend("host-1"):
            (program,) = get_region_programs(jax.vmap(run_item), make_positive_definite(32, 4, 4))
        return program.workspace_bytes

    assert 0 < 2 * get_workspace_size(jnp.transpose) == get_workspace_size(jnp.sin)


@on_kernels
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_in_each_layout_match_stock(backend, dtype):
    """A team distributes pairs of rows or columns only where they are adjacent in an operand."""

    def run_item(a, b):
        c = (a @ b).T @ a[::-1, ::-1]
        return c, b.T @ c[:8].T, a[1:, 1:] @ c[3:, 1:].T

    check_fusion(
        jax.vmap(run_item), make_random(5, 12, 8, dtype=dtype), make_random(5, 8, 16, dtype=dtype)
    )


@on_kernels
@pytest.mark.parametrize("length", [5, 11, 17, 32, 45])
def test_rows_of_any_length_are_loaded_and_stored(backend, length):
    def run_item(a, rows):
        return lax.scan(lambda a, row: (jnp.linalg.inv(a), row[::-1] * a[0, 0]), a, rows)

    check_fusion(jax.vmap(run_item), make_positive_definite(37, 2, 2), make_random(37, 3, length))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_roots_are_exact_at_each_power_of_four(dtype):
    """Subnormal ones too, which the hardware's estimate reads as zero."""
    kind = np.finfo(dtype)
    roots = 3 * 2.0 ** np.arange((kind.minexp - kind.nmant + 1) // 2, kind.maxexp // 2 - 1)
    squares = (roots**2).astype(dtype)[:, None, None]

    def add_square_roots(a):
        return jnp.sqrt(a) + lax.linalg.cholesky(a, symmetrize_input=False)

    with use_backend("gpu-1"), force_fusion():
        lowering = lower_function(add_square_roots, squares)
        assert list_targets(lowering) == [TARGET]
        assert_array_equal(np.ravel(lowering.compile()(squares)), 2 * roots)


@on_kernels
def test_long_vectors_are_processed_in_loops(backend):
    def run_item(a, x, start):
        y = jnp.tanh(x * jnp.linalg.inv(a)[0, 0]) + jnp.arange(len(x))[::-1]
        return jnp.concatenate([y[::2], a[0], x[:300]]) ** 2, lax.dynamic_slice(y, [start], [3])

    check_fusion(
        jax.vmap(run_item),
        make_positive_definite(35, 3, 3),
        make_random(35, 1100),
        np.arange(35) * 40,
    )


@on_kernels
@pytest.mark.parametrize("n", [12, 20])
def test_matrices_larger_than_the_team_match_stock(backend, n):
    def run_item(a, b):
        root = jnp.linalg.cholesky(a @ a.T / n**2)
        x = jnp.linalg.solve(a, b)
        return jax.scipy.linalg.cho_solve((root, True), x[:, 0]), x.T @ a

    check_fusion(
        jax.vmap(run_item),
        make_positive_definite(3, n, n),
        make_random(3, n, 7),
        is_ill_conditioned=True,
    )


@on_kernels
def test_a_region_that_is_too_large_is_split(backend):
    def chain_inverses(a):
        for _ in range(6):
            a = jnp.tanh(a @ jnp.linalg.inv(a @ a.mT + jnp.eye(3)))
        return a

    with mock.patch.multiple(teams, _MAX_LENGTH=200, _MAX_LENGTH_ALONE=500):
        fused, stock = lower_fused_and_stock(chain_inverses, make_random(9, 3, 3))
    assert list_targets(fused).count(TARGET) > 1
    assert_agree(*(x.compile()(make_random(9, 3, 3)) for x in (fused, stock)))


def test_team_follows_the_sizes_and_the_batch():
    def get_team_size(batch, n):
        shapes = [(n, n), (n // 2, n), (n, n), (n // 2, n // 2), (50, n // 2)]
        arguments = [jax.ShapeDtypeStruct((batch, *shape), "float32") for shape in shapes]
        with use_backend("host"):
            (program,) = get_region_programs(jax.vmap(compute_kalman_likelihood), *arguments)
        return int(re.sub(r"\D", "", program.description) or 1)

    assert get_team_size(2048, 4) == get_team_size(65536, 4) == 1
    assert get_team_size(65536, 8) < get_team_size(2048, 8) <= get_team_size(2048, 16)


@pytest.mark.parametrize(("batch", "is_fused"), [(4096, True), (10**5, False)])
def test_schur_of_a_long_batch_keeps_its_own_kernel(batch, is_fused):
    a = jax.ShapeDtypeStruct((batch, 4, 4), "float32")
    with use_backend("host"):
        programs = get_region_programs(jaxshim.linalg.solve_sylvester, a, a, a)
    assert programs
    assert any("gees<" in region_programs.extract_source(x.attribute) for x in programs) == is_fused


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC needs Linux")
@pytest.mark.parametrize(
    ("name", "dtype", "architecture"),
    [
        pytest.param("host-8", "float32", "sm_90", marks=pytest.mark.slow),
        pytest.param("host-1", "float64", "sm_75", marks=pytest.mark.thorough),
    ],
)
def test_every_instruction_compiles(name, dtype, architecture):
    with use_backend(name):
        programs = get_region_programs(
            use_every_instruction, make_positive_definite(9, 3, 3, dtype=dtype)
        )
    assert programs
    for program in programs:
        source = region_programs.extract_source(program.attribute)
        assert fake_gpu.get_source_diagnostics(source, region_programs.KERNEL, architecture) == ""


def test_handler_checks_its_program():
    run_with_fake_gpu("""
        import jax, jaxshim, regions
        from fuzz_frames import Caller, Item
        from jaxshim.gpu.runtime import kernel_cache

        def make_program(batch, is_sharded=False):
            with regions.use_backend("host"):
                a = jax.ShapeDtypeStruct((batch, 3, 3), "float32")
                inverse = jax.numpy.linalg.inv
                (program,) = regions.get_region_programs(inverse, a, is_sharded=is_sharded)
            return program.attribute

        def call_handler(program, shape=(40, 3, 3), dtype="float32", results=1):
            items = [Item(shape, np.dtype(dtype)), *[Item(shape, np.dtype("float32"))] * results]
            for item in items:
                item.allocate_memory(item.size)
            launches = gpu.calls.count("cuLaunchKernel")
            attributes = {"program": program}
            message = Caller("cuda").call_handler(regions.TARGET, items[:1], items[1:], attributes)
            assert gpu.calls.count("cuLaunchKernel") == launches + (message is None)
            return message

        program, sharded, other = make_program(40), make_program(40, True), make_program(41)
        for offset in range(0, len(program), 23):
            assert "damaged" in call_handler(program[:offset])
            changed = bytes([program[offset] ^ 1])
            assert "damaged" in call_handler(program[:offset] + changed + program[offset + 1:])
        assert call_handler(program) is call_handler(program) is None
        assert len(gpu.kernels) == 1
        assert "operand 0 has another dtype or size" in call_handler(program, dtype="float64")
        assert "operand 0 has another dtype or size" in call_handler(program, (39, 3, 3))
        assert "expected 1 operands and 1 results" in call_handler(program, results=0)
        assert call_handler(sharded, (10, 9)) is None
        assert "another dtype or size" in call_handler(sharded, (10, 8))
        kernel_cache.compute_source_digest = lambda: b"the next version's"
        assert "from another version of jaxshim" in call_handler(other, (41, 3, 3))
    """)


def test_multi_tile_blocks_are_limited_by_occupancy():
    """The fake device has 200 resident blocks."""
    run_with_fake_gpu("""
        import jax, regions
        from fuzz_frames import Caller, Item
        from jaxshim.gpu.runtime.region_programs import Header, pack

        def count_blocks(tiles, max_blocks):
            program = pack(Header(1, 1, 32 * tiles, 32, 128, max_blocks), [("float32", 1)], "")
            operand = Item((1,), np.dtype("f4"))
            workspace = Item((128 * max_blocks,), np.dtype("i4"))
            for item in (operand, workspace):
                item.allocate_memory(item.size)
            call = Caller("cuda").call_handler
            assert call(regions.TARGET, [operand], [workspace], {"program": program}) is None
            return gpu.blocks

        assert [count_blocks(900, max_blocks) for max_blocks in (150, 300, 900)] == [150, 200, 900]
    """)


def test_lowering_for_a_gpu():
    """Only a sharded region that needs a workspace asks XLA for it, and so cannot be captured."""
    run_with_fake_gpu("""
        import re, jax, jaxshim
        from jaxshim.bench.estimation import compute_kalman_likelihood

        jax.config.update("jax_num_cpu_devices", 2)
        mesh = jax.sharding.Mesh(jax.devices("cpu"), "b")
        jaxshim.install()

        def get_target(function, sharding):
            shapes = [(2000, *x) for x in [(4, 4), (2, 4), (4, 4), (2, 2), (50, 2)]]
            arrays = [jax.ShapeDtypeStruct(x, "float32", sharding=sharding) for x in shapes]
            traced = jax.jit(jax.vmap(function)).trace(*arrays)
            text = traced.lower(lowering_platforms=("cuda",)).as_text()
            (name,) = re.findall(r"custom_call @jaxshim_internal_(\\w+)", text)
            return name, "xui8>" in text

        gradient = jax.grad(compute_kalman_likelihood)
        sharding = jax.NamedSharding(mesh, jax.P("b"))
        assert get_target(compute_kalman_likelihood, None) == ("region_captured", False)
        assert get_target(gradient, None) == ("region_captured", True)
        assert get_target(compute_kalman_likelihood, sharding) == ("region_captured", False)
        assert get_target(gradient, sharding) == ("region", False)
    """)


@pytest.mark.gpu
def test_program_for_a_sharded_batch_matches_stock():
    """With one GPU, the whole batch stands for a shard."""
    arguments = make_filter_inputs(37, steps=20)
    with use_backend("gpu"), mock.patch("jaxshim.xla.compat.is_partitioned", return_value=True):
        check_fusion(GRADIENT, *arguments)


@pytest.mark.gpu
def test_regions_in_a_command_buffer(tmp_path):
    def run_program(*arguments):
        for _ in range(6):
            _, (slope, *_) = GRADIENT(*arguments)
            arguments = (jnp.roll(arguments[0] + slope / 1000, 1, 0), *arguments[1:])
        return arguments[0]

    arguments = make_filter_inputs(37, steps=20)
    with use_backend("gpu"):
        fused, stock = lower_fused_and_stock(run_program, *arguments)
    assert list_targets(fused) == [TARGET] * 6
    compiled = fused.compile({"xla_dump_to": str(tmp_path)})
    results = [compiled(*arguments) for _ in range(3)]
    assert_agree(results[0], stock.compile()(*arguments))
    assert_array_equal(results[0], results[2])
    if "cuda" in str(jax.devices("gpu")[0]):
        thunks = next(tmp_path.glob("*thunk_sequence_after_thunk_passes*")).read_text()
        assert "CommandBuffer" in thunks
        assert not re.search(r"^\d+: kCustomCall", thunks, re.MULTILINE)


@pytest.mark.gpu
def test_region_from_the_persistent_cache_rebuilds_its_kernel(tmp_path):
    source = """
        import logging, jax, jaxshim, numpy as np
        from jaxshim.gpu.runtime import region_programs

        logging.getLogger("jax._src.compiler").setLevel("DEBUG")
        logging.basicConfig()
        region_programs.start_compiling = lambda _: None
        jaxshim.install()
        a = np.tile(np.float32([[2, 1], [0, 4]]), (1000, 1, 1))
        compiled = jax.jit(lambda a: jax.numpy.linalg.inv(a @ a)).lower(a).compile()
        print("jaxshim_internal_region" in compiled.as_text(), *np.asarray(compiled(a))[-1, 0])
    """
    caching = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    first, second = (run_script(source, CUPY_CACHE_DIR=str(tmp_path / x), **caching) for x in "ab")
    assert first.stdout == second.stdout == "True 0.25 -0.09375\n"
    assert ["cache hit" in x.stderr for x in (first, second)] == [False, True]


@pytest.mark.gpu
def test_other_threads_run_while_a_kernel_compiles(tmp_path, monkeypatch):
    """If compilation held the GIL, this thread would be scheduled only a few times."""
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    with use_backend("gpu"):
        (program,) = get_region_programs(GRADIENT, *make_filter_inputs(41, steps=23))
    loader, turns = threading.Thread(target=region_programs.load, args=(0, program.attribute)), 0
    loader.start()
    while loader.is_alive():
        time.sleep(0.001)
        turns += 1
    assert turns > 30


@pytest.mark.gpu
def test_explain_and_compare_on_a_gpu(capsys):
    arguments = jax.device_put(make_filter_inputs(2000), jax.devices("gpu")[0])
    with jaxshim.installed():
        assert "one kernel, with a" in jaxshim.explain(GRADIENT, *arguments)
    with use_backend("gpu"), force_fusion():
        expected = lower_function(GRADIENT, *arguments).compile()(*arguments)
    assert_agree(jaxshim.compare(GRADIENT, *arguments), expected)
    assert "speed-up" in capsys.readouterr().out
