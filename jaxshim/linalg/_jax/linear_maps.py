"""A linear map with its own rule for the derivative in its parameters."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

type Tree = Any
type Linear = Callable[[Tree], Tree]


def attach_derivative(
    apply: Linear, change: Callable[[Tree, Tree], Linear], parameters: Tree, x: Tree, like_y: Array
) -> Any:
    """Return ``apply(x)``, with the tangent ``change(parameters, tangents)(x)``.

    `tangents` may hold symbolic zeros.

    A `custom_jvp` loses its rule when it is transposed, and a symmetric `custom_linear_solve` does
    not. So `apply` and its transpose become the corners of a symmetric S, and the solver applies
    [[S, I], [I, 0]], the inverse of [[0, I], [I, -S]]. JAX needs only the derivative of the latter.
    """

    def multiply(halves: Tree) -> Tree:
        first, second = halves
        changing = _carry_tangent(change, parameters, second)
        return (
            jax.tree.map(jnp.add, second, _make_dependent_zeros(changing)),
            jax.tree.map(jnp.subtract, first, changing),
        )

    def solve(_: Linear, halves: Tree) -> Tree:
        first, second = halves
        return jax.tree.map(jnp.add, _apply_antidiagonal(apply, first), second), first

    zero = _make_dependent_zeros(jax.tree.leaves(x)[0]).real
    y = jnp.zeros_like(like_y) + (zero if zero.shape == like_y.shape else zero.sum())
    halves = ((x, y), _make_dependent_zeros((x, y)))
    return lax.custom_linear_solve(multiply, halves, solve, symmetric=True)[0][1]


def _apply_antidiagonal(apply: Linear, pair: Tree) -> Tree:
    x, y = pair
    return jax.linear_transpose(apply, x)(y)[0], apply(x)


def _make_dependent_zeros(tree: Tree) -> Tree:
    """Return zeros that depend on `tree`: JAX transposes a solve only if all its inputs do."""
    return jax.tree.map(lambda x: x[..., None][..., :0].sum(-1), tree)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _carry_tangent(change: Callable[[Tree, Tree], Linear], parameters: Tree, pair: Tree) -> Tree:
    return _make_dependent_zeros(pair)


@functools.partial(_carry_tangent.defjvp, symbolic_zeros=True)
def _carry_tangent_jvp(
    change: Callable[[Tree, Tree], Linear], primals: Tree, tangents: Tree
) -> Tree:
    parameters, pair = primals
    return _make_dependent_zeros(pair), _apply_antidiagonal(change(parameters, tangents[0]), pair)
