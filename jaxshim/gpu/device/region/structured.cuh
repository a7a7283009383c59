// The pivoted, indefinite and banded kernels in a region, with the conventions of matrices.cuh.
#pragma once

#include "jaxshim/gpu/device/region/orthogonal.cuh"
// After orthogonal.cuh, which supplies what these build on.
#include "jaxshim/kernels/banded.h"
#include "jaxshim/kernels/indefinite.h"
#include "jaxshim/kernels/reflections.h"
#include "jaxshim/kernels/semidefinite.h"
#include "jaxshim/kernels/sylvester.h"

namespace gpu::region {

template <int Team, int M, int N, class T>
JAXSHIM_INLINE void geqp3(Matrix<T> a, int* order, T* tau) {
  factor_pivoted_qr<TeamFor<Team, M, N>>(a, M, N, tau, order);
}

template <int Team, int M, int R, int K, bool Transpose, class T>
JAXSHIM_INLINE void ormqr(Matrix<T> reflectors, Matrix<T> c, const T* tau) {
  multiply_by_q<TeamFor<Team, M, R>>(reflectors, tau, K, c, M, R, true, Transpose);
}

template <int Team, int N, bool Lower, class T>
JAXSHIM_INLINE void pstrf(Matrix<T> a, int* order, int* rank, int* info) {
  const Matrix<T> lower = Lower ? a : a.transposed();
  const RankResult<T> result = factor_semidefinite<TeamFor<Team, N>>(lower, N, order);
  store_info<Team>(result.rank, rank), store_info<Team>(result.info, info);
}

template <int Team, int N, bool Lower, bool IsHermitian, class T, int Size>
JAXSHIM_INLINE void sytrf(Scratch<T, Size> scratch, Matrix<T> a, int* pivots, int* info) {
  T* const workspace = scratch.template get_entries<2 * N>();
  store_info<Team>(
      Indefinite<T, TeamFor<Team, N>>(a, N, pivots, Lower, IsHermitian).factor(workspace), info);
}

template <int Team, int N, int K, bool Lower, bool IsHermitian, class T, int Size>
JAXSHIM_INLINE void sytrs(Scratch<T, Size> scratch, Matrix<T> ldl, int* pivots, Matrix<T> x) {
  bool* const pair_starts = reinterpret_cast<bool*>(scratch.template get_entries<N>());
  Indefinite<T, TeamFor<Team, N>>(ldl, N, pivots, Lower, IsHermitian).solve(x, K, pair_starts);
}

template <int Team, int M, int N, int K, int Kl, class T, int Size>
JAXSHIM_INLINE void gbsv(Scratch<T, Size> scratch, Matrix<T> ab, Matrix<T> x, int* info) {
  constexpr int kUpper = M - Kl - 1;
  T* const workspace = scratch.template get_entries<JAXSHIM_BAND_SCRATCH(N, Kl, kUpper)>();
  if (threadIdx.x % Team == 0) *info = solve_banded(ab, N, Kl, kUpper, x, K, workspace);
}

template <int Team, int M, int N, bool Lower, class T>
JAXSHIM_INLINE void pbtrf(Matrix<T> ab, int* info) {
  if (threadIdx.x % Team == 0) *info = DefiniteBand<T>(ab, M, N, Lower).factor();
}

template <int Team, int M, int N, int K, bool Lower, class T>
JAXSHIM_INLINE void pbtrs(Matrix<T> ab, Matrix<T> x) {
  parallel_for_columns<TeamFor<Team, N>>(x, K, [&](Matrix<T> part, int count) {
    DefiniteBand<T>(ab, M, N, Lower).solve(part, count);
  });
}

template <int Team, int M, int N, bool TransA, bool TransB, bool IsDiscrete, class T, int Size>
JAXSHIM_INLINE void trsyl(Scratch<T, Size> scratch, Matrix<T> a, Matrix<T> b, Matrix<T> x,
                          int* info) {
  T* const workspace = scratch.template get_entries<2 * M>();
  if (threadIdx.x % Team == 0) {
    *info = Sylvester<T>(a, M, TransA, b, N, TransB, x, IsDiscrete, workspace).solve();
  }
}

}  // namespace gpu::region
