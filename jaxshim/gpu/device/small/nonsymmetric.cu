// Schur and general eigendecompositions, with one team per matrix.

#include "jaxshim/gpu/device/small/eigenvectors.cuh"

template <class BlockContext, class Scalar, int N, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    gees_in_teams(Gees p, LaunchSlice launch_slice) {
  using Team = typename BlockContext::template Team<N>;
  using Real = RealOf<Scalar>;
  static_assert(get_schur_layout(N, Traits<T>::is_complex, false).entries <=
                BlockContext::kEntries);
  const BlockContext context(p.batch, launch_slice);
  auto form = SchurForm<Team, T>::load(context.get_pointer(0), N,
                                       context.template get_team_matrix<const Scalar>(p.a, N));
  const auto writer = [&](void* array) {
    return [&context, array](int i, int j, Scalar x) {
      if (context.has_matrix()) context.template get_team_matrix<Scalar>(array, N)(i, j) = x;
    };
  };
  const int info = form.template factor<Scalar>(p.z, writer(p.t), writer(p.z));
  context.store(info, p.info), context.store(0, p.sdim);
  if (!context.has_matrix()) return;

  const auto entry = [&](int i, int j) { return form.template get_entry<Scalar>(i, j); };
  parallel_for<Team>(0, N, [&](int k) {
    const auto get_imaginary = [&](int i) {
      if (Traits<T>::is_complex || i < 0 || i + 1 == N || magnitude(entry(i + 1, i)) == 0)
        return 0.0;
      return sqrt(double(magnitude(entry(i + 1, i)))) * sqrt(double(magnitude(entry(i, i + 1))));
    };
    const Complex<Real> value{
        real_part(entry(k, k)),
        imaginary_part(entry(k, k)) + Real(get_imaginary(k) - get_imaginary(k - 1))};
    static_cast<Complex<Real>*>(p.w)[context.get_batch_index() * N + k] =
        info ? make_nan<Complex<Real>>() : value;
  });
}

// Replaces each eigenvalue in `w` by the nearest in `balanced`, if that is within `tolerance`. A
// real matrix has real vectors for its real eigenvalues, so with `IsReal` a real eigenvalue is
// replaced only by a real one, and a complex one by a complex one.
template <bool IsReal>
JAXSHIM_INLINE void restore_balanced_eigenvalues(Number* balanced, Number* w, int n,
                                                 double tolerance) {
  for (int k = 0; k < n; ++k) {
    int nearest = -1;
    double min_distance = tolerance;
    for (int i = 0; i < n; ++i) {
      const bool is_same_kind =
          w[k].im == 0 ? balanced[i].im == 0 : w[k].im > 0 && balanced[i].im > 0;
      const double distance = magnitude(balanced[i] - w[k]);
      if (distance < min_distance && (!IsReal || is_same_kind))
        nearest = i, min_distance = distance;
    }
    if (nearest < 0) continue;
    w[k] = balanced[nearest], balanced[nearest] = make_nan<Number>();  // NaN never matches again
    if (IsReal && w[k].im > 0) w[k + 1] = conjugate(w[k]);
  }
}

