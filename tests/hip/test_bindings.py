"""The vendor table against AMD's prototypes and constants, and the kernels against hipcc."""

import ctypes
import os
import re
import subprocess

import amd
import numpy as np
import pytest
import regions
from gpu.test_gpu_drivers import list_requested_kernels, select_one_per_template

from jaxshim.gpu.runtime import cupy_runtime, region_programs
from jaxshim.gpu.runtime.vendor import HIP, expand_symbol

SYMBOLS = {role: symbol for roles in HIP.symbols.values() for role, symbol in roles.items()}
# AMD's names for the parameters that ours differ from. Case is ignored.
SYNONYMS = {
    "a": "ap",
    "arguments": "kernelparams",
    "attribute": "attr",
    "b": "bp",
    "batch": "batch_count batchcount",
    "blocks": "numblocks",
    "c": "cp",
    "capturing": "pcapturestatus",
    "couplings": "rwork",
    "destination": "dst",
    "device": "deviceid",
    "info": "devinfo",
    "job": "jobz",
    "job_vh": "jobv",
    "kernel": "f",
    "ldvh": "ldv",
    "matrices": "a",
    "name": "errorstring",
    "shared": "sharedmembytes dynsharedmemperblk",
    "size": "sizebytes",
    "source": "src",
    "status": "hiperror",
    "stream": "streamid",
    "text": "errorstring",
    "threads": "blocksize",
    "trans": "transa",
    "value": "pi",
    "vh": "v",
    "w": "d",
    "words": "dst",
    "work_size": "lwork",
}


def read_declaration(role):
    """Return the parameters of the function `role` in jaxshim's table."""
    text = (cupy_runtime.SOURCE_ROOT / "runtime/library.pxd").read_text()
    typed = re.search(rf"^    (\w+)(?:\[4\])? (?:\w+, )*{role}\b", text, re.MULTILINE)
    name = typed[1] if typed else role
    return amd.parse_parameters(
        re.search(rf"int \(\*{name}\)\((.*?)\) noexcept", text, re.DOTALL)[1]
    )


@pytest.mark.parametrize("role", SYMBOLS)
def test_signature_is_amds(role):
    for symbol in expand_symbol(SYMBOLS[role]):
        for (kind, name), theirs in zip(
            read_declaration(role), amd.get_prototype(symbol), strict=True
        ):
            ours, expected = amd.get_ctypes_type(kind), amd.get_ctypes_type(theirs[0])
            assert ctypes.sizeof(ours) == ctypes.sizeof(expected), (symbol, name)
            assert (ours is ctypes.c_void_p) == (expected is ctypes.c_void_p), (symbol, name)
            names = [
                name.replace("_", ""),
                name.replace("_", "dim"),
                *SYNONYMS.get(name, "").split(),
            ]
            assert theirs[1].lower() in names, (symbol, name)


def test_constants_are_amds():
    blas, solver, types = amd.hipblas, amd.hipsolver, amd.hip.hipDataType
    assert HIP.constants == {
        "lower": blas.hipblasFillMode_t.HIPBLAS_FILL_MODE_LOWER,
        "upper": blas.hipblasFillMode_t.HIPBLAS_FILL_MODE_UPPER,
        "no_transpose": blas.hipblasOperation_t.HIPBLAS_OP_N,
        "transposed": blas.hipblasOperation_t.HIPBLAS_OP_T,
        "adjoint": blas.hipblasOperation_t.HIPBLAS_OP_C,
        "left": blas.hipblasSideMode_t.HIPBLAS_SIDE_LEFT,
        "right": blas.hipblasSideMode_t.HIPBLAS_SIDE_RIGHT,
        "non_unit": blas.hipblasDiagType_t.HIPBLAS_DIAG_NON_UNIT,
        "unit": blas.hipblasDiagType_t.HIPBLAS_DIAG_UNIT,
        "no_vectors": solver.hipsolverEigMode_t.HIPSOLVER_EIG_MODE_NOVECTOR,
        "vectors": solver.hipsolverEigMode_t.HIPSOLVER_EIG_MODE_VECTOR,
        "dtypes": (types.HIP_R_32F, types.HIP_R_64F, types.HIP_C_32F, types.HIP_C_64F),
        "event_without_timing": amd.hip.hipEventDisableTiming,
        "multiprocessor_count": amd.hip.hipDeviceAttribute_t.hipDeviceAttributeMultiprocessorCount,
        "first_to_clear_workspace": 0,
    }


@pytest.mark.parametrize(
    ("dtype", "architecture"),
    [
        pytest.param("float32", "gfx90a", marks=pytest.mark.slow),
        pytest.param("float64", "gfx90a", marks=pytest.mark.slow),
        pytest.param("complex64", "gfx90a", marks=pytest.mark.slow),
        ("complex128", "gfx90a"),
        pytest.param("float32", "gfx1030", marks=pytest.mark.slow),  # whose wavefront is 32 wide
    ],
)
def test_every_kernel_compiles(dtype, architecture, tmp_path):
    kernels = select_one_per_template(list_requested_kernels(dtype))
    for file in sorted({file for file, _ in kernels}):
        instances = [name for other, name in kernels if other == file]
        addresses = ", ".join(f"(void*){cupy_runtime.get_kernel_name(name)}" for name in instances)
        source = cupy_runtime.make_kernel_source(file, *instances)
        source += f"void* kernels[] = {{{addresses}}};"
        binary = compile_with_hipcc(source, architecture, tmp_path)
        assert all(name.partition("<")[0].encode() in binary for name in instances)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("host-8", "float32"), pytest.param("host-1", "float64", marks=pytest.mark.slow)],
)
def test_regions_compile(name, dtype, tmp_path):
    with regions.use_backend(name):
        programs = regions.get_region_programs(
            regions.use_every_instruction, np.ones((9, 3, 3), dtype)
        )
    assert programs
    for program in programs:
        source = region_programs.extract_source(program.attribute)
        assert region_programs.KERNEL.encode() in compile_with_hipcc(source, "gfx90a", tmp_path)


def compile_with_hipcc(text, architecture, directory):
    source, binary = directory / "kernels.hip", directory / "kernels.co"
    source.write_text(f"#include <hip/hip_runtime.h>\n{text}\n")
    command = ["hipcc", f"--offload-arch={architecture}", "--genco", "-Werror"]
    command += ["-Wno-pass-failed"]  # a hint to unroll that it declines
    command += [*cupy_runtime.COMPILER_OPTIONS, source, "-o", binary]
    subprocess.run(command, env=os.environ | {"HIP_PLATFORM": "amd"}, check=True)
    return binary.read_bytes()
