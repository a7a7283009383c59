// Singular value decomposition: Householder reduction to a real bidiagonal matrix, then
// the implicit QR iteration of Golub and Kahan, with Demmel and Kahan's unshifted sweep
// for a block that is ill-conditioned. The vectors are products of reflections and
// rotations, so they are orthonormal whatever the rank.
// Invariant: the scaled input equals Q B Pᵀ, for the current vectors Q and P and matrix B.
#pragma once

#include "jaxshim/kernels/grading.h"
#include "jaxshim/kernels/householder.h"
#include "jaxshim/kernels/iteration.h"

namespace JAXSHIM_BUILD {

// A sweep is shifted if the block's condition number is at most this times its number of rows,
// which is the order of LAPACK's threshold.
constexpr int kShiftedConditionPerRow = 32;

// Golub-Kahan bidiagonalization of `a`, with m >= n, into `d` and `e`. Each reflector is stored in
// the entries that it annihilates.
template <class Team, class Lane>
JAXSHIM_ROUTINE void bidiagonalize(Matrix<Lane> a, Offset m, Offset n, RealOf<Lane>* d,
                                   RealOf<Lane>* e, Lane* tau_q, Lane* tau_p) {
  const auto floor = make_constant<RealOf<Lane>>(Limits<RealOf<Lane>>::floor);
  JAXSHIM_TEAM_LOOP for (Offset j = 0; j < n; ++j) {
    const Reflector<Lane> left = annihilate_column<Team>(a.slice(j, j), m - j, n - j, floor);
    Reflector<Lane> right{};
    if (j + 1 < n)
      right = annihilate_column<Team>(a.slice(j, j + 1).transposed(), n - j - 1, m - j, floor);
    if (Team::get_thread_rank() == 0) {
      d[j] = left.beta, e[j] = right.beta, tau_q[j] = left.tau, tau_p[j] = right.tau;
    }
  }
  Team::sync();
}

// Demmel and Kahan's deflation criterion, which gives each singular value a small relative error.
// Invariant: `column` is the 1-norm of the last column of the inverse of the block so far.
template <class Real>
struct BidiagonalDeflationTest {
  static constexpr bool kIsLocal = false;
  Real largest, inverse_norm, column;

  JAXSHIM_INLINE explicit BidiagonalDeflationTest(Real first)
      : largest(absolute(first)),
        inverse_norm(approximate_reciprocal(largest)),
        column(inverse_norm) {}

