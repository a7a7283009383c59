"""Puts fused regions into each jaxpr that JAX lowers.

That happens after `vmap` and differentiation, so gradients need no rules of their own.
"""

import functools
import math
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive, Var
from jax.extend.core.primitives import closed_call_p

from jaxshim._capsules import PLATFORMS
from jaxshim.fusion.backends import cuda, llvm
from jaxshim.fusion.frontend import graph, idioms
from jaxshim.fusion.frontend.graph import Node, Platform, Value
from jaxshim.fusion.frontend.parameters import find_unsupported_parameters
from jaxshim.fusion.partition import anchors
from jaxshim.fusion.partition.schedule import Region, Schedule, Step
from jaxshim.fusion.partition.search import partition_graph
from jaxshim.fusion.rules import RULES
from jaxshim.xla import compat
from jaxshim.xla.async_dispatch import request_async_dispatch
from jaxshim.xla.chunked_scan import scan_in_chunks
from jaxshim.xla.definitions import find_definition
from jaxshim.xla.fallback import get_fallback_reason, get_platform_fallback_reason
from jaxshim.xla.hints import add_hints
from jaxshim.xla.primitive import call_p
from jaxshim.xla.region_call import region_p

BACKENDS = {"cpu": llvm.BACKEND, "cuda": cuda.BACKEND, "rocm": cuda.BACKEND}
_NANOSECONDS_PER_STEP = 2000  # of an XLA loop that holds a few custom calls

_has_anchor: dict[str, weakref.WeakKeyDictionary[Any, bool]] = {
    name: weakref.WeakKeyDictionary() for name in PLATFORMS
}


def lower_jaxpr(
    fuses: bool, lower: Callable[..., Any], context: Any, jaxpr: Any, *args: Any, **kwargs: Any
) -> Any:
    """Form regions and add hints in `jaxpr`, then lower it with JAX's own function `lower`."""
    (platform, *others), parameters = context.platforms, context.lowering_parameters
    # An export must run where jaxshim is absent, and an overridden rule must see its equations.
    if not (others or parameters.for_export or parameters.override_lowering_rules):
        is_sharded = compat.is_partitioned(context.axis_context)
        if schedule := plan_regions(jaxpr, platform, is_sharded) if fuses else None:
            request_async_dispatch(context, sum(map(_estimate_nanoseconds, schedule.steps)))
            if schedule.chunk_lengths or any(isinstance(x, Region) for x in schedule.steps):
                jaxpr = rewrite_jaxpr(jaxpr, schedule)
        jaxpr = add_hints(jaxpr, platform)
    return lower(context, jaxpr, *args, **kwargs)


def _estimate_nanoseconds(step: Step) -> float:
    """Return a rough time for a region, or for a loop of XLA's around linear algebra."""
    nodes = step.nodes if isinstance(step, Region) else [step]
    nested = [x for node in nodes for x in node.nested]
    if not (isinstance(step, Region) or any(map(anchors.is_matrix_anchor, nested))):
        return 0
    if any(x.name == "while" for x in nested):  # which may never end
        return math.inf
    if isinstance(step, Region):
        return step.nanoseconds
    step_count: int = math.prod(x.params["length"] for x in nested if x.name == "scan")
    return step_count * _NANOSECONDS_PER_STEP


def plan_regions(jaxpr: Any, name: str, is_sharded: bool) -> Schedule | None:
    """Return the schedule, or None without a loop or small matrix, or if `name` is unusable."""
    platform = Platform(
        name,
        functools.partial(_trace_definition, name),
        _get_name,
        functools.partial(_get_unsupported_reason, name),
    )
    try:
        if (
            name in BACKENDS
            and _holds_anchor(platform, jaxpr)
            and not get_platform_fallback_reason(name)
        ):
            outermost = graph.read_outermost(
                jaxpr, platform, functools.partial(_should_open, platform)
            )
            idioms.mark_masks(outermost.nodes)
            schedule = partition_graph(outermost, BACKENDS[name], is_sharded)
            for step in schedule.steps:
                if isinstance(step, Node) and step in schedule.chunk_lengths:
                    _split_scan(step, schedule.chunk_lengths[step])
            return schedule
    except Exception as error:  # a later JAX may change any primitive, and the program must run
        message = f"jaxshim could not fuse a function, which runs unfused: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return None


def _get_name(equation: Any) -> str:
    """Quote the name of any other library's primitive, so that no rule matches it."""
    primitive: Primitive = equation.primitive
    is_known = primitive is call_p or primitive in compat.get_fusion_api().primitives
    return primitive.name if is_known else repr(primitive.name)


