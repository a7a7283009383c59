// Linear systems and inverses of a batch.
#pragma once

#include "jaxshim/cpu/simd/lu.h"
#include "jaxshim/cpu/simd/packed.h"
#include "jaxshim/cpu/simd/triangular.h"

namespace JAXSHIM_BUILD {

// Returns whether a pivot is invalid. `get_pivot(j)` returns that of column j of the row-major `a`.
template <class Scalar, class GetPivot>
JAXSHIM_INLINE bool find_invalid_pivot(Offset n, const Scalar* a, GetPivot get_pivot) {
  for (Offset j = 0; j < n; ++j) {
    if (is_invalid_pivot(get_pivot(j), n, [&](Offset i) { return a[i * n + j]; })) return true;
  }
  return false;
}

template <class Scalar>
int32_t has_invalid_pivot(int64_t n, const void* a, const void* lu) {
  return find_invalid_pivot(n, static_cast<const Scalar*>(a),
                            [&](Offset j) { return static_cast<const Scalar*>(lu)[j * (n + 1)]; });
}

// Returns 1 in each of the first `count` lanes whose matrix in `a` has an invalid pivot.
template <class Scalar, class Lane>
JAXSHIM_ROUTINE RealOf<Lane> find_invalid_lanes(Offset n, const Scalar* a, Matrix<Lane> lu,
                                                int count) {
  RealOf<Lane> flags{};
  for (int lane = 0; lane < count; ++lane) {
    const auto get_pivot = [&](Offset j) { return get_lane(lu(j, j), lane); };
    flags[lane] = find_invalid_pivot(n, a + lane * n * n, get_pivot);
  }
  // Unused lanes repeat the last matrix, and are stored over its result.
  for (int lane = count; lane < kWidth<Lane>; ++lane) flags[lane] = flags[count - 1];
  return flags;
}

template <class Scalar>
void run_in_lanes(const Gesv& p, Scratch& scratch) {
  using Lane = LaneOf<Scalar>;
  using Real = RealOf<Lane>;
  const Packed<Scalar> rhs(scratch, p.n, p.k);
  Lane* const packed = scratch.allocate<Lane>(p.n * get_packed_stride(p.n));
  specialize_size<Scalar>(p.n, [&](ptrdiff_t n) JAXSHIM_LAMBDA {
    for_each_group<Lane>(p.batch, [&](int64_t first, int count) JAXSHIM_LAMBDA {
      const Matrix<Lane> lu = Group<Scalar>(first, count, n, n).pack(p.a, packed);
      const Matrix<Lane> y{rhs.matrix.data, rhs.matrix.row_stride, 1};
      const bool inverts = p.routine != JAXSHIM_GESV;
      if (!inverts) rhs.load(p.b, first, count);
      // For an inverse, permute only the row indices, and build the permuted identity from them.
      for (ptrdiff_t i = 0; inverts && i < n; ++i) y(i, 0) = from_real<Lane>(make_index<Lane>(i));
      const IndexOf<Lane> zeros =
          factor_lu(lu, n, n, [&](ptrdiff_t, auto, const auto& exchange) JAXSHIM_LAMBDA {
            exchange.apply(y, inverts ? 1 : p.k);
          });
      for (ptrdiff_t i = 0; inverts && i < n; ++i) {
        const Real row = real_part(y(i, 0));
        for (ptrdiff_t j = 0; j < n; ++j) {
          y(i, j) = from_real<Lane>(row == make_index<Lane>(j) ? make_constant<Real>(1) : Real{});
        }
      }
      substitute_forward<false>(lu, y, n, p.k, true);
      substitute_forward<false>(lu.flip_axes(n), y.flip_rows(n), n, p.k, false);
      Real invalid{};
      for (ptrdiff_t i = 0; i < n; ++i) invalid += propagate_nonfinite(lu(i, i));
      if (any(invalid != 0)) {
        invalid = find_invalid_lanes(n, static_cast<const Scalar*>(p.a) + first * n * n, lu, count);
      }
      fill_nan_on_failure<SingleThread<1>>((zeros != 0) | (invalid != 0), y, n, p.k);
      rhs.store(p.x, first, count);
      unpack_indices(&zeros, 1, first, count, p.info);
    });
  });
}

}  // namespace JAXSHIM_BUILD
