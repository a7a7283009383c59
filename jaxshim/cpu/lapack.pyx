"""The CPU's routines: under their s/d/c/z names, and as capsules for XLA in `TARGETS`.

`lapack.pxd` documents the former. Both are generated from `core/routines.py` by
`core/templates/exports.pxi.in`, and call the functions below.
"""

from jaxshim.core.call cimport Call
from jaxshim.core.limits cimport check_workspace
from jaxshim.core.problems cimport Problem
from jaxshim.core.status cimport OK, get_status_message
from jaxshim.core.types cimport get_real_dtype
from jaxshim.core.workspace cimport Workspace
from jaxshim.cpu.runtime.library cimport has_wide_integers
from jaxshim.cpu.runtime.plan cimport Plan, Planner, run_or_explain_plan, run_plan_serially
from jaxshim.cpu.runtime.startup cimport ensure_initialized
from jaxshim.cpu.runtime.widening cimport Widening, plan_in_double

import jaxshim.cpu.settings  # no-cython-lint

ctypedef Planner Driver


cdef const char* status_message(Status status) noexcept nogil:
    return get_status_message(status)


cdef Status check_workspace_limit(Workspace workspace, int64_t m, int64_t n) noexcept nogil:
    return ensure_initialized() or (OK if has_wide_integers() else check_workspace(workspace, m, n))


cdef Status run_export(Driver planner, void* problem) noexcept nogil:
    return ensure_initialized() or run_plan_serially(planner(problem))


cdef Status run_target(const Call* call, Driver planner, void* problem,
                       size_t problem_bytes) noexcept nogil:
    cdef Widening widening
    cdef Plan plan
    cdef Status status = ensure_initialized()
    if status != OK:
        return status
    (<Problem*>problem).is_split = True
    if call.in_double and get_real_dtype((<Problem*>problem).dtype) == FLOAT32:
        plan = plan_in_double(planner, problem, problem_bytes, &widening)
    else:
        plan = planner(problem)
    plan.poll = call.poll
    return run_or_explain_plan(plan, call)


include "exports.pxi"
