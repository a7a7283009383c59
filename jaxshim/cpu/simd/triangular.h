// Triangular solve by blocked forward substitution. Strides turn every combination of
// side, triangle and transposition into L X = B with L lower triangular.
// Invariant: rows above the current block hold X, and the others hold B.
#pragma once

#include "jaxshim/cpu/simd/tile.h"

namespace JAXSHIM_BUILD {

struct TriangularForm {
  bool left_side, lower, trans_a, conj_a, diag;
};

template <bool Conjugate, class Factor, class Lane>
JAXSHIM_INLINE void substitute_forward(Matrix<Factor> lower, Matrix<Lane> x, ptrdiff_t n,
                                       ptrdiff_t k, bool unit_diagonal) {
  for_each_tile<kTileRows<Lane>>(0, n, [&](ptrdiff_t row, auto rows) JAXSHIM_LAMBDA {
    constexpr int kRows = decltype(rows)::value;
    Divisor<Lane> diagonal[kRows]{};
    if (!unit_diagonal) {
      JAXSHIM_UNROLL for (int i = 0; i < kRows; ++i) {
        diagonal[i] = Divisor<Lane>(convert_to_lane<Lane, Conjugate>(lower(row + i, row + i)));
      }
    }
    substitute_rows<kRows, Conjugate>(lower, x, row, 0, k, [&](int i, Lane value) JAXSHIM_LAMBDA {
      return unit_diagonal ? value : diagonal[i].divide(value);
    });
  });
}

// Overwrites `x`, which holds k right-hand sides, with the solution. `a` is only read.
template <class Factor, class Lane>
JAXSHIM_INLINE void triangular_solve(TriangularForm form, Matrix<Factor> a, Matrix<Lane> x,
                                     ptrdiff_t n, ptrdiff_t k) {
  // X op(A) = B is op(A)ᵀ Xᵀ = Bᵀ.
  const bool transposed = form.trans_a == form.left_side;
  if (transposed) a = a.transposed();
  if (!form.left_side) x = x.transposed();
  if (form.lower == transposed) {
    a = a.flip_axes(n);
    x = x.flip_rows(n);
  }
  if constexpr (Traits<Lane>::is_complex) {
    if (form.conj_a) return substitute_forward<true>(a, x, n, k, form.diag);
  }
  substitute_forward<false>(a, x, n, k, form.diag);
}

}  // namespace JAXSHIM_BUILD
