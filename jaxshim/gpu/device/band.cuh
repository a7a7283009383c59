// One warp's part of the update of a large Cholesky factor: a band of rows of L, one per thread,
// processed in square tiles from the left. The diagonal tile computes the rotations of its columns,
// and sends them to the bands below.
// Invariant: tiles left of the current one are final, and their rotations have been applied to v.
#pragma once

namespace gpu {

// The two numbers that define a rotation. Each word is zero until it has been written, so the
// reader and the writer need no flag and no fence.
template <class T>
class RotationMessage {
  using Word = decltype(to_bits(RealOf<T>{}));
  static constexpr int kWords = kMessageEntries * sizeof(T) / sizeof(Word);

 public:
  union Content {
    T numbers[kMessageEntries];
    Word words[kWords];
  };

  JAXSHIM_INLINE void send(Content content) {
    // Only a NaN has every bit set, and it is still a NaN after clamping.
    JAXSHIM_UNROLL for (int i = 0; i < kWords; ++i) words_[i] = max(~content.words[i], Word(1));
  }

  JAXSHIM_INLINE Content receive() const {
    Content content;
    for (bool is_complete = false; !is_complete;) {
      is_complete = true;
      JAXSHIM_UNROLL for (int i = 0; i < kWords; ++i) {
        const Word word = words_[i];
        content.words[i] = ~word, is_complete &= word != 0;
      }
    }
    return content;
  }

 private:
  volatile Word words_[kWords];
};

template <class T, bool Lower, bool Downdate>
class Band {
  using Tile = T[kWarp][kWarp + 1];  // indexed as in the row-major array
  using Rotation = UpdateRotation<T, Downdate>;

 public:
  JAXSHIM_INLINE Band(int n, int top, T* updated)
      : n_(n), top_(top), rows_(min(n - top, kWarp)), updated_(updated) {}

  JAXSHIM_INLINE int64 get_row() const { return int64(top_) + threadIdx.x; }

  // Updates the band of `c` by one vector. `v` is the vector's entry in this thread's row.
  JAXSHIM_INLINE void update(const T* c, T v, RotationMessage<T>* mailbox) {
    __shared__ Tile tile, diagonal_tile;
    __shared__ Rotation rotations[kWarp];
    start_load(c, top_, diagonal_tile);
    for (int left = 0; left < top_; left += kWarp) {
      start_load(c, left, tile);
      const auto message = mailbox[left + threadIdx.x].receive();
      rotations[threadIdx.x] =
          record_failure(left, Rotation::from_entries(message.numbers[0], message.numbers[1]));
      finish_copies();
      T columns[kWarp];
      JAXSHIM_UNROLL for (int j = 0; j < kWarp; ++j) columns[j] = get_row_entry(tile, j);
      JAXSHIM_UNROLL for (int j = 0; j < kWarp; ++j) rotations[j].apply(columns[j], v);
      JAXSHIM_UNROLL for (int j = 0; j < kWarp; ++j) get_row_entry(tile, j) = columns[j];
      // The last store is deferred, since other bands wait for this one's rotations.
      if (left + kWarp < top_) store(tile, left);
    }
    finish_copies();
    make_rotations(diagonal_tile, v, mailbox);
    if (top_ > 0) store(tile, top_ - kWarp);
    store(diagonal_tile, top_);
  }

  // Zeroes the opposite triangle in these rows of the array, right or left of the diagonal tile.
  JAXSHIM_INLINE void zero_other_triangle() const {
    for (int i = 0; i < rows_; ++i) {
      T* const line = updated_ + int64(top_ + i) * n_;
      const int64 end = Lower ? n_ : top_;
      for (int64 j = threadIdx.x + (Lower ? int64(top_) + kWarp : 0); j < end; j += kWarp) {
        line[j] = T{};
      }
    }
  }

  // Returns the 1-based index of the first column so far whose rotation does not exist, or 0.
  JAXSHIM_INLINE int get_info() const { return reduce_team_min<kWarp>(first_failure_) + 1; }

 private:
  static JAXSHIM_INLINE T& get_row_entry(Tile& tile, int j) {
    return Lower ? tile[threadIdx.x][j] : tile[j][threadIdx.x];
  }

  JAXSHIM_INLINE Rotation record_failure(int left, Rotation rotation) {
    if (rotation.has_failed()) first_failure_ = min(first_failure_, left + threadIdx.x);
    return rotation;
  }

  JAXSHIM_INLINE void make_rotations(Tile& diagonal_tile, T v, RotationMessage<T>* mailbox) {
    const int i = threadIdx.x;
    const T diagonal = get_row_entry(diagonal_tile, i);
    T l = get_row_entry(diagonal_tile, 0);
    // Loads are issued one step ahead, so only `v` is on the critical path between rotations.
    T d = diagonal_tile[0][0];
    _Pragma("unroll 4") for (int j = 0; j + 1 < rows_; ++j) {
      const T next_l = get_row_entry(diagonal_tile, j + 1), next_d = diagonal_tile[j + 1][j + 1];
      const Rotation rotation = Rotation::from_entries(d, shuffle_from<kWarp>(v, j));
      if (i > j) rotation.apply(l, v), get_row_entry(diagonal_tile, j) = l;
      l = next_l, d = next_d;
    }
    sync_warp();
    if (i >= rows_) return;
    mailbox[top_ + i].send({{diagonal, v}});
    get_row_entry(diagonal_tile, i) =
        from_real<T>(record_failure(top_, Rotation::from_entries(diagonal, v)).diagonal);
    for (int j = i + 1; j < rows_; ++j) get_row_entry(diagonal_tile, j) = T{};
  }

  // Calls `body(index, entry)` for this thread's column of the tile whose columns of L start
  // at `left`.
  template <class Body>
  JAXSHIM_INLINE void for_each_entry(Tile& tile, int left, Body body) const {
    const int columns = min(n_ - left, kWarp), height = Lower ? rows_ : columns;
    const int64 first = (Lower ? int64(top_) * n_ + left : int64(left) * n_ + top_) + threadIdx.x;
    if (threadIdx.x >= (Lower ? columns : rows_)) return;
    _Pragma("unroll 8") for (int i = 0; i < height; ++i) {
      body(first + int64(i) * n_, tile[i][threadIdx.x]);
    }
  }

  JAXSHIM_INLINE void start_load(const T* c, int left, Tile& tile) const {
    for_each_entry(tile, left, [&](int64 index, T& entry) { start_copy(&entry, c + index); });
  }

  JAXSHIM_INLINE void store(Tile& tile, int left) const {
    sync_warp();
    for_each_entry(tile, left, [&](int64 index, T& entry) { updated_[index] = entry; });
    sync_warp();
  }

  int n_, top_, rows_;
  T* updated_;
  unsigned first_failure_ = ~0u;
};

}  // namespace gpu
