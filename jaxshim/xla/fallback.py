"""Determines which calls of JAX's primitives keep JAX's own rule after `install()`."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive

from jaxshim._capsules import PLATFORMS
from jaxshim.gpu.runtime.library import get_unavailable_reason
from jaxshim.xla import compat
from jaxshim.xla.rules import RULES

_DTYPES = frozenset({"float32", "float64", "complex64", "complex128", "int32"})


def get_fallback_reason(
    primitive: Primitive,
    platform: str,
    operands: Sequence[Any],
    results: Sequence[Any],
    parameters: Mapping[str, Any],
) -> str | None:
    """Return why this call of `primitive` keeps JAX's own rule, or None if jaxshim lowers it."""
    if primitive not in RULES or platform not in PLATFORMS:
        return f"jaxshim has no {primitive} on {platform}"
    for aval in (*operands, *results):
        if aval.dtype.name not in _DTYPES:
            return f"jaxshim has no {aval.dtype.name}"
        if not compat.has_static_shape(aval):
            return "the shape is symbolic"
    rule = RULES[primitive]
    if unknown := ", ".join(sorted(set(parameters) - set(rule.parameters.split()))):
        return _warn_once(f"JAX {jax.__version__} gives {primitive} an unknown {unknown}")
    return get_platform_fallback_reason(platform) or rule.check_support(
        platform, *operands, **parameters
    )


@functools.cache
def get_platform_fallback_reason(platform: str) -> str | None:
    reason = None if platform == "cpu" else get_unavailable_reason(platform)
    return reason and _warn_once(reason)


@functools.cache
def _warn_once(reason: str) -> str:
    warnings.warn(f"jaxshim keeps JAX's own rules; {reason}", RuntimeWarning, stacklevel=1)
    return reason
