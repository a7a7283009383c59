// A team that keeps the columns or rows of a small matrix in registers, and replaces inner loops of
// the algorithms in kernels/. In shared memory those loops are bound by loads and stores.
//
// Registers cannot be indexed by a variable. So a loop over steps stays rolled only within a stage,
// whose first few rows are predicated off as the steps pass them.
#pragma once

#include "jaxshim/gpu/device/small/block_context.cuh"
// After block_context.cuh, which supplies what these build on.
#include "jaxshim/kernels/householder.h"
#include "jaxshim/kernels/iteration.h"

namespace gpu {

// Each thread may hold its part of `Matrices` matrices of T at once.
template <class Base, class T, int Matrices = 1>
class RegisterTiledTeam : public Base {
  static constexpr int kLength = Base::kMaxLength, kStage = 4;
  static constexpr int kMaxRegisterBytes = 600;  // of a thread's 1,020 bytes of registers
  static constexpr bool kIsSmall = Base::kSize <= kWarp && kLength <= kWarp;
  static constexpr bool kIsUnrolled = Base::kUnrolling > 1;
  using Real = RealOf<T>;

 public:
  using Base::kSize, Base::get_thread_rank;
  static constexpr int kSlots = (kLength - 1) / kSize + 1;
  // Whether the registers hold a column and a reflector, or all of a thread's part of the matrices.
  static constexpr bool kColumnInRegisters =
      kIsSmall && !kIsUnrolled && 2 * sizeof(T) * kLength <= kMaxRegisterBytes;
  static constexpr bool kTileInRegisters =
      kIsSmall && Matrices * sizeof(T) * kSlots * kLength <= kMaxRegisterBytes;

  // Left-looking Householder QR. Invariant: columns before `first` are final, and each thread holds
  // one of the next columns, multiplied by the adjoints of the reflectors before j.
  static JAXSHIM_INLINE void factor_qr(Matrix<T> a, int m, int n, T* tau) {
    JAXSHIM_ROLLED for (int first = 0; first < n; first += kSize) {
      const int local = first + get_thread_rank();
      T column[kLength];
      load(a.slice(0, min(local, n - 1)), 0, m, column);
      JAXSHIM_ROLLED for (int j = 0; j < min(min(m, n), first + kSize); ++j) {
        if (j >= first) {
          Base::sync();
          if (local == j) store(column, 0, m, a.slice(0, j));
          Base::sync();
          const Real negligible = compute_negligible_threshold<RegisterTiledTeam>(a.slice(0, j), j);
          const Reflector<T> reflector =
              make_reflector<RegisterTiledTeam>(a.slice(j, j), m - j, negligible);
          if (get_thread_rank() == 0)
            a(j, j) = from_real<T>(reflector.beta), tau[j] = reflector.tau;
          Base::sync();
          if (j + 1 == min(n, first + kSize)) break;
        }
        reflect(a.slice(0, j), conjugate(tau[j]), j, m, column);
      }
      Base::sync();
      if (local >= m && local < n) store(column, 0, m, a.slice(0, local));
    }
    Base::sync();
  }

  // Backward accumulation. Invariant: columns from `first + kSize` on are final, and the reflectors
  // before them are intact.
  static JAXSHIM_INLINE void form_q(Matrix<T> reflectors, const T* tau, int k, Matrix<T> q, int m,
                                    int n) {
    JAXSHIM_ROLLED for (int first = (n + kSize - 1) / kSize * kSize; (first -= kSize) >= 0;) {
      const int local = first + get_thread_rank();
      T column[kLength];
      JAXSHIM_UNROLL for (int i = 0; i < kLength; ++i) column[i] = from_real<T>(i == local);
      JAXSHIM_ROLLED for (int j = min(k, first + kSize) - 1; j >= 0; --j) {
        reflect(reflectors.slice(0, j), j <= local ? tau[j] : T{}, j, m, column);
      }
      Base::sync();
      if (local < n) store(column, 0, m, q.slice(0, local));
    }
    Base::sync();
  }

  // Householder tridiagonalization, in stages of one column per thread. Invariant: the columns in
  // registers hold the trailing matrix below row j.
  static JAXSHIM_INLINE void tridiagonalize(Matrix<T> a, int n, Real negligible, Real* d, Real* e,
                                            T* tau) {
    T columns[kSlots][kLength];
    for_each_slot([&](int slot, int k) { load(a.slice(0, min(k, n - 1)), 0, n, columns[slot]); });
    Base::sync();
    JAXSHIM_UNROLL for (int stage = 0; stage < kSlots; ++stage) {
      const int first = stage * kSize, end = min(first + kSize, n);
      JAXSHIM_ROLLED for (int j = first; j < end; ++j) {
        if (first + get_thread_rank() == j) store(columns[stage], first, n, a.slice(0, j));
        Base::sync();
        if (j + 1 == n) break;
        const Reflector<T> reflector =
            make_reflector<RegisterTiledTeam>(a.slice(j + 1, j), n - j - 1, negligible);
        if (get_thread_rank() == 0) {
          d[j] = real_part(a(j, j)), e[j] = reflector.beta, tau[j] = reflector.tau;
          a(j + 1, j) = from_real<T>(1);
        }
        Base::sync();
        reflect_both_sides(a, n, stage, j, reflector.tau, columns);
      }
    }
  }

