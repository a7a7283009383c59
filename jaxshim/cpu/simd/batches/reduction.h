// Reduction of a batch to Hessenberg or tridiagonal form.
#pragma once

#include "jaxshim/cpu/simd/columns.h"

namespace JAXSHIM_BUILD {

template <class Scalar, template <class> class Stored>
void gehrd(const Reduction& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  using Team = typename Stored<Scalar>::Team;
  const Stored<Scalar> packed(scratch, p.n, p.n), taus(scratch, 1, p.k);
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    packed.load(p.a, first, count);
    reduce_to_hessenberg<Team>(packed.matrix, p.n, taus.matrix.data);
    packed.store(p.factors, first, count);
    taus.store(p.tau, first, count);
  });
}

template <class Scalar, template <class> class Stored>
void sytrd(const Reduction& p, Scratch& scratch) {
  using Lane = typename Stored<Scalar>::Lane;
  using Team = typename Stored<Scalar>::Team;
  const Order order = p.lower ? Order::kColumns : Order::kColumnsBackwards;
  const Stored<Scalar> packed(scratch, p.n, p.n, order), copy(scratch, p.n, p.n, order),
      taus(scratch, 1, p.k);
  const Stored<RealOf<Scalar>> diagonal(scratch, 1, p.n), off_diagonal(scratch, 1, p.k);
  scratch.allocate<RealOf<Lane>>(1);  // for the zero that terminates `off_diagonal`
  const auto copy_unread = [&](Matrix<Lane> from, Matrix<Lane> to) {
    for (ptrdiff_t i = 0; i < p.n; ++i) {
      for (ptrdiff_t j = p.lower ? i + 1 : 0; j < (p.lower ? p.n : i); ++j) to(i, j) = from(i, j);
    }
  };
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    packed.load(p.a, first, count);
    copy_unread(packed.matrix, copy.matrix);
    reduce_to_tridiagonal<Team>(packed.matrix, p.n, p.lower, diagonal.matrix.data,
                                off_diagonal.matrix.data, taus.matrix.data);
    copy_unread(copy.matrix, packed.matrix);
    packed.store(p.factors, first, count);
    diagonal.store(p.d, first, count);
    off_diagonal.store(p.e, first, count);
    taus.store(p.tau, first, count);
  });
}

template <class Scalar, template <class> class Stored>
void decompose_batch(const Reduction& p, Scratch& scratch) {
  (p.routine == JAXSHIM_GEHRD ? gehrd<Scalar, Stored> : sytrd<Scalar, Stored>)(p, scratch);
}

}  // namespace JAXSHIM_BUILD
