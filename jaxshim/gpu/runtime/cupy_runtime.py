"""All access to CuPy: devices, libraries, compilation and memory."""

import ctypes
import ctypes.util
import functools
import importlib
import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxshim.gpu.runtime import kernel_cache
from jaxshim.gpu.runtime.vendor import CUDA, HIP, Vendor

SOURCE_ROOT = Path(__file__).parents[1]
# CuPy's RawModule appends an option that would flush subnormals to zero. So kernels are compiled
# with `compile_using_nvrtc`, and have their own disk cache.
COMPILER_OPTIONS = ("--std=c++17", f"-I{SOURCE_ROOT.parent.parent}")

_loaded_modules: list[object] = []  # a kernel lives only as long as its module


class UnavailableError(RuntimeError):
    """There is no GPU that jaxshim can use."""


def import_cupy() -> ModuleType:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        if error.name != "cupy":
            raise UnavailableError(f"CuPy cannot be imported: {error}") from error
        raise UnavailableError(
            "CuPy is not installed; install cupy-cuda12x, cupy-cuda13x or cupy-rocm-7-0, "
            "to match JAX's GPU plugin"
        ) from None


def get_vendor() -> Vendor:
    return HIP if import_cupy().cuda.runtime.is_hip else CUDA


@functools.cache
def get_library_paths() -> dict[str, str]:
    """Return each library's path: the one CuPy uses, unless JAXSHIM_GPU_<ROLE> overrides it.

    Loading the libraries creates no GPU context.
    """
    runtime = import_cupy().cuda.runtime
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise UnavailableError(f"CuPy finds no GPU: {error}") from error
    find = _find_hip_library if runtime.is_hip else _find_cuda_library
    paths = {}
    for role, name in get_vendor().libraries.items():
        variable = f"JAXSHIM_GPU_{role.upper()}"
        try:
            paths[role] = os.environ.get(variable, "").strip() or find(name.lower())
            ctypes.CDLL(paths[role])
        except (RuntimeError, OSError) as error:
            raise UnavailableError(
                f"{name} did not load ({error}); install it, or set {variable} to its path"
            ) from error
    if not runtime.is_hip:
        paths["compiler"] = _find_cuda_library("nvrtc")
    return paths


def _find_cuda_library(name: str) -> str:
    from cuda import pathfinder

    if name == "cuda":
        return "libcuda.so.1"
    return str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)


def _find_hip_library(name: str) -> str:
    """Return the path of library `name`.

    CuPy does not link hipSOLVER, so this searches the directories of the loaded HIP libraries.
    """
    mapped = Path("/proc/self/maps").read_text()
    loaded = sorted(map(Path, set(re.findall(r"/.*/lib(?:amdhip64|hip\w+)\.so.*", mapped))))
    siblings = [path for other in loaded for path in sorted(other.parent.glob(f"lib{name}.so*"))]
    exact = [path for path in loaded if path.name.startswith(f"lib{name}.so")]
    return str(next(iter(exact + siblings), ctypes.util.find_library(name) or f"lib{name}.so"))


def get_symbol_address(library: str, symbol: str) -> int:
    path = get_library_paths()[library]
    try:
        function = getattr(ctypes.CDLL(path), symbol)
    except AttributeError:
        raise UnavailableError(f"{symbol} was not found in {path}") from None
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def get_kernel_name(call: str) -> str:
    """Return the C++ name in `call`, which is that name and its argument types in parentheses."""
    return call.partition("(")[0]


def make_kernel_source(file: str, *calls: str) -> str:
    """Return source for `file` that compiles only if each kernel accepts its types in `calls`."""
    source = f'#include "jaxshim/gpu/{file}"\n#include "jaxshim/gpu/device/signature.cuh"\n'
    for call in calls:
        name, _, passed = call.partition("(")
        source += f'static_assert(Accepts<decltype(&{name}), void({passed}>::value, "{call}");\n'
    return source


def load_kernel(device: int, file: str, call: str) -> int:
    return load_source(device, make_kernel_source(file, call), get_kernel_name(call))


def load_source(device: int, source: str, name: str) -> int:
    """Return the address on `device` of the kernel `name` in `source`."""
    cuda = import_cupy().cuda
    with cuda.Device(device):
        binary, module = compile_source(source, name), cuda.Module()
        module.load(binary.image)
        _loaded_modules.append(module)
        return int(module.get_function(binary.name).ptr)


def compile_source(source: str, name: str) -> kernel_cache.Binary:
    """Return the binary of kernel `name` in `source`, for the current device. Releases the GIL."""
    cuda = import_cupy().cuda

    def compile_kernel() -> kernel_cache.Binary:
        image, names = cuda.compiler.compile_using_nvrtc(
            source, COMPILER_OPTIONS, name_expressions=[name]
        )
        return kernel_cache.Binary(names[name], image)

    key = (source, name, _describe_toolchain(cuda.runtime.getDevice()))
    return kernel_cache.load_or_build(key, compile_kernel)


@functools.cache
def _describe_toolchain(device: int) -> str:
    """Return the architecture of `device` and the toolchain's versions, for the cache key."""
    from cupy_backends.cuda.libs import nvrtc

    runtime = import_cupy().cuda.runtime
    properties = runtime.getDeviceProperties(device)
    architecture = [properties.get(name) for name in ("major", "minor", "gcnArchName")]
    versions = f"{nvrtc.getVersion()} {runtime.runtimeGetVersion()} {import_cupy().__version__}"
    return f"{architecture} {versions}"


def describe_devices() -> list[str]:
    runtime = import_cupy().cuda.runtime
    return [
        runtime.getDeviceProperties(device)["name"].decode()
        for device in range(runtime.getDeviceCount())
    ]


class StreamMemory:
    """CuPy's allocator, bound to the device and stream that are current at construction."""

    def __init__(self) -> None:
        self._cuda = import_cupy().cuda
        self._stream = self._cuda.get_current_stream()
        self.blocks: dict[int, Any] = {}  # keyed by address; deleting a block frees it
        self.device: int = self._cuda.runtime.getDevice()
        self.stream: int = self._stream.ptr

    def allocate(self, size: int) -> int:
        """Return the address of `size` bytes, or 0 on failure.

        CuPy's pool reuses a block only on the same stream.
        """
        try:
            with self._cuda.Device(self.device), self._stream:
                block = self._cuda.alloc(size)
        except (MemoryError, self._cuda.runtime.CUDARuntimeError):
            return 0
        self.blocks[block.ptr] = block
        return int(block.ptr)