  // For a `Test` that reads only e[i], d[i] and d[i + 1]. Bit i of the mask corresponds to e[i].
  template <class Test>
  static JAXSHIM_INLINE Block<Real> find_block(const Real* d, Real* e, int last, int end,
                                               Real floor) {
    const auto mask_below = [](int i) { return (1u << i) - 1; };
    unsigned significant_mask = 0;
    Base::sync();
    for_each_slot([&](int, int i) {
      if (i >= last) return;
      const bool keeps_entry = Test(d[i]).is_significant(d[i], e[i], d[i + 1], 0, floor);
      significant_mask |= unsigned(keeps_entry) << i;
      if (!keeps_entry && i < end) e[i] = 0;
    });
    butterfly_all_reduce<Base>(
        [&](auto get_partner_value) { significant_mask |= get_partner_value(significant_mask); });
    Base::sync();
    end = bit_width(significant_mask & significant_mask << 1 & mask_below(end));
    const int inner = max(end, 1) - 1;
    return {bit_width(~significant_mask & mask_below(end)), end, d[inner], e[inner], d[inner + 1]};
  }

  // Rank sort: counts the values that precede each, and then permutes every row once, in registers.
  template <bool Ascending, class... Payloads>
  static JAXSHIM_INLINE void sort(Real* values, int n, Payloads... payloads) {
    int ranks[kSlots], destinations[kLength];
    Real local[kSlots];
    bool moves = false;
    for_each_slot([&](int slot, int j) { ranks[slot] = j, local[slot] = values[min(j, n - 1)]; });
    JAXSHIM_UNROLL_BY_FOUR for (int k = 0; k < n; ++k) {
      for_each_slot([&](int slot, int j) {
        const Real x = Ascending ? values[k] : local[slot], y = Ascending ? local[slot] : values[k];
        ranks[slot] += (k > j && x < y) - (k < j && y < x);
      });
    }
    for_each_slot([&](int slot, int j) { moves |= j < n && ranks[slot] != j; });
    Base::sync();
    if (!Base::vote_any(moves)) return;
    for_each_slot([&](int slot, int j) {
      if (j < n) values[ranks[slot]] = local[slot];
    });
    JAXSHIM_UNROLL for (int j = 0; j < kLength; ++j) {
      destinations[j] = shuffle_from<kSize>(ranks[j / kSize], j % kSize);
    }
    (permute(payloads, n, destinations), ...);
    Base::sync();
  }

  // Calls `body(slot, index)` for each of this thread's rows or columns.
  template <class Body>
  static JAXSHIM_INLINE void for_each_slot(Body body, int first = 0) {
    JAXSHIM_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      if (slot >= first) body(slot, slot * kSize + get_thread_rank());
    }
  }

  template <class Entry>
  static JAXSHIM_INLINE void load(Matrix<Entry> from, int begin, int end, Entry (&to)[kLength]) {
    JAXSHIM_UNROLL for (int i = 0; i < kLength; ++i) {
      to[i] = begin <= i && i < end ? from(i, 0) : Entry{};
    }
  }

  static JAXSHIM_INLINE void store(const T (&from)[kLength], int begin, int end, Matrix<T> to) {
    JAXSHIM_UNROLL for (int i = 0; i < kLength; ++i) {
      if (begin <= i && i < end) to(i, 0) = from[i];
    }
  }

 private:
  // Applies to `x` the reflector whose unit entry is in row j of `v`.
  static JAXSHIM_INLINE void reflect(Matrix<T> v, T tau, int j, int m, T (&x)[kLength]) {
    if (magnitude(tau) == 0) return;
    JAXSHIM_UNROLL for (int first = 0; first < kLength; first += kStage) {
      if (first >= m || unsigned(j) / kStage != first / kStage) continue;
      const auto for_each_row = [&](auto body) {
        JAXSHIM_UNROLL for (int i = 0; i < kLength; ++i) {
          const bool is_past = i >= first + kStage;
          if (i < first || i >= m || !(is_past || i >= j)) continue;
          body(x[i], is_past || i > j ? v(i, 0) : from_real<T>(1));
        }
      };
      T sum{};
      for_each_row(
          [&](T entry, T factor) { sum = multiply_subtract(sum, -conjugate(factor), entry); });
      sum = sum * tau;
      for_each_row([&](T& entry, T factor) { entry = multiply_subtract(entry, factor, sum); });
    }
  }

