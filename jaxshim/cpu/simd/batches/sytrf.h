// Symmetric indefinite factorization of a batch.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/indefinite.h"

namespace JAXSHIM_BUILD {

template <class Scalar, template <class> class Stored>
void compute_batch(const Sytrf& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  const Stored<Scalar> a(scratch, p.n, p.n);
  IndexOf<Lane>* const pivots = scratch.allocate<IndexOf<Lane>>(p.n);
  Lane* const columns = scratch.allocate<Lane>(2 * p.n);
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    a.load(p.a, first, count);
    const auto info = Indefinite<Lane>(a.matrix, p.n, pivots, p.lower, p.hermitian).factor(columns);
    a.store(p.ldl, first, count);
    unpack_indices(pivots, p.n, first, count, p.pivots);
    unpack_indices(&info, 1, first, count, p.info);
  });
}

}  // namespace JAXSHIM_BUILD
