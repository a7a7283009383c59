"""Runs a long `scan` in chunks, so that the size of its region is independent of its length."""

from typing import Any

from jax import lax
from jax.extend.core import jaxpr_as_fun

from jaxshim.xla.precision import preserve_precision

type _State = tuple[list[Any], list[Any]]  # the carries, and the stacked results


@preserve_precision
def scan_in_chunks(
    *operands: Any,
    body: Any,
    length: int,
    reverse: bool,
    constant_count: int,
    carry_count: int,
    chunk_length: int,
) -> list[Any]:
    """Compute `scan_p` by an outer loop over inner scans of at most `chunk_length` steps."""
    constants, operands = operands[:constant_count], operands[constant_count:]
    chunk_count, remainder = divmod(length, chunk_length)

    def run_step(carries: list[Any], inputs: list[Any]) -> _State:
        outputs = jaxpr_as_fun(body)(*constants, *carries, *inputs)
        return outputs[:carry_count], outputs[carry_count:]

    def run_chunk(index: Any, state: _State, step_count: int = chunk_length) -> _State:
        start = length - index * chunk_length - step_count if reverse else index * chunk_length
        inputs = [lax.dynamic_slice_in_dim(x, start, step_count) for x in operands[carry_count:]]
        # The barriers keep the slicing of whole arrays out of the chunk's region.
        inputs = lax.optimization_barrier(inputs)
        carries, outputs = lax.scan(run_step, state[0], inputs, step_count, reverse)
        pairs = zip(state[1], lax.optimization_barrier(outputs), strict=True)
        return carries, [lax.dynamic_update_slice_in_dim(x, y, start, 0) for x, y in pairs]

    stacks = [lax.full((length, *x.shape), 0, x.dtype) for x in body.out_avals[carry_count:]]
    state = lax.fori_loop(0, chunk_count, run_chunk, (list(operands[:carry_count]), stacks))
    carries, stacks = run_chunk(chunk_count, state, remainder) if remainder else state
    return carries + stacks
