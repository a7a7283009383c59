// Transposes one matrix into another, as many rows at a time as a vector has entries.
#pragma once

#include "jaxshim/cpu/simd/span.h"

namespace JAXSHIM_BUILD {

// The vector type for copying entries, which depends only on their size.
template <int Bytes>
struct CopyVector {
  using Vector = Doubles;
};
template <>
struct CopyVector<sizeof(float)> {
  using Vector = Floats;
};

// Transposes a block of `kEntries` rows of 16 bytes each.
template <class Scalar>
JAXSHIM_INLINE void transpose_block(Matrix<const Scalar> from, Matrix<Scalar> to) {
  using Vector = typename CopyVector<sizeof(Scalar)>::Vector;
  constexpr int kBlock = 16 / sizeof(Scalar);
  Vector columns[kBlock];
  JAXSHIM_UNROLL for (int i = 0; i < kBlock; ++i) {
    columns[i] = (Vector)load_blocks(
        [&](int b) { return reinterpret_cast<const float*>(&from(b * kBlock + i, 0)); });
  }
  transpose_blocks(columns);
  JAXSHIM_UNROLL for (int j = 0; j < kBlock; ++j) memcpy(&to(0, j), &columns[j], sizeof(Vector));
}

// Entry (i, j) may be outside the matrix.
template <class Entry>
JAXSHIM_INLINE void prefetch_entry(Matrix<Entry> a, Offset i, Offset j) {
  const Offset distance = i * a.row_stride + j * a.column_stride;
  __builtin_prefetch((const void*)(uintptr_t(a.data) + distance * sizeof(Entry)), 0, 2);
}

// Rows of `source` and of `destination` are adjacent entries, the given strides apart. A last,
// partial block overlaps the one before it, so the two must not share memory.
template <class Scalar>
JAXSHIM_ROUTINE void transpose(const void* source, int64_t source_stride, void* destination,
                               int64_t destination_stride, int64_t rows, int64_t columns) {
  constexpr int kRows = kEntries<Scalar>, kBlock = 16 / sizeof(Scalar), kTile = 64;
  const Matrix<const Scalar> from{static_cast<const Scalar*>(source), source_stride, 1};
  const Matrix<Scalar> to{static_cast<Scalar*>(destination), 1, destination_stride};
  if (rows < kRows || columns < kBlock) {
    for (Offset j = 0; j < columns; ++j) {
      for (Offset i = 0; i < rows; ++i) to(i, j) = from(i, j);
    }
    return;
  }
  // A tile has more streams than hardware prefetchers follow, so it fetches the next one.
  const bool exceeds_cache = source_stride * destination_stride * sizeof(Scalar) > 1 << 19;
  for (Offset top = 0; top < rows; top += kTile) {
    for (Offset left = 0; left < columns; left += kTile) {
      const bool is_last = left + kTile >= columns;
      const Offset down = is_last ? kTile : 0, across = is_last ? -left : kTile;
      for (Offset i = top; i < select_min(top + kTile, rows); i += kRows) {
        for (Offset j = left; j < select_min(left + kTile, columns); j += kBlock) {
          const Offset row = select_min(i, rows - kRows), column = select_min(j, columns - kBlock);
          transpose_block(from.slice(row, column), to.slice(row, column));
          if (!exceeds_cache) continue;
          JAXSHIM_UNROLL for (int k = 0; k < kBlock; ++k) {
            const size_t next = j + across + k;
            prefetch_entry(to, i + down, next);
            prefetch_entry(from, i + down + next % kRows, next - next % kRows);
          }
        }
      }
    }
  }
}

}  // namespace JAXSHIM_BUILD
