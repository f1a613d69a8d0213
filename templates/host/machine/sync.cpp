// Barriers, and the instructions that a warp performs together. As on the GPU, none waits for a thread that has exited.
#include "machine.h"

namespace kt::host {
namespace {

void perform_if_gathered(Warp& warp) {
  if (!warp.gathered || warp.gathered != warp.live) return;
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

void collective(const char* name, void* operands, void (*perform)(Warp&)) {
  Warp& warp = *self->warp;
  if (warp.gathered && warp.collective != name) {
    fault("the lanes of a warp have diverged: this one is at %s, and others are at %s", name, warp.collective);
  }
  self->operands = operands;
  warp.collective = name;
  warp.perform = perform;
  warp.gathered |= 1u << lane();
  perform_if_gathered(warp);
  if (warp.gathered) suspend(name);
}

void leave_barriers() {
  perform_if_gathered(*self->warp);
  release_if_full(self->block->barriers[0]);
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

}  // namespace kt::host
