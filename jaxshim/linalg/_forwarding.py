"""The rest of `numpy.linalg`, such as `norm`, which is left to the library of its arguments."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxshim.arrays import tensors
from jaxshim.core.calls import Array


def make_forwarder(name: str) -> Callable[..., Any]:
    def forward(*args: Any, **kwargs: Any) -> Any:
        leaves = [
            x
            for value in (*args, *kwargs.values())
            for x in (value if isinstance(value, list | tuple) else [value])
        ]
        for package, kind in (("jax", "Array"), ("torch", "Tensor"), ("cupy", "ndarray")):
            module: Any = sys.modules.get(package)
            if any(isinstance(x, getattr(module, kind, ())) for x in leaves):
                if own := getattr(getattr(module, "numpy", module).linalg, name, None):
                    return own(*args, **kwargs)
                if package == "cupy":
                    return getattr(CupyFallbacks(module), name)(*args, **kwargs)
                numbered = {f"argument {i}": x for i, x in enumerate(args, 1)}
                return tensors.call_on_arrays(
                    name, lambda **x: forward(*x.values(), **kwargs), numbered
                )
        return getattr(np.linalg, name)(*args, **kwargs)

    functools.update_wrapper(forward, getattr(np.linalg, name))
    forward.__doc__ = f"As `numpy.linalg.{name}`, computed by the library of the arguments."
    forward.__module__ = __package__  # where pickle finds it
    return forward


class CupyFallbacks:
    """The functions of `numpy.linalg` that `cupy.linalg` lacks."""

    def __init__(self, xp: Any) -> None:
        self._xp, self.outer, self.tensordot = xp, xp.outer, xp.tensordot

    def diagonal(self, x: Array, /, *, offset: int = 0) -> Array:
        return x.diagonal(offset, -2, -1)

    def trace(self, x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
        return self.diagonal(x, offset=offset).sum(-1, dtype)

    def multi_dot(self, arrays: Sequence[Array], *, out: Array = None) -> Array:
        return self._xp.dot(functools.reduce(self._xp.dot, arrays[:-1]), arrays[-1], out)

    def vecdot(self, x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
        return (self._xp.moveaxis(x1, axis, -1).conj() * self._xp.moveaxis(x2, axis, -1)).sum(-1)

    def matrix_norm(self, x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
        return self._xp.linalg.norm(x, ord, (-2, -1), keepdims)

    def vector_norm(
        self, x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2
    ) -> Array:
        axes = np.lib.array_utils.normalize_axis_tuple(
            range(x.ndim) if axis is None else axis, x.ndim
        )
        moved = self._xp.moveaxis(x, axes, tuple(range(len(axes))))
        norms = self._xp.linalg.norm(moved.reshape(-1, *moved.shape[len(axes) :]), ord, 0)
        return self._xp.expand_dims(norms, axes) if keepdims else norms
