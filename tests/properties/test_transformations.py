"""`jit`, `vmap` and sharding, of `jaxshim.lapack` and of installed programs."""

import re

import jax
import jax.numpy as jnp
import matrices
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from numpy.testing import assert_allclose, assert_array_equal
from programs import COLLECTIVES, DIRECT, INSTALLED, A, B

from jaxshim import lapack, linalg

pytestmark = pytest.mark.jax


def assert_trees_close(actual, expected):
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-13, strict=True), actual, expected)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("function", DIRECT.values(), ids=DIRECT)
def test_jit_and_vmap_preserve_results(function):
    expected = function(A, B)
    results = jax.jit(function)(A, B)
    assert all(isinstance(x, jax.Array) for x in jax.tree.leaves(results))
    assert_trees_close(results, expected)

    mapped = jax.jit(jax.vmap(function, (2, 1)))
    arguments = np.moveaxis(A, 0, 2), np.moveaxis(B, 0, 1)
    assert_trees_close(mapped(*arguments), expected)
    texts = mapped.lower(*arguments).as_text(), jax.jit(function).lower(A, B).as_text()
    assert len({text.count("stablehlo.while") for text in texts}) == 1


@pytest.mark.usefixtures("device")
def test_vmap_over_each_argument_of_trsm():
    def solve_triangular(alpha, a, b):
        return lapack.trsm(alpha, a, b, left_side=True)

    for axes in [(None, None, 0), (None, 0, None), (0, None, None)]:
        solve_triangular = jax.vmap(solve_triangular, axes)
    alphas = np.array([0, -1.5, 2])
    expected = alphas[:, None, None, None, None] * np.linalg.solve(np.triu(A)[:, None], B[:4])
    assert_allclose(solve_triangular(alphas, A, B[:4]), expected, atol=1e-13)


@pytest.mark.parametrize("solve", [DIRECT["trsm"], lapack.gesv, linalg.solve])
def test_vmap_does_not_copy_a_large_shared_matrix(solve):
    solve = jax.vmap(solve, (None, 0))
    shapes = [jax.ShapeDtypeStruct(shape, "float32") for shape in [(999, 999), (500, 999, 2)]]
    assert "500x999x999" not in jax.jit(solve).lower(*shapes).as_text()


@pytest.mark.parametrize("transform", [jax.grad, jax.jacfwd])
def test_missing_derivative_error_names_the_alternative(transform):
    with pytest.raises(NotImplementedError, match=r"potrf has no derivative.*jaxshim.install"):
        transform(lambda a: lapack.potrf(a).c.sum())(A)


def test_result_may_be_a_constant_of_a_derivative():
    gradient = jax.grad(lambda a: jnp.sum(a * lapack.potrf(jax.lax.stop_gradient(a)).c))(A)
    assert_array_equal(gradient, lapack.potrf(A).c)


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize(
    "style", ["automatic", "shard_map", pytest.param("explicit", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", DIRECT | INSTALLED)
def test_sharded_batch_needs_no_communication(name, style):
    if style == "explicit" and name in ("cholesky", "cho_solve") and jax.__version_info__ < (0, 12):
        pytest.skip("this JAX cannot trace its own cholesky under explicit sharding")
    function = (DIRECT | INSTALLED)[name]
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.tree.map(np.asarray, function(A, B))
    axis_type = AxisType.Explicit if style == "explicit" else AxisType.Auto
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,), devices=jax.devices("cpu"))
    sharding = NamedSharding(mesh, jax.P("batch"))
    if style == "shard_map":
        function = jax.shard_map(function, in_specs=sharding.spec, out_specs=sharding.spec)

    with jax.set_mesh(mesh):
        arguments = jax.device_put((A, B), sharding)
        compiled = jax.jit(function).lower(*arguments).compile()
        results = compiled(*arguments)
    assert 'custom_call_target="jaxshim_' in compiled.as_text()
    collectives = re.findall(rf"= (\S+) ({COLLECTIVES})", compiled.as_text())
    # Balancing loops until every shard has finished, which takes one scalar flag.
    may_reduce_a_flag = name == "linalg.equations" and style != "shard_map"
    assert bool(re.search(COLLECTIVES, compiled.as_text())) == bool(collectives)
    assert set(collectives) <= ({("pred[]", "all-reduce")} if may_reduce_a_flag else set())
    assert all(x.sharding.is_equivalent_to(sharding, x.ndim) for x in jax.tree.leaves(results))
    assert_trees_close(results, expected)


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("name", ["potrf", "trsm", "solve"])
def test_sharded_matrix_is_gathered(name):
    function = (DIRECT | INSTALLED)[name]
    a, b = (
        matrices.make_positive_definite((8, 8), "float64"),
        matrices.make_random((8, 4), "float64"),
    )
    mesh = jax.make_mesh((4,), ("rows",), (AxisType.Auto,), devices=jax.devices("cpu"))
    arguments = jax.device_put((a, b), NamedSharding(mesh, jax.P("rows")))
    assert_trees_close(jax.jit(function)(*arguments), function(a, b))
