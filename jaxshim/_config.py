"""The report that `show_config` prints."""

import platform
from importlib import metadata

import jaxshim
from jaxshim.cpu import settings
from jaxshim.gpu.runtime import cupy_runtime
from jaxshim.gpu.runtime.library import get_unavailable_reason


def show_config() -> None:
    """Print the versions, instruction set, threads, LAPACK provider and GPU libraries."""
    for name, value in get_configuration().items():
        print(f"{name + ':':<17}{value}")


def get_configuration() -> dict[str, str]:
    available = ", ".join(settings.list_instruction_sets())
    return {
        "jaxshim": jaxshim.__version__,
        "Python": platform.python_version(),
        **{package: _get_version(package) for package in ("jax", "jaxlib", "numpy", "scipy")},
        "instruction set": f"{settings.get_instruction_set()} (available: {available})",
        "threads": f"up to {settings.get_thread_limit()} for a batch",
        "LAPACK": settings.PROVIDER,
        "JAX GPU plugin": _list_gpu_plugins(),
        **_get_gpu_configuration(),
    }


def _get_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _list_gpu_plugins() -> str:
    """Return the installed plugins from package metadata; asking JAX would start its backends."""
    names = {point.dist.name for point in metadata.entry_points(group="jax_plugins") if point.dist}
    return ", ".join(sorted(names)) or "none; for a GPU, install jax[cuda13] or jax[rocm7-local]"


def _get_gpu_configuration() -> dict[str, str]:
    reason = get_unavailable_reason()
    if reason is not None:
        return {"GPU": reason}
    return {
        "GPU": ", ".join(cupy_runtime.describe_devices()),
        **(
            {"GPU caveat": cupy_runtime.get_vendor().caveat}
            if cupy_runtime.get_vendor().caveat
            else {}
        ),
        "CuPy": cupy_runtime.import_cupy().__version__,
        **{f"GPU {name}": path for name, path in cupy_runtime.get_library_paths().items()},
    }
