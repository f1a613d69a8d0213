// Two warpgroups that take turns at the MMA after a softmax. Side by side, both would want the tensor cores and then
// both the exponential unit. ptxas moves the start of a turn up above most of the exponentials, so they run like this:
//
//   first    scores  maxima  [exponentials  MMA]  scores  maxima       [exponentials  MMA]
//   second   scores  maxima                       [exponentials  MMA]  scores  maxima
#pragma once
#include "kt/ptx/thread.cuh"

namespace kt {

// Each warpgroup waits at a barrier of its own, which the other signals. One object serves the whole kernel.
struct Turns {
  static constexpr int kFirstBarrier = 4, kThreads = 256;

  const int warpgroup;

  template <class Threads>
  KT_DEVICE explicit Turns(Threads group) : warpgroup(group.warp / 4) {
    if (warpgroup == 1) pass();
  }

  KT_DEVICE ~Turns() {
    if (warpgroup == 0) take();  // so that no signal is left over
  }

  KT_DEVICE void take() const { sync_named(kFirstBarrier + warpgroup, kThreads); }
  KT_DEVICE void pass() const { signal_named(kFirstBarrier + 1 - warpgroup, kThreads); }
};

}  // namespace kt
