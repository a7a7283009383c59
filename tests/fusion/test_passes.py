"""Each pass on small programs: what it changes, and what it must leave."""

import copy

import numpy as np
import pytest
from ir_programs import BATCH_SIZE, ProgramWriter, run_program
from numpy.testing import assert_array_equal

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.serialization import serialize_program
from jaxshim.fusion.ir.verifier import verify_program
from jaxshim.fusion.passes import liveness
from jaxshim.fusion.passes.coalescing import coalesce_copies
from jaxshim.fusion.passes.contraction import contract_multiply_add
from jaxshim.fusion.passes.dead_code import eliminate_dead_code
from jaxshim.fusion.passes.destruction import destruct_ssa
from jaxshim.fusion.passes.in_place import update_in_place
from jaxshim.fusion.passes.invariants import hoist_loop_invariants
from jaxshim.fusion.passes.predication import sink_into_guards


@pytest.fixture
def writer():
    return ProgramWriter()


def list_instructions(body):
    """Return each instruction's name, followed by a list for each of its bodies."""
    names = []
    for x in body.instructions:
        names.append(x.operation if isinstance(x, ir.Map) else type(x).__name__)
        names += map(list_instructions, x.bodies)
    return names


def make_operands(program):
    """Return small integers, whose sums and products are exact whether fused or not."""
    random = np.random.default_rng(0)
    specs = program.arrays[: program.operand_count]
    return [
        random.integers(0, 2 if x.dtype == "bool" else 9, x.shape).astype(x.dtype) for x in specs
    ]


def apply_pass(run_pass, program, operands=None):
    """Return the instructions after `run_pass`, which must keep `program` valid and equivalent."""
    verify_program(program)
    operands = operands or make_operands(program)
    expected = run_program(program, *operands)
    run_pass(program)
    verify_program(program)
    for actual, reference in zip(run_program(program, *operands), expected, strict=True):
        assert_array_equal(actual, reference)
    return list_instructions(program.body)


def assert_unchanged(run_pass, program):
    verify_program(program)
    before = serialize_program(program)
    run_pass(program)
    assert serialize_program(program) == before


def test_dead_code_removes_unused_rows_and_instructions(writer):
    x = writer.load(3)
    writer.apply("sqrt", x)
    writer.store(writer.apply("neg", x)[[0, 2]])
    assert apply_pass(eliminate_dead_code, writer.program) == ["Load", "neg", "Store"]
    assert_array_equal(writer.program.body.instructions[0].offsets, [0, 2])


def test_dead_code_removes_a_carry_that_only_feeds_itself(writer):
    with writer.open_for(writer.load(2)) as loop:
        used, unused = loop.results[:, None]
        loop.body.outputs = np.append(writer.apply("neg", used), writer.apply("add", unused, used))
    writer.store(used)
    assert apply_pass(eliminate_dead_code, writer.program) == ["Load", "For", ["neg"], "Store"]
    assert_array_equal(loop.results, used)


def test_dead_code_keeps_carries_that_reach_a_result_after_several_steps(writer):
    with writer.open_for(writer.load(4), step_count=5) as loop:
        loop.body.outputs = writer.apply("neg", np.roll(loop.results, 1))
    writer.store(loop.results[:1])
    assert_unchanged(eliminate_dead_code, writer.program)


def test_dead_code_keeps_a_carry_that_only_the_loop_test_reads(writer):
    loop = writer.add_while(writer.load(2))
    with writer.open_body(loop.test):
        loop.test.outputs = writer.apply("lt", loop.results[:1], writer.add_constants(9))
    with writer.open_body(loop.body):
        loop.body.outputs = writer.apply("add", loop.results, writer.add_constants(1))
    writer.store(loop.results[1:])
    assert_unchanged(eliminate_dead_code, writer.program)


def test_dead_code_removes_unused_loops_and_branches(writer):
    x, condition = writer.load(), writer.load(dtype="bool")
    loop = writer.add_while(x)
    with writer.open_body(loop.test):
        loop.test.outputs = writer.apply("lt", loop.results, x)
    loop.body.outputs = loop.results
    branch = writer.add_if(condition, x)
    branch.if_true.outputs, branch.if_false.outputs = x, loop.results
    writer.store(x)
    assert apply_pass(eliminate_dead_code, writer.program) == ["Load", "Store"]


def test_dead_code_keeps_a_loop_whose_only_effect_is_a_store(writer):
    with writer.open_for(writer.load()) as loop:
        loop.body.outputs = writer.apply("neg", loop.results)
        array, offsets = writer.add_array("float64", 3), np.array([0])
        writer.emit(
            ir.Store(array=array, dtype="float64", operands=loop.results, offsets=offsets, stride=1)
        )
    assert_unchanged(eliminate_dead_code, writer.program)


