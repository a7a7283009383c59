"""Runs a function fused and with stock JAX."""

import contextlib
import re
from unittest import mock

import host_kernels
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxshim
from jaxshim import lapack
from jaxshim.fusion.backends import cuda
from jaxshim.fusion.backends.cuda import teams
from jaxshim.fusion.backends.interface import Times
from jaxshim.fusion.partition.schedule import Region
from jaxshim.xla import fusing, region_call

TARGET = "jaxshim_internal_region"
BACKENDS = ["cpu", *(pytest.param(x, marks=pytest.mark.thorough) for x in ("host-1", "host-8"))]
BACKENDS += [pytest.param(x, marks=pytest.mark.gpu) for x in ("gpu-1", "gpu-8")]
MAX_ULPS = 100
_platform = "cpu"


@contextlib.contextmanager
def use_backend(name):
    """Run regions on `name`: "cpu", "gpu", or "host" for a GPU kernel built for the host.

    A suffix such as "-8" gives each item a team of that size, if the region's storage allows it.
    """
    kind, _, team = name.partition("-")
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(globals(), _platform=kind.replace("host", "cpu")))
        if kind == "host":
            stack.enter_context(mock.patch.dict(fusing.BACKENDS, cpu=cuda.BACKEND))
            stack.enter_context(
                mock.patch.object(region_call, "call_region", host_kernels.call_region)
            )
        if team:
            stack.enter_context(
                mock.patch.object(teams, "list_team_sizes", return_value=[int(team), 32])
            )
        yield


def get_device():
    return jax.devices(_platform)[0]


@contextlib.contextmanager
def force_fusion():
    """Override the cost model, so that small tests are fused and also split over threads."""
    backends = {
        name: backend._replace(estimate_times=lambda *_: Times(1e7, np.inf))
        for name, backend in fusing.BACKENDS.items()
    }
    patch = mock.patch.dict(fusing.BACKENDS, backends)
    with patch, jaxshim.installed(fuse=True), jax.default_device(get_device()):
        yield


def lower_function(function, *arguments):
    return jax.jit(lambda *x: function(*x)).lower(*arguments)


def apply_in_loop(function, arguments, batch_size):
    """Return a program that calls `function` in a scan, and its arguments.

    A region needs a batch or a loop. The batch repeats the arguments, unless its size is None.
    """

    def scan_twice(*arguments):
        stacks = [jnp.stack([x, x]) for x in arguments]
        results = lax.scan(lambda _, xs: (None, function(*xs)), None, stacks)[1]
        return jax.tree.map(lambda x: x[1], results)

    if batch_size is None:
        return scan_twice, arguments
    return jax.vmap(scan_twice), [np.stack([x] * batch_size) for x in arguments]


def list_regions(function, *arguments, is_sharded=False):
    with force_fusion():
        jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
        steps = fusing.plan_regions(
            jaxpr, "cpu" if _platform == "cpu" else "cuda", is_sharded
        ).steps
    return [step for step in steps if isinstance(step, Region)]


def get_region_programs(function, *arguments, is_sharded=False):
    return [x.executable for x in list_regions(function, *arguments, is_sharded=is_sharded)]


