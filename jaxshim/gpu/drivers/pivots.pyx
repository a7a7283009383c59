"""Converts row interchanges to a permutation on the GPU."""

from libc.stdint cimport int32_t, int64_t

from jaxshim.gpu.runtime.interface cimport pack_arguments, pad_for_banks
from jaxshim.gpu.runtime.queue cimport (
    NO_ALTERNATIVE,
    SHARED_BYTES,
    Grid,
    ceil_divide,
    close_queue,
    explain_route,
    launch_kernel,
    open_queue,
)

cdef enum:
    THREADS = 128
    SHARED_WORDS = SHARED_BYTES // 4 * 32 // 33  # before `pad_for_banks`
    # Tracing needs one thread per entry and one step per pivot. It is faster if all threads run
    # concurrently, or if there are few steps.
    MAX_TRACED_ENTRIES = 1 << 18
    MAX_TRACED_PIVOTS = 1 << 15


cdef Status run_pivots(const Context* gpu, const Pivots* p) noexcept nogil:
    cdef Queue queue
    if open_queue(&queue, gpu):
        explain_route(&queue, NO_ALTERNATIVE, "own kernel")
        enqueue_pivots(&queue, p[0])
    return close_queue(&queue)


cdef void enqueue_pivots(Queue* queue, Pivots p) noexcept nogil:
    if p.batch == 0 or p.size == 0:
        return
    cdef int64_t words = p.count + p.size
    cdef int per_block = <int>min(<int64_t>THREADS, SHARED_WORDS // words)
    if p.batch * p.size <= MAX_TRACED_ENTRIES or p.batch * p.count <= MAX_TRACED_PIVOTS:
        launch_kernel(queue, Grid(ceil_divide(p.batch * p.size, THREADS), THREADS, 0, False),
                      pack_arguments(&p), "kernels.cu:trace_pivots<%d>", THREADS)
    elif per_block > 0:
        launch_kernel(queue,
                      Grid(ceil_divide(p.batch, per_block), THREADS,
                           pad_for_banks(<unsigned>(per_block * words)) * sizeof(int32_t), False),
                      pack_arguments(&p, &per_block), "kernels.cu:apply_pivots_shared<%d>", THREADS)
    else:
        launch_kernel(queue, Grid(ceil_divide(p.batch, THREADS), THREADS, 0, False),
                      pack_arguments(&p), "kernels.cu:apply_pivots_global<%d>", THREADS)
