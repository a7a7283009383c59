"""Merges a product into the only sum or difference that uses it, as XLA's own fusions do."""

import numpy as np

from jaxshim.fusion.ir import instructions as ir
from jaxshim.fusion.ir.dtypes import FLOATS
from jaxshim.fusion.ir.values import Mask, Values


def contract_multiply_add(program: ir.Program) -> None:
    use_counts = ir.count_uses(program)
    factors = np.zeros((len(use_counts), 2), np.int64)
    is_candidate, is_merged = np.zeros((2, len(use_counts)), bool)
    for body in ir.walk_bodies(program.body):
        products = []
        for x in body.instructions:
            if not isinstance(x, ir.Map) or x.dtype not in FLOATS or x.keeps_subnormals:
                continue
            if x.operation == "mul":
                factors[x.results], is_candidate[x.results] = x.operands, use_counts[x.results] == 1
                products.append(x)
            elif x.operation in ("add", "sub"):
                _merge_products(x, is_candidate[x.operands], factors, is_merged)
        remainders = {}
        for x in products:
            is_candidate[x.results] = False  # a product is never moved into a loop
            if (merged := is_merged[x.results]).any():
                remainders[id(x)] = [] if merged.all() else [x.select_rows(~merged)]
        body.instructions = [y for x in body.instructions for y in remainders.get(id(x), [x])]


def _merge_products(x: ir.Map, is_product: Mask, factors: Values, is_merged: Mask) -> None:
    """Change `x` only if each of its rows takes the same form."""
    if x.operation == "add" and is_product.any(-1).all():
        x.operation, sides = "fma", is_product[:, 1].astype(int)
    elif x.operation == "sub" and (columns := is_product.all(0)).any():
        x.operation, sides = (
            "fnma" if columns[1] else "fms",
            np.full(len(is_product), int(columns[1])),
        )
    else:
        return
    rows = np.arange(len(sides))
    products, terms = x.operands[rows, sides], x.operands[rows, 1 - sides]
    x.operands, is_merged[products] = np.column_stack([factors[products], terms]), True
