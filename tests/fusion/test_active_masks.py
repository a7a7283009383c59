"""A loop on a batch-wide `any` is one region only if its body leaves finished items unchanged."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fusion.test_regions import make_positive_definite
from jax import lax
from regions import assert_agree, check_fusion, list_regions, lower_fused_and_stock

pytestmark = pytest.mark.jax

# Later items need more steps, and they fill several tiles.
A = make_positive_definite(70, 2, 2) * np.geomspace(1, 1e9, 70)[:, None, None]


def compute_square_roots(a, flaw=None):
    """Return the square roots of `a` by Newton's method, in a loop like Equinox's.

    `flaw` names a modification that prevents tiles from exiting independently.
    """

    def is_unconverged(x):
        return abs(x @ x - a).max((1, 2)) > 1e-3 * a.max((1, 2))

    def should_continue(state):
        steps, _, x = state
        if flaw == "asks when done":
            return (is_unconverged(x).any() | (steps < 12)) & (steps < 30)
        return is_unconverged(x).any() & (steps < 30)

    def run_step(state):
        steps, is_active, x = state
        better = (x + jnp.linalg.solve(x, a)) / 2
        x = jnp.where(is_active[:, None, None], better, better if flaw == "goes on" else x)
        return steps + 1, is_active & (is_unconverged(better) | (flaw == "stays active")), x

    start = jnp.broadcast_to(jnp.eye(2), a.shape) + a / 1e9
    is_active = jnp.linalg.slogdet(a)[0] > 0 if flaw == "starts active" else is_unconverged(start)
    steps, _, x = lax.while_loop(should_continue, run_step, (0, is_active, start))
    return x * steps if flaw == "counts steps" else x


def test_tile_exits_when_its_items_are_inactive(backend):
    check_fusion(compute_square_roots, A)
    (region,) = list_regions(compute_square_roots, A)
    assert region.batch.shape == (len(A),)
    assert "while" in [node.name for node in region.nodes]


@pytest.mark.parametrize(
    "flaw", ["goes on", "stays active", "starts active", "asks when done", "counts steps"]
)
@pytest.mark.every_case
def test_loop_without_an_active_mask_is_not_split_into_tiles(flaw):
    fused, stock = lower_fused_and_stock(lambda a: compute_square_roots(a, flaw), A)
    regions = list_regions(lambda a: compute_square_roots(a, flaw), A)
    assert not any(x.batch.axes and node.name == "while" for x in regions for node in x.nodes)
    assert_agree(fused.compile()(A), stock.compile()(A))


def test_equinox_loop_under_vmap_matches_stock():
    from equinox.internal import while_loop

    def run_item(a):
        def run_step(x):
            return (x + jnp.linalg.solve(x, a)) / 2

        def is_unconverged(x):
            return abs(x @ x - a).max() > 1e-3 * a.max()

        return while_loop(is_unconverged, run_step, jnp.eye(2) + a / 1e9, max_steps=11, kind="lax")

    check_fusion(jax.vmap(run_item), A)
