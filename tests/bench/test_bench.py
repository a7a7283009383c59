"""The benchmark's checks and reports. Nothing here depends on a time."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from processes import run_script

from jaxshim.bench import cases, measure, operations, peers, report

CASES = {case.operation.name: case for case in cases.generate_cases("cpu")}
CALLS = {name: case.operation for name, case in CASES.items() if case.operation.error_ratio}


@pytest.mark.jax
def test_bench_writes_json_and_a_plot(tmp_path):
    stem = tmp_path / "new directory" / "run"
    arguments = ["--platform", "cpu", "--match", "float32 1x3x3", "--output", stem]
    source = """
        import runpy
        from jaxshim.bench import timing

        timing.CASE_SECONDS["cpu"] = 0.001
        runpy.run_module("jaxshim", run_name="__main__")
    """
    finished = run_script(source, "bench", *arguments)
    timings = json.loads(Path(f"{stem}.json").read_text())["cases"]
    assert [case["operation"] for case in timings][:3] == [
        "cholesky",
        "lu",
        "triangular_solve",
    ]
    assert all(t["speedup"] == t["stock_seconds"] / t["jaxshim_seconds"] for t in timings)
    assert "lu float32 1x3x3" in finished.stdout
    assert Path(f"{stem}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("operation", CALLS.values(), ids=CALLS)
def test_bench_rejects_an_incorrect_result(operation):
    case = cases.Case("test", operation, "float32", 5, 4, 4)
    inputs = case.make_inputs()
    results = [np.array(x) for x in jax.tree.leaves(operation.function(*inputs))]
    measure.check_results(case, inputs, results, ())
    results[0][-1, -1] += 1
    with pytest.raises(measure.BenchmarkError, match="is wrong"):
        measure.check_results(case, inputs, results, ())


def test_a_program_must_agree_with_stock():
    case = cases.Case("programs", CASES["kabsch"].operation, "float32", 5, 8, 3)
    inputs = case.make_inputs()
    rotations = np.asarray(case.operation.function(*inputs))
    np.testing.assert_allclose(rotations - np.roll(np.eye(3), 1, axis=1), 0, atol=0.2)
    measure.check_results(case, inputs, [rotations], [rotations])
    for wrong in (rotations + 1e-3, rotations * np.nan):
        with pytest.raises(measure.BenchmarkError, match="is wrong"):
            measure.check_results(case, inputs, [wrong], [rotations])


def test_programs_are_plotted_as_bars(tmp_path):
    timing = measure.Timing(CASES["kabsch"], 3.0, 0.1, None, None, {})
    report.write_plot(measure.Run("a processor", {"jax": "0"}, [timing], {}), tmp_path / "run.svg")
    assert "30.0x" in (tmp_path / "run.svg").read_text()


@pytest.mark.jax
def test_peers_are_timed_or_reported_as_skipped(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    run = measure.run_benchmark("cpu", ["headline"], "cholesky float64 1024x32", with_peers=True)
    assert "NumPy" in run.timings[0].peer_seconds
    assert run.timings[0].least_seconds >= run.timings[0].copy_seconds
    assert "PyTorch: not installed" in report.format_table(run)
    assert not any("," in subject for subject in run.notes), "a peer failed its check"


def test_a_failing_or_wrong_peer_is_reported():
    case = cases.Case("headline", operations.INVERSE, "float32", 200, 4, 4)

    def prepare_inverse_peer(function):
        peer = peers.Peer({case.operation: lambda a: lambda: function(a)})
        work, note = measure._prepare_peer(peer, case, case.make_inputs())
        return work and work.batch_fraction, note

    assert prepare_inverse_peer(lambda a: a[999])[0] is None
    assert prepare_inverse_peer(lambda a: a)[1].startswith("its error ratio is")
    assert prepare_inverse_peer(lambda a: a[999])[1].startswith("on 64 matrices, IndexError")
