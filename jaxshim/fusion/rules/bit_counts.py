"""Counts of an integer's bits. NumPyro and BlackJAX index their tree checkpoints with them."""

from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.ir.dtypes import get_bit_count, get_signed_dtype
from jaxshim.fusion.rules.rule import formula_rule


@formula_rule("population_count", "function")
def _count_set_bits(x: Expression) -> Expression:
    """Sideways addition. Invariant: each field of `width` bits holds the count of its own bits."""
    bit_count, counts = get_bit_count(x.dtype), x.bitcast(f"u{get_signed_dtype(x.dtype)}")
    for width in (2**i for i in range(bit_count.bit_length() - 1)):
        even_fields = (2**bit_count - 1) // (2**width + 1)
        counts = (counts & even_fields) + (counts >> width & even_fields)
    return counts.bitcast(x.dtype)


@formula_rule("clz", "function")
def _count_leading_zeros(x: Expression) -> Expression:
    """Copy the highest set bit to all lower ones, and count the bits that remain clear."""
    bits = x.bitcast(f"u{get_signed_dtype(x.dtype)}")
    for i in range(get_bit_count(x.dtype).bit_length() - 1):
        bits |= bits >> 2**i
    return _count_set_bits(~bits).bitcast(x.dtype)
