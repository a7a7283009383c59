// Block-strided loops, in which consecutive threads access consecutive entries of an array.
#pragma once

#include "jaxshim/gpu/device/common.cuh"

namespace gpu {

// Calls `body(start)` for each entry `start + threadIdx.x` below `count`. Bounds checks and address
// arithmetic would cost as much as a factorization, so the loop is unrolled if `count` is `Full`.
template <int Threads, int Full, int Unrolling, class Body>
JAXSHIM_INLINE void for_each_block_strided(int count, Body body) {
  int start = 0;
  if (count == Full) {
#pragma unroll Unrolling
    for (; start < Full / Threads * Threads; start += Threads) body(start);
  }
  JAXSHIM_ROLLED for (; start + int(threadIdx.x) < count; start += Threads) body(start);
}

// Returns (`start` + threadIdx.x) / `Size`. If one of `Threads` and `Size` divides the other, this
// is the same register plus a constant at every step.
template <int Threads, int Size>
JAXSHIM_INLINE int divide_strided_index(unsigned start) {
  constexpr bool kCarries = Threads % Size != 0 && Size % Threads != 0;
  return kCarries ? (start + threadIdx.x) / Size : start / Size + threadIdx.x % Threads / Size;
}

}  // namespace gpu