  JAXSHIM_INLINE auto is_significant(Real, Real off_diagonal, Real below, Real next,
                                     ElementOf<Real> floor) {
    constexpr ElementOf<Real> kTolerance = 4 * Limits<Real>::ulp;
    const Real size = absolute(off_diagonal), relative_size = size * column,
               one = make_constant<Real>(1);
    const auto keeps_entry = (size > floor) & (relative_size > kTolerance) &
                             ((next != 0) | (size > absolute(below) * kTolerance));
    column = (keeps_entry ? relative_size + one : one) * approximate_reciprocal(absolute(below));
    inverse_norm = keeps_entry ? select_max(inverse_norm, column) : column;
    largest = select_max(absolute(below), keeps_entry ? select_max(largest, size) : Real{});
    return keeps_entry;
  }
};

// Returns the singular value of the trailing 2 x 2 submatrix of `block` that Wilkinson's rule
// selects.
template <class Real>
JAXSHIM_INLINE Real compute_singular_shift(const Block<Real>& block) {
  const Real f = absolute(block.above), h = absolute(block.bottom);
  const Real square = block.off_diagonal * block.off_diagonal;
  const Real largest = (square_root(multiply_add(f + h, f + h, square)) +
                        square_root(multiply_add(f - h, f - h, square))) /
                       2;
  return h * h <= multiply_add(f, f, square) ? f * h / largest : largest;
}

// One implicit QR sweep, which chases the bulge down `block`. A shift costs the small singular
// values as many digits as the block's condition number has, and cannot pass a zero on the
// diagonal. A zero-shift sweep has no subtraction, and so no cancellation.
template <class Team, class Real, class Lane>
JAXSHIM_ROUTINE void sweep_bidiagonal(const Block<Real>& block, Offset last, Real* d, Real* e,
                                      Vectors<Lane> q, Vectors<Lane> p,
                                      Rotation<Real>* left_rotations,
                                      Rotation<Real>* right_rotations) {
  const Real rows = Real(block.end - block.start + 1);
  const auto is_unshifted = block.largest * block.inverse_norm > rows * kShiftedConditionPerRow;
  const Real shift = compute_singular_shift(block),
             inverse_scale = approximate_reciprocal(block.largest);

  // (pivot, bulge) is the end of the previous row. The next right rotation annihilates y in (x, y),
  // which is parallel to it, but cannot vanish in a zero-shift sweep.
  Real top = d[0], off_diagonal = e[0], pivot{}, bulge{}, x{}, y{};
  Rotation<Real> left{};
  JAXSHIM_TEAM_LOOP for (Offset i = 0; i < last; ++i) {
    const auto starts = block.is_start_row(i), is_active = block.contains_off_diagonal(i);
    x = starts ? (is_unshifted ? top : (top - shift) * ((top + shift) * inverse_scale)) : x;
    y = starts ? (is_unshifted ? off_diagonal : off_diagonal * (top * inverse_scale)) : y;
    const Rotation<Real> right = make_rotation(x, y, is_active);
    if (i > 0) e[i - 1] = starts ? Real{} : right.rotate_first(pivot, bulge);
    pivot = right.rotate_first(top, off_diagonal);
    off_diagonal = (is_active & is_unshifted) ? Real{} : right.rotate_second(top, off_diagonal);
    bulge = right.s * d[i + 1];
    const Real below = right.c * d[i + 1], next = e[i + 1];
    if (i > 0) apply_or_defer_rotation<Team>(left, i - 1, q, left_rotations);

    left = make_rotation(pivot, bulge, is_active);
    d[i] = left.rotate_first(pivot, bulge);
    pivot = left.rotate_first(off_diagonal, below), top = left.rotate_second(off_diagonal, below);
    bulge = left.s * next, off_diagonal = left.c * next;
    x = is_unshifted ? below : pivot, y = is_unshifted ? next : bulge;
    apply_or_defer_rotation<Team>(right, i, p, right_rotations);
  }
  apply_or_defer_rotation<Team>(left, last - 1, q, left_rotations);
  d[last] = top, e[last - 1] = pivot;
}

// Diagonalizes [[d[0], g], [0, d[1]]] without cancellation, and sets the rotations `left` and
// `right`.
template <class Real, class Mask>
JAXSHIM_INLINE void solve_bidiagonal_pair(Real* d, Real g, Mask is_pair, Rotation<Real>& left,
                                          Rotation<Real>& right) {
  left = right = {make_constant<Real>(1), Real{}};
  if (!any(is_pair)) return;
  const Real f = d[0], h = d[1], square = g * g;
  const Real sum = absolute(f) + absolute(h), gap = absolute(f) - absolute(h);
  const Real outer = square_root(multiply_add(sum, sum, square)),
             inner = square_root(multiply_add(gap, gap, square));
  const Real largest = (outer + inner) / 2, denominator = inner + absolute(gap);
  const Real over_f = (square / (outer + sum) + (gap < 0 ? denominator : square / denominator)) / 2;
  right = make_rotation(g * (f / (largest + absolute(f))), over_f, is_pair);
  left = make_rotation(right.rotate_first(f, g), h * right.s, is_pair);
  d[0] = is_pair ? largest : f, d[1] = is_pair ? f * h / largest : h;
}

// Multiplies `s` by `unscale`, sorts the singular triplets, normalizes phases, and returns `info`.
template <class Team, class Lane>
JAXSHIM_INLINE IndexOf<Lane> finish_svd(RealOf<Lane>* s, Offset n, bool is_transposed,
                                        Vectors<Lane> q, Vectors<Lane> p, RealOf<Lane> unscale,
                                        IndexOf<Lane> unconverged) {
  using Real = RealOf<Lane>;
  const ConvergenceResult<Real> result(unscale, unconverged);
  parallel_for<Team>(0, n, [&](Offset j) JAXSHIM_LAMBDA {
    const Real sign = s[j] < 0 ? make_constant<Real>(-1) : make_constant<Real>(1);
    s[j] = absolute(s[j]) * unscale + result.zero_or_nan;
    for (Offset i = 0; i < p.length; ++i) p.columns(i, j) = p.columns(i, j) * sign;
  });
  Team::sync();
  sort<Team, false>(s, n, q, p);
  const Vectors<Lane> left = is_transposed ? p : q, right = is_transposed ? q : p;
  parallel_for<Team>(0, q.count, [&](Offset j) JAXSHIM_LAMBDA {
    Lane phase = from_real<Lane>(make_constant<Real>(1));
    if (j < left.count)
      phase = normalize_phase(left.columns.slice(0, j), left.length, result.zero_or_nan);
    if (j < right.count) {
      multiply_column(right.columns.slice(0, j), right.length, conjugate(phase),
                      result.zero_or_nan);
    }
  });
  Team::sync();
  return result.info;
}

// Computes A = Q S Pᵀ for m >= n, and returns `info`. The sign convention applies to P if
// `is_transposed`, and otherwise to Q. `q` may alias `a`.
template <class Team, class Lane>
JAXSHIM_INLINE IndexOf<Lane> compute_tall_svd(Matrix<Lane> a, Offset m, Offset n,
                                              bool is_transposed, RealOf<Lane>* s, Vectors<Lane> q,
                                              Vectors<Lane> p, RealOf<Lane>* scratch) {
  using Real = RealOf<Lane>;
  Real* const e = scratch;
  // `rotations` aliases `tau`, which is last read before the first rotation is computed.
  Lane* const tau = reinterpret_cast<Lane*>(e + n);
  Rotation<Real>* const rotations = reinterpret_cast<Rotation<Real>*>(tau);
  Real* const original_indices = e + 5 * n;

  const Real unscale = scale_into_range<Team>(a, m, n, Limits<Real>::ceiling, s);
  // At this shape LAPACK starts with a QR factorization, which is equally accurate on graded
  // columns.
  const bool is_sorted = 6 * m >= 11 * n - 5 && sort_columns<Team>(a, m, n, s, original_indices);
  bidiagonalize<Team>(a, m, n, s, e, tau, tau + n);
  if (q.count > 0) {
    form_bordered_q<Team>(a.transposed(), tau + n, p.columns, n);
    if (is_sorted) restore_rows<Team>(p.columns, n, original_indices);
    form_q<Team>(a, tau, n, q.columns, m, q.count);
  }
  RotationAccumulator<Team, Lane> left_rotations{q, n}, right_rotations{p, n};
  const IndexOf<Lane> unconverged = run_qr_iteration<Team, BidiagonalDeflationTest<Real>>(
      s, e, n,
      [&](const Block<Real>& block, Offset last) JAXSHIM_LAMBDA {
        sweep_bidiagonal<Team>(block, last, s, e, q, p, rotations, rotations + n);
      },
      [&](Offset i, auto is_pair) JAXSHIM_LAMBDA {
        solve_bidiagonal_pair(s + i, e[i], is_pair, rotations[i], rotations[n + i]);
      },
      [&](Offset last) JAXSHIM_LAMBDA {
        left_rotations.apply(rotations, last), right_rotations.apply(rotations + n, last);
      });
  left_rotations.finish(), right_rotations.finish();
  return finish_svd<Team>(s, n, is_transposed, q, p, unscale, unconverged);
}

// Computes A = U S Vᴴ, where `conjugate_v` is the transpose of Vᴴ, with `s` in descending order.
// The longer vectors may alias `a`. Returns `info`. With k = min(m, n), `scratch` has
// JAXSHIM_SVD_SCRATCH k floats, and `scratch + k` is aligned for a `Lane`.
template <class Team, class Lane>
JAXSHIM_INLINE IndexOf<Lane> svd(Matrix<Lane> a, Offset m, Offset n, RealOf<Lane>* s,
                                 Vectors<Lane> u, Vectors<Lane> conjugate_v,
                                 RealOf<Lane>* scratch) {
  const bool is_wide = m < n;
  return compute_tall_svd<Team>(is_wide ? a.transposed() : a, is_wide ? n : m, is_wide ? m : n,
                                is_wide, s, is_wide ? conjugate_v : u, is_wide ? u : conjugate_v,
                                scratch);
}

}  // namespace JAXSHIM_BUILD
