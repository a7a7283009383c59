"""The verifier, the printer, serialization, and the builder's folding."""

import hashlib
import itertools
import re
import textwrap
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import paths
import pytest
from ir_programs import (
    ProgramWriter,
    assemble_program,
    assert_same_bits,
    make_scaling_program,
    plan_single_region,
    run_program,
)
from jax import lax
from numpy.testing import assert_array_equal
from processes import run_script
from regions import check_fusion, get_region_programs, use_every_instruction

from jaxshim.cpu import settings
from jaxshim.fusion.backends import llvm
from jaxshim.fusion.backends.llvm import executables
from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.dtypes import FLOATS, get_result_dtype
from jaxshim.fusion.ir.operations import OPERATIONS
from jaxshim.fusion.ir.printer import format_program
from jaxshim.fusion.ir.serialization import deserialize_program, serialize_program
from jaxshim.fusion.ir.verifier import InvalidProgramError, verify_program
from jaxshim.fusion.passes import pipeline


def make_sample():
    """Return a valid program that has each kind of instruction, with names for its parts."""
    writer, s = ProgramWriter(), SimpleNamespace()
    s.program, values, dtype = writer.program, writer.values, "float64"
    s.x, s.index, s.constant = writer.load(4), writer.load(1, "int32"), writer.add_constants(2.5)
    s.condition = writer.apply("lt", s.x[:1], s.constant)
    s.load, _, s.map = s.program.body.instructions
    s.gather = writer.emit(
        ir.Gather(
            dtype=dtype,
            results=values.add_block([1, 2], dtype),
            operands=s.index,
            source=s.x,
            offsets=np.arange(2),
        )
    )
    s.scatter = writer.emit(
        ir.Scatter(
            dtype=dtype,
            results=writer.add_values_like(s.x),
            operands=s.x,
            starts=s.index,
            offsets=np.arange(2),
            updates=s.gather.results,
            combiner="add",
        )
    )
    matrix, info = values.add_block([2, 2], dtype), values.add_block([], dtype)
    s.call = writer.emit(
        ir.KernelCall(
            kernel="potrf",
            dtype=dtype,
            parameters=[2],
            views=[matrix, info],
            inputs=s.x[:0],
            results=np.append(matrix, info),
            overwritten=matrix.ravel(),
            operands=s.scatter.results,
        )
    )
    stack = values.add_block([3], dtype)
    stack_options = {"dtype": dtype, "stride": 1, "step_count": 3}
    with writer.open_for(matrix[0, :1], is_reversed=True) as s.loop:
        entry = values.add_block([1], dtype)
        s.read = writer.emit(ir.StackRead(results=entry, operands=s.x[:1], **stack_options))
        s.loop.body.outputs = writer.apply("add", s.loop.results, entry, keeps_subnormals=True)
        writer.emit(ir.StackWrite(results=stack[:1], operands=entry, **stack_options))
        array, offsets = writer.add_array(dtype, 3), np.array([0])
        s.step_store = writer.emit(
            ir.Store(array=array, dtype=dtype, operands=entry, offsets=offsets, stride=1)
        )
    s.while_loop = loop = writer.add_while(s.loop.results)
    with writer.open_body(loop.test):
        loop.test.outputs = writer.apply("lt", loop.results, s.constant)
    loop.body.outputs = s.constant
    s.guard = writer.emit(ir.Guard(operands=s.condition, expected=True, body=ir.Body()))
    with writer.open_body(s.guard.body):
        root = writer.apply("sqrt", stack[2:])
    s.branch = writer.add_if(s.condition, root)
    with writer.open_body(s.branch.if_true):
        s.branch.if_true.outputs = writer.apply("neg", root)
    s.branch.if_false.outputs = loop.results
    writer.store(s.branch.results)
    s.store = s.program.body.instructions[-1]
    return s


