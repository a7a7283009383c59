// Products, factorizations and solves in a region. Each takes its team size, followed by the
// parameters and views of its call. A single thread unrolls them, to keep its data in registers.
#pragma once

#include "jaxshim/gpu/device/small/cholesky.cuh"
#include "jaxshim/gpu/device/small/block_context.cuh"
#include "jaxshim/gpu/device/small/lu.cuh"
#include "jaxshim/gpu/device/small/substitute.cuh"
// After block_context.cuh, which supplies what these build on.
#include "jaxshim/kernels/cholesky_update.h"
#include "jaxshim/kernels/tridiagonal.h"

namespace gpu::region {

template <int Size, int Rows, int Columns = Rows, int Length = (Rows > Columns ? Rows : Columns)>
using TeamFor = ThreadGroup<Size, Size == 1 && Length <= kMaxUnrolled, Length>;

JAXSHIM_INLINE constexpr int ceil_divide(int total, int part) { return (total + part - 1) / part; }

// Returns the number of threads along the rows of an m x n product that minimizes loads and
// arithmetic.
JAXSHIM_INLINE constexpr int choose_row_thread_count(int team, int m, int n) {
  int best = 1, min_cost = 0x7fffffff;
  for (int down = 1; down <= team; down *= 2) {
    const int rows = ceil_divide(m, down), columns = ceil_divide(n, team / down);
    const int cost = 4 * (rows + columns) + rows * columns;
    if (cost < min_cost) best = down, min_cost = cost;
  }
  return best;
}

// The rows, or the columns, of a product that are assigned to one of `ThreadCount` threads. They
// are assigned in pairs if those are adjacent in memory, so that one load reads both.
template <int Count, int ThreadCount, int Total>
struct IndexAssignment {
  static constexpr int kCount = Count;
  int first, thread_rank, stride;

  JAXSHIM_INLINE int get_run_length() const {
    return Count % 2 == 0 && stride * stride == 1 ? 2 : 1;
  }
  JAXSHIM_INLINE int get_start() const { return first + thread_rank * get_run_length(); }

