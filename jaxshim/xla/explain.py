"""Reports a function's fused regions, why other loops did not fuse, and each kernel outside them.

Nothing is decided here. Regions are planned and rules are traced as for a lowering, and the drivers
make a dry run.
"""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from jaxshim.fusion.frontend.graph import LOOPS, Node, find_branch
from jaxshim.fusion.partition.schedule import Region, Schedule
from jaxshim.fusion.rules import RULES as REGION_RULES
from jaxshim.xla import compat, fusing
from jaxshim.xla.arguments import bind_static_arguments
from jaxshim.xla.fallback import get_fallback_reason, get_platform_fallback_reason
from jaxshim.xla.hints import add_hints
from jaxshim.xla.install import get_state
from jaxshim.xla.primitive import call_p, query_route
from jaxshim.xla.report import STOCK_KERNEL, Entry, estimate_cost, format_entries
from jaxshim.xla.rules import RULES
from jaxshim.xla.source_lines import describe_source_line

_MAX_BOUNDARY_REASONS = 5

type _Callers = tuple[Any, ...]  # the equations around a jaxpr, from the inside out


class _Report(str):
    """Text that an interactive prompt shows without quotes."""

    __repr__ = str.__str__


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """Return a report of the fused regions of `f`, and of the loops and linear algebra outside.

    `f` is traced and not run. Arguments that are arrays or `jax.ShapeDtypeStruct` are traced,
    and any others are passed as they are. The platform is that of the arrays, or else JAX's
    default. The wording is meant for people, and may change.
    """
    function, arrays = bind_static_arguments("explain", f, args, kwargs)
    devices = _get_devices(arrays)
    platform, is_sharded = _get_platform(devices[0]), len(devices) > 1
    jaxpr = compat.get_lowered_jaxpr(jax.jit(function).trace(*arrays))
    lines = list(format_entries(collect_entries(jaxpr, platform, is_sharded)))
    if lines and is_sharded:
        lines.append("Outside shard_map these are whole batches; each device decides by its shard.")
    heading = f"On {platform}, with jaxshim {'' if get_state().is_installed else 'not '}installed:"
    return _Report("\n".join([heading, *(lines or ["no loops and no linear-algebra operations"])]))


def _get_devices(arrays: Sequence[Any]) -> list[Any]:
    for x in arrays:
        if isinstance(x, jax.core.Tracer) or not getattr(x, "committed", True):
            continue
        if devices := getattr(getattr(x, "sharding", None), "device_set", None):
            return list(devices)
    default = jax.default_device.value
    return [default if isinstance(default, jax.Device) else jax.devices(default)[0]]


def _get_platform(device: Any) -> str:
    if device.platform != "gpu":
        return str(device.platform)
    return "rocm" if "rocm" in device.client.platform_version.lower() else "cuda"


def collect_entries(
    jaxpr: Any, platform: str, is_sharded: bool, callers: _Callers = ()
) -> Iterator[Entry]:
    """Yield an entry for each region, loop and linear-algebra operation that `jaxpr` lowers to."""
    schedule = None
    if get_state().fuses:
        schedule = fusing.plan_regions(jaxpr, platform, is_sharded)
        jaxpr = fusing.rewrite_jaxpr(jaxpr, schedule) if schedule else jaxpr
    if get_state().is_installed:
        jaxpr = add_hints(jaxpr, platform)
    for step, equation in zip(schedule.steps if schedule else jaxpr.eqns, jaxpr.eqns, strict=True):
        if isinstance(step, Region):
            yield _describe_region(step, callers)
            continue
        name = equation.primitive.name
        stack = (equation, *(step.callers if schedule else ()), *callers)
        if name == "scan" and (region := _find_lowered_region(equation, platform, is_sharded)):
            yield _describe_region(region, stack)._replace(cost=estimate_cost(equation))
            continue
        children = tuple(
            entry
            for inner in _list_lowered_jaxprs(equation, platform)
            for entry in collect_entries(inner, platform, is_sharded and name != "shard_map", stack)
        )
        if schedule and name not in LOOPS and step in schedule.chunk_lengths:
            yield _describe_chunked_scan(stack, schedule.chunk_lengths[step], children)
        elif name in LOOPS and get_state().fuses:
            title = f"scan of {equation.params['length']:,} steps" if name == "scan" else name
            yield Entry(
                f"{title}, not fused, at {describe_source_line(stack)}",
                _explain_loop(step, schedule, platform, callers),
                estimate_cost(equation),
                children,
            )
        elif equation.primitive is call_p or compat.is_linear_algebra(equation.primitive):
            declined = schedule.declined.get(step) if schedule else None
            yield _describe_operation(stack, platform, declined)
        else:
            yield from children


def _list_lowered_jaxprs(equation: Any, platform: str) -> list[Any]:
    """Return the jaxprs in `equation`, except the branches for other platforms."""
    jaxprs = compat.list_executed_jaxprs(equation)
    if equation.primitive.name == "cond" and (names := equation.params.get("branches_platforms")):
        index = find_branch(platform, names)
        return [] if index is None else [jaxprs[index]]
    return jaxprs


