// Bunch and Kaufman's factorization of a symmetric or Hermitian matrix, stored as by LAPACK's
// sytrf: A = (P₁ L₁ P₂ L₂ ...) D (...)ᴴ, where D has blocks of order 1 and 2.
//
// Every lane visits every column. A lane with a 2 x 2 pivot eliminates both of its columns at the
// first, and skips the second.
#pragma once

#include "jaxshim/kernels/pivoting.h"

namespace JAXSHIM_BUILD {

// An upper triangle is treated as the lower triangle of the matrix with both axes reversed.
// `pivots[k]` is the row that row k was swapped with. For a 2 x 2 pivot, both entries are -1 - p,
// where p is the row that its second row was swapped with.
template <class Lane, class Team = SingleThread<1>>
class Indefinite {
  using Real = RealOf<Lane>;
  using Index = IndexOf<Lane>;
  using Mask = MaskOf<Lane>;

 public:
  JAXSHIM_INLINE Indefinite(Matrix<Lane> a, Offset n, Index* pivots, bool lower, bool is_hermitian)
      : a_(lower ? a : a.flip_axes(n)),
        n_(n),
        pivots_(pivots),
        lower_(lower),
        mirror_{is_hermitian} {}

  // Returns the 1-based index of the first zero pivot. `columns` is scratch of 2 n entries.
  // Invariant: the columns before k are final, and the others hold the Schur complement.
  JAXSHIM_ROUTINE Index factor(Lane* columns) const {
    Index info{}, code{};
    Mask is_pair{};
    parallel_for<Team>(
        0, n_, [&](Offset k) JAXSHIM_LAMBDA { a_(k, k) = mirror_.project_diagonal(a_(k, k)); });
    Team::sync();
    for (Offset k = 0; k < n_; ++k) {
      const Mask is_skipped = is_pair;
      const Index row = choose_pivot(k, is_skipped, is_pair);
      code = is_skipped ? code : is_pair ? -1 - map_lane_indices(row) : map_lane_indices(row);
      if (Team::get_thread_rank() == 0) pivots_[map_index(k)] = code;
      Team::sync();
      for_each_selected_index<Lane>(row, k + 1, n_, [&](Offset i, Mask mask) JAXSHIM_LAMBDA {
        if (any(mask & !is_pair))
          swap_symmetrically<Team>(mask & !is_pair, a_, n_, k, k, i, mirror_);
        if (i > k + 1 && any(mask & is_pair))
          swap_symmetrically<Team>(mask & is_pair, a_, n_, k, k + 1, i, mirror_);
      });
      Team::sync();
      const Mask is_zero = (magnitude(a_(k, k)) == 0) & !is_pair & !is_skipped;
      info = (is_zero & (info == 0)) ? make_index<Lane>(map_index(k) + 1) : info;
      if (k + 1 < n_) eliminate(k, is_skipped, is_pair, columns, columns + n_);
    }
    clear_above_diagonal<Team>(a_, n_);
    Team::sync();
    return info;
  }

  // Overwrites the n x r right-hand sides `x` by the solution. `pair_starts` is scratch of n masks.
  JAXSHIM_ROUTINE void solve(Matrix<Lane> x, Offset r, Mask* pair_starts) const {
    find_pairs(pair_starts);
    parallel_for_columns<Team>(lower_ ? x : x.flip_rows(n_), r,
                               [&](Matrix<Lane> part, Offset count)
                                   JAXSHIM_LAMBDA { substitute(part, count, pair_starts); });
  }

  // Writes the product of the factors left of D to `l`, D to `d`, and the row permutation that
  // makes `l` triangular to `order`.
  JAXSHIM_ROUTINE void unpack(Matrix<Lane> l, Matrix<Lane> d, Index* order,
                              Mask* pair_starts) const {
    if (!lower_) l = l.flip_axes(n_), d = d.flip_axes(n_);
    const Matrix<Index> rows{order + map_index(0), lower_ ? 1 : -1, 0};
    find_pairs(pair_starts);
    parallel_for<Team>(0, n_, [&](Offset i) JAXSHIM_LAMBDA {
      order[i] = make_index<Lane>(i);
      for (Offset j = 0; j < i; ++j)
        l(i, j) = get_multiplier(i, j, pair_starts), l(j, i) = d(j, i) = d(i, j) = Lane{};
      l(i, i) = make_one<Lane>(), d(i, i) = a_(i, i);
      if (i == 0) return;
      d(i, i - 1) = select_if(pair_starts[i - 1], a_(i, i - 1), Lane{});
      d(i - 1, i) = select_if(pair_starts[i - 1], mirror_(a_(i, i - 1)), Lane{});
    });
    Team::sync();
    if (Team::get_thread_rank() == 0) {
      for (Offset k = 0; k < n_; ++k) apply_interchange(k, pair_starts, rows, 1);
      for (Offset k = n_ - 1; k >= 0; --k) apply_interchange(k, pair_starts, l.slice(0, k), n_ - k);
    }
    Team::sync();
  }

