// Solves A X = B in one pass over memory. A team factors each matrix. One or two right-hand sides
// augment the matrix, so that elimination performs their forward substitution, and back
// substitution follows. With more, the block assigns one thread to each. Both paths round
// identically.

#include "jaxshim/gpu/device/small/lu.cuh"
#include "jaxshim/gpu/device/small/staging.cuh"
#include "jaxshim/gpu/device/small/substitute.cuh"

// Applies the row interchanges `pivots` to one right-hand side.
template <int N, class T, class Entry>
JAXSHIM_INLINE void permute_rhs_column(const int* pivots, Entry entry) {
  for (int i = 0; i < N - 1; ++i) {
    T &upper = entry(i), &lower = entry(pivots[i]);
    const T moved = upper;
    upper = lower, lower = moved;
  }
}

// Writes column `unit_index` of the identity, permuted by `pivots`. Only its 1 needs to be tracked.
template <int N, class T, class Entry>
JAXSHIM_INLINE void permute_unit_vector(const int* pivots, int unit_index, Entry entry) {
  for (int i = 0; i < N - 1; ++i) unit_index = apply_transposition(unit_index, i, pivots[i]);
  for (int i = 0; i < N; ++i) entry(i) = from_real<T>(i == unit_index);
}

// A null `b` is the identity.
template <class T, int N, int K, int Team, int Threads>
__global__ void __launch_bounds__(Threads) gesv_in_registers(Gesv p) {
  constexpr int kPerBlock = Threads / Team, kAugmentedColumns = K <= 2 && K < N ? K : 0;
  __shared__ Staged<T, N, N, kPerBlock, Threads, Team> factors;
  __shared__ Staged<T, N, K, kPerBlock, Threads> rhs;
  __shared__ Staged<int, 1, N + 1, kPerBlock, Threads> pivots;  // followed by a failure flag
  const BatchRange<kPerBlock> range(p.batch);
  factors.start_load(p.a, range);
  if (p.b) rhs.start_load(p.b, range);
  finish_copies();

  const int local_index = threadIdx.x / Team, thread_rank = threadIdx.x % Team;
  const int first_zero = factor_in_registers<T, N, N + kAugmentedColumns, Team>(
      local_index < range.count,
      [&](int i, int j) -> T& {
        return j < N ? factors(local_index, i, j) : rhs(local_index, i, j - N);
      },
      &pivots(local_index, 0, 0), nullptr);
  if (thread_rank == 0 && local_index < range.count) p.info[range.first + local_index] = first_zero;
  bool is_invalid = false;
  for (int j = thread_rank; j < N && local_index < range.count; j += Team) {
    const T* const column = static_cast<const T*>(p.a) + (range.first + local_index) * N * N + j;
    is_invalid |=
        is_invalid_pivot(factors(local_index, j, j), N, [&](int i) { return column[i * N]; });
  }
  const bool fails = reduce_team_max<Team>(unsigned(first_zero != 0 || is_invalid));

  // Reversing both axes makes U lower triangular.
  const auto reversed_u = [&](int matrix) {
    return [&, matrix](int i, int j) { return factors(matrix, N - 1 - i, N - 1 - j); };
  };
  if constexpr (kAugmentedColumns > 0) {
    sync_warp();
    JAXSHIM_ROLLED for (int rhs_index = 0; rhs_index < K; ++rhs_index) {
      const auto reversed = [&](int i) -> T& { return rhs(local_index, N - 1 - i, rhs_index); };
      substitute_by_rows<N, Team, T>(false, reversed_u(local_index), reversed);
      for (int i = thread_rank; i < N && fails; i += Team) reversed(i) = make_nan<T>();
    }
  } else {
    if (thread_rank == 0) pivots(local_index, 0, N) = fails;
    __syncthreads();
    JAXSHIM_ROLLED for (int e = threadIdx.x; e < range.count * K; e += Threads) {
      const int matrix = e / K, rhs_index = e % K;
      const auto entry = [&](int i) -> T& { return rhs(matrix, i, rhs_index); };
      if (p.b) permute_rhs_column<N, T>(&pivots(matrix, 0, 0), entry);
      if (!p.b) permute_unit_vector<N, T>(&pivots(matrix, 0, 0), rhs_index, entry);
      substitute<N, T>(true, [&](int i, int j) { return factors(matrix, i, j); }, entry);
      substitute<N, T>(false, reversed_u(matrix), [&](int i) -> T& { return entry(N - 1 - i); });
      if (pivots(matrix, 0, N)) {
        JAXSHIM_ROLLED for (int i = 0; i < N; ++i) entry(i) = make_nan<T>();
      }
    }
  }
  __syncthreads();
  rhs.store(p.x, range);
}
