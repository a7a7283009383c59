"""float64 stays float64 however it was enabled, and whatever holds when it is lowered."""

import contextlib

import jax
import jax.numpy as jnp
import matrices
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxshim
from jaxshim import lapack

pytestmark = [pytest.mark.jax, pytest.mark.every_combination, pytest.mark.usefixtures("device")]

FUNCTIONS = {
    "svd": jnp.linalg.svdvals,
    "eigh": jnp.linalg.eigvalsh,
    "eig": lambda a: jnp.sort(jnp.linalg.eigvals(a).real),
    "pinv": jnp.linalg.pinv,
    "inv": jnp.linalg.inv,
    "cholesky": jnp.linalg.cholesky,
    "qr": lambda a: jnp.linalg.qr(a)[1],
    "schur": lambda a: jnp.sort(jax.scipy.linalg.schur(a)[0].diagonal(0, -2, -1)),
    "hessenberg": jax.scipy.linalg.hessenberg,
    "tridiagonal": lambda a: jax.lax.linalg.tridiagonal(a)[1],
    "lapack": lambda a: lapack.gesdd(a).s,
    "linalg": lambda a: jaxshim.linalg.inv(a),
}


def run_with_x64_inside_jit(function, a):
    @jax.jit
    def call_in_float64(a):
        with jax.enable_x64(True):
            return function(a.astype("float64"))

    with jax.enable_x64(False):
        return call_in_float64(a)


def run_lowered_without_x64(function, a):
    traced = jax.jit(lambda a: function(a.astype("float64"))).trace(a)
    with jax.enable_x64(False):
        return traced.lower().compile()(a)


@pytest.mark.parametrize("way", [run_with_x64_inside_jit, run_lowered_without_x64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_local_x64_preserves_float64(name, way):
    a = matrices.make_positive_definite((20, 4, 4), "float32")
    with jaxshim.installed():
        result = np.asarray(way(FUNCTIONS[name], a))
        expected = FUNCTIONS[name](jnp.asarray(a, "float64"))
    assert result.dtype == np.float64
    assert_allclose(result, expected, atol=1e-13)


@contextlib.contextmanager
def allow_only_explicit_x64():
    before = jax.config.jax_explicit_x64_dtypes
    jax.config.update("jax_explicit_x64_dtypes", "allow")
    try:
        with jax.enable_x64(False):
            yield
    finally:
        jax.config.update("jax_explicit_x64_dtypes", before)


@pytest.mark.parametrize("name", ["svd", "eigh", "hessenberg", "lapack", "linalg"])
@pytest.mark.usefixtures("installed")
def test_explicit_dtypes_preserve_float64(name):
    a = matrices.make_positive_definite((20, 4, 4), "float32")
    with allow_only_explicit_x64():
        result = np.asarray(jax.jit(lambda a: FUNCTIONS[name](a.astype("float64")))(a))
    assert result.dtype == np.float64
    assert_allclose(result, FUNCTIONS[name](jnp.asarray(a, "float64")), atol=1e-13)
