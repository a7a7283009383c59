// Update and downdate of a lower Cholesky factor L by plane rotations, each of which annihilates
// one entry of a vector v against L's diagonal. A downdate uses hyperbolic rotations in the mixed
// form of Bojanczyk, Brent, Van Dooren and de Hoog (1987), which is the stable one.
// Invariant: L Lᴴ ± v vᴴ does not change, and v is zero above the current column.
//
// An upper factor U is the lower factor Uᵀ of the transposed matrix, whose vector is conj(v).
#pragma once

#include "jaxshim/kernels/scaling.h"

namespace JAXSHIM_BUILD {

template <class Lane, bool Downdate>
struct UpdateRotation {
  using Real = RealOf<Lane>;
  Lane c, s;
  Lane l_weight, v_weight;  // coefficients of l and v in the updated column
  Real diagonal;            // NaN if the rotation does not exist

  // Returns the rotation that annihilates `x` against `d`, which may have any sign or phase.
  static JAXSHIM_INLINE UpdateRotation from_entries(Lane d, Lane x) {
    using Range = Limits<Real>;
    const Real one = make_constant<Real>(1), size = magnitude(d) + magnitude(x);
    const auto squares_fit = (size > Range::low) & (size < Range::high);
    Real scale = one;
    if (any(!squares_fit)) {
      scale = squares_fit ? one : clamp_power_of_two(size, Range::tiny);
      d = d * (1 / scale), x = x * (1 / scale);
    }

    UpdateRotation rotation;
    Real squares;
    if constexpr (Downdate) {
      const Real d_modulus = modulus(d), x_modulus = modulus(x), inverse = 1 / d_modulus;
      squares = (d_modulus - x_modulus) * (d_modulus + x_modulus);
      const Real reciprocal = reciprocal_root(squares);
      rotation = {from_real<Lane>(squares * inverse * reciprocal), x * inverse,
                  conjugate(d) * reciprocal, -conjugate(x) * reciprocal, Real{}};
    } else {
      squares = squared_modulus(d) + squared_modulus(x);
      const Real reciprocal = reciprocal_root(squares);
      rotation = {d * reciprocal, x * reciprocal, conjugate(d) * reciprocal,
                  conjugate(x) * reciprocal, Real{}};
    }

    // With nothing to annihilate, the column is bitwise unchanged. An update allows a zero
    // diagonal.
    const auto is_identity =
        (magnitude(x) + absolute(imaginary_part(d)) == 0) & (real_part(d) >= 0);
    const Real root = (is_identity ? real_part(d) : square_root(squares)) * scale;
    const auto is_valid = (Downdate ? squares > 0 : squares >= 0) & (root * 0 == 0);
    return {select_if(is_identity, from_real<Lane>(one), rotation.c),
            select_if(is_identity, Lane{}, rotation.s),
            select_if(is_identity, from_real<Lane>(one), rotation.l_weight),
            select_if(is_identity, Lane{}, rotation.v_weight), is_valid ? root : make_nan<Real>()};
  }

  JAXSHIM_INLINE auto has_failed() const { return diagonal != diagonal; }

  JAXSHIM_INLINE void apply(Lane& l, Lane& v) const {
    const Lane old = l, updated = multiply_subtract(old * l_weight, -v_weight, v);
    v = multiply_subtract(v * c, s, Downdate ? updated : old);
    l = updated;
  }

 private:
  static JAXSHIM_INLINE Real modulus(Lane z) {
    return Traits<Lane>::is_complex ? square_root(squared_modulus(z)) : magnitude(z);
  }
};

// Updates the triangle of `c` that `lower` selects by the k columns of `v`, which are overwritten,
// and zeroes the other triangle. Returns the 1-based index of the first column whose rotation does
// not exist, in which case `c` is NaN.
template <class Team, bool Downdate, class Lane>
JAXSHIM_INLINE IndexOf<Lane> cholesky_update(Matrix<Lane> c, bool lower, Matrix<Lane> v, Offset n,
                                             Offset k) {
  const Matrix<Lane> l = lower ? c : c.transposed();
  if (Traits<Lane>::is_complex && !lower) {
    parallel_for<Team>(0, n, [&](Offset i) JAXSHIM_LAMBDA {
      for (Offset r = 0; r < k; ++r) v(i, r) = conjugate(v(i, r));
    });
    Team::sync();
  }

  IndexOf<Lane> info{};
  JAXSHIM_TEAM_LOOP for (Offset j = 0; j < n; ++j) {
    Lane diagonal = l(j, j);
    JAXSHIM_ROLLED for (Offset r = 0; r < k; ++r) {
      const auto rotation = UpdateRotation<Lane, Downdate>::from_entries(diagonal, v(j, r));
      diagonal = from_real<Lane>(rotation.diagonal);
      info = (rotation.has_failed() & (info == 0)) ? make_index<Lane>(j + 1) : info;
      parallel_for<Team>(j + 1, n,
                         [&](Offset i) JAXSHIM_LAMBDA { rotation.apply(l(i, j), v(i, r)); });
    }
    Team::sync();
    parallel_for<Team>(0, j + 1,
                       [&](Offset i) JAXSHIM_LAMBDA { l(i, j) = i == j ? diagonal : Lane{}; });
  }
  Team::sync();
  fill_nan_on_failure<Team>(info != 0, c, n, n);
  return info;
}

}  // namespace JAXSHIM_BUILD