def use_every_instruction(a):
    """Return results that use every region instruction, for a batch `a` of 3 x 3 matrices."""

    def run_item(a):
        functions = ["sin", "cos", "tan", "asin", "acos", "atan", "sqrt", "floor", "ceil", "round"]
        functions += ["sinh", "cosh", "asinh", "acosh", "atanh", "cbrt", "exp2"]
        functions += ["erf", "erfc", "erf_inv", "lgamma", "digamma"]
        functions += ["exp", "expm1", "log", "log1p", "tanh", "sign", "neg"]
        x = sum(getattr(lax, name)(a[0, 0]) for name in functions) + jnp.log2(a[0, 1]).round()
        x = lax.pow(x, x) + lax.atan2(x, x + 1) + lax.nextafter(x, x + 1) + lax.rem(x, x + 1) / x
        x += jax.random.uniform(jax.random.key(x.astype("int32")), (), x.dtype) + lax.zeta(x, x)
        i = abs(x.astype("int32") // 3 % 5 ^ -x.astype("int64")).clip(0, 2)
        a = lax.while_loop(lambda a: a[i, 0] < 9, lambda a: a.at[i].add(1), a)
        a = lax.scan(lambda c, row: (c @ c, row * c.max()), a, a)[1]
        ldl, pivots, _ = lapack.sytrf(a)
        return (
            lapack.potrf(a),
            lapack.gesv(a, a),
            lapack.lu_pivots_to_permutation(pivots, 3),
            lapack.gtsv(*a, a),
            lapack.cholesky_update(a, a, lower=True),
            lapack.orgqr(*lapack.geqrf(a)),
            lapack.syevd(a),
            lapack.gesdd(a),
            lapack.gees(a)[:2],
            lapack.gehrd(a),
            lapack.sytrd(a),
            lapack.geqp3(a),
            lapack.ormqr(a, a[0], a),
            lapack.pstrf(a),
            lapack.sytrs(ldl, pivots, a),
            lapack.gbsv(a, a, kl=1),
            lapack.pbtrs(lapack.pbtrf(a)[0], a),
            lapack.trsyl(a, a, a),
        )

    return jax.vmap(run_item)(a)


def list_targets(lowering):
    text = lowering.compiler_ir().operation.get_asm(assume_verified=True)  # quicker than `as_text`
    names = re.findall(r"custom_call @(\w+)", text)
    if region_call.call_region is host_kernels.call_region:
        return [TARGET if "callback" in name else name for name in names]
    return [name.removesuffix("_captured") for name in names]


def count_xla_loops(lowering):
    """Return the number of loops in `lowering`, excluding the one for asynchronous dispatch."""
    text = lowering.as_text()
    return text.count("stablehlo.while") - ("@force_async_dispatch" in text)


def lower_fused_and_stock(function, *arguments):
    """Return the fused lowering of `function`, and stock JAX's for the CPU."""
    with jax.default_device(jax.devices("cpu")[0]):
        stock = lower_function(function, *arguments)
    assert not any("jaxshim" in name for name in list_targets(stock))
    with force_fusion():
        return lower_function(function, *arguments), stock


def assert_agree(actual, expected, perturbed=(), max_ulps=MAX_ULPS):
    """Assert agreement to `max_ulps` of each result's largest entry, and equal NaN and Inf.

    `perturbed` has the expected results for inputs that differ by rounding. Their spread measures
    the error that cancellation causes in any implementation, and adds to the tolerance.
    """
    for x, y, *others in zip(*map(jax.tree.leaves, (actual, expected, *perturbed)), strict=True):
        x, y = np.asarray(x), np.asarray(y)
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        if x.dtype.kind in "fc":
            tolerance = max_ulps * np.finfo(x.dtype).eps * _get_finite_norm(y)
            tolerance += 10 * max((_get_finite_norm(z - y) for z in others), default=0)
            np.testing.assert_allclose(x, y, rtol=0, atol=tolerance)
        else:
            np.testing.assert_array_equal(x, y)


def _get_finite_norm(x):
    x = np.asarray(x)
    return abs(x[np.isfinite(x)]).max(initial=0)


def run_perturbed(compiled, arguments, count=3):
    """Return the results for `count` copies of the arguments, with floats off by up to 2 ulps."""
    random = np.random.default_rng(0)

    def perturb_array(x):
        return x * (1 + np.finfo(x.dtype).eps * random.integers(-2, 3, x.shape).astype(x.dtype))

    return [compiled(*map(perturb_array, arguments)) for _ in range(count)]


def check_fusion(function, *arguments, regions=1, is_ill_conditioned=False):
    """Return the fused results of `function`, after asserting that they match stock JAX's.

    The lowering must have `regions` regions and no other custom call.
    """
    fused, stock = lower_fused_and_stock(function, *arguments)
    assert list_targets(fused) == [TARGET] * regions
    results, stock = fused.compile()(*arguments), stock.compile()
    perturbed = run_perturbed(stock, arguments) if is_ill_conditioned else ()
    assert_agree(results, stock(*arguments), perturbed)
    return results
