"""Checks the build's prerequisites. Uses only the standard library, so it can run before pip."""

import os
import shlex
import subprocess
import sys
import sysconfig

# Each prerequisite, with its compiler's variable, that compiler's options, and a header to include.
PROBES = {
    "a C compiler": ("CC", ["-xc"], "stdlib.h"),
    "a C++17 compiler": ("CXX", ["-xc++", "-std=c++17"], "type_traits"),
    "Python's headers": ("CC", ["-xc", f"-I{sysconfig.get_path('include')}"], "Python.h"),
}


def check_toolchain() -> None:
    """Exit with a short message if a prerequisite is missing."""
    if sys.version_info < (3, 12):  # noqa: UP036 (make may run this with any Python)
        sys.exit("jaxshim needs Python 3.12 or newer; select one with make PYTHON=...")
    for prerequisite, (variable, options, header) in PROBES.items():
        compiler = os.environ.get(variable) or sysconfig.get_config_var(variable)
        command = [*shlex.split(compiler), *options, "-fsyntax-only", "-include", header, "-"]
        probe = subprocess.run(shlex.join(command), shell=True, input=b"", capture_output=True)
        if probe.returncode != 0:
            cause = probe.stderr.decode(errors="replace").partition("\n")[0]
            sys.exit(
                f"jaxshim needs {prerequisite}, but {variable}={compiler} failed: {cause}\n"
                "On Debian or Ubuntu, run: apt install g++ python3-dev\n"
                "To use other compilers, set CC and CXX."
            )


if __name__ == "__main__":
    check_toolchain()
