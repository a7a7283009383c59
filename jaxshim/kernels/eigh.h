// Hermitian eigendecomposition: Householder reduction to a real tridiagonal matrix, then the
// implicit QR iteration with Wilkinson's shift. The small eigenvalues of a graded matrix keep their
// relative accuracy only if each stage starts at the end with the large entries.
// Invariant: the scaled input equals Z T Zᴴ, for the current vectors Z and matrix T.
#pragma once

#include "jaxshim/kernels/grading.h"
#include "jaxshim/kernels/iteration.h"
#include "jaxshim/kernels/reduction.h"

namespace JAXSHIM_BUILD {

// Deflation criterion: an off-diagonal entry is negligible if it is about an ulp of the geometric
// mean of the two adjacent diagonal entries.
template <class Real>
struct TridiagonalDeflationTest {
  static constexpr bool kIsLocal = true;
  Real largest{}, inverse_norm{};  // unused; `find_block` reads them from every test

  JAXSHIM_INLINE explicit TridiagonalDeflationTest(Real) {}
  JAXSHIM_INLINE auto is_significant(Real above, Real off_diagonal, Real below, Real,
                                     ElementOf<Real> floor) const {
    constexpr ElementOf<Real> kTolerance = 2 * Limits<Real>::ulp;
    return off_diagonal * off_diagonal > multiply_add(absolute(above * below),
                                                      make_constant<Real>(kTolerance * kTolerance),
                                                      make_constant<Real>(floor * floor));
  }
};

// Reverses each unreduced block that does not start at its larger end, since a sweep towards the
// large entries loses the small eigenvalues. The diagonal entries are compared, and the
// off-diagonal entries break a tie. `scratch` has 2 n entries.
template <class Team, class Lane, class Real = RealOf<Lane>>
JAXSHIM_ROUTINE void orient_unreduced_blocks(Real* d, Real* e, Offset n, Vectors<Lane> vectors,
                                             Real* scratch) {
  Real *const partners = scratch, *const top_sizes = scratch + n;
  const auto to_float = [](Offset i) JAXSHIM_LAMBDA { return make_constant<Real>(i); };
  const auto size = [](Real diagonal, Real off_diagonal) JAXSHIM_LAMBDA {
    return multiply_add(absolute(off_diagonal), make_constant<Real>(Limits<Real>::ulp),
                        absolute(diagonal));
  };
  if (Team::get_thread_rank() == 0) {
    find_block<TridiagonalDeflationTest<Real>>(d, e, n - 1, make_index<Real>(n - 1),
                                               Limits<Real>::floor);
    Real start{}, end{}, top{}, bottom{}, before{};
    for (Offset i = 0; i < n; before = e[i++]) {
      partners[i] = start = before == 0 ? to_float(i) : start;
      top_sizes[i] = top = before == 0 ? size(d[i], e[i]) : top;
    }
    for (Offset i = n - 1; i >= 0; --i) {
      end = e[i] == 0 ? to_float(i) : end;
      bottom = e[i] == 0 ? size(d[i], i > 0 ? e[i - 1] : Real{}) : bottom;
      partners[i] = bottom >= top_sizes[i] ? partners[i] + end - to_float(i) : to_float(i);
    }
  }
  Team::sync();
  const auto exchange = [&](auto is_partner, Offset i, Offset j) JAXSHIM_LAMBDA {
    if (!any(is_partner)) return;
    exchange_if(is_partner, d[i], d[j]), exchange_if(is_partner, e[i], e[j - 1]);
    exchange_if(is_partner, vectors, i, j);
  };
  parallel_for<Team>(0, n, [&](Offset i) JAXSHIM_LAMBDA {
    if constexpr (sizeof(Real) == sizeof(ElementOf<Real>)) {
      exchange(partners[i] > to_float(i), i, Offset(partners[i]));
    } else {  // the partner index differs between lanes
      for (Offset j = i + 1; any(partners[i] >= to_float(j)); ++j) {
        exchange(partners[i] == to_float(j), i, j);
      }
    }
  });
  Team::sync();
}

// Returns the eigenvalue of the trailing 2 x 2 submatrix of `block` that is nearer its last entry.
template <class Real>
JAXSHIM_INLINE Real compute_wilkinson_shift(const Block<Real>& block) {
  const Real gap = (block.above - block.bottom) / 2,
             square = block.off_diagonal * block.off_diagonal;
  const Real radius = square_root(multiply_add(gap, gap, square));
  return block.bottom - square / (gap < 0 ? gap - radius : gap + radius);
}

// One implicit QR sweep, which chases the bulge down `block`. As in EISPACK and LAPACK, a rotation
// adds to one diagonal entry what it subtracts from the next, which preserves the trace.
template <class Team, class Real, class Lane>
JAXSHIM_ROUTINE void sweep_tridiagonal(const Block<Real>& block, Offset last, Real* d, Real* e,
                                       Vectors<Lane> vectors, Rotation<Real>* rotations) {
  const Real shift = compute_wilkinson_shift(block);
  Rotation<Real> rotation{make_constant<Real>(1), Real{}};
  Real top = d[0], pivot{};
  const auto read = [&](Offset i) JAXSHIM_LAMBDA { return Strip<Real, 2, 1>{d[i + 1], e[i]}; };
  run_pipelined<Team>(0, last, read, [&](Offset i, const auto& row) JAXSHIM_LAMBDA {
    const auto starts = block.is_start_row(i);
    const auto [below, old] = row.entries;
    const Real off_diagonal = rotation.c * old, bulge = starts ? old : rotation.s * old;
    pivot = starts ? top - shift : pivot;
    const Rotation<Real> previous = rotation;
    rotation = make_rotation(pivot, bulge, block.contains_off_diagonal(i));
    if (i > 0) e[i - 1] = starts ? Real{} : rotation.rotate_first(pivot, bulge);
    const Real transfer = multiply_add(below - top, rotation.s, rotation.c * (2 * off_diagonal));
    d[i] = multiply_add(rotation.s, transfer, top);
    top = multiply_add(-rotation.s, transfer, below);
    pivot = multiply_add(rotation.c, transfer, -off_diagonal);
    if (i > 0) apply_or_defer_rotation<Team>(previous, i - 1, vectors, rotations);
  });
  apply_or_defer_rotation<Team>(rotation, last - 1, vectors, rotations);
  d[last] = top, e[last - 1] = pivot;
}

// Diagonalizes [[d[0], b], [b, d[1]]], and returns the rotation. The smaller eigenvalue is the
// determinant divided by the larger. Kahan's determinant algorithm has a small relative error, so a
// singular block gives an exact zero.
template <class Real, class Mask>
JAXSHIM_INLINE Rotation<Real> solve_symmetric_pair(Real* d, Real b, Mask is_pair) {
  if (!any(is_pair)) return {make_constant<Real>(1), Real{}};
  const Real a = d[0], c = d[1], mean = (a + c) / 2, gap = (a - c) / 2, square = b * b;
  const Real radius = copy_sign(square_root(multiply_add(gap, gap, square)), mean);
  const Real determinant = multiply_add(a, c, -square) - multiply_add(b, b, -square);
  d[0] = is_pair ? mean + radius : a, d[1] = is_pair ? determinant / (mean + radius) : c;
  const auto first_is_larger = copy_sign(gap, mean) == gap;
  const Real denominator = radius + copy_sign(gap, mean);
  return make_rotation(first_is_larger ? denominator : b, first_is_larger ? b : denominator,
                       is_pair);
}

template <class Team, class Lane>
JAXSHIM_INLINE void reverse_rows(Matrix<Lane> a, Offset n) {
  parallel_for<Team>(0, n, [&](Offset j) JAXSHIM_LAMBDA {
    for (Offset i = 0; i < n / 2; ++i) {
      const Lane first = a(i, j);
      a(i, j) = a(n - 1 - i, j), a(n - 1 - i, j) = first;
    }
  });
  Team::sync();
}

// Multiplies `w` by `unscale`, sorts the eigenpairs, normalizes their phases, and returns `info`.
template <class Team, class Lane>
JAXSHIM_INLINE IndexOf<Lane> finish_eigh(RealOf<Lane>* w, Offset n, Vectors<Lane> vectors,
                                         RealOf<Lane> unscale, IndexOf<Lane> unconverged) {
  const ConvergenceResult<RealOf<Lane>> result(unscale, unconverged);
  sort<Team, true>(w, n, vectors);
  parallel_for<Team>(0, n, [&](Offset j) JAXSHIM_LAMBDA {
    w[j] = w[j] * unscale + result.zero_or_nan;
    if (vectors.count > 0) normalize_phase(vectors.columns.slice(0, j), n, result.zero_or_nan);
  });
  Team::sync();
  return result.info;
}

// Stores the eigenvalues in `w` in ascending order, and with `compute_v` overwrites `a` by the
// eigenvectors. Only the triangle that `lower` selects is read. Returns `info`.
// `scratch` has JAXSHIM_EIGH_SCRATCH n floats, and `scratch + n` is aligned for a `Lane`.
template <class Team, class Lane>
JAXSHIM_INLINE IndexOf<Lane> eigh(Matrix<Lane> a, Offset n, bool lower, bool compute_v,
                                  RealOf<Lane>* w, RealOf<Lane>* scratch) {
  using Real = RealOf<Lane>;
  Real* const e = scratch;
  // `rotations` aliases `tau`, which is last read before the first rotation is computed.
  Lane* const tau = reinterpret_cast<Lane*>(e + n);
  Rotation<Real>* const rotations = reinterpret_cast<Rotation<Real>*>(tau);
  Real* const original_indices = e + 3 * n;
  const Vectors<Lane> vectors{a, compute_v ? n : 0, compute_v ? n : 0};

  mirror_lower_triangle<Team>(lower ? a : a.transposed(), n);
  if (!lower) reverse_rows<Team>(a, n), reverse_rows<Team>(a.transposed(), n);
  const Real unscale = scale_into_range<Team>(a, n, n, Limits<Real>::ceiling, w);
  const bool is_sorted = n > 2 && sort_hermitian<Team>(a, n, w, original_indices, e);
  tridiagonalize<Team>(a, n, make_constant<Real>(Limits<Real>::floor), w, e, tau);
  if (compute_v) form_bordered_q<Team>(a, tau, a, n);
  if (compute_v && is_sorted) restore_rows<Team>(a, n, original_indices);
  if (compute_v && !lower) reverse_rows<Team>(a, n);
  if (n > 2) orient_unreduced_blocks<Team>(w, e, n, vectors, reinterpret_cast<Real*>(tau));
  RotationAccumulator<Team, Lane> accumulator{vectors, n};
  const IndexOf<Lane> unconverged = run_qr_iteration<Team, TridiagonalDeflationTest<Real>>(
      w, e, n,
      [&](const Block<Real>& block, Offset last)
          JAXSHIM_LAMBDA { sweep_tridiagonal<Team>(block, last, w, e, vectors, rotations); },
      [&](Offset i, auto is_pair)
          JAXSHIM_LAMBDA { rotations[i] = solve_symmetric_pair(w + i, e[i], is_pair); },
      [&](Offset last) JAXSHIM_LAMBDA { accumulator.apply(rotations, last); });
  accumulator.finish();
  return finish_eigh<Team>(w, n, vectors, unscale, unconverged);
}

}  // namespace JAXSHIM_BUILD
