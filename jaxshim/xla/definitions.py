"""Functions that stand for those of JAX's primitives that JAX itself lowers by tracing.

Each calls JAX's own implementation on one entry, or one key, under `vmap`. Its loops then end for
each item separately, and no reshape merges the batch with another axis.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive

from jaxshim.xla.compat import find_private

type Definition = Callable[..., Any]


def find_definition(primitive: Primitive, params: Mapping[str, Any]) -> Definition | None:
    """Return a function of the operands and `params`, or None if it would ignore one of those."""
    definition, known = _list_definitions().get(primitive, (None, ""))
    given = {name for name, x in params.items() if name != "out_sharding" or x is not None}
    return definition if given == set(known.split()) else None


def _map_leading_axes(function: Definition, rank: int) -> Definition:
    for _ in range(rank):
        function = jax.vmap(function)
    return function


def _apply_to_entries(function: Definition, *operands: Any) -> Any:
    arrays = jnp.broadcast_arrays(*operands)
    return _map_leading_axes(function, arrays[0].ndim)(*arrays)


def _apply_with_dtype(function: Definition, *operands: Any) -> Any:
    return _apply_to_entries(functools.partial(function, dtype=operands[0].dtype), *operands)


def _apply_to_keys(
    function: Definition, keys: Any, parameter: Any, out_sharding: None = None, **params: Any
) -> Any:
    return _map_leading_axes(functools.partial(function, **params), keys.ndim)(keys, parameter)


def _sample_gamma(function: Definition, *operands: Any, **params: Any) -> Any:
    return _apply_to_keys(function, *operands, use_vmap=True, **params)


# A primitive, the names that its implementation has had, how to call that, and its parameters.
_TABLE: list[tuple[str, str, Definition, str]] = [
    (
        "random.core:random_gamma_p",
        "random.core:_gamma_impl_local random.core:_gamma_impl",
        _sample_gamma,
        "log_space",
    ),
    ("random.core:_random_poisson_p", "random.core:_poisson_impl_local", _apply_to_keys, "dtype"),
    ("random.core:_gamma_grad_p", "lax.special:random_gamma_grad", _apply_to_entries, ""),
    *(
        (f"lax.special:{name}_p", f"lax.special:{name}_impl", _apply_with_dtype, "")
        for name in ("igamma", "igammac", "igamma_grad_a", "regularized_incomplete_beta")
    ),
    *(
        (f"lax.special:{name}_p", f"lax.special:{name}_impl", _apply_to_entries, "")
        for name in ("bessel_i0e", "bessel_i1e")
    ),
]


@functools.cache
def _list_definitions() -> dict[Primitive, tuple[Definition, str]]:
    """Leave out what this version of JAX lacks."""
    return {
        primitive: (functools.partial(call, function), parameters)
        for primitive_path, paths, call, parameters in _TABLE
        if (primitive := find_private(primitive_path)) and (function := find_private(paths))
    }
