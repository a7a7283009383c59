"""Balancing and restarts loop over the whole batch, which may be sharded."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxshim import linalg

pytestmark = [pytest.mark.jax, pytest.mark.every_case]

SHARED = np.eye(2)
FUNCTIONS = {
    "expm": linalg.expm,
    "sqrtm": linalg.sqrtm,
    "sylvester": lambda a: linalg.solve_sylvester(a, SHARED, SHARED),
    "riccati": lambda a: linalg.solve_discrete_are(a, SHARED[:, 1:], SHARED, 1),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_sharded_batch_with_shared_arguments(function):
    units = np.geomspace(1, 1e6, 8)[:, None, None] ** np.array([[0, 1], [-1, 0]])
    a = np.array([[0.9, 0.3], [-0.2, 1.1]]) * units
    with jax.set_mesh(jax.make_mesh((2,), ("x",), devices=jax.devices("cpu")[:2])):
        x = function(jax.device_put(a, jax.P("x")))
    assert x.sharding.spec[0] == "x"
    assert_allclose(x, function(a), rtol=1e-9)
