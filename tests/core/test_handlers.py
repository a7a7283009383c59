"""The targets through `jax.ffi.ffi_call`, which bypasses every check made in Python."""

import jax
import jax.numpy as jnp
import matrices
import numpy as np
import pytest
import ratios
from numpy.testing import assert_allclose, assert_array_equal

import jaxshim

pytestmark = [pytest.mark.jax, pytest.mark.usefixtures("device")]

A, B, ALPHA, INFO = ((5, 3, 3), "f4"), ((5, 2, 3), "f4"), ((), "f4"), ((5,), "i4")
PIVOTS, VALUES = ((5, 3), "i4"), ((5, 3), "f4")
COMPLEX = ((5, 3), "c8")
LOWER = {"lower": True}


def call_target(routine, operands, results, aliases=None, **attributes):
    """Return the results of `routine`. Arrays are (shape, dtype) pairs; operands may be arrays."""
    jaxshim.register()
    shapes = [jax.ShapeDtypeStruct(*result) for result in results]
    arrays = [jnp.ones(*x) if isinstance(x, tuple) else x for x in operands]
    function = jax.ffi.ffi_call(f"jaxshim_{routine}", shapes, input_output_aliases=aliases)
    return jax.block_until_ready(function(*arrays, **attributes))


def assert_potrf_works(**options):
    a = jnp.array([[4.0, 2], [2, 5]], "float32")
    c, info = call_target("potrf", [a], [((2, 2), "f4"), ((), "i4")], lower=True, **options)
    assert_array_equal(c, [[2, 0], [1, 2]])
    assert_array_equal(a, [[4, 2], [2, 5]])
    assert info == 0


@pytest.mark.parametrize("aliases", [None, {0: 0}])
def test_valid_call_succeeds(aliases):
    assert_potrf_works(aliases=aliases)


def test_flags_have_the_functions_defaults():
    operands = [np.float32(2), np.float32([[1, 2], [0, 4]]), np.float32([[1, 6]])]
    assert_array_equal(call_target("trsm", operands, [((1, 2), "f4")])[0], [[2, 2]])


@pytest.mark.parametrize("aliases", [None, {0: 0}, {0: 2}])
def test_vectors_are_computed_by_default(aliases):
    square, values, info = ((2, 2), "f4"), ((2,), "f4"), ((), "i4")
    a = jnp.float32([[0, 3], [-2, 0]])
    u, s, vh, _ = call_target("gesdd", [a], [square, values, square, info], aliases)
    assert_array_equal(np.vstack([u, s, vh]), [[1, 0], [0, 1], [3, 2], [0, 1], [-1, 0]])
    assert_array_equal(call_target("gesdd", [a], [values, info], compute_uv=False)[0], [3, 2])
    assert_allclose(call_target("syevd", [a], [values, square, info])[0], [-3, 3], rtol=1e-6)


@pytest.mark.parametrize("aliases", [None, {0: 0}])
@pytest.mark.parametrize(("m", "n"), [(300, 3), (70, 70)])
def test_large_factor_may_alias_its_input(m, n, aliases):
    a = matrices.make_random((m, n), "float32")
    matrix, vector = ((m, n), "f4"), ((n,), "f4")
    results = [matrix, vector, ((n, n), "f4"), ((), "i4")]
    *factors, _ = map(np.asarray, call_target("gesdd", [a], results, aliases, full_matrices=False))
    ratios.assert_below(ratios.measure_svd(a, *factors), ratios.SINGULAR_BOUND)
    packed, tau = call_target("geqrf", [a], [matrix, vector], aliases)
    (q,) = call_target("orgqr", [packed, tau], [matrix], aliases)
    ratios.assert_below(ratios.measure_qr(a, np.asarray(q), np.triu(packed)[:n]))


@pytest.mark.parametrize("kind", [int, np.int8, np.uint8, np.int16, np.int32, np.uint64])
def test_size_is_any_integer(kind):
    pivots = [np.int32([2, 2])]
    (result,) = call_target("lu_pivots_to_permutation", pivots, [((4,), "i4")], size=kind(4))
    assert_array_equal(result, [2, 0, 1, 3])


