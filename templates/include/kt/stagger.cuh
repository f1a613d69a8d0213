// Two warpgroups that take turns at the end of a loop of MMAs, so that each has the tensor cores while the other is in
// its epilogue. The first runs its last few iterations alone:
//
//   first    MMAs  MMAs  epilogue          next tile's MMAs
//   second   MMAs        MMAs      epilogue          next tile's MMAs
#pragma once
#include "kt/ptx/thread.cuh"

namespace kt {

// The loop's pipelines have `Stages` at least, and the second warpgroup holds one of them while it waits.
template <int Stages>
struct Stagger {
  static constexpr int kLead = Stages - 1, kBarrier = 3, kThreads = 256;

  bool leads;
  int pause;  // the iteration before which this thread waits, if the loop has it

  // A loop that fits in the stages is left alone: the first warpgroup could end the next one too, and signal twice.
  template <class Threads>
  KT_DEVICE Stagger(Threads group, int start, int stop) {
    const bool is_long = start < stop && unsigned(stop) - start > Stages;
    leads = is_long && group.warp < 4;
    pause = is_long && !leads ? stop - kLead : stop;
  }

  KT_DEVICE void give_way(int iteration) const {
    if (iteration == pause) sync_named(kBarrier, kThreads);
  }

  KT_DEVICE void end_turn() const {
    if (leads) signal_named(kBarrier, kThreads);
  }
};

}  // namespace kt
