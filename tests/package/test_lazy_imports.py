"""Nothing depends on the side effect of an import statement, which Python 3.15 can defer."""

import sys
import textwrap

import pytest
from processes import run_python

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")


def run_lazily(*arguments):
    return run_python("-X", "lazy_imports=all", *arguments, JAX_PLATFORMS="cpu").stdout


def test_numpy_arrays_work_under_lazy_imports():
    source = """
        import numpy as np
        from jaxshim import lapack, linalg

        print(lapack.potrf([[4]]).c.item(), linalg.inv(2 * np.eye(2))[0, 0], linalg.norm([3, 4]))
    """
    assert run_lazily("-c", textwrap.dedent(source)) == "2.0 0.5 5.0\n"


def test_script_that_is_run_unchanged(tmp_path):
    source = """
        import jax
        import jax.numpy as jnp
        from jaxshim import linalg

        inverse, a = jax.jit(jnp.linalg.inv), 2 * jnp.eye(64)
        print("@jaxshim_" in inverse.lower(a).as_text(), inverse(a)[0, 0])
        print(jax.grad(linalg.det)(2 * jnp.eye(2))[0, 0])
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(source))
    assert run_lazily("-m", "jaxshim", "run", tmp_path / "script.py") == "True 0.5\n2.0\n"


def test_configuration_report():
    assert run_lazily("-m", "jaxshim", "config") == run_python("-m", "jaxshim", "config").stdout
