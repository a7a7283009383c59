// The Schur decomposition. Its kernel leaves some matrices to LAPACK, which only the driver can
// reach. So the tile is unpacked for the driver, which costs little beside the iteration.
#pragma once

#include "jaxshim/cpu/simd/region/arguments.h"

namespace JAXSHIM_BUILD::region {

// The parameters are n and compute_v, and the views T, `info` and Z.
template <class T>
size_t run_schur(const RegionCall* call, char* workspace, char* memory) {
  constexpr bool kIsDouble = sizeof(T) == 8;
  const int lanes = call->lanes, n = call->parameters[0], compute_v = call->parameters[1];
  const ptrdiff_t entries = ptrdiff_t(n) * n;
  const size_t matrix_bytes = (lanes * entries * sizeof(T) + 63) / 64 * 64;
  if (!workspace)
    return 2 * matrix_bytes + jaxshim_region_schur(kIsDouble, compute_v, lanes, n, 0, 0, 0, 0);
  T *const t = reinterpret_cast<T*>(memory), *const z = reinterpret_cast<T*>(memory + matrix_bytes);
  const auto pack = [&](const RegionView& view, const T* matrices) {
    for_each_entry<T>(view, workspace, lanes, [&](T* entry, ptrdiff_t index) {
      for (int i = 0; i < lanes; ++i) entry[i] = matrices[i * entries + index];
    });
  };
  for_each_entry<T>(call->views[0], workspace, lanes, [&](T* entry, ptrdiff_t index) {
    for (int i = 0; i < lanes; ++i) t[i * entries + index] = entry[i];
  });
  int32_t info[kVectorBytes / 4];  // a program with a kernel call has no wider tile
  jaxshim_region_schur(kIsDouble, compute_v, lanes, n, t, z, info, memory + 2 * matrix_bytes);
  pack(call->views[0], t);
  if (compute_v) pack(call->views[2], z);
  for (int i = 0; i < lanes; ++i)
    reinterpret_cast<T*>(workspace + call->views[1].offset)[i] = T(info[i]);
  return 0;
}

}  // namespace JAXSHIM_BUILD::region
