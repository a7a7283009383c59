"""The attribute of a region's call, and the way from it to native code.

The attribute is a digest, followed by the compressed program. It is the same on every machine, so
it can be part of a serialized executable. The digest also covers jaxshim's version, so a program
from another version is refused.
"""

import functools
import hashlib
import importlib
import json
import math
import os
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxshim.core.disk_cache import DiskCache
from jaxshim.core.regions import get_array_dtype_code
from jaxshim.cpu import settings
from jaxshim.cpu.regions import kernels
from jaxshim.cpu.regions.registry import NativeCode
from jaxshim.fusion.backends.interface import Executable
from jaxshim.fusion.backends.llvm.codegen import ENTRY_POINT, generate_module
from jaxshim.fusion.backends.llvm.storage import ALIGNMENT
from jaxshim.fusion.backends.llvm.target import TARGETS, Target
from jaxshim.fusion.backends.llvm.transfers import count_located_lanes
from jaxshim.fusion.frontend.graph import Node
from jaxshim.fusion.ir.instructions import Program
from jaxshim.fusion.ir.serialization import deserialize_program, serialize_program
from jaxshim.fusion.ir.verifier import verify_program
from jaxshim.fusion.passes import pipeline
from jaxshim.fusion.passes.liveness import allocate_first_fit, compute_live_ranges

_DIGEST_BYTES = hashlib.sha256().digest_size
_TIME = struct.Struct("<d")
_MAX_LIVE_VALUES = 1 << 17  # each takes up to 128 bytes on each thread
_MIN_COUNTED_BLOCK = 64  # values; smaller blocks add little
_MAX_CACHE_BYTES = 256 << 20
_LINKER_BYTES = 24 << 10  # that a loaded program takes beyond its code


def _import_compiler() -> Any:
    """LLVM takes a tenth of a second to load, so only a program with a region does that."""
    return importlib.import_module("jaxshim.fusion.backends.llvm.compiler")


def get_unsupported_reason(_: Node) -> str | None:
    return None if _import_compiler().can_execute() else "needs executable memory, which is denied"


def assemble(program: Program, nanoseconds: float) -> Executable | None:
    sizes = np.diff(program.values.block_starts)
    if sizes.sum() > _MAX_LIVE_VALUES:
        sizes[sizes < _MIN_COUNTED_BLOCK] = 0
        if allocate_first_fit(compute_live_ranges(program), sizes)[1] > _MAX_LIVE_VALUES:
            return None
    content = _TIME.pack(nanoseconds / math.prod(program.batch_shape)) + zlib.compress(
        serialize_program(program), 1
    )
    layout = "an item in each lane of a vector" if program.batch_shape else "no batch"
    return Executable(_compute_digest(content) + content, f"one call of native code, with {layout}")


def _compute_source_digest() -> bytes:
    package = Path(__file__).parents[3]
    patterns = ("fusion/**/*.py", "core/regions.py", "cpu/simd/region/*.h", "cpu/regions/*.pxd")
    sources = sorted(path for pattern in patterns for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


# Computed on import, because an upgrade may replace the files while this process runs.
_SOURCE_DIGEST = _compute_source_digest()


def _compute_digest(content: bytes) -> bytes:
    return hashlib.sha256(_SOURCE_DIGEST + content).digest()


def _open_cache() -> DiskCache | None:
    """Return None if no directory is set, and the user has no home directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jaxshim")
    try:
        root = Path(os.environ.get("JAXSHIM_CACHE_DIR") or default).expanduser()
    except RuntimeError:
        return None
    return DiskCache(root / "cpu", _MAX_CACHE_BYTES)


def load_native_code(attribute: bytes) -> NativeCode:
    """Link the program in `attribute` for the instruction set in use, compiling it if necessary."""
    digest, content = attribute[:_DIGEST_BYTES], attribute[_DIGEST_BYTES:]
    if digest != _compute_digest(content):
        raise ValueError(
            "attribute 'program' is damaged, or from another version of jaxshim; "
            "compile the function again"
        )
    compiler, target = _import_compiler(), TARGETS[settings.get_instruction_set()]
    key = digest + f"{target} {compiler.VERSION}".encode()
    build = functools.partial(_compile_program, content[_TIME.size :], target)
    cache = None if pipeline.is_printing() else _open_cache()  # an entry has no LLVM IR to print
    entry = build() if cache is None else cache.load_or_build(key, build)
    header, _, payload = entry.partition(b"\0")
    fields = json.loads(header)
    image_bytes, calls = fields.pop("image_bytes"), fields.pop("calls")
    addresses = kernels.get_kernel_addresses(target.name)
    scratch_sizes = (
        kernels.count_scratch_bytes(addresses[x], np.array(words, np.int32).tobytes())
        for x, words in calls
    )
    fields["workspace_bytes"] += -(-max(scratch_sizes, default=0) // ALIGNMENT) * ALIGNMENT
    fields["signature"] = np.array(fields["signature"], np.int64).tobytes()
    library, address = compiler.link_object(
        payload[:image_bytes], ENTRY_POINT, {x: addresses[x] for x, _ in calls}
    )
    return NativeCode(
        library=library,
        byte_count=len(entry) + _LINKER_BYTES,
        address=address,
        constants=payload[image_bytes:],
        nanoseconds=max(_TIME.unpack_from(content)[0], 1),
        **fields,
    )


def _compile_program(compressed: bytes, target: Target) -> bytes:
    """Return a JSON header, a null byte, the object file and the workspace's constants."""
    program = deserialize_program(zlib.decompress(compressed))
    verify_program(program)
    module = generate_module(program, target)
    if pipeline.is_printing():
        pipeline.print_stage("generate_module", module.text)
    image: bytes = _import_compiler().compile_module(module.text, target)
    header = {
        "image_bytes": len(image),
        "calls": module.calls,
        "lanes": module.lanes,
        "located_lanes": count_located_lanes(program, module.lanes),
        "workspace_bytes": module.workspace_bytes,
        "keeps_subnormals": module.keeps_subnormals,
        "batch_rank": len(program.batch_shape),
        "operand_count": program.operand_count,
        "array_count": len(program.arrays),
        "signature": _encode_signature(program),
    }
    return json.dumps(header).encode() + b"\0" + image + module.constants


def _encode_signature(program: Program) -> list[int]:
    """`Entry` in cpu/regions/registry.pxd describes the format."""
    words = []
    for dtype, shape, batch_axes in program.arrays:
        words += [
            get_array_dtype_code(dtype),
            len(shape),
            *(-1 if x is None else x for x in batch_axes),
        ]
        words += [
            -1 if program.is_sharded and i in batch_axes else size for i, size in enumerate(shape)
        ]
    return words
