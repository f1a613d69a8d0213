// A pipeline of stages in shared memory that one producer thread fills by TMA, while the consumer warps use them.
//
// Each stage has two barriers. `full` ends a phase when the stage's bytes have landed, and `empty` when every consumer
// warp has released it. Both sides go round the pipeline in order, and flip their phase at each lap:
//
//   producer   wait empty[s]  ->  expect the bytes on full[s]  ->  start the loads
//   consumer   wait full[s]   ->  use the tiles                ->  arrive on empty[s]
//
// A block can be paired with `Peers`. A producer may then write all their stages, so consumers release in all.
#pragma once
#include "kt/peer.cuh"
#include "kt/ptx/cp_async.cuh"
#include "kt/ptx/roles.cuh"
#include "kt/ptx/tma.cuh"
#include "kt/shared_tile.cuh"
#include "kt/tile_at.cuh"
#include "kt/warpgroups.cuh"

namespace kt {

struct Messages {
  struct Slot {
    Mbarrier full, empty;
    unsigned words[2];
  };

  Mbarrier wanted;
  Slot slots[2];  // where tiles are short, the producer asks for one before the consumers have begun the last
};

template <class Stage, int Stages>
struct TmaStages {
  Stage stages[Stages];
  Mbarrier full[Stages], empty[Stages];
  Messages spare;  // lies in the padding, and serves a persistent kernel's scheduler
};

// The block's first warpgroup is the producer's, and its first warp sets up the barriers.
KT_DEVICE bool is_producer() { return threadIdx.x == 0; }

template <class... Policy>  // nothing, or EvictFirst
struct LoadBox {
  void* to;
  const TensorMap& map;
  Mbarrier& full;
  unsigned ranks;  // of the blocks that get the box, if it is multicast
  bool is_multicast;

  template <class... Ints>
  KT_DEVICE void operator()(Ints... corner) const {
    if (is_multicast) tma_multicast(Policy{}..., to, map, full, ranks, corner...);
    else tma_load(Policy{}..., to, map, full, corner...);
  }
};

template <class PeerOrNone> constexpr int kBlocksOf = PeerOrNone::kBlocks;
template <class PeerOrNone> constexpr int kBlocksOf<PeerOrNone&> = PeerOrNone::kBlocks;

template <int Bytes, class Stage, int Stages, class PeerOrNone>
struct TmaPipeline {
  static constexpr int kBlocks = kBlocksOf<PeerOrNone>;

  TmaStages<Stage, Stages>& shared;
  PeerOrNone peer;
  unsigned stage = Stages - 1, phase = 1;  // of the last one acquired or waited for
  unsigned next_stage = 0, next_phase = 0;  // the consumers find these a step early, which shortens each wait
  bool holds_previous = false, holds_last = false;

  static KT_DEVICE void advance(unsigned& stage, unsigned& phase) {
    if (++stage == Stages) stage = 0, phase ^= 1;
  }

  // For the producer

  KT_DEVICE Stage& next_empty() {
    advance(stage, phase);
    shared.empty[stage].wait(phase ^ 1);
    return shared.stages[stage];
  }

  KT_DEVICE Stage& producer_acquire() {
    Stage& next = next_empty();
    shared.full[stage].arrive_expecting(Bytes);
    return next;
  }

