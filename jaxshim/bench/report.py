"""A run as a table, as JSON and as a plot."""

import json
import math
import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from jaxshim.bench.applications.fitting import CURVE_FIT
from jaxshim.bench.cases import PROGRAM_SUITES
from jaxshim.bench.measure import Run, Timing
from jaxshim.bench.operations import UPDATE_VS_COPY


def compute_mean_speedups(run: Run, suite: str = "headline") -> dict[str, float]:
    """Return each operation's geometric mean speed-up over the cases of `suite` in `run`."""
    speedups = defaultdict(list)
    for timing in run.timings:
        if timing.case.suite == suite:
            speedups[timing.case.operation.name].append(timing.speedup)
    return {name: statistics.geometric_mean(values) for name, values in speedups.items()}


def compute_application_means(run: Run) -> dict[str, float]:
    """Return the geometric mean speed-ups of the batched and the unbatched applications in `run`.

    CURVE_FIT is in neither mean.
    """
    speedups = defaultdict(list)
    for timing in run.timings:
        if timing.case.suite == "applications" and timing.case.operation is not CURVE_FIT:
            speedups["batched" if timing.case.batch > 1 else "unbatched"].append(timing.speedup)
    return {group: statistics.geometric_mean(values) for group, values in speedups.items()}


def format_table(run: Run) -> str:
    width = max(len(timing.case.name) for timing in run.timings)
    lines = [f"{'case (batch x n x k)':<{width}} baseline, us  jaxshim, us  speed-up"]
    if any(timing.compile_seconds for timing in run.timings):
        lines[0] += "  compile: baseline, s  jaxshim, s"
    lines += [
        f"{t.case.name:<{width}} {t.stock_seconds * 1e6:12.1f} {t.jaxshim_seconds * 1e6:12.1f}"
        f" {t.speedup:8.2f}x{_format_compile_seconds(t)}{_format_other_speedups(t)}"
        for t in run.timings
    ]
    lines += ["", *map(": ".join, run.notes.items()), _format_title(run)]
    for suite, prefix in [("headline", ""), ("complex", "complex "), ("structured", "")]:
        means = compute_mean_speedups(run, suite).items()
        lines += [f"{prefix}{name}: {mean:.1f}x (geometric mean)" for name, mean in means]
    lines += [
        f"{group} applications: {mean:.1f}x (geometric mean)"
        for group, mean in compute_application_means(run).items()
    ]
    lines += [
        f"{name} is faster on {t.case.name}: {seconds / t.jaxshim_seconds:.2f}x"
        for t in run.timings
        for name, seconds in t.peer_seconds.items()
        if seconds < t.jaxshim_seconds
    ]
    compared = [t for t in run.timings if t.case.operation is not UPDATE_VS_COPY]  # a bound
    lowest = min(compared or run.timings, key=lambda timing: timing.speedup)
    return "\n".join([*lines, f"lowest: {lowest.speedup:.2f}x, {lowest.case.name}"])


def _format_compile_seconds(timing: Timing) -> str:
    seconds = timing.compile_seconds
    return f" {seconds.stock:21.2f} {seconds.jaxshim:11.2f}" if seconds else ""


def _format_other_speedups(timing: Timing) -> str:
    others = {"copy": timing.copy_seconds, "limit": timing.least_seconds, **timing.peer_seconds}
    return "".join(f"  {name} {t / timing.jaxshim_seconds:.2f}x" for name, t in others.items() if t)


def write_json(run: Run, path: Path) -> None:
    cases = [
        {
            "suite": timing.case.suite,
            "operation": timing.case.operation.name,
            "dtype": timing.case.dtype,
            "batch": timing.case.batch,
            "n": timing.case.n,
            "k": timing.case.k,
            "stock_seconds": timing.stock_seconds,
            "jaxshim_seconds": timing.jaxshim_seconds,
            "speedup": timing.speedup,
            "copy_seconds": timing.copy_seconds,
            "least_seconds": timing.least_seconds,
            "peer_seconds": timing.peer_seconds,
            "compile_seconds": timing.compile_seconds._asdict() if timing.compile_seconds else None,
        }
        for timing in run.timings
    ]
    summary = {"hardware": run.hardware, "configuration": run.configuration, "notes": run.notes}
    path.write_text(
        json.dumps(summary | {"headline": compute_mean_speedups(run), "cases": cases}, indent=1)
    )