def test_dead_code_keeps_a_stack_column_if_one_step_is_used(writer):
    stack = writer.values.add_block([3, 2], "float64")
    with writer.open_for(writer.load(2)) as loop:
        loop.body.outputs = writer.apply("add", loop.results, loop.results)
        writer.emit(
            ir.StackWrite(
                dtype="float64", results=stack[0], operands=loop.results, stride=2, step_count=3
            )
        )
    writer.store(stack[2, 1:])
    apply_pass(eliminate_dead_code, writer.program)
    assert_array_equal(loop.body.instructions[-1].results, stack[0, 1:])


def test_hoisting_moves_what_depends_only_on_unchanged_carries(writer):
    with writer.open_for(writer.load(2)) as loop:
        constant, total = loop.results[:, None]
        term = writer.apply("neg", writer.apply("sqrt", constant))
        loop.body.outputs = np.append(constant, writer.apply("add", total, term))
    writer.store(loop.results)
    expected = ["Load", "copy", "sqrt", "neg", "For", ["add"], "Store"]
    assert apply_pass(hoist_loop_invariants, writer.program) == expected
    assert_array_equal(loop.results, total)


def test_hoisting_leaves_a_load_that_depends_on_the_step(writer):
    initial, array = writer.load(2), writer.add_array("float64", 3)
    writer.program.operand_count += 1
    with writer.open_for(initial) as loop:
        constant, total = loop.results[:, None]
        entry, offsets = writer.add_values_like(total), np.array([0])
        writer.emit(ir.Load(array=array, dtype="float64", results=entry, offsets=offsets, stride=1))
        term = writer.apply("mul", entry, constant)
        loop.body.outputs = np.append(constant, writer.apply("add", total, term))
    writer.store(total)
    expected = ["Load", "copy", "For", ["Load", "mul", "add"], "Store"]
    assert apply_pass(hoist_loop_invariants, writer.program) == expected


def test_hoisting_leaves_carries_that_are_exchanged(writer):
    with writer.open_for(writer.load(2)) as loop:
        loop.body.outputs = loop.results[::-1]
    writer.store(loop.results)
    assert_unchanged(hoist_loop_invariants, writer.program)


@pytest.mark.every_case
@pytest.mark.parametrize(
    ("operation", "product_index", "expected"),
    [("add", 0, "fma"), ("add", 1, "fma"), ("sub", 0, "fms"), ("sub", 1, "fnma")],
)
def test_contraction_merges_a_product_with_one_use(writer, operation, product_index, expected):
    a, b, c = writer.load(6).reshape(3, 2)
    operands = [c]
    operands.insert(product_index, writer.apply("mul", a, b))
    writer.store(writer.apply(operation, *operands))
    assert apply_pass(contract_multiply_add, writer.program) == ["Load", expected, "Store"]


def test_contraction_keeps_the_other_rows_of_a_product(writer):
    x = writer.load(2)
    products = writer.apply("mul", x, x)
    writer.store(np.append(writer.apply("add", products[:1], x[1:]), products[1]))
    assert apply_pass(contract_multiply_add, writer.program) == ["Load", "mul", "fma", "Store"]
    assert_array_equal(writer.program.body.instructions[1].results, products[1:])


@pytest.mark.parametrize("reason", ["two uses", "integers", "subnormals", "mixed rows"])
def test_contraction_leaves_other_products(writer, reason):
    x = writer.load(2, "int32" if reason == "integers" else "float64")
    products = writer.apply("mul", x, x, keeps_subnormals=reason == "subnormals")
    if reason == "mixed rows":
        writer.store(writer.apply("sub", [products[0], x[0]], [x[1], products[1]]))
    else:
        writer.store(writer.apply("add", products, products if reason == "two uses" else x))
    assert_unchanged(contract_multiply_add, writer.program)


def test_contraction_moves_no_product_into_a_loop(writer):
    x = writer.load()
    product = writer.apply("mul", x, x)
    with writer.open_for(x) as loop:
        loop.body.outputs = writer.apply("add", loop.results, product)
    writer.store(loop.results)
    assert_unchanged(contract_multiply_add, writer.program)


