"""Builds programs of the IR by hand, and runs them through the handler without XLA."""

import contextlib
import copy
import ctypes
import functools
import mmap
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
from fuzz_frames import Caller
from regions import TARGET, force_fusion

import jaxshim
from jaxshim.core.regions import get_array_dtype
from jaxshim.cpu.regions import registry
from jaxshim.fusion.backends.llvm import executables
from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.dtypes import get_result_dtype
from jaxshim.fusion.ir.values import ValueTable
from jaxshim.fusion.partition.schedule import Region
from jaxshim.fusion.passes.destruction import destruct_ssa
from jaxshim.xla import fusing

BATCH_SIZE = 11
_LIBC = ctypes.CDLL(None, use_errno=True)


class ProgramWriter:
    """Appends instructions exactly as given. Each array has the shape (*batch_shape, entries)."""

    def __init__(self, batch_shape=(BATCH_SIZE,)):
        self.values = ValueTable()
        self.program = ir.Program(self.values, ir.Body(), [], 0, list(batch_shape), False)
        self._bodies = [self.program.body]

    def emit(self, instruction):
        self._bodies[-1].instructions.append(instruction)
        return instruction

    def add_array(self, dtype, entry_count):
        batch_shape = self.program.batch_shape
        spec = ir.ArraySpec(dtype, [*batch_shape, entry_count], list(range(len(batch_shape))))
        self.program.arrays.append(spec)
        return len(self.program.arrays) - 1

    def add_values_like(self, values):
        return self.values.add_block(values.shape, self.values.get_dtype(values.flat[0]))

    def add_constants(self, numbers, dtype="float64"):
        numbers = np.array(numbers, dtype, ndmin=1)
        return self.values.add_constants(numbers.view(f"i{numbers.itemsize}"), dtype)

    def load(self, count=1, dtype="float64"):
        """Add an operand. All operands must be added before any result."""
        array, results = self.add_array(dtype, count), self.values.add_block([count], dtype)
        self.program.operand_count += 1
        self.emit(ir.Load(array=array, dtype=dtype, results=results, offsets=np.arange(count)))
        return results

    def store(self, values):
        dtype = self.values.get_dtype(values[0])
        array, offsets = self.add_array(dtype, len(values)), np.arange(len(values))
        self.emit(ir.Store(array=array, dtype=dtype, operands=values, offsets=offsets))

    def apply(self, operation, *columns, results=None, **options):
        operands = np.column_stack(np.broadcast_arrays(*columns))
        dtype = self.values.get_dtype(operands[0, -1])
        if results is None:
            results = self.values.add_block([len(operands)], get_result_dtype(operation, dtype))
        self.emit(
            ir.Map(operation=operation, dtype=dtype, results=results, operands=operands, **options)
        )
        return results

    @contextlib.contextmanager
    def open_body(self, body):
        self._bodies.append(body)
        yield body
        self._bodies.pop()

    @contextlib.contextmanager
    def open_for(self, initial, step_count=3, is_reversed=False):
        """Yield the loop. The caller sets `loop.body.outputs`."""
        loop = ir.For(
            results=self.add_values_like(initial),
            operands=initial,
            body=ir.Body(),
            step_count=step_count,
            is_reversed=is_reversed,
        )
        with self.open_body(self.emit(loop).body):
            yield loop

    def add_while(self, initial):
        results = self.add_values_like(initial)
        return self.emit(
            ir.While(results=results, operands=initial, test=ir.Body(), body=ir.Body())
        )

    def add_if(self, condition, like):
        results = self.add_values_like(like)
        return self.emit(
            ir.If(results=results, operands=condition, if_true=ir.Body(), if_false=ir.Body())
        )


def assemble_program(program, nanoseconds=1.0):
    """Return the call's attribute for `program`, which is not changed."""
    program = copy.deepcopy(program)
    if program.is_ssa:
        destruct_ssa(program)
    return executables.assemble(program, nanoseconds).attribute


def make_scaling_program(factor):
    writer = ProgramWriter()
    writer.store(writer.apply("mul", writer.load(), writer.add_constants(factor)))
    return writer.program


def plan_single_region(function, *arguments):
    """Return the region that computes all of `function`, and the operands of its call."""
    with force_fusion():
        jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
        schedule = fusing.plan_regions(jaxpr, "cpu", is_sharded=False)
    (region,) = schedule.steps
    assert isinstance(region, Region)
    by_variable = dict(zip(jaxpr.invars, arguments, strict=True))
    operands = [by_variable[value.atom] for value in region.operands]
    assert region.results == schedule.outputs
    return region, operands


@functools.cache
def _get_caller():
    jaxshim.register()
    return Caller("cpu")


def call_handler(attribute, operands, results, caller=None):
    """Call the handler on these NumPy arrays, and return its error message or None."""
    operands, results = (
        [
            SimpleNamespace(
                shape=x.shape,
                dtype=np.dtype(get_array_dtype(x.dtype.name)),
                kind=1,
                view_array=x.view,
            )
            for x in arrays
        ]
        for arrays in (operands, results)
    )
    default = _get_caller()
    return (caller or default).call_handler(TARGET, operands, results, {"program": attribute})


def run_program(program, *operands):
    results = [np.zeros(x.shape, x.dtype) for x in program.arrays[program.operand_count :]]
    operands = list(map(np.ascontiguousarray, operands))
    assert call_handler(assemble_program(program), operands, results) is None
    return results


def copy_between_guard_pages(array, side, is_writable=True):
    """Return a copy whose `side`, "start" or "end", is adjacent to an inaccessible page."""
    page = mmap.PAGESIZE
    byte_count = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, byte_count + 2 * page), np.uint8)
    start = page if side == "start" else page + byte_count - array.nbytes
    guarded = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    guarded[...] = array
    protections = [(0, page, 0), (page + byte_count, page, 0)]
    protections += [] if is_writable else [(page, byte_count, mmap.PROT_READ)]
    for offset, length, protection in protections:
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        if _LIBC.mprotect(address, ctypes.c_size_t(length), protection):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    return guarded


def assert_same_bits(actual, expected):
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        x, y = np.asarray(x), np.asarray(y)
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        np.testing.assert_array_equal(x.view(f"u{x.itemsize}"), y.view(f"u{y.itemsize}"))


def unload_native_code():
    """Evict all code that is not running, by loading an unrelated program with a limit of 0."""
    jaxshim.register()
    with mock.patch.object(registry, "max_loaded_bytes", 0):
        registry.preload(assemble_program(make_scaling_program(-1)))
        registry.preload(assemble_program(make_scaling_program(-2)))
