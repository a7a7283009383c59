"""Adds parameters that let a lowering rule skip work which other equations undo or discard."""

from collections.abc import Container, Mapping
from typing import Any

from jax import lax
from jax.extend.core import Var

from jaxshim.xla import compat
from jaxshim.xla.fallback import get_fallback_reason

_CHOLESKY, _EIGH, _QR = map(compat.get_linalg_primitive, ("cholesky", "eigh", "qr"))


def add_hints(jaxpr: Any, platform: str) -> Any:
    """Return `jaxpr` with hints, for lowering only: JAX's other rules reject those parameters."""
    if not any(x.primitive in (_CHOLESKY, _EIGH, _QR) for x in jaxpr.eqns):
        return jaxpr
    atoms = [*jaxpr.outvars, *(x for equation in jaxpr.eqns for x in equation.invars)]
    used = {x for x in atoms if isinstance(x, Var)}
    producers = {x: equation for equation in jaxpr.eqns for x in equation.outvars}
    return jaxpr.replace(eqns=[_add_hint(x, platform, used, producers) for x in jaxpr.eqns])


def _add_hint(
    equation: Any, platform: str, used: Container[Any], producers: Mapping[Any, Any]
) -> Any:
    primitive = equation.primitive
    if primitive in (_EIGH, _QR) and equation.outvars[0] not in used:
        hint = "values_only" if primitive is _EIGH else "r_only"
    elif primitive is _CHOLESKY and _was_transposed(equation.invars[0], producers):
        hint = "was_transposed"
    else:
        return equation
    operands, results = ([x.aval for x in atoms] for atoms in (equation.invars, equation.outvars))
    # Under `compute_on`, the rule of another platform may lower it.
    if compat.get_fusion_api().has_placement(equation) or get_fallback_reason(
        primitive, platform, operands, results, equation.params
    ):
        return equation
    return equation.replace(params={**equation.params, hint: True})


def _was_transposed(atom: Any, producers: Mapping[Any, Any]) -> bool:
    """Return whether `atom` is the result of a matrix transposition, conjugated or not."""
    producer = producers.get(atom) if isinstance(atom, Var) else None
    if producer is None:
        return False
    if producer.primitive is lax.conj_p:
        return _was_transposed(producer.invars[0], producers)
    last = atom.aval.ndim - 1
    return bool(
        producer.primitive is lax.transpose_p and producer.params["permutation"][-2] == last
    )
