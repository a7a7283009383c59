"""Native code in memory, on disk, and in other processes."""

import os
import pwd
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax.numpy as jnp
import numpy as np
import paths
import pytest
from fuzz_frames import Caller
from ir_programs import (
    BATCH_SIZE,
    assemble_program,
    call_handler,
    make_scaling_program,
    run_program,
    unload_native_code,
)
from numpy.testing import assert_array_equal
from processes import run_script
from regions import TARGET, assert_agree, list_targets, lower_fused_and_stock

from jaxshim.cpu import settings
from jaxshim.cpu.regions import registry
from jaxshim.fusion.backends.llvm import compiler

ONES = np.ones((BATCH_SIZE, 1))


@pytest.fixture
def compile_module(tmp_path, monkeypatch):
    """Records compilations, into an empty cache in `tmp_path`."""
    monkeypatch.setenv("JAXSHIM_CACHE_DIR", str(tmp_path))
    unload_native_code()
    with mock.patch.object(compiler, "compile_module", wraps=compiler.compile_module) as spy:
        yield spy


def count_new_compilations(compile_module, factor=3):
    """Run a program, and return how many compilations that took."""
    before = compile_module.call_count
    assert_array_equal(run_program(make_scaling_program(factor), ONES)[0], factor * ONES)
    return compile_module.call_count - before


def test_unloaded_code_is_read_from_disk(compile_module):
    assert count_new_compilations(compile_module) == 1
    unload_native_code()
    assert count_new_compilations(compile_module) == 0


def test_loaded_code_needs_no_disk_and_a_damaged_entry_is_rebuilt(compile_module, tmp_path):
    assert count_new_compilations(compile_module) == 1
    for path in (tmp_path / "cpu").iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert count_new_compilations(compile_module) == 0
    unload_native_code()
    assert count_new_compilations(compile_module) == 1


def test_each_instruction_set_has_its_own_code(compile_module):
    for expected in (1, 0):
        for name in settings.list_instruction_sets():
            with paths.force_cpu_route(None, name):
                assert count_new_compilations(compile_module) == expected
    compiled = [call.args[1].name for call in compile_module.call_args_list]
    assert compiled == settings.list_instruction_sets()


def test_code_from_another_llvm_is_not_used(compile_module, monkeypatch):
    assert count_new_compilations(compile_module) == 1
    unload_native_code()
    monkeypatch.setattr(compiler, "VERSION", "another")
    assert count_new_compilations(compile_module) == 1


def test_unwritable_cache_is_no_error(compile_module, monkeypatch):
    monkeypatch.setenv("JAXSHIM_CACHE_DIR", os.devnull)
    assert count_new_compilations(compile_module) == 1


def test_user_without_a_home_directory_gets_no_cache(compile_module, monkeypatch, tmp_path):
    for name in ("JAXSHIM_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", mock.Mock(side_effect=KeyError))
    (directory := tmp_path / "working").mkdir()
    monkeypatch.chdir(directory)
    assert count_new_compilations(compile_module) == 1
    assert list(directory.iterdir()) == []


def test_recompilations_free_the_least_recently_used_code(compile_module, monkeypatch):
    monkeypatch.setattr(registry, "max_loaded_bytes", limit := 4 * registry.count_loaded_bytes())
    libraries, link_object = [], compiler.link_object

    def link_and_record(*arguments):
        library, address = link_object(*arguments)
        libraries.append(weakref.ref(library))
        return library, address

    monkeypatch.setattr(compiler, "link_object", link_and_record)
    for factor in range(4, 34):
        count_new_compilations(compile_module, 3)
        count_new_compilations(compile_module, factor)
        assert registry.count_loaded_bytes() <= limit
    assert len(libraries) == 31
    assert libraries[0]() is not None
    assert sum(library() is not None for library in libraries) <= 4


def test_linkers_are_freed_and_their_loaded_code_still_runs(compile_module, monkeypatch):
    monkeypatch.setattr(compiler, "_LIBRARIES_PER_LINKER", 1)
    linkers, create_linker = [], compiler.llvm.create_lljit_compiler

    def create_and_record(**options):
        linker = create_linker(**options)
        linkers.append(weakref.ref(linker))
        return linker

    monkeypatch.setattr(compiler.llvm, "create_lljit_compiler", create_and_record)
    for expected in (1, 0):
        for factor in range(3, 8):
            assert count_new_compilations(compile_module, factor) == expected
    assert [linker() is None for linker in linkers] == [True] * 4 + [False]


