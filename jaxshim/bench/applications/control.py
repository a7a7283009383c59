"""Trajectory optimization of a cart-pole with the iterative linear-quadratic regulator (iLQR)."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxshim.bench.operations import Array, Random
from jaxshim.bench.programs import (
    MINIMIZER_TOLERANCE_FACTOR,
    make_program_operation,
    make_unbatched_operation,
)

ITERATION_COUNT = 5
STEP_SIZES = (1.0, 0.5, 0.1)
TIME_STEP = 0.05
CART_MASS, POLE_MASS, POLE_LENGTH, GRAVITY = 1.0, 0.2, 0.5, 9.81
STATE_WEIGHTS = (1.0, 5.0, 0.1, 0.1)
CONTROL_WEIGHT = 0.05
TERMINAL_WEIGHT = 10.0


def _advance_cart_pole(state: jax.Array, control: jax.Array) -> jax.Array:
    """Return `state` after one Euler step. The pole hangs down at angle 0."""
    _, angle, velocity, angular_velocity = state
    sine, cosine = jnp.sin(angle), jnp.cos(angle)
    force = control[0] + POLE_MASS * sine * (POLE_LENGTH * angular_velocity**2 + GRAVITY * cosine)
    acceleration = force / (CART_MASS + POLE_MASS * sine**2)
    angular_acceleration = -(acceleration * cosine + GRAVITY * sine) / POLE_LENGTH
    rates = jnp.stack([velocity, angular_velocity, acceleration, angular_acceleration])
    return state + TIME_STEP * rates


def _optimize_trajectory(start: jax.Array, controls: jax.Array) -> Any:
    """Return the states, controls and cost of a trajectory that brings `start` to rest."""
    q = jnp.diag(jnp.array(STATE_WEIGHTS, start.dtype))
    r = CONTROL_WEIGHT * jnp.eye(controls.shape[1], dtype=start.dtype)

    def run_forward_pass(step_size: Any, *policy: jax.Array) -> Any:
        def run_step(x: jax.Array, inputs: Any) -> Any:
            nominal_x, nominal_u, feedforward, gain = inputs
            u = nominal_u + step_size * feedforward + gain @ (x - nominal_x)
            return _advance_cart_pole(x, u), (x, u, (x @ q @ x + u @ r @ u) / 2)

        final, (xs, us, costs) = jax.lax.scan(run_step, start, policy)
        return jnp.vstack([xs, final]), us, costs.sum() + TERMINAL_WEIGHT * final @ q @ final / 2

    def run_backward_step(value: Any, inputs: Any) -> Any:
        (v_x, v_xx), (x, u, a, b) = value, inputs
        q_x, q_u = q @ x + a.T @ v_x, r @ u + b.T @ v_x
        q_xx, q_ux, q_uu = q + a.T @ v_xx @ a, b.T @ v_xx @ a, r + b.T @ v_xx @ b
        feedforward, gain = -jnp.linalg.solve(q_uu, q_u), -jnp.linalg.solve(q_uu, q_ux)
        v_xx = q_xx + q_ux.T @ gain
        return (q_x + q_ux.T @ feedforward, (v_xx + v_xx.T) / 2), (feedforward, gain)

    def run_iteration(trajectory: Any, _: None) -> Any:
        xs, us, _ = trajectory
        a, b = jax.vmap(jax.jacfwd(_advance_cart_pole, (0, 1)))(xs[:-1], us)
        terminal = TERMINAL_WEIGHT * q @ xs[-1], TERMINAL_WEIGHT * q
        updates = jax.lax.scan(run_backward_step, terminal, (xs[:-1], us, a, b), reverse=True)[1]
        candidates = jax.vmap(lambda size: run_forward_pass(size, xs[:-1], us, *updates))(
            jnp.array(STEP_SIZES, start.dtype)
        )
        best_index = jnp.argmin(candidates[2])
        return jax.tree.map(lambda x: x[best_index], candidates), None

    zero_states = jnp.zeros((len(controls), len(start)), start.dtype)
    zero_gains = jnp.zeros((*controls.shape, len(start)), start.dtype)
    trajectory = run_forward_pass(0.0, zero_states, controls, controls, zero_gains)
    return jax.lax.scan(run_iteration, trajectory, length=ITERATION_COUNT)[0]


def _make_problems(random: Random, state_count: int, step_count: int) -> tuple[Array, Array]:
    """Return the initial states, and an initial guess of the controls."""
    return random(1, state_count)[:, 0] / 3, random(step_count, 1) / 10


ILQR = make_program_operation(
    "ilqr", _optimize_trajectory, _make_problems, tolerance_factor=MINIMIZER_TOLERANCE_FACTOR
)
ONE_ILQR = make_unbatched_operation(
    "one_ilqr", _optimize_trajectory, _make_problems, tolerance_factor=MINIMIZER_TOLERANCE_FACTOR
)
