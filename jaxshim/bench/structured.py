"""Pivoted, indefinite and banded matrices, and matrix equations.

The baseline is a JAX user's best option: stock JAX's routine, else a dense solve, else SciPy's.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import scipy.linalg

from jaxshim import lapack, linalg
from jaxshim.bench.operations import Array, Operation, Random, compute_product_ratio, make_dominant


def _wrap_host_callback(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a host callback to the batched `function`, with the type of its first operand."""

    def call_function(*batches: Array) -> Array:
        return np.asarray(function(*map(np.asarray, batches)), batches[0].dtype)

    return lambda *x: jax.pure_callback(
        call_function, jax.ShapeDtypeStruct(x[0].shape, x[0].dtype), *x
    )


@jax.vmap
def _solve_dense_sylvester(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    identity = jnp.eye(len(a), dtype=a.dtype)
    x: jax.Array = jnp.linalg.solve(jnp.kron(a, identity) + jnp.kron(identity, b.T), c.ravel())
    return x.reshape(c.shape)


def _make_stable(random: Random, n: int) -> Array:
    return random(n, n) / (6 * math.sqrt(n))


def _make_shifted(random: Random, n: int) -> Array:
    shifted: Array = _make_stable(random, n) + np.eye(n, dtype=np.float32)
    return shifted


def _make_reflectors(random: Random, n: int, k: int) -> tuple[Array, ...]:
    return (*lapack.geqrf(random(n, n)), random(n, k))


def _make_saddle_system(random: Random, n: int, k: int) -> tuple[Array, Array]:
    """Return a symmetric system with a zero diagonal, which requires pivots of order 2."""
    a = _make_stable(random, n) + np.eye(n, dtype=np.float32)[::-1]
    return a + a.mT, random(n, k)


def _make_banded_system(random: Random, n: int, _: int) -> tuple[Array, ...]:
    """Return a pentadiagonal matrix in band storage and dense form, and one right-hand side."""
    a = np.triu(np.tril(make_dominant(random, n), 2), -2)
    margins = [((0, 0), (max(k, 0), max(-k, 0))) for k in range(2, -3, -1)]
    diagonals = [np.pad(a.diagonal(2 - i, 1, 2), margin) for i, margin in enumerate(margins)]
    return np.stack(diagonals, 1), a, random(n, 1)


def _make_regulator_problems(random: Random, n: int, _: int) -> tuple[Array, ...]:
    m = (n + 1) // 2
    return (
        5 * _make_stable(random, n),
        random(n, m),
        make_dominant(random, n),
        make_dominant(random, m),
    )


def _compute_pivoted_qr_ratio(a: Array, q: Array, r: Array, order: Array) -> float:
    return compute_product_ratio(np.take_along_axis(a, order[:, None], -1), q, r, q)


def _compute_pstrf_ratio(a: Array, c: Array, order: Array, *_: Array) -> float:
    permuted = np.take_along_axis(np.take_along_axis(a, order[:, None], -1), order[..., None], -2)
    return compute_product_ratio(permuted, c.mT, c)


def _run_scipy_pstrf(a: Array) -> Any:
    """Return the factor of each matrix of `a`, in a loop, since SciPy's pstrf is not batched."""
    pstrf = scipy.linalg.get_lapack_funcs("pstrf", [a])
    return [pstrf(x)[0] for x in a]


OPERATIONS = [
    Operation(
        "qr_pivoted",
        lambda a: jsl.qr(a, pivoting=True),
        lambda random, n, k: (random(n, k),),
        _compute_pivoted_qr_ratio,
    ),
    Operation("ormqr", jax.lax.linalg.ormqr, _make_reflectors, None),
    Operation(
        "solve_symmetric",
        lambda a, b: linalg.solve(a, b, assume_a="sym"),
        lambda random, n, _: _make_saddle_system(random, n, 1),
        None,
        jnp.linalg.solve,
    ),
    Operation(
        "solve_banded",
        lambda ab, _, b: linalg.solve_banded((2, 2), ab, b),
        _make_banded_system,
        None,
        lambda _, a, b: jnp.linalg.solve(a, b),
    ),
    Operation(
        "solveh_banded",
        lambda ab, _, b: linalg.solveh_banded(ab[:, :3], b),
        _make_banded_system,
        None,
        lambda _, a, b: jsl.cho_solve(jsl.cho_factor(a), b),
    ),
    Operation(
        "lstsq",
        lambda a, b: linalg.lstsq(a, b)[0],
        lambda random, n, _: (np.concatenate([_make_shifted(random, n)] * 2, 1), random(2 * n, 1)),
        None,
        jax.vmap(lambda a, b: jnp.linalg.lstsq(a, b)[0]),
    ),
]
# The baselines of these would take seconds for a usual batch.
SLOW_OPERATIONS = [
    Operation(
        "solve_sylvester",
        linalg.solve_sylvester,
        lambda random, n, _: (_make_shifted(random, n), _make_shifted(random, n).mT, random(n, n)),
        None,
        jsl.solve_sylvester,
    ),
    Operation(
        "solve_continuous_lyapunov",
        linalg.solve_continuous_lyapunov,
        lambda random, n, _: (_make_shifted(random, n), make_dominant(random, n)),
        None,
        lambda a, q: jsl.solve_sylvester(a, a.mT, q),
    ),
    Operation(
        "sqrtm",
        linalg.sqrtm,
        lambda random, n, _: (_make_shifted(random, n),),
        None,
        jax.vmap(lambda a: jsl.sqrtm(a).real),
    ),
    Operation(
        "pstrf_vs_scipy",
        lapack.pstrf,
        lambda random, n, _: (make_dominant(random, n),),
        _compute_pstrf_ratio,
        _wrap_host_callback(_run_scipy_pstrf),
    ),
    Operation(
        "ldl_vs_scipy",
        linalg.ldl,
        lambda random, n, _: _make_saddle_system(random, n, 1)[:1],
        lambda a, lu, d, _: compute_product_ratio(a, lu @ d.astype(float), lu.mT),
        _wrap_host_callback(lambda a: scipy.linalg.ldl(a)[0]),
    ),
    Operation(
        "solve_discrete_lyapunov_vs_scipy",
        linalg.solve_discrete_lyapunov,
        lambda random, n, _: (_make_stable(random, n), make_dominant(random, n)),
        None,
        _wrap_host_callback(scipy.linalg.solve_discrete_lyapunov),
    ),
    Operation(
        "solve_discrete_are_vs_scipy",
        linalg.solve_discrete_are,
        _make_regulator_problems,
        None,
        _wrap_host_callback(scipy.linalg.solve_discrete_are),
    ),
    Operation(
        "logm_vs_scipy",
        linalg.logm,
        lambda random, n, _: (_make_shifted(random, n),),
        None,
        _wrap_host_callback(lambda a: scipy.linalg.logm(a).real),
    ),
]
# Stock JAX has no Schur form on a GPU.
GPU_BASELINES: dict[str, Callable[..., Any]] = {
    "solve_sylvester": _solve_dense_sylvester,
    "solve_continuous_lyapunov": lambda a, q: _solve_dense_sylvester(a, a.mT, q),
    "sqrtm": _wrap_host_callback(lambda a: scipy.linalg.sqrtm(a).real),
}
# On a GPU, stock JAX processes the matrices of these operations sequentially.
SLOW_ON_GPU = ("qr_pivoted", "lstsq")
