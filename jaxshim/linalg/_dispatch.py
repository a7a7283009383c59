"""Calls a function that is written once, over `Kernels`, on arrays of every kind."""

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate

import numpy as np
from numpy.linalg import LinAlgError

from jaxshim.arrays import tensors
from jaxshim.arrays.arguments import Arguments
from jaxshim.arrays.front_ends import NUMPY, CupyFrontEnd, are_plain
from jaxshim.core.calls import Array, FrontEnd, Shape, bind_axes, read_option
from jaxshim.core.declaration import Option
from jaxshim.linalg._host import HOST_KERNELS, NUMPY_KERNELS
from jaxshim.linalg._kernels import FailedMatrixError, Kernels


def dispatch_arrays[**Parameters, Result](
    name: str = "",
    /,
    accepts_scalars: bool = False,
    **axes: str,
) -> Callable[[Callable[Concatenate[Kernels, Parameters], Result]], Callable[Parameters, Result]]:
    """Return a decorator for a function of `Kernels` and then of arrays of one kind and dtype.

    The decorated function takes the other parameters, and checks those annotated as `bool`.

    Args:
        name: The function's name in error messages, if that is not its own.
        accepts_scalars: Whether a scalar or a vector counts as a matrix of one row, as in SciPy.
        axes: The last axes of each array. "n k?" also accepts a vector of n entries, and "" any
            array.
    """

    def decorate(
        function: Callable[Concatenate[Kernels, Parameters], Result],
    ) -> Callable[Parameters, Result]:
        dispatch = _Dispatch(name or function.__name__, function, axes, accepts_scalars)
        count, check_shapes, flags = len(axes), dispatch.check_shapes, dispatch.flags
        is_ready = _are_plain_matrices if accepts_scalars else are_plain
        first_flag = min(dispatch.positions[x] for x in flags) if flags else sys.maxsize
        kernels = dispatch.select_kernels(NUMPY, are_tensors=False)

        @functools.wraps(function)
        def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            arrays: tuple[Any, ...] = args[:count]
            try:
                if len(arrays) < count or not is_ready(arrays):
                    return dispatch.convert_and_call(args, kwargs)  # type: ignore[no-any-return]
                check_shapes(arrays[0].shape, *[x.shape for x in arrays[1:]] if count > 1 else ())
                if kwargs or len(args) > first_flag:
                    dispatch.check_flags(args, kwargs)
                return function(kernels, *args, **kwargs)
            except FailedMatrixError as error:
                raise LinAlgError(f"{dispatch.name}: {error}") from None

        wrapper.__signature__ = dispatch.signature  # type: ignore[attr-defined]
        return wrapper

    return decorate


def _are_plain_matrices(arrays: tuple[Any, ...]) -> bool:
    return are_plain(arrays) and all(x.ndim >= 2 for x in arrays)


