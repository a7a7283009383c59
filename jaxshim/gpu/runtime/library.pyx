"""Loads the table of vendor functions on first use, and converts their statuses to messages."""

from cpython.exc cimport PyErr_CheckSignals, PyErr_SetInterrupt
from libc.stdint cimport int64_t, uintptr_t

from jaxshim.core.posix cimport atomic_fetch_add, atomic_load
from jaxshim.core.status cimport OK, RUNTIME_FAILURE, fail, get_status_message

from jaxshim.gpu.runtime import cupy_runtime
from jaxshim.gpu.runtime.vendor import expand_symbol

cdef enum:
    STATUS_CODES = 64

cdef int64_t loaded = 0
cdef const char* status_texts[3][STATUS_CODES]
cdef list interned_texts = []


def get_unavailable_reason(platform=None):
    """Return why no GPU, or none of `platform`, is usable, or None. Creates no GPU context."""
    cdef Status status = load_library()
    if status != OK:
        PyErr_CheckSignals()
        return get_status_message(status).decode(errors="replace")
    if platform not in (None, cupy_runtime.get_vendor().platform):
        return f"CuPy is built for {cupy_runtime.get_vendor().platform}, and JAX for {platform}"
    return None


cdef Status load_library() noexcept nogil:
    if atomic_load(&loaded):
        return OK
    with gil:
        try:
            fill_table(cupy_runtime.get_vendor())
        except BaseException as error:
            return fail_from_python("no usable GPU", error)
    atomic_fetch_add(&loaded, 1)
    return OK


cdef Status translate_status(Component component, int code, const char* action) noexcept nogil:
    cdef const char* name = NULL
    cdef const char* text = NULL
    if code == 0:
        return OK
    if component == DRIVER:
        if library.get_error_name(code, &name) == 0 and library.get_error_text(code, &text) == 0:
            return fail(RUNTIME_FAILURE, "%s failed with %s (%s)", action, name, text)
    elif 0 < code < STATUS_CODES and status_texts[<int>component][code] != NULL:
        return fail(RUNTIME_FAILURE, "%s failed with %s", action,
                    status_texts[<int>component][code])
    return fail(RUNTIME_FAILURE, "%s failed with the unknown status %d", action, code)


cdef Status fail_from_python(str action, error) noexcept:
    """Return a failure status that describes `action` and the exception `error`.

    Exceptions cannot propagate through a driver, so a KeyboardInterrupt is signalled again.
    """
    cdef bytes message = f"{action}: {str(error) or type(error).__name__}".encode(errors="replace")
    if isinstance(error, KeyboardInterrupt):
        PyErr_SetInterrupt()
    return fail(RUNTIME_FAILURE, "%s", <const char*>message)


cdef fill_table(vendor):
    """Fill `library` from `vendor`. Threads that race here write the same values."""
    cdef void** slot
    library.constants = vendor.constants
    library.blas_name = intern_text(vendor.libraries["blas"])
    library.solver_name = intern_text(vendor.libraries["solver"])
    slots = get_function_slots()
    for component, symbols in vendor.symbols.items():
        for role, symbol in symbols.items():
            slot = <void**><uintptr_t>slots[role]
            for index, name in enumerate(expand_symbol(symbol)):
                try:
                    slot[index] = <void*><uintptr_t>cupy_runtime.get_symbol_address(component, name)
                except cupy_runtime.UnavailableError:
                    if role not in vendor.optional:
                        raise

    for component, name in ((BLAS, "blas"), (SOLVER, "solver")):
        for code, description in vendor.statuses[name].items():
            status_texts[component][code] = intern_text(description)


cdef const char* intern_text(str text) except NULL:
    cdef bytes encoded = text.encode()
    interned_texts.append(encoded)
    return encoded


