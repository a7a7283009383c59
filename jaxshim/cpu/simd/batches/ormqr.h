// Products with the Q of a QR factorization.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/reflections.h"

namespace JAXSHIM_BUILD {

template <class Scalar, template <class> class Stored>
void compute_batch(const Ormqr& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  const Stored<Scalar> a(scratch, p.m, p.n), tau(scratch, 1, p.k);
  const Stored<Scalar> c(scratch, p.left ? p.m : p.r, p.left ? p.r : p.m);
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    a.load(p.a, first, count), tau.load(p.tau, first, count), c.load(p.c, first, count);
    multiply_by_q<LaneTeam<Lane>>(a.matrix, tau.matrix.data, p.k, c.matrix, p.m, p.r, p.left,
                                  p.transpose);
    c.store(p.product, first, count);
  });
}

}  // namespace JAXSHIM_BUILD
