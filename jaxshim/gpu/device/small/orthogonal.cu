// The kernels of the Householder-based algorithms, with one team per matrix.

#include "jaxshim/gpu/device/small/register_team.cuh"
// After register_team.cuh, which supplies what these build on.
#include "jaxshim/kernels/eigh.h"
#include "jaxshim/kernels/reflections.h"
#include "jaxshim/kernels/svd.h"
#include "jaxshim/gpu/device/small/jacobi.cuh"

// Computes K reflectors if `Factors`, and otherwise reads them. Q overwrites them. If `RRows` is 0,
// R is stored together with the reflectors.
template <class BlockContext, int M, int N, int K, int QColumns, int RRows, bool Factors,
          bool Pivots, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    qr_in_teams(Qr p, LaunchSlice launch_slice) {
  using Team = RegisterTiledTeam<typename BlockContext::template Team<M, N>, T>;
  constexpr WorkspaceLayout kLayout = get_qr_layout(M, N, K, QColumns, Pivots);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> matrix = context.view_rows(kLayout.first.start, kLayout.first.stride);
  T* const taus = context.get_pointer(kLayout.second.end);
  context.template start_load<M, N>(p.a, matrix);
  if constexpr (!Factors) context.template start_load<1, K>(p.tau, view_as_row(taus));
  finish_copies();

  if constexpr (Factors) {
    if constexpr (Pivots) {
      int* const order = reinterpret_cast<int*>(taus + K);
      factor_pivoted_qr<Team>(matrix, M, N, taus, order);
      __syncthreads();
      context.template store<1, N>(view_as_row(order), p.permutation);
    } else {
      factor_qr<Team>(matrix, M, N, taus);
      __syncthreads();
    }
    if constexpr (RRows == 0) {
      context.template store<M, N>(matrix, p.r);
      context.template store<1, K>(view_as_row(taus), p.tau);
    } else {
      context.template store<RRows, N, true>(matrix, p.r);
      __syncthreads();
    }
  }
  if constexpr (QColumns > 0) {
    form_q<Team>(matrix, taus, K, matrix, M, QColumns);
    __syncthreads();
    context.template store<M, QColumns>(matrix, p.q);
  }
}

// Reads only the lower triangle of `a`. The team is a whole block.
template <class Team, class T>
JAXSHIM_INLINE bool is_tridiagonal(Matrix<T> a, int n) {
  bool is_wider = false;
  parallel_for<Team>(
      0, n * n, [&](int e) { is_wider |= e / n > e % n + 1 && magnitude(a(e / n, e % n)) != 0; });
  return !any_in_block(is_wider);
}

template <class BlockContext, int N, bool ByJacobi, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    syevd_in_teams(Syevd p, LaunchSlice launch_slice) {
  using Team = RegisterTiledTeam<typename BlockContext::template Team<N>, T>;
  constexpr WorkspaceLayout kLayout = get_syevd_layout(N, Traits<T>::is_complex, ByJacobi);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> matrix = ByJacobi
                               ? get_jacobi_matrix(context.get_pointer(0), N)
                               : context.view_columns(kLayout.first.start, kLayout.first.stride);
  RealOf<T>* const values = reinterpret_cast<RealOf<T>*>(context.get_pointer(kLayout.second.end));
  context.template start_load<N, N>(p.a, matrix);
  finish_copies();

  const auto iterate = [&] { return eigh<Team>(matrix, N, p.lower, p.v, values, values + N); };
  if constexpr (!ByJacobi) {
    context.store(iterate(), p.info);
  } else if (N <= kMaxTridiagonal &&
             is_tridiagonal<Team>(p.lower ? matrix : matrix.transposed(), N)) {
    context.store(iterate(), p.info);
  } else {
    context.store(compute_jacobi_eigh<Team, N>(p.lower, values, context.get_pointer(0)), p.info);
  }
  __syncthreads();
  context.template store<1, N>(view_as_row(values), p.w);
  if (p.v) context.template store<N, N>(matrix, p.v);
}

