"""Preserves double precision where JAX's ambient setting would drop it.

An array can be float64 while `jax_enable_x64` is off: it was made inside `jax.enable_x64`, and
its function is differentiated or lowered outside; or `jax_explicit_x64_dtypes` allows it.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np


def preserve_dtypes(dtypes: Iterable[Any]) -> contextlib.AbstractContextManager[Any]:
    is_wide = any(dtype in (np.float64, np.complex128) for dtype in dtypes)
    return jax.enable_x64(True) if is_wide else contextlib.nullcontext()


def preserve_precision[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Return `function`, run with `jax_enable_x64` on if any JAX argument has 64-bit floats."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        leaves = jax.tree.leaves((args, kwargs))
        with preserve_dtypes(x.dtype for x in leaves if isinstance(x, jax.Array)):
            return function(*args, **kwargs)

    return wrapper
