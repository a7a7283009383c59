"""A cache of compiled kernels in CuPy's cache directory, or in memory if CUPY_CACHE_IN_MEMORY=1."""

import functools
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jaxshim.core.disk_cache import DiskCache

_MAX_CACHE_BYTES = 1 << 30
_locks: dict[bytes, threading.Lock] = {}  # so that concurrent threads compile a kernel only once


class Binary(NamedTuple):
    name: str  # the kernel's mangled name
    image: bytes


_in_memory: dict[bytes, Binary] = {}


def load_or_build(key: tuple[str, ...], build: Callable[[], Binary]) -> Binary:
    def build_entry() -> bytes:
        name, image = build()
        return name.encode() + b"\0" + image

    root = Path(os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache")))
    digest = hashlib.sha256(repr(key).encode() + compute_source_digest()).digest()
    with _locks.setdefault(digest, threading.Lock()):
        if os.environ.get("CUPY_CACHE_IN_MEMORY", "").strip() == "1":
            return _in_memory.get(digest) or _in_memory.setdefault(digest, build())
        entry = DiskCache(root / "jaxshim", _MAX_CACHE_BYTES).load_or_build(digest, build_entry)
    name, _, image = entry.partition(b"\0")
    return Binary(name.decode(), image)


@functools.cache
def compute_source_digest() -> bytes:
    package = Path(__file__).parents[2]
    patterns = ("**/*.h", "gpu/**/*.cu", "gpu/**/*.cuh", "gpu/runtime/*.py")
    sources = sorted(path for pattern in patterns for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()
