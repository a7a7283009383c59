"""Differential equations with diffrax."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxshim.bench.programs import (
    integrate_stiff_reactions,
    make_program_operation,
    make_unbatched_operation,
)


def _integrate_lorenz(start: jax.Array) -> Any:
    """Return the solution of Lorenz's equations at t = 2.

    The system is chaotic, but its largest Lyapunov exponent is 0.9, so rounding errors stay far
    below the tolerance over this interval.
    """
    import diffrax

    def compute_rates(_: Any, state: Any, parameters: Any) -> jax.Array:
        (x, y, z), (sigma, rho, beta) = state, parameters
        return jnp.stack([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])

    return diffrax.diffeqsolve(
        diffrax.ODETerm(compute_rates),
        diffrax.Tsit5(),
        t0=0,
        t1=2,
        dt0=0.01,
        y0=start,
        args=(10.0, 28.0, 8 / 3),
        stepsize_controller=diffrax.PIDController(rtol=1e-7, atol=1e-7),
    ).ys


LORENZ = make_program_operation(
    "diffrax_lorenz", _integrate_lorenz, lambda random, n, k: (1 + random(1, n)[:, 0],), "diffrax"
)
ONE_ROBERTSON = make_unbatched_operation(
    "one_diffrax_robertson",
    integrate_stiff_reactions,
    lambda random, n, k: (random(1, 1),),
    "diffrax",
)