def _split_scan(scan: Node, chunk_length: int) -> None:
    """Turn the node into a call that computes the scan in chunks, if that can be traced."""
    constant_count, carry_count = scan.get_scan_counts()
    params = {
        "body": scan.params["jaxpr"],
        "length": scan.params["length"],
        "reverse": scan.params["reverse"],
        "constant_count": constant_count,
        "carry_count": carry_count,
        "chunk_length": chunk_length,
    }
    if (jaxpr := trace_equivalent(scan.equation, scan_in_chunks, params)) is not None:
        scan.equation = scan.equation.replace(primitive=closed_call_p, params={"call_jaxpr": jaxpr})
        scan.name = "call"


def _holds_anchor(platform: Platform, jaxpr: Any) -> bool:
    known = _has_anchor[platform.name]
    if jaxpr not in known:
        known[jaxpr] = any(_is_or_holds_anchor(platform, x) for x in jaxpr.eqns)
    return known[jaxpr]


def _is_or_holds_anchor(platform: Platform, equation: Any) -> bool:
    if _get_name(equation) in graph.LOOPS:
        return True
    if inner := graph.get_inner_jaxprs(equation, platform):
        return any(_holds_anchor(platform, jaxpr) for jaxpr in inner)
    shapes = [getattr(x.aval, "shape", ()) for x in equation.invars]
    return anchors.has_small_matrices(_get_name(equation), equation.params, shapes)


def _trace_definition(platform: str, equation: Any) -> Any:
    """Return the jaxpr of a primitive that JAX or a library lowers by tracing, or None."""
    function = find_definition(equation.primitive, equation.params)
    function = function or compat.find_lowering_function(equation.primitive, platform)
    if function is None or equation.effects:
        return None
    return trace_equivalent(equation, function, equation.params)


def trace_equivalent(equation: Any, function: Callable[..., Any], params: Mapping[str, Any]) -> Any:
    """Return the function's jaxpr, or None unless that has the equation's types and no effect."""
    operands, results = ([x.aval for x in atoms] for atoms in (equation.invars, equation.outvars))
    if not all(type(x) is jax.core.ShapedArray and x.sharding.mesh.empty for x in operands):
        return None
    shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in operands)
    with equation.ctx.manager:
        jaxpr = _apply.trace(function, tuple(params.items()), *shapes).lojax.jaxpr
    expected, found = (
        [(x.shape, x.dtype) for x in avals]
        for avals in (operands + results, [*jaxpr.in_avals, *jaxpr.out_avals])
    )
    return jaxpr if found == expected and not jaxpr.effects else None


@functools.partial(jax.jit, static_argnums=(0, 1))  # for its cache of traces
def _apply(function: Callable[..., Any], params: Any, *operands: Any) -> Any:
    return function(*operands, **dict(params))


def _should_open(platform: Platform, call: Any) -> bool:
    """A checkpoint stays closed, since XLA could otherwise merge it with the forward pass."""
    is_plain = not call.effects and not call.params.get("prevent_cse")
    return is_plain and _is_or_holds_anchor(platform, call)


def _get_unsupported_reason(platform: str, equation: Any) -> str | None:
    if compat.get_fusion_api().has_placement(equation):
        return "has a sharding, a layout or a compute type of its own"
    if equation.ctx.xla_metadata:
        return "has XLA metadata"
    if not compat.is_linear_algebra(equation.primitive):
        name = _get_name(equation)
        has_rule = name in RULES or name in graph.HIGHER_ORDER
        unsupported = find_unsupported_parameters(name, equation.params) if has_rule else []
        return f"has the unsupported parameter {unsupported[0]}" if unsupported else None
    operands, results = ([x.aval for x in atoms] for atoms in (equation.invars, equation.outvars))
    reason = get_fallback_reason(equation.primitive, platform, operands, results, equation.params)
    return reason and f"keeps JAX's rule: {reason}"


def rewrite_jaxpr(jaxpr: Any, schedule: Schedule) -> Any:
    """Return `jaxpr` with one equation for each step of `schedule`."""

    def get_atoms(values: Sequence[Value]) -> list[Any]:
        for value in values:
            if value.atom is None:
                value.atom = Var(value.aval)
        return [value.atom for value in values]

    equations = []
    for step in schedule.steps:
        invars, outvars = get_atoms(step.operands), get_atoms(step.results)
        if isinstance(step, Node):
            equations.append(step.equation.replace(invars=invars, outvars=outvars))
        else:
            last = step.nodes[-1].equation
            params = {"region": step}
            equations.append(
                compat.get_fusion_api().new_equation(
                    invars, outvars, region_p, params, frozenset(), last.source_info, last.ctx
                )
            )
    return jaxpr.replace(eqns=equations, outvars=get_atoms(schedule.outputs))
