// Exact scaling, by powers of two, into a range where squaring neither overflows nor underflows.
#pragma once

#include "jaxshim/kernels/team.h"

namespace JAXSHIM_BUILD {

template <class Real>
struct Limits {
  using Element = ElementOf<Real>;
  static constexpr bool is_single = sizeof(Element) == 4;
  static constexpr Element ulp = is_single ? 0x1p-23 : 0x1p-52;
  static constexpr Element tiny = is_single ? 0x1p-126 : 0x1p-1022;
  // A product of three numbers in [low, high] is still normal.
  static constexpr Element high = is_single ? 0x1p32 : 0x1p256;
  static constexpr Element low = 1 / high;
  // eigh and SVD scale the largest entry to about `ceiling`, and neglect entries below `floor`.
  // That is the widest range whose squares are representable, with a margin for a norm to exceed an
  // entry.
  static constexpr Element ceiling = is_single ? 0x1p48 : 0x1p496;
  static constexpr Element floor = is_single ? 0x1p-60 : 0x1p-508;
};

template <class Real>
JAXSHIM_INLINE Real make_constant(ElementOf<Real> value) {
  return value - Real{};
}

template <class Real>
JAXSHIM_INLINE Real select_max(Real kept_if_nan, Real other) {
  return other > kept_if_nan ? other : kept_if_nan;
}

// Returns 1 / x. A platform may overload it with a faster estimate of at least five digits.
template <class Real>
JAXSHIM_INLINE Real approximate_reciprocal(Real x) {
  return 1 / x;
}

// Returns `size` rounded down to a power of two, and clamped to [minimum, 1 / tiny].
template <class Real>
JAXSHIM_INLINE Real clamp_power_of_two(Real size, ElementOf<Real> minimum) {
  const Real maximum = make_constant<Real>(1 / Limits<Real>::tiny),
             power = floor_power_of_two(size);
  return power < maximum ? select_max(power, make_constant<Real>(minimum)) : maximum;
}

// Returns the maximum of `running_max`, |re x| and |im x|. After a NaN or Inf it stays NaN.
template <class Lane>
JAXSHIM_INLINE RealOf<Lane> update_max_component(RealOf<Lane> running_max, Lane x) {
  running_max = select_max(running_max, absolute(real_part(x))) + real_part(x) * 0;
  if constexpr (Traits<Lane>::is_complex)
    return update_max_component(running_max, imaginary_part(x));
  return running_max;
}

// Returns the power of two p for which `largest` / p is near `target`, or NaN if `largest` is NaN.
template <class Real>
JAXSHIM_INLINE Real compute_unscale_factor(Real largest, ElementOf<Real> target) {
  return clamp_power_of_two(largest, Limits<Real>::tiny * target) * (1 / target) + largest * 0;
}

// Scales `a` so that its largest component is near `target`, and returns the inverse of the scale.
// If `a` contains NaN or Inf, it is zeroed and the result is NaN. `sizes` receives the largest
// component of each column before scaling.
template <class Team, class Lane>
JAXSHIM_ROUTINE RealOf<Lane> scale_into_range(Matrix<Lane> a, Offset m, Offset n,
                                              ElementOf<Lane> target, RealOf<Lane>* sizes) {
  using Real = RealOf<Lane>;
  parallel_for<Team>(0, n, [&](Offset j) JAXSHIM_LAMBDA {
    Real largest{};
    for (Offset i = 0; i < m; ++i) largest = update_max_component(largest, a(i, j));
    sizes[j] = largest;
  });
  Team::sync();
  Real largest{};
  for (Offset j = 0; j < n; ++j) largest = update_max_component(largest, sizes[j]);

  const auto is_finite = largest == largest;
  const Real unscale = compute_unscale_factor(largest, target), factor = 1 / unscale;
  parallel_for<Team>(0, n, [&](Offset j) JAXSHIM_LAMBDA {
    for (Offset i = 0; i < m; ++i) a(i, j) = select_if(is_finite, a(i, j) * factor, Lane{});
  });
  Team::sync();
  return unscale;
}

}  // namespace JAXSHIM_BUILD
