// Eigenvectors from a Schur form, by back substitution in complex arithmetic.
// Nothing here guards against overflow or harmful balancing. The vectors are checked instead.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/conventions.h"
#include "jaxshim/kernels/schur.h"

namespace JAXSHIM_BUILD {

// LAPACK's tests allow 20, in norms that can differ from these by a factor of 2.
constexpr int kMaxResidualUlps = 8;

// Subtracts a multiple of the first column of `x`, which may be real.
template <class Real, class Lane>
JAXSHIM_INLINE void subtract_multiple(Complex<Real>* y, Complex<Real> factor, Matrix<Lane> x,
                                      Offset length) {
  for (Offset i = 0; i < length; ++i) y[i] = y[i] - factor * x(i, 0);
}

// Copies a real Schur form, and makes each of its 2 x 2 blocks triangular.
template <class Real>
JAXSHIM_ROUTINE void make_triangular(Similarity<Real> real, const Complex<Real>* w,
                                     Similarity<Complex<Real>> s) {
  using Number = Complex<Real>;
  for (Offset i = 0; i < s.n; ++i) {
    for (Offset j = 0; j < s.n; ++j) {
      s.h(i, j) = from_real<Number>(real.h(i, j)), s.z(i, j) = from_real<Number>(real.z(i, j));
    }
  }
  for (Offset k = 0; k + 1 < s.n; ++k) {
    const auto is_pair = w[k].im > 0;
    if (!any(is_pair)) continue;
    Number eigenvector[] = {{is_pair ? real.h(k, k + 1) : Real{}, Real{}},
                            {Real{}, is_pair ? w[k].im : Real{}}};
    apply_similarity_reflector<LaneTeam<Number>>(s, k, eigenvector, 2);
    s.h(k + 1, k) = Number{};
  }
}

// Sets `y` to the k-th left or right eigenvector of Z T Zᴴ, whose eigenvalues are `w`. `x` holds n
// entries.
template <class Real>
JAXSHIM_ROUTINE void compute_eigenvector(bool is_left, Similarity<Complex<Real>> s,
                                         const Complex<Real>* w, Offset k, Complex<Real>* x,
                                         Complex<Real>* y) {
  using Number = Complex<Real>;
  // Left vectors are the conjugates of those of Tᵀ, which is upper triangular in reverse order.
  const Matrix<Number> t = is_left ? s.h.transposed().flip_axes(s.n) : s.h;
  const auto map_index = [&](Offset i) { return is_left ? s.n - 1 - i : i; };
  const Real min_gap = magnitude(w[k]) * Limits<Real>::ulp + Limits<Real>::low;
  for (Offset i = 0; i < s.n; ++i) x[i] = y[i] = Number{};
  for (Offset j = map_index(k); j >= 0; --j) {
    const Number gap = w[map_index(j)] - w[k];
    const Divisor<Number> divisor(
        select_if(magnitude(gap) < min_gap, from_real<Number>(min_gap), gap));
    const Number entry =
        j == map_index(k) ? from_real<Number>(make_constant<Real>(1)) : divisor.divide(x[j]);
    subtract_multiple(x, entry, t.slice(0, j), j);
    subtract_multiple(y, -(is_left ? conjugate(entry) : entry), s.z.slice(0, map_index(j)), s.n);
  }
}

// Undoes the balancing, and scales to norm 1. Returns the lanes where the norm is out of range.
template <class Real>
JAXSHIM_INLINE MaskOf<Real> normalize_vector(bool is_left, Complex<Real>* y, Offset n,
                                             const Real* scales) {
  Real squares{};
  for (Offset i = 0; i < n; ++i) {
    y[i] = y[i] * (is_left ? 1 / scales[i] : scales[i]);
    squares += squared_modulus(y[i]);
  }
  const Real norm = square_root(squares), scale = 1 / norm;
  for (Offset i = 0; i < n; ++i) y[i] = y[i] * scale;
  return !((norm > Limits<Real>::low) & (norm < Limits<Real>::high));
}

// Returns the sign that LAPACK's back substitution gives the first vector of a pair, relative to
// ours.
template <class Real>
JAXSHIM_INLINE Real get_pair_sign(bool is_left, const Corner<Real>& block) {
  const auto is_wide = absolute(block.b) >= absolute(block.c);
  const auto follows_b = is_left ? is_wide : !is_wide;
  return (follows_b & (block.b < 0)) ? make_constant<Real>(1) : make_constant<Real>(-1);
}

// Writes the vectors of the balanced matrix whose Schur forms are `original` and `s`, normalized as
// by LAPACK. `scratch` holds 2 n entries. Returns the lanes where that has failed.
template <class Lane, class Real = RealOf<Lane>>
JAXSHIM_ROUTINE MaskOf<Real> compute_eigenvectors(bool is_left, Matrix<Lane> original,
                                                  Similarity<Complex<Real>> s,
                                                  const Complex<Real>* w, const Real* scales,
                                                  Matrix<Complex<Real>> v, Complex<Real>* scratch) {
  constexpr bool is_real = !Traits<Lane>::is_complex;
  Complex<Real>* const y = scratch + s.n;
  MaskOf<Real> has_failed{};
  for (Offset k = 0; k < s.n; ++k) {
    compute_eigenvector(is_left, s, w, k, scratch, y);
    if constexpr (is_real) {
      for (Offset i = 0; i < s.n; ++i) y[i].im = w[k].im == 0 ? Real{} : y[i].im;
    }
    has_failed |= normalize_vector(is_left, y, s.n, scales);
    const Complex<Real> phase =
        normalize_phase(Matrix<Complex<Real>>{y, 1, 0}, s.n, Real{}, 1 - 2 * Limits<Real>::ulp);
    if constexpr (is_real) {
      // A real matrix's vectors keep their signs, and those of a pair are exact conjugates.
      Real sign = copy_sign(make_constant<Real>(1), phase.re);
      if (k + 1 < s.n) {
        sign = w[k].im > 0 ? sign * get_pair_sign(is_left, Corner<Real>::load(original, k)) : sign;
      }
      for (Offset i = 0; i < s.n; ++i) {
        y[i] = y[i] * sign + Complex<Real>{};
        if (k > 0) y[i] = select_if(w[k].im < 0, conjugate(v(i, k - 1)), y[i]);
      }
    }
    for (Offset i = 0; i < s.n; ++i) v(i, k) = y[i];
  }
  return has_failed;
}

// Returns the lanes where A V = V W fails LAPACK's test, or Aᴴ V = V Wᴴ for left vectors.
// `residual` holds n entries.
template <class Lane, class Real = RealOf<Lane>>
JAXSHIM_ROUTINE MaskOf<Real> find_large_residuals(bool is_left, Matrix<Lane> a, Offset n,
                                                  const Complex<Real>* w, Matrix<Complex<Real>> v,
                                                  Complex<Real>* residual) {
  const auto entry = [&](Offset i, Offset k) { return is_left ? conjugate(v(i, k)) : v(i, k); };
  if (is_left) a = a.transposed();
  Real a_norm{}, v_norm{}, residual_norm{};
  for (Offset k = 0; k < n; ++k) {
    for (Offset i = 0; i < n; ++i) residual[i] = entry(i, k) * w[k];
    for (Offset j = 0; j < n; ++j) subtract_multiple(residual, entry(j, k), a.slice(0, j), n);
    Real a_sum{}, v_sum{}, residual_sum{};
    for (Offset i = 0; i < n; ++i) {
      a_sum += magnitude(a(i, k)), v_sum += magnitude(v(i, k));
      residual_sum += magnitude(residual[i]);
    }
    a_norm = select_max(a_norm, a_sum), v_norm = select_max(v_norm, v_sum);
    residual_norm = update_max_component(residual_norm, residual_sum);
  }
  return !(residual_norm <= kMaxResidualUlps * Limits<Real>::ulp * a_norm * v_norm);
}

}  // namespace JAXSHIM_BUILD
