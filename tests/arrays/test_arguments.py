"""The arguments that `jaxshim.lapack` accepts, and its errors for invalid ones."""

import re

import jax
import jax.numpy as jnp
import matrices
import numpy as np
import pytest
from jax import export
from numpy.testing import assert_allclose, assert_array_equal

import jaxshim
from jaxshim import lapack
from jaxshim.core.calls import Call
from jaxshim.core.routines import GESDD, SYEVD

A = matrices.make_positive_definite((6, 4, 4), "float64")
EYE = np.eye(3)


def make_unaligned(a):
    buffer = np.empty(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    buffer[...] = a
    return buffer


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "big-endian": lambda a: a.astype(">f8"),
    "unaligned": make_unaligned,
    "nested lists": np.ndarray.tolist,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_the_same_result(layout):
    assert_array_equal(lapack.getrf(layout(A)).lu, lapack.getrf(A).lu, strict=True)
    assert_array_equal(lapack.trsm(1, layout(A), jnp.asarray(A)), lapack.trsm(1, A, jnp.asarray(A)))


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize(
    ("alpha", "a", "b", "expected"),
    [
        (2, "int32", "bool", "float64"),
        (2.0, "float32", "float32", "float32"),
        (np.float64(2), "float32", "float32", "float32"),
        (2j, "float32", "float32", "complex64"),
        (2, "float32", "float64", "float64"),
        (2, "complex64", "float64", "complex128"),
    ],
)
def test_dtypes_promote(xp, alpha, a, b, expected):
    x = lapack.trsm(alpha, xp.eye(2, dtype=a), xp.eye(2, dtype=b))
    assert isinstance(x, xp.ndarray)
    assert_array_equal(x, (alpha * np.eye(2)).astype(expected), strict=True)


@pytest.mark.jax
def test_jax_without_x64_stays_in_single_precision():
    with jax.enable_x64(False):
        assert lapack.potrf(jnp.eye(2, dtype=int)).c.dtype == np.float32
        x = lapack.trsm(1j, jnp.eye(2), np.eye(2))
    assert x.dtype == np.complex64
    assert_allclose(x, 1j * np.eye(2))


@pytest.mark.jax
def test_integers_under_strict_promotion_are_accepted():
    with jax.numpy_dtype_promotion("strict"):
        assert lapack.getrf(jnp.eye(2, dtype=int)).lu.dtype == np.float64


def test_results_have_names():
    assert lapack.potrf(EYE)._fields == ("c", "info")
    assert lapack.getrf(EYE)._fields == ("lu", "pivots", "info")
    assert lapack.geqrf(EYE)._fields == ("a", "tau")
    assert lapack.syevd(EYE)._fields == ("w", "v", "info")
    assert lapack.gesdd(EYE)._fields == ("u", "s", "vh", "info")
    assert lapack.geev(EYE)._fields == ("w", "vl", "vr", "info")
    assert lapack.gees(EYE)._fields == ("t", "z", "w", "sdim", "info")
    assert lapack.gehrd(EYE)._fields == ("a", "tau")
    assert lapack.sytrd(EYE)._fields == ("a", "d", "e", "tau")


INVALID_CALLS = [
    (
        "potrf",
        [np.ones((2, 3))],
        {},
        ValueError,
        r"a has shape \(2, 3\), expected \(..., n, n\)",
    ),
    ("potrf", [np.ones(3)], {}, ValueError, r"a has shape \(3,\)"),
    ("potrf", [np.ones(())], {}, ValueError, r"a has shape \(\)"),
    (
        "potrf",
        [EYE.astype("float16")],
        {},
        TypeError,
        "a has dtype float16, expected float32,",
    ),
    ("potrf", [EYE], {"lower": "U"}, TypeError, "lower is 'U', expected True or False"),
    ("getrf", [np.ones(3)], {}, ValueError, r"expected \(..., m, n\)"),
    ("trsm", [1, EYE, np.ones(3)], {}, ValueError, r"b has shape \(3,\)"),
    (
        "trsm",
        [1, EYE, np.ones((3, 2))],
        {},
        ValueError,
        r"expected \(..., k, 3\)",
    ),
    ("trsm", [1, EYE, np.ones((2, 3))], {"left_side": True}, ValueError, r"\(..., 3, k\)"),
    (
        "trsm",
        [np.ones(2), EYE, EYE],
        {},
        ValueError,
        r"alpha has shape \(2,\), expected a scalar",
    ),
    ("trsm", ["1", EYE, EYE], {}, TypeError, "alpha has dtype <U1"),
    ("trsm", [1, A[:2], A[:3]], {}, ValueError, r"a \(2,\) and b \(3,\) do not broadcast"),
    (
        "lu_pivots_to_permutation",
        [np.ones(2), 2],
        {},
        TypeError,
        "float64, expected integers",
    ),
    ("lu_pivots_to_permutation", [np.ones(2, int), 2.0], {}, TypeError, "size is 2.0"),
    (
        "lu_pivots_to_permutation",
        [np.ones(2, int), 2**31],
        {},
        ValueError,
        "limit of 2147483647",
    ),
    ("geqrf", [np.ones(3)], {}, ValueError, r"expected \(..., m, n\)"),
    (
        "orgqr",
        [np.ones((2, 3)), np.ones(2)],
        {},
        ValueError,
        "m is 2, n is 3, k is 2, expected m >= n >= k",
    ),
    ("orgqr", [EYE, np.ones(4)], {}, ValueError, "n is 3, k is 4, expected m >= n >= k"),
    ("orgqr", [A, np.ones((5, 4))], {}, ValueError, "do not broadcast"),
    ("syevd", [np.ones((2, 3))], {}, ValueError, r"expected \(..., n, n\)"),
    ("syevd", [EYE], {"compute_v": "N"}, TypeError, "compute_v is 'N'"),
    ("gesdd", [EYE.astype("float16")], {}, TypeError, "a has dtype float16"),
    *(
        (name, [np.ones((2, 3))], {}, ValueError, r"expected \(..., n, n\)")
        for name in ("geev", "gees", "gehrd", "sytrd")
    ),
    ("gees", [EYE], {"sort": "left"}, ValueError, "sort is 'left', expected 'lhp', .* or None"),
    ("gees", [EYE], {"sort": abs}, ValueError, "sort is <built-in function abs>"),
]


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize(("function", "arguments", "options", "error", "cause"), INVALID_CALLS)
def test_invalid_call_reports_its_cause(xp, function, arguments, options, error, cause):
    arguments = [xp.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
    with pytest.raises(error, match=f"{function}: .*{cause}"):
        getattr(lapack, function)(*arguments, **options)


@pytest.mark.parametrize(
    ("a", "error", "cause"),
    [
        (np.ma.masked_equal(EYE, 0), TypeError, "a is a masked array"),
        (EYE.astype(object), TypeError, "a has dtype object"),
        (jnp.eye(2, dtype=jnp.bfloat16), TypeError, "a has dtype bfloat16"),
        ([[1, 2], [3]], ValueError, "a is not an array"),
        (np.broadcast_to(1.0, (2**31, 2**20)), ValueError, "past the limit of 2147483647"),
    ],
    ids=["masked", "object", "bfloat16", "ragged", "too tall"],
)
def test_unsupported_array_is_rejected(a, error, cause):
    with pytest.raises(error, match=f"getrf: .*{cause}"):
        lapack.getrf(a)


@pytest.mark.parametrize(
    ("platform", "routine", "dtype", "largest"),
    [
        ("cuda", SYEVD, "float64", (32766, 32766)),
        ("cuda", SYEVD, "complex64", (32766, 32766)),
        ("cuda", GESDD, "float32", (26753, 26753)),
        ("cuda", GESDD, "float32", (50000, 23169)),
        ("cuda", GESDD, "complex128", (20723, 20723)),
        ("cpu", GESDD, "float32", (80000, 46338)),
    ],
)
@pytest.mark.every_case
def test_workspace_limit_is_enforced(platform, routine, dtype, largest):
    m, n = (size + 1 for size in largest)
    assert Call.from_options(routine).get_size_error(platform, largest, np.dtype(dtype)) is None
    size_error = Call.from_options(routine).get_size_error(platform, (m, n), np.dtype(dtype))
    assert re.search(f"{m} x {n} .* limit of 2147483647", size_error)


def test_large_sizes_with_small_workspace_are_accepted():
    shape, dtype = (10**6, 10**6), np.dtype("complex64")
    for routine, option in [(SYEVD, "compute_v"), (GESDD, "compute_uv")]:
        assert Call.from_options(routine).get_size_error("cpu", shape, dtype) is None
        assert (
            Call.from_options(routine, **{option: False}).get_size_error("cuda", shape, dtype)
            is None
        )


@pytest.mark.parametrize("function", ["getrf", "geqrf", "syevd", "gesdd", "gehrd", "sytrd"])
def test_only_the_batch_may_be_symbolic(function):
    batch, n = export.symbolic_shape("batch, n")
    results = jax.eval_shape(getattr(lapack, function), jax.ShapeDtypeStruct((batch, 3, 3), "f4"))
    assert results[0].shape[0] == batch
    with pytest.raises(ValueError, match=rf"{function}: a has shape \(n, n\), .* not symbolic"):
        jax.eval_shape(getattr(lapack, function), jax.ShapeDtypeStruct((n, n), "f4"))


@pytest.mark.jax
@pytest.mark.parametrize(
    "function",
    [
        lapack.potrf,
        lambda a: lapack.trsm(2, a, a),
        lambda a: lapack.gesv(a, a),
        lambda a: lapack.gtsv(a[:, 0], a[:, -1], a[..., 0], a),
        lambda a: lapack.cholesky_update(a, a, lower=True),
        lapack.geev,
        lapack.gees,
    ],
    ids=["potrf", "trsm", "gesv", "gtsv", "cholesky_update", "geev", "gees"],
)
def test_matrix_dimensions_may_be_symbolic(function):
    shape = jax.ShapeDtypeStruct(export.symbolic_shape("batch, n, n"), A.dtype)
    allowed = map(export.DisabledSafetyCheck.custom_call, jaxshim.registrations("cpu"))
    exported = export.export(
        jax.jit(lambda a: jax.tree.leaves(function(a))),
        platforms=["cpu"],
        disabled_checks=list(allowed),
    )(shape)
    a = jax.device_put(A, jax.devices("cpu")[0])
    for actual, expected in zip(exported.call(a), jax.tree.leaves(function(a)), strict=True):
        assert_array_equal(actual, expected)
