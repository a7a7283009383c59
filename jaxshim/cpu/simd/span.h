// Vectors that run along one matrix: adjacent entries, with complex ones left interleaved.
#pragma once

#include "jaxshim/cpu/simd/pack.h"
#include "jaxshim/cpu/simd/tile.h"

namespace JAXSHIM_BUILD {

template <class Scalar>
using VectorOf = LaneOf<RealOf<Scalar>>;

template <class Scalar>
constexpr int kEntries = kVectorBytes / sizeof(Scalar);

// Returns the vector whose entries are `entry(0)`, `entry(1)` and so on.
template <class Scalar, class Entry>
JAXSHIM_INLINE VectorOf<Scalar> generate_vector(Entry entry) {
  VectorOf<Scalar> x{};
  JAXSHIM_UNROLL for (int i = 0; i < kEntries<Scalar>; ++i) {
    const Scalar z = entry(i);
    if constexpr (Traits<Scalar>::is_complex) {
      x[2 * i] = z.re, x[2 * i + 1] = z.im;
    } else {
      x[i] = z;
    }
  }
  return x;
}

// Returns the index of the entry that each lane belongs to.
template <class Scalar>
JAXSHIM_INLINE VectorOf<Scalar> make_entry_indices() {
  return generate_vector<Scalar>([](int i)
                                     JAXSHIM_LAMBDA { return Traits<Scalar>::from_parts(i, i); });
}

template <class Scalar>
JAXSHIM_INLINE VectorOf<Scalar> multiply_by_i(VectorOf<Scalar> x) {
  return swap_pairs(x) * generate_vector<Scalar>([](int) JAXSHIM_LAMBDA { return Scalar{-1, 1}; });
}

// Returns y + factor x.
template <class Scalar, class Vector>
JAXSHIM_INLINE Vector add_scaled(Vector y, Scalar factor, Vector x) {
  y = multiply_add(splat(real_part(factor)), x, y);
  if constexpr (Traits<Scalar>::is_complex)
    y = multiply_add(splat(factor.im), multiply_by_i<Scalar>(x), y);
  return y;
}

template <class Scalar, class Vector>
JAXSHIM_INLINE Vector scale_vector(Scalar factor, Vector x) {
  return add_scaled(-Vector{}, factor, x);
}

// Accumulates xᴴ y, for `Count` vectors y.
template <class Scalar, int Count>
class InnerProducts {
  using Real = RealOf<Scalar>;
  using Vector = VectorOf<Scalar>;
  static constexpr int kParts = sizeof(Scalar) / sizeof(Real), kBlock = 16 / sizeof(Real);
  static constexpr int kSquares = (Count * kParts + kBlock - 1) / kBlock;

 public:
  JAXSHIM_INLINE void add(int j, Vector x, Vector y) {
    accumulate(j * kParts, x, y);
    if constexpr (kParts == 2) accumulate(2 * j + 1, multiply_by_i<Scalar>(x), y);
  }

  // Summing across lanes is cheaper for several vectors at once, by transposing them.
  JAXSHIM_INLINE void finish(Scalar factor, Scalar (&multiples)[Count]) {
    Real totals[kSquares][kBlock];
    JAXSHIM_UNROLL for (int square = 0; square < kSquares; ++square) {
      Vector(&rows)[kBlock] = sums_[square];
      transpose_blocks(rows);
      JAXSHIM_UNROLL for (int i = 1; i < kBlock; ++i) rows[0] += rows[i];
      const Vector scaled = scale_vector(factor, sum_blocks(rows[0]));
      memcpy(totals[square], &scaled, sizeof(totals[square]));
    }
    memcpy(multiples, totals, sizeof(multiples));
  }

 private:
  JAXSHIM_INLINE void accumulate(int part, Vector x, Vector y) {
    sums_[part / kBlock][part % kBlock] = multiply_add(x, y, sums_[part / kBlock][part % kBlock]);
  }

  Vector sums_[kSquares][kBlock] = {};
};

// The aligned vectors that hold a column from some entry to its end. The first may also hold
// entries before that one. The last is padded with zeros, which any linear map of columns keeps.
template <class Scalar>
struct Span {
  using Vector = VectorOf<Scalar>;
  Offset skipped, vectors;

  JAXSHIM_INLINE Span(const Scalar* first, Offset length)
      : skipped(uintptr_t(first) % kVectorBytes / sizeof(Scalar)),
        vectors(size_t(skipped + length + kEntries<Scalar> - 1) / kEntries<Scalar>) {}

  // Returns the vectors of this span in the column whose first entry is `first`.
  JAXSHIM_INLINE Vector* get_vectors(Scalar& first) const {
    return reinterpret_cast<Vector*>(&first - skipped);
  }
  // Returns the mask of the lanes of vector `k` that are in the span.
  JAXSHIM_INLINE auto get_mask(Offset k) const {
    return make_entry_indices<Scalar>() >= make_index<Vector>(k == 0 ? skipped : 0);
  }
};

}  // namespace JAXSHIM_BUILD
