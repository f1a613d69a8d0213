// A pipeline for GPUs without cp.async. Threads load the next iteration's tiles into registers, where they arrive
// while this one's MMAs run, and then write them to a stage in shared memory.
#pragma once
#include "kt/cp_async_pipeline.cuh"

namespace kt {

// One thread's part of a tile on its way. It stays packed, so that no instruction waits for the loads too early.
template <class T, class L, int Rows, int Columns>
struct Fetched {
  using Element = T;
  static constexpr int kRun = 16 / sizeof(T);

  Packet<16> runs[L::kRegisters / kRun];

  template <class Shared>
  KT_DEVICE void write(Shared& to, int thread) const {
    if (thread & L::kCopies) return;
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += kRun) {
      if (is_element<L>(thread, i)) store_shared(destination<L, Rows, Columns>(to, thread, i), runs[i / kRun]);
    }
  }
};

template <class T, class L, int Rows, int Columns>
constexpr bool is_fetched<Fetched<T, L, Rows, Columns>> = true;

// `Next` holds a `Fetched` for each tile of a stage, and can write them all.
template <class Next, class Stage, int Stages>
struct RegisterPipeline {
  Stage* stages;
  Next next = {};
  int reading = 0;

  KT_DEVICE Next& producer_acquire() { return next; }

  // With two stages, the last iteration's barrier has said that every thread is done with the one that is written.
  template <class Threads>
  KT_DEVICE const Stage& consumer_wait(Threads group) {
    if constexpr (Stages == 1) group.sync();
    reading = reading + 1 == Stages ? 0 : reading + 1;
    next.write(stages[reading], group.thread);
    group.sync();
    return stages[reading];
  }

  template <class Threads>
  KT_DEVICE void producer_tail(Threads group) const { group.sync(); }
};

template <class Next, class Stage, int Stages>
KT_DEVICE RegisterPipeline<Next, Stage, Stages> register_pipeline(CpAsyncStages<Stage, Stages>& storage) { return {storage.stages}; }

}  // namespace kt
