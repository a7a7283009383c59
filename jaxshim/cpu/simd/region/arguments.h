// Presents a `RegionCall` to a kernel, which works on whole vectors of items.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
#include "jaxshim/cpu/simd/region/calls.h"

namespace JAXSHIM_BUILD::region {

template <class T>
class Arguments {
 public:
  using Lane = LaneOf<T>;
  using Team = LaneTeam<Lane>;

  JAXSHIM_INLINE Arguments(const RegionCall& call, char* workspace, Lane* scratch)
      : scratch(scratch), call_(call), workspace_(workspace) {}

  JAXSHIM_INLINE ptrdiff_t get_parameter(int i) const { return call_.parameters[i]; }
  JAXSHIM_INLINE Lane* get_vector(int i) const {
    return reinterpret_cast<Lane*>(workspace_ + call_.views[i].offset);
  }
  JAXSHIM_INLINE Matrix<Lane> get_matrix(int i) const {
    return {get_vector(i), call_.views[i].row_stride, call_.views[i].column_stride};
  }

  Lane* const scratch;

 private:
  const RegionCall& call_;
  char* const workspace_;
};

// Calls `body(entry of the view, its index in row-major order)`.
template <class T, class Body>
JAXSHIM_INLINE void for_each_entry(const RegionView& view, char* workspace, int lanes, Body body) {
  T* const first = reinterpret_cast<T*>(workspace + view.offset);
  for (ptrdiff_t i = 0, index = 0; i < view.rows; ++i) {
    for (ptrdiff_t j = 0; j < view.columns; ++j, ++index)
      body(first + (i * view.row_stride + j * view.column_stride) * lanes, index);
  }
}

// Runs `kernel` on packed copies of the views, for a tile that is not exactly one vector wide.
// A narrower tile is repeated to fill the vector, and a wider one takes several calls.
template <class T>
JAXSHIM_ROUTINE size_t run_on_copies(void (*kernel)(const Arguments<T>&), size_t scratch_entries,
                                     const RegionCall& call, char* workspace, char* memory) {
  using Lane = LaneOf<T>;
  constexpr int kLanes = kWidth<Lane>;
  Scratch scratch(memory);
  RegionCall packed = call;
  for (int i = 0; i < call.view_count; ++i) {
    RegionView& view = packed.views[i];
    view.offset = int32_t(scratch.get_size());
    view.row_stride = view.columns, view.column_stride = 1;
    scratch.allocate<Lane>(view.rows * view.columns);
  }
  const Arguments<T> arguments(packed, memory, scratch.allocate<Lane>(scratch_entries));
  const int count = int(select_min(call.lanes, kLanes));
  for (int first = 0; workspace && first < call.lanes; first += kLanes) {
    for (int i = 0; i < call.view_count; ++i) {
      Lane* const copy = arguments.get_vector(i);
      for_each_entry<T>(call.views[i], workspace, call.lanes, [&](T* entry, ptrdiff_t index) {
        Lane all = *entry - Lane{};
        if (count > 1) {
          JAXSHIM_UNROLL for (int j = 0; j < kLanes; ++j) all[j] = entry[first + (j & (count - 1))];
        }
        copy[index] = all;
      });
    }
    kernel(arguments);
    for (int i = 0; i < call.view_count; ++i) {
      if (!call.views[i].is_written) continue;
      const Lane* const copy = arguments.get_vector(i);
      for_each_entry<T>(call.views[i], workspace, call.lanes, [&](T* entry, ptrdiff_t index) {
        for (int j = 0; j < count; ++j) entry[first + j] = copy[index][j];
      });
    }
  }
  return scratch.get_size();
}

// The `RegionKernel` for a struct with `run`, and `count_scratch_entries` of its parameters.
template <class Kernel, class T>
size_t run_kernel(const RegionCall* call, char* workspace, char* scratch) {
  using Lane = LaneOf<T>;
  const size_t entries = Kernel::template count_scratch_entries<T>(call->parameters);
  if (call->lanes != kWidth<Lane>)
    return run_on_copies<T>(Kernel::template run<T>, entries, *call, workspace, scratch);
  if (workspace) Kernel::template run<T>({*call, workspace, reinterpret_cast<Lane*>(scratch)});
  return entries * sizeof(Lane);
}

// Declares a kernel. `scratch_entries` is an expression in the parameters `p`.
#define JAXSHIM_REGION_KERNEL(Name, scratch_entries)                         \
  struct Name {                                                              \
    template <class T>                                                       \
    static size_t count_scratch_entries([[maybe_unused]] const int32_t* p) { \
      return scratch_entries;                                                \
    }                                                                        \
    template <class T>                                                       \
    static __attribute__((noinline)) void run(const Arguments<T>& call);     \
  };                                                                         \
  template <class T>                                                         \
  void Name::run(const Arguments<T>& call)

}  // namespace JAXSHIM_BUILD::region
