"""The roofline bound for a call: the longer of its memory copy time and its multiply-add time."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxshim.bench.cases import Case
from jaxshim.bench.timing import Workload

# For a real matrix, over n³: half the flops that Golub and Van Loan count in Matrix Computations.
_MULTIPLY_ADDS = {
    "cholesky": 1 / 6,
    "lu": 1 / 3,
    "triangular_solve": 1 / 2,
    "solve": 1 / 3,
    "inv": 1,
    "qr": 4 / 3,
    "eigh": 9 / 2,
    "svd": 21 / 2,
    "eig": 25 / 2,
    "schur": 25 / 2,
    "hessenberg": 5 / 3,
    "tridiagonal": 2 / 3,
}
_PRODUCT_ORDER = {"cpu": 1536, "gpu": 8192}


def estimate_min_seconds(case: Case, copy_seconds: float, device: Any) -> float:
    """Return the roofline time on `device` of `case`, which is from the headline suite."""
    count = case.batch * case.n**3 * _MULTIPLY_ADDS[case.operation.name]
    return max(copy_seconds, count / _measure_multiply_add_rate(case.dtype, device))


@functools.cache
def _measure_multiply_add_rate(dtype: str, device: Any) -> float:
    """Return the peak multiply-adds per second of one large matrix product on `device`."""
    n = _PRODUCT_ORDER[device.platform]
    a = jnp.ones((n, n), dtype, device=device)
    product = Workload(lambda: a @ a, jax.block_until_ready)
    return n**3 / min(product.measure_seconds() for _ in range(12))
