// Triangular solve with a few right-hand sides, with vectors along the rows of one matrix as it is
// stored. Blocks on the diagonal are solved in scalars, and the rest is a product.
// Invariant: the unknowns of the blocks already processed hold the solution.
#pragma once

#include "jaxshim/cpu/simd/span.h"
#include "jaxshim/cpu/simd/triangular.h"

namespace JAXSHIM_BUILD {

template <class Scalar>
JAXSHIM_ROUTINE void solve_in_scalars(TriangularForm form, Matrix<Scalar> a, Matrix<Scalar> x,
                                      Offset n, Offset k) {
  triangular_solve(form, a, x, n, k);
}

template <class Scalar>
JAXSHIM_INLINE VectorOf<Scalar> load_vector(const Scalar* first) {
  VectorOf<Scalar> x;
  memcpy(&x, first, sizeof(x));
  return x;
}

// y -= a x, for an m x n matrix whose rows are whole vectors.
template <class Scalar>
JAXSHIM_INLINE void subtract_by_rows(Matrix<Scalar> a, Offset m, Offset n, const Scalar* x,
                                     Scalar* y) {
  const auto signs = generate_vector<Scalar>([](int) { return Traits<Scalar>::from_parts(1, -1); });
  for_each_tile<4>(0, m, [&](Offset row, auto rows) JAXSHIM_LAMBDA {
    constexpr int kRows = decltype(rows)::value;
    InnerProducts<Scalar, kRows> products;
    for (Offset j = 0; j < n; j += kEntries<Scalar>) {
      const auto conjugated = load_vector(x + j) * signs;
      JAXSHIM_UNROLL for (int i = 0; i < kRows; ++i) {
        products.add(i, conjugated, load_vector(&a(row + i, 0) + j));
      }
    }
    Scalar sums[kRows];
    products.finish(from_real<Scalar>(1), sums);
    JAXSHIM_UNROLL for (int i = 0; i < kRows; ++i) y[row + i] = y[row + i] - sums[i];
  });
}

// y -= a x, for an m x n matrix whose columns are whole vectors.
template <class Scalar>
JAXSHIM_INLINE void subtract_by_columns(Matrix<Scalar> a, Offset m, Offset n, const Scalar* x,
                                        Scalar* y) {
  for_each_tile<4>(0, m / kEntries<Scalar>, [&](Offset vector, auto vectors) JAXSHIM_LAMBDA {
    constexpr int kVectors = decltype(vectors)::value, kStep = kEntries<Scalar>;
    const Offset row = vector * kStep;
    VectorOf<Scalar> sums[kVectors] = {};
    for (Offset j = 0; j < n; ++j) {
      JAXSHIM_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = add_scaled(sums[v], x[j], load_vector(&a(0, j) + row + v * kStep));
      }
    }
    JAXSHIM_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto rest = load_vector(y + row + v * kStep) - sums[v];
      memcpy(y + row + v * kStep, &rest, sizeof(rest));
    }
  });
}

// Solves T x = b in place, for each of k vectors stored consecutively in `rhs`. T has adjacent
// entries in its rows or in its columns. The partial block is placed so that no product is
// vectorized along it.
template <class Scalar>
JAXSHIM_INLINE void substitute_by_blocks(Matrix<Scalar> t, bool lower, bool unit_diagonal,
                                         Scalar* rhs, Offset n, Offset k) {
  constexpr Offset kBlock = 16;
  static_assert(kBlock % kEntries<Scalar> == 0);
  const bool by_rows = t.column_stride == 1;
  for (Offset solved = 0, size; solved < n; solved += size) {
    size = by_rows ? select_min(kBlock, n - solved) : (n - solved - 1) % kBlock + 1;
    const Offset left = n - solved - size, start = lower ? solved : left;
    const Offset earlier = lower ? 0 : start + size, later = lower ? start + size : 0;
    for (Scalar* x = rhs; by_rows && solved > 0 && x < rhs + n * k; x += n) {
      subtract_by_rows(t.slice(start, earlier), size, solved, x + earlier, x + start);
    }
    solve_in_scalars<Scalar>({true, lower, false, false, unit_diagonal}, t.slice(start, start),
                             {rhs + start, 1, n}, size, k);
    for (Scalar* x = rhs; !by_rows && left > 0 && x < rhs + n * k; x += n) {
      subtract_by_columns(t.slice(later, start), left, size, x + start, x + later);
    }
  }
}

}  // namespace JAXSHIM_BUILD
