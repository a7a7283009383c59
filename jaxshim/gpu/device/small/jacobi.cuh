// eigh and SVD by the two-sided Jacobi method, in Brent and Luk's parallel ordering. It needs far
// more arithmetic than the QR iteration, but runs on a whole block, whereas bulge chasing is
// serial. So it is faster when there are too few matrices to saturate the device.
// Invariant: the scaled input equals Q B Pᵀ, with Q and P unitary. For eigh, Pᵀ is Qᴴ.
#pragma once

#include "jaxshim/gpu/device/common.cuh"
// After common.cuh, which supplies what these build on.
#include "jaxshim/kernels/eigh.h"
#include "jaxshim/kernels/svd.h"

namespace gpu {

constexpr int kJacobiSweeps = 100;  // fewer than ten are typical

// The matrix [[a, b], [c, d]].
template <class T>
struct TwoByTwo {
  T a, b, c, d;

  JAXSHIM_INLINE TwoByTwo adjoint() const {
    return {conjugate(a), conjugate(c), conjugate(b), conjugate(d)};
  }
  JAXSHIM_INLINE TwoByTwo operator*(RealOf<T> x) const { return {a * x, b * x, c * x, d * x}; }
  JAXSHIM_INLINE TwoByTwo operator*(const TwoByTwo& x) const {
    return {a * x.a + b * x.c, a * x.b + b * x.d, c * x.a + d * x.c, c * x.b + d * x.d};
  }
};

// The matrix [[cosine, -conj(sine)], [sine, cosine]], by default the identity. It stores 1 -
// cosine, as in Rutishauser's method, since the rounding errors of cosines accumulate over many
// small rotations.
template <class T>
struct alignas(sizeof(T) == 4 ? 8 : 16) PlaneRotation {
  RealOf<T> versine;
  T sine;

  static JAXSHIM_INLINE PlaneRotation from_cosine_sine(RealOf<T> cosine, T sine) {
    return {squared_modulus(sine) / (1 + cosine), sine};
  }
  JAXSHIM_INLINE PlaneRotation conjugate_entries() const { return {versine, conjugate(sine)}; }
  // Replaces the row [x, y] by its product with this matrix.
  JAXSHIM_INLINE void rotate(T& x, T& y) const {
    const T first = x + (y * sine - x * versine);
    y = y - (x * conjugate(sine) + y * versine), x = first;
  }
};

// A rotation that may be preceded by a swap, and so covers every angle.
template <class T>
struct SwappingRotation {
  PlaneRotation<T> rotation;
  bool exchanges;

