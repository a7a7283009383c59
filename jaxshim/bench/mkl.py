"""MKL's compact and batch routines on real square matrices, as an expert would call them.

Each thread processes a slice of the batch, in chunks that stay in its cache. The results are
allocated beforehand. Packing is timed, and so is the copy that keeps an input intact.
"""

import ctypes
import functools
import importlib.metadata
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from jaxshim.bench.operations import Array
from jaxshim.cpu.settings import get_thread_limit

CHUNK_BYTES = 2**17
ROW_MAJOR, NO_TRANSPOSE, UPPER, LOWER, NOT_UNIT, RIGHT = 101, 111, 121, 122, 131, 142

type Step = Callable[[], object]
# Takes the thread's scratch memory and a chunk of each array, and yields the steps to run.
type StepGenerator = Callable[..., Iterator[Step]]


class Mkl:
    def __init__(self) -> None:
        files = importlib.metadata.files("mkl") or []
        paths = [str(file.locate()) for file in files if file.name.startswith("libmkl_rt.")]
        if not paths:
            raise ImportError("its package has no libmkl_rt")
        self._library = ctypes.CDLL(paths[0])
        self._library.MKL_Set_Num_Threads(1)
        self._format = self._library.mkl_get_format_compact()
        self._pool = ThreadPoolExecutor(get_thread_limit())

    def prepare_cholesky(self, a: Array) -> Step:
        def generate_steps(scratch: Array, a: Array, c: Array) -> Iterator[Step]:
            n, info = a.shape[-1], np.zeros(len(a), np.int32)
            yield self._bind_pack(a, scratch[0])
            yield self._bind_compact("potrf", a, LOWER, n, scratch[0], n, info)
            yield self._bind_pack(c, scratch[0], "geunpack")

        c = np.empty_like(a)
        return self._split_into_chunks(generate_steps, [a, c], c)

    def prepare_triangular_solve(self, a: Array, b: Array) -> Step:
        def generate_steps(scratch: Array, a: Array, b: Array, x: Array) -> Iterator[Step]:
            n, one = a.shape[-1], np.ctypeslib.as_ctypes_type(a.dtype)(1)
            form = (RIGHT, UPPER, NO_TRANSPOSE, NOT_UNIT)
            yield self._bind_pack(a, scratch[0])
            yield self._bind_pack(b, scratch[1])
            yield self._bind_compact("trsm", a, *form, n, n, one, scratch[0], n, scratch[1], n)
            yield self._bind_pack(x, scratch[1], "geunpack")

        x = np.empty_like(b)
        return self._split_into_chunks(generate_steps, [a, b, x], x)

    def prepare_lu(self, a: Array) -> Step:
        """Return a callable that factors `a`.

        The compact LU does not pivot, so LU, solve and inverse use the batch routines.
        """
        lu, pivots = np.empty_like(a), np.empty(a.shape[:-1], np.int32)
        arrays = [a.mT.copy(), lu, pivots]
        return self._split_into_chunks(
            lambda _, *chunks: self._generate_lu_steps(*chunks), arrays, (lu.mT, pivots)
        )

    def prepare_solve(self, a: Array, b: Array) -> Step:
        def generate_steps(scratch: Array, a: Array, b: Array, x: Array) -> Iterator[Step]:
            (count, k, n), lu, pivots = b.shape, scratch[0, : len(a)], scratch[1]
            yield from self._generate_lu_steps(a, lu, pivots)
            yield functools.partial(np.copyto, x, b)
            yield self._bind_batch(
                "getrs", a, b"N", n, k, lu, n, n * n, pivots, n, x, n, n * k, count
            )

        x = np.empty_like(b.mT, order="C")
        return self._split_into_chunks(generate_steps, [a.mT.copy(), b.mT.copy(), x], x.mT)

    def prepare_inverse(self, a: Array) -> Step:
        def generate_steps(scratch: Array, a: Array, x: Array) -> Iterator[Step]:
            n, lu, pivots = a.shape[-1], scratch[0, : len(a)], scratch[1]
            yield from self._generate_lu_steps(a, lu, pivots)
            yield self._bind_batch("getri_oop", a, n, lu, n, n * n, pivots, n, x, n, n * n, len(a))

        x = np.empty_like(a)
        return self._split_into_chunks(generate_steps, [a.mT.copy(), x], x.mT)

    def prepare_svd(self, a: Array) -> Step:
        def generate_steps(
            scratch: Array, a: Array, u: Array, s: Array, vh: Array
        ) -> Iterator[Step]:
            n, copy = a.shape[-1], scratch[0, : len(a)]
            defaults, ranks = np.full(16, -1, np.int32), np.full(len(a), n, np.int32)
            arrays = (copy, n, n * n, s, n, u, n, n * n, vh, n, n * n)
            head = (defaults, ranks, n, n, *arrays, np.zeros(1, a.dtype), scratch[1])
            size = np.zeros(1, a.dtype)
            self._bind_batch("gesvda", a, *head, size, -1, len(a))()
            work = np.empty(int(size[0]), a.dtype)
            yield functools.partial(np.copyto, copy, a)
            yield self._bind_batch("gesvda", a, *head, work, len(work), len(a))

        u, s, vh = np.empty_like(a), np.empty(a.shape[:-1], a.dtype), np.empty_like(a)
        return self._split_into_chunks(generate_steps, [a.mT.copy(), u, s, vh], (u.mT, s, vh.mT))

    def _generate_lu_steps(self, a: Array, lu: Array, pivots: Array) -> Iterator[Step]:
        n = a.shape[-1]
        yield functools.partial(np.copyto, lu, a)
        yield self._bind_batch("getrf", a, n, n, lu, n, n * n, pivots, n, len(a))

    def _split_into_chunks(
        self, generate_steps: StepGenerator, arrays: list[Array], results: Any
    ) -> Step:
        a, threads = arrays[0], get_thread_limit()
        size = 16 * max(CHUNK_BYTES // a[0].nbytes // 16, 1)  # which fills every vector
        thread_steps: list[list[Step]] = [[] for _ in range(threads)]
        scratches = _allocate_aligned((threads, 2, size, *a.shape[1:]), a.dtype)
        for start in range(0, len(a), size):
            thread = start * threads // len(a)
            thread_steps[thread] += generate_steps(
                scratches[thread], *(x[start : start + size] for x in arrays)
            )

        def run_threads() -> Any:
            others = [self._pool.submit(_run_steps, steps) for steps in thread_steps[1:]]
            _run_steps(thread_steps[0])
            for other in others:
                other.result()
            return results

        return run_threads

    def _bind_pack(self, a: Array, packed: Array, routine: str = "gepack") -> Step:
        n, addresses = a.shape[-1], a.ctypes.data + a.strides[0] * np.arange(len(a))
        return self._bind_compact(routine, a, n, n, addresses, n, packed, n)

    def _bind_compact(self, routine: str, a: Array, *arguments: Any) -> Step:
        return self._bind_routine(
            f"mkl_%s{routine}_compact", a, ROW_MAJOR, *arguments, self._format, len(a)
        )

    def _bind_batch(self, routine: str, a: Array, *arguments: Any) -> Step:
        by_address = (np.array(x, np.int32) if isinstance(x, int) else x for x in arguments)
        return self._bind_routine(
            f"%s{routine}_batch_strided", a, *by_address, np.zeros(len(a), np.int32)
        )

    def _bind_routine(self, pattern: str, a: Array, *arguments: Any) -> Step:
        """Return a step that calls the routine named by `pattern`, and keeps its arrays alive."""
        function = getattr(self._library, pattern % ("s" if a.dtype == np.float32 else "d"))
        converted = [
            x.ctypes.data_as(ctypes.c_void_p) if isinstance(x, np.ndarray) else x for x in arguments
        ]
        return functools.partial(lambda _: function(*converted), a)


def _run_steps(steps: list[Step]) -> None:
    for step in steps:
        step()


def _allocate_aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    memory = np.zeros(int(np.prod(shape)) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)
