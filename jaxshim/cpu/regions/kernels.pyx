"""The addresses of the precompiled kernels that a region's code calls."""

from libc.stdint cimport int32_t, int64_t, uintptr_t

from jaxshim.core.status cimport OK, get_status_message
from jaxshim.cpu.drivers.gees cimport run_gees_in_workspace
from jaxshim.cpu.runtime.startup cimport ensure_initialized

import jaxshim.cpu.settings  # no-cython-lint


cdef extern from "jaxshim/cpu/simd/region/calls.h" nogil:
    """
    #if !defined(__x86_64__)
    #define jaxshim_calls_avx2 jaxshim_calls_baseline
    #define jaxshim_calls_avx512 jaxshim_calls_baseline
    #endif
    __typeof__(jaxshim_region_schur) jaxshim_region_schur;
    """
    ctypedef struct RegionCall:
        pass

    ctypedef size_t (*RegionKernel)(const RegionCall*, char* workspace, char* scratch) noexcept

    ctypedef struct RegionKernelEntry:
        const char* name
        RegionKernel run_float32, run_float64

    const RegionKernelEntry* jaxshim_calls_baseline
    const RegionKernelEntry* jaxshim_calls_avx2
    const RegionKernelEntry* jaxshim_calls_avx512
    size_t (*jaxshim_region_schur)(bint, bint, int64_t, int64_t, void*, void*, int32_t*,
                                   void*) noexcept

jaxshim_region_schur = run_gees_in_workspace


def get_kernel_addresses(instruction_set):
    """Return the address of each kernel, by a symbol such as "jaxshim_potrf_float32"."""
    cdef const RegionKernelEntry* entry = jaxshim_calls_baseline
    if instruction_set != "baseline":
        entry = jaxshim_calls_avx2 if instruction_set == "avx2" else jaxshim_calls_avx512
    addresses = {}
    while entry.name != NULL:
        addresses[f"jaxshim_{entry.name.decode()}_float32"] = <uintptr_t>entry.run_float32
        addresses[f"jaxshim_{entry.name.decode()}_float64"] = <uintptr_t>entry.run_float64
        entry += 1
    return addresses


def count_scratch_bytes(uintptr_t address, bytes call):
    """Return the scratch size of the kernel at `address`, for the `RegionCall` in `call`."""
    status = ensure_initialized()
    if status != OK:
        raise RuntimeError(get_status_message(status).decode())
    return (<RegionKernel>address)(<const RegionCall*><const char*>call, NULL, NULL)
