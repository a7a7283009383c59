"""The command line: ``python -m jaxshim run``, ``compare``, ``config`` and ``bench``."""

import argparse
import os
import sys

import jaxshim
from jaxshim import _run, bench
from jaxshim._run.comparison import compare_program


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m jaxshim")
    parser.add_argument("--version", action="version", version=f"jaxshim {jaxshim.__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")

    run = commands.add_parser("run", help="run an unchanged program with jaxshim installed")
    run.add_argument("--explain", action="store_true", help="end with what fused, and why not")
    _add_program_arguments(run, "[--explain]")
    run.set_defaults(run=_run_program)
    compare = commands.add_parser("compare", help="time a program with and without jaxshim")
    compare.add_argument("--repeat", type=int, default=1, metavar="N", help="run each N times")
    _add_program_arguments(compare, "[--repeat N]")
    compare.set_defaults(run=_compare_program)
    config = commands.add_parser("config", help="show versions, threads and libraries")
    config.set_defaults(run=_print_config)
    bench.add_arguments(commands.add_parser("bench", help="time jaxshim against stock JAX"))
    arguments = parser.parse_args()
    return int(arguments.run(arguments))


def _add_program_arguments(parser: argparse.ArgumentParser, options: str) -> None:
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    # One argument, so that every word after the program is the program's, "--" included.
    parser.add_argument("program", nargs=argparse.REMAINDER, help="its name, then its arguments")
    parser.usage = f"%(prog)s {options} (script.py | -m module) [arguments]"


def _get_python_arguments(command: str, arguments: argparse.Namespace) -> list[str]:
    if not arguments.program:
        example = f"python -m jaxshim {command} script.py [arguments]"
        sys.exit(f"{command}: expected a script, as in: {example}")
    if not arguments.is_module and not os.path.exists(arguments.program[0]):
        sys.exit(f"{command}: there is no file {arguments.program[0]!r}")
    return [*["-m"] * arguments.is_module, *arguments.program]


def _run_program(arguments: argparse.Namespace) -> int:
    _run.run(_get_python_arguments("run", arguments), arguments.explain)


def _compare_program(arguments: argparse.Namespace) -> int:
    if arguments.repeat < 1:
        sys.exit(f"compare: --repeat is {arguments.repeat}, expected at least 1")
    compare_program(_get_python_arguments("compare", arguments), arguments.repeat)
    return 0


def _print_config(_: argparse.Namespace) -> int:
    try:
        jaxshim.show_config()
    except (ImportError, ValueError) as error:  # a wrong setting, which the message names
        sys.exit(f"config: {error}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
