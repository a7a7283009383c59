// Householder reflectors H = I - tau v vᴴ with v[0] = 1, with LAPACK's signs and storage, and the
// Householder QR factorization.
#pragma once

#include "jaxshim/kernels/scaling.h"

namespace JAXSHIM_BUILD {

// Returns the result of `sum = add(sum, i)` over [begin, end). With similar terms, the rounding
// errors of recursive summation all have the same sign. So a long sum is computed in short blocks,
// which Kahan's compensated summation combines.
// Invariant: the terms so far add up to `total` + `sum`, and between blocks `sum` is below an ulp.
template <class Team, class Sum, class Add>
JAXSHIM_INLINE Sum accumulate(Sum sum, Offset begin, Offset end, Add add) {
  constexpr int kBlockLength = 16;
  const bool is_long = Team::kMaxLength > 2 * kBlockLength && end - begin > 2 * kBlockLength;
  Sum total{};
  JAXSHIM_ROLLED for (; is_long && begin + kBlockLength < end; begin += kBlockLength) {
    for (Offset i = begin; i < begin + kBlockLength; ++i) sum = add(sum, i);
    const Sum rounded = total + sum;
    sum = sum - (rounded - total), total = rounded;
  }
  for (Offset i = begin; i < end; ++i) sum = add(sum, i);
  return is_long ? total + sum : sum;
}

// Like `accumulate`, for a sum that every thread needs. A team with columns in registers is bound
// by loads, so it divides the terms among its threads.
template <class Team, class Sum, class Add>
JAXSHIM_INLINE Sum accumulate_team_sum(Sum sum, Offset begin, Offset end, Add add) {
  if constexpr (Team::kColumnInRegisters) {
    return all_reduce_sum<Team>(sum, begin, end, add);
  } else {
    return accumulate<Team>(sum, begin, end, add);
  }
}

template <class Team, class Lane>
JAXSHIM_INLINE RealOf<Lane> add_magnitudes(RealOf<Lane> sum, Matrix<Lane> x, Offset begin,
                                           Offset end) {
  const auto add = [&](RealOf<Lane> partial, Offset i)
                       JAXSHIM_LAMBDA { return partial + magnitude(x(i, 0)); };
  if constexpr (Team::kColumnInRegisters) {
    sum = all_reduce_sum<Team>(sum, begin, end, add);
  } else {
    for (Offset i = begin; i < end; ++i) sum = add(sum, i);
  }
  return sum;
}

template <class Lane>
struct Reflector {
  Lane tau;
  RealOf<Lane> beta;
};

// Returns the reflector with Hᴴ x = (beta, 0, ...), for the first column of `x`, and overwrites
// that column below its first entry by v. The norm is computed after scaling, so it overflows only
// if beta does.
//
// A column no larger than `negligible` is treated as already annihilated. With repeated columns,
// each reflection leaves only the rounding error of the previous one, and would soon operate on
// subnormal numbers, on which some processors are a hundred times slower.
template <class Team, class Lane>
JAXSHIM_ROUTINE Reflector<Lane> make_reflector(Matrix<Lane> x, Offset length,
                                               RealOf<Lane> negligible) {
  using Real = RealOf<Lane>;
  const Lane head = x(0, 0);
  if (Team::kSize == 1 && length == 1 && !Traits<Lane>::is_complex)
    return {Lane{}, real_part(head)};
  const Real tail_norm = add_magnitudes<Team>(absolute(imaginary_part(head)), x, 1, length);
  const Real total = tail_norm + absolute(real_part(head));
  const auto is_identity = (tail_norm == 0) | (total <= negligible);
  // Most columns need no scaling, and then the code below has no data dependency on the sums above.
  const auto fits =
      (total == 0) | ((total >= Limits<Real>::low) & (total <= 1 / Limits<Real>::floor));
  Real size = make_constant<Real>(1), inverse_scale = size;
  if (any(!fits))
    size = fits ? size : clamp_power_of_two(total, Limits<Real>::tiny), inverse_scale = 1 / size;

  const Lane alpha = head * inverse_scale;
  const Real squares = accumulate_team_sum<Team>(
      squared_modulus(alpha), 1, length, [&](Real sum, Offset i) JAXSHIM_LAMBDA {
        return sum + squared_modulus(x(i, 0) * inverse_scale);
      });
  const Real minus_beta = copy_sign(square_root(squares), real_part(alpha));  // -beta
  const Lane pivot = alpha + from_real<Lane>(minus_beta);
  const Lane one = from_real<Lane>(make_constant<Real>(1));
  const Lane factor = select_if(is_identity, Lane{}, Divisor<Lane>(pivot).divide(one));
  const Lane tau =
      Traits<Lane>::from_parts(real_part(pivot) / minus_beta, imaginary_part(pivot) / minus_beta);

  Team::sync();
  parallel_for<Team>(1, length,
                     [&](Offset i) JAXSHIM_LAMBDA { x(i, 0) = x(i, 0) * inverse_scale * factor; });
  Team::sync();
  return {select_if(is_identity, Lane{}, tau), is_identity ? real_part(head) : -minus_beta * size};
}

// Returns `sum` + vᴴ c over rows [begin, end), for the strip of columns at `first`.
template <class Team, class Row, class Lane>
JAXSHIM_INLINE Row add_projection(Row sum, Matrix<Lane> v, Matrix<Lane> c, Offset begin, Offset end,
                                  Offset first) {
  return accumulate<Team>(sum, begin, end, [&](const Row& partial, Offset i) JAXSHIM_LAMBDA {
    return partial.subtract_scaled(-conjugate(v(i, 0)), Row::load(c, i, first));
  });
}

// Replaces c by `select_entry(c - tau v vᴴ c, c)`, entry by entry.
template <class Team, class Lane, class SelectEntry>
JAXSHIM_INLINE void reflect_strips(Matrix<Lane> v, Lane tau, Matrix<Lane> c, Offset m, Offset n,
                                   SelectEntry select_entry) {
  parallel_for_strips<Team, Lane>(n, [&](Offset first, auto zeros) JAXSHIM_LAMBDA {
    using Row = decltype(zeros);
    const Row top = Row::load(c, 0, first);
    const Row step = add_projection<Team>(top, v, c, 1, m, first).scale(tau);
    Row::generate([&](int k) JAXSHIM_LAMBDA {
      return select_entry(top.entries[k] - step.entries[k], top.entries[k]);
    }).store(c, 0, first);
    run_pipelined<Team>(
        1, m,
        [&](Offset i) JAXSHIM_LAMBDA {
          const Row old = Row::load(c, i, first), updated = old.subtract_scaled(v(i, 0), step);
          return Row::generate([&](int k) JAXSHIM_LAMBDA {
            return select_entry(updated.entries[k], old.entries[k]);
          });
        },
        [&](Offset i, const Row& row) JAXSHIM_LAMBDA { row.store(c, i, first); });
  });
}

// Replaces the m x n matrix c by (I - tau v vᴴ) c. v[0] is not read. As in LAPACK, a zero
// tau changes no bit.
template <class Team, class Lane>
JAXSHIM_ROUTINE void reflect(Matrix<Lane> v, Lane tau, Matrix<Lane> c, Offset m, Offset n) {
  const auto is_identity = magnitude(tau) == 0;
  if (!any(is_identity)) {
    reflect_strips<Team>(v, tau, c, m, n,
                         [](Lane updated, Lane) JAXSHIM_LAMBDA { return updated; });
  } else if (any(!is_identity)) {
    reflect_strips<Team>(v, tau, c, m, n, [&](Lane updated, Lane old) JAXSHIM_LAMBDA {
      return select_if(is_identity, old, updated);
    });
  }
  Team::sync();
}

// Annihilates the first column of the m x n matrix `a` below its top entry, and stores the
// reflector's vector there. Returns the reflector; the caller sets the top entry to beta.
template <class Team, class Lane>
JAXSHIM_INLINE Reflector<Lane> annihilate_column(Matrix<Lane> a, Offset m, Offset n,
                                                 RealOf<Lane> negligible) {
  const Reflector<Lane> reflector = make_reflector<Team>(a, m, negligible);
  reflect<Team>(a, conjugate(reflector.tau), a.slice(0, 1), m, n - 1);
  return reflector;
}

// Returns the threshold below which a reflector may neglect the first column of `a` past its
// `finished_rows`. It is both near underflow and far below the norm of the column.
template <class Team = SingleThread<1>, class Lane>
JAXSHIM_INLINE RealOf<Lane> compute_negligible_threshold(Matrix<Lane> a, Offset finished_rows) {
  using Real = RealOf<Lane>;
  constexpr auto kSquaredUlp = Limits<Real>::ulp * Limits<Real>::ulp;
  const Real near_underflow = make_constant<Real>(Limits<Real>::tiny / kSquaredUlp);
  const Real above = add_magnitudes<Team>(Real{}, a, 0, finished_rows);
  return above * kSquaredUlp < near_underflow ? above * kSquaredUlp : near_underflow;
}

// Unblocked Householder QR, of columns [begin, end). Invariant: columns before j hold R and the
// reflectors, and the others have been multiplied by the adjoints of those reflectors.
template <class Team, class Lane>
JAXSHIM_ROUTINE void factor_columns(Matrix<Lane> a, Offset m, Offset begin, Offset end, Lane* tau) {
  JAXSHIM_TEAM_LOOP for (Offset j = begin; j < m && j < end; ++j) {
    const Reflector<Lane> reflector = annihilate_column<Team>(
        a.slice(j, j), m - j, end - j, compute_negligible_threshold(a.slice(0, j), j));
    if (Team::get_thread_rank() == 0)
      a(j, j) = from_real<Lane>(reflector.beta), tau[j] = reflector.tau;
  }
  Team::sync();
}

template <class Team, class Lane>
JAXSHIM_INLINE void factor_qr(Matrix<Lane> a, Offset m, Offset n, Lane* tau) {
  if constexpr (Team::kColumnInRegisters) {
    Team::factor_qr(a, m, n, tau);
  } else {
    factor_columns<Team>(a, m, 0, n, tau);
  }
}

// Columns [begin, end) of the product of the reflectors from `begin` to k, by backward
// accumulation. Invariant: columns after j hold those of the product of the reflectors after j.
template <class Team, class Lane>
JAXSHIM_ROUTINE void form_columns(Matrix<Lane> reflectors, const Lane* tau, Offset k,
                                  Matrix<Lane> q, Offset m, Offset begin, Offset end) {
  const Lane one = from_real<Lane>(make_constant<RealOf<Lane>>(1));
  parallel_for<Team>(k > begin ? k : begin, end, [&](Offset j) JAXSHIM_LAMBDA {
    for (Offset i = 0; i < m; ++i) q(i, j) = i == j ? one : Lane{};
  });
  Team::sync();
  JAXSHIM_TEAM_LOOP for (Offset j = (k < end ? k : end) - 1; j >= begin; --j) {
    const Lane factor = tau[j];
    reflect<Team>(reflectors.slice(j, j), factor, q.slice(j, j + 1), m - j, end - j - 1);
    parallel_for<Team>(0, m, [&](Offset i) JAXSHIM_LAMBDA {
      q(i, j) = i < j ? Lane{} : i == j ? one - factor : reflectors(i, j) * -factor;
    });
    Team::sync();
  }
}

// Sets `q` to the first n columns of the product of k reflectors. `q` may alias `reflectors`, or
// start one column to its right.
template <class Team, class Lane>
JAXSHIM_INLINE void form_q(Matrix<Lane> reflectors, const Lane* tau, Offset k, Matrix<Lane> q,
                           Offset m, Offset n) {
  if constexpr (Team::kColumnInRegisters) {
    Team::form_q(reflectors, tau, k, q, m, n);
  } else {
    form_columns<Team>(reflectors, tau, k, q, m, 0, n);
  }
}

// Sets `q` to the n x n product of n - 1 reflectors that start one row below the diagonal.
template <class Team, class Lane>
JAXSHIM_INLINE void form_bordered_q(Matrix<Lane> reflectors, const Lane* tau, Matrix<Lane> q,
                                    Offset n) {
  form_q<Team>(reflectors.slice(1, 0), tau, n - 1, q.slice(1, 1), n - 1, n - 1);
  parallel_for<Team>(0, n, [&](Offset i) JAXSHIM_LAMBDA {
    q(i, 0) = q(0, i) = i == 0 ? from_real<Lane>(make_constant<RealOf<Lane>>(1)) : Lane{};
  });
  Team::sync();
}

}  // namespace JAXSHIM_BUILD