INVALID_CALLS = [
    (
        "potrf",
        [A, A],
        [A, INFO],
        {},
        r"expected 1 operand\(s\) and 2 result\(s\), got 2 and 2",
    ),
    ("potrf", [A], [A], {}, "got 1 and 1"),
    ("potrf", [A] * 17, [A, INFO], {}, "got 17 and 2"),
    ("potrf", [B], [B, INFO], {}, r"'a' has shape \(5, 2, 3\), expected \(5, 2, 2\)"),
    ("potrf", [((3,), "f4")], [A, INFO], {}, "'a' has rank 1, expected at least 2"),
    (
        "potrf",
        [((5, 3, 3), "f2")],
        [A, INFO],
        {},
        "'a' has an unsupported dtype, expected float32,",
    ),
    ("potrf", [((5, 3, 3), "i4")], [A, INFO], {}, "'a' has int32, expected float32,"),
    ("potrf", [A], [((5, 3, 3), "f8"), INFO], {}, "'c' has float64, expected float32"),
    (
        "potrf",
        [A],
        [((4, 3, 3), "f4"), INFO],
        {},
        r"'c' has shape \(4, 3, 3\), expected \(5, 3, 3",
    ),
    ("potrf", [A], [A, ((), "i4")], {}, r"'info' has shape \(\), expected \(5\)"),
    (
        "potrf",
        [A],
        [A, ((5,), "i8")],
        {},
        "'info' has int64, expected int32",
    ),
    ("potrf", [A], [A, INFO], {"lower": "yes"}, "'lower' must be a boolean or an integer"),
    ("potrf", [A], [A, INFO], {"lower": 1.0}, "'lower' must be a boolean or an integer"),
    ("potrf", [A], [A, INFO], {"lower": 76}, "'lower' is 76, expected a boolean"),
    ("potrf", [A], [A, INFO], {"upper": True}, "unexpected attribute 'upper'"),
    (
        "getrf",
        [B],
        [B, PIVOTS, INFO],
        {},
        r"'pivots' has shape \(5, 3\), expected \(5, 2\)",
    ),
    ("trsm", [((5,), "f4"), A, B], [B], {}, r"'alpha' has shape \(5\), expected \(\)"),
    ("trsm", [((), "c8"), A, B], [B], {}, "'a' has float32, expected complex64"),
    (
        "trsm",
        [ALPHA, A, B],
        [B],
        {"left_side": True},
        r"'b' has shape .*, expected \(5, 3, k\)",
    ),
    (
        "trsm",
        [ALPHA, A, ((2, 3), "f4")],
        [B],
        {},
        r"'b' has shape \(2, 3\), expected \(5, k, 3\)",
    ),
    ("trsm", [ALPHA, A, A], [A], {"aliases": {1: 0}}, "'x' shares memory with an array"),
    ("lu_pivots_to_permutation", [PIVOTS], [PIVOTS], {}, "'size' is missing"),
    ("lu_pivots_to_permutation", [PIVOTS], [PIVOTS], {"size": 4}, r"expected \(5, 4\)"),
    ("lu_pivots_to_permutation", [PIVOTS], [PIVOTS], {"size": -1}, "size is -1"),
    (
        "lu_pivots_to_permutation",
        [PIVOTS],
        [((5, 2), "i4")],
        {"size": 2},
        "size is 2, count is 3, expected size >= count",
    ),
    ("gesv", [B, A], [A, INFO], {}, r"'a' has shape \(5, 2, 3\)"),
    ("gesv", [A, B], [B, INFO], {}, r"'b' has shape \(5, 2, 3\), expected \(5, 3, k\)"),
    ("gesv", [A, A], [A, INFO], {"aliases": {0: 0}}, "'x' shares memory"),
    ("cholesky_update", [A, A], [A, INFO], {}, "'lower' is missing"),
    ("cholesky_update", [B, A], [B, INFO], LOWER, r"'c' has shape \(5, 2, 3\)"),
    ("cholesky_update", [A, B], [A, INFO], LOWER, r"'v' has .*, expected \(5, 3, k\)"),
    ("cholesky_update", [A, ((4, 3, 1), "f4")], [A, INFO], LOWER, r"'v' has shape \(4, 3, 1\)"),
    ("cholesky_update", [A, ((5, 3, 1), "f8")], [A, INFO], LOWER, "'v' has float64, expected"),
    ("geqrf", [B], [B, VALUES], {}, r"'tau' has shape \(5, 3\), expected \(5, 2\)"),
    ("geqrf", [A], [A, VALUES], {"full_matrices": True}, "unexpected attribute"),
    ("orgqr", [B, ((5, 2), "f4")], [B], {}, "m is 2, n is 3, k is 2, expected m >= n >= k"),
    ("orgqr", [A, ((5, 4), "f4")], [A], {}, "n is 3, k is 4, expected"),
    ("orgqr", [A, ((5, 3), "f8")], [A], {}, "'tau' has float64, expected float32"),
    ("syevd", [B], [VALUES, B, INFO], {}, r"'a' has shape \(5, 2, 3\)"),
    ("syevd", [A], [VALUES, INFO], {}, "and 3 result.*got 1 and 2"),
    ("syevd", [A], [VALUES, A, INFO], {"compute_v": False}, "and 2 result.*got 1 and 3"),
    (
        "syevd",
        [((5, 3, 3), "c8")],
        [((5, 3), "c8"), INFO],
        {"compute_v": False},
        "'w' has complex64, expected float32",
    ),
    (
        "gesdd",
        [B],
        [((5, 2, 2), "f4"), ((5, 2), "f4"), B, INFO],
        {},
        r"'vh' has shape \(5, 2, 3\), expected \(5, 3, 3\)",
    ),
    ("gesdd", [A], [VALUES, INFO], {"compute_uv": 2}, "'compute_uv' is 2, expected a boolean"),
    ("geev", [A], [VALUES, A, INFO], {}, "'w' has float32, expected complex64"),
    ("geev", [A], [COMPLEX, INFO], {"compute_vl": True}, "and 4 result.*got 1 and 2"),
    ("gees", [A], [A, A, COMPLEX, INFO, INFO], {"sort": "left"}, "sort is 'left', expected 'lhp'"),
    ("gees", [A], [A, A, COMPLEX, INFO, INFO], {"sort": ""}, "sort is '', expected 'lhp'"),
    ("gees", [A], [A, A, COMPLEX, INFO, INFO], {"sort": 1}, "'sort' must be a string"),
    ("gehrd", [A], [A, VALUES], {}, r"'tau' has shape \(5, 3\), expected \(5, 2\)"),
    ("gehrd", [A], [A, ((5, 2), "f4")], LOWER, "unexpected attribute 'lower'"),
    ("sytrd", [A], [A, VALUES, VALUES, VALUES], {}, r"'e' has shape \(5, 3\)"),
]


@pytest.mark.parametrize(("routine", "operands", "results", "attributes", "cause"), INVALID_CALLS)
def test_invalid_call_reports_its_cause(routine, operands, results, attributes, cause):
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"jaxshim_{routine}: .*{cause}"):
        call_target(routine, operands, results, **attributes)
    assert_potrf_works()
