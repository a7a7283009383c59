"""A call of a routine from Python: validation and shape inference from its declaration."""

import functools
import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxshim.core import declaration, limits, workspace
from jaxshim.core.declaration import Option, Routine

type Array = Any  # JAX's, NumPy's or CuPy's
type Shape = tuple[int, ...]
type Value = bool | int | str | None

MAX_DIMENSION = 2**31 - 1


class Result(NamedTuple):
    shape: Shape  # without the batch dimensions
    dtype: np.dtype[Any]


class Route(NamedTuple):
    """The result of a dry run of a target."""

    kernel: str
    reason: str
    only_launches: bool  # of GPU kernels, with no workspace, library or host


class Call(NamedTuple):
    """A routine, and a value for each of its options."""

    routine: Routine
    values: tuple[Value, ...]

    @classmethod
    def from_options(cls, routine: Routine, **options: object) -> "Call":
        values = (
            read_option(routine.name, x, options.get(x.name, x.default)) for x in routine.options
        )
        return cls(routine, tuple(values))

    @property
    def options(self) -> dict[str, Any]:
        return {x.name: value for x, value in zip(self.routine.options, self.values, strict=True)}

    @property
    def attributes(self) -> dict[str, Any]:
        """The options that differ from their defaults, which the handler then need not parse."""
        pairs = zip(self.routine.options, self.values, strict=True)
        return {option.name: value for option, value in pairs if value is not option.default}

    def get_batch_shapes(self, operands: Sequence[Array]) -> list[Shape]:
        """Return the batch shape of each of `operands` that is not a scalar."""
        pairs = zip(operands, self.routine.ranks, strict=True)
        return [tuple(x.shape[:-rank]) for x, rank in pairs if rank > 0]

    def infer_results(self, operands: Sequence[Array], dtype: Any = None) -> list[Result]:
        """Return the shape and dtype of each requested result.

        `dtype` defaults to that of the first of `operands`. Raises `ValueError` for an invalid
        shape.
        """
        shapes = tuple(tuple(operand.shape) for operand in operands)
        return [
            x for x in _infer_results(self, shapes, dtype or operands[0].dtype) if x is not None
        ]

    def pad_results(self, results: list[Array]) -> list[Array]:
        """Return `results` in declaration order, with None for each that was not requested."""
        if len(results) == len(self.routine.results):
            return results
        found, options = iter(results), self.options
        return [
            next(found) if _is_satisfied(x.when, options) else None for x in self.routine.results
        ]

    def get_size_error(self, platform: str, shape: Shape, dtype: np.dtype[Any]) -> str | None:
        """Return why a first operand of `shape` and `dtype` is too large, or None if it is not.

        The limit is the workspace size that a library with 32-bit integers supports on `platform`.
        """
        if self.routine.workspace is None:
            return None
        axes = self.routine.operands[0].axes
        names = self.options | dict(zip(axes, shape[-len(axes) :], strict=True))
        names |= vars(workspace) | {"is_complex": dtype.kind == "c"}
        expression = self.routine.workspace.cpu if platform == "cpu" else self.routine.workspace.gpu
        return limits.get_workspace_error(
            _evaluate_expression(expression, names), *(names[x] for x in axes)
        )


class FrontEnd(Protocol):
    """Adapts the arrays of one library to the targets."""

    xp: ModuleType
    platform: str | None  # None if unknown until the call is compiled

    def promote_dtypes(self, arrays: Sequence[Array]) -> np.dtype[Any]:
        """Return the common floating-point dtype of `arrays`, by their library's rules."""

    def preserve_dtype(self, dtype: np.dtype[Any]) -> AbstractContextManager[Any]:
        """Return a context in which arrays of `dtype` are not converted to lower precision."""

    def count_devices(self, x: Array) -> int:
        """Return the maximum number of shards of `x`."""

    def run(self, call: Call, operands: Sequence[Array]) -> list[Array]:
        """Return the results of `call` on `operands`, whose batch shapes are equal."""


