// Schur decomposition: Householder reduction to Hessenberg form, then Francis's implicit QR
// iteration, double-shift for a real matrix and single-shift for a complex one. Shifts and
// deflation follow LAPACK's, so that the eigenvalues usually have the same order.
// Invariant: the input equals Z H Zᴴ.
//
// Each matrix sweeps its own last unreduced block. Elsewhere its reflectors are the identity and
// change no bit, so its result is independent of the other lanes.
#pragma once

#include "jaxshim/kernels/iteration.h"
#include "jaxshim/kernels/reduction.h"

namespace JAXSHIM_BUILD {

template <class Lane>
constexpr int kShifts = Traits<Lane>::is_complex ? 1 : 2;

// The number of sweeps without a deflation between exceptional shifts.
constexpr int kExceptionalShiftPeriod = 10;
// After kMaxStalledSweeps, a vector lane fails and its matrix falls back to LAPACK. The GPU has no
// fallback, so it continues, and deflates any subdiagonal entry that is negligible relative to the
// whole matrix.
template <class Lane>
constexpr bool kHasNoFallback = kWidth<Lane> == 1;
constexpr int kMaxStalledSweeps = 4 * kExceptionalShiftPeriod,
              kMaxSweepsWithoutFallback = 30 * kExceptionalShiftPeriod;

// H, scaled by `scale_into_range`, and Z. `z.data` is null if Z is not requested.
template <class Lane>
struct Similarity {
  Matrix<Lane> h, z;
  Offset n;
};

// Like `reflect`, for a vector `v` that each thread holds in registers, padded with zeros past m.
template <class Team, int Size, class Lane>
JAXSHIM_INLINE void apply_short_reflector(Lane (&v)[Size], Lane tau, Matrix<Lane> c, Offset m,
                                          Offset n) {
  if constexpr (kWidth<Lane> > 1) {
    reflect<Team>(Matrix<Lane>{v, 1, 0}, tau, c, m, n);
  } else {
    parallel_for<Team>(0, magnitude(tau) == 0 ? 0 : n, [&](Offset j) JAXSHIM_LAMBDA {
      Lane x[Size];
      JAXSHIM_UNROLL for (int i = 0; i < Size; ++i) x[i] = i < m ? c(i, j) : Lane{};
      Lane sum = x[0];
      JAXSHIM_UNROLL for (int i = 1; i < Size; ++i) sum =
          multiply_subtract(sum, -conjugate(v[i]), x[i]);
      const Lane step = sum * tau;
      c(0, j) = x[0] - step;
      JAXSHIM_UNROLL for (int i = 1; i < Size; ++i) {
        if (i < m) c(i, j) = multiply_subtract(x[i], v[i], step);
      }
    });
    Team::sync();
  }
}

// Applies, from both sides, the reflector that annihilates all but the first of `length` entries of
// `x`. It acts on rows and columns from k on, and does not modify columns before k. Returns beta.
template <class Team, int Size, class Lane>
JAXSHIM_INLINE RealOf<Lane> apply_similarity_reflector(Similarity<Lane> s, Offset k,
                                                       Lane (&x)[Size], Offset length) {
  const Matrix<Lane> v{x, 1, 0};
  const Reflector<Lane> reflector = make_reflector<SingleThread<1>>(v, Size, RealOf<Lane>{});
  Team::sync();
  apply_short_reflector<Team>(x, conjugate(reflector.tau), s.h.slice(k, k), length, s.n - k);
  conjugate_reflector<SingleThread<1>>(v, Size);
  apply_short_reflector<Team>(x, reflector.tau, s.h.slice(0, k).transposed(), length,
                              select_min(k + length + 1, s.n));
  if (s.z.data)
    apply_short_reflector<Team>(x, reflector.tau, s.z.slice(0, k).transposed(), length, s.n);
  return reflector.beta;
}

// The matrix [[a, b], [c, d]], whose eigenvalues are d + compute_half_gap ± sqrt(discriminant).
template <class Lane>
struct Corner {
  Lane a, b, c, d;

