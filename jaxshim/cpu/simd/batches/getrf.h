// LU factorization of a batch.
#pragma once

#include "jaxshim/cpu/simd/lu.h"
#include "jaxshim/cpu/simd/pack.h"
#include "jaxshim/cpu/simd/repeated_rows.h"
#include "jaxshim/cpu/simd/row_lu.h"

namespace JAXSHIM_BUILD {

template <class Scalar>
void run_in_lanes(const Getrf& p, Scratch& scratch) {
  using Lane = LaneOf<Scalar>;
  using Index = IndexOf<Lane>;
  Index *const exchanges = scratch.allocate<Index>(p.k), *const order =
                                                             scratch.allocate<Index>(p.m);
  Lane* const packed = scratch.allocate<Lane>(p.m * get_packed_stride(p.n));
  const auto factor = [&](ptrdiff_t m, ptrdiff_t n) JAXSHIM_LAMBDA {
    for_each_group<Lane>(p.batch, [&](int64_t first, int count) JAXSHIM_LAMBDA {
      const Group<Scalar> group(first, count, m, n);
      for (ptrdiff_t i = 0; i < m; ++i) order[i] = make_index<Lane>(i);
      const auto on_pivot = [&](ptrdiff_t j, Index pivot, const auto& exchange) JAXSHIM_LAMBDA {
        exchanges[j] = pivot;
        if (p.permutation) exchange.apply(Matrix<Index>{order, 1, 0}, 1);
      };
      const Index zeros = factor_lu(group.pack(p.a, packed), m, n, on_pivot);
      group.unpack(packed, p.lu);
      unpack_indices(exchanges, select_min(m, n), first, count, p.pivots);
      unpack_indices(order, m, first, count, p.permutation);
      unpack_indices(&zeros, 1, first, count, p.info);
    });
  };
  if constexpr (!Traits<Scalar>::is_complex) {
    if (p.m == p.n && p.n <= 4) {
      return dispatch_fixed_size<4>(p.n, [&](auto size) JAXSHIM_LAMBDA {
        factor(decltype(size)::value, decltype(size)::value);
      });
    }
  }
  factor(p.m, p.n);
}

template <class Scalar>
size_t factor_lu_by_rows(const Getrf* one, void* memory) {
  Scratch scratch(memory);
  const RowLu<Scalar> lu(scratch, one->m, one->n);
  if (scratch.has_memory()) {
    lu.factor(static_cast<const Scalar*>(one->a), static_cast<Scalar*>(one->lu), one->pivots);
  }
  return scratch.get_size();
}

template <class Scalar>
int32_t run_scalar_getrf(int64_t m, int64_t n, void* lu, int32_t* pivots) {
  return factor_lu(Matrix<Scalar>{static_cast<Scalar*>(lu), n, 1}, m, n,
                   [&](ptrdiff_t j, int32_t pivot, const auto&) { pivots[j] = pivot; });
}

}  // namespace JAXSHIM_BUILD
