"""Finds the line of the user's own code that an equation comes from."""

import functools
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxshim.xla import compat

_PACKAGE_DIRECTORIES = ("site-packages", "dist-packages")
_INTERNAL_DIRECTORIES = (Path(jax.__file__).parent, Path(__file__).parents[1])
# Libraries wrap JAX's loops under these names, which do not identify a loop.
_LOOP_WRAPPERS = ("scan", "while_loop", "fori_loop", "cond")


def describe_source_line(equations: Sequence[Any]) -> str:
    """Return the user's innermost line, and the library function between it and the equation.

    `equations` are an equation and those around it, from the inside out. Each has the stack frames
    of its own trace only. A program that is itself an installed package gets its innermost line.
    """
    library_frames: list[tuple[Any, int]] = []
    for code, offset in _list_frames(equations):
        if _find_library(code.co_filename) is None:
            return _format_frame(code, offset) + _format_library(library_frames)
        library_frames.append((code, offset))
    return _format_frame(*library_frames[0]) if library_frames else "an unknown line"


def _list_frames(equations: Sequence[Any]) -> Iterator[tuple[Any, int]]:
    """Yield each frame's code object and bytecode offset, from the inside out."""
    sources = [*(x.source_info for x in equations), compat.get_fusion_api().current_source()]
    for traceback in filter(None, (x.traceback for x in sources)):
        frames = zip(*traceback.raw_frames(), strict=True)
        yield from (x for x in frames if not _is_internal(x[0].co_filename))


@functools.cache
def _is_internal(filename: str) -> bool:
    """Return whether the file belongs to JAX, jaxshim or the standard library."""
    path = Path(filename)
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib")) and not _find_library(filename)
    is_generated = filename.startswith("<frozen ")
    return is_standard or is_generated or any(map(path.is_relative_to, _INTERNAL_DIRECTORIES))


@functools.cache
def _find_library(filename: str) -> str | None:
    """Return the name of the installed package that has the file, if any."""
    path = Path(filename)
    packages = (x for x in (path, *path.parents) if x.parent.name in _PACKAGE_DIRECTORIES)
    return next((x.stem for x in packages), None)


def _format_frame(code: Any, offset: int) -> str:
    line, _, column, _ = list(code.co_positions())[offset // 2]
    path = Path(code.co_filename)
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return f"{path}:{line or code.co_firstlineno}:{column or 0} ({code.co_qualname})"


def _format_library(frames: Sequence[tuple[Any, int]]) -> str:
    for code, _ in frames:
        name = code.co_qualname.partition(".<locals>")[0]
        if name not in _LOOP_WRAPPERS:
            return f", in {_find_library(code.co_filename)}'s {name}"
    return ""