@pytest.mark.parametrize("true_count", [0, 1, BATCH_SIZE])
def test_predication_guards_each_costly_side_of_a_select(writer, true_count):
    x, condition = writer.load(2), writer.load(dtype="bool")
    shared = writer.apply("sqrt", x)
    writer.store(
        writer.apply("select", condition, writer.apply("exp", shared), writer.apply("log", shared))
    )
    operands = [make_operands(writer.program)[0], np.arange(BATCH_SIZE)[:, None] < true_count]
    expected = ["Load", "Load", "sqrt", "Guard", ["exp"], "Guard", ["log"], "select", "Store"]
    assert apply_pass(sink_into_guards, writer.program, operands) == expected
    guards = writer.program.body.instructions[3:5]
    assert [guard.expected for guard in guards] == [True, False]


@pytest.mark.parametrize("reason", ["cheap", "stored", "two conditions"])
def test_predication_leaves_other_selects(writer, reason):
    x, conditions = writer.load(2), writer.load(2, "bool")
    side = writer.apply("neg" if reason == "cheap" else "exp", x)
    condition = conditions if reason == "two conditions" else conditions[:1]
    writer.store(writer.apply("select", condition, side, x))
    if reason == "stored":
        writer.store(side)
    assert_unchanged(sink_into_guards, writer.program)


def test_predication_never_skips_a_loop_that_stores(writer):
    x, condition = writer.load(), writer.load(dtype="bool")
    with writer.open_for(x) as loop:
        loop.body.outputs = writer.apply("neg", loop.results)
        writer.store(loop.results)
    writer.store(writer.apply("select", condition, loop.results, x))
    assert_unchanged(sink_into_guards, writer.program)


def test_predication_does_not_repeat_the_test_of_a_while_loop(writer):
    loop = writer.add_while(writer.load(2))
    with writer.open_body(loop.test):
        loop.test.outputs = writer.apply("lt", loop.results[:1], writer.add_constants(9))
    with writer.open_body(loop.body):
        updated = writer.apply("exp", loop.results)
        loop.body.outputs = writer.apply("select", loop.test.outputs, updated, loop.results)
    writer.store(loop.results)
    assert_unchanged(sink_into_guards, writer.program)


def add_five_at_index(writer, x, index):
    scatter = ir.Scatter(
        dtype="float64",
        results=writer.add_values_like(x),
        operands=x,
        starts=index,
        offsets=np.array([0]),
        updates=writer.add_constants(5)[None],
        combiner="add",
    )
    return writer.emit(scatter).results


def run_in_place_and_destruction(program):
    update_in_place(program)
    destruct_ssa(program)


def test_in_place_update_of_a_carry_needs_no_copy_in_the_loop(writer):
    x, index = writer.load(20), writer.load(dtype="int32")
    with writer.open_for(x) as loop:
        loop.body.outputs = add_five_at_index(
            writer, add_five_at_index(writer, loop.results, index), index
        )
    writer.store(loop.results)
    expected = ["Load", "Load", "copy", "For", ["Scatter", "Scatter"], "Store"]
    assert apply_pass(run_in_place_and_destruction, writer.program) == expected


@pytest.mark.parametrize("reason", ["read later", "yielded", "defined outside the loop"])
def test_in_place_update_preserves_an_array_that_is_still_needed(writer, reason):
    x, index = writer.load(20), writer.load(dtype="int32")
    outer = add_five_at_index(writer, x, index)
    with writer.open_for(x) as loop:
        source = outer if reason == "defined outside the loop" else loop.results
        updated = add_five_at_index(writer, source, index)
        if reason == "read later":
            updated = writer.apply("add", updated, source)
        loop.body.outputs = np.append(updated[1:], source[5]) if reason == "yielded" else updated
    writer.store(loop.results)
    apply_pass(run_in_place_and_destruction, writer.program)
    assert list_instructions(loop.body)[:2] == ["copy", "Scatter"]


@pytest.mark.parametrize("count", [2, 3, 40])
def test_destruction_copies_rotated_carries_in_parallel(writer, count):
    with writer.open_for(writer.load(count), step_count=5) as loop:
        loop.body.outputs = np.roll(loop.results, 1)
    writer.store(loop.results)
    x = np.arange(BATCH_SIZE * count, dtype="float64").reshape(BATCH_SIZE, count)
    for run_pass in (destruct_ssa, coalesce_copies):
        run_pass(writer.program)
        assert not writer.program.is_ssa
        assert_array_equal(run_program(writer.program, x)[0], np.roll(x, 5, axis=1))


def test_destruction_copies_the_outputs_of_each_branch(writer):
    x, condition = writer.load(), writer.load(dtype="bool")
    branch = writer.add_if(condition, x)
    with writer.open_body(branch.if_true):
        branch.if_true.outputs = writer.apply("neg", x)
    branch.if_false.outputs = x
    writer.store(branch.results)
    destruct_ssa(writer.program)
    expected = ["Load", "Load", "If", ["neg", "copy"], ["copy"], "Store"]
    assert list_instructions(writer.program.body) == expected
    ones = np.ones((BATCH_SIZE, 1))
    assert_array_equal(run_program(writer.program, ones, ones > 0)[0], -ones)
    assert_array_equal(run_program(writer.program, ones, ones < 0)[0], ones)


