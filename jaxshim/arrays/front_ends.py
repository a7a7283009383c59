"""Chooses a front end from the arguments. Those for NumPy and CuPy are here."""

import functools
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxshim._capsules import check_size, load_targets
from jaxshim.core.calls import Array, Call, FrontEnd, Result, Shape
from jaxshim.core.declaration import Routine

if TYPE_CHECKING:
    from jaxshim.core.target import Target

FLOATS = frozenset(map(np.dtype, ("float32", "float64", "complex64", "complex128")))


def are_plain(values: Sequence[Any]) -> bool:
    """Return whether `values` are NumPy arrays of one supported floating-point dtype."""
    first = values[0]
    for x in values:
        if type(x) is not np.ndarray or x.dtype != first.dtype:
            return False
    return first.dtype in FLOATS


def choose_front_end(arguments: Mapping[str, object], scalars: Sequence[str] = ()) -> FrontEnd:
    """Return JAX's front end for any JAX array, else CuPy's or NumPy's. `scalars` are exempt."""
    on_gpu = [name for name, x in arguments.items() if _is_array(x, "cupy", "ndarray")]
    on_jax = [name for name, x in arguments.items() if is_jax_array(x)]
    if on_gpu:
        for name, value in arguments.items():
            if name in on_jax or (name not in on_gpu and name not in scalars):
                raise TypeError(
                    f"{name} has type {type(value).__name__} but {on_gpu[0]} is a CuPy "
                    "array; expected all arrays on one device (see cupy.asarray)"
                )
        return CupyFrontEnd()
    if on_jax:
        from jaxshim.xla.primitive import JaxFrontEnd

        return JaxFrontEnd()
    return NUMPY


def is_jax_array(value: object) -> bool:
    return _is_array(value, "jax", "Array")


def _is_array(value: object, package: str, type_name: str) -> bool:
    """Avoids importing `package`: unless it is loaded, `value` cannot be one of its arrays."""
    return isinstance(value, getattr(sys.modules.get(package), type_name, ()))


class NumpyFrontEnd:
    xp: ModuleType = np
    platform: str | None = "cpu"

    def __init__(self, in_double: Collection[Routine] = ()) -> None:
        """The routines `in_double` compute single-precision arrays in double precision."""
        self._in_double = in_double

    def promote_dtypes(self, arrays: Sequence[Array]) -> np.dtype[Any]:
        return np.result_type(*(x.dtype.newbyteorder("=") for x in arrays), 1.0)

    def preserve_dtype(self, dtype: np.dtype[Any]) -> AbstractContextManager[Any]:
        return nullcontext()

    def count_devices(self, x: Array) -> int:
        return 1

    def run(self, call: Call, operands: Sequence[Array]) -> list[Array]:
        # Loops, since comprehensions would add a quarter to a call on one tiny matrix.
        shapes, plain, results = [], [], []
        for x in operands:
            shapes.append(x.shape)
        target, layouts, attributes = _prepare_call("cpu", call, operands[0].dtype, *shapes)
        for x in operands:
            plain.append(x if (flags := x.flags).c_contiguous and flags.aligned else x.copy())
        for shape, dtype in layouts:
            results.append(np.empty(shape, dtype))
        target.run(
            call.routine.name, plain, results, attributes, 0, call.routine in self._in_double
        )
        return results


NUMPY = NumpyFrontEnd()


class CupyFrontEnd(NumpyFrontEnd):
    platform: str | None = "cuda"

    def __init__(self) -> None:
        self.xp = sys.modules["cupy"]

    def run(self, call: Call, operands: Sequence[Array]) -> list[Array]:
        from jaxshim.gpu.solver import CupyContext

        shapes = (x.shape for x in operands)
        target, layouts, attributes = _prepare_call("cuda", call, operands[0].dtype, *shapes)
        results = [self.xp.empty(shape, dtype) for shape, dtype in layouts]
        device = results[0].device.id
        for operand in operands:
            if operand.device.id != device:
                raise ValueError(
                    f"{call.routine.name}: an array is on GPU {operand.device.id}, expected the "
                    f"current one, {device}"
                )
        plain = [x if x.flags.c_contiguous else x.copy() for x in operands]
        if any(x.data.ptr % x.itemsize for x in plain):
            raise ValueError(f"{call.routine.name}: a CuPy array is not aligned to its item size")
        owner = CupyContext()
        target.run(call.routine.name, plain, results, attributes, owner._address)
        return results


@functools.lru_cache(maxsize=1024)
def _prepare_call(
    platform: str, call: Call, dtype: np.dtype[Any], *shapes: Shape
) -> tuple["Target", list[tuple[Shape, np.dtype[Any]]], dict[str, Any]]:
    """Return the target, the shape and dtype of each result, and the attributes of `call`."""
    operands = [Result(shape, dtype) for shape in shapes]
    results, batch = call.infer_results(operands), call.get_batch_shapes(operands)[0]
    check_size(platform, call, shapes[0], dtype)
    layouts = [(batch + result.shape, result.dtype) for result in results]
    return load_targets(platform)[call.routine.target], layouts, call.attributes
