"""Finds the surface normals of a terrain, with stock JAX and then with jaxshim.

The program is plain JAX and knows nothing of jaxshim. As for a point cloud, it fits a plane
to the points around each one: the normal is the eigenvector of their 3x3 covariance with the
least eigenvalue. The terrain is the Jacksboro fault in Tennessee, from Matplotlib's sample data.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from figures import save_figure
from matplotlib import cbook
from matplotlib.figure import Figure

import jaxshim

METRES_PER_DEGREE = 111_195
SUN = np.array([-0.5, 0.5, 0.5**0.5])  # east, north, up


@jax.jit
def compute_normals(points: jax.Array) -> jax.Array:
    """Return the normal at each interior point of the grid `points`, from its 3x3 neighbourhood."""
    rows, columns = points.shape[0] - 2, points.shape[1] - 2
    centres = points[1:-1, 1:-1]
    offsets = [points[i : i + rows, j : j + columns] - centres for i in range(3) for j in range(3)]
    mean = sum(offsets) / len(offsets)
    covariance = sum((x - mean)[..., :, None] * (x - mean)[..., None, :] for x in offsets)
    normal = jnp.linalg.eigh(covariance).eigenvectors[..., 0]
    return normal * jnp.sign(normal[..., 2:])  # upwards


def read_terrain() -> np.ndarray:
    """Return east, north and height of each point, in metres. The first row is the northernmost."""
    model = cbook.get_sample_data("jacksboro_fault_dem.npz")
    height = model["elevation"]
    row, column = np.indices(height.shape)
    east = column * model["dx"] * METRES_PER_DEGREE * np.cos(np.radians(model["ymin"]))
    north = row[::-1] * model["dy"] * METRES_PER_DEGREE
    return np.stack([east, north, height], axis=-1, dtype=np.float32)


def draw_terrain(points: np.ndarray, normal: np.ndarray) -> Figure:
    figure = Figure(figsize=(12, 4.8), layout="constrained")
    extent = (0, points[..., 0].max() / 1000, 0, points[..., 1].max() / 1000)
    pictures = {
        "height": (points[..., 2], "terrain"),
        "normals as colours": (np.clip((normal + 1) / 2, 0, 1), None),
        "lit from the north-west": (normal @ SUN, "grey"),
    }
    for panel, (title, (picture, colours)) in zip(
        figure.subplots(1, 3), pictures.items(), strict=True
    ):
        panel.imshow(picture, cmap=colours, extent=extent)
        panel.set(title=title, xlabel="km")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("terrain_normals.png"))
    output = parser.parse_args().output
    points = read_terrain()
    grid = jnp.asarray(points)
    rows, columns, _ = grid.shape
    print(f"{columns} x {rows} points, a 3x3 eigh for each, on {grid.device.device_kind}")

    save_figure(draw_terrain(points, np.asarray(jaxshim.compare(compute_normals, grid))), output)


if __name__ == "__main__":
    main()
