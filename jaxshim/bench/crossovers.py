"""Measures where each vector kernel stops beating its baseline, for cpu/runtime/crossovers.h.

Run with JAXSHIM_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1. Arguments, if any, name
the operations.
"""

import functools
import sys
import timeit
from collections.abc import Callable
from itertools import product

import numpy as np

from jaxshim import lapack
from jaxshim.bench.cases import COMPLEX, REAL, Case
from jaxshim.bench.operations import (
    CHOLESKY,
    EIG,
    EIGH,
    HESSENBERG,
    LU,
    QR,
    SCHUR,
    SOLVE,
    SVD,
    TRIANGULAR_SOLVE,
    TRIDIAGONAL,
    UPDATE_VS_COPY,
    Operation,
)
from jaxshim.cpu import settings

SIZES = (4, 8, 12, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 256)
ROUTINES: dict[Operation, Callable[..., object]] = {
    CHOLESKY: functools.partial(lapack.potrf, lower=True),
    LU: lapack.getrf,
    TRIANGULAR_SOLVE: functools.partial(lapack.trsm, 1),
    SOLVE: lapack.gesv,
    UPDATE_VS_COPY: lambda c, v, _: lapack.cholesky_update(c, v[..., :1], lower=True),
    QR: lambda a: lapack.orgqr(*lapack.geqrf(a)),
    EIGH: lapack.syevd,
    SVD: lapack.gesdd,
    EIG: lapack.geev,
    SCHUR: lapack.gees,
    HESSENBERG: lapack.gehrd,
    TRIDIAGONAL: functools.partial(lapack.sytrd, lower=True),
}
BY_COLUMNS = (LU, SOLVE, QR, EIGH, SVD, HESSENBERG, TRIDIAGONAL)


def list_route_pairs(operation: Operation) -> list[tuple[str, str]]:
    """Return the (candidate, baseline) route pairs of `operation`, as `force_route` names them."""
    if operation in BY_COLUMNS:
        return [("kernel", "columns"), ("columns", "library")]
    return [("kernel", "library")]


def measure_speedup(
    operation: Operation, dtype: str, n: int, candidate: str, baseline: str
) -> float:
    """Return the time of `baseline` divided by that of `candidate`, with every lane in use."""
    case = Case("crossovers", operation, dtype, 16 * (1 + 2**13 // n**2), n, n)
    call = functools.partial(ROUTINES[operation], *case.make_inputs())
    best = {baseline: np.inf, candidate: np.inf}
    for route in [*best] * (7 if n < 64 else 2):
        settings.force_route(route)
        best[route] = min(best[route], timeit.timeit(call, number=1))
    settings.force_route(None)
    return best[baseline] / best[candidate]


def main() -> None:
    print(f"{settings.get_instruction_set():<44}", *(f"{n:5}" for n in SIZES), " alone batched")
    for operation in (o for o in ROUTINES if o.name in sys.argv[1:] or len(sys.argv) == 1):
        for routes, (index, dtype) in product(
            list_route_pairs(operation), enumerate(REAL + COMPLEX)
        ):
            ratios = {n: measure_speedup(operation, dtype, n, *routes) for n in SIZES}
            lanes = settings.get_lane_count(index) if routes[0] == "kernel" else 1
            alone, batched = (
                max((n for n, ratio in ratios.items() if ratio >= needed), default=0)
                for needed in (lanes, 1)
            )
            label = f"{operation.name:<17} {dtype:<10} {'/'.join(routes):<15}"
            print(label, *(f"{ratio:5.1f}" for ratio in ratios.values()), f"{alone:6} {batched:7}")


if __name__ == "__main__":
    main()
