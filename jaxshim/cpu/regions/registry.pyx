"""The native code that is loaded, by the digest with which a region's program starts.

A lookup does not take the GIL. On a miss, the loader compiles the program or reads it from the
disk. Past a size limit, the least recently used code is unloaded.
"""

from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from libc.stdint cimport uintptr_t
from libc.string cimport memcmp, memcpy

from jaxshim.core.status cimport INVALID_VALUE, OK, fail
from jaxshim.cpu.runtime.dispatch cimport get_instruction_set

import threading

cdef enum:
    BUCKET_COUNT = 256  # indexed by the first byte of a digest

max_loaded_bytes = 32 << 20

# Guards the buckets, the clock, and the `users`, `last_use` and `next` of each entry.
cdef PyThread_type_lock table_lock = PyThread_allocate_lock()
cdef Entry* buckets[BUCKET_COUNT]
cdef uint64_t clock = 0

_loading = threading.Lock()  # guards `_loaded`, and loads a program only once
_loaded = set()
_loader = None


cdef class NativeCode:
    """A loaded program. `Entry` in registry.pxd describes the arguments.

    `library` owns the machine code, and takes about `byte_count` bytes of memory.
    """

    cdef Entry entry
    cdef object owners
    cdef readonly size_t byte_count

    def __init__(self, *, library, size_t byte_count, uintptr_t address, int lanes,
                 int located_lanes, int batch_rank, int operand_count, int array_count,
                 bytes signature, bytes constants, size_t workspace_bytes, double nanoseconds,
                 bint keeps_subnormals):
        self.owners, self.byte_count = (library, signature, constants), byte_count
        self.entry.run_tile, self.entry.lanes = <TileFunction>address, lanes
        self.entry.located_lanes = located_lanes
        self.entry.batch_rank, self.entry.nanoseconds = batch_rank, nanoseconds
        self.entry.operand_count, self.entry.array_count = operand_count, array_count
        self.entry.signature = <const int64_t*><const char*>signature
        self.entry.constants, self.entry.constant_bytes = constants, len(constants)
        self.entry.workspace_bytes = workspace_bytes
        self.entry.switches_mode = not keeps_subnormals


def set_loader(loader):
    """Set the function from a program's bytes to its `NativeCode`."""
    global _loader
    _loader = loader


def preload(bytes program):
    """Load `program`, so that its first call does not have to."""
    release_entry(load_entry(program))


def count_loaded_bytes():
    with _loading:
        return sum(code.byte_count for code in _loaded)


cdef Status acquire_entry(StringView program, Entry** entry) noexcept nogil:
    if program.length < DIGEST_BYTES:
        return fail(INVALID_VALUE, "attribute 'program' is shorter than its digest")
    entry[0] = find_entry(program.start)
    if entry[0] != NULL:
        return OK
    with gil:
        try:
            entry[0] = load_entry(program.start[:program.length])
        except BaseException as error:
            message = str(error).encode()
            return fail(INVALID_VALUE, "%s", <const char*>message)
    return OK


cdef void release_entry(Entry* entry) noexcept nogil:
    PyThread_acquire_lock(table_lock, WAIT_LOCK)
    entry.users -= 1
    PyThread_release_lock(table_lock)


cdef Entry* find_entry(const char* digest) noexcept nogil:
    """Acquire the entry with `digest` for the instruction set in use, or return NULL."""
    global clock
    PyThread_acquire_lock(table_lock, WAIT_LOCK)
    cdef Entry* entry = buckets[<unsigned char>digest[0]]
    while entry != NULL and (memcmp(entry.digest, digest, DIGEST_BYTES) != 0
                             or entry.instruction_set != <int>get_instruction_set()):
        entry = entry.next
    if entry != NULL:
        clock += 1
        entry.users, entry.last_use = entry.users + 1, clock
    PyThread_release_lock(table_lock)
    return entry


cdef Entry* load_entry(bytes program) except NULL:
    cdef Entry* entry
    with _loading:
        entry = find_entry(program)
        if entry != NULL:
            return entry
        if _loader is None:
            raise RuntimeError("a fused region needs jaxshim.register() to be called first")
        insert_code(_loader(program), program)
        entry = find_entry(program)
        evict_unused_code()
    return entry


cdef void insert_code(NativeCode code, const char* digest):
    cdef Entry** bucket = &buckets[<unsigned char>digest[0]]
    _loaded.add(code)
    memcpy(code.entry.digest, digest, DIGEST_BYTES)
    code.entry.instruction_set = <int>get_instruction_set()
    PyThread_acquire_lock(table_lock, WAIT_LOCK)
    code.entry.next, bucket[0] = bucket[0], &code.entry
    PyThread_release_lock(table_lock)


def _get_last_use(NativeCode code):
    return code.entry.last_use


cdef void evict_unused_code():
    excess = sum([code.byte_count for code in _loaded]) - max_loaded_bytes
    for code in sorted(_loaded, key=_get_last_use) if excess > 0 else ():
        if excess > 0 and unlink_if_unused(&(<NativeCode>code).entry):
            _loaded.remove(code)
            excess -= code.byte_count


cdef bint unlink_if_unused(Entry* entry) noexcept nogil:
    cdef Entry** link = &buckets[<unsigned char>entry.digest[0]]
    PyThread_acquire_lock(table_lock, WAIT_LOCK)
    cdef bint is_unused = entry.users == 0
    if is_unused:
        while link[0] != entry:
            link = &link[0].next
        link[0] = entry.next
    PyThread_release_lock(table_lock)
    return is_unused