  JAXSHIM_INLINE SwappingRotation conjugate_entries() const {
    return {rotation.conjugate_entries(), exchanges};
  }
  JAXSHIM_INLINE void rotate(T& x, T& y) const {
    exchange_if(exchanges, x, y), rotation.rotate(x, y);
  }
};

struct Pair {
  int p, q;
};

// Returns a pair of the round-robin ordering, in which every two of `size` indices, an even number,
// are paired once in `size` - 1 rounds. The last index is always in pair 0.
JAXSHIM_INLINE Pair get_round_robin_pair(int size, int round, int pair_index) {
  const int last = size - 1;
  return {round + pair_index - (round + pair_index >= last ? last : 0),
          pair_index == 0 ? last : round - pair_index + (round < pair_index ? last : 0)};
}

// Returns x / |x|, or 1 if `x` is zero.
template <class T>
JAXSHIM_INLINE T compute_unit_phase(T x) {
  if constexpr (Traits<T>::is_complex) {
    x = x * (1 / clamp_power_of_two(magnitude(x), Limits<RealOf<T>>::tiny));
    return magnitude(x) == 0 ? from_real<T>(1) : x * reciprocal_root(squared_modulus(x));
  } else {
    return copy_sign(T(1), x);
  }
}

// Returns the smallest rotation J for which Jᴴ h J is diagonal, by the half-angle formulas.
template <class T>
JAXSHIM_INLINE PlaneRotation<T> compute_jacobi_rotation(const TwoByTwo<T>& h) {
  using Real = RealOf<T>;
  const Real gap = real_part(h.a) - real_part(h.d);
  const T twice_off_diagonal = h.c + conjugate(h.b);
  const Real squares = multiply_add(gap, gap, squared_modulus(twice_off_diagonal));
  if (squares < Limits<Real>::tiny) return {};
  const Real half = reciprocal_root(squares) / 2;
  const Real squared_cosine = multiply_add(absolute(gap), half, Real(0.5));
  const Real secant = reciprocal_root(squared_cosine);
  return PlaneRotation<T>::from_cosine_sine(squared_cosine * secant,
                                            twice_off_diagonal * (copy_sign(half, gap) * secant));
}

// Returns the unitary W for which Wᴴ m is diagonal, where the columns of `m` are orthogonal. It is
// computed from the longer column, so that a small row gives a small angle with full relative
// accuracy.
template <class T>
JAXSHIM_INLINE SwappingRotation<T> compute_left_rotation(const TwoByTwo<T>& m) {
  const bool first_is_longer =
      squared_modulus(m.a) + squared_modulus(m.c) >= squared_modulus(m.b) + squared_modulus(m.d);
  const T x = first_is_longer ? m.a : conjugate(m.d), y = first_is_longer ? m.c : -conjugate(m.b);
  const bool exchanges = squared_modulus(y) > squared_modulus(x);
  const T pivot = exchanges ? y : x;
  const RealOf<T> square = squared_modulus(pivot);
  const RealOf<T> scale = reciprocal_root(square * (squared_modulus(x) + squared_modulus(y)));
  return {PlaneRotation<T>::from_cosine_sine(square * scale,
                                             (exchanges ? x : y) * conjugate(pivot) * scale),
          exchanges};
}

// The tolerance is relative to the geometric mean of the diagonal, so small values stay accurate.
template <class T>
JAXSHIM_INLINE bool is_diagonal(const TwoByTwo<T>& m) {
  using Range = Limits<RealOf<T>>;
  const RealOf<T> off_diagonal = magnitude(m.b) + magnitude(m.c), tolerance = 4 * Range::ulp;
  return off_diagonal * off_diagonal <=
         magnitude(m.a) * magnitude(m.d) * (tolerance * tolerance) + Range::floor * Range::floor;
}

// Replaces the first n vectors, a pair at a time, by their product with `get_rotation(pair_index)`.
template <class Team, class T, class GetRotation>
JAXSHIM_INLINE void rotate_vectors(Vectors<T> vectors, int n, int round, GetRotation get_rotation) {
  const int pair_count = (n + 1) / 2, length = max(vectors.length, 1);
  parallel_for<Team>(0, pair_count * vectors.length, [&](unsigned task) {
    const Pair pair = get_round_robin_pair(2 * pair_count, round, task / length);
    if (n % 2 == 1 && pair.q == n) return;
    T& first = vectors.columns(task % length, pair.p);
    T& second = vectors.columns(task % length, pair.q);
    T x = first, y = second;
    get_rotation(task / length).rotate(x, y);
    first = x, second = y;
  });
}

// The threads of a block other than its first warp.
template <class Team>
struct WorkerWarps {
  static constexpr int kSize = Team::kSize - kWarp;
  static JAXSHIM_INLINE int get_thread_rank() { return Team::get_thread_rank() - kWarp; }
};

// Returns the view of B within `scratch`.
template <class T>
JAXSHIM_INLINE Matrix<T> get_jacobi_matrix(T* scratch, int n) {
  return {scratch, n + n % 2, 1};
}

// The team is a whole block. `scratch` has `count_jacobi_entries` entries, and is aligned for a
// `PlaneRotation`. If B is Hermitian, both sides use the same rotation, and only its lower triangle
// is stored.
// B's rows and columns shift back by one index in each round, so each pair always reads the indices
// of its first round, and no thread recomputes addresses. A full sweep restores the original order.
template <class Team, class T, bool IsHermitian, int N>
class Jacobi {
  using JacobiRotation = PlaneRotation<T>;
  static constexpr int kPairs = (N + 1) / 2, kSize = 2 * kPairs, kRounds = kSize - 1;
  // A task is the 2 x 2 block of two pairs. If B is Hermitian, task (i, j) also covers (j, i).
  static constexpr int kTasks = IsHermitian ? kPairs * (kPairs + 1) / 2 : kPairs * kPairs;
  static constexpr int kTasksPerThread = (kTasks + Team::kSize - 1) / Team::kSize;
  static_assert(N <= Team::kSize);
  static_assert(kSize * kSize * sizeof(T) + kPairs * (2 * sizeof(JacobiRotation) +
                                                      !IsHermitian * sizeof(SwappingRotation<T>)) <=
                count_jacobi_entries(N, IsHermitian) * sizeof(T));

