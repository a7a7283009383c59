"""Functions that compute in double precision convert a long NumPy batch one block at a time."""

import tracemalloc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxshim import linalg
from jaxshim.linalg import _blocks

pytestmark = pytest.mark.every_case

FUNCTIONS = {
    "lstsq": linalg.lstsq,
    "lstsq-vector": lambda a, q: linalg.lstsq(a, np.ones(4, q.dtype)),
    "lstsq-cutoffs": lambda a, q: linalg.lstsq(a, q, q[..., 0, 0].real / 4),
    "lyapunov": linalg.solve_discrete_lyapunov,
    "riccati": lambda a, q: linalg.solve_discrete_are(a, a[..., :2], q, np.eye(2, dtype=q.dtype)),
}


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(_blocks, "BLOCK_ENTRIES", 2**12)
    monkeypatch.setattr(_blocks, "MIN_MATRIX_COUNT", 8)


def generate_problem(a_batch, q_batch, dtype):
    random = np.random.default_rng(0)
    a, root = (random.uniform(-0.2, 0.2, (*batch, 4, 4)) for batch in (a_batch, q_batch))
    return (a + 0.1 * np.eye(4)).astype(dtype), (root @ root.mT + np.eye(4)).astype(dtype)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
@pytest.mark.parametrize("batches", [[(20_000,)] * 2, [(), (20_000,)], [(10, 20, 10, 10)] * 2])
def test_temporaries_are_smaller_than_one_argument(function, batches):
    a, q = generate_problem(*batches, "float32")
    function(a, q)
    tracemalloc.start()
    results = function(a, q)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - sum(x.nbytes for x in jax.tree.leaves(results)) < q.nbytes / 2


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize(
    "batches",
    [[(601,), (601,)], [(), (601,)], [(601,), ()], [(23, 1), (29,)], [(1, 201), (3, 1, 1)]],
)
def test_blocks_give_the_results_of_the_whole_batch(monkeypatch, function, dtype, batches):
    a, q = generate_problem(*batches, dtype)
    results = jax.tree.leaves(function(a, q))
    monkeypatch.setattr(_blocks, "BLOCK_ENTRIES", 2**40)
    for x, expected in zip(results, jax.tree.leaves(function(a, q)), strict=True):
        tolerance = 1000 * np.finfo(float).eps + np.finfo(dtype).eps
        atol = tolerance * abs(expected).max(initial=1)
        assert_allclose(x, expected, rtol=0, atol=atol, strict=True)


@pytest.mark.parametrize("name", ["lstsq", "lyapunov", "riccati"])
def test_error_has_the_index_in_the_whole_batch(name):
    a, q = generate_problem((3, 400), (3, 400), "float32")
    a[1, 300] = a[2, 5] = a[2, 399] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match=r"index \(1, 300\) .*, and 2 more failed"):
        FUNCTIONS[name](a, q)
