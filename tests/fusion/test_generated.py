"""Generated programs give stock JAX's results."""

import gc

import hypothesis
import jax
import numpy as np
import pytest
from generator import draw_program
from regions import TARGET, assert_agree, force_fusion, list_targets, run_perturbed, use_backend

pytestmark = pytest.mark.jax

PARTS = ["cpu", "cpu", "host-1", "host-4", "host-32"]
PROGRAMS_PER_SEED = 100  # which share a change of state, since that clears JAX's caches


def draw_programs(seed, count):
    drawn = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(draw_program())
    def collect_program(program):
        drawn.append(program)

    # Hypothesis warns unless it finds a referrer of its PRNG, and gc.get_referrers skips the
    # objects that conftest.py has frozen.
    gc.unfreeze()
    collect_program()
    gc.freeze()
    return drawn


def add_stock_error(program, expected):
    """Return `expected` plus the rounding error of stock JAX, as float32 against float64 shows it.

    Perturbed inputs miss the error of a saturated function, such as tanh in its own derivative.
    """
    single = [x.astype("float32") for x in program.make_arguments()]
    coarse, fine = (jax.jit(program.make_function())(*x) for x in (single, map(np.float64, single)))
    ratio = np.finfo(program.dtype).eps / np.finfo("float32").eps
    return jax.tree.map(lambda x, y, z: x + ratio * (y - z), expected, coarse, fine)


def check_programs(seed, count):
    """Check `count` programs drawn with `seed`, and return how many had a region."""
    with force_fusion():
        traced = [
            (x, jax.jit(x.make_function()).trace(*x.make_arguments()))
            for x in draw_programs(seed, count)
        ]
        fused = [(x, trace, y) for x, trace in traced if TARGET in list_targets(y := trace.lower())]
    for program, trace, lowering in fused:
        with jax.default_device(jax.devices("cpu")[0]):
            stock, arguments = trace.lower(), program.make_arguments()
            assert not any("jaxshim" in name for name in list_targets(stock))
            stock = stock.compile()
            try:
                actual, expected = lowering.compile()(*arguments), stock(*arguments)
                perturbed = run_perturbed(stock, arguments)
                try:
                    assert_agree(actual, expected, perturbed)
                except AssertionError:
                    assert_agree(actual, expected, [*perturbed, add_stock_error(program, expected)])
            except Exception as error:
                error.add_note(f"seed {seed}: {program}")
                raise
    return len(fused)


@pytest.mark.parametrize(("part", "name"), list(enumerate(PARTS)))
def test_generated_programs_match_stock(part, name, pytestconfig, is_exhaustive):
    check_part(part, name, pytestconfig, 40 if is_exhaustive else 8 if name == "cpu" else 3)


@pytest.mark.gpu
@pytest.mark.parametrize(("part", "name"), list(enumerate(["gpu", "gpu-1", "gpu-4", "gpu-16"] * 4)))
def test_generated_programs_on_a_gpu_match_stock(part, name, pytestconfig):
    check_part(part, name, pytestconfig, 8)


def check_part(part, name, config, usual_total):
    total = config.getoption("--programs") or usual_total
    count = min(total, PROGRAMS_PER_SEED)
    with use_backend(name):
        seeds = [(config.getoption("--first-seed") + i) * 100 + part for i in range(total // count)]
        assert sum(check_programs(seed, count) for seed in seeds) >= max(1, total // 4)
