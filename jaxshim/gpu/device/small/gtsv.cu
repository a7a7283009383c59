// Tridiagonal systems, with one team per system. Its threads divide the right-hand sides.

#include "jaxshim/gpu/device/small/block_context.cuh"
// After block_context.cuh, which supplies what it builds on.
#include "jaxshim/kernels/tridiagonal.h"

template <class BlockContext, int N, int K, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    gtsv_in_teams(Gtsv p, LaunchSlice launch_slice) {
  constexpr WorkspaceLayout kLayout = get_gtsv_layout(N, K);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> lines = context.view_rows(kLayout.first.start, kLayout.first.stride),
                  rhs = context.view_columns(kLayout.second.start, kLayout.second.stride);
  const Diagonals<T> a{&lines(0, 0), &lines(1, 0), &lines(2, 0)};
  context.template start_load<1, N>(p.dl, view_as_row(a.left));
  context.template start_load<1, N>(p.d, view_as_row(a.middle));
  context.template start_load<1, N>(p.du, view_as_row(a.right));
  context.template start_load<N, K>(p.b, rhs);
  finish_copies();
  context.store(solve_tridiagonal<typename BlockContext::template Team<N, K>>(a, a, rhs, rhs, N, K),
                p.info);
  __syncthreads();
  context.template store<N, K>(rhs, p.x);
}
