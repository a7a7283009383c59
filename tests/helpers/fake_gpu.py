"""A mock of the driver and the vendor's libraries that computes nothing.

The real drivers run against it, and it records each kernel that they load, for the real compiler.
Loading it is permanent, so it belongs in a process of its own.
"""

import ctypes
import functools
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from jaxshim import lapack
from jaxshim._capsules import load_targets
from jaxshim.gpu.runtime import cupy_runtime, vendor

POINTER = ctypes.c_void_p
Allocate = ctypes.CFUNCTYPE(POINTER, POINTER, ctypes.c_size_t)
Release = ctypes.CFUNCTYPE(None, POINTER, POINTER, ctypes.c_size_t)
Function = ctypes.CFUNCTYPE(ctypes.c_int, *[POINTER] * 12)


class Context(ctypes.Structure):
    _fields_ = (
        ("device", ctypes.c_int),
        ("stream", POINTER),
        ("allocate", Allocate),
        ("release", Release),
        ("allocator", POINTER),
    )


@functools.cache
def _load_nvrtc():
    from cuda import pathfinder

    path = Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
    # A sanitizer intercepts dlopen, and NVRTC then no longer looks beside itself for these.
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(path))


def get_kernel_diagnostics(file, call, architecture):
    source = cupy_runtime.make_kernel_source(file, call)
    return get_source_diagnostics(source, cupy_runtime.get_kernel_name(call), architecture)


