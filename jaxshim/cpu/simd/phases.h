// Applies the sign convention to vectors that a library has computed.
#pragma once

#include "jaxshim/cpu/simd/table.h"
#include "jaxshim/cpu/simd/tile.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/conventions.h"

namespace JAXSHIM_BUILD {

// Returns the sign of the entry of `x` with the largest magnitude, or 0 if there is a near tie or
// `length` is less than a vector.
template <class Real>
Real find_dominant_sign(const Real* x, int64_t length) {
  using Vector = LaneOf<Real>;
  if (length < kWidth<Vector>) return 0;
  Vector lane_maxima{}, negated_lane_maxima{}, part;
  for (int64_t i = 0; i < length; i += kWidth<Vector>) {
    memcpy(&part, x + select_min(i, length - kWidth<Vector>), sizeof(part));
    lane_maxima = select_max(lane_maxima, part),
    negated_lane_maxima = select_max(negated_lane_maxima, -part);
  }
  Real positive = 0, negative = 0;
  for (int i = 0; i < kWidth<Vector>; ++i)
    positive = select_max(positive, lane_maxima[i]),
    negative = select_max(negative, negated_lane_maxima[i]);
  return (positive * positive * kTieThreshold > negative * negative) -
         (positive * positive < negative * negative * kTieThreshold);
}

template <class Real>
void negate_entries(Real* x, int64_t length) {
  LaneOf<Real> part;
  int64_t i = 0;
  for (; i + kWidth<LaneOf<Real>> <= length; i += kWidth<LaneOf<Real>>) {
    memcpy(&part, x + i, sizeof(part));
    part = 0 - part;
    memcpy(x + i, &part, sizeof(part));
  }
  for (; i < length; ++i) x[i] = 0 - x[i];
}

template <class Scalar>
void normalize_phases(StridedVectors left, StridedVectors right) {
  const auto get_vector = [](StridedVectors vectors, int64_t j) {
    return Matrix<Scalar>{static_cast<Scalar*>(vectors.data) + j * vectors.vector_stride,
                          vectors.component_stride, 0};
  };
  for (int64_t j = 0; j < left.count; ++j) {
    if constexpr (!Traits<Scalar>::is_complex) {
      // On a long, thin matrix the general path would take as long as LAPACK did.
      const Scalar sign = left.component_stride == 1
                              ? find_dominant_sign(get_vector(left, j).data, left.length)
                              : 0;
      if (sign < 0) negate_entries(get_vector(left, j).data, left.length);
      if (sign < 0 && j < right.count) multiply_column(get_vector(right, j), right.length, sign, 0);
      if (sign != 0) continue;
    }
    const Scalar phase = normalize_phase(get_vector(left, j), left.length, 0);
    if (j < right.count) multiply_column(get_vector(right, j), right.length, conjugate(phase), 0);
  }
}

}  // namespace JAXSHIM_BUILD
