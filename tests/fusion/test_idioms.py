"""Where XLA's simplifier determines whether a result is finite, regions give the same result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from regions import check_fusion

pytestmark = pytest.mark.jax

A = np.random.default_rng(0).standard_normal((19, 3, 3)) + 4 * np.eye(3)
Y = np.random.default_rng(1).choice([np.nan, np.inf, 1, -2, 3], (19, 3))


def compute_residual(a, y):
    return y - jnp.linalg.inv(a)[0]


def make_finite_mask(y):
    return jnp.isfinite(y).astype(y.dtype)


def solve_in_loop(a, y):
    def run_step(x, _):
        return jnp.linalg.solve(a, (y - x) * jnp.isfinite(y)), None

    return lax.scan(run_step, a[0], length=3)[0]


MASKED = {
    "booleans": lambda a, y: compute_residual(a, y) * jnp.isfinite(y),
    "on_the_left": lambda a, y: make_finite_mask(y) * compute_residual(a, y),
    "inner_product": lambda a, y: compute_residual(a, y) @ make_finite_mask(y),
    "outer_product": lambda a, y: jnp.einsum(
        "i,", make_finite_mask(y[:1]), compute_residual(a, y)[0]
    ),
    "across_calls": lambda a, y: jax.jit(lax.mul)(
        compute_residual(a, y), jax.jit(make_finite_mask)(y)
    ),
    "in_a_loop": solve_in_loop,
}


@pytest.mark.parametrize("name", MASKED)
@pytest.mark.every_case
def test_mask_zeroes_nonfinite_values(name):
    assert np.isfinite(check_fusion(jax.vmap(MASKED[name]), A, Y)).all()


def test_mask_applies_across_a_region_boundary(backend):
    def insert_barrier(x):
        return lax.optimization_barrier(x)

    def use_mask_as_output(a, y):
        r = compute_residual(a, y)
        return make_finite_mask(r) * insert_barrier(r)

    def use_mask_as_input(a, y):
        r = compute_residual(a, y)
        return jnp.linalg.solve(a, make_finite_mask(r) * insert_barrier(r))

    assert np.isfinite(check_fusion(jax.vmap(use_mask_as_output), A, Y)).all()
    assert np.isfinite(check_fusion(jax.vmap(use_mask_as_input), A, Y, regions=3)).all()


def test_gradient_through_a_mask_is_finite():
    def compute_loss(a, y):
        return ((y - jnp.linalg.cholesky(a @ a.T)[-1]) * make_finite_mask(y) * y).sum()

    assert np.isfinite(check_fusion(jax.vmap(jax.value_and_grad(compute_loss)), A, Y)[1]).all()


def test_masks_on_each_backend_match_stock(backend):
    assert np.isfinite(check_fusion(jax.vmap(solve_in_loop), A, Y)).all()


def test_zeros_and_broadcast_masks_propagate_nan():
    def run_item(a, y):
        r = compute_residual(a, y)
        w = make_finite_mask(y)
        return r * (2 * w), r[:, None] * w, (a * r) @ w, make_finite_mask(a * y) @ r

    assert all(np.isnan(x).any() for x in check_fusion(jax.vmap(run_item), A, Y))


def test_exponentials_overflow_only_where_they_do_in_stock_jax():
    def run_item(a):
        x = 4000 * jnp.linalg.inv(a)
        e = jnp.exp(x)
        return jnp.log(e), e / jnp.exp(x + 1), e * jnp.exp(1 - x), e**0.001

    check_fusion(jax.vmap(run_item), A)
