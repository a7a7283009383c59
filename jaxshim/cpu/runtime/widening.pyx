"""Computes a single-precision batch in double precision, as NumPy does.

Each thread converts a block of matrices that fits its L1 cache, runs the double-precision plan on
it, and rounds the results. No double-precision copy of the whole batch exists.
"""

from libc.string cimport memcpy

from jaxshim.core.problems cimport MAX_ARRAYS, Field, Problem, list_arrays
from jaxshim.core.types cimport COMPLEX128, FLOAT32, FLOAT64, is_complex
from jaxshim.cpu.runtime.dispatch cimport get_kernels
from jaxshim.cpu.runtime.elements cimport flush_results
from jaxshim.cpu.runtime.plan cimport Resources

cdef enum:
    BLOCK_BYTES = 12 * 1024
    ALIGNMENT = 64


cdef Plan plan_in_double(Planner planner, void* problem, size_t problem_bytes,
                         Widening* widening) noexcept nogil:
    """Return a plan for `problem`, whose items must be the matrices of its batch."""
    cdef Problem* wide = <Problem*>&widening.wide_problem
    cdef Field[MAX_ARRAYS] fields
    memcpy(wide, problem, problem_bytes)
    wide.dtype = COMPLEX128 if is_complex(wide.dtype) else FLOAT64
    cdef Plan plan = planner(wide)
    cdef int i, field_count = list_arrays(wide, fields)
    cdef size_t group_bytes = 1
    for i in range(field_count):
        group_bytes += plan.lanes * fields[i].size
    widening.problem, widening.wide_plan = problem, plan
    cdef int64_t group_count = max(1, <int64_t>(BLOCK_BYTES // group_bytes))
    widening.block_size = min(plan.batch, plan.lanes * group_count)
    plan.body, plan.problem, plan.workspace = run_blocks, widening, align_size(plan.workspace)
    for i in range(field_count):
        plan.workspace += align_size(widening.block_size * fields[i].size)
    return plan


cdef inline size_t align_size(size_t size) noexcept nogil:
    return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


cdef void run_blocks(const void* state, int64_t start, int64_t stop,
                     const Resources* resources) noexcept nogil:
    """Convert and compute matrices [`start`, `stop`), one block at a time.

    The converted arrays follow the double-precision plan's part of the workspace.
    """
    cdef const Widening* widening = <const Widening*>state
    cdef AnyProblem block = widening.wide_problem
    cdef Field[MAX_ARRAYS] narrow, wide
    cdef char* buffer = <char*>resources.workspace + align_size(widening.wide_plan.workspace)
    list_arrays(widening.problem, narrow)
    cdef int i, field_count = list_arrays(&block, wide)
    for i in range(field_count):
        wide[i].address[0] = buffer
        buffer += align_size(widening.block_size * wide[i].size)

    cdef int64_t count
    while start < stop:
        count = min(widening.block_size, stop - start)
        for i in range(field_count):
            if not wide[i].is_result:
                convert_block(&narrow[i], start, &wide[i], 0, count)
        widening.wide_plan.body(&block, 0, count, resources)
        flush_results(False)  # which a body may leave on
        for i in range(field_count):
            if wide[i].is_result:
                convert_block(&wide[i], 0, &narrow[i], start, count)
        start += count


cdef void convert_block(const Field* source, int64_t source_start, const Field* destination,
                        int64_t destination_start, int64_t count) noexcept nogil:
    """Convert `count` items. Arrays of indices have one size in both precisions."""
    cdef const char* data = <const char*>source.address[0] + source_start * source.size
    cdef char* converted = <char*>destination.address[0] + destination_start * destination.size
    if source.size == destination.size:
        memcpy(converted, data, count * source.size)
    elif source.size < destination.size:
        get_kernels(FLOAT32).convert_precision(data, converted, count * source.size // 4)
    else:
        get_kernels(FLOAT64).convert_precision(data, converted, count * source.size // 8)
