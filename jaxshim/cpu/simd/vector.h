// The widest real vectors of this build, and the few operations on them that the
// compiler's vector extensions lack. All that differs between instruction sets is here.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#define JAXSHIM_INLINE inline __attribute__((always_inline))
#define JAXSHIM_ROUTINE __attribute__((noinline))
#define JAXSHIM_LAMBDA __attribute__((always_inline))
#define JAXSHIM_UNROLL _Pragma("GCC unroll 16")
#define JAXSHIM_UNROLL_BY_FOUR _Pragma("GCC unroll 4")
#define JAXSHIM_ROLLED
#define JAXSHIM_TEAM_LOOP

// The linker merges inline functions of one name, whatever flags they were compiled
// with. So everything lives in a namespace named after the instruction set, and
// nothing from the C++ standard library is used.
namespace JAXSHIM_BUILD {

#if defined(__AVX512F__)
#define JAXSHIM_X86(name) _mm512_##name
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
#define JAXSHIM_X86(name) _mm256_##name
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__SSE2__)
#define JAXSHIM_X86(name) _mm_##name
constexpr int kVectorBytes = 16, kRegisters = 16;
#else
constexpr int kVectorBytes = 16, kRegisters = 32;
#endif

constexpr int kBlocks = kVectorBytes / 16;  // most shuffles stay within blocks of 16 bytes

using Offset = ptrdiff_t;

// An offset that is stored in 32 bits, as any dimension of a matrix can be. A view then fits two
// registers. Passed through memory, it would stall each call for as long as a small kernel runs.
class Stride {
 public:
  Stride() = default;
  JAXSHIM_INLINE Stride(Offset entries) : entries_(int32_t(entries)) {}
  JAXSHIM_INLINE operator Offset() const { return entries_; }

 private:
  int32_t entries_;
};

// NumPy aligns a complex number only as it does the parts.
constexpr int kComplexAlignment = 1;

template <class T, int Lanes>
struct VectorType {
  typedef T Type __attribute__((vector_size(Lanes * sizeof(T))));
};

typedef float Floats __attribute__((vector_size(kVectorBytes)));
typedef double Doubles __attribute__((vector_size(kVectorBytes)));

JAXSHIM_INLINE float absolute(float x) { return __builtin_fabsf(x); }
JAXSHIM_INLINE double absolute(double x) { return __builtin_fabs(x); }

template <class V>
JAXSHIM_INLINE V absolute(V x) {
  using Bits = decltype(x < x);
  return (V)((Bits)x & ~(Bits)(-V{}));
}

template <class V>
JAXSHIM_INLINE V copy_sign(V x, V sign) {
  using Bits = decltype(x < x);
  return (V)((Bits)absolute(x) | ((Bits)sign & (Bits)(-V{})));
}
JAXSHIM_INLINE float copy_sign(float x, float sign) { return __builtin_copysignf(x, sign); }
JAXSHIM_INLINE double copy_sign(double x, double sign) { return __builtin_copysign(x, sign); }

// Returns |x| with its significand cleared: 0 if it is subnormal, and Inf if it is not finite.
template <class V>
JAXSHIM_INLINE V floor_power_of_two(V x) {
  using Bits = decltype(x < x);
  return (V)((Bits)x & (Bits)(V{} + __builtin_inff()));
}

template <class Bits, class Real>
JAXSHIM_INLINE Real mask_bits(Real x, Bits mask) {
  Bits bits;
  memcpy(&bits, &x, sizeof(x));
  bits &= mask;
  memcpy(&x, &bits, sizeof(x));
  return x;
}
JAXSHIM_INLINE float floor_power_of_two(float x) { return mask_bits<uint32_t>(x, 0x7f800000); }
JAXSHIM_INLINE double floor_power_of_two(double x) {
  return mask_bits<uint64_t>(x, 0x7ff0000000000000);
}