# The part to change, its field, the new content, and the expected message.
DEFECTS = {
    "use before definition": ("map", "operands", lambda s: s.gather.results, "is not defined"),
    "use outside loop": ("store", "operands", lambda s: s.loop.body.outputs, "is not defined"),
    "use outside if": ("store", "operands", lambda s: s.branch.if_true.outputs, "is not defined"),
    "use in other branch": (
        "branch", "if_false", lambda s: ir.Body([], s.branch.if_true.outputs), "is not defined"
    ),
    "unknown value": ("store", "operands", np.array([1000]), "%1000 does not exist"),
    "negative value": ("store", "operands", np.array([-1]), "%-1 does not exist"),
    "second definition": ("read", "results", lambda s: s.x[:1], "defined twice"),
    "repeated result": ("load", "results", lambda s: s.x[[0, 1, 2, 2]], "defined twice"),
    "assigned constant": ("read", "results", lambda s: s.constant, "defined twice"),
    "unknown operation": ("map", "operation", "gt", "gt is not an operation"),
    "operation dtype": ("map", "operation", "xor", "xor does not take float64"),
    "arity": ("map", "operation", "neg", "takes 1 operands, got 2"),
    "operand dtype": ("map", "dtype", "float32", "does not have the dtype float32"),
    "result dtype": ("map", "operation", "add", "does not have the dtype float64"),
    "row count": ("map", "operands", lambda s: s.x.reshape(2, 2), "differ in length"),
    "offset count": ("load", "offsets", np.arange(3), "differ in length"),
    "offset order": ("load", "offsets", np.array([0, 2, 1, 3]), "not ascending"),
    "offset past end": ("load", "offsets", np.arange(1, 5), "outside @0"),
    "negative offset": ("load", "offsets", np.arange(-1, 3), "outside @0"),
    "last step past end": ("step_store", "stride", 2, "outside @2"),
    "stride outside loop": ("store", "stride", 1, "outside any loop"),
    "load of result": ("load", "array", 2, "@2 is accessed wrongly"),
    "store to operand": ("store", "array", 0, "@0 is accessed wrongly"),
    "unknown array": ("store", "array", 9, "@9 does not exist"),
    "array dtype": ("load", "array", 1, "@1 does not have the dtype"),
    "no steps": ("loop", "step_count", 0, "step_count is 0"),
    "stack length": ("read", "step_count", 2, "differs in length from its loop"),
    "stack past block": ("read", "stride", 2, "several blocks"),
    "carry dtype": ("loop", "operands", lambda s: s.index, "differ in number or dtype"),
    "carry count": ("loop", "operands", lambda s: s.x, "differ in number or dtype"),
    "branch outputs": ("branch", "if_false", ir.Body(), "differ in number or dtype"),
    "test dtype": ("while_loop", "test", lambda s: ir.Body([], s.x[:1]), "dtype bool"),
    "condition dtype": ("guard", "operands", lambda s: s.index, "dtype bool"),
    "condition count": ("guard", "operands", lambda s: s.condition[[0, 0]], "got 2"),
    "gather index dtype": ("gather", "operands", lambda s: s.x[:1], "dtype int32"),
    "gather source": ("gather", "source", lambda s: s.x[::2], "not evenly spaced"),
    "gather window": ("gather", "offsets", np.array([0, 4]), "window is outside"),
    "scatter start dtype": ("scatter", "starts", lambda s: s.x[:1], "dtype int32"),
    "scatter window": ("scatter", "offsets", np.array([-1, 0]), "window is outside"),
    "kernel view": ("call", "views", lambda s: [s.x[None, [0, 1, 3]]], "not evenly spaced"),
}  # fmt: skip


@pytest.mark.parametrize("defect", DEFECTS)
def test_verifier_rejects_each_defect(defect):
    sample, (part, field, content, message) = make_sample(), DEFECTS[defect]
    verify_program(sample.program)
    setattr(getattr(sample, part), field, content(sample) if callable(content) else content)
    with pytest.raises(InvalidProgramError, match=message):
        verify_program(sample.program)


def test_only_variables_can_be_assigned_again_outside_ssa():
    sample = make_sample()
    sample.program.is_ssa = False
    sample.program.body.instructions.append(ir.make_copy(sample.x[:1], sample.x[1:2], "float64"))
    verify_program(sample.program)
    sample.program.body.instructions[-1].results = sample.constant
    with pytest.raises(InvalidProgramError, match="a constant is assigned"):
        verify_program(sample.program)


