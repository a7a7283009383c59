// Triangular solve with one thread per right-hand side. Index maps reduce every combination of
// side, triangle and transposition to L x = b.

#include "jaxshim/gpu/device/small/staging.cuh"
#include "jaxshim/gpu/device/small/substitute.cuh"

template <class T, int N, int K, bool Left, bool Lower, bool Trans, int PerBlock, int Threads>
__global__ void __launch_bounds__(Threads) trsm_in_registers(Trsm p, Alpha alpha_argument) {
  // x op(A) = b is op(A)ᵀ xᵀ = bᵀ, and reversing both axes makes an upper triangle lower.
  constexpr bool kTransposed = Trans == Left, kReversed = Lower == kTransposed;
  __shared__ Staged<T, N, N, PerBlock, Threads> triangles;
  __shared__ Staged<T, Left ? N : K, Left ? K : N, PerBlock, Threads, 1, !Left> rhs;
  const BatchRange<PerBlock> range(p.batch);
  const int matrix = threadIdx.x / K, rhs_index = threadIdx.x % K;
  triangles.start_load(p.a, range);
  rhs.start_load(p.b, range);
  const T alpha = load_alpha<T>(alpha_argument);
  finish_copies();

  const auto map_index = [](int i) { return kReversed ? N - 1 - i : i; };
  const auto lower = [&](int i, int j) {
    return triangles(matrix, map_index(kTransposed ? j : i), map_index(kTransposed ? i : j));
  };
  const auto entry = [&](int i) -> T& {
    return Left ? rhs(matrix, map_index(i), rhs_index) : rhs(matrix, rhs_index, map_index(i));
  };

  if (matrix < range.count) {
    // conj(L) x = b is L conj(x) = conj(b).
    const bool conjugated = p.conj_a && Traits<T>::is_complex;
    if (conjugated || !is_one(alpha)) {
      for (int i = 0; i < N; ++i) entry(i) = scale_rhs_entry(entry(i), alpha, conjugated);
    }
    substitute<N, T>(p.diag, lower, entry);
    if (conjugated || magnitude(alpha) == 0) {
      for (int i = 0; i < N; ++i) entry(i) = finish_solution_entry(entry(i), alpha);
    }
  }
  __syncthreads();
  rhs.store(p.x, range);
}
