// Pre- and postprocessing for the vendor's decompositions. Those square unscaled entries and do not
// handle NaN or Inf, so the copy to their column-major layout scales each matrix by a power of two,
// or replaces it by zero. The copy back undoes this. For QR, whose reflectors are invariant under
// column scaling, each column has its own scale.

#include "jaxshim/gpu/device/small/block_context.cuh"
#include "jaxshim/gpu/device/tiles.cuh"
#include "jaxshim/gpu/device/view.cuh"
// After those, which supply what it builds on.
#include "jaxshim/kernels/conventions.h"

// Returns the stored entry (i, j) of `a`, or zero outside `part`.
template <class T>
JAXSHIM_INLINE T read_part(View<T> a, Part part, int64 matrix, int i, int j) {
  const bool is_outside = part == kHermitianLower ? i < j : part != kFull && i > j;
  return is_outside ? T{} : a.read_raw(matrix, i, j);
}

// Returns the value that the stored entry `x` represents. This depends on the load's result, so it
// is separate from `read_part`.
template <class T>
JAXSHIM_INLINE T interpret_entry(T x, View<T> a, Part part, int i, int j) {
  if (part >= kHermitianUpper && i == j) return from_real<T>(real_part(x));
  return a.is_conjugated ? conjugate(x) : x;
}

// The vendor's eigh and sytrd square the remainder of each column during the reduction. With
// repeated columns or graded entries, that underflows at any scale, and the results are silently
// wrong. So `x` is perturbed by up to an ulp plus `low`, by a hash of (i, j), and the remainder of
// a column is never far below `low`.
template <class T>
JAXSHIM_INLINE T perturb_entry(T x, int64 i, int64 j) {
  using Real = RealOf<T>;
  const unsigned hash = hash_bits(unsigned(i << 16 | j));
  const T noise = Traits<T>::from_parts(short(hash) + Real(0.5), short(hash >> 16) + Real(0.5));
  return x + noise * ((magnitude(x) * Limits<Real>::ulp + Limits<Real>::low) / 32768);
}

// A partial result for a matrix's `MaxMagnitudes`, before conversion to ordering keys.
template <class T>
struct MaxAccumulator {
  RealOf<T> overall = 0, off_band = 0;

  // The `band` diagonals on each side of the main diagonal need no reduction.
  JAXSHIM_INLINE void add_entry(T x, Part part, int band, int i, int j) {
    overall = update_max_component(overall, x);
    if (max(i - j, j - i) > band && part >= kHermitianUpper)
      off_band = update_max_component(off_band, x);
  }
};

// Stores the largest magnitudes of each matrix in `sizes`, and of each column in `column_sizes`
// unless it is null. Both must be zeroed first. A block covers part of a column of tiles of
// `Width`.
template <class T, int Width>
__global__ void measure_matrices(View<T> a, Part part, int band, int blocks_per_column,
                                 MaxMagnitudes* sizes, uint64* column_sizes) {
  constexpr int kRows = kTileThreads / Width;
  __shared__ MaxMagnitudes partials[kTileThreads];
  const unsigned blocks_per_row = (a.columns + Width - 1) / Width;
  const int64 matrix = blockIdx.x / (blocks_per_column * blocks_per_row);
  const int64 j = blockIdx.x % blocks_per_row * Width + threadIdx.x % Width;
  const int64 first = blockIdx.x / blocks_per_row % blocks_per_column * kRows + threadIdx.x / Width;
  MaxAccumulator<T> largest;
  read_ahead<8, int64>(
      first, j < a.columns ? a.rows : 0, blocks_per_column * kRows,
      [&](int i) { return read_part(a, part, matrix, i, j); },
      [&](int i, T x) { largest.add_entry(interpret_entry(x, a, part, i, j), part, band, i, j); });
  partials[threadIdx.x] = {to_ordering_key(largest.overall), to_ordering_key(largest.off_band)};
  __syncthreads();
  if (threadIdx.x >= kWarp) return;

  // Atomics on one address serialize, so the first warp reduces the block's results first.
  MaxMagnitudes local{};
  for (int k = threadIdx.x; k < kTileThreads && threadIdx.x < Width; k += Width) {
    local = {max(local.overall, partials[k].overall), max(local.off_band, partials[k].off_band)};
  }
  const MaxMagnitudes block_result{reduce_team_max<kWarp>(local.overall),
                                   reduce_team_max<kWarp>(local.off_band)};
  if (column_sizes && threadIdx.x < Width && j < a.columns) {
    atomicMax(column_sizes + matrix * a.columns + j, local.overall);
  }
  if (threadIdx.x > 0) return;
  atomicMax(&sizes[matrix].overall, block_result.overall);
  if (part >= kHermitianUpper) atomicMax(&sizes[matrix].off_band, block_result.off_band);
}

