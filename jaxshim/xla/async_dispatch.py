"""Makes XLA's CPU client dispatch a long program asynchronously.

The client runs a program on the calling thread, which then ignores Ctrl-C, if it counts fewer than
1,000 flops in it. A custom call counts as none, whatever it computes.
"""

from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func

# Shorter work runs on the calling thread, which saves a thread switch of about 20 µs.
MIN_ASYNC_NANOSECONDS = 500_000

_SYMBOL = "force_async_dispatch"
# A loop that never iterates. XLA counts the flops of one iteration, and cannot remove the loop,
# because `rng` has a side effect. Using its result would add an all-reduce to a sharded program.
_SOURCE = f"""
func.func private @{_SYMBOL}() {{
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %shape = stablehlo.constant dense<> : tensor<0xi64>
  %last = stablehlo.while(%x = %zero) : tensor<f32>
  cond {{
    %unused = stablehlo.rng %zero, %one, %shape, distribution = UNIFORM
      : (tensor<f32>, tensor<f32>, tensor<0xi64>) -> tensor<f32>
    %is_positive = stablehlo.compare GT, %x, %zero : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %is_positive : tensor<i1>
  }} do {{
    %matrix = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> tensor<32x32xf32>
    %factor = stablehlo.iota dim = 0 : tensor<32x32xf32>
    %terms = stablehlo.add %matrix, %factor : tensor<32x32xf32>
    %product = stablehlo.dot %terms, %terms
      : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
    %next = stablehlo.reduce(%product init: %zero) applies stablehlo.maximum
      across dimensions = [0, 1] : (tensor<32x32xf32>, tensor<f32>) -> tensor<f32>
    stablehlo.return %next : tensor<f32>
  }} loc("{_SYMBOL}")
  return
}}
"""


def request_async_dispatch(module_context: Any, nanoseconds: float) -> None:
    """Add flops to the module that is being lowered, if it has CPU work of this estimated time."""
    symbols = module_context.symbol_table
    if (
        nanoseconds < MIN_ASYNC_NANOSECONDS
        or tuple(module_context.platforms) != ("cpu",)
        or module_context.lowering_parameters.for_export
        or _SYMBOL in symbols
    ):
        return
    function = ir.Operation.parse(_SOURCE)
    module_context.module.body.append(function)
    symbols.insert(function)
    with ir.InsertionPoint.at_block_begin(symbols["main"].entry_block):
        func.CallOp([], _SYMBOL, [])
