"""The kinds of array that `jaxshim.linalg` takes, as fixtures."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import require_dependency


class Kind(NamedTuple):
    put: object
    get: object
    error: type | None  # for a matrix that fails

    def call(self, function, *arguments, **options):
        """Return `function(*arguments, **options)`, converting from and to NumPy arrays."""
        moved = [self.put(x.copy()) if isinstance(x, np.ndarray) else x for x in arguments]
        results = function(*moved, **options)
        for before, after in zip(arguments, moved, strict=True):
            if isinstance(before, np.ndarray):
                assert_array_equal(self.get(after), before)
        kinds = np.ndarray | np.generic if isinstance(moved[0], np.ndarray) else type(moved[0])
        assert all(isinstance(x, kinds) for x in jax.tree.leaves(results))
        return jax.tree.map(self.get, results)


@pytest.fixture
def torch():
    try:
        import torch
    except ImportError:
        require_dependency(False, "PyTorch")
    return torch


ON_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "torch-gpu")]


@pytest.fixture(params=["numpy", "torch", pytest.param("jax", marks=pytest.mark.jax), *ON_GPU])
def kind(request):
    if request.param == "numpy":
        return Kind(np.asarray, np.asarray, np.linalg.LinAlgError)
    if request.param == "jax":
        return Kind(jnp.asarray, np.asarray, None)
    if request.param == "cupy":
        import cupy

        return Kind(cupy.asarray, cupy.asnumpy, None)
    torch, device = request.getfixturevalue("torch"), "cuda" if "gpu" in request.param else "cpu"
    error = torch.linalg.LinAlgError if device == "cpu" else None
    return Kind(lambda x: torch.from_numpy(x).to(device), lambda x: x.numpy(force=True), error)


def assert_close(actual, expected, ulps=200):
    tolerance = ulps * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=0)
    assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


def map_over_batch(function):
    """Return a batched version of `function`, which takes one matrix."""
    return lambda *x, **options: np.stack([function(*y, **options) for y in zip(*x, strict=True)])
