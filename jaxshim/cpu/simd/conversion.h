// Conversion between single and double precision.
#pragma once

#include "jaxshim/cpu/simd/lane.h"

namespace JAXSHIM_BUILD {

template <class From, class To>
JAXSHIM_INLINE void convert_floats(const From* source, To* destination, Offset count) {
  constexpr int kStep = kWidth<Doubles>;
  Offset i = 0;
  for (; i + kStep <= count; i += kStep) {
    typename VectorType<From, kStep>::Type x;
    memcpy(&x, source + i, sizeof(x));
    const auto y = __builtin_convertvector(x, typename VectorType<To, kStep>::Type);
    memcpy(destination + i, &y, sizeof(y));
  }
  for (; i < count; ++i) destination[i] = To(source[i]);
}

template <class Scalar>
void convert_precision(const void* source, void* destination, int64_t count) {
  using Real = RealOf<Scalar>;
  count *= sizeof(Scalar) / sizeof(Real);
  if constexpr (sizeof(Real) == sizeof(float)) {
    convert_floats(static_cast<const float*>(source), static_cast<double*>(destination), count);
  } else {
    convert_floats(static_cast<const double*>(source), static_cast<float*>(destination), count);
  }
}

}  // namespace JAXSHIM_BUILD
