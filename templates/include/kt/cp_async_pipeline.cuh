// A pipeline of stages in shared memory that all threads fill by cp.async, some iterations before they are used.
#pragma once
#include "kt/ptx/cp_async.cuh"
#include "kt/ptx/proxy_fence.cuh"
#include "kt/shared_tile.cuh"
#include "kt/window.cuh"

namespace kt {

template <class Stage, int Stages>
struct CpAsyncStages {
  Stage stages[Stages];
};

// Each iteration waits for one stage and commits one, even an empty one; `Ahead` are committed before the first.
template <int Ahead, class Stage, int Stages>
struct CpAsyncPipeline {
  Stage* stages;
  int filling = Stages - 1, reading = Stages - 1;

  KT_DEVICE Stage& producer_acquire() { return stages[filling = filling + 1 == Stages ? 0 : filling + 1]; }
  KT_DEVICE void producer_commit() const { cp_async_commit(); }

  // The barrier also says that every thread is done with the stage that is filled next.
  template <bool ForAsyncProxy = false, class Threads>
  KT_DEVICE const Stage& consumer_wait(Threads group) {
    cp_async_wait<Ahead ? Ahead - 1 : 0>();
    if constexpr (ForAsyncProxy) fence_async_proxy();
    group.sync();
    reading = reading + 1 == Stages ? 0 : reading + 1;
    return stages[reading];
  }

  template <class Threads>
  KT_DEVICE void producer_tail(Threads group) const {
    cp_async_wait<0>();
    group.sync();
  }
};

template <int Ahead, class Stage, int Stages>
KT_DEVICE CpAsyncPipeline<Ahead, Stage, Stages> cp_async_pipeline(CpAsyncStages<Stage, Stages>& storage) { return {storage.stages}; }

// Where register i's element goes, if the axes `Rows` and `Columns` of its tile are those of the shared one.
template <class L, int Rows, int Columns, class Shared>
KT_DEVICE void* destination(Shared& to, int thread, int i) {
  const auto mine = coordinates<L>(thread, 0), more = coordinates<L>(0, i);
  return to.at({0, mine[Rows], mine[Columns]}, {0, more[Rows], more[Columns]});
}

// Starts copying the tile at `index`, 16 bytes at a time. What lies outside the array becomes zeros.
template <class L, int Rows, int Columns, class Threads, class Shared, class Array>
KT_DEVICE void copy_async(Threads group, Shared& to, const Array& array, Index<L::kRank> index) {
  using T = typename Shared::Element;
  constexpr int kBytes = sizeof(T), kRun = 16 / kBytes;
  if (group.thread & L::kCopies) return;
  const Window<L, Array> window(array, index, group.thread);
  if (window.is_interior) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += kRun) cp_async(destination<L, Rows, Columns>(to, group.thread, i), window.address(i));
    return;
  }
  #pragma unroll
  for (int i = 0; i < L::kRegisters; i += kRun) {
    if (!is_element<L>(group.thread, i)) continue;
    const int left = window.room[Columns] - coordinates<L>(0, i)[Columns];
    const int count = !window.has(i) ? 0 : Array::kAligned16 || left > kRun ? kRun : left;
    void* const run = destination<L, Rows, Columns>(to, group.thread, i);
    if (count == 0 || count == kRun) {
      cp_async(run, count ? window.address(i) : array.data, count * kBytes);
      continue;
    }
    // compute-sanitizer takes a partial cp.async for a read of all 16 bytes, which may pass the array's end.
    T values[kRun];
    #pragma unroll
    for (int k = 0; k < kRun; ++k) values[k] = k < count ? array.read_one(window.address(i) + k) : T{};
    store_shared(run, pack<kRun>(values));
  }
}

}  // namespace kt
