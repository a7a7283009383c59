from libc.stdint cimport int32_t, int64_t

from jaxshim.core.problems cimport Gees
from jaxshim.cpu.runtime.plan cimport Plan

cdef Plan plan_gees(const Gees* p) noexcept nogil
cdef size_t run_gees_in_workspace(bint is_double, bint compute_v, int64_t batch, int64_t n, void* t,
                                  void* z, int32_t* info, void* workspace) noexcept nogil
