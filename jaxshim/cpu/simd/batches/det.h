// Determinants of a batch, from LU factors that never leave the cache.
#pragma once

#include "jaxshim/cpu/simd/lu.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/pivoting.h"

namespace JAXSHIM_BUILD {

// Invariant: the product of the pivots so far is `mantissa_` times 2^`exponent_`, and the mantissa
// stays between `Limits::low` and `high`, so no intermediate overflows if the result is
// representable.
template <class Scalar>
class ScaledProduct {
  using Real = RealOf<Scalar>;

 public:
  explicit ScaledProduct(Scalar start) : mantissa_(start) {}

  void multiply(Scalar pivot) { mantissa_ = extract_exponent(mantissa_ * extract_exponent(pivot)); }

  JAXSHIM_INLINE void store_result(const Det& p, int64_t index) const {
    const Scalar x = mantissa_ + Scalar{};  // turns -0 into +0
    if (p.det) {
      static_cast<Scalar*>(p.det)[index] = exponent_ == 0 ? x : scale_by_exponent(x, exponent_);
      return;
    }
    const Real size = Traits<Scalar>::is_complex ? square_root(squared_modulus(x)) : magnitude(x);
    const Real logarithm = sizeof(Real) == 4 ? __builtin_logf(size) : __builtin_log(size);
    const bool is_signed = Traits<Scalar>::is_complex || !(size > 0);
    static_cast<Scalar*>(p.sign)[index] = is_signed
                                              ? x * (size == 0 ? 1 : 1 / size)
                                              : from_real<Scalar>(copy_sign(Real(1), real_part(x)));
    static_cast<Real*>(p.logabsdet)[index] = Real(logarithm + exponent_ * 0.6931471805599453);
  }

 private:
  static Scalar scale_by_exponent(Scalar z, int exponent) {
    return Traits<Scalar>::from_parts(__builtin_ldexp(real_part(z), exponent),
                                      __builtin_ldexp(imaginary_part(z), exponent));
  }

  Scalar extract_exponent(Scalar z) {
    const Real size = update_max_component(Real{}, z);
    if (!(size > 0) || (size > Limits<Real>::low && size < Limits<Real>::high)) return z;
    exponent_ += __builtin_ilogb(size);
    return scale_by_exponent(z, -__builtin_ilogb(size));
  }

  Scalar mantissa_;
  int exponent_ = 0;
};

template <class Scalar>
void run_in_lanes(const Det& p, Scratch& scratch) {
  using Lane = LaneOf<Scalar>;
  using Real = RealOf<Lane>;
  Lane* const packed = scratch.allocate<Lane>(p.n * get_packed_stride(p.n));
  specialize_size<Scalar>(p.n, [&](ptrdiff_t n) JAXSHIM_LAMBDA {
    for_each_group<Lane>(p.batch, [&](int64_t first, int count) JAXSHIM_LAMBDA {
      const Matrix<Lane> lu = Group<Scalar>(first, count, n, n).pack(p.a, packed);
      Real sign = make_constant<Real>(1);
      factor_lu(lu, n, n, [&](ptrdiff_t j, Real pivot, const auto&) JAXSHIM_LAMBDA {
        sign = pivot == make_index<Lane>(j) ? sign : -sign;
      });
      // Most products stay in the safe range, and need no rescaling.
      Lane unscaled = from_real<Lane>(sign);
      auto is_moderate = sign == sign;
      for (ptrdiff_t i = 0; i < n; ++i) {
        unscaled = unscaled * lu(i, i);
        is_moderate &=
            (magnitude(unscaled) > Limits<Real>::low) & (magnitude(unscaled) < Limits<Real>::high);
      }
      if (p.det && !any(!is_moderate))
        return store_adjacent(unscaled, static_cast<Scalar*>(p.det) + first, count);
      for (int lane = 0; lane < count; ++lane) {
        ScaledProduct<Scalar> product(is_moderate[lane] ? get_lane(unscaled, lane)
                                                        : from_real<Scalar>(sign[lane]));
        for (ptrdiff_t i = 0; i < n && !is_moderate[lane]; ++i)
          product.multiply(get_lane(lu(i, i), lane));
        product.store_result(p, first + lane);
      }
    });
  });
}

template <class Scalar>
void store_determinant(const Det* p, int64_t index, const void* lu, const int32_t* pivots) {
  ScaledProduct<Scalar> product(from_real<Scalar>(1));
  for (int64_t i = 0; i < p->n; ++i) {
    const Scalar pivot = static_cast<const Scalar*>(lu)[i * (p->n + 1)];
    product.multiply(pivots[i] == i ? pivot : -pivot);
  }
  product.store_result(*p, index);
}

}  // namespace JAXSHIM_BUILD
