// Overloads for real and complex arithmetic, so that a kernel has one body for four dtypes. `R` is
// a real type: a scalar, or a vector with one matrix per lane. No function here branches on a
// value.
//
// The including header defines JAXSHIM_BUILD (the namespace), JAXSHIM_INLINE, kComplexAlignment,
// and `absolute` for its real types.
#pragma once

namespace JAXSHIM_BUILD {

template <class R>
struct alignas(kComplexAlignment * sizeof(R)) Complex {
  R re, im;
};

template <class T>
struct Traits {
  using Real = T;
  static constexpr bool is_complex = false;
  static JAXSHIM_INLINE T from_parts(Real re, Real) { return re; }
};

template <class R>
struct Traits<Complex<R>> {
  using Real = R;
  static constexpr bool is_complex = true;
  static JAXSHIM_INLINE Complex<R> from_parts(R re, R im) { return {re, im}; }
};

template <class T>
using RealOf = typename Traits<T>::Real;

template <class T>
JAXSHIM_INLINE T from_real(RealOf<T> re) {
  return Traits<T>::from_parts(re, RealOf<T>{});
}

template <class R>
JAXSHIM_INLINE R real_part(R x) {
  return x;
}
template <class R>
JAXSHIM_INLINE R real_part(Complex<R> z) {
  return z.re;
}

template <class R>
JAXSHIM_INLINE R imaginary_part(R) {
  return R{};
}
template <class R>
JAXSHIM_INLINE R imaginary_part(Complex<R> z) {
  return z.im;
}

template <class R>
JAXSHIM_INLINE R squared_modulus(R x) {
  return x * x;
}
template <class R>
JAXSHIM_INLINE R squared_modulus(Complex<R> z) {
  return z.re * z.re + z.im * z.im;
}

template <class R>
JAXSHIM_INLINE R conjugate(R x) {
  return x;
}
template <class R>
JAXSHIM_INLINE Complex<R> conjugate(Complex<R> z) {
  return {z.re, -z.im};
}

// Returns |re| + |im|, the norm that LAPACK uses to select pivots.
template <class R>
JAXSHIM_INLINE R magnitude(R x) {
  return absolute(x);
}
template <class R>
JAXSHIM_INLINE R magnitude(Complex<R> z) {
  return absolute(z.re) + absolute(z.im);
}

// Returns zero if `x` is finite, and NaN if it is NaN or Inf.
template <class T>
JAXSHIM_INLINE RealOf<T> propagate_nonfinite(T x) {
  return real_part(x) * 0 + imaginary_part(x) * 0;
}

// For scalars only. Callers skip a multiplication by complex 1, which would turn Inf into NaN.
template <class R>
JAXSHIM_INLINE bool is_one(R x) {
  return x == 1;
}
template <class R>
JAXSHIM_INLINE bool is_one(Complex<R> z) {
  return z.re == 1 && z.im == 0;
}

template <class Mask, class R>
JAXSHIM_INLINE R select_if(Mask mask, R if_true, R if_false) {
  return mask ? if_true : if_false;
}
template <class Mask, class R>
JAXSHIM_INLINE Complex<R> select_if(Mask mask, Complex<R> if_true, Complex<R> if_false) {
  return {mask ? if_true.re : if_false.re, mask ? if_true.im : if_false.im};
}

template <class R>
JAXSHIM_INLINE Complex<R> operator-(Complex<R> z) {
  return {-z.re, -z.im};
}
template <class R>
JAXSHIM_INLINE Complex<R> operator+(Complex<R> a, Complex<R> b) {
  return {a.re + b.re, a.im + b.im};
}
template <class R>
JAXSHIM_INLINE Complex<R> operator-(Complex<R> a, Complex<R> b) {
  return {a.re - b.re, a.im - b.im};
}
template <class R>
JAXSHIM_INLINE Complex<R> operator*(Complex<R> z, R x) {
  return {z.re * x, z.im * x};
}
template <class R>
JAXSHIM_INLINE Complex<R> operator*(Complex<R> a, Complex<R> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// Returns c - a b, ordered so that every product contracts into a fused multiply-add.
template <class R>
JAXSHIM_INLINE R multiply_subtract(R c, R a, R b) {
  return c - a * b;
}
template <class R>
JAXSHIM_INLINE Complex<R> multiply_subtract(Complex<R> c, Complex<R> a, Complex<R> b) {
  return {multiply_subtract(multiply_subtract(c.re, a.re, b.re), -a.im, b.im),
          multiply_subtract(multiply_subtract(c.im, a.re, b.im), a.im, b.re)};
}

// Divides many values by the same divisor. It never forms the reciprocal, which would overflow for
// a subnormal divisor and lose precision for a huge one.
template <class R>
struct Divisor {
  R value;
  Divisor() = default;
  JAXSHIM_INLINE explicit Divisor(R d) : value(d) {}
  JAXSHIM_INLINE R divide(R x) const { return x / value; }
};

// Smith's algorithm, as z / d = (z `rotation`) / `value` with `value` real. No entry is squared.
// Scaling both by 1/2 keeps them finite whenever the quotient is, and scaling both up preserves the
// precision of a subnormal divisor.
template <class R>
struct Divisor<Complex<R>> {
  Complex<R> rotation;
  R value;
  Divisor() = default;
  JAXSHIM_INLINE explicit Divisor(Complex<R> d) {
    const R one = R{} + 1;
    const auto mostly_real = absolute(d.re) >= absolute(d.im);
    const R larger = mostly_real ? d.re : d.im, smaller = mostly_real ? d.im : d.re;
    const R scale = absolute(larger) >= one / 2         ? one / 2
                    : absolute(larger) < one * 0x1p-65f ? one * 0x1p64f
                                                        : one;
    const R ratio = smaller / larger * scale;
    rotation = {mostly_real ? scale : ratio, mostly_real ? -ratio : -scale};
    value = larger * scale + smaller * ratio;
  }
  JAXSHIM_INLINE Complex<R> divide(Complex<R> z) const {
    const Complex<R> rotated = z * rotation;
    return {rotated.re / value, rotated.im / value};
  }
};

// Returns a divisor for `pivot`, or for 1 if it is zero: the entries below a zero pivot are all
// zero, and must remain so.
template <class T>
JAXSHIM_INLINE Divisor<T> make_safe_divisor(T pivot) {
  return Divisor<T>(select_if(magnitude(pivot) == 0, from_real<T>(RealOf<T>{} + 1), pivot));
}

}  // namespace JAXSHIM_BUILD
