// Householder QR of a batch: the reflectors, their product, or both.
#pragma once

#include "jaxshim/cpu/simd/columns.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/reflections.h"

namespace JAXSHIM_BUILD {

template <class Scalar, template <class> class Stored>
void decompose_batch(const Qr& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  using Team = typename Stored<Scalar>::Team;
  const Stored<Scalar> packed(scratch, p.m, p.n), taus(scratch, 1, p.k),
      product(scratch, p.m, p.q_columns);
  IndexOf<Lane>* const order = scratch.allocate<IndexOf<Lane>>(p.n);
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    packed.load(p.a, first, count);
    if (p.routine == JAXSHIM_ORGQR) {
      taus.load(p.tau, first, count);
    } else if (is_pivoted_qr(&p)) {
      // A pivoted QR has no column kernel.
      if constexpr (kWidth<Lane> > 1)
        factor_pivoted_qr<Team>(packed.matrix, p.m, p.n, taus.matrix.data, order);
      unpack_indices(order, p.n, first, count, p.permutation);
    } else if (p.k > 0) {
      factor_qr<Team>(packed.matrix, p.m, p.n, taus.matrix.data);
    }
    if (p.routine == JAXSHIM_GEQRF || p.routine == JAXSHIM_GEQP3)
      return packed.store(p.r, first, count), taus.store(p.tau, first, count);
    if (p.q) form_q<Team>(packed.matrix, taus.matrix.data, p.k, product.matrix, p.m, p.q_columns);
    product.store(p.q, first, count);
    for (ptrdiff_t j = 0; j < p.n; ++j) {
      for (ptrdiff_t i = j + 1; i < p.r_rows; ++i) packed.matrix(i, j) = Lane{};
    }
    packed.slice_top(p.r_rows).store(p.r, first, count);
  });
}

template <class Scalar>
void run_scalar_geqrf(int64_t m, int64_t n, void* a, void* tau) {
  factor_qr<SingleThread<1>>(Matrix<Scalar>{static_cast<Scalar*>(a), 1, m}, m, n,
                             static_cast<Scalar*>(tau));
}

}  // namespace JAXSHIM_BUILD
