// Packs a group of row-major matrices into lanes and back.
#pragma once

#include "jaxshim/cpu/simd/table.h"
#include "jaxshim/cpu/simd/lane.h"
#include "jaxshim/cpu/simd/scratch.h"

namespace JAXSHIM_BUILD {

// Returns the stride between packed rows. Where it would be a large power of two, a column would
// fall into a few cache sets.
JAXSHIM_INLINE ptrdiff_t get_packed_stride(ptrdiff_t columns) {
  return columns >= 16 && columns % 8 == 0 ? columns + 1 : columns;
}

// Transposes the square that the rows form in each 16-byte block, by perfect shuffles.
template <class V, int N>
JAXSHIM_INLINE void transpose_blocks(V (&rows)[N]) {
  JAXSHIM_UNROLL for (int round = 1; round < N; round *= 2) {
    V shuffled[N];
    JAXSHIM_UNROLL for (int i = 0; i < N / 2; ++i) {
      shuffled[2 * i] = interleave_low(rows[i], rows[i + N / 2]);
      shuffled[2 * i + 1] = interleave_high(rows[i], rows[i + N / 2]);
    }
    JAXSHIM_UNROLL for (int i = 0; i < N; ++i) rows[i] = shuffled[i];
  }
}

// Transposes the square that whole vectors form. Each lane's memory is then visited once for each
// vector. With blocks, lanes that lie 4 KiB apart would evict each other's lines between visits.
template <class V, int N>
JAXSHIM_INLINE void transpose_square(V (&rows)[N]) {
  constexpr int kBlock = N / kBlocks;
  Floats columns[kBlock][kBlocks];
  JAXSHIM_UNROLL for (int b = 0; b < kBlocks; ++b) {
    V block[kBlock];
    JAXSHIM_UNROLL for (int i = 0; i < kBlock; ++i) block[i] = rows[b * kBlock + i];
    transpose_blocks(block);
    JAXSHIM_UNROLL for (int i = 0; i < kBlock; ++i) columns[i][b] = (Floats)block[i];
  }
  JAXSHIM_UNROLL for (int i = 0; i < kBlock; ++i) {
    exchange_blocks(columns[i]);
    JAXSHIM_UNROLL for (int b = 0; b < kBlocks; ++b) rows[b * kBlock + i] = (V)columns[i][b];
  }
}

// Calls `body(first, count)` for each group of a batch.
template <class Lane, class Body>
JAXSHIM_INLINE void for_each_group(int64_t batch, Body body) {
  for (int64_t first = 0; first < batch; first += kWidth<Lane>) {
    body(first, int(select_min(batch - first, kWidth<Lane>)));
  }
}

// The matrices of one array that share the lanes: `count` of them, from `first` on. Unused lanes
// repeat the last matrix, so that the tail of a batch runs the same instructions as the rest and
// stores the same bits more than once.
template <class Scalar>
class Group {
  using Real = RealOf<Scalar>;
  using Lane = LaneOf<Scalar>;
  using Vector = RealOf<Lane>;
  static constexpr int kParts = sizeof(Scalar) / sizeof(Real);
  static constexpr int kBlock = 16 / sizeof(Real);

 public:
  JAXSHIM_INLINE Group(int64_t first, int count, ptrdiff_t rows, ptrdiff_t columns)
      : rows_(rows), columns_(columns), start_(first * rows * columns * kParts) {
    JAXSHIM_UNROLL for (int lane = 0; lane < kWidth<Lane>; ++lane) {
      offsets_[lane] = select_min(lane, count - 1) * rows * columns * kParts;
    }
  }

  // Returns a group of segments of `count` rows of one matrix, which are `distance` entries apart.
  static JAXSHIM_INLINE Group from_rows(int count, ptrdiff_t length, ptrdiff_t distance) {
    Group group(0, count, 1, distance);
    group.columns_ = length;
    return group;
  }

  JAXSHIM_INLINE Matrix<Lane> pack(const void* array, Lane* packed) const {
    const Real* source = static_cast<const Real*>(array) + start_;
    for (ptrdiff_t run = 0; run < count_runs(); ++run) {
      pack_run(source + run * get_run_length(), view_as_vectors(packed + run * get_stride()),
               get_prefetch_address(source, run));
    }
    return {packed, get_stride(), 1};
  }

