// The principal square root and logarithm of an upper triangular matrix.
#pragma once

#include "jaxshim/kernels/pivoting.h"

namespace JAXSHIM_BUILD {

template <class R>
JAXSHIM_INLINE R principal_sqrt(R x) {
  return square_root(x);
}
template <class R>
JAXSHIM_INLINE Complex<R> principal_sqrt(Complex<R> z) {
  const R size = clamp_power_of_two(select_max(absolute(z.re), absolute(z.im)), Limits<R>::tiny);
  const Complex<R> scaled = z * (1 / size);
  const R major = square_root((square_root(squared_modulus(scaled)) + absolute(scaled.re)) / 2) *
                  square_root(size);
  const R minor = major == 0 ? R{} : absolute(z.im) / major / 2;
  return {z.re < 0 ? minor : major, copy_sign(z.re < 0 ? major : minor, z.im)};
}

// Returns a bound on the rounding errors in the entries of the Schur form `t`.
template <class Lane>
JAXSHIM_INLINE RealOf<Lane> estimate_rounding_error(Matrix<Lane> t, Offset n) {
  RealOf<Lane> largest{};
  for (Offset i = 0; i < n; ++i) {
    for (Offset j = i; j < n; ++j) largest = select_max(largest, magnitude(t(i, j)));
  }
  return largest * (4 * Limits<RealOf<Lane>>::ulp * n);
}

// In the complex Schur form of a real matrix, rounding errors put a negative eigenvalue on either
// side of the branch cut. This sets its imaginary part to +0. Returns the lanes that have an
// eigenvalue on the cut below -`tolerance`.
template <class Lane>
JAXSHIM_INLINE MaskOf<Lane> snap_to_branch_cut(Matrix<Lane> t, Offset n, RealOf<Lane> tolerance) {
  MaskOf<Lane> is_negative{};
  for (Offset i = 0; i < n; ++i) {
    const RealOf<Lane> x = real_part(t(i, i));
    const MaskOf<Lane> is_on_cut = (x < 0) & (absolute(imaginary_part(t(i, i))) <= tolerance);
    t(i, i) = select_if(is_on_cut, from_real<Lane>(x), t(i, i));
    is_negative |= is_on_cut & (x < -tolerance);
  }
  return is_negative;
}

// Sets `u` to the square root of `t`, by Björck and Hammarling's recurrence. Invariant: columns
// before j hold the root, and so does column j below row i.
//
// Two zero eigenvalues leave the entry between them undetermined, and the principal root has zero
// there. Rounding turns that 0 / 0 into an arbitrary quotient. So an entry is set to zero if its
// numerator is within `tolerance` per term, and its square would exceed `tolerance`.
template <class Lane>
JAXSHIM_ROUTINE void compute_triangular_sqrt(Matrix<Lane> t, Matrix<Lane> u, Offset n,
                                             RealOf<Lane> tolerance) {
  for (Offset j = 0; j < n; ++j) {
    u(j, j) = principal_sqrt(t(j, j));
    for (Offset i = j - 1; i >= 0; --i) {
      Lane residual = t(i, j);
      for (Offset k = j - 1; k > i; --k) residual = multiply_subtract(residual, u(i, k), u(k, j));
      const Lane quotient = Divisor<Lane>(u(i, i) + u(j, j)).divide(residual);
      const MaskOf<Lane> is_negligible = magnitude(residual) <= tolerance * ElementOf<Lane>(j - i);
      u(i, j) =
          select_if(is_negligible & !(squared_modulus(quotient) <= tolerance), Lane{}, quotient);
    }
  }
}

// Sets `u` to the logarithm of `t` by inverse scaling and squaring: square roots are taken until R
// = T - I is small, and log(I + R) is then the Padé approximant of degree 7, in partial fractions.
// `t` is overwritten, and `scratch` has 2 n entries.
// Invariant: log A = `power` log T. The diagonal of R is updated separately by Briggs's formula,
// which avoids cancellation. Returns the lanes that converged, which excludes singular matrices.
template <class Lane>
JAXSHIM_ROUTINE MaskOf<Lane> compute_triangular_log(Matrix<Lane> t, Matrix<Lane> u, Offset n,
                                                    Lane* scratch) {
  using Real = RealOf<Lane>;
  constexpr int kMaxRoots = 100;
  constexpr ElementOf<Lane> kMaxPadeNorm = 0.264;  // from Higham (2008), for double precision
  // Gauss-Legendre quadrature on [0, 1].
  constexpr ElementOf<Lane> kNodes[] = {
      0.025446043828620738, 0.12923440720030278, 0.29707742431130142, 0.5,
      0.70292257568869858,  0.87076559279969722, 0.97455395617137926};
  constexpr ElementOf<Lane> kWeights[] = {
      0.064742483084434847, 0.13985269574463833, 0.19091502525255947, 0.20897959183673469,
      0.19091502525255947,  0.13985269574463833, 0.064742483084434847};
  Lane *const diagonal = scratch, *const y = scratch + n;
  MaskOf<Lane> is_singular{}, has_converged{};
  for (Offset i = 0; i < n; ++i)
    diagonal[i] = t(i, i) - make_one<Lane>(), is_singular |= magnitude(t(i, i)) == 0;

  Real power = make_constant<Real>(1);
  for (int roots = 0; roots < kMaxRoots; ++roots) {
    Real norm{};
    for (Offset j = 0; j < n; ++j) {
      Real sum = magnitude(diagonal[j]);
      for (Offset i = 0; i < j; ++i) sum += magnitude(t(i, j));
      norm = update_max_component(norm, sum);
    }
    const MaskOf<Lane> needs_root = (norm > kMaxPadeNorm) & !is_singular;
    has_converged = norm <= kMaxPadeNorm;
    if (!any(needs_root)) break;
    compute_triangular_sqrt(t, u, n, Real{});
    for (Offset i = 0; i < n; ++i) {
      diagonal[i] = select_if(
          needs_root, Divisor<Lane>(u(i, i) + make_one<Lane>()).divide(diagonal[i]), diagonal[i]);
      for (Offset j = i; j < n; ++j) t(i, j) = select_if(needs_root, u(i, j), t(i, j));
    }
    power = needs_root ? 2 * power : power;
  }

  for (Offset i = 0; i < n; ++i) {
    t(i, i) = diagonal[i];
    for (Offset j = i; j < n; ++j) u(i, j) = Lane{};
  }
  JAXSHIM_ROLLED for (int term = 0; term < 7; ++term) {  // u += weight (I + node R)⁻¹ R
    const Real node = make_constant<Real>(kNodes[term]), weight = kWeights[term] * power;
    for (Offset j = 0; j < n; ++j) {
      diagonal[j] = Divisor<Lane>(make_one<Lane>() + t(j, j) * node).divide(make_one<Lane>());
      for (Offset i = j; i >= 0; --i) {
        Lane sum{};
        for (Offset k = j; k > i; --k) sum = multiply_subtract(sum, t(i, k), y[k]);
        y[i] = (t(i, j) + sum * node) * diagonal[i];
        u(i, j) = u(i, j) + y[i] * weight;
      }
    }
  }
  return has_converged;
}

// Sets `f` to the square root or the logarithm of `t`, which is overwritten. `scratch` has 2 n
// entries. Returns 1 for a negative eigenvalue if `of_real`, or 2 if there is no result, and then
// `f` is NaN.
template <class Lane>
JAXSHIM_INLINE IndexOf<Lane> compute_triangular_function(Matrix<Lane> t, Matrix<Lane> f, Offset n,
                                                         bool logarithm, bool of_real,
                                                         Lane* scratch) {
  const RealOf<Lane> tolerance = estimate_rounding_error(t, n);
  const MaskOf<Lane> is_negative = of_real ? snap_to_branch_cut(t, n, tolerance) : MaskOf<Lane>{};
  MaskOf<Lane> has_failed{};
  if (logarithm) has_failed = !compute_triangular_log(t, f, n, scratch);
  if (!logarithm) compute_triangular_sqrt(t, f, n, tolerance);
  for (Offset i = 0; i < n; ++i) {
    for (Offset j = i; j < n; ++j) has_failed |= propagate_nonfinite(f(i, j)) != 0;
  }
  clear_above_diagonal<SingleThread<1>>(f.transposed(), n);
  fill_nan_on_failure<SingleThread<1>>(has_failed, f, n, n);
  return has_failed ? make_index<Lane>(2) : is_negative ? make_index<Lane>(1) : make_index<Lane>(0);
}

}  // namespace JAXSHIM_BUILD
