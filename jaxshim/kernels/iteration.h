// The shared control flow of the implicit QR iteration on a tridiagonal or bidiagonal matrix, with
// diagonal d and off-diagonal e. Both have n entries, and e[n - 1] is zero.
//
// An off-diagonal entry is deflated only if that preserves the relative accuracy of small values. 2
// x 2 blocks are deferred to the end, and solved in closed form.
//
// Each matrix sweeps its own last unreduced block. Outside that block, and after convergence, its
// rotations are the identity and change no value. Every sum with a product is an explicit
// `multiply_add`, so that all copies of an unrolled loop round identically. A matrix's result is
// therefore independent of the matrices that run in lockstep with it.
#pragma once

#include "jaxshim/kernels/scaling.h"

namespace JAXSHIM_BUILD {

constexpr int kSweepsPerRow = 30;  // LAPACK's limit; two or three are typical
// The bulge can underflow at tiny entries between large ones, so that the shift never reaches the
// end of the block. After this many sweeps per row, deflation is relative to the norm.
constexpr int kStrictSweepsPerRow = 10;

// The Givens rotation that maps (x, y) to (`rotate_first(x, y)`, `rotate_second(x, y)`).
template <class Real>
struct Rotation {
  Real c, s;

  JAXSHIM_INLINE Real rotate_first(Real x, Real y) const { return multiply_add(c, x, s * y); }
  JAXSHIM_INLINE Real rotate_second(Real x, Real y) const { return multiply_add(c, y, -(s * x)); }
  JAXSHIM_INLINE Complex<Real> rotate_first(Complex<Real> x, Complex<Real> y) const {
    return {rotate_first(x.re, y.re), rotate_first(x.im, y.im)};
  }
  JAXSHIM_INLINE Complex<Real> rotate_second(Complex<Real> x, Complex<Real> y) const {
    return {rotate_second(x.re, y.re), rotate_second(x.im, y.im)};
  }
};

// Returns the rotation that annihilates `y`. If the squares underflow, both `x` and `y` are
// negligible, and it is the identity.
template <class Real, class Mask>
JAXSHIM_INLINE Rotation<Real> make_generic_rotation(Real x, Real y, Mask is_active) {
  const Real squares = multiply_add(x, x, y * y), reciprocal = reciprocal_root(squares);
  const auto is_nontrivial = is_active & (squares >= Limits<Real>::tiny);
  return {is_nontrivial ? x * reciprocal : make_constant<Real>(1),
          is_nontrivial ? y * reciprocal : Real{}};
}

// Calls `make_generic_rotation`, unless a platform specializes it.
template <class Real, class Mask>
JAXSHIM_INLINE Rotation<Real> make_rotation(Real x, Real y, Mask is_active) {
  return make_generic_rotation(x, y, is_active);
}

// Applies `rotations[j]` to vectors j and j + 1, for each j in [0, last) in order.
template <class Team, class Lane>
JAXSHIM_ROUTINE void rotate(Vectors<Lane> vectors, const Rotation<RealOf<Lane>>* rotations,
                            Offset last) {
  const Matrix<Lane> rows = vectors.columns.transposed();
  parallel_for_strips<Team, Lane>(vectors.length, [&](Offset first, auto zeros) JAXSHIM_LAMBDA {
    using Row = decltype(zeros);
    struct Step {
      Rotation<RealOf<Lane>> rotation;
      Row next;
    };
    Row carried = Row::load(rows, 0, first);
    run_pipelined<Team>(
        0, last,
        [&](Offset j) JAXSHIM_LAMBDA { return Step{rotations[j], Row::load(rows, j + 1, first)}; },
        [&](Offset j, const Step& step) JAXSHIM_LAMBDA {
          const auto &x = carried.entries, &y = step.next.entries;
          Row::generate([&](int k) JAXSHIM_LAMBDA {
            return step.rotation.rotate_first(x[k], y[k]);
          }).store(rows, j, first);
          carried = Row::generate(
              [&](int k) JAXSHIM_LAMBDA { return step.rotation.rotate_second(x[k], y[k]); });
        });
    carried.store(rows, last, first);
  });
}

// Accumulates rotations into the first n vectors. A specialization may keep the vectors in
// registers until `finish`.
template <class Team, class Lane, bool = Team::kTileInRegisters>
struct RotationAccumulator {
  Vectors<Lane> vectors;
  Offset n;

  JAXSHIM_INLINE void apply(const Rotation<RealOf<Lane>>* rotations, Offset last) const {
    rotate<Team>(vectors, rotations, last);
  }
  JAXSHIM_INLINE void finish() const {}
};

// Applies rotation j of a sweep to `vectors` immediately, or stores it in `deferred` for `rotate`.
// A sweep calls this after starting the next rotation, so that it overlaps that square root's
// latency.
template <class Team, class Lane, class Real>
JAXSHIM_INLINE void apply_or_defer_rotation(Rotation<Real> rotation, Offset j,
                                            Vectors<Lane> vectors, Rotation<Real>* deferred) {
  if constexpr (Team::kRotatesInSweep) {
    const Matrix<Lane> pair = vectors.columns.slice(0, j);
    JAXSHIM_UNROLL_BY_FOUR for (Offset i = 0; i < vectors.length; ++i) {
      const Lane x = pair(i, 0), y = pair(i, 1);
      pair(i, 0) = rotation.rotate_first(x, y), pair(i, 1) = rotation.rotate_second(x, y);
    }
  } else {
    deferred[j] = rotation;
  }
}

// An unreduced block: rows `start` to `end`, inclusive. `end` is 0 if there is none.
template <class Real>
struct Block {
  IndexOf<Real> start, end;
  Real above, off_diagonal, bottom;  // d[end - 1], e[end - 1], d[end]
  Real largest, inverse_norm;        // estimates, for a bidiagonal block only

