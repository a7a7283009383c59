// Triangular solves, with a matrix or a right-hand side in each lane, or vectors along a matrix.
#pragma once

#include "jaxshim/cpu/simd/pack.h"
#include "jaxshim/cpu/simd/row_substitution.h"

namespace JAXSHIM_BUILD {

JAXSHIM_INLINE TriangularForm get_triangular_form(const Trsm& p) {
  return {p.left_side != 0, p.lower != 0, p.trans_a != 0, p.conj_a != 0, p.diag != 0};
}

template <class Scalar, class Lane>
JAXSHIM_INLINE void scale_by_alpha(const void* alpha, Matrix<Lane> x, ptrdiff_t rows,
                                   ptrdiff_t columns) {
  if (!alpha || is_one(*static_cast<const Scalar*>(alpha))) return;
  const Lane factor = splat(*static_cast<const Scalar*>(alpha));
  for (ptrdiff_t i = 0; i < rows; ++i) {
    for (ptrdiff_t j = 0; j < columns; ++j) x(i, j) = x(i, j) * factor;
  }
}

template <class Scalar>
void run_in_lanes(const Trsm& p, Scratch& scratch) {
  using Lane = LaneOf<Scalar>;
  const TriangularForm form = get_triangular_form(p);
  Lane* const packed_a = scratch.allocate<Lane>(p.n * get_packed_stride(p.n));
  Lane* const packed_x = scratch.allocate<Lane>((p.n + 1) * (p.k + 1));  // with either side padded
  specialize_size<Scalar>(p.n, [&](ptrdiff_t n) JAXSHIM_LAMBDA {
    const ptrdiff_t rows = form.left_side ? n : p.k, columns = form.left_side ? p.k : n;
    for_each_group<Lane>(p.batch, [&](int64_t first, int count) JAXSHIM_LAMBDA {
      const Group<Scalar> group(first, count, rows, columns);
      const Matrix<Lane> triangle = Group<Scalar>(first, count, n, n).pack(p.a, packed_a);
      const Matrix<Lane> rhs = group.pack(p.b, packed_x);
      scale_by_alpha<Scalar>(p.alpha, rhs, rows, columns);
      triangular_solve(form, triangle, rhs, n, p.k);
      group.unpack(packed_x, p.x);
    });
  });
}

// Copies `count` of the `k` right-hand sides in `rhs`, from index `first`, to `panel` if `Load`, or
// else back.
template <bool Load, class Scalar, class Lane>
JAXSHIM_INLINE void copy_panel(bool left_side, ptrdiff_t n, ptrdiff_t k, ptrdiff_t first,
                               ptrdiff_t count, Scalar* rhs, Matrix<Lane> panel) {
  if (!left_side) {
    // A lane takes several adjacent right-hand sides if it can, since longer runs transpose faster.
    const ptrdiff_t per_lane = count % kWidth<Lane> == 0 ? count / kWidth<Lane> : 1;
    return for_each_group<Lane>(count / per_lane, [&](int64_t start, int width) JAXSHIM_LAMBDA {
      const Group<Scalar> group(start, width, per_lane, n);
      if (Load) group.pack(rhs + first * n, &panel(0, start / kWidth<Lane>));
      if (!Load) group.unpack(&panel(0, start / kWidth<Lane>), rhs + first * n);
    });
  }
  for (ptrdiff_t i = 0; i < n; ++i) {
    for_each_group<Lane>(count, [&](int64_t start, int width) JAXSHIM_LAMBDA {
      Scalar* const entries = rhs + i * k + first + start;
      // The next panel: hardware prefetchers cannot follow so many rows.
      __builtin_prefetch((const void*)(uintptr_t(entries) + count * sizeof(Scalar)), 0, 2);
      if (Load) panel(i, start / kWidth<Lane>) = load_adjacent(entries, width);
      if (!Load) store_adjacent(panel(i, start / kWidth<Lane>), entries, width);
    });
  }
}

template <class Scalar>
JAXSHIM_INLINE Scalar* cast_entries(const void* array) {
  return static_cast<Scalar*>(const_cast<void*>(array));
}

template <class Scalar>
size_t solve_rhs_panel(const Trsm* one, int64_t first, int64_t count, void* memory) {
  using Lane = LaneOf<Scalar>;
  const Trsm p = *one;
  Scratch scratch(memory);
  const ptrdiff_t vectors = (count + kWidth<Lane> - 1) / kWidth<Lane>;
  const Matrix<Lane> panel{scratch.allocate<Lane>(vectors * get_packed_stride(p.n)), 1,
                           get_packed_stride(p.n)};
  if (!scratch.has_memory()) return scratch.get_size();
  copy_panel<true>(p.left_side, p.n, p.k, first, count, cast_entries<Scalar>(p.b), panel);
  scale_by_alpha<Scalar>(p.alpha, panel, p.n, vectors);
  triangular_solve(get_triangular_form(p), Matrix<Scalar>{cast_entries<Scalar>(p.a), p.n, 1},
                   p.left_side ? panel : panel.transposed(), p.n, vectors);
  copy_panel<false>(p.left_side, p.n, p.k, first, count, cast_entries<Scalar>(p.x), panel);
  return scratch.get_size();
}

template <class Scalar>
void scale_rhs(const Trsm* p) {
  const Scalar alpha = *cast_entries<Scalar>(p->alpha), *const b = cast_entries<Scalar>(p->b);
  Scalar* const x = cast_entries<Scalar>(p->x);
  for (int64_t i = 0, size = p->n * p->k; i < size; ++i) x[i] = b[i] * alpha;
}

// conj(A) x = b is A conj(x) = conj(b).
template <class Scalar>
void run_per_matrix(const Trsm& p, Scratch& scratch) {
  const ptrdiff_t n = p.n, k = p.k;
  Scalar* const rhs = scratch.allocate<Scalar>(n * k);
  const bool transposed = bool(p.trans_a) == bool(p.left_side);
  const auto copy = [&](Matrix<Scalar> from, Matrix<Scalar> to) JAXSHIM_LAMBDA {
    for (ptrdiff_t j = 0; j < k; ++j) {
      for (ptrdiff_t i = 0; i < n; ++i) to(i, j) = p.conj_a ? conjugate(from(i, j)) : from(i, j);
    }
  };
  const auto view_as_columns = [&](const void* array) JAXSHIM_LAMBDA {
    Scalar* const data = cast_entries<Scalar>(array);
    return p.left_side ? Matrix<Scalar>{data, k, 1} : Matrix<Scalar>{data, 1, n};
  };
  for (int64_t i = 0; i < p.batch; ++i) {
    const Trsm one = slice_batch(&p, i, 1);
    const Matrix<Scalar> a{cast_entries<Scalar>(one.a), n, 1};
    const bool is_scaled = p.alpha && !is_one(*cast_entries<Scalar>(p.alpha));
    if (is_scaled) scale_rhs<Scalar>(&one);
    copy(view_as_columns(is_scaled ? one.x : one.b), {rhs, 1, n});
    substitute_by_blocks(transposed ? a.transposed() : a, bool(p.lower) != transposed, p.diag, rhs,
                         n, k);
    copy({rhs, 1, n}, view_as_columns(one.x));
  }
}

template <class Scalar>
void run_scalar_trsm(const Trsm* p) {
  const Matrix<Scalar> rhs{cast_entries<Scalar>(p->x), p->left_side ? p->k : p->n, 1};
  solve_in_scalars(get_triangular_form(*p), {cast_entries<Scalar>(p->a), p->n, 1}, rhs, p->n, p->k);
}

}  // namespace JAXSHIM_BUILD
