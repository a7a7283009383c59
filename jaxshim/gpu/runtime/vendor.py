"""The symbols, constants and status codes of each vendor's libraries."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Vendor:
    platform: str  # as JAX names it
    libraries: Mapping[str, str]  # the name of the driver, the BLAS and the solver
    # For each library, the symbol pattern of each role, for `expand_symbol`. An omitted role is
    # NULL in the table of library.pxd, which documents its fallback.
    symbols: Mapping[str, Mapping[str, str]]
    optional: frozenset[str]  # roles that an older library may lack
    constants: Mapping[str, int | tuple[int, ...]]
    # For each library except the driver, which provides its own descriptions.
    statuses: Mapping[str, Mapping[int, str]]
    caveat: str = ""


def expand_symbol(symbol: str) -> list[str]:
    """Return `symbol` with "?" replaced by each of S, D, C and Z, or alone if it has no "?".

    In the complex names, "or" becomes "un" and "sy" becomes "he".
    """
    if "?" not in symbol:
        return [symbol]
    if_complex = symbol.replace("?or", "?un").replace("?sy", "?he")
    return [(symbol if letter in "SD" else if_complex).replace("?", letter) for letter in "SDCZ"]


_STATUS_DESCRIPTIONS = {
    "ALLOC_FAILED": "the library ran out of memory",
    "ARCH_MISMATCH": "this GPU lacks a required feature",
    "EXECUTION_FAILED": "a kernel failed to run",
    "HANDLE_IS_NULLPTR": "the handle is NULL",
    "INTERNAL_ERROR": "the library failed internally",
    "INVALID_ENUM": "an enum argument is invalid",
    "INVALID_LICENSE": "a licence is missing",
    "INVALID_VALUE": "an argument is invalid",
    "INVALID_WORKSPACE": "the workspace is invalid",
    "LICENSE_ERROR": "a licence is missing",
    "MAPPING_ERROR": "GPU memory could not be accessed",
    "MATRIX_TYPE_NOT_SUPPORTED": "the matrix type is not supported",
    "NOT_INITIALIZED": "the library is not initialized",
    "NOT_SUPPORTED": "the operation is not supported",
    "UNKNOWN": "the backend library returned an unknown status",
    "ZERO_PIVOT": "a pivot was zero",
}


def _describe_statuses(library: str, **codes: int) -> dict[int, str]:
    return {
        code: f"{library}_STATUS_{name} ({_STATUS_DESCRIPTIONS[name]})"
        for name, code in codes.items()
    }


CUDA = Vendor(
    platform="cuda",
    libraries={"driver": "cuda", "blas": "cuBLAS", "solver": "cuSOLVER"},
    symbols={
        "driver": {
            "init": "cuInit",
            "get_error_name": "cuGetErrorName",
            "get_error_text": "cuGetErrorString",
            "get_device": "cuDeviceGet",
            "get_attribute": "cuDeviceGetAttribute",
            "count_resident_blocks": "cuOccupancyMaxActiveBlocksPerMultiprocessor",
            "retain_context": "cuDevicePrimaryCtxRetain",
            "push_context": "cuCtxPushCurrent_v2",
            "pop_context": "cuCtxPopCurrent_v2",
            "launch": "cuLaunchKernel",
            "launch_cooperative": "cuLaunchCooperativeKernel",
            "copy": "cuMemcpyDtoDAsync_v2",
            "copy_to_host": "cuMemcpyDtoHAsync_v2",
            "copy_to_device": "cuMemcpyHtoDAsync_v2",
            "synchronize": "cuStreamSynchronize",
            "fill_words": "cuMemsetD32Async",
            "is_capturing": "cuStreamIsCapturing",
            "create_event": "cuEventCreate",
            "record_event": "cuEventRecord",
            "query_event": "cuEventQuery",
        },
        "blas": {
            "create_blas": "cublasCreate_v2",
            "set_blas_stream": "cublasSetStream_v2",
            "gemm": "cublas?gemm_v2",
            "trsm": "cublas?trsm_v2",
            "trsm_batched": "cublas?trsmBatched",
        },
        "solver": {
            "get_solver_version": "cusolverGetVersion",
            "create_solver": "cusolverDnCreate",
            "set_solver_stream": "cusolverDnSetStream",
            "potrf_workspace": "cusolverDn?potrf_bufferSize",
            "potrf": "cusolverDn?potrf",
            "potrf_batched": "cusolverDn?potrfBatched",
            "geqrf_workspace": "cusolverDn?geqrf_bufferSize",
            "geqrf": "cusolverDn?geqrf",
            "orgqr_workspace": "cusolverDn?orgqr_bufferSize",
            "orgqr": "cusolverDn?orgqr",
            "create_parameters": "cusolverDnCreateParams",
            "destroy_parameters": "cusolverDnDestroyParams",
            "syevd_workspace": "cusolverDnXsyevd_bufferSize",
            "syevd": "cusolverDnXsyevd",
            "syevd_batched_workspace": "cusolverDnXsyevBatched_bufferSize",
            "syevd_batched": "cusolverDnXsyevBatched",
            "gesvd_workspace": "cusolverDn?gesvd_bufferSize",
            "gesvd": "cusolverDn?gesvd",
            "create_jacobi": "cusolverDnCreateGesvdjInfo",
            "destroy_jacobi": "cusolverDnDestroyGesvdjInfo",
            "gesvdj_workspace": "cusolverDn?gesvdj_bufferSize",
            "gesvdj": "cusolverDn?gesvdj",
            "sytrd_workspace": "cusolverDn?sytrd_bufferSize",
            "sytrd": "cusolverDn?sytrd",
            "geev_workspace": "cusolverDnXgeev_bufferSize",
            "geev": "cusolverDnXgeev",
        },
    },
    optional=frozenset({"syevd_batched", "syevd_batched_workspace", "geev", "geev_workspace"}),
    constants={
        "lower": 0,
        "upper": 1,
        "no_transpose": 0,
        "transposed": 1,
        "adjoint": 2,
        "left": 0,
        "right": 1,
        "non_unit": 0,
        "unit": 1,
        "no_vectors": 0,
        "vectors": 1,
        "dtypes": (0, 1, 4, 5),
        "event_without_timing": 2,
        "multiprocessor_count": 16,
        "first_to_clear_workspace": 11703,
    },
    statuses={
        "blas": _describe_statuses(
            "CUBLAS",
            NOT_INITIALIZED=1,
            ALLOC_FAILED=3,
            INVALID_VALUE=7,
            ARCH_MISMATCH=8,
            MAPPING_ERROR=11,
            EXECUTION_FAILED=13,
            INTERNAL_ERROR=14,
            NOT_SUPPORTED=15,
            LICENSE_ERROR=16,
        ),
        "solver": _describe_statuses(
            "CUSOLVER",
            NOT_INITIALIZED=1,
            ALLOC_FAILED=2,
            INVALID_VALUE=3,
            ARCH_MISMATCH=4,
            MAPPING_ERROR=5,
            EXECUTION_FAILED=6,
            INTERNAL_ERROR=7,
            MATRIX_TYPE_NOT_SUPPORTED=8,
            NOT_SUPPORTED=9,
            ZERO_PIVOT=10,
            INVALID_LICENSE=11,
            INVALID_WORKSPACE=31,
        ),
    },
)

_HIP_CODES = {
    "NOT_INITIALIZED": 1,
    "ALLOC_FAILED": 2,
    "INVALID_VALUE": 3,
    "MAPPING_ERROR": 4,
    "EXECUTION_FAILED": 5,
    "INTERNAL_ERROR": 6,
    "NOT_SUPPORTED": 7,
    "ARCH_MISMATCH": 8,
    "HANDLE_IS_NULLPTR": 9,
    "INVALID_ENUM": 10,
    "UNKNOWN": 11,
}

# This binds hipSOLVER's regular interface, not hipsolverDn. A hipsolverDn handle retains the last
# workspace that it was passed, so a call without one could use freed memory.
# Omitted: gesvdj, which rocSOLVER computes from AᴴA, and Xsyevd, XsyevBatched and Xgeev, which were
# added after ROCm 7.0.
HIP = Vendor(
    platform="rocm",
    libraries={"driver": "amdhip64", "blas": "hipBLAS", "solver": "hipSOLVER"},
    symbols={
        "driver": {
            "init": "hipInit",
            "get_error_name": "hipDrvGetErrorName",
            "get_error_text": "hipDrvGetErrorString",
            "get_device": "hipDeviceGet",
            "get_attribute": "hipDeviceGetAttribute",
            "count_resident_blocks": "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor",
            "get_current_device": "hipGetDevice",
            "select_device": "hipSetDevice",
            "launch": "hipModuleLaunchKernel",
            "launch_cooperative": "hipModuleLaunchCooperativeKernel",
            "copy": "hipMemcpyDtoDAsync",
            "copy_to_host": "hipMemcpyDtoHAsync",
            "copy_to_device": "hipMemcpyHtoDAsync",
            "synchronize": "hipStreamSynchronize",
            "fill_words": "hipMemsetD32Async",
            "is_capturing": "hipStreamIsCapturing",
            "create_event": "hipEventCreateWithFlags",
            "record_event": "hipEventRecord",
            "query_event": "hipEventQuery",
        },
        "blas": {
            "create_blas": "hipblasCreate",
            "set_blas_stream": "hipblasSetStream",
            "gemm": "hipblas?gemm",
            "trsm": "hipblas?trsm",
            "trsm_batched": "hipblas?trsmBatched",
        },
        "solver": {
            "create_solver": "hipsolverCreate",
            "set_solver_stream": "hipsolverSetStream",
            "potrf_workspace": "hipsolver?potrf_bufferSize",
            "potrf": "hipsolver?potrf",
            "potrf_batched_workspace": "hipsolver?potrfBatched_bufferSize",
            "potrf_batched_with_work": "hipsolver?potrfBatched",
            "geqrf_workspace": "hipsolver?geqrf_bufferSize",
            "geqrf": "hipsolver?geqrf",
            "orgqr_workspace": "hipsolver?orgqr_bufferSize",
            "orgqr": "hipsolver?orgqr",
            "typed_syevd_workspace": "hipsolver?syevd_bufferSize",
            "typed_syevd": "hipsolver?syevd",
            "gesvd_workspace_for_jobs": "hipsolver?gesvd_bufferSize",
            "gesvd": "hipsolver?gesvd",
            "sytrd_workspace": "hipsolver?sytrd_bufferSize",
            "sytrd": "hipsolver?sytrd",
        },
    },
    optional=frozenset(),
    constants={
        "lower": 122,
        "upper": 121,
        "no_transpose": 111,
        "transposed": 112,
        "adjoint": 113,
        "left": 141,
        "right": 142,
        "non_unit": 131,
        "unit": 132,
        "no_vectors": 201,
        "vectors": 202,
        "dtypes": (0, 1, 4, 5),
        "event_without_timing": 2,
        "multiprocessor_count": 63,
        "first_to_clear_workspace": 0,
    },
    statuses={
        "blas": _describe_statuses("HIPBLAS", **_HIP_CODES),
        "solver": _describe_statuses(
            "HIPSOLVER", **_HIP_CODES, ZERO_PIVOT=12, MATRIX_TYPE_NOT_SUPPORTED=13
        ),
    },
    caveat="the ROCm path has not run on AMD hardware; check it with make test-gpu",
)