def _find_lowered_region(scan: Any, platform: str, is_sharded: bool) -> Region | None:
    """JAX lowers a scan that is in no region to a `while`. Return that loop's region, if any."""
    lower_scan = compat.find_private("lax.control_flow.loops:_scan_impl")
    if not (lower_scan and get_state().fuses) or scan.effects:
        return None
    jaxpr = fusing.trace_equivalent(scan, lower_scan, scan.params)
    schedule = jaxpr and fusing.plan_regions(jaxpr, platform, is_sharded)
    regions = (x for x in (schedule.steps if schedule else ()) if isinstance(x, Region))
    return next((x for x in regions if any(y.name == "while" for y in x.nodes)), None)


def _describe_chunked_scan(stack: _Callers, length: int, entries: Sequence[Entry]) -> Entry:
    """The loop over the chunks is jaxshim's own, so its body replaces it among `entries`."""
    children: list[Entry] = []
    for entry in entries:
        is_chunk_loop = "optimization_barrier" in dict(entry.details).get("why", "")
        children += entry.children if is_chunk_loop else [entry]
    return Entry(
        f"scan in chunks of {length:,} steps, at {describe_source_line(stack)}",
        (("why", "it has too many steps for one region"),),
        estimate_cost(stack[0]),
        tuple(children),
    )


def _explain_loop(
    loop: Node, schedule: Schedule | None, platform: str, callers: _Callers
) -> tuple[tuple[str, str], ...]:
    """Return why `loop` is in no region, and the line of the operation that prevents it."""
    if schedule is None:
        reason = get_platform_fallback_reason(platform)
        return (("why", reason or f"regions could not be planned on {platform}"),)
    reason = schedule.declined.get(loop, "has no batch that a region can use")
    cause = next(
        (x for x in loop.nested if reason == f"holds {x.name}, which {schedule.declined.get(x)}"),
        None,
    )
    # An operation that no region supports prevents fusion with any batch.
    if unsupported := next((x for x in loop.nested if x.unsupported_reason), None):
        cause, reason = unsupported, str(unsupported.unsupported_reason)
        reason = reason if cause is loop else f"holds {cause.name}, which {reason}"
    if cause is None or cause is loop:
        return (("why", f"it {reason}"),)
    return ("why", f"it {reason}"), ("at", _find_source_line(cause, callers))


def _describe_operation(stack: _Callers, platform: str, declined: str | None) -> Entry:
    """Return the entry of `stack[0]`, a linear-algebra operation that is in no region."""
    equation = stack[0]
    if equation.primitive is call_p:
        name = f"jaxshim's {equation.params['call'].routine.name}"
        kernel, reason = _explain_call(equation, platform)
    else:
        name = equation.primitive.name
        kernel, reason = _explain_primitive(equation, platform)
    details = [("kernel", kernel), ("why", reason)]
    details += [("alone", f"it {declined}")] if declined else []
    details.append(("at", describe_source_line(stack)))
    return Entry(_describe_equation(name, equation), tuple(details), estimate_cost(equation))


def _describe_region(region: Region, callers: _Callers) -> Entry:
    nodes = [node for outer in region.nodes for node in outer.nested if node.name != "call"]
    main = [
        node
        for node in nodes
        if node.bodies or REGION_RULES[node.name].family in ("product", "factorization")
    ]
    counts = collections.Counter(
        node.params["call"].routine.name if node.equation.primitive is call_p else node.name
        for node in main
    )
    contents = [f"{count} {name}" for name, count in counts.items()]
    boundaries = dict.fromkeys(
        ("ends", f"{node.name}, which {why}, at {_find_source_line(node, callers)}")
        for node, why in region.boundary_reasons
    )
    batch = " x ".join(map(str, region.batch.shape)) or "1"
    return Entry(
        f"fused region on a batch of {batch}, at {_find_source_line(main[0], callers)}",
        (
            ("kernel", region.executable.description),
            ("holds", f"{', '.join(contents)} and {len(nodes) - len(main)} other operations"),
            *list(boundaries)[:_MAX_BOUNDARY_REASONS],
        ),
        sum(estimate_cost(node.equation) for node in region.nodes),
    )


def _find_source_line(node: Node, callers: _Callers) -> str:
    return describe_source_line((node.equation, *node.callers, *callers))


def _describe_equation(name: str, equation: Any) -> str:
    shapes = (f"{x.dtype.name}{list(x.shape)}" for x in _get_avals(equation.invars) if x.ndim > 0)
    return f"{name} of {' and '.join(shapes)}"


def _explain_primitive(equation: Any, platform: str) -> tuple[str, str]:
    """Return the kernel that computes `equation`, a JAX primitive, and the reason."""
    primitive, operands = equation.primitive, _get_avals(equation.invars)
    if reason := get_fallback_reason(
        primitive, platform, operands, _get_avals(equation.outvars), equation.params
    ):
        return STOCK_KERNEL, reason
    rule = functools.partial(RULES[primitive].function, platform, **equation.params)
    shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands)
    (call,) = (e for e in jax.make_jaxpr(rule)(*shapes).eqns if e.primitive is call_p)
    kernel, reason = _explain_call(call, platform)
    if get_state().is_installed:
        return kernel, reason
    return STOCK_KERNEL, f"after install(): {kernel}"


def _explain_call(equation: Any, platform: str) -> tuple[str, str]:
    call, operands = equation.params["call"], _get_avals(equation.invars)
    if any(x.size == 0 for x in operands):
        return "none", "there is nothing to compute"
    kernel, reason, _ = query_route(platform, call, operands, _get_avals(equation.outvars))
    return kernel, reason


def _get_avals(variables: Sequence[Any]) -> list[Any]:
    return [variable.aval for variable in variables]