// Returns the largest magnitudes of one small matrix, computed by a single block.
template <class T>
JAXSHIM_INLINE MaxMagnitudes measure_in_block(View<T> a, Part part, int band, int64 matrix) {
  const bool by_rows = a.is_row_major();
  const unsigned length = by_rows ? a.columns : a.rows, entries = a.rows * a.columns;
  const auto row = [&](unsigned e) { return by_rows ? e / length : e % length; };
  const auto column = [&](unsigned e) { return by_rows ? e % length : e / length; };
  MaxAccumulator<T> largest;
  read_ahead<8, unsigned>(
      threadIdx.x, entries, kTileThreads,
      [&](unsigned e) { return read_part(a, part, matrix, row(e), column(e)); },
      [&](unsigned e, T x) {
        largest.add_entry(interpret_entry(x, a, part, row(e), column(e)), part, band, row(e),
                          column(e));
      });
  return {reduce_block_max(to_ordering_key(largest.overall)),
          reduce_block_max(to_ordering_key(largest.off_band))};
}

// Copies `from` to `to`, up to the shape of `to`. A matrix has failed if its `sizes` entry is not
// finite or its `info` is nonzero; either array may be null. It then becomes NaN, or zero when
// scaling down. A tile has as many entries as a square one, in rows of `Width`. With `Measures`,
// every block computes its matrix's `sizes` redundantly.
template <class T, int Width, bool Measures>
__global__ void copy_matrices(View<T> from, View<T> to, Part part, Scaling scaling, int band,
                              MaxMagnitudes* sizes, const uint64* column_sizes, const int* info) {
  using Real = RealOf<T>;
  constexpr int kHeight = kTile * kTile / Width, kSteps = kTile * kTile / kTileThreads;
  __shared__ T tile[kTile][kTile + 1];
  const unsigned blocks_per_column = (to.rows + kHeight - 1) / kHeight,
                 blocks_per_row = (to.columns + Width - 1) / Width;
  const int64 matrix = blockIdx.x / (blocks_per_column * blocks_per_row);
  const int top = blockIdx.x / blocks_per_row % blocks_per_column * kHeight,
            left = blockIdx.x % blocks_per_row * Width;
  const int height = min(int64(kHeight), to.rows - top),
            width = min(int64(Width), to.columns - left);
  // Calls `body(step, entry, i, j)`, with each warp along the contiguous axis of `view`.
  const auto for_each_entry = [&](View<T> view, auto body) {
    JAXSHIM_UNROLL for (int step = 0; step < kSteps; ++step) {
      const unsigned flat_index = step * kTileThreads + threadIdx.x;
      const int i = view.is_row_major() ? flat_index / Width : flat_index % kHeight;
      const int j = view.is_row_major() ? flat_index % Width : flat_index / kHeight;
      T& entry = tile[unsigned(i * Width + j) / kTile][unsigned(i * Width + j) % kTile];
      if (i < height && j < width) body(step, entry, top + i, left + j);
    }
  };

  // All loads are issued before the first result is used.
  T prefetched[kSteps]{};
  for_each_entry(from, [&](int step, T&, int i, int j) {
    prefetched[step] = read_part(from, part, matrix, i, j);
  });
  const int reported = info ? info[matrix] : 0;
  const MaxMagnitudes size = Measures ? measure_in_block(from, part, band, matrix)
                             : sizes  ? sizes[matrix]
                                      : MaxMagnitudes{to_ordering_key(1), 0};
  if (Measures && top == 0 && left == 0 && threadIdx.x == 0) sizes[matrix] = size;
  for_each_entry(from, [&](int step, T& x, int i, int j) {
    x = interpret_entry(prefetched[step], from, part, i, j);
  });
  __syncthreads();

  const Real scale = compute_scale<Real>(size.overall, part >= kHermitianUpper);
  const bool has_failed = scale != scale || reported != 0;
  const bool scales_down = scaling == kScale || scaling == kScaleAndPerturb;
  const bool perturbs = scaling == kScaleAndPerturb && size.off_band > 0;
  const auto get_factor = [&](Real local) { return scales_down ? 1 / local : local; };
  const Real factor = get_factor(scale);
  for_each_entry(to, [&](int, T x, int i, int j) {
    if (scales_down || (scaling == kUnscaleUpper && i <= j)) {
      x = x * (column_sizes ? get_factor(compute_scale<Real>(column_sizes[matrix * to.columns + j]))
                            : factor);
    }
    if (perturbs && i != j) x = perturb_entry(x, i, j);
    if (has_failed && (part != kUpper || i <= j)) x = scales_down ? T{} : make_nan<T>();
    to.store(matrix, i, j, x);
  });
}