  static JAXSHIM_INLINE Corner load(Matrix<Lane> h, Offset k) {
    return {h(k, k), h(k, k + 1), h(k + 1, k), h(k + 1, k + 1)};
  }
  JAXSHIM_INLINE Corner replace_where(MaskOf<Lane> where, const Corner& other) const {
    return {select_if(where, other.a, a), select_if(where, other.b, b),
            select_if(where, other.c, c), select_if(where, other.d, d)};
  }
  JAXSHIM_INLINE void store(Matrix<Lane> h, Offset k) const {
    h(k, k) = a, h(k, k + 1) = b, h(k + 1, k) = c, h(k + 1, k + 1) = d;
  }
  JAXSHIM_INLINE Lane compute_half_gap() const {
    return (a - d) * make_constant<RealOf<Lane>>(0.5);
  }
  JAXSHIM_INLINE Lane compute_discriminant() const {
    return compute_half_gap() * compute_half_gap() + b * c;
  }

  // Returns the farther eigenvalue minus d. This and the nearer eigenvalue avoid cancellation.
  JAXSHIM_INLINE Lane compute_far_offset() const {
    const Lane gap = compute_half_gap(), root = compute_sqrt(compute_discriminant());
    return select_if(real_part(conjugate(gap) * root) < 0, gap - root, gap + root);
  }
  JAXSHIM_INLINE Lane compute_nearer_eigenvalue() const {
    return d - make_safe_divisor(compute_far_offset()).divide(b * c);
  }

  // Ahues and Tisseur's deflation criterion, which preserves a graded matrix's small eigenvalues.
  JAXSHIM_INLINE MaskOf<Lane> is_split(RealOf<Lane> floor) const {
    using Range = Limits<RealOf<Lane>>;
    const RealOf<Lane> below = magnitude(c);
    return (below <= floor) |
           ((below <= Range::ulp * (magnitude(a) + magnitude(d))) &
            (below * magnitude(b) <= Range::ulp * magnitude(d) * magnitude(a - d)));
  }

