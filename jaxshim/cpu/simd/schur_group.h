// The Schur reduction that gees and geev share, with one matrix per lane.
//
// A matrix is rejected, and falls back to LAPACK, if it has NaN or Inf, a norm near underflow or
// overflow, entries that span most of the exponent range, or an eigenvalue that a permutation
// isolates, or if a step fails on it.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/balance.h"
#include "jaxshim/kernels/schur.h"

namespace JAXSHIM_BUILD {

// Returns whether results could overflow or lose precision when multiplied by `unscale`.
template <class Real>
JAXSHIM_INLINE MaskOf<Real> is_out_of_range(Real unscale) {
  using Range = Limits<Real>;
  return !((unscale >= Range::tiny * Range::high) & (unscale <= Range::high));
}

// Returns whether the scaled `a` has an entry so small that the iteration's absolute deflation
// threshold would cost it precision.
template <class Lane>
JAXSHIM_ROUTINE MaskOf<Lane> has_tiny_entry(Matrix<Lane> a, Offset n) {
  using Range = Limits<RealOf<Lane>>;
  MaskOf<Lane> has_one{};
  for (Offset i = 0; i < n; ++i) {
    for (Offset j = 0; j < n; ++j) {
      has_one |= (magnitude(a(i, j)) > 0) & (magnitude(a(i, j)) < Range::low / Range::ulp);
    }
  }
  return has_one;
}

// Sets `to` to `otherwise(i, j)` in the lanes of `where`, and to `from` in the others.
template <class Lane, class Entry>
JAXSHIM_INLINE void copy_unless(MaskOf<Lane> where, Matrix<Lane> from, Matrix<Lane> to, Offset n,
                                Entry otherwise) {
  for (Offset i = 0; i < n; ++i) {
    for (Offset j = 0; j < n; ++j) to(i, j) = select_if(where, otherwise(i, j), from(i, j));
  }
}

// The state of one group of matrices during the reduction to Schur form.
template <class Scalar>
struct SchurGroup {
  using Lane = LaneOf<Scalar>;
  using Real = RealOf<Lane>;
  using ComplexScalar = Complex<RealOf<Scalar>>;

  const Offset n;
  const Packed<Scalar> input, t, z, tau;
  const Packed<ComplexScalar> values;
  Real unscale;
  MaskOf<Lane> is_rejected;

  SchurGroup(Scratch& scratch, Offset order)
      : n(order),
        input(scratch, n, n),
        t(scratch, n, n),
        z(scratch, n, n),
        tau(scratch, 1, n),
        values(scratch, 1, n) {}

  void load(const void* a, int64_t first, int count) {
    input.load(a, first, count);
    is_rejected = has_isolated_eigenvalue(input.matrix, n), unscale = make_constant<Real>(1);
    rescale(input.matrix);
  }

  // A rejected matrix is replaced by zero, so that it adds no iterations for the other lanes.
  void rescale(Matrix<Lane> from) {
    copy_unless(is_rejected, from, t.matrix, n, [](Offset, Offset) { return Lane{}; });
    Real* const work = reinterpret_cast<Real*>(tau.matrix.data);
    unscale *= scale_into_range<LaneTeam<Lane>>(t.matrix, n, n, Limits<Real>::high, work);
    is_rejected |= is_out_of_range(unscale);
  }

  Similarity<Lane> reduce_to_schur(bool with_z) {
    const Similarity<Lane> s{t.matrix, with_z ? z.matrix : Matrix<Lane>{}, n};
    is_rejected |= has_tiny_entry(t.matrix, n);
    is_rejected |= schur<LaneTeam<Lane>>(s, tau.matrix.data);
    read_eigenvalues(t.matrix, n, values.matrix.data);
    return s;
  }

  // A result may alias the input, so the input of a rejected matrix is written back.
  template <class Entry>
  void store(const Packed<Entry>& result, void* array, int64_t first, int count) const {
    if constexpr (sizeof(Entry) == sizeof(Scalar)) {
      if (array && any(is_rejected)) {
        copy_unless(is_rejected, result.matrix, result.matrix, n, input.matrix);
      }
    }
    result.store(array, first, count);
  }

  void restore_values() const {
    for (Offset k = 0; k < n; ++k) values.matrix(0, k) = values.matrix(0, k) * unscale;
  }

  void store_info(int32_t* info, int64_t first, int count) const {
    const IndexOf<Lane> flags = is_rejected ? make_index<Lane>(1) : IndexOf<Lane>{};
    unpack_indices(&flags, 1, first, count, info);
  }
};

}  // namespace JAXSHIM_BUILD