  JAXSHIM_INLINE auto is_start_row(Offset i) const {
    return (start == make_index<Real>(i)) & (end > start);
  }
  JAXSHIM_INLINE auto contains_off_diagonal(Offset i) const {
    return (start <= make_index<Real>(i)) & (make_index<Real>(i) < end);
  }
};

// Zeroes the negligible off-diagonal entries before `end`, which is at most `last`, and returns the
// last unreduced block there with more than two rows. `Test` is the deflation criterion, which is
// evaluated from the first row down.
template <class Test, class Real>
JAXSHIM_INLINE Block<Real> find_block(const Real* d, Real* e, Offset last, IndexOf<Real> end,
                                      ElementOf<Real> floor) {
  const Real one = make_constant<Real>(1);
  Block<Real> block{{}, {}, one, one, one, one, one};
  IndexOf<Real> start{};
  Real above = d[0];
  Test test(above);
  for (Offset i = 0; i < last; ++i) {
    const Real off_diagonal = e[i], below = d[i + 1];
    const IndexOf<Real> next = make_index<Real>(i + 1);
    const auto is_inside = next <= end;
    const auto keeps_entry = test.is_significant(above, off_diagonal, below, e[i + 1], floor);
    e[i] = (is_inside & !keeps_entry) ? Real{} : off_diagonal;
    start = keeps_entry ? start : next;
    const auto is_long = is_inside & (next - start >= 2);
    block = {is_long ? start : block.start,
             is_long ? next : block.end,
             is_long ? above : block.above,
             is_long ? off_diagonal : block.off_diagonal,
             is_long ? below : block.bottom,
             is_long ? test.largest : block.largest,
             is_long ? test.inverse_norm : block.inverse_norm};
    above = below;
  }
  return block;
}

// While an unreduced block has more than two rows, one thread calls `sweep(block, last)`, and then
// all threads call `apply(last)`, unless the sweep has applied its rotations. No block ends after
// row `last`. The 2 x 2 blocks are then solved by `solve_pair(i, is_pair)`, in parallel over i in
// [0, last), and `apply(last)`. Returns the number of unconverged rows.
template <class Team, class Test, class Real, class Sweep, class SolvePair, class Apply>
JAXSHIM_INLINE IndexOf<Real> run_qr_iteration(const Real* d, Real* e, Offset n, Sweep sweep,
                                              SolvePair solve_pair, Apply apply) {
  using Range = Limits<Real>;
  constexpr bool kAllSearch = Team::kTileInRegisters && Test::kIsLocal;
  const bool is_leader = Team::get_thread_rank() == 0;
  Offset sweeps = 0;
  Block<Real> block{{}, is_leader || kAllSearch ? make_index<Real>(n - 1) : IndexOf<Real>{}};
  const auto search = [&](Offset last) JAXSHIM_LAMBDA {
    const bool is_strict = sweeps < kStrictSweepsPerRow * n;
    const auto floor = is_strict ? Range::floor : Range::ceiling * Range::ulp * Range::ulp;
    if constexpr (kAllSearch) {
      block = Team::template find_block<Test>(d, e, last, block.end, floor);
    } else if (is_leader) {
      block = find_block<Test>(d, e, last, block.end, floor);
    }
  };
  search(n - 1);
  // If this loop is unrolled, its inner loops have constant bounds.
  JAXSHIM_TEAM_LOOP for (Offset last = n - 1; last > 1; --last) {
    JAXSHIM_ROLLED while (sweeps < kSweepsPerRow * n &&
                          Team::vote_any(block.end >= make_index<Real>(last))) {
      ++sweeps;
      if (is_leader) sweep(block, last);
      search(last);
      Team::sync();
      if constexpr (!Team::kRotatesInSweep) apply(last);
      Team::sync();
    }
  }
  Team::sync();

  IndexOf<Real> unconverged{};
  for (Offset i = 0; i + 2 < n; ++i)
    unconverged = ((e[i] != 0) & (e[i + 1] != 0)) ? unconverged + 1 : unconverged;
  Offset last = n - 1;
  while (last > 0 && !Team::vote_any(e[last - 1] != 0)) --last;
  parallel_for<Team>(0, last, [&](Offset i) JAXSHIM_LAMBDA { solve_pair(i, e[i] != 0); });
  Team::sync();
  apply(last);
  Team::sync();
  return unconverged;
}

}  // namespace JAXSHIM_BUILD
