// The team that runs the algorithms of jaxshim/kernels on one matrix, vectorized along its columns.
// The lane type is then a scalar, and only the steps below are specialized.
//
// Every matrix is laid out by `Columns`, and each view of it extends to the end of its columns.
#pragma once

#include "jaxshim/cpu/simd/table.h"
#include "jaxshim/cpu/simd/span.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/conventions.h"
#include "jaxshim/kernels/iteration.h"
#include "jaxshim/kernels/reduction.h"

namespace JAXSHIM_BUILD {

struct AlongColumns : SingleThread<1> {};

namespace along_columns {

// Storage for a span across the shorter side of a matrix.
template <class Scalar>
using ShortColumn = VectorOf<Scalar>[JAXSHIM_MAX_SHORTER_SIDE / kEntries<Scalar> + 1];

// Returns the Householder reflector that annihilates `x` below its first entry, as LAPACK's larfg
// does, and stores its vector there. It is the identity if the 1-norm is at most `negligible`.
template <class Scalar>
JAXSHIM_INLINE Reflector<Scalar> make_reflector(Matrix<Scalar> x, Offset length,
                                                RealOf<Scalar> negligible) {
  using Real = RealOf<Scalar>;
  using Vector = VectorOf<Scalar>;
  if (x.row_stride != 1 || length <= 4) {
    return JAXSHIM_BUILD::make_reflector<SingleThread<1>>(x, length, negligible);
  }
  const Scalar head = x(0, 0);
  const Span<Scalar> span(&x(1, 0), length - 1);
  Vector* const tail = span.get_vectors(x(1, 0));
  const auto sum_over_tail = [&](auto term) JAXSHIM_LAMBDA {
    const auto add = [&](Vector sum, Offset k) JAXSHIM_LAMBDA { return sum + term(tail[k]); };
    const Vector first = term(span.get_mask(0) ? tail[0] : Vector{});
    return sum_lanes(accumulate<AlongColumns>(first, 1, span.vectors, add));
  };
  const Real residual_norm =
      absolute(imaginary_part(head)) + sum_over_tail([](Vector y) { return absolute(y); });
  const Real total = residual_norm + absolute(real_part(head));
  Reflector<Scalar> reflector{{}, real_part(head)};
  Scalar factor{};
  const Real size = clamp_power_of_two(total, Limits<Real>::tiny), scale = 1 / size;
  if (!(residual_norm == 0 || total <= negligible)) {
    const Scalar alpha = head * scale;
    const Real squares = sum_over_tail([&](Vector y) { return squared_modulus(y * scale); });
    const Real signed_norm =
        copy_sign(square_root(squared_modulus(alpha) + squares), real_part(alpha));
    const Scalar pivot = alpha + from_real<Scalar>(signed_norm);
    factor = Divisor<Scalar>(pivot).divide(from_real<Scalar>(1));
    reflector = {Traits<Scalar>::from_parts(real_part(pivot) / signed_norm,
                                            imaginary_part(pivot) / signed_norm),
                 -signed_norm * size};
  }
  tail[0] = span.get_mask(0) ? scale_vector(factor, tail[0] * scale) : tail[0];
  for (Offset k = 1; k < span.vectors; ++k) tail[k] = scale_vector(factor, tail[k] * scale);
  return reflector;
}

// Applies a Householder reflector to `c`, whose columns are contiguous: one inner product and one
// axpy per column.
template <class Scalar>
JAXSHIM_INLINE void reflect_each_column(Matrix<Scalar> v, Scalar tau, Matrix<Scalar> c, Offset m,
                                        Offset n) {
  using Vector = VectorOf<Scalar>;
  const Span<Scalar> span(c.data, m);
  ShortColumn<Scalar> gathered;
  if (v.row_stride != 1) {
    gathered[0] = gathered[span.vectors - 1] = Vector{};
    Scalar* const entries = reinterpret_cast<Scalar*>(gathered) + span.skipped;
    for (Offset i = 1; i < m; ++i) entries[i] = v(i, 0);
    v.data = entries;
  }
  const Vector* const u = span.get_vectors(*v.data);
  const auto is_inside = span.get_mask(0);
  const Vector ones = generate_vector<Scalar>([](int) { return from_real<Scalar>(1); });
  const auto is_first = make_entry_indices<Scalar>() == make_index<Vector>(span.skipped);
  const Vector first_vector = is_first ? ones : is_inside ? u[0] : Vector{};

  for_each_tile<4>(0, n, [&](Offset first, auto width) JAXSHIM_LAMBDA {
    constexpr int kColumns = decltype(width)::value;
    Vector* columns[kColumns];
    InnerProducts<Scalar, kColumns> products;
    JAXSHIM_UNROLL for (int j = 0; j < kColumns; ++j) {
      columns[j] = span.get_vectors(c(0, first + j));
      products.add(j, first_vector, is_inside ? columns[j][0] : Vector{});
    }
    for (Offset k = 1; k < span.vectors; ++k) {
      JAXSHIM_UNROLL for (int j = 0; j < kColumns; ++j) products.add(j, u[k], columns[j][k]);
    }
    Scalar steps[kColumns];
    products.finish(-tau, steps);
    JAXSHIM_UNROLL for (int j = 0; j < kColumns; ++j) {
      columns[j][0] = is_inside ? add_scaled(columns[j][0], steps[j], first_vector) : columns[j][0];
    }
    for (Offset k = 1; k < span.vectors; ++k) {
      const Vector part = u[k];
      JAXSHIM_UNROLL for (int j = 0; j < kColumns; ++j) {
        columns[j][k] = add_scaled(columns[j][k], steps[j], part);
      }
    }
  });
}

// Adds `weight(j)` times column j of `c`, for j in [begin, end), to vectors `first` on of a span.
template <class Scalar, class Vector, int Width, class Weight>
JAXSHIM_INLINE void add_columns(Vector (&sums)[Width], Span<Scalar> span, Offset first,
                                Matrix<Scalar> c, Offset begin, Offset end, Weight weight) {
  for (Offset j = begin; j < end; ++j) {
    const Vector* const column = span.get_vectors(c(0, j)) + first;
    JAXSHIM_UNROLL for (int k = 0; k < Width; ++k) {
      sums[k] = add_scaled(sums[k], weight(j), column[k]);
    }
  }
}

// Replaces `Width` vectors of each column in [begin, end), from `first`, by `update(j, k, old)`.
template <int Width, class Scalar, class Update>
JAXSHIM_INLINE void update_columns(Span<Scalar> span, Offset first, Matrix<Scalar> c, Offset begin,
                                   Offset end, Update update) {
  const auto is_inside = span.get_mask(first);
  for (Offset j = begin; j < end; ++j) {
    VectorOf<Scalar>* const column = span.get_vectors(c(0, j)) + first;
    VectorOf<Scalar> updated[Width];
    JAXSHIM_UNROLL for (int k = 0; k < Width; ++k) updated[k] = update(j, k, column[k]);
    updated[0] = is_inside ? updated[0] : column[0];
    JAXSHIM_UNROLL for (int k = 0; k < Width; ++k) column[k] = updated[k];
  }
}

// Reflects the rows of the m x n matrix `c`, a strip of them at a time.
template <class Scalar>
JAXSHIM_INLINE void reflect_each_row(Matrix<Scalar> v, Scalar tau, Matrix<Scalar> c, Offset m,
                                     Offset n) {
  using Vector = VectorOf<Scalar>;
  const Span<Scalar> span(c.data, m);
  for_each_tile<4>(0, span.vectors, [&](Offset first, auto width) JAXSHIM_LAMBDA {
    constexpr int kStrip = decltype(width)::value;
    Vector steps[kStrip];
    JAXSHIM_UNROLL for (int k = 0; k < kStrip; ++k) steps[k] = span.get_vectors(*c.data)[first + k];
    add_columns(steps, span, first, c, 1, n,
                [&](Offset j) JAXSHIM_LAMBDA { return conjugate(v(j, 0)); });
    JAXSHIM_UNROLL for (int k = 0; k < kStrip; ++k) steps[k] = scale_vector(-tau, steps[k]);
    update_columns<kStrip>(span, first, c, 0, 1, [&](Offset, int k, Vector old) JAXSHIM_LAMBDA {
      return old + steps[k];
    });
    update_columns<kStrip>(span, first, c, 1, n, [&](Offset j, int k, Vector old) JAXSHIM_LAMBDA {
      return add_scaled(old, v(j, 0), steps[k]);
    });
  });
}

template <class Scalar>
JAXSHIM_INLINE void reflect(Matrix<Scalar> v, Scalar tau, Matrix<Scalar> c, Offset m, Offset n) {
  if (n == 0 || magnitude(tau) == 0) return;
  // Skip trailing zeros, common in a banded matrix.
  while (m > 1 && magnitude(v(m - 1, 0)) == 0) --m;
  if (c.row_stride == 1) {
    reflect_each_column(v, tau, c, m, n);
  } else {
    reflect_each_row(v, tau, c.transposed(), n, m);
  }
}

// Symmetric rank-2 update: with p = tau c v and w = p - (conj(tau) vᴴ p / 2) v, replaces c by c - v
// wᴴ - w vᴴ.
template <class Scalar>
JAXSHIM_ROUTINE void reflect_both_sides(Matrix<Scalar> v, Scalar tau, Matrix<Scalar> c, Offset n) {
  using Vector = VectorOf<Scalar>;
  if (magnitude(tau) == 0) return;
  const Span<Scalar> span(c.data, n);
  ShortColumn<Scalar> u, w;
  InnerProducts<Scalar, 1> overlap;
  for_each_tile<4>(0, span.vectors, [&](Offset first, auto width) JAXSHIM_LAMBDA {
    constexpr int kStrip = decltype(width)::value;
    Vector sums[kStrip] = {};
    add_columns(sums, span, first, c, 0, n, [&](Offset j) JAXSHIM_LAMBDA { return v(j, 0); });
    JAXSHIM_UNROLL for (int k = 0; k < kStrip; ++k) {
      const auto is_inside = span.get_mask(first + k);
      u[first + k] = is_inside ? span.get_vectors(*v.data)[first + k] : Vector{};
      w[first + k] = is_inside ? scale_vector(tau, sums[k]) : Vector{};
      overlap.add(0, u[first + k], w[first + k]);
    }
  });
  Scalar doubled[1];
  overlap.finish(conjugate(tau), doubled);
  const RealOf<Scalar> correction = real_part(doubled[0]) / 2;
  for (Offset k = 0; k < span.vectors; ++k) w[k] = add_scaled(w[k], -correction, u[k]);

  const Scalar* const w_entries = reinterpret_cast<const Scalar*>(w) + span.skipped;
  for_each_tile<4>(0, span.vectors, [&](Offset first, auto width) JAXSHIM_LAMBDA {
    constexpr int kStrip = decltype(width)::value;
    Vector minus_u[kStrip], minus_w[kStrip];
    JAXSHIM_UNROLL for (int k = 0; k < kStrip; ++k) {
      minus_u[k] = -u[first + k], minus_w[k] = -w[first + k];
    }
    update_columns<kStrip>(span, first, c, 0, n, [&](Offset j, int k, Vector old) JAXSHIM_LAMBDA {
      return add_scaled(add_scaled(old, conjugate(w_entries[j]), minus_u[k]), conjugate(v(j, 0)),
                        minus_w[k]);
    });
  });
}

template <class Scalar>
JAXSHIM_INLINE void rotate(Vectors<Scalar> vectors, const Rotation<RealOf<Scalar>>* rotations,
                           Offset last) {
  using Vector = VectorOf<Scalar>;
  if (vectors.length == 0) return;
  const Span<Scalar> span(vectors.columns.data, vectors.length);
  Offset start = 0;
  while (start < last && rotations[start].s == 0 && rotations[start].c == 1) ++start;
  for_each_tile<4>(0, span.vectors, [&](Offset first, auto width) JAXSHIM_LAMBDA {
    using Part = Strip<Vector, decltype(width)::value, 1>;
    const Matrix<Vector> parts{span.get_vectors(*vectors.columns.data),
                               vectors.columns.column_stride / kEntries<Scalar>, 1};
    Part carried = Part::load(parts, start, first);
    for (Offset j = start; j < last; ++j) {
      const Rotation<Vector> rotation{splat(rotations[j].c), splat(rotations[j].s)};
      const Part next = Part::load(parts, j + 1, first);
      const auto &x = carried.entries, &y = next.entries;
      Part::generate([&](int k) JAXSHIM_LAMBDA {
        return rotation.rotate_first(x[k], y[k]);
      }).store(parts, j, first);
      carried =
          Part::generate([&](int k) JAXSHIM_LAMBDA { return rotation.rotate_second(x[k], y[k]); });
    }
    carried.store(parts, last, first);
  });
}

template <class Scalar>
JAXSHIM_INLINE RealOf<Scalar> scale_into_range(Matrix<Scalar> a, Offset m, Offset n,
                                               RealOf<Scalar> target, RealOf<Scalar>* sizes) {
  using Real = RealOf<Scalar>;
  using Vector = VectorOf<Scalar>;
  const Span<Scalar> span(a.data, m);
  Vector nonfinite{};
  for (Offset j = 0; j < n; ++j) {
    Vector largest{};
    for (Offset k = 0; k < span.vectors; ++k) {
      const Vector x = span.get_vectors(a(0, j))[k];
      largest = select_max(largest, absolute(x)), nonfinite += x * 0;
    }
    sizes[j] = 0;
    JAXSHIM_UNROLL for (int i = 0; i < kWidth<Vector>; ++i) sizes[j] =
        select_max(sizes[j], largest[i]);
  }
  Real largest = sum_lanes(nonfinite);
  for (Offset j = 0; j < n; ++j) largest = select_max(largest, sizes[j]);
  const Real unscale = compute_unscale_factor(largest, target), factor = 1 / unscale;
  for (Offset j = 0; j < n; ++j) {
    Vector* const column = span.get_vectors(a(0, j));
    for (Offset k = 0; k < span.vectors; ++k) {
      column[k] = unscale == unscale ? column[k] * factor : Vector{};
    }
  }
  return unscale;
}

template <class Scalar>
JAXSHIM_INLINE void swap_columns(Vectors<Scalar> vectors, Offset i, Offset j) {
  if (vectors.columns.row_stride != 1) {
    for (Offset k = 0; k < vectors.length; ++k) {
      exchange_if(true, vectors.columns(k, i), vectors.columns(k, j));
    }
    return;
  }
  const Span<Scalar> span(vectors.columns.data, vectors.length);
  for (Offset k = 0; k < span.vectors; ++k) {
    exchange_if(true, span.get_vectors(vectors.columns(0, i))[k],
                span.get_vectors(vectors.columns(0, j))[k]);
  }
}

}  // namespace along_columns

// Returns the Givens rotation for (x, y). The driver may flush subnormal results, so a square that
// underflows becomes zero. If that error could reach an ulp, the pair is scaled up first.
template <class Real>
JAXSHIM_INLINE Rotation<Real> make_flush_safe_rotation(Real x, Real y, bool is_active) {
  constexpr Real kMinSquaredNorm = Limits<Real>::tiny / Limits<Real>::ulp;
  if (__builtin_expect(multiply_add(x, x, y * y) >= kMinSquaredNorm, true)) {
    return make_generic_rotation(x, y, is_active);
  }
  x *= Limits<Real>::high, y *= Limits<Real>::high;
  return make_generic_rotation(x, y, is_active && multiply_add(x, x, y * y) >= kMinSquaredNorm);
}

// The shared code's masks are `bool` or `int`.
#define JAXSHIM_FLUSH_SAFE_ROTATION(Real, Mask)                                 \
  template <>                                                                   \
  JAXSHIM_INLINE Rotation<Real> make_rotation(Real x, Real y, Mask is_active) { \
    return make_flush_safe_rotation(x, y, is_active);                           \
  }

JAXSHIM_FLUSH_SAFE_ROTATION(float, bool)
JAXSHIM_FLUSH_SAFE_ROTATION(float, int)
JAXSHIM_FLUSH_SAFE_ROTATION(double, bool)
JAXSHIM_FLUSH_SAFE_ROTATION(double, int)
#undef JAXSHIM_FLUSH_SAFE_ROTATION

// A function template cannot be specialized for the team parameter only.
#define JAXSHIM_ALONG_COLUMNS(Scalar)                                                              \
  template <>                                                                                      \
  Reflector<Scalar> make_reflector<AlongColumns>(Matrix<Scalar> x, Offset length,                  \
                                                 RealOf<Scalar> negligible) {                      \
    return along_columns::make_reflector(x, length, negligible);                                   \
  }                                                                                                \
  template <>                                                                                      \
  void reflect<AlongColumns>(Matrix<Scalar> v, Scalar tau, Matrix<Scalar> c, Offset m, Offset n) { \
    along_columns::reflect(v, tau, c, m, n);                                                       \
  }                                                                                                \
  template <>                                                                                      \
  JAXSHIM_INLINE void reflect_both_sides<AlongColumns>(                                            \
      Matrix<Scalar> v, Scalar tau, Matrix<Scalar>, Matrix<Scalar> c, Offset n) {                  \
    along_columns::reflect_both_sides(v, tau, c, n);                                               \
  }                                                                                                \
  template <>                                                                                      \
  void rotate<AlongColumns>(Vectors<Scalar> vectors, const Rotation<RealOf<Scalar>>* rotations,    \
                            Offset last) {                                                         \
    along_columns::rotate(vectors, rotations, last);                                               \
  }                                                                                                \
  template <>                                                                                      \
  RealOf<Scalar> scale_into_range<AlongColumns>(Matrix<Scalar> a, Offset m, Offset n,              \
                                                RealOf<Scalar> target, RealOf<Scalar> * sizes) {   \
    return along_columns::scale_into_range(a, m, n, target, sizes);                                \
  }                                                                                                \
  template <>                                                                                      \
  JAXSHIM_INLINE void exchange_if(bool is_reversed, Vectors<Scalar> vectors, Offset i, Offset j) { \
    if (is_reversed) along_columns::swap_columns(vectors, i, j);                                   \
  }

JAXSHIM_ALONG_COLUMNS(float)
JAXSHIM_ALONG_COLUMNS(double)
JAXSHIM_ALONG_COLUMNS(Complex<float>)
JAXSHIM_ALONG_COLUMNS(Complex<double>)
#undef JAXSHIM_ALONG_COLUMNS

}  // namespace JAXSHIM_BUILD
