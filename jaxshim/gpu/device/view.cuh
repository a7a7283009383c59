// Views of matrices in global memory, in either layout, and block-wide loads and reductions.
#pragma once

#include "jaxshim/gpu/device/common.cuh"
// After common.cuh, which supplies what it builds on.
#include "jaxshim/kernels/scaling.h"

template <class T>
struct View : Layout {
  JAXSHIM_INLINE bool is_row_major() const { return column_stride == 1 || column_stride == -1; }
  JAXSHIM_INLINE T& get_reference(int64 matrix, int64 i, int64 j) const {
    return ((T*)data)[matrix * matrix_stride + i * row_stride + j * column_stride];
  }
  JAXSHIM_INLINE T read_raw(int64 matrix, int64 i, int64 j) const {
    return get_reference(matrix, i, j);
  }
  JAXSHIM_INLINE T load(int64 matrix, int64 i, int64 j) const {
    return is_conjugated ? conjugate(read_raw(matrix, i, j)) : read_raw(matrix, i, j);
  }
  JAXSHIM_INLINE void store(int64 matrix, int64 i, int64 j, T x) const {
    get_reference(matrix, i, j) = is_conjugated ? conjugate(x) : x;
  }
};

// Calls `use(i, read(i))` over a range. A thread issues `Depth` loads before it uses the first,
// since these kernels are latency-bound.
template <int Depth, class Index, class Read, class Use>
JAXSHIM_INLINE void read_ahead(Index first, Index end, Index step, Read read, Use use) {
  for (; first < end; first += Depth * step) {
    decltype(read(first)) entries[Depth];
    JAXSHIM_UNROLL for (int k = 0; k < Depth; ++k) {
      entries[k] = first + k * step < end ? read(first + k * step) : decltype(read(first)){};
    }
    JAXSHIM_UNROLL for (int k = 0; k < Depth; ++k) {
      if (first + k * step < end) use(first + k * step, entries[k]);
    }
  }
}

JAXSHIM_INLINE uint64 to_ordering_key(double x) { return to_bits(absolute(x)); }

// Returns the power of two that a matrix is divided by, or NaN. It scales the largest entry towards
// 1, or towards `high` if `is_hermitian`, which makes the offset of `perturb_entry` relatively
// smaller.
template <class Real>
JAXSHIM_INLINE Real compute_scale(uint64 size, bool is_hermitian = false) {
  const Real largest = Real(__longlong_as_double(size));
  const Real target = is_hermitian ? Limits<Real>::high : 1;
  return largest == largest ? clamp_power_of_two(largest, Limits<Real>::tiny * target) / target
                            : largest;
}

// Returns the maximum of `key` over the block. Every thread of the block must call it.
JAXSHIM_INLINE uint64 reduce_block_max(uint64 key) {
  __shared__ uint64 largest;
  __syncthreads();
  if (threadIdx.x == 0) largest = 0;
  __syncthreads();
  key = reduce_team_max<kWarp>(key);
  if (threadIdx.x % kWarp == 0) atomicMax(&largest, key);
  __syncthreads();
  return largest;
}
