// Barriers, and the instructions that a warp performs together. As on the GPU, none waits for a thread that has exited.
#include "machine.h"

namespace kt::host {

int cluster_barriers_passed;

namespace {

Barrier cluster_barrier;

void perform_if_gathered(Warp& warp) {
  if (!warp.gathered || warp.gathered != warp.live) return;
  if (warp.needs_all && warp.live != ~0u) fault("%s needs all 32 lanes of a warp", warp.collective);
  if (warp.perform) warp.perform(warp);
  warp.runnable |= warp.gathered;
  warp.gathered = 0;
}

bool release_if_full(Barrier& barrier) {
  if (barrier.arrived < (barrier.expected ? barrier.expected : self->block->live)) return false;
  barrier.arrived = 0;
  wake(barrier.sleepers);
  return true;
}

bool release_cluster_if_full() {
  int live = 0;
  for (unsigned rank = 0; rank < launch.cluster; ++rank) live += blocks[rank].live;
  if (!cluster_barrier.arrived || cluster_barrier.arrived < live) return false;
  cluster_barrier.arrived = 0;
  cluster_barriers_passed += 1;
  wake(cluster_barrier.sleepers);
  return true;
}

// What each thread starts with, when the block has a multiprocessor's 65,536 registers to itself.
int registers_at_launch() { return 65536 / ((threads_per_block() + 127) / 128 * 128) / 8 * 8; }

int spare_registers() {
  int spare = 0;
  for (int warp = 0; warp * 32 < threads_per_block(); ++warp) {
    spare += registers_at_launch() - self->block->warps[warp].registers;
  }
  return spare;
}

void meet(const char* name, int id, int expected) {
  Barrier& barrier = self->block->barriers[id];
  if (barrier.arrived && barrier.expected != expected) fault("threads disagree on how many meet at barrier %d", id);
  barrier.expected = expected;
  barrier.arrived += 1;
  if (!release_if_full(barrier)) sleep_among(barrier.sleepers, name);
}

struct Shuffle {
  unsigned long long offered, taken;
  int source_lane;
};

void exchange(Warp& warp) {
  for (int lane = 0; lane < 32; ++lane) {
    if (Shuffle* taker = warp.operands<Shuffle>(lane)) {
      const Shuffle* source = warp.operands<Shuffle>(taker->source_lane);
      taker->taken = source ? source->offered : ~0ull;
    }
  }
}

}  // namespace

void collective(const char* name, void* operands, void (*perform)(Warp&), bool needs_all) {
  Warp& warp = *self->warp;
  if (warp.gathered && warp.collective != name) {
    fault("the lanes of a warp have diverged: this one is at %s, and others are at %s", name, warp.collective);
  }
  self->operands = operands;
  warp.collective = name;
  warp.perform = perform;
  warp.needs_all = needs_all;
  warp.gathered |= 1u << lane();
  perform_if_gathered(warp);
  if (warp.gathered) suspend(name);
}

void whole_warp(const char* name, void* operands, void (*perform)(Warp&)) {
  collective(name, operands, perform, true);
}

void reset_barriers(Block& block) {
  for (Barrier& barrier : block.barriers) barrier = {};
  for (Warp& warp : block.warps) warp.registers = registers_at_launch();
  block.register_claims = {};
  cluster_barrier = {};
  cluster_barriers_passed = 0;
}

void leave_barriers() {
  perform_if_gathered(*self->warp);
  release_if_full(self->block->barriers[0]);
  release_cluster_if_full();
}

void sync_block() { meet("sync_block", 0, 0); }

void sync_warp() { collective("sync_warp", nullptr, nullptr); }

void sync_named(int id, int threads) {
  if (id < 0 || id > 15) fault("sync_named on barrier %d, but ids run from 0 to 15", id);
  if (threads <= 0 || threads % 32) fault("sync_named for %d threads, which is not a count of whole warps", threads);
  meet("sync_named", id, threads);
}

unsigned long long shuffle(unsigned long long bits, int source_lane) {
  Shuffle operands = {bits, 0, source_lane & 31};
  collective("shuffle", &operands, exchange);
  return operands.taken;
}

bool elect_one() {
  whole_warp("elect_one", nullptr, nullptr);
  return lane() == 0;
}

void set_registers(int count) {
  if (count < 24 || count > 256 || count % 8) fault("a thread cannot have %d registers", count);
  whole_warp("setmaxnreg", nullptr, nullptr);
  while (count - self->warp->registers > spare_registers()) {
    sleep_among(self->block->register_claims, "claim_registers");
  }
  self->warp->registers = count;
  wake(self->block->register_claims);
}

int cluster_rank() { return self->block->rank; }

int cluster_size() { return launch.cluster; }

void sync_cluster() {
  cluster_barrier.arrived += 1;
  if (!release_cluster_if_full()) sleep_among(cluster_barrier.sleepers, "sync_cluster");
}

}  // namespace kt::host
