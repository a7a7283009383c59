"""An equation whose meaning a region does not implement keeps JAX's own lowering."""

import contextlib
import re
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.compute_on import compute_on
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from numpy.testing import assert_array_equal
from processes import run_script
from regions import (
    TARGET,
    apply_in_loop,
    assert_agree,
    force_fusion,
    list_targets,
    lower_function,
    lower_fused_and_stock,
)
from regions import get_device as regions_device

import jaxshim
from jaxshim.xla import region_call

pytestmark = pytest.mark.jax

cholesky = jnp.linalg.cholesky
IDENTITY = np.eye(3, dtype="float32")


@pytest.fixture(params=[None, 19], ids=["alone", "batched"])
def prepare(request, backend):
    """Return the function and the arguments of a program that applies `function` to a factor."""

    def build_program(function):
        def run_item(a):
            return function(cholesky(a @ a.T))

        function_of_batch, arguments = apply_in_loop(run_item, [IDENTITY], request.param)
        return function_of_batch, *arguments

    return build_program


def lower_fused(function, *arguments):
    with force_fusion():
        return lower_function(function, *arguments)


def copy_sign(x):
    return jnp.copysign(1, x).astype(x.dtype)


@pytest.mark.parametrize("name", ["sign", "cholesky", "transpose", "jit", "scan", "call"])
@pytest.mark.parametrize("is_traced", [False, True])
def test_primitive_with_the_name_of_a_builtin_matches_stock(prepare, name, is_traced):
    primitive, rule = Primitive(name), mlir.lower_fun(copy_sign, multiple_results=False)
    primitive.def_abstract_eval(lambda x: x)
    batching.defvectorized(primitive)
    mlir.register_lowering(primitive, rule if is_traced else lambda *x: rule(*x))
    function, a = prepare(lambda x: primitive.bind(x) + 1)
    fused = lower_fused(function, a)
    assert TARGET in list_targets(fused) or a.ndim == 2
    assert_array_equal(fused.compile()(a), 2)


@pytest.mark.parametrize("value", [None, 2])
def test_unknown_parameter_ends_a_region(prepare, value):
    """As if a later JAX had given `tanh` one more parameter."""

    def describe_result(x, **_):
        return x, frozenset()

    def lower_tanh(**params):
        function, a = prepare(lambda x: lax.tanh_p.bind(x, accuracy=None, **params))
        return lower_fused(function, a).as_text()

    assert "stablehlo.tanh" not in lower_tanh()
    with mock.patch.object(lax.tanh_p, "abstract_eval", describe_result):
        assert "stablehlo.tanh" in lower_tanh(gain=value)


def test_dot_algorithm_is_honoured(prepare):
    algorithm = lax.DotAlgorithm(jnp.bfloat16, jnp.bfloat16, jnp.float32)
    function, a = prepare(lambda x: jnp.matmul(x, x * (1 + 2**-12), precision=algorithm))
    outcomes = []
    for context in (force_fusion(), jax.default_device(regions_device())):
        with context:
            try:
                outcomes.append(
                    re.findall("algorithm = <.*?>", lower_function(function, a).as_text())
                )
            except ValueError as error:  # the CPU takes only presets
                outcomes.append(str(error))
    assert outcomes[0] == outcomes[1] != []


def test_dot_algorithm_preset_is_honoured(prepare):
    if jax.__version_info__ < (0, 12, 2) and regions_device().platform == "cpu":
        pytest.skip("stock JAX 0.11 ignores the preset on the CPU")
    precision = lax.DotAlgorithmPreset.BF16_BF16_F32
    function, a = prepare(lambda x: jnp.matmul(x, x * (1 + 2**-12), precision=precision))
    assert_array_equal(lower_fused(function, a).compile()(a).max(), 1)


@pytest.mark.skipif(jax.__version_info__ < (0, 12, 2), reason="needs reduction_order")
def test_reduction_order_is_left_to_jax(prepare):
    function, a = prepare(lambda x: lax.reduce_sum(x, (0,), reduction_order="linear"))
    with pytest.raises(NotImplementedError, match="reduction_order"):
        lower_fused(function, a)


