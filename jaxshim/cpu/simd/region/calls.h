// The interface through which a region's generated code calls the precompiled kernels.
// `fusion/backends/llvm/calls.py` writes these structs as arrays of 32-bit words.
#pragma once

#include <stddef.h>
#include <stdint.h>

// A matrix in the workspace. Each entry has one number for each of the tile's items.
typedef struct {
  int32_t offset;  // in bytes
  int32_t rows, columns;
  int32_t row_stride, column_stride;  // in entries
  int32_t is_written;
} RegionView;

enum { JAXSHIM_MAX_PARAMETERS = 5, JAXSHIM_MAX_VIEWS = 5 };

typedef struct {
  int32_t lanes;  // the number of items in a tile
  int32_t parameters[JAXSHIM_MAX_PARAMETERS];
  int32_t view_count;
  RegionView views[JAXSHIM_MAX_VIEWS];
} RegionCall;

// Returns the bytes of `scratch` that `call` needs. If `workspace` is null, it computes nothing.
typedef size_t (*RegionKernel)(const RegionCall* call, char* workspace, char* scratch);

typedef struct {
  const char* name;  // null at the end of a table
  RegionKernel run_float32, run_float64;
} RegionKernelEntry;

#ifdef __cplusplus
extern "C" {
#endif
extern const RegionKernelEntry jaxshim_calls_baseline[], jaxshim_calls_avx2[],
    jaxshim_calls_avx512[];
// `run_gees_in_workspace` of drivers/gees.pyx, which can reach LAPACK.
extern size_t (*jaxshim_region_schur)(int is_double, int compute_v, int64_t batch, int64_t n,
                                      void* t, void* z, int32_t* info, void* workspace);
#ifdef __cplusplus
}
#endif
