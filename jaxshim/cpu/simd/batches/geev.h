// General eigendecomposition of a batch. `info` is 1 for a matrix that needs the library fallback;
// its input is preserved.
#pragma once

#include "jaxshim/cpu/simd/eigenvectors.h"
#include "jaxshim/cpu/simd/schur_group.h"

namespace JAXSHIM_BUILD {

template <class Scalar>
void run_in_lanes(const Geev& p, Scratch& scratch) {
  using Lane = LaneOf<Scalar>;
  using ComplexScalar = Complex<RealOf<Scalar>>;
  using Number = LaneOf<ComplexScalar>;
  SchurGroup<Scalar> group(scratch, p.n);
  const Offset copied = Traits<Scalar>::is_complex ? 0 : p.n;
  const Packed<ComplexScalar> complex_t(scratch, copied, p.n), complex_z(scratch, copied, p.n);
  const Packed<ComplexScalar> left(scratch, p.n, p.n), right(scratch, p.n, p.n);
  const Packed<RealOf<Scalar>> scales(scratch, 1, p.n);
  Number *const values = group.values.matrix.data, *const work = scratch.allocate<Number>(2 * p.n);

  const auto solve_vectors = [&](bool is_left, Similarity<Number> s, Matrix<Number> v) {
    group.is_rejected |=
        compute_eigenvectors(is_left, group.t.matrix, s, values, scales.matrix.data, v, work);
  };
  const auto check_residuals = [&](bool is_left, Matrix<Number> v) {
    group.is_rejected |= find_large_residuals(is_left, group.input.matrix, p.n, values, v, work);
  };
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    group.load(p.a, first, count);
    if (any(!group.is_rejected)) {
      group.is_rejected |= balance(group.t.matrix, p.n, scales.matrix.data);
      group.rescale(group.t.matrix);
      const Similarity<Lane> form = group.reduce_to_schur(p.vl || p.vr);
      Similarity<Number> triangular{complex_t.matrix, complex_z.matrix, p.n};
      if constexpr (Traits<Scalar>::is_complex) {
        triangular = form;
      } else if (p.vl || p.vr) {
        make_triangular(form, values, triangular);
      }
      if (p.vl) solve_vectors(true, triangular, left.matrix);
      if (p.vr) solve_vectors(false, triangular, right.matrix);
      group.restore_values();
      if (p.vl) check_residuals(true, left.matrix);
      if (p.vr) check_residuals(false, right.matrix);
      group.store(left, p.vl, first, count);
      group.store(right, p.vr, first, count);
      group.values.store(p.w, first, count);
    }
    group.store_info(p.info, first, count);
  });
}

}  // namespace JAXSHIM_BUILD
