// Row and column swaps that differ between lanes. Each index that some lane selected takes one
// masked pass. The threads of a team divide each pass, and the caller supplies the barriers.
#pragma once

#include "jaxshim/kernels/conventions.h"
#include "jaxshim/kernels/scaling.h"

namespace JAXSHIM_BUILD {

template <class Lane>
JAXSHIM_INLINE Lane make_one() {
  return from_real<Lane>(make_constant<RealOf<Lane>>(1));
}

template <class Team = SingleThread<1>, class Mask, class Lane>
JAXSHIM_INLINE void swap_rows(Mask mask, Matrix<Lane> a, Offset i, Offset j, Offset n) {
  parallel_for<Team>(0, n, [&](Offset c) JAXSHIM_LAMBDA { exchange_if(mask, a(i, c), a(j, c)); });
}

// Calls `body(i, mask)` for each i in [begin, end) that equals `selection` in some lane.
template <class Lane, class Body>
JAXSHIM_INLINE void for_each_selected_index(IndexOf<Lane> selection, Offset begin, Offset end,
                                            Body body) {
  if constexpr (kWidth<Lane> == 1) {
    if (begin <= selection && selection < end) body(selection, true);
  } else {
    for (Offset i = begin; i < end; ++i) {
      if (const auto mask = selection == make_index<Lane>(i); any(mask)) body(i, mask);
    }
  }
}

// The maximum of `size(i)` over a non-empty range, and the first index that attains it.
template <class Lane, class Team = SingleThread<1>>
struct ArgMax {
  RealOf<Lane> value;
  IndexOf<Lane> index;

  template <class Size>
  JAXSHIM_INLINE ArgMax(Offset begin, Offset end, Size size)
      : value(size(begin)), index(make_index<Lane>(begin)) {
    parallel_for<Team>(begin + 1, end, [&](Offset i) JAXSHIM_LAMBDA {
      const RealOf<Lane> candidate = size(i);
      index = candidate > value ? make_index<Lane>(i) : index;
      value = select_max(value, candidate);
    });
    butterfly_all_reduce<Team>([&](auto get_partner_value) JAXSHIM_LAMBDA {
      const auto candidate = get_partner_value(value);
      const auto candidate_index = get_partner_value(index);
      index = (candidate > value) | ((candidate == value) & (candidate_index < index))
                  ? candidate_index
                  : index;
      value = select_max(value, candidate);
    });
  }
};

// Maps an entry of one triangle to the corresponding entry of the other.
struct Mirror {
  bool is_hermitian;

  template <class Lane>
  JAXSHIM_INLINE Lane operator()(Lane x) const {
    return is_hermitian ? conjugate(x) : x;
  }
  template <class Lane>
  JAXSHIM_INLINE Lane project_diagonal(Lane x) const {
    return is_hermitian ? from_real<Lane>(real_part(x)) : x;
  }
};

// Swaps rows and columns j < i of the lower triangle of `a`, from column `first` on.
template <class Team, class Mask, class Lane>
JAXSHIM_INLINE void swap_symmetrically(Mask mask, Matrix<Lane> a, Offset n, Offset first, Offset j,
                                       Offset i, Mirror mirror) {
  swap_rows<Team>(mask, a.slice(0, first), j, i, j - first);
  parallel_for<Team>(j + 1, i, [&](Offset c) JAXSHIM_LAMBDA {
    const Lane old = a(c, j);
    a(c, j) = select_if(mask, mirror(a(i, c)), old),
         a(i, c) = select_if(mask, mirror(old), a(i, c));
  });
  swap_rows<Team>(mask, a.transposed().slice(0, i + 1), j, i, n - i - 1);
  if (Team::get_thread_rank() > 0) return;
  exchange_if(mask, a(j, j), a(i, i));
  a(i, j) = select_if(mask, mirror(a(i, j)), a(i, j));
}

template <class Team, class Lane>
JAXSHIM_INLINE void conjugate_in_place(Matrix<Lane> a, Offset m, Offset n) {
  parallel_for<Team>(0, Traits<Lane>::is_complex ? m : 0, [&](Offset i) JAXSHIM_LAMBDA {
    for (Offset j = 0; j < n; ++j) a(i, j) = conjugate(a(i, j));
  });
}

template <class Team, class Lane>
JAXSHIM_INLINE void clear_above_diagonal(Matrix<Lane> a, Offset n) {
  parallel_for<Team>(0, n, [&](Offset i) JAXSHIM_LAMBDA {
    for (Offset j = i + 1; j < n; ++j) a(i, j) = Lane{};
  });
}

}  // namespace JAXSHIM_BUILD
