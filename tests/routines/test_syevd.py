import random

import errors
import fuzz_values
import matrices
import numpy as np
import paths
import pytest
import ratios
from numpy.testing import assert_allclose, assert_array_equal

both_triangles = pytest.mark.parametrize("lower", [False, True])


def check_syevd(solver, a, lower=False):
    w, v, info = solver.syevd(matrices.mask_unread_triangle(a, lower), lower=lower)
    assert (w.dtype, v.dtype, w.shape, v.shape) == (a.real.dtype, a.dtype, a.shape[:-1], a.shape)
    assert_array_equal(info, 0)
    assert (np.diff(w) >= 0).all()
    ratios.assert_below(ratios.measure_eigh(a, w, v), ratios.EIGEN_BOUND)
    if solver.name != "scipy":
        ratios.assert_sign_rule(v)
    return w


@both_triangles
@pytest.mark.parametrize("n", [1, 2, 3, 4, 8, 17, 32, 33])
def test_residual_ratio_is_within_bound(solver_or_control, dtype, n, lower):
    a = matrices.make_indefinite_family(n, dtype)
    w = check_syevd(solver_or_control, a, lower)
    alone, _, info = solver_or_control.syevd(a, lower=lower, compute_v=False)
    assert_array_equal(info, 0)
    ratios.assert_below(ratios.measure_value_difference(a, w, alone), ratios.EIGEN_BOUND)


@pytest.mark.parametrize("n", [2, 3, 4, 8])
def test_small_integer_matrices_are_accurate(solver, dtype, n):
    a = matrices.make_small_integers(2000, n, n, dtype)
    check_syevd(solver, a + matrices.conjugate_transpose(a))


@pytest.mark.parametrize(
    ("n", "dtype"),
    [(41, "float32"), (52, "float64"), (74, "float32"), (130, "float32"), (130, "complex64")],
)
def test_large_matrices_are_accurate(solver, n, dtype):
    check_syevd(solver, matrices.make_indefinite_family(n, dtype)[:: 1 if n < 100 else 5])


@pytest.mark.gpu
def test_jacobis_method_near_its_limits_is_accurate(dtype):
    n = {"float32": 106, "float64": 75, "complex64": 75, "complex128": 40}[dtype]
    with paths.select_path("cupy-jacobi") as solver:
        check_syevd(solver, matrices.make_indefinite_family(n, dtype)[::3])


@pytest.mark.parametrize("n", [17, 33])
def test_accuracy_with_intermediate_underflow(solver_or_control, dtype, n):
    a = matrices.make_underflowing_family(n, dtype)
    w = check_syevd(solver_or_control, a)
    alone, _, _ = solver_or_control.syevd(a, lower=False, compute_v=False)
    ratios.assert_below(ratios.measure_value_difference(a, w, alone), ratios.EIGEN_BOUND)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_large_matrices_with_intermediate_underflow_are_accurate(solver, dtype):
    a = matrices.make_underflowing_family(130, dtype)
    check_syevd(solver, a)
    check_syevd(solver, a[:1])


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_single_matrices_with_intermediate_underflow_are_accurate(solver, dtype):
    """A GPU's library takes these another way."""
    for lone in matrices.make_underflowing_family(257, dtype)[:, None]:
        check_syevd(solver, lone)


@pytest.mark.parametrize("n", [3, 33])
def test_diagonal_matrix_keeps_the_axes(solver, dtype, n):
    values = np.linspace(1, 0, n).astype(dtype)
    w, v, _ = solver.syevd(np.array([np.diag(values)] * 2))
    assert_allclose(w[0], values[::-1], rtol=4 * np.finfo(dtype).eps)
    assert_array_equal(v[0] != 0, np.eye(n)[::-1])


@pytest.mark.parametrize("n", [3, 33])
def test_accuracy_near_overflow_and_underflow(solver, dtype, n):
    a, finfo = matrices.make_positive_definite((n, n), dtype), np.finfo(dtype)
    a = (a + matrices.conjugate_transpose(a)) / 2
    largest = finfo.max / np.linalg.norm(a, 2) / finfo.dtype.type(1.01)
    check_syevd(solver, np.array([a * largest, a * finfo.tiny, a * finfo.smallest_subnormal]))


