// Cholesky factorization A = Uᴴ U, by blocks of rows.
// Invariant: rows above the current block hold U, and rows below it are untouched.
#pragma once

#include "jaxshim/cpu/simd/tile.h"

namespace JAXSHIM_BUILD {

// Factors the diagonal block at `row`, and writes the reciprocals of its diagonal. The reciprocal
// of a square root can neither overflow nor be subnormal. That of +Inf is zero, which clears the
// rest of its row, as in the limit.
template <int Rows, class Lane>
JAXSHIM_INLINE void factor_diagonal_block(Matrix<Lane> u, ptrdiff_t row,
                                          RealOf<Lane> (&reciprocals)[Rows], IndexOf<Lane>& info) {
  using Real = RealOf<Lane>;
  // The tile's lower triangle is never stored, so the compiler drops the work on it.
  Tile<Lane, Rows, Rows> tile(u, row, row);
  auto& block = tile.entries;
  tile.template subtract_product<true>(u.transposed(), u, row);
  JAXSHIM_UNROLL for (int i = 0; i < Rows; ++i) {
    const Real pivot = real_part(block[i][i]);
    info = ((pivot > 0) | (info != 0)) ? info : make_index<Lane>(row + i + 1);
    const Real root = square_root(pivot);
    reciprocals[i] = 1 / root;
    u(row + i, row + i) = from_real<Lane>(root);
    JAXSHIM_UNROLL for (int j = i + 1; j < Rows; ++j) {
      u(row + i, row + j) = block[i][j] = block[i][j] * reciprocals[i];
      JAXSHIM_UNROLL for (int k = i + 1; k <= j; ++k) {
        block[k][j] = multiply_subtract(block[k][j], conjugate(block[i][k]), block[i][j]);
      }
    }
  }
}

// Replaces the upper triangle of `u` by its factor and the rest by zero, or everything by NaN.
// Returns the 1-based index of the first pivot that is not positive, or 0.
template <class Lane>
JAXSHIM_INLINE IndexOf<Lane> cholesky(Matrix<Lane> u, ptrdiff_t n) {
  using Real = RealOf<Lane>;
  IndexOf<Lane> info{};
  for_each_tile<kTileRows<Lane>>(0, n, [&](ptrdiff_t row, auto rows) JAXSHIM_LAMBDA {
    constexpr int kRows = decltype(rows)::value;
    Real reciprocals[kRows];
    factor_diagonal_block(u, row, reciprocals, info);
    if constexpr (kRows == kTileRows<Lane>) {  // a short block is the last
      substitute_rows<kRows, true>(u.transposed(), u, row, row + kRows, n,
                                   [&](int i, Lane x) { return x * reciprocals[i]; });
    }
    JAXSHIM_UNROLL for (int i = 0; i < kRows; ++i) {
      JAXSHIM_UNROLL for (int j = 0; j < i; ++j) u(row + i, row + j) = Lane{};
    }
    for (ptrdiff_t j = 0; j < row; ++j) {
      JAXSHIM_UNROLL for (int i = 0; i < kRows; ++i) u(row + i, j) = Lane{};
    }
  });

  fill_nan_on_failure<SingleThread<1>>(info != 0, u, n, n);
  return info;
}

}  // namespace JAXSHIM_BUILD
