"""Fast batched linear algebra for JAX, on the CPU and the GPU.

Call `install()`, and an unchanged JAX program runs on jaxshim's kernels. The routines
themselves are in `jaxshim.lapack`, and `jaxshim.linalg` is a `numpy.linalg` for stacks of
NumPy, PyTorch, CuPy or JAX matrices.
Importing this package imports neither JAX nor CuPy.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxshim import lapack, linalg
    from jaxshim._capsules import registrations
    from jaxshim._config import show_config
    from jaxshim.xla.compare import compare
    from jaxshim.xla.explain import explain
    from jaxshim.xla.install import install, installed, uninstall
    from jaxshim.xla.registration import register

__version__ = "0.1.0"
__all__ = [
    "compare",
    "explain",
    "install",
    "installed",
    "lapack",
    "linalg",
    "register",
    "registrations",
    "show_config",
    "uninstall",
]

_LAZY_EXPORTS = {
    "compare": "jaxshim.xla.compare",
    "explain": "jaxshim.xla.explain",
    "install": "jaxshim.xla.install",
    "installed": "jaxshim.xla.install",
    "register": "jaxshim.xla.registration",
    "registrations": "jaxshim._capsules",
    "show_config": "jaxshim._config",
    "uninstall": "jaxshim.xla.install",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_EXPORTS:
        return globals().setdefault(
            name, getattr(importlib.import_module(_LAZY_EXPORTS[name]), name)
        )
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: object) -> None:
    """``%load_ext jaxshim`` is `install()`."""
    __getattr__("install")()


def unload_ipython_extension(shell: object) -> None:
    """``%unload_ext jaxshim`` is `uninstall()`."""
    __getattr__("uninstall")()
