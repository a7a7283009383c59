// The conventions that make a decomposition unique: the order of the values, and the signs of the
// vectors.
#pragma once

#include "jaxshim/kernels/scaling.h"

namespace JAXSHIM_BUILD {

template <class Mask, class T>
JAXSHIM_INLINE void exchange_if(Mask mask, T& x, T& y) {
  const T first = x, second = y;
  x = select_if(mask, second, first), y = select_if(mask, first, second);
}

template <class Mask, class Lane>
JAXSHIM_INLINE void exchange_if(Mask mask, Vectors<Lane> vectors, Offset j, Offset k) {
  for (Offset i = 0; i < vectors.length; ++i) {
    exchange_if(mask, vectors.columns(i, j), vectors.columns(i, k));
  }
}

template <class Mask, class Real>
JAXSHIM_INLINE void exchange_if(Mask mask, Real* labels, Offset j, Offset k) {
  exchange_if(mask, labels[j], labels[k]);
}

// Batcher's odd-even merge sort, a sorting network, so its comparisons are data-independent.
// Invariant: each run of `run` values is sorted, and `vectors` are permuted in the same way.
template <class Team, bool Ascending, class Real, class... Payloads>
JAXSHIM_ROUTINE void merge_sort(Real* values, Offset n, Payloads... vectors) {
  JAXSHIM_ROLLED for (Offset run = 1; run < n; run *= 2) {
    JAXSHIM_ROLLED for (Offset gap = run; gap > 0; gap /= 2) {
      parallel_for<Team>(0, n - gap, [&](Offset j) JAXSHIM_LAMBDA {
        const Offset k = j + gap;
        if (((j & gap) == 0) != (gap == run) || (j ^ k) >= 2 * run) return;
        const auto is_reversed = Ascending ? values[k] < values[j] : values[j] < values[k];
        if (!any(is_reversed)) return;
        exchange_if(is_reversed, values[j], values[k]);
        (exchange_if(is_reversed, vectors, j, k), ...);
      });
      Team::sync();
    }
  }
}

template <class Team, bool Ascending, class Real, class... Payloads>
JAXSHIM_INLINE void sort(Real* values, Offset n, Payloads... vectors) {
  if constexpr (Team::kTileInRegisters) {
    Team::template sort<Ascending>(values, n, vectors...);
  } else {
    merge_sort<Team, Ascending>(values, n, vectors...);
  }
}

// A component ties with the largest if its square is at least this fraction of the largest square,
// a modulus within 0.8%. The components of a Toeplitz matrix's vectors tie exactly, so rounding
// errors would otherwise select among them.
constexpr float kTieThreshold = 63.0f / 64;

// Returns the factor of modulus 1 that makes `peak` real and positive.
template <class Lane>
JAXSHIM_INLINE Lane compute_phase(Lane peak) {
  if constexpr (Traits<Lane>::is_complex) {
    return conjugate(peak) * (1 / square_root(squared_modulus(peak)));
  } else {
    return copy_sign(make_constant<Lane>(1), peak);
  }
}

// Multiplies the first column of `x` by `factor`, and adds `zero_or_nan`: zero turns -0 into +0,
// and NaN marks a failure.
template <class Lane>
JAXSHIM_INLINE void multiply_column(Matrix<Lane> x, Offset length, Lane factor,
                                    RealOf<Lane> zero_or_nan) {
  const Lane term = Traits<Lane>::from_parts(zero_or_nan, zero_or_nan);
  for (Offset i = 0; i < length; ++i) x(i, 0) = x(i, 0) * factor + term;
}

// Makes the first largest component of the unit vector `x` real and positive, and returns the phase
// factor that it applied.
template <class Lane>
JAXSHIM_ROUTINE Lane normalize_phase(Matrix<Lane> x, Offset length, RealOf<Lane> zero_or_nan,
                                     ElementOf<Lane> tie_threshold = kTieThreshold) {
  using Real = RealOf<Lane>;
  Real max_square{};
  for (Offset i = 0; i < length; ++i) max_square = select_max(max_square, squared_modulus(x(i, 0)));
  Lane peak{};
  IndexOf<Lane> peak_index{};
  for (Offset i = length - 1; i >= 0; --i) {
    const auto is_tied = squared_modulus(x(i, 0)) >= max_square * tie_threshold;
    peak = select_if(is_tied, x(i, 0), peak),
    peak_index = is_tied ? make_index<Lane>(i) : peak_index;
  }
  const Lane phase = compute_phase(peak);
  multiply_column(x, length, phase, zero_or_nan);
  if constexpr (Traits<Lane>::is_complex) {
    for (Offset i = 0; i < length; ++i)
      x(i, 0).im = peak_index == make_index<Lane>(i) ? zero_or_nan : x(i, 0).im;
  }
  return phase;
}

// The `info` of a matrix, from the results of `scale_into_range` and `run_qr_iteration`.
template <class Real>
struct ConvergenceResult {
  IndexOf<Real> info;
  Real zero_or_nan;

  JAXSHIM_INLINE ConvergenceResult(Real unscale, IndexOf<Real> unconverged)
      : info(unscale == unscale ? unconverged : make_index<Real>(-1)),
        zero_or_nan(info == 0 ? Real{} : make_nan<Real>()) {}
};

}  // namespace JAXSHIM_BUILD
