"""The kernels of `linalg` for CuPy arrays."""

from collections.abc import Sequence
from typing import Self

import cupy
import cupyx
import numpy as np

from jaxshim.arrays.front_ends import CupyFrontEnd
from jaxshim.core import routines
from jaxshim.core.calls import Array, Call
from jaxshim.linalg._kernels import Kernels, NumpyConventions

# Invariant: the product of the pivots so far is sign * fraction * 2^exponent.
_multiply_pivots = cupy.ElementwiseKernel(
    "raw T lu, raw int32 pivots, int32 info, int32 order",
    "T det, T sign, R logabsdet",
    """
    double fraction = 0.5;
    int exponent = 1, gained;
    T phase = T(1);
    for (int k = 0; k < order; ++k) {
      const long long row = (long long)i * order + k;
      const T pivot = lu[row * order + k];
      const R size = abs(pivot);
      phase *= pivot / (pivots[row] == k ? size : -size);
      fraction = frexp(fraction * size, &gained);
      exponent += gained;
    }
    sign = info == 0 ? phase : T(0);
    det = sign * R(ldexp(fraction, exponent));
    logabsdet = log(2 * fraction) + (exponent - 1) * log(2.0);
    """,
    "jaxshim_multiply_pivots",
)


class DeviceKernels(Kernels):
    """Determinants use one fused kernel: CuPy's own passes would outlast the factorization."""

    @classmethod
    def from_error_state(cls) -> Self:
        return cls(CupyFrontEnd(), raises=cupyx.geterr()["linalg"] == "raise")

    def det(self, a: Array) -> Array:
        return self._compute_determinants(a)[0]

    def slogdet(self, a: Array) -> Sequence[Array]:
        return self._compute_determinants(a)[1:]

    def _compute_determinants(self, a: Array) -> Sequence[Array]:
        lu, pivots, info = self._run(Call(routines.GETRF, ()), (a,))
        results = [cupy.empty(info.shape, x) for x in (a.dtype, a.dtype, np.finfo(a.dtype).dtype)]
        _multiply_pivots(lu.ravel(), pivots.ravel(), info, a.shape[-1], *results)
        return results


class CupyKernels(NumpyConventions, DeviceKernels):
    """For CuPy's own arrays, as opposed to PyTorch's tensors on a GPU."""