 private:
  // Divides a row by the block of D at k. A 2 x 2 block is first scaled by its off-diagonal entry,
  // after which its determinant is between -1.42 and -0.58.
  class Block {
   public:
    JAXSHIM_INLINE Block(const Indefinite& f, Offset k, Mask is_pair) : is_pair_(is_pair) {
      const Offset next = select_min(k + 1, f.n_ - 1);
      first_divisor_ = Divisor<Lane>(select_if(is_pair, f.a_(next, k), f.a_(k, k)));
      second_divisor_ =
          Divisor<Lane>(select_if(is_pair, f.mirror_(f.a_(next, k)), make_one<Lane>()));
      const Lane p = first_divisor_.divide(f.a_(k, k)),
                 q = second_divisor_.divide(f.a_(next, next));
      scale_ = Divisor<Lane>(p * q - make_one<Lane>()).divide(make_one<Lane>());
      p_ = p * scale_, q_ = q * scale_;
    }
    JAXSHIM_INLINE void divide(Lane& first, Lane& second) const {
      const Lane u = first_divisor_.divide(first), v = second_divisor_.divide(second);
      first = select_if(is_pair_, multiply_subtract(u * q_, v, scale_), u);
      second = select_if(is_pair_, multiply_subtract(v * p_, u, scale_), Lane{});
    }

   private:
    Mask is_pair_;
    Divisor<Lane> first_divisor_, second_divisor_;
    Lane p_, q_, scale_;
  };

  JAXSHIM_INLINE Offset map_index(Offset i) const { return lower_ ? i : n_ - 1 - i; }
  JAXSHIM_INLINE Index map_lane_indices(Index i) const {
    return lower_ ? i : make_index<Lane>(n_ - 1) - i;
  }

  JAXSHIM_INLINE void substitute(Matrix<Lane> x, Offset r, const Mask* pair_starts) const {
    for (Offset k = 0; k < n_; ++k) {
      apply_interchange(k, pair_starts, x, r);
      for (Offset i = k + 1; i < n_; ++i) {
        const Lane factor = get_multiplier(i, k, pair_starts);
        for (Offset c = 0; c < r; ++c) x(i, c) = multiply_subtract(x(i, c), factor, x(k, c));
      }
    }
    for (Offset k = 0; k < n_; ++k) {
      const Offset next = select_min(k + 1, n_ - 1);
      const Mask is_skipped = k > 0 ? pair_starts[k - 1] : Mask{};
      const Block block(*this, k, pair_starts[k]);
      for (Offset c = 0; c < r; ++c) {
        Lane first = mirror_(x(k, c)), second = mirror_(x(next, c));
        block.divide(first, second);  // D⁻¹ x = mirror(mirror(x) D⁻¹)
        x(next, c) = select_if(pair_starts[k], mirror_(second), x(next, c));
        x(k, c) = select_if(is_skipped, x(k, c), mirror_(first));
      }
    }
    for (Offset k = n_ - 1; k >= 0; --k) {
      for (Offset i = k + 1; i < n_; ++i) {
        const Lane factor = mirror_(get_multiplier(i, k, pair_starts));
        for (Offset c = 0; c < r; ++c) x(k, c) = multiply_subtract(x(k, c), factor, x(i, c));
      }
      apply_interchange(k, pair_starts, x, r);
    }
  }