def get_source_diagnostics(source, name, architecture):
    nvrtc, program, size = _load_nvrtc(), POINTER(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    nvrtc.nvrtcAddNameExpression(program, name.encode())
    # CuPy adds the last two.
    options = [*cupy_runtime.COMPILER_OPTIONS, f"-arch={architecture}", "-default-device"]
    array = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    status = nvrtc.nvrtcCompileProgram(program, len(options), array)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return log.value.decode().strip() or (f"status {status}" if status else "")


class FakeGpu:
    def __init__(self):
        self.kernels = []  # as they were loaded
        self.calls = []  # vendor symbols, as they were called
        self.blocks = None  # of the last launch
        self.statuses = {}  # what a symbol returns, if not 0
        self.missing = set()  # symbols that the library lacks
        self.solver_version = 12000
        self.is_capturing = False
        self.allocated = 0
        self.peak_allocated = 0
        self.memory_limit = math.inf
        self._functions = {}
        self._callbacks = Allocate(self._allocate), Release(self._release)
        cupy_runtime.get_vendor = lambda: vendor.CUDA
        cupy_runtime.get_symbol_address = self._get_symbol_address
        cupy_runtime.load_kernel = cupy_runtime.load_source = self._load_kernel
        cupy_runtime.compile_source = lambda *_: None

    def run_target(self, routine, operands, results, stream=1, **attributes):
        """Run `routine`. `operands` and `results` are lists of (shape, dtype) pairs."""
        context = Context(0, stream, *self._callbacks, None)
        arrays = [self._make_array(i, *spec) for i, spec in enumerate([*operands, *results])]
        count = len(operands)
        target = load_targets("cuda")[f"jaxshim_{routine}"]
        target.run(routine, arrays[:count], arrays[count:], attributes, ctypes.addressof(context))

    def make_no_op(self, symbol):
        """Bind `symbol` to a C no-op. Python code would handle signals, unlike a library."""
        self._functions[symbol] = ctypes.CDLL(None).sched_yield

    @staticmethod
    def _make_array(index, shape, dtype):
        data = SimpleNamespace(ptr=(index + 1) << 56)
        return SimpleNamespace(data=data, shape=shape, ndim=len(shape), dtype=np.dtype(dtype))

    def _get_symbol_address(self, library, symbol):
        if symbol in self.missing:
            raise cupy_runtime.UnavailableError(f"{symbol} was not found")

        def handle_call(first, second, *others):
            self.calls.append(symbol)
            if "Create" in symbol or "Retain" in symbol:
                POINTER.from_address(first).value = len(self.calls)
            elif symbol == "cuDeviceGetAttribute":
                ctypes.c_int.from_address(first).value = 100
            elif symbol == "cuOccupancyMaxActiveBlocksPerMultiprocessor":
                ctypes.c_int.from_address(first).value = 2
            elif symbol == "cuLaunchKernel":
                self.blocks = ctypes.c_uint(second).value
            elif symbol == "cusolverGetVersion":
                ctypes.c_int.from_address(first).value = self.solver_version
            elif symbol == "cusolverDnXsyevBatched_bufferSize":
                ctypes.c_size_t.from_address(others[9]).value = 1024
            elif symbol == "cuStreamIsCapturing":
                ctypes.c_int.from_address(second).value = self.is_capturing
            elif symbol == "cuMemcpyDtoHAsync_v2":
                ctypes.memset(first, 0, others[0])
            elif symbol.startswith("cuGetError"):
                POINTER.from_address(second).value = ctypes.addressof(DRIVER_ERROR)
            return self.statuses.get(symbol, 0)

        return ctypes.cast(self._functions.setdefault(symbol, Function(handle_call)), POINTER).value

    def _load_kernel(self, device, file, expression):
        self.kernels.append(f"{file}:{expression}")
        return len(self.kernels)

    def _allocate(self, _, size):
        if self.allocated + size > self.memory_limit:
            return None
        self.allocated += size
        self.peak_allocated = max(self.peak_allocated, self.allocated)
        return 1 << 40

    def _release(self, _, memory, size):
        self.allocated -= size

    def run_entry(self, entry, dtype, batch, n):
        """Run `entry` with its first options. One problem on the CPU gives the result shapes."""
        a, options = np.eye(n, dtype=dtype)[None], entry.forms[0]
        operands = entry.operands(a, a[..., :2])
        results = entry.call_routine(lapack, operands, options)
        if entry.name == "lu_pivots_to_permutation":
            options = {"size": operands.pop()}
        operands, results = (
            [((batch, *x.shape[1:]), x.dtype) for x in arrays if x is not None]
            for arrays in (operands, results)
        )
        self.run_target(entry.name, [((), dtype)] * entry.scalars + operands, results, **options)

    def run_potrf(self, dtype, batch, n, **options):
        matrices = ((batch, n, n), dtype)
        self.run_target("potrf", [matrices], [matrices, ((batch,), "int32")], **options)

    def run_getrf(self, dtype, batch, m, n):
        matrices, pivots = ((batch, m, n), dtype), ((batch, min(m, n)), "int32")
        self.run_target("getrf", [matrices], [matrices, pivots, ((batch,), "int32")])

    def run_trsm(self, dtype, batch, n, k, left_side=False, **options):
        sides = ((batch, n, k) if left_side else (batch, k, n), dtype)
        operands = [((), dtype), ((batch, n, n), dtype), sides]
        self.run_target("trsm", operands, [sides], left_side=left_side, **options)

    def run_gesv(self, dtype, batch, n, k):
        sides = ((batch, n, k), dtype)
        self.run_target("gesv", [((batch, n, n), dtype), sides], [sides, ((batch,), "int32")])

    def run_update(self, dtype, batch, n, k, **options):
        c, v = ((batch, n, n), dtype), ((batch, n, k), dtype)
        self.run_target("cholesky_update", [c, v], [c, ((batch,), "int32")], **options)

    def run_qr(self, dtype, batch, m, n):
        matrices, tau = ((batch, m, n), dtype), ((batch, min(m, n)), dtype)
        self.run_target("geqrf", [matrices], [matrices, tau])
        q = ((batch, m, m), dtype)
        self.run_target("orgqr", [q, tau], [q])
        self.run_target("internal_qr", [matrices], [q, matrices], full_matrices=True)
        self.run_target("internal_qr_without_q", [matrices], [matrices], full_matrices=True)

    def run_syevd(self, dtype, batch, n):
        matrices, values = ((batch, n, n), dtype), ((batch, n), np.finfo(dtype).dtype)
        self.run_target("syevd", [matrices], [values, matrices, ((batch,), "int32")])

    def run_eigenvalues(self, dtype, batch, n):
        matrices, info = ((batch, n, n), dtype), ((batch,), "int32")
        real, wide = np.finfo(dtype).dtype, np.promote_types(dtype, "complex64")
        self.run_target("syevd", [matrices], [((batch, n), real), info], compute_v=False)
        self.run_target("geev", [matrices], [((batch, n), wide), info], compute_vr=False)

    def run_gesdd(self, dtype, batch, m, n):
        u, vh = (((batch, size, size), dtype) for size in (m, n))
        values = ((batch, min(m, n)), np.finfo(dtype).dtype)
        self.run_target("gesdd", [((batch, m, n), dtype)], [u, values, vh, ((batch,), "int32")])

    def run_geev(self, dtype, batch, n):
        wide = np.promote_types(dtype, "complex64")
        results = [((batch, n), wide), ((batch, n, n), wide), ((batch,), "int32")]
        self.run_target("geev", [((batch, n, n), dtype)], results)

    def run_gehrd(self, dtype, batch, n):
        matrices = ((batch, n, n), dtype)
        self.run_target("gehrd", [matrices], [matrices, ((batch, n - 1), dtype)])

    def run_sytrd(self, dtype, batch, n, **options):
        matrices, real = ((batch, n, n), dtype), np.finfo(dtype).dtype
        vectors = [((batch, n), real), ((batch, n - 1), real), ((batch, n - 1), dtype)]
        self.run_target("sytrd", [matrices], [matrices, *vectors], **options)

    def run_trfun(self, dtype, batch, n):
        matrices = ((batch, n, n), dtype)
        self.run_target(
            "internal_trfun", [matrices], [matrices, ((batch,), "int32")], logarithm=True
        )

    def run_pivots(self, batch, size):
        vectors = ((batch, size), "int32")
        self.run_target("lu_pivots_to_permutation", [vectors], [vectors], size=size)


DRIVER_ERROR = ctypes.create_string_buffer(b"FAKE_DRIVER_ERROR")
