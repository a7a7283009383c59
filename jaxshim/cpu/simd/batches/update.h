// Runs the Cholesky update with a matrix in each lane, or for a large one, a row in each.
#pragma once

#include "jaxshim/cpu/simd/packed.h"
// Must follow the includes above, which define the lane primitives.
#include "jaxshim/kernels/cholesky_update.h"

namespace JAXSHIM_BUILD {

template <class Scalar>
void run_in_lanes(const Update& p, Scratch& scratch) {
  using Lane = LaneOf<Scalar>;
  using Team = LaneTeam<Lane>;
  const Packed<Scalar> factor(scratch, p.n, p.n), vectors(scratch, p.n, p.k > 0 ? p.k : 1);
  const auto update = p.downdate ? cholesky_update<Team, true, Lane>  //
                                 : cholesky_update<Team, false, Lane>;
  for_each_group<Lane>(p.batch, [&](int64_t first, int count) {
    factor.load(p.c, first, count);
    if (p.k > 0) vectors.load(p.v, first, count);
    for (ptrdiff_t i = 0; p.k == 0 && i < p.n; ++i) vectors.matrix(i, 0) = Lane{};
    const IndexOf<Lane> codes =
        update(factor.matrix, p.lower, vectors.matrix, p.n, p.k > 0 ? p.k : 1);
    factor.store(p.updated, first, count);
    unpack_indices(&codes, 1, first, count, p.info);
  });
}

// Rank-k update of one matrix by plane rotations, in square tiles of L with a row in each lane. A
// diagonal tile generates the rotations of its columns, and the tiles below it apply them. That
// allows several orders, so tiles are visited in memory order. Unused lanes repeat the last row,
// and store the same bits.
template <class Scalar, bool Downdate>
class TiledUpdate {
  using Lane = LaneOf<Scalar>;
  static constexpr int kTileSize = kWidth<Lane>;

 public:
  TiledUpdate(bool lower, ptrdiff_t n, ptrdiff_t k, Scratch& scratch)
      : lower_(lower),
        n_(n),
        k_(k > 0 ? k : 1),
        vectors_(scratch.allocate<Lane>((n + kTileSize - 1) / kTileSize * k_)),
        rotations_(scratch.allocate<UpdateRotation<Scalar, Downdate>>(n * k_)) {}

  // `k` = 0 is treated as one zero vector.
  void load_vectors(const Scalar* v, ptrdiff_t k) {
    for (ptrdiff_t i = 0; i < (n_ + kTileSize - 1) / kTileSize * kTileSize; ++i) {
      for (ptrdiff_t r = 0; r < k_; ++r) {
        const Scalar entry = r < k ? v[select_min(i, n_ - 1) * k + r] : Scalar{};
        set_lane(vectors_[i / kTileSize * k_ + r], i % kTileSize,
                 lower_ ? entry : conjugate(entry));
      }
    }
  }

  // Returns `info`. After a failure, `updated` is partially written.
  int32_t run(const Scalar* c, Scalar* updated) {
    for (ptrdiff_t top = 0; top < n_; top += kTileSize) {
      const ptrdiff_t rows = select_min(kTileSize, n_ - top), end = lower_ ? top + rows : n_;
      for (ptrdiff_t left = lower_ ? 0 : top; left < end; left += kTileSize) {
        const Extent extent{top * n_ + left, int(rows), int(select_min(kTileSize, n_ - left))};
        load(c, extent);
        if (left != top) {
          apply_rotations(lower_ ? top : left, lower_ ? left : top);
        } else if (const int32_t info = make_rotations(top, rows)) {
          return info;
        }
        store(updated, extent);
      }
      for (ptrdiff_t i = top; i < top + rows; ++i) {
        const ptrdiff_t zeros = lower_ ? n_ - i - 1 : i;
        memset(updated + i * n_ + (lower_ ? i + 1 : 0), 0, zeros * sizeof(Scalar));
      }
    }
    return 0;
  }

 private:
  // The position and size of a tile in the row-major array.
  struct Extent {
    ptrdiff_t start;
    int rows, columns;
  };

  JAXSHIM_INLINE void load(const Scalar* c, Extent extent) {
    if (lower_) {
      Group<Scalar>::from_rows(extent.rows, extent.columns, n_).pack(c + extent.start, tile_);
      return;
    }
    for (int i = 0; i < extent.rows; ++i) {
      tile_[i] = load_adjacent(c + extent.start + i * n_, extent.columns);
    }
  }

  JAXSHIM_INLINE void store(Scalar* c, Extent extent) {
    if (lower_) {
      Group<Scalar>::from_rows(extent.rows, extent.columns, n_).unpack(tile_, c + extent.start);
      return;
    }
    for (int i = 0; i < extent.rows; ++i) {
      store_adjacent(tile_[i], c + extent.start + i * n_, extent.columns);
    }
  }

  static JAXSHIM_INLINE void apply(const UpdateRotation<Scalar, Downdate>& rotation, Lane& l,
                                   Lane& v) {
    UpdateRotation<Lane, Downdate>{splat(rotation.c),
                                   splat(rotation.s),
                                   splat(rotation.l_weight),
                                   splat(rotation.v_weight),
                                   {}}
        .apply(l, v);
  }

  JAXSHIM_INLINE void apply_rotations(ptrdiff_t row, ptrdiff_t column) {
    for (ptrdiff_t r = 0; r < k_; ++r) {
      Lane v = vectors_[row / kTileSize * k_ + r];
      for (int j = 0; j < kTileSize; ++j) apply(rotations_[r * n_ + column + j], tile_[j], v);
      vectors_[row / kTileSize * k_ + r] = v;
    }
  }

  // Lanes above the diagonal hold unspecified values, and are zeroed after they are stored.
  int32_t make_rotations(ptrdiff_t row, int rows) {
    for (int j = 0; j < rows; ++j) {
      Scalar diagonal = get_lane(tile_[j], j);
      for (ptrdiff_t r = 0; r < k_; ++r) {
        Lane& v = vectors_[row / kTileSize * k_ + r];
        const auto rotation =
            UpdateRotation<Scalar, Downdate>::from_entries(diagonal, get_lane(v, j));
        if (rotation.has_failed()) return int32_t(row + j + 1);
        apply(rotations_[r * n_ + row + j] = rotation, tile_[j], v);
        diagonal = from_real<Scalar>(rotation.diagonal);
      }
      set_lane(tile_[j], j, diagonal);
      if (j + 1 == rows) tile_[j] = splat(diagonal);
    }
    return 0;
  }

  bool lower_;
  ptrdiff_t n_, k_;
  Lane* vectors_;
  UpdateRotation<Scalar, Downdate>* rotations_;
  Lane tile_[kTileSize];  // columns of L
};

template <class Scalar>
void run_per_matrix(const Update& problem, Scratch& scratch) {
  const auto run = [&](auto update) {
    for (int64_t i = 0; i < problem.batch; ++i) {
      const Update p = slice_batch(&problem, i, 1);
      Scalar* const updated = static_cast<Scalar*>(p.updated);
      update.load_vectors(static_cast<const Scalar*>(p.v), p.k);
      *p.info = update.run(static_cast<const Scalar*>(p.c), updated);
      fill_nan_on_failure<SingleThread<1>>(*p.info != 0, Matrix<Scalar>{updated, p.n, 1}, p.n, p.n);
    }
  };
  problem.downdate ? run(TiledUpdate<Scalar, true>(problem.lower, problem.n, problem.k, scratch))
                   : run(TiledUpdate<Scalar, false>(problem.lower, problem.n, problem.k, scratch));
}

}  // namespace JAXSHIM_BUILD
