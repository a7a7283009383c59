// A block's matrices in shared memory. The whole block copies them in and out, so that global
// memory accesses coalesce, whichever thread uses an entry.
#pragma once

#include "jaxshim/gpu/device/small/block_strided.cuh"

namespace gpu {

// The part of the batch that this block works on.
template <int PerBlock>
struct BatchRange {
  int64 first;
  int count;
  JAXSHIM_INLINE explicit BatchRange(int64 batch)
      : first(int64(blockIdx.x) * PerBlock), count(int(min(batch - first, int64(PerBlock)))) {}
};

// `Team` threads read adjacent rows of a matrix at once. An odd stride between rows, and an odd
// multiple of `Team` between matrices, avoid bank conflicts.
template <class T, int Rows, int Columns, int PerBlock, int Threads, int Team = 1,
          bool PadRows = (Team > 1)>
class Staged {
  static constexpr int kSize = Rows * Columns;
  static constexpr int kRowStride = PadRows ? Columns | 1 : Columns;
  static constexpr int kStride = ((Rows * kRowStride + Team - 1) / Team | 1) * Team;

 public:
  JAXSHIM_INLINE T& operator()(int matrix, int i, int j) {
    return entries_[matrix * kStride + i * kRowStride + j];
  }

  // Follow with `finish_copies`.
  JAXSHIM_INLINE void start_load(const void* array, BatchRange<PerBlock> range) {
    const T* source = static_cast<const T*>(array) + range.first * kSize + threadIdx.x;
    for_each_entry(range, [&](int start, T& entry) { start_copy(&entry, source + start); });
  }

  // Precede with a barrier.
  JAXSHIM_INLINE void store(void* array, BatchRange<PerBlock> range) {
    T* destination = static_cast<T*>(array) + range.first * kSize + threadIdx.x;
    for_each_entry(range, [&](int start, T& entry) { destination[start] = entry; });
  }

 private:
  template <class Body>
  JAXSHIM_INLINE void for_each_entry(BatchRange<PerBlock> range, Body body) {
    for_each_block_strided<Threads, PerBlock * kSize, 64>(range.count * kSize, [&](int start) {
      const int padding =
          divide_strided_index<Threads, kSize>(start) * (kStride - Rows * kRowStride) +
          divide_strided_index<Threads, Columns>(start) * (kRowStride - Columns);
      body(start, entries_[start + int(threadIdx.x) + padding]);
    });
  }

  T entries_[PerBlock * kStride];
};

}  // namespace gpu
