"""Divided differences of an elementwise function, at every pair or triple of some points.

A quotient cancels when its points are close, and a quadrature of the derivative fails when they are
far apart. Only the function knows which is which. So the quadrature is taken wherever it agrees
with the quotient to within the quotient's rounding error.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

type Function = Callable[[Array], Array]

# The nodes and weights of three-point Gauss quadrature on [0, 1].
_GAUSS = ((0.5 - 0.15**0.5, 5 / 18), (0.5, 8 / 18), (0.5 + 0.15**0.5, 5 / 18))


class Differences(NamedTuple):
    values: Array
    rounding: Array
    is_close: Array  # where the quadrature was taken


def compute_first_order(f: Function, w: Array, may_be_close: Array | bool = True) -> Differences:
    """Return (f(w[i]) - f(w[j])) / (w[i] - w[j]), or its limit."""
    eps = jnp.finfo(w.dtype).eps
    (w_i, w_j), (f_i, f_j) = ((x[..., :, None], x[..., None, :]) for x in (w, f(w)))
    gap, derivative = w_i - w_j, jax.vmap(_differentiate(f), -2, -2)
    samples = [derivative(w_j + node * gap) for node, _ in _GAUSS]
    mean = _add_terms(weight * sample for (_, weight), sample in zip(_GAUSS, samples, strict=True))

    # A function such as log(1 + x) rounds a small x as if it were of size 1. Allow for that
    # where f' is so flat that the quadrature is exact to working precision.
    spread = abs(samples[0] - samples[1]) + abs(samples[1] - samples[2])
    is_flat = spread < eps ** (1 / 6) * abs(mean)
    rounding = eps * (abs(f_i) + abs(f_j) + abs(mean) * (abs(w_i) + abs(w_j) + is_flat))
    return _select_quotient_or_mean(f_i - f_j, gap, mean, jnp.where(may_be_close, rounding, -1))


def compute_second_order(f: Function, w: Array) -> Array:
    """Return f[w[i], w[k], w[j]], as a mean of three quotients, weighted by their gaps."""
    x, y, z = w[..., :, None, None], w[..., None, :, None], w[..., None, None, :]
    first_differences, errors = (
        (s[..., :, :, None], s[..., None, :, :], s[..., :, None, :])
        for s in compute_first_order(f, w)[:2]
    )
    gaps = (x - z, y - x, z - y)
    rise = _add_terms(
        jnp.sign(gap) * (first_differences[i] - first_differences[(i + 1) % 3])
        for i, gap in enumerate(gaps)
    )

    # The formula of Hermite and Genocchi, with its triangle stretched to a square.
    derivative = jax.vmap(jax.vmap(_differentiate(_differentiate(f)), -2, -2), -3, -3)
    mean = _add_terms(
        s * s_weight * t_weight * derivative(x + s * (y - x + t * (z - y)))
        for (s, s_weight), (t, t_weight) in itertools.product(_GAUSS, repeat=2)
    )
    rounding = 2 * _add_terms(errors) + jnp.finfo(w.dtype).eps * (
        abs(mean) * (abs(x) + abs(y) + abs(z))
    )
    return _select_quotient_or_mean(rise, _add_terms(map(abs, gaps)), mean, rounding).values


def _add_terms(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def _differentiate(f: Function) -> Function:
    return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]


def _select_quotient_or_mean(rise: Array, gap: Array, mean: Array, rounding: Array) -> Differences:
    """Return `rise / gap`, or `mean` where the two agree within `rounding`, the error of `rise`."""
    is_close = (gap == 0) | (jnp.isfinite(mean) & (abs(mean * gap - rise) <= 4 * rounding))
    divisor, eps = jnp.where(is_close, 1, gap), jnp.finfo(gap.dtype).eps
    return Differences(
        jnp.where(is_close, mean, rise / divisor),
        jnp.where(is_close, eps * abs(mean), rounding / abs(divisor)),
        is_close,
    )
