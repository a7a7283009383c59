"""Tunes a fleet of LQR controllers by gradient, through the Riccati and Lyapunov equations.

Each of 1,000 carts balances a pole of its own length and mass, against random forces. An LQR design
has weights for the state, and what they should be is not obvious. Here they are chosen so that each
cart's RMS position error is minimal, subject to a limit on the RMS force of its motor.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np

from jaxshim import linalg

CARTS, STEPS, RATE = 1000, 150, 0.2
SECONDS, GRAVITY = 0.02, 9.81
DISTURBANCE, FORCE_LIMIT = 1.0, 0.8  # root mean square forces, in newtons, on a cart of 1 kg


def discretize_dynamics(length: jax.Array, mass: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the discrete-time matrices A and B for a pole of the given `length` and `mass`.

    The state is position, velocity, angle and angular velocity. The input is the force.
    """
    rates = jnp.zeros((5, 5)).at[0, 1].set(1).at[2, 3].set(1)
    rates = rates.at[1, 2:].set(jnp.array([-mass * GRAVITY, 0, 1]))
    rates = rates.at[3, 2:].set(jnp.array([(1 + mass) * GRAVITY, 0, -1]) / length)
    step = linalg.expm(SECONDS * rates)
    return step[:4, :4], step[:4, 4:]


def compute_rms_position_and_force(log_weights: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """Return the steady-state RMS position and force of the LQR design with `log_weights`."""
    cost = linalg.solve_discrete_are(a, b, jnp.diag(jnp.exp(log_weights)), jnp.eye(1))
    gain = linalg.solve(1 + b.T @ cost @ b, b.T @ cost @ a)
    covariance = linalg.solve_discrete_lyapunov(a - b @ gain, DISTURBANCE**2 * b @ b.T)
    return jnp.sqrt(jnp.stack([covariance[0, 0], (gain @ covariance @ gain.T)[0, 0]]))


def compute_loss(log_weights: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    position_rms, force = compute_rms_position_and_force(log_weights, a, b)
    return jnp.log(position_rms) + 10 * jax.nn.relu(jnp.log(force / FORCE_LIMIT))


@jax.jit
def tune_weights(log_weights: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    def run_descent_step(step: int, x: jax.Array) -> jax.Array:
        slope = jax.vmap(jax.grad(compute_loss))(x, a, b)
        rate = RATE * (1 - step / STEPS)
        return x - rate * slope / jnp.linalg.norm(slope, axis=-1, keepdims=True)

    return jax.lax.fori_loop(0, STEPS, run_descent_step, log_weights)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    lengths, masses = np.random.default_rng(0).uniform([[0.5], [0.1]], [[2], [0.5]], (2, CARTS))
    a, b = jax.vmap(discretize_dynamics)(lengths, masses)
    untuned = jnp.zeros((CARTS, 4))
    compiled, start = tune_weights.lower(untuned, a, b).compile(), time.perf_counter()
    tuned = compiled(untuned, a, b).block_until_ready()
    print(f"{STEPS} gradient steps for {CARTS:,} carts in {time.perf_counter() - start:.1f} s")
    for name, weights in [("equal weights", untuned), ("tuned", tuned)]:
        position_rms, force = jax.vmap(compute_rms_position_and_force)(weights, a, b).T
        print(f"{name}: {1000 * position_rms.mean():.1f} mm of wander, at most {force.max():.2f} N")


if __name__ == "__main__":
    main()
