// The types and constants that drivers and kernels share, in plain C so that both can include it.
#pragma once

#include "jaxshim/core/problems.h"
#include "jaxshim/kernels/scratch.h"

#ifndef JAXSHIM_ON_DEVICE
#define JAXSHIM_SHARED static inline
#endif

static const int kWarp = 32;  // also on AMD, where a wavefront of 64 holds two warps

// Storage for a scalar of any dtype.
typedef union {
  float single[2];
  double wide[2];
} Scalar;

// trsm's `alpha`, passed by value, or read from `address` if that is not null.
typedef struct {
  Scalar value;
  const void* address;
} Alpha;

// Returns the shared memory size for `count` words, with one in 33 skipped to avoid bank conflicts.
JAXSHIM_SHARED unsigned pad_for_banks(unsigned count) { return count + count / 32; }

// For small/block_context.cuh.

static const int kMaxUnrolled = 8;  // rows or columns, for a single thread

// The part of a batch that one launch covers.
typedef struct {
  int64_t first_block;
  void* workspace;  // for matrices too large for shared memory
} LaunchSlice;

// Contiguous rows or columns. An odd stride avoids bank conflicts between the threads of a team.
typedef struct {
  int64_t start, stride, end;
} StridedLayout;

JAXSHIM_SHARED StridedLayout make_strided_layout(int64_t start, int64_t count, int64_t length) {
  const StridedLayout layout = {start, length | 1, start + count * (length | 1)};
  return layout;
}

// A team's workspace, in entries. Jacobi's method uses the start, and vectors follow `second`.
typedef struct {
  StridedLayout first, second;
  int64_t entries;
} WorkspaceLayout;

JAXSHIM_SHARED WorkspaceLayout make_workspace_layout(StridedLayout first, int64_t count,
                                                     int64_t length, int64_t vectors) {
  const StridedLayout second = make_strided_layout(first.end, count, length);
  const WorkspaceLayout layout = {first, second, second.end + vectors};
  return layout;
}

JAXSHIM_SHARED int64_t count_entries_for_floats(int64_t float_count, int is_complex) {
  return is_complex ? (float_count + 1) / 2 : float_count;
}

JAXSHIM_SHARED int64_t count_jacobi_entries(int64_t n, int is_hermitian) {
  return (n + n % 2) * (n + n % 2 + (is_hermitian ? 2 : 6));
}

// Jacobi's method causes fill-in in a tridiagonal matrix, and loses the small components of its
// eigenvectors, which are the weights of Gaussian quadrature. Above this size LAPACK's divide and
// conquer loses them too.
static const int kMaxTridiagonal = 32;

// The factor, and the columns that update it.
JAXSHIM_SHARED WorkspaceLayout get_update_layout(int64_t n, int64_t k) {
  return make_workspace_layout(make_strided_layout(0, n, n), k, n, 0);
}

// The three diagonals, and the right-hand sides.
JAXSHIM_SHARED WorkspaceLayout get_gtsv_layout(int64_t n, int64_t k) {
  return make_workspace_layout(make_strided_layout(0, 3, n), k, n, 0);
}

// The matrix, which Q overwrites, tau, and with pivoting the order of the columns.
JAXSHIM_SHARED WorkspaceLayout get_qr_layout(int64_t m, int64_t n, int64_t k, int64_t q_columns,
                                             int pivots) {
  return make_workspace_layout(make_strided_layout(0, m, n > q_columns ? n : q_columns), 0, 0,
                               k + pivots * n);
}

// The reflectors, the matrix that they multiply, as it is stored, and tau.
JAXSHIM_SHARED WorkspaceLayout get_ormqr_layout(int64_t m, int64_t n, int64_t k, int64_t r,
                                                int left) {
  return make_workspace_layout(make_strided_layout(0, m, n), left ? m : r, left ? r : m, k);
}

// The matrix, then the pivots and two columns of scratch.
JAXSHIM_SHARED WorkspaceLayout get_symmetric_layout(int64_t n) {
  return make_workspace_layout(make_strided_layout(0, n, n), 0, 0, 3 * n);
}

// The factors, the right-hand sides, and a flag for each row.
JAXSHIM_SHARED WorkspaceLayout get_sytrs_layout(int64_t n, int64_t k) {
  return make_workspace_layout(make_strided_layout(0, n, n), k, n, n);
}

// The factors, L above D, then a flag and an index for each row.
JAXSHIM_SHARED WorkspaceLayout get_unpack_ldl_layout(int64_t n) {
  return make_workspace_layout(make_strided_layout(0, n, n), 2 * n, n, 2 * n);
}

// The band and the right-hand sides.
JAXSHIM_SHARED WorkspaceLayout get_band_layout(int64_t m, int64_t n, int64_t k) {
  return make_workspace_layout(make_strided_layout(0, m, n), k, n, 0);
}

