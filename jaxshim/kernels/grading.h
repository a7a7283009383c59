// Sorts the columns of a graded matrix by decreasing size. The rounding errors of a reflector would
// otherwise swamp a small column that precedes a large one. `original_indices` receives the
// permutation. `sizes` holds the largest entry of each column, and is overwritten. `sort_columns`
// and `sort_hermitian` return whether any matrix was sorted.
#pragma once

#include "jaxshim/kernels/conventions.h"

namespace JAXSHIM_BUILD {

constexpr int kGradingFactor = 8;  // minimum ratio of a column to an earlier one

template <class Real>
JAXSHIM_INLINE auto has_increasing_sizes(const Real* sizes, Offset n) {
  Real min_size = sizes[0], max_increase{};
  for (Offset j = 1; j < n; ++j) {
    max_increase = select_max(max_increase, sizes[j] - min_size * kGradingFactor);
    min_size = sizes[j] < min_size ? sizes[j] : min_size;
  }
  return max_increase > 0;
}

template <class Team, class Real, class Size, class... Payloads>
JAXSHIM_INLINE void sort_by_key(Size size, Offset n, Real* sizes, Real* original_indices,
                                Payloads... vectors) {
  Team::sync();
  parallel_for<Team>(0, n, [&](Offset j) JAXSHIM_LAMBDA {
    original_indices[j] = make_constant<Real>(j), sizes[j] = size(j);
  });
  Team::sync();
  sort<Team, false>(sizes, n, original_indices, vectors...);
}

template <class Team, class Lane, class Real = RealOf<Lane>>
JAXSHIM_INLINE bool sort_columns(Matrix<Lane> a, Offset m, Offset n, Real* sizes,
                                 Real* original_indices) {
  const auto is_graded = has_increasing_sizes(sizes, n);
  if (!Team::vote_any(is_graded)) return false;
  sort_by_key<Team>([&](Offset j) JAXSHIM_LAMBDA { return is_graded ? sizes[j] : Real{}; }, n,
                    sizes, original_indices, Vectors<Lane>{a, m, n});
  return true;
}

// Permutes `a` symmetrically, by its diagonal entries. A tridiagonal matrix needs no reflectors,
// and is not permuted.
template <class Team, class Lane, class Real = RealOf<Lane>>
JAXSHIM_INLINE bool sort_hermitian(Matrix<Lane> a, Offset n, Real* sizes, Real* original_indices,
                                   Real* keys) {
  const auto is_increasing = has_increasing_sizes(sizes, n);
  if (!Team::vote_any(is_increasing)) return false;
  Real off_band{};
  JAXSHIM_ROLLED for (Offset j = 0; j < n; ++j) {
    for (Offset i = j + 2; i < n; ++i) off_band += magnitude(a(i, j));
  }
  const auto is_graded = is_increasing & (off_band > 0);
  // Threads cannot swap rows and columns concurrently, so the same sort runs once for each axis.
  parallel_for<Team>(
      0, n, [&](Offset j) JAXSHIM_LAMBDA { keys[j] = is_graded ? magnitude(a(j, j)) : Real{}; });
  const auto key = [&](Offset j) JAXSHIM_LAMBDA { return keys[j]; };
  sort_by_key<Team>(key, n, sizes, original_indices, Vectors<Lane>{a, n, n});
  sort_by_key<Team>(key, n, sizes, original_indices, Vectors<Lane>{a.transposed(), n, n});
  return true;
}

// Moves the rows of the square matrix `vectors` back to `original_indices`, which are overwritten.
template <class Team, class Lane>
JAXSHIM_INLINE void restore_rows(Matrix<Lane> vectors, Offset n, RealOf<Lane>* original_indices) {
  sort<Team, true>(original_indices, n, Vectors<Lane>{vectors.transposed(), n, n});
}

}  // namespace JAXSHIM_BUILD
