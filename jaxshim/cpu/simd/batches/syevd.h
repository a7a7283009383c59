// Hermitian eigendecomposition of a batch.
#pragma once

#include "jaxshim/cpu/simd/columns.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/eigh.h"
#include "jaxshim/kernels/scratch.h"

namespace JAXSHIM_BUILD {

template <class Scalar, template <class> class Stored>
void decompose_batch(const Syevd& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  using Team = typename Stored<Scalar>::Team;
  const Stored<Scalar> packed(scratch, p.n, p.n);
  const Stored<RealOf<Scalar>> values(scratch, 1, p.n);
  RealOf<Lane>* const work = scratch.allocate<RealOf<Lane>>(JAXSHIM_EIGH_SCRATCH * p.n);
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    packed.load(p.a, first, count);
    const IndexOf<Lane> codes =
        eigh<Team>(packed.matrix, p.n, p.lower, p.compute_v, values.matrix.data, work);
    values.store(p.w, first, count);
    packed.store(p.v, first, count);
    unpack_indices(&codes, 1, first, count, p.info);
  });
}

}  // namespace JAXSHIM_BUILD