def read_option(function: str, option: Option, value: Any) -> Value:
    """Return `value` validated and normalized for `option`. Errors name `function`."""

    def make_error(error: type[Exception], expected: str) -> Exception:
        return error(f"{function}: {option.name} is {value!r}, expected {expected}")

    if isinstance(option.values, tuple):
        if not (value is None or (isinstance(value, str) and value in option.values)):
            raise make_error(ValueError, f"{', '.join(map(repr, option.values))} or None")
        return value and str(value)
    if option.values is bool:
        if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
            raise make_error(TypeError, "True or False")
        return bool(value)
    try:
        size = operator.index(value)
    except TypeError:
        raise make_error(TypeError, "an integer") from None
    if not 0 <= size <= MAX_DIMENSION:
        raise make_error(ValueError, f"0 to the limit of {MAX_DIMENSION}")
    return size


def bind_axes(
    function: str,
    name: str,
    shape: Shape,
    axes: Sequence[str],
    sizes: dict[str, Any],
    requires_static: bool,
) -> None:
    """Check the trailing `axes` of `shape` against `sizes`, and add the unbound ones to `sizes`.

    Errors name `function` and its argument `name`. If `requires_static`, symbolic dimensions are
    rejected.
    """
    pattern = ", ".join(["...", *(str(sizes.get(axis, axis)) for axis in axes)])
    trailing = shape[len(shape) - len(axes) :]
    if len(shape) < len(axes) or any(
        sizes.setdefault(axis, size) != size for axis, size in zip(axes, trailing, strict=True)
    ):
        expected = f"({pattern})"
    elif any(isinstance(size, int) and size > MAX_DIMENSION for size in trailing):
        expected = f"no matrix dimension past the limit of {MAX_DIMENSION}"
    elif requires_static and not all(isinstance(size, int) for size in trailing):
        expected = "matrix dimensions that are not symbolic"
    else:
        return
    raise ValueError(f"{function}: {name} has shape {shape}, expected {expected}")


@functools.lru_cache(maxsize=1024)
def _infer_results(
    call: Call, shapes: tuple[Shape, ...], dtype: np.dtype[Any]
) -> list[Result | None]:
    routine, names = call.routine, call.options
    for operand, shape in zip(routine.operands, shapes, strict=True):
        axes = _resolve_axes(operand, names)
        bind_axes(routine.name, operand.name, shape, axes, names, routine.compares_sizes)
    for name, expression in routine.sizes.items():
        names[name] = _evaluate_expression(expression, names)
    if routine.requires and not _is_satisfied(routine.requires, names):
        found = (f"{name} is {names[name]}" for name in routine.find_names(routine.requires))
        raise ValueError(f"{routine.name}: {', '.join(found)}, expected {routine.requires}")
    return [
        Result(tuple(names[axis] for axis in _resolve_axes(x, names)), _resolve_dtype(x, dtype))
        if _is_satisfied(x.when, names)
        else None
        for x in routine.results
    ]


def _resolve_axes(array: declaration.Array, names: dict[str, Any]) -> tuple[str, ...]:
    return (
        array.axes[::-1]
        if array.transposed and _is_satisfied(array.transposed, names)
        else array.axes
    )


def _resolve_dtype(array: declaration.Array, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if array.kind == "index":
        return np.dtype(np.int32)
    if array.kind == "real":
        return np.finfo(dtype).dtype
    return np.promote_types(dtype, np.complex64) if array.kind == "complex" else dtype


def _is_satisfied(condition: str | None, names: dict[str, Any]) -> bool:
    return condition is None or bool(_evaluate_expression(condition, names))


def _evaluate_expression(expression: str, names: dict[str, Any]) -> Any:
    """Return the value of `expression` over `names`.

    Expressions come only from the declarations.
    """
    return eval(_compile_expression(expression), {}, names)


@functools.cache
def _compile_expression(expression: str) -> Any:
    return compile(expression, "<declaration>", "eval")
