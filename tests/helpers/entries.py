"""A description of each function of `jaxshim.lapack`, which parametrizes the shared tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import errors


def make_boolean_options(names):
    return dict.fromkeys(names.split(), (False, True))


@dataclass(frozen=True)
class Entry:
    name: str
    # Each array's non-batch axes, in the letters m, n, k, r, or a function of the options.
    axes: str | Callable
    # From errors.py. It also takes the options in `varied`, whose values generated calls try.
    error: Callable | None
    varied: dict = field(default_factory=dict)
    # Builds the operands from well-conditioned `a` and right-hand sides `b`, of any array type.
    operands: Callable = lambda a, b: [a]
    # The options of the calls that the shared tests make. The first gives all that `error` needs.
    forms: Sequence[dict] = ({},)
    # The function of `jax.lax.linalg` that takes the same operands, and that `install()` replaces.
    primitive: str | None = None
    # Batches and orders at which its GPU kernels are compiled, and run under the sanitizer.
    gpu_shapes: Sequence[tuple] = ((37, 3),)

    scalars: int = 0  # before the operands
    complex_name: str | None = None  # for `cimport`, after the c or z
    fit: Callable = lambda m, n, k: (m, n, k)  # maps arbitrary sizes to valid ones
    is_definite: bool = False  # whether its first operand must be positive definite
    may_fail: bool = False  # on random operands
    has_single_matrix_route: bool = False  # on the CPU, with different rounding
    has_columns: bool = False  # kernels for one matrix at a time
    rounds_by_batch: bool = False  # the batch size selects the route or the GPU's team size

    def get_axes(self, options):
        return (self.axes(options) if callable(self.axes) else self.axes).split()

    def get_shapes(self, m, n, k, options):
        sizes = dict(zip("mnkr", (*self.fit(m, n, k), k), strict=True))
        return [tuple(map(sizes.get, axes)) for axes in self.get_axes(options)]

    def call_routine(self, lapack, operands, options, scalar=1):
        """Return the results for `operands`, always as a tuple. `lapack` may be a path."""
        results = getattr(lapack, self.name)(*[scalar] * self.scalars, *operands, **options)
        return results if isinstance(results, tuple) else (results,)


def make_dominant_band(a):
    """Return three diagonals derived from `a`, of which the middle one is dominant."""
    small, large = a[..., :1, :] / 1000, abs(a[..., :1, :]).sum(-1, keepdims=True)
    return small + large * ((a[..., :3, :1] * 0 + 1).real.cumsum(-2) == 2)


TEAMS = [(37, 3), (5, 19)]
_ENTRIES = [
    Entry(
        "potrf",
        "nn",
        errors.measure_potrf,
        make_boolean_options("lower"),
        forms=[{"lower": True}],
        is_definite=True,
    ),
    Entry("getrf", "mn", errors.measure_getrf, primitive="lu", has_columns=True),
    Entry(
        "lu_pivots_to_permutation",
        "k",
        error=None,
        operands=lambda a, b: [a.real.argmax(-1).astype("int32"), a.shape[-1]],
    ),
    Entry(
        "trsm",
        lambda options: "nn nk" if options.get("left_side") else "nn kn",
        errors.measure_trsm,
        make_boolean_options("left_side lower trans_a conj_a diag"),
        operands=lambda a, b: [a, b],
        forms=[{"left_side": True}],
        has_columns=True,
        scalars=1,
        is_definite=True,
    ),
    Entry(
        "gesv",
        "nn nk",
        errors.measure_gesv,
        operands=lambda a, b: [a, b],
        may_fail=True,
        has_columns=True,
    ),
    Entry(
        "gtsv",
        "n n n nk",
        errors.measure_gtsv,
        operands=lambda a, b: [a[..., 0, :], a.diagonal(0, -2, -1), a[..., 0], b],
        primitive="tridiagonal_solve",
        gpu_shapes=[(37, 3), (3, 200)],
        may_fail=True,
    ),
    Entry(
        "cholesky_update",
        "nn nk",
        errors.measure_cholesky_update,
        make_boolean_options("lower downdate"),
        operands=lambda a, b: [a, b[..., :2]],
        forms=[{"lower": True}, {"lower": False}],
        is_definite=True,
        may_fail=True,
    ),
    Entry("geqrf", "mn", errors.measure_geqrf, has_columns=True, rounds_by_batch=True),
    Entry(
        "orgqr",
        "mn k",
        errors.measure_orgqr,
        operands=lambda a, b: [a, a[..., 0, :] * 0.01],
        primitive="householder_product",
        complex_name="ungqr",
        fit=lambda m, n, k: (max(m, n), n, n if k > 1 else min(k, n)),
        has_columns=True,
    ),
    Entry(
        "syevd",
        "nn",
        errors.measure_syevd,
        make_boolean_options("lower"),
        forms=[{}, {"compute_v": False}],
        complex_name="heevd",
        has_columns=True,
        rounds_by_batch=True,
    ),
    Entry(
        "gesdd",
        "mn",
        errors.measure_gesdd,
        make_boolean_options("full_matrices"),
        forms=[{"full_matrices": True}, {"compute_uv": False}],
        has_columns=True,
        rounds_by_batch=True,
    ),
    Entry(
        "geev",
        "nn",
        errors.measure_geev,
        make_boolean_options("compute_vl"),
        forms=[{"compute_vl": True}, {"compute_vr": False}],
        gpu_shapes=[(37, 3), (5, 9)],
        has_single_matrix_route=True,
        rounds_by_batch=True,
    ),
    Entry(
        "gees",
        "nn",
        errors.measure_gees,
        {"sort": (None, "lhp", "rhp", "iuc", "ouc")},
        forms=[{}, {"sort": "ouc"}, {"compute_v": False}],
        primitive="schur",
        gpu_shapes=[(37, 3), (5, 9)],
        has_single_matrix_route=True,
        may_fail=True,
        rounds_by_batch=True,
    ),
    Entry(
        "gehrd",
        "nn",
        errors.measure_gehrd,
        primitive="hessenberg",
        has_columns=True,
        rounds_by_batch=True,
    ),
    Entry(
        "sytrd",
        "nn",
        errors.measure_sytrd,
        make_boolean_options("lower"),
        primitive="tridiagonal",
        complex_name="hetrd",
        has_columns=True,
        rounds_by_batch=True,
    ),
    Entry(
        "geqp3",
        "mn",
        errors.measure_geqp3,
        gpu_shapes=TEAMS,
        has_single_matrix_route=True,
        rounds_by_batch=True,
    ),
    Entry(
        "ormqr",
        lambda options: "mn k mr" if options.get("left", True) else "mn k rm",
        errors.measure_ormqr,
        make_boolean_options("transpose left"),
        operands=lambda a, b: [a, a[..., 0, :] * 0.01, b],
        forms=[{"left": True}],
        primitive="ormqr",
        complex_name="unmqr",
        fit=lambda m, n, k: (m, n, min(m, n, k)),
        gpu_shapes=TEAMS,
        has_single_matrix_route=True,
    ),
    Entry(
        "pstrf",
        "nn",
        errors.measure_pstrf,
        make_boolean_options("lower"),
        is_definite=True,
        gpu_shapes=TEAMS,
        has_single_matrix_route=True,
    ),
    Entry(
        "sytrf",
        "nn",
        errors.measure_sytrf,
        make_boolean_options("lower hermitian"),
        forms=[{"lower": False, "hermitian": True}],
        may_fail=True,
        gpu_shapes=TEAMS,
        has_single_matrix_route=True,
    ),
    Entry(
        "sytrs",
        "nn n nk",
        error=None,
        operands=lambda a, b: [a, a.real.argmax(-1).astype("int32"), b],
        gpu_shapes=TEAMS,
        has_single_matrix_route=True,
    ),
    Entry(
        "gbsv",
        "mn nk",
        errors.measure_gbsv,
        {"kl": (0, 1, 2)},
        operands=lambda a, b: [make_dominant_band(a), b],
        forms=[{"kl": 1}],
        fit=lambda m, n, k: (m + 2, n, k),
        may_fail=True,
        gpu_shapes=TEAMS,
        has_single_matrix_route=True,
    ),
    Entry(
        "pbtrf",
        "mn",
        errors.measure_pbtrf,
        make_boolean_options("lower"),
        operands=lambda a, b: [make_dominant_band(a)[..., 1:, :]],
        forms=[{"lower": True}],
        may_fail=True,
        gpu_shapes=TEAMS,
        has_single_matrix_route=True,
    ),
    Entry(
        "pbtrs",
        "mn nk",
        error=None,
        operands=lambda a, b: [make_dominant_band(a)[..., :2, :], b],
        gpu_shapes=TEAMS,
        has_single_matrix_route=True,
    ),
    Entry(
        "trsyl",
        "mm nn mn",
        errors.measure_trsyl,
        make_boolean_options("trans_a trans_b discrete"),
        operands=lambda a, b: [a, a, a],
        may_fail=True,
        gpu_shapes=TEAMS,
        has_single_matrix_route=True,
    ),
]
ENTRIES = {entry.name: entry for entry in _ENTRIES}


class Call(NamedTuple):
    """A routine with one set of options."""

    entry: Entry
    options: dict

    def __call__(self, lapack, a, b=None):
        """Return the results that are not None, for operands built from `a` and `b`."""
        return self.apply_to_operands(lapack, self.entry.operands(a, a if b is None else b))

    def apply_to_operands(self, lapack, operands):
        return [
            x for x in self.entry.call_routine(lapack, operands, self.options, 2) if x is not None
        ]

    @property
    def is_capturable(self):
        """Whether it only launches kernels on a GPU at order 3, so a command buffer can hold it."""
        return not self.options.get("sort")

    def __str__(self):
        if self.options is self.entry.forms[0]:
            return self.entry.name
        return ",".join([self.entry.name, *(f"{key}={x}" for key, x in self.options.items())])


CALLS = [Call(entry, options) for entry in _ENTRIES for options in entry.forms]
