"""Serializes a fused region's kernel as the attribute of its custom call.

A program is the 64-bit words of `Header`, two words per array, a digest, and the kernel's source.
`drivers/region.pyx` reads the words. The digest covers the rest of the program and the installed
headers, so a program from another version is never compiled against these headers.
"""

import contextlib
import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from jaxshim.core.regions import get_array_dtype_code
from jaxshim.gpu.runtime import cupy_runtime, kernel_cache

KERNEL = "fused_region"
MAX_ARRAYS = 500  # a kernel takes 4 KiB of parameters

_compilers = ThreadPoolExecutor(thread_name_prefix="jaxshim")


class Header(NamedTuple):
    arrays: int
    operands: int
    items: int  # 0 if the batch is sharded; each array's entries are then those of one item
    items_per_block: int
    bytes_per_block: int  # workspace size
    max_blocks: int


def pack(header: Header, arrays: Sequence[tuple[str, int]], source: str) -> bytes:
    """Return the program for `header` and `source`. `arrays` has each array's dtype and size."""
    array_words = [
        word for dtype, entries in arrays for word in (get_array_dtype_code(dtype), entries)
    ]
    words, text = np.array([*header, *array_words], np.int64).tobytes(), source.encode()
    return words + _compute_digest(words, text) + text


def extract_source(program: bytes) -> str:
    length = 8 * (len(Header._fields) + 2 * int(np.frombuffer(program, np.int64, 1)[0]))
    end = length + hashlib.sha256().digest_size
    if program[length:end] != _compute_digest(program[:length], program[end:]):
        raise ValueError(
            "attribute 'program' is damaged, or from another version of jaxshim; "
            "compile the function again"
        )
    return program[end:].decode()


def load(device: int, program: bytes) -> int:
    return cupy_runtime.load_source(device, extract_source(program), KERNEL)


def start_compiling(program: bytes) -> None:
    """Compile `program` in the background, concurrently with XLA. `load` reports any failure."""
    # After the main thread exits, the executor rejects new work, and `load` compiles instead.
    with contextlib.suppress(RuntimeError):
        _compilers.submit(cupy_runtime.compile_source, extract_source(program), KERNEL)


def _compute_digest(words: bytes, source: bytes) -> bytes:
    return hashlib.sha256(kernel_cache.compute_source_digest() + words + source).digest()