  // Returns the row to swap with row k, or with row k + 1 if it sets `is_pair`.
  JAXSHIM_INLINE Index choose_pivot(Offset k, Mask is_skipped, Mask& is_pair) const {
    // (1 + √17) / 8 minimizes the bound on element growth.
    constexpr ElementOf<Lane> kAlpha = 0.6403882032022076;
    is_pair = Mask{};
    if (k + 1 == n_) return make_index<Lane>(k);
    const ArgMax<Lane, Team> below(k + 1, n_,
                                   [&](Offset i) JAXSHIM_LAMBDA { return magnitude(a_(i, k)); });
    const Real diagonal_size = magnitude(a_(k, k));
    const Mask is_small = (diagonal_size < kAlpha * below.value) & !is_skipped;
    Real row_max{}, diagonal{};
    const Index candidate = is_small ? below.index : make_index<Lane>(k);
    for_each_selected_index<Lane>(candidate, k + 1, n_, [&](Offset i, Mask mask) JAXSHIM_LAMBDA {
      Real largest{};
      for (Offset j = k; j < i; ++j) largest = select_max(largest, magnitude(a_(i, j)));
      for (Offset j = i + 1; j < n_; ++j) largest = select_max(largest, magnitude(a_(j, i)));
      row_max = mask ? largest : row_max, diagonal = mask ? magnitude(a_(i, i)) : diagonal;
    });
    const Mask needs_swap =
        is_small &
        ((diagonal_size == 0) | (diagonal_size < kAlpha * below.value * (below.value / row_max)));
    is_pair = needs_swap & (diagonal < kAlpha * row_max);
    return needs_swap ? candidate : make_index<Lane>(k);
  }

  // Subtracts W D⁻¹ Wᴴ from the trailing matrix. The columns `w1` and `w2` of W are zero in the
  // lanes that do not eliminate them.
  JAXSHIM_INLINE void eliminate(Offset k, Mask is_skipped, Mask is_pair, Lane* w1, Lane* w2) const {
    const Block block(*this, k, is_pair);
    is_skipped |= (magnitude(a_(k, k)) == 0) & !is_pair;  // the column is already zero
    parallel_for<Team>(k + 1, n_, [&](Offset i) JAXSHIM_LAMBDA {
      w1[i] = select_if(is_skipped, Lane{}, a_(i, k)),
      w2[i] = select_if(is_pair, a_(i, k + 1), Lane{});
    });
    Team::sync();
    // Vector lanes write back unchanged values. A thread must not, since that would race with
    // another thread's update.
    constexpr bool kHasLanes = kWidth<Lane> > 1;
    parallel_for<Team>(k + 1, n_, [&](Offset j) JAXSHIM_LAMBDA {
      const Mask is_unchanged = j == k + 1 ? is_skipped | is_pair : is_skipped;
      if (!kHasLanes && any(is_unchanged)) return;
      Lane first = w1[j], second = w2[j];
      block.divide(first, second);
      a_(j, k) = select_if(is_unchanged, a_(j, k), first);
      if (j > k + 1 && (kHasLanes || any(is_pair))) {
        a_(j, k + 1) = select_if(is_pair, second, a_(j, k + 1));
      }
      first = mirror_(select_if(is_unchanged, Lane{}, first)),
      second = mirror_(select_if(is_unchanged, Lane{}, second));
      for (Offset i = n_ - 1; i >= j; --i)
        a_(i, j) = multiply_subtract(multiply_subtract(a_(i, j), w1[i], first), w2[i], second);
      a_(j, j) = mirror_.project_diagonal(a_(j, j));
    });
    Team::sync();
  }

  JAXSHIM_INLINE void find_pairs(Mask* pair_starts) const {
    if (Team::get_thread_rank() == 0) {
      for (Offset k = 0; k + 1 < n_; ++k)
        pair_starts[k] = (pivots_[map_index(k)] < 0) & !(k > 0 ? pair_starts[k - 1] : Mask{});
      pair_starts[n_ - 1] = Mask{};
    }
    Team::sync();
  }

  JAXSHIM_INLINE Lane get_multiplier(Offset i, Offset k, const Mask* pair_starts) const {
    return i == k + 1 ? select_if(pair_starts[k], Lane{}, a_(i, k)) : a_(i, k);
  }

  // Applies to `x` the row interchange of the block that starts at k. A pivot index out of range is
  // skipped.
  template <class Entry>
  JAXSHIM_INLINE void apply_interchange(Offset k, const Mask* pair_starts, Matrix<Entry> x,
                                        Offset r) const {
    const Index code = pivots_[map_index(k)];
    const Index row = map_lane_indices(pair_starts[k] ? -1 - code
                                       : code < 0     ? make_index<Lane>(map_index(k))
                                                      : code);
    for_each_selected_index<Lane>(row, k + 1, n_, [&](Offset i, Mask mask) JAXSHIM_LAMBDA {
      swap_rows(mask & !pair_starts[k], x, k, i, r),
          swap_rows(mask & pair_starts[k], x, k + 1, i, r);
    });
  }

  Matrix<Lane> a_;
  Offset n_;
  Index* pivots_;
  bool lower_;
  Mirror mirror_;
};

}  // namespace JAXSHIM_BUILD
