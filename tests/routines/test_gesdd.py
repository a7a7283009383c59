import matrices
import numpy as np
import paths
import pytest
import ratios
from numpy.testing import assert_array_equal

SHAPES = [(1, 1), (2, 2), (3, 3), (8, 8), (32, 32), (12, 6), (6, 12), (5, 1), (1, 5), (33, 40)]
SHAPES += [(21, 5), (5, 21)]  # long enough to start with a QR


def check_gesdd(solver, a, full_matrices=True):
    *batch, m, n = a.shape
    k = min(m, n)
    u, s, vh, info = solver.gesdd(a, full_matrices=full_matrices)
    assert (u.dtype, s.dtype, vh.dtype) == (a.dtype, a.real.dtype, a.dtype)
    shapes = [(m, m), (k,), (n, n)] if full_matrices else [(m, k), (k,), (k, n)]
    assert [x.shape for x in (u, s, vh)] == [(*batch, *shape) for shape in shapes]
    assert_array_equal(info, 0)
    assert (np.diff(s) <= 0).all()
    assert (s >= 0).all()
    ratios.assert_below(ratios.measure_svd(a, u, s, vh), ratios.SINGULAR_BOUND)
    if solver.name != "scipy":
        ratios.assert_sign_rule(u)
    return s


@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_residual_ratio_is_within_bound(solver_or_control, dtype, m, n):
    a = matrices.make_general_family(m, n, dtype)
    s = check_gesdd(solver_or_control, a)
    if m != n:
        check_gesdd(solver_or_control, a, full_matrices=False)
    _, alone, _, info = solver_or_control.gesdd(a, compute_uv=False)
    assert_array_equal(info, 0)
    ratios.assert_below(ratios.measure_value_difference(a, s, alone), ratios.SINGULAR_BOUND)


@pytest.mark.parametrize(("m", "n"), [(2, 2), (3, 3), (8, 8), (6, 12)])
def test_small_integer_matrices_are_accurate(solver, dtype, m, n):
    count = 50 if solver.name == "cupy-library" else 1000  # which runs them sequentially
    a = matrices.make_small_integers(count, m, n, dtype)
    check_gesdd(solver, np.concatenate([a, np.triu(np.tril(a, 1))]))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(("m", "n"), [(130, 100), (100, 130), (1100, 4), (4, 1100)])
def test_large_matrices_are_accurate(solver, dtype, m, n):
    a = matrices.make_general_family(m, n, dtype)[5::12]
    s = check_gesdd(solver, a, full_matrices=False)
    check_gesdd(solver, a[1])
    alone = solver.gesdd(a, compute_uv=False).s
    ratios.assert_below(ratios.measure_value_difference(a, s, alone), ratios.SINGULAR_BOUND)


@pytest.mark.parametrize("copies", [1, 33])
def test_accuracy_with_intermediate_underflow(solver_or_control, copies, dtype):
    """On a GPU, the long matrices go to another of the library's drivers."""
    check_gesdd(
        solver_or_control,
        np.tile(matrices.make_underflowing_family(32, dtype), (copies, 1)),
        copies == 1,
    )


@pytest.mark.parametrize(("m", "n"), [(3, 3), (33, 40)])
def test_accuracy_near_overflow_and_underflow(solver, dtype, m, n):
    a, finfo = matrices.make_random((m, n), dtype), np.finfo(dtype)
    largest = finfo.max / np.linalg.norm(a, 2) / finfo.dtype.type(1.01)
    check_gesdd(solver, np.array([a * largest, a * finfo.tiny, a * finfo.smallest_subnormal]))


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n"), [(5, 1), (12, 6), (5, 21), (33, 40)])
def test_thin_gpu_route_is_accurate(dtype, m, n):
    with paths.select_path("cupy-thin") as thin:
        test_residual_ratio_is_within_bound(thin, dtype, m, n)
        test_accuracy_near_overflow_and_underflow(thin, dtype, m, n)
        test_nonfinite_input_gives_nan_and_negative_info(thin, dtype, m, n, compute_uv=m < n)


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n"), [(1100, 20), (47, 1100)])
def test_single_thin_matrix_on_a_gpu_is_accurate(dtype, m, n):
    """Its QR factorization goes to the library, and its triangle to Jacobi's method if it fits."""
    with paths.select_path("jax-gpu") as solver:
        for a in matrices.make_general_family(m, n, dtype):
            check_gesdd(solver, a, full_matrices=False)


def test_zero_row_or_column_gives_an_exact_zero(solver):
    if solver.name == "cupy-jacobi":
        pytest.skip("this route is only forced at this size, and has a rounding error")
    a = np.float32([[[1, 1], [0, 0]], [[0, 1], [0, 1]], [[0, 0], [0, 0]]])
    assert_array_equal(check_gesdd(solver, a)[:, 1], 0)


@pytest.mark.parametrize("compute_uv", [False, True])
@pytest.mark.parametrize(("m", "n"), [(1, 1), (12, 6), (33, 40)])
def test_nonfinite_input_gives_nan_and_negative_info(solver, dtype, m, n, compute_uv):
    values = [np.nan, np.inf, -np.inf] + [complex(0, np.inf)] * (np.dtype(dtype).kind == "c")
    faults = [(index, value) for index in [(0, 0), (-1, -1), ...] for value in values]
    a = np.tile(matrices.make_random((m, n), dtype), (2 * len(faults) + 1, 1, 1))
    for matrix, (index, value) in zip(a[1::2], faults, strict=True):
        matrix[index] = value

    u, s, vh, info = solver.gesdd(a, compute_uv=compute_uv)
    assert_array_equal(info, -(np.arange(len(a)) % 2))
    assert (u is not None) == (vh is not None) == compute_uv
    for result in [u, s, vh] if compute_uv else [s]:
        assert np.isnan(result[1::2].view(s.dtype)).all()
        assert (result[::2] == result[0]).all()


@pytest.mark.parametrize("shape", [(0, 0), (3, 4, 0), (3, 0, 4), (0, 4, 4), (2, 0, 70, 40)])
def test_empty_input_gives_empty_results(solver, shape):
    *batch, m, n = shape
    a = np.zeros(shape, np.complex64)
    u, s, vh, info = solver.gesdd(a)
    assert s.shape == (*batch, min(m, n))
    assert_array_equal(u, np.broadcast_to(np.eye(m), (*batch, m, m)))
    assert_array_equal(vh, np.broadcast_to(np.eye(n), (*batch, n, n)))
    assert_array_equal(info, np.zeros(batch, np.int32), strict=True)
    assert solver.gesdd(a, full_matrices=False).u.shape == (*batch, m, min(m, n))


def test_projector_on_which_divide_and_conquer_can_fail():
    generator = np.random.default_rng(507)
    generator.standard_normal((200, 200)), generator.integers(1, 200)
    noise = 10.0 ** generator.uniform(-8.5, -4)
    a = np.diag(generator.random(200) < 0.5) + noise * generator.standard_normal((200, 200))
    with paths.select_path("library") as library:
        check_gesdd(library, a.astype("float32"))
