// Pivoted Cholesky factorization of a batch.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/semidefinite.h"

namespace JAXSHIM_BUILD {

template <class Scalar, template <class> class Stored>
void compute_batch(const Pstrf& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  const Stored<Scalar> a(scratch, p.n, p.n);
  IndexOf<Lane>* const order = scratch.allocate<IndexOf<Lane>>(p.n);
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    a.load(p.a, first, count);
    const auto outcome = factor_semidefinite<SingleThread<1>>(
        p.lower ? a.matrix : a.matrix.transposed(), p.n, order);
    a.store(p.c, first, count);
    unpack_indices(order, p.n, first, count, p.permutation);
    unpack_indices(&outcome.rank, 1, first, count, p.rank);
    unpack_indices(&outcome.info, 1, first, count, p.info);
  });
}

}  // namespace JAXSHIM_BUILD
