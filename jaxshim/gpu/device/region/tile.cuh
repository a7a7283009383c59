// The items of a block, which is one warp, and the loads and stores of their entries.
#pragma once

#include "jaxshim/gpu/device/common.cuh"

namespace gpu::region {

// A team past the end of the batch repeats the last item, and stores nothing.
template <int Team>
class Tile {
  static constexpr int kItems = kWarp / Team;

 public:
  JAXSHIM_INLINE explicit Tile(int64 items) : first_(int64(blockIdx.x) * kItems), items_(items) {}

  JAXSHIM_INLINE bool has_items() const { return first_ < items_; }
  JAXSHIM_INLINE void advance() { first_ += int64(gridDim.x) * kItems; }

  JAXSHIM_INLINE int64 get_first_item() const { return first_; }
  JAXSHIM_INLINE int get_item_count() const { return int(min(items_ - first_, int64(kItems))); }

  // These three refer to this thread's team.
  JAXSHIM_INLINE bool has_item() const { return int(threadIdx.x / Team) < get_item_count(); }
  JAXSHIM_INLINE int get_local_index() const {
    return min(int(threadIdx.x / Team), get_item_count() - 1);
  }
  JAXSHIM_INLINE int64 get_item() const { return first_ + get_local_index(); }

 private:
  int64 first_, items_;
};

template <class T, int Step>
struct StridedPointer {
  T* first;
  JAXSHIM_INLINE StridedPointer operator+(int i) const { return {first + i * Step}; }
  JAXSHIM_INLINE T& operator*() const { return *first; }
};

// Returns an item's part of its block's workspace. The items' entries are interleaved, so that a
// warp's accesses to adjacent entries coalesce into one cache line.
template <class T, int Team>
JAXSHIM_INLINE StridedPointer<T, kWarp / Team> get_global_entries(char* start) {
  return {reinterpret_cast<T*>(start) + threadIdx.x / Team};
}

template <int Team, int Length, class T>
JAXSHIM_INLINE void prefetch_run(const T* run) {
  constexpr int kLine = 128 / sizeof(T);
  JAXSHIM_UNROLL_BY_FOUR for (int i = 0; i < Length + kLine - 1; i += Team * kLine) {
    prefetch(run + min(i + int(threadIdx.x % Team) * kLine, Length - 1));
  }
}

// Calls `body(item, i, staged entry)` for a run of `Length` entries of each of the tile's items.
// Each thread has a fixed `i`, so its addresses have a constant stride. An odd stride between the
// runs avoids bank conflicts.
template <int Length, class T, class Body>
JAXSHIM_INLINE void for_each_in_runs(T* staged, const Tile<1>& tile, Body body) {
  constexpr int kRunsPerStep = kWarp / Length;
  const int first = threadIdx.x / Length, i = threadIdx.x % Length;
  const int remaining = first < kRunsPerStep ? tile.get_item_count() - first : 0;
  int64 item = tile.get_first_item() + first;
  T* entry = staged + first * (Length | 1) + i;
  sync_warp();
  JAXSHIM_UNROLL_BY_FOUR for (int run = 0; run < kWarp; run += kRunsPerStep) {
    if (run < remaining) body(item, i, *entry);
    item += kRunsPerStep, entry += kRunsPerStep * (Length | 1);
  }
}

template <int Length, class T, class Address>
JAXSHIM_INLINE void load_runs(T* staged, const Tile<1>& tile, Address get_address) {
  for_each_in_runs<Length>(staged, tile, [&](int64 item, int i, T& entry) {
    start_copy(&entry, get_address(item) + i);
  });
  finish_copies();
}

template <int Length, class T, class Address>
JAXSHIM_INLINE void store_runs(T* staged, const Tile<1>& tile, Address get_address) {
  for_each_in_runs<Length>(staged, tile,
                           [&](int64 item, int i, T& entry) { get_address(item)[i] = entry; });
}

}  // namespace gpu::region
