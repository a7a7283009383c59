"""Compiles LLVM IR to an object file, and links that into the process. Only this uses llvmlite."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import llvmlite.binding as llvm

from jaxshim.fusion.backends.llvm.target import Target

VERSION = f"{llvm.llvm_version_info} {llvm.get_process_triple()}"
_LIBRARIES_PER_LINKER = 32
_library_numbers = itertools.count()

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


@functools.cache
def can_execute() -> bool:
    """Return whether the operating system lets this process create executable memory."""
    try:
        llvm.check_jit_execution()
    except OSError:
        return False
    return True


@functools.cache
def _create_machine(features: str, triple: str) -> Any:
    return llvm.Target.from_triple(triple).create_target_machine(
        features=features, opt=1, reloc="pic", codemodel="small"
    )


@functools.lru_cache(maxsize=1)
def _create_linker(generation: int) -> Any:
    """A linker keeps about 9 KiB of each library that was freed, until it is freed itself.

    So each `generation` of libraries has its own, which their resource trackers keep alive.
    """
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def compile_module(text: str, target: Target) -> bytes:
    """The IR's own passes have optimized `text`, so LLVM only puts variables in registers."""
    machine = _create_machine(target.features, llvm.get_process_triple())
    # A context of its own frees the constants and names, which the global one would keep.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        with (
            llvm.create_pipeline_tuning_options() as options,
            llvm.create_pass_builder(machine, options) as builder,
            llvm.create_new_module_pass_manager() as passes,
        ):
            passes.add_sroa_pass()
            passes.run(module, builder)
        image: bytes = machine.emit_object(module)
    return image


def link_object(image: bytes, entry_point: str, symbols: Mapping[str, int]) -> tuple[object, int]:
    """Return what owns the machine code, and the address of `entry_point`."""
    builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
    for name, address in symbols.items():
        builder.import_symbol(name, address)
    number = next(_library_numbers)
    linker = _create_linker(number // _LIBRARIES_PER_LINKER)
    library = builder.export_symbol(entry_point).link(linker, f"region{number}")
    return library, library[entry_point]
