"""A fused region on the GPU: validates its program against the call, and launches its kernel.

`runtime/region_programs.py` defines the program's format. If the call has one more result than the
program lists, that is the workspace. Otherwise the caller's allocator provides it.
"""

from libc.stdint cimport int64_t, uintptr_t

from jaxshim.core.call cimport ONLY_LOAD, Array, StringView, count_entries_from, has_only_program
from jaxshim.core.status cimport INVALID_VALUE, OK, fail
from jaxshim.core.types cimport is_region_dtype
from jaxshim.gpu.runtime.devices cimport find_region
from jaxshim.gpu.runtime.interface cimport WARP
from jaxshim.gpu.runtime.library cimport DRIVER, library
from jaxshim.gpu.runtime.queue cimport (
    Queue,
    allocate,
    ceil_divide,
    check_status,
    close_queue,
    count_multiprocessors,
    open_queue,
)

cdef struct Header:
    int64_t arrays, operands, items, items_per_block, bytes_per_block, max_blocks

cdef struct ArraySpec:
    int64_t dtype, entries

cdef enum:
    DIGEST_BYTES = 32
    MAX_PARAMETERS = 512  # 8-byte kernel parameters


cdef Status run_region(const Call* call) noexcept nogil:
    if not has_only_program(call):
        return fail(INVALID_VALUE, "expected one attribute, the string 'program'")
    cdef StringView program = call.attributes[0].text
    cdef const Header* header = <const Header*>program.start
    if (program.length < sizeof(Header) or <uintptr_t>header % 8 != 0 or not 0 < header.arrays
            <= MAX_PARAMETERS - 2 or program.length < get_header_length(header)):
        return fail(INVALID_VALUE, "attribute 'program' has a damaged header")
    cdef Queue queue
    cdef void* kernel = NULL
    cdef int64_t items = 0
    if open_queue(&queue, call.gpu):
        # A kernel is returned only for a header that is cached, or that matches its digest.
        queue.status = (queue.status
                        or find_region(call.gpu, program, get_header_length(header), &kernel)
                        or count_items(call, header, &items))
    if queue.status == OK and items > 0 and call.gpu.allocator != ONLY_LOAD:
        launch_region(&queue, call, header, kernel, items)
    return close_queue(&queue)


cdef size_t get_header_length(const Header* header) noexcept nogil:
    return sizeof(Header) + header.arrays * sizeof(ArraySpec) + <size_t>DIGEST_BYTES


cdef const Array* get_array(const Call* call, int64_t i) noexcept nogil:
    return &call.operands[i] if i < call.operand_count else &call.results[i - call.operand_count]


cdef Status count_items(const Call* call, const Header* header, int64_t* items) noexcept nogil:
    """Store the item count in `items`. Return an error unless `call` matches `header`."""
    cdef const ArraySpec* expected = <const ArraySpec*>&header[1]
    cdef int64_t i, extra_results = call.operand_count + call.result_count - header.arrays
    if not 0 <= extra_results <= 1 or call.operand_count != header.operands:
        return fail(INVALID_VALUE, "expected %lld operands and %lld results",
                    <long long>header.operands, <long long>(header.arrays - header.operands))
    items[0] = header.items
    for i in range(header.arrays):
        if header.items == 0 and expected[i].entries > 0:
            items[0] = count_entries_from(get_array(call, i), 0) // expected[i].entries
    for i in range(header.arrays):
        if (not is_region_dtype(expected[i].dtype, get_array(call, i).dtype)
                or count_entries_from(get_array(call, i), 0)
                != expected[i].entries * (items[0] if header.items == 0 else 1)):
            return fail(INVALID_VALUE, "%s %d has another dtype or size than the program expects",
                        "operand" if i < call.operand_count else "result",
                        <int>(i if i < call.operand_count else i - call.operand_count))
    if extra_results and (count_entries_from(get_array(call, header.arrays), 0)
                          < count_blocks(header, items[0]) * header.bytes_per_block):
        return fail(INVALID_VALUE, "the last result is too small to be the workspace")
    return OK


cdef int64_t count_blocks(const Header* header, int64_t items) noexcept nogil:
    return min(ceil_divide(items, header.items_per_block), header.max_blocks)


cdef int64_t count_launch_blocks(Queue* queue, const Header* header, void* kernel,
                                 int64_t items) noexcept nogil:
    """Return the grid size for `items`.

    Blocks that loop over tiles must all be resident at once, or the last ones would run alone.
    """
    cdef int64_t blocks = count_blocks(header, items)
    cdef int resident = 1
    if blocks * header.items_per_block >= items:
        return blocks
    check_status(queue, DRIVER, library.count_resident_blocks(&resident, kernel, WARP, 0),
                 "counting the blocks that fit a multiprocessor")
    return min(blocks, <int64_t>resident * count_multiprocessors(queue))


cdef void launch_region(Queue* queue, const Call* call, const Header* header, void* kernel,
                        int64_t items) noexcept nogil:
    cdef const void* values[MAX_PARAMETERS]
    cdef void* workspace
    cdef int64_t i, blocks = count_launch_blocks(queue, header, kernel, items)
    if call.operand_count + call.result_count > header.arrays:
        workspace = get_array(call, header.arrays).data
    else:
        workspace = allocate(queue, blocks * header.bytes_per_block)
    values[0], values[1] = &items, &workspace
    for i in range(header.arrays):
        values[2 + i] = &get_array(call, i).data
    if queue.status == OK:
        check_status(queue, DRIVER, library.launch(
            kernel, <unsigned>blocks, 1, 1, WARP, 1, 1, 0, queue.gpu.stream, values, NULL),
            "launching a fused region")
