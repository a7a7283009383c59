// The reduction to Schur form that gees and geev share, with one team per matrix.
//
// Every dtype is computed in double precision. So single-precision data cannot reach the
// iteration's floor, 2⁻⁵¹² of the largest entry, and no matrix needs a fallback to LAPACK.
// Invariant: the input, permuted symmetrically by `order`, is 2^exponent D Z T Zᴴ D⁻¹.
#pragma once

#include "jaxshim/gpu/device/small/block_context.cuh"
// After block_context.cuh, which supplies what these build on.
#include "jaxshim/kernels/balance.h"
#include "jaxshim/kernels/conventions.h"
#include "jaxshim/kernels/schur.h"

template <class To, class From>
JAXSHIM_INLINE To convert_scalar(From x) {
  return Traits<To>::from_parts(real_part(x), imaginary_part(x));
}

// Returns x 2^exponent. `exponent` may be up to twice the range of a double's exponent.
template <class T>
JAXSHIM_INLINE T scale_by_power_of_two(T x, int exponent) {
  const auto power = [](int k) { return __longlong_as_double(int64(1023 + k) << 52); };
  return x * power(exponent / 2) * power(exponent - exponent / 2);
}

template <class Team, class T>
struct SchurForm {
  int n;
  Matrix<T> original, t, z;
  T* tau;
  double* scales;  // the diagonal of D
  int* order;
  // Rows outside [low, high) have an isolated eigenvalue on their diagonal.
  int low, high;
  int exponent;
  bool is_finite;

  // Copies `a` to `scratch`, laid out by `get_schur_layout`. The whole block must call it.
  template <class Scalar>
  static JAXSHIM_INLINE SchurForm load(T* scratch, int n, Matrix<Scalar> a) {
    const int stride = n | 1;
    const Matrix<T> original{scratch, stride, 1};
    T* const vectors = scratch + 3 * n * stride;
    parallel_for<Team>(0, n * n,
                       [&](int e) { original(e / n, e % n) = convert_scalar<T>(a(e / n, e % n)); });
    __syncthreads();  // a result may alias the input, which a team past the batch's end also reads
    SchurForm form{n,
                   original,
                   original.slice(n, 0),
                   original.slice(2 * n, 0),
                   vectors,
                   reinterpret_cast<double*>(vectors + n),
                   reinterpret_cast<int*>(vectors + 2 * n),
                   0,
                   n};
    form.isolate_eigenvalues();
    return form;
  }

  JAXSHIM_INLINE T get_input(int i, int j) const { return original(order[i], order[j]); }
  JAXSHIM_INLINE bool is_isolated(int i) const { return i < low || i >= high; }

  // Sets T to the input, scaled into range, or to zero if the input has NaN or Inf.
  JAXSHIM_INLINE void reset_to_input() {
    Team::sync();
    parallel_for<Team>(0, n, [&](int j) {
      scales[j] = 1;
      for (int i = 0; i < n; ++i) t(i, j) = get_input(i, j);
    });
    exponent = 0, is_finite = true;
    JAXSHIM_ROLLED for (int i = 0; i < 2; ++i) rescale();  // the smallest numbers need two steps
  }

  // Balances T if `is_requested`, and returns the ratio of the largest scale to the smallest.
  JAXSHIM_INLINE double balance_if(bool is_requested) {
    if (is_requested && Team::get_thread_rank() == 0)
      balance(t.slice(low, low), high - low, scales + low);
    Team::sync();
    parallel_for<Team>(low, high, [&](int j) {
      for (int i = 0; i < low; ++i) t(i, j) = t(i, j) * scales[j];
      for (int i = high; i < n; ++i) t(j, i) = t(j, i) * (1 / scales[j]);
    });
    double min_scale = 1, max_scale = 1;
    for (int i = low; i < high; ++i)
      min_scale = fmin(min_scale, scales[i]), max_scale = fmax(max_scale, scales[i]);
    rescale();
    return max_scale / min_scale;
  }

  // Overwrites T by its Schur form, sets Z if `with_z`, and returns `info`.
  JAXSHIM_INLINE int decompose(bool with_z, double zero_threshold = Limits<double>::low) {
    const bool has_failed =
        schur<Team>(Similarity<T>{t, with_z ? z : Matrix<T>{}, n}, tau, zero_threshold);
    return !is_finite ? -1 : has_failed ? n : 0;
  }

  // Passes the entries of T to `write(i, j, entry)`, and if `with_z` those of Z to `write_z`.
  // Returns `info`.
  template <class Scalar, class Write, class WriteZ>
  JAXSHIM_INLINE int factor(bool with_z, Write write, WriteZ write_z) {
    using Range = Limits<RealOf<Scalar>>;
    reset_to_input();
    // A 2 x 2 block must not lose its superdiagonal entry to underflow but keep its subdiagonal
    // one.
    const double zero_threshold =
        scale_by_power_of_two(double(Range::tiny), -exponent) * Range::ulp;
    const int info = decompose(with_z, fmax(zero_threshold, Limits<double>::low));
    parallel_for<Team>(0, n * n, [&](int e) {
      const int i = e / n, j = e % n;
      write(i, j, info ? make_nan<Scalar>() : get_entry<Scalar>(i, j));
      if (with_z) write_z(order[i], j, info ? make_nan<Scalar>() : convert_scalar<Scalar>(z(i, j)));
    });
    return info;
  }

  template <class Scalar>
  JAXSHIM_INLINE Scalar get_entry(int i, int j) const {
    return convert_scalar<Scalar>(
        i == j && is_isolated(i) ? get_input(i, i) : scale_by_power_of_two(t(i, j), exponent));
  }

 private:
  JAXSHIM_INLINE void rescale() {
    Team::sync();
    const double unscale =
        scale_into_range<Team>(t, n, n, Limits<double>::high, reinterpret_cast<double*>(tau));
    is_finite &= unscale == unscale;
    // The clamp stops a zero matrix from decreasing `exponent` without bound.
    if (is_finite)
      exponent = max(exponent + int(__double_as_longlong(unscale) >> 52) - 1023, -2000);
  }

  // As in LAPACK's gebal, permutes each row that is zero off the diagonal to the bottom, and then
  // each such column to the left.
  JAXSHIM_INLINE void isolate_eigenvalues() {
    const auto is_zero_off_diagonal = [&](int i, Matrix<T> a) {
      int j = low;
      while (j < high && (j == i || magnitude(a(order[i], order[j])) == 0)) ++j;
      return j == high;
    };
    if (Team::get_thread_rank() == 0) {
      for (int i = 0; i < n; ++i) order[i] = i;
      for (int i = n - 1; i >= 0; --i) {
        if (is_zero_off_diagonal(i, original)) exchange_if(true, order[i], order[--high]), i = high;
      }
      for (int i = 0; i < high; ++i) {
        if (is_zero_off_diagonal(i, original.transposed()))
          exchange_if(true, order[i], order[low]), i = low++;
      }
    }
    Team::sync();
    low = shuffle_from<Team::kSize>(low, 0), high = shuffle_from<Team::kSize>(high, 0);
  }
};