cdef dict get_function_slots():
    return {
        "init": <uintptr_t>&library.init,
        "get_error_name": <uintptr_t>&library.get_error_name,
        "get_error_text": <uintptr_t>&library.get_error_text,
        "get_device": <uintptr_t>&library.get_device,
        "get_attribute": <uintptr_t>&library.get_attribute,
        "count_resident_blocks": <uintptr_t>&library.count_resident_blocks,
        "retain_context": <uintptr_t>&library.retain_context,
        "push_context": <uintptr_t>&library.push_context,
        "pop_context": <uintptr_t>&library.pop_context,
        "get_current_device": <uintptr_t>&library.get_current_device,
        "select_device": <uintptr_t>&library.select_device,
        "launch": <uintptr_t>&library.launch,
        "launch_cooperative": <uintptr_t>&library.launch_cooperative,
        "copy": <uintptr_t>&library.copy,
        "copy_to_host": <uintptr_t>&library.copy_to_host,
        "copy_to_device": <uintptr_t>&library.copy_to_device,
        "synchronize": <uintptr_t>&library.synchronize,
        "fill_words": <uintptr_t>&library.fill_words,
        "is_capturing": <uintptr_t>&library.is_capturing,
        "create_event": <uintptr_t>&library.create_event,
        "record_event": <uintptr_t>&library.record_event,
        "query_event": <uintptr_t>&library.query_event,
        "create_blas": <uintptr_t>&library.create_blas,
        "set_blas_stream": <uintptr_t>&library.set_blas_stream,
        "get_solver_version": <uintptr_t>&library.get_solver_version,
        "create_solver": <uintptr_t>&library.create_solver,
        "set_solver_stream": <uintptr_t>&library.set_solver_stream,
        "create_parameters": <uintptr_t>&library.create_parameters,
        "destroy_parameters": <uintptr_t>&library.destroy_parameters,
        "create_jacobi": <uintptr_t>&library.create_jacobi,
        "destroy_jacobi": <uintptr_t>&library.destroy_jacobi,
        "syevd": <uintptr_t>&library.syevd,
        "syevd_workspace": <uintptr_t>&library.syevd_workspace,
        "syevd_batched": <uintptr_t>&library.syevd_batched,
        "syevd_batched_workspace": <uintptr_t>&library.syevd_batched_workspace,
        "geev": <uintptr_t>&library.geev,
        "geev_workspace": <uintptr_t>&library.geev_workspace,
        "potrf": <uintptr_t>&library.potrf[0],
        "potrf_workspace": <uintptr_t>&library.potrf_workspace[0],
        "potrf_batched": <uintptr_t>&library.potrf_batched[0],
        "potrf_batched_workspace": <uintptr_t>&library.potrf_batched_workspace[0],
        "potrf_batched_with_work": <uintptr_t>&library.potrf_batched_with_work[0],
        "gemm": <uintptr_t>&library.gemm[0],
        "trsm": <uintptr_t>&library.trsm[0],
        "trsm_batched": <uintptr_t>&library.trsm_batched[0],
        "geqrf": <uintptr_t>&library.geqrf[0],
        "geqrf_workspace": <uintptr_t>&library.geqrf_workspace[0],
        "orgqr": <uintptr_t>&library.orgqr[0],
        "orgqr_workspace": <uintptr_t>&library.orgqr_workspace[0],
        "gesvd": <uintptr_t>&library.gesvd[0],
        "gesvd_workspace": <uintptr_t>&library.gesvd_workspace[0],
        "gesvd_workspace_for_jobs": <uintptr_t>&library.gesvd_workspace_for_jobs[0],
        "gesvdj": <uintptr_t>&library.gesvdj[0],
        "gesvdj_workspace": <uintptr_t>&library.gesvdj_workspace[0],
        "typed_syevd": <uintptr_t>&library.typed_syevd[0],
        "typed_syevd_workspace": <uintptr_t>&library.typed_syevd_workspace[0],
        "sytrd": <uintptr_t>&library.sytrd[0],
        "sytrd_workspace": <uintptr_t>&library.sytrd_workspace[0],
    }
