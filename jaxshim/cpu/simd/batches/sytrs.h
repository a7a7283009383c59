// Solves with sytrf's factors, or unpacks them.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/indefinite.h"

namespace JAXSHIM_BUILD {

template <class Scalar, template <class> class Stored>
void compute_batch(const Sytrs& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  const bool solves = p.routine == JAXSHIM_SYTRS;
  const Stored<Scalar> ldl(scratch, p.n, p.n), x(scratch, p.n, solves ? p.k : p.n),
      d(scratch, p.n, solves ? 0 : p.n);
  IndexOf<Lane>* const pivots = scratch.allocate<IndexOf<Lane>>(p.n);
  IndexOf<Lane>* const order = scratch.allocate<IndexOf<Lane>>(p.n);
  MaskOf<Lane>* const block_starts = scratch.allocate<MaskOf<Lane>>(p.n);
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    const Indefinite<Lane> factors(ldl.matrix, p.n, pivots, p.lower, p.hermitian);
    ldl.load(p.ldl, first, count), pack_indices(p.pivots, p.n, first, count, pivots);
    if (solves) {
      x.load(p.b, first, count), factors.solve(x.matrix, p.k, block_starts),
          x.store(p.x, first, count);
    } else {
      factors.unpack(x.matrix, d.matrix, order, block_starts);
      x.store(p.l, first, count), d.store(p.d, first, count);
      unpack_indices(order, p.n, first, count, p.permutation);
    }
  });
}

}  // namespace JAXSHIM_BUILD
