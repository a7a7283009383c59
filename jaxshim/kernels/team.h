// Parallel loops and reductions over the threads of a team. A team is a type with the interface of
// `SingleThread`. When a routine returns, its writes are visible to the whole team.
#pragma once

#include "jaxshim/kernels/matrix.h"

namespace JAXSHIM_BUILD {

template <int StripWidth>
struct SingleThread {
  static constexpr int kSize = 1;
  static constexpr int kStripWidth = StripWidth;  // columns per thread per iteration
  static constexpr int kLookahead = 1;            // rows loaded before the first store
  static constexpr int kMaxLength = 0x7fffffff;   // upper bound on rows and columns
  // Whether a sweep applies each rotation to the vectors immediately, while it computes the next.
  static constexpr bool kRotatesInSweep = false;
  // Whether threads keep entries in registers. Such a team has its own versions of some routines.
  static constexpr bool kColumnInRegisters = false, kTileInRegisters = false;
  static JAXSHIM_INLINE int get_thread_rank() { return 0; }
  static JAXSHIM_INLINE void sync() {}
  // Returns whether `mask` is set in any thread of any of the teams that run in lockstep.
  template <class Mask>
  static JAXSHIM_INLINE bool vote_any(Mask mask) {
    return any(mask);
  }
};

template <class Team, class Body>
JAXSHIM_INLINE void parallel_for(Offset begin, Offset end, Body body) {
  if constexpr (Team::kSize > 1) {
    JAXSHIM_ROLLED for (Offset i = begin + Team::get_thread_rank(); i < end; i += Team::kSize)
        body(i);
  } else {
    for (Offset i = begin; i < end; ++i) body(i);
  }
}

// Partitions the first n columns of `x` among the threads, and calls `body(columns, count)` on
// each.
template <class Team, class Lane, class Body>
JAXSHIM_INLINE void parallel_for_columns(Matrix<Lane> x, Offset n, Body body) {
  if constexpr (Team::kSize > 1) {
    parallel_for<Team>(0, n, [&](Offset j) JAXSHIM_LAMBDA { body(x.slice(0, j), 1); });
  } else {
    body(x, n);
  }
  Team::sync();
}

// Calls `merge(get_partner_value)` once per butterfly stage, where `get_partner_value(x)` returns
// the partner thread's x. The team must be no larger than a warp.
template <class Team, class Merge>
JAXSHIM_INLINE void butterfly_all_reduce(Merge merge) {
  if constexpr (Team::kSize > 1) {
    JAXSHIM_UNROLL for (int distance = Team::kSize / 2; distance > 0; distance /= 2) {
      merge([&](auto x) JAXSHIM_LAMBDA { return Team::shuffle_xor(x, distance); });
    }
  }
}

// Returns to every thread `sum` plus the terms that `add(partial, i)` adds over [begin, end). Each
// thread accumulates a part of the range.
template <class Team, class Sum, class Add>
JAXSHIM_INLINE Sum all_reduce_sum(Sum sum, Offset begin, Offset end, Add add) {
  Sum part{};
  parallel_for<Team>(begin, end, [&](Offset i) JAXSHIM_LAMBDA { part = add(part, i); });
  butterfly_all_reduce<Team>([&](auto get_partner_value)
                                 JAXSHIM_LAMBDA { part += get_partner_value(part); });
  return sum + part;
}

// Fills the m x n matrix `a` with NaN in the lanes where `has_failed` is set.
template <class Team, class Mask, class Lane>
JAXSHIM_INLINE void fill_nan_on_failure(Mask has_failed, Matrix<Lane> a, Offset m, Offset n) {
  if (any(has_failed)) {
    parallel_for<Team>(0, m, [&](Offset i) JAXSHIM_LAMBDA {
      JAXSHIM_ROLLED for (Offset j = 0; j < n; ++j) {
        a(i, j) = select_if(has_failed, make_nan<Lane>(), a(i, j));
      }
    });
  }
  Team::sync();
}

// One thread's entries of a row, in registers: `Width` entries, `Step` columns apart.
template <class Lane, int Width, int Step>
struct Strip {
  Lane entries[Width];

  template <class Entry>
  static JAXSHIM_INLINE Strip generate(Entry entry) {
    Strip strip;
    JAXSHIM_UNROLL for (int k = 0; k < Width; ++k) strip.entries[k] = entry(k);
    return strip;
  }
  static JAXSHIM_INLINE Strip load(Matrix<Lane> a, Offset i, Offset first) {
    return generate([&](int k) JAXSHIM_LAMBDA { return a(i, first + k * Step); });
  }
  JAXSHIM_INLINE void store(Matrix<Lane> a, Offset i, Offset first) const {
    JAXSHIM_UNROLL for (int k = 0; k < Width; ++k) a(i, first + k * Step) = entries[k];
  }
  JAXSHIM_INLINE Strip operator+(const Strip& other) const {
    return generate([&](int k) JAXSHIM_LAMBDA { return entries[k] + other.entries[k]; });
  }
  JAXSHIM_INLINE Strip operator-(const Strip& other) const {
    return generate([&](int k) JAXSHIM_LAMBDA { return entries[k] - other.entries[k]; });
  }
  JAXSHIM_INLINE Strip scale(Lane factor) const {
    return generate([&](int k) JAXSHIM_LAMBDA { return entries[k] * factor; });
  }
  JAXSHIM_INLINE Strip subtract_scaled(Lane factor, const Strip& other) const {
    return generate([&](int k) JAXSHIM_LAMBDA {
      return multiply_subtract(entries[k], factor, other.entries[k]);
    });
  }
};

// Partitions `columns` columns into strips, and calls `body(first, strip)` on each. `strip` is all
// zeros, and carries the strip's type.
template <class Team, class Lane, class Body>
JAXSHIM_INLINE void parallel_for_strips(Offset columns, Body body) {
  constexpr int kSpan = Team::kStripWidth * Team::kSize;
  Offset begin = 0;
  if constexpr (Team::kStripWidth > 1) {
    JAXSHIM_ROLLED for (; begin + kSpan <= columns; begin += kSpan) {
      body(begin + Team::get_thread_rank(), Strip<Lane, Team::kStripWidth, Team::kSize>{});
    }
  }
  parallel_for<Team>(begin, columns,
                     [&](Offset first) JAXSHIM_LAMBDA { body(first, Strip<Lane, 1, 1>{}); });
}

// Calls `write(i, read(i))` in order, with the reads software-pipelined. A GPU thread would
// otherwise stall on every load, since the compiler cannot prove that the preceding store does not
// alias it.
template <class Team, class Read, class Write>
JAXSHIM_INLINE void run_pipelined(Offset begin, Offset end, Read read, Write write) {
  if constexpr (Team::kLookahead > 1) {
    JAXSHIM_ROLLED for (; begin + Team::kLookahead <= end; begin += Team::kLookahead) {
      decltype(read(begin)) prefetched[Team::kLookahead];
      JAXSHIM_UNROLL for (int i = 0; i < Team::kLookahead; ++i) prefetched[i] = read(begin + i);
      JAXSHIM_UNROLL for (int i = 0; i < Team::kLookahead; ++i) write(begin + i, prefetched[i]);
    }
    JAXSHIM_ROLLED for (; begin < end; ++begin) write(begin, read(begin));
  } else {
    for (; begin < end; ++begin) write(begin, read(begin));
  }
}

}  // namespace JAXSHIM_BUILD
