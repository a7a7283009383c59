"""The memory accesses and the bits of generated code, which sanitizers cannot instrument."""

import ctypes
import platform
import signal
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import paths
import pytest
from ir_programs import (
    ProgramWriter,
    assemble_program,
    assert_same_bits,
    call_handler,
    copy_between_guard_pages,
    plan_single_region,
    run_program,
    unload_native_code,
)
from jax import lax
from numpy.testing import assert_array_equal
from processes import run_script
from regions import assert_agree, use_every_instruction

from jaxshim.cpu import settings
from jaxshim.fusion.backends.llvm import codegen, compiler, executables
from jaxshim.fusion.backends.llvm.target import TARGETS
from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.dtypes import FLOATS
from jaxshim.fusion.ir.operations import OPERATIONS

pytestmark = pytest.mark.jax

BATCH_SIZE = 19  # which leaves a partial tile for any number of lanes
IS_X86 = platform.machine() == "x86_64"
# The last is AVX-512's layout in AVX2's instructions, for machines that lack the former.
LAYOUTS = [
    *settings.list_instruction_sets(),
    *["16-lanes"] * ("avx2" in settings.list_instruction_sets()),
]


FLOAT_OPERATIONS = [
    name for name, x in OPERATIONS.items() if x.arity < 3 and set(FLOATS) <= set(x.dtypes)
]


@pytest.fixture(params=LAYOUTS)
def layout(request):
    if request.param != "16-lanes":
        with paths.force_cpu_route(None, request.param):
            yield request.param
        return
    wide = TARGETS["avx2"]._replace(vector_bytes=TARGETS["avx512"].vector_bytes)
    with paths.force_cpu_route(None, "avx2"), mock.patch.dict(TARGETS, avx2=wide):
        unload_native_code()
        yield request.param
        unload_native_code()


def allocate_results(region):
    return [np.zeros(x.spec.shape, x.spec.dtype) for x in region.outputs]


def run_region(region, operands):
    results = allocate_results(region)
    assert call_handler(region.executable.attribute, operands, results) is None
    return results


def run_between_guard_pages(attribute, operands, results, side):
    """Return the results. The operands are read-only."""
    operands = [copy_between_guard_pages(x, side, is_writable=False) for x in operands]
    results = [copy_between_guard_pages(x, side) for x in results]
    assert call_handler(attribute, operands, results) is None
    return results


def run_first_item_in_guarded_workspace(region, operands, results, side):
    """Call the tile function directly, since the handler's own workspace has no guard pages."""
    with mock.patch.object(executables, "NativeCode", SimpleNamespace):
        code = executables.load_native_code(region.executable.attribute)
    initial = np.full(code.workspace_bytes, 0x7F, np.uint8)  # a huge float or index
    initial[: len(code.constants)] = np.frombuffer(code.constants, np.uint8)
    workspace = copy_between_guard_pages(initial, side)
    indices, items = np.arange(code.located_lanes).clip(max=BATCH_SIZE - 1), []
    for array, x in zip((*region.inputs, *region.outputs), (*operands, *results), strict=True):
        stride = sum(x.strides[axis] for axis in array.spec.batch_axes if axis is not None)
        items.append(x.ctypes.data + stride * indices)
    items = np.array(items, np.uintp)
    run_tile = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)(code.address)
    run_tile(workspace.ctypes.data, items.ctypes.data, 0)


def test_access_past_a_guarded_array_is_a_segmentation_fault():
    source = """
        import resource, numpy as np
        from ir_programs import copy_between_guard_pages

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        x = copy_between_guard_pages(np.ones(3), "end")
        print(x[2], flush=True)
        print(np.lib.stride_tricks.as_strided(x, [4])[3])
    """
    finished = run_script(source, check=False)
    assert finished.stdout == "1.0\n"
    assert finished.returncode in (-signal.SIGSEGV, -signal.SIGBUS) or "SEGV" in finished.stderr