  JAXSHIM_INLINE void unpack(Lane* packed, void* array) const {
    Real* destination = static_cast<Real*>(array) + start_;
    for (ptrdiff_t run = 0; run < count_runs(); ++run) {
      unpack_run(view_as_vectors(packed + run * get_stride()), destination + run * get_run_length(),
                 get_prefetch_address(destination, run));
    }
  }

 private:
  // A run is contiguous on both sides: a row if rows are padded, or else everything.
  JAXSHIM_INLINE ptrdiff_t get_stride() const { return get_packed_stride(columns_); }
  JAXSHIM_INLINE ptrdiff_t count_runs() const { return get_stride() == columns_ ? 1 : rows_; }
  JAXSHIM_INLINE ptrdiff_t get_run_length() const {
    return (get_stride() == columns_ ? rows_ : 1) * columns_ * kParts;
  }
  static JAXSHIM_INLINE Vector* view_as_vectors(Lane* lanes) {
    return reinterpret_cast<Vector*>(lanes);
  }

  // Returns the address to prefetch. The lanes interleave short streams, which hardware prefetchers
  // cannot track, so while one group is copied, as many subsequent bytes are prefetched
  // sequentially.
  JAXSHIM_INLINE uintptr_t get_prefetch_address(const Real* group, ptrdiff_t run) const {
    constexpr ptrdiff_t kMinDistance = 2048, kBytes = kWidth<Lane> * sizeof(Real);
    const ptrdiff_t distance = count_runs() * get_run_length() * kBytes;
    return uintptr_t(group) + run * get_run_length() * kBytes +
           (distance > kMinDistance ? distance : kMinDistance);
  }
  static JAXSHIM_INLINE void prefetch_block(uintptr_t prefetch_address, ptrdiff_t at) {
    JAXSHIM_UNROLL for (int line = 0; line < 16 * kWidth<Lane>; line += 64) {
      __builtin_prefetch((const void*)(prefetch_address + at * kVectorBytes + line), 0, 2);
    }
  }

  // Whole vectors go first, and then blocks of 16 bytes. A last, partial block overlaps the one
  // before it, so that nothing outside the matrices is touched.
  JAXSHIM_INLINE void pack_run(const Real* source, Vector* packed,
                               uintptr_t prefetch_address) const {
    const ptrdiff_t length = get_run_length();
    if (length < kBlock) {
      for (ptrdiff_t i = 0; i < length; ++i) {
        Vector entry{};
        JAXSHIM_UNROLL for (int lane = 0; lane < kWidth<Lane>; ++lane) {
          entry[lane] = source[offsets_[lane] + i];
        }
        packed[i] = entry;
      }
      return;
    }
    ptrdiff_t next = 0;
    for (; next + kWidth<Lane> <= length; next += kWidth<Lane>) {
      Vector square[kWidth<Lane>];
      JAXSHIM_UNROLL for (int i = 0; i < kWidth<Lane>; ++i) {
        if (i % kBlock == 0) prefetch_block(prefetch_address, next + i);
        memcpy(&square[i], source + next + offsets_[i], sizeof(Vector));
      }
      transpose_square(square);
      JAXSHIM_UNROLL for (int i = 0; i < kWidth<Lane>; ++i) packed[next + i] = square[i];
    }
    for (; next < length; next += kBlock) {
      const ptrdiff_t at = select_min(next, length - kBlock);
      prefetch_block(prefetch_address, at);
      Vector block[kBlock];
      JAXSHIM_UNROLL for (int i = 0; i < kBlock; ++i) {
        block[i] = (Vector)load_blocks([&](int b) {
          return reinterpret_cast<const float*>(source + at + offsets_[b * kBlock + i]);
        });
      }
      transpose_blocks(block);
      JAXSHIM_UNROLL for (int i = 0; i < kBlock; ++i) packed[at + i] = block[i];
    }
  }

