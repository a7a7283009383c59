// A bump allocator for a kernel's workspace. The allocations are the only definition of its size: a
// driver measures it by running the kernel on an empty range with null memory.
#pragma once

#include "jaxshim/cpu/simd/vector.h"

namespace JAXSHIM_BUILD {

class Scratch {
 public:
  explicit Scratch(void* memory) : start_(uintptr_t(memory)) {}

  template <class T>
  JAXSHIM_INLINE T* allocate(ptrdiff_t count) {
    T* const array = reinterpret_cast<T*>(start_ + size_);
    size_ += (count * sizeof(T) + kVectorBytes - 1) / kVectorBytes * kVectorBytes;
    return array;
  }
  bool has_memory() const { return start_ != 0; }
  size_t get_size() const { return size_; }

 private:
  uintptr_t start_;
  size_t size_ = 0;
};

}  // namespace JAXSHIM_BUILD
