"""Whole programs from estimation and control, in plain JAX. Each is written for one item."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, expm, solve_triangular

from jaxshim.bench.operations import Array, Random
from jaxshim.bench.programs import make_program_operation, make_unbatched_operation

CONTROL_STEPS = 40


def compute_kalman_likelihood(
    f: jax.Array, h: jax.Array, q: jax.Array, r: jax.Array, observations: jax.Array
) -> jax.Array:
    """Return the log-likelihood of `observations`, up to a constant.

    The model is x' = F x + N(0, Q) and y = H x + N(0, R).
    """

    def run_step(state: Any, y: jax.Array) -> Any:
        mean, covariance = f @ state[0], f @ state[1] @ f.T + q
        spread, innovation = h @ covariance @ h.T + r, y - h @ mean
        root = jnp.linalg.cholesky(spread)
        gain = cho_solve((root, True), h @ covariance).T
        whitened = solve_triangular(root, innovation, lower=True)
        term = -whitened @ whitened / 2 - jnp.log(jnp.diag(root)).sum()
        return (mean + gain @ innovation, covariance - gain @ spread @ gain.T), term

    start = jnp.zeros(len(f), f.dtype), jnp.eye(len(f), dtype=f.dtype)
    terms: jax.Array = jax.lax.scan(run_step, start, observations)[1]
    return terms.sum()


def _make_state_space_models(random: Random, n: int, steps: int) -> tuple[Array, ...]:
    """Return F, H, Q, R and `steps` observations, for `n` states of which half are observed."""
    f, h = random(n, n) / (2 * n**0.5), random(n // 2, n)
    q, r = (np.eye(k, dtype=f.dtype) * (0.1 + random(1, 1) ** 2 / 4) for k in (n, n // 2))
    return f, h, q, r, random(steps, n // 2)


def _compute_regulator_gains(a: jax.Array, b: jax.Array) -> Any:
    """Return the cost and gains of the Riccati recursion, for time-varying `a` and `b`."""
    q, r = (jnp.eye(k, dtype=a.dtype) for k in b.shape[1:])

    def run_step(cost: jax.Array, dynamics: Any) -> Any:
        a, b = dynamics
        gain = jnp.linalg.solve(r + b.T @ cost @ b, b.T @ cost @ a)
        return q + a.T @ cost @ (a - b @ gain), gain

    return jax.lax.scan(run_step, q, (a, b), reverse=True)


def _make_dynamics(random: Random, n: int, controls: int) -> tuple[Array, ...]:
    a, b = (random(CONTROL_STEPS * n, k).reshape(-1, CONTROL_STEPS, n, k) for k in (n, controls))
    return a / 4, b


def _make_general_input(random: Random, n: int, k: int) -> tuple[Array]:
    return (random(n, k),)


def _make_dynamax_model(f: jax.Array, h: jax.Array, q: jax.Array, r: jax.Array) -> Any:
    from dynamax.linear_gaussian_ssm.inference import make_lgssm_params

    return make_lgssm_params(0 * f[0], jnp.eye(len(f), dtype=f.dtype), f, q, h, r)


def _run_dynamax_smoother(*arrays: jax.Array) -> Any:
    from dynamax.linear_gaussian_ssm import lgssm_smoother

    with jax.enable_x64(False):  # or its defaults are float64
        return lgssm_smoother(_make_dynamax_model(*arrays[:4]), arrays[4]).smoothed_means


def _compute_dynamax_gradient(*arrays: jax.Array) -> Any:
    from dynamax.linear_gaussian_ssm import lgssm_filter

    with jax.enable_x64(False):
        return jax.grad(lambda x: lgssm_filter(_make_dynamax_model(*x), arrays[4]).marginal_loglik)(
            arrays[:4]
        )


_MODEL = (0, 1, 2, 3)

KALMAN = make_program_operation("kalman", compute_kalman_likelihood, _make_state_space_models)
KALMAN_GRADIENT = make_program_operation(
    "kalman_gradient",
    jax.value_and_grad(compute_kalman_likelihood, _MODEL),
    _make_state_space_models,
)
ONE_KALMAN = make_unbatched_operation(
    "one_kalman", compute_kalman_likelihood, _make_state_space_models
)
RICCATI = make_program_operation("riccati", _compute_regulator_gains, _make_dynamics)
EXPM = make_program_operation("expm", expm, _make_general_input)
PINV_GRADIENT = make_program_operation(
    "pinv_gradient", jax.grad(lambda a: jnp.linalg.pinv(a).sum()), _make_general_input
)
DYNAMAX = make_program_operation(
    "dynamax_smoother", _run_dynamax_smoother, _make_state_space_models, needs="dynamax"
)
DYNAMAX_GRADIENT = make_program_operation(
    "dynamax_gradient", _compute_dynamax_gradient, _make_state_space_models, needs="dynamax"
)
