"""Whole programs in plain JAX. Each is written for one item of its batch."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from matplotlib import cbook

from jaxshim.bench.operations import Array, Operation, Random

TERRAIN_POINTS = 342 * 401
POST_SPACING = 80  # metres, roughly
# Near a minimum, rounding decides which step an optimizer accepts, and a change of eps in the cost
# moves the minimizer by sqrt(eps). Programs that return a minimizer therefore get more tolerance.
MINIMIZER_TOLERANCE_FACTOR = 10


def _load_terrain_patches(_: Random, n: int, k: int) -> tuple[Array]:
    """Return the 3x3 neighbourhood of each interior point of Matplotlib's Jacksboro fault model."""
    model: Any = cbook.get_sample_data("jacksboro_fault_dem.npz")
    height = model["elevation"]
    points = np.stack([*POST_SPACING * np.indices(height.shape), height], dtype=np.float32)
    patches = np.lib.stride_tricks.sliding_window_view(points, (3, 3), axis=(1, 2))
    return (patches.reshape(k, -1, n).transpose(1, 2, 0),)


def _compute_normal(points: jax.Array) -> jax.Array:
    offsets = points - points.mean(0)
    normal: jax.Array = jnp.linalg.eigh(offsets.T @ offsets).eigenvectors[:, 0]
    return normal * jnp.sign(normal[2])


def _make_point_pairs(random: Random, n: int, k: int) -> tuple[Array, Array]:
    points = random(n, k)
    return points, np.roll(points, 1, axis=-1) + random(n, k) / 10


def _compute_kabsch_rotation(moving: jax.Array, fixed: jax.Array) -> jax.Array:
    u, _, vh = jnp.linalg.svd((moving - moving.mean(0)).T @ (fixed - fixed.mean(0)))
    rotation: jax.Array = u.at[:, -1].multiply(jnp.sign(jnp.linalg.det(u @ vh))) @ vh
    return rotation


def _compute_square_root_likelihood(noise: jax.Array, positions: jax.Array) -> jax.Array:
    """Return the log-likelihood of `positions` under a nearly-constant-velocity model.

    It uses the array form of the square-root Kalman filter.
    """
    k = positions.shape[-1]
    identity, zeros = jnp.eye(2 * k, dtype=noise.dtype), jnp.zeros((k, 2 * k), noise.dtype)
    transition = identity + jnp.eye(2 * k, k=k, dtype=noise.dtype)

    def run_step(state: Any, position: jax.Array) -> Any:
        mean, root = transition @ state[0], state[1] @ transition.T
        root = jnp.linalg.qr(jnp.vstack([root, noise[0] * identity]), mode="r")
        before = jnp.block([[noise[1] * identity[:k, :k], zeros], [root[:, :k], root]])
        after = jnp.linalg.qr(before, mode="r")
        innovation = solve_triangular(after[:k, :k], position - mean[:k], trans="T")
        loss = innovation @ innovation / 2 + jnp.log(abs(after.diagonal()[:k])).sum()
        return (mean + innovation @ after[:k, k:], after[k:, k:]), loss

    losses: jax.Array = jax.lax.scan(run_step, (zeros[0], identity), positions)[1]
    return -losses.sum()


def _make_tracks(random: Random, n: int, k: int) -> tuple[Array, Array]:
    """Return two noise levels for each track, and tracks of `n` points in `k` dimensions."""
    return np.exp(random(1, 2)[:, 0] / 4), random(n, k).cumsum(1)


def _solve_with_lineax(a: jax.Array, b: jax.Array) -> Any:
    import lineax

    return lineax.linear_solve(lineax.MatrixLinearOperator(a), b[:, 0]).value


def integrate_stiff_reactions(noise: jax.Array) -> Any:
    """Return the solution of Robertson's equations, by an implicit Runge-Kutta method."""
    import diffrax

    def compute_rates(_: Any, y: Any, slow: Any) -> jax.Array:
        flows = jnp.stack([slow * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2])
        return jnp.stack([flows[1] - flows[0], flows[0] - flows[1] - flows[2], flows[2]])

    return diffrax.diffeqsolve(
        diffrax.ODETerm(compute_rates),
        diffrax.Kvaerno5(),
        t0=0,
        t1=40,
        dt0=1e-4,
        y0=jnp.eye(3, dtype=noise.dtype)[0],
        args=0.04 * jnp.exp(noise[0, 0] / 4),
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-10),
    ).ys


def _compute_vecchia_term(positions: jax.Array, values: jax.Array) -> jax.Array:
    """Return the log-density of the last of `values` given the rest, with a Matérn covariance."""
    distances = jnp.sqrt(3 * ((positions[:, None] - positions) ** 2).sum(-1))
    nugget = jnp.eye(len(positions), dtype=positions.dtype) / 10
    root = jnp.linalg.cholesky((1 + distances) * jnp.exp(-distances) + nugget)
    residual = solve_triangular(root, values[:, 0], lower=True)[-1]
    return -(residual**2) / 2 - jnp.log(root[-1, -1])


def make_program_operation(
    name: str,
    function: Callable[..., Any],
    make_inputs: Callable[[Random, int, int], tuple[Array, ...]],
    needs: str | None = None,
    tolerance_factor: float = 1,
) -> Operation:
    return Operation(
        name, jax.vmap(function), make_inputs, None, needs=needs, tolerance_factor=tolerance_factor
    )


def make_unbatched_operation(
    name: str,
    function: Callable[..., Any],
    make_inputs: Callable[[Random, int, int], tuple[Array, ...]],
    needs: str | None = None,
    tolerance_factor: float = 1,
) -> Operation:
    """Return an operation that calls `function` on a batch's first item, without `vmap`."""
    operation = make_program_operation(name, function, make_inputs, needs, tolerance_factor)
    return replace(operation, function=lambda *arrays: function(*(x[0] for x in arrays)))


TERRAIN = make_program_operation("terrain_normals", _compute_normal, _load_terrain_patches)
KABSCH = make_program_operation("kabsch", _compute_kabsch_rotation, _make_point_pairs)
SQUARE_ROOT_KALMAN = make_program_operation(
    "square_root_kalman", jax.value_and_grad(_compute_square_root_likelihood), _make_tracks
)
LINEAX = make_program_operation(
    "lineax_solve",
    _solve_with_lineax,
    lambda random, n, k: (random(n, n) / n + np.eye(n, dtype=np.float32), random(n, k)),
    needs="lineax",
)
DIFFRAX = make_program_operation(
    "diffrax_stiff_ode",
    integrate_stiff_reactions,
    lambda random, n, k: (random(1, 1),),
    needs="diffrax",
)
VECCHIA = make_program_operation(
    "vecchia", _compute_vecchia_term, lambda random, n, k: (random(n, k), random(n, 1))
)
