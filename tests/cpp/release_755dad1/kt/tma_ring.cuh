// A ring of stages in shared memory that one producer thread fills by TMA, while the consumer warps use them.
//
// Each stage has two barriers. `full` ends a phase when the stage's bytes have landed, and `empty` when every consumer
// warp has released it. Both sides go round the ring in order, and flip their phase at each lap:
//
//   producer   wait empty[s]  ->  expect the bytes on full[s]  ->  start the loads
//   consumer   wait full[s]   ->  use the tiles                ->  arrive on empty[s]
//
// Two blocks of a cluster can be paired. A producer may then write both blocks' stages, so consumers release in both.
#ifndef KT_TMA_RING_CUH_
#define KT_TMA_RING_CUH_
#include "ptx/cluster.cuh"
#include "ptx/roles.cuh"
#include "ptx/tma.cuh"
#include "shared_tile.cuh"
#include "tile_at.cuh"

namespace kt {

template <class Stage, int Stages>
struct TmaStages {
  Stage stages[Stages];
  Mbarrier full[Stages], empty[Stages];
};

// The block's first warpgroup is the producer's, and one thread of it does the work.
KT_DEVICE bool is_producer() { return threadIdx.x == 0; }

struct LoadBox {
  void* to;
  const TensorMap& map;
  Mbarrier& full;
  bool for_both;

  template <class... Ints>
  KT_DEVICE void operator()(Ints... corner) const {
    for_both ? tma_multicast(to, map, full, 0b11, corner...) : tma_load(to, map, full, corner...);
  }
};

template <int Bytes, int Warps, class Stage, int Stages>
struct TmaRing {
  TmaStages<Stage, Stages>& shared;
  const bool paired;
  unsigned stage = Stages - 1, phase = 1;  // of the last one claimed or waited for
  bool holds_previous = false, holds_last = false;

  KT_DEVICE void advance() {
    if (++stage == Stages) stage = 0, phase ^= 1;
  }

  // For the producer

  KT_DEVICE void claim() {
    advance();
    shared.empty[stage].wait(phase ^ 1);
    shared.full[stage].arrive_expecting(Bytes);
  }

  KT_DEVICE Stage& claimed() const { return shared.stages[stage]; }

  // Loads a tile box by box. If the neighbour wants the `same` one, each block loads every other box for both.
  template <int Rows, int Columns, int BoxRows = Rows, class Shared, int Rank>
  KT_DEVICE void fetch(Shared& to, const TensorMap& map, Index<Rank> index, bool same = false) {
    constexpr int kDown = Rows / BoxRows, kBoxes = kDown * (Columns / Shared::kBoxColumns);
    const int first_row = first_element<Rows>(index[Rank - 2]), first_col = first_element<Columns>(index[Rank - 1]);
    const bool shares = paired && same;
    #pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const int row = box % kDown * BoxRows, col = box / kDown * Shared::kBoxColumns;
      if (shares && box % 2 != cluster_rank()) continue;
      const LoadBox load{to.bytes + Shared::plain_offset(row, col), map, shared.full[stage], shares};
      with_corner(load, index, first_col + col, first_row + row);
    }
  }

  // A block may not exit while its neighbour can still signal its barriers.
  KT_DEVICE void drain() {
    for (int left = paired ? Stages : 0; left > 0; --left) {
      advance();
      shared.empty[stage].wait(phase ^ 1);
    }
  }

  // For the consumers

  KT_DEVICE const Stage& wait() {
    advance();
    holds_previous = holds_last, holds_last = true;
    shared.full[stage].wait(phase);
    return shared.stages[stage];
  }

  // Releases the stage before the last one waited for, if that is still held.
  KT_DEVICE void release_previous() {
    if (holds_previous) signal_empty(stage == 0 ? Stages - 1 : stage - 1);
    holds_previous = false;
  }

  // Releases the last stage waited for, if that is still held.
  KT_DEVICE void release() {
    if (holds_last) signal_empty(stage);
    holds_last = false;
  }

  KT_DEVICE void signal_empty(unsigned which) const {
    const unsigned lane = threadIdx.x % 32;
    sync_warp();
    if (paired && lane < 2) shared.empty[which].arrive_at(lane);
    if (!paired && lane == 0) shared.empty[which].arrive();
  }
};

// Every thread makes its rings, and then calls start_rings. `Bytes` arrive for each stage, and `Warps` release it.
template <int Bytes, int Warps, class Stage, int Stages>
KT_DEVICE TmaRing<Bytes, Warps, Stage, Stages> tma_ring(TmaStages<Stage, Stages>& shared, bool paired = false) {
  if (is_producer()) {
    for (int stage = 0; stage < Stages; ++stage) {
      shared.full[stage].init(1);
      shared.empty[stage].init(paired ? 2 * Warps : Warps);
    }
  }
  return {shared, paired};
}

template <bool InCluster = false, class... Maps>
KT_DEVICE void start_rings(const Maps&... maps) {
  if (is_producer()) {
    (prefetch_tensor_map(maps), ...);
    publish_mbarriers();
  }
  InCluster ? sync_cluster() : sync_block();
}

KT_DEVICE bool has_neighbour_in_step() { return cluster_size() == 2; }

// Whether the neighbour's `range(theirs, stop, step)` is as long as this block's `range(mine, stop, step)`.
template <class Int>
KT_DEVICE bool has_neighbour_in_step(Int mine, Int theirs, Int stop, Int step) {
  if (cluster_size() != 2 || step <= 0 || mine < 0 || theirs < 0 || mine >= stop || theirs >= stop) return false;
  return (stop - 1 - mine) / step == (stop - 1 - theirs) / step;
}

}  // namespace kt

#endif  // KT_TMA_RING_CUH_
