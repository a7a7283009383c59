// Pivoted, indefinite and banded matrices, and triangular equations, with one team per matrix. An
// algorithm with little parallelism runs on the team's first thread.

#include "jaxshim/gpu/device/small/block_context.cuh"
// After block_context.cuh, which supplies what these build on.
#include "jaxshim/kernels/banded.h"
#include "jaxshim/kernels/indefinite.h"
#include "jaxshim/kernels/reflections.h"
#include "jaxshim/kernels/semidefinite.h"
#include "jaxshim/kernels/sylvester.h"
#include "jaxshim/kernels/triangular_functions.h"

template <class BlockContext, int M, int N, int K, int R, bool Left,
          class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    ormqr_in_teams(Ormqr p, LaunchSlice launch_slice) {
  constexpr WorkspaceLayout kLayout = get_ormqr_layout(M, N, K, R, Left);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  constexpr int kRows = Left ? M : R, kColumns = Left ? R : M;
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> reflectors = context.view_rows(kLayout.first.start, kLayout.first.stride),
                  c = context.view_rows(kLayout.second.start, kLayout.second.stride);
  T* const taus = context.get_pointer(kLayout.second.end);
  context.template start_load<M, N, -1>(p.a, reflectors);
  context.template start_load<1, K>(p.tau, view_as_row(taus));
  context.template start_load<kRows, kColumns>(p.c, c);
  finish_copies();
  multiply_by_q<typename BlockContext::template Team<M, R>>(reflectors, taus, K, c, M, R, Left,
                                                            p.transpose);
  __syncthreads();
  context.template store<kRows, kColumns>(c, p.product);
}

template <class BlockContext, int N, bool Lower, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    pstrf_in_teams(Pstrf p, LaunchSlice launch_slice) {
  constexpr WorkspaceLayout kLayout = get_symmetric_layout(N);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> a = context.view_rows(kLayout.first.start, kLayout.first.stride);
  int* const order = reinterpret_cast<int*>(context.get_pointer(kLayout.second.end));
  context.template start_load<N, N>(p.a, a);
  finish_copies();
  const RankResult<T> result = factor_semidefinite<typename BlockContext::template Team<N>>(
      Lower ? a : a.transposed(), N, order);
  context.store(result.rank, p.rank), context.store(result.info, p.info);
  __syncthreads();
  context.template store<N, N>(a, p.c);
  context.template store<1, N>(view_as_row(order), p.permutation);
}

template <class BlockContext, int N, bool Lower, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    sytrf_in_teams(Sytrf p, LaunchSlice launch_slice) {
  constexpr WorkspaceLayout kLayout = get_symmetric_layout(N);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> a = context.view_rows(kLayout.first.start, kLayout.first.stride);
  T* const scratch = context.get_pointer(kLayout.second.end);
  int* const pivots = reinterpret_cast<int*>(scratch + 2 * N);
  context.template start_load<N, N>(p.a, a);
  finish_copies();
  const Indefinite<T, typename BlockContext::template Team<N>> factors(a, N, pivots, Lower,
                                                                       p.hermitian);
  context.store(factors.factor(scratch), p.info);
  __syncthreads();
  context.template store<N, N>(a, p.ldl);
  context.template store<1, N>(view_as_row(pivots), p.pivots);
}

// If K is 0, unpacks the factors instead of solving.
template <class BlockContext, int N, int K, bool Lower, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    sytrs_in_teams(Sytrs p, LaunchSlice launch_slice) {
  constexpr WorkspaceLayout kLayout = K > 0 ? get_sytrs_layout(N, K) : get_unpack_ldl_layout(N);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> ldl = context.view_rows(kLayout.first.start, kLayout.first.stride),
                  x = context.view_columns(kLayout.second.start, kLayout.second.stride);
  bool* const pair_starts = reinterpret_cast<bool*>(context.get_pointer(kLayout.second.end));
  const Indefinite<T, typename BlockContext::template Team<N>> factors(
      ldl, N, const_cast<int*>(p.pivots) + context.get_batch_index() * N, Lower, p.hermitian);
  context.template start_load<N, N>(p.ldl, ldl);
  if constexpr (K > 0) context.template start_load<N, K>(p.b, x);
  finish_copies();
  if constexpr (K > 0) {
    factors.solve(x, K, pair_starts);
    __syncthreads();
    context.template store<N, K>(x, p.x);
  } else {
    int* const order = reinterpret_cast<int*>(context.get_pointer(kLayout.second.end + N));
    factors.unpack(x, x.slice(0, N), order, pair_starts);
    __syncthreads();
    context.template store<N, N>(x, p.l), context.template store<N, N>(x.slice(0, N), p.d);
    context.template store<1, N>(view_as_row(order), p.permutation);
  }
}

