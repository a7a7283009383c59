// Solves A X + X B = C, or A X B - X = C, for Schur forms A and B, by the Bartels-Stewart
// algorithm.
//
// X is computed in blocks of up to 2 x 2, from left to right and from the bottom up, each when the
// loop reaches its top right entry. Invariant: the blocks so far hold X, and the others C. Every
// lane visits every entry. A lane whose block has one row or column duplicates it, with a zero
// right-hand side.
#pragma once

#include "jaxshim/kernels/pivoting.h"

namespace JAXSHIM_BUILD {

// Gaussian elimination with partial pivoting on the first N unknowns of `s`, whose last column
// holds the right-hand side and receives the solution. Returns the magnitude of the smallest pivot.
template <int N, int Size, class Lane>
JAXSHIM_INLINE RealOf<Lane> solve_small_system(Lane (&s)[Size][Size + 1]) {
  RealOf<Lane> min_pivot{};
  Divisor<Lane> pivots[N];
  JAXSHIM_UNROLL for (int j = 0; j < N; ++j) {
    JAXSHIM_UNROLL for (int i = j + 1; i < N; ++i) {
      const auto is_larger = magnitude(s[i][j]) > magnitude(s[j][j]);
      JAXSHIM_UNROLL for (int c = j; c <= Size; ++c) exchange_if(is_larger, s[j][c], s[i][c]);
    }
    if (j == 0) min_pivot = magnitude(s[0][0]);
    min_pivot = magnitude(s[j][j]) < min_pivot ? magnitude(s[j][j]) : min_pivot;
    pivots[j] = Divisor<Lane>(s[j][j]);
    JAXSHIM_UNROLL for (int i = j + 1; i < N; ++i) {
      const Lane factor = pivots[j].divide(s[i][j]);
      JAXSHIM_UNROLL for (int c = j + 1; c <= Size; ++c) s[i][c] =
          multiply_subtract(s[i][c], factor, s[j][c]);
    }
  }
  JAXSHIM_UNROLL for (int j = N - 1; j >= 0; --j) {
    // An infinite pivot would give a finite, wrong solution.
    s[j][Size] = pivots[j].divide(s[j][Size]) + from_real<Lane>(propagate_nonfinite(s[j][j]));
    JAXSHIM_UNROLL for (int i = 0; i < j; ++i) s[i][Size] =
        multiply_subtract(s[i][Size], s[i][j], s[j][Size]);
  }
  return min_pivot;
}

template <class Lane>
class Sylvester {
  using Real = RealOf<Lane>;
  using Mask = MaskOf<Lane>;
  static constexpr int kSide = Traits<Lane>::is_complex ? 1 : 2, kSize = kSide * kSide;
  using Block = Lane[kSide][kSide];

 public:
  // `scratch` has 2 m entries. `a` and `b` may be conjugated in place.
  JAXSHIM_INLINE Sylvester(Matrix<Lane> a, Offset m, bool trans_a, Matrix<Lane> b, Offset n,
                           bool trans_b, Matrix<Lane> x, bool is_discrete, Lane* scratch)
      : a_(a), b_(b), x_(x), z_{scratch, 2, 1}, m_(m), n_(n), is_discrete_(is_discrete) {
    // An adjoint is a Schur form too, once its axes are reversed.
    if (trans_a)
      conjugate_in_place<SingleThread<1>>(a, m, m), a_ = a.transposed().flip_axes(m),
                                                    x_ = x_.flip_rows(m);
    if (trans_b)
      conjugate_in_place<SingleThread<1>>(b, n, n), b_ = b.transposed().flip_axes(n),
                                                    x_ = x_.transposed().flip_rows(n).transposed();
  }

  // Returns 1 if the equation is singular to working precision, or -1 for NaN or Inf in A or B. In
  // both cases X is NaN.
  JAXSHIM_ROUTINE IndexOf<Lane> solve() const {
    const Real relative_error = make_constant<Real>(Limits<Real>::ulp * (m_ > n_ ? m_ : n_));
    const Real a_error = find_max_entry(a_, m_) * relative_error,
               b_error = find_max_entry(b_, n_) * relative_error;
    Mask is_singular{}, is_left{};
    for (Offset j = 0; j < n_; ++j) {
      const Mask is_right = is_left;
      is_left = j + 1 < n_ ? has_subdiagonal_entry(b_, j + 1) & !is_right : Mask{};
      Mask is_bottom{};
      for (Offset i = m_ - 1; i >= 0 && any(!is_left); --i) {
        const Mask is_top = is_bottom;
        is_bottom = i > 0 ? has_subdiagonal_entry(a_, i) & !is_top : Mask{};
        const Mask is_active = !(is_left | is_bottom);
        if (!any(is_active)) continue;
        // A bound on the perturbation of a pivot by rounding errors in the eigenvalues.
        const Real pivot_tolerance =
            is_discrete_ ? a_error * magnitude(b_(j, j)) + b_error * magnitude(a_(i, i))
                         : select_max(a_error, b_error);
        is_singular |=
            is_active & (solve_block(i, j, is_top, is_right, is_active) <= pivot_tolerance);
      }
    }
    const Mask is_nonfinite = a_error + b_error != a_error + b_error;
    fill_nan_on_failure<SingleThread<1>>(is_singular | is_nonfinite, x_, m_, n_);
    return is_nonfinite  ? make_index<Lane>(-1)
           : is_singular ? make_index<Lane>(1)
                         : make_index<Lane>(0);
  }

