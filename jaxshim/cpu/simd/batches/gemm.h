// Matrix products of a batch.
#pragma once

#include "jaxshim/cpu/simd/packed.h"

namespace JAXSHIM_BUILD {

template <class Scalar>
void run_in_lanes(const Gemm& p, Scratch& scratch) {
  using Lane = LaneOf<Scalar>;
  const Packed<Scalar> a(scratch, p.trans_a ? p.k : p.m, p.trans_a ? p.m : p.k);
  const Packed<Scalar> b(scratch, p.trans_b ? p.n : p.k, p.trans_b ? p.k : p.n);
  const Packed<Scalar> c(scratch, p.m, p.n);
  const Matrix<Lane> left = p.trans_a ? a.matrix.transposed() : a.matrix;
  const Matrix<Lane> right = p.trans_b ? b.matrix.transposed() : b.matrix;
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    a.load(p.a, first, count), b.load(p.b, first, count);
    for_each_tile<kTileColumns<Lane>>(0, p.n, [&](ptrdiff_t j, auto columns) JAXSHIM_LAMBDA {
      for_each_tile<kTileRows<Lane>>(0, p.m, [&](ptrdiff_t i, auto rows) JAXSHIM_LAMBDA {
        Lane zero{};
        Tile<Lane, decltype(rows)::value, decltype(columns)::value> tile({&zero, 0, 0}, i, j);
        tile.template subtract_product<false>(left, right, p.k);
        JAXSHIM_UNROLL for (auto& row : tile.entries) {
          JAXSHIM_UNROLL for (Lane& entry : row) entry = zero - entry;
        }
        tile.store(c.matrix);
      });
    });
    c.store(p.c, first, count);
  });
}

}  // namespace JAXSHIM_BUILD
