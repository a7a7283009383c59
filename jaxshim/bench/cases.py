"""The shapes that are timed."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxshim.bench import estimation, programs, structured
from jaxshim.bench.applications import (
    communications,
    control,
    dynamics,
    fitting,
    inference,
    quantum,
    robotics,
)
from jaxshim.bench.operations import (
    CHOLESKY,
    EIG,
    EIGH,
    GETRF,
    HESSENBERG,
    INVERSE,
    LEFT_SOLVE,
    LU,
    PIVOTS,
    POTRF,
    QR,
    R_OF_QR,
    REDUCED_QR,
    REDUCED_SVD,
    SCHUR,
    SINGULAR_VALUES,
    SOLVE,
    SVD,
    TRIANGULAR_SOLVE,
    TRIDIAGONAL,
    TRIDIAGONAL_SOLVE,
    TRSM,
    UPDATE_VS_COPY,
    UPDATE_VS_REFACTORING,
    UPDATE_VS_SCAN,
    UPDATE_VS_STOCK,
    UPPER_CHOLESKY,
    Array,
    Operation,
    wrap_in_scan,
)

BATCH_ENTRIES = {"cpu": 2**20, "gpu": 2**24}
DISTINCT_ENTRIES = 2**20  # a larger batch repeats its matrices
MAX_EIGH_BATCH = 2**24 // 9  # stock JAX on a GPU runs this many, but fails at 2**22
HEADLINE_OPERATIONS = (CHOLESKY, LU, TRIANGULAR_SOLVE, QR, EIGH, SVD, SOLVE, INVERSE)
REAL = ("float32", "float64")
COMPLEX = ("complex64", "complex128")
PROGRAM_SUITES = ("programs", "applications")
GPU_BATCH_SCALE = 16  # of the batches in PROGRAM_SUITES


@dataclass(frozen=True)
class Case:
    suite: str
    operation: Operation
    dtype: str
    batch: int
    n: int
    k: int  # columns of the matrix, or right-hand sides of a solve, or vectors of an update

    @property
    def name(self) -> str:
        return f"{self.operation.name} {self.dtype} {self.batch}x{self.n}x{self.k}"

    @property
    def is_full_batch(self) -> bool:
        is_usual = self.k == _get_default_k(self.operation, self.n) and self.batch > 10
        return is_usual and self.suite != "batches"

    @contextmanager
    def configure_jax(self) -> Iterator[None]:
        """Set the JAX options that this case runs with, for the current thread.

        Single-precision applications run with x64 disabled, or their libraries would use float64.
        """
        is_x64_enabled = self.suite != "applications" or np.finfo(self.dtype).bits == 64
        with jax.enable_x64(is_x64_enabled), jax.default_matmul_precision("highest"):
            yield

    def make_inputs(self) -> tuple[Array, ...]:
        generator = np.random.default_rng(0)
        distinct = min(
            self.batch, 1 + DISTINCT_ENTRIES // (self.n * (self.k if self.k > 1 else self.n))
        )

        def draw_matrices(rows: int, columns: int) -> Array:
            parts = 2 if self.dtype in COMPLEX else 1
            real_dtype: np.dtype[Any] = np.finfo(self.dtype).dtype
            values = generator.standard_normal((distinct, rows, columns * parts), real_dtype)
            return np.asarray(values).view(self.dtype)

        inputs = self.operation.make_inputs(draw_matrices, self.n, self.k)
        return tuple(x.take(np.arange(self.batch), axis=0, mode="wrap") for x in inputs)


def _get_default_k(operation: Operation, n: int) -> int:
    return 1 if operation is SOLVE else n


def generate_cases(platform: str) -> Iterator[Case]:
    entries = BATCH_ENTRIES[platform]
    for operation in HEADLINE_OPERATIONS:
        for dtype in REAL + COMPLEX:
            suite = "headline" if dtype in REAL else "complex"
            for n in (3, 4, 8, 16, 32):
                yield Case(
                    suite, operation, dtype, entries // n**2, n, _get_default_k(operation, n)
                )
    for operation in HEADLINE_OPERATIONS:
        for dtype in REAL:
            for n in (2, 5, 6, 9, 12, 17, 24, 31):
                batch = min(entries // n**2, MAX_EIGH_BATCH if operation is EIGH else entries)
                yield Case("between", operation, dtype, batch | 1, n, _get_default_k(operation, n))
    for operation in (QR, SVD):
        for dtype in REAL:
            for n, k in [(12, 6), (6, 12)]:
                yield Case("between", operation, dtype, entries // (n * k), n, k)
    largest = 4096 if platform == "gpu" else 2048
    yield from _generate_square_extreme_cases(entries, largest)
    yield from _generate_other_extreme_cases(entries, largest)
    yield from _generate_eig_and_reduction_cases(platform)
    yield from _generate_update_cases(entries, platform)
    yield from _generate_tridiagonal_cases()
    yield from _generate_structured_cases(platform)
    yield from _generate_batch_cases(platform)
    yield from _generate_bandwidth_cases(entries)
    yield from _generate_program_cases(platform)
    yield from _generate_application_cases(platform)


def find_case(name: str, platform: str = "cpu") -> Case:
    """Return the first case for `platform` whose name, or whose operation's name, is `name`."""
    for case in generate_cases(platform):
        if name in (case.name, case.operation.name):
            return case
    raise ValueError(f"no case for platform {platform!r} is named {name!r}")