  // Loads a tile box by box. `multicast` has a bit for each peer that wants it too, and those take turns. By default the
  // tile fills `to`, and a box has all its rows. Its `index` is from `tile_at` or `corner_at`.
  template <int BoxRows = 0, int Rows = 0, int Columns = 0, int ToRow = 0, class Shared, class Place, class... Policy>
  KT_DEVICE void load(Shared& to, const TensorMap& map, Place index, unsigned multicast = 0, Policy...) {
    constexpr int kRows = Rows ? Rows : Shared::kRows, kColumns = Columns ? Columns : Shared::kColumns;
    constexpr int kBoxRows = BoxRows ? BoxRows : kRows, kDown = kRows / kBoxRows;
    constexpr int kBoxes = kDown * (kColumns / Shared::kBoxColumns);
    const int first_row = first_element<kRows, -2>(index), first_col = first_element<kColumns, -1>(index);
    const auto load_box = [&](unsigned box, bool is_multicast, unsigned ranks = 0) KT_INLINED {
      const int row = box % kDown * kBoxRows, col = box / kDown * Shared::kBoxColumns;
      void* start = to.bytes + Shared::plain_offset(ToRow + row, col);
      const LoadBox<Policy...> copy{start, map, shared.full[stage], ranks, is_multicast};
      with_corner(copy, index, first_col + col, first_row + row);
    };
    if (!peer.is_paired || !multicast) {
      #pragma unroll
      for (int box = 0; box < kBoxes; ++box) load_box(box, /*is_multicast=*/false);
    } else if constexpr (kBlocks == 2 && kBoxes % 2 == 0) {
      #pragma unroll
      for (int even = 0; even < kBoxes; even += 2) load_box(even + cluster_rank(), /*is_multicast=*/true, 0b11);
    } else if constexpr (kBlocks > 1) {
      const Sharers sharers = peer.sharers(multicast);
      #pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        if (sharers.is_own((phase * Stages + stage) * kBoxes + box)) load_box(box, /*is_multicast=*/true, sharers.ranks);
      }
    }
  }

  // A block may not exit while its peer can still signal its barriers.
  KT_DEVICE void producer_tail() {
    #pragma unroll 1
    for (int left = peer.exists ? Stages : 0; left > 0; --left) next_empty();
  }

  // For the copiers, if there are any: threads that fill some tiles of each stage by cp.async

  KT_DEVICE void copier_commit() const { shared.full[stage].arrive_after_copies(); }
  KT_DEVICE void copier_tail() const { cp_async_commit(), cp_async_wait<0>(); }

  // For the consumers

  template <bool ForAsyncProxy = false>
  KT_DEVICE const Stage& consumer_wait() {
    stage = next_stage, phase = next_phase;
    advance(next_stage, next_phase);
    holds_previous = holds_last, holds_last = true;
    shared.full[stage].wait(phase);
    if constexpr (ForAsyncProxy) fence_async_proxy();  // wgmma reads what copiers wrote
    return shared.stages[stage];
  }

  // Each releases its stage if that is still held: the last one waited for, or the one before it.
  KT_DEVICE void consumer_release() { release(holds_last, stage); }
  KT_DEVICE void consumer_release_previous() { release(holds_previous, stage == 0 ? Stages - 1 : stage - 1); }

  // Each warp arrives once for each block of the cluster: at that block while the two are paired, and else at its own.
  // So the blocks may part only while they hold no stage.
  KT_DEVICE void release(bool& is_held, unsigned which) const {
    if (!is_held) return;
    is_held = false;
    const unsigned lane = threadIdx.x % 32;
    sync_warp();
    if (peer.is_paired && lane < kBlocks) shared.empty[which].arrive_at(lane);
    if (!peer.is_paired && lane < peer.blocks()) shared.empty[which].arrive();
  }
};

// Every thread makes its pipelines, and then calls init_pipelines. TMA brings `Bytes` of each stage: by default, all.
template <int Bytes = -1, int Copiers = 0, class Stage, int Stages, class Threads, class PeerOrNone = NoPeer>
KT_DEVICE auto tma_pipeline(TmaStages<Stage, Stages>& shared, Threads consumers, PeerOrNone&& peer = {}) {
  if (is_producer()) {  // were each lane to set up a stage, they would take turns, with a fence each
    #pragma unroll
    for (int stage = 0; stage < Stages; ++stage) {
      shared.full[stage].init(1 + Copiers);
      shared.empty[stage].init(Threads::kThreads / 32 * peer.blocks());
    }
  }
  return TmaPipeline<(Bytes < 0 ? int(sizeof(Stage)) : Bytes), Stage, Stages, PeerOrNone>{shared, peer};
}

template <bool InCluster = false, class... Maps>
KT_DEVICE void init_pipelines(const Maps&... maps) {
  if (threadIdx.x < 32) publish_mbarriers();
  if (threadIdx.x == 32) (prefetch_tensor_map(maps), ...);  // this warp has no barriers to set up first
  InCluster ? meet_cluster() : sync_block();
}

}  // namespace kt
