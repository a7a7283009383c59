// Cholesky factorization of small matrices, with one team per matrix.

#include "jaxshim/gpu/device/small/cholesky.cuh"
#include "jaxshim/gpu/device/small/staging.cuh"

template <class T, int N, bool Lower, int Team, int Threads>
__global__ void __launch_bounds__(Threads) potrf_in_registers(Potrf p) {
  constexpr int kPerBlock = Threads / Team;
  __shared__ Staged<T, N, N, kPerBlock, Threads, Team> staged;
  const BatchRange<kPerBlock> range(p.batch);
  const int matrix = threadIdx.x / Team, thread_rank = threadIdx.x % Team;
  // If A = Uᴴ U, then Aᵀ = L Lᴴ with L = Uᵀ.
  const auto entry = [&](int i, int j) -> T& {
    return Lower ? staged(matrix, i, j) : staged(matrix, j, i);
  };
  staged.start_load(p.a, range);
  finish_copies();

  const int failure = factor_by_rows<T, N, Team>(entry);
  if (p.info && thread_rank == 0 && matrix < range.count) p.info[range.first + matrix] = failure;
  __syncthreads();
  staged.store(p.c, range);
}
