// Right-looking Cholesky factorization A = L Lᴴ in registers. A team holds a matrix, with row i in
// slot i / Team of thread i % Team.
// Invariant: columns before j hold L, and the rest of the triangle its Schur complement.
#pragma once

#include "jaxshim/gpu/device/common.cuh"

// Overwrites the lower triangle at `entry(i, j)` by its factor and the rest by zero, or everything
// by NaN on failure. Returns the 1-based index of the first non-positive pivot, or 0. The whole
// warp must call it.
template <class T, int N, int Team, class Entry>
JAXSHIM_INLINE int factor_by_rows(Entry entry) {
  constexpr int kSlots = (N + Team - 1) / Team;
  const auto row = [](int slot) { return slot * Team + int(threadIdx.x % Team); };
  const auto sync_team = [] { Team > 1 ? sync_warp() : void(); };
  T rows[kSlots][N];  // entries above the diagonal never affect the lower triangle
  JAXSHIM_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
    JAXSHIM_UNROLL for (int j = 0; j < N; ++j) {
      rows[slot][j] = j < (slot + 1) * Team ? entry(min(row(slot), N - 1), j) : T{};
    }
  }
  sync_team();

  int failure = 0;
  JAXSHIM_UNROLL for (int j = 0; j < N; ++j) {
    const auto pivot = shuffle_from<Team>(real_part(rows[j / Team][j]), j % Team);
    if (failure == 0 && !(pivot > 0)) failure = j + 1;
    const Root<RealOf<T>> root(pivot);
    JAXSHIM_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      const int i = row(slot);
      rows[slot][j] = rows[slot][j] * root.reciprocal;
      if (i < N) entry(i, j) = i > j ? rows[slot][j] : i == j ? from_real<T>(root.value) : T{};
    }
    sync_team();
    JAXSHIM_UNROLL for (int k = j + 1; k < N; ++k) {
      // A shuffle has the lowest latency for the next pivot. One load can read several other
      // factors.
      const bool is_exchanged = Team == 1 || k == j + 1;
      const T factor = is_exchanged ? shuffle_from<Team>(rows[k / Team][j], k % Team) : entry(k, j);
      JAXSHIM_UNROLL for (int slot = k / Team; slot < kSlots; ++slot) {
        rows[slot][k] = multiply_subtract(rows[slot][k], rows[slot][j], conjugate(factor));
      }
    }
  }

  if (failure) {
    JAXSHIM_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      JAXSHIM_UNROLL for (int j = 0; j < N; ++j) {
        if (row(slot) < N) entry(row(slot), j) = make_nan<T>();
      }
    }
  }
  return failure;
}
