from libc.stdint cimport int64_t

from jaxshim.core.types cimport DType
from jaxshim.gpu.runtime.interface cimport Arguments
from jaxshim.gpu.runtime.queue cimport Queue

cdef enum:
    MAX_TEAM = 256
    # Threads duplicate one another's scalar work, so small teams do the least. But they lower
    # occupancy. This much workspace per thread suits a kernel with little scalar work.
    BYTES_PER_THREAD = 600

# The per-matrix requirements of a kernel built on small/block_context.cuh.
cdef struct LaunchRequirements:
    DType dtype
    int64_t batch
    int64_t entries  # the size of its `WorkspaceLayout`
    int bytes_per_thread
    int64_t width  # the maximum number of threads that it can use
    bint by_jacobi

# `requirements` are those of Jacobi's method on n x n.
cdef bint should_use_jacobi(LaunchRequirements requirements, int64_t n,
                            bint is_faster_than_library) noexcept nogil
cdef bint should_use_library(bint is_faster) noexcept nogil
cdef bint is_qr_first_forced() noexcept nogil
cdef bint should_use_team_kernel(LaunchRequirements requirements, bint is_faster) noexcept nogil
cdef bint fits_in_shared(LaunchRequirements requirements) noexcept nogil
cdef int64_t get_matrices_per_launch(LaunchRequirements requirements) noexcept nogil
# `kernel` is "file:name", and takes the problem and a `LaunchSlice`. `sizes` is a printf-style
# format for its template arguments after the `ThreadBlockContext`.
cdef void launch_team_kernel(Queue* queue, LaunchRequirements requirements, Arguments problem,
                             const char* kernel, const char* sizes, ...) noexcept nogil
