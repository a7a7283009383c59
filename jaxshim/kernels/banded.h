// Banded matrices, in LAPACK's storage: row ku + i - j of `ab` has a(i, j) in its column j.
#pragma once

#include "jaxshim/kernels/elimination.h"
#include "jaxshim/kernels/pivoting.h"
#include "jaxshim/kernels/scratch.h"

namespace JAXSHIM_BUILD {

// Returns a view of `ab`, which has `ku` superdiagonals, that is indexed as the dense matrix.
template <class Lane>
JAXSHIM_INLINE Matrix<Lane> view_band_as_dense(Matrix<Lane> ab, Offset ku) {
  return {ab.data + ku * ab.row_stride, ab.row_stride, ab.column_stride - ab.row_stride};
}

// Gaussian elimination with partial pivoting, which increases the upper bandwidth by `kl`.
// Invariant: rows before j are those of U, and the same row operations have been applied to `x`.
// Returns the 1-based index of the first zero pivot, in which case the n x k matrix `x` is NaN.
// `scratch` has JAXSHIM_BAND_SCRATCH entries.
template <class Lane>
JAXSHIM_ROUTINE IndexOf<Lane> solve_banded(Matrix<Lane> ab, Offset n, Offset kl, Offset ku,
                                           Matrix<Lane> x, Offset k, Lane* scratch) {
  const Offset below = select_min(kl, n), above = select_min(kl + ku, n);
  const Matrix<Lane> input = view_band_as_dense(ab, ku), a{scratch + below, below + above, 1};
  for (Offset i = 0; i < n; ++i) {
    for (Offset j = i - select_min(i, below); j < select_min(i + above + 1, n); ++j)
      a(i, j) = j <= i + ku ? input(i, j) : Lane{};
  }

  IndexOf<Lane> info{};
  MaskOf<Lane> is_invalid{};
  for (Offset j = 0; j < n; ++j) {
    const Offset rows = select_min(j + below + 1, n), columns = select_min(j + above + 1, n);
    const ArgMax<Lane> pivot(j, rows, [&](Offset i) JAXSHIM_LAMBDA { return magnitude(a(i, j)); });
    for_each_selected_index<Lane>(
        pivot.index, j + 1, rows, [&](Offset i, auto mask) JAXSHIM_LAMBDA {
          swap_rows(mask, a.slice(0, j), j, i, columns - j), swap_rows(mask, x, j, i, k);
        });
    info = ((pivot.value == 0) & (info == 0)) ? make_index<Lane>(j + 1) : info;
    is_invalid |= is_invalid_pivot(a(j, j), input(j, j));
    const Divisor<Lane> divisor(a(j, j));
    for (Offset i = j + 1; i < rows; ++i) {
      const Lane factor = divisor.divide(a(i, j));
      for (Offset c = j + 1; c < columns; ++c)
        a(i, c) = multiply_subtract(a(i, c), factor, a(j, c));
      for (Offset c = 0; c < k; ++c) x(i, c) = multiply_subtract(x(i, c), factor, x(j, c));
    }
  }

  for (Offset i = n - 1; i >= 0; --i) {
    const Divisor<Lane> divisor(a(i, i));
    for (Offset c = 0; c < k; ++c) {
      Lane residual = x(i, c);
      for (Offset j = select_min(i + above, n - 1); j > i; --j)
        residual = multiply_subtract(residual, a(i, j), x(j, c));
      x(i, c) = divisor.divide(residual);
    }
  }
  fill_nan_on_failure<SingleThread<1>>((info != 0) | is_invalid, x, n, k);
  return info;
}

// A Hermitian positive definite band of m diagonals. The transpose of an upper band is the lower
// band of the conjugate matrix, whose factor is the transpose of the upper factor.
template <class Lane>
class DefiniteBand {
 public:
  JAXSHIM_INLINE DefiniteBand(Matrix<Lane> ab, Offset m, Offset n, bool lower)
      : ab_(ab),
        l_(lower ? view_band_as_dense(ab, 0) : view_band_as_dense(ab, m - 1).transposed()),
        m_(m),
        n_(n),
        lower_(lower) {}

  // Left-looking Cholesky factorization. Invariant: columns before j hold L, and the others the
  // input. Returns the 1-based index of the first non-positive pivot, in which case the band is
  // NaN.
  JAXSHIM_ROUTINE IndexOf<Lane> factor() const {
    IndexOf<Lane> info{};
    for (Offset j = 0; j < n_; ++j) {
      RealOf<Lane> pivot = real_part(l_(j, j));
      for (Offset k = get_first_column(j); k < j; ++k) pivot -= squared_modulus(l_(j, k));
      info = ((!(pivot > 0)) & (info == 0)) ? make_index<Lane>(j + 1) : info;
      const RealOf<Lane> root = square_root(pivot), inverse_root = 1 / root;
      l_(j, j) = from_real<Lane>(root);
      for (Offset i = j + 1; i < select_min(j + m_, n_); ++i) {
        Lane x = l_(i, j);
        for (Offset k = get_first_column(i); k < j; ++k)
          x = multiply_subtract(x, l_(i, k), conjugate(l_(j, k)));
        l_(i, j) = x * inverse_root;
      }
    }
    for (Offset d = 1; d < m_; ++d) {  // the corner of `ab` outside the matrix
      for (Offset j = 0; j < select_min(d, n_); ++j)
        (lower_ ? ab_(d, n_ - 1 - j) : ab_(m_ - 1 - d, j)) = Lane{};
    }
    fill_nan_on_failure<SingleThread<1>>(info != 0, ab_, m_, n_);
    return info;
  }

  // Overwrites the n x k right-hand sides `x` by the solution. The band must hold the factor.
  JAXSHIM_ROUTINE void solve(Matrix<Lane> x, Offset k) const {
    const Mirror to_l{!lower_}, to_adjoint{lower_};
    for (Offset c = 0; c < k; ++c) {
      for (Offset i = 0; i < n_; ++i) {
        Lane residual = x(i, c);
        for (Offset j = get_first_column(i); j < i; ++j)
          residual = multiply_subtract(residual, to_l(l_(i, j)), x(j, c));
        x(i, c) = divide_by_diagonal(residual, i);
      }
      for (Offset i = n_ - 1; i >= 0; --i) {
        Lane residual = x(i, c);
        for (Offset j = select_min(i + m_, n_) - 1; j > i; --j)
          residual = multiply_subtract(residual, to_adjoint(l_(j, i)), x(j, c));
        x(i, c) = divide_by_diagonal(residual, i);
      }
    }
  }

 private:
  JAXSHIM_INLINE Offset get_first_column(Offset row) const { return row - select_min(row, m_ - 1); }
  JAXSHIM_INLINE Lane divide_by_diagonal(Lane x, Offset i) const {
    const RealOf<Lane> root = real_part(l_(i, i));
    return Traits<Lane>::from_parts(real_part(x) / root, imaginary_part(x) / root);
  }

  Matrix<Lane> ab_, l_;
  Offset m_, n_;
  bool lower_;
};

}  // namespace JAXSHIM_BUILD
