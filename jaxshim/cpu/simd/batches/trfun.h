// Square roots and logarithms of a batch of triangular matrices.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/triangular_functions.h"

namespace JAXSHIM_BUILD {

template <class Scalar, template <class> class Stored>
void compute_batch(const Trfun& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  const Stored<Scalar> t(scratch, p.n, p.n), f(scratch, p.n, p.n);
  Lane* const work = scratch.allocate<Lane>(2 * p.n);
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    t.load(p.t, first, count);
    const auto info =
        compute_triangular_function(t.matrix, f.matrix, p.n, p.logarithm, p.of_real, work);
    f.store(p.f, first, count);
    unpack_indices(&info, 1, first, count, p.info);
  });
}

}  // namespace JAXSHIM_BUILD
