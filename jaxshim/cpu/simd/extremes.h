// The single-pass scan for the largest and smallest magnitudes, which the drivers' guards use.
#pragma once

#include "jaxshim/cpu/simd/table.h"
#include "jaxshim/cpu/simd/lane.h"

namespace JAXSHIM_BUILD {

// The extremes of absolute values in each lane. Uses only comparisons, since arithmetic is slow on
// subnormal numbers.
template <class Real>
struct RunningExtremes {
  const Real infinity = Real{} + __builtin_inff();
  Real largest{}, smallest = infinity;

  JAXSHIM_INLINE void add(Real x) {
    const Real size = absolute(x) < infinity ? absolute(x) : infinity;
    const Real nonzero = size > 0 ? size : infinity;
    largest = size > largest ? size : largest;
    smallest = nonzero < smallest ? nonzero : smallest;
  }
};

template <class Scalar>
Extremes find_extremes(const void* entries, int64_t lines, int64_t stride, int64_t length,
                       int growth) {
  using Real = RealOf<Scalar>;
  using Vector = LaneOf<Real>;
  constexpr int kParts = sizeof(Scalar) / sizeof(Real);
  RunningExtremes<Real> all;
  RunningExtremes<Vector> lanes;
  for (int64_t line = 0; line < lines; ++line, length += growth) {
    const Real* const parts = static_cast<const Real*>(entries) + line * stride * kParts;
    const int64_t last = length * kParts - kWidth<Vector>;
    for (int64_t i = 0; last < 0 && i < length * kParts; ++i) all.add(parts[i]);
    for (int64_t i = 0; last >= 0 && i < length * kParts; i += kWidth<Vector>) {
      Vector x;
      memcpy(&x, parts + select_min(i, last), sizeof(x));
      lanes.add(x);
    }
  }
  for (int lane = 0; lane < kWidth<Vector>; ++lane) {
    all.largest = lanes.largest[lane] > all.largest ? lanes.largest[lane] : all.largest;
    all.smallest = lanes.smallest[lane] < all.smallest ? lanes.smallest[lane] : all.smallest;
  }
  return {all.largest, all.smallest};
}

}  // namespace JAXSHIM_BUILD
