# Team and block sizes for the kernels that keep a matrix in registers.

from libc.stdint cimport int64_t

from jaxshim.core.types cimport DType, get_item_size


cdef struct TeamConfig:
    int size  # threads per matrix
    int threads  # threads per block


cdef inline TeamConfig choose_teams(DType dtype, int64_t rows, int64_t columns,
                                    int bytes_per_thread) noexcept nogil:
    """Return the smallest team size at which no thread holds more than `bytes_per_thread`.

    Fewer threads per matrix need fewer shuffles, but more registers each.
    """
    cdef int size = 1, threads = 128
    cdef int64_t row_bytes = columns * get_item_size(dtype)
    while size < rows and (rows + size - 1) // size * row_bytes > bytes_per_thread:
        size *= 2
    # Small blocks let one block's arithmetic overlap another's copies.
    while threads > 32 and threads // size * rows * row_bytes > 16384:
        threads //= 2
    return TeamConfig(size, threads)
