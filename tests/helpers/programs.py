"""Functions of positive definite matrices `a` and right-hand sides `b`, for JAX to transform."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import matrices
import numpy as np
from entries import CALLS, ENTRIES

from jaxshim import lapack, linalg
from jaxshim.core import broadcasting


def make_operands(entry, a, b):
    """Return the operands of `entry`: non-square where it accepts that, except for a band."""
    axes = entry.get_axes({})
    return entry.operands(b if axes[0] == "mn" and "nk" not in axes else a, b)


def call_directly(call, a, b):
    return call.apply_to_operands(lapack, make_operands(call.entry, a, b))


def call_through_lax(entry, a, b):
    return getattr(jax.lax.linalg, entry.primitive)(*make_operands(entry, a, b))


def solve_without_copies(*arguments, **options):
    """Return the result of `trsm`, on its route for a shared matrix that is too large to copy."""
    with mock.patch.object(broadcasting, "MAX_COPIED_ENTRIES", 0):
        return lapack.trsm(*arguments, **options)


DIRECT = {str(call): functools.partial(call_directly, call) for call in CALLS} | {
    "pivots_of_getrf": lambda a, b: lapack.lu_pivots_to_permutation(lapack.getrf(b).pivots, 5),
    "trsm_with_shared_a": lambda a, b: lapack.trsm(1, np.tri(5).T, b, left_side=True),
    "trsm_with_joined_sides": lambda a, b: solve_without_copies(1, np.tri(5).T, b, left_side=True),
    "gesv_with_shared_a": lambda a, b: lapack.gesv(np.tri(5), b),
    "orgqr_with_shared_tau": lambda a, b: lapack.orgqr(b, np.ones(1)),
    "nonsymmetric_geev": lambda a, b: lapack.geev(a * np.tri(5, k=1), compute_vl=True),
    "nonsymmetric_gees": lambda a, b: lapack.gees(a * np.tri(5, k=1), sort="ouc"),
}


def add_gradient(function):
    def compute_loss(a, b):
        result = function(a, b)
        return sum(jnp.sum(x**3) for x in jax.tree.leaves(result)) / 1000, result

    def compute_values_and_gradients(a, b):
        gradients, result = jax.grad(compute_loss, (0, 1), has_aux=True)(
            jnp.asarray(a), jnp.asarray(b)
        )
        return result, gradients[0]

    return compute_values_and_gradients


DIFFERENTIABLE = {
    "linalg.solve": linalg.solve,
    "linalg.solve_with_shared_b": lambda a, b: linalg.solve(a, np.ones(5)),
    "linalg.inv": lambda a, b: linalg.inv(a),
    "linalg.det": lambda a, b: linalg.det(a / 2),
    "linalg.polar": lambda a, b: linalg.polar(a[..., :2] + b),
    "linalg.proper_polar": lambda a, b: linalg.polar(-a[..., ::-1] * np.tri(5)[::-1], proper=True)[
        1
    ],
    "linalg.factorizations": lambda a, b: (
        linalg.cholesky(a),
        linalg.qr(b),
        linalg.eigh(a),
        linalg.pinv(b),
        linalg.slogdet(a),
    ),
    "linalg.equations": lambda a, b: (
        linalg.solve_continuous_lyapunov(a, a),
        linalg.sqrtm(a),
        linalg.expm(-a),
    ),
    "linalg.structured": lambda a, b: (
        linalg.solve(a, b, assume_a="sym"),
        linalg.solve_banded((1, 0), a[..., :2, :] + 4 * np.eye(2, 1), b),
    ),
    "linalg.funm": lambda a, b: linalg.funm_hermitian(a, jnp.sqrt),
    "linalg.update": lambda a, b: linalg.cholesky_update(a, b, lower=True),
    "linalg.long_update": lambda a, b: linalg.cholesky_update(
        np.eye(65), jnp.concatenate([a[..., :1]] * 13, -2), lower=False
    ),
}
DIRECT |= {name: add_gradient(function) for name, function in DIFFERENTIABLE.items()}
INSTALLED = {
    "cholesky": lambda a, b: jnp.linalg.cholesky(a),
    "solve": jnp.linalg.solve,
    "det": lambda a, b: jnp.linalg.slogdet(a)[1],
    "cho_solve": lambda a, b: jsl.cho_solve((jnp.linalg.cholesky(a), True), b),
    "qr": lambda a, b: jnp.linalg.qr(b),
    "eigh": lambda a, b: jnp.linalg.eigh(a),
    "svd": lambda a, b: jnp.linalg.svd(b),
    "eig": lambda a, b: jnp.linalg.eig(a),
    "gradient": jax.grad(lambda a, b: jnp.sum(jnp.linalg.solve(a, b) ** 2)),
}
INSTALLED |= {
    e.primitive: functools.partial(call_through_lax, e) for e in ENTRIES.values() if e.primitive
}
COLLECTIVES = "all-gather|all-reduce|all-to-all|collective-permute"
A = matrices.make_positive_definite((8, 5, 5), "float64")
B = matrices.make_random((8, 5, 2), "float64")