 private:
  // Returns either square root of `x`, or NaN if `x` is real and negative.
  static JAXSHIM_INLINE Lane compute_sqrt(Lane x) {
    if constexpr (Traits<Lane>::is_complex) {
      using Real = RealOf<Lane>;
      const Real size = clamp_power_of_two(magnitude(x), Limits<Real>::tiny);
      const Real modulus = square_root(squared_modulus(x * (1 / size))) * size;
      const Real major = square_root((modulus + absolute(x.re)) / 2);
      const Real minor = make_safe_divisor(2 * major).divide(x.im);
      return select_if(x.re < 0, Lane{minor, major}, Lane{major, minor});
    } else {
      return square_root(x);
    }
  }
};

// The active block: rows `start` to `end`, inclusive. Both are 0 after convergence.
template <class Lane>
struct Window {
  IndexOf<Lane> start, end;
  Corner<Lane> corner;  // the trailing 2 x 2 submatrix
};

// Zeroes the negligible subdiagonal entries, and returns the last unreduced block that ends at or
// before `end` and needs a sweep.
template <class Team, class Lane>
JAXSHIM_ROUTINE Window<Lane> find_window(Matrix<Lane> h, Offset last, IndexOf<Lane> end,
                                         RealOf<Lane> floor) {
  parallel_for<Team>(0, last, [&](Offset k) JAXSHIM_LAMBDA {
    const Corner<Lane> corner = Corner<Lane>::load(h, k);
    h(k + 1, k) =
        select_if((make_index<Lane>(k + 1) <= end) & corner.is_split(floor), Lane{}, corner.c);
  });
  Team::sync();
  Window<Lane> window{};
  IndexOf<Lane> start{};
  JAXSHIM_ROLLED for (Offset k = 0; k < last; ++k) {
    const Corner<Lane> corner = Corner<Lane>::load(h, k);
    const IndexOf<Lane> next = make_index<Lane>(k + 1);
    const auto is_inside = next <= end, is_split = magnitude(corner.c) == 0;
    start = is_split ? next : start;
    const auto is_long = is_inside & (next - start >= kShifts<Lane>);
    window = {is_long ? start : window.start, is_long ? next : window.end,
              window.corner.replace_where(is_long, corner)};
  }
  return window;
}

// Sets `x` to the first column of H - s, or of (H - s)(H - conj s), for the shift s of `corner`.
// Its reflector introduces the bulge.
template <class Lane>
JAXSHIM_INLINE void compute_first_column(Matrix<Lane> h, const Corner<Lane>& corner, Lane* x) {
  const Corner<Lane> top = Corner<Lane>::load(h, 0);
  if constexpr (Traits<Lane>::is_complex) {
    x[0] = top.a - corner.compute_nearer_eigenvalue(), x[1] = top.c;
  } else {
    const Lane discriminant = corner.compute_discriminant();
    const Lane shift = discriminant < 0 ? corner.d + corner.compute_half_gap()
                                        : corner.compute_nearer_eigenvalue();
    x[0] = squared_modulus(top.a - shift) + select_max(Lane{}, -discriminant) + top.b * top.c;
    x[1] = top.c * ((top.a - shift) + (top.d - shift));
    x[2] = top.c * h(2, 1);
  }
}

template <class Team, class Lane>
JAXSHIM_ROUTINE void chase_bulge(Similarity<Lane> s, const Window<Lane>& window, Offset last) {
  JAXSHIM_ROLLED for (Offset k = 0; k < last; ++k) {
    const IndexOf<Lane> index = make_index<Lane>(k);
    const auto starts = (index == window.start) & (index < window.end);
    const auto continues = (index > window.start) & (index < window.end);
    if (!Team::vote_any(starts | continues)) continue;

    const Offset length = select_min(kShifts<Lane> + 1, s.n - k);
    const Matrix<Lane> bulge = s.h.slice(k, k > 0 ? k - 1 : 0);
    Lane x[kShifts<Lane> + 1] = {};
    if (any(starts)) compute_first_column(s.h.slice(k, k), window.corner, x);
    JAXSHIM_UNROLL for (int i = 0; i <= kShifts<Lane>; ++i) {
      x[i] =
          i < length ? select_if(continues, bulge(i, 0), select_if(starts, x[i], Lane{})) : Lane{};
    }
    const Lane beta = from_real<Lane>(apply_similarity_reflector<Team>(s, k, x, length));
    parallel_for<Team>(0, length, [&](Offset i) JAXSHIM_LAMBDA {
      bulge(i, 0) = select_if(continues, i == 0 ? beta : Lane{}, bulge(i, 0));
    });
    Team::sync();
  }
}

// Iterates until no unreduced block has over `kShifts` rows. Returns the lanes that did not
// converge.
template <class Team, class Lane>
JAXSHIM_INLINE MaskOf<Lane> iterate_hessenberg(Similarity<Lane> s) {
  using Real = RealOf<Lane>;
  constexpr int kMaxSweeps = kHasNoFallback<Lane> ? kMaxSweepsWithoutFallback : kMaxStalledSweeps;
  Offset last = s.n - 1;
  IndexOf<Lane> end = make_index<Lane>(last), stalled{};
  MaskOf<Lane> has_failed{};
  while (true) {
    Real floor = make_constant<Real>(Limits<Real>::low);
    if constexpr (kHasNoFallback<Lane>) {
      if (stalled >= kMaxStalledSweeps) floor = Limits<Real>::ulp * Limits<Real>::high;
    }
    Window<Lane> window = find_window<Team>(s.h, last, end, floor);
    stalled = window.end == end ? stalled + 1 : make_index<Lane>(1);
    has_failed |= (window.end > 0) & (stalled == kMaxSweeps);
    end = window.end = has_failed ? IndexOf<Lane>{} : window.end;
    while (last > 0 && !Team::vote_any(end >= make_index<Lane>(last))) --last;
    if (last == 0) return has_failed;

    MaskOf<Lane> needs_exceptional_shift{};
    for (int i = kExceptionalShiftPeriod; i < kMaxSweeps; i += kExceptionalShiftPeriod) {
      needs_exceptional_shift |= stalled == make_index<Lane>(i);
    }
    const Lane size = from_real<Lane>(magnitude(window.corner.c));
    const Lane centre = window.corner.d + size * make_constant<Real>(0.75);
    const Corner<Lane> exceptional{centre, size * make_constant<Real>(-0.4375), size, centre};
    window.corner = window.corner.replace_where(needs_exceptional_shift, exceptional);
    chase_bulge<Team>(s, window, last);
  }
}

// Rotates rows and columns k and k + 1.
template <class Team, class Real>
JAXSHIM_ROUTINE void apply_similarity_rotation(Similarity<Real> s, Offset k,
                                               Rotation<Real> rotation, MaskOf<Real> where) {
  const auto rotate_pair = [&](Matrix<Real> rows, Offset length) JAXSHIM_LAMBDA {
    Team::sync();
    parallel_for<Team>(0, length, [&](Offset j) JAXSHIM_LAMBDA {
      const Real x = rows(0, j), y = rows(1, j);
      rows(0, j) = where ? rotation.rotate_first(x, y) : x,
              rows(1, j) = where ? rotation.rotate_second(x, y) : y;
    });
  };
  rotate_pair(s.h.slice(k, k), s.n - k);
  rotate_pair(s.h.slice(0, k).transposed(), k + 2);
  if (s.z.data) rotate_pair(s.z.slice(0, k).transposed(), s.n);
  Team::sync();
}

// Standardizes the 2 x 2 block at k: triangular if its eigenvalues are real, and otherwise with
// equal diagonal entries. Equalizing the diagonal can round the eigenvalues to real ones, so it
// comes first. Off-diagonal entries up to `zero_threshold` are then flushed to zero.
template <class Team, class Real>
JAXSHIM_INLINE void standardize_block(Similarity<Real> s, Offset k,
                                      ElementOf<Real> zero_threshold) {
  const auto flush_to_zero = [&](Real x) { return absolute(x) <= zero_threshold ? Real{} : x; };
  Corner<Real> block = Corner<Real>::load(s.h, k);
  const MaskOf<Real> is_pair = (block.c != 0) & (block.compute_discriminant() < 0);
  if (Team::vote_any(is_pair)) {
    const Rotation<Real> double_angle =
        make_rotation(block.b + block.c, block.a - block.d, is_pair);
    const Real cosine = square_root((1 + absolute(double_angle.c)) / 2);
    apply_similarity_rotation<Team>(
        s, k, {cosine, (double_angle.c < 0 ? double_angle.s : -double_angle.s) / (2 * cosine)},
        is_pair);
    const Corner<Real> rotated = Corner<Real>::load(s.h, k);
    const Real mean = (rotated.a + rotated.d) / 2;
    block = block.replace_where(is_pair,
                                {mean, flush_to_zero(rotated.b), flush_to_zero(rotated.c), mean});
  }
  const auto is_real = (block.c != 0) & (block.compute_discriminant() >= 0);
  if (Team::vote_any(is_real)) {
    const Real far_offset = block.compute_far_offset();
    apply_similarity_rotation<Team>(s, k, make_rotation(far_offset, block.c, is_real), is_real);
    block = block.replace_where(is_real, {block.d + far_offset, block.b - block.c, Real{},
                                          block.compute_nearer_eigenvalue()});
  }
  Team::sync();
  if (Team::get_thread_rank() == 0) block.store(s.h, k);
  Team::sync();
}

// Overwrites H by its Schur form, and sets Z. Returns the lanes that did not converge. `tau` is
// scratch of n entries.
template <class Team, class Lane>
JAXSHIM_ROUTINE MaskOf<Lane> schur(Similarity<Lane> s, Lane* tau,
                                   ElementOf<Lane> zero_threshold = Limits<RealOf<Lane>>::low) {
  reduce_to_hessenberg<Team>(s.h, s.n, tau);
  if (s.z.data) form_bordered_q<Team>(s.h, tau, s.z, s.n);
  parallel_for<Team>(2, s.n, [&](Offset i) JAXSHIM_LAMBDA {
    for (Offset j = 0; j + 1 < i; ++j) s.h(i, j) = Lane{};
  });
  Team::sync();
  const MaskOf<Lane> has_failed = iterate_hessenberg<Team>(s);
  if constexpr (!Traits<Lane>::is_complex) {
    JAXSHIM_ROLLED for (Offset k = 0; k + 1 < s.n; ++k)
        standardize_block<Team>(s, k, zero_threshold);
  }
  return has_failed;
}

// Copies the eigenvalues of the Schur form `t` to `w`. In a conjugate pair, the one with a positive
// imaginary part comes first.
template <class Lane>
JAXSHIM_INLINE void read_eigenvalues(Matrix<Lane> t, Offset n, Complex<RealOf<Lane>>* w) {
  for (Offset k = 0; k < n; ++k) w[k] = {real_part(t(k, k)), imaginary_part(t(k, k))};
  if constexpr (!Traits<Lane>::is_complex) {
    for (Offset k = 0; k + 1 < n; ++k) {
      const auto is_pair = t(k + 1, k) != 0;
      const Lane imaginary = square_root(absolute(t(k, k + 1) * t(k + 1, k)));
      w[k].im = is_pair ? imaginary : w[k].im, w[k + 1].im = is_pair ? -imaginary : Lane{};
    }
  }
}

}  // namespace JAXSHIM_BUILD
