"""What the matrix equations and functions lower to on a GPU."""

import pytest
from gpu.test_gpu_drivers import run_with_fake_gpu

pytestmark = pytest.mark.jax


def test_balancing_and_checks_are_fused():
    """A loop outside a region would synchronize with the host, and no Schur form is redundant."""
    run_with_fake_gpu("""
        import jax, jaxshim
        from jaxshim import linalg

        jaxshim.install()
        for function, argument_count, schur_count in [
            (linalg.solve_sylvester, 3, 2),
            (linalg.solve_continuous_lyapunov, 2, 1),
            (linalg.solve_discrete_lyapunov, 2, 1),
            (linalg.sqrtm, 1, 1),
            (linalg.logm, 1, 1),
        ]:
            for shape in [(50_000, 3, 3), (256, 16, 16)]:
                arrays = [jax.ShapeDtypeStruct(shape, "float32")] * argument_count
                traced = jax.jit(function).trace(*arrays)
                text = traced.lower(lowering_platforms=("cuda",)).as_text()
                assert "stablehlo.while" not in text, (function, shape)
                assert text.count("@jaxshim_gees") == schur_count, (function, shape)
    """)
