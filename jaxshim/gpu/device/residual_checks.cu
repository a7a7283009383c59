// The vendor's eigh and geev can be silently wrong. These kernels check a result in O(n²), and set
// a positive `info` for a matrix that fails. The values and the column-major vectors are those of
// the scaled matrix. A Hermitian matrix is read from its lower triangle.

#include "jaxshim/gpu/device/small/block_context.cuh"
#include "jaxshim/gpu/device/view.cuh"
// After those, which supply what it builds on.
#include "jaxshim/kernels/eigh.h"

// In ulps of the norm, times √n. An error that is distributed over a row and reaches LAPACK's bound
// measures about twice this.
constexpr int kTolerance = 30;

// One matrix of a batch as it was passed to the library, except for `perturb_entry`.
template <class T, bool IsHermitian>
struct ScaledMatrix {
  View<T> a;
  int64 matrix;
  RealOf<T> factor;

  JAXSHIM_INLINE ScaledMatrix(View<T> a, const MaxMagnitudes* sizes, int64 matrix)
      : a(a),
        matrix(matrix),
        factor(1 / compute_scale<RealOf<T>>(sizes[matrix].overall, IsHermitian)) {}
  JAXSHIM_INLINE bool is_finite() const { return factor == factor; }
  JAXSHIM_INLINE T operator()(int i, int j) const {
    if constexpr (!IsHermitian) return a.read_raw(matrix, i, j) * factor;
    const T x = a.read_raw(matrix, max(i, j), min(i, j)) * factor;
    return i == j ? from_real<T>(real_part(x)) : i > j ? x : conjugate(x);
  }
};

// Returns the sum of `term(j)` for j < n, computed by `Team` adjacent threads.
template <int Team, class Term>
JAXSHIM_INLINE auto reduce_team_sum(int n, Term term) {
  using T = decltype(term(0));
  const int thread_rank = threadIdx.x % Team;
  T sum{};
  read_ahead<8, int>(thread_rank, n, Team, term, [&](int, T x) { sum = sum + x; });
  JAXSHIM_UNROLL for (int distance = Team / 2; distance > 0; distance /= 2) {
    sum = sum + shuffle_from<Team>(sum, thread_rank ^ distance);
  }
  return sum;
}

// The row that this thread's team sums. Several threads per row keep a warp's loads partly
// coalesced along either axis. Teams past the last row repeat it.
struct RowTeam {
  int n, i;
  int64 matrix;
  bool is_leader;

  JAXSHIM_INLINE explicit RowTeam(int n) : n(n) {
    const unsigned blocks = (n + kRowsPerBlock - 1) / kRowsPerBlock;
    const int index = blockIdx.x % blocks * kRowsPerBlock + threadIdx.x / kRowTeam;
    matrix = blockIdx.x / blocks, i = min(index, n - 1);
    is_leader = index < n && threadIdx.x % kRowTeam == 0;
  }
  template <class Term>
  JAXSHIM_INLINE auto reduce_sum(Term term) const {
    return reduce_team_sum<kRowTeam>(n, term);
  }
};

// Eigenpairs are tested on one vector x of pseudorandom signs, as in Freivalds' algorithm.
template <class Real>
JAXSHIM_INLINE Real get_probe_sign(int j) {
  return hash_bits(j) >> 31 ? 1 : -1;
}

template <class T>
struct Probe {
  T image, weighted_image;  // entries of V x and V W x
};

template <class T, class Real = RealOf<T>>
__global__ void apply_probe(int n, const Real* values, const T* vectors, Probe<T>* probes) {
  static_assert(sizeof(Probe<T>) <= kCheckBytesPerRow);
  const RowTeam row(n);
  const Real* const w = values + row.matrix * n;
  const T* const v = vectors + row.matrix * n * n + row.i;
  const auto term = [&](int j) { return v[int64(j) * n] * get_probe_sign<Real>(j); };
  const Probe<T> probe{row.reduce_sum(term), row.reduce_sum([&](int j) { return term(j) * w[j]; })};
  if (row.is_leader) probes[row.matrix * n + row.i] = probe;
}

