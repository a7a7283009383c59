// Times the C functions against a loop over LAPACKE, on one thread. `make bench-lib` runs this.
//
// LAPACKE gets its fastest path: column-major matrices, the `_work` functions, and workspace that
// is allocated beforehand. Its time includes the copy that keeps an input intact, as jaxshim's
// does.

#include <jaxshim.h>
#include <lapacke.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <vector>

namespace {

constexpr int kEntries = 1 << 20, kRounds = 5, kColumns = LAPACK_COL_MAJOR;

// Selects the s or d variant of `name` for the type `T`.
#define SELECT_PRECISION(T, prefix, name) \
  std::get<sizeof(T) == 8>(std::make_pair(prefix##s##name, prefix##d##name))

double measure_seconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double compute_median(std::vector<double> x) {
  std::sort(x.begin(), x.end());
  return x[x.size() / 2];
}

template <class T>
class Comparison {
 public:
  Comparison(int n, std::map<std::string, std::vector<double>>& speedups)
      : n_(n), size_(n * n), batch_(kEntries / size_), speedups_(speedups) {
    std::mt19937 generator;
    std::normal_distribution<T> normal;
    for (T& entry : general_) entry = normal(generator);
    for (int index = 0; index < batch_ * size_; ++index) {
      const int i = index % size_ / n, j = index % n, mirror = index + (j - i) * (n - 1);
      definite_[index] = (general_[index] + general_[mirror]) / (16 * std::sqrt(T(n))) + (i == j);
    }
  }

  // Both sides get symmetric matrices, or each other's transposes, so `values_` must agree.
  void run() {
    const int n = n_, batch = batch_, lwork = int(work_.size()), size = size_;
    const T *general = general_.data(), *definite = definite_.data();
    T *out = out_.data(), *other = other_.data(), *values = values_.data(), *work = work_.data();
    int32_t *pivots = integers_.data(), *info = info_.data();

    compare_routine(
        "potrf", definite, out, 0,
        [=] { return SELECT_PRECISION(T, jaxshim_, potrf)(1, batch, n, definite, out, info); },
        [=](T* a, int) { SELECT_PRECISION(T, LAPACKE_, potrf_work)(kColumns, 'L', n, a, n); });
    compare_routine(
        "getrf", general, out, 0,
        [=] {
          return SELECT_PRECISION(T, jaxshim_, getrf)(batch, n, n, general, out, pivots, info);
        },
        [=](T* a, int i) {
          SELECT_PRECISION(T, LAPACKE_, getrf_work)(kColumns, n, n, a, n, pivots + i * n);
        });
    compare_routine(
        "gesv", definite, nullptr, n,
        [=] {
          return SELECT_PRECISION(T, jaxshim_, gesv)(batch, n, 1, definite, general, values, info);
        },
        [=](T* a, int i) {
          std::copy_n(general + i * n, n, values + i * n);
          SELECT_PRECISION(T, LAPACKE_, gesv_work)(kColumns, n, 1, a, n, pivots, values + i * n, n);
        });
    compare_routine(
        "geqrf", general, out, 0,
        [=] { return SELECT_PRECISION(T, jaxshim_, geqrf)(batch, n, n, general, out, values); },
        [=](T* a, int i) {
          SELECT_PRECISION(T, LAPACKE_, geqrf_work)(kColumns, n, n, a, n, values + i * n, work,
                                                    lwork);
        });
    compare_routine(
        "syevd", definite, out, n,
        [=] {
          return SELECT_PRECISION(T, jaxshim_, syevd)(1, 1, batch, n, definite, values, out, info);
        },
        [=](T* a, int i) {
          SELECT_PRECISION(T, LAPACKE_, syevd_work)(kColumns, 'V', 'L', n, a, n, values + i * n,
                                                    work, lwork, pivots, lwork);
        });
    compare_routine(
        "gesdd", general, nullptr, n,
        [=] {
          return SELECT_PRECISION(T, jaxshim_, gesdd)(1, 1, batch, n, n, general, out, values,
                                                      other, info);
        },
        [=](T* a, int i) {
          SELECT_PRECISION(T, LAPACKE_, gesdd_work)(kColumns, 'A', n, n, a, n, values + i * n,
                                                    out + i * size, n, other + i * size, n, work,
                                                    lwork, pivots);
        });
  }

 private:
  // LAPACKE overwrites `factors`, or a scratch matrix if that is null. Both write `count` values
  // per matrix.
  template <class Batched, class PerMatrix>
  void compare_routine(const char* name, const T* input, T* factors, int count, Batched batched,
                       PerMatrix per_matrix) {
    std::vector<T> scratch(size_), jaxshim_values;
    std::vector<double> loops, calls;
    for (int round = 0; round < kRounds; ++round) {
      calls.push_back(measure_seconds([&] {
        if (const jaxshim_status status = batched())
          exit_with_error(name, jaxshim_status_message(status));
      }));
      jaxshim_values = values_;
      loops.push_back(measure_seconds([&] {
        for (int i = 0; i < batch_; ++i) {
          T* const a = factors ? factors + i * size_ : scratch.data();
          std::copy_n(input + i * size_, size_, a);
          per_matrix(a, i);
        }
      }));
    }
    for (int i = 0; i < batch_ * count; ++i) {
      if (!(std::abs(jaxshim_values[i] - values_[i]) <
            100 * n_ * std::numeric_limits<T>::epsilon()))
        exit_with_error(name, "the results differ");
    }
    speedups_[name].push_back(compute_median(loops) / compute_median(calls));
  }

  static void exit_with_error(const char* name, const char* cause) {
    std::fprintf(stderr, "%s: %s\n", name, cause);
    std::exit(1);
  }

  int n_, size_, batch_;
  std::map<std::string, std::vector<double>>& speedups_;
  std::vector<T> general_ = std::vector<T>(kEntries), definite_ = general_, out_ = general_;
  std::vector<T> other_ = general_, values_ = general_, work_ = std::vector<T>(1 << 15);
  std::vector<int32_t> integers_ = std::vector<int32_t>(kEntries), info_ = integers_;
};

}  // namespace

int main() {
  std::map<std::string, std::vector<double>> speedups;
  std::printf("LAPACKE's time over jaxshim's, in float32 / float64\n%-13s", "n");
  for (const int n : {3, 4, 8, 16, 32}) {
    Comparison<float>(n, speedups).run();
    Comparison<double>(n, speedups).run();
    std::printf("%-14d", n);
  }
  std::printf("geometric mean\n");
  for (const auto& [name, row] : speedups) {
    double logarithms = 0;
    std::printf("%-8s", name.c_str());
    for (size_t i = 0; i < row.size(); i += 2) {
      std::printf("%6.1f / %-5.1f", row[i], row[i + 1]);
      logarithms += std::log(row[i] * row[i + 1]);
    }
    std::printf("%9.1f\n", std::exp(logarithms / row.size()));
  }
}
