// A kernel's arguments, with their types as the C compiler deduces them. device/signature.cuh
// checks those against the kernel's parameters.
#pragma once

#include "jaxshim/gpu/device/interface.h"

typedef struct {
  const void* values[12];
  const char* types[12];  // NULL-terminated
} Arguments;

// clang-format off
#define JAXSHIM_TYPE_CASE(Type) Type: #Type,
#define JAXSHIM_TYPE_AT(address) _Generic(*(address), \
  JAXSHIM_FOR_EACH_PROBLEM(JAXSHIM_TYPE_CASE) \
  JAXSHIM_TYPE_CASE(Alpha) JAXSHIM_TYPE_CASE(Layout) JAXSHIM_TYPE_CASE(Part) \
  JAXSHIM_TYPE_CASE(Scaling) JAXSHIM_TYPE_CASE(int) JAXSHIM_TYPE_CASE(int*) \
  JAXSHIM_TYPE_CASE(const int*) JAXSHIM_TYPE_CASE(MaxMagnitudes*) \
  uint8_t: "bool", int64_t: "int64", void*: "Untyped*", const void*: "const Untyped*", char: NULL)
// clang-format on

#define JAXSHIM_MAP_ELEVEN(F, a, b, c, d, e, f, g, h, i, j, k, ...) \
  {F(a), F(b), F(c), F(d), F(e), F(f), F(g), F(h), F(i), F(j), F(k)}
#define JAXSHIM_MAP_PADDED(F, end, ...) \
  JAXSHIM_MAP_ELEVEN(F, __VA_ARGS__, end, end, end, end, end, end, end, end, end, end, end)
#define JAXSHIM_PACK_ARGUMENTS(...)                            \
  ((Arguments){JAXSHIM_MAP_PADDED(, (char*)NULL, __VA_ARGS__), \
               JAXSHIM_MAP_PADDED(JAXSHIM_TYPE_AT, (char*)NULL, __VA_ARGS__)})
