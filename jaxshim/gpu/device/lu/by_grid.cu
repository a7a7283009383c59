// The steps of a blocked LU factorization of one large matrix, with many blocks of threads. The
// driver launches them for each panel, and calls BLAS for the products.

#include "jaxshim/gpu/device/lu/panel.cuh"

// Returns the pivot row for column `j` among `count` <= 32 `rows`. `column` is the index at which
// the rows store column `j`.
template <class T, int Width>
JAXSHIM_INLINE const PanelRow<T, Width>& find_pivot_row(const PanelRow<T, Width>* rows, int count,
                                                        int column, int j) {
  const unsigned slot = threadIdx.x % kWarp;
  Candidate<T> candidate;
  if (slot < count && rows[slot].position >= j) {
    candidate.add_candidate(rows[slot][column], rows[slot].position, slot);
  }
  return rows[candidate.reduce_in_warp().slot];
}

// At each column, every block publishes its candidate row and gathers those of all blocks. Each
// word is stored with the column number in one 64-bit store, so it needs no fence, and the wait
// condition never depends on the data. The mailbox is double-buffered: a block that publishes
// column j + 2 has gathered j + 1 from all the others, which had by then gathered j.
template <class Row>
JAXSHIM_INLINE const Row* all_gather_rows(const Row& local, unsigned column,
                                          volatile uint64* mailbox) {
  constexpr int kWords = sizeof(Row) / 4, kUsedWords = sizeof(local.chunks) / 4 + 2;
  constexpr int kWordsPerThread =
      (kMaxBlocks * kWords + kPollingThreadCount - 1) / kPollingThreadCount;
  static_assert(2 * kMaxBlocks * kWords * sizeof(uint64) == get_mailbox_bytes(sizeof(Row)));
  __shared__ Row inbox[kMaxBlocks];
  const uint64 tag = uint64(column + 1) << 32;
  mailbox += column % 2 * kMaxBlocks * kWords;
  if (threadIdx.x < kWords) {
    const unsigned word = threadIdx.x < kUsedWords ? ((const unsigned*)&local)[threadIdx.x] : 0;
    mailbox[blockIdx.x * kWords + threadIdx.x] = tag | word;
  }

  for (bool complete = threadIdx.x >= kPollingThreadCount; !complete;) {
    uint64 messages[kWordsPerThread];
    JAXSHIM_UNROLL for (int i = 0; i < kWordsPerThread; ++i) {
      const unsigned at = i * kPollingThreadCount + threadIdx.x;
      messages[i] = at < gridDim.x * kWords ? mailbox[at] : tag;
    }
    complete = true;
    JAXSHIM_UNROLL for (int i = 0; i < kWordsPerThread; ++i) {
      const unsigned at = i * kPollingThreadCount + threadIdx.x;
      complete &= (messages[i] ^ tag) >> 32 == 0;
      if (at < gridDim.x * kWords) ((unsigned*)inbox)[at] = unsigned(messages[i]);
    }
  }
  __syncthreads();
  return inbox;
}

// Factors a panel with one thread per row, held in registers. Registers cannot be indexed by j, so
// the row is rotated by one position at each step, and the pivot column is always the first.
//
// Blocks wait for one another, so a multi-block launch must be cooperative. `mailbox` must be zero
// before a matrix's first panel.
template <class T, int Width, int MaxThreads>
__global__ void __launch_bounds__(MaxThreads)
    factor_panel_in_registers(int m, int n, int start, int width, T* lu, int* pivots, int* info,
                              RowMoves<Width>* moves, uint64* mailbox) {
  using Row = PanelRow<T, Width>;
  __shared__ Row warp_candidates[2][MaxThreads / kWarp];  // double-buffered, to save a barrier
  const Strip<T> strip{lu + int64(start) * n, n, start, width};
  const PivotOutputs<Width> outputs{pivots, info, moves};
  const int origin = int(get_global_thread_index());
  Row row;
  row.origin = origin;
  row.position = origin < m - start ? origin : -1;
  JAXSHIM_UNROLL for (int k = 0; k < Width; ++k) {
    row[k] = row.position >= 0 && k < width ? strip(origin, start + k) : T{};
  }

#pragma unroll 1
  for (int j = 0; j < width; ++j) {
    Candidate<T> candidate;
    if (row.position >= j) candidate.add_candidate(row[0], row.position, 0);
    if (candidate.is_warp_winner()) warp_candidates[j % 2][threadIdx.x / kWarp] = row;
    __syncthreads();
    const Row* top = &find_pivot_row(warp_candidates[j % 2], blockDim.x / kWarp, 0, j);
    if (gridDim.x > 1)
      top = &find_pivot_row(all_gather_rows(*top, start + j, mailbox), gridDim.x, 0, j);
    const T pivot = (*top)[0];
    if (origin == 0) outputs.record_pivot(start, j, pivot, top->position, top->origin);

    row.position = apply_transposition(row.position, j, top->position);
    const int update_count = row.position > j ? Width - j : 0;
    const T first = update_count > 0 ? Pivot<T>(pivot).compute_multiplier(row[0]) : row[0];
    JAXSHIM_UNROLL for (int c = 0; c < Row::kChunks; ++c) {
      const auto above = top->chunks[c];
      JAXSHIM_UNROLL for (int e = c == 0; e < Row::kChunk; ++e) {
        const int k = c * Row::kChunk + e;
        row[k - 1] = k < update_count ? multiply_subtract(row[k], first, above.entries[e]) : row[k];
      }
    }
    row[Width - 1] = first;
  }

  // Every thread has loaded its row by now, since the pivot search depends on all rows.
  if (origin < width) moves->destinations[origin] = row.position;
  JAXSHIM_UNROLL for (int k = 0; k < Width; ++k) {
    const int column = (k + width) % Width;
    if (row.position >= 0 && column < width) strip(row.position, start + column) = row[k];
  }
}

