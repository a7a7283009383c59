// XLA runs handlers with subnormals flushed to zero. That also breaks large normal
// numbers, whose reciprocals are subnormal, so every worker switches to IEEE arithmetic
// and then restores its caller's mode and exception flags.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>

typedef struct {
  unsigned int sse;
  unsigned short x87;  // OpenBLAS computes some norms on the x87 unit
} FloatMode;

// Round to nearest, with no traps and no flushing.
static inline void enter_ieee_mode(FloatMode* saved) {
  const unsigned short usual = 0x37f;
  saved->sse = _mm_getcsr();
  _mm_setcsr(0x1f80);
  __asm__ volatile("fnstcw %0" : "=m"(saved->x87));
  if (saved->x87 != usual) __asm__ volatile("fldcw %0" : : "m"(usual));
}

static inline void restore_float_mode(const FloatMode* saved) {
  _mm_setcsr(saved->sse);
  // An exception flag that stays set would trigger a trap that the caller has enabled.
  if (saved->x87 != 0x37f) __asm__ volatile("fnclex; fldcw %0" : : "m"(saved->x87));
}

// Turns flush-to-zero on or off in IEEE mode, for a matrix far from underflow and overflow.
// Higher-order rounding errors can still become subnormal, and x86 is slow on those. Unsafe for
// subnormal input, which would compare as nonzero and then be flushed: a Householder reflector
// becomes NaN, on which gesdd never returns. Also unsafe for LAPACK's complex rotations, which
// square entries down to the underflow threshold.
static inline void flush_results(int is_on) { _mm_setcsr(is_on ? 0x9f80 : 0x1f80); }

// Switches from IEEE mode to XLA's, which also reads subnormal numbers as zero, or back.
static inline void flush_like_xla(int is_on) { _mm_setcsr(is_on ? 0x9fc0 : 0x1f80); }

// Returns whether a subnormal number has been read or produced since the mode was last set.
static inline int has_subnormal_flag(void) { return (_mm_getcsr() & 0x12) != 0; }

// OpenBLAS's complex gemm returns with the upper halves of the vector registers in use. On Intel's
// processors, code built without AVX then runs at less than half its speed, LAPACK's own included.
__attribute__((target("avx"), noinline, unused)) static void clear_with_avx(void) {
  __builtin_ia32_vzeroupper();
}
static inline void clear_upper_halves(void) {
  if (__builtin_cpu_supports("avx")) clear_with_avx();
}

#else
#include <fenv.h>

typedef fenv_t FloatMode;

static inline void enter_ieee_mode(FloatMode* saved) {
  fegetenv(saved);
  fesetenv(FE_DFL_ENV);
}
static inline void restore_float_mode(const FloatMode* saved) { fesetenv(saved); }
static inline void flush_results(int is_on) { (void)is_on; }
static inline void flush_like_xla(int is_on) { (void)is_on; }
static inline int has_subnormal_flag(void) { return 0; }
static inline void clear_upper_halves(void) {}
#endif
