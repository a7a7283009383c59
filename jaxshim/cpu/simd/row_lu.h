// LU factorization of one matrix with partial pivoting, in Crout's order, with vectors along its
// rows. Only a panel is transposed, so that its pivots are found by vectors too.
// Invariant: columns left of the panel hold L, rows above it hold U, and the rest is the input with
// its rows exchanged.
#pragma once

#include "jaxshim/cpu/simd/transpose.h"

namespace JAXSHIM_BUILD {

template <class Scalar>
class RowLu {
  using Vector = VectorOf<Scalar>;
  static constexpr int kStep = kEntries<Scalar>, kPanel = kStep > 8 ? kStep : 8;

 public:
  // Strides are an odd number of vectors, so that a strip of them falls into every cache set.
  RowLu(Scratch& scratch, Offset m, Offset n)
      : m_(m),
        n_(n),
        rows_{scratch.allocate<Vector>(m * (count_vectors(n) | 1)), count_vectors(n) | 1, 1},
        panel_{scratch.allocate<Vector>(kPanel * (count_vectors(m) | 1)), count_vectors(m) | 1, 1} {
  }

  // Both matrices are contiguous. As in LAPACK, the factorization continues past a zero pivot.
  void factor(const Scalar* source, Scalar* lu, int32_t* pivots) const {
    const Matrix<Scalar> a = view_as_entries(rows_), panel = view_as_entries(panel_);
    for (Offset i = 0; i < m_; ++i) {
      rows_(i, count_vectors(n_) - 1) = Vector{};
      memcpy(&a(i, 0), source + i * n_, n_ * sizeof(Scalar));
    }
    for (Offset start = 0; start < select_min(m_, n_); start += kPanel) {
      const Offset height = m_ - start, width = select_min(kPanel, n_ - start);
      const Offset steps = select_min(height, width);
      if (start > 0) update_panel(start, width);
      for (Offset j = 0; j < width; ++j) panel_(j, count_vectors(height) - 1) = Vector{};
      transpose<Scalar>(&a(start, start), a.row_stride, panel.data, panel.row_stride, height,
                        width);
      for (Offset j = 0; j < steps; ++j) {
        pivots[start + j] = int32_t(start + eliminate_column(j, height, width));
      }
      for (Offset i = start; i < start + steps; ++i) exchange_rows(i, pivots[i]);
      transpose<Scalar>(panel.data, panel.row_stride, &a(start, start), a.row_stride, width,
                        height);
      finish_rows_of_u(start, steps);
    }
    for (Offset i = 0; i < m_; ++i) memcpy(lu + i * n_, &a(i, 0), n_ * sizeof(Scalar));
  }

 private:
  static JAXSHIM_INLINE Offset count_vectors(Offset length) {
    return size_t(length + kStep - 1) / kStep;
  }

  static JAXSHIM_INLINE Matrix<Scalar> view_as_entries(Matrix<Vector> lines) {
    return {reinterpret_cast<Scalar*>(lines.data), lines.row_stride * kStep, 1};
  }

  static JAXSHIM_INLINE Vector get_entry_indices_at(Offset vector) {
    return make_entry_indices<Scalar>() + make_index<Vector>(vector * kStep);
  }

  // Returns the first row of the panel from `j` down whose entry in column `j` is largest. Its
  // padding is zero or NaN, and neither is ever larger.
  JAXSHIM_INLINE Offset find_pivot(Offset j, Offset height) const {
    Vector largest{}, row{};
    for (Offset v = size_t(j) / kStep; v < count_vectors(height); ++v) {
      Vector size =
          get_entry_indices_at(v) > make_index<Vector>(j) ? absolute(panel_(j, v)) : Vector{};
      if constexpr (Traits<Scalar>::is_complex) size += swap_pairs(size);
      row = size > largest ? get_entry_indices_at(v) : row;
      largest = size > largest ? size : largest;
    }
    const auto best = reduce_max_lanes(largest);
    const auto first = -reduce_max_lanes(largest == best ? -row : -make_index<Vector>(height));
    return best > magnitude(view_as_entries(panel_)(j, j)) ? Offset(first) : j;
  }

