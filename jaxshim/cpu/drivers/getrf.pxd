from libc.stdint cimport int32_t, int64_t

from jaxshim.core.problems cimport Getrf
from jaxshim.cpu.runtime.plan cimport Body, Plan, Resources, Work

# The outcome of factoring one matrix. Its factors are in the workspace.
cdef struct LuOutcome:
    int32_t info
    bint is_column_major

cdef Plan plan_getrf(const Getrf* p) noexcept nogil
# Returns a plan for a `body` that calls `factor_in_workspace` on matrices with the shape of `lu`.
# Its `workspace` entries are followed by `scratch`, which has at least `min_scratch` entries.
cdef Plan make_factoring_plan(Body body, const void* problem, Work work, const Getrf* lu,
                              int64_t workspace, int64_t min_scratch) noexcept nogil
# Factors `p`, one nonempty matrix, into the workspace. Of the results of `p`, writes only the
# pivots.
cdef LuOutcome factor_in_workspace(const Getrf* p, const Resources* resources,
                                   void* scratch) noexcept nogil
