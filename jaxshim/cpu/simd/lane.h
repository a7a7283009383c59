// A lane type holds the same entry of several matrices, one in each vector lane. It
// is a real vector, a `Complex` of two, or a plain scalar for a single matrix.
// Lanes never mix, so a matrix's result does not depend on its neighbours.
#pragma once

#include "jaxshim/cpu/simd/vector.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/arithmetic.h"
#include "jaxshim/kernels/matrix.h"

namespace JAXSHIM_BUILD {

template <class Scalar>
struct LaneTraits;
template <>
struct LaneTraits<float> {
  using Lane = Floats;
};
template <>
struct LaneTraits<double> {
  using Lane = Doubles;
};
template <class R>
struct LaneTraits<Complex<R>> {
  using Lane = Complex<typename LaneTraits<R>::Lane>;
};

template <class Scalar>
using LaneOf = typename LaneTraits<Scalar>::Lane;

// Row indices, one per lane. Vectors store them as floats, so that one mask can select both indices
// and entries.
template <class R, bool = sizeof(R) == kVectorBytes>
struct Indexing {
  using Element = R;
  using Index = int32_t;
  static constexpr int width = 1;
  static JAXSHIM_INLINE Index splat(ptrdiff_t i) { return Index(i); }
  static JAXSHIM_INLINE ptrdiff_t extract(Index index, int) { return index; }
};

template <class R>
struct Indexing<R, true> {
  using Element = decltype(+R{}[0]);
  using Index = R;
  static constexpr int width = sizeof(R) / sizeof(R{}[0]);
  static JAXSHIM_INLINE Index splat(ptrdiff_t i) { return Element(int32_t(i)) - R{}; }
  static JAXSHIM_INLINE ptrdiff_t extract(Index index, int lane) { return int32_t(index[lane]); }
};

template <class Lane>
using ElementOf = typename Indexing<RealOf<Lane>>::Element;

template <class Lane>
using IndexOf = typename Indexing<RealOf<Lane>>::Index;

template <class Lane>
using MaskOf = decltype(RealOf<Lane>{} < 0);

template <class Lane>
constexpr int kWidth = Indexing<RealOf<Lane>>::width;

template <class Lane>
JAXSHIM_INLINE IndexOf<Lane> make_index(ptrdiff_t i) {
  return Indexing<RealOf<Lane>>::splat(i);
}

// Broadcasts `x` to every lane.
JAXSHIM_INLINE Floats splat(float x) { return x - Floats{}; }
JAXSHIM_INLINE Doubles splat(double x) { return x - Doubles{}; }
template <class R>
JAXSHIM_INLINE LaneOf<Complex<R>> splat(Complex<R> z) {
  return {splat(z.re), splat(z.im)};
}

template <class Lane>
JAXSHIM_INLINE Lane make_nan() {
  const RealOf<Lane> nan = RealOf<Lane>{} + __builtin_nanf("");
  return Traits<Lane>::from_parts(nan, nan);
}

JAXSHIM_INLINE ptrdiff_t select_min(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

template <class Vector>
JAXSHIM_INLINE auto get_lane(const Vector& x, int lane) {
  return x[lane];
}
template <class Vector>
JAXSHIM_INLINE Complex<ElementOf<Vector>> get_lane(const Complex<Vector>& z, int lane) {
  return {z.re[lane], z.im[lane]};
}

template <class Scalar>
JAXSHIM_INLINE void set_lane(LaneOf<Scalar>& x, int lane, Scalar value) {
  if constexpr (Traits<Scalar>::is_complex) {
    x.re[lane] = value.re, x.im[lane] = value.im;
  } else {
    x[lane] = value;
  }
}

}  // namespace JAXSHIM_BUILD