// The longer vectors overwrite the matrix. `UColumns` and `VhRows` are 0 if no vectors are
// requested.
template <class BlockContext, int M, int N, int UColumns, int VhRows, bool ByJacobi,
          class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    gesdd_in_teams(Gesdd p, LaunchSlice launch_slice) {
  using Team =
      RegisterTiledTeam<typename BlockContext::template Team<M, N>, T, UColumns == 0 ? 0 : 2>;
  constexpr bool kIsWide = M < N;
  constexpr int kValues = kIsWide ? M : N, kLength = kIsWide ? N : M;
  constexpr WorkspaceLayout kLayout = get_gesdd_layout(
      kLength, kValues, kIsWide ? VhRows : UColumns, Traits<T>::is_complex, ByJacobi);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> tall = context.view_columns(kLayout.first.start, kLayout.first.stride),
                  square = context.view_columns(kLayout.second.start, kLayout.second.stride);
  const Matrix<T> matrix = kIsWide ? tall.transposed() : tall;
  const Vectors<T> left{kIsWide ? square : tall, UColumns > 0 ? M : 0, UColumns};
  const Vectors<T> right{kIsWide ? tall : square, VhRows > 0 ? N : 0, VhRows};
  RealOf<T>* const values = reinterpret_cast<RealOf<T>*>(context.get_pointer(kLayout.second.end));
  context.template start_load<M, N>(p.a, matrix);
  finish_copies();

  if constexpr (ByJacobi) {
    const Vectors<T> longer = kIsWide ? right : left, shorter = kIsWide ? left : right;
    context.store(compute_jacobi_svd<Team, kValues>(tall, kLength, kIsWide, values, longer, shorter,
                                                    context.get_pointer(0)),
                  p.info);
  } else {
    context.store(svd<Team>(matrix, M, N, values, left, right, values + kValues), p.info);
  }
  __syncthreads();
  context.template store<M, UColumns>(left.columns, p.u);
  context.template store<1, kValues>(view_as_row(values), p.s);
  context.template store<VhRows, N>(right.columns.transposed(), p.vh);
}

template <class BlockContext, int N, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    gehrd_in_teams(Reduction p, LaunchSlice launch_slice) {
  constexpr WorkspaceLayout kLayout = get_reduction_layout(N);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> matrix = context.view_rows(kLayout.first.start, kLayout.first.stride);
  T* const taus = context.get_pointer(kLayout.second.end);
  context.template start_load<N, N>(p.a, matrix);
  finish_copies();
  reduce_to_hessenberg<typename BlockContext::template Team<N>>(matrix, N, taus);
  __syncthreads();
  context.template store<N, N>(matrix, p.factors);
  context.template store<1, N - 1>(view_as_row(taus), p.tau);
}

template <class BlockContext, int N, bool Lower, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    sytrd_in_teams(Reduction p, LaunchSlice launch_slice) {
  constexpr WorkspaceLayout kLayout = get_reduction_layout(N);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> matrix = context.view_rows(kLayout.first.start, kLayout.first.stride);
  T* const taus = context.get_pointer(kLayout.second.end);
  RealOf<T>* const diagonal = reinterpret_cast<RealOf<T>*>(taus + N);
  context.template start_load<N, N>(p.a, matrix);
  finish_copies();
  reduce_to_tridiagonal<RegisterTiledTeam<typename BlockContext::template Team<N>, T>>(
      matrix, N, Lower, diagonal, diagonal + N, taus);
  __syncthreads();
  // Reloads the triangle that was used as scratch.
  context.template start_load<N, N, Lower ? 1 : -1>(p.a, matrix);
  finish_copies();
  context.template store<N, N>(matrix, p.factors);
  context.template store<1, N>(view_as_row(diagonal), p.d);
  context.template store<1, N - 1>(view_as_row(diagonal + N), p.e);
  context.template store<1, N - 1>(view_as_row(taus), p.tau);
}