 public:
  JAXSHIM_INLINE explicit Jacobi(T* scratch)
      : b_(get_jacobi_matrix(scratch, N)),
        right_rotations_(reinterpret_cast<JacobiRotation*>(scratch + kSize * kSize)),
        left_rotations_(reinterpret_cast<SwappingRotation<T>*>(right_rotations_ + 2 * kPairs)) {}

  // Copies `a`, or its upper triangle, to B, which it may alias. An odd size is padded with zeros.
  JAXSHIM_INLINE void load_matrix(Matrix<T> a, bool upper_only) const {
    parallel_for<Team>(0, kSize * kSize, [&](int e) {
      const int i = e / kSize, j = e % kSize;
      b_(i, j) = i < N && j < N && (i <= j || !upper_only) ? a(i, j) : T{};
    });
    Team::sync();
  }

  // Returns 0 once B is diagonal, or N after kJacobiSweeps. One warp takes long to compute a
  // round's rotations, so meanwhile the others call `apply_right(round, rotations)` with the right
  // rotations of the previous round.
  template <class ApplyRight>
  JAXSHIM_INLINE int run_sweeps(Vectors<T> q, ApplyRight apply_right) const {
    int round = 0;
    JAXSHIM_ROLLED for (int step = 0;; ++step) {
      JacobiRotation* const right_rotations = right_rotations_ + step % 2 * kPairs;
      TwoByTwo<T> parts[kTasksPerThread]{};
      for_each_task([&](int k, int i, int j) {
        parts[k] = load(get_first_round_pair(i), get_first_round_pair(j));
      });
      if (Team::get_thread_rank() < kPairs)
        compute_rotations(parts[0], Team::get_thread_rank(), right_rotations);
      if (step > 0)
        apply_right((round > 0 ? round : kRounds) - 1, right_rotations_ + (step + 1) % 2 * kPairs);
      if (round == 0 && !any_in_block(has_off_diagonal())) return 0;
      Team::sync();
      if (step == kJacobiSweeps * kRounds) return N;

      for_each_task([&](int k, int i, int j) {
        if constexpr (IsHermitian) {
          rotate_and_permute(parts[k], i, j, right_rotations[i], right_rotations[j]);
        } else {
          rotate_and_permute(parts[k], i, j, left_rotations_[i], right_rotations[j]);
        }
      });
      rotate_vectors<Team>(q, N, round,
                           [&](int pair_index) { return left_rotations_[pair_index]; });
      Team::sync();
      round = round + 1 < kRounds ? round + 1 : 0;
    }
  }

