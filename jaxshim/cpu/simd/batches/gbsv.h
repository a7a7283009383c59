// Banded systems of a batch.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/banded.h"

namespace JAXSHIM_BUILD {

template <class Scalar, template <class> class Stored>
void compute_batch(const Gbsv& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  const Stored<Scalar> ab(scratch, p.m, p.n), x(scratch, p.n, p.k);
  Lane* const work = scratch.allocate<Lane>(JAXSHIM_BAND_SCRATCH(p.n, p.kl, p.ku));
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    ab.load(p.ab, first, count), x.load(p.b, first, count);
    const auto info = solve_banded(ab.matrix, p.n, p.kl, p.ku, x.matrix, p.k, work);
    x.store(p.x, first, count);
    unpack_indices(&info, 1, first, count, p.info);
  });
}

}  // namespace JAXSHIM_BUILD
