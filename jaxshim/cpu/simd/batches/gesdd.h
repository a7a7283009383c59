// Singular value decomposition of a batch.
#pragma once

#include "jaxshim/cpu/simd/columns.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/scratch.h"
#include "jaxshim/kernels/svd.h"

namespace JAXSHIM_BUILD {

template <class Scalar, template <class> class Stored>
void decompose_batch(const Gesdd& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  using Team = typename Stored<Scalar>::Team;
  const Stored<Scalar> packed(scratch, p.m, p.n);
  const Stored<Scalar> packed_u(scratch, p.m, p.u_columns),
      packed_vh(scratch, p.vh_rows, p.n, Order::kRows);
  const Stored<RealOf<Scalar>> values(scratch, 1, p.k);
  const Vectors<Lane> left{packed_u.matrix, p.u ? p.m : 0, p.u_columns};
  const Vectors<Lane> right{packed_vh.matrix.transposed(), p.vh ? p.n : 0, p.vh_rows};
  RealOf<Lane>* const work = scratch.allocate<RealOf<Lane>>(JAXSHIM_SVD_SCRATCH * p.k);
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    packed.load(p.a, first, count);
    const IndexOf<Lane> codes =
        svd<Team>(packed.matrix, p.m, p.n, values.matrix.data, left, right, work);
    packed_u.store(p.u, first, count);
    values.store(p.s, first, count);
    packed_vh.store(p.vh, first, count);
    unpack_indices(&codes, 1, first, count, p.info);
  });
}

}  // namespace JAXSHIM_BUILD
