// C = A B by register tiles. Each sum starts from +0, as in XLA, and adds its terms in order.
#pragma once

#include "jaxshim/cpu/simd/region/arguments.h"
#include "jaxshim/cpu/simd/tile.h"

namespace JAXSHIM_BUILD::region {

template <int Rows, int Columns, class Lane>
JAXSHIM_INLINE void multiply_tile(Matrix<Lane> a, Matrix<Lane> b, Matrix<Lane> c, ptrdiff_t depth) {
  Lane sums[Rows][Columns];
  JAXSHIM_UNROLL for (int i = 0; i < Rows; ++i) {
    JAXSHIM_UNROLL for (int j = 0; j < Columns; ++j) sums[i][j] =
        multiply_add(a(i, 0), b(0, j), Lane{});
  }
  for (ptrdiff_t k = 1; k < depth; ++k) {
    a.data += a.column_stride, b.data += b.row_stride;
    Lane b_entries[Columns];
    JAXSHIM_UNROLL for (int j = 0; j < Columns; ++j) b_entries[j] = b(0, j);
    JAXSHIM_UNROLL for (int i = 0; i < Rows; ++i) {
      const Lane factor = a(i, 0);
      JAXSHIM_UNROLL for (int j = 0; j < Columns; ++j) sums[i][j] =
          multiply_add(factor, b_entries[j], sums[i][j]);
    }
  }
  JAXSHIM_UNROLL for (int i = 0; i < Rows; ++i) {
    JAXSHIM_UNROLL for (int j = 0; j < Columns; ++j) c(i, j) = sums[i][j];
  }
}

JAXSHIM_REGION_KERNEL(LaneProduct, 0) {
  const ptrdiff_t m = call.get_parameter(0), n = call.get_parameter(1), k = call.get_parameter(2);
  const auto a = call.get_matrix(0), b = call.get_matrix(1);
  const Matrix<LaneOf<T>> c{call.get_vector(2), call.get_matrix(2).row_stride, 1};
  for_each_tile<kRegisters == 32 ? 4 : 3>(0, n, [&](ptrdiff_t j, auto columns) JAXSHIM_LAMBDA {
    for_each_tile<4>(0, m, [&](ptrdiff_t i, auto rows) JAXSHIM_LAMBDA {
      multiply_tile<decltype(rows)::value, decltype(columns)::value>(a.slice(i, 0), b.slice(0, j),
                                                                     c.slice(i, j), k);
    });
  });
}

// The product for one item, with vectors of `Width` entries along the rows of B and C, from
// `column` on. Narrower vectors take the columns that remain.
template <int Width, class T>
JAXSHIM_INLINE void multiply_rows(Matrix<T> a, Matrix<T> b, Matrix<T> c, ptrdiff_t m, ptrdiff_t n,
                                  ptrdiff_t depth, ptrdiff_t column) {
  using Row = typename VectorType<T, Width>::Type;
  for (; column + Width <= n; column += Width) {
    for_each_tile<8>(0, m, [&](ptrdiff_t row, auto rows) JAXSHIM_LAMBDA {
      constexpr int kRows = decltype(rows)::value;
      Row sums[kRows] = {}, b_row;
      for (ptrdiff_t k = 0; k < depth; ++k) {
        memcpy(&b_row, &b(k, column), sizeof(Row));
        JAXSHIM_UNROLL for (int i = 0; i < kRows; ++i) sums[i] += a(row + i, k) * b_row;
      }
      JAXSHIM_UNROLL for (int i = 0; i < kRows; ++i)
          memcpy(&c(row + i, column), &sums[i], sizeof(Row));
    });
  }
  if constexpr (Width > 1) multiply_rows<Width / 2>(a, b, c, m, n, depth, column);
}

template <class T>
size_t run_product(const RegionCall* call, char* workspace, char* scratch) {
  if (call->lanes > 1) return run_kernel<LaneProduct, T>(call, workspace, scratch);
  const ptrdiff_t m = call->parameters[0], n = call->parameters[1], k = call->parameters[2];
  const auto get_matrix = [&](int i) -> Matrix<T> {
    const RegionView& view = call->views[i];
    return {reinterpret_cast<T*>(workspace + view.offset), view.row_stride, view.column_stride};
  };
  if (workspace) {
    Matrix<T> b = get_matrix(1);
    if (b.column_stride != 1) {
      b = {reinterpret_cast<T*>(scratch), n, 1};
      for_each_entry<T>(call->views[1], workspace, 1,
                        [&](T* entry, ptrdiff_t index) { b.data[index] = *entry; });
    }
    multiply_rows<kWidth<LaneOf<T>>>(get_matrix(0), b, get_matrix(2), m, n, k, 0);
  }
  return k * n * sizeof(T);
}

}  // namespace JAXSHIM_BUILD::region
