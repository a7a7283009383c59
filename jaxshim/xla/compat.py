"""Every use of JAX's private modules.

Everything is looked up on import. A JAX whose internals have moved is therefore rejected with one
message, before any of its state is changed.
"""

import contextlib
import functools
import importlib
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.extend.core import Primitive, primitives

type LoweringContext = Any
type LoweringRule = Callable[..., Any]
# For one primitive on one platform; None if that has only the default rule.
type RuleEntry = Any


def _import_private(module: str, path: str, *parameters: str) -> Any:
    """Return the attribute `path` of `jax._src.<module>`, which must accept `parameters`."""
    try:
        found: Any = functools.reduce(
            getattr, path.split("."), importlib.import_module(f"jax._src.{module}")
        )
        if parameters:
            inspect.signature(found).bind_partial(**dict.fromkeys(parameters))
    except (ImportError, AttributeError, TypeError) as error:
        raise ImportError(
            f"jaxshim does not know JAX {jax.__version__}, in which jax._src.{module}.{path} has "
            f"changed ({error}); upgrade jaxshim, or install an older JAX. JAX itself is unchanged."
        ) from None
    return found


def find_private(paths: str) -> Any:
    """Return the first of `paths`, each a `module:name` under `jax._src`, that exists, or None."""
    for path in paths.split():
        with contextlib.suppress(ImportError):
            return _import_private(*path.split(":"))
    return None


_platform_rules = _import_private("interpreters.mlir", "_platform_specific_lowerings")
_default_rules = _import_private("interpreters.mlir", "_lowerings")
_dce = _import_private("interpreters.partial_eval", "dce_jaxpr", "used_outputs")
_is_constant_shape = _import_private("core", "is_constant_shape")
_auto_insert_reshard = _import_private("core", "auto_insert_reshard")
_jaxprs_in = _import_private("core", "jaxprs_in_params")
_ffi_lowering = _import_private(
    "lax.linalg",
    "_linalg_ffi_lowering",
    "operand_output_aliases",
    "column_major",
    "num_non_batch_dims",
)
compile_when_eager: Callable[[Primitive], None] = _import_private("dispatch", "simple_impl")
# These are accessed through the objects that JAX passes to a lowering rule.
_import_private("interpreters.mlir", "LoweringRuleEntry", "rule")
_import_private("interpreters.mlir", "LoweringParameters", "for_export")
_import_private("interpreters.mlir", "ModuleContext", "lowering_parameters")


def get_linalg_primitive(name: str) -> Primitive:
    primitive: Primitive = _import_private("lax.linalg", f"{name}_p")
    return primitive


def is_linear_algebra(primitive: Primitive) -> bool:
    return getattr(_import_private("lax", "linalg"), f"{primitive.name}_p", None) is primitive


def get_rule_entry(primitive: Primitive, platform: str) -> RuleEntry:
    return _platform_rules[platform].get(primitive)


def restore_rule_entry(primitive: Primitive, platform: str, entry: RuleEntry) -> None:
    if entry is None:
        _platform_rules[platform].pop(primitive, None)
    else:
        _platform_rules[platform][primitive] = entry


def get_rule(primitive: Primitive, entry: RuleEntry) -> LoweringRule | None:
    entry = entry or _default_rules.get(primitive)
    return None if entry is None else entry.rule


def find_lowering_function(primitive: Primitive, platform: str) -> Callable[..., Any] | None:
    """Return the third-party function that `primitive` lowers by `mlir.lower_fun`, or None."""
    rule = get_rule(primitive, get_rule_entry(primitive, platform))
    if not getattr(rule, "__qualname__", "").startswith("lower_fun."):
        return None
    function = inspect.getclosurevars(rule).nonlocals.get("fun")  # type: ignore[arg-type]
    package = (getattr(function, "__module__", None) or "jax").partition(".")[0]
    return None if package in ("jax", "jaxshim", "functools") else function


def is_exporting(context: LoweringContext) -> bool:
    return bool(context.module_context.lowering_parameters.for_export)


def has_static_shape(aval: Any) -> bool:
    return bool(_is_constant_shape(aval.shape))


def make_batched_lowering(target: str, rank: int, aliases: Mapping[int, int]) -> LoweringRule:
    """Return a rule for a row-major call of `target` that XLA may split along its batch dimensions.

    `rank` is the largest rank of an operand, excluding batch dimensions.
    """
    rule: LoweringRule = _ffi_lowering(
        target, operand_output_aliases=aliases, column_major=False, num_non_batch_dims=rank
    )
    return rule


def unify_varying_axes(operands: Sequence[Any]) -> Sequence[Any]:
    """Inside `shard_map`, make every operand vary over the same mesh axes."""
    varying: Sequence[Any] = _auto_insert_reshard(*operands)
    return varying


def get_lowered_jaxpr(traced: Any) -> Any:
    """Return the jaxpr of `traced`, in low-level primitives and without dead code."""
    jaxpr = traced.lojax.jaxpr
    return _dce(jaxpr, used_outputs=[True] * len(jaxpr.outvars))[0]


