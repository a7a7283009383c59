"""The target of a fused region: checks the call against its program, and splits the batch."""

from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from jaxshim.core.call cimport Array, Call, count_entries_from, has_only_program
from jaxshim.core.ffi cimport ON_CPU, handle_call
from jaxshim.core.status cimport INVALID_VALUE, OK, OUT_OF_MEMORY, fail
from jaxshim.core.target cimport make_target
from jaxshim.core.types cimport (
    BOOL,
    FLOAT32,
    INT64,
    Status,
    get_item_size,
    is_region_dtype,
)
from jaxshim.core.xla_abi cimport XlaError, XlaFrame
from jaxshim.cpu.regions.registry cimport MAX_BATCH_AXES, Entry, acquire_entry, release_entry
from jaxshim.cpu.runtime.plan cimport (
    VECTOR_KERNEL,
    Plan,
    Resources,
    Work,
    make_scalar_plan,
    run_or_explain_plan,
)
from jaxshim.cpu.runtime.startup cimport ensure_initialized

import jaxshim.cpu.settings  # no-cython-lint


cdef extern from "jaxshim/cpu/simd/float_mode.h" nogil:
    void flush_results(bint is_on)
    void flush_like_xla(bint is_on)
    bint has_subnormal_flag()

cdef struct BoundArray:
    char* data
    int64_t[MAX_BATCH_AXES] strides  # in bytes; 0 along an axis that shares the array

cdef struct Region:
    Entry* entry
    int64_t[MAX_BATCH_AXES] extents
    BoundArray* arrays


cdef Status run_region(const Call* call) noexcept nogil:
    if not has_only_program(call):
        return fail(INVALID_VALUE, "expected one attribute, the string 'program'")
    cdef Region region
    cdef Status status = ensure_initialized() or acquire_entry(call.attributes[0].text,
                                                               &region.entry)
    if status != OK:
        return status
    region.arrays = <BoundArray*>malloc(region.entry.array_count * sizeof(BoundArray))
    if region.arrays == NULL:
        status = fail(OUT_OF_MEMORY, "could not allocate %d array descriptors",
                      region.entry.array_count)
    else:
        status = bind_arrays(call, &region) or run_batch(call, &region)
    free(region.arrays)
    release_entry(region.entry)
    return status


cdef Status bind_arrays(const Call* call, Region* region) noexcept nogil:
    cdef const Entry* entry = region.entry
    cdef const int64_t* signature = entry.signature
    cdef const Array* array
    cdef int i, operand_count = entry.operand_count
    if (call.operand_count != operand_count
            or call.result_count != entry.array_count - operand_count):
        return fail(INVALID_VALUE, "expected %d operands and %d results", operand_count,
                    entry.array_count - operand_count)
    for i in range(entry.batch_rank):
        region.extents[i] = -1
    for i in range(entry.array_count):
        array = &call.operands[i] if i < operand_count else &call.results[i - operand_count]
        if not bind_array(array, signature, region, &region.arrays[i]):
            return fail(INVALID_VALUE, "%s %d has another dtype or shape than the program expects",
                        "operand" if i < operand_count else "result",
                        i if i < operand_count else i - operand_count)
        signature += 2 + entry.batch_rank + array.rank
    for i in range(entry.batch_rank):
        if region.extents[i] < 0:  # no array has this axis
            region.extents[i] = 1
    return OK


cdef bint bind_array(const Array* array, const int64_t* signature, Region* region,
                     BoundArray* bound) noexcept nogil:
    """Fill `bound`, and return whether `array` matches `signature` and the batch in `region`."""
    cdef const int64_t* axes = signature + 2
    cdef const int64_t* shape = axes + region.entry.batch_rank
    cdef int64_t i
    cdef int64_t item_size = (1 if array.dtype == BOOL else 8 if array.dtype == INT64
                              else get_item_size(array.dtype))
    if not is_region_dtype(signature[0], array.dtype) or array.rank != signature[1]:
        return False
    for i in range(array.rank):
        if shape[i] not in (-1, array.shape[i]):
            return False
    bound.data = <char*>array.data
    for i in range(region.entry.batch_rank):
        bound.strides[i] = 0
        if axes[i] >= 0:
            if region.extents[i] not in (-1, array.shape[axes[i]]):
                return False
            region.extents[i] = array.shape[axes[i]]
            bound.strides[i] = count_entries_from(array, axes[i] + 1) * item_size
    return True