def test_code_is_evicted_safely_while_other_threads_call(compile_module, monkeypatch):
    monkeypatch.setattr(registry, "max_loaded_bytes", 0)
    programs = [make_scaling_program(factor) for factor in range(6)]
    for program in programs:
        program.is_sharded = True  # for a batch that is long enough to overlap with evictions
    attributes, operand = list(map(assemble_program, programs)), np.ones((200_000, 1))
    local = threading.local()

    def call_and_compare(index):
        local.caller = getattr(local, "caller", None) or Caller("cpu")
        result = np.empty_like(operand)
        message = call_handler(attributes[index % 6], [operand], [result], local.caller)
        return message is None and (result == index % 6).all()

    with (
        mock.patch.object(compiler, "link_object", wraps=compiler.link_object) as link_object,
        ThreadPoolExecutor(4) as pool,
    ):
        assert all(pool.map(call_and_compare, range(200)))
    assert compile_module.call_count == 6
    assert link_object.call_count > 20


PRELUDE = """
        import pickle, sys
        from unittest import mock
        import jax, jax.numpy as jnp, numpy as np, jaxshim
        from jax.experimental import serialize_executable
        from jaxshim.fusion.backends.llvm import compiler

        compiler.compile_module = mock.Mock(wraps=compiler.compile_module)
        a = np.tile(np.eye(3, dtype="float32"), (5000, 1, 1))
"""


@pytest.mark.jax
def test_later_processes_use_the_caches_and_serialized_executables(tmp_path):
    compile_source = """
        events = []
        jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
        jaxshim.install()
        compiled = jax.jit(lambda a: jnp.linalg.inv(a @ a.mT + a)).lower(a).compile()
        assert "jaxshim_internal_region" in compiled.as_text()
        hit_count = events.count("/jax/compilation_cache/cache_hits")
        print(np.asarray(compiled(a))[-1, 0, 0], compiler.compile_module.call_count, hit_count)
        with open(sys.argv[1], "wb") as file:
            pickle.dump(serialize_executable.serialize(compiled), file)
    """
    load_source = """
        jaxshim.register()
        with open(sys.argv[1], "rb") as file:
            compiled = serialize_executable.deserialize_and_load(*pickle.load(file))
        print(np.asarray(compiled(a))[-1, 0, 0], compiler.compile_module.call_count)
    """

    def run_process(source, cache_name):
        return run_script(
            PRELUDE + source,
            tmp_path / "executable",
            JAX_PLATFORMS="cpu",
            JAXSHIM_CACHE_DIR=str(tmp_path / cache_name),
            JAX_COMPILATION_CACHE_DIR=str(tmp_path / "jax"),
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        ).stdout.split()

    assert run_process(compile_source, "shared") == ["0.5", "1", "0"]
    assert run_process(load_source, "empty") == ["0.5", "1"]
    assert run_process(compile_source, "shared") == ["0.5", "0", "1"]


def test_numpy_arrays_never_import_llvmlite():
    source = """
        import sys, numpy as np
        from jaxshim import lapack, linalg

        a = np.tile(2 * np.eye(3), (1000, 1, 1))
        linalg.inv(a), linalg.eigh(a), linalg.expm(a), linalg.solve(a, a), lapack.potrf(a)
        print("llvmlite" in sys.modules)
    """
    assert run_script(source).stdout == "False\n"


@pytest.mark.jax
def test_program_runs_in_xla_if_executable_memory_is_denied(compile_module, monkeypatch):
    def invert_gram_matrix(a):
        return jnp.linalg.inv(a @ a.mT + jnp.eye(3))

    a = np.random.default_rng(0).standard_normal((20, 3, 3))
    with monkeypatch.context() as patch:
        patch.setattr(compiler.llvm, "check_jit_execution", mock.Mock(side_effect=PermissionError))
        patch.setattr(compiler, "can_execute", compiler.can_execute.__wrapped__)
        unfused, stock = lower_fused_and_stock(invert_gram_matrix, a)
    assert TARGET not in list_targets(unfused)
    assert_agree(unfused.compile()(a), stock.compile()(a))
    assert compile_module.call_count == 0
    assert list_targets(lower_fused_and_stock(invert_gram_matrix, a)[0]) == [TARGET]
