"""Runs fused regions with every instruction and with a workspace, for compute-sanitizer."""

import sys

import jax
import regions
from fusion.test_regions import make_filter_inputs, make_positive_definite

from jaxshim.bench.estimation import compute_kalman_likelihood


def main():
    jax.config.update("jax_enable_x64", True)
    dtype, lowerings = sys.argv[1], []
    gradient = jax.vmap(jax.value_and_grad(compute_kalman_likelihood, range(5)))
    for team in (1, 8, 32):
        for function, arguments in [
            (regions.use_every_instruction, [make_positive_definite(37, 3, 3, dtype=dtype)]),
            (gradient, make_filter_inputs(37, steps=20, dtype=dtype)),
            (
                lambda a: jax.numpy.linalg.inv(jax.numpy.linalg.cholesky(a @ a)),
                [make_positive_definite(5, 20, 20, dtype=dtype)],
            ),
        ]:
            with regions.use_backend(f"gpu-{team}"), regions.force_fusion():
                lowerings.append((regions.lower_function(function, *arguments), arguments))
    for lowering, arguments in lowerings:
        assert regions.TARGET in regions.list_targets(lowering)
        jax.block_until_ready(lowering.compile()(*arguments))
    print(f"ran {len(lowerings)} programs")


if __name__ == "__main__":
    main()
