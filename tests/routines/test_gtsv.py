import jax
import matrices
import numpy as np
import paths
import pytest
import ratios
from errors import make_tridiagonal
from numpy.testing import assert_allclose, assert_array_equal

import jaxshim


def make_systems(batch, n, k, dtype):
    diagonals = matrices.make_random((3, batch, n), dtype)
    return *diagonals, matrices.make_random((batch, n, k), dtype, seed=1)


@pytest.mark.parametrize(("n", "k"), [(2, 3), (3, 1), (16, 1), (17, 16), (128, 2)])
def test_residual_ratio_is_within_bound(route_or_control, dtype, n, k):
    dl, d, du, b = make_systems(19, n, k, dtype)
    d[::2] *= 1e-20  # which no elimination survives without pivoting
    d[::2, -1] = 1
    x, info = route_or_control.gtsv(dl, d, du, b)
    assert (x.dtype, x.shape) == (b.dtype, b.shape)
    assert_array_equal(info, 0)
    ratios.assert_below(ratios.measure_solve(make_tridiagonal(dl, d, du), x, b))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(("batch", "n", "k"), [(1, 100_000, 1), (33, 1024, 1), (2, 4, 5000)])
def test_long_systems_and_many_sides_agree_with_scipy(lapack, dtype, batch, n, k):
    dl, d, du, b = make_systems(batch, n, k, dtype)
    d += 16
    expected, _ = paths.Scipy().gtsv(dl, d, du, b)
    assert_allclose(
        lapack.gtsv(dl, d, du, b).x, expected, rtol=0, atol=8 * ratios.get_unit_roundoff(b)
    )


@pytest.mark.parametrize(("n", "k"), [(1, 1), (3, 1), (17, 16), (3, 0)])
def test_only_the_singular_system_gives_nan(route, dtype, n, k):
    dl, d, du, b = make_systems(2 * n, n, k, dtype)
    for j in range(n):  # column j, and the last
        dl[2 * j, j + 1 : j + 2] = d[2 * j, j] = du[2 * j, j - 1] = d[2 * j, -1] = 0
        du[2 * j, n - 2] = 0
    x, info = route.gtsv(dl, d, du, b)
    assert_array_equal(info, [code for j in range(n) for code in (j + 1, 0)])
    assert np.isnan(x[0::2].view(x.real.dtype)).all()
    assert np.isfinite(x[1::2]).all()


@pytest.mark.parametrize(("n", "k"), [(1, 1), (2, 3), (16, 1)])
def test_ends_outside_the_matrix_are_not_read(route, dtype, n, k):
    dl, d, du, b = make_systems(19, n, k, dtype)
    expected = route.gtsv(dl, d, du, b).x
    assert np.isfinite(expected).all()
    dl[:, 0] = du[:, -1] = np.nan
    assert_array_equal(route.gtsv(dl, d, du, b).x, expected)


def test_empty_system_gives_empty_results(route):
    x, info = route.gtsv(*make_systems(2, 0, 3, "float32"))
    assert (x.shape, info.tolist()) == ((2, 0, 3), [0, 0])


@pytest.mark.jax
@pytest.mark.usefixtures("device")
def test_installed_value_and_gradient_are_stocks():
    dl, d, du, b = make_systems(19, 16, 2, "float64")
    dl[:, 0] = du[:, -1] = 0
    arguments = dl, d + 8, du, b

    def compute_loss(*operands):
        return (jax.lax.linalg.tridiagonal_solve(*operands) ** 2).sum()

    function = jax.jit(jax.value_and_grad(compute_loss, range(4)))
    expected = function(*arguments)
    with jaxshim.installed(fuse=False):
        assert "jaxshim_gtsv" in function.lower(*arguments).as_text()
        jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-14), function(*arguments), expected)


@pytest.mark.gpu
@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize(
    ("shape", "is_taken"),
    [((2**18, 16, 1), True), ((32, 512, 1), False), ((1, 512, 2), False), ((99, 8192, 2), False)],
)
def test_gpu_keeps_stocks_rule_where_that_is_faster(shape, is_taken):
    d, b = (jax.ShapeDtypeStruct(x, "float32") for x in (shape[:-1], shape))
    text = jax.jit(jax.lax.linalg.tridiagonal_solve).lower(d, d, d, b).as_text()
    assert ("jaxshim_gtsv" in text) == is_taken
