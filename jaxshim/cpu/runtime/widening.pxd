from libc.stdint cimport int64_t

from jaxshim.cpu.runtime.plan cimport Plan, Planner


cdef extern from "jaxshim/core/problems.h" nogil:
    """
    #define JAXSHIM_UNION_MEMBER(P) P as_##P;
    typedef union { JAXSHIM_FOR_EACH_PROBLEM(JAXSHIM_UNION_MEMBER) } AnyProblem;
    """
    ctypedef union AnyProblem:
        pass

# The state of a widened plan, which must outlive that plan.
cdef struct Widening:
    void* problem  # in single precision
    AnyProblem wide_problem
    Plan wide_plan
    int64_t block_size  # the number of matrices that are converted at a time

cdef Plan plan_in_double(Planner planner, void* problem, size_t problem_bytes,
                         Widening* widening) noexcept nogil