@contextmanager
def load_case(
    name: str, platform: str = "cpu"
) -> Iterator[tuple[Callable[..., Any], tuple[Array, ...]]]:
    """Yield the unjitted function and the arguments of case `name`, with its JAX options set."""
    case = find_case(name, platform)
    with case.configure_jax():
        yield case.operation.function, case.make_inputs()


def _generate_batch_cases(platform: str) -> Iterator[Case]:
    for operation in HEADLINE_OPERATIONS:
        sweep = [(batch, 4) for batch in (1, 17, 300, 10**4, 10**6)]
        for batch, n in sweep + [(batch, 16) for batch in (2, 17, 300)]:
            yield Case("batches", operation, "float32", batch, n, _get_default_k(operation, n))
        steps = 100 if platform == "gpu" else 1000
        for n in (3, 12):
            yield Case(
                "batches",
                wrap_in_scan(operation),
                "float32",
                steps,
                n,
                _get_default_k(operation, n),
            )
    for operation in (QR, EIGH, SVD, TRIDIAGONAL) if platform == "cpu" else ():
        for dtype in REAL:  # too few for the lanes, and enough to contend for LAPACK's lock
            for batch, n in [(4, 64), (8, 96), (16, 128), (16, 192)]:
                yield Case("batches", operation, dtype, batch, n, n)


def _generate_structured_cases(platform: str) -> Iterator[Case]:
    for operation in structured.OPERATIONS + structured.SLOW_OPERATIONS:
        name, is_slow = operation.name, operation in structured.SLOW_OPERATIONS
        if platform == "gpu":
            operation = replace(
                operation, baseline=structured.GPU_BASELINES.get(name, operation.baseline)
            )
        for dtype, n in itertools.product(REAL, (3, 4, 8, 16, 32)):
            batch = 2048 // n if is_slow else BATCH_ENTRIES[platform] // n**2
            if platform == "gpu" and name in structured.SLOW_ON_GPU:
                batch = 2**16 // n**2
            elif platform == "gpu" and name in ("solve_sylvester", "solve_continuous_lyapunov"):
                batch = 4 * BATCH_ENTRIES[platform] // n**4  # for the baseline's dense systems
            yield Case("structured", operation, dtype, batch, n, n)


