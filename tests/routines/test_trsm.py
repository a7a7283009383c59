import functools
import itertools
import tracemalloc
import types

import matrices
import numpy as np
import pytest
import ratios
from numpy.testing import assert_allclose, assert_array_equal

from jaxshim.arrays.arguments import run
from jaxshim.core.routines import TRIANGULAR_SOLVE

FLAGS = ("left_side", "lower", "trans_a", "conj_a", "diag")
FORMS = [dict(zip(FLAGS, v, strict=True)) for v in itertools.product([False, True], repeat=5)]
PLAIN_FORMS = [form for form in FORMS if not (form["conj_a"] or form["diag"])]


def make_operand_and_operator(upper, form):
    """Return the operand A for `form`, and op(A) as it multiplies from the left."""
    a = upper.mT if form["lower"] else upper
    if form["diag"]:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a).astype(a.dtype)
    op = a.conj() if form["conj_a"] else a
    op = op.mT if form["trans_a"] == form["left_side"] else op
    return matrices.mask_unread_triangle(a, form["lower"], form["diag"]), op


def assert_solves(lapack, upper, k, form, alpha=1):
    a, op = make_operand_and_operator(upper, form)
    b = (ratios.widen_precision(op) @ matrices.make_random((*a.shape[:-1], k), a.dtype)).astype(
        a.dtype
    )
    x = lapack.trsm(alpha, a, b if form["left_side"] else b.mT, **form)
    x = x if form["left_side"] else x.mT
    assert (x.dtype, x.shape) == (b.dtype, b.shape)
    ratios.assert_below(ratios.measure_solve(op, x, alpha * ratios.widen_precision(b)))


@functools.cache
def make_triangles(n, dtype):
    return np.linalg.qr(matrices.make_nonsingular_family(n, n, dtype), mode="r")


def make_well_conditioned(shape, dtype):
    return np.triu(matrices.make_random(shape, dtype) / (2 * shape[-1]) + np.eye(shape[-1])).astype(
        dtype
    )


@pytest.mark.parametrize(
    ("n", "k"),
    [(1, 1), (2, 3), (3, 3), (4, 1), (5, 2), (8, 8), (17, 5), (32, 32), (33, 1), (65, 7)],
)
@pytest.mark.parametrize("left_side", [False, True])
def test_residual_ratio_is_within_bound(eliminator_or_control, dtype, n, k, left_side):
    upper = matrices.add_extreme_scales(make_triangles(n, dtype), dtype)
    form = dict.fromkeys(FLAGS, False) | {"left_side": left_side, "lower": n % 2 == 0}
    assert_solves(eliminator_or_control, upper, k, form)


@pytest.mark.parametrize(
    ("batch", "n", "k"), [(19, 3, 2), (19, 7, 9), (3, 40, 3), (1, 70, 1), (1, 70, 2), (2, 14, 83)]
)
def test_every_option_combination_is_accurate(eliminator_or_control, dtype, batch, n, k):
    alpha = 0.5 - 2j if "complex" in dtype else -1.5
    for form in FORMS:
        assert_solves(
            eliminator_or_control, make_well_conditioned((batch, n, n), dtype), k, form, alpha
        )


@pytest.mark.parametrize(("n", "k"), [(1, 1), (3, 2), (4, 4)])
def test_single_small_matrix_is_accurate(dtype, n, k):
    """Through the private target behind `triangular_solve`."""

    def call_private_target(_alpha, a, b, **form):
        return run(TRIANGULAR_SOLVE, a, b, **form)[0]

    for upper, form in zip(itertools.cycle(make_triangles(n, dtype)), FORMS):
        assert_solves(types.SimpleNamespace(trsm=call_private_target), upper, k, form)


@pytest.mark.parametrize(
    ("n", "k"), [(3, 128), (3, 129), (32, 48), (32, 49), (6, 300), (128, 3), (129, 3)]
)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_either_side_of_the_kernels_limits_is_accurate(eliminator, dtype, n, k):
    for form in PLAIN_FORMS[1::3]:
        assert_solves(eliminator, make_well_conditioned((18, n, n), dtype), k, form)


@pytest.mark.parametrize(("n", "k"), [(1, 257), (3, 321), (256, 17), (257, 17), (512, 17)])
def test_many_right_hand_sides_are_accurate(lapack, dtype, n, k):
    for form in PLAIN_FORMS[1::3]:
        assert_solves(lapack, make_well_conditioned((2, n, n), dtype), k, form)


