"""Times `jaxshim.linalg` against NumPy and PyTorch, or on a GPU against CuPy and PyTorch."""

import argparse
import functools
import importlib.util
import statistics
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxshim import linalg
from jaxshim.bench.timing import SAMPLE_SECONDS, Workload, time_alternately
from jaxshim.cpu.settings import get_thread_limit

ENTRIES, SIZES = 2**20, (3, 4, 8, 16, 32)
REPEATS_ON_GPU = 16
DEFINITE = ("cholesky", "eigh", "eigvalsh", "solve_triangular", "cho_solve", "det")
WITH_SIDES = ("solve", "lstsq", "solve_triangular", "cho_solve")
IN_NUMPY = (
    "cholesky det slogdet eigh eigvalsh inv solve qr svd svdvals pinv matrix_rank eig eigvals cond"
)
NOT_BATCHED_IN_CUPY = ("matrix_rank",)
NAMES = [*IN_NUMPY.split(), "lstsq", "solve_triangular", "cho_solve", "expm"]


def make_inputs(name: str, batch: tuple[int, ...], n: int, dtype: str) -> list[Any]:
    random = functools.partial(np.random.default_rng(0).standard_normal, dtype=dtype)
    a = random((*batch, n, n)) / n**0.5
    a = (a + a.mT) / 16 + np.eye(n, dtype=dtype) if name in DEFINITE else a
    a += 2 * np.eye(n, dtype=dtype) * (name in ("inv", "solve"))  # which raise if one is singular
    return [a, random((*batch, n, 1))] if name in WITH_SIDES else [a]


def get_jaxshim_function(name: str) -> Callable[..., Any]:
    if name == "cho_solve":
        return lambda c, b: linalg.cho_solve((c, False), b)
    return getattr(linalg, name)  # type: ignore[no-any-return]


class Platform(NamedTuple):
    name: str
    xp: Any
    wait: Callable[[Any], object]

    @classmethod
    def from_name(cls, name: str) -> "Platform":
        if name == "cpu":
            return cls(name, np, id)
        import cupy

        return cls(name, cupy, lambda _: cupy.cuda.Device().synchronize())

    def make_device_inputs(self, name: str, n: int, dtype: str) -> list[Any]:
        repeats = (1 if self.name == "cpu" else REPEATS_ON_GPU, 1, 1)
        arrays = make_inputs(name, (ENTRIES // n**2,), n, dtype)
        return [self.xp.tile(self.xp.asarray(x), repeats) for x in arrays]


def find_baselines(
    platform: Platform, name: str
) -> dict[str, tuple[Callable[..., Any], Callable[[Any], Any]]]:
    """Return each baseline library's function for `name`, and its array conversion function."""
    xp, found = platform.xp, {}
    if name in IN_NUMPY.split() and not (xp is not np and name in NOT_BATCHED_IN_CUPY):
        function = getattr(xp.linalg, name, functools.partial(xp.linalg.svd, compute_uv=False))
        found["NumPy" if xp is np else "CuPy"] = function, xp.asarray
    if not importlib.util.find_spec("torch"):
        return found
    import torch

    torch.set_num_threads(get_thread_limit())
    function = {
        "solve_triangular": functools.partial(torch.linalg.solve_triangular, upper=True),
        "cho_solve": lambda c, b: torch.cholesky_solve(b, c, upper=True),
        "expm": torch.linalg.matrix_exp,
    }.get(name) or getattr(torch.linalg, name)
    return {**found, "PyTorch": (function, torch.as_tensor)}


def measure_speedups(platform: Platform, name: str, n: int, dtype: str) -> dict[str, float]:
    """Return each baseline's time divided by jaxshim's, for the function `name` at order `n`.

    A baseline is timed on a prefix of the batch that lasts one or two sampling periods.
    """
    inputs, workloads = platform.make_device_inputs(name, n, dtype), {}
    for baseline, (function, put) in find_baselines(platform, name).items():

        def make_prefix_workload(count: int, function: Any = function, put: Any = put) -> Workload:
            start = functools.partial(function, *(put(x[:count]) for x in inputs))
            return Workload(start, platform.wait, min(count / len(inputs[0]), 1))

        count, seconds = 16, min(make_prefix_workload(16).measure_seconds() for _ in range(2))
        while count < len(inputs[0]) and seconds < SAMPLE_SECONDS:
            more = int(count * min(2 * SAMPLE_SECONDS / seconds, 16))
            try:
                count, seconds = (
                    more,
                    min(make_prefix_workload(more).measure_seconds() for _ in range(2)),
                )
            except RuntimeError:  # cuSOLVER rejects some large batches
                break
        workloads[baseline] = make_prefix_workload(count)
    ours = Workload(functools.partial(get_jaxshim_function(name), *inputs), platform.wait)
    ours.measure_seconds()
    first, *others = workloads.items()
    times = time_alternately(dict([first, ("jaxshim", ours), *others]), platform.name)
    return {baseline: times[baseline] / times["jaxshim"] for baseline in workloads}


def measure_call_latency(name: str) -> str:
    inputs = make_inputs(name, (), 3, "float64")
    calls = [functools.partial(getattr(module, name), *inputs) for module in (linalg, np.linalg)]
    rounds = [[timeit.timeit(call, number=1000) * 1000 for call in calls] for _ in range(15)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    return f"one 3x3: {ours:.1f} us, {ours / theirs:.2f} of NumPy's time"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help="of functions (default: all)")
    parser.add_argument("--platform", choices=["cpu", "gpu"], default="cpu")
    arguments = parser.parse_args()
    platform = Platform.from_name(arguments.platform)
    print("The baseline's time over jaxshim's, in float32/float64, at n =", *SIZES)
    every: dict[str, list[float]] = {}
    for name in (x for x in arguments.names if find_baselines(platform, x)):
        cells = [
            measure_speedups(platform, name, n, dtype)
            for n in SIZES
            for dtype in ("float32", "float64")
        ]
        for baseline in cells[0]:
            row = [cell[baseline] for cell in cells]
            every.setdefault(baseline, []).extend(row)
            pairs = "".join(
                f" {x:5.1f}/{y:<5.1f}" for x, y in zip(row[::2], row[1::2], strict=True)
            )
            latency = measure_call_latency(name) if baseline == "NumPy" else ""
            mean = statistics.geometric_mean(row)
            print(f"{name:<17}{baseline:<8}{pairs} mean {mean:4.1f}  {latency}")
    for baseline, row in every.items():
        print(
            f"{baseline}: {statistics.geometric_mean(row):.1f}x as a mean, lowest {min(row):.2f}x"
        )


if __name__ == "__main__":
    main()
