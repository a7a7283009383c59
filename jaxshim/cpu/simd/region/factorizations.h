// The factorizations and solves of a region, on the kernels that single calls use too.
// `fusion/rules/kernels.py` gives the order of parameters and views. Pivots and `info` are floats.
#pragma once

#include "jaxshim/cpu/simd/cholesky.h"
#include "jaxshim/cpu/simd/lu.h"
#include "jaxshim/cpu/simd/region/arguments.h"
#include "jaxshim/cpu/simd/triangular.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/banded.h"
#include "jaxshim/kernels/cholesky_update.h"
#include "jaxshim/kernels/eigh.h"
#include "jaxshim/kernels/indefinite.h"
#include "jaxshim/kernels/reflections.h"
#include "jaxshim/kernels/scratch.h"
#include "jaxshim/kernels/semidefinite.h"
#include "jaxshim/kernels/svd.h"
#include "jaxshim/kernels/sylvester.h"
#include "jaxshim/kernels/tridiagonal.h"

namespace JAXSHIM_BUILD::region {

template <class T>
using Team = LaneTeam<LaneOf<T>>;

// The factor is upper, and a transposed view gives a lower one.
JAXSHIM_REGION_KERNEL(Potrf, 0) {
  specialize_size<T>(call.get_parameter(0), [&](ptrdiff_t n) JAXSHIM_LAMBDA {
    *call.get_vector(1) = cholesky(call.get_matrix(0), n);
  });
}

JAXSHIM_REGION_KERNEL(Getrf, 0) {
  using Lane = LaneOf<T>;
  const ptrdiff_t m = call.get_parameter(0), n = call.get_parameter(1);
  Lane *const pivots = call.get_vector(1), *const permutation = call.get_vector(2);
  for (ptrdiff_t i = 0; i < m; ++i) permutation[i] = make_index<Lane>(i);
  const auto record_pivot = [&](ptrdiff_t j, Lane pivot, const auto& exchange) JAXSHIM_LAMBDA {
    pivots[j] = pivot, exchange.apply(Matrix<Lane>{permutation, 1, 0}, 1);
  };
  *call.get_vector(3) = factor_lu(call.get_matrix(0), m, n, record_pivot);
}

// Solves L X = B in place. Views turn every other form into that.
JAXSHIM_REGION_KERNEL(Trsm, 0) {
  specialize_size<T>(call.get_parameter(0), [&](ptrdiff_t n) JAXSHIM_LAMBDA {
    substitute_forward<false>(call.get_matrix(0), call.get_matrix(1), n, call.get_parameter(1),
                              call.get_parameter(2));
  });
}

JAXSHIM_REGION_KERNEL(Geqrf, 0) {
  factor_qr<Team<T>>(call.get_matrix(0), call.get_parameter(0), call.get_parameter(1),
                     call.get_vector(1));
}

JAXSHIM_REGION_KERNEL(Orgqr, 0) {
  form_q<Team<T>>(call.get_matrix(0), call.get_vector(2), call.get_parameter(2), call.get_matrix(1),
                  call.get_parameter(0), call.get_parameter(1));
}

JAXSHIM_REGION_KERNEL(Geqp3, 0) {
  factor_pivoted_qr<Team<T>>(call.get_matrix(0), call.get_parameter(0), call.get_parameter(1),
                             call.get_vector(2), call.get_vector(1));
}

// Multiplies from the left, since a transposed view gives the other side.
JAXSHIM_REGION_KERNEL(Ormqr, 0) {
  multiply_by_q<Team<T>>(call.get_matrix(0), call.get_vector(2), call.get_parameter(2),
                         call.get_matrix(1), call.get_parameter(0), call.get_parameter(1), true,
                         call.get_parameter(3));
}

JAXSHIM_REGION_KERNEL(Syevd, JAXSHIM_EIGH_SCRATCH* p[0]) {
  *call.get_vector(2) =
      eigh<Team<T>>(call.get_matrix(0), call.get_parameter(0), call.get_parameter(1),
                    call.get_parameter(2), call.get_vector(1), call.scratch);
}

JAXSHIM_REGION_KERNEL(Gesdd, JAXSHIM_SVD_SCRATCH* select_min(p[0], p[1])) {
  const ptrdiff_t m = call.get_parameter(0), n = call.get_parameter(1), k = select_min(m, n);
  const bool is_full = call.get_parameter(2), compute_uv = call.get_parameter(3);
  const auto a = call.get_matrix(0);
  Vectors<LaneOf<T>> left{a, 0, 0}, right{a, 0, 0};
  if (compute_uv) {
    left = {call.get_matrix(3), m, is_full ? m : k};
    right = {call.get_matrix(4).transposed(), n, is_full ? n : k};
  }
  *call.get_vector(2) = svd<Team<T>>(a, m, n, call.get_vector(1), left, right, call.scratch);
}

JAXSHIM_REGION_KERNEL(Gehrd, 0) {
  reduce_to_hessenberg<Team<T>>(call.get_matrix(0), call.get_parameter(0), call.get_vector(1));
}

JAXSHIM_REGION_KERNEL(Sytrd, 0) {
  reduce_to_tridiagonal<Team<T>>(call.get_matrix(0), call.get_parameter(0), call.get_parameter(1),
                                 call.get_vector(1), call.get_vector(2), call.get_vector(3));
}

JAXSHIM_REGION_KERNEL(CholeskyUpdate, 0) {
  const ptrdiff_t n = call.get_parameter(0), k = call.get_parameter(1);
  const bool lower = call.get_parameter(2), downdate = call.get_parameter(3);
  const auto c = call.get_matrix(0), v = call.get_matrix(1);
  *call.get_vector(2) = downdate ? cholesky_update<Team<T>, true>(c, lower, v, n, k)
                                 : cholesky_update<Team<T>, false>(c, lower, v, n, k);
}

JAXSHIM_REGION_KERNEL(Gtsv, 0) {
  const Diagonals<LaneOf<T>> a{call.get_vector(0), call.get_vector(1), call.get_vector(2)};
  const auto x = call.get_matrix(3);
  *call.get_vector(4) =
      solve_tridiagonal<SingleThread<1>>(a, a, x, x, call.get_parameter(0), call.get_parameter(1));
}

// Pivots outside the permutation are skipped.
JAXSHIM_REGION_KERNEL(PivotsToPermutation, 0) {
  using Lane = LaneOf<T>;
  const ptrdiff_t count = call.get_parameter(0), size = call.get_parameter(1);
  Lane *const pivots = call.get_vector(0), *const permutation = call.get_vector(1);
  for (ptrdiff_t i = 0; i < size; ++i) permutation[i] = make_index<Lane>(i);
  for (ptrdiff_t j = 0; j < count; ++j) {
    for (ptrdiff_t i = 0; i < size; ++i)
      exchange_if(pivots[j] == make_index<Lane>(i), permutation[j], permutation[i]);
  }
}

JAXSHIM_REGION_KERNEL(Pstrf, 0) {
  const auto a = call.get_matrix(0), lower = call.get_parameter(1) ? a : a.transposed();
  const auto outcome =
      factor_semidefinite<SingleThread<1>>(lower, call.get_parameter(0), call.get_vector(1));
  *call.get_vector(2) = outcome.rank, *call.get_vector(3) = outcome.info;
}

JAXSHIM_REGION_KERNEL(Sytrf, 2 * p[0]) {
  *call.get_vector(2) = Indefinite<LaneOf<T>>(call.get_matrix(0), call.get_parameter(0),
                                              call.get_vector(1), call.get_parameter(1), false)
                            .factor(call.scratch);
}

JAXSHIM_REGION_KERNEL(Sytrs, p[0]) {
  Indefinite<LaneOf<T>>(call.get_matrix(0), call.get_parameter(0), call.get_vector(1),
                        call.get_parameter(2), false)
      .solve(call.get_matrix(2), call.get_parameter(1),
             reinterpret_cast<MaskOf<LaneOf<T>>*>(call.scratch));
}

// The parameters are the rows of the band, n, k and kl.
JAXSHIM_REGION_KERNEL(Gbsv, JAXSHIM_BAND_SCRATCH(int64_t(p[1]), p[3], (p[0] - p[3] - 1))) {
  const ptrdiff_t kl = call.get_parameter(3), ku = call.get_parameter(0) - kl - 1;
  *call.get_vector(2) = solve_banded(call.get_matrix(0), call.get_parameter(1), kl, ku,
                                     call.get_matrix(1), call.get_parameter(2), call.scratch);
}

JAXSHIM_REGION_KERNEL(Pbtrf, 0) {
  *call.get_vector(1) = DefiniteBand<LaneOf<T>>(call.get_matrix(0), call.get_parameter(0),
                                                call.get_parameter(1), call.get_parameter(2))
                            .factor();
}

JAXSHIM_REGION_KERNEL(Pbtrs, 0) {
  DefiniteBand<LaneOf<T>>(call.get_matrix(0), call.get_parameter(0), call.get_parameter(1),
                          call.get_parameter(3))
      .solve(call.get_matrix(1), call.get_parameter(2));
}

JAXSHIM_REGION_KERNEL(Trsyl, 2 * p[0]) {
  *call.get_vector(3) =
      Sylvester<LaneOf<T>>(call.get_matrix(0), call.get_parameter(0), call.get_parameter(2),
                           call.get_matrix(1), call.get_parameter(1), call.get_parameter(3),
                           call.get_matrix(2), call.get_parameter(4), call.scratch)
          .solve();
}

}  // namespace JAXSHIM_BUILD::region
