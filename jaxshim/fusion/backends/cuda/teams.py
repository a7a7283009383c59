"""Chooses how many threads work on an item, and puts the kernel together."""

import math
from collections.abc import Sequence

import numpy as np

from jaxshim.fusion.backends.cuda.formulas import get_c_type
from jaxshim.fusion.backends.cuda.source import KernelWriter, count_global_bytes, count_shared_bytes
from jaxshim.fusion.backends.cuda.statements import (
    WARP,
    Call,
    Statement,
    Translator,
    is_looped,
    walk_statements,
)
from jaxshim.fusion.backends.cuda.storage import Space, StorageAssignment, assign_storage
from jaxshim.fusion.backends.interface import Executable
from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.operations import Libm, get_operation
from jaxshim.fusion.passes.liveness import LiveRanges, allocate_first_fit, compute_live_ranges
from jaxshim.fusion.rules.factorizations import ITERATED
from jaxshim.gpu.runtime.region_programs import MAX_ARRAYS, Header, pack

_MAX_WORKSPACE = 1 << 30
_MAX_SHARED = 48 << 10  # bytes
# In machine instructions, roughly. Past the first, compiling would take longer than stock JAX's.
_MAX_LENGTH_ALONE, _MAX_LENGTH = 8000, 20_000

# As measured on an H100.
_LONG_BATCH, _FEW_THREADS = 8192, 4096
_MAX_BYTES_ALONE = 2000  # past its registers a thread spills, but to a cache
_FEW_BYTES = 600  # on which a team is no quicker, however short the batch
_MAX_ORDER_ALONE = 12
_USUAL_SHARED = 20 << 10  # bytes for a warp; with more, too few fit to hide one another's waits
_SHARED_PER_MULTIPROCESSOR = 200 << 10


def assemble(program: ir.Program, _: float) -> Executable | None:
    if len(program.arrays) > MAX_ARRAYS:
        return None
    ranges = compute_live_ranges(program)
    for team in list_team_sizes(program, ranges):
        length = sum(_estimate_length(x, team) for x in ir.walk(program.body.instructions))
        if length > (_MAX_LENGTH if team > 1 else _MAX_LENGTH_ALONE):
            continue
        translator = Translator(program, team)
        statements = translator.translate_body(program.body)
        storage = assign_storage(program.values, statements, ranges, team)
        storage.spaces.extend(
            Space(f"scratch_{x}", x, size, "shared") for x, size in translator.scratch.items()
        )
        if _fits_in_memory(storage, statements, team):
            writer = KernelWriter(program, storage, team)
            source = writer.write_kernel(
                statements, translator.staged, _count_resident_warps(storage, team)
            )
            return _pack_executable(program, source, team, count_global_bytes(storage.spaces, team))
    return None


def list_team_sizes(program: ir.Program, ranges: LiveRanges) -> list[int]:
    """Return the sizes to try, in order. A team's threads repeat scalar work, so few do least."""
    items = math.prod(program.batch_shape)
    kernels = [x for x in ir.walk(program.body.instructions) if isinstance(x, ir.KernelCall)]
    order = max((min(x.shape) for y in kernels for x in y.views if x.ndim == 2), default=0)
    min_size = 8 if order <= 8 else 16 if order <= 24 else WARP
    if items * min_size < _FEW_THREADS:
        min_size = WARP
    elif items >= _LONG_BATCH and any(x.kernel in ITERATED for x in kernels):
        min_size //= 4  # half of whose work is on scalars
    max_bytes = _MAX_BYTES_ALONE if items >= _LONG_BATCH else _FEW_BYTES
    is_alone = order <= _MAX_ORDER_ALONE and _count_working_bytes(program, ranges) <= max_bytes
    return [1] * is_alone + [x for x in (2, 4, 8, 16, WARP) if x >= min_size]


def _count_working_bytes(program: ir.Program, ranges: LiveRanges) -> int:
    """Return the most that an item has in use at once, without its constants and stacks."""
    values = program.values
    sizes = np.diff(values.block_starts) * [
        np.dtype(get_c_type(x)).itemsize for x in values.block_dtypes
    ]
    sizes[ranges.starts == 0] = 0
    for x in ir.walk(program.body.instructions):
        if isinstance(x, ir.StackAccess):
            sizes[
                values.get_blocks((x.operands if isinstance(x, ir.StackRead) else x.results)[0])
            ] = 0
    return allocate_first_fit(ranges, sizes)[1]


