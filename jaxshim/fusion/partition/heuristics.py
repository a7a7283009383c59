"""Decides whether a group of nodes pays as a region, and how to trim or cut one."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from jaxshim.fusion.analysis.axes import Batch
from jaxshim.fusion.backends.interface import Times
from jaxshim.fusion.frontend.graph import LOOPS, Node, Value, count_bytes
from jaxshim.fusion.lower.arrays import Array
from jaxshim.fusion.partition.anchors import is_anchor
from jaxshim.fusion.partition.schedule import Step
from jaxshim.fusion.rules import RULES
from jaxshim.fusion.rules.factorizations import skips_vectors

# XLA's own products are good, and the costs are rough, so products alone must promise this gain.
_MARGIN_FOR_PRODUCTS = 2
# Of temporary buffers that one region, or one chunk of a scan, may add to those of stock JAX.
_MAX_EXTRA_BYTES = 24 << 20
_CHUNK_ENTRIES = 1 << 16  # of one item, in the stacked arrays of a chunk
_MIN_CHUNK_LENGTH = 8


def list_work(group: Sequence[Node]) -> list[Node]:
    """Return the primitives in `group`, at any depth, that do more than rearrange entries."""
    return [x for y in group for x in y.nested if not x.bodies and RULES[x.name].family != "shape"]


def is_single_call(work: Sequence[Node], group: Sequence[Node]) -> bool:
    return len(work) == 1 and work[0] in group and not skips_vectors(work[0])


def is_profitable(work: Sequence[Node], times: Times) -> bool:
    has_factorization = any(RULES[x.name].family == "factorization" for x in work)
    return times.fused * (1 if has_factorization else _MARGIN_FOR_PRODUCTS) <= times.unfused


def _list_families(node: Node) -> set[str]:
    return {RULES[x.name].family if x.name in RULES else x.name for x in node.nested} - {"call"}


def is_cheap(node: Node) -> bool:
    """Return whether `node` only rearranges entries, or folds to a constant."""
    families = _list_families(node)
    return families <= ({"shape", "map", "index"} if node.is_constant else {"shape"})


def saves_loads(batch: Batch, node: Node) -> bool:
    """Return whether a region reads no more entries with `node` inside it than outside."""
    operands = (x for x in node.operands if not x.is_constant)
    return sum(map(batch.count_item_entries, operands)) <= sum(
        map(batch.count_item_entries, node.results)
    )


def find_prologue_and_epilogue(
    batch: Batch, group: Sequence[Node], producers: Mapping[Value, Step]
) -> set[Node]:
    """Return the work on scalars and vectors that precedes all work on matrices, or follows it."""
    after: set[Step | None] = {x for x in group if _has_matrices_or_loops(batch, x)}
    before = after.copy()
    for node in group:
        if not after.isdisjoint(map(producers.get, node.operands)):
            after.add(node)
    for node in reversed(group):
        if node in before:
            before.update(map(producers.get, node.operands))
    return {x for x in group if x not in before or x not in after}


def _has_matrices_or_loops(batch: Batch, outer: Node) -> bool:
    shapes = (batch.get_item_shape(x) for y in outer.nested for x in y.operands + y.results)
    return any(x.name in LOOPS or is_anchor(x) for x in outer.nested) or any(
        sum(size > 1 for size in shape) > 1 for shape in shapes
    )


def find_oversized_value(
    nodes: Sequence[Node], arrays: Sequence[Array], is_temporary: Callable[[Value], bool]
) -> Value | None:
    """Return the costliest operand or result, if the call needs too much extra memory.

    A shared operand of a sharded batch, or a sum over the batch, is repeated for each item. And
    XLA need not store a large elementwise value, unless it is passed to or from the call.
    """
    stacks = {x for node in nodes for x in node.get_stacked_values() if x in node.results}
    anchors = (x for node in nodes for x in node.nested if is_anchor(x) or x.name in LOOPS)
    stored = max(x.byte_count for node in anchors for x in node.operands + node.results)
    extra_bytes = {}
    for value, spec, _ in arrays:
        assert value is not None
        needed = min(value.byte_count, 2 * stored) if is_temporary(value) else value.byte_count
        extra_bytes[value] = count_bytes(spec.shape, spec.dtype) - needed
    saved = sum(x.byte_count for x in stacks - extra_bytes.keys() if x.is_used)
    if sum(extra_bytes.values()) <= _MAX_EXTRA_BYTES + saved:
        return None
    return max(extra_bytes, key=extra_bytes.__getitem__)


def choose_chunk_length(
    batch: Batch, scan: Node, is_temporary: Callable[[Value], bool]
) -> int | None:
    """A chunk copies its part of each stacked array, which stock JAX accesses in place."""
    length: int = scan.params["length"]
    copied = sum(x.byte_count for x in scan.get_stacked_values() if not is_temporary(x))
    chunk_length = min(
        length * _CHUNK_ENTRIES // batch.count_stacked_entries(scan),
        length * _MAX_EXTRA_BYTES // max(copied, 1),
    )
    return chunk_length if chunk_length >= _MIN_CHUNK_LENGTH else None


def find_narrowest_cut(group: Sequence[Node]) -> int:
    """Return the index in the middle half of `group` before which the fewest bytes are live."""
    last_uses = {value: i for i, node in enumerate(group) for value in node.operands}
    changes = [0] * (len(group) + 1)
    for i, node in enumerate(group):
        for value in node.results:
            changes[i + 1] += value.byte_count
            changes[last_uses.get(value, i) + 1] -= value.byte_count
    live_bytes, margin = list(itertools.accumulate(changes)), max(len(group) // 4, 1)
    cuts = range(margin, len(group) - margin + 1)
    return min(cuts, key=lambda i: (live_bytes[i], abs(2 * i - len(group))))
