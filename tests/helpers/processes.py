"""Subprocess helpers, for tests that could hang, crash or change global state."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import jaxshim

HELPERS = Path(__file__).parent
TESTS = HELPERS.parent
PACKAGE_ROOT = Path(jaxshim.__file__).parent.parent


def run_python(*arguments, check=True, cwd=None, timeout=240, **environment):
    directories = [PACKAGE_ROOT, TESTS, HELPERS, os.environ.get("PYTHONPATH", "")]
    path = os.pathsep.join(map(str, directories))
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path.rstrip(os.pathsep)} | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert finished.returncode == 0 or not check, finished.stdout + finished.stderr
    return finished


def run_script(source, *arguments, **options):
    return run_python("-c", textwrap.dedent(source), *arguments, **options)


def require_dependency(is_present, what):
    """Skip the test unless `is_present`, or fail it if JAXSHIM_TEST_EVERYTHING is set."""
    if not is_present:
        (pytest.fail if os.environ.get("JAXSHIM_TEST_EVERYTHING") else pytest.skip)(f"needs {what}")
