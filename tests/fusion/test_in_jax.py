"""How regions interact with JAX's devices, threads, exports and settings."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from processes import run_script
from regions import (
    TARGET,
    assert_agree,
    force_fusion,
    list_targets,
    lower_function,
    lower_fused_and_stock,
)

import jaxshim
from jaxshim.xla.install import get_state

pytestmark = pytest.mark.jax

A = np.random.default_rng(0).standard_normal((4000, 3, 3)) + 6 * np.eye(3)


def iterate_cholesky(a, shared):
    step = jax.vmap(lambda x: jnp.linalg.cholesky(x @ x.T + shared @ shared.T))
    return lax.scan(lambda x, _: (step(x), x[:, 0]), a, length=3)


@pytest.mark.parametrize("kind", ["Auto", "Explicit", "shard_map"])
@pytest.mark.every_case
def test_sharded_batch_needs_no_communication(kind):
    types = (getattr(jax.sharding.AxisType, kind, jax.sharding.AxisType.Auto),)
    mesh = jax.make_mesh((4,), ("batch",), types, devices=jax.devices("cpu"))
    a = jax.device_put(A[:44], jax.NamedSharding(mesh, jax.P("batch")))
    function, specs = iterate_cholesky, (jax.P("batch"), jax.P(None, "batch"))
    if kind == "shard_map":
        function = jax.shard_map(
            iterate_cholesky, mesh=mesh, in_specs=(specs[0], jax.P()), out_specs=specs
        )
    with jax.set_mesh(mesh):
        fused, _ = lower_fused_and_stock(function, a, A[0])
        compiled = fused.compile()
        results = compiled(a, A[0])
    assert TARGET in list_targets(fused)
    assert not re.search(
        "all-gather|all-reduce|all-to-all|collective|dynamic-slice", compiled.as_text()
    )
    assert results[0].sharding.is_equivalent_to(a.sharding, 3)
    assert_agree(results, iterate_cholesky(A[:44], A[0]))


def test_gradient_of_a_parameter_that_a_sharded_batch_shares_matches_stock():
    mesh = jax.make_mesh((4,), ("b",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))
    a = jax.device_put(A[:44], jax.NamedSharding(mesh, jax.P("b")))
    fused, stock = lower_fused_and_stock(
        jax.grad(lambda s, a: iterate_cholesky(a, s)[0].sum()), A[0], a
    )
    assert TARGET in list_targets(fused)
    assert "all-gather" not in fused.compile().as_text()
    assert_agree(fused.compile()(A[0], a), stock.compile()(A[0], a))


@pytest.mark.slow
def test_result_is_independent_of_thread_count():
    source = """
        import hashlib, jax, jaxshim, numpy as np
        from jaxshim.bench.estimation import compute_kalman_likelihood

        jaxshim.install()
        random = lambda *shape: np.random.default_rng(0).standard_normal(shape, "float32")
        noise = np.eye(4, dtype="float32") * np.exp(-60 * random(3001, 1, 1) ** 2)
        rest = random(3001, 2, 4), noise, 1 + noise[:, :2, :2], random(3001, 20, 2)
        terms = lambda f: jax.vmap(compute_kalman_likelihood, (None, 0, 0, 0, 0))(f, *rest)
        both = lambda f: (terms(f), jax.grad(lambda f: terms(f).sum())(f))
        results = jax.jit(both)(random(4, 4) / 4)
        print([hashlib.sha1(np.asarray(x)).hexdigest() for x in results])
    """
    assert run_script(source, JAXSHIM_NUM_THREADS="1").stdout == run_script(source).stdout


def test_region_from_the_persistent_cache_runs(tmp_path):
    source = """
        import logging, jax, jaxshim, numpy as np

        logging.getLogger("jax._src.compiler").setLevel("DEBUG")
        logging.basicConfig()
        jaxshim.install()
        a = np.tile(np.float32([[2, 1], [0, 4]]), (1000, 1, 1))
        compiled = jax.jit(lambda a: jax.numpy.linalg.inv(a @ a)).lower(a).compile()
        print("jaxshim_internal_region" in compiled.as_text(), *np.asarray(compiled(a))[-1, 0])
    """
    caching = {
        "JAX_PLATFORMS": "cpu",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    first, second = (run_script(source, **caching) for _ in range(2))
    assert first.stdout == second.stdout == "True 0.25 -0.09375\n"
    assert ["cache hit" in x.stderr for x in (first, second)] == [False, True]


def test_elementwise_prologue_with_many_operands_is_not_fused():
    def run_program(a, *vectors):
        return jnp.linalg.solve(a, sum(vectors)[..., None])

    a, vector = (jax.ShapeDtypeStruct((4096, *shape), "float32") for shape in [(8, 8), (8,)])
    with jaxshim.installed(), jax.default_device(jax.devices("cpu")[0]):
        report = jaxshim.explain(run_program, a, *[vector] * 20)
    assert re.search(r"fused region.*ends: +\w+, which is faster in XLA", report, re.DOTALL)


def test_an_export_has_no_region():
    with force_fusion():
        exported = export.export(jax.jit(iterate_cholesky))(A, A[0])
    assert "jaxshim_" not in exported.mlir_module()


def test_fusion_can_be_turned_off(monkeypatch):
    def is_fused(**options):
        with jaxshim.installed(**options), jax.default_device(jax.devices("cpu")[0]):
            names = list_targets(lower_function(iterate_cholesky, A, A[0]))
        assert all(name.startswith("jaxshim_") for name in names)
        return TARGET in names

    assert (is_fused(), is_fused(fuse=False)) == (True, False)
    monkeypatch.setenv("JAXSHIM_FUSE", "0")
    assert (is_fused(), is_fused(fuse=True)) == (False, True)
    monkeypatch.setenv("JAXSHIM_FUSE", "no")
    with pytest.raises(ValueError, match="JAXSHIM_FUSE is 'no', expected 0 or 1"):
        jaxshim.install()


def test_unused_results_are_not_computed_without_fusion():
    with jaxshim.installed(fuse=False), jax.default_device(jax.devices("cpu")[0]):
        assert "compute_v = false" in lower_function(jnp.linalg.eigvalsh, A).as_text()
        assert "qr_without_q" in lower_function(lambda a: jnp.linalg.qr(a, mode="r"), A).as_text()


def test_single_calls_work_without_the_fusion_hook():
    finished = run_script("""
        import jax, jaxshim, numpy as np

        mlir = jax._src.interpreters.mlir
        own, mlir.jaxpr_subcomp = mlir.jaxpr_subcomp, lambda renamed: None
        jaxshim.install(), jaxshim.uninstall(), jaxshim.install()
        mlir.jaxpr_subcomp = own
        text = jax.jit(jax.numpy.linalg.inv).lower(np.ones((1000, 8, 8))).as_text()
        print("@jaxshim_internal_lu" in text, "@jaxshim_internal_region" in text)
    """)
    assert finished.stdout.split() == ["True", "False"]
    assert finished.stderr.count("RuntimeWarning: only single calls are accelerated") == 1


def test_explain_reports_contents_boundaries_and_lines():
    def run_program(a):
        return jnp.fft.fft(iterate_cholesky(a, a[0])[0])

    with force_fusion():
        report = jaxshim.explain(run_program, A)
    assert re.search(r"fused region on a batch of 4000, at .*test_in_jax.py:\d+", report)
    assert re.search(r"holds: +1 scan, 2 dot_general, 1 cholesky and \d+ other", report)
    assert re.search(r"ends: +\w+, which .* at .*test_in_jax.py:\d+:\d+ \(.*program\)", report)


def test_compare_reports_times_and_difference(capsys):
    result = jaxshim.compare(lambda a, power: {"x": jnp.linalg.inv(a) ** power}, A, power=2)
    printed = capsys.readouterr().out
    assert_agree(result, {"x": np.linalg.inv(A) ** 2})
    assert re.search(r"stock +[\d.]+ ms +[\d.]+ s\njaxshim +[\d.]+ ms +[\d.]+ s\nspeed-up", printed)
    assert 0 < float(re.search(r"largest difference: (\S+),", printed)[1]) < 1e-9
    assert not any("jaxshim" in name for name in list_targets(lower_function(jnp.linalg.inv, A)))


def test_compare_shows_a_nan_on_one_side(capsys):
    jaxshim.compare(lambda a: jnp.where(get_state().is_installed, np.nan, a), A)
    assert "largest difference: inf" in capsys.readouterr().out


def test_only_a_nontrivial_reshard_ends_a_region():
    run_script("""
        import jax, numpy as np, jaxshim, regions
        from jax.sharding import AxisType, reshard

        jax.config.update("jax_num_cpu_devices", 2)
        jax.set_mesh(jax.make_mesh((2,), ("b",), axis_types=(AxisType.Explicit,)))
        a = jax.device_put(np.random.default_rng(0).random((64, 3, 3)) + 3 * np.eye(3), jax.P("b"))
        for spec, count in [(jax.P("b"), 1), (jax.P(), 2)]:
            def run_program(a):
                lu = reshard(jax.lax.linalg.lu(a @ a.mT)[0], spec)
                return jax.lax.linalg.lu(lu @ lu.mT + 1)[0]

            fused, stock = regions.lower_fused_and_stock(run_program, a)
            actual, expected = (x.compile()(a) for x in (fused, stock))
            assert regions.list_targets(fused).count(regions.TARGET) == count
            assert actual.sharding == expected.sharding
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    """)
