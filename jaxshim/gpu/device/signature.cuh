// Checks a kernel's parameters against its driver's arguments, in a `static_assert` on each kernel.
#pragma once

#include "jaxshim/gpu/device/vendor.cuh"

namespace gpu {

struct Untyped;  // a driver handles every dtype, so most of its pointers are void

template <class Parameter, class Passed>
struct Accepts {
  static constexpr bool value =
      __is_base_of(Passed, Parameter) && sizeof(Passed) == sizeof(Parameter);
};

struct TrueType {
  static constexpr bool value = true;
};
template <class T>
struct Accepts<T, T> : TrueType {};
template <>
struct Accepts<const int*, int*> : TrueType {};
template <>
struct Accepts<const MaxMagnitudes*, MaxMagnitudes*> : TrueType {};
template <class T>
struct Accepts<T*, Untyped*> : TrueType {};
template <class T>
struct Accepts<const T*, const Untyped*> : TrueType {};

// Parameter lists of different lengths do not compile.
template <class... Parameters, class... Passed>
struct Accepts<void (*)(Parameters...), void(Passed...)> {
  static constexpr bool value = (Accepts<Parameters, Passed>::value && ...);
};

}  // namespace gpu
