// Register tiles: the matrix product in which every blocked algorithm spends its time.
#pragma once

#include "jaxshim/cpu/simd/lane.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/team.h"

namespace JAXSHIM_BUILD {

// The largest tile whose entries and operands stay in registers.
template <class Lane>
constexpr int kTileRows = Traits<Lane>::is_complex ? 2 : 4;
template <class Lane>
constexpr int kTileColumns = kRegisters == 32 ? 4 : 2;

template <int N>
struct Fixed {
  static constexpr int value = N;
};

// Calls `body(Fixed<size>)`, for a size from 1 to `Largest`.
template <int Largest, class Body>
JAXSHIM_INLINE void dispatch_fixed_size(ptrdiff_t size, Body body) {
  if constexpr (Largest > 1) {
    if (size < Largest) return dispatch_fixed_size<Largest - 1>(size, body);
  }
  body(Fixed<Largest>{});
}

// Calls `body(n)`. At the smallest sizes loops cost more than arithmetic, so there `n`
// is a constant and the compiler unrolls everything.
template <class Scalar, class Body>
JAXSHIM_INLINE void specialize_size(ptrdiff_t n, Body body) {
  if constexpr (!Traits<Scalar>::is_complex) {
    if (n <= 4) {
      return dispatch_fixed_size<4>(n,
                                    [&](auto size) JAXSHIM_LAMBDA { body(decltype(size)::value); });
    }
  }
  body(n);
}

// Covers [begin, end) with calls `body(start, Fixed<size>)`; only the last is short.
template <int Size, class Body>
JAXSHIM_INLINE void for_each_tile(ptrdiff_t begin, ptrdiff_t end, Body body) {
  for (; begin + Size <= end; begin += Size) body(begin, Fixed<Size>{});
  if constexpr (Size > 1) {
    if (begin >= end) return;
    dispatch_fixed_size<Size - 1>(end - begin,
                                  [&](auto size) JAXSHIM_LAMBDA { body(begin, size); });
  }
}

// Returns `x` as a `Lane`, broadcasting it if it is a scalar.
template <class Lane, bool Conjugate, class Factor>
JAXSHIM_INLINE Lane convert_to_lane(Factor x) {
  if constexpr (sizeof(Factor) == sizeof(Lane)) {
    return Conjugate ? conjugate(x) : x;
  } else {
    return convert_to_lane<Lane, Conjugate>(splat(x));
  }
}

template <class Lane, int Rows, int Columns>
struct Tile {
  Lane entries[Rows][Columns];
  ptrdiff_t row, column;

  JAXSHIM_INLINE Tile(Matrix<Lane> source, ptrdiff_t row, ptrdiff_t column)
      : row(row), column(column) {
    JAXSHIM_UNROLL for (int i = 0; i < Rows; ++i) {
      JAXSHIM_UNROLL for (int j = 0; j < Columns; ++j) {
        entries[i][j] = source(row + i, column + j);
      }
    }
  }

  // Subtracts this tile's part of left[:, :depth] right[:depth, :].
  template <bool ConjugateLeft, class Factor>
  JAXSHIM_INLINE void subtract_product(Matrix<Factor> left, Matrix<Lane> right, ptrdiff_t depth) {
    const Factor* factors = &left(row, 0);
    const Lane* others = &right(0, column);
    for (ptrdiff_t k = 0; k < depth; ++k) {
      JAXSHIM_UNROLL for (int i = 0; i < Rows; ++i) {
        const Lane factor = convert_to_lane<Lane, ConjugateLeft>(factors[i * left.row_stride]);
        JAXSHIM_UNROLL for (int j = 0; j < Columns; ++j) {
          entries[i][j] = multiply_subtract(entries[i][j], factor, others[j * right.column_stride]);
        }
      }
      factors += left.column_stride;
      others += right.row_stride;
    }
  }

  JAXSHIM_INLINE void store(Matrix<Lane> destination) const {
    JAXSHIM_UNROLL for (int i = 0; i < Rows; ++i) {
      JAXSHIM_UNROLL for (int j = 0; j < Columns; ++j) {
        destination(row + i, column + j) = entries[i][j];
      }
    }
  }
};

// One step of blocked forward substitution in `lower` X = B, on columns [begin, end).
// Rows of `x` above `row` hold the solution already; the next `Rows` hold B on entry
// and the solution on return. `divide_by_diagonal(i, value)` divides by lower(row + i, row + i).
template <int Rows, bool Conjugate, class Factor, class Lane, class DivideByDiagonal>
JAXSHIM_INLINE void substitute_rows(Matrix<Factor> lower, Matrix<Lane> x, ptrdiff_t row,
                                    ptrdiff_t begin, ptrdiff_t end,
                                    DivideByDiagonal divide_by_diagonal) {
  for_each_tile<kTileColumns<Lane>>(begin, end, [&](ptrdiff_t column, auto columns) JAXSHIM_LAMBDA {
    constexpr int kColumns = decltype(columns)::value;
    Tile<Lane, Rows, kColumns> tile(x, row, column);
    tile.template subtract_product<Conjugate>(lower, x, row);
    JAXSHIM_UNROLL for (int i = 0; i < Rows; ++i) {
      JAXSHIM_UNROLL for (int j = 0; j < kColumns; ++j) {
        Lane entry = tile.entries[i][j];
        JAXSHIM_UNROLL for (int k = 0; k < i; ++k) {
          const Lane factor = convert_to_lane<Lane, Conjugate>(lower(row + i, row + k));
          entry = multiply_subtract(entry, factor, tile.entries[k][j]);
        }
        tile.entries[i][j] = divide_by_diagonal(i, entry);
      }
    }
    tile.store(x);
  });
}

}  // namespace JAXSHIM_BUILD
