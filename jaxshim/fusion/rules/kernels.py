"""One matrix of each routine, unrolled or as calls of the kernels that single calls use too.

A kernel's arguments follow from its routine's declaration in `core/routines.py`. A routine that is
unrolled, or composed of other kernels, has a method of its name instead.
"""

from collections.abc import Callable, Sequence

import numpy as np

from jaxshim.core import routines
from jaxshim.core.calls import Call
from jaxshim.fusion.decompose import factorizations
from jaxshim.fusion.decompose.expression import Expression
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.instructions import KernelCall
from jaxshim.fusion.ir.values import Values, concatenate_values
from jaxshim.fusion.rules.elementwise import convert
from jaxshim.fusion.rules.products import find_view, make_view
from jaxshim.fusion.rules.reductions import reduce_rows

_DECLARED_KERNELS = (
    "cholesky_update gbsv geqp3 geqrf gesdd gtsv pbtrf pbtrs pstrf syevd sytrf sytrs trsyl"
)


def has_kernel(name: str) -> bool:
    return name in _DECLARED_KERNELS.split() or hasattr(Kernels, name)


def reduce_to_forward_substitution(
    a: Values, b: Values, left_side: int, lower: int, trans_a: int
) -> tuple[Values, Values, Callable[[Values], Values]]:
    """Return L and B of an equivalent L X = B, and the function from its X to the solution.

    X op(A) = B is op(A)ᵀ Xᵀ = Bᵀ, and reversing both axes makes an upper triangle lower.
    """
    is_transposed, other_axis = trans_a == left_side, 0 if left_side else 1
    order = -1 if lower == is_transposed else 1
    triangle = a.swapaxes(0, int(is_transposed))[::order, ::order]
    return (
        triangle,
        b.swapaxes(0, other_axis)[::order],
        lambda x: x[::order].swapaxes(0, other_axis),
    )


