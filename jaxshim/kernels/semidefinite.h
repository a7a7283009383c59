// Left-looking Cholesky factorization with diagonal pivoting, as in LAPACK's pstf2.
// Invariant: columns before j hold L, the rest of the diagonal is that of the Schur complement, and
// the other entries are the input's, all permuted by `order`.
#pragma once

#include "jaxshim/kernels/pivoting.h"
#include "jaxshim/kernels/scratch.h"

namespace JAXSHIM_BUILD {

template <class Lane>
struct RankResult {
  IndexOf<Lane> rank, info;
};

// Factors the lower triangle of `a`, and returns its rank and `info`. A lane that has stopped
// continues to form its Schur complement, whose size shows whether the matrix is semidefinite.
template <class Team, class Lane>
JAXSHIM_ROUTINE RankResult<Lane> factor_semidefinite(Matrix<Lane> a, Offset n,
                                                     IndexOf<Lane>* order) {
  using Real = RealOf<Lane>;
  Real largest{}, nonfinite{}, max_residual{};
  parallel_for<Team>(0, n, [&](Offset i) JAXSHIM_LAMBDA {
    order[i] = make_index<Lane>(i), a(i, i) = from_real<Lane>(real_part(a(i, i)));
    largest = select_max(largest, magnitude(a(i, i)));
    for (Offset j = 0; j <= i; ++j) nonfinite += propagate_nonfinite(a(i, j));
  });
  butterfly_all_reduce<Team>([&](auto get_partner_value) JAXSHIM_LAMBDA {
    largest = select_max(largest, get_partner_value(largest)),
    nonfinite += get_partner_value(nonfinite);
  });
  Team::sync();
  const Real cutoff = largest * (Limits<Real>::ulp / 2 * n);

  MaskOf<Lane> has_stopped{};
  IndexOf<Lane> rank{};
  for (Offset j = 0; j < n; ++j) {
    const ArgMax<Lane, Team> pivot(j, n,
                                   [&](Offset i) JAXSHIM_LAMBDA { return real_part(a(i, i)); });
    has_stopped |= !(pivot.value > cutoff);
    rank = has_stopped ? rank : make_index<Lane>(j + 1);
    const IndexOf<Lane> index = has_stopped ? make_index<Lane>(j) : pivot.index;
    Team::sync();
    for_each_selected_index<Lane>(index, j + 1, n, [&](Offset i, auto mask) JAXSHIM_LAMBDA {
      swap_symmetrically<Team>(mask, a, n, 0, j, i, Mirror{true});
      if (Team::get_thread_rank() == 0) exchange_if(mask, order[j], order[i]);
    });
    Team::sync();

    const Real root = square_root(has_stopped ? make_constant<Real>(1) : pivot.value),
               inverse_root = 1 / root;
    Real residual = max_residual;
    if (Team::get_thread_rank() == 0) {
      residual = update_max_component(max_residual, a(j, j));
      a(j, j) = from_real<Lane>(has_stopped ? Real{} : root);
    }
    parallel_for<Team>(j + 1, n, [&](Offset i) JAXSHIM_LAMBDA {
      Lane x = a(i, j);
      for (Offset k = 0; k < j; ++k) x = multiply_subtract(x, a(i, k), conjugate(a(j, k)));
      residual = update_max_component(residual, x);
      a(i, j) = x = select_if(has_stopped, Lane{}, x * inverse_root);
      a(i, i) = from_real<Lane>(real_part(a(i, i)) - squared_modulus(x));
    });
    max_residual = has_stopped ? residual : max_residual;
    Team::sync();
  }
  butterfly_all_reduce<Team>([&](auto get_partner_value) JAXSHIM_LAMBDA {
    max_residual = update_max_component(max_residual, get_partner_value(max_residual));
  });
  clear_above_diagonal<Team>(a, n);
  fill_nan_on_failure<Team>(nonfinite != 0, a, n, n);
  const auto info =
      max_residual <= JAXSHIM_SEMIDEFINITE_SLACK * cutoff ? IndexOf<Lane>{} : rank + 1;
  return {nonfinite != 0 ? IndexOf<Lane>{} : rank, nonfinite != 0 ? make_index<Lane>(-1) : info};
}

}  // namespace JAXSHIM_BUILD