template <class BlockContext, int M, int N, int K, int Kl, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    gbsv_in_teams(Gbsv p, LaunchSlice launch_slice) {
  constexpr WorkspaceLayout kLayout = get_gbsv_layout(M, N, K, Kl);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> ab = context.view_rows(kLayout.first.start, kLayout.first.stride),
                  x = context.view_columns(kLayout.second.start, kLayout.second.stride);
  T* const scratch = context.get_pointer(kLayout.second.end);
  context.template start_load<M, N>(p.ab, ab), context.template start_load<N, K>(p.b, x);
  finish_copies();
  if (context.is_leader())
    context.store(solve_banded(ab, N, Kl, M - Kl - 1, x, K, scratch), p.info);
  __syncthreads();
  context.template store<N, K>(x, p.x);
}

// If K > 0, `p.ab` holds the factor, and the kernel solves instead of factoring.
template <class BlockContext, int M, int N, int K, bool Lower,
          class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    pbtrf_in_teams(Pbtrf p, LaunchSlice launch_slice) {
  constexpr WorkspaceLayout kLayout = get_band_layout(M, N, K);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> ab = context.view_rows(kLayout.first.start, kLayout.first.stride),
                  x = context.view_columns(kLayout.second.start, kLayout.second.stride);
  const DefiniteBand<T> band(ab, M, N, Lower);
  context.template start_load<M, N>(p.ab, ab), context.template start_load<N, K>(p.b, x);
  finish_copies();
  if constexpr (K > 0) {
    parallel_for_columns<typename BlockContext::template Team<N>>(
        x, K, [&](Matrix<T> part, int count) { band.solve(part, count); });
  } else if (context.is_leader()) {
    context.store(band.factor(), p.info);
  }
  __syncthreads();
  context.template store<N, K>(x, p.x);
  if constexpr (K == 0) context.template store<M, N>(ab, p.c);
}

template <class BlockContext, int M, int N, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    trsyl_in_teams(Trsyl p, LaunchSlice launch_slice) {
  constexpr WorkspaceLayout kLayout = get_trsyl_layout(M, N);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> a = context.view_rows(kLayout.first.start, kLayout.first.stride),
                  b = context.view_rows(kLayout.second.start, kLayout.second.stride),
                  x = b.slice(N, 0);
  T* const scratch = context.get_pointer(kLayout.second.end);
  context.template start_load<M, M>(p.a, a), context.template start_load<N, N>(p.b, b);
  context.template start_load<M, N>(p.c, x);
  finish_copies();
  if (context.is_leader()) {
    context.store(Sylvester<T>(a, M, p.trans_a, b, N, p.trans_b, x, p.discrete, scratch).solve(),
                  p.info);
  }
  __syncthreads();
  context.template store<M, N>(x, p.x);
}

template <class BlockContext, int N, bool Logarithm, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    trfun_in_teams(Trfun p, LaunchSlice launch_slice) {
  constexpr WorkspaceLayout kLayout = get_trfun_layout(N);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> t = context.view_rows(kLayout.first.start, kLayout.first.stride),
                  f = context.view_rows(kLayout.second.start, kLayout.second.stride);
  T* const scratch = context.get_pointer(kLayout.second.end);
  context.template start_load<N, N>(p.t, t);
  finish_copies();
  if (context.is_leader())
    context.store(compute_triangular_function(t, f, N, Logarithm, p.of_real, scratch), p.info);
  __syncthreads();
  context.template store<N, N>(f, p.f);
}
