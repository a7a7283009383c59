// The Householder-based algorithms in a region, with the conventions of matrices.cuh.
#pragma once

#include "jaxshim/gpu/device/region/matrices.cuh"
#include "jaxshim/gpu/device/small/register_team.cuh"
#include "jaxshim/gpu/device/small/nonsymmetric.cuh"
// After those, which supply what these build on.
#include "jaxshim/kernels/eigh.h"
#include "jaxshim/kernels/svd.h"

namespace gpu::region {

template <int Team, int M, int N, class T, int Matrices = 1>
using RegisterTeamFor = RegisterTiledTeam<TeamFor<Team, M, N>, T, Matrices>;

// An item's scratch, which its kernels reuse. Requesting over `Size` entries does not compile.
template <class T, int Size>
struct Scratch {
  T* entries;

  template <int Needed>
  JAXSHIM_INLINE T* get_entries() const {
    static_assert(Needed <= Size);
    return entries;
  }
};

template <int Team, int M, int N, class T>
JAXSHIM_INLINE void geqrf(Matrix<T> a, T* tau) {
  factor_qr<RegisterTeamFor<Team, M, N, T>>(a, M, N, tau);
}

template <int Team, int M, int N, int K, class T>
JAXSHIM_INLINE void orgqr(Matrix<T> reflectors, Matrix<T> q, const T* tau) {
  form_q<RegisterTeamFor<Team, M, N, T>>(reflectors, tau, K, q, M, N);
}

template <int Team, int N, bool Lower, bool ComputeV, class T, int Size>
JAXSHIM_INLINE void syevd(Scratch<T, Size> scratch, Matrix<T> a, T* w, int* info) {
  T* const workspace = scratch.template get_entries<JAXSHIM_EIGH_SCRATCH * N>();
  store_info<Team>(eigh<RegisterTeamFor<Team, N, N, T>>(a, N, Lower, ComputeV, w, workspace), info);
}

template <int Team, int M, int N, bool IsFull, bool ComputeUv, class T, int Size>
JAXSHIM_INLINE void gesdd(Scratch<T, Size> scratch, Matrix<T> a, T* s, int* info, Matrix<T> u = {},
                          Matrix<T> vh = {}) {
  constexpr int kValues = M < N ? M : N;
  const auto vectors = [&](Matrix<T> columns, int length) {
    return ComputeUv ? Vectors<T>{columns, length, IsFull ? length : kValues} : Vectors<T>{a, 0, 0};
  };
  T* const workspace = scratch.template get_entries<JAXSHIM_SVD_SCRATCH * kValues>();
  store_info<Team>(svd<RegisterTeamFor<Team, M, N, T, 2 * ComputeUv>>(
                       a, M, N, s, vectors(u, M), vectors(vh.transposed(), N), workspace),
                   info);
}

template <int Team, int N, bool ComputeV, class T, int Size>
JAXSHIM_INLINE void gees(Scratch<double, Size> scratch, Matrix<T> t, int* info, Matrix<T> z = {}) {
  constexpr int kEntries = get_schur_layout(N, false, false).entries;
  double* const workspace = scratch.template get_entries<kEntries>();
  auto form = SchurForm<ThreadGroup<Team, false, N>, double>::load(workspace, N, t);
  const auto writer = [](Matrix<T> to) { return [to](int i, int j, T x) { to(i, j) = x; }; };
  store_info<Team>(form.template factor<T>(ComputeV, writer(t), writer(z)), info);
}

template <int Team, int N, class T>
JAXSHIM_INLINE void gehrd(Matrix<T> a, T* tau) {
  reduce_to_hessenberg<TeamFor<Team, N>>(a, N, tau);
}

template <int Team, int N, bool Lower, class T>
JAXSHIM_INLINE void sytrd(Matrix<T> a, T* d, T* e, T* tau) {
  reduce_to_tridiagonal<RegisterTeamFor<Team, N, N, T>>(a, N, Lower, d, e, tau);
}

}  // namespace gpu::region
