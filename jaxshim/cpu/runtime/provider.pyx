"""Fills the table of BLAS and LAPACK functions, and finds the library's thread control.

The host program shares that library, so no setting of it is ever changed for the whole process. A
caller limits the threads by a thread-local setting, or else uses a private copy of the library.
"""

from libc.stdio cimport snprintf
from libc.string cimport memset, strcspn
from posix.dlfcn cimport dlsym

from jaxshim.core.status cimport OK, RUNTIME_FAILURE, fail
from jaxshim.core.types cimport FLOAT64
from jaxshim.cpu.runtime cimport load
from jaxshim.cpu.runtime.governor cimport SetThreads
from jaxshim.cpu.runtime.library cimport GetThreads, Integer, Library, Provider, use_provider


cdef extern from "jaxshim/cpu/runtime/system.h" nogil:
    """
    // A prefix and a suffix. Those of one library all agree, but it may have several such sets.
    static const char* const MANGLINGS[][2] = {
        {"", "_"}, {"", ""}, {"scipy_", "_"}, {"", "_64_"}, {"", "64_"}, {"", "_64"},
        {"scipy_", "_64_"}, {NULL, NULL}};
    """
    const char* MANGLINGS[][2]
    void* load_library_copy(void* symbol, const char* substring)

ctypedef void (*Action)() noexcept nogil
ctypedef void (*VersionFunction)(Integer* major, Integer* minor, Integer* patch) noexcept nogil

# What `openblas_get_parallel` returns.
cdef enum:
    PTHREADS = 1
    OPENMP = 2

cdef struct Search:
    Source source
    int mangling
    char[16] missing  # the first routine that was not found

cdef char[1024] description


cdef const char* describe_provider() noexcept nogil:
    return description


cdef Status load_provider(const Source* source) noexcept nogil:
    cdef Provider provider
    cdef Search search = begin_search(source[0])
    memset(&provider, 0, sizeof(provider))
    if not fill_table(&provider.shared, &search):
        return fail(RUNTIME_FAILURE, "lacks %s; expected a library with, or linked to, BLAS and "
                    "LAPACK", search.missing)
    cdef int bits = detect_integer_bits(&provider.shared)
    if bits == 0:
        return fail(RUNTIME_FAILURE, "has a dgetrf whose integers are neither 32 nor 64 bits wide")
    if not has_consistent_integers(&search, bits):
        return fail(RUNTIME_FAILURE, "mixes 32-bit and 64-bit integers; has the program loaded "
                    "another LAPACK under the same names?")
    provider.has_wide_integers = bits == 64
    load.start_sampling("/proc/stat")
    snprintf(description, sizeof(description), "%s, with %s and %d-bit integers", source.name,
             find_thread_control(&provider, &search), bits)
    use_provider(&provider)
    return OK


cdef Search begin_search(Source source) noexcept nogil:
    """Return a search of `source` with the first name mangling that resolves dpotrf, if any."""
    cdef Search search
    search.source, search.mangling, search.missing[0] = source, 0, 0
    while find_routine(&search, "dpotrf") == NULL and MANGLINGS[search.mangling + 1][0] != NULL:
        search.mangling += 1
    return search


cdef void* find_routine(const Search* search, const char* name) noexcept nogil:
    cdef char[64] symbol
    if search.source.find != NULL:
        return search.source.find(name)
    snprintf(symbol, sizeof(symbol), "%s%s%s", MANGLINGS[search.mangling][0], name,
             MANGLINGS[search.mangling][1])
    return dlsym(search.source.handle, symbol)


cdef void resolve_routines(void* table, Search* search, const char* names) noexcept nogil:
    cdef void** slot = <void**>table
    cdef char[16] name
    while names[0] != 0:
        names += snprintf(name, sizeof(name), "%.*s", <int>strcspn(names, " "), names)
        names += names[0] == b" "
        slot[0] = find_routine(search, name)
        if slot[0] == NULL and search.missing[0] == 0:
            snprintf(search.missing, sizeof(search.missing), "%s", name)
        slot += 1


