"""Separates the arrays among a user's arguments from the static values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax


def bind_static_arguments(
    caller: str, f: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Callable[..., Any], list[Any]]:
    """Return `f` as a function of the arrays in `args` and `kwargs` alone, and those arrays."""
    if not callable(f):
        raise TypeError(f"{caller}: f is {f!r}, expected a function")
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {i: x for i, x in enumerate(leaves) if hasattr(x, "shape") and hasattr(x, "dtype")}

    def call_with_arrays(*traced: Any) -> Any:
        filled = dict(enumerate(leaves)) | dict(zip(arrays, traced, strict=True))
        args, kwargs = jax.tree.unflatten(structure, filled.values())
        return f(*args, **kwargs)

    return call_with_arrays, list(arrays.values())
