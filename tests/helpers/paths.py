"""Every path from a `jaxshim.lapack` call to its arithmetic, behind one interface."""

import contextlib
import functools

import jax
import numpy as np
import pytest
from control import Scipy

from jaxshim import lapack
from jaxshim.cpu import settings
from jaxshim.gpu.runtime import team_launch

ALL = [
    *settings.list_instruction_sets(),  # that vector kernel, wherever it can run
    "library",  # LAPACK at every size
    pytest.param("jax", marks=pytest.mark.jax),  # the default route
    pytest.param("cupy", marks=pytest.mark.gpu),
    pytest.param("jax-gpu", marks=[pytest.mark.gpu, pytest.mark.jax]),
]
GPU_LIBRARY = pytest.param("cupy-library", marks=pytest.mark.gpu)  # or the route for large sizes
# The kernels for one matrix at a time, along its columns or its rows.
COLUMNS = [f"{name}-columns" for name in settings.list_instruction_sets()]
# The first three have several routes at most sizes on the GPU too. The lean one is for sizes whose
# workspace a 32-bit library cannot express.
WITH_GPU_ROUTES = [
    *ALL,
    *COLUMNS,
    "lean",
    pytest.param("cupy-jacobi", marks=pytest.mark.gpu),
    GPU_LIBRARY,
]
# Each is a fixture that runs a test on these paths.
FIXTURES = {
    "lapack": ALL,
    "solver": WITH_GPU_ROUTES,  # for QR, eigh and SVD
    "route": [*ALL, GPU_LIBRARY],  # for a routine with two on the GPU
    "eliminator": [*ALL, *COLUMNS],  # for LU and the solves
    "reducer": [*ALL, *COLUMNS, GPU_LIBRARY],
}
# If SciPy fails a test, the test is incorrect.
FIXTURES |= {f"{name}_or_control": [*names, "scipy"] for name, names in FIXTURES.items()}


def get_path_kind(name):
    """Return the kind of the path `name`. Paths of one kind share their source code.

    Return None for the control, and for a path that only forwards to another.
    """
    if name in settings.list_instruction_sets():
        return "lanes"
    if name in COLUMNS:
        return "columns"
    return None if name in ("jax", "jax-gpu", "scipy") else name


class Path:
    """Moves the arguments to a device and the results back. Inputs must not change."""

    def __init__(self, name, put=np.array, get=np.asarray):
        self.name, self._put, self._get = name, put, get

    def __getattr__(self, function):
        return functools.partial(self.call, getattr(lapack, function))

    def call(self, function, *arguments, **options):
        moved = [self._put(x) if isinstance(x, np.ndarray) else x for x in arguments]
        results = function(*moved, **options)
        for before, after in zip(arguments, moved, strict=True):
            if isinstance(before, np.ndarray):
                assert self._get(after).tobytes() == before.tobytes()
        return jax.tree.map(self._get, results)


@contextlib.contextmanager
def force_cpu_route(route, instruction_set=None):
    before = settings.get_instruction_set()
    settings.force_route(route)
    settings.select_instruction_set(instruction_set or before)
    try:
        yield
    finally:
        settings.force_route(None)
        settings.select_instruction_set(before)


@contextlib.contextmanager
def force_gpu_route(route, team=0):
    team_launch.force_route(route, team)
    try:
        yield
    finally:
        team_launch.force_route(None)


@contextlib.contextmanager
def select_path(name):
    if name == "scipy":
        yield Scipy()
    elif name.startswith("cupy"):
        import cupy

        with force_gpu_route(name.partition("-")[2] or "kernel"):
            yield Path(name, cupy.asarray, cupy.asnumpy)
    elif name.startswith("jax"):
        device = jax.devices("gpu" if name == "jax-gpu" else "cpu")[0]
        with jax.default_device(device):
            yield Path(name, lambda x: jax.device_put(x.copy(), device))
    elif name in ("library", "lean"):
        with force_cpu_route(name):
            yield Path(name)
    else:
        instruction_set, _, route = name.partition("-")
        with force_cpu_route(route or "kernel", instruction_set):
            yield Path(name)
