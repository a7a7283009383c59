"""Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

A block of two uint32 words is one uint64, with the first word in the low half.
"""

from jaxshim.fusion.decompose.expression import Expression

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def join_words(first: Expression, second: Expression) -> Expression:
    return first.convert("uint64") | (second.convert("uint64") << 32)


def split_words(block: Expression) -> tuple[Expression, Expression]:
    return block.convert("uint32"), (block >> 32).convert("uint32")


def compute_threefry(key: Expression, counter: Expression) -> Expression:
    """Invariant: each round is invertible, so under one `key` no two counters share a result."""
    (first, second), (x, y) = split_words(key), split_words(counter)
    schedule = first, second, first ^ second ^ _KEY_PARITY
    x, y = x + first, y + second
    for injection in range(1, 6):
        for distance in _ROTATIONS[(injection - 1) % 2]:
            x += y
            y = ((y << distance) | (y >> (32 - distance))) ^ x
        x += schedule[injection % 3]
        y += schedule[(injection + 1) % 3] + injection
    return join_words(x, y)