def list_executed_jaxprs(equation: Any) -> list[Any]:
    """Return the jaxprs in `equation`, except those that a linear solve keeps for derivatives."""
    if equation.primitive is jax.lax.linear_solve_p:
        return list(_jaxprs_in({"solve": equation.params["jaxprs"].solve}))
    return list(_jaxprs_in(equation.params))


def watch_lowering(callback: Callable[[str, Any, str, bool], None]) -> None:
    """Call `callback(name, jaxpr, platform, is_sharded)` for each module that JAX lowers."""
    lower = _import_private(
        "interpreters.mlir", "lower_jaxpr_to_module", "platforms", "axis_context"
    )

    def lower_and_notify(name: str, jaxpr: Any, **options: Any) -> Any:
        if not options["lowering_parameters"].for_export:
            is_sharded = is_partitioned(options["axis_context"])
            callback(name, jaxpr, options["platforms"][0], is_sharded)
        return lower(name, jaxpr, **options)

    _import_private("interpreters", "mlir").lower_jaxpr_to_module = lower_and_notify


def is_partitioned(axis_context: Any) -> bool:
    """Return whether XLA may still split the arrays among devices."""
    if hasattr(axis_context, "manual_axes"):
        sizes = axis_context.mesh.shape
        return any(sizes[name] > 1 for name in sizes.keys() - axis_context.manual_axes)
    return bool(getattr(axis_context, "num_devices", 1) > 1)


class FusionApi:
    """The private API that only regions and hints need. Single calls work without it."""

    def __init__(self) -> None:
        self._mlir = _import_private("interpreters", "mlir")
        self._lower_jaxpr = _import_private("interpreters.mlir", "jaxpr_subcomp", "ctx", "jaxpr")
        self._unspecified = _import_private("sharding_impls", "UnspecifiedValue")
        self._parse_rule = _import_private(
            "custom_partitioning_sharding_rule", "str_to_sdy_sharding_rule"
        )
        self._rule_attribute = _import_private(
            "custom_partitioning_sharding_rule", "sdy_sharding_rule_to_mlir"
        )
        self.apply_type_sharding = _import_private(
            "interpreters.mlir", "lower_with_sharding_in_types"
        )
        self.describe_source = _import_private("source_info_util", "summarize")
        self.current_source = _import_private("source_info_util", "current")
        # So that a source line is the user's, and never one of jaxshim's.
        _import_private("source_info_util", "register_exclusion")(str(Path(__file__).parents[1]))
        self.new_equation = _import_private("core", "new_jaxpr_eqn", "source_info", "ctx")
        self._compute_type = _import_private("config", "compute_on_context_manager")
        self._reshard_p = _import_private("pjit", "reshard_p")
        # JAX's own primitives. A library may give any of their names to a primitive of its own.
        self.primitives = frozenset(
            [
                *(
                    getattr(module, name)
                    for module in (jax.lax, jax.lax.linalg, primitives)
                    for name in dir(module)
                    if name.endswith("_p")
                ),
                find_private("random.core:random_clone_p"),
                find_private("random.prng:random_wrap_p"),
                find_private("random.prng:random_unwrap_p"),
                _import_private("core", "pvary_p"),
                self._reshard_p,
                _import_private("lax.lax", "empty_p"),
                _import_private("lax.linalg", "geqrf_p"),
                _import_private("lax.control_flow", "platform_index_p"),
                _import_private("xla_metadata", "xla_metadata_value_p"),
            ]
        )

    def intercept(self, function: Callable[..., Any] | None) -> None:
        """Lower every jaxpr by `function(own, context, jaxpr, ...)`, or again by JAX's `own`."""
        own = self._lower_jaxpr
        self._mlir.jaxpr_subcomp = own if function is None else functools.partial(function, own)

    def has_placement(self, equation: Any) -> bool:
        """Return whether the user has set the sharding, layout or compute type of `equation`."""
        if equation.primitive is self._reshard_p:  # which JAX also adds where nothing moves
            (before,), (after,) = equation.invars, equation.outvars
            return bool(before.aval.sharding.spec != after.aval.sharding.spec)
        shardings, layouts = (
            [x for side in ("in", "out") for x in equation.params.get(f"{side}_{kind}", ())]
            for kind in ("shardings", "layouts")
        )
        with equation.ctx.manager:
            compute_type = self._compute_type.value
        return bool(
            compute_type
            or any(x is not None for x in layouts)
            or not all(isinstance(x, self._unspecified) for x in shardings)
        )

    def make_batch_attributes(
        self, rank: int, operands: Sequence[Any], results: Sequence[Any]
    ) -> dict[str, Any]:
        """Return the sharding attributes for arrays with `rank` batch axes and one more."""
        names = (f"{'... ' * bool(rank)}entries{i}" for i in itertools.count())
        rule = " -> ".join(", ".join(next(names) for _ in side) for side in (operands, results))
        return {
            "mhlo.frontend_attributes": self._mlir.ir_attribute({"num_batch_dims": str(rank)}),
            "sdy.sharding_rule": self._rule_attribute(self._parse_rule(rule), operands, results),
        }


get_fusion_api = functools.cache(FusionApi)
