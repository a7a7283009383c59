"""Which programs form regions, and that their results match stock JAX's."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import paths
import pytest
from jax import lax
from numpy.testing import assert_array_equal
from regions import (
    TARGET,
    assert_agree,
    check_fusion,
    force_fusion,
    list_targets,
    lower_function,
    lower_fused_and_stock,
)

import jaxshim
from jaxshim.bench.estimation import compute_kalman_likelihood
from jaxshim.cpu import settings

pytestmark = pytest.mark.jax


def make_random(*shape, dtype="float64"):
    return np.random.default_rng(shape).standard_normal(shape, dtype)


def make_positive_definite(*shape, dtype="float64"):
    a = make_random(*shape, dtype=dtype)
    return a @ a.mT + np.eye(shape[-1], dtype=dtype)


def make_filter_inputs(*batch, steps=7, dtype="float64"):
    shapes = [(4, 4), (2, 4), (4, 4), (2, 2), (steps, 2)]
    f, h, q, r, y = ((*batch, *shape) for shape in shapes)
    noises = make_positive_definite(*q, dtype=dtype), make_positive_definite(*r, dtype=dtype)
    return (
        make_random(*f, dtype=dtype) / 4,
        make_random(*h, dtype=dtype),
        *noises,
        make_random(*y, dtype=dtype),
    )


@pytest.mark.parametrize("instruction_set", settings.list_instruction_sets())
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.every_case
def test_filter_and_its_gradient_are_one_call(instruction_set, dtype):
    with paths.force_cpu_route(None, instruction_set):
        function = jax.vmap(jax.value_and_grad(compute_kalman_likelihood, range(5)))
        check_fusion(function, *make_filter_inputs(37, dtype=dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_filter_and_its_gradient_on_each_backend_match_stock(backend, dtype):
    function = jax.vmap(jax.value_and_grad(compute_kalman_likelihood, range(5)))
    check_fusion(function, *make_filter_inputs(37, steps=20, dtype=dtype))


def test_one_long_filter_needs_no_batch(backend):
    check_fusion(
        compute_kalman_likelihood, *make_filter_inputs(steps=400 if "host" in backend else 40_000)
    )


def test_gradient_of_a_shared_parameter_matches_stock(backend):
    def compute_loss(f, *rest):
        return jax.vmap(compute_kalman_likelihood, (None, 0, 0, 0, 0))(f, *rest).sum()

    f, *rest = make_filter_inputs(21, dtype="float32")
    check_fusion(jax.grad(compute_loss), f[0], *rest)


ONE_PASS = {
    "solve": lambda a: jnp.linalg.solve(a[..., ::-1, :], a[..., :2] + 1),
    "inv": jnp.linalg.inv,
    "slogdet": jnp.linalg.slogdet,
    "cholesky": jnp.linalg.cholesky,
    "eigvalsh": jnp.linalg.eigvalsh,
    "pinv": lambda a: jnp.linalg.pinv(a[..., :3]),
    "expm": jnp.vectorize(lambda a: jsl.expm(-a), signature="(n,n)->(n,n)"),
    "hessenberg": lambda a: jsl.hessenberg(a + a[..., :1]),
    "tridiagonal": lambda a: lax.linalg.tridiagonal(2 * a),
}


@pytest.mark.parametrize("function", ONE_PASS.values(), ids=ONE_PASS)
@pytest.mark.parametrize("batch", [(5,), (19,), (3, 20)])
def test_single_operation_forms_one_region(backend, function, batch):
    is_reduction = function in (ONE_PASS["hessenberg"], ONE_PASS["tridiagonal"])
    check_fusion(function, make_positive_definite(*batch, 5, 5), is_ill_conditioned=is_reduction)


@pytest.mark.parametrize("name", ["solve", "inv", "slogdet", "cholesky", "mask"])
@pytest.mark.parametrize("n", [4, 16])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.every_case
def test_cost_model_fuses_single_operations(name, n, dtype):
    function = ONE_PASS.get(name, lambda a: lax.linalg.cholesky(a, symmetrize_input=False))
    with jaxshim.installed(), jax.default_device(jax.devices("cpu")[0]):
        assert list_targets(
            lower_function(function, jax.ShapeDtypeStruct((4096, n, n), dtype))
        ) == [TARGET]


OWN = {
    "potrf": lambda a, b: jaxshim.lapack.potrf(a - 2 * jnp.eye(4), lower=True).info,
    "getrf": lambda a, b: jaxshim.lapack.getrf(a + b[..., :1]),
    "trsm": lambda a, b: jaxshim.lapack.trsm(0.5, a + 1, b, left_side=True, trans_a=True),
    "syevd": lambda a, b: jaxshim.lapack.syevd(a + 1),
    "gesdd": lambda a, b: jaxshim.lapack.gesdd(b + 1),
    "solve": lambda a, b: jaxshim.linalg.solve(a * (b[..., :1, :1] > -1), b),
    "inv": lambda a, b: jaxshim.linalg.inv(a + 1),
    "update": lambda a, b: jaxshim.linalg.cholesky_update(jnp.linalg.cholesky(a), b, lower=True),
}


@pytest.mark.parametrize("function", OWN.values(), ids=OWN)
def test_jaxshim_routines_are_fused(backend, function):
    arguments = make_positive_definite(19, 4, 4), make_random(19, 4, 2)
    with force_fusion():
        fused = lower_function(function, *arguments)
    assert list_targets(fused) == [TARGET]
    assert_agree(fused.compile()(*arguments), jax.jit(function)(*arguments))


def test_constants_and_empty_arrays_match_stock(backend):
    weights = jnp.asarray(make_random(4, 4))

    def run_item(a, controls):
        return lax.scan(lambda x, u: (a @ x + weights[:, :0] @ u + weights[0], u), a[0], controls)

    check_fusion(jax.vmap(run_item), make_random(9, 4, 4), np.zeros((9, 6, 0)))


def test_gradient_of_an_associative_scan_matches_stock(backend):
    """It splits and pads empty arrays."""

    def compute_loss(a):
        return jnp.sin(lax.associative_scan(jnp.matmul, a)).sum()

    check_fusion(jax.vmap(jax.grad(compute_loss)), make_random(37, 5, 3, 3))


@pytest.mark.parametrize("steps", [1, 5])
def test_a_loop_that_stacks_one_matrix_in_several_forms_matches_stock(backend, steps):
    def run_item(a, rows):
        def run_forward_step(state, row):
            new = jnp.linalg.inv(state + jnp.outer(row, row))
            return new, (new[0], new, new.T, jnp.triu(new), jnp.vstack([new[::-1], row]), state)

        def run_backward_step(total, xs):
            row, new, transposed, upper, taller, old, reversed_new = xs
            return (total + row) @ transposed @ upper + taller.T @ taller + old * reversed_new, new

        stacks = lax.scan(run_forward_step, a, rows)[1]
        return lax.scan(run_backward_step, a, (*stacks, stacks[1][::-1]), reverse=True), stacks[2]

    check_fusion(
        jax.vmap(run_item), make_positive_definite(9, 4, 4) + np.tri(4), make_random(9, steps, 4)
    )


def test_gradient_of_a_median_matches_stock(backend):
    check_fusion(jax.vmap(jax.grad(lambda a: jnp.median(a @ a))), make_random(19, 3, 3))


@pytest.mark.parametrize("name", ["solve", "inv", "slogdet"])
def test_gradient_of_a_loop_with_lu_is_one_call(backend, name):
    function = getattr(jnp.linalg, name)

    def compute_loss(a):
        def run_step(x, _):
            y = function(a + x, a) if name == "solve" else function(a + x)[-1]
            return jnp.sin(x + y), None

        return lax.scan(run_step, 0 * a, length=3)[0].sum()

    check_fusion(
        jax.vmap(jax.grad(compute_loss)), make_random(19, 4, 4) + 6 * np.eye(4)[[2, 0, 3, 1]]
    )


@pytest.mark.parametrize("shape", [(1,), (2,), (7, 3), (2, 16)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "bool"])
def test_sorting_is_stable_and_puts_nan_last(backend, shape, dtype):
    def run_item(a, x, y):
        x = jnp.where(jnp.linalg.inv(a)[0, 0] > 0, x, y)
        axis, indices = int(np.argmax(shape)), jnp.arange(x.size, dtype="int32").reshape(shape)
        return jnp.argsort(x, axis), lax.sort((x, y, indices), axis, num_keys=2)

    values = [0, 1, -1, 2] + [-0.0, np.nan, -np.nan, np.inf, -np.inf] * dtype.startswith("float")
    x, y = np.random.default_rng(0).choice(values, (2, 19, *shape)).astype(dtype)
    check_fusion(jax.vmap(run_item), make_random(19, 2, 2), x, y)


def test_cross_item_operation_ends_a_region(backend):
    def run_function(a):
        inverse = jnp.linalg.inv(a)
        return jnp.linalg.cholesky(a + jnp.roll(inverse, 1, 0) + inverse.mean(0))

    check_fusion(run_function, make_positive_definite(4, 4, 4), regions=2)


def test_a_region_that_has_only_one_axis_of_another_ones_batch(backend):
    def run_function(a, b):
        c = jnp.linalg.cholesky(a)
        return jnp.linalg.inv(jnp.roll(b + c.sum(0), 1, 0) * b)

    fused, stock = lower_fused_and_stock(
        run_function, make_positive_definite(3, 5, 4, 4), make_positive_definite(5, 4, 4)
    )
    assert_agree(
        *(
            x.compile()(make_positive_definite(3, 5, 4, 4), make_positive_definite(5, 4, 4))
            for x in (fused, stock)
        )
    )


def test_side_effects_keep_their_order():
    seen = []

    def run_function(a):
        for _ in range(2):
            a = jnp.linalg.inv(a) + 1
            jax.debug.callback(seen.append, a[0, 0, 0], ordered=True)
        jax.debug.callback(seen.append, 0.0, ordered=True)

    for lowering in lower_fused_and_stock(run_function, make_positive_definite(9, 3, 3)):
        lowering.compile()(make_positive_definite(9, 3, 3))
        jax.effects_barrier()
    assert len(seen) == 6
    assert_agree(seen[:3], seen[3:])


def test_loop_terminates_per_item(backend):
    def compute_square_root(a):
        def run_step(state):
            return (state[0] + jnp.linalg.solve(state[0], a)) / 2, state[1] + 1

        return lax.while_loop(lambda x: abs(x[0] @ x[0] - a).max() > 1e-3, run_step, (a, 0))

    _, steps = check_fusion(
        jax.vmap(compute_square_root),
        make_positive_definite(19, 3, 3) * np.arange(1, 20)[:, None, None],
    )
    assert len(np.unique(steps)) > 1


def test_sinking_into_a_branch_preserves_results(backend):
    """Instructions that only one branch uses move into it, but those with other uses must not."""

    def run_item(a):
        def run_step(state, i):
            inverse, root = jnp.linalg.inv(a + state[0]), jnp.linalg.cholesky(a + state[1] ** 2)
            fresh, kept = (lambda: (inverse, root @ root.T / 99)), (lambda: (state[0], jnp.tanh(a)))
            return lax.cond(i % 3 == 1, fresh, kept), root

        return lax.scan(run_step, (a, 0 * a), jnp.arange(6))

    check_fusion(jax.vmap(run_item), make_positive_definite(19, 3, 3) + 9 * np.eye(3))


@pytest.mark.parametrize("flag_axis", [None, 0], ids=["branch", "select"])
def test_initial_carry_is_computed_before_the_loop(backend, flag_axis):
    """Only one branch reads the carry, and the loop writes part of it without reading it."""

    def run_item(a, flag):
        inverse = jnp.linalg.inv(a)
        state = lax.scan(lambda x, row: (x.at[0].set(row), None), 2 * a, inverse)[0]
        return lax.cond(flag, lambda: 3 * state, lambda: inverse)

    flag = np.full([19] if flag_axis == 0 else [], True)
    check_fusion(jax.vmap(run_item, (0, flag_axis)), make_positive_definite(19, 6, 6), flag)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_bit_counts_match_stock(backend, dtype):
    def run_item(a, i):
        i = jnp.where(jnp.linalg.inv(a)[0, 0] > 0, i, 0)
        return lax.population_count(i), lax.clz(i)

    info, random = np.iinfo(dtype), np.random.default_rng(0)
    i = random.integers(info.min, info.max, 70, dtype) >> np.arange(70, dtype=dtype) % info.bits
    check_fusion(jax.vmap(run_item), make_positive_definite(70, 2, 2), i)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_narrow_integers_wrap_around_as_in_stock(backend, dtype):
    def run_item(a, i, j):
        scale = jnp.linalg.inv(a)[0] * 1e5
        i = jnp.where(scale > 0, i, j)
        arithmetic = (
            i * j + i,
            -i,
            abs(i),
            ~i,
            lax.div(i, j),
            lax.rem(i, j),
            i @ j,
            i.cumsum(dtype=dtype),
        )
        conversions = scale.astype(dtype), i.astype("int8"), i.astype("uint64"), i.astype(float)
        return (
            *arithmetic,
            *conversions,
            i << j % 20,
            i >> j % 20,
            i < j,
            jnp.sort(i),
            jnp.bitwise_count(abs(i.astype("int32"))),
        )

    info = np.iinfo(dtype)
    i, j = np.random.default_rng(0).choice(
        [info.min, info.max, 0, 1, 7, 100, info.max - 9], (2, 70, 3)
    )
    check_fusion(
        jax.vmap(run_item), make_positive_definite(70, 3, 3), i.astype(dtype), j.astype(dtype)
    )


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_logic_on_integers_keeps_every_bit(backend, dtype):
    def run_item(a, i, j):
        signs = jnp.linalg.inv(a)[0] > 0
        return jnp.where(signs & ~(i > j) | (i < 0), ~(i & j) | (i & 5), ~i ^ j)

    i, j = (1e9 * np.tanh(make_random(2, 19, 3))).astype(dtype)
    check_fusion(jax.vmap(run_item), make_positive_definite(19, 3, 3), i, j)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e-42, 1e-30, 1e30, -5.0])
def test_extreme_item_does_not_affect_other_items(backend, bad):
    arguments = make_filter_inputs(19, steps=40, dtype="float32")
    fused, stock = (
        x.compile() for x in lower_fused_and_stock(jax.vmap(compute_kalman_likelihood), *arguments)
    )
    before = np.array(fused(*arguments))
    arguments[3][3] *= bad
    arguments[1][3] *= bad if bad > 0 else 0
    after = np.array(fused(*arguments))
    assert_array_equal(np.delete(after, 3), np.delete(before, 3))
    assert np.isfinite(after[3]) == np.isfinite(stock(*arguments)[3])


def test_subnormal_numbers_are_as_in_the_unfused_program():
    def run_function(a):
        return jnp.linalg.cholesky(a, symmetrize_input=False), a * 0.75, a > 0

    a = np.float32([1e-40, 1.3e-38, 1, 3e38]).reshape(4, 1, 1) * np.eye(2, dtype="float32")
    with jaxshim.installed(fuse=False):
        expected = lower_function(run_function, a).compile()(a)
    fused, _ = lower_fused_and_stock(run_function, a)
    assert list_targets(fused) == [TARGET]
    jax.tree.map(assert_array_equal, fused.compile()(a), expected)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: lax.scan(lambda c, x: (jnp.tanh(c @ x), None), x[0], x), (3, 200, 200)),
        (lambda x: jnp.tanh(x @ x[:8]), (1000, 8)),
        (lambda x: jnp.tanh(x @ x), (8, 100, 100)),
        (lambda x: x @ x, (1000, 3, 3)),
    ],
)
@pytest.mark.every_case
def test_other_programs_are_lowered_unchanged(function, shape):
    fused, stock = lower_fused_and_stock(function, np.ones(shape))
    assert fused.as_text() == stock.as_text()


@pytest.mark.parametrize("instruction_set", settings.list_instruction_sets())
@pytest.mark.parametrize(("dtype", "used", "width"), [("float32", 9, 12), ("float64", 5, 6)])
@pytest.mark.every_case
def test_rows_with_gaps_are_not_moved_as_whole_vectors(instruction_set, dtype, used, width):
    """Four blocks that span 64 bytes need not be adjacent: two may overlap before a gap."""

    def run_function(a, b):
        return jnp.linalg.solve(a[:, :used] + 9 * jnp.eye(used, dtype=dtype), b)

    with paths.force_cpu_route(None, instruction_set):
        check_fusion(
            jax.vmap(run_function), *(make_random(37, used, n, dtype=dtype) for n in (width, 20))
        )


def test_isolated_solve_is_not_fused():
    with force_fusion():
        program = lower_function(jaxshim.linalg.solve, make_random(37, 5, 5), make_random(37, 5, 1))
    assert list_targets(program) == ["jaxshim_gesv"]
