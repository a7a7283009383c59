"""Cholesky update and downdate on the GPU, by the kernels of kernels.cu."""

from libc.stdint cimport int32_t, int64_t

from jaxshim.core.problems cimport slice_update
from jaxshim.core.status cimport OK
from jaxshim.core.types cimport get_item_size
from jaxshim.gpu.runtime.crossovers cimport MAX_UPDATE_IN_TEAMS
from jaxshim.gpu.runtime.interface cimport MESSAGE_ENTRIES, WARP, get_update_layout, pack_arguments
from jaxshim.gpu.runtime.queue cimport (
    TOO_LARGE,
    Grid,
    Queue,
    allocate,
    ceil_divide,
    close_queue,
    explain_route,
    fill_with_zeros,
    get_chunk_size,
    get_type_name,
    launch_kernel,
    open_queue,
)
from jaxshim.gpu.runtime.team_launch cimport (
    BYTES_PER_THREAD,
    LaunchRequirements,
    fits_in_shared,
    launch_team_kernel,
    should_use_team_kernel,
)

cdef enum:
    COUNTER_BYTES = 16  # padded to align the mailbox that follows


cdef Status run_update(const Context* gpu, const Update* p) noexcept nogil:
    cdef Queue queue
    cdef LaunchRequirements requirements = LaunchRequirements(p.dtype, p.batch,
                                                              get_update_layout(p.n, p.k).entries,
                                                              BYTES_PER_THREAD, min(p.n, 32), False)
    if not open_queue(&queue, gpu) or p.batch == 0:
        return close_queue(&queue)
    if p.n == 0:
        fill_with_zeros(&queue, p.info, p.batch)
    elif (p.k > 0 and fits_in_shared(requirements)
          and should_use_team_kernel(requirements, p.n <= MAX_UPDATE_IN_TEAMS)):
        launch_team_kernel(&queue, requirements, pack_arguments(p), "kernels.cu:update_in_teams",
                           "%d, %d, %d, %d", <int>p.n, <int>p.k, p.lower != 0, p.downdate != 0)
    else:
        run_by_bands(&queue, p)
    return close_queue(&queue)


cdef void run_by_bands(Queue* queue, const Update* problem) noexcept nogil:
    cdef int64_t message_entries = MESSAGE_ENTRIES * problem.n * max(problem.k, 1)
    cdef int64_t size = problem.n * problem.n
    cdef int64_t start = 0, count = get_chunk_size(problem.dtype, problem.batch, message_entries)
    cdef int64_t nan_fill_blocks = min(ceil_divide(size, 16384), 256)
    cdef size_t workspace_size = COUNTER_BYTES + count * message_entries * get_item_size(
        problem.dtype)
    cdef void* band_counter = allocate(queue, workspace_size)
    cdef void* mailbox = <char*>band_counter + <int>COUNTER_BYTES
    cdef Update p
    explain_route(queue, TOO_LARGE, "own kernel, a warp for each band of %d rows", WARP)
    while start < problem.batch and queue.status == OK:
        p = slice_update(problem, start, min(count, problem.batch - start))
        fill_with_zeros(queue, <int32_t*>band_counter, workspace_size // sizeof(int32_t))
        launch_kernel(queue, Grid(p.batch * ceil_divide(p.n, WARP), WARP, 0, False),
                      pack_arguments(&p, &band_counter, &mailbox),
                      "kernels.cu:update_by_bands<%s, %d, %d>", get_type_name(p.dtype),
                      p.lower != 0, p.downdate != 0)
        launch_kernel(queue, Grid(p.batch * nan_fill_blocks, 128, 0, False),
                      pack_arguments(&size, &nan_fill_blocks, &p.info, &p.updated),
                      "kernels.cu:fill_nan_on_failures<%s>", get_type_name(p.dtype))
        start += count