// Returns a b + c, with one rounding wherever the compiler could choose to use one.
#if defined(__FMA__)
JAXSHIM_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return JAXSHIM_X86(fmadd_ps)(a, b, c);
}
JAXSHIM_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) {
  return JAXSHIM_X86(fmadd_pd)(a, b, c);
}
#elif defined(__SSE2__)
template <class V>
JAXSHIM_INLINE V multiply_add(V a, V b, V c) {
  return a * b + c;
}
#else
JAXSHIM_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  JAXSHIM_UNROLL for (int i = 0; i < 4; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}
JAXSHIM_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) {
  return Doubles{__builtin_fma(a[0], b[0], c[0]), __builtin_fma(a[1], b[1], c[1])};
}
#endif
#if defined(__FMA__) || !defined(__SSE2__)
JAXSHIM_INLINE float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
JAXSHIM_INLINE double multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }
// A compiler that vectorizes scalar code leaves some products unfused, and equal rows must round
// alike in an LU factorization.
JAXSHIM_INLINE float multiply_subtract(float c, float a, float b) { return multiply_add(-a, b, c); }
JAXSHIM_INLINE double multiply_subtract(double c, double a, double b) {
  return multiply_add(-a, b, c);
}
#endif

JAXSHIM_INLINE float square_root(float x) { return __builtin_sqrtf(x); }
JAXSHIM_INLINE double square_root(double x) { return __builtin_sqrt(x); }

