"""The kernels of `linalg` for arrays in host memory."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxshim.arrays.front_ends import NUMPY, NumpyFrontEnd
from jaxshim.core import routines
from jaxshim.core.calls import Array, Call
from jaxshim.linalg._blocks import map_blocks
from jaxshim.linalg._kernels import INDEFINITE, FailedMatrixError, Kernels, NumpyConventions

_MIN_BATCH_FOR_LANES = 32  # NumPy's own product is faster on a shorter batch
# `numpy.linalg` computes these in double precision, whatever the dtype of its arguments.
_DOUBLE_PRECISION_ROUTINES = frozenset(
    [
        *(routines.POTRF, routines.GESV, routines.INV, routines.DET, routines.SLOGDET),
        *(routines.QR, routines.QR_WITHOUT_Q, routines.GEQRF),
        *(routines.SYEVD, routines.GESDD, routines.GEEV),
    ]
)


class HostKernels(Kernels):
    """They compute in the precision of their arguments, as SciPy and PyTorch do."""

    def map_blocks(
        self, function: Callable[..., Any], arrays: Mapping[str, Array], result_ranks: Sequence[int]
    ) -> Any:
        return map_blocks(self, function, arrays, result_ranks)

    def scale(self, a: Array, row_scales: Array, column_scales: Array) -> Array:
        """Most matrices need no balancing, and NumPy broadcasts slowly along short axes."""
        if all(x.ndim == 2 and (x == 1).all() for x in (row_scales, column_scales)):
            return a
        batch = a.shape[:-2]
        if not batch == row_scales.shape[:-2] == column_scales.shape[:-2]:
            return super().scale(a, row_scales, column_scales)
        is_scaled = np.zeros(math.prod(batch), bool)
        for scales in (row_scales, column_scales):
            is_scaled[np.flatnonzero(scales != 1) // max(scales.shape[-2], 1)] = True
        if (scaled_count := np.count_nonzero(is_scaled)) == 0:
            return a
        if 2 * scaled_count > is_scaled.size:
            return super().scale(a, row_scales, column_scales)
        index, a = is_scaled.reshape(batch).nonzero(), a.copy()
        a[index] = super().scale(a[index], row_scales[index], column_scales[index])
        return a

    def _multiply(self, a: Array, b: Array) -> Array:
        """NumPy's product of small matrices would take far longer than their factorization."""
        if (
            a.shape[:-2] != b.shape[:-2]
            or a.size < _MIN_BATCH_FOR_LANES * a.shape[-1] * a.shape[-2]
        ):
            return a @ b
        flags = tuple(not x.flags.c_contiguous and x.mT.flags.c_contiguous for x in (a, b))
        operands = [x.mT if flag else x for x, flag in zip((a, b), flags, strict=True)]
        return self._run(Call(routines.GEMM, flags), operands)[0]


class NumpyKernels(NumpyConventions, HostKernels):
    widens_single_precision = True

    def cholesky(self, a: Array, lower: bool) -> Array:
        """As in NumPy, NaN in the triangle that is read gives NaN and raises no error."""
        c, info = self._run(Call(routines.POTRF, (lower,)), (a,))
        if np.count_nonzero(info):
            has_nan = np.isnan(np.tril(a) if lower else np.triu(a)).any((-2, -1))
            self.check_info(np.where(has_nan, 0, info), INDEFINITE)
        return c

    def det(self, a: Array) -> Array:
        det = super().det(a)
        if np.count_nonzero(det) == det.size:
            return det
        det, is_doubtful = np.asarray(det), _may_have_absorbed_a_pivot(a, det == 0)
        det[is_doubtful] = np.linalg.det(a[is_doubtful])
        return det[()]

    def slogdet(self, a: Array) -> Sequence[Array]:
        sign, logarithm = super().slogdet(a)
        if np.count_nonzero(sign) == sign.size:
            return sign, logarithm
        sign, logarithm = np.asarray(sign), np.asarray(logarithm)
        is_doubtful = _may_have_absorbed_a_pivot(a, sign == 0)
        sign[is_doubtful], logarithm[is_doubtful] = np.linalg.slogdet(a[is_doubtful])
        return sign[()], logarithm[()]

    def solve(self, a: Array, b: Array) -> Array:
        try:
            return super().solve(a, b)
        except FailedMatrixError:
            if not self.slogdet(a)[0].all():
                raise
        return np.linalg.solve(a, b)

    def inv(self, a: Array) -> Array:
        try:
            return super().inv(a)
        except FailedMatrixError:
            if not self.slogdet(a)[0].all():
                raise
        return np.linalg.inv(a)


def _may_have_absorbed_a_pivot(a: Array, is_singular: Array) -> Array:
    """Return which of the matrices that have a zero pivot NumPy should factor again.

    jaxshim subtracts products one at a time, so that a repeated row cancels exactly. That absorbs
    an entry below a rounding error of its column, which NumPy's order of sums can keep.
    """
    subset = a[is_singular]
    sizes = abs(subset)
    is_tiny = (sizes > 0) & (sizes < 2.0**-52 * sizes.sum(-2, keepdims=True))
    is_doubtful = np.array(is_singular)
    is_doubtful[is_singular] = is_tiny.any((-2, -1))
    is_doubtful[is_doubtful] = [len(np.unique(x, axis=0)) == len(x) for x in a[is_doubtful]]
    return is_doubtful


HOST_KERNELS = HostKernels(NUMPY, raises=True)
NUMPY_KERNELS = NumpyKernels(NumpyFrontEnd(_DOUBLE_PRECISION_ROUTINES), raises=True)
