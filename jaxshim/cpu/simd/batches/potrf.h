// Cholesky factorization of a batch.
#pragma once

#include "jaxshim/cpu/simd/cholesky.h"
#include "jaxshim/cpu/simd/pack.h"

namespace JAXSHIM_BUILD {

template <class Scalar>
void run_in_lanes(const Potrf& p, Scratch& scratch) {
  using Lane = LaneOf<Scalar>;
  Lane* const packed = scratch.allocate<Lane>(p.n * get_packed_stride(p.n));
  specialize_size<Scalar>(p.n, [&](ptrdiff_t n) JAXSHIM_LAMBDA {
    for_each_group<Lane>(p.batch, [&](int64_t first, int count) JAXSHIM_LAMBDA {
      const Group<Scalar> group(first, count, n, n);
      const Matrix<Lane> matrix = group.pack(p.a, packed);
      // If A = L Lᴴ, then Aᵀ = Uᴴ U with U = Lᵀ.
      const IndexOf<Lane> failures = cholesky(p.lower ? matrix.transposed() : matrix, n);
      group.unpack(packed, p.c);
      unpack_indices(&failures, 1, first, count, p.info);
    });
  });
}

template <class Scalar>
int32_t run_scalar_potrf(int64_t n, void* upper) {
  return cholesky(Matrix<Scalar>{static_cast<Scalar*>(upper), n, 1}, n);
}

}  // namespace JAXSHIM_BUILD
