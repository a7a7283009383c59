// Left-looking Cholesky factorization A = L Lᴴ in shared memory, with one block per matrix and one
// thread per row, for sizes too large for registers.
// Invariant: columns before j hold L, except on the diagonal, and the rest holds A.

#include "jaxshim/gpu/device/common.cuh"

template <class T>
__global__ void potrf_in_shared(Potrf p) {
  extern __shared__ uint4 shared_matrix[];
  T* const l = reinterpret_cast<T*>(shared_matrix);
  const int n = int(p.n), stride = int(make_strided_layout(0, n, n).stride), i = threadIdx.x;
  const int64 offset = int64(blockIdx.x) * n * n;
  const T* const a = static_cast<const T*>(p.a) + offset;
  T* const c = static_cast<T*>(p.c) + offset;
  // Thread i copies column i. If A = Uᴴ U, then Aᵀ = L Lᴴ with L = Uᵀ.
  const auto staged = [&](int row) -> T& {
    return l[p.lower ? row * stride + i : i * stride + row];
  };
  const auto is_in_triangle = [&](int row) { return p.lower ? row >= i : row <= i; };
  for (int row = 0; row < n; ++row) {
    if (i < n && is_in_triangle(row)) start_copy(&staged(row), a + row * n + i);
  }
  finish_copies();

  // Every thread computes the pivot redundantly, which saves a barrier.
  RealOf<T> diagonal = 0;
  int failure = 0;
  for (int j = 0; j < n; ++j) {
    if (j <= i && i < n) {
      T pivot = l[j * stride + j], entry = l[i * stride + j];
#pragma unroll 8
      for (int k = 0; k < j; ++k) {
        const T factor = l[j * stride + k];
        pivot = multiply_subtract(pivot, factor, conjugate(factor));
        entry = multiply_subtract(entry, l[i * stride + k], conjugate(factor));
      }
      if (failure == 0 && !(real_part(pivot) > 0)) failure = j + 1;
      diagonal = square_root(real_part(pivot));
      if (j < i) l[i * stride + j] = entry * (1 / diagonal);
    }
    __syncthreads();
  }

  if (i < n) l[i * stride + i] = from_real<T>(diagonal);
  if (p.info && i == n - 1) p.info[blockIdx.x] = failure;  // the last row computes every pivot
  const bool failed = __syncthreads_or(failure);
  for (int row = 0; row < n && i < n; ++row) {
    c[row * n + i] = failed ? make_nan<T>() : is_in_triangle(row) ? staged(row) : T{};
  }
}
