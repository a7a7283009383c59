// Forward substitution in L x = b with one right-hand side in a thread's registers, in tiles of
// kChunkSize entries.
// Invariant: entries before the tile hold x, and the others hold b.
#pragma once

#include "jaxshim/gpu/device/common.cuh"

// A larger tile is 5% faster at most, and takes three times as long to compile.
constexpr int kChunkSize = 8;

template <int Rows, class T, class Lower, class Entry>
JAXSHIM_INLINE void substitute_tile(int first, bool unit_diagonal, Lower lower, Entry entry) {
  T values[Rows];
  JAXSHIM_UNROLL for (int i = 0; i < Rows; ++i) values[i] = entry(first + i);
#pragma unroll 2
  for (int j = 0; j < first; ++j) {
    const T known = entry(j);
    JAXSHIM_UNROLL for (int i = 0; i < Rows; ++i) {
      values[i] = multiply_subtract(values[i], lower(first + i, j), known);
    }
  }
  JAXSHIM_UNROLL for (int j = 0; j < Rows; ++j) {
    if (!unit_diagonal) values[j] = Divisor<T>(lower(first + j, first + j)).divide(values[j]);
    JAXSHIM_UNROLL for (int i = j + 1; i < Rows; ++i) {
      values[i] = multiply_subtract(values[i], lower(first + i, first + j), values[j]);
    }
    entry(first + j) = values[j];
  }
}

template <int N, class T, class Lower, class Entry>
JAXSHIM_INLINE void substitute(bool unit_diagonal, Lower lower, Entry entry) {
#pragma unroll 1
  for (int first = 0; first + kChunkSize <= N; first += kChunkSize) {
    substitute_tile<kChunkSize, T>(first, unit_diagonal, lower, entry);
  }
  if constexpr (N % kChunkSize > 0) {
    substitute_tile<N % kChunkSize, T>(N - N % kChunkSize, unit_diagonal, lower, entry);
  }
}

// The arithmetic of `substitute`, with the entries distributed cyclically over a team. The whole
// warp must call it.
template <int N, int Team, class T, class Lower, class Entry>
JAXSHIM_INLINE void substitute_by_rows(bool unit_diagonal, Lower lower, Entry entry) {
  constexpr int kSlots = (N + Team - 1) / Team;
  const auto row = [](int slot) { return slot * Team + int(threadIdx.x % Team); };
  T values[kSlots];
  Divisor<T> diagonal[kSlots];
  JAXSHIM_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
    const bool exists = row(slot) < N;
    values[slot] = exists ? entry(row(slot)) : T{};
    diagonal[slot] = Divisor<T>(exists && !unit_diagonal ? lower(row(slot), row(slot)) : T{1});
  }
  JAXSHIM_UNROLL for (int j = 0; j < N; ++j) {
    const T local = unit_diagonal ? values[j / Team] : diagonal[j / Team].divide(values[j / Team]);
    const T known = shuffle_from<Team>(local, j % Team);
    JAXSHIM_UNROLL for (int slot = j / Team; slot < kSlots; ++slot) {
      const int i = min(row(slot), N - 1);
      values[slot] = i > j    ? multiply_subtract(values[slot], lower(i, j), known)
                     : i == j ? known
                              : values[slot];
    }
  }
  JAXSHIM_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
    if (row(slot) < N) entry(row(slot)) = values[slot];
  }
}