cdef bint fill_table(Library* table, Search* search) noexcept nogil:
    resolve_routines(table.potrf, search, "spotrf dpotrf cpotrf zpotrf")
    resolve_routines(table.getrf, search, "sgetrf dgetrf cgetrf zgetrf")
    resolve_routines(table.trsm, search, "strsm dtrsm ctrsm ztrsm")
    resolve_routines(table.trsv, search, "strsv dtrsv ctrsv ztrsv")
    resolve_routines(table.gemm, search, "sgemm dgemm cgemm zgemm")
    resolve_routines(table.geqrf, search, "sgeqrf dgeqrf cgeqrf zgeqrf")
    resolve_routines(table.orgqr, search, "sorgqr dorgqr cungqr zungqr")
    resolve_routines(table.geqp3, search, "sgeqp3 dgeqp3")
    resolve_routines(table.complex_geqp3, search, "cgeqp3 zgeqp3")
    resolve_routines(table.ormqr, search, "sormqr dormqr cunmqr zunmqr")
    resolve_routines(table.pstrf, search, "spstrf dpstrf cpstrf zpstrf")
    resolve_routines(table.sytrf, search, "ssytrf dsytrf csytrf zsytrf")
    resolve_routines(table.hetrf, search, "ssytrf dsytrf chetrf zhetrf")
    resolve_routines(table.gbsv, search, "sgbsv dgbsv cgbsv zgbsv")
    resolve_routines(table.pbtrf, search, "spbtrf dpbtrf cpbtrf zpbtrf")
    resolve_routines(table.syevd, search, "ssyevd dsyevd")
    resolve_routines(table.heevd, search, "cheevd zheevd")
    resolve_routines(table.syevr, search, "ssyevr dsyevr")
    resolve_routines(table.heevr, search, "cheevr zheevr")
    resolve_routines(table.syev, search, "ssyev dsyev")
    resolve_routines(table.heev, search, "cheev zheev")
    resolve_routines(table.gesvd, search, "sgesvd dgesvd")
    resolve_routines(table.complex_gesvd, search, "cgesvd zgesvd")
    resolve_routines(table.gesdd, search, "sgesdd dgesdd")
    resolve_routines(table.complex_gesdd, search, "cgesdd zgesdd")
    resolve_routines(table.geevx, search, "sgeevx dgeevx")
    resolve_routines(table.complex_geevx, search, "cgeevx zgeevx")
    resolve_routines(table.gees, search, "sgees dgees")
    resolve_routines(table.complex_gees, search, "cgees zgees")
    resolve_routines(table.gehrd, search, "sgehrd dgehrd cgehrd zgehrd")
    resolve_routines(table.sytrd, search, "ssytrd dsytrd chetrd zhetrd")
    return search.missing[0] == 0


cdef int detect_integer_bits(const Library* table) noexcept nogil:
    """Return the integer width of `table`: 32, 64, or 0 if it is neither.

    Symbol names do not determine it, so this inspects how dgetrf writes the pivots (2, 2).
    """
    cdef double[4] exchange = [0, 1, 1, 0]
    cdef Integer[2] pivots = [-1, -1]
    cdef Integer n = 2, info = 0
    table.getrf[<int>FLOAT64](&n, &n, exchange, &n, pivots, &info)
    if pivots[0] == 2 and pivots[1] == 2:
        return 64
    return 32 if pivots[0] == (<Integer>2 << 32) + 2 and pivots[1] == -1 else 0


cdef bint has_consistent_integers(const Search* search, int bits) noexcept nogil:
    """Return whether ilaver also writes integers of `bits` bits.

    dgetrf may have called another library's routines, but ilaver calls none.
    """
    cdef VersionFunction ilaver = <VersionFunction>find_routine(search, "ilaver")
    cdef Integer major = -1, minor = -1, patch = -1
    if ilaver == NULL:
        return True
    ilaver(&major, &minor, &patch)
    return (major >= 0) == (bits == 64)


cdef const char* find_thread_control(Provider* provider, const Search* search) noexcept nogil:
    """Set the thread-control functions of `provider`, and return their description."""
    cdef void* handle = search.source.handle
    provider.count_threads = <GetThreads>dlsym(handle, "MKL_Get_Max_Threads")
    if provider.count_threads != NULL:
        provider.set_local_threads = dlsym(handle, "MKL_Set_Num_Threads_Local")
        return "MKL's thread control"
    provider.count_threads = <GetThreads>find_openblas_function(handle, "get_num_threads")
    cdef GetThreads threading = <GetThreads>find_openblas_function(handle, "get_parallel")
    if provider.count_threads == NULL or threading == NULL:
        provider.count_threads = <GetThreads>dlsym(handle, "flexiblas_get_num_threads")
    elif threading() == OPENMP:
        provider.set_local_threads = dlsym(handle, "omp_set_num_threads")
        provider.get_local_threads = <GetThreads>dlsym(handle, "omp_get_max_threads")
        return "OpenMP's thread control"
    elif threading() == PTHREADS and load_private_copy(provider):
        provider.has_private_copy = True
        return "a private copy of OpenBLAS"
    return "no thread control"


cdef void* find_openblas_function(void* handle, const char* name) noexcept nogil:
    """Return the address of `openblas_<name>` in `handle`, or NULL.

    These functions have the prefix of the routines, and their suffix without the first `_`.
    """
    cdef char[64] symbol
    cdef void* address = NULL
    cdef int i
    for i in range(4):
        snprintf(symbol, sizeof(symbol), "%sopenblas_%s%s", <char*>"scipy_" if i % 2 else <char*>"",
                 name, <char*>"64_" if i // 2 else <char*>"")
        address = address if address != NULL else dlsym(handle, symbol)
    return address


cdef bint load_private_copy(Provider* provider) noexcept nogil:
    load.begin_creating_workers()
    cdef void* copy = load_library_copy(<void*>provider.count_threads, "openblas")
    load.end_creating_workers()
    if copy == NULL:
        return False
    provider.get_private_threads = <GetThreads>find_openblas_function(copy, "get_num_threads")
    provider.set_private_threads = <SetThreads>find_openblas_function(copy, "set_num_threads")
    provider.set_private_threads(1)
    cdef Action shut_down = <Action>dlsym(copy, "blas_thread_shutdown_")
    if shut_down != NULL:
        shut_down()
    cdef Search search = begin_search(Source(NULL, copy, NULL))
    if not fill_table(&provider.private_copy, &search):
        return False
    return detect_integer_bits(&provider.private_copy) == detect_integer_bits(&provider.shared)
