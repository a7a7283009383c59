// A panel of a right-looking blocked LU factorization with partial pivoting.
//
// The vendor's routines are unsuitable. cuSOLVER's getrf hangs once an Inf arises in a large
// matrix, even from a subnormal pivot, and turns NaN into finite factors. cuBLAS's batched getrf
// gives wrong factors for a singular matrix, and selects complex pivots by a different rule than
// LAPACK.
#pragma once

#include "jaxshim/gpu/device/common.cuh"
// After common.cuh, which supplies what it builds on.
#include "jaxshim/kernels/elimination.h"

// Pivoting is implicit within a panel: rows do not move, and each records the position that
// LAPACK's interchanges would give it. The 16 bytes for that also put adjacent rows in different
// banks.
template <class T, int Width>
struct PanelRow {
  static constexpr int kChunk = 16 / sizeof(T), kChunks = Width / kChunk;
  struct alignas(16) Chunk {
    T entries[kChunk];
  };

  Chunk chunks[kChunks];
  int origin, position;  // relative to the panel's first row

  JAXSHIM_INLINE T& operator[](unsigned j) {
    static_assert(sizeof(PanelRow) == get_panel_row_bytes(Width, sizeof(T)));
    return chunks[j / kChunk].entries[j % kChunk];
  }
  JAXSHIM_INLINE T operator[](unsigned j) const { return chunks[j / kChunk].entries[j % kChunk]; }
};

// The net effect of a panel's row interchanges on the other columns.
template <int Width>
struct RowMoves {
  int sources[Width];       // the source of the panel's row j
  int destinations[Width];  // the destination of the original row j
};

// The arrays that receive a panel's pivots.
template <int Width>
struct PivotOutputs {
  int* pivots;
  int* info;  // may be null
  RowMoves<Width>* moves;
  static_assert(sizeof(*moves) == get_row_moves_bytes(Width));

  template <class T>
  JAXSHIM_INLINE void record_pivot(int start, int j, T pivot, int position, int origin) const {
    pivots[start + j] = start + position;
    moves->sources[j] = origin;
    if (info && start + j == 0) *info = 0;
    if (info && magnitude(pivot) == 0 && *info == 0) *info = start + j + 1;
  }
};

// A pivot candidate. The largest magnitude is selected, and the lowest position breaks a tie.
template <class T>
struct Candidate {
  decltype(to_bits(RealOf<T>{})) key = 0;
  unsigned position = ~0u;
  unsigned slot = 0;  // the index at which its row is stored

  JAXSHIM_INLINE void add_candidate(T entry, unsigned row_position, unsigned row_slot) {
    const auto row_key = to_bits(magnitude(entry));
    if (row_key > key || (row_key == key && row_position < position)) {
      *this = {row_key, row_position, row_slot};
    }
  }

  // Returns true in exactly one thread of the warp, even if no thread has a candidate.
  JAXSHIM_INLINE bool is_warp_winner() const {
    const unsigned first = reduce_in_warp().position;
    return first == ~0u ? threadIdx.x % kWarp == 0 : first == position;
  }

  JAXSHIM_INLINE Candidate reduce_in_warp() const {
    const auto largest = reduce_team_max<kWarp>(key);
    const unsigned first = reduce_team_min<kWarp>(key == largest ? position : ~0u);
    return {largest, first, reduce_team_max<kWarp>(position == first ? slot : 0u)};
  }
};

// The part of a matrix from a panel's first row down.
template <class T>
struct Strip {
  T* entries;
  int n;
  int start, width;  // the panel's columns

  JAXSHIM_INLINE T& operator()(int i, int j) const { return entries[int64(i) * n + j]; }
};

// The rows of a panel that one block holds. Only thread slot % Threads writes to a row.
// Invariant: rows at positions before j are final, and the others hold their multipliers followed
// by the Schur complement.
template <class T, int Width, int Threads>
struct Panel {
  using Row = PanelRow<T, Width>;

  Strip<T> strip;
  Row* rows;
  int first, count;

  JAXSHIM_INLINE void load() const {
    const int j = threadIdx.x % Width;
#pragma unroll 8
    for (int slot = threadIdx.x / Width; slot < count; slot += Threads / Width) {
      rows[slot][j] = j < strip.width ? strip(first + slot, strip.start + j) : T{};
      if (j == 0) rows[slot].origin = rows[slot].position = first + slot;
    }
    __syncthreads();
  }

