"""Runs an unchanged program with jaxshim installed, and the Python processes that it starts."""

import getopt
import os
import string
import sys
from collections.abc import Sequence
from typing import NoReturn

# The interpreter's options that take a value. Any other letter is a flag.
_SHORT_OPTIONS = "c:m:W:X:"
_LONG_OPTIONS = ["check-hash-based-pycs="]


def run(arguments: Sequence[str], explains: bool) -> NoReturn:
    """Replace this process by ``python *arguments``, with jaxshim installed."""
    command, environment = prepare_command("run", arguments)
    environment["JAXSHIM_RUN_EXPLAINS"] = "1" * explains
    os.execve(sys.executable, command, environment)


def prepare_command(caller: str, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return ``python *arguments``, and an environment with this `sitecustomize` on the path."""
    if sys.flags.ignore_environment or sys.flags.no_site:
        sys.exit(
            f"{caller}: Python's -E, -I and -S keep jaxshim out; call jaxshim.install() instead"
        )
    path = filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path), "JAXSHIM_RUN": sys.prefix}
    return [sys.executable, *_get_interpreter_options(), *arguments], environment


def _get_interpreter_options() -> list[str]:
    """Return the options before ``-m jaxshim``, which may be combined with it, as in ``-um``."""
    words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    pairs, _ = getopt.getopt(words, _SHORT_OPTIONS + string.ascii_letters, _LONG_OPTIONS)
    options = []
    for name, value in pairs:
        if name not in ("-c", "-m"):
            options += [name, value] if value or name in ("-W", "-X") else [name]
    return options