class _Dispatch:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        axes: dict[str, str],
        accepts_scalars: bool,
    ) -> None:
        self.name, self._function, self._axes = name, function, axes
        self._accepts_scalars = accepts_scalars
        signature = inspect.signature(function)
        self.signature = signature.replace(parameters=[*signature.parameters.values()][1:])
        parameters = self.signature.parameters
        self.positions = {x: i for i, x in enumerate(parameters)}
        self.flags = [x.name for x in parameters.values() if x.annotation is bool]
        self._optional = [x for x in axes if parameters[x].default is None]
        self.check_shapes = functools.lru_cache(maxsize=256)(self._check_shapes)

    def select_kernels(self, front_end: FrontEnd, are_tensors: bool) -> Kernels:
        """A function that NumPy lacks has SciPy's conventions, which are also PyTorch's."""
        follows_numpy = not are_tensors and self.name in np.linalg.__all__
        if front_end is NUMPY:
            return NUMPY_KERNELS if follows_numpy else HOST_KERNELS
        if isinstance(front_end, CupyFrontEnd):
            from jaxshim.linalg._cupy import CupyKernels, DeviceKernels

            return (CupyKernels if follows_numpy else DeviceKernels).from_error_state()
        from jaxshim.linalg._jax import DIFFERENTIABLE

        return DIFFERENTIABLE

    def check_flags(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for name in self.flags:
            value = args[i] if (i := self.positions[name]) < len(args) else kwargs.get(name, True)
            if value is not True and value is not False:
                read_option(self.name, Option(name), value)

    def convert_and_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        self.check_flags(args, kwargs)
        given = {name: x for name, x in given.items() if not (x is None and name in self._optional)}
        if any(map(tensors.is_tensor, given.values())):
            given |= {
                name: _wrap_tensor_function(self.name, x)
                for name, x in given.items()
                if callable(x)
            }
            given |= tensors.promote_integers({x: given.get(x) for x in self._axes})
            return tensors.call_on_arrays(self.name, functools.partial(self._call, True), given)
        results = self._call(False, **given)
        is_matrix = isinstance(given.get([*self._axes][-1]), np.matrix)
        return _map_results(_as_matrix, results) if is_matrix else results

    def _call(self, are_tensors: bool, /, **given: Any) -> Any:
        named = {name: given.pop(name) for name in self._axes if name in given}
        numbers = [name for name, x in named.items() if type(x) in (int, float, complex)]
        has_weak_numbers = self._accepts_scalars and len(numbers) < len(named)
        arguments = Arguments(self.name, numbers if has_weak_numbers else (), **named)
        min_rank = 2 if self._accepts_scalars else 0
        shapes = {
            name: (1,) * (min_rank - len(shape)) + shape
            for name, shape in zip(named, arguments.shapes, strict=True)
        }
        self.check_shapes(*map(shapes.get, self._axes))

        kernels = self.select_kernels(arguments.front_end, are_tensors)
        arrays = {
            name: x.reshape(shapes[name]) if x.ndim < min_rank else x
            for name, x in zip(named, arguments.convert(kernels.promote), strict=True)
        }
        try:
            return kernels.call(self._function, arrays, given)
        except FailedMatrixError as error:
            raise LinAlgError(f"{self.name}: {error}") from None

    def _check_shapes(self, *shapes: Shape | None) -> None:
        sizes: dict[str, Any] = {}
        batches = {}
        for (name, text), shape in zip(self._axes.items(), shapes, strict=True):
            if shape is None:
                continue
            axes = text.removesuffix("?").split()
            if text.endswith("?") and len(shape) == 1:
                if shape != (vector := (sizes[axes[0]],)):
                    raise LinAlgError(f"{self.name}: {name} has shape {shape}, expected {vector}")
                continue
            try:
                bind_axes(self.name, name, shape, axes, sizes, requires_static=False)
            except ValueError as error:  # NumPy's error is a subclass of this
                raise LinAlgError(str(error)) from None
            batches[name] = shape[: len(shape) - len(axes)]
        for lengths in itertools.zip_longest(*map(reversed, batches.values()), fillvalue=1):
            if len(set(lengths) - {1}) > 1:
                named = " and ".join(f"{name} {batch}" for name, batch in batches.items())
                raise ValueError(f"{self.name}: the batch shapes of {named} do not broadcast")


def compute_in_double(
    function: Callable[..., Any],
    kernels: Kernels,
    arrays: Mapping[str, Array],
    result_ranks: Sequence[int] = (2,),
) -> Any:
    """Return `function(kernels, **arrays)`, computed in double, in the first array's precision.

    The derivative is computed in that precision too, because JAX cannot transpose complex128 code
    without x64. `arrays` and `result_ranks` are as for `Kernels.map_blocks`.
    """
    compute = functools.partial(function, kernels)
    if next(iter(arrays.values())).dtype.char not in "fF":
        return kernels.map_blocks(compute, arrays, result_ranks)

    def narrow(x: Array) -> Array:
        return x.astype({"f": np.float32, "c": np.complex64}.get(x.dtype.kind, x.dtype))

    def compute_widened(**block: Array) -> Any:
        with kernels.enable_double():
            wide = {name: x.astype(np.promote_types(x.dtype, float)) for name, x in block.items()}
            return _map_results(narrow, compute(**wide))

    constants = {name: kernels.stop_gradient(x) for name, x in arrays.items()}
    results = kernels.map_blocks(compute_widened, constants, result_ranks)
    return kernels.borrow_derivative(results, compute, **arrays)


def _map_results(function: Callable[[Array], Array], results: Any) -> Any:
    if isinstance(results, tuple):
        return getattr(results, "_make", tuple)(map(function, results))
    return function(results)


def _as_matrix(x: Array) -> Array:
    """Return a 2-D result as `numpy.matrix`, as NumPy does, so that `*` keeps its meaning."""
    return x.view(np.matrix) if isinstance(x, np.ndarray) and x.ndim == 2 else x


def _wrap_tensor_function(function: str, f: Callable[[Any], Any]) -> Callable[[Array], Array]:
    """Return the caller's function `f` of a tensor as a function of an array."""

    def call_on_array(x: Array) -> Array:
        y = f(tensors.as_tensors(x))
        return tensors.as_array(function, "the result of f", y) if tensors.is_tensor(y) else y

    return call_on_array