  // Rotates one row of the vectors. Its entries shift as B's columns do, so it can stay in
  // registers.
  static JAXSHIM_INLINE void rotate_row(T (&row)[kSize], const JacobiRotation* rotations) {
    T moved[kSize];
    JAXSHIM_UNROLL for (int pair_index = 0; pair_index < kPairs; ++pair_index) {
      const Pair from = get_first_round_pair(pair_index), to = get_last_round_pair(pair_index);
      moved[to.p] = row[from.p], moved[to.q] = row[from.q];
      rotations[pair_index].rotate(moved[to.p], moved[to.q]);
    }
    JAXSHIM_UNROLL for (int j = 0; j < kSize; ++j) row[j] = moved[j];
  }

 private:
  static JAXSHIM_INLINE Pair get_first_round_pair(int pair_index) {
    return get_round_robin_pair(kSize, 0, pair_index);
  }
  static JAXSHIM_INLINE Pair get_last_round_pair(int pair_index) {
    return get_round_robin_pair(kSize, kRounds - 1, pair_index);
  }

  // Calls `body(k, i, j)` for this thread's k-th task. A warp follows a diagonal, which avoids bank
  // conflicts, and the main diagonal comes first.
  template <class Body>
  static JAXSHIM_INLINE void for_each_task(Body body) {
    JAXSHIM_UNROLL for (int k = 0; k < kTasksPerThread; ++k) {
      const unsigned task = k * Team::kSize + Team::get_thread_rank();
      if (task < kTasks) body(k, (task % kPairs + task / kPairs) % kPairs, task % kPairs);
    }
  }

  JAXSHIM_INLINE T& get_stored_entry(int i, int j) const {
    return IsHermitian ? b_(max(i, j), min(i, j)) : b_(i, j);
  }
  JAXSHIM_INLINE T load(int i, int j) const {
    return IsHermitian && i < j ? conjugate(get_stored_entry(i, j)) : get_stored_entry(i, j);
  }
  JAXSHIM_INLINE void store(int i, int j, T x) const {
    get_stored_entry(i, j) = IsHermitian && i < j ? conjugate(x) : x;
  }
  JAXSHIM_INLINE TwoByTwo<T> load(Pair rows, Pair columns) const {
    return {load(rows.p, columns.p), load(rows.p, columns.q), load(rows.q, columns.p),
            load(rows.q, columns.q)};
  }

  JAXSHIM_INLINE bool has_off_diagonal() const {
    bool found = false;
    parallel_for<Team>(0, kRounds * kPairs, [&](unsigned task) {
      const Pair pair = get_round_robin_pair(kSize, task / kPairs, task % kPairs);
      found |= !is_diagonal(load(pair, pair));
    });
    return found;
  }

  // Stores the rotations for which leftᴴ m right is diagonal, where `m` is the block of
  // `pair_index`.
  JAXSHIM_INLINE void compute_rotations(const TwoByTwo<T>& m, int pair_index,
                                        JacobiRotation* right_rotations) const {
    if (is_diagonal(m)) {
      right_rotations[pair_index] = {};
      if constexpr (!IsHermitian) left_rotations_[pair_index] = {};
    } else if constexpr (IsHermitian) {
      right_rotations[pair_index] = compute_jacobi_rotation(m);
    } else {
      const RealOf<T> size = magnitude(m.a) + magnitude(m.b) + magnitude(m.c) + magnitude(m.d);
      TwoByTwo<T> unit = m * (1 / floor_power_of_two(size));  // so that fourth powers are in range
      const JacobiRotation right = compute_jacobi_rotation(unit.adjoint() * unit);
      right.rotate(unit.a, unit.b), right.rotate(unit.c, unit.d);
      left_rotations_[pair_index] = compute_left_rotation(unit),
      right_rotations[pair_index] = right;
    }
  }

