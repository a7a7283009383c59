"""Applies row exchanges, to a matrix or to a permutation."""

from libc.stdint cimport uint32_t

from jaxshim.core.types cimport FLOAT32, get_item_size
from jaxshim.cpu.runtime.plan cimport Resources, Work, make_scalar_plan


cdef Plan plan_pivots(const Pivots* p) noexcept nogil:
    cdef Work work = Work(FLOAT32, p.batch if p.size > 0 else 0, 4 * p.count + p.size, 0)
    return make_scalar_plan(convert_pivots, p, work, 0)


cdef void convert_pivots(const void* problem, int64_t start, int64_t stop,
                         const Resources* _resources) noexcept nogil:
    cdef const Pivots* p = <const Pivots*>problem
    cdef int64_t i
    for i in range(start, stop):
        apply_pivots(p.pivots + i * p.count, p.count, p.permutation + i * p.size, p.size)


cdef void apply_pivots(const int32_t* pivots, int64_t count, int32_t* permutation,
                       int64_t size) noexcept nogil:
    """Write the `permutation` that exchanges each i with `pivots[i]`, skipping invalid pivots."""
    cdef int64_t i, j
    for i in range(size):
        permutation[i] = <int32_t>i
    for i in range(count):
        j = pivots[i]
        if 0 <= j < size:
            permutation[i], permutation[j] = permutation[j], permutation[i]


cdef void exchange_rows(DType dtype, void* a, int64_t rows, int64_t columns,
                        const int32_t* pivots) noexcept nogil:
    cdef uint32_t* words = <uint32_t*>a
    cdef int64_t i, j, other, length = columns * get_item_size(dtype) // sizeof(uint32_t)
    for i in range(rows):
        other = pivots[i]
        for j in range(length if other != i else 0):
            words[i * length + j], words[other * length + j] = (
                words[other * length + j], words[i * length + j])
