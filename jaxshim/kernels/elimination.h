// The pivots of Gaussian elimination: division by a pivot, and detection of overflow.
//
// A pivot counts as zero only if it is exactly zero. Two equal rows round identically until one
// becomes the pivot row. If the other's multiplier is then exactly 1, and products are subtracted
// one at a time, it cancels to exactly zero.
#pragma once

#include "jaxshim/kernels/arithmetic.h"

namespace JAXSHIM_BUILD {

template <class T>
struct Pivot {
  Divisor<T> divisor;
  T value;

  JAXSHIM_INLINE explicit Pivot(T pivot) : divisor(make_safe_divisor(pivot)), value(pivot) {}

  // Returns `entry` / pivot. Complex division can round z / z to a value other than 1.
  JAXSHIM_INLINE T compute_multiplier(T entry) const {
    const T quotient = divisor.divide(entry);
    if constexpr (!Traits<T>::is_complex) return quotient;
    const auto is_equal = (magnitude(entry - value) == 0) & (magnitude(value) != 0);
    return select_if(is_equal, from_real<T>(RealOf<T>{} + 1), quotient);
  }
};

template <class T>
JAXSHIM_INLINE auto is_finite(T x) {
  return propagate_nonfinite(x) == 0;
}

// Returns whether `pivot` is NaN, or Inf although `input`, an entry of its column of the matrix, is
// finite. Such an overflow would give a finite, wrong solution. Inf in the input gives the correct
// limit, in which that unknown is zero.
template <class T>
JAXSHIM_INLINE auto is_invalid_pivot(T pivot, T input) {
  return (magnitude(pivot) != magnitude(pivot)) | ((!is_finite(pivot)) & is_finite(input));
}

// The same test against the whole input column, whose n entries are `input(i)`.
template <class T, class Column>
JAXSHIM_INLINE auto is_invalid_pivot(T pivot, Offset n, Column input) {
  auto is_invalid = !is_finite(pivot);
  JAXSHIM_ROLLED for (Offset i = 0; i < n && any(is_invalid); ++i) {
    is_invalid &= is_invalid_pivot(pivot, input(i));
  }
  return is_invalid;
}

}  // namespace JAXSHIM_BUILD
