"""Runs a whole program with stock JAX and with jaxshim, and prints how the two compare."""

import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxshim._run import prepare_command

_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class _Measurements(NamedTuple):
    wall_seconds: float
    compile_seconds: float
    cpu_seconds: float
    peak_bytes: float


def compare_program(arguments: Sequence[str], repeat_count: int) -> None:
    """Run ``python *arguments`` `repeat_count` times each way, alternately, and print medians."""
    runs: dict[str, list[_Measurements]] = {"stock": [], "jaxshim": []}
    outputs = {}
    for name in list(runs) * repeat_count:
        measurements, outputs[name] = _measure_program(arguments, name)
        runs[name].append(measurements)
    if outputs["jaxshim"]:
        print(outputs["jaxshim"].removesuffix("\n"), end="\n\n")
    stock, ours = (
        _Measurements(*map(statistics.median, zip(*x, strict=True))) for x in runs.values()
    )
    print(f"{'':8} {'wall':>10} {'compile':>10} {'other':>10} {'CPU':>10} {'memory':>11}")
    for name, (wall, compilation, cpu, peak_bytes) in zip(runs, (stock, ours), strict=True):
        times = (f"{x:8.2f} s" for x in (wall, compilation, wall - compilation, cpu))
        print(f"{name:8}", *times, f"{peak_bytes / 2**20:7.0f} MiB")
    print(f"speed-up: {stock.wall_seconds / ours.wall_seconds:.1f}x, with compilation")
    print(f"output: {describe_difference(outputs['stock'], outputs['jaxshim'])}")


def describe_difference(stock: str, ours: str) -> str:
    """Return how two outputs differ: in their text, or else most in which line's numbers."""
    if stock == ours:
        return "identical" if stock else "none"
    stock_lines, our_lines = stock.splitlines(), ours.splitlines()
    if len(stock_lines) != len(our_lines):
        return f"stock printed {len(stock_lines)} lines, and jaxshim {len(our_lines)}"
    pairs = zip(stock_lines, our_lines, strict=True)
    differences = list(map(_measure_difference, stock_lines, our_lines))
    largest = max(differences)
    index, (stock_line, our_line) = list(enumerate(pairs))[differences.index(largest)]
    kind = "the text differs" if largest == math.inf else f"numbers differ by up to {largest:.1e}"
    relative = "" if largest == math.inf else " of their size"
    return f"{kind}{relative}, in line {index + 1}\n  stock:   {stock_line}\n  jaxshim: {our_line}"


def _measure_difference(*lines: str) -> float:
    """Return the largest relative difference of two lines' numbers, or inf if other text differs.

    Whitespace is ignored, since NumPy pads each number to the width of the longest.
    """
    first, second = map(_NUMBER.split, lines)
    if ["".join(x.split()) for x in first[::2]] != ["".join(x.split()) for x in second[::2]]:
        return math.inf
    pairs = zip(map(float, first[1::2]), map(float, second[1::2]), strict=True)
    return max((abs(x - y) / max(abs(x), abs(y)) for x, y in pairs if x != y), default=0)


def _measure_program(arguments: Sequence[str], name: str) -> tuple[_Measurements, str]:
    """Run the program with "stock" or "jaxshim", and return its measurements and its output."""
    command, environment = prepare_command("compare", arguments)
    with tempfile.TemporaryDirectory() as directory:
        path, output_path = Path(directory, "measurements.json"), Path(directory, "stdout")
        environment["JAXSHIM_RUN_MEASUREMENTS"] = str(path)
        environment["JAXSHIM_RUN_STOCK"] = "1" * (name == "stock")
        start = time.perf_counter()
        with (
            output_path.open("wb") as file,
            subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=file) as p,
        ):
            _, status, usage = os.wait4(p.pid, 0)
            p.returncode = os.waitstatus_to_exitcode(status)
        wall_seconds = time.perf_counter() - start
        output = output_path.read_text(errors="replace")
        recorded = json.loads(path.read_text()) if path.exists() else {}  # none after os._exit
    if p.returncode:
        print(output, end="", flush=True)
        sys.exit(f"compare: the {name} run exited with status {p.returncode}")
    if name == "stock" and recorded.get("is_installed"):
        sys.exit("compare: the program calls jaxshim.install(); remove that call for a stock run")
    compile_seconds = _sum_spans(recorded.get("compile_spans", []))
    cpu_seconds, peak_bytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _MAXRSS_UNIT_BYTES
    return _Measurements(wall_seconds, compile_seconds, cpu_seconds, peak_bytes), output


def _sum_spans(spans: Iterable[Sequence[float]]) -> float:
    """Return the length of the union of `spans`, which overlap where one trace starts another."""
    total, covered_until = 0.0, -math.inf
    for start, end in sorted(map(tuple, spans)):
        total += max(end - max(start, covered_until), 0)
        covered_until = max(covered_until, end)
    return total
