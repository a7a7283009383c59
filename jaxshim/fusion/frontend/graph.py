"""A jaxpr as nodes and values. Each call site has its own copy of an inner jaxpr."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

type Shape = tuple[int, ...]

# The parameter that holds what each of these runs.
_CALLS = {
    "jit": "jaxpr",
    "eval_jaxpr": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
}
_WIDENED = {"int8": "int32", "int16": "int32", "uint8": "uint32", "uint16": "uint32"}
_THREEFRY_KEY = jax.random.key_dtype("threefry2x32")
LOOPS = ("scan", "while")
HIGHER_ORDER = (*_CALLS, *LOOPS, "cond", "custom_linear_solve")


class Platform(NamedTuple):
    name: str  # as JAX has it
    # For an equation of a library's own primitive, the jaxpr that it stands for, if that is known.
    define: Callable[[Any], Any]
    # The name under which rules know an equation's primitive. Two primitives never share one.
    get_name: Callable[[Any], str]
    # Why an equation must keep its own lowering, if it must.
    get_unsupported_reason: Callable[[Any], str | None]


class UnsupportedError(Exception):
    """Says why a node cannot be in a region, in words that follow its name."""

    def __init__(self, reason: str, node: "Node | None" = None) -> None:
        super().__init__(reason)
        self.reason, self.node = reason, node


@functools.cache
def _get_dtype_name(dtype: Any) -> str:
    """NumPy takes microseconds to build this."""
    return str(dtype.name)


@dataclass(eq=False)
class Value:
    aval: Any
    atom: Any = None  # the variable or literal that it has in the outermost jaxpr
    constant: Any = None
    is_used: bool = True
    is_constant: bool = False  # whether it depends on no argument
    is_mask: bool = False  # booleans, converted to floats

    def __post_init__(self) -> None:
        self.is_constant |= self.constant is not None
        self.shape: Shape = getattr(self.aval, "shape", ())
        is_array = type(self.aval).__name__ == "ShapedArray"
        self.dtype: str = _get_dtype_name(self.aval.dtype) if is_array else type(self.aval).__name__
        # A key of JAX's default generator is one integer, with its first word in the low half.
        self.is_key = is_array and self.dtype[0] == "k" and self.aval.dtype == _THREEFRY_KEY
        self.narrow_dtype = self.dtype if self.dtype in _WIDENED else None
        self.dtype = "uint64" if self.is_key else _WIDENED.get(self.dtype, self.dtype)

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @property
    def item_size(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def byte_count(self) -> int:
        return count_bytes(self.shape, self.dtype)


def count_bytes(shape: Sequence[int], dtype: str) -> int:
    return math.prod(shape) * np.dtype(dtype).itemsize


@dataclass(eq=False)
class Body:
    inputs: list[Value]
    nodes: list["Node"]
    outputs: list[Value]


@dataclass(eq=False)
class Node:
    name: str  # `primitive_name`, or "call"
    primitive_name: str
    equation: Any
    operands: list[Value]
    results: list[Value]
    callers: tuple[Any, ...]  # the equations around it, from the inside out
    platform: str
    bodies: list[Body] = field(default_factory=list)
    unsupported_reason: str | None = None  # that holds for any batch

    @property
    def params(self) -> Mapping[str, Any]:
        params: Mapping[str, Any] = self.equation.params
        return params

    @property
    def is_constant(self) -> bool:
        return all(value.is_constant for value in self.operands)

    @functools.cached_property
    def nested(self) -> list["Node"]:
        """This node, and all nodes inside it."""
        return [self, *(x for body in self.bodies for node in body.nodes for x in node.nested)]

    def get_call_operands(self) -> list[Value]:
        """A linear solve also takes the constants of its derivatives, and a branch its index."""
        if self.primitive_name == "cond" and self.name == "call":
            return self.operands[1:]
        if self.primitive_name != "custom_linear_solve":
            return self.operands
        matvec, vecmat, solve, transposed = self.params["const_lengths"]
        rest = self.operands[matvec + vecmat :]
        return rest[:solve] + rest[solve + transposed :]

    def get_scan_counts(self) -> tuple[int, int]:
        """Of the constants and of the carries, which JAX has named in more than one way."""
        ranks = zip(self.operands, self.bodies[0].inputs, strict=True)
        unstacked = sum(len(outer.shape) == len(inner.shape) for outer, inner in ranks)
        ranks = zip(self.results, self.bodies[0].outputs, strict=True)
        carries = sum(len(outer.shape) == len(inner.shape) for outer, inner in ranks)
        return unstacked - carries, carries

    def get_stacked_values(self) -> list[Value]:
        """Return the operands and results that have an axis of steps. Only a scan has any."""
        if self.name != "scan":
            return []
        constants, carries = self.get_scan_counts()
        return self.operands[constants + carries :] + self.results[carries:]

    def list_ties(self) -> Iterator[tuple[Value, Value]]:
        """The pairs of a value and what it becomes across the edge of a body.

        The last axes of the two agree. One of them may have an axis of steps in front.
        """
        if self.name == "while":
            (test, body), count = self.bodies, self.params["cond_nconsts"]
            carries = len(self.results)
            state = body.inputs[len(body.inputs) - carries :]
            yield from zip(self.operands[:count] + state, test.inputs, strict=True)
            yield from zip(self.operands[count:], body.inputs, strict=True)
            yield from zip(body.outputs, state, strict=True)
            yield from zip(state, self.results, strict=True)
            return
        for body in self.bodies:
            operands = self.operands[1:] if self.name == "cond" else self.get_call_operands()
            yield from zip(operands, body.inputs, strict=True)
            yield from zip(body.outputs, self.results, strict=True)
        if self.name == "scan":
            (constants, carries), (body,) = self.get_scan_counts(), self.bodies
            state = body.inputs[constants : constants + carries]
            yield from zip(body.outputs[:carries], state, strict=True)
            yield from zip(state, self.results[:carries], strict=True)


def get_inner_jaxprs(equation: Any, platform: Platform) -> list[Any]:
    """Those that an equation runs, if it is a call, a loop or a branch."""
    name, params = platform.get_name(equation), equation.params
    if name in _CALLS:
        return [params[_CALLS[name]]]
    if name == "custom_linear_solve":
        return [params["jaxprs"].solve]
    if _chooses_by_platform(name, params):
        index = find_branch(platform.name, params["branches_platforms"])
        return [] if index is None else [params["branches"][index]]
    if name == "cond":
        return list(params["branches"])
    if name == "while":
        return [params["cond_jaxpr"], params["body_jaxpr"]]
    jaxpr = params["jaxpr"] if name == "scan" else platform.define(equation)
    return [] if jaxpr is None else [jaxpr]


def _chooses_by_platform(name: str, params: Mapping[str, Any]) -> bool:
    return bool(name == "cond" and params.get("branches_platforms"))


def find_branch(name: str, platforms: Sequence[Sequence[str] | None]) -> int | None:
    """Return None if no branch is for this platform. JAX then raises an error."""
    return next((i for i, names in enumerate(platforms) if names is None or name in names), None)


def read_outermost(jaxpr: Any, platform: Platform, should_open: Callable[[Any], bool]) -> Body:
    """The calls that `should_open` are replaced by their equations, whose results have no atoms.

    Inside a node every supported call is replaced, since XLA never sees that copy.
    """
    inputs = [Value(x.aval, x) for x in (*jaxpr.constvars, *jaxpr.invars)]
    reader = _Reader(platform, should_open)
    return Body(inputs, reader.nodes, reader.read(jaxpr, inputs, callers=()))


@dataclass
class _Reader:
    platform: Platform
    should_open: Callable[[Any], bool] = lambda _: True
    nodes: list[Node] = field(default_factory=list)

    def read(self, jaxpr: Any, inputs: Sequence[Value], callers: tuple[Any, ...]) -> list[Value]:
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))
        atoms = itertools.chain(jaxpr.outvars, *(equation.invars for equation in jaxpr.eqns))
        used = set(map(id, atoms))

        def find_value(atom: Any) -> Value:
            return Value(atom.aval, atom, atom.val) if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            inner = get_inner_jaxprs(equation, self.platform)
            name = primitive_name = self.platform.get_name(equation)
            if inner and (
                name not in (*LOOPS, "cond") or _chooses_by_platform(name, equation.params)
            ):
                name = "call"
            operands = list(map(find_value, equation.invars))
            is_constant = (
                all(x.is_constant for x in operands) and name not in LOOPS and not equation.effects
            )
            results = [
                Value(
                    x.aval, None if callers else x, is_used=id(x) in used, is_constant=is_constant
                )
                for x in equation.outvars
            ]
            node = Node(
                name,
                primitive_name,
                equation,
                operands,
                results,
                callers,
                self.platform.name,
                unsupported_reason=self.platform.get_unsupported_reason(equation),
            )
            if name == "call" and not node.unsupported_reason and self.should_open(equation):
                inputs = _make_constants(inner[0]) + node.get_call_operands()
                results = self.read(inner[0], inputs, (equation, *callers))
            else:
                node.bodies = [self._read_body(x, (equation, *callers)) for x in inner]
                self.nodes.append(node)
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(find_value, jaxpr.outvars))

    def _read_body(self, jaxpr: Any, callers: tuple[Any, ...]) -> Body:
        inputs, reader = [Value(x.aval) for x in jaxpr.invars], _Reader(self.platform)
        return Body(
            inputs, reader.nodes, reader.read(jaxpr, _make_constants(jaxpr) + inputs, callers)
        )


def _make_constants(jaxpr: Any) -> list[Value]:
    pairs = zip(jaxpr.constvars, jaxpr.consts, strict=True)
    return [Value(x.aval, Literal(value, x.aval), value) for x, value in pairs]


def get_constant(value: Value) -> np.ndarray[Any, Any]:
    if value.is_key:
        with jax.ensure_compile_time_eval():
            words = np.ascontiguousarray(jax.random.key_data(value.constant))
        return words.view("<u8").reshape(value.shape)
    return np.asarray(value.constant).astype(value.dtype)
