// Tridiagonal systems by Gaussian elimination with partial pivoting, as in LAPACK's gtsv.
// Invariant: before step i, the rows above i are those of U, row i has only the two entries
// `diagonal` and `upper`, and the rows below are unmodified. So only two rows are pivot candidates.
#pragma once

#include "jaxshim/kernels/elimination.h"
#include "jaxshim/kernels/team.h"

namespace JAXSHIM_BUILD {

// Three diagonals, from left to right. Entry i of each is in row i.
template <class Lane>
struct Diagonals {
  Lane *left, *middle, *right;
};

// Solves A X = B for n > 0. `u` may alias `a`, and `x` may alias `b`. Each thread of the team
// repeats the elimination for its own columns. Returns the 1-based index of the first zero pivot,
// in which case `x` is NaN.
template <class Team, class Input, class Lane>
JAXSHIM_INLINE IndexOf<Lane> solve_tridiagonal(Diagonals<Input> a, Diagonals<Lane> u,
                                               Matrix<Input> b, Matrix<Lane> x, Offset n,
                                               Offset k) {
  IndexOf<Lane> info{};
  MaskOf<Lane> is_invalid{};
  Lane input = a.middle[0];  // entry i of the diagonal, which `u` may overwrite
  const auto check_pivot = [&](Offset i, Lane pivot) JAXSHIM_LAMBDA {
    info = ((magnitude(pivot) == 0) & (info == 0)) ? make_index<Lane>(i + 1) : info;
    is_invalid |= is_invalid_pivot(pivot, input);
  };

  Lane diagonal = a.middle[0], upper = n > 1 ? a.right[0] : Lane{};
  parallel_for<Team>(0, k, [&](Offset j) JAXSHIM_LAMBDA { x(0, j) = b(0, j); });
  JAXSHIM_TEAM_LOOP for (Offset i = 0; i + 1 < n; ++i) {
    const Lane left = a.left[i + 1], middle = a.middle[i + 1];
    const Lane right = i + 2 < n ? a.right[i + 1] : Lane{};
    const auto exchanges = magnitude(left) > magnitude(diagonal);
    const Lane pivot = select_if(exchanges, left, diagonal),
               second = select_if(exchanges, middle, upper);
    const Lane third = select_if(exchanges, right, Lane{});
    const Lane factor = Divisor<Lane>(pivot).divide(select_if(exchanges, diagonal, left));
    diagonal = multiply_subtract(select_if(exchanges, upper, middle), factor, second);
    upper = select_if(exchanges, -(factor * right), right);
    check_pivot(i, pivot);
    input = middle;

    Team::sync();  // every thread has read row i
    if (Team::get_thread_rank() == 0) u.left[i] = pivot, u.middle[i] = second, u.right[i] = third;
    parallel_for<Team>(0, k, [&](Offset j) JAXSHIM_LAMBDA {
      const Lane above = x(i, j), below = b(i + 1, j),
                 pivot_rhs = select_if(exchanges, below, above);
      x(i, j) = pivot_rhs;
      x(i + 1, j) = multiply_subtract(select_if(exchanges, above, below), factor, pivot_rhs);
    });
  }
  check_pivot(n - 1, diagonal);
  Team::sync();

  const Divisor<Lane> last(diagonal);
  Lane latest{};  // forwards x(i + 1, 0) in a register if k == 1, to avoid a load's latency
  parallel_for<Team>(
      0, k, [&](Offset j) JAXSHIM_LAMBDA { x(n - 1, j) = latest = last.divide(x(n - 1, j)); });
  JAXSHIM_TEAM_LOOP for (Offset i = n - 2; i >= 0; --i) {
    const Divisor<Lane> pivot(u.left[i]);
    const Lane second = u.middle[i], third = u.right[i];
    parallel_for<Team>(0, k, [&](Offset j) JAXSHIM_LAMBDA {
      const Lane residual = i + 2 < n ? multiply_subtract(x(i, j), third, x(i + 2, j)) : x(i, j);
      x(i, j) = latest =
          pivot.divide(multiply_subtract(residual, second, k == 1 ? latest : x(i + 1, j)));
    });
  }
  Team::sync();
  fill_nan_on_failure<Team>((info != 0) | is_invalid, x, n, k);
  return info;
}

}  // namespace JAXSHIM_BUILD
