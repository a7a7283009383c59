"""The GPU's routines: under their s/d/c/z names, and as capsules for XLA in `TARGETS`.

`solver.pxd` documents the former. Both follow from `core/routines.py`, through
`core/templates/exports.pxi.in`, and end in the functions below.
"""

from libc.stdint cimport uintptr_t

from jaxshim.core.call cimport Call
from jaxshim.core.limits cimport check_workspace
from jaxshim.core.status cimport get_status_message
from jaxshim.core.workspace cimport Workspace
from jaxshim.gpu.drivers.region cimport run_region
from jaxshim.gpu.runtime.library cimport fail_from_python

import jaxshim.cpu.settings  # no-cython-lint (some routines compute on the host)
from jaxshim.gpu.runtime import cupy_runtime

ctypedef Status (*Driver)(const Context* gpu, const void* problem) noexcept nogil


cdef class CupyContext:
    def __cinit__(self):
        self._memory = cupy_runtime.StreamMemory()
        self.context = Context(self._memory.device, <void*><uintptr_t>self._memory.stream,
                               allocate_workspace, release_workspace, <void*>self._memory)

    @property
    def _address(self):
        return <uintptr_t>&self.context


cdef void* allocate_workspace(void* memory, size_t size) noexcept nogil:
    with gil:
        try:
            return <void*><uintptr_t>(<object>memory).allocate(size)
        except BaseException as error:
            fail_from_python("allocating a workspace", error)
            return NULL


cdef void release_workspace(void* memory, void* address, size_t _size) noexcept nogil:
    with gil:  # runs no Python bytecode, which could consume a KeyboardInterrupt
        del (<object>memory).blocks[<uintptr_t>address]


cdef const char* status_message(Status status) noexcept nogil:
    return get_status_message(status)


cdef inline Status check_workspace_limit(Workspace workspace, int64_t m, int64_t n) noexcept nogil:
    return check_workspace(workspace, m, n)


cdef inline Status run_export(const Context* gpu, Driver run, void* problem) noexcept nogil:
    return run(gpu, problem)


cdef inline Status run_target(const Call* call, Driver run, void* problem) noexcept nogil:
    return run(call.gpu, problem)


include "exports.pxi"


cdef XlaError* handle_region(XlaFrame* frame) noexcept nogil:
    return handle_call(frame, "jaxshim_internal_region", run_region, ON_GPU)


cdef XlaError* handle_captured_region(XlaFrame* frame) noexcept nogil:
    return handle_call(frame, "jaxshim_internal_region", run_region, CAPTURED)


TARGETS["jaxshim_internal_region"] = make_target(run_region, handle_region, handle_captured_region)
