"""Which matrices the vector kernels for geev and gees solve, and which fall back to LAPACK."""

import functools

import jax
import matrices
import numpy as np
import paths
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxshim
from jaxshim import lapack
from jaxshim.cpu import settings

pytestmark = [
    pytest.mark.parametrize("instruction_set", settings.list_instruction_sets()),
    pytest.mark.parametrize("routine", [lapack.geev, lapack.gees], ids=["geev", "gees"]),
]


def run_kernel_and_library(routine, instruction_set, a):
    with paths.force_cpu_route("kernel", instruction_set):
        own = routine(a).w
    with paths.force_cpu_route("library"):
        return own, routine(a).w


def compute_nearest_distance(w, others):
    return abs(w[..., None] - others[..., None, :]).min(-1)


@pytest.mark.parametrize("n", [7, 24])
def test_random_matrices_do_not_fall_back(routine, instruction_set, dtype, n):
    """The result of a fallback would equal LAPACK's bitwise."""
    own, expected = run_kernel_and_library(
        routine, instruction_set, matrices.make_random((100, n, n), dtype)
    )
    assert (own != expected).any(-1).all()
    assert compute_nearest_distance(expected, own).max() < 1e4 * np.finfo(dtype).eps


def test_values_usually_come_in_lapacks_order(routine, instruction_set, dtype):
    a = matrices.make_random((1000, 6, 6), dtype)
    own, expected = run_kernel_and_library(routine, instruction_set, a)
    assert np.isclose(own, expected, atol=1e-3).all(-1).mean() >= 0.9


@pytest.mark.parametrize("n", [3, 4, 9])
def test_cyclic_permutation_converges(routine, instruction_set, dtype, n):
    cycle = np.roll(np.eye(n, dtype=dtype), 1, axis=0)
    if routine is lapack.geev:  # its vectors are near the residual at which the kernel falls back
        routine = functools.partial(routine, compute_vr=False)
    own, expected = run_kernel_and_library(routine, instruction_set, cycle)
    assert (own != expected).any()
    roots = np.exp(2j * np.pi * np.arange(n) / n)
    assert_allclose(compute_nearest_distance(roots, own), 0, atol=20 * np.finfo(dtype).eps)


def test_permuted_triangle_has_exact_values(routine, instruction_set, dtype):
    a, order = matrices.make_random((19, 5, 5), dtype), [3, 0, 4, 1, 2]
    a[::2] = np.triu(a[::2])[:, order][:, :, order]
    own, _ = run_kernel_and_library(routine, instruction_set, a)
    assert_array_equal(compute_nearest_distance(a[::2].diagonal(0, 1, 2), own[::2]), 0)


@pytest.mark.jax
def test_fallback_works_with_aliased_input(routine, instruction_set):
    a = matrices.make_random((37, 5, 5), "complex64")
    a[::3] = np.triu(a[::3])
    with paths.force_cpu_route("kernel", instruction_set):
        expected = routine(a)
        square, vector, code = (jax.typeof(x) for x in (a, expected.w, expected.info))
        if routine is lapack.geev:
            results, index, expected_result = (vector, square, code), 1, expected.vr
            options = {"compute_vl": False, "compute_vr": True}
        else:
            results, index, expected_result = (square, square, vector, code, code), 0, expected.t
            options = {"compute_v": True}
        name = f"jaxshim_{routine.__name__}"
        call = jax.ffi.ffi_call(name, results, input_output_aliases={0: index})
        with jaxshim.installed(), jax.default_device(jax.devices("cpu")[0]):
            assert_array_equal(call(a, **options)[index], expected_result)
