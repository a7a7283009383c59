"""The primitives of `jax.random`, with the same bits as JAX's default generator.

A key of any other generator has a dtype that no region holds.
"""

import math

import jax
import numpy as np

from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.decompose.threefry import join_words, split_words
from jaxshim.fusion.frontend.graph import Node, Shape, UnsupportedError
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.values import Values
from jaxshim.fusion.rules.rule import Item, Labels, formula_rule, label_aligned, rule


def _label_key_axes(node: Node) -> Labels:
    """The keys' axes come first in each array. No other axis can be the batch's."""
    shapes = [value.shape for value in node.operands + node.results]
    rank = min(map(len, shapes))
    return [[i if i < rank else None for i in range(len(shape))] for shape in shapes]


@rule("random_wrap", _label_key_axes, "map")
def _lower_wrap(builder: Builder, item: Item, x: Values) -> Values:
    words = Expression(builder, x, "uint32")
    keys: Values = join_words(words[..., 0], words[..., 1]).handle
    return keys


@rule("random_unwrap", _label_key_axes, "map")
def _lower_unwrap(builder: Builder, item: Item, keys: Values) -> Values:
    return np.stack([x.handle for x in split_words(Expression(builder, keys, "uint64"))], -1)


formula_rule("random_clone", "shape")(lambda key: key)


@formula_rule("random_seed")
def _make_key(seed: Expression) -> Expression:
    low, high = split_words(seed.bitcast(f"u{seed.dtype.removeprefix('u')}").convert("uint64"))
    return join_words(high, low)


@formula_rule("random_fold_in", "function")
def _fold_in(key: Expression, data: Expression) -> Expression:
    return key.apply("threefry", data.convert("uint32").convert("uint64") << 32)


@rule("threefry2x32", label_aligned, "function")
def _lower_threefry(builder: Builder, item: Item, *operands: Values) -> list[Values]:
    words = [Expression(builder, x, "uint32") for x in operands]
    blocks = join_words(*words[:2]).apply("threefry", join_words(*words[2:]))
    return [np.broadcast_to(x.handle, item.shapes[0]) for x in split_words(blocks)]


def _is_partitionable(node: Node) -> bool:
    """Return `jax_threefry_partitionable` as JAX's own lowering of `node` would read it."""
    with node.equation.ctx.manager:
        return bool(jax.config.jax_threefry_partitionable)


def _hash_indices(keys: Expression, shape: Shape) -> Expression:
    """The partitionable stream: block i is the hash of the counter (0, i)."""
    counters = np.arange(math.prod(shape), dtype=np.uint64) << np.uint64(32)
    return keys[..., None].apply("threefry", keys.lift(counters))


def _generate_words(keys: Expression, count: int) -> Expression:
    """The original stream: the halves of `range(count)`, padded with 0, are the counters' words."""
    first, second = np.pad(np.arange(count, dtype=np.uint64), (0, count % 2)).reshape(2, -1)
    blocks = keys[..., None].apply("threefry", keys.lift(first | second << np.uint64(32)))
    words = np.concatenate([x.handle for x in split_words(blocks)], -1)
    return Expression(keys.emitter, words[..., :count], "uint32")


@rule("random_split", _label_key_axes, "function")
def _lower_split(builder: Builder, item: Item, x: Values) -> Values:
    keys, shape = Expression(builder, x, "uint64"), item.params["shape"]
    if _is_partitionable(item.node):
        children = _hash_indices(keys, shape)
    else:
        words = _generate_words(keys, 2 * math.prod(shape))
        children = join_words(words[..., ::2], words[..., 1::2])
    return np.reshape(children.handle, item.shapes[0])


def _label_bits(node: Node) -> Labels:
    if len(node.results) > 1:
        raise UnsupportedError("draws several streams")
    return _label_key_axes(node)


@rule("random_bits", _label_bits, "function")
def _lower_bits(builder: Builder, item: Item, x: Values) -> Values:
    keys, shape = Expression(builder, x, "uint64"), item.params["shape"]
    count, is_wide = math.prod(shape), item.params["bit_width"] == 64
    if _is_partitionable(item.node):
        first, second = split_words(_hash_indices(keys, shape))
        bits = join_words(second, first) if is_wide else first ^ second
    elif is_wide:
        words = _generate_words(keys, 2 * count)
        bits = join_words(words[..., count:], words[..., :count])
    else:
        bits = _generate_words(keys, count)
    return np.reshape(bits.handle, item.shapes[0])