def _estimate_length(x: ir.Instruction, team: int) -> int:
    """Return the machine instructions of `x`, apart from its bodies."""
    if isinstance(x, ir.KernelCall):
        return _estimate_kernel_length(x, team)
    if isinstance(x, ir.Gather | ir.Scatter):
        window_count = len(x.results if isinstance(x, ir.Gather) else x.starts)
        return window_count * -(-(1 + len(x.offsets)) // team) * (4 if team > 1 else 2)
    if not isinstance(x, ir.RowInstruction):
        return 0
    rows = max(len(x.results), len(x.operands))
    columns = (x.results.size + x.operands.size) // rows
    cost = _estimate_operation_length(x.operation) if isinstance(x, ir.Map) else 0
    rounds = 4 if is_looped(rows, team) else -(-rows // team)
    return rounds * (cost + (columns if team > 1 else max(1, columns // 2)))


def _estimate_operation_length(name: str) -> int:
    """Return what it takes beyond one instruction. Special function units shorten exp and log."""
    operation = get_operation(name)
    is_library = isinstance(operation.llvm.get("f"), Libm)
    return operation.cost if is_library else 10 * (operation.cost >= 10)


def _estimate_kernel_length(instruction: ir.KernelCall, team: int) -> int:
    sizes, first = instruction.parameters, instruction.views[0]
    if instruction.kernel == "matrix_product":
        return math.prod(sizes) if team == 1 else min(2 * math.prod(sizes) // team, 250)
    if instruction.kernel == "trsm":
        return (len(first) + 12) * len(first) * (sizes[1] if team == 1 else 1) // 2
    if instruction.kernel in ("potrf", "getrf", "pivots_to_permutation"):
        rounds: int = 1 + min(first.shape) // team
        return first.size * rounds // (3 if instruction.kernel == "potrf" else 1)
    return 2000 if instruction.kernel in ITERATED else 500


def _fits_in_memory(storage: StorageAssignment, statements: Sequence[Statement], team: int) -> bool:
    """What shares a warp has gaps in the workspace, and a kernel's vectors cannot."""
    if count_shared_bytes(storage, team) > (_MAX_SHARED if team == WARP else _USUAL_SHARED):
        return False
    vectors = (
        x
        for y in walk_statements(statements)
        if isinstance(y, Call)
        for x in y.views
        if x.ndim == 1
    )
    return team == WARP or all(
        storage.spaces[storage.space_numbers[x[0]]].kind != "global" for x in vectors
    )


def _count_resident_warps(storage: StorageAssignment, team: int) -> int:
    """A team should not take so many registers that fewer fit than shared memory allows."""
    return (
        1
        if team == 1
        else min(16, _SHARED_PER_MULTIPROCESSOR // (1024 + count_shared_bytes(storage, team)))
    )


def _pack_executable(
    program: ir.Program, source: str, team: int, workspace_bytes: int
) -> Executable | None:
    items, per_block = math.prod(program.batch_shape), WARP // team
    tiles, max_blocks = (
        -(-items // per_block),
        _MAX_WORKSPACE // workspace_bytes if workspace_bytes else 2**31 - 1,
    )
    if max_blocks == 0 or (not workspace_bytes and tiles > max_blocks):
        return None
    blocks = -(-tiles // -(-tiles // max_blocks))  # as few as need no more turns
    header = Header(
        len(program.arrays),
        program.operand_count,
        0 if program.is_sharded else items,
        per_block,
        workspace_bytes,
        blocks,
    )
    arrays = [
        (x.dtype, x.shape[-1] if program.is_sharded else math.prod(x.shape)) for x in program.arrays
    ]
    workers = "a thread" if team == 1 else f"a team of {team} threads"
    return Executable(
        pack(header, arrays, source),
        f"one kernel, with {workers} for each item",
        blocks * workspace_bytes,
    )