class Kernels:
    """Emits the instructions for one matrix, in the scope at `depth`."""

    def __init__(self, builder: Builder, dtype: str, depth: int) -> None:
        self._builder, self._dtype, self._depth = builder, dtype, depth
        self._index_dtype = dtype if builder.options.has_float_indices else "int32"
        self._ties: list[tuple[Values, Values]] = []  # of the next call: results, initial values

    def lower_call(self, call: Call, operands: Sequence[Values]) -> list[Values]:
        """Return the results that `call` requests."""
        if method := getattr(self, call.routine.name, None):
            return list(method(*operands, **call.options))
        return self._call_declared(call, *operands)

    def _call_declared(self, call: Call, *operands: Values) -> list[Values]:
        """The parameters are the operands' sizes, and then the options.

        The views are copies of the operands, then the required results, and then the optional ones.
        The only result that may replace an operand is that operand's view.
        """
        routine, sizes, views = call.routine, dict[str, int](), dict[str, Values]()
        for array, x in zip(routine.operands, operands, strict=True):
            sizes |= dict(zip(array.axes, x.shape, strict=True))
            if array.kind == "index":
                x = convert(self._builder, x, "int32", self._index_dtype)
            views[array.name] = self._tie(x)
        inferred = call.pad_results(call.infer_results(operands, np.dtype(self._dtype)))
        requested = [
            (array, x.shape) for array, x in zip(routine.results, inferred, strict=True) if x
        ]
        replaced, results = [array.replaces for array in routine.results], {}
        for array, shape in sorted(requested, key=lambda pair: pair[0].when is not None):
            if array.replaces and replaced.count(array.replaces) == 1:
                results[array] = views[array.replaces]
            else:
                allocate = self._allocate_indices if array.kind == "index" else self._allocate
                results[array] = views[array.name] = allocate(*shape)
        self._call(routine.name, [*sizes.values(), *call.options.values()], list(views.values()))
        return [
            self._to_int32(results[x]) if x.kind == "index" else results[x] for x, _ in requested
        ]

    def _allocate(self, *shape: int) -> Values:
        return self._builder.add_kernel_block(shape, self._dtype, self._depth)

    def _allocate_indices(self, *shape: int) -> Values:
        """For pivots or `info`, which `_to_int32` then converts."""
        return self._builder.add_block(shape, self._index_dtype, self._depth)

    def _tie(self, x: Values) -> Values:
        """Return a block that starts as `x`, for the next kernel to overwrite."""
        block = self._builder.add_kernel_block(
            x.shape, self._builder.values.get_dtype(x.flat[0]), self._depth
        )
        self._ties.append((block, x))
        return block

    def _call(
        self, kernel: str, parameters: Sequence[int], views: Sequence[Values], *inputs: Values
    ) -> None:
        """The kernel only reads the views of `inputs`, and writes all other `views`."""
        read = concatenate_values(inputs)
        read_blocks = self._builder.values.get_blocks(read)
        written = [
            x for x in views if self._builder.values.get_blocks(x.flat[0]) not in read_blocks
        ]
        ties, self._ties = self._ties, []
        call = KernelCall(
            kernel=kernel,
            dtype=self._dtype,
            parameters=list(map(int, parameters)),
            views=list(views),
            inputs=read,
            results=concatenate_values(written),
            overwritten=concatenate_values([block for block, _ in ties]),
            operands=concatenate_values([initial for _, initial in ties]),
        )
        self._builder.emit(call, self._depth)

    def _to_int32(self, x: Values) -> Values:
        return convert(self._builder, x, self._index_dtype, "int32")

    def _make_vector(self, x: Values) -> Values:
        return self._builder.copy_to_block(x, self._builder.values.get_dtype(x[0]))

    def _wrap(self, x: Values) -> Expression:
        return Expression(self._builder, x, self._dtype)

    def _is_inlined(self, order: int, columns: int = 1) -> bool:
        options = self._builder.options
        return (
            order <= options.max_inlined_order
            and order * order * columns <= options.max_inlined_work
        )

    def potrf(self, a: Values, *, lower: bool) -> list[Values]:
        a = a.T if lower else a
        if self._is_inlined(len(a)):
            upper, info = (x.handle for x in factorizations.factor_cholesky(self._wrap(a)))
        else:
            upper, info, read = (
                self._allocate(*a.shape),
                self._allocate_indices(),
                np.triu_indices(len(a)),
            )
            self._ties.append((upper[read], a[read]))
            self._call("potrf", [len(a)], [upper, info])
            info = self._to_int32(info)
        return [upper.T if lower else upper, info]

    def _factor_lu(self, a: Values) -> list[Values]:
        if self._is_inlined(*a.shape):
            return [x.handle for x in factorizations.factor_lu(self._wrap(a))]
        results = [
            self._tie(a),
            self._allocate_indices(min(a.shape)),
            self._allocate_indices(len(a)),
            self._allocate_indices(),
        ]
        self._call("getrf", a.shape, results)
        return [results[0], *map(self._to_int32, results[1:])]

    def lu(self, a: Values) -> list[Values]:
        lu, pivots, permutation, _ = self._factor_lu(a)
        # `lu_solve` derives the permutation from the pivots again.
        self._builder.emit_once(("permutation", len(a)), [pivots], lambda _: permutation)
        return [lu, pivots, permutation]

    def getrf(self, a: Values) -> list[Values]:
        lu, pivots, _, info = self._factor_lu(a)
        return [lu, pivots, info]

    def lu_pivots_to_permutation(self, pivots: Values, *, size: int) -> list[Values]:
        key = "permutation", size
        return [self._builder.emit_once(key, [pivots], lambda _: self._apply_pivots(pivots, size))]

    def _apply_pivots(self, pivots: Values, size: int) -> Values:
        if self._is_inlined(size):
            return np.asarray(
                factorizations.convert_pivots_to_permutation(self._wrap(pivots), size).handle
            )
        # A float holds every index of a small matrix exactly.
        dtype = "float32" if self._builder.options.has_float_indices else "int32"
        kernels = Kernels(self._builder, dtype, self._depth)
        pivots = kernels._make_vector(convert(self._builder, pivots, "int32", dtype))
        permutation = kernels._allocate(size)
        kernels._call("pivots_to_permutation", [len(pivots), size], [pivots, permutation], pivots)
        return kernels._to_int32(permutation)

    def triangular_solve(
        self,
        a: Values,
        b: Values,
        *,
        left_side: bool,
        lower: bool,
        trans_a: bool,
        conj_a: bool,
        diag: bool,
    ) -> list[Values]:
        a, b, restore = reduce_to_forward_substitution(a, b, left_side, lower, trans_a)
        if self._is_inlined(*b.shape):
            x = factorizations.substitute_forward(self._wrap(a), self._wrap(b), diag).handle
        else:
            read = np.tri(len(a), dtype=bool)
            triangle = find_view(self._builder, a, read)
            if triangle is None:
                triangle = make_view(self._builder, np.where(read, a, a[0, 0]), self._dtype)
            x = self._tie(b)
            self._call("trsm", [*x.shape, diag], [triangle, x], triangle[read])
        return [restore(x)]

    def trsm(self, alpha: Values, a: Values, b: Values, **options: bool) -> list[Values]:
        (x,) = self.triangular_solve(a, (self._wrap(b) * self._wrap(alpha)).handle, **options)
        return [self._wrap(alpha).equals(0).select(0, self._wrap(x)).handle]

    def gesv(self, a: Values, b: Values) -> list[Values]:
        """L and P act on `b` while it is factored beside `a`."""
        n = len(a)
        factors, _, _, info = self._factor_lu(np.hstack([a, b]))
        options = dict.fromkeys(("lower", "trans_a", "conj_a", "diag"), False)
        (x,) = self.triangular_solve(factors[:, :n], factors[:, n:], left_side=True, **options)

        def find_maxima(rows: Expression) -> Expression:
            return self._wrap(reduce_rows(self._builder, "maximum", self._dtype, rows.handle))

        # An infinite pivot gives a finite, wrong solution, unless its column of `a` has Inf too.
        has_infinity = find_maxima(abs(self._wrap(a.T))).equals(np.inf)
        sizes = has_infinity.select(0, abs(self._wrap(factors.diagonal())))
        overflows = find_maxima(sizes[None]).equals(np.inf)
        has_failed = overflows | Expression(self._builder, info, "int32").differs(0)
        return [has_failed.select(np.nan, self._wrap(x)).handle, info]

    def inv(self, a: Values) -> list[Values]:
        return self.gesv(a, self._builder.make_constant(np.eye(len(a)), self._dtype))

    def orgqr(self, a: Values, tau: Values, columns: int | None = None) -> list[Values]:
        reflectors, tau = (
            make_view(self._builder, a[:, : len(tau)], self._dtype),
            self._make_vector(tau),
        )
        q = self._allocate(len(a), columns or a.shape[1])
        self._call("orgqr", [*q.shape, len(tau)], [reflectors, q, tau], reflectors, tau)
        return [q]

    def qr(self, a: Values, *, full_matrices: bool) -> list[Values]:
        factors, tau = self._call_declared(Call.from_options(routines.GEQRF), a)
        return self._form_q_and_r(factors, tau, full_matrices)

    def _form_q_and_r(self, factors: Values, tau: Values, full_matrices: bool) -> list[Values]:
        rows = len(factors) if full_matrices else len(tau)
        r = np.where(
            np.tri(rows, factors.shape[1], -1),
            self._builder.make_constant(0, self._dtype),
            factors[:rows],
        )
        return [*self.orgqr(factors, tau, rows), r]

    def gees(self, a: Values, *, compute_v: bool, sort: int) -> list[Values]:
        """The eigenvalues are complex, so nothing in a region reads what stands for them."""
        factors, info = (
            [self._tie(a), *[self._allocate(*a.shape)] * compute_v],
            self._allocate_indices(),
        )
        self._call("gees", [len(a), compute_v], [factors[0], info, *factors[1:]])
        return [*factors, a[0], self._builder.make_constant(0, "int32"), self._to_int32(info)]

    def gehrd(self, a: Values) -> list[Values]:
        factors, tau = self._tie(a), self._allocate(len(a))
        self._call("gehrd", [len(a)], [factors, tau])
        return [factors, tau[:-1]]

    def sytrd(self, a: Values, *, lower: bool) -> list[Values]:
        factors, (d, e, tau) = self._tie(a), self._allocate(3, len(a))
        self._call("sytrd", [len(a), lower], [factors, d, e, tau])
        is_read = np.tri(len(a), dtype=bool)
        return [np.where(is_read if lower else is_read.T, factors, a), d, e[:-1], tau[:-1]]

    def pivoted_qr(self, a: Values, *, full_matrices: bool) -> list[Values]:
        factors, order, tau = self._call_declared(Call.from_options(routines.GEQP3), a)
        return [*self._form_q_and_r(factors, tau, full_matrices), order]

    def ormqr(
        self, a: Values, tau: Values, c: Values, *, left: bool, transpose: bool
    ) -> list[Values]:
        reflectors, tau = (
            make_view(self._builder, a[:, : len(tau)], self._dtype),
            self._make_vector(tau),
        )
        x = self._tie(c if left else c.T)
        parameters = [*x.shape, len(tau), transpose == left]
        self._call("ormqr", parameters, [reflectors, x, tau], reflectors, tau)
        return [x if left else x.T]