def test_destruction_preserves_the_operand_of_a_scatter(writer):
    x, start = writer.load(3), writer.load(dtype="int32")
    writer.store(add_five_at_index(writer, x, start))
    writer.store(x)
    starts, ones = np.int32(np.arange(BATCH_SIZE)[:, None] % 4 - 1), np.ones((BATCH_SIZE, 3))
    for run_pass in (destruct_ssa, coalesce_copies):
        run_pass(writer.program)
        updated, original = run_program(writer.program, ones, starts)
        assert_array_equal(updated, 1 + 5 * (starts == np.arange(3)))
        assert_array_equal(original, ones)


def test_coalescing_updates_a_carry_in_place(writer):
    with writer.open_for(writer.load(2)) as loop:
        loop.body.outputs = writer.apply("add", loop.results, loop.results)
    writer.store(loop.results)
    destruct_ssa(writer.program)
    assert apply_pass(coalesce_copies, writer.program) == ["Load", "For", ["add"], "Store"]


def test_coalescing_keeps_a_copy_whose_target_another_row_reads(writer):
    with writer.open_for(writer.load(2)) as loop:
        loop.body.outputs = writer.apply("neg", loop.results[::-1])
    writer.store(loop.results)
    destruct_ssa(writer.program)
    assert apply_pass(coalesce_copies, writer.program) == ["Load", "For", ["neg", "copy"], "Store"]


def test_coalescing_keeps_a_copy_whose_target_is_read_after_the_producer(writer):
    with writer.open_for(writer.load(2)) as loop:
        first, second = loop.results[:, None]
        loop.body.outputs = np.append(
            writer.apply("neg", first), writer.apply("add", first, second)
        )
    writer.store(loop.results)
    destruct_ssa(writer.program)
    expected = ["Load", "For", ["neg", "add", "copy"], "Store"]
    assert apply_pass(coalesce_copies, writer.program) == expected
    assert_array_equal(loop.body.instructions[-1].results, first)


def test_coalescing_keeps_a_copy_from_outside_the_loop(writer):
    initial, replacement = writer.load(), writer.load()
    with writer.open_for(initial) as loop:
        loop.body.outputs = replacement
    writer.store(loop.results)
    destruct_ssa(writer.program)
    expected = ["Load", "Load", "For", ["copy"], "Store"]
    assert apply_pass(coalesce_copies, writer.program) == expected


def test_block_that_enters_a_loop_is_live_throughout_it(writer):
    x, constant = writer.load(), writer.add_constants(2)
    unused = writer.add_values_like(x)
    with writer.open_for(x) as loop:
        early = writer.apply("mul", loop.results, x)
        middle = writer.apply("add", early, constant)
        loop.body.outputs = late = writer.apply("neg", middle)
    writer.store(loop.results)
    program = copy.deepcopy(writer.program)
    destruct_ssa(program)
    starts, ends = liveness.compute_live_ranges(program)
    x, constant, unused, early, late = program.values.get_blocks(
        np.concatenate([x, constant, unused, early, late])
    )
    assert ends[early] < starts[late] < ends[late] < ends[x]
    assert (starts[constant], ends[constant]) == (0, liveness.FOREVER)
    assert starts[unused] == liveness.UNUSED


def test_blocks_share_memory_only_if_their_ranges_are_disjoint():
    random = np.random.default_rng(0)
    starts, sizes = random.integers(0, 100, 200), random.integers(1, 20, 200)
    ends = starts + random.integers(0, 10, 200)
    offsets, total = liveness.allocate_first_fit(liveness.LiveRanges(starts, ends), sizes)
    is_live_together = (starts[:, None] <= ends) & (starts <= ends[:, None])
    overlaps = (offsets[:, None] < offsets + sizes) & (offsets < (offsets + sizes)[:, None])
    assert_array_equal(is_live_together & overlaps, np.eye(200, dtype=bool))
    assert (offsets + sizes).max() == total < sizes.sum() / 4


def test_compact_layout_is_rejected_if_it_breaks_a_stride():
    layout = liveness.make_compact_layout(np.array([1, 0, 1, 1, 1], bool))
    assert liveness.preserves_strides(layout, [np.array([2, 3, 4])], [])
    assert not liveness.preserves_strides(layout, [np.array([[0, 2, 4]])], [])
    assert not liveness.preserves_strides(layout, [], [np.array([[0], [2], [4]])])
