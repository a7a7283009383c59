"""Builds of LAPACK: Debian's, which .ci/run installs, and the one in NumPy's wheel."""

import sysconfig
from pathlib import Path

import numpy as np
from processes import require_dependency

SYSTEM = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "")
REFERENCE, REFERENCE_BLAS = SYSTEM / "lapack/liblapack.so.3", SYSTEM / "blas/libblas.so.3"
OPENBLAS = SYSTEM / "openblas-pthread/libopenblas.so.0"
OPENMP = SYSTEM / "openblas-openmp/libopenblas.so.0"
# These have 64-bit integers: under the usual names, and as scipy_dpotrf_64_.
WIDE = SYSTEM / "lapack64/liblapack64.so.3"
_BUNDLED = Path(np.__path__[0]).with_suffix(".libs")
SUFFIXED = next(_BUNDLED.glob("libscipy_openblas64*"), _BUNDLED / "libscipy_openblas64_.so")


def make_environment(library):
    """Return the environment variables that select `library`.

    Without them, Debian would link the reference LAPACK to OpenBLAS.
    """
    for needed in (library, REFERENCE_BLAS):
        require_dependency(needed.exists(), needed)
    return {"JAXSHIM_LAPACK": str(library), "LD_LIBRARY_PATH": str(REFERENCE_BLAS.parent)}
