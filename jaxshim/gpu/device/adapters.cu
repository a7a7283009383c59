// Pre- and postprocessing for the vendor's potrf and trsm: layout, conventions and checks.

#include "jaxshim/gpu/device/tiles.cuh"
// After tiles.cuh, which supplies what it builds on.
#include "jaxshim/kernels/elimination.h"
#include "jaxshim/kernels/scaling.h"

// Sets `pointers` to the address of each matrix of `array`, for the batched routines.
template <class T>
__global__ void fill_pointer_array(int64 batch, int64 size, const T* array, const T** pointers) {
  const int64 index = get_global_thread_index();
  if (index < batch) pointers[index] = array + index * size;
}

// Copies one triangle of each matrix to the same or the opposite triangle, makes the diagonal real,
// and zeroes the rest. A matrix with a nonzero `info` becomes NaN. The block for a tile below the
// diagonal also writes the transposed tile, so `source` may alias `destination`.
template <class T>
__global__ void copy_triangle(int64 n, bool from_lower, bool to_lower, const T* source,
                              T* destination, const int* info) {
  __shared__ T tile[kTile][kTile + 1];  // indexed as in the lower triangle
  const int64 tiles_per_row = (n + kTile - 1) / kTile,
              matrix = blockIdx.x / (tiles_per_row * tiles_per_row);
  const int64 top = blockIdx.x / tiles_per_row % tiles_per_row * kTile,
              left = blockIdx.x % tiles_per_row * kTile;
  if (top < left) return;
  source += matrix * n * n;
  destination += matrix * n * n;

  for_each_in_tile([&](int slow, int fast) {
    const int i = from_lower ? slow : fast, j = from_lower ? fast : slow;
    const int64 row = top + i, column = left + j;
    if (row >= n || column > row) return;
    const T entry = source[from_lower ? row * n + column : column * n + row];
    tile[i][j] = row == column ? from_real<T>(real_part(entry)) : entry;
  });
  __syncthreads();
  const bool failed = info && info[matrix] != 0;
  for_each_in_tile([&](int slow, int fast) {
    const auto write = [&](bool lower, int i, int j) {
      const int64 row = top + i, column = left + j;
      if (row >= n || column > row || (row == column && lower != to_lower)) return;
      destination[lower ? row * n + column : column * n + row] = failed              ? make_nan<T>()
                                                                 : lower == to_lower ? tile[i][j]
                                                                                     : T{};
    };
    write(true, slow, fast);
    write(false, fast, slow);
  });
}

// cuSOLVER's unbatched potrf fails on an infinite pivot, so this substitutes the largest finite
// value.
template <class T>
__global__ void clamp_infinite_pivots(int64 n, T* a, bool* is_infinite) {
  constexpr RealOf<T> kLargest = sizeof(RealOf<T>) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
  const int64 k = get_global_thread_index();
  if (k >= n) return;
  is_infinite[k] = real_part(a[k * n + k]) > kLargest;
  if (is_infinite[k]) a[k * n + k] = from_real<T>(kLargest);
}

// Sets each row of the upper `factor` with a clamped pivot to its limit, with one block per row. If
// the entries are so large that the clamped value affected a later pivot, `info` reports a failure.
template <class T>
__global__ void restore_infinite_pivots(int64 n, T* factor, const bool* is_infinite, int* info) {
  using Real = RealOf<T>;
  const int64 k = blockIdx.x;
  if (!is_infinite[k]) return;
  for (int64 j = k + threadIdx.x; j < n; j += blockDim.x) {
    T& entry = factor[k * n + j];
    const bool affects_pivot =
        !is_infinite[j] &&
        squared_modulus(entry) > Limits<Real>::ulp * squared_modulus(factor[j * n + j]);
    if (affects_pivot && *info == 0) *info = int(n);
    entry = j == k ? from_real<T>(__int_as_float(0x7f800000)) : entry * Real(0);
  }
}

// Corrects `info`, with one block per factor. cuSOLVER accepts NaN as a pivot, but NaN always
// propagates to the diagonal, where this detects it.
template <class T>
__global__ void check_cholesky(int64 n, const T* factors, int* info) {
  __shared__ unsigned first_failure;
  const T* const factor = factors + blockIdx.x * n * n;
  if (threadIdx.x == 0) first_failure = unsigned(info[blockIdx.x]) - 1;  // ~0u for none
  __syncthreads();
  for (int64 i = threadIdx.x; i < n; i += blockDim.x) {
    if (!(real_part(factor[i * n + i]) > 0)) atomicMin(&first_failure, unsigned(i));
  }
  __syncthreads();
  if (threadIdx.x == 0) info[blockIdx.x] = first_failure + 1;
}

template <class T>
__global__ void scale_rhs(int64 size, bool conjugated, Alpha alpha_argument, const T* b, T* x) {
  const T alpha = load_alpha<T>(alpha_argument);
#pragma unroll 4
  for (int64 e = get_global_thread_index(); e < size; e += get_grid_thread_count()) {
    x[e] = scale_rhs_entry(b[e], alpha, conjugated);
  }
}

template <class T>
__global__ void finish_solution(int64 size, bool conjugated, Alpha alpha_argument, const T*, T* x) {
  const T alpha = load_alpha<T>(alpha_argument);
  if (!conjugated && magnitude(alpha) != 0) return;
  for (int64 e = get_global_thread_index(); e < size; e += get_grid_thread_count()) {
    x[e] = finish_solution_entry(x[e], alpha);
  }
}

// Writes the transpose of P B, or of P if `b` is null. The row of an invalid pivot is set to NaN,
// which the two triangular solves propagate.
template <class T>
__global__ void permute_rhs(int64 batch, int64 n, int64 k, const T* a, const T* lu,
                            const int* permutation, const T* b, T* transposed) {
  for (int64 e = get_global_thread_index(); e < batch * n * k; e += get_grid_thread_count()) {
    const int64 matrix = e / (n * k), rhs_index = e / n % k, i = e % n;
    const int64 row = permutation[matrix * n + i];
    const T entry = b ? b[(matrix * n + row) * k + rhs_index] : from_real<T>(row == rhs_index);
    const auto column = [&](int64 r) { return a[(matrix * n + r) * n + i]; };
    const bool is_invalid = is_invalid_pivot(lu[(matrix * n + i) * n + i], n, column);
    transposed[e] = is_invalid ? make_nan<T>() : entry;
  }
}
