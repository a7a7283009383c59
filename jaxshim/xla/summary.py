"""Times each function that a script compiles, for the summary of ``run --explain``."""

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax

from jaxshim.xla import compat
from jaxshim.xla.explain import collect_entries
from jaxshim.xla.report import Entry, format_entries
from jaxshim.xla.source_lines import describe_source_line


@dataclass
class _Function:
    title: str
    entries: tuple[Entry, ...]
    call_count: int = 0
    seconds: float = 0


@dataclass
class _TimedCall:
    """Wraps an executable's call. JAX then dispatches it from Python, so every call is seen."""

    call: Callable[..., Any]
    function: _Function

    def __call__(self, *arguments: Any) -> Any:
        jax.block_until_ready(arguments)  # so that the time excludes earlier asynchronous work
        start = time.perf_counter()
        try:
            return jax.block_until_ready(self.call(*arguments))
        finally:
            self.function.call_count += 1
            self.function.seconds += time.perf_counter() - start


@dataclass
class Summary:
    """The functions that have a loop or linear algebra. Equal reports share one `_Function`."""

    _functions: dict[tuple[str, tuple[Entry, ...]], _Function] = field(default_factory=dict)
    _last_lowered: threading.local = field(default_factory=threading.local)

    @property
    def is_accelerated(self) -> bool:
        return any(entry.is_accelerated for x in self._functions.values() for entry in x.entries)

    def start_recording(self) -> None:
        compat.watch_lowering(self._record_lowering)
        # Without this private class, the summary has no times.
        if computation_class := compat.find_private("interpreters.pxla:MeshComputation"):
            self._time_executables(computation_class)

    def format_lines(self) -> Iterator[str]:
        """Yield the report of each function, the longest total run time first."""
        functions = sorted(self._functions.values(), key=lambda x: -x.seconds)
        if functions:
            yield "jaxshim: loops and linear algebra, the longest run time first"
        for function in functions:
            calls = f"{function.call_count:,} call{'s' * (function.call_count != 1)}"
            yield f"\n{function.seconds:.3f} s in {calls} of {function.title}"
            yield from format_entries(function.entries, "    ")

    def _record_lowering(self, name: str, jaxpr: Any, platform: str, is_sharded: bool) -> None:
        function = None
        if entries := tuple(collect_entries(jaxpr, platform, is_sharded)):
            title = f"{name} on {platform}, from {describe_source_line(())}"
            function = self._functions.setdefault((title, entries), _Function(title, entries))
        self._last_lowered.function = function

    def _time_executables(self, computation_class: Any) -> None:
        """JAX makes a computation from each module just after it lowers or reuses that module."""
        initialize, compile_computation = computation_class.__init__, computation_class.compile
        by_module = weakref.WeakKeyDictionary[Any, _Function]()

        def initialize_and_record(computation: Any, *args: Any, **kwargs: Any) -> None:
            initialize(computation, *args, **kwargs)
            if function := vars(self._last_lowered).pop("function", None):
                by_module[computation.stablehlo()] = function

        def compile_with_timer(computation: Any, *args: Any, **kwargs: Any) -> Any:
            executable = compile_computation(computation, *args, **kwargs)
            function = by_module.get(computation.stablehlo())
            if function and not isinstance(executable.unsafe_call, _TimedCall):
                executable._unsafe_call = _TimedCall(executable.unsafe_call, function)
            return executable

        computation_class.__init__ = initialize_and_record
        computation_class.compile = compile_with_timer
