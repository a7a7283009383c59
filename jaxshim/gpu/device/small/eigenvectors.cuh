// Computes one eigenvector of a Schur form per thread, by back substitution in complex arithmetic.
#pragma once

#include "jaxshim/gpu/device/small/nonsymmetric.cuh"

using Number = complex128;

// Solves the 2 x 2 system `m` with complete pivoting. Pivots below `min_pivot` are replaced by it.
JAXSHIM_INLINE void solve_2x2(Corner<Number> m, double min_pivot, Number& first, Number& second) {
  const auto size = [](Number x, Number y) { return fmax(magnitude(x), magnitude(y)); };
  const auto clamp_pivot = [&](Number x) {
    return Divisor<Number>(magnitude(x) < min_pivot ? Number{min_pivot} : x);
  };
  const bool by_row = size(m.c, m.d) > size(m.a, m.b);
  exchange_if(by_row, m.a, m.c), exchange_if(by_row, m.b, m.d), exchange_if(by_row, first, second);
  const bool by_column = magnitude(m.b) > magnitude(m.a);
  exchange_if(by_column, m.a, m.b), exchange_if(by_column, m.c, m.d);
  const Divisor<Number> pivot = clamp_pivot(m.a);
  const Number factor = pivot.divide(m.c);
  second = clamp_pivot(multiply_subtract(m.d, factor, m.b))
               .divide(multiply_subtract(second, factor, first));
  first = multiply_subtract(pivot.divide(first), pivot.divide(m.b), second);
  exchange_if(by_column, first, second);
}

// Sets `x` to the eigenvector for `value`, whose block ends at row `last`, scaled as by LAPACK's
// trevc. Invariant: entries past j hold the eigenvector, none much above 2⁶⁴, and the others the
// right-hand side.
template <class T>
JAXSHIM_INLINE void substitute_back(Matrix<T> t, int last, Number value, Matrix<Number> x) {
  const double min_pivot = magnitude(value) * Limits<double>::ulp + Limits<double>::low;
  const auto entry = [&](int i, int j) { return convert_scalar<Number>(t(i, j)); };
  for (int i = 0; i <= last; ++i) x(i, 0) = Number{};
  for (int j = last; j >= 0;) {
    const bool is_pair = !Traits<T>::is_complex && j > 0 && magnitude(t(j, j - 1)) != 0;
    const int top = j - is_pair;
    Number first = x(top, 0), second = x(j, 0);
    if (j < last && is_pair) {
      solve_2x2({entry(top, top) - value, entry(top, j), entry(j, top), entry(j, j) - value},
                min_pivot, first, second);
    } else if (j < last) {
      const Number gap = entry(j, j) - value;
      first = second =
          Divisor<Number>(magnitude(gap) < min_pivot ? Number{min_pivot} : gap).divide(second);
    } else if (is_pair) {
      const double above = real_part(t(top, j));
      const double size = absolute(above) >= magnitude(t(j, top)) ? above : value.im;
      first = {above / size, 0}, second = {0, value.im / size};
    } else {
      first = second = {1, 0};
    }
    x(top, 0) = first, x(j, 0) = second;
    if (const double size = magnitude(first) + magnitude(second); size > 0x1p64) {
      for (int i = 0; i <= last; ++i) x(i, 0) = x(i, 0) * (1 / floor_power_of_two(size));
    }
    for (; j >= top; --j) {
      const Number known = x(j, 0);
      for (int i = 0; i < top; ++i) x(i, 0) = x(i, 0) - known * t(i, j);
    }
  }
}

// Sets `y` to the k-th eigenvector of the input, normalized as by LAPACK. `w` holds the eigenvalues
// of T, `x` is scratch, and `ulp` is that of the result's dtype.
template <class Form>
JAXSHIM_INLINE void compute_eigenvector(const Form& form, bool is_left, const Number* w, int k,
                                        double ulp, Matrix<Number> x, Matrix<Number> y) {
  constexpr bool kIsReal = sizeof(form.t(0, 0)) == sizeof(double);
  const int n = form.n;
  // The second vector of a pair is the conjugate of the first.
  const bool is_second = kIsReal && w[k].im < 0, is_pair = kIsReal && w[k].im != 0;
  k -= is_second;
  // Left vectors are the conjugates of those of Tᵀ, which is a Schur form in reverse order.
  const int last = is_left ? n - 1 - k : k + is_pair;
  substitute_back(is_left ? form.t.transposed().flip_axes(n) : form.t, last, w[k], x);

  double squares = 0;
  for (int i = 0; i < n; ++i) {
    Number sum{};
    for (int j = 0; j <= last; ++j) {
      sum = sum + (is_left ? conjugate(x(j, 0)) * form.z(i, n - 1 - j) : x(j, 0) * form.z(i, j));
    }
    if (is_left && is_pair) sum = {-sum.im, sum.re};
    y(form.order[i], 0) = sum = sum * (is_left ? 1 / form.scales[i] : form.scales[i]);
    squares += squared_modulus(sum);
  }
  multiply_column(y, n, Number{1 / square_root(squares)}, squares * 0);
  const Number phase = normalize_phase(y, n, 0.0, 1 - 2 * ulp);
  if constexpr (kIsReal) {  // real matrices keep the signs of their eigenvectors
    for (int i = 0; i < n; ++i) {
      const Number entry = y(i, 0) * copy_sign(1.0, phase.re);
      y(i, 0) = (is_second ? conjugate(entry) : entry) + Number{};
    }
  }
}

// Returns ‖A y - value y‖ / ‖y‖ in the 1-norm, or its analogue if `is_left`, where A is `a` divided
// by 2 to the power `exponent`.
template <class T>
JAXSHIM_INLINE double compute_residual(Matrix<T> a, int n, int exponent, bool is_left, Number value,
                                       Matrix<Number> y) {
  const auto entry = [&](int i) { return is_left ? conjugate(y(i, 0)) : y(i, 0); };
  if (is_left) a = a.transposed();
  double residual = 0, norm = 0;
  for (int i = 0; i < n; ++i) {
    Number difference = entry(i) * value;
    for (int j = 0; j < n; ++j)
      difference = difference - entry(j) * scale_by_power_of_two(a(i, j), -exponent);
    residual += magnitude(difference), norm += magnitude(y(i, 0));
  }
  return residual / norm;
}
