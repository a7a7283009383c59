import numpy as np
import pytest
import ratios
from numpy.testing import assert_array_equal


# The last three are too large for the GPU's tracing kernel, and use its other kernels.
@pytest.mark.parametrize(
    ("batch", "count", "size"),
    [
        *[(1, 1, 1), (5, 0, 3), (33, 8, 8), (7, 5, 9), (1, 4096, 4096)],
        *[(33001, 7, 8), (67, 600, 4096), (21, 1600, 13000)],
    ],
)
def test_permutation_matches_sequential_swaps(lapack, batch, count, size):
    pivots = np.random.default_rng(0).integers(-1, size + 1, (batch, count), np.int32)
    expected = ratios.convert_pivots(pivots, size).astype(np.int32)
    assert_array_equal(lapack.lu_pivots_to_permutation(pivots, size), expected, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32", "int64", "uint64"])
def test_every_integer_type_is_supported(lapack, dtype):
    """The last pivot would be 1 if it were wrapped to 32 bits."""
    outside = 2**32 + 1 if dtype.endswith("64") else np.iinfo(dtype).max
    pivots = np.array([2, 2, outside], dtype)
    assert_array_equal(lapack.lu_pivots_to_permutation(pivots, 4), [2, 0, 1, 3])


@pytest.mark.parametrize(("shape", "size"), [((0, 3), 3), ((2, 0), 0)])
def test_empty_input_gives_empty_results(lapack, shape, size):
    permutation = lapack.lu_pivots_to_permutation(np.zeros(shape, np.int32), size)
    assert permutation.shape == (shape[0], size)
