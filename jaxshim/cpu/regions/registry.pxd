from libc.stdint cimport int64_t, uint64_t

from jaxshim.core.call cimport StringView
from jaxshim.core.types cimport Status

cdef enum:
    DIGEST_BYTES = 32
    MAX_BATCH_AXES = 4

# Computes one tile. `items` has, for each array in turn, the addresses of the first
# `located_lanes` items. If that is 1, the other items follow at the array's stride.
ctypedef void (*TileFunction)(char* workspace, char** items, bint switches_mode) noexcept nogil

cdef struct Entry:
    char[DIGEST_BYTES] digest
    int instruction_set
    TileFunction run_tile
    int lanes, located_lanes, batch_rank, operand_count, array_count
    # For each array: its dtype, its rank, the index of each batch axis in it or -1, and its shape.
    # A dimension of -1 matches any length, since a device may hold only a shard of the batch.
    const int64_t* signature
    const char* constants  # the start of each workspace
    size_t constant_bytes, workspace_bytes
    double nanoseconds  # a rough time for one item
    bint switches_mode  # see `run_tiles` in handler.pyx
    int64_t users
    uint64_t last_use
    Entry* next

# Sets `entry` to the code for `program`, which stays loaded until it is released.
cdef Status acquire_entry(StringView program, Entry** entry) noexcept nogil
cdef void release_entry(Entry* entry) noexcept nogil