// Factors a panel with `rows_per_block` rows per block, in dynamic shared memory or in `workspace`.
// With several blocks, shared memory is the fastest of the three variants if the rows fit.
template <class T, int Width, int Threads, bool PanelIsShared>
__global__ void __launch_bounds__(Threads)
    factor_panel_in_memory(int m, int n, int start, int width, T* lu, int* pivots, int* info,
                           RowMoves<Width>* moves, uint64* mailbox, int rows_per_block,
                           PanelRow<T, Width>* workspace) {
  using Row = PanelRow<T, Width>;
  extern __shared__ uint4 shared_panel[];
  const int first = blockIdx.x * rows_per_block;
  Row* const rows = PanelIsShared ? reinterpret_cast<Row*>(shared_panel) : workspace + first;
  const Strip<T> strip{lu + int64(start) * n, n, start, width};
  const Panel<T, Width, Threads> panel{strip, rows, first, min(rows_per_block, m - start - first)};
  const auto select_pivot = [&](int j, Candidate<T>& best) -> const Row& {
    const Row& top =
        find_pivot_row(all_gather_rows(rows[best.slot], start + j, mailbox), gridDim.x, j, j);
    best.position = top.position;
    return top;
  };
  panel.load();
  panel.factor(select_pivot, blockIdx.x == 0, {pivots, info, moves});
  panel.store();
}

// Applies `moves` with one thread per column outside the panel. Columns between the panel and
// `solved_end` also get the triangular solve for U.
template <class T, int Width, int Threads>
__global__ void __launch_bounds__(Threads)
    exchange_rows(int n, int start, int width, int solved_end, T* lu,
                  const RowMoves<Width>* moves) {
  __shared__ PanelRow<T, Width> lower[Width];
  __shared__ RowMoves<Width> shared_moves;
  const Strip<T> strip{lu + int64(start) * n, n, start, width};
  const int j = threadIdx.x % Width;
  JAXSHIM_UNROLL for (int i = threadIdx.x / Width; i < Width; i += Threads / Width) {
    lower[i][j] = j < i && i < width ? strip(i, start + j) : T{};
  }
  if (threadIdx.x < width) {
    shared_moves.sources[j] = moves->sources[j];
    shared_moves.destinations[j] = moves->destinations[j];
  }
  __syncthreads();

  const int64 other = get_global_thread_index();
  if (other >= n - width) return;
  const int column = int(other < start ? other : other + width);
  exchange_and_solve(strip, column, shared_moves, start < column && column < solved_end,
                     [&](int i) -> const auto& { return lower[i]; });
}

// A[end:, end:last] -= L[end:, panel] U[panel, end:last], where a full panel ends at `end`.
// A block takes Threads columns of Depth rows.
template <class T, int Width, int Threads, int Depth>
__global__ void __launch_bounds__(Threads)
    subtract_panel_product(int m, int n, int end, int last, T* lu) {
  __shared__ PanelRow<T, Width> lower[Depth];
  const Strip<T> matrix{lu, n, end - Width, Width};
  const int blocks_per_row = (last - end + Threads - 1) / Threads;
  const int top = end + blockIdx.x / blocks_per_row * Depth;
  const int column = end + blockIdx.x % blocks_per_row * Threads + threadIdx.x;
  for (int e = threadIdx.x; e < Depth * Width; e += Threads) {
    lower[e / Width][e % Width] = matrix(min(top + e / Width, m - 1), matrix.start + e % Width);
  }
  T u[Width], sums[Depth];
  if (column < last) {
    JAXSHIM_UNROLL for (int k = 0; k < Width; ++k) u[k] = matrix(matrix.start + k, column);
    JAXSHIM_UNROLL for (int d = 0; d < Depth; ++d) sums[d] = matrix(min(top + d, m - 1), column);
  }
  __syncthreads();
  JAXSHIM_UNROLL for (int d = 0; d < Depth; ++d) {
    if (column >= last || top + d >= m) return;
    JAXSHIM_UNROLL for (int k = 0; k < Width; ++k) sums[d] =
        multiply_subtract(sums[d], lower[d][k], u[k]);
    matrix(top + d, column) = sums[d];
  }
}
