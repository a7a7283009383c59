// Triangular Sylvester equations of a batch.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/sylvester.h"

namespace JAXSHIM_BUILD {

template <class Scalar, template <class> class Stored>
void compute_batch(const Trsyl& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  const Stored<Scalar> a(scratch, p.m, p.m), b(scratch, p.n, p.n), x(scratch, p.m, p.n);
  Lane* const work = scratch.allocate<Lane>(2 * p.m);
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    a.load(p.a, first, count), b.load(p.b, first, count), x.load(p.c, first, count);
    const auto info = Sylvester<Lane>(a.matrix, p.m, p.trans_a, b.matrix, p.n, p.trans_b, x.matrix,
                                      p.discrete, work)
                          .solve();
    x.store(p.x, first, count);
    unpack_indices(&info, 1, first, count, p.info);
  });
}

}  // namespace JAXSHIM_BUILD
