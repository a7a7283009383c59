"""Regions on complex numbers."""

import itertools

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec
from regions import TARGET, apply_in_loop, check_fusion, force_fusion, list_targets, lower_function

import jaxshim

pytestmark = [pytest.mark.jax, pytest.mark.parametrize("dtype", ["complex64", "complex128"])]


def make_random(*shape, dtype):
    return (np.random.default_rng(shape).standard_normal((*shape, 2)) @ [1, 1j]).astype(dtype)


def make_hermitian(a):
    return a @ a.conj().T + jnp.eye(len(a), dtype=a.dtype)


def iterate_until_small(a):
    return lax.while_loop(lambda x: abs(x).max() > 0.1, lambda x: x @ a / (1 + abs(a).sum()), a)


PROGRAMS = {
    "products": lambda a: (b := a @ a.conj().T, a[0] @ b, b.real @ a, jnp.vdot(b[0], a[1])),
    "solve": lambda a: jnp.linalg.solve(make_hermitian(a), a[:, :2]),
    "lu": lambda a: lax.linalg.lu(a[:3] * 1j),
    "cholesky": lambda a: jsl.cho_solve(jsl.cho_factor(make_hermitian(a)), a),
    "slogdet": lambda a: jnp.linalg.slogdet(make_hermitian(a) + 1j * a),
    "expm": lambda a: jsl.expm(1j * make_hermitian(a) / 9),
    "gradient": jax.grad(lambda a: abs(jnp.linalg.inv(make_hermitian(a))).sum()),
    "pow": lambda a: ((b := a @ a / 4) ** a, abs(b) ** a, (0 * b) ** (2 + 0j), b ** (0 * a)),
    "while": iterate_until_small,
    "scan": lambda a: lax.scan(lambda c, x: (c @ a / 4 + x, c**3 + c**-1), a[0], a, reverse=True),
    "indexing": lambda a: (
        (a @ a)
        .at[abs(a[0]).argmax()]
        .add(1j)
        .at[abs(a[1]).argmin() + 1]
        .get(mode="fill", fill_value=2j)
    ),
    "conversions": lambda a: (
        (b := a @ a).astype("complex64").astype(a.dtype) == b,
        b.imag,
        b.cumsum(0),
        jnp.triu(b),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_is_one_region(backend, name, dtype):
    check_fusion(jax.vmap(PROGRAMS[name]), make_random(19, 4, 4, dtype=dtype))


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=5)), ids=str)
def test_each_form_of_triangular_solve_matches_stock(flags, dtype):
    names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"

    def solve(a, b):
        return lax.linalg.triangular_solve(a + 4, 2 * b, **dict(zip(names, flags, strict=True)))

    shape = (3, 2) if flags[0] else (2, 3)
    check_fusion(solve, make_random(9, 3, 3, dtype=dtype), make_random(9, *shape, dtype=dtype))


def test_unbatched_loop_matches_stock(backend, dtype):
    function, arguments = apply_in_loop(PROGRAMS["solve"], [make_random(7, 7, dtype=dtype)], None)
    check_fusion(function, *arguments)


def test_sharded_batch_matches_stock(dtype):
    mesh = jax.make_mesh((4,), "x", (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))
    a = jax.device_put(make_random(12, 4, 4, dtype=dtype), NamedSharding(mesh, PartitionSpec("x")))
    check_fusion(jax.vmap(PROGRAMS["solve"]), a)


def test_repeated_row_gives_a_zero_pivot(backend, dtype):
    a = make_random(50, 4, 4, dtype=dtype)
    a[:, 3] = a[:, 1]
    with force_fusion():
        lowering = lower_function(lambda a: jaxshim.lapack.getrf(2 * a).info, a)
    assert list_targets(lowering) == [TARGET]
    assert (lowering.compile()(a) == 4).all()


def apply_fused(function, *arguments):
    with force_fusion():
        program, _ = apply_in_loop(function, arguments, len(arguments[0]))
        lowering = lower_function(program, *arguments)
    assert list_targets(lowering) == [TARGET]
    return np.asarray(lowering.compile()(*arguments))


def make_wide_range(dtype, seed):
    """Return numbers whose parts are near the overflow and underflow thresholds, or far apart."""
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    exponents = random.integers(info.minexp + 32, info.maxexp, (2000, 1))
    exponents[:200], exponents[200:400] = info.maxexp - 1, info.minexp + 32
    parts = np.ldexp(
        random.uniform(1, 2, (2000, 2)),
        exponents - random.integers(0, 30, (2000, 2)) * (random.random((2000, 2)) < 0.3),
    )
    return (parts * random.choice([-1, 1], parts.shape)).astype(info.dtype).view(dtype)[:, 0]


def assert_within_ulps(actual, exact, max_ulps=4):
    """Compare in modulus, where the result neither overflows nor is flushed."""
    info = np.finfo(actual.dtype)
    fits = (np.maximum(abs(exact.real), abs(exact.imag)) < info.max) & (
        abs(exact) > info.tiny / info.eps
    )
    assert fits.mean() > 0.3
    assert (abs(actual - exact)[fits] <= max_ulps * info.eps * abs(exact[fits])).all()


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="needs a wider reference")
@pytest.mark.parametrize("name", ["divide", "abs", "sqrt", "sign", "log"])
def test_function_is_accurate_over_the_whole_range(backend, name, dtype):
    arguments = [make_wide_range(dtype, seed) for seed in range(1 + (name == "divide"))]
    exact = getattr(np, name)(*(x.astype(np.clongdouble) for x in arguments))
    assert_within_ulps(apply_fused(getattr(jnp, name), *arguments), exact)


@pytest.mark.parametrize("name", ["exp", "sin", "cos", "sinh", "cosh", "square"])
def test_function_is_accurate(backend, name, dtype):
    z = 10 * make_random(500, dtype=dtype)
    assert_within_ulps(
        apply_fused(getattr(jnp, name), z), getattr(np, name)(z.astype(np.clongdouble))
    )


@pytest.mark.parametrize("name", ["abs", "sqrt", "log", "exp"])
def test_special_values_are_as_in_numpy(backend, name, dtype):
    numbers = [0.0, -0.0, 1, -4, np.inf, -np.inf]
    z = np.array(
        [complex(x, y) for x in numbers for y in numbers[: 4 if name == "exp" else 6]], dtype
    )
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z)
    actual = apply_fused(getattr(jnp, name), z)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(actual), part(expected), rtol=1e-6)
        np.testing.assert_array_equal(np.signbit(part(actual)), np.signbit(part(expected)))


def test_division_by_zero_and_infinity(backend, dtype):
    a, b = np.array([[1 + 1j, 0], [1 - 2j, np.inf], [3j, complex(np.inf, np.inf)]], dtype).T
    np.testing.assert_array_equal(apply_fused(jnp.divide, a, b), [complex(np.inf, np.inf), 0, 0])
