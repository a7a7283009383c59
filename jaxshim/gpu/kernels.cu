// The two routines that no vendor's library has: converting pivots to a permutation, and the
// Cholesky update.

#include "jaxshim/gpu/device/small/block_context.cuh"
// After block_context.cuh, which supplies what these build on.
#include "jaxshim/kernels/cholesky_update.h"
#include "jaxshim/gpu/device/band.cuh"

// The first three kernels swap entry i with entry pivots[i], for each i in order. A pivot outside
// [0, size) is skipped.

// One thread per entry of the result traces it backwards through the swaps to its source. That
// multiplies the work by `size`, but no step depends on a store, so it is faster whenever there are
// too few vectors to saturate the device.
template <int Threads>
__global__ void __launch_bounds__(Threads) trace_pivots(Pivots p) {
  const int count = int(p.count), size = int(p.size);
  const int64 entry = get_global_thread_index();
  if (entry >= p.batch * size) return;
  const int* exchanges = p.pivots + entry / size * count;
  int position = int(entry % size);
#pragma unroll 32
  for (int i = count - 1; i >= 0; --i) {
    const int other = unsigned(exchanges[i]) < unsigned(size) ? exchanges[i] : i;
    position = apply_transposition(position, i, other);
  }
  p.permutation[entry] = position;
}

template <class Exchanges, class Order>
JAXSHIM_INLINE void apply_transpositions(int count, int size, Exchanges exchanges, Order order) {
  for (int i = 0; i < size; ++i) order(i) = i;
  for (int i = 0; i < count; ++i) {
    const int other = exchanges(i);
    if (unsigned(other) >= unsigned(size)) continue;
    const int moved = order(other);
    order(other) = order(i);
    order(i) = moved;
  }
}

// One thread per vector. Shared memory holds `per_block` pivot vectors, then as many permutations.
template <int Threads>
__global__ void __launch_bounds__(Threads) apply_pivots_shared(Pivots p, int per_block) {
  const int count = int(p.count), size = int(p.size);
  extern __shared__ int words[];
  const auto word = [&](unsigned i) -> int& { return words[pad_for_banks(i)]; };
  const int64 first = int64(blockIdx.x) * per_block;
  const int vectors = int(min(p.batch - first, int64(per_block))), orders = per_block * count;
  const int* const pivots = p.pivots + first * count;
  int* const permutation = p.permutation + first * size;

  for (int e = threadIdx.x; e < vectors * count; e += Threads) start_copy(&word(e), pivots + e);
  finish_copies();
  if (threadIdx.x < vectors) {
    apply_transpositions(
        count, size, [&](int i) { return word(threadIdx.x * count + i); },
        [&](int i) -> int& { return word(orders + threadIdx.x * size + i); });
  }
  __syncthreads();
  for (int e = threadIdx.x; e < vectors * size; e += Threads) permutation[e] = word(orders + e);
}

// One thread per vector, for vectors too long for shared memory.
template <int Threads>
__global__ void __launch_bounds__(Threads) apply_pivots_global(Pivots p) {
  const int count = int(p.count), size = int(p.size);
  const int64 vector = get_global_thread_index();
  if (vector >= p.batch) return;
  apply_transpositions(
      count, size, [&](int i) { return p.pivots[vector * count + i]; },
      [&](int i) -> int& { return p.permutation[vector * size + i]; });
}

template <class BlockContext, int N, int K, bool Lower, bool Downdate,
          class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    update_in_teams(Update p, LaunchSlice launch_slice) {
  constexpr WorkspaceLayout kLayout = get_update_layout(N, K);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  const Matrix<T> factor = context.view_rows(kLayout.first.start, kLayout.first.stride),
                  vectors = context.view_columns(kLayout.second.start, kLayout.second.stride);
  context.template start_load<N, N>(p.c, factor);
  context.template start_load<N, K>(p.v, vectors);
  finish_copies();
  context.store(cholesky_update<typename BlockContext::template Team<N, K>, Downdate>(
                    factor, Lower, vectors, N, K),
                p.info);
  __syncthreads();
  context.template store<N, N>(factor, p.updated);
}

// One block of one warp per band of rows, for any number of matrices. A band waits only for those
// above it. `band_counter` assigns bands in the order in which blocks start, so those are already
// running. `band_counter` and `mailbox` must be zeroed first. k = 0 is treated as one zero vector.
template <class T, bool Lower, bool Downdate>
__global__ void __launch_bounds__(kWarp)
    update_by_bands(Update p, unsigned* band_counter, RotationMessage<T>* mailbox) {
  const int n = int(p.n), k = int(p.k);
  const unsigned bands = (unsigned(n) + kWarp - 1) / kWarp;
  const unsigned band_index =
      shuffle_from<kWarp>(threadIdx.x == 0 ? atomicAdd(band_counter, 1u) : 0u, 0);
  const int64 matrix = band_index / bands;
  const T *const c = static_cast<const T*>(p.c) + matrix * n * n, *const v =
                                                                      static_cast<const T*>(p.v);
  T* const updated = static_cast<T*>(p.updated) + matrix * n * n;

  Band<T, Lower, Downdate> band(n, band_index % bands * kWarp, updated);
  for (int r = 0; r < max(k, 1); ++r) {
    const T entry = r < k && band.get_row() < n ? v[(matrix * n + band.get_row()) * k + r] : T{};
    band.update(r == 0 ? c : updated, Lower ? entry : conjugate(entry),
                mailbox + (matrix * max(k, 1) + r) * n);
  }
  band.zero_other_triangle();
  const int code = band.get_info();
  if (band_index % bands == bands - 1 && threadIdx.x == 0) p.info[matrix] = code;
}

// Fills each matrix that has a nonzero `info` with NaN, with `blocks` blocks per matrix.
template <class T>
__global__ void fill_nan_on_failures(int64 size, int64 blocks, const int* info, T* a) {
  const int64 matrix = blockIdx.x / blocks;
  if (info[matrix] == 0) return;
  for (int64 e = blockIdx.x % blocks * blockDim.x + threadIdx.x; e < size;
       e += blocks * blockDim.x) {
    a[matrix * size + e] = make_nan<T>();
  }
}
