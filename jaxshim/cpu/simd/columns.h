// One matrix of a batch, laid out in the scratch memory for the team `AlongColumns`.
#pragma once

#include "jaxshim/cpu/simd/column_team.h"
#include "jaxshim/cpu/simd/packed.h"
#include "jaxshim/cpu/simd/transpose.h"

namespace JAXSHIM_BUILD {

// Has the interface of `Packed`. Lines along the longer side are contiguous, aligned, and padded
// with zeros. NaN can propagate to the padding, so each load and store clears it.
template <class Scalar>
class Columns {
 public:
  using Lane = Scalar;
  using Team = AlongColumns;

  JAXSHIM_ROUTINE Columns(Scratch& scratch, Offset rows, Offset columns,
                          Order order = Order::kColumns)
      : rows_(rows),
        columns_(columns),
        lines_(select_min(rows, columns)),
        length_(rows + columns - lines_),
        order_(rows == columns  ? order
               : rows > columns ? Order::kColumns
                                : Order::kRows),
        start_(scratch.allocate<Scalar>(0)),
        // An odd number of vectors, so that a strip of them falls into every cache set.
        stride_((Span<Scalar>(start_, length_).vectors | 1) * kEntries<Scalar>) {
    matrix = {start_, 1, stride_};
    if (order_ == Order::kRows) matrix = matrix.transposed();
    if (order_ == Order::kColumnsBackwards) matrix = matrix.flip_axes(rows);
    scratch.allocate<Scalar>(lines_ * stride_);
    if (scratch.has_memory()) clear_padding();
  }

  JAXSHIM_ROUTINE void load(const void* array, int64_t index, int) const {
    const Scalar* const source = static_cast<const Scalar*>(array) + index * rows_ * columns_;
    clear_padding();
    if (order_ == Order::kColumns) {
      return transpose<Scalar>(source, columns_, start_, stride_, rows_, columns_);
    }
    for (Offset i = 0; i < rows_; ++i) {
      copy_row(source + i * columns_, 1, &matrix(i, 0), matrix.column_stride);
    }
  }

  // Does nothing if `array` is null.
  JAXSHIM_ROUTINE void store(void* array, int64_t index, int) const {
    if (!array) return;
    Scalar* const destination = static_cast<Scalar*>(array) + index * rows_ * columns_;
    clear_padding();
    if (order_ == Order::kColumns) {
      return transpose<Scalar>(start_, stride_, destination, columns_, columns_, rows_);
    }
    for (Offset i = 0; i < rows_; ++i) {
      copy_row(&matrix(i, 0), matrix.column_stride, destination + i * columns_, 1);
    }
  }

  Columns slice_top(Offset rows) const {
    Columns part = *this;
    part.rows_ = rows;
    return part;
  }

  Matrix<Scalar> matrix;

 private:
  JAXSHIM_INLINE void copy_row(const Scalar* from, Offset from_step, Scalar* to,
                               Offset to_step) const {
    if (from_step == to_step) {
      memcpy(to, from, columns_ * sizeof(Scalar));
    } else {
      for (Offset j = 0; j < columns_; ++j) to[j * to_step] = from[j * from_step];
    }
  }

  JAXSHIM_INLINE void clear_padding() const {
    using Vector = VectorOf<Scalar>;
    const Offset rest = length_ % kEntries<Scalar>;
    const auto is_entry = make_entry_indices<Scalar>() < make_index<Vector>(rest);
    for (Offset j = 0; j < (rest > 0 ? lines_ : 0); ++j) {
      Vector& last = reinterpret_cast<Vector&>(start_[j * stride_ + length_ - rest]);
      last = is_entry ? last : Vector{};
    }
  }

  Offset rows_, columns_, lines_, length_;
  Order order_;
  Scalar* start_;
  Offset stride_;
};

}  // namespace JAXSHIM_BUILD
