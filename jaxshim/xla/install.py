"""Replaces JAX's lowering rules with jaxshim's, and restores them."""

import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxshim._capsules import PLATFORMS
from jaxshim.xla import compat, fusing
from jaxshim.xla.fallback import get_fallback_reason
from jaxshim.xla.precision import preserve_precision
from jaxshim.xla.registration import register
from jaxshim.xla.rules import RULES


class State(NamedTuple):
    is_installed: bool = False
    fuses: bool = False


_lock = threading.Lock()
_state = State()
_replaced: dict[tuple[Primitive, str], compat.RuleEntry] = {}


def install(*, fuse: bool | None = None) -> None:
    """Run `jax.numpy.linalg`, `jax.scipy.linalg` and `jax.lax.linalg` on jaxshim.

    Process-wide and idempotent. It clears JAX's caches if it changes anything, and starts
    no backend and no GPU context.

    Args:
        fuse: Whether the work around small matrices runs in fused regions. It does by default,
            unless JAXSHIM_FUSE is 0.
    """
    set_state(State(True, _is_fusion_requested(fuse)))


def uninstall() -> None:
    """Restore JAX's own lowering rules. Idempotent."""
    set_state(State())


@contextlib.contextmanager
def installed(*, fuse: bool | None = None) -> Iterator[None]:
    """Install for the duration of a `with` block, then restore the previous state."""
    before = set_state(State(True, _is_fusion_requested(fuse)))
    try:
        yield
    finally:
        set_state(before)


def get_state() -> State:
    return _state


def _is_fusion_requested(fuse: bool | None) -> bool:
    setting = os.environ.get("JAXSHIM_FUSE", "").strip()
    if fuse is None and setting not in ("", "0", "1"):
        raise ValueError(f"JAXSHIM_FUSE is {setting!r}, expected 0 or 1")
    if fuse not in (None, False, True):
        raise TypeError(f"fuse is {fuse!r}, expected True, False or None")
    return setting != "0" if fuse is None else bool(fuse)


def set_state(requested: State) -> State:
    """Change to the `requested` state, and return the previous one."""
    global _state
    with _lock:
        requested = requested._replace(fuses=requested.fuses and _can_fuse())
        if (before := _state) == requested:
            return before
        if requested.is_installed and not before.is_installed:
            register()
            _replace_rules()
        while _replaced and not requested.is_installed:
            (primitive, platform), entry = _replaced.popitem()
            compat.restore_rule_entry(primitive, platform, entry)
        if _can_fuse():
            hook = functools.partial(fusing.lower_jaxpr, requested.fuses)
            compat.get_fusion_api().intercept(hook if requested.is_installed else None)
        _state = requested
        jax.clear_caches()
        return before


@functools.cache
def _can_fuse() -> bool:
    try:
        compat.get_fusion_api()
    except ImportError as error:
        warnings.warn(f"only single calls are accelerated: {error}", RuntimeWarning, stacklevel=1)
        return False
    return True


def _replace_rules() -> None:
    for primitive in RULES:
        for platform in PLATFORMS:
            entry = _replaced[primitive, platform] = compat.get_rule_entry(primitive, platform)
            stock = compat.get_rule(primitive, entry)
            rule = functools.partial(_lower, primitive, platform, stock)
            mlir.register_lowering(primitive, rule, platform=platform)


def _lower(
    primitive: Primitive,
    platform: str,
    stock: compat.LoweringRule | None,
    context: compat.LoweringContext,
    *operands: Any,
    **parameters: Any,
) -> Any:
    rule = stock
    reason = get_fallback_reason(
        primitive, platform, context.avals_in, context.avals_out, parameters
    )
    # An export must run where jaxshim is absent.
    if reason is None and not compat.is_exporting(context):
        function = functools.partial(preserve_precision(RULES[primitive].function), platform)
        rule = mlir.lower_fun(function, multiple_results=primitive.multiple_results)
    if rule is None:
        raise NotImplementedError(
            f"JAX has no {primitive} on {platform}, and jaxshim does not support this call: "
            f"{reason or 'it is being exported'}"
        )
    return rule(context, *operands, **parameters)
