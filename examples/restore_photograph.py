"""Restores a photograph from a tenth of its pixels, with stock JAX and then with jaxshim.

The program is plain JAX and knows nothing of jaxshim. For each pixel it fits a Gaussian process to
the nearest known ones: a few steps of gradient ascent on the likelihood stretch the covariance
along the local edge. The fitted process then predicts the pixel.
"""

import argparse
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from matplotlib import cbook
from PIL import Image, ImageOps
from scipy.spatial import KDTree

import jaxshim

LONGEST_SIDE = 320  # so that stock JAX takes seconds, and not minutes
KNOWN_FRACTION = 0.1
NEIGHBOURS = 10
STEPS = 8


def compute_covariance(stretch: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    differences = (a @ stretch)[:, None] - b @ stretch
    return 1 / (1 + (differences**2).sum(-1))


def factor_covariance(stretch: jax.Array, positions: jax.Array) -> jax.Array:
    return jnp.linalg.cholesky(
        compute_covariance(stretch, positions, positions) + jnp.eye(len(positions)) / 50
    )


def compute_log_likelihood(
    stretch: jax.Array, positions: jax.Array, colours: jax.Array
) -> jax.Array:
    """Return the log-likelihood per value of `colours`, at the maximum-likelihood variance."""
    root = factor_covariance(stretch, positions)
    whitened = solve_triangular(root, colours, lower=True)
    return -jnp.log((whitened**2).mean() + 1e-4) / 2 - jnp.log(jnp.diag(root)).mean()


def predict_colour(positions: jax.Array, colours: jax.Array) -> jax.Array:
    """Return the colour at the origin, predicted from `colours` at `positions`."""
    mean = colours.mean(0)

    def run_ascent_step(_: int, stretch: jax.Array) -> jax.Array:
        return stretch + 0.1 * jax.grad(compute_log_likelihood)(stretch, positions, colours - mean)

    stretch = jax.lax.fori_loop(0, STEPS, run_ascent_step, jnp.eye(2) * 0.6)
    weights = cho_solve((factor_covariance(stretch, positions), True), colours - mean)
    return mean + compute_covariance(stretch, jnp.zeros((1, 2)), positions)[0] @ weights


def find_neighbourhoods(
    photograph: np.ndarray, is_known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the relative positions and the colours of each pixel's nearest known pixels."""
    pixels, known = np.argwhere(np.ones_like(is_known)), np.argwhere(is_known)
    _, nearest = KDTree(known).query(pixels, NEIGHBOURS)
    positions = (known[nearest] - pixels[:, None]) * KNOWN_FRACTION**0.5
    return positions.astype(np.float32), photograph[is_known][nearest]


def read_photograph(path: Path) -> np.ndarray:
    with Image.open(path) as file:
        upright = ImageOps.exif_transpose(file)
    if upright.mode.startswith("I;16"):  # converting would clip it
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    small = upright.convert("RGB")
    small.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return np.asarray(small, np.float32) / 255


def main() -> None:
    sample = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photograph", nargs="?", type=Path, default=sample)
    parser.add_argument("--output", type=Path, default=Path("restored.png"))
    arguments = parser.parse_args()
    try:
        photograph = read_photograph(arguments.photograph)
    except (OSError, Image.DecompressionBombError) as error:
        sys.exit(f"Cannot read {arguments.photograph} as a picture: {error}")
    if arguments.output.exists() and arguments.output.samefile(arguments.photograph):
        sys.exit(f"{arguments.output} is the photograph itself; choose another --output")
    height, width, _ = photograph.shape
    is_known = np.random.default_rng(0).random((height, width)) < KNOWN_FRACTION
    if is_known.sum() < NEIGHBOURS:
        sys.exit(f"{arguments.photograph} is too small, at {width} x {height} pixels")
    print(f"Fitting {width} x {height} Gaussian processes on {jax.devices()[0].device_kind}")

    colours = jaxshim.compare(jax.vmap(predict_colour), *find_neighbourhoods(photograph, is_known))
    restored = np.reshape(colours, photograph.shape).clip(0, 1)
    pair = np.hstack([photograph * is_known[..., None], restored])
    try:
        Image.fromarray((pair * 255).round().astype(np.uint8)).save(arguments.output)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot write {arguments.output}: {error}")
    print(f"Wrote {arguments.output}: the known pixels, and the restored photograph")


if __name__ == "__main__":
    main()