@pytest.mark.every_case
@pytest.mark.parametrize("batch_shape", [[], [1], [BATCH_SIZE], [3, 7]], ids=str)
def test_loads_and_stores_stay_inside_their_arrays(layout, batch_shape):
    """Each length has another remainder after chunks and vectors, unrolled or in a loop."""
    writer, random, operands, columns = ProgramWriter(batch_shape), np.random.default_rng(0), [], []
    for dtype in ("float32", "float64", "int32", "bool"):
        for count in (1, 2, 3, 5, 7, 17, 39):
            columns.append(writer.load(count, dtype))
            numbers = random.integers(0, 2 if dtype == "bool" else 1000, (*batch_shape, count))
            operands.append(numbers.astype(dtype))
    for values in columns:
        writer.store(values[::-1])
    attribute = assemble_program(writer.program)
    for side in ("start", "end"):
        results = run_between_guard_pages(attribute, operands, map(np.zeros_like, operands), side)
        assert_same_bits(results, [x[..., ::-1] for x in operands])


@pytest.mark.every_case
@pytest.mark.parametrize("batch_shape", [[], [BATCH_SIZE]], ids=str)
def test_transfers_with_gaps_leave_the_other_entries(layout, batch_shape):
    writer, random, count = ProgramWriter(batch_shape), np.random.default_rng(1), 45
    cases = [(x, size) for x in ("float32", "float64") for size in (3, 9, 16, 20, 40)]
    selections = [np.sort(random.choice(count, size, replace=False)) for _, size in cases]
    columns = []
    for (dtype, _), offsets in zip(cases, selections, strict=True):
        offsets[-1] = count - 1
        columns.append(writer.load(count, dtype)[offsets])
        load = writer.program.body.instructions[-1]
        load.results, load.offsets = columns[-1], offsets
    for (dtype, _), offsets, values in zip(cases, selections, columns, strict=True):
        array = writer.add_array(dtype, count)
        writer.emit(ir.Store(array=array, dtype=dtype, operands=values, offsets=offsets))
    operands = [random.random((*batch_shape, count), dtype) + 1 for dtype, _ in cases]
    expected = [x * np.isin(range(count), y) for x, y in zip(operands, selections, strict=True)]
    attribute = assemble_program(writer.program)
    for side in ("start", "end"):
        results = run_between_guard_pages(attribute, operands, map(np.zeros_like, operands), side)
        assert_same_bits(results, expected)


