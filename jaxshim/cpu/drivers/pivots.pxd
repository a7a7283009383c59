from libc.stdint cimport int32_t, int64_t

from jaxshim.core.problems cimport Pivots
from jaxshim.core.types cimport DType
from jaxshim.cpu.runtime.plan cimport Plan

cdef Plan plan_pivots(const Pivots* p) noexcept nogil
cdef void apply_pivots(const int32_t* pivots, int64_t count, int32_t* permutation,
                       int64_t size) noexcept nogil
cdef void exchange_rows(DType dtype, void* a, int64_t rows, int64_t columns,
                        const int32_t* pivots) noexcept nogil
