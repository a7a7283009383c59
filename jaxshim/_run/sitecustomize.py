"""Python imports this first in each process under ``python -m jaxshim run`` or ``compare``.

A program may set JAX's or BLAS's environment variables before it imports them. So nothing is
imported ahead of it: jaxshim is installed at the end of the program's own ``import jax``.
"""

import atexit
import contextlib
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_HOOK_DIRECTORY = os.path.dirname(__file__)
# These are removed from the environment, so that the processes that this one starts lack them.
_EXPLAINS = bool(os.environ.pop("JAXSHIM_RUN_EXPLAINS", None))
_MEASUREMENTS_PATH = os.environ.pop("JAXSHIM_RUN_MEASUREMENTS", None)

_summary: Any = None  # from the program's import of JAX onwards
_compile_spans: list[tuple[float, float]] = []


class _InstallAfterJax(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Wraps JAX's loader until JAX is imported."""

    def __init__(self) -> None:
        self._spec = importlib.util.find_spec("jax")

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name == "jaxshim":  # the one that was run, which need not be on the program's path
            return PathFinder.find_spec(name, [os.path.dirname(os.path.dirname(_HOOK_DIRECTORY))])
        if name != "jax" or self._spec is None:
            return None
        return importlib.util.spec_from_file_location(
            name,
            self._spec.origin,
            loader=self,  # type: ignore[arg-type]  # typeshed requires the removed load_module
            submodule_search_locations=self._spec.submodule_search_locations,
        )

    def exec_module(self, module: ModuleType) -> None:
        global _summary
        assert self._spec is not None
        assert self._spec.loader is not None
        import jaxshim

        sys.meta_path.remove(self)
        vars(module).update(__spec__=self._spec, __loader__=self._spec.loader)
        self._spec.loader.exec_module(module)
        if not os.environ.get("JAXSHIM_RUN_STOCK"):
            jaxshim.install()
        if _MEASUREMENTS_PATH:
            module.monitoring.register_event_time_span_listener(_record_compile_span)
        if _EXPLAINS:
            from jaxshim.xla.summary import Summary

            _summary = Summary()
            _summary.start_recording()


def _record_compile_span(event: str, start: float, end: float, **_: object) -> None:
    if event.startswith("/jax/core/compile/"):  # tracing, lowering, or XLA's compilation
        _compile_spans.append((start, end))


def _write_measurements(path: str) -> None:
    import json

    install = sys.modules.get("jaxshim.xla.install")
    is_installed = bool(install and install.get_state().is_installed)
    with open(path, "w") as file:
        json.dump({"compile_spans": _compile_spans, "is_installed": is_installed}, file)


def _print_summary() -> None:
    lines = list(_summary.format_lines()) if _summary else []
    if not (_summary and _summary.is_accelerated):
        lines += [""] * bool(lines)
        lines.append("jaxshim: nothing was accelerated in the program's main process")
    with contextlib.suppress(OSError, ValueError):  # the program may have closed it
        sys.stdout.flush()
    print(*lines, sep="\n", file=sys.stderr)


def _call_at_exit(function: Callable[..., None], *arguments: str) -> None:
    """Call `function` when this process exits, and not when a fork of it does."""
    atexit.register(function, *arguments)
    os.register_at_fork(after_in_child=lambda: atexit.unregister(function))


def _run_shadowed_sitecustomize() -> None:
    """Run the next `sitecustomize` on the path, which this one shadows."""
    sys.path[:] = [directory for directory in sys.path if directory != _HOOK_DIRECTORY]
    shadowed = PathFinder.find_spec(__name__)
    if shadowed is not None and shadowed.loader is not None:
        sys.modules[__name__] = importlib.util.module_from_spec(shadowed)
        shadowed.loader.exec_module(sys.modules[__name__])


if os.environ.get("JAXSHIM_RUN") == sys.prefix:  # another environment has another JAX, or none
    sys.meta_path.insert(0, _InstallAfterJax())
if _EXPLAINS:
    _call_at_exit(_print_summary)
if _MEASUREMENTS_PATH:
    _call_at_exit(_write_measurements, _MEASUREMENTS_PATH)
_run_shadowed_sitecustomize()
