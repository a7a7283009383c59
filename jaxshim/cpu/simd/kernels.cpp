// Fills the tables of kernels. This file is compiled once per instruction set, with JAXSHIM_BUILD
// naming it.
//
// A driver's header in `batches` overloads `run_in_lanes` or `run_per_matrix` for its struct, or
// one function that implements both: `decompose_batch`, which vectorizes along the columns of a
// single matrix, or `compute_batch`, which uses scalars for it.

#include "jaxshim/cpu/simd/batches.h"
#include "jaxshim/cpu/simd/conversion.h"
#include "jaxshim/cpu/simd/extremes.h"
#include "jaxshim/cpu/simd/phases.h"

namespace JAXSHIM_BUILD {

template <class Scalar, class P>
auto run_in_lanes(const P& p, Scratch& scratch)
    -> decltype(decompose_batch<Scalar, Packed>(p, scratch)) {
  decompose_batch<Scalar, Packed>(p, scratch);
}

template <class Scalar, class P>
auto run_per_matrix(const P& p, Scratch& scratch)
    -> decltype(decompose_batch<Scalar, Columns>(p, scratch)) {
  decompose_batch<Scalar, Columns>(p, scratch);
}

template <class Scalar, class P>
auto run_in_lanes(const P& p, Scratch& scratch)
    -> decltype(compute_batch<Scalar, Packed>(p, scratch)) {
  compute_batch<Scalar, Packed>(p, scratch);
}

template <class Scalar, class P>
auto run_per_matrix(const P& p, Scratch& scratch)
    -> decltype(compute_batch<Scalar, Copied>(p, scratch)) {
  compute_batch<Scalar, Copied>(p, scratch);
}

template <class P, void (*Run)(const P&, Scratch&)>
size_t run_on_range(const void* problem, int64_t start, int64_t stop, void* memory) {
  Scratch scratch(memory);
  Run(slice_batch(static_cast<const P*>(problem), start, stop - start), scratch);
  return scratch.get_size();
}

// Returns the kernel `name` for a struct, or null if there is none.
#define JAXSHIM_FINDER(name)                                                       \
  template <class Scalar, class P, void (*Run)(const P&, Scratch&) = name<Scalar>> \
  constexpr Kernel find_##name(int) {                                              \
    return run_on_range<P, Run>;                                                   \
  }                                                                                \
  template <class, class>                                                          \
  constexpr Kernel find_##name(...) {                                              \
    return nullptr;                                                                \
  }
JAXSHIM_FINDER(run_in_lanes)
JAXSHIM_FINDER(run_per_matrix)

#define JAXSHIM_ADD_ROUTINE(routine, P)                          \
  table.run_in_lanes[routine] = find_run_in_lanes<Scalar, P>(0); \
  table.run_per_matrix[routine] = find_run_per_matrix<Scalar, P>(0);
#define JAXSHIM_ADD_HELPER(name) table.name = name<Scalar>;

template <class Scalar>
constexpr Kernels make_table() {
  Kernels table{kWidth<LaneOf<Scalar>>};
  JAXSHIM_FOR_EACH_ROUTINE(JAXSHIM_ADD_ROUTINE)
  JAXSHIM_FOR_EACH_HELPER(JAXSHIM_ADD_HELPER)
  return table;
}

extern "C" constexpr Kernels JAXSHIM_TABLES[4] = {make_table<float>(), make_table<double>(),
                                                  make_table<Complex<float>>(),
                                                  make_table<Complex<double>>()};

}  // namespace JAXSHIM_BUILD
