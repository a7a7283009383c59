"""A double of the HIP runtime, hipBLAS and hipSOLVER that computes with LAPACK in host memory.

It is a real shared library. Its functions take their arguments by AMD's prototypes and names, and
accept only AMD's enum values. A method's name is a symbol's, with X for the dtype's letter.
"""

import ctypes
import subprocess
import traceback

import amd
import numpy as np
import scipy.linalg

from jaxshim.gpu.runtime.vendor import expand_symbol

STATUS = amd.hipsolver.hipsolverStatus_t
DTYPES = dict(zip("SDCZ", map(np.dtype, "fdFD"), strict=True))
Launch = ctypes.CFUNCTYPE(None, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p)


def view_vector(address, count, dtype):
    memory = (ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(memory, dtype)


def view_matrix(address, rows, columns, leading, dtype):
    assert leading >= rows
    entries = view_vector(address, leading * (columns - 1) + rows, dtype)
    return np.ndarray((rows, columns), dtype, entries, 0, np.multiply([1, leading], dtype.itemsize))


def get_lapack_function(name, dtype):
    if dtype.kind == "c":
        name = name.replace("sy", "he")
    return scipy.linalg.get_lapack_funcs(name, dtype=dtype)


def is_lower(uplo):
    return {"HIPBLAS_FILL_MODE_LOWER": True, "HIPBLAS_FILL_MODE_UPPER": False}[uplo.name]


def get_transpose_code(operation):
    return "NTC".index(operation.name[-1])


def store_value(address, value, kind=ctypes.c_int):
    kind.from_address(address).value = value


class Libraries:
    def __init__(self):
        self.calls, self.faults = [], []
        self.statuses = {}  # what a symbol returns instead of computing
        self.blocks = {}  # workspaces, by address
        self.counts_bytes = False  # as hipSOLVER did before ROCm 7
        self.device = 0
        self._callbacks = {}
        for name in filter(lambda name: name.startswith("hip"), dir(self)):
            symbols = expand_symbol(name.replace("X", "?"))
            for letter, symbol in zip("SDCZ", symbols, strict=False):
                self._bind_symbol(symbol, getattr(self, name), DTYPES[letter])
                if "lwork" in [name for _, name in amd.get_prototype(symbol)]:
                    self._bind_symbol(f"{symbol}_bufferSize", self._query_work_size, DTYPES[letter])

    def build_library(self, path, without=()):
        """Write the shared library, which holds only jumps to this object."""
        source = ""
        for symbol, callback in self._callbacks.items():
            names = [f"x{i}" for i in range(len(callback.argtypes))]
            declared, address = (
                ", ".join(f"long {x}" for x in names),
                ctypes.cast(callback, ctypes.c_void_p),
            )
            jump = f"((int (*)({declared})){address.value}ul)({', '.join(names)})"
            source += f"int {symbol}({declared}) {{ return {jump}; }}\n" * (symbol not in without)
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)

    def _bind_symbol(self, symbol, method, dtype):
        prototype = amd.get_prototype(symbol)

        def handle_call(*values):
            self.calls.append(symbol)
            try:
                named = {
                    name: enum(value) if (enum := amd.find_enum(kind)) else value
                    for (kind, name), value in zip(prototype, values, strict=True)
                }
                if symbol in self.statuses:
                    return self.statuses[symbol]
                if "work" in named:
                    self._use_workspace(dtype=dtype, **named)
                return method(dtype=dtype, **named) or 0
            except Exception:  # which ctypes would only print
                self.faults.append(traceback.format_exc())
                return STATUS.HIPSOLVER_STATUS_INVALID_VALUE

        kinds = [amd.get_ctypes_type(kind) for kind, _ in prototype]
        self._callbacks[symbol] = ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(handle_call)

    def _get_work_size(self, dtype, n, batch_count=1, jobu=b"N", **_):
        """Return `lwork`. Unlike cuSOLVER's, it depends on `batch_count` and `jobu`."""
        entries = n * (batch_count + 2 * (jobu != b"N"))
        return entries * dtype.itemsize if self.counts_bytes else entries

    def _query_work_size(self, lwork, **arguments):
        store_value(lwork, self._get_work_size(**arguments))

    def _use_workspace(self, work, lwork, dtype, **arguments):
        assert lwork >= self._get_work_size(dtype, **arguments)
        assert len(self.blocks[work]) >= lwork * (1 if self.counts_bytes else dtype.itemsize)
        self.blocks[work][:] = 0xFF

    def _return_success(self, **_):
        return 0

    hipInit = hipStreamSynchronize = hipEventRecord = hipEventQuery = _return_success
    hipblasSetStream = hipsolverSetStream = _return_success

    def hipDrvGetErrorName(self, hipError, errorString, **_):
        self._error = hipError.name.encode()
        store_value(errorString, self._error, ctypes.c_char_p)

    def hipDrvGetErrorString(self, errorString, **_):
        store_value(errorString, b"as asked for", ctypes.c_char_p)

    def hipDeviceGet(self, device, ordinal, **_):
        store_value(device, ordinal)

    def hipGetDevice(self, deviceId, **_):
        store_value(deviceId, self.device)

    def hipSetDevice(self, deviceId, **_):
        self.device = deviceId

    def hipDeviceGetAttribute(self, pi, attr, **_):
        """Blocks run sequentially, so there is one multiprocessor."""
        store_value(pi, {"hipDeviceAttributeMultiprocessorCount": 1}[attr.name])

    def hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(self, numBlocks, **_):
        store_value(numBlocks, 2)

    def hipStreamIsCapturing(self, pCaptureStatus, **_):
        store_value(pCaptureStatus, 0)

    def hipEventCreateWithFlags(self, event, flags, **_):
        assert flags == amd.hip.hipEventDisableTiming
        store_value(event, 1, ctypes.c_void_p)

    def hipModuleLaunchKernel(self, f, gridDimX, blockDimX, kernelParams, **_):
        assert (self.device, blockDimX % 32) == (0, 0)
        Launch(f)(gridDimX, blockDimX, kernelParams)

    hipModuleLaunchCooperativeKernel = hipModuleLaunchKernel

    def hipMemcpyDtoDAsync(self, dst, src, sizeBytes, **_):
        ctypes.memmove(dst, src, sizeBytes)

    hipMemcpyDtoHAsync = hipMemcpyHtoDAsync = hipMemcpyDtoDAsync

    def hipMemsetD32Async(self, dst, value, count, **_):
        view_vector(dst, count, np.int32)[:] = value

    def hipblasCreate(self, handle, **_):
        store_value(handle, 1, ctypes.c_void_p)

    hipsolverCreate = hipblasCreate

    def hipblasXgemm(self, dtype, transA, transB, m, n, k, alpha, AP, BP, beta, CP, **ld):
        assert get_transpose_code(transA) == get_transpose_code(transB) == 0
        a, b = view_matrix(AP, m, k, ld["lda"], dtype), view_matrix(BP, k, n, ld["ldb"], dtype)
        c = view_matrix(CP, m, n, ld["ldc"], dtype)
        c[:] = view_vector(alpha, 1, dtype) * a @ b + view_vector(beta, 1, dtype) * c

    def hipblasXtrsm(self, dtype, side, uplo, transA, diag, m, n, alpha, AP, lda, BP, ldb, **_):
        on_right = {"HIPBLAS_SIDE_LEFT": False, "HIPBLAS_SIDE_RIGHT": True}[side.name]
        order, b = n if on_right else m, view_matrix(BP, m, n, ldb, dtype)
        b[:] = scipy.linalg.get_blas_funcs("trsm", dtype=dtype)(
            view_vector(alpha, 1, dtype)[0],
            view_matrix(AP, order, order, lda, dtype),
            b,
            side=on_right,
            lower=is_lower(uplo),
            trans_a=get_transpose_code(transA),
            diag=diag.name == "HIPBLAS_DIAG_UNIT",
        )

    def hipblasXtrsmBatched(self, AP, BP, batchCount, **others):
        for a, b in zip(
            *(view_vector(x, batchCount, np.uintp).tolist() for x in (AP, BP)), strict=True
        ):
            self.hipblasXtrsm(AP=a, BP=b, **others)

    def hipsolverXpotrf(self, dtype, uplo, n, A, lda, devInfo, **_):
        a = view_matrix(A, n, n, lda, dtype)
        a[:], info = get_lapack_function("potrf", dtype)(a, lower=is_lower(uplo), clean=False)
        store_value(devInfo, info)

    def hipsolverXpotrfBatched(self, A, devInfo, batch_count, **others):
        for i, a in enumerate(view_vector(A, batch_count, np.uintp).tolist()):
            self.hipsolverXpotrf(A=a, devInfo=devInfo + 4 * i, **others)

    def hipsolverXgeqrf(self, dtype, m, n, A, lda, tau, devInfo, **_):
        a = view_matrix(A, m, n, lda, dtype)
        a[:], view_vector(tau, min(m, n), dtype)[:], _, info = get_lapack_function("geqrf", dtype)(
            a
        )
        store_value(devInfo, info)

    def hipsolverXorgqr(self, dtype, m, n, k, A, lda, tau, devInfo, **_):
        a = view_matrix(A, m, n, lda, dtype)
        a[:], _, info = get_lapack_function("orgqr", dtype)(a, view_vector(tau, k, dtype))
        store_value(devInfo, info)

    def hipsolverXsyevd(self, dtype, jobz, uplo, n, A, lda, D, devInfo, **_):
        a, compute_v = view_matrix(A, n, n, lda, dtype), jobz.name == "HIPSOLVER_EIG_MODE_VECTOR"
        w, v, info = get_lapack_function("syevd", dtype)(
            a, compute_v=compute_v, lower=is_lower(uplo)
        )
        view_vector(D, n, w.dtype)[:], a[:] = w, v if compute_v else np.nan
        store_value(devInfo, info)

    def hipsolverXgesvd(self, dtype, jobu, jobv, m, n, A, S, U, V, rwork, devInfo, **ld):
        assert jobu == jobv
        compute_uv, full_matrices = {b"N": (0, 0), b"S": (1, 0), b"A": (1, 1)}[jobu]
        a = view_matrix(A, m, n, ld["lda"], dtype)
        assert np.isfinite(a).all()
        u, s, vh, info = get_lapack_function("gesvd", dtype)(a, compute_uv, full_matrices)
        assert len(self.blocks[rwork]) >= s.nbytes
        view_vector(S, len(s), s.dtype)[:], a[:] = s, np.nan
        if compute_uv:
            view_matrix(U, *u.shape, ld["ldu"], dtype)[:] = u
            view_matrix(V, *vh.shape, ld["ldv"], dtype)[:] = vh
        store_value(devInfo, info)

    def hipsolverXsytrd(self, dtype, uplo, n, A, lda, D, E, tau, devInfo, **_):
        a = view_matrix(A, n, n, lda, dtype)
        a[:], *results, info = get_lapack_function("sytrd", dtype)(a, lower=is_lower(uplo))
        for address, x in zip((D, E, tau), results, strict=True):
            view_vector(address, len(x), x.dtype)[:] = x
        store_value(devInfo, info)
