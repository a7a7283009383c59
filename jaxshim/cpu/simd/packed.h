// Storage for running the algorithms of jaxshim/kernels with one matrix per lane.
#pragma once

#include "jaxshim/cpu/simd/lane_team.h"
#include "jaxshim/cpu/simd/pack.h"

namespace JAXSHIM_BUILD {

// The preferred layout of a square matrix for the column kernels. `Packed` ignores it.
enum class Order { kColumns, kRows, kColumnsBackwards };

// One array of a batch, and its packed copy in scratch memory. Each group copies several of these,
// so `load` and `store` are not inlined.
template <class Scalar>
class Packed {
 public:
  using Lane = LaneOf<Scalar>;
  using Team = LaneTeam<Lane>;

  Packed(Scratch& scratch, ptrdiff_t rows, ptrdiff_t columns, Order = Order::kColumns)
      : matrix{scratch.allocate<Lane>(rows * get_packed_stride(columns)),
               get_packed_stride(columns), 1},
        rows_(rows),
        columns_(columns) {}

  JAXSHIM_ROUTINE void load(const void* array, int64_t first, int count) const {
    Group<Scalar>(first, count, rows_, columns_).pack(array, matrix.data);
  }

  // Does nothing if `array` is null.
  JAXSHIM_ROUTINE void store(void* array, int64_t first, int count) const {
    if (array) Group<Scalar>(first, count, rows_, columns_).unpack(matrix.data, array);
  }

  Packed slice_top(ptrdiff_t rows) const {
    Packed part = *this;
    part.rows_ = rows;
    return part;
  }

  Matrix<Lane> matrix;

 private:
  ptrdiff_t rows_, columns_;
};

// The equivalent of `Packed` for one matrix at a time, in scalars. It may be empty.
template <class Scalar>
class Copied {
 public:
  using Lane = Scalar;

  Copied(Scratch& scratch, ptrdiff_t rows, ptrdiff_t columns)
      : matrix{scratch.allocate<Scalar>(rows * columns), columns, 1},
        bytes_(rows * columns * sizeof(Scalar)) {}

  void load(const void* array, int64_t first, int) const {
    if (bytes_) memcpy(matrix.data, static_cast<const char*>(array) + first * bytes_, bytes_);
  }
  void store(void* array, int64_t first, int) const {
    if (bytes_) memcpy(static_cast<char*>(array) + first * bytes_, matrix.data, bytes_);
  }

  Matrix<Scalar> matrix;

 private:
  size_t bytes_;
};

}  // namespace JAXSHIM_BUILD
