// Postprocessing of eigenvectors and singular vectors that are too large for a team.

#include "jaxshim/gpu/device/view.cuh"
// After view.cuh, which supplies what it builds on.
#include "jaxshim/kernels/conventions.h"

// Calls `body(i, entry)` for each entry of column j, in parallel over the block.
template <class T, class Body>
JAXSHIM_INLINE void for_each_in_column(View<T> a, int64 matrix, int64 j, Body body) {
  read_ahead<64 / sizeof(T), unsigned>(
      threadIdx.x, a.rows, blockDim.x, [&](int64 i) { return a.load(matrix, i, j); }, body);
}

// Makes the largest entry of column j real and positive, and returns the phase factor. `one` is 1,
// or NaN to mark a failure.
template <class T>
JAXSHIM_INLINE T normalize_column_phase(View<T> from, View<T> to, int64 matrix, int64 j, T one) {
  RealOf<T> local_max = 0;
  for_each_in_column(from, matrix, j,
                     [&](int64, T x) { local_max = select_max(local_max, squared_modulus(x)); });
  const RealOf<T> max_square = __longlong_as_double(reduce_block_max(to_ordering_key(local_max)));
  uint64 first = from.rows - 1;
  for_each_in_column(from, matrix, j, [&](uint64 i, T x) {
    if (squared_modulus(x) >= max_square * kTieThreshold) first = min(first, i);
  });
  const int64 peak_index = ~reduce_block_max(~first);
  const T phase = compute_phase(from.load(matrix, peak_index, j)) * one;
  __syncthreads();

  for_each_in_column(from, matrix, j, [&](int64 i, T x) {
    to.store(matrix, i, j, i == peak_index ? one * real_part(x * phase) : x * phase);
  });
  return phase;
}

// Applies `normalize_phase` with one block per column of `left`. The corresponding columns of
// `right` get the conjugate phase, and any others are copied. A matrix with a nonzero `info`
// becomes NaN. The outputs may alias the inputs.
template <class T>
__global__ void __launch_bounds__(1024)
    normalize_phases(View<T> left, View<T> to_left, View<T> right, View<T> to_right,
                     const int* info) {
  const unsigned columns = max(left.columns, right.columns);
  const int64 matrix = blockIdx.x / columns, j = blockIdx.x % columns;
  const bool has_failed = info[matrix] != 0;
  T phase = has_failed ? make_nan<T>() : from_real<T>(1);
  if (j < left.columns) phase = normalize_column_phase(left, to_left, matrix, j, phase);
  if (j >= right.columns) return;
  for_each_in_column(right, matrix, j,
                     [&](int64 i, T x) { to_right.store(matrix, i, j, x * conjugate(phase)); });
}

// Multiplies the first k columns of each row-major `q` by its k x k matrix `u`, in place. A block
// processes as many rows as fit in `Entries`.
template <class T, int Entries>
__global__ void right_multiply(View<T> q, View<T> u) {
  __shared__ T rows[Entries];
  const int k = int(u.rows), height = Entries / k;
  const int64 down = (q.rows + height - 1) / height, matrix = blockIdx.x / down;
  const int64 top = blockIdx.x % down * height;
  const int count = k * int(min(int64(height), q.rows - top));
  for (int e = threadIdx.x; e < count; e += blockDim.x)
    rows[e] = q.load(matrix, top + e / k, e % k);
  __syncthreads();
  for (int e = threadIdx.x; e < count; e += blockDim.x) {
    const int i = e / k, j = e % k;
    T sum{};
    for (int l = 0; l < k; ++l) sum = sum + rows[i * k + l] * u.read_raw(matrix, l, j);
    q.store(matrix, top + i, j, sum);
  }
}

// The library returns the eigenvectors x ± i y of a conjugate pair as the columns x and y of
// `packed`. This expands them into `vectors`, with one block per column.
template <class Real>
__global__ void unpack_conjugate_pairs(int64 n, const Complex<Real>* w, const Real* packed,
                                       Complex<Real>* vectors) {
  const int64 j = blockIdx.x;
  const int sign = (w[j].im > 0 && j + 1 < n) - (w[j].im < 0 && j > 0);
  const Real* const x = packed + (sign < 0 ? j - 1 : j) * n;
  for (int64 i = threadIdx.x; i < n; i += blockDim.x) {
    vectors[j * n + i] = {x[i], sign == 0 ? 0 : sign * x[n + i]};
  }
}

// Updates the running maxima `norms` to the 1-norms of A V - V W, A and V, with one block per
// column. `a` is scaled, and both matrices are column-major.
template <class T, int Threads, class Real = RealOf<T>>
__global__ void measure_eigenvectors(int64 n, const T* a, const Complex<Real>* w,
                                     const Complex<Real>* vectors, uint64* norms) {
  __shared__ Real sums[Threads][3];
  const int64 j = blockIdx.x;
  const Complex<Real>* const v = vectors + j * n;
  Real* const local_sums = sums[threadIdx.x];
  local_sums[0] = local_sums[1] = local_sums[2] = 0;
  for (int64 i = threadIdx.x; i < n; i += Threads) {
    Complex<Real> product{};
    for (int64 k = 0; k < n; ++k) product = product + v[k] * a[k * n + i];
    local_sums[0] += square_root(squared_modulus(product - v[i] * w[j]));
    local_sums[1] += square_root(squared_modulus(a[j * n + i]));
    local_sums[2] += square_root(squared_modulus(v[i]));
  }
  __syncthreads();
  if (threadIdx.x >= 3) return;
  Real total = 0;
  for (int i = 0; i < Threads; ++i) total += sums[i][threadIdx.x];
  atomicMax(norms + threadIdx.x, to_ordering_key(total));
}

template <class T>
__global__ void set_identity(int64 batch, int64 rows, int64 columns, T* a) {
  for (int64 e = get_global_thread_index(); e < batch * rows * columns;
       e += get_grid_thread_count()) {
    a[e] = from_real<T>(e / columns % rows == e % columns);
  }
}