def test_platform_dependent_without_a_branch_raises(prepare):
    function, a = prepare(lambda x: lax.platform_dependent(x, tpu=jnp.sin))
    with pytest.raises(NotImplementedError, match="platform_index"):
        lower_fused(function, a)


def test_platform_dependent_takes_the_platforms_branch(prepare):
    def select_by_platform(x):
        return lax.platform_dependent(x, tpu=jnp.sin, default=jnp.cos)

    function, a = prepare(select_by_platform)
    fused, stock = lower_fused_and_stock(function, a)
    assert list_targets(fused) == [TARGET]
    assert_agree(fused.compile()(a), stock.compile()(a))


def annotate_block(x):
    with set_xla_metadata(tag="kept"):
        return lax.tanh(x)


def annotate_value(x):
    return set_xla_metadata(lax.tanh(x), tag="kept")


@pytest.mark.parametrize("annotate", [annotate_block, annotate_value])
def test_xla_metadata_stays_on_its_operation(prepare, annotate):
    text = lower_fused(*prepare(annotate)).as_text()
    assert re.search(r'stablehlo.tanh .*tag = "kept"', text)


def test_compute_on_host_gets_no_gpu_kernel():
    def invert_gram_matrix(a):
        return jnp.linalg.inv(a @ a.mT)

    on_host = compute_on(
        invert_gram_matrix, compute_type="device_host", out_memory_spaces=jax.memory.Space.Device
    )
    a = np.tile(IDENTITY, (1000, 1, 1))
    with force_fusion(), contextlib.ExitStack() as stack:
        for name in (
            "fusing.get_platform_fallback_reason",
            "fallback.get_platform_fallback_reason",
        ):
            stack.enter_context(mock.patch(f"jaxshim.xla.{name}", return_value=None))
        stack.enter_context(mock.patch.object(region_call.region_programs, "start_compiling"))
        on_device, on_host = (
            list_targets(jax.jit(f).trace(a).lower(lowering_platforms=("cuda",)))
            for f in (invert_gram_matrix, on_host)
        )
    assert TARGET in on_device
    assert TARGET not in on_host
    assert "jaxshim_internal_lu" in on_host


def test_compute_on_host_gives_stock_results():
    """From a GPU, XLA cannot run stock JAX's LAPACK calls on the host either."""

    def invert_gram_matrix(a):
        return jnp.linalg.inv(a @ a.mT + 1)

    on_host = compute_on(
        invert_gram_matrix, compute_type="device_host", out_memory_spaces=jax.memory.Space.Device
    )
    a = np.tile(IDENTITY, (1000, 1, 1))
    with jaxshim.installed(), jax.default_device(jax.devices("cpu")[0]):
        assert_agree(jax.jit(on_host)(a), np.linalg.inv(a + 1))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_regions_form_under_lazy_imports():
    source = """
        import jax, jaxshim, numpy as np

        jaxshim.install()
        a = np.tile(np.float32([[2, 1], [0, 4]]), (1000, 1, 1))
        compiled = jax.jit(lambda a: jax.numpy.linalg.inv(a @ a)).lower(a).compile()
        print("jaxshim_internal_region" in compiled.as_text(), *np.asarray(compiled(a))[-1, 0])
    """
    finished = run_script(source, PYTHON_LAZY_IMPORTS="all", JAX_PLATFORMS="cpu")
    assert finished.stdout == "True 0.25 -0.09375\n"


def test_scan_of_zero_steps_returns_its_initial_carry(backend):
    def scan_zero_steps(x):
        return lax.scan(lambda carry, _: (jnp.sin(carry), None), x, length=0)[0]

    with force_fusion():
        assert_array_equal(jax.jit(scan_zero_steps)(IDENTITY), IDENTITY)


def test_while_over_an_empty_batch_is_not_fused(backend):
    def count_up(x):
        return lax.while_loop(lambda x: x < 9, lambda x: x + 1, x)

    with force_fusion():
        assert list_targets(lower_function(jax.vmap(count_up), np.zeros(0, "float32"))) == []
