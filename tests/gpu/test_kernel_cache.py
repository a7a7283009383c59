"""Compiling and caching GPU kernels, as far as that needs no GPU."""

from processes import run_script

from jaxshim.gpu.runtime import kernel_cache


def test_in_memory_cache_builds_once_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "1")
    binaries = (kernel_cache.Binary(name, b"image") for name in "abc")
    loaded = [kernel_cache.load_or_build((key,), binaries.__next__).name for key in "xyx"]
    assert loaded == ["a", "b", "a"]
    assert list(tmp_path.iterdir()) == []


def test_failed_write_leaves_no_temporary_file(tmp_path):
    source = """
        import resource
        from jaxshim.gpu.runtime.kernel_cache import Binary, load_or_build

        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))
        print(load_or_build(("key",), lambda: Binary("name", bytes(100))).name)
    """
    finished = run_script(source, CUPY_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
    assert finished.stdout == "name\n"
    assert list((tmp_path / "jaxshim").iterdir()) == []


def test_region_is_lowered_after_the_main_thread_has_returned():
    finished = run_script("""
        import threading
        from jaxshim.gpu.runtime import region_programs

        def start_after_main_thread():
            threading.main_thread().join()
            header = region_programs.Header(0, 0, 0, 0, 0, 0)
            region_programs.start_compiling(region_programs.pack(header, [], "source"))
            print("returned")

        threading.Thread(target=start_after_main_thread).start()
    """)
    assert finished.stdout == "returned\n", finished.stderr
