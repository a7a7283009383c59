"""A matrix's result depends neither on the other matrices nor on its index in the batch."""

import functools

import matrices
import numpy as np
import paths
import pytest
from entries import CALLS
from numpy.testing import assert_array_equal

every_routine = pytest.mark.parametrize("call", CALLS, ids=str)


def compute_results(call, lapack, a):
    with np.errstate(invalid="ignore"):  # operands may be made out of Inf
        operands = call.entry.operands(a, a[..., :2] + 1)
    return call.apply_to_operands(lapack, operands)


@every_routine
@pytest.mark.parametrize("n", [3, 8, 17, 40])
def test_result_is_independent_of_batch_neighbours(lapack, call, dtype, n):
    a = matrices.make_invertible(37, n, dtype)
    expected = compute_results(call, lapack, a)
    order = np.random.default_rng(0).permutation(37)
    shuffled = a[order]
    shuffled[0::6], shuffled[2::6], shuffled[4::6] = np.nan, 0, np.inf
    for actual, whole in zip(compute_results(call, lapack, shuffled), expected, strict=True):
        assert actual[1::2].tobytes() == whole[order][1::2].tobytes()


@every_routine
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_every_batch_size_around_the_vector_widths(lapack, call, dtype):
    a = matrices.make_invertible(130, 3, dtype)
    expected = compute_results(call, lapack, a)
    is_routed = lapack.name == "jax" or (
        lapack.name in ("cupy", "jax-gpu") and not call.is_capturable
    )
    has_single_matrix_route = is_routed and call.entry.has_single_matrix_route
    for batch in (1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 127, 129)[has_single_matrix_route:]:
        for actual, whole in zip(compute_results(call, lapack, a[:batch]), expected, strict=True):
            assert_array_equal(actual, whole[:batch])


@every_routine
@pytest.mark.parametrize(("batch", "n"), [(100_003, 3), (1001, 32)])
def test_repeated_matrices_give_identical_results(lapack, call, batch, n):
    """Long enough to be split over threads."""
    a = matrices.make_invertible(37, n, "float32")
    index = np.arange(batch) % 37
    is_free = lapack.name in ("cupy", "jax-gpu") or (lapack.name == "jax" and n > 4)
    rounds_by_batch = is_free and call.entry.rounds_by_batch
    for actual, short in zip(
        compute_results(call, lapack, a[index]), compute_results(call, lapack, a), strict=True
    ):
        assert_array_equal(actual, actual[index])
        if not rounds_by_batch:
            assert_array_equal(actual[:37], short)


@every_routine
def test_several_batch_dimensions_are_accepted(lapack, call):
    a = matrices.make_invertible(24, 5, "float64")
    flat = compute_results(call, lapack, a)
    for actual, expected in zip(
        compute_results(call, lapack, a.reshape(2, 3, 4, 5, 5)), flat, strict=True
    ):
        assert_array_equal(actual, expected.reshape(2, 3, 4, *expected.shape[1:]), strict=True)


@pytest.mark.parametrize("n", [3, 8, 17])
def test_converged_matrix_is_unchanged_by_further_sweeps(lapack, dtype, n):
    """These take very different numbers of sweeps, and have zeros whose sign could flip."""
    a = np.concatenate(
        [matrices.make_general_family(n, n, dtype), matrices.make_indefinite_family(n, dtype)]
    )
    order = np.random.default_rng(0).permutation(len(a))
    geev = functools.partial(lapack.geev, compute_vl=True)
    for routine in (lapack.syevd, lapack.gesdd, lapack.gees, geev):
        for actual, expected in zip(routine(a[order]), routine(a), strict=True):
            assert actual.tobytes() == expected[order].tobytes()


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_split_batch_of_nonsymmetric_matrices(lapack, dtype):
    a, index = matrices.make_random((37, 6, 6), dtype), np.arange(5003) % 37
    for routine, options in [
        ("geev", {"compute_vl": True}),
        ("gees", {}),
        ("gees", {"sort": "lhp"}),
    ]:
        with paths.force_gpu_route("kernel", team=4):  # teams of another size round differently
            long, short = (getattr(lapack, routine)(x, **options) for x in (a[index], a))
        for actual, expected in zip(long, short, strict=True):
            assert_array_equal(actual, expected[index])