def index_in_each_mode(a, x, indices):
    """Return gathers and scatters, unrolled and looped, from the steps of a scan."""

    def run_step(x, inputs):
        a, index = inputs
        x = x + lax.linalg.triangular_solve(a, a, unit_diagonal=True).sum()
        window = lax.dynamic_slice(x, index[:1], [20])
        results = (
            x.at[index].get(mode="fill", fill_value=-1),
            x.at[index[0]].get(mode="clip"),
            (x > 0).at[index].get(mode="clip"),
            x.at[index].add(1, mode="drop"),
            x.at[index[1]].max(1e3, mode="clip"),
            window,
        )
        return lax.dynamic_update_slice(x, -window, index[1:2]), results

    return lax.scan(run_step, x, (a, indices), reverse=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("batch", ["none", "own indices", "shared indices"])
def test_gathers_and_scatters_stay_inside_the_workspace(layout, batch, dtype):
    random, shape = np.random.default_rng(0), () if batch == "none" else (BATCH_SIZE,)
    a, x = (random.integers(-3, 4, (*shape, *core)).astype(dtype) for core in [(4, 3, 3), (41,)])
    choices = np.int32([-(2**31), -42, -41, -1, 0, 7, 21, 22, 40, 41, 2**31 - 1])
    indices = random.choice(choices, (*shape * (batch == "own indices"), 4, 18))
    function = index_in_each_mode
    if shape:
        function = jax.vmap(function, (0, 0, 0 if batch == "own indices" else None))
    expected = jax.tree.leaves(jax.jit(function)(a, x, indices))
    region, operands = plan_single_region(function, a, x, indices)
    attribute = region.executable.attribute
    for side in ("start", "end"):
        results = run_between_guard_pages(attribute, operands, allocate_results(region), side)
        jax.tree.map(assert_array_equal, results, expected)
        results = allocate_results(region)
        run_first_item_in_guarded_workspace(region, operands, results, side)
        for actual, reference in zip(results, expected, strict=True):
            assert_array_equal(actual[:1], np.asarray(reference)[:1])


@pytest.mark.parametrize("instruction_set", settings.list_instruction_sets())
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_kernel_calls_stay_inside_the_workspace(instruction_set, dtype):
    def factor_matrix(a):
        a = a @ a.T + jnp.eye(7, dtype=dtype)
        factors = jnp.linalg.cholesky(a), jnp.linalg.solve(a, a + 1), jnp.linalg.qr(a)
        leaves = jax.tree.leaves((factors, jnp.linalg.eigh(a), jnp.linalg.svd(a)))
        return jnp.vstack(leaves)

    a = np.random.default_rng(0).standard_normal((BATCH_SIZE, 7, 7), dtype)
    region, operands = plan_single_region(jax.vmap(factor_matrix), a)
    with paths.force_cpu_route(None, instruction_set):
        expected = [x[0] for x in run_region(region, operands)]
        for side in ("start", "end"):
            results = allocate_results(region)
            run_first_item_in_guarded_workspace(region, operands, results, side)
            assert_same_bits([x[0] for x in results], expected)


def iterate_until_large(a):
    """Items differ in their pivots, their branches, their calls of libm and their step counts."""

    def run_step(x):
        angles = jnp.sin(x * 1e3) + jnp.exp(-abs(x)) * x
        return 2 * x + lax.cond(x[0] > 0, lambda: jnp.linalg.solve(a, angles), lambda: a @ angles)

    x = lax.while_loop(lambda x: x @ x < 1e9, run_step, a[0])
    return x, jnp.linalg.cholesky(a @ a.T) * x


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_item_has_the_same_bits_in_any_lane(layout, dtype):
    a = np.random.default_rng(0).standard_normal((BATCH_SIZE, 3, 3), dtype)
    a[3, 0, 0], a[7, 1, 1], a[11, 2, 2] = np.nan, np.inf, np.finfo(dtype).smallest_subnormal
    region, _ = plan_single_region(jax.vmap(iterate_until_large), a)
    expected = run_region(region, [a])
    assert np.isfinite(expected[0]).all(-1).sum() >= BATCH_SIZE - 2
    for shift in range(1, BATCH_SIZE):
        results = run_region(region, [np.roll(a, shift, 0)])
        assert_same_bits([np.roll(x, -shift, 0) for x in results], expected)


def test_results_have_the_same_bits_for_any_number_of_threads():
    source = """
        import ctypes, hashlib, jax, numpy as np, fuzz_frames as xla
        from concurrent.futures import ThreadPoolExecutor
        from fusion.test_native_code import allocate_results, iterate_until_large
        from ir_programs import call_handler, plan_single_region
        from jaxshim.cpu import settings

        Request = xla.define_xla_struct(
            context=ctypes.c_void_p, first=ctypes.c_void_p, second=ctypes.c_void_p
        )
        pool, tasks = ThreadPoolExecutor(8), []

        def schedule_task(address):
            request = Request.from_address(address)
            function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(request.first)
            tasks.append(pool.submit(function, request.second))

        def count_threads(address):
            ctypes.c_int64.from_address(Request.from_address(address).first).value = thread_count

        a = np.random.default_rng(0).standard_normal((1003, 3, 3), "float32")
        a[500, 1, 1] = 1e-40
        region, _ = plan_single_region(jax.vmap(iterate_until_large), a)
        settings.simulate_machine(cores=8, threads=8)
        for thread_count in (1, 2, 3, 8):
            results = allocate_results(region)
            caller = xla.Caller("cpu", schedule_task, count_threads)
            assert call_handler(region.executable.attribute, [a], results, caller) is None
            print(len(tasks), hashlib.sha256(b"".join(x.tobytes() for x in results)).hexdigest())
    """
    words = run_script(source).stdout.split()
    task_counts, digests = list(map(int, words[::2])), words[1::2]
    assert 0 == task_counts[0] < task_counts[1] < task_counts[2] < task_counts[3]
    assert len(set(digests)) == 1


def factor_and_solve(a, b):
    cholesky = lax.linalg.cholesky(a, symmetrize_input=False)
    return jnp.stack([cholesky, lax.linalg.lu(a)[0], jnp.linalg.solve(a, b)])


def factor_in_scan(a, b):
    stacks = jnp.stack([a, a.T]), jnp.stack([b, b])
    return lax.scan(lambda _, x: (None, factor_and_solve(*x)), None, stacks)[1][1]


def factor_in_while_loop(a, b):
    """Runs for long enough that the generated code polls the subnormal flags."""

    def run_step(state):
        count, matrix, _ = state
        return count + 1, matrix.T, factor_and_solve(matrix, b)

    return lax.while_loop(lambda state: state[0] < 70, run_step, (0, a, jnp.stack([a, a, b])))[2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("order", [2, 3, 5])
@pytest.mark.parametrize("function", [factor_and_solve, factor_in_scan, factor_in_while_loop])
def test_inlined_factorizations_keep_subnormals(layout, function, order, dtype):
    random, scale = np.random.default_rng(order), np.finfo(dtype).tiny / 256
    a = random.integers(-2, 3, (BATCH_SIZE, order, order))
    a = (a @ a.mT + 8 * np.eye(order)).astype(dtype)
    b = random.integers(1, 9, (BATCH_SIZE, order, order)).astype(dtype)
    region, operands = plan_single_region(jax.vmap(function), a, b)
    unload_native_code()  # so that the first call starts without switching modes
    (ordinary,) = run_region(region, operands)
    a[9] *= scale
    b[9] *= scale
    for _ in range(2):  # the first finds the subnormal numbers, and the second expects them
        (results,) = run_region(region, operands)
        assert_same_bits(np.delete(results, 9, 0), np.delete(ordinary, 9, 0))
        factors = np.sqrt(scale), np.where(np.tri(order, k=-1), 1, scale), 1
        for actual, unscaled, factor in zip(results[9], ordinary[9], factors, strict=True):
            assert_agree((actual / factor).astype(dtype), unscaled, max_ulps=1000)


@pytest.mark.skipif(not IS_X86, reason="only x86 has the two modes")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FLOAT_OPERATIONS)
def test_subnormal_operand_gives_the_same_bits_before_and_after_the_mode_switch(name, dtype):
    """The handler assumes that the two modes agree unless a flag is raised."""
    subnormal, writer = np.finfo(dtype).tiny / 4, ProgramWriter([1])
    pivot, x, y = writer.load(3, dtype)[:, None]
    writer.store(writer.apply("sqrt", pivot, keeps_subnormals=True))
    writer.store(writer.apply(name, *[x, y][: OPERATIONS[name].arity]))
    for pair in [
        (subnormal, 0),
        (-subnormal, 0),
        (subnormal, np.inf),
        (0, subnormal),
        (np.inf, subnormal),
        (-1, subnormal),
    ]:
        unload_native_code()
        before, after = (
            run_program(writer.program, np.array([[pivot, *pair]], dtype))[1]
            for pivot in (1, subnormal)
        )
        assert_array_equal(before, after, err_msg=f"{name}{pair}")


@pytest.mark.parametrize(
    ("triple", "target", "machine_code"),
    [
        ("x86_64-unknown-linux-gnu", TARGETS["avx512"]._replace(has_flush_mode=True), 62),
        ("aarch64-unknown-linux-gnu", TARGETS["baseline"]._replace(has_flush_mode=False), 183),
    ],
    ids=["avx512", "aarch64"],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_generated_code_compiles_for_other_processors(triple, target, machine_code, dtype):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        llvm.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"needs an llvmlite with the target {triple}")
    with mock.patch.object(
        executables, "serialize_program", wraps=executables.serialize_program
    ) as spy:
        plan_single_region(use_every_instruction, np.ones((5, 3, 3), dtype))
    module = codegen.generate_module(*spy.call_args.args, target)
    with mock.patch.object(llvm, "get_process_triple", return_value=triple):
        image = compiler.compile_module(module.text, target)
    assert image[:4] == b"\x7fELF"
    assert int.from_bytes(image[18:20], "little") == machine_code
