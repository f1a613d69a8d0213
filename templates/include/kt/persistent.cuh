// A grid whose first blocks, one on each SM, are workers that do the work of all its blocks in turn.
//
// A worker starts with one block's work, and draws a ticket for each further one. So a worker that is slow, or that
// starts late because another kernel holds its SM, leaves the work to the others.
#pragma once
#include "kt/ptx/schedule.cuh"
#include "kt/tickets.cuh"
#include "kt/tma_pipeline.cuh"

namespace kt {

// Even, so that the two blocks of a cluster both work or both exit.
KT_DEVICE unsigned worker_count() { return sm_count() < 2 ? 2 : sm_count() / 2 * 2; }

// Any other grid runs as it was launched: one with a block for each worker at most, or with too many blocks to number.
KT_DEVICE bool draws_tickets() {
  const unsigned long long blocks = 1ull * gridDim.x * gridDim.y * gridDim.z;
  return blocks > worker_count() && blocks <= 1 << 30;
}

KT_DEVICE unsigned block_count() { return gridDim.x * gridDim.y * gridDim.z; }
KT_DEVICE unsigned block_number() { return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
KT_DEVICE bool is_idle_cta() { return draws_tickets() && block_number() >= worker_count(); }

// The index of the block whose work a worker does. Once no work is left, `x` lies past the grid.
struct GridPlace {
  unsigned x, yz;  // a grid's y and z extents are below 2^16

  KT_DEVICE int y() const { return yz & 0xFFFF; }
  KT_DEVICE int z() const { return yz >> 16; }

  static KT_DEVICE GridPlace own() { return {blockIdx.x, blockIdx.y | blockIdx.z << 16}; }
  static KT_DEVICE GridPlace numbered(unsigned number) {
    const unsigned row = number / gridDim.x, z = row / gridDim.y;
    return {number - row * gridDim.x, (row - z * gridDim.y) | z << 16};
  }
};

// A sequence says which block's work is this worker's first, and which is the `nth` to start.
struct AsLaunched {
  static KT_DEVICE GridPlace first() { return GridPlace::own(); }
  static KT_DEVICE GridPlace at(unsigned nth) { return GridPlace::numbered(nth); }
};

// For blocks whose work grows or shrinks along `Axis`. A row along it tends to share data, so its blocks go together.
// But the last few rows go as one, by length, so that the workers all end on short blocks.
template <int Axis, bool Grows>
struct LongestFirst {
  static KT_DEVICE GridPlace first() { return draws_tickets() ? at(block_number()) : GridPlace::own(); }

  static KT_DEVICE GridPlace at(unsigned nth) {
    const unsigned inner = (Axis > 0 ? gridDim.x : 1) * (Axis > 1 ? gridDim.y : 1), count = nth / inner;
    const unsigned extent = Axis == 0 ? gridDim.x : Axis == 1 ? gridDim.y : gridDim.z;
    const unsigned rows = (Axis < 1 ? gridDim.y : 1) * (Axis < 2 ? gridDim.z : 1);
    const unsigned wanted = (2 * worker_count() - 1) / (inner * extent) + 1, last_rows = wanted < rows ? wanted : rows;
    unsigned row = count / extent, rank = count % extent;
    if (row >= rows - last_rows) {
      const unsigned later = count - (rows - last_rows) * extent;
      row = rows - last_rows + later % last_rows, rank = later / last_rows;
    }
    return GridPlace::numbered((row * extent + (Grows ? extent - 1 - rank : rank)) * inner + nth % inner);
  }
};

// One thread, the dealer, draws the tickets. The producer asks it for the next block once it has started the last load
// of this one, which is some stages before the consumers want it. A pair of workers takes two neighbouring blocks with
// one ticket, which the dealer of the first draws.
template <class Sequence, class PeerOrNone>
struct Scheduler {
  MessageSlot& shared;
  PeerOrNone peer;
  GridPlace block = Sequence::first();
  unsigned phase = 0;  // of the next message

  // For the dealer. `map` is any of the kernel's tensor maps. Where all blocks take as long, it draws `Ahead` of
  // being asked, and so the producer never waits for global memory. Otherwise the latest draw evens the work out best.
  template <bool Ahead = false>
  KT_DEVICE void deal(const TensorMap& map) {
    if (peer.exists && cluster_rank() == 1) return;
    Tickets tickets;
    if (draws_tickets()) tickets.open(&map, /*is_first=*/block_number() == 0);
    #pragma unroll 1
    do {
      if constexpr (!Ahead) shared.wanted.wait(phase);
      block = {gridDim.x, 0};
      if (draws_tickets()) {  // each worker, or pair, draws one ticket too many
        const unsigned nth = worker_count() + tickets.draw(block_count() >> peer.exists) * peer.blocks();
        if (nth < block_count()) block = Sequence::at(nth);
      }
      if constexpr (Ahead) shared.wanted.wait(phase);
      shared.empty.wait(phase ^ 1);
      if (peer.exists) deliver(shared.words, block.x + 1, block.yz, shared.full, /*rank=*/1);
      shared.words[0] = block.x, shared.words[1] = block.yz;
      shared.full.arrive();
      phase ^= 1;
    } while (block.x < gridDim.x);
  }

  // For the producer. Like `receive`, it goes on to the next block, and returns that one's x.
  KT_DEVICE int draw() {
    tell_dealer(shared.wanted);
    read();
    return block.x;
  }

  // For the consumers. After the last message the dealer's block may have exited.
  KT_DEVICE int receive() {
    read();
    block = {shuffle(block.x, 0), shuffle(block.yz, 0)};  // every lane has then read the slot
    if (threadIdx.x % 32 == 0 && block.x < gridDim.x) tell_dealer(shared.empty);
    return block.x;
  }

  KT_DEVICE void read() {
    shared.full.wait(phase);
    block = {shared.words[0], shared.words[1]};
    phase ^= 1;
  }

  KT_DEVICE void tell_dealer(Mbarrier& barrier) const { peer.exists ? barrier.arrive_at(0) : barrier.arrive(); }
};

// Every thread makes its scheduler, and then calls init_pipelines.
template <class Sequence = AsLaunched, int Copiers = 0, class Threads, class PeerOrNone = NoPeer>
KT_DEVICE Scheduler<Sequence, PeerOrNone> scheduler(MessageSlot& shared, Threads consumers, PeerOrNone&& peer = {}) {
  if (is_producer()) {
    shared.wanted.init(peer.blocks());
    shared.full.init(1);
    shared.empty.init((Threads::kThreads + Copiers) / 32 * peer.blocks());
  }
  return {shared, peer};
}

}  // namespace kt
