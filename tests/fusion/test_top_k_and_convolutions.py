"""`top_k` and short convolutions in a region."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from accuracy import lower_in_loop, run_in_one_region
from jax import lax
from numpy.testing import assert_array_equal
from regions import assert_agree, count_xla_loops

pytestmark = pytest.mark.jax


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint32", "bool"])
@pytest.mark.parametrize(("axis", "k"), [(0, 3), (1, 4)])
def test_top_k_equals_stock(backend, dtype, axis, k):
    numbers = [0, -0.0, 1, 2, -1, np.inf, -np.inf, np.nan, -np.nan]
    x = np.random.default_rng(0).choice(numbers[: 9 if "float" in dtype else 4], (19, 3, 7))
    actual, expected = run_in_one_region(lambda x: lax.top_k(x, k, axis=axis), x.astype(dtype))
    for pair in zip(actual, expected, strict=True):
        assert_array_equal(*pair, strict=True)


def make_normal_arrays(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal((19, *shape)) for shape in shapes]


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolution_and_its_gradient_match_stock(backend, mode):
    def compute_loss(x, kernel):
        fixed = jnp.arange(4.0)
        pairs = (x, kernel), (x, fixed), (fixed, kernel)
        return sum(jnp.sin(jnp.convolve(*pair, mode)).sum() for pair in pairs)

    function = jax.value_and_grad(compute_loss, (0, 1))
    assert_agree(*run_in_one_region(function, *make_normal_arrays([7], [3])))


@pytest.mark.parametrize(("feature_groups", "batch_groups"), [(1, 1), (2, 1), (1, 2)])
def test_general_convolution_matches_stock(feature_groups, batch_groups):
    """It has no batch, since `vmap` would merge its axis with the convolution's own."""

    def convolve(x, kernel):
        layout, padding = ("HNWC", "WIHO", "CWNH"), [(2, -1), (0, 3)]
        return lax.conv_general_dilated(
            x, kernel, (2, 1), padding, (2, 1), (1, 2), layout, feature_groups, batch_groups
        )

    arrays = make_normal_arrays([4, 2, 3, 2], [2, 2 // feature_groups, 3, 4])
    assert_agree(*run_in_one_region(convolve, *(x[:1] for x in arrays)))


def test_long_convolution_ends_region():
    fused, results = lower_in_loop(jnp.convolve, *make_normal_arrays([90], [60]))
    assert count_xla_loops(fused) > 0
    assert_agree(*results)
