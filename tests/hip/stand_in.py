"""A mock of a ROCm build of CuPy. Arrays are NumPy's, and kernels are compiled for the host."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path
from types import ModuleType
from types import SimpleNamespace as Namespace

import host_kernels
import numpy as np


class DeviceArray(np.ndarray):
    device = Namespace(id=0)

    @property
    def data(self):
        return Namespace(ptr=self.ctypes.data)


class Module:
    def load(self, image):
        self._library = host_kernels.load_image(image)

    def get_function(self, name):
        return Namespace(ptr=ctypes.cast(self._library[name], ctypes.c_void_p).value)


class Stream(contextlib.nullcontext):
    ptr = 0


def install_fake_cupy(libraries, directory, without=()):
    """Make this process see an AMD GPU permanently, with `libraries` built in `directory`."""

    class Block:
        def __init__(self, size):
            memory = np.full(size, 0xFF, np.uint8)
            self.ptr = memory.ctypes.data
            libraries.blocks[self.ptr] = memory

        def __del__(self):
            del libraries.blocks[self.ptr]

    cupy = ModuleType("cupy")
    cupy.__version__, cupy.ndarray, cupy.asnumpy = "stand-in", DeviceArray, np.asarray
    cupy.broadcast_shapes = np.broadcast_shapes
    cupy.asarray = lambda x, dtype=None: np.array(x, dtype, order="C").view(DeviceArray)
    cupy.empty = lambda shape, dtype: cupy.asarray(np.full(shape, 77), dtype)
    cupy.clip = np.clip
    cupy.cuda = Namespace(
        runtime=Namespace(
            is_hip=True,
            CUDARuntimeError=ConnectionError,
            getDevice=lambda: 0,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda _: {"name": b"the host", "gcnArchName": b"host"},
            runtimeGetVersion=lambda: 0,
        ),
        compiler=Namespace(compile_using_nvrtc=host_kernels.compile_for_host),
        Device=contextlib.nullcontext,
        Module=Module,
        alloc=Block,
        get_current_stream=Stream,
    )
    sys.modules["cupy"] = cupy
    sys.modules["cupy_backends.cuda.libs"] = Namespace(nvrtc=Namespace(getVersion=lambda: 0))

    # Only the runtime is loaded, as by CuPy. jaxshim must find the others beside it.
    for name in ("amdhip64.so.7", "hipblas.so.3", "hipsolver.so.1"):
        libraries.build_library(Path(directory, f"lib{name}"), without)
    ctypes.CDLL(str(Path(directory, "libamdhip64.so.7")))
    os.environ["CUPY_CACHE_DIR"] = str(directory)
