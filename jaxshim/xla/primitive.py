"""The JAX front end: one primitive that calls any target.

`jax.ffi.ffi_call` would gather a sharded batch, so this carries a sharding rule.
"""

import functools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxshim._capsules import PLATFORMS, check_size, load_targets
from jaxshim.core import broadcasting
from jaxshim.core.calls import Array, Call, Route
from jaxshim.core.declaration import Routine
from jaxshim.cpu.settings import get_thread_limit
from jaxshim.fusion.rules.factorizations import estimate_work
from jaxshim.gpu.runtime.library import get_unavailable_reason
from jaxshim.xla import compat, precision
from jaxshim.xla.async_dispatch import request_async_dispatch
from jaxshim.xla.registration import CAPTURED, CAPTURING_PLATFORM, register

# Up to this size a route does not depend on the batch, of which a device may get only a shard.
_MAX_CAPTURED = 32

call_p = Primitive("jaxshim")
call_p.multiple_results = True


def call_target(
    routine: Routine, *operands: Array, in_place: int | None = None, **options: object
) -> list[Array]:
    """Return the results of `routine`. The first aliases the operand of index `in_place`."""
    return _bind(Call.from_options(routine, **options), operands, in_place)


def _bind(call: Call, operands: Sequence[Array], in_place: int | None = None) -> list[Array]:
    register()
    return list(call_p.bind(*compat.unify_varying_axes(operands), call=call, in_place=in_place))


def query_route(
    platform: str, call: Call, operands: Sequence[Any], results: Sequence[Any]
) -> Route:
    target = load_targets(platform)[call.routine.target]
    return target.explain(call.routine.name, operands, results, call.attributes, get_thread_limit())


def uses_only_own_kernels(platform: str, call: Call, *operands: Any) -> bool:
    """Return whether `call` runs on a GPU with no library, host fallback or workspace."""
    (batch, *_), results = call.get_batch_shapes(operands), call.infer_results(operands)
    shapes = [jax.ShapeDtypeStruct(batch + shape, dtype) for shape, dtype in results]
    return query_route(platform, call, operands, shapes).only_launches


def get_canonical_dtype(x: Array) -> Any:
    """Return the dtype that JAX gives the NumPy array `x`."""
    return jax.dtypes.canonicalize_dtype(x.dtype.newbyteorder("="))


class JaxFrontEnd:
    xp: ModuleType = jnp
    platform: str | None = None

    def promote_dtypes(self, arrays: Sequence[Array]) -> np.dtype[Any]:
        """A JAX array keeps its dtype, and any other has its canonical JAX dtype."""
        dtypes = [x.dtype if isinstance(x, jax.Array) else get_canonical_dtype(x) for x in arrays]
        with precision.preserve_dtypes(dtypes):
            common = jnp.result_type(*dtypes)
        return common if jnp.issubdtype(common, jnp.inexact) else jnp.result_type(float)

    def preserve_dtype(self, dtype: np.dtype[Any]) -> AbstractContextManager[Any]:
        return precision.preserve_dtypes([dtype])

    def count_devices(self, x: Array) -> int:
        return int(jax.typeof(x).sharding.mesh.size or jax.device_count())

    def run(self, call: Call, operands: Sequence[Array]) -> list[Array]:
        return _bind(call, operands)


def _infer_result_avals(*avals: Any, call: Call, in_place: int | None) -> list[Any]:
    """Results have the operands' batch shape and batch sharding; other axes are unsharded."""
    pairs = zip(avals, call.routine.ranks, strict=True)
    specs = [tuple(aval.sharding.spec)[: aval.ndim - rank] for aval, rank in pairs if rank > 0]
    batch_spec = [next(filter(None, axes), None) for axes in zip(*specs, strict=True)]
    batch = call.get_batch_shapes(avals)[0]
    model = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[-1])
    return [
        model.update(
            shape=batch + shape,
            dtype=dtype,
            weak_type=False,
            sharding=model.sharding.update(spec=jax.P(*batch_spec, *[None] * len(shape))),
        )
        for shape, dtype in call.infer_results(avals)
    ]


def _lower(
    platform: str,
    context: compat.LoweringContext,
    *operands: Any,
    call: Call,
    in_place: int | None,
) -> Any:
    check_size(platform, call, context.avals_in[0].shape, context.avals_in[0].dtype)
    request_async_dispatch(context.module_context, _estimate_nanoseconds(call, context.avals_in))
    is_captured = platform == CAPTURING_PLATFORM and _fits_command_buffer(context, call)
    target = call.routine.target + (CAPTURED if is_captured else "")
    aliases = {} if in_place is None else {in_place: 0}
    rule = compat.make_batched_lowering(target, max(call.routine.ranks), aliases)
    return rule(context, *operands, **call.attributes)


def _estimate_nanoseconds(call: Call, operands: Sequence[Any]) -> float:
    """Return a rough time on one CPU core."""
    if not all(compat.has_static_shape(x) and x.size > 0 for x in operands):
        return 0
    _, multiplications = estimate_work(call, [x.shape for x in operands])
    matrix_count: int = math.prod(call.get_batch_shapes(operands)[0])
    return 0.1 * matrix_count * multiplications + 0.5 * sum(int(x.size) for x in operands)


def _fits_command_buffer(context: compat.LoweringContext, call: Call) -> bool:
    operands, results = context.avals_in, context.avals_out
    arrays, batch_rank = (*operands, *results), len(call.get_batch_shapes(operands)[0])
    return (
        not compat.is_exporting(context)
        and all(compat.has_static_shape(x) and x.size > 0 for x in arrays)
        and all(size <= _MAX_CAPTURED for x in arrays for size in x.shape[batch_rank:])
        and get_unavailable_reason(CAPTURING_PLATFORM) is None
        and uses_only_own_kernels(CAPTURING_PLATFORM, call, *operands)
    )


@precision.preserve_precision
def _batch_call(
    _: object,
    operands: Sequence[Array],
    axes: Sequence[int | None],
    call: Call,
    in_place: None,
) -> tuple[list[Array], list[int | None]]:
    if all(axis is None for axis in axes):
        return (results := _bind(call, operands)), [None] * len(results)
    leading = [
        jnp.moveaxis(x, axis, 0) if axis is not None else x[None] if rank > 0 else x
        for x, axis, rank in zip(operands, axes, call.routine.ranks, strict=True)
    ]
    results = broadcasting.run(JaxFrontEnd(), call, leading)
    return results, [0] * len(results)


def _reject_derivative(*_: Any, call: Call, in_place: None) -> NoReturn:
    raise NotImplementedError(
        f"jaxshim.lapack.{call.routine.name} has no derivative. The functions of jaxshim.linalg "
        "do, and so do JAX's own, which run on the same kernels after jaxshim.install()."
    )


compat.compile_when_eager(call_p)
batching.fancy_primitive_batchers[call_p] = _batch_call
call_p.def_abstract_eval(_infer_result_avals)
ad.primitive_jvps[call_p] = _reject_derivative
for _platform in PLATFORMS:
    mlir.register_lowering(call_p, functools.partial(_lower, _platform), platform=_platform)
