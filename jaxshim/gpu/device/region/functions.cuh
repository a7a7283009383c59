// Elementwise functions with XLA's semantics, where neither C++ nor the vendor's library has them.
#pragma once

#include "jaxshim/gpu/device/common.cuh"

namespace gpu::region {

using int32 = int;
using uint32 = unsigned;

template <class T>
constexpr bool kIsReal = T(0.5) != 0;

template <class To, class From>
JAXSHIM_INLINE To bit_cast(From x) {
  static_assert(sizeof(To) == sizeof(From));
  const union {
    From source;
    To target;
  } storage{x};
  return storage.target;
}

template <class T>
JAXSHIM_INLINE T from_words(int32 low, int32 high) {
  if constexpr (sizeof(T) == 4) {
    return bit_cast<T>(low);
  } else {
    return bit_cast<T>(uint64(high) << 32 | uint32(low));
  }
}

// IEEE 754's maximum and minimum: NaN propagates, and -0 < +0.
template <class T>
JAXSHIM_INLINE T maximum(T a, T b) {
  if constexpr (kIsReal<T>) {
    if (a == b) return bit_cast<T>(to_bits(a) & to_bits(b));
  }
  return a > b || a != a ? a : b;
}
template <class T>
JAXSHIM_INLINE T minimum(T a, T b) {
  if constexpr (kIsReal<T>) {
    if (a == b) return bit_cast<T>(to_bits(a) | to_bits(b));
  }
  return a < b || a != a ? a : b;
}

template <class T>
JAXSHIM_INLINE T compute_sign(T x) {
  return x > 0 ? T(1) : x < T(0) ? T(-1) : x;
}

// NVIDIA's `-x` and `abs(x)` leave the sign of a NaN undefined, which `signbit` would expose.
template <class T>
JAXSHIM_INLINE T negate(T x) {
  if constexpr (kIsReal<T>) {
    return bit_cast<T>(to_bits(x) ^ to_bits(-T(0)));
  } else {
    return T(0 - uint64(x));
  }
}

template <class T>
JAXSHIM_INLINE T compute_abs(T x) {
  if constexpr (kIsReal<T>) {
    return bit_cast<T>(to_bits(x) & ~to_bits(-T(0)));
  } else {
    return x < 0 ? negate(x) : x;
  }
}

template <class T>
JAXSHIM_INLINE T compute_sqrt(T x) {
  return Root<T>(x).value;
}

template <class T>
JAXSHIM_INLINE T divide(T a, T b) {
  return Divisor<T>(b).divide(a);
}

// A float saturates, and NaN becomes zero. An integer wraps around.
template <class Integer, class T>
JAXSHIM_INLINE Integer saturate_cast(T x) {
  if constexpr (kIsReal<T>) {
    constexpr bool kIsSigned = Integer(-1) < 0;
    constexpr Integer kMax = Integer(~0ull >> (64 + kIsSigned - 8 * sizeof(Integer))), kMin = ~kMax;
    constexpr T kUpperBound = 2 * T(kMax / 2 + 1);
    return x >= kUpperBound ? kMax : x >= T(kMin) ? Integer(x) : x < 0 ? kMin : 0;
  } else {
    return Integer(x);
  }
}

}  // namespace gpu::region