// Multiplies the `values` of each matrix by `scale`, and finalizes its `info`. One block per
// matrix.
template <class Real>
JAXSHIM_INLINE void unscale_values(int64 count, Real scale, Real* values, int* info) {
  values += blockIdx.x * count;
  bool has_nonfinite = false;  // which the library does not always report
  for (int64 i = threadIdx.x; i < count; i += blockDim.x) has_nonfinite |= !isfinite(values[i]);
  const int reported = info[blockIdx.x];
  const ConvergenceResult<Real> result(scale,
                                       any_in_block(has_nonfinite) && reported == 0 ? 1 : reported);
  for (int64 i = threadIdx.x; i < count; i += blockDim.x) {
    values[i] = values[i] * scale + result.zero_or_nan;
  }
  if (threadIdx.x == 0) info[blockIdx.x] = result.info;
}

template <class Real>
__global__ void finish_values(int64 count, const MaxMagnitudes* sizes, Real* values, int* info) {
  unscale_values(count, compute_scale<Real>(sizes[blockIdx.x].overall), values, info);
}

// Also sorts `values`, which the library can leave out of order. `vectors` is column-major, or
// null.
template <class T, int Threads>
__global__ void finish_eigenvalues(int n, const MaxMagnitudes* sizes, RealOf<T>* values, T* vectors,
                                   int* info) {
  RealOf<T>* const local = values + int64(blockIdx.x) * n;
  bool is_reversed = false;
  for (int i = threadIdx.x; i + 1 < n; i += Threads) is_reversed |= local[i + 1] < local[i];
  if (any_in_block(is_reversed)) {
    const int length = vectors ? n : 0;
    const Matrix<T> columns{vectors + int64(blockIdx.x) * length * length, 1, n};
    sort<ThreadGroup<Threads, false>, true>(local, n, Vectors<T>{columns, length, length});
  }
  unscale_values(n, compute_scale<RealOf<T>>(sizes[blockIdx.x].overall, true), values, info);
}

// Unscales one tridiagonal form, and stores it, with the reflectors from `columns`, in one triangle
// of `factors`. The other triangle is copied from `a`.
template <class T>
__global__ void finish_tridiagonal(int64 n, bool lower, const MaxMagnitudes* sizes, const T* a,
                                   const T* columns, T* factors, RealOf<T>* d, RealOf<T>* e,
                                   T* tau) {
  const RealOf<T> scale = compute_scale<RealOf<T>>(sizes->overall, true),
                  one_or_nan = scale / scale;
  for (int64 index = get_global_thread_index(); index < n * n; index += get_grid_thread_count()) {
    const int64 i = index / n, j = index % n, depth = lower ? i - j : j - i, k = min(i, j);
    if (depth < 0) {
      factors[index] = a[index];
    } else if (depth <= 1) {
      factors[index] = from_real<T>((depth == 0 ? d : e)[k] *= scale);
      if (depth == 1) tau[k] = tau[k] * one_or_nan;
    } else {
      factors[index] = columns[j * n + i] * one_or_nan;
    }
  }
}
