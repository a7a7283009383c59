"""The work of lowering, counted in function calls so that it is the same on any machine."""

import cProfile
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from regions import force_fusion

from jaxshim.fusion.partition.schedule import Region
from jaxshim.xla import fusing

pytestmark = pytest.mark.jax

MATRICES = jax.ShapeDtypeStruct((64, 3, 3), np.float32)


def plan_regions(jaxpr):
    steps = fusing.plan_regions(jaxpr, "cpu", is_sharded=False).steps
    return [step for step in steps if isinstance(step, Region)]


def count_planning_calls(function, *arguments):
    """Return the number of function calls in planning, and the number of regions."""
    with force_fusion():
        jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
        plan_regions(jaxpr)  # fills JAX's caches
        with cProfile.Profile() as profile:
            regions = plan_regions(jaxpr)
    return sum(entry.callcount for entry in profile.getstats()), len(regions)


def invert_gram_matrix(a):
    return jnp.linalg.inv(a @ a.mT + jnp.eye(3, dtype=a.dtype))


def test_calls_are_linear_in_the_number_of_independent_arrays():
    (few, _), (many, region_count) = (
        count_planning_calls(lambda xs: list(map(invert_gram_matrix, xs)), [MATRICES] * count)
        for count in (10, 40)
    )
    assert region_count > 0
    assert many < 4.4 * few


def test_calls_are_linear_in_the_number_of_consecutive_regions():
    def count_calls(region_count):
        def run_chain(a):
            for _ in range(region_count):
                a = lax.optimization_barrier(jnp.linalg.cholesky(a @ a.mT))
            return a

        call_count, found_count = count_planning_calls(run_chain, MATRICES)
        assert found_count == region_count
        return call_count

    assert count_calls(80) < 4.4 * count_calls(20)


def test_lowering_does_not_grow_with_the_length_of_a_scan():
    def run_scan(a):
        return lax.scan(lambda x, y: (invert_gram_matrix(x + y), x), a[0], a)

    def measure_lowering(length):
        a = jax.ShapeDtypeStruct((64, length, 3, 3), np.float32)
        call_count, _ = count_planning_calls(jax.vmap(run_scan), a)
        tracemalloc.start()
        try:
            with force_fusion():
                jax.jit(jax.vmap(run_scan)).lower(a)
            return call_count, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    (short_calls, short_bytes), (long_calls, long_bytes) = map(measure_lowering, (10**4, 10**6))
    assert long_calls < 1.5 * short_calls
    assert long_bytes < 2 * short_bytes + (1 << 20)
