// Square tiles, through which a block transposes part of a matrix.
#pragma once

#include "jaxshim/gpu/device/common.cuh"

// Calls `body(i, j)` for each entry of a tile, with j running along the warp.
template <class Body>
JAXSHIM_INLINE void for_each_in_tile(Body body) {
  JAXSHIM_UNROLL for (int step = 0; step < kTile * kTile / kTileThreads; ++step) {
    body(step * (kTileThreads / kTile) + threadIdx.x / kTile, threadIdx.x % kTile);
  }
}
