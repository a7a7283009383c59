"""The benchmark. Only its command line is public."""

import argparse
import importlib.util
import sys
from pathlib import Path

SUITES = {
    "headline": "n = 3 to 32, also against other libraries",
    "complex": "the same in complex dtypes",
    "between": "other sizes and odd batches",
    "batches": "batches of 1 to a million, and calls inside lax.scan",
    "extremes": "single, large and oblong matrices",
    "updates": "the Cholesky update",
    "tridiagonal": "tridiagonal solves",
    "structured": "pivoted, indefinite and banded matrices, and matrix equations",
    "floors": "against a copy of the same bytes",
    "programs": "whole programs",
    "applications": "simulation, inference, control and fitting, some with other libraries",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Time jitted calls with and without jaxshim, after checking them."
    parser.add_argument("--platform", choices=["cpu", "gpu"], help="default: JAX's default")
    parser.add_argument(
        "--suite",
        nargs="+",
        choices=SUITES,
        default=SUITES,
        help="; ".join(map(": ".join, SUITES.items())) + " (default: all)",
    )
    parser.add_argument("--no-peers", action="store_true", help="leave out the other libraries")
    parser.add_argument(
        "--match",
        default="",
        metavar="TEXT",
        help="only the cases whose name contains TEXT",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("bench"),
        metavar="STEM",
        help="write STEM.json and STEM.png (default: bench)",
    )
    parser.set_defaults(run=_run_command)


def _run_command(arguments: argparse.Namespace) -> int:
    missing = [name for name in ("matplotlib", "tqdm") if not importlib.util.find_spec(name)]
    if missing:
        print(f"The benchmark needs: pip install {' '.join(missing)}", file=sys.stderr)
        return 1

    from jaxshim.bench import measure, report

    try:
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        run = measure.run_benchmark(
            arguments.platform, arguments.suite, arguments.match, not arguments.no_peers
        )
        print(report.format_table(run))
        report.write_json(run, Path(f"{arguments.output}.json"))
        report.write_plot(run, Path(f"{arguments.output}.png"))
    except (measure.BenchmarkError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    print(f"\nWrote {arguments.output}.json and {arguments.output}.png")
    return 0
