"""The directory of compiled code."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxshim.core.disk_cache import DiskCache

ENTRY_BYTES = 1 << 16


@pytest.fixture
def cache(tmp_path):
    """Has the entry b"old" for b"key", and capacity for three entries of `ENTRY_BYTES`."""
    cache = DiskCache(tmp_path / "cache", 7 * ENTRY_BYTES // 2)
    assert cache.load_or_build(b"key", lambda: b"old") == b"old"
    return cache


def get_entry_path(cache):
    (path,) = cache.directory.iterdir()
    return path


def load_entry(cache, key=b"key"):
    return cache.load_or_build(key, lambda: b"new")


def add_large_entry(cache, key):
    cache.load_or_build(key, lambda: os.urandom(ENTRY_BYTES))


def test_entry_is_built_once_and_is_private_under_any_umask(tmp_path):
    cache, previous = DiskCache(tmp_path / "cache", ENTRY_BYTES), os.umask(0)
    try:
        cache.load_or_build(b"key", lambda: b"old")
    finally:
        os.umask(previous)
    assert load_entry(cache) == b"old"
    assert stat.S_IMODE(cache.directory.stat().st_mode) == 0o700
    assert stat.S_IMODE(get_entry_path(cache).stat().st_mode) == 0o600


@pytest.mark.parametrize("mode", [0o620, 0o602])
def test_entry_that_others_can_write_is_replaced(cache, mode):
    get_entry_path(cache).chmod(mode)
    assert load_entry(cache) == b"new"
    assert stat.S_IMODE(get_entry_path(cache).stat().st_mode) == 0o600


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_directory_that_others_can_write_is_neither_read_nor_written(cache, mode):
    cache.directory.chmod(mode)
    assert load_entry(cache) == b"new"
    cache.directory.chmod(0o700)
    assert load_entry(cache) == b"old"


def test_cache_of_another_user_is_neither_read_nor_written(cache, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert load_entry(cache) == b"new"
    assert load_entry(cache) == b"old"


def test_damaged_entry_is_rebuilt(cache):
    path = get_entry_path(cache)
    entry = path.read_bytes()
    truncations = [entry[:length] for length in range(len(entry))]
    mutations = [entry[:i] + bytes([x ^ 1]) + entry[i + 1 :] for i, x in enumerate(entry)]
    for damaged in [*truncations, *mutations, entry + b"\0"]:
        path.write_bytes(damaged)
        assert load_entry(cache) == b"new"
        assert cache.load_or_build(b"key", lambda: b"newer") == b"new"


def test_entry_for_another_key_is_rebuilt(cache):
    path = get_entry_path(cache)
    cache.load_or_build(b"other", lambda: b"foreign")
    (other,) = set(cache.directory.iterdir()) - {path}
    other.replace(path)
    assert load_entry(cache) == b"new"


def test_unwritable_cache_is_no_error(cache):
    """Permissions do not restrict root, so a file or a directory obstructs each path."""
    path = get_entry_path(cache)
    assert load_entry(cache._replace(directory=path / "cache")) == b"new"
    path.unlink()
    path.mkdir(0o700)
    assert load_entry(cache) == b"new"
    assert get_entry_path(cache) == path


def test_least_recently_used_entry_is_evicted(cache):
    get_entry_path(cache).unlink()
    for key in (b"a", b"b", b"c"):
        add_large_entry(cache, key)
        for path in cache.directory.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 100))
    assert load_entry(cache, b"a") != b"new"
    add_large_entry(cache, b"d")
    assert sum(path.stat().st_size for path in cache.directory.iterdir()) <= cache.max_bytes
    assert [key for key in (b"a", b"c", b"d", b"b") if load_entry(cache, key) == b"new"] == [b"b"]


def test_eviction_deletes_only_entries(cache):
    """JAXSHIM_CACHE_DIR may name a directory that has other files."""
    document, subdirectory = cache.directory / "results.npy", cache.directory / "runs"
    document.write_bytes(os.urandom(4 * ENTRY_BYTES))
    subdirectory.mkdir()
    os.utime(document, (0, 0))
    os.utime(subdirectory, (1, 1))
    for i in range(6):
        add_large_entry(cache, bytes([i]))
    assert document.exists()
    assert 3 <= len(set(cache.directory.iterdir()) - {document, subdirectory}) <= 4


def test_concurrent_writers_and_evictions_return_complete_entries(cache):
    def load_large_entry(index):
        content = bytes([index % 7]) * ENTRY_BYTES
        return cache.load_or_build(content[:1], lambda: content) == content

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(load_large_entry, range(300)))
