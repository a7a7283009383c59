"""A Hypothesis strategy for whole programs.

A program is a list of steps. Each takes values from a pool, by the numbers that it was drawn with,
and adds one. Every step is well conditioned, and discontinuous ones read only the inputs, so two
correct results differ by rounding alone.
"""

import itertools
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import jax.scipy.special as jss
import numpy as np
from hypothesis import strategies as st
from jax import lax

INPUTS = 3


class Choices:
    def __init__(self, numbers, pool, sizes):
        self._numbers, self.pool, self._sizes = itertools.cycle(numbers), pool, sizes

    def choose_option(self, *options):
        return options[next(self._numbers) % len(options)]

    def choose_size(self):
        return self.choose_option(*self._sizes)

    def choose_flag(self):
        return self.choose_option(False, True)

    def choose_value(self, *shape):
        """Return a value from the pool, biased to the latest, and resized to `shape` if given."""
        x = self.choose_option(*self.pool[::-1], *self.pool[-2:], self.pool[-1])
        return resize_array(x, shape) if shape else x

    def choose_input(self, *shape):
        return resize_array(self.choose_option(*self.pool[:INPUTS]), shape)

    def choose_matrix(self):
        x = self.choose_value()
        return x if x.ndim == 2 else resize_array(x, (self.choose_size(), self.choose_size()))

    def choose_array(self):
        x = jnp.atleast_1d(self.choose_value())
        return x, self.choose_option(*range(x.ndim))

    def make_dominant(self):
        x = jnp.tanh(self.choose_matrix())
        n = len(x)
        return resize_array(x, (n, n)) + jnp.diag(3 * n * jnp.arange(1, n + 1, dtype=x.dtype))

    def make_positive_definite(self):
        a = self.make_dominant()
        return (a + a.T) / 2

    def choose_indices(self, *shape):
        """Return indices of the given `shape`, of which some are out of range."""
        if self.choose_flag():
            return (3 * self.choose_input(*shape)).astype(self.choose_option("int32", "int64"))
        return np.reshape(
            [self.choose_option(*range(-2, 6)) for _ in range(math.prod(shape))], shape
        )


