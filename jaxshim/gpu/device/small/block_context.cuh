// The context of a thread block that runs an algorithm from kernels/. It assigns a team to each of
// its matrices, and copies those between the caller's arrays and the workspace.
#pragma once

#include "jaxshim/gpu/device/small/block_strided.cuh"
// After block_strided.cuh, which supplies what it builds on.
#include "jaxshim/kernels/team.h"

namespace gpu {

// A team that is part of a warp, or a whole block. The teams of a warp run in lockstep. On the
// smallest matrices loop overhead exceeds the arithmetic, so loops are unrolled there.
template <int Size, bool IsUnrolled, int MaxLength = 0x7fffffff>
struct ThreadGroup {
  static constexpr int kSize = Size;
  static constexpr int kUnrolling = IsUnrolled ? 8 : 1;
  static constexpr int kStripWidth = Size < kWarp && !IsUnrolled ? 2 : 1;
  static constexpr int kLookahead = IsUnrolled ? 1 : 4;
  static constexpr int kMaxLength = MaxLength;
  static constexpr bool kRotatesInSweep = false, kColumnInRegisters = false,
                        kTileInRegisters = false;
  static JAXSHIM_INLINE int get_thread_rank() { return threadIdx.x % Size; }
  static JAXSHIM_INLINE void sync() {
    if constexpr (Size > kWarp) {
      __syncthreads();
    } else if constexpr (Size > 1) {
      sync_warp();
    }
  }
  static JAXSHIM_INLINE bool vote_any(bool predicate) {
    return Size > kWarp ? any_in_block(predicate) : any_in_warp(predicate);
  }
  template <class T>
  static JAXSHIM_INLINE T shuffle_xor(T x, int distance) {
    static_assert(Size <= kWarp);
    return JAXSHIM_SHUFFLE_XOR(x, distance, Size);
  }
};

// Each matrix has a workspace of `Entries` entries.
template <class T, int Entries, int TeamSize, int Threads, bool InShared>
class ThreadBlockContext {
  static constexpr int kPerBlock = Threads / TeamSize;

 public:
  using Scalar = T;
  template <int Rows, int Columns = Rows, int Length = (Rows > Columns ? Rows : Columns)>
  using Team =
      ThreadGroup<TeamSize, TeamSize == 1 && (Entries < 128 || Length <= kMaxUnrolled), Length>;
  static constexpr int kThreads = Threads, kEntries = Entries;

  JAXSHIM_INLINE ThreadBlockContext(int64 batch, LaunchSlice launch_slice)
      : first_((launch_slice.first_block + blockIdx.x) * kPerBlock),
        count_(int(min(batch - first_, int64(kPerBlock)))) {
    if constexpr (InShared) {
      alignas(16) __shared__ T entries[kPerBlock * Entries];
      memory_ = entries;
    } else {
      memory_ = static_cast<T*>(launch_slice.workspace) + int64(blockIdx.x) * kPerBlock * Entries;
    }
  }

  // Returns the batch index of this team's matrix, clamped to the last matrix.
  JAXSHIM_INLINE int64 get_batch_index() const {
    return first_ + min(get_team_index(), count_ - 1);
  }
  JAXSHIM_INLINE bool has_matrix() const { return get_team_index() < count_; }
  static JAXSHIM_INLINE bool is_leader() { return threadIdx.x % TeamSize == 0; }

  // Returns this team's matrix in the caller's `array` of n x n matrices.
  template <class Entry, class Void>
  JAXSHIM_INLINE Matrix<Entry> get_team_matrix(Void* array, int n) const {
    return {static_cast<Entry*>(array) + get_batch_index() * n * n, n, 1};
  }

  // These address this team's `WorkspaceLayout`. They take integers, because NVRTC would load a
  // whole `StridedLayout` from memory at run time.
  JAXSHIM_INLINE T* get_pointer(int start) const {
    return memory_ + get_team_index() * Entries + start;
  }
  JAXSHIM_INLINE Matrix<T> view_rows(int start, int stride) const {
    return {get_pointer(start), stride, 1};
  }
  JAXSHIM_INLINE Matrix<T> view_columns(int start, int stride) const {
    return {get_pointer(start), 1, stride};
  }

  // The whole block copies, so that global memory accesses coalesce. Follow loads with
  // `finish_copies`, and precede stores with a barrier. A `Side` of 1 or -1 loads only the entries
  // above or below the diagonal.
  template <int Rows, int Columns, int Side = 0>
  JAXSHIM_INLINE void start_load(const void* source, Matrix<T> to) const {
    const T* const array = static_cast<const T*>(source) + first_ * Rows * Columns + threadIdx.x;
    for_each_entry<Rows, Columns>(to, [&](int start, T& entry, int diagonal_offset) {
      if (Side != 0 && Side * diagonal_offset <= 0) return;
      if constexpr (InShared) {
        start_copy(&entry, array + start);
      } else {
        entry = array[start];
      }
    });
    if (has_matrix()) return;
    JAXSHIM_ROLLED for (int e = threadIdx.x % TeamSize; e < Rows * Columns; e += TeamSize) {
      const int i = e / max(Columns, 1), j = e % max(Columns, 1);
      if (Side == 0 || Side * (j - i) > 0) to(i, j) = T{};
    }
  }

  // With `UpperOnly`, the entries below the diagonal are written as zero.
  template <int Rows, int Columns, bool UpperOnly = false, class Entry>
  JAXSHIM_INLINE void store(Matrix<Entry> from, void* destination) const {
    Entry* const array = static_cast<Entry*>(destination) + first_ * Rows * Columns + threadIdx.x;
    for_each_entry<Rows, Columns>(from, [&](int start, Entry& entry, int diagonal_offset) {
      array[start] = UpperOnly && diagonal_offset < 0 ? Entry{} : entry;
    });
  }

  JAXSHIM_INLINE void store(int code, int* info) const {
    if (is_leader() && has_matrix()) info[first_ + get_team_index()] = code;
  }

 private:
  static JAXSHIM_INLINE int get_team_index() { return kPerBlock == 1 ? 0 : threadIdx.x / TeamSize; }

  // Calls `body(start, entry, j - i)` for entry `start + threadIdx.x` of the block's matrices.
  template <int Rows, int Columns, class Entry, class Body>
  JAXSHIM_INLINE void for_each_entry(Matrix<Entry> view, Body body) const {
    constexpr int kSize = Rows * Columns, kStride = Entries * int(sizeof(T) / sizeof(Entry));
    if constexpr (kSize > 0) {
      Entry* const first = view.data - get_team_index() * kStride;
      for_each_block_strided<Threads, kPerBlock * kSize, 4>(count_ * kSize, [&](int start) {
        const int matrix = divide_strided_index<Threads, kSize>(start),
                  row = divide_strided_index<Threads, Columns>(start);
        const int i = row - matrix * Rows, j = start + int(threadIdx.x) - row * Columns;
        body(start, first[matrix * kStride + i * view.row_stride + j * view.column_stride], j - i);
      });
    }
  }

  int64 first_;
  int count_;
  T* memory_;
};

template <class T>
JAXSHIM_INLINE Matrix<T> view_as_row(T* vector) {
  return {vector, 0, 1};
}

}  // namespace gpu
