"""Maps the slope and the roughness of a terrain, with NumPy's linalg and then with jaxshim's.

No JAX is involved. A plane is fitted to the points around each one: the eigenvector of their 3x3
covariance with the least eigenvalue is its normal, and that eigenvalue is their scatter about it.
The terrain is the Jacksboro fault in Tennessee, from Matplotlib's sample data.
"""

import argparse
import timeit
from pathlib import Path
from types import ModuleType

import numpy as np
from figures import save_figure
from matplotlib import cbook
from matplotlib.figure import Figure

from jaxshim import linalg

METRES_PER_DEGREE = 111_195


def read_covariances() -> np.ndarray:
    """Return the covariance of east, north and height, in m², over each 3x3 neighbourhood."""
    model = cbook.get_sample_data("jacksboro_fault_dem.npz")
    row, column = np.indices(model["elevation"].shape) * METRES_PER_DEGREE
    east = column * model["dx"] * np.cos(np.radians(model["ymin"]))
    points = np.stack([east, row * -model["dy"], model["elevation"]], -1)
    patches = np.lib.stride_tricks.sliding_window_view(points, (3, 3), (0, 1))
    offsets = patches.reshape(*patches.shape[:3], 9)
    offsets = offsets - offsets.mean(-1, keepdims=True)
    return offsets @ offsets.mT / 9


def compute_slope_and_roughness(linalg: ModuleType, covariances: np.ndarray) -> np.ndarray:
    values, vectors = linalg.eigh(covariances)
    east, north, up = np.moveaxis(vectors[..., 0], -1, 0)
    slope = np.degrees(np.arctan2(np.hypot(east, north), abs(up)))
    return np.stack([slope, np.sqrt(abs(values[..., 0]))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("terrain_roughness.png"))
    output, covariances, maps = parser.parse_args().output, read_covariances(), []
    print(f"{covariances[..., 0, 0].size:,} points, a 3x3 eigh for each")
    for module in (np.linalg, linalg):
        times = timeit.repeat(
            lambda m=module: compute_slope_and_roughness(m, covariances), number=1
        )
        print(f"{module.__name__:<15}{1000 * min(times):6.1f} ms")
        maps.append(compute_slope_and_roughness(module, covariances))
    print(f"largest difference: {abs(maps[0] - maps[1]).max():.1e}")

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    titles = ("slope, in degrees", "roughness, in metres")
    for panel, title, picture in zip(figure.subplots(1, 2), titles, maps[1], strict=True):
        figure.colorbar(panel.imshow(picture, cmap="magma"))
        panel.set(title=title, xticks=[], yticks=[])
    save_figure(figure, output)


if __name__ == "__main__":
    main()
