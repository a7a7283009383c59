// Enough of HIP to run a kernel on the host. Blocks run sequentially, and each thread is a fiber
// that runs until it must wait. A wavefront is 64 wide, and a ballot has the other warp's bits all
// set.
#pragma once

#include <fenv.h>
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#include <utility>

#define __HIP__ 1
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ __thread
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_wave_barrier() host::wait_at_barrier(host::warps[threadIdx.x / 32])

struct alignas(16) uint4 {
  unsigned parts[4];
};
static struct {
  unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;
// The kernels' dynamic shared memory.
__thread uint4 shared_matrix[4096], shared_panel[4096];
__thread int words[16384];

namespace host {

constexpr unsigned kHost = 1024;  // after the threads

struct Fiber {
  jmp_buf saved_context;
  ucontext_t start;
  bool has_started, has_ended;
  unsigned long long mailbox;
  alignas(16) char stack[1 << 18];
};
struct Group {
  unsigned first, size, alive, waiting, generation;
};

static Fiber fibers[kHost + 1];
static Group block, warps[32];

static void switch_to(unsigned thread) {
  if (_setjmp(fibers[threadIdx.x].saved_context)) return;
  Fiber& next = fibers[threadIdx.x = thread];
  if (next.has_started) _longjmp(next.saved_context, 1);
  next.has_started = true;
  setcontext(&next.start);
}

static void yield(const Group& group) {
  unsigned next = threadIdx.x;
  do next = next + 1 < group.first + group.size ? next + 1 : group.first;
  while (fibers[next].has_ended);
  switch_to(next);
}

static void release_if_complete(Group& group) {
  if (group.waiting == group.alive) group.waiting = 0, ++group.generation;
}

static void wait_at_barrier(Group& group) {
  const unsigned entry_generation = group.generation;
  ++group.waiting, release_if_complete(group);
  for (long yield_count = 0; group.generation == entry_generation; ++yield_count) {
    if (yield_count > 1 << 20) abort();  // some thread waits elsewhere
    yield(group);
  }
}

// Returns `read()`, called while every thread's mailbox holds its value.
template <class T, class Read>
auto exchange_values(Group& group, T value, Read read) {
  __builtin_memcpy(&fibers[threadIdx.x].mailbox, &value, sizeof(T));
  wait_at_barrier(group);
  const auto result = read();
  wait_at_barrier(group);
  return result;
}

template <class T>
T read_mailbox(unsigned thread) {
  T value;
  __builtin_memcpy(&value, &fibers[thread].mailbox, sizeof(T));
  return value;
}

static unsigned collect_ballot(const Group& group) {
  unsigned bits = 0;
  for (unsigned t = group.first; t < group.first + group.size; ++t) {
    bits |= unsigned(!fibers[t].has_ended && read_mailbox<bool>(t)) << t % 32;
  }
  return bits;
}

static void (*body)();

static void run_fiber() {
  for (;;) {
    body();
    Group& warp = warps[threadIdx.x / 32];
    fibers[threadIdx.x].has_ended = true;
    --block.alive, release_if_complete(block), --warp.alive, release_if_complete(warp);
    block.alive == 0 ? switch_to(kHost) : yield(warp.alive > 0 ? warp : block);
  }
}

static void run_grid(unsigned blocks, unsigned threads) {
  fenv_t callers;  // XLA's flushes subnormal numbers
  fegetenv(&callers), fesetenv(FE_DFL_ENV);
  gridDim.x = blocks, blockDim.x = threads, threadIdx.x = kHost, fibers[kHost].has_started = true;
  for (Fiber* fiber = fibers; fiber < fibers + threads; ++fiber) {
    if (fiber->has_started) continue;
    getcontext(&fiber->start);
    fiber->start.uc_stack = {fiber->stack, 0, sizeof(fiber->stack)};
    makecontext(&fiber->start, run_fiber, 0);
  }
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    block = {0, threads, threads};
    for (unsigned t = 0; t < threads; ++t) warps[t / 32] = {t / 32 * 32, 32, 32};
    for (unsigned t = 0; t < threads; ++t) fibers[t].has_ended = false;
    switch_to(0);
  }
  fesetenv(&callers);
}

static void** arguments;

template <class... Parameters, unsigned long... Index>
void call_kernel(void (*kernel)(Parameters...), std::index_sequence<Index...>) {
  kernel(*static_cast<Parameters*>(arguments[Index])...);
}
template <class... Parameters>
void call_kernel(void (*kernel)(Parameters...)) {
  call_kernel(kernel, std::index_sequence_for<Parameters...>{});
}

template <class To, class From>
To bit_cast(From x) {
  return __builtin_bit_cast(To, x);
}

}  // namespace host

#define __int_as_float(x) host::bit_cast<float, int>(x)
#define __float_as_uint(x) host::bit_cast<unsigned, float>(x)
#define __longlong_as_double(x) host::bit_cast<double, long long>(x)
#define __double_as_longlong(x) host::bit_cast<long long, double>(x)

template <class A, class B>
constexpr auto min(A a, B b) {
  return a < b ? a : b;
}
template <class A, class B>
constexpr auto max(A a, B b) {
  return a < b ? b : a;
}
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline unsigned atomicAdd(unsigned* x, unsigned step) { return (*x += step) - step; }
inline void atomicMin(unsigned* x, unsigned y) { *x = min(*x, y); }
inline void atomicMax(unsigned long long* x, unsigned long long y) { *x = max(*x, y); }

inline unsigned __lane_id() { return threadIdx.x % 64; }
inline void __syncthreads() { host::wait_at_barrier(host::block); }
inline bool __syncthreads_or(bool predicate) {
  return host::exchange_values(host::block, predicate,
                               [] { return host::collect_ballot(host::block) != 0; });
}
inline unsigned long long __ballot(bool predicate) {
  host::Group& warp = host::warps[threadIdx.x / 32];
  const unsigned long long own =
      host::exchange_values(warp, predicate, [&] { return host::collect_ballot(warp); });
  return __lane_id() < 32 ? own | ~0ull << 32 : own << 32 | ~0u;
}
template <class T>
T __shfl(T x, int source_lane, int width) {
  const unsigned source = threadIdx.x / width * width + source_lane % width;
  return host::exchange_values(host::warps[threadIdx.x / 32], x,
                               [=] { return host::read_mailbox<T>(source); });
}
template <class T>
T __shfl_xor(T x, int distance, int width) {
  return __shfl(x, threadIdx.x % width ^ distance, width);
}