def test_printer_shows_each_instruction():
    expected = """\
        program batch=[11]
          operand @0: float64[11, 4]
          operand @1: int32[11, 1]
          result @2: float64[11, 3]
          result @3: float64[11, 1]
          %0..3 = load.float64 @0 at 0..3
          %4 = load.int32 @1 at 0
          %6 = lt.float64 %0, 2.5
          [%7 %8] = gather.float64 %0..3 at %4 + [0 1]
          %9..12 = scatter_add.float64 [%7 %8] at %4 + [0 1] from %0..3
          %13..17 = call potrf.float64[2] %13..16, %17 from %9..12
          %21 = for 3 steps reversed from %13
            %22 = stack_read.float64 %0 stride=1
            %23 = add.float64.ieee %21, %22
            %18 = stack_write.float64 %22 stride=1
            store.float64 %22 to @2 at 0 + 1 step
            yield %23
          %24 = while from %21
            %25 = lt.float64 %24, 2.5
            yield %25
          do
            yield 2.5
          guard %6 == True
            %26 = sqrt.float64 %20
          %27 = if %6
            %28 = neg.float64 %26
            yield %28
          else
            yield %24
          store.float64 %27 to @3 at 0"""
    assert format_program(make_sample().program) == textwrap.dedent(expected)


def test_printer_abbreviates_long_lists():
    writer = ProgramWriter()
    writer.store(writer.apply("add", writer.load(1000)[::-1], writer.add_constants(1)))
    listed = " ".join(f"%{999 - i}" for i in range(16))
    expected = f"  %1001..2000 = add.float64 [{listed} and 984 more], 1.0"
    assert expected in format_program(writer.program).splitlines()


@pytest.mark.parametrize("is_optimized", [False, True])
def test_serialization_round_trip(is_optimized):
    program = make_sample().program
    if is_optimized:
        pipeline.optimize_program(program)
    restored = deserialize_program(serialize_program(program))
    verify_program(restored)
    assert serialize_program(restored) == serialize_program(program)
    assert format_program(restored) == format_program(program)
    for x, y in zip(*(ir.walk(p.body.instructions) for p in (restored, program)), strict=True):
        assert type(x) is type(y)
        assert_array_equal(x.results, y.results, strict=True)
        assert_array_equal(x.operands, y.operands, strict=True)


def test_serialization_keeps_the_bits_of_constants_and_uniformity():
    writer = ProgramWriter()
    numbers = np.uint64([1, 1 << 63, 0x7FF0000000000001, 0xFFF8000000000123]).view("float64")
    constants = writer.add_constants(numbers)
    variables = [writer.values.add_block([1], "int32", x)[0] for x in (True, False)]
    values = deserialize_program(serialize_program(writer.program)).values
    assert_same_bits(values.get_numbers(constants, "float64"), numbers)
    assert values.is_uniform(variables).tolist() == [True, False]
    assert not values.is_constant(variables).any()


@pytest.mark.jax
def test_scan_with_numpy_scalars_as_parameters_is_fused():
    def compute_powers(a):
        return lax.scan(lambda x, _: (x @ a, x), a, length=np.int64(3), reverse=np.True_)

    check_fusion(jax.vmap(compute_powers), np.random.default_rng(0).random((5, 3, 3)))


@pytest.mark.jax
def test_attribute_is_the_same_in_another_process():
    source = """
        import hashlib, jax, numpy as np
        from regions import get_region_programs, use_every_instruction

        jax.config.update("jax_enable_x64", True)
        for x in get_region_programs(use_every_instruction, np.ones((5, 3, 3))):
            print(hashlib.sha256(x.attribute).hexdigest())
    """
    (executable,) = get_region_programs(use_every_instruction, np.ones((5, 3, 3)))
    expected = hashlib.sha256(executable.attribute).hexdigest()
    assert run_script(source, PYTHONHASHSEED="1").stdout.split() == [expected]