  template <class Left>
  JAXSHIM_INLINE void rotate_and_permute(TwoByTwo<T> m, int i, int j, Left left,
                                         JacobiRotation right) const {
    const Pair rows = get_last_round_pair(i), columns = get_last_round_pair(j);
    left = left.conjugate_entries();
    left.rotate(m.a, m.c), left.rotate(m.b, m.d), right.rotate(m.a, m.b), right.rotate(m.c, m.d);
    store(rows.p, columns.p, m.a), store(rows.p, columns.q, i == j ? T{} : m.b);
    store(rows.q, columns.q, m.d), store(rows.q, columns.p, i == j ? T{} : m.c);
  }

  Matrix<T> b_;
  JacobiRotation* right_rotations_;  // double-buffered across rounds
  SwappingRotation<T>* left_rotations_;
};

// Like `eigh`, on the matrix at `get_jacobi_matrix`. Eigenvectors add little time, and are always
// computed: each of the last N threads holds one row of them.
template <class Team, int N, class T>
JAXSHIM_INLINE int compute_jacobi_eigh(bool lower, RealOf<T>* w, T* scratch) {
  const Jacobi<Team, T, true, N> jacobi(scratch);
  const Matrix<T> a = get_jacobi_matrix(scratch, N);
  mirror_lower_triangle<Team>(lower ? a : a.transposed(), N);
  const RealOf<T> unscale = scale_into_range<Team>(a, N, N, Limits<RealOf<T>>::ceiling, w);
  jacobi.load_matrix(a, false);

  const int i = Team::get_thread_rank() - (Team::kSize - N);
  T row[N + N % 2];
  JAXSHIM_UNROLL for (int j = 0; j < N + N % 2; ++j) row[j] = from_real<T>(i == j);
  const int unconverged =
      jacobi.run_sweeps(Vectors<T>{}, [&](int, const PlaneRotation<T>* rotations) {
        if (i >= 0) jacobi.rotate_row(row, rotations);
      });
  if (i >= 0) {
    w[i] = real_part(a(i, i));
    JAXSHIM_UNROLL for (int j = 0; j < N; ++j) a(i, j) = row[j];
  }
  Team::sync();
  return finish_eigh<Team>(w, N, Vectors<T>{a, N, N}, unscale, unconverged);
}

// Like `compute_tall_svd`, with the `scratch` of a `Jacobi`. If m > N, the iteration runs on the
// triangular factor of the QR factorization.
template <class Team, int N, class T>
JAXSHIM_INLINE int compute_jacobi_svd(Matrix<T> a, int m, bool is_transposed, RealOf<T>* s,
                                      Vectors<T> q, Vectors<T> p, T* scratch) {
  const Jacobi<Team, T, false, N> jacobi(scratch);
  T* const tau =
      // Last read before the first rotation is stored.
      scratch + count_jacobi_entries(N, false) - N;
  const RealOf<T> unscale = scale_into_range<Team>(a, m, N, Limits<RealOf<T>>::ceiling, s);
  if (m > N) factor_qr<Team>(a, m, N, tau);
  jacobi.load_matrix(a, m > N);
  if (q.count > 0) form_q<Team>(a, tau, m > N ? N : 0, q.columns, m, q.count);
  form_q<Team>(p.columns, tau, 0, p.columns, p.length, p.count);  // the identity
  const int unconverged = jacobi.run_sweeps(q, [&](int round, const PlaneRotation<T>* rotations) {
    if (WorkerWarps<Team>::get_thread_rank() < 0) return;
    rotate_vectors<WorkerWarps<Team>>(
        p, N, round, [&](int pair_index) { return rotations[pair_index].conjugate_entries(); });
  });
  parallel_for<Team>(0, N, [&](int j) {
    const T value = get_jacobi_matrix(scratch, N)(j, j), direction = compute_unit_phase(value);
    s[j] = real_part(value * conjugate(direction));
    multiply_column(p.columns.slice(0, j), p.length, direction, RealOf<T>{});
  });
  Team::sync();
  return finish_svd<Team>(s, N, is_transposed, q, p, unscale, unconverged);
}

}  // namespace gpu