cdef Status run_batch(const Call* call, const Region* region) noexcept nogil:
    cdef const Entry* entry = region.entry
    cdef int64_t i, batch = 1
    for i in range(entry.batch_rank):
        batch *= region.extents[i]
    cdef Plan plan = make_scalar_plan(run_tiles, region, Work(FLOAT32, batch, 0, 0), 0)
    plan.engine, plan.lanes, plan.nanoseconds = VECTOR_KERNEL, entry.lanes, entry.nanoseconds
    plan.workspace = entry.workspace_bytes
    plan.workspace += entry.array_count * entry.located_lanes * sizeof(char*)
    return run_or_explain_plan(plan, call)


cdef void run_tiles(const void* data, int64_t start, int64_t stop,
                    const Resources* resources) noexcept nogil:
    """Run the items in [start, stop).

    XLA flushes subnormal numbers, but factorizations need them. Switching between the two modes is
    slow, so a tile first runs in one mode that raises a flag for any subnormal number. Without the
    flag, both modes give the same bits. With it, this tile and all later ones switch modes.
    """
    cdef const Region* region = <const Region*>data
    cdef Entry* entry = region.entry
    cdef char* workspace = <char*>resources.workspace
    cdef char** items = <char**>(workspace + entry.workspace_bytes)
    cdef bint switches_mode = entry.switches_mode
    cdef int64_t first = start
    memcpy(workspace, entry.constants, entry.constant_bytes)
    if switches_mode:
        flush_like_xla(True)
    else:
        flush_results(True)  # which flags even an exact subnormal result
    while first < stop:
        if first > start and entry.batch_rank == 1 and first + entry.lanes <= stop:
            advance_items(region, items)
        else:
            locate_items(region, first, stop, items)
        entry.run_tile(workspace, items, switches_mode)
        if not switches_mode and has_subnormal_flag():
            switches_mode = entry.switches_mode = True
            flush_like_xla(True)
            entry.run_tile(workspace, items, switches_mode)
        first += entry.lanes


cdef void locate_items(const Region* region, int64_t first, int64_t stop,
                       char** items) noexcept nogil:
    """A tile that would pass `stop` starts earlier, or else repeats the last item.

    An item has the same bits in any lane, so storing it twice does no harm.
    """
    cdef int i, axis, lane, lanes = region.entry.located_lanes
    cdef int64_t index, rest
    first = max(min(first, stop - region.entry.lanes), 0)
    for lane in range(lanes):
        rest = min(first + lane, stop - 1)
        for i in range(region.entry.array_count):
            items[i * lanes + lane] = region.arrays[i].data
        for axis in reversed(range(region.entry.batch_rank)):
            index, rest = rest % region.extents[axis], rest // region.extents[axis]
            for i in range(region.entry.array_count):
                items[i * lanes + lane] += index * region.arrays[i].strides[axis]


cdef void advance_items(const Region* region, char** items) noexcept nogil:
    cdef int i, lane, lanes = region.entry.located_lanes
    cdef int64_t distance
    for i in range(region.entry.array_count):
        distance = region.arrays[i].strides[0] * region.entry.lanes
        for lane in range(lanes):
            items[lane] += distance
        items += lanes


cdef XlaError* handle_region(XlaFrame* frame) noexcept nogil:
    return handle_call(frame, "jaxshim_internal_region", run_region, ON_CPU)


TARGETS = {"jaxshim_internal_region": make_target(run_region, handle_region, NULL)}
