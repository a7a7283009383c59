// Balancing before the QR iteration, as in LAPACK's gebal.
#pragma once

#include "jaxshim/kernels/scaling.h"

namespace JAXSHIM_BUILD {

constexpr int kMaxBalancingPasses = 32;

// Returns the lanes in which a row or column of `a` is zero off the diagonal. LAPACK isolates that
// eigenvalue by a permutation, and so computes it exactly.
template <class Lane>
JAXSHIM_ROUTINE MaskOf<Lane> has_isolated_eigenvalue(Matrix<Lane> a, Offset n) {
  MaskOf<Lane> has_isolated{};
  for (Offset i = 0; i < n; ++i) {
    RealOf<Lane> row{}, column{};
    for (Offset j = 0; j < n; ++j) {
      if (j != i) row += magnitude(a(i, j)), column += magnitude(a(j, i));
    }
    has_isolated |= (row == 0) | (column == 0);
  }
  return has_isolated;
}

// Returns the power of two that best equalizes the norms `column` and `row`, or 1 if that would
// reduce their sum by less than 5%.
template <class Real>
JAXSHIM_INLINE Real compute_balancing_factor(Real column, Real row) {
  const Real one = make_constant<Real>(1), initial_sum = column + row;
  Real factor = one;
  while (any((2 * column < row) | (column >= 2 * row))) {
    const Real step = 2 * column < row ? one * 2 : column >= 2 * row ? one / 2 : one;
    factor *= step, column *= step, row /= step;
  }
  return column + row < ElementOf<Real>(0.95) * initial_sum ? factor : one;
}

// Parlett and Reinsch's balancing, in the 2-norm, of a matrix `a` that has been scaled into range.
// Invariant: the input is D A D⁻¹, where D = diag(`scales`).
// Returns the lanes that did not converge, or whose entries span too wide a range.
template <class Lane>
JAXSHIM_ROUTINE MaskOf<Lane> balance(Matrix<Lane> a, Offset n, RealOf<Lane>* scales) {
  using Real = RealOf<Lane>;
  using Range = Limits<Real>;
  const Real one = make_constant<Real>(1);
  for (Offset i = 0; i < n; ++i) scales[i] = one;
  MaskOf<Lane> is_extreme{}, has_changed = one > 0;
  JAXSHIM_ROLLED for (int pass = 0; pass < kMaxBalancingPasses && any(has_changed); ++pass) {
    has_changed = MaskOf<Lane>{};
    JAXSHIM_ROLLED for (Offset i = 0; i < n; ++i) {
      Real column{}, row{};
      for (Offset j = 0; j < n; ++j) {
        column += squared_modulus(a(j, i)), row += squared_modulus(a(i, j));
      }
      column = square_root(column), row = square_root(row);
      is_extreme |= !((column > Range::low) & (row > Range::low));
      const Real factor =
          compute_balancing_factor(is_extreme ? one : column, is_extreme ? one : row);
      if (!any(factor != 1)) continue;

      const Real inverse = 1 / factor;
      for (Offset j = 0; j < n; ++j) {
        if (j != i) a(j, i) = a(j, i) * factor, a(i, j) = a(i, j) * inverse;
      }
      scales[i] *= factor;
      has_changed |= factor != 1;
      is_extreme |= (scales[i] < Range::low) | (scales[i] > Range::high);
    }
  }
  return is_extreme | has_changed;
}

}  // namespace JAXSHIM_BUILD
