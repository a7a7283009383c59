"""Each platform's targets. Loading them imports neither JAX nor CuPy."""

import functools
import importlib
import os
import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

    from jaxshim.core.calls import Call
    from jaxshim.core.target import Target

_MODULES = {
    "cpu": ("jaxshim.cpu.lapack", "jaxshim.cpu.regions.handler"),
    "cuda": ("jaxshim.gpu.solver",),
    "rocm": ("jaxshim.gpu.solver",),
}
PLATFORMS = tuple(_MODULES)

# A forked child would deadlock on an import that another thread had begun, so a fork waits for it.
# The import needs logging's lock, so this hook must run before logging's, by registering after it.
importlib.import_module("logging")  # an import statement could be lazy
_loading = threading.RLock()
os.register_at_fork(
    before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
)


@functools.cache
def load_targets(platform: str) -> "dict[str, Target]":
    if platform not in _MODULES:
        raise ValueError(f"platform is {platform!r}, expected 'cpu', 'cuda' or 'rocm'")
    with _loading:
        modules = list(map(importlib.import_module, _MODULES[platform]))
    return {name: target for module in modules for name, target in module.TARGETS.items()}


def check_size(platform: str, call: "Call", shape: tuple[int, ...], dtype: "np.dtype[Any]") -> None:
    """Raise if the target would reject a first operand of `shape`, before anything is copied."""
    if call.routine.workspace is None or not (
        size_error := call.get_size_error(platform, shape, dtype)
    ):
        return
    with _loading:
        from jaxshim.cpu.settings import HAS_WIDE_INTEGERS
    if not (platform == "cpu" and HAS_WIDE_INTEGERS):
        raise ValueError(f"{call.routine.name}: {size_error}")


def registrations(platform: str) -> dict[str, object]:
    """Return the target names and their PyCapsules, for `jax.ffi.register_ffi_target`.

    Args:
        platform: "cpu", "cuda" or "rocm".
    """
    return {name: target.capsule for name, target in load_targets(platform).items()}
