// Schur decomposition of a batch. `info` is 1 for a matrix that needs the library fallback; its
// input is preserved.
#pragma once

#include "jaxshim/cpu/simd/schur_group.h"

namespace JAXSHIM_BUILD {

template <class Scalar>
void run_in_lanes(const Gees& p, Scratch& scratch) {
  SchurGroup<Scalar> group(scratch, p.n);
  for_each_group<LaneOf<Scalar>>(p.batch, [&](int64_t first, int count) {
    group.load(p.a, first, count);
    if (any(!group.is_rejected)) {
      const auto form = group.reduce_to_schur(p.z).h;
      for (Offset i = 0; i < p.n; ++i) {
        for (Offset j = 0; j < p.n; ++j) form(i, j) = form(i, j) * group.unscale;
      }
      group.restore_values();
      group.store(group.t, p.t, first, count);
      group.store(group.z, p.z, first, count);
      group.values.store(p.w, first, count);
    }
    memset(p.sdim + first, 0, count * sizeof(int32_t));
    group.store_info(p.info, first, count);
  });
}

}  // namespace JAXSHIM_BUILD