// Sets `info` unless Vᴴ V x = x and A V x = V W x, within the tolerance.
template <class T, class Real = RealOf<T>>
__global__ void check_probe_residuals(View<T> matrices, const MaxMagnitudes* sizes,
                                      const Real* values, const T* vectors, const Probe<T>* probes,
                                      int* info) {
  const RowTeam row(int(matrices.rows));
  const ScaledMatrix<T, true> a(matrices, sizes, row.matrix);
  const int64 first = row.matrix * row.n;
  const T* const v = vectors + (first + row.i) * row.n;
  const Probe<T>* const probe = probes + first;
  uint64 largest = 0;
  for (int j = threadIdx.x; j < row.n; j += blockDim.x) {
    largest = max(largest, to_ordering_key(values[first + j]));
  }
  const Real norm = Real(__longlong_as_double(reduce_block_max(largest)));
  const Real tolerance = kTolerance * square_root(Real(row.n)) * Limits<Real>::ulp;
  const T sign = row.reduce_sum([&](int j) { return conjugate(v[j]) * probe[j].image; });
  const T weighted_image = row.reduce_sum([&](int j) { return a(row.i, j) * probe[j].image; });
  const bool passes = isfinite(norm) &&
                      magnitude(sign - from_real<T>(get_probe_sign<Real>(row.i))) <= tolerance &&
                      magnitude(weighted_image - probe[row.i].weighted_image) <= tolerance * norm;
  if (row.is_leader && !passes) info[row.matrix] = 1;
}

// The eigenvalues must sum to the trace of A, and their squares to the trace of A². This is one
// row's contribution to the two residuals, and to the squared Frobenius norm.
struct TraceResiduals {
  complex128 first, second;
  double squares;
};
static_assert(sizeof(TraceResiduals) <= kCheckBytesPerRow);

template <class T>
JAXSHIM_INLINE complex128 to_complex128(T x) {
  return {real_part(x), imaginary_part(x)};
}

template <class T, class Value, bool IsHermitian>
__global__ void compute_trace_residuals(View<T> matrices, const MaxMagnitudes* sizes,
                                        const Value* values, TraceResiduals* residuals) {
  const RowTeam row(int(matrices.rows));
  const ScaledMatrix<T, IsHermitian> a(matrices, sizes, row.matrix);
  const int i = row.i;
  const complex128 w = to_complex128(values[row.matrix * row.n + i]);
  const double squares = row.reduce_sum([&](int j) { return double(squared_modulus(a(i, j))); });
  const complex128 products =
      IsHermitian ? to_complex128(squares)
                  : row.reduce_sum([&](int j) { return to_complex128(a(i, j) * a(j, i)); });
  if (row.is_leader)
    residuals[row.matrix * row.n + i] = {to_complex128(a(i, i)) - w, products - w * w, squares};
}

// Sets `info` if a residual exceeds the tolerance. One warp per matrix.
template <class Real>
__global__ void check_trace_residuals(int n, const TraceResiduals* residuals, int* info) {
  const TraceResiduals* const rows = residuals + int64(blockIdx.x) * n;
  const complex128 first = reduce_team_sum<kWarp>(n, [&](int i) { return rows[i].first; });
  const complex128 second = reduce_team_sum<kWarp>(n, [&](int i) { return rows[i].second; });
  const double norm =
      square_root(reduce_team_sum<kWarp>(n, [&](int i) { return rows[i].squares; }));
  const double tolerance = kTolerance * square_root(double(n)) * Limits<Real>::ulp * norm;
  const bool passes = magnitude(first) <= tolerance && magnitude(second) <= tolerance * norm;
  if (threadIdx.x == 0 && !passes) info[blockIdx.x] = 1;
}

// Recomputes the eigenpairs of each matrix with a nonzero `info`, with one block per matrix.
// `vectors` is overwritten even without `compute_v`.
template <class T, int Threads>
__global__ void __launch_bounds__(Threads)
    recompute_eigenpairs(View<T> matrices, const MaxMagnitudes* sizes, bool compute_v,
                         RealOf<T>* values, T* vectors, T* scratch, int* info) {
  constexpr int kScratchPerRow =
      count_entries_for_floats(JAXSHIM_EIGH_SCRATCH + Traits<T>::is_complex, Traits<T>::is_complex);
  static_assert(kScratchPerRow * sizeof(T) <= kCheckBytesPerRow);
  const ScaledMatrix<T, true> a(matrices, sizes, blockIdx.x);
  if (info[blockIdx.x] == 0 || !a.is_finite()) return;
  const int n = int(matrices.rows);
  const int64 first = int64(blockIdx.x) * n;
  const Matrix<T> v{vectors + first * n, 1, n};
  for (int e = threadIdx.x; e < n * n; e += Threads) v(e % n, e / n) = a(e % n, e / n);
  __syncthreads();
  RealOf<T>* const workspace =
      reinterpret_cast<RealOf<T>*>(scratch + kScratchPerRow * first) + Traits<T>::is_complex * n;
  const int result =
      eigh<ThreadGroup<Threads, false>>(v, n, true, compute_v, values + first, workspace);
  if (threadIdx.x == 0) info[blockIdx.x] = result;
}