def _generate_bandwidth_cases(entries: int) -> Iterator[Case]:
    """Yield cases of about 4 * `entries` entries, so that the call overhead is negligible."""
    for operation in (POTRF, GETRF, TRSM):
        for dtype in REAL:
            for n in (3, 4, 8, 16):
                yield Case("floors", operation, dtype, 4 * entries // n**2, n, n)


def _generate_program_cases(platform: str) -> Iterator[Case]:
    scale = GPU_BATCH_SCALE if platform == "gpu" else 1
    yield Case("programs", programs.TERRAIN, "float32", programs.TERRAIN_POINTS, 9, 3)
    yield Case("programs", programs.KABSCH, "float32", 50_000 * scale, 8, 3)
    yield Case("programs", programs.SQUARE_ROOT_KALMAN, "float64", 256 * scale, 50, 3)
    yield Case("programs", programs.LINEAX, "float32", 20_000 * scale, 8, 1)
    yield Case("programs", programs.DIFFRAX, "float64", 512 * scale, 3, 3)
    yield Case("programs", programs.VECCHIA, "float64", 5000 * scale, 21, 2)
    for program, batch, n, k in [
        *((estimation.KALMAN, 2000, n, 50) for n in (4, 8, 16)),
        *((estimation.KALMAN_GRADIENT, 2000, n, 50) for n in (4, 8)),
        *((programs.VECCHIA, 10_000, neighbours + 1, 2) for neighbours in (10, 30)),
        (estimation.RICCATI, 1000, 8, 3),
        (estimation.EXPM, 10_000, 4, 4),
        (estimation.PINV_GRADIENT, 10_000, 6, 4),
        (estimation.DYNAMAX, 1000, 6, 50),
        (estimation.DYNAMAX_GRADIENT, 1000, 6, 50),
    ]:
        yield Case("programs", program, "float32", batch * scale, n, k)
    if platform == "gpu":  # a batch that leaves most of the device idle, and one that fills it
        for batch, n in [(2048, 4), (2048, 8), (2048, 16), (65536, 4), (65536, 8)]:
            yield Case("programs", estimation.KALMAN, "float32", batch, n, 50)
    for n in (4, 8):
        yield Case("programs", estimation.ONE_KALMAN, "float32", 1, n, 5000)


def _generate_application_cases(platform: str) -> Iterator[Case]:
    scale = GPU_BATCH_SCALE if platform == "gpu" else 1
    for operation, dtype, batch, n, k in [
        (robotics.ARM, "float32", 256, 7, 10),
        (robotics.QUADRUPED, "float32", 256, 8, 10),
        (inference.NUTS_CHAINS, "float64", 64, 4, 30),
        (dynamics.LORENZ, "float64", 2000, 3, 1),
        (quantum.FIDELITY_GRADIENT, "complex64", 256, 4, 20),
        (communications.MIMO_DETECTION, "complex64", 20_000, 8, 4),
        (inference.NOISE_FILTER, "float32", 2000, 4, 50),
        (fitting.BUNDLE_ADJUSTMENT, "float32", 20_000, 9, 2),
        (control.ILQR, "float32", 500, 4, 40),
        (inference.HMM_GRADIENT, "float32", 500, 6, 200),
        (fitting.CURVE_FIT, "float64", 2000, 40, 5),
    ]:
        yield Case("applications", operation, dtype, batch * scale, n, k)
    if platform == "cpu":
        yield Case("applications", inference.ONE_NUTS_CHAIN, "float64", 1, 4, 30)
        yield Case("applications", robotics.ONE_ARM, "float32", 1, 7, 200)
        yield Case("applications", control.ONE_ILQR, "float64", 1, 4, 40)
        yield Case("applications", dynamics.ONE_ROBERTSON, "float64", 1, 3, 3)


def _generate_eig_and_reduction_cases(platform: str) -> Iterator[Case]:
    """Yield the eig, Schur and reduction cases for `platform`.

    On a GPU, stock JAX lacks two of these, and would take seconds for the default batch size.
    """
    entries = 2**16 if platform == "gpu" else BATCH_ENTRIES[platform]
    for operation in (EIG, TRIDIAGONAL) + ((SCHUR, HESSENBERG) if platform == "cpu" else ()):
        for dtype in REAL:
            for n in (3, 4, 8, 16, 32):
                yield Case("headline", operation, dtype, entries // n**2, n, n)
        for dtype in COMPLEX:
            for n in (4, 17):
                yield Case("between", operation, dtype, entries // n**2 | 1, n, n)
        for dtype in REAL:
            for batch, n in [(1, 3), (1, 32), (1, 64), (1, 128), (1, 512), (16, 64), (4, 256)]:
                yield Case("extremes", operation, dtype, batch, n, n)


def _generate_update_cases(entries: int, platform: str) -> Iterator[Case]:
    """Yield the Cholesky update cases for `platform`, with `entries` entries in a full batch.

    On the CPU, stock JAX's update takes minutes to compile at the larger sizes.
    """
    for dtype in REAL:
        for n in (512, 4096):
            yield Case("updates", UPDATE_VS_REFACTORING, dtype, 1, n, 1)
        for n in (3, 32, 512, 4096) if platform == "gpu" else (3, 16):
            yield Case("updates", UPDATE_VS_STOCK, dtype, 1, n, 1)
        for n in (12, 64):
            yield Case("updates", UPDATE_VS_SCAN, dtype, entries // n**2, n, 1)
        for n in (3, 4, 8, 12, 16, 24, 32, 64, 128):
            yield Case("updates", UPDATE_VS_COPY, dtype, entries // n**2, n, 1)


def _generate_tridiagonal_cases() -> Iterator[Case]:
    shapes = [(BATCH_ENTRIES["cpu"] // n, n, 1) for n in (16, 128, 1024)]
    shapes += [(1, 16, 1), (1, 1024, 1), (3, 128, 1), (1, 10**6, 1), (1, 128, 128), (256, 64, 16)]
    for dtype in REAL:
        for batch, n, k in shapes:
            yield Case("tridiagonal", TRIDIAGONAL_SOLVE, dtype, batch, n, k)


def _generate_square_extreme_cases(entries: int, largest: int) -> Iterator[Case]:
    for operation in HEADLINE_OPERATIONS:
        last = largest // 2 if operation in (EIGH, SVD) else largest  # these take seconds
        single = [(1, n) for n in sorted({3, 16, 32, 64, 128, 256, 512, 1024, last})]
        few = [(3, 32), (300, 32), (10, 8), (10, 24), (10, 48), (10, 64), (10, 96), (4, 512)]
        above_small_kernels = [(entries // n**2, n) for n in (33, 48, 64, 96, 128, 256)]
        if operation is SVD:  # stock JAX on a GPU runs these sequentially, in milliseconds each
            above_small_kernels = [(min(b, 2**13 // n), n) for b, n in above_small_kernels]
        for dtype in REAL:
            for batch, n in single + few + above_small_kernels:
                yield Case("extremes", operation, dtype, batch, n, _get_default_k(operation, n))
        for dtype in COMPLEX:
            for batch, n in [(1, 3), (10, 48), (1, 512), *above_small_kernels[::2]]:
                yield Case("extremes", operation, dtype, batch, n, _get_default_k(operation, n))


def _generate_other_extreme_cases(entries: int, largest: int) -> Iterator[Case]:
    single_thin = [(1, 40_000, 50), (1, 50, 2000), (1, 200_000, 3)]
    for operation in (QR, SVD):
        yield Case("extremes", operation, "float32", 1, 600, 3)
    if entries == BATCH_ENTRIES["gpu"]:
        yield Case("extremes", SVD, "float32", 512, 64, 64)
        yield Case("extremes", REDUCED_QR, "float32", 10_000, 256, 32)
    for operation in (REDUCED_QR, REDUCED_SVD, SINGULAR_VALUES):
        for batch, n, k in [(1000, 12, 6), (128, 256, 32), (64, 1000, 3), *single_thin]:
            yield Case("extremes", operation, "float32", batch, n, k)
    for batch, n, k in [(1000, 12, 6), (1, 128, 128), (1, 512, 512), *single_thin]:
        yield Case("extremes", R_OF_QR, "float32", batch, n, k)
    for batch, n in [(64, 64), (1, 128), (1, 1024)]:
        yield Case("extremes", UPPER_CHOLESKY, "float32", batch, n, n)
    for n in (16, 48, 64, 128):  # in a loop, dispatch overhead cannot mask a slowdown
        yield Case("extremes", wrap_in_scan(LEFT_SOLVE), "float32", 100, n, 1)
        yield Case("extremes", wrap_in_scan(LU), "float64", 100, n, n)
    for batch, n, k in [(entries // 72, 12, 6), (1, 2000, 50), (1, 40_000, 50), (1, 50, 2000)]:
        # Stock JAX on a GPU factors non-square matrices serially, far too slowly for a batch.
        yield Case("extremes", LU, "float32", min(batch, 2000), n, k)
    yield Case("extremes", LU, "float64", 1, 50, 2000)
    yield Case("extremes", LEFT_SOLVE, "float64", 1, largest, largest)
    solves = [(entries // n**2, n, 1) for n in (3, 32, 128)]
    solves += [(1, largest, k) for k in (1, 8, largest)] + [(1, 3, 100_000), (1, 100, 100)]
    for batch, n, k in solves:
        yield Case("extremes", LEFT_SOLVE, "float32", batch, n, k)
    for operation in (LEFT_SOLVE, TRIANGULAR_SOLVE):
        for n, k in [(3, 256), (9, 2304), (64, 10_000), (512, 8192)]:
            yield Case("extremes", operation, "float64", 1, n, k)
        yield Case("extremes", operation, "float64", 50, 12, 1000)
    for batch, n in [(1, 4096), (entries // 16, 8), (entries // 2**14, 1024)]:
        yield Case("extremes", PIVOTS, "float32", batch, n, n)
