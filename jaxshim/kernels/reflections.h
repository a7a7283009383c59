// QR factorization with column pivoting, and multiplication by Q.
#pragma once

#include "jaxshim/kernels/householder.h"
#include "jaxshim/kernels/pivoting.h"

namespace JAXSHIM_BUILD {

// Businger and Golub's method. Invariant: as in `factor_qr`, for the columns permuted by `order`,
// and no column from j on has a larger norm below row j than the last pivot. The norms are
// recomputed at each step, which avoids the cancellation safeguards that downdating needs.
template <class Team, class Lane>
JAXSHIM_ROUTINE void factor_pivoted_qr(Matrix<Lane> a, Offset m, Offset n, Lane* tau,
                                       IndexOf<Lane>* order) {
  using Real = RealOf<Lane>;
  parallel_for<Team>(0, n, [&](Offset j) JAXSHIM_LAMBDA { order[j] = make_index<Lane>(j); });
  Real inverse_scale = make_constant<Real>(1);
  for (Offset j = 0; j < m && j < n; ++j) {
    const auto compute_squared_norm = [&](Offset column) JAXSHIM_LAMBDA {
      Real sum{};
      for (Offset i = j; i < m; ++i) sum += squared_modulus(a(i, column) * inverse_scale);
      return sum;
    };
    ArgMax<Lane, Team> pivot(j, n, compute_squared_norm);
    const auto fits = (pivot.value > Limits<Real>::low) & (pivot.value < Limits<Real>::high);
    if (Team::vote_any(!fits)) {
      Real largest{};
      for (Offset i = j; i < m; ++i) {
        for (Offset c = j; c < n; ++c) largest = select_max(largest, magnitude(a(i, c)));
      }
      inverse_scale = fits ? inverse_scale : 1 / clamp_power_of_two(largest, Limits<Real>::tiny);
      pivot = ArgMax<Lane, Team>(j, n, compute_squared_norm);
    }
    Team::sync();
    for_each_selected_index<Lane>(pivot.index, j + 1, n, [&](Offset c, auto mask) JAXSHIM_LAMBDA {
      swap_rows<Team>(mask, a.transposed(), j, c, m);
      if (Team::get_thread_rank() == 0) exchange_if(mask, order[j], order[c]);
    });
    Team::sync();
    const auto reflector = annihilate_column<Team>(a.slice(j, j), m - j, n - j, Real{});
    if (Team::get_thread_rank() == 0)
      a(j, j) = from_real<Lane>(reflector.beta), tau[j] = reflector.tau;
  }
  Team::sync();
}

// Replaces `c` by op(Q) c if `left`, where it is m x r, or else by c op(Q) = (op(Q)ᴴ cᴴ)ᴴ.
template <class Team, class Lane>
JAXSHIM_INLINE void multiply_by_q(Matrix<Lane> reflectors, const Lane* tau, Offset k,
                                  Matrix<Lane> c, Offset m, Offset r, bool left, bool transpose) {
  const bool is_adjoint = transpose == left;
  if (!left) c = c.transposed(), conjugate_in_place<Team>(c, m, r), Team::sync();
  for (Offset step = 0; step < k; ++step) {
    const Offset j = is_adjoint ? step : k - 1 - step;
    reflect<Team>(reflectors.slice(j, j), is_adjoint ? conjugate(tau[j]) : tau[j], c.slice(j, 0),
                  m - j, r);
  }
  if (!left) conjugate_in_place<Team>(c, m, r), Team::sync();
}

}  // namespace JAXSHIM_BUILD
