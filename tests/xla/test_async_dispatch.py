"""Long work on the CPU does not block its caller, and Ctrl-C interrupts the wait for it."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from processes import run_script

import jaxshim
from jaxshim import lapack, linalg

pytestmark = pytest.mark.jax

# XLA's CPU client runs a program with fewer flops on the calling thread.
MIN_ASYNC_FLOPS = 1000


def iterate_inverse(a):
    return lax.scan(lambda a, _: (jnp.linalg.inv(a) + 1, None), a, length=20)[0]


CALLS = {
    "region": iterate_inverse,
    "eigh": lambda a: lax.linalg.eigh(a, symmetrize_input=False),
    "linalg": linalg.svd,
    "lapack": lapack.syevd,
}


def count_flops(function, *shape, sharding=None):
    with jaxshim.installed(), jax.default_device(jax.devices("cpu")[0]):
        lowering = jax.jit(function).lower(jax.ShapeDtypeStruct(shape, "f", sharding=sharding))
    return lowering.compile().cost_analysis().get("flops", 0)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.every_case
def test_long_call_is_asynchronous(name):
    assert count_flops(CALLS[name], 100_000, 8, 8) >= MIN_ASYNC_FLOPS


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.every_case
def test_short_call_stays_on_the_calling_thread(name):
    assert count_flops(CALLS[name], 8, 3, 3) < MIN_ASYNC_FLOPS


def test_long_loop_of_short_calls_is_asynchronous():
    def run_step(a, _):
        return lax.optimization_barrier(lax.linalg.cholesky(a, symmetrize_input=False)), None

    assert count_flops(lambda a: lax.scan(run_step, a, length=10**6)[0], 2, 2) >= MIN_ASYNC_FLOPS


@pytest.mark.parametrize("is_manual", [False, True])
def test_long_sharded_call_is_asynchronous(is_manual):
    mesh = jax.make_mesh((4,), ("b",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))
    spec, function = jax.P("b"), iterate_inverse
    if is_manual:
        function = jax.shard_map(iterate_inverse, mesh=mesh, in_specs=spec, out_specs=spec)
    sharding = jax.NamedSharding(mesh, spec)
    assert count_flops(function, 100_000, 8, 8, sharding=sharding) >= MIN_ASYNC_FLOPS


def test_ctrl_c_interrupts_the_wait_for_a_loop_that_never_ends():
    source = """
        import os, signal, threading, jax, jaxshim, numpy as np

        def iterate_inverse(a):
            return jax.lax.while_loop(lambda a: a[0, 0] > 0, jax.numpy.linalg.inv, a)

        jaxshim.install()
        a = -np.tile(np.eye(3, dtype="float32"), (1000, 1, 1))
        a[500] *= -1
        compiled = jax.jit(jax.vmap(iterate_inverse)).lower(a).compile()
        result = compiled(a)
        print("jaxshim_internal_region" in compiled.as_text(), result.is_ready())
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            result.block_until_ready()
        except KeyboardInterrupt:
            print("interrupted", flush=True)
            os._exit(0)
    """
    assert run_script(source, JAX_PLATFORMS="cpu").stdout.split() == [
        "True",
        "False",
        "interrupted",
    ]