// Balancing preserves the accuracy of small eigenvalues, but can destroy that of the eigenvectors.
// So if the scales span a wide range, the residuals are checked, and a matrix that fails is
// decomposed again without balancing. The other matrices of its warp then repeat their first
// attempt.
template <class BlockContext, class Scalar, int N, class T = typename BlockContext::Scalar>
__global__ void __launch_bounds__(BlockContext::kThreads)
    geev_in_teams(Geev p, LaunchSlice launch_slice) {
  using Team = typename BlockContext::template Team<N>;
  using Result = Complex<RealOf<Scalar>>;
  constexpr WorkspaceLayout kLayout = get_schur_layout(N, Traits<T>::is_complex, true);
  static_assert(kLayout.entries <= BlockContext::kEntries);
  constexpr double kUlp = Limits<RealOf<Scalar>>::ulp, kMaxResidualUlps = 16, kMatchUlps = 4;
  constexpr int kMaxVectorThreads = count_eigenvector_threads(N),
                kVectorThreads = Team::kSize < kMaxVectorThreads ? Team::kSize : kMaxVectorThreads;
  const BlockContext context(p.batch, launch_slice);
  auto form = SchurForm<Team, T>::load(context.get_pointer(0), N,
                                       context.template get_team_matrix<const Scalar>(p.a, N));
  double* const scratch =
      reinterpret_cast<double*>(context.get_pointer(kLayout.second.end + 3 * N));
  Number* const w = reinterpret_cast<Number*>(scratch + reinterpret_cast<uint64>(scratch) / 8 % 2);
  Number* const balanced = w + N;
  const Matrix<Number> x{w + 2 * N + Team::get_thread_rank() % kVectorThreads, kVectorThreads, 0},
      y = x.slice(N, 0);

  bool balances = true;
  int info;
  JAXSHIM_ROLLED for (int attempt = 0; attempt < 2; ++attempt) {
    form.reset_to_input();
    const int exponent = form.exponent;  // before balancing
    const bool is_finite = form.is_finite;
    const bool is_checked = form.balance_if(balances) * Limits<double>::ulp > 2 * kUlp;
    info = form.decompose(p.vl || p.vr || Team::vote_any(is_checked));
    if (Team::get_thread_rank() == 0) read_eigenvalues(form.t, N, w);
    Team::sync();

    const auto unbalanced = [&](Number z) {
      return scale_by_power_of_two(z, form.exponent - exponent);
    };
    bool is_inaccurate = info != 0 && is_finite;
    JAXSHIM_ROLLED for (int is_left = 0; is_left < 2 && Team::get_thread_rank() < kVectorThreads;
                        ++is_left) {
      Result* const v = static_cast<Result*>(is_left ? p.vl : p.vr);
      if (!v && (is_left || p.vl || !is_checked)) continue;
      double norm = 0;
      for (int j = 0; j < N && is_checked; ++j) {
        double sum = 0;
        for (int i = 0; i < N; ++i)
          sum += magnitude(
              scale_by_power_of_two(form.original(is_left ? j : i, is_left ? i : j), -exponent));
        norm = fmax(norm, sum);
      }
      JAXSHIM_ROLLED for (int k = Team::get_thread_rank(); k < N; k += kVectorThreads) {
        if (info == 0) compute_eigenvector(form, is_left, w, k, kUlp, x, y);
        if (info == 0 && is_checked) {
          const double residual =
              compute_residual(form.original, N, exponent, is_left, unbalanced(w[k]), y);
          is_inaccurate |= !(residual <= kMaxResidualUlps * kUlp * norm);
        }
        for (int i = 0; i < N && v && context.has_matrix(); ++i) {
          v[(context.get_batch_index() * N + i) * N + k] =
              info ? make_nan<Result>() : convert_scalar<Result>(y(i, 0));
        }
      }
    }
    butterfly_all_reduce<Team>(
        [&](auto get_partner_value) { is_inaccurate |= get_partner_value(int(is_inaccurate)); });
    if (attempt > 0 || !Team::vote_any(is_inaccurate)) break;
    balances = !is_inaccurate;
    parallel_for<Team>(0, N,
                       [&](int k) { balanced[k] = info ? make_nan<Number>() : unbalanced(w[k]); });
  }

  Team::sync();
  if (!balances && Team::get_thread_rank() == 0) {
    restore_balanced_eigenvalues<!Traits<T>::is_complex>(balanced, w, N,
                                                         kMatchUlps * kUlp * Limits<double>::high);
  }
  Team::sync();
  context.store(info, p.info);
  parallel_for<Team>(0, context.has_matrix() ? N : 0, [&](int k) {
    const Number value = form.is_isolated(k) ? convert_scalar<Number>(form.get_input(k, k))
                                             : scale_by_power_of_two(w[k], form.exponent);
    static_cast<Result*>(p.w)[context.get_batch_index() * N + k] =
        info ? make_nan<Result>() : convert_scalar<Result>(value);
  });
}