 private:
  static JAXSHIM_INLINE Mask has_subdiagonal_entry(Matrix<Lane> t, Offset i) {
    return kSide == 2 ? magnitude(t(i, i - 1)) != 0 : Mask{};
  }

  static JAXSHIM_INLINE Real find_max_entry(Matrix<Lane> t, Offset n) {
    Real largest{};
    for (Offset i = 0; i < n; ++i) {
      for (Offset j = i - select_min(i, kSide - 1); j < n; ++j)
        largest = update_max_component(largest, t(i, j));
    }
    return largest;
  }

  template <class Body>
  static JAXSHIM_INLINE void for_each_in_block(Body body) {
    JAXSHIM_UNROLL for (int r = 0; r < kSide; ++r) {
      JAXSHIM_UNROLL for (int c = 0; c < kSide; ++c) body(r, c);
    }
  }

  // Solves the block with rows i and i + 1 and columns j and j - 1. `z_` holds the factor that A
  // multiplies in those columns: X, or X B. Returns the magnitude of the smallest pivot.
  JAXSHIM_INLINE Real solve_block(Offset i, Offset j, Mask is_top, Mask is_right,
                                  Mask is_active) const {
    const Offset rows[2] = {i, select_min(i + 1, m_ - 1)}, columns[2] = {j, j - select_min(j, 1)};
    const auto has_entry = [&](int r, int c) JAXSHIM_LAMBDA {
      return Mask((r ? is_top : is_active) & (c ? is_right : is_active) & is_active);
    };
    Block a, b, minus_xb{}, residual;  // `minus_xb` is minus the known part of X B
    for_each_in_block([&](int r, int c) JAXSHIM_LAMBDA {
      a[r][c] = r + c == 0 ? a_(i, i)
                           : select_if(is_top, a_(rows[r], rows[c]), r == c ? a_(i, i) : Lane{});
      b[r][c] = r + c == 0
                    ? b_(j, j)
                    : select_if(is_right, b_(columns[r], columns[c]), r == c ? b_(j, j) : Lane{});
      residual[r][c] = x_(rows[r], columns[c]);
    });
    const auto add_column = [&](Offset l) JAXSHIM_LAMBDA {
      for_each_in_block([&](int r, int c) JAXSHIM_LAMBDA {
        const Lane sum = multiply_subtract(minus_xb[r][c], x_(rows[r], l), b_(l, columns[c]));
        minus_xb[r][c] = l + 1 < j ? sum : select_if(is_right, minus_xb[r][c], sum);
      });
    };
    const auto add_row = [&](Offset k) JAXSHIM_LAMBDA {
      for_each_in_block([&](int r, int c) JAXSHIM_LAMBDA {
        const Lane sum = multiply_subtract(residual[r][c], a_(rows[r], k), z_(k, c));
        residual[r][c] = k > i + 1 ? sum : select_if(is_top, residual[r][c], sum);
      });
    };
    for (Offset l = 0; l + 1 < j; ++l) add_column(l);
    if (j > 0) add_column(j - 1);
    for (Offset k = m_ - 1; k > i + 1; --k) add_row(k);
    if (i + 1 < m_) add_row(i + 1);
    for_each_in_block([&](int r, int c) JAXSHIM_LAMBDA {
      minus_xb[r][c] = select_if(has_entry(r, c), minus_xb[r][c], Lane{});
    });

    Lane system[kSize][kSize + 1];
    for_each_in_block([&](int r, int c) JAXSHIM_LAMBDA {
      Lane* const equation = system[r * kSide + c];
      Lane rhs = is_discrete_ ? residual[r][c] : residual[r][c] + minus_xb[r][c];
      for_each_in_block([&](int k, int l) JAXSHIM_LAMBDA {
        const Lane sum = (l == c ? a[r][k] : Lane{}) + (k == r ? b[l][c] : Lane{});
        const Lane product =
            -multiply_subtract(k == r && l == c ? make_one<Lane>() : Lane{}, a[r][k], b[l][c]);
        equation[k * kSide + l] = is_discrete_ ? product : sum;
        if (is_discrete_ && l == c) rhs = multiply_subtract(rhs, -a[r][k], minus_xb[k][c]);
      });
      equation[kSize] = select_if(has_entry(r, c), rhs, Lane{});
    });
    const bool is_single = kWidth<Lane> == 1 && !any(is_top | is_right);
    const Real min_pivot =
        is_single ? solve_small_system<1>(system) : solve_small_system<kSize>(system);

    for_each_in_block([&](int r, int c) JAXSHIM_LAMBDA {
      Lane z = system[r * kSide + c][kSize];
      x_(rows[r], columns[c]) = select_if(has_entry(r, c), z, x_(rows[r], columns[c]));
      if (is_discrete_) {
        z = -minus_xb[r][c];
        JAXSHIM_UNROLL for (int l = 0; l < kSide; ++l) z =
            multiply_subtract(z, -system[r * kSide + l][kSize], b[l][c]);
      }
      z_(rows[r], c) = r == 0 ? z : select_if(is_top, z, z_(rows[r], c));
    });
    return min_pivot;
  }

  Matrix<Lane> a_, b_, x_, z_;
  Offset m_, n_;
  bool is_discrete_;
};

}  // namespace JAXSHIM_BUILD
