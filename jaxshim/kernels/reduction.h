// Unblocked Householder reductions to Hessenberg form and to real tridiagonal form.
// Invariant: the input is Q C Qᴴ, where Q is the product of the reflectors so far, and C is the
// current matrix with the stored reflectors read as zeros.
#pragma once

#include "jaxshim/kernels/householder.h"

namespace JAXSHIM_BUILD {

template <class Team, class Lane>
JAXSHIM_INLINE void conjugate_reflector(Matrix<Lane> v, Offset length) {
  if constexpr (Traits<Lane>::is_complex) {
    parallel_for<Team>(1, length, [&](Offset i) JAXSHIM_LAMBDA { v(i, 0) = conjugate(v(i, 0)); });
    Team::sync();
  }
}

// Overwrites `a` and `tau` by the results of LAPACK's gehrd.
template <class Team, class Lane>
JAXSHIM_ROUTINE void reduce_to_hessenberg(Matrix<Lane> a, Offset n, Lane* tau) {
  JAXSHIM_TEAM_LOOP for (Offset j = 0; j + 1 < n; ++j) {
    const Matrix<Lane> v = a.slice(j + 1, j);
    const Offset length = n - j - 1;
    const Reflector<Lane> reflector = annihilate_column<Team>(
        v, length, n - j, compute_negligible_threshold(a.slice(0, j), j + 1));
    // The transpose of C H is Hᵀ Cᵀ, and Hᵀ is the reflector of the conjugate vector.
    conjugate_reflector<Team>(v, length);
    reflect<Team>(v, reflector.tau, a.slice(0, j + 1).transposed(), length, n);
    conjugate_reflector<Team>(v, length);
    if (Team::get_thread_rank() == 0)
      v(0, 0) = from_real<Lane>(reflector.beta), tau[j] = reflector.tau;
  }
  Team::sync();
}

// Fills in the upper triangle from the lower one, and makes the diagonal real.
template <class Team, class Lane>
JAXSHIM_INLINE void mirror_lower_triangle(Matrix<Lane> a, Offset n) {
  parallel_for<Team>(0, n, [&](Offset j) JAXSHIM_LAMBDA {
    a(j, j) = from_real<Lane>(real_part(a(j, j)));
    for (Offset i = j + 1; i < n; ++i) a(j, i) = conjugate(a(i, j));
  });
  Team::sync();
}

// Replaces the Hermitian n x n matrix c by Hᴴ c H = c - v wᴴ - w vᴴ. Here v[0] is read,
// and the first row of `w` is scratch, for wᴴ.
template <class Team, class Lane>
JAXSHIM_INLINE void reflect_both_sides(Matrix<Lane> v, Lane tau, Matrix<Lane> w, Matrix<Lane> c,
                                       Offset n) {
  parallel_for_strips<Team, Lane>(n, [&](Offset first, auto zeros) JAXSHIM_LAMBDA {
    add_projection<Team>(zeros, v, c, 0, n, first).scale(conjugate(tau)).store(w, 0, first);
  });
  Team::sync();
  Lane inner_product{};
  for (Offset i = 0; i < n; ++i) inner_product = multiply_subtract(inner_product, w(0, i), v(i, 0));
  const RealOf<Lane> correction = real_part(inner_product * tau) / 2;
  Team::sync();
  parallel_for<Team>(
      0, n, [&](Offset i) JAXSHIM_LAMBDA { w(0, i) = w(0, i) + conjugate(v(i, 0)) * correction; });
  Team::sync();

  parallel_for_strips<Team, Lane>(n, [&](Offset first, auto zeros) JAXSHIM_LAMBDA {
    using Row = decltype(zeros);
    const Row w_row = Row::load(w, 0, first), v_part = Row::load(v.transposed(), 0, first);
    const Row v_row =
        Row::generate([&](int k) JAXSHIM_LAMBDA { return conjugate(v_part.entries[k]); });
    run_pipelined<Team>(
        0, n,
        [&](Offset i) JAXSHIM_LAMBDA {
          return Row::load(c, i, first)
              .subtract_scaled(v(i, 0), w_row)
              .subtract_scaled(conjugate(w(0, i)), v_row);
        },
        [&](Offset i, const Row& row) JAXSHIM_LAMBDA { row.store(c, i, first); });
  });
  Team::sync();
}

// Reduces `a`, which must have both triangles filled, to the diagonal `d` and the off-diagonal `e`.
// The reflectors are stored below its diagonal.
template <class Team, class Lane>
JAXSHIM_ROUTINE void tridiagonalize(Matrix<Lane> a, Offset n, RealOf<Lane> negligible,
                                    RealOf<Lane>* d, RealOf<Lane>* e, Lane* tau) {
  if constexpr (Team::kColumnInRegisters && Team::kTileInRegisters) {
    Team::tridiagonalize(a, n, negligible, d, e, tau);
  } else {
    JAXSHIM_TEAM_LOOP for (Offset j = 0; j + 1 < n; ++j) {
      const Matrix<Lane> v = a.slice(j + 1, j);
      const Reflector<Lane> reflector = make_reflector<Team>(v, n - j - 1, negligible);
      if (Team::get_thread_rank() == 0) {
        d[j] = real_part(a(j, j)), e[j] = reflector.beta, tau[j] = reflector.tau;
        v(0, 0) = from_real<Lane>(make_constant<RealOf<Lane>>(1));
      }
      Team::sync();
      reflect_both_sides<Team>(v, reflector.tau, a.slice(j, j + 1), a.slice(j + 1, j + 1),
                               n - j - 1);
    }
  }
  if (Team::get_thread_rank() == 0)
    d[n - 1] = real_part(a(n - 1, n - 1)), e[n - 1] = RealOf<Lane>{};
  Team::sync();
}

// Computes the results of LAPACK's sytrd, but overwrites the other triangle. `e` has n entries.
// LAPACK reduces an upper triangle from its last column, which equals reducing a lower triangle
// with both axes reversed.
template <class Team, class Lane>
JAXSHIM_INLINE void reduce_to_tridiagonal(Matrix<Lane> a, Offset n, bool lower, RealOf<Lane>* d,
                                          RealOf<Lane>* e, Lane* tau) {
  const Matrix<Lane> c = lower ? a : a.flip_axes(n);
  mirror_lower_triangle<Team>(c, n);
  // The minimum over the input's columns.
  RealOf<Lane> negligible = compute_negligible_threshold(c, 1);
  for (Offset j = 1; j < n; ++j) {
    const RealOf<Lane> column_threshold = compute_negligible_threshold(c.slice(j, j), 1);
    negligible = column_threshold < negligible ? column_threshold : negligible;
  }
  Team::sync();
  tridiagonalize<Team>(c, n, negligible, d, e, tau);
  parallel_for<Team>(0, n, [&](Offset j) JAXSHIM_LAMBDA {
    c(j, j) = from_real<Lane>(d[j]);
    if (j + 1 < n) c(j + 1, j) = from_real<Lane>(e[j]);
  });
  Team::sync();
  if (lower) return;
  const auto reverse = [](auto* x, Offset length) JAXSHIM_LAMBDA {
    parallel_for<Team>(0, length / 2, [&](Offset i) JAXSHIM_LAMBDA {
      const auto first = x[i];
      x[i] = x[length - 1 - i], x[length - 1 - i] = first;
    });
  };
  reverse(d, n), reverse(e, n - 1), reverse(tau, n - 1);
  Team::sync();
}

}  // namespace JAXSHIM_BUILD
