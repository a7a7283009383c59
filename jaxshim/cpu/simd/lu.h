// LU factorization with partial pivoting, in Crout's order, by panels of columns.
// Invariant: columns left of the panel hold L, rows above it hold U, and the rest is
// the input with its rows exchanged.
#pragma once

#include "jaxshim/cpu/simd/tile.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/elimination.h"

namespace JAXSHIM_BUILD {

// Returns, in each lane, the first row from `j` down whose entry in column `j` is largest.
template <class Lane>
JAXSHIM_INLINE IndexOf<Lane> find_pivot(Matrix<Lane> a, ptrdiff_t m, ptrdiff_t j) {
  RealOf<Lane> largest = magnitude(a(j, j));
  IndexOf<Lane> row = make_index<Lane>(j), pivot = row;
  for (ptrdiff_t i = j + 1; i < m; ++i) {
    const RealOf<Lane> candidate = magnitude(a(i, j));
    row += 1;
    pivot = candidate > largest ? row : pivot;
    largest = candidate > largest ? candidate : largest;
  }
  return pivot;
}

// Exchanges row `j` with another row in each lane, by one masked pass over each row
// that some lane chose. No lane is in two masks.
template <class Lane>
class RowExchange {
  using Index = IndexOf<Lane>;

 public:
  JAXSHIM_INLINE RowExchange(Index pivot, ptrdiff_t m, ptrdiff_t j) : j_(j) {
    const Index unmoved = make_index<Lane>(j);
    if (m - j - 1 <= kWidth<Lane>) {  // visiting every row is cheaper than searching
      count_ = m - j - 1;
      for (int pass = 0; pass < count_; ++pass) {
        rows_[pass] = j + 1 + pass;
        masks_[pass] = pivot == make_index<Lane>(rows_[pass]);
      }
      return;
    }
    Index pending = pivot;
    for (int lane = 0; lane < kWidth<Lane>; ++lane) {
      rows_[count_] = Indexing<RealOf<Lane>>::extract(pivot, lane);
      masks_[count_] = pending == make_index<Lane>(rows_[count_]);
      const bool is_new = rows_[count_] != j && any(masks_[count_]);
      pending = masks_[count_] ? unmoved : pending;
      count_ += is_new;
    }
  }

  template <class Entry>
  JAXSHIM_INLINE void apply(Matrix<Entry> a, ptrdiff_t n) const {
    for_each_tile<kTileRows<Lane>>(0, n, [&](ptrdiff_t column, auto columns) JAXSHIM_LAMBDA {
      constexpr int kColumns = decltype(columns)::value;
      const Tile<Entry, 1, kColumns> old_top(a, j_, column);
      Tile<Entry, 1, kColumns> top = old_top;
      for (int pass = 0; pass < count_; ++pass) {
        JAXSHIM_UNROLL for (int c = 0; c < kColumns; ++c) {
          Entry& entry = a(rows_[pass], column + c);
          top.entries[0][c] = select_if(masks_[pass], entry, top.entries[0][c]);
          entry = select_if(masks_[pass], old_top.entries[0][c], entry);
        }
      }
      top.store(a);
    });
  }

 private:
  ptrdiff_t j_;
  int count_ = 0;
  ptrdiff_t rows_[kWidth<Lane>];
  decltype(Index{} == Index{}) masks_[kWidth<Lane>];
};

// Replaces `a` by L and U, and calls `on_pivot(j, pivot, exchange)` at each step. Returns the
// 1-based index of the first zero pivot, or 0. As in LAPACK, the factorization continues past it.
template <class Lane, class OnPivot>
JAXSHIM_INLINE IndexOf<Lane> factor_lu(Matrix<Lane> a, ptrdiff_t m, ptrdiff_t n, OnPivot on_pivot) {
  using Index = IndexOf<Lane>;
  Index info{};
  for_each_tile<kTileRows<Lane>>(
      0, select_min(m, n), [&](ptrdiff_t start, auto width) JAXSHIM_LAMBDA {
        constexpr int kPanel = decltype(width)::value;
        if (start > 0) {
          for_each_tile<kTileColumns<Lane>>(start, m, [&](ptrdiff_t row, auto rows) JAXSHIM_LAMBDA {
            Tile<Lane, decltype(rows)::value, kPanel> tile(a, row, start);
            tile.template subtract_product<false>(a, a, start);
            tile.store(a);
          });
        }

        for (ptrdiff_t j = start; j < start + kPanel; ++j) {
          const Index pivot = find_pivot(a, m, j);
          const RowExchange<Lane> exchange(pivot, m, j);
          exchange.apply(a, n);
          on_pivot(j, pivot, exchange);

          info = ((magnitude(a(j, j)) == 0) & (info == 0)) ? make_index<Lane>(j + 1) : info;
          const Pivot<Lane> diagonal(a(j, j));
          dispatch_fixed_size<kPanel>(start + kPanel - j, [&](auto columns) JAXSHIM_LAMBDA {
            constexpr int kColumns = decltype(columns)::value;
            const Tile<Lane, 1, kColumns> top(a, j, j);
            for (ptrdiff_t i = j + 1; i < m; ++i) {
              const Lane multiplier = a(i, j) = diagonal.compute_multiplier(a(i, j));
              JAXSHIM_UNROLL for (int c = 1; c < kColumns; ++c) {
                a(i, j + c) = multiply_subtract(a(i, j + c), multiplier, top.entries[0][c]);
              }
            }
          });
        }
        substitute_rows<kPanel, false>(a, a, start, start + kPanel, n,
                                       [](int, Lane x) { return x; });
      });
  return info;
}

}  // namespace JAXSHIM_BUILD
