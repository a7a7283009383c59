"""Runs a function in one region and in stock JAX, and measures errors against exact values."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from jax import lax
from regions import TARGET, count_xla_loops, list_targets, lower_fused_and_stock


def lower_in_loop(function, *arguments):
    """Lower a batch of scans that call `function`. Only a wholly fused scan leaves no XLA loop."""

    def run_item(matrix, *arguments):
        def run_step(matrix, xs):
            return jnp.linalg.cholesky(matrix), function(*xs)

        for x in arguments:  # so that all arrays have the same batch axis
            data = jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x
            matrix += jnp.any(data == 0) * matrix
        matrix, stacks = lax.scan(run_step, matrix, [jnp.stack([x, x]) for x in arguments])
        return matrix, jax.tree.map(lambda x: x[1], stacks)

    matrices = np.ones((len(arguments[0]), 1, 1), "float32") * np.eye(2, dtype="float32")
    lowerings = lower_fused_and_stock(jax.vmap(run_item), matrices, *arguments)
    return lowerings[0], (x.compile()(matrices, *arguments)[1] for x in lowerings)


def run_in_one_region(function, *arguments):
    """Return the results of `vmap(function)`, fused and from stock JAX."""
    fused, results = lower_in_loop(function, *arguments)
    assert list_targets(fused) == [TARGET]
    assert count_xla_loops(fused) == 0
    return tuple(results)


def run_fused_and_stock(function, *arguments):
    return tuple(map(np.asarray, run_in_one_region(function, *arguments)))


def evaluate_exactly(function, *arguments):
    """Return mpmath's `function` of each entry as a long double."""

    def evaluate_entry(*numbers):
        exact = function(*(mpmath.mpf(float(x)) for x in numbers))
        high = float(exact)
        return np.longdouble(high) + (float(exact - high) if np.isfinite(high) else 0)

    with mpmath.workdps(30):
        return np.array(list(map(evaluate_entry, *arguments)))


def count_ulps(actual, exact, floor=0):
    """Return each error in ulps of `exact`, or of `floor` if that is larger.

    The error is 0 or Inf where `exact` is not finite, is zero, or may be flushed to zero.
    """
    tiny = np.finfo(actual.dtype).tiny
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        size = np.maximum(abs(rounded), floor).astype(actual.dtype)
        ulps = abs(actual - exact) / np.spacing(size / 2) / 2
        agrees = np.isclose(actual, rounded, rtol=0, atol=4 * tiny, equal_nan=True)
    agrees &= (exact != 0) | ((actual == 0) & (np.signbit(actual) == np.signbit(exact)))
    is_usual = np.isfinite(rounded) & (size > 4 * tiny)
    return np.nan_to_num(np.where(is_usual, ulps, np.where(agrees, 0, np.inf)), nan=np.inf)