@pytest.mark.parametrize("left_side", [False, True])
def test_nan_right_hand_side_does_not_affect_others(eliminator, dtype, left_side):
    def solve_triangular(b):
        return (
            eliminator.trsm(1, a, b, left_side=True) if left_side else eliminator.trsm(1, a, b.T).T
        )

    a, b = make_well_conditioned((9, 9), dtype), matrices.make_random((9, 5001), dtype)
    expected = solve_triangular(b)
    b[:, -2] = np.nan
    x = solve_triangular(b)
    assert np.isnan(x[:, -2]).all()
    assert_array_equal(np.delete(x, -2, 1), np.delete(expected, -2, 1))


@pytest.mark.parametrize("n", [3, 40])
def test_subnormal_diagonal(eliminator, dtype, n):
    upper = make_well_conditioned((18, n, n), dtype) * (np.finfo(dtype).tiny / 64)
    form = dict.fromkeys(FLAGS, False) | {"conj_a": True}
    if n > 32 and "complex" in dtype and eliminator.name in ("cupy", "jax-gpu"):
        # The documented limit of cuBLAS: it fails, but visibly.
        assert not np.isfinite(eliminator.trsm(1, upper, upper, **form)).all()
    else:
        assert_solves(eliminator, upper, 2, form)


@pytest.mark.parametrize("n", [3, 40])
def test_zero_alpha_reads_nothing(eliminator, dtype, n):
    a = np.full((18, n, n), np.nan, dtype)
    assert_array_equal(eliminator.trsm(0, a, a[:, :2]), 0)


@pytest.mark.parametrize("n", [3, 40])
def test_singular_matrix_affects_only_its_own_solution(eliminator, dtype, n):
    a, b = make_well_conditioned((18, n, n), dtype), matrices.make_random((18, 2, n), dtype)
    expected = eliminator.trsm(1, a, b)
    a[5, 1, 1] = 0
    x = eliminator.trsm(1, a, b)
    assert not np.isfinite(x[5]).all()
    assert_array_equal(np.delete(x, 5, 0), np.delete(expected, 5, 0))


@pytest.mark.parametrize("value", [np.nan, np.inf, 0])
@pytest.mark.parametrize("k", [1, 40])
def test_large_matrix_with_a_bad_diagonal_returns(lapack, k, value):
    a = make_well_conditioned((1100, 1100), "float32")
    a[300, 300:302] = value
    for left_side in (False, True):
        b = np.ones((1100, k) if left_side else (k, 1100), np.float32)
        assert not np.isfinite(lapack.trsm(1, a, b, left_side=left_side)).all()


@pytest.mark.parametrize(
    ("a_batch", "b_batch"), [((), (5,)), ((5,), ()), ((2, 1), (3,)), ((1,), (2, 3))]
)
def test_batches_broadcast(lapack, a_batch, b_batch):
    a = make_well_conditioned((*a_batch, 3, 3), "float64")
    b = matrices.make_random((*b_batch, 3, 2), "float64")
    assert_allclose(lapack.trsm(1, a, b, left_side=True), np.linalg.solve(a, b), rtol=1e-12)


@pytest.mark.parametrize("left_side", [False, True])
@pytest.mark.parametrize(
    ("a_batch", "b_batch"), [((), (20, 100)), ((2, 1), (2, 1000)), ((1, 1, 2), (1000, 1))]
)
def test_large_matrix_is_not_copied_for_each_right_hand_side(lapack, left_side, a_batch, b_batch):
    """The copies would take 2.5 GB."""
    a = make_well_conditioned((*a_batch, 400, 400), "float64")
    b = matrices.make_random((*b_batch, 400, 1) if left_side else (*b_batch, 1, 400), "float64")
    tracemalloc.start()
    x = lapack.trsm(2, a, b, left_side=left_side)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2e8
    product = a @ x if left_side else x @ a
    assert_allclose(product, np.broadcast_to(2 * b, product.shape), atol=1e-12, strict=True)


def test_complex_quotient_near_overflow_is_accurate(eliminator):
    a, b = np.complex64([[1 + 1j]]), np.complex64([[3e38 + 3e38j]])
    assert_allclose(eliminator.trsm(1, a, b), [[3e38]], rtol=1e-6)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"), [((0, 0), (2, 0)), ((3, 3), (0, 3)), ((0, 3, 3), (0, 2, 3))]
)
def test_empty_input_gives_empty_results(eliminator, a_shape, b_shape):
    assert eliminator.trsm(1, np.zeros(a_shape), np.zeros(b_shape)).shape == b_shape
