// The vendor-specific intrinsics and macros, for CUDA and HIP.
//
// A warp is 32 threads on both. An AMD wavefront of 64 holds two warps, and every shuffle and vote
// here stays within one of them.
#pragma once

#define JAXSHIM_BUILD gpu
#define JAXSHIM_ON_DEVICE
#define JAXSHIM_SHARED constexpr
#define JAXSHIM_INLINE __device__ __forceinline__
#define JAXSHIM_ROUTINE JAXSHIM_INLINE
#define JAXSHIM_LAMBDA
#define JAXSHIM_UNROLL _Pragma("unroll")
#define JAXSHIM_UNROLL_BY_FOUR _Pragma("unroll 4")
#define JAXSHIM_ROLLED _Pragma("unroll 1")

// `blocks` should fit on a multiprocessor. HIP reads that argument as waves for each SIMD unit.
#ifdef __HIP__
#define JAXSHIM_BOUNDS(threads, blocks) __launch_bounds__(threads)
#define JAXSHIM_TEAM_LOOP _Pragma("unroll Team::kUnrolling")
#else
#define JAXSHIM_BOUNDS(threads, blocks) __launch_bounds__(threads, blocks)
#define JAXSHIM_TEAM_LOOP _Pragma("unroll (Team::kUnrolling)")
#endif

namespace gpu {

using int64 = long long;
using uint64 = unsigned long long;

// A run-time compiler has no standard headers.
using int32_t = int;
using int64_t = int64;
#include "jaxshim/gpu/device/interface.h"

constexpr int kComplexAlignment = 2;  // so that one access moves both parts

JAXSHIM_INLINE float absolute(float x) { return fabsf(x); }
JAXSHIM_INLINE double absolute(double x) { return fabs(x); }
JAXSHIM_INLINE float square_root(float x) { return sqrtf(x); }
JAXSHIM_INLINE double square_root(double x) { return sqrt(x); }
JAXSHIM_INLINE float copy_sign(float x, float sign) { return copysignf(x, sign); }
JAXSHIM_INLINE double copy_sign(double x, double sign) { return copysign(x, sign); }
JAXSHIM_INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
JAXSHIM_INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }

// The hardware's approximations. CUDA's functions would first test for subnormal numbers, and for a
// double take a slow path at zero, which is the argument of an identity rotation.
#ifdef __CUDA_ARCH__
JAXSHIM_INLINE float approximate_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
JAXSHIM_INLINE double approximate_reciprocal(double x) {
  asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}
JAXSHIM_INLINE float approximate_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
JAXSHIM_INLINE double approximate_rsqrt(double x) {
  asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}
#else
JAXSHIM_INLINE float approximate_reciprocal(float x) { return 1 / x; }
JAXSHIM_INLINE float approximate_rsqrt(float x) { return rsqrtf(x); }
JAXSHIM_INLINE double approximate_rsqrt(double x) { return rsqrt(x); }
#endif

// For normal `x`. The approximation's error would accumulate over many rotations, so one Newton
// step refines it, or for a double one step of third order.
JAXSHIM_INLINE float reciprocal_root(float x) {
  const float estimate = approximate_rsqrt(x);
  return fmaf(fmaf(-x * estimate, estimate, 1), estimate / 2, estimate);
}
JAXSHIM_INLINE double reciprocal_root(double x) {
  const double estimate = approximate_rsqrt(x), error = fma(-x, estimate * estimate, 1.0);
  return fma(fma(error, 0.375, 0.5), error * estimate, estimate);
}

// This is also a barrier.
JAXSHIM_INLINE bool any_in_block(bool predicate) { return __syncthreads_or(predicate); }

// Every thread of the warp must take part in the calls from here on.
#ifdef __HIP__
// A wavefront runs in lockstep, so only its memory accesses need ordering.
JAXSHIM_INLINE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
JAXSHIM_INLINE bool any_in_warp(bool predicate) {
  return unsigned(__ballot(predicate) >> (__lane_id() & kWarp)) != 0;
}
#define JAXSHIM_SHUFFLE(...) __shfl(__VA_ARGS__)
#define JAXSHIM_SHUFFLE_XOR(...) __shfl_xor(__VA_ARGS__)
#else
JAXSHIM_INLINE void sync_warp() { __syncwarp(); }
JAXSHIM_INLINE bool any_in_warp(bool predicate) { return __any_sync(~0u, predicate); }
#define JAXSHIM_SHUFFLE(...) __shfl_sync(~0u, __VA_ARGS__)
#define JAXSHIM_SHUFFLE_XOR(...) __shfl_xor_sync(~0u, __VA_ARGS__)
#endif

// Returns the `x` of `thread_rank` in a team of `Team` adjacent threads of a warp, a power of two.
template <int Team, class T>
JAXSHIM_INLINE T shuffle_from(T x, int thread_rank) {
  return Team == 1 ? x : JAXSHIM_SHUFFLE(x, thread_rank, Team);
}

template <int Team, class Unsigned>
JAXSHIM_INLINE Unsigned reduce_team_max(Unsigned x) {
  JAXSHIM_UNROLL for (int distance = Team / 2; distance > 0; distance /= 2) {
    x = max(x, JAXSHIM_SHUFFLE_XOR(x, distance, Team));
  }
  return x;
}

#if __CUDA_ARCH__ >= 800
template <>
JAXSHIM_INLINE unsigned reduce_team_max<kWarp>(unsigned x) {
  return __reduce_max_sync(~0u, x);
}
template <>
JAXSHIM_INLINE uint64 reduce_team_max<kWarp>(uint64 x) {
  const unsigned high = reduce_team_max<kWarp>(unsigned(x >> 32));
  return uint64(high) << 32 | reduce_team_max<kWarp>(x >> 32 == high ? unsigned(x) : 0u);
}
#endif

// Hints that `global` should be loaded into the L2 cache.
JAXSHIM_INLINE void prefetch([[maybe_unused]] const void* global) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
#endif
}

// Starts a copy from global to shared memory, which bypasses the registers if the hardware allows.
// It is complete after `finish_copies`, which is also a barrier.
template <class T>
JAXSHIM_INLINE void start_copy(T* shared, const T* global) {
#if __CUDA_ARCH__ >= 800
  const unsigned address = unsigned(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(global),
               "n"(sizeof(T)));
#else
  *shared = *global;
#endif
}

JAXSHIM_INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

}  // namespace gpu
