"""Checks and converts the arguments of a public function, before any work."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxshim._capsules import check_size
from jaxshim.arrays import tensors
from jaxshim.arrays.front_ends import NUMPY, are_plain, choose_front_end
from jaxshim.core import broadcasting
from jaxshim.core.calls import MAX_DIMENSION, Array, Call, Shape
from jaxshim.core.declaration import Routine

type Promotion = Callable[[Sequence[Array]], np.dtype[Any]]

_FLOATS = (np.float32, np.float64, np.complex64, np.complex128)


def _is_integer(array: Array, kinds: str) -> bool:
    return isinstance(array.dtype, np.dtype) and array.dtype.kind in kinds


def run(routine: Routine, *values: object, **options: object) -> list[Array]:
    """Return the declared results of `routine` on `values`, with None for unrequested ones."""
    call = Call.from_options(routine, **options)
    if len(values) == 1 and routine.has_dtype and are_plain(values):
        return call.pad_results(NUMPY.run(call, values))
    named = {x.name: value for x, value in zip(routine.operands, values, strict=True)}
    scalars, indices = (
        [x.name for x in routine.operands if x.kind == kind] for kind in ("scalar", "index")
    )

    def compute(**arrays: object) -> list[Array]:
        return Arguments(routine.name, scalars, indices, **arrays).run(call)

    return call.pad_results(tensors.call_on_arrays(routine.name, compute, named))


class Arguments:
    """The arrays of one call, by name. Every error names the function and the argument."""

    def __init__(
        self,
        function: str,
        scalars: Sequence[str] = (),
        indices: Sequence[str] = (),
        **values: object,
    ) -> None:
        self._function = function
        self._scalars, self._indices = scalars, indices
        try:
            self.front_end = choose_front_end(values, scalars)
        except TypeError as error:
            raise TypeError(f"{function}: {error}") from None
        self._arrays = {name: self._as_array(name, value) for name, value in values.items()}
        for name in scalars:
            if self._arrays[name].ndim != 0:
                raise self._make_shape_error(name, "a scalar")

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return self._find_common_dtype(self.front_end.promote_dtypes)

    def run(self, call: Call) -> list[Array]:
        """Run on the arrays, in their common floating-point dtype."""
        arrays = list(self._arrays.values())
        if not call.routine.has_dtype:
            call.infer_results(arrays)
            return self.front_end.run(call, [self._convert_indices(name) for name in self._arrays])
        call.infer_results(arrays, self.dtype)  # rejects a wrong shape before anything is copied
        self._check_batches(call.get_batch_shapes(arrays))
        if self.front_end.platform is not None:
            check_size(self.front_end.platform, call, arrays[0].shape, self.dtype)
        with self.front_end.preserve_dtype(self.dtype):
            return broadcasting.run(self.front_end, call, self._convert_to(self.dtype))

    @property
    def shapes(self) -> list[Shape]:
        return [x.shape for x in self._arrays.values()]

    def convert(self, promote: Promotion) -> list[Array]:
        """Return the arrays in their common dtype, which `promote` determines."""
        return self._convert_to(self._find_common_dtype(promote))

    def _convert_to(self, dtype: np.dtype[Any]) -> list[Array]:
        xp = self.front_end.xp
        with self.front_end.preserve_dtype(dtype):
            return [
                self._convert_indices(name)
                if name in self._indices
                else xp.asarray(x.astype(dtype, copy=False))
                for name, x in self._arrays.items()
            ]

    def _convert_indices(self, name: str) -> Array:
        """Return the array `name` as int32. Values that overflow are clipped, so stay invalid."""
        xp, indices = self.front_end.xp, self._arrays[name]
        if not _is_integer(indices, "iu") and indices.size > 0:
            raise self._make_dtype_error(name, "integers")
        if indices.dtype.itemsize > 4:
            indices = xp.clip(
                indices, -MAX_DIMENSION if indices.dtype.kind == "i" else 0, MAX_DIMENSION
            )
        return xp.asarray(indices, dtype=np.int32)

    def _as_array(self, name: str, value: object) -> Array:
        """Return `value` as an array without copying it. A device array is returned unchanged."""
        if isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise TypeError(
                f"{self._function}: {name} is a masked array, expected a plain one "
                "(see its filled method)"
            )
        if not isinstance(value, np.generic) and isinstance(value, self.front_end.xp.ndarray):
            return np.asarray(value) if isinstance(value, np.ndarray) else value
        try:
            return np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{self._function}: {name} is not an array: {error}") from None

    def _find_common_dtype(self, promote: Promotion) -> np.dtype[Any]:
        """A scalar argument can make the dtype complex, but never raises its precision."""
        for name, array in self._arrays.items():
            if (
                name not in self._indices
                and array.dtype.type not in _FLOATS
                and not _is_integer(array, "biu")
            ):
                raise self._make_dtype_error(name, "float32, float64, complex64 or complex128")
        matrices = [
            x for name, x in self._arrays.items() if name not in (*self._scalars, *self._indices)
        ]
        dtype = promote(matrices)
        if any(self._arrays[name].dtype.kind == "c" for name in self._scalars):
            dtype = np.promote_types(dtype, np.complex64)
        return dtype

    def _make_shape_error(self, name: str, expected: str) -> ValueError:
        shape = self._arrays[name].shape
        return ValueError(f"{self._function}: {name} has shape {shape}, expected {expected}")

    def _make_dtype_error(self, name: str, expected: str) -> TypeError:
        dtype = self._arrays[name].dtype
        return TypeError(f"{self._function}: {name} has dtype {dtype}, expected {expected}")

    def _check_batches(self, batches: Sequence[Shape]) -> None:
        if len(set(batches)) == 1:
            return
        try:
            self.front_end.xp.broadcast_shapes(*batches)
        except ValueError:
            names = [name for name in self._arrays if name not in self._scalars]
            shapes = " and ".join(f"{n} {s}" for n, s in zip(names, batches, strict=True))
            raise ValueError(
                f"{self._function}: the batch shapes of {shapes} do not broadcast"
            ) from None
