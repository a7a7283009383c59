"""The same operations in other Python libraries, each on its fastest path."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxshim.bench.mkl import Mkl
from jaxshim.bench.operations import (
    CHOLESKY,
    EIG,
    EIGH,
    INVERSE,
    LU,
    QR,
    SOLVE,
    SVD,
    TRIANGULAR_SOLVE,
    Array,
    Operation,
)
from jaxshim.bench.timing import Workload
from jaxshim.cpu.settings import get_thread_limit
from jaxshim.lapack import lu_pivots_to_permutation

# Takes the inputs and returns a call that is ready to be timed.
type Preparation = Callable[..., Callable[[], Any]]


class Peer(NamedTuple):
    operations: Mapping[Operation, Preparation]
    to_host: Callable[[Any], Array] = np.asarray
    finish: Callable[[Any], object] = id
    first_pivot: int = 0
    free_memory_pool: Callable[[], None] = lambda: None  # or stock JAX may run out of GPU memory

    def make_workload(self, operation: Operation, inputs: Sequence[Array], count: int) -> Workload:
        """Return the workload of `operation` on the first `count` matrices of `inputs`."""
        start = self.operations[operation](*(x[:count] for x in inputs))
        return Workload(start, self.finish, count / len(inputs[0]))

    def convert_results(self, operation: Operation, returned: Any) -> list[Array]:
        """Return `returned` in JAX's result format. This conversion is not timed."""
        results = [*map(self.to_host, returned if isinstance(returned, Sequence) else [returned])]
        if operation is LU:
            pivots = results[1].astype(np.int32) - self.first_pivot
            return [results[0], pivots, lu_pivots_to_permutation(pivots, pivots.shape[-1])]
        if operation is CHOLESKY:
            return [np.tril(results[0])]
        return results[::-1] if operation is EIGH else results


def find_peers(platform: str) -> tuple[dict[str, Peer], dict[str, str]]:
    """Return the available peers for `platform`, and the reason why each other is unavailable."""
    loaders: dict[str, Callable[[], Peer]] = (
        {
            "NumPy": _load_numpy,
            "SciPy": _load_scipy,
            "PyTorch": lambda: _load_torch("cpu"),
            "MKL": _load_mkl,
        }
        if platform == "cpu"
        else {"PyTorch": lambda: _load_torch("cuda"), "CuPy": _load_cupy}
    )
    peers, skipped = {}, {}
    for name, load in loaders.items():
        try:
            peers[name] = load()
        except ModuleNotFoundError:
            skipped[name] = "not installed"
        except (ImportError, OSError) as error:
            skipped[name] = str(error)
    return peers, skipped


def _make_preparations(
    put: Callable[[Array], Any], functions: Mapping[Operation, Callable[..., Any]]
) -> dict[Operation, Preparation]:
    def bind_inputs(function: Callable[..., Any], *inputs: Array) -> Callable[[], Any]:
        return functools.partial(function, *map(put, inputs))

    return {operation: functools.partial(bind_inputs, f) for operation, f in functions.items()}


def _get_numpy_style_functions(linalg: Any) -> dict[Operation, Callable[..., Any]]:
    operations = (CHOLESKY, QR, EIGH, SVD, SOLVE, INVERSE)
    return {operation: getattr(linalg, operation.name) for operation in operations}


def _load_numpy() -> Peer:
    return Peer(
        _make_preparations(np.asarray, _get_numpy_style_functions(np.linalg) | {EIG: np.linalg.eig})
    )


def _load_scipy() -> Peer:
    import scipy
    from scipy import linalg

    if np.lib.NumpyVersion(scipy.__version__) < "1.18.0":
        raise ImportError("before 1.18 it loops over most batches in Python")
    functions: dict[Operation, Callable[..., Any]] = _get_numpy_style_functions(linalg) | {
        CHOLESKY: functools.partial(linalg.cholesky, lower=True),
        LU: linalg.lu_factor,
        TRIANGULAR_SOLVE: lambda a, b, **options: (
            linalg.solve(a.mT, b.mT, assume_a="lower triangular", **options).mT
        ),
        SOLVE: functools.partial(linalg.solve, assume_a="general"),
        INVERSE: functools.partial(linalg.inv, assume_a="general"),
        EIG: linalg.eig,
    }
    unchecked = {key: functools.partial(f, check_finite=False) for key, f in functions.items()}
    return Peer(_make_preparations(np.asarray, unchecked))


def _load_torch(device: str) -> Peer:
    """Return the PyTorch peer for `device`.

    Its inputs are column-major, and the `_ex` functions do not wait for the status.
    """
    import torch
    from torch import linalg

    if device == "cuda" and not torch.cuda.is_available():
        raise ImportError("it was built with no GPU support")
    torch.set_num_threads(get_thread_limit())
    functions = _get_numpy_style_functions(linalg) | {
        CHOLESKY: lambda a: linalg.cholesky_ex(a)[0],
        LU: linalg.lu_factor_ex,
        TRIANGULAR_SOLVE: functools.partial(linalg.solve_triangular, upper=True, left=False),
        SOLVE: lambda a, b: linalg.solve_ex(a, b)[0],
        INVERSE: lambda a: linalg.inv_ex(a)[0],
        EIG: linalg.eig,
    }
    return Peer(
        _make_preparations(lambda x: torch.tensor(x, device=device).mT.contiguous().mT, functions),
        lambda x: np.asarray(x.numpy(force=True)),
        (lambda _: torch.cuda.synchronize()) if device == "cuda" else id,
        first_pivot=1,
        free_memory_pool=torch.cuda.empty_cache,
    )


def _load_cupy() -> Peer:
    import cupy
    from cupyx.scipy.linalg import solve_triangular

    functions = _get_numpy_style_functions(cupy.linalg) | {
        TRIANGULAR_SOLVE: lambda a, b: solve_triangular(a.mT, b.mT, lower=True).mT
    }
    wait = cupy.cuda.get_current_stream().synchronize
    return Peer(
        _make_preparations(cupy.asarray, functions),
        cupy.asnumpy,
        lambda _: wait(),
        free_memory_pool=cupy.get_default_memory_pool().free_all_blocks,
    )


def _load_mkl() -> Peer:
    mkl = Mkl()
    operations: dict[Operation, Preparation] = {
        CHOLESKY: mkl.prepare_cholesky,
        LU: mkl.prepare_lu,
        TRIANGULAR_SOLVE: mkl.prepare_triangular_solve,
        SVD: mkl.prepare_svd,
        SOLVE: mkl.prepare_solve,
        INVERSE: mkl.prepare_inverse,
    }
    return Peer(operations, first_pivot=1)
