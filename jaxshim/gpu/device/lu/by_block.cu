// Blocked LU factorization of a batch, with one block of threads for each matrix.
// Invariant: columns left of the panel hold L, rows above it hold U, and the rest is
// the Schur complement.

#include "jaxshim/gpu/device/lu/panel.cuh"

// Each warp updates adjacent columns, `kDepth` rows at a time to have more loads in flight.
template <class T, int Width, int Threads>
JAXSHIM_INLINE void update_schur_complement(const Panel<T, Width, Threads>& panel) {
  constexpr int kDepth = sizeof(T) == 4 ? 8 : 4, kStep = Threads / kWarp * kDepth;
  const Strip<T> strip = panel.strip;
  for (int column = strip.start + Width + threadIdx.x % kWarp; column < strip.n; column += kWarp) {
    T u[Width];
    JAXSHIM_UNROLL for (int k = 0; k < Width; ++k) u[k] = strip(k, column);
#pragma unroll 1
    for (int slot = threadIdx.x / kWarp * kDepth; slot < panel.count; slot += kStep) {
      T sums[kDepth];
      int positions[kDepth];  // below Width for a row that is in U, or does not exist
      JAXSHIM_UNROLL for (int d = 0; d < kDepth; ++d) {
        positions[d] = slot + d < panel.count ? panel.rows[slot + d].position : 0;
        sums[d] = strip(positions[d], column);
      }
      JAXSHIM_UNROLL for (int d = 0; d < kDepth; ++d) {
        if (positions[d] < Width) continue;
        const auto l = panel.rows[slot + d];
        JAXSHIM_UNROLL for (int k = 0; k < Width; ++k) sums[d] =
            multiply_subtract(sums[d], l[k], u[k]);
        strip(positions[d], column) = sums[d];
      }
    }
  }
}

template <int Threads, class T>
JAXSHIM_INLINE void copy_by_block(const T* __restrict__ source, T* __restrict__ destination,
                                  int64 size) {
#pragma unroll 8
  for (int64 e = threadIdx.x; e < size; e += Threads) destination[e] = source[e];
}

// The panel is in dynamic shared memory if `PanelIsShared`, or else in `workspace`, m rows per
// block.
template <class T, int Width, int Threads, bool PanelIsShared>
__global__ void JAXSHIM_BOUNDS(Threads, 512 / Threads)
    getrf_by_block(Getrf p, PanelRow<T, Width>* workspace) {
  using Row = PanelRow<T, Width>;
  extern __shared__ uint4 shared_panel[];
  __shared__ RowMoves<Width> moves;
  const int m = int(p.m), n = int(p.n);
  Row* const rows =
      PanelIsShared ? reinterpret_cast<Row*>(shared_panel) : workspace + int64(blockIdx.x) * m;
  const int steps = min(m, n);
  const int64 size = int64(m) * n;

  for (int64 index = blockIdx.x; index < p.batch; index += gridDim.x) {
    T* const matrix = static_cast<T*>(p.lu) + index * size;
    if (p.a != p.lu)
      copy_by_block<Threads>(static_cast<const T*>(p.a) + index * size, matrix, size);
    for (int start = 0; start < steps; start += Width) {
      const Strip<T> strip{matrix + int64(start) * n, n, start, min(Width, steps - start)};
      const Panel<T, Width, Threads> panel{strip, rows, 0, m - start};
      __syncthreads();
      panel.load();
      panel.factor([&](int, Candidate<T>& best) -> const Row& { return rows[best.slot]; }, true,
                   {p.pivots + index * steps, p.info ? p.info + index : nullptr, &moves});
      panel.store();
#pragma unroll 1
      for (int other = threadIdx.x; other < n - strip.width; other += Threads) {
        insert_compiler_barrier();
        const bool on_the_right = other >= start;
        exchange_and_solve(strip, other + on_the_right * strip.width, moves, on_the_right,
                           [&](int j) -> const Row& { return rows[moves.sources[j]]; });
      }
      __syncthreads();
      if (start + Width < steps) update_schur_complement(panel);
    }
  }
}
