"""Launches the kernels that assign each matrix a team of threads and a workspace."""

from jaxshim.core.status cimport va_end, va_list, va_start, vsnprintf
from jaxshim.core.types cimport get_item_size
from jaxshim.gpu.runtime.crossovers cimport MAX_JACOBI_BATCH, MAX_JACOBI_BYTES, MIN_JACOBI
from jaxshim.gpu.runtime.interface cimport WARP, LaunchSlice
from jaxshim.gpu.runtime.queue cimport (
    FASTEST,
    MAX_WORKSPACE_BYTES,
    SHARED_BYTES,
    Grid,
    allocate,
    ceil_divide,
    explain_route,
    get_type_name,
    launch_kernel,
)

cdef enum:
    MAX_ENTRIES = 1 << 21  # of workspace per matrix; the library is faster above this
    MAX_SMALL_BATCH = 2048  # up to this, each matrix gets as many threads as it can use
    MAX_JACOBI_TEAM = 512

cdef enum Route:
    MEASURED
    KERNEL
    JACOBI
    LIBRARY
    THIN

cdef Route route = MEASURED
cdef int forced_team = 0


def force_route(name, int team=0):
    """Force route `name` and size `team` where possible, to test or time them. None resets."""
    global route, forced_team
    route = {None: MEASURED, "kernel": KERNEL, "jacobi": JACOBI, "library": LIBRARY,
             "thin": THIN}[name]
    forced_team = team


cdef bint should_use_jacobi(LaunchRequirements requirements, int64_t n,
                            bint is_faster_than_library) noexcept nogil:
    cdef int64_t max_entries = MAX_JACOBI_BYTES // get_item_size(requirements.dtype)
    cdef bint is_faster = (is_faster_than_library and n >= MIN_JACOBI
                           and (requirements.batch <= MAX_JACOBI_BATCH
                                or requirements.batch <= max_entries // n // n))
    return fits_in_shared(requirements) and (is_faster if route == MEASURED else route == JACOBI)


cdef bint should_use_library(bint is_faster) noexcept nogil:
    return is_faster if route == MEASURED else route == LIBRARY


cdef bint is_qr_first_forced() noexcept nogil:
    return route == THIN


cdef bint should_use_team_kernel(LaunchRequirements requirements, bint is_faster) noexcept nogil:
    return requirements.by_jacobi or (requirements.entries <= MAX_ENTRIES
                                      and not should_use_library(not is_faster))


cdef bint fits_in_shared(LaunchRequirements requirements) noexcept nogil:
    return requirements.entries <= SHARED_BYTES // <int64_t>get_item_size(requirements.dtype)


cdef int64_t get_matrices_per_launch(LaunchRequirements requirements) noexcept nogil:
    """Return the number of matrices that one launch with `requirements` processes."""
    if fits_in_shared(requirements):
        return min(requirements.batch, <int64_t>1 << 30)
    return min(
        requirements.batch,
        MAX_WORKSPACE_BYTES // <int64_t>get_item_size(requirements.dtype) // requirements.entries)


cdef int choose_team_size(LaunchRequirements requirements) noexcept nogil:
    cdef int64_t size = requirements.entries * get_item_size(requirements.dtype)
    cdef int64_t max_team = MAX_JACOBI_TEAM if requirements.by_jacobi else MAX_TEAM
    cdef int64_t warp_bytes = max(<int>SHARED_BYTES // 2, WARP * requirements.bytes_per_thread)
    cdef int team = max(forced_team, 2 * WARP if requirements.by_jacobi else 1)
    cdef bint is_small_batch = requirements.by_jacobi or requirements.batch <= MAX_SMALL_BATCH
    while not forced_team and team < min(requirements.width, max_team) and (
            is_small_batch or size > team * requirements.bytes_per_thread):
        team *= 2
    while team < WARP and WARP // team * size > warp_bytes:
        team *= 2
    return team


cdef void launch_team_kernel(Queue* queue, LaunchRequirements requirements, Arguments problem,
                             const char* kernel, const char* sizes, ...) noexcept nogil:
    cdef char[100] text
    cdef va_list values
    va_start(values, sizes)
    vsnprintf(text, sizeof(text), sizes, values)
    va_end(values)

    cdef int team = choose_team_size(requirements), threads = team
    cdef int64_t entries = requirements.entries
    if team < WARP:  # a stride that is an odd multiple of the team avoids bank conflicts
        entries = (ceil_divide(entries, team) | 1) * team
    cdef int64_t size = entries * get_item_size(requirements.dtype)
    # Small blocks let one block's arithmetic overlap another's copies.
    while threads < WARP or (team <= WARP and threads < 128 and threads // team * size <= 8192):
        threads *= 2

    cdef const char* method = " by Jacobi's method" if requirements.by_jacobi else ""
    cdef const char* memory = "shared" if fits_in_shared(requirements) else "global"
    explain_route(queue, FASTEST, "own kernel%s, teams of %d in %s memory", method, team, memory)
    cdef LaunchSlice launch_slice = LaunchSlice(0, NULL)
    cdef int64_t blocks = ceil_divide(requirements.batch, threads // team)
    cdef int64_t step = get_matrices_per_launch(requirements)
    if not fits_in_shared(requirements):
        launch_slice.workspace = allocate(queue, step * size)
    problem.values[1], problem.types[1] = &launch_slice, "LaunchSlice"
    while launch_slice.first_block < blocks:
        launch_kernel(queue, Grid(min(step, blocks - launch_slice.first_block), threads, 0, False),
                      problem, "%s<ThreadBlockContext<%s, %d, %d, %d, %d>, %s>", kernel,
                      get_type_name(requirements.dtype), <int>entries, team, threads,
                      fits_in_shared(requirements), text)
        launch_slice.first_block += step
