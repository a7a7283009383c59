"""jaxshim's own declarations of XLA's FFI agree with the installed jaxlib's header."""

import os
import re
import subprocess

import fuzz_frames
import jax
import pytest
from processes import PACKAGE_ROOT

pytestmark = pytest.mark.jax

# Our struct, XLA's, and each of our fields with XLA's name for it, if that differs.
STRUCTS = """
XlaExtension       decltype(XLA_FFI_Metadata_Extension::extension_base) struct_size type next
XlaHeader          XLA_FFI_CallFrame struct_size extensions=extension_start
XlaVersion         XLA_FFI_Api_Version major_version minor_version
XlaMetadata        XLA_FFI_Metadata struct_size version=api_version traits
XlaMetadataExtension XLA_FFI_Metadata_Extension base=extension_base metadata
XlaBuffer          XLA_FFI_Buffer dtype data rank dims
XlaString          XLA_FFI_ByteSpan text=ptr length=len
XlaScalar          XLA_FFI_Scalar dtype value
XlaBuffers         XLA_FFI_Args count=size types items=args
XlaBuffers         XLA_FFI_Rets count=size types items=rets
XlaAttributes      XLA_FFI_Attrs count=size types names items=attrs
XlaErrorCreate     XLA_FFI_Error_Create_Args message code=errc
XlaErrorDestroy    XLA_FFI_Error_Destroy_Args error
XlaStreamGet       XLA_FFI_Stream_Get_Args context=ctx stream
XlaDeviceGet       XLA_FFI_DeviceOrdinal_Get_Args context=ctx device=device_ordinal
XlaAllocate        XLA_FFI_DeviceMemory_Allocate_Args context=ctx size alignment data
XlaFree            XLA_FFI_DeviceMemory_Free_Args context=ctx size data
XlaSchedule        XLA_FFI_ThreadPool_Schedule_Args context=ctx task data
XlaThreadCount     XLA_FFI_ThreadPool_NumThreads_Args context=ctx count=num_threads
XlaFrame           XLA_FFI_CallFrame api context=ctx stage operands=args results=rets
XlaFrame           XLA_FFI_CallFrame attributes=attrs
XlaApi             XLA_FFI_Api version=api_version create_error=XLA_FFI_Error_Create
XlaApi             XLA_FFI_Api destroy_error=XLA_FFI_Error_Destroy get_stream=XLA_FFI_Stream_Get
XlaApi             XLA_FFI_Api allocate=XLA_FFI_DeviceMemory_Allocate
XlaApi             XLA_FFI_Api release=XLA_FFI_DeviceMemory_Free
XlaApi             XLA_FFI_Api schedule=XLA_FFI_ThreadPool_Schedule
XlaApi             XLA_FFI_Api count_threads=XLA_FFI_ThreadPool_NumThreads
XlaApi             XLA_FFI_Api get_device=XLA_FFI_DeviceOrdinal_Get
"""
DTYPES = [
    "PRED",
    "F32",
    "F64",
    "C64",
    "C128",
    *(f"{s}{n}" for s in "SU" for n in (8, 16, 32, 64)),
]
ERRORS = ["INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "INTERNAL"]
CONSTANTS = [
    ("XLA_VERSION_MAJOR", "XLA_FFI_API_MAJOR"),
    ("XLA_EXTENSION_METADATA", "XLA_FFI_Extension_Metadata"),
    ("XLA_FITS_COMMAND_BUFFER", "XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE"),
    ("XLA_STAGE_INITIALIZE", "XLA_FFI_ExecutionStage_INITIALIZE"),
    ("XLA_STAGE_EXECUTE", "XLA_FFI_ExecutionStage_EXECUTE"),
    ("XLA_ITEM_BUFFER", "XLA_FFI_ArgType_BUFFER"),
    ("XLA_ITEM_BUFFER", "XLA_FFI_RetType_BUFFER"),
    ("XLA_ATTRIBUTE_SCALAR", "XLA_FFI_AttrType_SCALAR"),
    ("XLA_ATTRIBUTE_STRING", "XLA_FFI_AttrType_STRING"),
    *((f"XLA_{name}", f"XLA_FFI_DataType_{name}") for name in DTYPES),
    *((f"XLA_{name}", f"XLA_FFI_Error_Code_{name}") for name in ERRORS),
]


def generate_assertions():
    for ours, theirs in CONSTANTS:
        yield f"int({ours}) == int({theirs})"
    for line in STRUCTS.strip().splitlines():
        ours, theirs, *fields = line.split()
        if theirs.endswith("_Args"):  # XLA rejects a request that is shorter than its own
            yield f"sizeof({ours}) >= {theirs}_STRUCT_SIZE"
        for field in fields:
            our_field, their_field = field.split("=") if "=" in field else (field, field)
            yield f"offsetof({ours}, {our_field}) == offsetof({theirs}, {their_field})"
            yield f"sizeof({ours}::{our_field}) == sizeof({theirs}::{their_field})"


def test_declarations_match_the_header():
    source = '#include "jaxshim/core/xla_abi.h"\n#include "xla/ffi/api/c_api.h"\n'
    source += "".join(f'static_assert({claim}, "{claim}");\n' for claim in generate_assertions())
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-fsyntax-only", "-fpermissive"]
    command += ["-w", f"-I{PACKAGE_ROOT}", f"-I{jax.ffi.include_dir()}", "-xc++", "-"]
    compiled = subprocess.run(command, input=source, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr

    declared = re.findall(r"} (Xla\w+);", (PACKAGE_ROOT / "jaxshim/core/xla_abi.h").read_text())
    assert set(declared) == set(re.findall(r"^\w+", STRUCTS, re.MULTILINE))


@pytest.mark.parametrize("version", [(0, 1), (0, 40), (1, 0)])
def test_handlers_report_the_runtimes_own_version(version):
    assert fuzz_frames.Caller("cpu", version=version).query_version("jaxshim_potrf") == version


def test_call_from_another_major_version_is_refused():
    message = fuzz_frames.Caller("cpu", version=(1, 0)).call_handler("jaxshim_potrf", [], [], {})
    assert "FFI has version 1.0, expected 0.x" in message