  // Performs elimination step `j` in the panel. Returns the row that was exchanged with row `j`.
  JAXSHIM_INLINE Offset eliminate_column(Offset j, Offset height, Offset width) const {
    const Matrix<Scalar> a = view_as_entries(panel_).transposed();
    const Offset pivot = find_pivot(j, height), first = size_t(j) / kStep,
                 end = count_vectors(height);
    for (Offset c = 0; c < width; ++c) {
      const Scalar top = a(j, c);
      a(j, c) = a(pivot, c), a(pivot, c) = top;
    }
    const auto update_below = [&](Offset c, auto update) JAXSHIM_LAMBDA {
      Vector* const column = &panel_(c, 0);
      const auto is_below = get_entry_indices_at(first) > make_index<Vector>(j);
      column[first] = is_below ? update(column[first], first) : column[first];
      for (Offset v = first + 1; v < end; ++v) column[v] = update(column[v], v);
    };
    const Divisor<Scalar> divisor = make_safe_divisor(a(j, j));
    update_below(j, [&](Vector x, Offset) JAXSHIM_LAMBDA {
      if constexpr (Traits<Scalar>::is_complex) x = scale_vector(divisor.rotation, x);
      return x / divisor.value;
    });
    const Vector* const multipliers = &panel_(j, 0);
    for (Offset c = j + 1; c < width; ++c) {
      const Scalar top = a(j, c);
      update_below(c, [&](Vector x, Offset v)
                          JAXSHIM_LAMBDA { return add_scaled(x, -top, multipliers[v]); });
    }
    return pivot;
  }

  JAXSHIM_INLINE void exchange_rows(Offset i, Offset other) const {
    for (Offset v = 0; v < count_vectors(n_); ++v) {
      const Vector x = rows_(i, v);
      rows_(i, v) = rows_(other, v), rows_(other, v) = x;
    }
  }

  // Subtracts from a tile the multiples of `depth` rows of U, from row `start` on. They are summed
  // first, since each small term would otherwise be rounded at the magnitude of a large entry,
  // often in the same direction.
  template <int Rows, int Vectors>
  JAXSHIM_INLINE void subtract_rows(Offset row, Offset vector, Offset start, Offset depth) const {
    const Matrix<Scalar> lower = view_as_entries(rows_);
    Vector sums[Rows][Vectors] = {};
    for (Offset k = start; k < start + depth; ++k) {
      JAXSHIM_UNROLL for (int i = 0; i < Rows; ++i) {
        JAXSHIM_UNROLL for (int v = 0; v < Vectors; ++v) {
          sums[i][v] = add_scaled(sums[i][v], lower(row + i, k), rows_(k, vector + v));
        }
      }
    }
    JAXSHIM_UNROLL for (int i = 0; i < Rows; ++i) {
      JAXSHIM_UNROLL for (int v = 0; v < Vectors; ++v) rows_(row + i, vector + v) -= sums[i][v];
    }
  }

  // The panel is narrow, so its tiles are tall.
  JAXSHIM_ROUTINE void update_panel(Offset start, Offset width) const {
    constexpr int kWide = kPanel / kStep;
    const RowLu lu = *this;  // a copy that no store can alias
    const auto update_strip = [&](Offset vector, auto strip) JAXSHIM_LAMBDA {
      for_each_tile<(kWide < 4 ? 8 / kWide : 2)>(
          start, lu.m_, [&](Offset row, auto rows) JAXSHIM_LAMBDA {
            lu.subtract_rows<decltype(rows)::value, decltype(strip)::value>(row, vector, 0, start);
          });
    };
    for_each_tile<kWide>(count_vectors(start), count_vectors(start + width), update_strip);
  }

  JAXSHIM_ROUTINE void finish_rows_of_u(Offset start, Offset steps) const {
    const RowLu lu = *this;
    const auto update_strip = [&](Offset vector, auto strip) JAXSHIM_LAMBDA {
      constexpr int kVectors = decltype(strip)::value;
      for_each_tile<4>(start, start + steps, [&](Offset row, auto rows) JAXSHIM_LAMBDA {
        if (row > 0) lu.subtract_rows<decltype(rows)::value, kVectors>(row, vector, 0, row);
        for (int i = 1; i < decltype(rows)::value; ++i) {
          lu.subtract_rows<1, kVectors>(row + i, vector, row, i);
        }
      });
    };
    for_each_tile<kTileColumns<Vector>>(count_vectors(start + kPanel), count_vectors(n_),
                                        update_strip);
  }

  Offset m_, n_;
  Matrix<Vector> rows_, panel_;  // the panel's lines are its columns
};

}  // namespace JAXSHIM_BUILD
