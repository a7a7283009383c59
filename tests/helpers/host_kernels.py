"""Builds a GPU kernel for the host, on wavefront.h."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from jax.interpreters import mlir

from jaxshim.gpu.runtime import cupy_runtime, region_programs

LAUNCHER = """
extern "C" void launch(unsigned blocks, unsigned threads, void** arguments) {{
  host::body = [] {{ host::call_kernel({expression}); }}, host::arguments = arguments;
  host::run_grid(blocks, threads);
}}
"""
GUARD_BYTES = 256  # bytes after each result


def compile_for_host(source, options, name_expressions):
    (expression,) = name_expressions
    command = ["c++", "-Og", *options, "-w", "-shared", "-fPIC", "-fno-gnu-unique"]
    command += ["-U_FORTIFY_SOURCE", "-include", Path(__file__).with_name("wavefront.h")]
    with tempfile.NamedTemporaryFile() as binary:
        source += LAUNCHER.format(expression=expression)
        subprocess.run(
            [*command, "-xc++", "-", "-o", binary.name], input=source.encode(), check=True
        )
        return Path(binary.name).read_bytes(), {expression: "launch"}


def load_image(image):
    with tempfile.NamedTemporaryFile() as binary:
        Path(binary.name).write_bytes(image)
        return ctypes.CDLL(binary.name)


@functools.cache
def _build_library(program):
    options = (*cupy_runtime.COMPILER_OPTIONS, "-O0")
    source = region_programs.extract_source(program)
    return load_image(compile_for_host(source, options, [region_programs.KERNEL])[0])


def run_region(program, avals, *operands):
    """Return the results of `program` on `operands`.

    Results and workspace are initialized to NaN, to expose entries that are never written.
    """
    header = region_programs.Header(*np.frombuffer(program, np.int64, 6).tolist())
    sizes = [x.size * x.dtype.itemsize for x in avals]
    sizes.append(header.max_blocks * header.bytes_per_block)
    *results, workspace = written = [np.full(size + GUARD_BYTES, 0xFF, np.uint8) for size in sizes]
    arrays = [workspace, *map(np.ascontiguousarray, operands), *results]
    values = np.array([header.items, *(x.ctypes.data for x in arrays)], np.int64)
    addresses = values.ctypes.data + 8 * np.arange(len(values))
    _build_library(program).launch(header.max_blocks, 32, ctypes.c_void_p(addresses.ctypes.data))
    assert all((x[-GUARD_BYTES:] == 0xFF).all() for x in written)
    return [
        x[:-GUARD_BYTES].view(y.dtype).reshape(y.shape) for x, y in zip(results, avals, strict=True)
    ]


def call_region(_, context, operands, region):
    """Lower `region` to a host callback. This replaces the function in `xla/region_call.py`."""
    avals = context.avals_out
    run = functools.partial(run_region, region.executable.attribute, avals)
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in avals]
    return mlir.lower_fun(functools.partial(jax.pure_callback, run, shapes))(context, *operands)
