// Right-looking LU factorization with partial pivoting in registers. A team holds a matrix, with
// its rows distributed cyclically over the threads. Within a stage pivoting is implicit: each row
// records the position that LAPACK's interchanges would give it, and is stored there. A final row
// costs as much as an active one, so the next stage redistributes only the active rows.
// Invariant: rows at positions before j are final, and the others hold their multipliers followed
// by the Schur complement.
#pragma once

#include "jaxshim/gpu/device/common.cuh"
// After common.cuh, which supplies what it builds on.
#include "jaxshim/kernels/elimination.h"

constexpr int kMinStageSteps = 4;  // a shorter stage does not amortize redistributing the rows

// Returns the first largest entry of column j at positions from j on, as position * Team + rank.
template <int Team, class T, int Slots, int N>
JAXSHIM_INLINE unsigned find_pivot(const T (&rows)[Slots][N], const int (&positions)[Slots], int j,
                                   int thread_rank) {
  decltype(to_bits(RealOf<T>{})) keys[Slots], largest = 0;
  JAXSHIM_UNROLL for (int slot = 0; slot < Slots; ++slot) {
    keys[slot] = to_bits(magnitude(rows[slot][j]));
    if (positions[slot] >= j) largest = max(largest, keys[slot]);
  }
  largest = reduce_team_max<Team>(largest);
  unsigned first = ~0u;
  JAXSHIM_UNROLL for (int slot = 0; slot < Slots; ++slot) {
    if (positions[slot] >= j && keys[slot] == largest) {
      first = min(first, unsigned(positions[slot] * Team + thread_rank));
    }
  }
  return reduce_team_min<Team>(first);
}

// Returns the 1-based index of the first zero pivot, or 0.
template <int Steps, int Team, class Entry>
JAXSHIM_INLINE int find_zero_pivot(Entry lu) {
  unsigned zero = ~0u;
  JAXSHIM_UNROLL for (int slot = (Steps - 1) / Team; slot >= 0; --slot) {
    const int j = slot * Team + threadIdx.x % Team;
    if (j < Steps && magnitude(lu(j, j)) == 0) zero = j;
  }
  return reduce_team_min<Team>(zero) + 1;
}

// Factors the matrix at `entry(i, j)` from step `First` on, and returns its `info`. The whole warp
// must call it, and then pass a barrier. `permutation` may be null.
template <class T, int M, int N, int Team, int First = 0, class Entry>
JAXSHIM_INLINE int factor_in_registers(bool has_matrix, Entry entry, int* pivots,
                                       int* permutation) {
  constexpr int kSlots = (M - First + Team - 1) / Team, kSteps = M < N ? M : N;
  constexpr int kStage = Team > kMinStageSteps ? Team : kMinStageSteps;
  constexpr int kEnd = First + kStage < kSteps ? First + kStage : kSteps;
  const int thread_rank = threadIdx.x % Team;
  T rows[kSlots][N];
  int origins[kSlots], positions[kSlots];  // the position is negative in an empty slot
  JAXSHIM_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
    const int i = First + slot * Team + thread_rank;
    origins[slot] = First > 0 && permutation && i < M ? permutation[i] : i;
    positions[slot] = i < M ? i : -1;
    JAXSHIM_UNROLL for (int j = 0; j < N; ++j) {
      rows[slot][j] = i < M && has_matrix ? entry(i, j) : T{};
    }
  }
  sync_warp();

  int exchanges[kSlots] = {};
  JAXSHIM_UNROLL for (int j = First; j < kEnd; ++j) {
    const unsigned found = find_pivot<Team>(rows, positions, j, thread_rank);
    const int exchanged = found / Team, owner = found % Team;
    if (thread_rank == j % Team) exchanges[(j - First) / Team] = exchanged;
    JAXSHIM_UNROLL for (int& position : positions) {
      position = apply_transposition(position, j, exchanged);
    }
    const auto pivot_row = [&](int column) {
      T value = rows[0][column];
      JAXSHIM_UNROLL for (int slot = 1; slot < kSlots; ++slot) {
        value = select_if(positions[slot] == j, rows[slot][column], value);
      }
      return shuffle_from<Team>(value, owner);
    };

    const Pivot<T> pivot(pivot_row(j));
    T multipliers[kSlots] = {};  // zero in a final row
    JAXSHIM_UNROLL for (int slot = 0; slot < kSlots && j + 1 < M; ++slot) {
      if (positions[slot] <= j) continue;
      multipliers[slot] = rows[slot][j] = pivot.compute_multiplier(rows[slot][j]);
    }
    JAXSHIM_UNROLL for (int k = j + 1; k < N; ++k) {
      const T factor = pivot_row(k);
      JAXSHIM_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
        rows[slot][k] = multiply_subtract(rows[slot][k], multipliers[slot], factor);
      }
    }
  }

  JAXSHIM_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
    const int step = First + slot * Team + thread_rank;
    if (step < kEnd) pivots[step] = exchanges[slot];
    if (positions[slot] < 0) continue;
    if (permutation) permutation[positions[slot]] = origins[slot];
    JAXSHIM_UNROLL for (int j = 0; j < N; ++j) entry(positions[slot], j) = rows[slot][j];
  }
  sync_warp();
  if constexpr (kEnd < kSteps) {
    return factor_in_registers<T, M, N, Team, kEnd>(has_matrix, entry, pivots, permutation);
  } else {
    return find_zero_pivot<kSteps, Team>(entry);
  }
}
