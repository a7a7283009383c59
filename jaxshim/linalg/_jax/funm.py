"""Functions of Hermitian matrices, and Daleckii and Krein's formulas for their derivatives."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxshim.linalg._jax import divided_differences
from jaxshim.linalg._jax.common import isolate_config, matmul
from jaxshim.linalg._jax.factorizations import eigh
from jaxshim.linalg._jax.linear_maps import Linear, attach_derivative
from jaxshim.linalg._kernels import adjoint, check_elementwise

type Function = Callable[[list[Any], Array], Array]


@isolate_config
def funm(a: Any, f: Callable[[Array], Array]) -> Array:
    a = jnp.asarray(a)
    # A custom derivative sees only its arguments, so what `f` closes over must join them.
    w, v = eigh(lax.stop_gradient(a), False, True)
    traced, value = jax.make_jaxpr(lambda w: f(w), return_shape=True)(w)
    check_elementwise(w, value)

    def evaluate(constants: list[Any], w: Array) -> Array:
        (values,) = jax.core.eval_jaxpr(traced.jaxpr, constants, w)
        return jnp.asarray(values, jnp.result_type(values, w))

    result: Array = _funm(evaluate, a, list(traced.consts), w, v)
    return result


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _funm(f: Function, a: Array, constants: list[Any], w: Array, v: Array) -> Array:
    """Return f(`a`) from its eigendecomposition `w`, `v`, which are not differentiated."""
    result: Array = _expand_eigenvalues(v, f(constants, w))
    return result


@functools.partial(_funm.defjvp, symbolic_zeros=True)
@isolate_config
def _funm_jvp(
    f: Function, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[Array, Array]:
    a, constants, w, v = primals
    value, tangent = _funm(f, *primals), _Tangent.of(*tangents[:2])
    if tangent.a is None and not tangent.constants:
        return value, jnp.zeros_like(value)
    first = _Point(f, lax.stop_gradient(constants), w, v).apply_first_derivative
    second = functools.partial(_make_second_derivative, f)
    return value, attach_derivative(first, second, (a, constants), tangent, value)


@isolate_config
def _make_second_derivative(
    f: Function, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> Linear:
    a, constants = primals
    point = _Point(f, constants, *eigh(a, False, True))
    return functools.partial(point.apply_second_derivative, _Tangent.of(*tangents))


class _Tangent(NamedTuple):
    """The nonzero tangents. f may have no derivative in the others, like w**p in p for w < 0."""

    a: Array | None
    constants: dict[int, Array]

    @classmethod
    def of(cls, da: Any, d_constants: list[Any]) -> "_Tangent":
        varying = {i: d for i, d in enumerate(d_constants) if not isinstance(d, SymbolicZero)}
        return cls(None if isinstance(da, SymbolicZero) else da, varying)


class _Point(NamedTuple):
    f: Function
    constants: list[Any]
    w: Array
    v: Array

    def values(self) -> Array:
        return self.f(self.constants, self.w)

    @isolate_config
    def apply_first_derivative(self, tangent: _Tangent, may_be_close: Array | bool = True) -> Array:
        terms = []
        if tangent.a is not None:
            f = functools.partial(self.f, self.constants)
            first_differences = divided_differences.compute_first_order(
                f, self.w, may_be_close
            ).values
            terms.append(
                self._restore_basis(first_differences * self._project_to_eigenbasis(tangent.a))
            )
        if tangent.constants:
            terms.append(
                _expand_eigenvalues(
                    self.v, self._differentiate_constants(tangent.constants, _Point.values)
                )
            )
        return sum(terms[1:], terms[0])

    @isolate_config
    def apply_second_derivative(self, one: _Tangent, other: _Tangent) -> Array:
        terms = []
        if one.constants:
            terms.append(self._differentiate_first_derivative(one.constants, other))
        if one.a is not None and other.constants:
            terms.append(self._differentiate_first_derivative(other.constants, _Tangent(one.a, {})))
        if one.a is not None and other.a is not None:
            second_differences = divided_differences.compute_second_order(
                functools.partial(self.f, self.constants), self.w
            )
            p, q = self._project_to_eigenbasis(one.a), self._project_to_eigenbasis(other.a)
            paths = p[..., None] * q[..., None, :, :] + q[..., None] * p[..., None, :, :]
            terms.append(self._restore_basis((second_differences * paths).sum(-2)))
        return sum(terms[1:], terms[0])

    def _differentiate_first_derivative(self, tangents: dict[int, Array], other: _Tangent) -> Array:
        """A quadrature that suits f need not suit its derivative, as for w**p at p = 1."""
        probe = {i: jnp.ones_like(self.constants[i]) for i in tangents}
        is_close = divided_differences.compute_first_order(
            lambda w: self._replace(w=w)._differentiate_constants(probe, _Point.values), self.w
        ).is_close
        return self._differentiate_constants(
            tangents, lambda x: x.apply_first_derivative(other, is_close)
        )

    def _differentiate_constants(
        self, tangents: dict[int, Array], function: Callable[["_Point"], Array]
    ) -> Array:
        """Return the derivative of `function` along `tangents` of the constants."""

        def evaluate_at(varying: dict[int, Array]) -> Array:
            constants = [varying.get(i, constant) for i, constant in enumerate(self.constants)]
            return function(self._replace(constants=constants))

        start = {i: self.constants[i] for i in tangents}
        change: Array = jax.jvp(evaluate_at, (start,), (tangents,))[1]
        return change

    def _project_to_eigenbasis(self, x: Array) -> Array:
        return matmul(adjoint(self.v), x, self.v)

    def _restore_basis(self, x: Array) -> Array:
        return matmul(self.v, x, adjoint(self.v))


@jax.jit
def _expand_eigenvalues(v: Array, values: Array) -> Array:
    return matmul(v * values[..., None, :], adjoint(v))