  // As in reduction.h. Column j of `a` holds v below the diagonal, and row j receives wᴴ right of
  // it.
  static JAXSHIM_INLINE void reflect_both_sides(Matrix<T> a, int n, int stage, int j, T tau,
                                                T (&columns)[kSlots][kLength]) {
    const auto for_each_slot = [&](auto body) {
      RegisterTiledTeam::for_each_slot(body, stage + (kSize == 1));
    };
    const auto for_each_row = [&](auto body) {
      JAXSHIM_UNROLL for (int i = 1; i < kLength; ++i) {
        if (i > stage * kSize && i < n && (i >= (stage + 1) * kSize || i > j)) body(i);
      }
    };
    T v[kSlots] = {}, w[kSlots] = {}, inner_product{};
    for_each_row([&](int i) {
      const T factor = -conjugate(a(i, j));
      for_each_slot(
          [&](int slot, int) { w[slot] = multiply_subtract(w[slot], factor, columns[slot][i]); });
    });
    for_each_slot([&](int slot, int k) {
      if (k <= j || k >= n) return;
      v[slot] = conjugate(a(k, j)), w[slot] = w[slot] * conjugate(tau);
      inner_product = multiply_subtract(inner_product, w[slot], conjugate(v[slot]));
    });
    Real correction = real_part(inner_product * tau) / 2;
    butterfly_all_reduce<Base>(
        [&](auto get_partner_value) { correction += get_partner_value(correction); });
    for_each_slot([&](int slot, int k) {
      if (k > j && k < n) a(j, k) = w[slot] = w[slot] + v[slot] * correction;
    });
    Base::sync();
    for_each_row([&](int i) {
      const T v_entry = a(i, j), w_entry = conjugate(a(j, i));
      for_each_slot([&](int slot, int) {
        T& entry = columns[slot][i];
        entry = multiply_subtract(multiply_subtract(entry, v_entry, w[slot]), w_entry, v[slot]);
      });
    });
    Base::sync();
  }

  static JAXSHIM_INLINE void permute(Real* labels, int n, const int (&destinations)[kLength]) {
    permute(Vectors<Real>{view_as_row(labels), 1, n}, n, destinations);
  }

  template <class Entry>
  static JAXSHIM_INLINE void permute(Vectors<Entry> vectors, int n,
                                     const int (&destinations)[kLength]) {
    parallel_for<Base>(0, vectors.length, [&](int i) {
      Entry row[kLength];
      load(vectors.columns.slice(i, 0).transposed(), 0, n, row);
      JAXSHIM_UNROLL for (int j = 0; j < kLength; ++j) {
        if (j < n) vectors.columns(i, destinations[j]) = row[j];
      }
    });
  }
};

template <class Team, class T>
class RotationAccumulator<Team, T, true> {
 public:
  JAXSHIM_INLINE RotationAccumulator(Vectors<T> vectors, int n) : vectors_(vectors), n_(n) {
    for_each_row([&](Matrix<T> memory_row, auto& row) { Team::load(memory_row, 0, n_, row); });
  }

  JAXSHIM_INLINE void apply(const Rotation<RealOf<T>>* rotations, int last) {
    if (vectors_.length == 0) return;
    JAXSHIM_UNROLL for (int first = 0; first + 1 < Team::kMaxLength; first += kChunkSize) {
      if (first >= last) continue;
      JAXSHIM_UNROLL for (int j = first; j < first + kChunkSize; ++j) {
        if (j + 1 >= Team::kMaxLength || j + 1 >= n_) continue;
        const Rotation<RealOf<T>> rotation = j < last ? rotations[j] : Rotation<RealOf<T>>{1, 0};
        JAXSHIM_UNROLL for (auto& row : rows_) {
          const T x = row[j], y = row[j + 1];
          row[j] = rotation.rotate_first(x, y), row[j + 1] = rotation.rotate_second(x, y);
        }
      }
    }
  }

  JAXSHIM_INLINE void finish() {
    for_each_row([&](Matrix<T> memory_row, auto& row) { Team::store(row, 0, n_, memory_row); });
    Team::sync();
  }

 private:
  // The number of rotations per comparison with `last`.
  static constexpr int kChunkSize = Team::kUnrolling > 1 ? 1 : 4;

  template <class Body>
  JAXSHIM_INLINE void for_each_row(Body body) {
    Team::for_each_slot([&](int slot, int i) {
      if (i < vectors_.length) body(vectors_.columns.slice(i, 0).transposed(), rows_[slot]);
    });
  }

  Vectors<T> vectors_;
  int n_;
  T rows_[Team::kSlots][Team::kMaxLength] = {};
};

}  // namespace gpu
