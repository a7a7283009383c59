"""The applications suite and its compile times. Nothing here depends on a time."""

import json
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxshim.bench import cases, measure, report, timing


def get_applications(platform):
    selected = (case for case in cases.generate_cases(platform) if case.suite == "applications")
    return {case.operation.name: case for case in selected}


APPLICATIONS = get_applications("cpu")
APPLICATION_NAMES = [  # tracing through a library takes seconds
    pytest.param(name, marks=[pytest.mark.slow] if case.operation.needs else [])
    for name, case in APPLICATIONS.items()
]


@pytest.mark.jax
@pytest.mark.filterwarnings("ignore:np.append converted:FutureWarning:mujoco")
@pytest.mark.parametrize("name", APPLICATION_NAMES)
def test_application_traces_in_its_precision(name):
    case = replace(APPLICATIONS[name], batch=2)
    if case.operation.needs and not measure.is_module_available(case.operation.needs):
        pytest.skip(f"{case.operation.needs} is not installed")
    with case.configure_jax():
        results = jax.tree.leaves(jax.eval_shape(case.operation.function, *case.make_inputs()))
    assert {np.finfo(x.dtype).bits for x in results} == {np.finfo(case.dtype).bits}


def test_gpu_runs_only_batched_applications_at_16_times_the_batch():
    expected = {name: 16 * case.batch for name, case in APPLICATIONS.items() if case.batch > 1}
    assert {name: case.batch for name, case in get_applications("gpu").items()} == expected


def test_load_case_yields_arguments_and_sets_x64():
    with cases.load_case("mimo_lmmse") as (function, arguments):
        assert not jax.enable_x64.value
        assert jax.eval_shape(function, *arguments)[0].shape == (20_000, 4)
    assert jax.enable_x64.value
    assert cases.find_case("kalman float32 2000x8x50").n == 8
    with pytest.raises(ValueError, match="is named 'unknown'"):
        cases.find_case("unknown")


def test_application_is_skipped_without_its_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    monkeypatch.delitem(sys.modules, "mujoco.mjx", raising=False)
    with pytest.raises(measure.BenchmarkError, match=r"mujoco\.mjx: not installed"):
        measure.run_benchmark("cpu", ["applications"], "mjx", with_peers=False)


def test_minimizer_is_compared_with_a_larger_tolerance():
    case, expected = APPLICATIONS["ilqr"], np.ones(3, np.float32)
    measure.check_results(case, (), [expected + 1e-3], [expected])
    with pytest.raises(measure.BenchmarkError, match="is wrong"):
        measure.check_results(case, (), [expected + 1e-2], [expected])


@pytest.mark.jax
@pytest.mark.parametrize(("suite", "name"), [("applications", "mimo"), ("programs", "kabsch")])
def test_compile_times_are_reported(suite, name, monkeypatch, tmp_path):
    monkeypatch.setitem(timing.CASE_SECONDS, "cpu", 0.001)
    run = measure.run_benchmark("cpu", [suite], name, with_peers=False)
    stock_seconds, jaxshim_seconds = run.timings[0].compile_seconds
    header, row, *_ = report.format_table(run).splitlines()
    assert "compile" in header
    assert row.split()[-2:] == [f"{stock_seconds:.2f}", f"{jaxshim_seconds:.2f}"]
    report.write_json(run, tmp_path / "run.json")
    (entry,) = json.loads((tmp_path / "run.json").read_text())["cases"]
    assert entry["compile_seconds"] == {"stock": stock_seconds, "jaxshim": jaxshim_seconds}


def test_application_means_are_grouped_by_batching():
    speedups = {"ilqr": 2.0, "mimo_lmmse": 8.0, "optimistix_lm": 100.0, "one_ilqr": 3.0}
    timings = [measure.Timing(APPLICATIONS[k], v, 1.0, None, None, {}) for k, v in speedups.items()]
    means = report.compute_application_means(measure.Run("", {}, timings, {}))
    assert means == pytest.approx({"batched": 4.0, "unbatched": 3.0})