def test_blocks_of_very_different_scales_are_accurate(solver):
    block = np.array([[2, 1], [1, 2]])
    a = np.kron(np.diag([1e6, 1e-6]), block).astype(np.float32)
    if solver.name != "cupy-library":
        assert_allclose(solver.syevd(a).w, [1e-6, 3e-6, 1e6, 3e6], rtol=1e-6)
    check_syevd(solver, a)


@both_triangles
@pytest.mark.parametrize("compute_v", [False, True])
@pytest.mark.parametrize("n", [1, 3, 33])
def test_nonfinite_input_gives_nan_and_negative_info(solver, dtype, n, compute_v, lower):
    good = matrices.make_positive_definite((n, n), dtype)
    values = [np.nan, np.inf, -np.inf]
    indices = [(0, 0), (n - 1, n - 1), (n - 1, 0) if lower else (0, n - 1)]
    faults = [(index, value) for index in indices for value in values]
    if good.dtype.kind == "c" and n > 1:
        faults += [(indices[-1], complex(0, value)) for value in values]
    a = np.tile(good, (2 * len(faults) + 1, 1, 1))
    for matrix, (index, value) in zip(a[1::2], faults, strict=True):
        matrix[index] = value

    w, v, info = solver.syevd(a, lower=lower, compute_v=compute_v)
    assert_array_equal(info, -(np.arange(len(a)) % 2))
    assert (v is not None) == compute_v
    for result in [w, v] if compute_v else [w]:
        assert np.isnan(result[1::2].view(w.dtype)).all()
        assert (result[::2] == result[0]).all()


@pytest.mark.parametrize("n", [3, 33])
def test_imaginary_diagonal_is_not_read(solver, n):
    a = matrices.make_positive_definite((20, n, n), "complex64")
    dirty = a.copy()
    dirty.imag[:, range(n), range(n)] = np.nan
    assert_array_equal(solver.syevd(dirty).v, solver.syevd(a).v)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("n", [3, 8, 33])
def test_sign_rule_where_all_components_tie(solver, dtype, n):
    """The eigenvectors of a circulant matrix are the columns of the Fourier matrix."""
    a = matrices.make_random((50, n), dtype)[:, (np.arange(n)[:, None] - np.arange(n)) % n]
    check_syevd(solver, a + matrices.conjugate_transpose(a))


@pytest.mark.parametrize("shape", [(0, 0), (3, 0, 0), (0, 4, 4), (2, 0, 40, 40)])
def test_empty_input_gives_empty_results(solver, shape):
    w, v, info = solver.syevd(np.zeros(shape, np.float32))
    assert (w.shape, v.shape) == (shape[:-1], shape)
    assert_array_equal(info, np.zeros(shape[:-2], np.int32), strict=True)


def test_orthogonality_loss_of_divide_and_conquer_is_corrected():
    """On the upper triangle of one of these, SciPy's vectors are 10,000 ulps from orthogonal."""
    source, sizes = random.Random("0 1053"), [64, 65, 70, 97, 64, 64]
    case = fuzz_values.generate_case(
        source, ["library"], ["syevd"], fuzz_values.apply_random_grading, sizes
    )
    (a,) = case.adversarial
    assert (a.shape, a.dtype) == ((5, 70, 70), "complex128")
    with paths.select_path("library") as library:
        w, v, info = library.syevd(a, lower=False)
    assert_array_equal(info, 0)
    a = errors.make_hermitian(a, lower=False)
    ratios.assert_below(ratios.measure_eigh(a, w, v), ratios.EIGEN_BOUND)


@pytest.mark.gpu
def test_graded_matrices_that_cusolver_gets_wrong():
    names, sizes = ["cupy-library", "cupy-jacobi"], [64, 75, 97]
    case = fuzz_values.generate_case(
        random.Random("0 212"), names, ["syevd"], fuzz_values.apply_random_grading, sizes
    )
    (a,) = case.adversarial
    assert (a.shape, a.dtype) == ((3, 64, 64), "complex128")
    with paths.select_path("cupy-library") as library:
        check_syevd(library, errors.make_hermitian(a, lower=False), lower=False)
