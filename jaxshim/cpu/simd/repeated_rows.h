// Finds two equal rows by hashing, for the factorizations whose rounding would hide them.
#pragma once

#include "jaxshim/cpu/simd/table.h"
#include "jaxshim/cpu/simd/lane.h"

namespace JAXSHIM_BUILD {

// A polynomial hash of `count` 32-bit words. It ignores their sign bits, so -0 hashes as +0.
JAXSHIM_INLINE uint32_t hash_words(const char* data, Offset count) {
  constexpr int kWords = kVectorBytes / 4;
  constexpr uint32_t kMultiplier = 0x9e3779b1;
  VectorType<uint32_t, kWords>::Type words, lanes{};
  Offset i = 0;
  for (; i + kWords <= count; i += kWords) {
    memcpy(&words, data + 4 * i, sizeof(words));
    lanes = lanes * 33 + (words << 1);
  }
  uint32_t hash = 0;
  JAXSHIM_UNROLL for (int lane = 0; lane < kWords; ++lane) hash = hash * 31 + lanes[lane];
  for (uint32_t word; i < count; ++i) {
    memcpy(&word, data + 4 * i, sizeof(word));
    hash = hash * 31 + (word << 1);
  }
  return hash * kMultiplier;
}

template <class Scalar>
int32_t has_repeated_row(int64_t m, int64_t n, const void* a) {
  constexpr int kEmpty = -1;
  const Scalar* const entries = static_cast<const Scalar*>(a);
  const auto are_equal = [&](Offset first, Offset second) {
    for (Offset j = 0; j < n; ++j) {
      if (magnitude(entries[first * n + j] - entries[second * n + j]) != 0) return false;
    }
    return true;
  };
  // An open-addressing table of row indices, at most a quarter full.
  int16_t table[4 * JAXSHIM_MAX_HASHED_ROWS];
  const uint64_t size = 4 * m;
  memset(table, kEmpty, size * sizeof(*table));
  for (Offset i = 0; i < m; ++i) {
    const char* const row = reinterpret_cast<const char*>(entries + i * n);
    uint64_t slot = hash_words(row, n * sizeof(Scalar) / 4) * size >> 32;
    for (; table[slot] != kEmpty; slot = slot + 1 < size ? slot + 1 : 0) {
      if (are_equal(table[slot], i)) return true;
    }
    table[slot] = int16_t(i);
  }
  return false;
}

}  // namespace JAXSHIM_BUILD
