from libc.stdint cimport int64_t

from jaxshim.core.types cimport DType
from jaxshim.cpu.runtime.plan cimport Resources

cdef enum CopyMode:
    COPY
    TRANSPOSE
    COPY_UPPER  # and zero the rest
    LOWER_TO_UPPER  # transposed; the rest is unchanged
    UPPER_TO_LOWER  # transposed, and zero the rest

# Copies the row-major `source` to `destination` as `mode` specifies. Every mode works in place,
# TRANSPOSE only on a square matrix.
cdef void copy_matrix(const Resources* resources, CopyMode mode, DType dtype, const void* source,
                      void* destination, int64_t rows, int64_t columns) noexcept nogil
# Copies the leading square of a matrix with `rows` rows from `source` to `destination`.
cdef void copy_square(DType dtype, const void* source, int64_t source_columns, void* destination,
                      int64_t destination_columns, int64_t rows) noexcept nogil
