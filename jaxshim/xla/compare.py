"""Times a user's function with stock JAX and with jaxshim."""

import operator
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxshim.xla.arguments import bind_static_arguments
from jaxshim.xla.install import State, installed, set_state
from jaxshim.xla.vector_signs import align_signs, computes_vectors

# The two versions are timed alternately, so that machine noise affects both equally.
_ROUNDS = 5
_ROUND_SECONDS = 0.05


def compare(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run `f` under `jax.jit` with stock JAX and with jaxshim, and print how the two compare.

    It prints the times to run and to compile, and the largest difference between the results.
    The sign or phase of an eigenvector or singular vector is no difference. Arguments that are
    arrays are traced, and any others are passed as they are. Whether jaxshim is installed is the
    same afterwards.

    Returns:
        The result of `f` with jaxshim installed.
    """
    function, arrays = bind_static_arguments("compare", f, args, kwargs)
    arrays = jax.device_put(arrays)
    with installed():
        ours, result, our_first_seconds = _compile_and_run(function, arrays)
        set_state(State())
        stock, expected, stock_first_seconds = _compile_and_run(function, arrays)
    rounds = [[_time_round(side, arrays) for side in (stock, ours)] for _ in range(_ROUNDS)]
    before, after = map(statistics.median, zip(*rounds, strict=True))
    leaves, expected_leaves = (list(map(_to_numpy, jax.tree.leaves(x))) for x in (result, expected))
    aligned = leaves
    if computes_vectors(jax.make_jaxpr(function)(*arrays)):
        aligned = list(map(align_signs, leaves, expected_leaves))
    difference, scale = max(map(_measure_difference, aligned, expected_leaves), default=(0, 0))
    print(
        f"{'':8} {'run':>13} {'compile':>10}",
        f"{'stock':8} {before * 1e3:10.3f} ms {max(stock_first_seconds - before, 0):8.2f} s",
        f"{'jaxshim':8} {after * 1e3:10.3f} ms {max(our_first_seconds - after, 0):8.2f} s",
        f"speed-up: {before / after:.1f}x",
        f"largest difference: {difference:.1e}, among values up to {scale:.1e}",
        sep="\n",
    )
    if any(map(operator.is_not, aligned, leaves)):
        print("That is after matching the signs of eigenvectors or singular vectors.")
    return result


def _compile_and_run(function: Callable[..., Any], arrays: Sequence[Any]) -> tuple[Any, Any, float]:
    """Return the executable, its result, and the seconds to compile it and run it once.

    The first run is included because on a GPU it waits for the kernels to compile.
    """
    jax.eval_shape(function, *arrays)  # so that neither version's time includes imports
    jax.clear_caches()
    start = time.perf_counter()
    compiled = jax.jit(function).lower(*arrays).compile()
    return compiled, jax.block_until_ready(compiled(*arrays)), time.perf_counter() - start


def _time_round(compiled: Callable[..., Any], arrays: Sequence[Any]) -> float:
    seconds: list[float] = []
    deadline = time.perf_counter() + _ROUND_SECONDS
    while (start := time.perf_counter()) < deadline or not seconds:
        jax.block_until_ready(compiled(*arrays))
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def _to_numpy(leaf: Any) -> NDArray[Any]:
    is_key = jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(leaf) if is_key else leaf).astype(complex)


def _measure_difference(ours: NDArray[Any], stock: NDArray[Any]) -> tuple[float, float]:
    """Return the largest difference between two arrays, and the largest finite entry of `stock`.

    NaN in only one of them counts as an infinite difference.
    """
    differs = (ours != stock) & ~(np.isnan(ours) & np.isnan(stock))
    distances = np.nan_to_num(abs(ours[differs] - stock[differs]), nan=np.inf, posinf=np.inf)
    return distances.max(initial=0), abs(stock[np.isfinite(stock)]).max(initial=0)