  // Relative to `get_start()`, so that each offset is an immediate operand of its load.
  JAXSHIM_INLINE int get_offset(int x) const {
    return x / get_run_length() * ThreadCount * get_run_length() + x % get_run_length();
  }
  JAXSHIM_INLINE bool has_index(int x) const {
    return Total % (Count * ThreadCount) == 0 || get_start() + get_offset(x) < Total;
  }
  JAXSHIM_INLINE int get_clamped_offset(int x) const {
    return has_index(x) ? get_offset(x) : Total - 1 - get_start();
  }
};

// Computes the tile of c = a b at `rows` and `columns`, accumulating in registers.
template <int K, bool IsUnrolled, class Rows, class Columns, class T>
JAXSHIM_INLINE void multiply_tile(Matrix<T> a, Matrix<T> b, Matrix<T> c, Rows rows,
                                  Columns columns) {
  a = a.slice(rows.get_start(), 0), b = b.slice(0, columns.get_start());
  c = c.slice(rows.get_start(), columns.get_start());
  T sums[Rows::kCount][Columns::kCount];
  JAXSHIM_UNROLL for (int x = 0; x < Rows::kCount; ++x) {
    JAXSHIM_UNROLL for (int y = 0; y < Columns::kCount; ++y) sums[x][y] = 0;
  }
  const auto add_term = [&](int k) {
    T b_entries[Columns::kCount];
    JAXSHIM_UNROLL for (int y = 0; y < Columns::kCount; ++y) {
      b_entries[y] = b(k, columns.get_clamped_offset(y));
    }
    JAXSHIM_UNROLL for (int x = 0; x < Rows::kCount; ++x) {
      const T factor = a(rows.get_clamped_offset(x), k);
      JAXSHIM_UNROLL for (int y = 0; y < Columns::kCount; ++y) {
        sums[x][y] = multiply_add(factor, b_entries[y], sums[x][y]);
      }
    }
  };
  if constexpr (IsUnrolled || K * Rows::kCount * Columns::kCount <= 256) {
    JAXSHIM_UNROLL for (int k = 0; k < K; ++k) add_term(k);
  } else {
    JAXSHIM_UNROLL_BY_FOUR for (int k = 0; k < K; ++k) add_term(k);
  }
  JAXSHIM_UNROLL for (int x = 0; x < Rows::kCount; ++x) {
    JAXSHIM_UNROLL for (int y = 0; y < Columns::kCount; ++y) {
      if (rows.has_index(x) && columns.has_index(y))
        c(rows.get_offset(x), columns.get_offset(y)) = sums[x][y];
    }
  }
}

template <int Team, int M, int N, int K, class T>
JAXSHIM_INLINE void matrix_product(Matrix<T> a, Matrix<T> b, Matrix<T> c) {
  if constexpr (Team == 1) {
    JAXSHIM_UNROLL for (int i = 0; i < M; ++i) {
      multiply_tile<K, true>(a, b, c, IndexAssignment<1, 1, M>{i}, IndexAssignment<N, 1, N>{});
    }
  } else {
    constexpr int kMaxTileSide = 6, kRowThreads = choose_row_thread_count(Team, M, N),
                  kColumnThreads = Team / kRowThreads;
    constexpr int kRows = ceil_divide(M, kRowThreads * ceil_divide(M, kRowThreads * kMaxTileSide));
    constexpr int kColumns =
        ceil_divide(N, kColumnThreads * ceil_divide(N, kColumnThreads * kMaxTileSide));
    // Four adjacent threads form a 2 x 2 square. Wide loads from shared memory are twice as fast if
    // each such quad reads equal addresses in pairs.
    constexpr int kSide = kColumnThreads > 1 ? 2 : 1;
    const int thread_rank = threadIdx.x % Team, down = thread_rank / kSide % kRowThreads;
    const int across = thread_rank % kSide + thread_rank / (kSide * kRowThreads) * kSide;
    JAXSHIM_ROLLED for (int i = 0; i < M; i += kRows * kRowThreads) {
      JAXSHIM_ROLLED for (int j = 0; j < N; j += kColumns * kColumnThreads) {
        multiply_tile<K, false>(
            a, b, c, IndexAssignment<kRows, kRowThreads, M>{i, down, a.row_stride},
            IndexAssignment<kColumns, kColumnThreads, N>{j, across, b.column_stride});
      }
    }
  }
}

template <int Team>
JAXSHIM_INLINE void store_info(int code, int* info) {
  if (threadIdx.x % Team == 0) *info = code;
}

template <int Team, int N, class T>
JAXSHIM_INLINE void potrf(Matrix<T> upper, int* info) {
  const auto lower = [upper](int i, int j) -> T& { return upper.slice(0, i)(j, 0); };
  store_info<Team>(factor_by_rows<T, N, Team>(lower), info);
}

template <int Team, int M, int N, class T>
JAXSHIM_INLINE void getrf(Matrix<T> a, int* pivots, int* order, int* info) {
  store_info<Team>(factor_in_registers<T, M, N, Team>(true, a, pivots, order), info);
}

// Solves L X = B in place.
template <int Team, int N, int K, bool IsUnit, class T>
JAXSHIM_INLINE void trsm(Matrix<T> lower, Matrix<T> x) {
  const auto column = [&](int j) { return [x = x.slice(0, j)](int i) -> T& { return x(i, 0); }; };
  if constexpr (Team == 1) {
    JAXSHIM_UNROLL for (int j = 0; j < K; ++j) substitute_tile<N, T>(0, IsUnit, lower, column(j));
  } else if constexpr (N > kChunkSize && N <= 2 * Team && 8 * K <= Team) {
    JAXSHIM_ROLLED for (int j = 0; j < K; ++j) {
      substitute_by_rows<N, Team, T>(IsUnit, lower, column(j));
    }
  } else {
    parallel_for<TeamFor<Team, N>>(0, K,
                                   [&](int j) { substitute<N, T>(IsUnit, lower, column(j)); });
  }
}

template <int Team, int N, int K, bool Lower, bool Downdate, class T>
JAXSHIM_INLINE void cholesky_update(Matrix<T> c, Matrix<T> v, int* info) {
  store_info<Team>(gpu::cholesky_update<TeamFor<Team, N, K>, Downdate>(c, Lower, v, N, K), info);
}

template <int Team, int N, int K, class T>
JAXSHIM_INLINE void gtsv(T* left, T* middle, T* right, Matrix<T> x, int* info) {
  const Diagonals<T> a{left, middle, right};
  store_info<Team>(solve_tridiagonal<TeamFor<Team, N, K>>(a, a, x, x, N, K), info);
}

// Traces each entry backwards through the interchanges. Pivots outside [0, Size) are skipped.
template <int Team, int Count, int Size>
JAXSHIM_INLINE void pivots_to_permutation(const int* pivots, int* permutation) {
  parallel_for<TeamFor<Team, Size>>(0, Size, [&](int i) {
    int position = i;
    for (int j = Count - 1; j >= 0; --j) {
      position = apply_transposition(position, j, unsigned(pivots[j]) < Size ? pivots[j] : j);
    }
    permutation[i] = position;
  });
}

}  // namespace gpu::region
