from libc.stdint cimport int64_t

from jaxshim.core.problems cimport Trsm
from jaxshim.core.types cimport DType
from jaxshim.cpu.runtime.plan cimport Plan

cdef Plan plan_trsm(const Trsm* p) noexcept nogil

# Returns the entries of workspace that `solve_lu_triangle` needs, or 0 if it calls the library.
# `has_threads` means that the library may use its own threads, and never increases the result.
cdef int64_t count_substitution_workspace(DType dtype, int64_t n, int64_t k,
                                          bint has_threads) noexcept nogil
# Overwrites `x` with the solution for the factor L of `lu` if `with_l`, or else for U.
cdef void solve_lu_triangle(DType dtype, bint with_l, const void* lu, bint is_column_major, void* x,
                            int64_t n, int64_t k, bint has_threads, void* scratch) noexcept nogil
