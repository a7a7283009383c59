// Scalar types and helpers for every kernel.
#pragma once

#include "jaxshim/gpu/device/vendor.cuh"
// After vendor.cuh, which supplies what it builds on.
#include "jaxshim/kernels/arithmetic.h"

namespace gpu {

using float32 = float;
using float64 = double;
using complex64 = Complex<float>;
using complex128 = Complex<double>;

// For the algorithms in kernels/, a lane is a scalar.
using Offset = int;
using Stride = int;
template <class T>
using ElementOf = RealOf<T>;
template <class T>
using IndexOf = int;
template <class T>
JAXSHIM_INLINE int make_index(int i) {
  return i;
}
template <class T>
using MaskOf = bool;
template <class T>
constexpr int kWidth = 1;
JAXSHIM_INLINE bool any(bool predicate) { return predicate; }
JAXSHIM_INLINE int select_min(int a, int b) { return a < b ? a : b; }
JAXSHIM_INLINE int bit_width(unsigned x) { return 32 - __clz(x); }

// The compiler's division has a branch, which prevents overlap with other instructions. This
// multiplies by the reciprocal and corrects by the remainder, so a representable quotient is exact.
// A divisor near either end of the range is scaled first, together with the dividend.
template <>
struct Divisor<float> {
  float scale, value, reciprocal;
  Divisor() = default;
  JAXSHIM_INLINE explicit Divisor(float d)
      : scale(absolute(d) < 0x1p-64f  ? 0x1p64f
              : absolute(d) > 0x1p64f ? 0x1p-64f
                                      : 1),
        value(d * scale),
        reciprocal(approximate_reciprocal(value)) {}
  JAXSHIM_INLINE float divide(float x) const {
    const float scaled = x * scale, uncorrected = scaled * reciprocal;
    const float corrected =
        multiply_add(multiply_add(-value, uncorrected, scaled), reciprocal, uncorrected);
    // `uncorrected` is right for 0, Inf and NaN.
    return absolute(corrected) > 0 ? corrected : uncorrected;
  }
};

// A square root and its reciprocal, also without the compiler's branches. Each estimate is
// corrected by its remainder, so a representable root is exact. A tiny `x` is scaled first.
template <class R>
struct Root {
  R value, reciprocal;
  JAXSHIM_INLINE explicit Root(R x) {
    const bool is_tiny = absolute(x) < R(0x1p-64);
    const R scaled = is_tiny ? x * R(0x1p96) : x;
    const R estimate = sizeof(R) == 4 ? approximate_rsqrt(scaled) : reciprocal_root(scaled);
    const R uncorrected = scaled * estimate;
    value =
        multiply_add(multiply_add(-uncorrected, uncorrected, scaled), estimate / 2, uncorrected);
    reciprocal = multiply_add(multiply_add(-value, estimate, R(1)), estimate, estimate);
    if (is_tiny) value *= R(0x1p-48), reciprocal *= R(0x1p48);
    if (x + x == x) value = x >= 0 ? x : value, reciprocal = approximate_rsqrt(x);  // 0 or Inf
  }
};

// Returns |x| with its significand cleared: 0 if `x` is subnormal, and Inf if it is not finite.
JAXSHIM_INLINE float floor_power_of_two(float x) {
  return __int_as_float(__float_as_uint(x) & 0x7f800000);
}
JAXSHIM_INLINE double floor_power_of_two(double x) {
  return __longlong_as_double(__double_as_longlong(x) & 0x7ff0000000000000);
}

template <int Team, class R>
JAXSHIM_INLINE Complex<R> shuffle_from(Complex<R> z, int thread_rank) {
  return {shuffle_from<Team>(z.re, thread_rank), shuffle_from<Team>(z.im, thread_rank)};
}

template <int Team>
JAXSHIM_INLINE unsigned reduce_team_min(unsigned x) {
  return ~reduce_team_max<Team>(~x);
}

// Bit patterns order magnitudes totally, with NaN the largest, so a search always finds a maximum.
JAXSHIM_INLINE unsigned to_bits(float x) { return __float_as_uint(x); }
JAXSHIM_INLINE uint64 to_bits(double x) { return uint64(__double_as_longlong(x)); }

template <class T>
JAXSHIM_INLINE T make_nan() {
  const RealOf<T> nan = __int_as_float(0x7fc00000);
  return Traits<T>::from_parts(nan, nan);
}

// Returns the position of the row at `position` after rows `j` and `other` are swapped.
JAXSHIM_INLINE int apply_transposition(int position, int j, int other) {
  return position == other ? j : position == j ? other : position;
}

template <class T>
JAXSHIM_INLINE T load_alpha(Alpha alpha) {
  if (alpha.address) return *static_cast<const T*>(alpha.address);
  if constexpr (sizeof(RealOf<T>) == 4) {
    return Traits<T>::from_parts(alpha.value.single[0], alpha.value.single[1]);
  } else {
    return Traits<T>::from_parts(alpha.value.wide[0], alpha.value.wide[1]);
  }
}

// Returns `alpha` b, conjugated if `conjugated`: the preprocessing of a triangular solve.
template <class T>
JAXSHIM_INLINE T scale_rhs_entry(T b, T alpha, bool conjugated) {
  if (!is_one(alpha)) b = b * alpha;
  return conjugated ? conjugate(b) : b;
}

// The postprocessing of `x`, needed if b was conjugated or `alpha` is zero. As in BLAS, a zero
// `alpha` gives zeros for any `a` and `b`.
template <class T>
JAXSHIM_INLINE T finish_solution_entry(T x, T alpha) {
  return magnitude(alpha) == 0 ? T{} : conjugate(x);
}

// Returns a deterministic multiplicative hash of `x`.
JAXSHIM_INLINE unsigned hash_bits(unsigned x) {
  for (int pass = 0; pass < 2; ++pass) x *= 0x9e3779b1u, x ^= x >> 15;
  return x;
}

// Stops the compiler from hoisting loads out of a loop, which would exhaust the registers.
JAXSHIM_INLINE void insert_compiler_barrier() { asm volatile("" ::: "memory"); }

JAXSHIM_INLINE int64 get_global_thread_index() {
  return int64(blockIdx.x) * blockDim.x + threadIdx.x;
}
JAXSHIM_INLINE int64 get_grid_thread_count() { return int64(gridDim.x) * blockDim.x; }

}  // namespace gpu

// The drivers name a kernel and its arguments without the namespace.
using namespace gpu;
