// LU factorization of small matrices, with one team per matrix.

#include "jaxshim/gpu/device/small/lu.cuh"
#include "jaxshim/gpu/device/small/staging.cuh"

template <class T, int M, int N, int Team, int Threads>
__global__ void __launch_bounds__(Threads) getrf_in_registers(Getrf p) {
  constexpr int kPerBlock = Threads / Team, kSteps = M < N ? M : N;
  __shared__ Staged<T, M, N, kPerBlock, Threads, Team> staged;
  __shared__ Staged<int, 1, kSteps, kPerBlock, Threads> staged_pivots;
  __shared__ Staged<int, 1, M, kPerBlock, Threads> staged_permutation;
  const BatchRange<kPerBlock> range(p.batch);
  const int matrix = threadIdx.x / Team, thread_rank = threadIdx.x % Team;
  staged.start_load(p.a, range);
  finish_copies();

  const int first_zero = factor_in_registers<T, M, N, Team>(
      matrix < range.count, [&](int i, int j) -> T& { return staged(matrix, i, j); },
      &staged_pivots(matrix, 0, 0), &staged_permutation(matrix, 0, 0));
  if (p.info && thread_rank == 0 && matrix < range.count) p.info[range.first + matrix] = first_zero;
  __syncthreads();
  staged.store(p.lu, range);
  staged_pivots.store(p.pivots, range);
  if (p.permutation) staged_permutation.store(p.permutation, range);
}