  // `select_pivot(j, best)` replaces this block's best candidate by that of the whole panel, and
  // returns its row. If `writes_outputs`, this block fills `outputs`.
  template <class SelectPivot>
  JAXSHIM_INLINE void factor(SelectPivot select_pivot, bool writes_outputs,
                             PivotOutputs<Width> outputs) const {
    Candidate<T> next;
    for (int slot = threadIdx.x; slot < count; slot += Threads) {
      next.add_candidate(rows[slot][0], first + slot, slot);
    }
#pragma unroll 1
    for (int j = 0; j < strip.width; ++j) {
      Candidate<T> best = reduce_in_block(next, j);
      const Row& top = select_pivot(j, best);
      if (writes_outputs && threadIdx.x == Threads - 1) {
        outputs.record_pivot(strip.start, j, top[j], best.position, top.origin);
      }
      next = eliminate(j, top, best.position, Pivot<T>(top[j]));
    }
    if (writes_outputs && threadIdx.x < strip.width) {
      outputs.moves->destinations[threadIdx.x] = rows[threadIdx.x].position;
    }
    __syncthreads();
  }

  JAXSHIM_INLINE void store() const {
    const int j = threadIdx.x % Width;
#pragma unroll 4
    for (int slot = threadIdx.x / Width; slot < count; slot += Threads / Width) {
      if (j < strip.width) strip(rows[slot].position, strip.start + j) = rows[slot][j];
    }
  }

 private:
  // Steps alternate between two buffers, so one barrier per step suffices.
  static JAXSHIM_INLINE Candidate<T> reduce_in_block(Candidate<T> candidate, int j) {
    constexpr int kWarps = Threads / kWarp;
    __shared__ uint4 buffers[2][kWarps];
    static_assert(sizeof(candidate) <= sizeof(uint4));
    const auto get_warp_slot = [&](int warp) -> Candidate<T>& {
      return reinterpret_cast<Candidate<T>&>(buffers[j % 2][warp]);
    };
    if (candidate.is_warp_winner()) get_warp_slot(threadIdx.x / kWarp) = candidate;
    __syncthreads();
    return get_warp_slot(threadIdx.x % kWarps).reduce_in_warp();
  }

  // Returns this thread's candidate for the next column.
  JAXSHIM_INLINE Candidate<T> eliminate(int j, const Row& top, int exchanged,
                                        Pivot<T> pivot) const {
    Candidate<T> next;
#pragma unroll 1
    for (int slot = threadIdx.x; slot < count; slot += Threads) {
      Row& row = rows[slot];
      const int before = row.position;
      const int position = apply_transposition(before, j, exchanged);
      if (position != before) row.position = position;
      if (position <= j) continue;

      // Half a row at a time keeps enough loads in flight, and skips final columns.
      constexpr int kHalf = Row::kChunks / 2;
      const T multiplier = pivot.compute_multiplier(row[j]);
#pragma unroll 1
      for (int half = (j + 1) / (Width / 2) * kHalf; half < Row::kChunks; half += kHalf) {
        typename Row::Chunk local[kHalf], above[kHalf];
        JAXSHIM_UNROLL for (int c = 0; c < kHalf; ++c) {
          local[c] = row.chunks[half + c], above[c] = top.chunks[half + c];
        }
        JAXSHIM_UNROLL for (int c = 0; c < kHalf; ++c) {
          JAXSHIM_UNROLL for (int e = 0; e < Row::kChunk; ++e) {
            T& entry = local[c].entries[e];
            const bool is_right_of_pivot = (half + c) * Row::kChunk + e > j;
            if (is_right_of_pivot)
              entry = multiply_subtract(entry, multiplier, above[c].entries[e]);
          }
          row.chunks[half + c] = local[c];
        }
      }
      row[j] = multiplier;
      if (j + 1 < Width) next.add_candidate(row[j + 1], position, slot);
    }
    return next;
  }
};

// Applies a panel's interchanges to `column` and, if `solves`, computes its part of U by forward
// substitution. `lower(j)` is row j of the panel's unit lower triangle.
template <int Width, class T, class Lower>
JAXSHIM_INLINE void exchange_and_solve(Strip<T> strip, int column, const RowMoves<Width>& moves,
                                       bool solves, Lower lower) {
  T top[Width], displaced[Width];
  JAXSHIM_UNROLL for (int j = 0; j < Width; ++j) {
    const int row = min(j, strip.width - 1);
    top[j] = strip(moves.sources[row], column);
    displaced[j] = strip(row, column);
  }
  JAXSHIM_UNROLL for (int j = 0; j < Width; ++j) {
    if (j < strip.width && moves.destinations[j] >= strip.width) {
      strip(moves.destinations[j], column) = displaced[j];
    }
  }
  if (solves) {
    JAXSHIM_UNROLL for (int j = 1; j < Width; ++j) {
      const auto& factors = lower(min(j, strip.width - 1));
      JAXSHIM_UNROLL for (int k = 0; k < j; ++k) top[j] =
          multiply_subtract(top[j], factors[k], top[k]);
    }
  }
  JAXSHIM_UNROLL for (int j = 0; j < Width; ++j) {
    if (j < strip.width) strip(j, column) = top[j];
  }
}
