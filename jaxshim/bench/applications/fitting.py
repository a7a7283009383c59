"""Nonlinear least squares: bundle adjustment, and curve fits with optimistix."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxshim.bench.operations import Array, Random
from jaxshim.bench.programs import MINIMIZER_TOLERANCE_FACTOR, make_program_operation

_NOMINAL_CAMERA = (0.3, -0.2, 0.4, 0, 0, -8, 1.5, 0, 0)
_NOMINAL_CURVE = (2.0, 0.5, 3.0, 0.3, 1.0)
CURVE_DURATION = 4


def _project_point(camera: jax.Array, point: jax.Array) -> jax.Array:
    """Return the image of `point`.

    `camera` holds a rotation vector, a translation, a focal length and two distortion coefficients.
    """
    angle = jnp.linalg.norm(camera[:3])
    axis, cosine = camera[:3] / angle, jnp.cos(angle)
    rotated = point * cosine + jnp.cross(axis, point) * jnp.sin(angle)
    local = rotated + axis * (axis @ point) * (1 - cosine) + camera[3:6]
    projected = -local[:2] / local[2]
    radius_squared = projected @ projected
    distortion = 1 + radius_squared * (camera[7] + camera[8] * radius_squared)
    image: jax.Array = camera[6] * distortion * projected
    return image


def _compute_normal_equations(camera: jax.Array, point: jax.Array, pixel: jax.Array) -> Any:
    """Return JᵀJ and Jᵀr for one observation, where J is the Jacobian with respect to `camera`."""
    jacobian = jax.jacfwd(_project_point)(camera, point)
    return jacobian.T @ jacobian, jacobian.T @ (_project_point(camera, point) - pixel)


def _make_observations(random: Random, n: int, k: int) -> tuple[Array, ...]:
    camera, point, pixel = (random(1, size)[:, 0] for size in (n, 3, k))
    return np.array(_NOMINAL_CAMERA, camera.dtype) + camera / 20, point, pixel / 5


def _evaluate_damped_cosine(parameters: Any, times: Any, xp: Any = jnp) -> Any:
    amplitude, decay, frequency, phase, offset = parameters
    return amplitude * xp.exp(-decay * times) * xp.cos(frequency * times + phase) + offset


def _fit_damped_cosine(values: jax.Array) -> Any:
    """Return the parameters that fit evenly spaced `values`, by Levenberg-Marquardt."""
    import optimistix

    times = jnp.linspace(0, CURVE_DURATION, len(values))

    def compute_residuals(parameters: jax.Array, values: jax.Array) -> Any:
        return _evaluate_damped_cosine(parameters, times) - values

    solver: Any = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8)
    guess = jnp.array(_NOMINAL_CURVE)
    return optimistix.least_squares(compute_residuals, solver, guess, args=values).value


def _make_curves(random: Random, point_count: int, parameter_count: int) -> tuple[Array]:
    parameters = np.array(_NOMINAL_CURVE)[:, None] * (1 + random(parameter_count, 1) / 10)
    times = np.linspace(0, CURVE_DURATION, point_count)
    values = _evaluate_damped_cosine(parameters.swapaxes(0, 1), times, np)
    return (values + random(1, point_count)[:, 0] / 50,)


BUNDLE_ADJUSTMENT = make_program_operation(
    "bundle_adjustment", _compute_normal_equations, _make_observations
)
CURVE_FIT = make_program_operation(
    "optimistix_lm", _fit_damped_cosine, _make_curves, "optimistix", MINIMIZER_TOLERANCE_FACTOR
)