def resize_array(x, shape):
    if x.shape == shape:
        return x
    size = math.prod(shape)
    return jnp.tile(x.ravel(), -(-size // x.size))[:size].reshape(shape)


def apply_unary(c):
    x, smooth = (
        c.choose_value(),
        (jnp.tanh, jnp.sin, jnp.cos, jnp.arctan, jnp.arcsinh, jax.nn.sigmoid),
    )
    if c.choose_flag():
        return c.choose_option(*smooth, jnp.negative, lax.erf, jax.nn.softplus)(x)
    if c.choose_flag():
        return c.choose_option(jnp.exp, jnp.expm1, jnp.square, lambda x: x**3, jnp.exp2)(
            jnp.tanh(x)
        )
    return c.choose_option(jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, jnp.cbrt, lambda x: x**-1.5)(
        1 + x * x
    )


def apply_special_function(c):
    x = jnp.tanh(c.choose_value())
    y = jnp.tanh(c.choose_value(*x.shape)) if x.ndim else jnp.cos(x)
    return c.choose_option(
        lambda: c.choose_option(lax.lgamma, lax.digamma, jnp.arccosh)(2.5 + x),
        lambda: c.choose_option(lax.erf_inv, jnp.arcsin, jnp.arccos, jnp.arctanh)(x / 2),
        lambda: c.choose_option(lax.erfc, jnp.sinh, jnp.cosh, jnp.tan, jss.log_ndtr)(x),
        lambda: c.choose_option(jss.i0e, jss.i1e)(2 + x),
        lambda: jss.polygamma(c.choose_option(1, 2), 3 + x),
        lambda: jss.gammainc(2 + x, 2 + y),
        lambda: (2 + x) ** y,
        lambda: jnp.arctan2(x, 2 + y),
        lambda: jnp.ldexp(x, jnp.frexp(c.choose_input(*x.shape))[1].clip(-2, 1)),
    )()


def apply_sampler(c):
    """The key depends on an input's leading digits, which its perturbation leaves unchanged."""
    x, seed = c.choose_value(), (8 * c.choose_input()).astype("int32")
    key = c.choose_option(jax.random.key, jax.random.PRNGKey)(seed)
    key = c.choose_option(key, jax.random.fold_in(key, seed * 3), *jax.random.split(key, 3))
    return c.choose_option(
        lambda: x + jax.random.normal(key, x.shape, x.dtype),
        lambda: x * jax.random.uniform(key, x.shape, x.dtype),
        lambda: x + jax.random.randint(key, x.shape, -2, 3).astype(x.dtype),
        lambda: jnp.where(jax.random.bernoulli(key, 0.7, x.shape), x, 0),
        lambda: x + jax.random.gamma(key, 1.5, (), x.dtype),
        lambda: x + jax.random.poisson(key, 2).astype(x.dtype),
    )()


def apply_convolution(c):
    x, kernel = (c.choose_value(c.choose_size()) for _ in range(2))
    function = c.choose_option(jnp.convolve, jnp.correlate)
    return function(x, jnp.tanh(kernel), c.choose_option("full", "same", "valid")) / 2


def apply_binary(c):
    x = c.choose_value()
    y = c.choose_value(*x.shape) if x.ndim and c.choose_flag() else c.choose_value().mean()
    return c.choose_option(
        lambda: x + y, lambda: x - y, lambda: x * jnp.tanh(y), lambda: x / (1 + y * y)
    )()


def apply_discontinuous(c):
    x = c.choose_value()
    a, b = c.choose_input(*x.shape), c.choose_input(*x.shape)
    i, j = (4 * a).astype(c.choose_option("int32", "int64")), (4 * b).astype("int32")
    return c.choose_option(
        lambda: jnp.where(
            c.choose_option(a < b, a >= b, (a > 0) & (b != a), ~(a > 0) | (b > 1)), x, a
        ),
        lambda: x + c.choose_option(jnp.floor, jnp.ceil, jnp.round, jnp.sign, abs)(2 * a),
        lambda: x + c.choose_option(jnp.maximum, jnp.minimum, jnp.fmod)(a, b / 2 + 5),
        lambda: (
            x
            + c.choose_option(i // 3, i % 3, i * j, i ^ j, lax.div(j, j - 1), abs(i)).astype(
                x.dtype
            )
        ),
        lambda: lax.select_n(jnp.clip(j, 0, 2), x, a, b),
        lambda: x + c.choose_option(jnp.argmax, jnp.argmin, jnp.max, jnp.min)(a).astype(x.dtype),
        lambda: (
            x
            + c.choose_option(jnp.sort, jnp.argsort)(a.ravel().round())
            .reshape(x.shape)
            .astype(x.dtype)
        ),
        lambda: c.choose_option(
            x * (a > 0), x * jnp.copysign(b, a), jnp.polyval(c.choose_input(3), jnp.tanh(x))
        ),
        lambda: x + c.choose_option(*lax.top_k(a.ravel().round(), 1))[0].astype(x.dtype),
        lambda: x + c.choose_option(jnp.any, jnp.all)(a > c.choose_option(-1, 1)),
    )()


def apply_reduction(c):
    x, axis = c.choose_array()
    function = c.choose_option(
        jnp.sum, jnp.mean, jnp.prod, jnp.cumsum, jnp.cumprod, jax.nn.logsumexp
    )
    return function(jnp.tanh(x), axis=axis)


def apply_rearrangement(c):
    x, axis = c.choose_array()
    padding = [
        (c.choose_option(0, 1), c.choose_option(0, 2), c.choose_option(0, 1)) for _ in x.shape
    ]
    y = c.choose_option(
        lambda: jnp.moveaxis(x, axis, -1),
        lambda: x.T,
        lambda: jnp.flip(x, axis),
        lambda: jnp.roll(x, c.choose_size(), axis),
        lambda: lax.slice_in_dim(
            x, c.choose_option(*range(x.shape[axis])), None, c.choose_option(1, 2), axis
        ),
        lambda: jnp.concatenate([x, c.choose_value(*x.shape)], axis),
        lambda: jnp.stack([x, c.choose_value(*x.shape)], axis),
        lambda: lax.pad(x, c.choose_value().mean(), padding),
        lambda: jnp.repeat(x, 2, axis),
        lambda: c.choose_option(jnp.tril, jnp.triu, jnp.diagonal, jnp.trace)(c.choose_matrix()),
    )()
    return (
        y if y.size <= 100 and y.ndim <= 3 else resize_array(y, (c.choose_size(), c.choose_size()))
    )


def apply_indexing(c):
    x, axis = c.choose_array()
    x, indices, mode = (
        jnp.moveaxis(x, axis, 0),
        c.choose_indices(c.choose_size()),
        c.choose_option("clip", "fill"),
    )
    update, start = c.choose_value(len(indices), *x.shape[1:]), jnp.asarray(indices[0])
    return c.choose_option(
        lambda: x.at[indices].get(mode=mode, fill_value=0.5),
        lambda: jnp.take_along_axis(x, c.choose_indices(*x.shape), 0, mode="clip"),
        lambda: x.at[indices].add(update, mode=mode),
        lambda: x.at[indices[0]].set(update[0], mode=mode),
        lambda: x.at[-1].multiply(jnp.tanh(update[0])),
        lambda: lax.dynamic_slice_in_dim(x, start, min(len(x), 2)),
        lambda: lax.dynamic_update_slice_in_dim(x, update[:1], start, 0),
    )()


def apply_product(c):
    a, sizes = jnp.tanh(c.choose_matrix()), {"k": c.choose_size(), "b": 2}
    if c.choose_flag():
        return (
            c.choose_option(
                lambda: a @ a.T, lambda: a.T @ a, lambda: a @ c.choose_value(a.shape[1])
            )()
            / 2
        )
    other, result = c.choose_option(
        ("jk", "ik"), ("kj", "ki"), ("ij", ""), ("bjk", "kbi"), ("ikj", "ik")
    )
    sizes |= dict(zip("ij", a.shape, strict=True))
    return jnp.einsum(f"ij,{other}->{result}", a, c.choose_value(*map(sizes.get, other))) / 2


def apply_factorization(c):
    """Return a factorization or a solve. Vectors are squared, since their signs are arbitrary."""
    a = c.make_dominant()
    b = c.choose_value(len(a), c.choose_size())
    options = {x: c.choose_flag() for x in ("left_side", "lower", "transpose_a", "unit_diagonal")}
    tall = jnp.vstack([a, jnp.tanh(b.T)])
    return c.choose_option(
        lambda: jnp.linalg.cholesky(c.make_positive_definite(), upper=c.choose_flag()),
        lambda: jsl.cho_solve(jsl.cho_factor((a + a.T) / 2, c.choose_flag()), b),
        lambda: jnp.linalg.solve(c.choose_option(a, a[::-1]), b),
        lambda: jnp.linalg.inv(jnp.roll(a, 1, 0)),
        lambda: jnp.stack(jnp.linalg.slogdet(a[::-1])),
        lambda: jsl.lu_factor(c.choose_option(tall, tall.T))[0] / len(a),
        lambda: lax.linalg.triangular_solve(a / 2, b if options["left_side"] else b.T, **options),
        lambda: c.choose_option(*jnp.linalg.qr(tall)) ** 2 / len(a) ** 4,
        lambda: c.choose_option(*jnp.linalg.eigh((a + a.T) / 2)) ** 2 / len(a) ** 4,
        lambda: (
            c.choose_option(*jnp.linalg.svd(c.choose_option(tall, tall.T), full_matrices=False))
            ** 2
            / len(a) ** 4
        ),
        lambda: multiply_schur_factors(*jsl.schur(lax.stop_gradient(a))) / len(a) ** 2,
    )()


def multiply_schur_factors(t, z):
    """Return `z` `t` `z`ᵀ, which is unique although the factors are not."""
    return z @ jnp.triu(t, -1) @ z.T


def apply_carry_permutation(c):
    """Return the result of a scan that mostly permutes its carries, to exercise slot reuse."""
    n, flags = c.choose_option(3, 5), c.choose_input(2) > 0
    moves = [
        lambda x, other, row: x,
        lambda x, other, row: other,
        lambda x, other, row: x.T,
        lambda x, other, row: x.at[0].set(row),
        lambda x, other, row: other.at[-1].add(x[0] * row),
        lambda x, other, row: jnp.where(flags[0], jnp.sin(other), x),
        lambda x, other, row: lax.cond(flags[0], jnp.tanh, lambda _: x, x @ other),
    ]
    first, second, taken = c.choose_option(*moves), c.choose_option(*moves), c.choose_option(0, 1)
    start = jnp.tanh(c.choose_value(n, n)), jax.nn.sigmoid(c.choose_value(n, n))

    def run_step(state, row):
        return (first(*state, row), second(*state[::-1], row)), None

    end = lax.scan(run_step, start, jnp.tanh(c.choose_value(c.choose_option(1, 2, 3), n)))[0]
    return lax.cond(
        flags[1], lambda x: end[taken] / 2, jnp.sin, c.choose_option(*start, end[1 - taken])
    )


def apply_scan(c, body):
    x, steps, is_reversed = (
        jnp.tanh(c.choose_value()),
        c.choose_option(1, 2, c.choose_size()),
        c.choose_flag(),
    )

    def run_step(carry, part):
        y = body([part, carry[0], carry[1]])
        return (carry[1], jnp.tanh(resize_array(y, x.shape))), y

    carry, stack = lax.scan(
        run_step, (x, x / 2), c.choose_value(steps, c.choose_size()), reverse=is_reversed
    )
    return c.choose_option(*carry, stack if stack.ndim <= 3 else stack[-1])


def apply_while_loop(c, body):
    x, limit = jnp.tanh(c.choose_value()), c.choose_option(2, 2 * c.choose_input() + 1)

    def run_step(state):
        return state[0] + 1, jnp.tanh(resize_array(body([state[1]]), x.shape))

    return lax.while_loop(lambda state: state[0] < limit, run_step, (0, x))[1]


def apply_switch(c, body):
    x = c.choose_value()
    branches = [lambda x: resize_array(body([x]), x.shape), jnp.sin, lambda x: x]
    return lax.switch(
        (c.choose_input() / c.choose_option(0.5, 2)).astype("int32") + c.choose_option(0, 1),
        branches,
        x,
    )


def apply_nested_call(c, body):
    halved = jax.custom_jvp(jnp.sin)
    halved.defjvps(lambda tangent, _, x: tangent * jnp.cos(x) / 2)
    return halved(c.choose_option(jax.jit, jax.checkpoint)(lambda x: body([x]))(c.choose_value()))


PLAIN = [
    apply_product,
    apply_factorization,
    apply_unary,
    apply_special_function,
    apply_sampler,
    apply_convolution,
    apply_binary,
    apply_discontinuous,
    apply_reduction,
    apply_rearrangement,
    apply_indexing,
    apply_carry_permutation,
]


@dataclass
class Step:
    function: object
    numbers: list
    body: list | None = None

    def __repr__(self):
        return f"Step({self.function.__name__}, {self.numbers}, {self.body})"


def run_steps(steps, pool, sizes):
    pool = list(pool)
    for step in steps:
        bodies = [lambda more, step=step: run_steps(step.body, pool + more, sizes)[-1]] * bool(
            step.body
        )
        pool.append(step.function(Choices(step.numbers, pool, sizes), *bodies))
    return pool


@dataclass
class Program:
    steps: list
    dtype: str
    sizes: list
    batches: list  # for each vmap from the inside out: its length, `in_axes` and `out_axes`
    derivative: str | None

    def make_function(self):
        def run_item(*inputs):
            pool = run_steps(self.steps, inputs, self.sizes)
            return pool[-1], pool[(INPUTS + len(pool)) // 2]

        def make_loss(function):
            return lambda *x: sum(jnp.sin(y).mean() for y in function(*x))

        every = tuple(range(INPUTS))
        function = jax.grad(make_loss(run_item), every) if self.derivative == "inside" else run_item
        for length, in_axes, out_axes in self.batches:
            function = jax.vmap(function, in_axes, out_axes, axis_size=length)
        if self.derivative == "forward":
            return lambda *x: jax.jvp(function, x, tuple(map(jnp.cos, x)))
        return (
            jax.value_and_grad(make_loss(function), every)
            if self.derivative == "outside"
            else function
        )

    def make_arguments(self):
        shapes = [self.sizes[:2], self.sizes[1:], self.sizes[:1]]
        for length, in_axes, _ in self.batches:
            shapes = [
                x if i is None else [*x[:i], length, *x[i:]]
                for x, i in zip(shapes, in_axes, strict=True)
            ]
        random = np.random.default_rng(0)
        return [random.standard_normal(shape, self.dtype) for shape in shapes]


@st.composite
def draw_program(draw):
    # Hypothesis favours small numbers, which would make the same choices again and again.
    numbers = st.integers(0, 2**32).map(
        lambda x: np.random.default_rng(x).integers(0, 5040, 17).tolist()
    )
    derivative = draw(st.sampled_from([None, None, "forward", "inside", "outside"]))
    nested = [apply_scan, apply_scan, apply_switch, apply_nested_call] + [apply_while_loop] * (
        derivative in (None, "forward")
    )

    def make_steps_strategy(depth):
        one = st.builds(Step, st.sampled_from(PLAIN), numbers)
        if depth > 0:
            one |= st.builds(Step, st.sampled_from(nested), numbers, make_steps_strategy(depth - 1))
        anchor = st.builds(Step, st.sampled_from(PLAIN[:2]), numbers)
        parts = st.lists(one, max_size=1 + depth // 2), anchor, st.lists(one, max_size=2)
        return st.builds(lambda before, x, after: [*before, x, *after], *parts)

    axes = st.tuples(*[st.sampled_from([0, 0, 1, None])] * INPUTS)
    batch = st.tuples(st.sampled_from([3, 4, 1, 2, 5, 8, 9, 19]), axes, st.sampled_from([0, -1]))
    return Program(
        draw(make_steps_strategy(draw(st.sampled_from([1, 0, 2])))),
        draw(st.sampled_from(["float64", "float32"])),
        draw(st.lists(st.sampled_from([3, 2, 4, 5, 1]), min_size=3, max_size=3)),
        [draw(batch) for _ in range(draw(st.sampled_from([1, 1, 1, 2, 0])))],
        derivative,
    )