def write_plot(run: Run, path: Path) -> None:
    is_of_programs = all(timing.case.suite in PROGRAM_SUITES for timing in run.timings)
    figure = _plot_bars(run) if is_of_programs else _plot_curves(run)
    figure.suptitle(_format_title(run))
    figure.savefig(path, dpi=100)


def _plot_bars(run: Run) -> Figure:
    timings = sorted(run.timings, key=lambda timing: timing.speedup)
    figure = Figure(figsize=(9, 1.2 + 0.28 * len(timings)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([t.case.name for t in timings], [t.speedup for t in timings])
    axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="speed-up over stock JAX", xmargin=0.1, ymargin=0.01)
    return figure


def _plot_curves(run: Run) -> Figure:
    """Return a plot of speed-up against n: lines for full batches, and markers for other cases."""
    panels: dict[str, dict[str, list[Timing]]] = defaultdict(lambda: defaultdict(list))
    for timing in sorted(run.timings, key=lambda timing: timing.case.n):
        panels[timing.case.operation.name][timing.case.dtype].append(timing)
    names = list(compute_mean_speedups(run)) or list(panels)

    columns, rows = min(len(names), 4), math.ceil(len(names) / 4)
    figure = Figure(figsize=(4 * max(columns, 2), 0.5 + 3.2 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
    axes = grid.ravel()
    for panel in axes[len(names) :]:
        panel.remove()
    for panel, name in zip(axes, names, strict=False):
        for index, dtype in enumerate(("float32", "float64", "complex64", "complex128")):
            timings, colour = panels[name][dtype], f"C{index}"
            line = [(t.case.n, t.speedup) for t in timings if t.case.is_full_batch]
            dots = [(t.case.n, t.speedup) for t in timings if not t.case.is_full_batch]
            if line:
                panel.plot(*zip(*line, strict=True), ".-", color=colour, label=dtype)
            if dots:
                panel.plot(*zip(*dots, strict=True), "x", color=colour, markersize=4)
        if peers := _get_fastest_peer_speedups(panels[name]["float32"]):
            panel.plot(*zip(*peers, strict=True), ".:", color="C0", label="fastest peer, float32")
        panel.axhline(1, color="black", linewidth=0.8)
        panel.set(title=name, xlabel="n", xscale="log", yscale="log")
        ticks = _select_ticks(panel.get_xlim(), [2, 4, 8, 16, 32, 64, 256, 1024, 4096])
        panel.set_xticks(ticks, map(str, ticks))
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.grid(alpha=0.3)
    # A peer can be a million times slower, which would flatten everything else.
    axes[0].set_ylim(bottom=0.7 * min(1, *(timing.speedup for timing in run.timings)))
    speedups = _select_ticks(
        axes[0].get_ylim(), [1, 2, 5, 10, 20, 50, 100, 300, 1000, 10_000, 100_000]
    )
    axes[0].set_yticks(speedups, [f"{speedup:,}x" for speedup in speedups])
    axes[0].yaxis.set_minor_formatter(NullFormatter())
    for panel in grid[:, 0]:
        panel.set_ylabel("speed-up over stock JAX")
    if not all(timing.case.is_full_batch for timing in run.timings):
        axes[0].plot([], [], "x", color="grey", markersize=4, label="few or oblong matrices")
    axes[0].legend(fontsize="small")
    return figure


def _select_ticks(limits: tuple[float, float], ticks: list[int]) -> list[int]:
    return [tick for tick in ticks if limits[0] <= tick <= limits[1]]


def _get_fastest_peer_speedups(timings: list[Timing]) -> list[tuple[int, float]]:
    compared = (t for t in timings if t.peer_seconds)
    return [(t.case.n, t.stock_seconds / min(t.peer_seconds.values())) for t in compared]


def _format_title(run: Run) -> str:
    return f"{run.hardware}, JAX {run.configuration['jax']}"
