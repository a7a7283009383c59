"""Initializes the CPU runtime on import, with SciPy's LAPACK, and exposes its settings."""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cpython.pylifecycle cimport Py_AtExit
from posix.dlfcn cimport RTLD_NOW, dlopen

from jaxshim.core.status cimport INVALID_VALUE, OK, get_status_message
from jaxshim.core.types cimport DType, Status
from jaxshim.cpu.runtime cimport crossovers, dispatch, library
from jaxshim.cpu.runtime.plan cimport set_machine_cores
from jaxshim.cpu.runtime.provider cimport Source, describe_provider
from jaxshim.cpu.runtime.startup cimport has_lapack_setting, initialize_runtime
from jaxshim.cpu.runtime.threads cimport count_available_threads, set_thread_limits

import os

cdef dict ROUTES = {None: crossovers.MEASURED, "kernel": crossovers.KERNEL,
                    "columns": crossovers.COLUMNS, "blocks": crossovers.BLOCKS,
                    "library": crossovers.LIBRARY, "lean": crossovers.LOW_MEMORY}
cdef dict capsules
cdef bytes statistics_path


def list_instruction_sets():
    """Return the instruction sets that this processor supports, widest last."""
    candidates = (dispatch.BASELINE, dispatch.AVX2, dispatch.AVX512)
    return [dispatch.get_name(instruction_set).decode() for instruction_set in candidates
            if dispatch.is_supported(instruction_set)]


def get_instruction_set():
    return dispatch.get_name(dispatch.get_instruction_set()).decode()


def select_instruction_set(str name):
    """Use the kernels of the instruction set `name`. Not safe while calls are running."""
    raise_startup_error(dispatch.use_instruction_set(name.encode()))


def get_lane_count(int dtype):
    return dispatch.get_kernels(<DType>dtype).lanes


def force_route(name):
    """Use the route `name` wherever possible, for tests and benchmarks. None resets it."""
    crossovers.force_route(ROUTES[name])


def simulate_machine(int cores, int threads):
    """Plan as if the machine had `cores` cores, and use up to `threads` threads. For tests."""
    set_machine_cores(cores)
    set_thread_limits(threads, threads)


def set_load_statistics(path):
    """Estimate the load from `path` instead of /proc/stat, to test it."""
    global statistics_path
    encoded = os.fsencode(path)
    library.set_load_statistics(encoded)
    statistics_path = encoded


def count_private_threads():
    """Return the thread count of the private copy of OpenBLAS, or 0 if there is no copy."""
    return library.count_private_threads()


def get_thread_limit():
    """Return the maximum number of threads that a call on NumPy arrays uses."""
    return count_available_threads(NULL)


cdef raise_startup_error(Status status):
    if status != OK:
        error = ValueError if status == INVALID_VALUE else ImportError
        raise error(os.fsdecode(get_status_message(status)))


cdef void* find_in_scipy(const char* name) noexcept nogil:
    with gil:
        capsule = capsules.get(name.decode())
        if capsule is None:
            return NULL
        return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef initialize_from_python():
    global capsules
    cdef Source source = Source(NULL, NULL, find_in_scipy)
    if not has_lapack_setting():
        import scipy
        from scipy.linalg import cython_blas, cython_lapack

        capsules = cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__
        name, path = f"SciPy {scipy.__version__}".encode(), os.fsencode(cython_lapack.__file__)
        # SciPy's library is private to its extension modules, so look through one of them.
        source.name, source.handle = name, dlopen(path, RTLD_NOW)
    raise_startup_error(initialize_runtime(&source))
    Py_AtExit(library.close_library)  # unlike `atexit`, once no Python code is left to run


initialize_from_python()
PROVIDER = os.fsdecode(describe_provider())
HAS_WIDE_INTEGERS = library.has_wide_integers()
