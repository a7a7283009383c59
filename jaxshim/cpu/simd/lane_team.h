// The team that runs the algorithms of jaxshim/kernels with a matrix in each lane. Real arithmetic
// there is bound by loads and stores, so its reflections differ from the shared ones.
#pragma once

#include "jaxshim/cpu/simd/tile.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/householder.h"

namespace JAXSHIM_BUILD {

template <int StripWidth>
struct InLanes : SingleThread<StripWidth> {
  static constexpr bool kRotatesInSweep = true;
};

template <class Lane>
using LaneTeam = InLanes<kTileRows<Lane>>;

namespace real_lanes {

// The application of a Householder reflector to one strip of columns. In lanes where tau is zero,
// both factors of each subtracted product are masked to zero, so no bit changes.
template <class Real, int Width>
struct Reflection {
  using Row = Strip<Real, Width, 1>;
  MaskOf<Real> is_active;
  Row step;

  JAXSHIM_INLINE Reflection(Real tau, const Row& projection)
      : is_active(tau != 0), step(Row::generate([&](int k) JAXSHIM_LAMBDA {
          return tau != 0 ? projection.entries[k] * tau : Real{};
        })) {}

  JAXSHIM_INLINE Row update(Matrix<Real> c, Offset i, Real v) const {
    const Row updated = Row::load(c, i, 0).subtract_scaled(is_active ? v : Real{}, step);
    updated.store(c, i, 0);
    return updated;
  }
};

// Applies `count` reflectors to a strip, from index `j` in steps of `Direction`. One pass over the
// rows finishes a reflection and projects onto the next reflector.
// Invariant: `sum` is the projection of the strip onto reflector j.
template <int Width, int Direction, class Real>
JAXSHIM_INLINE void apply_reflectors(Matrix<Real> v, const Real* tau, Offset j, Offset count,
                                     Matrix<Real> c, Offset m) {
  using Row = Strip<Real, Width, 1>;
  using Team = LaneTeam<Real>;
  Row sum = add_projection<Team>(Row::load(c, j, 0), v.slice(0, j), c, j + 1, m, 0);
  for (;; j += Direction) {
    const Reflection<Real, Width> reflection(tau[j], sum);
    const Row top = reflection.update(c, j, make_constant<Real>(1));
    if (--count == 0) {
      for (Offset i = j + 1; i < m; ++i) reflection.update(c, i, v(i, j));
      return;
    }
    sum = Direction > 0 ? reflection.update(c, j + 1, v(j + 1, j))
                        : Row::load(c, j - 1, 0).subtract_scaled(-v(j, j - 1), top);
    sum = accumulate<Team>(sum, j + 1 + (Direction > 0), m,
                           [&](const Row& partial_sum, Offset i) JAXSHIM_LAMBDA {
                             return partial_sum.subtract_scaled(-v(i, j + Direction),
                                                                reflection.update(c, i, v(i, j)));
                           });
  }
}

template <class Real>
JAXSHIM_INLINE void reflect(Matrix<Real> v, Real tau, Matrix<Real> c, Offset m, Offset n) {
  if (!any(tau != 0)) return;
  if (m > 3) {
    return for_each_tile<4>(0, n, [&](Offset first, auto width) JAXSHIM_LAMBDA {
      apply_reflectors<width.value, 1>(v, &tau, 0, 1, c.slice(0, first), m);
    });
  }
  // As in bulge chasing: fits in registers.
  dispatch_fixed_size<3>(m, [&](auto rows) JAXSHIM_LAMBDA {
    using Column = Strip<Real, rows.value, 1>;
    const Column u = Column::generate([&](int i) JAXSHIM_LAMBDA {
      return tau == 0 ? Real{} : i == 0 ? make_constant<Real>(1) : v(i, 0);
    });
    for (Offset j = 0; j < n; ++j) {
      const Column x = Column::load(c.transposed(), j, 0);
      Real sum = x.entries[0];
      JAXSHIM_UNROLL for (int i = 1; i < rows.value; ++i) sum += u.entries[i] * x.entries[i];
      x.subtract_scaled(tau == 0 ? Real{} : sum * tau, u).store(c.transposed(), j, 0);
    }
  });
}

// Left-looking Householder QR.
// Invariant: columns before the strip are final, and those after it are untouched.
template <class Real>
JAXSHIM_INLINE void factor_qr(Matrix<Real> a, Offset m, Offset n, Real* tau) {
  for_each_tile<4>(0, n, [&](Offset first, auto width) JAXSHIM_LAMBDA {
    if (first > 0)
      apply_reflectors<width.value, 1>(a, tau, 0, select_min(first, m), a.slice(0, first), m);
    factor_columns<LaneTeam<Real>>(a, m, first, first + width.value, tau);
  });
}

// Forms Q by backward accumulation. Invariant: columns after the strip are final.
template <class Real>
JAXSHIM_INLINE void form_q(Matrix<Real> reflectors, const Real* tau, Offset k, Matrix<Real> q,
                           Offset m, Offset n) {
  for (Offset end = n; end > 0; end -= 4) {
    const Offset first = end > 4 ? end - 4 : 0, before = select_min(first, k);
    form_columns<LaneTeam<Real>>(reflectors, tau, k, q, m, first, end);
    if (before > 0)
      apply_reflectors<4, -1>(reflectors, tau, before - 1, before, q.slice(0, first), m);
  }
}

}  // namespace real_lanes

// A function template cannot be specialized for the team parameter only.
#define JAXSHIM_IN_REAL_LANES(Real)                                                             \
  template <>                                                                                   \
  inline JAXSHIM_ROUTINE void reflect<LaneTeam<Real>>(Matrix<Real> v, Real tau, Matrix<Real> c, \
                                                      Offset m, Offset n) {                     \
    real_lanes::reflect(v, tau, c, m, n);                                                       \
  }                                                                                             \
  template <>                                                                                   \
  inline JAXSHIM_ROUTINE void factor_qr<LaneTeam<Real>>(Matrix<Real> a, Offset m, Offset n,     \
                                                        Real * tau) {                           \
    real_lanes::factor_qr(a, m, n, tau);                                                        \
  }                                                                                             \
  template <>                                                                                   \
  inline JAXSHIM_ROUTINE void form_q<LaneTeam<Real>>(                                           \
      Matrix<Real> reflectors, const Real* tau, Offset k, Matrix<Real> q, Offset m, Offset n) { \
    real_lanes::form_q(reflectors, tau, k, q, m, n);                                            \
  }

JAXSHIM_IN_REAL_LANES(Floats)
JAXSHIM_IN_REAL_LANES(Doubles)
#undef JAXSHIM_IN_REAL_LANES

}  // namespace JAXSHIM_BUILD
