// Two warpgroups that take turns to start their MMAs. Each waits at a barrier of its own, at which the other arrives.
#pragma once
#include "kt/ptx/thread.cuh"

namespace kt {

constexpr int kFirstTurnBarrier = 3;  // the block and its two roles have those before it

template <class Threads>
KT_DEVICE void take_turn(Threads group) { sync_named(kFirstTurnBarrier + group.warp / 4, Threads::kThreads); }

template <class Threads>
KT_DEVICE void pass_turn(Threads group) { arrive_named(kFirstTurnBarrier + 1 - group.warp / 4, Threads::kThreads); }

// The first warpgroup has the first turn, and in the end takes the one that is left over.
template <class Threads>
KT_DEVICE void begin_turns(Threads group) {
  if (group.warp >= 4) pass_turn(group);
}

// The second waits for that. In an outer loop it could otherwise arrive twice, and so open the barrier by itself.
template <class Threads>
KT_DEVICE void end_turns(Threads group) {
  take_turn(group);
  if (group.warp < 4) pass_turn(group);
}

}  // namespace kt