def list_edge_cases(dtype):
    """Subnormal numbers are absent, since only the native code flushes them."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        numbers = [0, 1, 0.1, 2.5, 3, 2**31, 2**24 + 1, np.finfo(dtype).max / 2, np.inf, np.nan]
        return np.array([*numbers, *np.negative(numbers)], dtype)
    limits = np.iinfo(dtype)
    numbers = [0, 1, 2, 7, 31, 2**24 + 1, limits.max // 2 + 2, limits.max - 1, limits.max]
    numbers += [2**60 + 2**36 + 1] * (limits.bits == 64)  # rounds wrongly by way of float64
    return np.array(numbers + [-1, -7, limits.min] * (limits.min < 0), dtype)


def list_operand_rows(name, dtype):
    """Return the rows of edge cases that meet the preconditions of the operation `name`."""
    arity = OPERATIONS[name].arity
    rows = np.array(list(itertools.product(list_edge_cases(dtype), repeat=arity)), dtype)
    last = rows[:, -1]
    if name in ("shl", "shr"):
        return rows[(last >= 0) & (last < 8 * last.itemsize)]
    if name in ("div", "rem") and dtype not in FLOATS:
        return rows[(last != 0) & (last != -1)]
    return rows


@pytest.mark.parametrize("instruction_set", settings.list_instruction_sets())
@pytest.mark.parametrize("name", [name for name, x in OPERATIONS.items() if x.fold])
def test_folding_gives_the_bits_of_native_code(name, instruction_set):
    builder, folded_count = Builder(llvm.BATCHED_OPTIONS), 0
    for dtype in OPERATIONS[name].dtypes:
        rows, result_dtype = list_operand_rows(name, dtype), get_result_dtype(name, dtype)
        results = builder.apply(name, dtype, *builder.make_constant(rows, dtype).T)
        if not builder.values.is_constant(results).all():
            continue
        folded_count += 1
        writer = ProgramWriter([len(rows)])
        writer.store(writer.apply(name, *writer.load(rows.shape[1], dtype)[:, None]))
        with paths.force_cpu_route(None, instruction_set):
            native = run_program(writer.program, rows)[0][:, 0]
        folded = builder.values.get_numbers(results, result_dtype)
        is_normal = np.ones(len(rows), bool)
        if result_dtype in FLOATS and OPERATIONS[name].reads_float_mode:
            assert_array_equal(np.isnan(folded), np.isnan(native))  # whose bits are unspecified
            is_normal = (folded == 0) | (abs(folded) >= np.finfo(result_dtype).tiny)
        assert_same_bits(folded[is_normal], native[is_normal])
    assert folded_count > 0


def test_builder_numbers_equal_rows_once_and_hoists_invariants():
    builder = Builder(llvm.BATCHED_OPTIONS)
    a, b = builder.add_block([2, 1], "float64", 0)
    with builder.open_scope() as body:
        local = builder.add_block([1], "float64", 1)
        assert builder.apply("add", "float64", a, b) == builder.apply("add", "float64", b, a)
        assert builder.apply("sub", "float64", a, b) != builder.apply("sub", "float64", b, a)
        builder.apply("mul", "float64", a, local)
    assert [x.operation for x in builder.body.instructions] == ["add", "sub", "sub"]
    assert [x.operation for x in body.instructions] == ["mul"]


@pytest.mark.every_case
@pytest.mark.parametrize(
    ("name", "number", "is_removed"),
    [
        ("mul", 1, True),
        ("sub", 0, True),
        ("add", -0.0, True),
        ("mul", 0, False),
        ("sub", -0.0, False),
    ],
)
def test_builder_removes_only_exact_identities(name, number, is_removed):
    builder = Builder(llvm.BATCHED_OPTIONS)
    x = builder.add_block([1], "float64", 0)
    builder.apply(name, "float64", x, builder.make_constant(number, "float64"))
    assert len(builder.body.instructions) == (not is_removed)


@pytest.mark.jax
@pytest.mark.parametrize("setting", ["0", "1"])
def test_print_ir_setting_shows_each_pass(setting, monkeypatch, capsys):
    monkeypatch.setenv("JAXSHIM_PRINT_IR", setting)
    plan_single_region(jnp.linalg.cholesky, np.ones((5, 2, 2)))
    output = capsys.readouterr()
    stages = ["lowering", *(x.__name__ for x in pipeline.PASSES)] * (setting == "1")
    assert re.findall(r"^; after (\w+)\nprogram batch=\[5\]", output.err, re.MULTILINE) == stages
    assert output.err.count("sqrt.float64.ieee") == 2 * len(stages)
    assert output.out == ""


def test_print_ir_setting_shows_llvm_ir_even_if_the_code_is_on_disk(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("JAXSHIM_CACHE_DIR", str(tmp_path))
    attribute = assemble_program(make_scaling_program(2))
    executables.load_native_code(attribute)
    monkeypatch.setenv("JAXSHIM_PRINT_IR", "1")
    executables.load_native_code(attribute)
    assert "; after generate_module\ndefine void @run_tile" in capsys.readouterr().err
