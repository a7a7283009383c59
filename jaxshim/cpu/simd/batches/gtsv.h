// Tridiagonal systems, with one in each lane, or one at a time.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/tridiagonal.h"

namespace JAXSHIM_BUILD {

// Calls `body(k)`. One right-hand side is the common case, for which the compiler removes the loops
// over `k`.
template <class Body>
JAXSHIM_INLINE auto specialize_rhs_count(ptrdiff_t k, Body body) {
  return k == 1 ? body(1) : body(k);
}

template <class Scalar>
void run_in_lanes(const Gtsv& p, Scratch& scratch) {
  using Lane = LaneOf<Scalar>;
  const Packed<Scalar> dl(scratch, 1, p.n), d(scratch, 1, p.n), du(scratch, 1, p.n);
  const Packed<Scalar> rhs(scratch, p.n, p.k);
  const Diagonals<Lane> a{dl.matrix.data, d.matrix.data, du.matrix.data};
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    dl.load(p.dl, first, count), d.load(p.d, first, count), du.load(p.du, first, count);
    rhs.load(p.b, first, count);
    const IndexOf<Lane> codes = specialize_rhs_count(p.k, [&](ptrdiff_t k) JAXSHIM_LAMBDA {
      const Matrix<Lane> x{rhs.matrix.data, get_packed_stride(k), 1};
      return solve_tridiagonal<SingleThread<1>>(a, a, x, x, p.n, k);
    });
    rhs.store(p.x, first, count);
    unpack_indices(&codes, 1, first, count, p.info);
  });
}

template <class Scalar>
void run_per_matrix(const Gtsv& problem, Scratch& scratch) {
  const ptrdiff_t n = problem.n;
  const Diagonals<Scalar> u{scratch.allocate<Scalar>(n), scratch.allocate<Scalar>(n),
                            scratch.allocate<Scalar>(n)};
  const auto cast_input = [](const void* array) { return static_cast<const Scalar*>(array); };
  for (int64_t i = 0; i < problem.batch; ++i) {
    const Gtsv p = slice_batch(&problem, i, 1);
    const Diagonals<const Scalar> a{cast_input(p.dl), cast_input(p.d), cast_input(p.du)};
    *p.info = n == 0 ? 0 : specialize_rhs_count(p.k, [&](ptrdiff_t k) JAXSHIM_LAMBDA {
      const Matrix<const Scalar> b{cast_input(p.b), k, 1};
      const Matrix<Scalar> x{static_cast<Scalar*>(p.x), k, 1};
      return solve_tridiagonal<SingleThread<1>>(a, u, b, x, n, k);
    });
  }
}

}  // namespace JAXSHIM_BUILD
