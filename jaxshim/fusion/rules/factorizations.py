"""Factorizations and solves: JAX's primitives and jaxshim's own, as calls of routines."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxshim.core import routines
from jaxshim.core.calls import Call
from jaxshim.fusion.frontend.graph import Node, Shape, UnsupportedError
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.values import NO_VALUES, Values
from jaxshim.fusion.rules.kernels import Kernels, has_kernel
from jaxshim.fusion.rules.rule import RULES, Item, Labels, Rule


class _Form(NamedTuple):
    """A primitive as a call of a routine."""

    call: Call
    result_indices: Sequence[int | None]  # the routine's results, in the primitive's order


def _make_form(routine: Any, *result_indices: int | None, **options: Any) -> _Form:
    return _Form(
        Call.from_options(routine, **{name: int(x) for name, x in options.items()}), result_indices
    )


_FORMS: dict[str, Callable[[Mapping[str, Any]], _Form]] = {
    "jaxshim": lambda p: _Form(p["call"], range(8)),
    "cholesky": lambda p: _make_form(routines.POTRF, 0, lower=True),
    "lu": lambda p: _make_form(routines.LU, 0, 1, 2),
    "lu_pivots_to_permutation": lambda p: _make_form(
        routines.LU_PIVOTS_TO_PERMUTATION, 0, size=p["permutation_size"]
    ),
    "triangular_solve": lambda p: _make_form(
        routines.TRIANGULAR_SOLVE,
        0,
        left_side=p["left_side"],
        lower=p["lower"],
        trans_a=p["transpose_a"],
        conj_a=p["conjugate_a"],
        diag=p["unit_diagonal"],
    ),
    "tridiagonal_solve": lambda p: _make_form(routines.GTSV, 0),
    "geqrf": lambda p: _make_form(routines.GEQRF, 0, 1),
    "householder_product": lambda p: _make_form(routines.ORGQR, 0),
    "ormqr": lambda p: _make_form(routines.ORMQR, 0, left=p["left"], transpose=p["transpose"]),
    "qr": lambda p: _make_form(
        routines.PIVOTED_QR if p["pivoting"] else routines.QR,
        0,
        1,
        2,
        full_matrices=p["full_matrices"],
    ),
    "eigh": lambda p: _make_form(routines.SYEVD, 1, 0, lower=p["lower"]),
    "svd": lambda p: _make_form(
        routines.GESDD,
        *((1, 0, 2) if p["compute_uv"] else (0,)),
        full_matrices=p["full_matrices"],
        compute_uv=p["compute_uv"],
    ),
    "schur": lambda p: _make_form(routines.GEES, 0, 1, compute_v=p["compute_schur_vectors"]),
    "hessenberg": lambda p: _make_form(routines.GEHRD, 0, 1),
    "tridiagonal": lambda p: _make_form(routines.SYTRD, 0, 1, 2, 3, lower=p["lower"]),
}
ITERATED = ("syevd", "gesdd", "gees")
# Multiplications for each m n min(m, n), where that is far from 1.
_WORK = {
    "potrf": 0.3,
    "lu": 1,
    "qr": 3,
    "geqrf": 2,
    "pivoted_qr": 4,
    "geqp3": 3,
    "ormqr": 2,
    "trsyl": 8,
    "syevd": 20,
    "gesdd": 40,
    "gees": 40,
    "geev": 40,
}


def skips_vectors(node: Node) -> bool:
    """JAX has no primitive for `eigvalsh`, and drops the vectors of `eigh`."""
    return node.name == "eigh" and not node.results[0].is_used


def _get_form(node: Node) -> _Form:
    if skips_vectors(node):
        return _make_form(routines.SYEVD, None, 0, lower=node.params["lower"], compute_v=False)
    return _FORMS[node.name](node.params)


def get_call(node: Node) -> Call:
    return _get_form(node).call


def get_batch_rank(node: Node) -> int:
    return len(node.operands[-1].shape) - get_call(node).routine.ranks[-1]


def estimate_node_work(node: Node) -> tuple[int, float]:
    """The order of one matrix, and roughly the multiplications that it takes."""
    return estimate_work(get_call(node), [value.shape for value in node.operands])


def estimate_work(call: Call, shapes: Sequence[Shape]) -> tuple[int, float]:
    """Compute `estimate_node_work` for a call on operands of these shapes."""
    core, name = shapes[-1][-call.routine.ranks[-1] :], call.routine.name
    order = shapes[-2][-1] if len(shapes) > 1 else min(core)
    if name in ("gtsv", "gbsv", "pbtrf", "pbtrs"):
        diagonals = 3 if name == "gtsv" else shapes[0][-2]
        return order, math.prod(core) * diagonals**2
    return order, math.prod(core) * order * _WORK.get(name, 0.5)


def _label_factorization(node: Node) -> Labels:
    call = get_call(node)
    if not has_kernel(call.routine.name):
        raise UnsupportedError("has no kernel for a region")
    if call.options.get("sort"):
        raise UnsupportedError("sorts eigenvalues, which only LAPACK does")
    rank = get_batch_rank(node)
    return [
        [i if i < rank else None for i in range(len(value.shape))]
        for value in node.operands + node.results
    ]


def lower_each_matrix(
    builder: Builder,
    item: Item,
    operands: Sequence[Values],
    lower_matrix: Callable[[list[Values], int], list[Values]],
) -> list[Values]:
    """`lower_matrix` takes one matrix's operands and a depth, and gives the routine's results."""
    (call, result_indices), rank = _get_form(item.node), get_batch_rank(item.node)
    each = []
    with builder.keep_subnormals():
        for index in np.ndindex(operands[-1].shape[:rank]):
            arrays = [np.asarray(x[index]) if x.ndim else x for x in operands]
            each.append(builder.emit_once(call, arrays, functools.partial(lower_matrix, arrays)))
    shapes = (
        (*shape, 2) if x.is_complex else shape
        for x, shape in zip(item.node.results, item.shapes, strict=True)
    )
    return [
        np.reshape([results[i] for results in each], shape)
        if i is not None and value.is_used
        else NO_VALUES
        for i, shape, value in zip(result_indices, shapes, item.node.results, strict=False)
    ]


def _lower_factorization(builder: Builder, item: Item, *operands: Values) -> list[Values]:
    call = get_call(item.node)

    def lower_matrix(arrays: list[Values], depth: int) -> list[Values]:
        return Kernels(builder, item.dtype, depth).lower_call(call, arrays)

    return lower_each_matrix(builder, item, operands, lower_matrix)


RULES.update(
    dict.fromkeys(_FORMS, Rule(_lower_factorization, _label_factorization, "factorization", ()))
)
RULES["triangular_solve"] = RULES["triangular_solve"]._replace(linear=[slice(1, 2)])
