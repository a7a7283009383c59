// The sizes at which the fastest route changes, measured by bench/crossovers.py. Arrays are indexed
// by dtype.
#pragma once

// The sizes up to which the lane kernel, with one matrix per lane, is faster than its alternative.
typedef struct {
  int single[4];      // the maximum order with one lane in use
  int batched[4];     // the maximum order with every lane in use
  int max_dimension;  // the maximum row or column count of a thin matrix
} Crossover;

// The shapes for which the column kernel is faster than the library.
typedef struct {
  int single[4];        // the order of the largest square, by entry count, for one matrix
  int batched[4];       // the same for a batch, whose threads would contend for the library's lock
  int max_tall_aspect;  // rows for each column
  int max_wide_aspect;  // columns for each row
} ColumnCrossover;

static const Crossover POTRF_SIZES = {{10, 10, 8, 8}, {128, 128, 128, 128}, 256};
static const Crossover TRSM_SIZES = {{4, 4, 4, 4}, {64, 128, 128, 96}, 256};
static const Crossover GEMM_SIZES = {{0, 0, 0, 0}, {40, 32, 32, 24}, 256};
static const Crossover PIVOTED_QR_SIZES = {{6, 6, 4, 4}, {80, 64, 64, 48}, 4096};
// The alternative is the scalar kernel, or above a small size the library.
static const Crossover ORMQR_SIZES = {{0, 0, 0, 0}, {64, 56, 64, 48}, 4096};
static const Crossover PIVOTED_SIZES = {{0, 0, 0, 0}, {80, 64, 64, 48}, 256};
static const Crossover SUBSTITUTION_SIZES = {{0, 0, 0, 0}, {160, 128, 128, 96}, 256};
static const Crossover BAND_SIZES = {{0, 0, 0, 0}, {256, 256, 256, 256}, 256 * 256};
// The kernel would stay faster beyond the size that its workspace limit allows.
static const Crossover NONSYMMETRIC_SIZES = {{0, 0, 0, 0}, {280, 200, 400, 280}, 128};
// The alternative is the tiled kernel.
static const Crossover UPDATE_SIZES = {{4, 4, 4, 4}, {28, 40, 32, 32}, 256};
// The alternative is the kernel that vectorizes along the columns or rows of one matrix.
static const Crossover GETRF_SIZES = {{4, 4, 4, 4}, {96, 128, 80, 96}, 256};
static const Crossover GESV_SIZES = {{4, 4, 4, 4}, {80, 96, 64, 64}, 256};
static const Crossover FEW_RHS_SIZES = {{0, 0, 0, 0}, {48, 40, 48, 40}, 256};
static const Crossover QR_SIZES = {{4, 4, 4, 4}, {64, 56, 64, 48}, 4096};
static const Crossover SYEVD_SIZES = {{4, 4, 4, 4}, {160, 128, 112, 96}, 256};
static const Crossover GESDD_SIZES = {{4, 4, 4, 4}, {144, 112, 112, 96}, 4096};
static const Crossover REDUCTION_SIZES = {{4, 4, 4, 4}, {72, 56, 72, 56}, 256};

// The column kernel is faster than the library up to these sizes, or half of them with 16-byte
// vectors. The limits for a single eigh or SVD are lower, because LAPACK's divide and conquer
// deflates low-rank matrices.
static const ColumnCrossover QR_BY_COLUMNS = {{256, 224, 256, 224}, {256, 224, 256, 224}, 128, 8};
static const ColumnCrossover SYEVD_BY_COLUMNS = {{128, 104, 160, 128}, {256, 192, 256, 192}, 1, 1};
static const ColumnCrossover GESDD_BY_COLUMNS = {
    {144, 80, 144, 104}, {192, 128, 192, 128}, 128, 128};
static const ColumnCrossover REDUCTION_BY_COLUMNS = {
    {256, 224, 224, 192}, {256, 224, 224, 192}, 1, 1};