// `interleave_low` and `interleave_high` work within each 16-byte block.
#if defined(JAXSHIM_X86)
JAXSHIM_INLINE Floats square_root(Floats x) { return JAXSHIM_X86(sqrt_ps)(x); }
JAXSHIM_INLINE Doubles square_root(Doubles x) { return JAXSHIM_X86(sqrt_pd)(x); }
JAXSHIM_INLINE Floats interleave_low(Floats a, Floats b) { return JAXSHIM_X86(unpacklo_ps)(a, b); }
JAXSHIM_INLINE Floats interleave_high(Floats a, Floats b) { return JAXSHIM_X86(unpackhi_ps)(a, b); }
JAXSHIM_INLINE Doubles interleave_low(Doubles a, Doubles b) {
  return JAXSHIM_X86(unpacklo_pd)(a, b);
}
JAXSHIM_INLINE Doubles interleave_high(Doubles a, Doubles b) {
  return JAXSHIM_X86(unpackhi_pd)(a, b);
}
JAXSHIM_INLINE Floats swap_pairs(Floats x) { return JAXSHIM_X86(shuffle_ps)(x, x, 0xb1); }
JAXSHIM_INLINE Doubles swap_pairs(Doubles x) {
  return JAXSHIM_X86(shuffle_pd)(x, x, 0x55 >> (8 - kVectorBytes / 8));
}
#else
JAXSHIM_INLINE Floats square_root(Floats x) {
  for (int lane = 0; lane < 4; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}
JAXSHIM_INLINE Doubles square_root(Doubles x) {
  return Doubles{__builtin_sqrt(x[0]), __builtin_sqrt(x[1])};
}
JAXSHIM_INLINE Floats interleave_low(Floats a, Floats b) { return Floats{a[0], b[0], a[1], b[1]}; }
JAXSHIM_INLINE Floats interleave_high(Floats a, Floats b) { return Floats{a[2], b[2], a[3], b[3]}; }
JAXSHIM_INLINE Doubles interleave_low(Doubles a, Doubles b) { return Doubles{a[0], b[0]}; }
JAXSHIM_INLINE Doubles interleave_high(Doubles a, Doubles b) { return Doubles{a[1], b[1]}; }
JAXSHIM_INLINE Floats swap_pairs(Floats x) { return Floats{x[1], x[0], x[3], x[2]}; }
JAXSHIM_INLINE Doubles swap_pairs(Doubles x) { return Doubles{x[1], x[0]}; }
#endif

// Combines the 16-byte blocks, and leaves the result in each of them.
template <class V, class Combine>
JAXSHIM_INLINE V fold_blocks(V x, Combine combine) {
#if defined(__AVX512F__)
  x = combine(x, (V)_mm512_shuffle_f32x4((Floats)x, (Floats)x, 0x4e));
  x = combine(x, (V)_mm512_shuffle_f32x4((Floats)x, (Floats)x, 0xb1));
#elif defined(__AVX2__)
  x = combine(x, (V)_mm256_permute2f128_ps((Floats)x, (Floats)x, 1));
#endif
  return x;
}

template <class V, class Combine>
JAXSHIM_INLINE auto fold_lanes(V x, Combine combine) {
  x = fold_blocks(x, combine);
  if constexpr (sizeof(x[0]) == sizeof(float)) x = combine(x, (V)swap_pairs((Doubles)x));
  return combine(x, swap_pairs(x))[0];
}

template <class V>
JAXSHIM_INLINE V sum_blocks(V x) {
  return fold_blocks(x, [](V a, V b) JAXSHIM_LAMBDA { return a + b; });
}
template <class V>
JAXSHIM_INLINE auto sum_lanes(V x) {
  return fold_lanes(x, [](V a, V b) JAXSHIM_LAMBDA { return a + b; });
}
template <class V>
JAXSHIM_INLINE auto reduce_max_lanes(V x) {
  return fold_lanes(x, [](V a, V b) JAXSHIM_LAMBDA { return a > b ? a : b; });
}

template <class V>
JAXSHIM_INLINE V reciprocal_root(V x) {
  return 1 / square_root(x);
}

// Returns whether any lane of `mask` is true.
template <class Mask>
JAXSHIM_INLINE bool any(Mask mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif defined(JAXSHIM_X86)
  return JAXSHIM_X86(movemask_ps)((Floats)mask) != 0;
#else
  uint64_t halves[2];
  memcpy(halves, &mask, sizeof(halves));
  return (halves[0] | halves[1]) != 0;
#endif
}
JAXSHIM_INLINE bool any(bool mask) { return mask; }
JAXSHIM_INLINE bool any(int mask) { return mask; }  // the type of `&` on two `bool`s

// Swaps block `j` of vector `i` with block `i` of vector `j`.
JAXSHIM_INLINE void exchange_blocks(Floats (&x)[kBlocks]) {
#if defined(__AVX512F__)
  JAXSHIM_UNROLL for (int round = 0; round < 2; ++round) {
    const Floats a = x[0], b = x[1], c = x[2], d = x[3];
    x[0] = _mm512_shuffle_f32x4(a, b, 0x88), x[1] = _mm512_shuffle_f32x4(c, d, 0x88);
    x[2] = _mm512_shuffle_f32x4(a, b, 0xdd), x[3] = _mm512_shuffle_f32x4(c, d, 0xdd);
  }
#elif defined(__AVX2__)
  const Floats a = x[0], b = x[1];
  x[0] = _mm256_permute2f128_ps(a, b, 0x20), x[1] = _mm256_permute2f128_ps(a, b, 0x31);
#endif
}

// Block `i` of the vector comes from, or goes to, the 16 bytes at `address(i)`.
template <class Address>
JAXSHIM_INLINE Floats load_blocks(Address address) {
#if defined(__AVX512F__)
  __m512 v = _mm512_castps128_ps512(_mm_loadu_ps(address(0)));
  v = _mm512_mask_broadcast_f32x4(v, 0x00f0, _mm_loadu_ps(address(1)));
  v = _mm512_mask_broadcast_f32x4(v, 0x0f00, _mm_loadu_ps(address(2)));
  return _mm512_mask_broadcast_f32x4(v, 0xf000, _mm_loadu_ps(address(3)));
#elif defined(__AVX2__)
  const __m256 low = _mm256_castps128_ps256(_mm_loadu_ps(address(0)));
  return _mm256_insertf128_ps(low, _mm_loadu_ps(address(1)), 1);
#else
  Floats v;
  memcpy(&v, address(0), sizeof(v));
  return v;
#endif
}

template <class Address>
JAXSHIM_INLINE void store_blocks(Floats v, Address address) {
#if defined(__AVX512F__)
  _mm_storeu_ps(address(0), _mm512_castps512_ps128(v));
  _mm_storeu_ps(address(1), _mm512_extractf32x4_ps(v, 1));
  _mm_storeu_ps(address(2), _mm512_extractf32x4_ps(v, 2));
  _mm_storeu_ps(address(3), _mm512_extractf32x4_ps(v, 3));
#elif defined(__AVX2__)
  _mm_storeu_ps(address(0), _mm256_castps256_ps128(v));
  _mm_storeu_ps(address(1), _mm256_extractf128_ps(v, 1));
#else
  memcpy(address(0), &v, sizeof(v));
#endif
}

}  // namespace JAXSHIM_BUILD