  JAXSHIM_INLINE void unpack_run(const Vector* packed, Real* destination,
                                 uintptr_t prefetch_address) const {
    const ptrdiff_t length = get_run_length();
    if (length < kBlock) {
      for (ptrdiff_t i = 0; i < length; ++i) {
        JAXSHIM_UNROLL for (int lane = 0; lane < kWidth<Lane>; ++lane) {
          destination[offsets_[lane] + i] = packed[i][lane];
        }
      }
      return;
    }
    ptrdiff_t next = 0;
    for (; next + kWidth<Lane> <= length; next += kWidth<Lane>) {
      Vector square[kWidth<Lane>];
      JAXSHIM_UNROLL for (int i = 0; i < kWidth<Lane>; ++i) square[i] = packed[next + i];
      transpose_square(square);
      JAXSHIM_UNROLL for (int i = 0; i < kWidth<Lane>; ++i) {
        if (i % kBlock == 0) prefetch_block(prefetch_address, next + i);
        memcpy(destination + next + offsets_[i], &square[i], sizeof(Vector));
      }
    }
    for (; next < length; next += kBlock) {
      const ptrdiff_t at = select_min(next, length - kBlock);
      prefetch_block(prefetch_address, at);
      Vector block[kBlock];
      JAXSHIM_UNROLL for (int i = 0; i < kBlock; ++i) block[i] = packed[at + i];
      transpose_blocks(block);
      JAXSHIM_UNROLL for (int i = 0; i < kBlock; ++i) {
        store_blocks((Floats)block[i], [&](int b) {
          return reinterpret_cast<float*>(destination + at + offsets_[b * kBlock + i]);
        });
      }
    }
  }

  ptrdiff_t rows_, columns_, start_;
  ptrdiff_t offsets_[kWidth<Lane>];
};

// Returns adjacent entries of `source`, one for each of the first `count` lanes.
template <class Scalar>
JAXSHIM_INLINE LaneOf<Scalar> load_adjacent(const Scalar* source, int count) {
  LaneOf<Scalar> x{};
  if (count < kWidth<decltype(x)>) {
    for (int lane = 0; lane < count; ++lane) set_lane(x, lane, source[lane]);
  } else if constexpr (Traits<Scalar>::is_complex) {
    JAXSHIM_UNROLL for (int i = 0; i < kWidth<decltype(x)>; ++i) set_lane(x, i, source[i]);
  } else {
    memcpy(&x, source, sizeof(x));
  }
  return x;
}

template <class Scalar>
JAXSHIM_INLINE void store_adjacent(const LaneOf<Scalar>& x, Scalar* destination, int count) {
  if (!Traits<Scalar>::is_complex && count == kWidth<LaneOf<Scalar>>) {
    memcpy(destination, &x, sizeof(x));
  } else {
    for (int lane = 0; lane < count; ++lane) destination[lane] = get_lane(x, lane);
  }
}

// Writes `length` indices for each of the group's matrices, unless `array` is null.
template <class Vector>
JAXSHIM_INLINE void unpack_indices(const Vector* indices, ptrdiff_t length, int64_t first,
                                   int count, int32_t* array) {
  if (!array) return;
  using Integers = typename VectorType<int32_t, kWidth<Vector>>::Type;
  int32_t* const destination = array + first * length;
  for (ptrdiff_t i = 0; i < length; ++i) {
    const Integers x = __builtin_convertvector(indices[i], Integers);
    if (count < kWidth<Vector>) {
      for (int lane = 0; lane < count; ++lane) destination[lane * length + i] = x[lane];
    } else if (length == 1) {
      memcpy(destination, &x, sizeof(x));
    } else {
      JAXSHIM_UNROLL for (int lane = 0; lane < kWidth<Vector>; ++lane)
          destination[lane * length + i] = x[lane];
    }
  }
}

JAXSHIM_INLINE void unpack_indices(const int32_t* indices, ptrdiff_t length, int64_t first, int,
                                   int32_t* array) {
  if (array && length) memcpy(array + first * length, indices, length * sizeof(int32_t));
}

template <class Vector>
JAXSHIM_INLINE void pack_indices(const int32_t* array, ptrdiff_t length, int64_t first, int count,
                                 Vector* indices) {
  for (int lane = 0; lane < kWidth<Vector>; ++lane) {
    const int32_t* const source = array + (first + select_min(lane, count - 1)) * length;
    for (ptrdiff_t i = 0; i < length; ++i) indices[i][lane] = source[i];
  }
}

JAXSHIM_INLINE void pack_indices(const int32_t* array, ptrdiff_t length, int64_t first, int,
                                 int32_t* indices) {
  memcpy(indices, array + first * length, length * sizeof(int32_t));
}

}  // namespace JAXSHIM_BUILD