// The band, the right-hand sides, and scratch.
JAXSHIM_SHARED WorkspaceLayout get_gbsv_layout(int64_t m, int64_t n, int64_t k, int64_t kl) {
  return make_workspace_layout(make_strided_layout(0, m, n), k, n,
                               JAXSHIM_BAND_SCRATCH(n, kl, m - kl - 1));
}

// A, B above X, and scratch.
JAXSHIM_SHARED WorkspaceLayout get_trsyl_layout(int64_t m, int64_t n) {
  return make_workspace_layout(make_strided_layout(0, m, m), n + m, n, 2 * m);
}

// Returns the number of threads that compute eigenvectors concurrently, one each.
JAXSHIM_SHARED int64_t count_eigenvector_threads(int64_t n) { return (n + 1) / 2; }

// In double precision: the input, T above Z, then tau, the scales and the row permutation. For
// geev, two arrays of eigenvalues follow, two vectors per eigenvector thread, and padding to align
// them.
JAXSHIM_SHARED WorkspaceLayout get_schur_layout(int64_t n, int is_complex, int for_geev) {
  const int64_t complex_count = for_geev ? 2 * n * (1 + count_eigenvector_threads(n)) + 1 : 0;
  return make_workspace_layout(make_strided_layout(0, n, n), 2 * n, n,
                               3 * n + count_entries_for_floats(2 * complex_count, is_complex));
}

// The triangle, its function, and scratch.
JAXSHIM_SHARED WorkspaceLayout get_trfun_layout(int64_t n) {
  return make_workspace_layout(make_strided_layout(0, n, n), n, n, 2 * n);
}

// The matrix, then tau and the two diagonals.
JAXSHIM_SHARED WorkspaceLayout get_reduction_layout(int64_t n) {
  return make_workspace_layout(make_strided_layout(0, n, n), 0, 0, 3 * n);
}

// The matrix, unless Jacobi's method holds it, then the values and scratch.
JAXSHIM_SHARED WorkspaceLayout get_syevd_layout(int64_t n, int is_complex, int by_jacobi) {
  const int uses_qr_iteration = !by_jacobi || n <= kMaxTridiagonal;
  return make_workspace_layout(
      by_jacobi ? make_strided_layout(count_jacobi_entries(n, 1), 0, 0)
                : make_strided_layout(0, n, n),
      0, 0, n * count_entries_for_floats(1 + uses_qr_iteration * JAXSHIM_EIGH_SCRATCH, is_complex));
}

// The matrix, which the longer `vectors` overwrite, the shorter ones, then the values and scratch.
JAXSHIM_SHARED WorkspaceLayout get_gesdd_layout(int64_t length, int64_t k, int64_t vectors,
                                                int is_complex, int by_jacobi) {
  return make_workspace_layout(
      make_strided_layout(by_jacobi ? count_jacobi_entries(k, 0) : 0, vectors > k ? vectors : k,
                          length),
      vectors > 0 ? k : 0, k,
      k * count_entries_for_floats(by_jacobi ? 1 : 1 + JAXSHIM_SVD_SCRATCH, is_complex));
}

// For band.cuh.

static const int kMessageEntries = 2;

// For lu/.

static const int kMaxBlocks = 32;            // per panel
static const int kPollingThreadCount = 256;  // the minimum block size of a multi-block launch

JAXSHIM_SHARED int64_t get_panel_row_bytes(int width, int item_size) {
  return width * item_size + 16;
}
JAXSHIM_SHARED int64_t get_row_moves_bytes(int width) { return 2 * width * sizeof(int); }
// Two buffers, in which each word is paired with a tag.
JAXSHIM_SHARED int64_t get_mailbox_bytes(int64_t row_bytes) {
  return 2 * kMaxBlocks * 2 * row_bytes;
}

// For the kernels that run before and after the vendor's library.

static const int kTile = 32, kTileThreads = 256;
static const int kRowTeam = 8, kRowsPerBlock = 16;  // in residual_checks.cu
static const int kCheckBytesPerRow = 64;            // the maximum over those kernels

// A batch of matrices, of which one axis is contiguous, forwards or backwards.
typedef struct {
  const void* data;
  int64_t rows, columns;
  int64_t matrix_stride, row_stride, column_stride;
  int is_conjugated;
} Layout;

// The ordering keys of a matrix's largest components, overall and outside the band.
typedef struct {
  unsigned long long overall, off_band;
} MaxMagnitudes;

// The entries that are read. The others are treated as zero.
typedef enum { kFull, kUpper, kHermitianUpper, kHermitianLower } Part;
typedef enum { kNoScaling, kScale, kScaleAndPerturb, kUnscaleUpper } Scaling;
