// Matrix views, for the algorithms that the CPU and the GPU share.
//
// Those algorithms are templates over two types. A `Lane` holds one entry: of one matrix, or on the
// CPU of one matrix per vector lane. A `Team` is the threads that cooperate on it (see team.h).
// Matrices in the lanes of a vector, or in the teams of a warp, run in lockstep, so no trip count
// and no barrier depends on the values of a single matrix.
//
// In addition to what arithmetic.h requires, the including header defines JAXSHIM_ROUTINE,
// JAXSHIM_LAMBDA, JAXSHIM_UNROLL, JAXSHIM_UNROLL_BY_FOUR, JAXSHIM_ROLLED, JAXSHIM_TEAM_LOOP,
// `Offset`, `Stride`, `ElementOf`, `IndexOf`, `MaskOf`, `kWidth`, `make_index`, `select_min`,
// `any`, `multiply_add`, `square_root`, `reciprocal_root`, `copy_sign`, `floor_power_of_two` and
// `make_nan`.
#pragma once

namespace JAXSHIM_BUILD {

// A view with two strides, so that transposing or reversing a matrix moves no data.
template <class Lane>
struct Matrix {
  Lane* data;
  Stride row_stride, column_stride;

  JAXSHIM_INLINE Lane& operator()(Offset i, Offset j) const {
    return data[i * row_stride + j * column_stride];
  }
  JAXSHIM_INLINE Matrix slice(Offset i, Offset j) const {
    return {data + i * row_stride + j * column_stride, row_stride, column_stride};
  }
  JAXSHIM_INLINE Matrix transposed() const { return {data, column_stride, row_stride}; }
  JAXSHIM_INLINE Matrix flip_rows(Offset rows) const {
    return {&(*this)(rows - 1, 0), -row_stride, column_stride};
  }
  // Reverses both axes of an n x n matrix, which maps an upper triangle to a lower one.
  JAXSHIM_INLINE Matrix flip_axes(Offset n) const {
    return {&(*this)(n - 1, n - 1), -row_stride, -column_stride};
  }
};

// Eigenvectors or singular vectors. If none are requested, `length` and `count` are 0.
template <class Lane>
struct Vectors {
  Matrix<Lane> columns;
  Offset length, count;
};

}  // namespace JAXSHIM_BUILD
