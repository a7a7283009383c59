"""A directory of compiled code, which only the user can have written.

A key must cover all that its entry depends on, so that no entry is ever stale. An entry that is
damaged, or that cannot be read or written, only costs a compilation.
"""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_CHECKSUM_BYTES = hashlib.sha256().digest_size
# An entry, or one that is being written. Eviction leaves any other file in the directory.
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}(\.\w+)?")


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


class DiskCache(NamedTuple):
    directory: Path
    max_bytes: int  # past this, the least recently used entries are deleted

    def load_or_build(self, key: bytes, build: Callable[[], bytes]) -> bytes:
        path = self.directory / hashlib.sha256(key).hexdigest()
        with contextlib.suppress(OSError):
            if (content := self._read_entry(path, key)) is not None:
                return content
        content = build()
        with contextlib.suppress(OSError):
            self._write_entry(path, hashlib.sha256(key + content).digest() + content)
            self._evict_entries()
        return content

    def _read_entry(self, path: Path, key: bytes) -> bytes | None:
        if not _is_private(self.directory.stat()):
            return None
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        with contextlib.suppress(OSError):
            os.utime(path)
        return content if checksum == hashlib.sha256(key + content).digest() else None

    def _write_entry(self, path: Path, entry: bytes) -> None:
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(self.directory.stat()):
            raise PermissionError(f"others can write to {self.directory}")
        with tempfile.NamedTemporaryFile(
            prefix=f"{path.name}.", dir=self.directory, delete_on_close=False
        ) as file:
            file.write(entry)
            file.close()
            Path(file.name).replace(path)

    def _evict_entries(self) -> None:
        """Other processes may rename or delete entries meanwhile."""
        entries = []
        for name in filter(_ENTRY_NAME.fullmatch, os.listdir(self.directory)):
            with contextlib.suppress(FileNotFoundError):
                entries.append((os.stat(path := os.path.join(self.directory, name)), path))
        excess = sum(status.st_blocks * 512 for status, _ in entries) - self.max_bytes
        for status, path in sorted(entries, key=lambda x: x[0].st_mtime):
            if excess <= 0:
                break
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            excess -= status.st_blocks * 512
