// Banded Cholesky factorization of a batch, and the solve with it.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/banded.h"

namespace JAXSHIM_BUILD {

template <class Scalar, template <class> class Stored>
void compute_batch(const Pbtrf& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  const Stored<Scalar> ab(scratch, p.m, p.n), x(scratch, p.n, p.k);
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    const DefiniteBand<Lane> band(ab.matrix, p.m, p.n, p.lower);
    ab.load(p.ab, first, count);
    if (p.routine == JAXSHIM_PBTRS) {
      x.load(p.b, first, count), band.solve(x.matrix, p.k), x.store(p.x, first, count);
    } else {
      const auto info = band.factor();
      ab.store(p.c, first, count), unpack_indices(&info, 1, first, count, p.info);
    }
  });
}

}  // namespace JAXSHIM_BUILD
